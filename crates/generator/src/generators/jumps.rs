//! Generates jumps and the code that they skip.

use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    operands::Field,
    register_types::RegisterTypes,
    scope::ScopeKind,
};
use bpfdiff_ir::{Label, Node};
use bpfdiff_isa::{AluOp, Cond, Form, Insn, InsnKind, Reg, RegSet, Source, Width};

impl Builder {
    /// Counts a conditional jump. Fails if the target allows no more.
    pub(crate) fn count_branch(&mut self) -> EmitResult {
        let remaining = &mut self.profile.target.max_branches;
        *remaining = remaining.checked_sub(1).ok_or(Unsatisfiable)?;
        Ok(())
    }

    pub(super) fn prepare_branch(
        &mut self,
        cond: Cond,
        width: Width,
        source: Source,
    ) -> EmitResult {
        self.count_branch()?;

        let mut insn = Insn::from_kind(InsnKind::Branch(cond, width, source));
        match source {
            Source::Imm => insn.imm = self.take_immediate().into(),
            Source::Reg => insn.src = self.prepare_source(width)?,
        }
        insn.dst = self.take_register(
            Field::Dst,
            (self.writable_registers() | self.types.scalars) - Reg::FRAME,
        )?;
        if self.writable_registers().contains(insn.dst) {
            if self.rng.next_bool_with(config::BOUNDARY_COMPARISON)
                && !self.rng.uniform_operands
                && !self.operands.has_value(Field::Dst)
            {
                let src = self.evaluator.machine.operand(&insn);
                let value = self.choose_comparison_operand(src, cond, width);
                self.set_operand_value(insn.dst, value);
            } else {
                self.prepare_operand(Field::Dst, insn.dst, width);
            }
        }
        self.enqueue(Node::Insn(insn), insn.dst.into());
        Ok(())
    }

    /// Chooses a destination operand at or next to the point where `cond` against `src` changes
    /// its outcome.
    pub(crate) fn choose_comparison_operand(&mut self, src: u64, cond: Cond, width: Width) -> u64 {
        let random_bit = 1 << self.rng.next_below(64);
        let low_half = src & Width::W32.mask();
        let value = if cond == Cond::Set {
            self.rng.choose(&[!src, !src, !src | random_bit, random_bit, !low_half])
        } else {
            self.rng.choose(&[
                src,
                src,
                src,
                src.wrapping_add(1),
                src.wrapping_sub(1),
                src ^ random_bit,
                low_half,
                src ^ 1 << 32,
            ])
        };
        self.rng.randomize_ignored_bits(value, width)
    }

    /// Queues an unconditional jump. [`Builder::emit_jump`] chooses its target.
    pub(super) fn prepare_jump(&mut self, form: Form) -> EmitResult {
        self.enqueue(Node::Insn(Insn::from_form(form)), RegSet::NONE);
        Ok(())
    }

    /// Emits the queued instruction `jump` with a target, such that a wrong branch decision changes
    /// the program's state.
    pub(crate) fn emit_jump(&mut self, jump: Insn) {
        let is_conditional = matches!(jump.kind(), InsnKind::Branch(..));
        if is_conditional && self.is_adjacency_forced {
            let target = self.program.new_label();
            self.emit(Node::Jump(jump, target));
            return self.open_scope(ScopeKind::Branch(target), 0);
        }
        // A verifier with value analysis rejects the unreachable code after an unconditional jump.
        let can_skip_code = is_conditional || !self.profile.target.has_value_analysis;
        if self.rng.next_bool_with(config::BACKWARD_JUMP) || !can_skip_code {
            self.emit_backward_jump(jump, is_conditional);
            return;
        }
        if self.rng.next_bool_with(config::TRAMPOLINE) && self.can_use_trampoline() {
            self.emit_trampoline_jump(jump);
            return;
        }
        let target = self.program.new_label();
        self.emit(Node::Jump(jump, target));
        let is_taken = self.evaluator.is_waiting_for(target);
        if is_taken {
            // An unconditional jump is followed by executed code only if its distance is 0.
            let is_empty = !is_conditional && self.rng.next_bool();
            let distance = if is_empty { 0 } else { self.choose_jump_distance() };
            self.emit_filler(distance, true);
            self.bind_label(target);
        } else {
            let statement_count = self.rng.next_in_range(config::BRANCH_STATEMENTS);
            self.open_scope(ScopeKind::Branch(target), statement_count);
        }
    }

    /// Emits `jump` with a negative offset, but without forming a loop:
    ///
    /// ```text
    /// ja start
    /// target:
    /// ja end
    /// ...              dead code
    /// start:
    /// JUMP target
    /// ...              one instruction, if the jump is conditional
    /// end:
    /// ```
    fn emit_backward_jump(&mut self, jump: Insn, is_conditional: bool) {
        let start = self.program.new_label();
        let target = self.program.new_label();
        let end = self.program.new_label();
        self.emit(Node::Jump(Insn::JUMP, start));
        self.bind_label(target);
        self.emit(Node::Jump(Insn::JUMP, end));
        if !self.profile.target.has_value_analysis {
            // `ja end` spans the dead code and up to two more slots.
            let distance = self.choose_jump_distance().min(i16::MAX as u32 - 2);
            self.emit_filler(distance, true);
        }
        self.bind_label(start);
        self.emit(Node::Jump(jump, target));
        self.emit_filler(is_conditional.into(), false);
        self.bind_label(end);
    }

    /// Binds the `target` of a conditional jump, and merges the state at the jump, which is
    /// `jump_types` and `jump_live`, into the current state.
    pub(crate) fn close_branch(
        &mut self,
        target: Label,
        jump_types: &RegisterTypes,
        jump_live: RegSet,
    ) {
        // These registers are unreadable after the merge.
        self.fold_live_values(RegSet::GENERAL - jump_types.scalars);
        let last_node = self.program.nodes(self.function).last();
        let is_body_empty = matches!(last_node, Some(Node::Jump(_, label)) if *label == target);
        if is_body_empty {
            self.emit_filler(1, false);
        }
        self.types.intersect_with(jump_types);
        if self.may_execute_repeatedly() {
            self.live |= jump_live;
        }
        self.live &= self.types.scalars;
        self.bind_label(target);
    }

    /// Chooses the number of dead slots that a jump skips.
    fn choose_jump_distance(&mut self) -> u32 {
        if self.profile.has_far_jumps {
            // Any other jump across the maximum distance would overflow its offset field.
            if self.profile.needs_max_offset_jump && !self.is_spanned_by_jump() {
                self.profile.needs_max_offset_jump = false;
                return i16::MAX as u32;
            }
            if self.rng.next_bool_with(config::FAR_JUMP) {
                return self.rng.choose(&config::FAR_DISTANCES);
            }
            if self.rng.next_bool_with(config::MEDIUM_JUMP) {
                return self.rng.next_in_range(config::MEDIUM_DISTANCES);
            }
        }
        self.rng.choose(&config::NEAR_DISTANCES)
    }

    /// Returns true if an open branch, loop or trampoline jump may span the current position.
    fn is_spanned_by_jump(&self) -> bool {
        !self.pending_trampolines.is_empty()
            || self.scopes.last().is_some_and(|scope| !matches!(scope.kind, ScopeKind::Call(_)))
    }

    /// Emits `slot_count` instructions that change one scalar and no register type, so that both
    /// executing and skipping them is safe. If `is_dead` is true, the filler may be an `exit`.
    pub(crate) fn emit_filler(&mut self, slot_count: u32, is_dead: bool) {
        let candidates = (self.writable_registers() & self.types.scalars) - self.types.pointers;
        let Ok(reg) = self.choose_register_preferring_live(candidates) else {
            return;
        };
        let is_exit = self.rng.next_bool_with(config::DEAD_EXIT)
            && is_dead
            && !self.may_execute_repeatedly()
            && self.types.scalars.contains(Reg::R0);
        // With an odd addend, each number of executed copies produces a different result.
        let add = Insn::alu_imm(AluOp::Add, Width::W64, reg, self.rng.next_immediate() | 1);
        self.live |= reg;
        match slot_count {
            0 => {}
            1 if is_exit => self.emit_insn(Insn::EXIT),
            1 => self.emit_insn(add),
            _ => {
                self.max_steps += u64::from(slot_count * self.nested_iterations);
                self.emit(Node::Padding(add, slot_count));
            }
        }
    }
}
