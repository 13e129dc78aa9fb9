//! Generates `may_goto`, and loops over open-coded numeric iterators.

use super::{CompoundGenerator, Family};
use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    register_types::RegisterTypes,
    scope::{IteratorLoop, ScopeKind},
};
use bpfdiff_ir::{Label, Node};
use bpfdiff_isa::{AluOp, Cond, Features, Insn, InsnKind, Object, Reg, RegSet, Size, Width};
use bpfdiff_model::LinuxHelper;

pub(super) const GENERATORS: &[CompoundGenerator] = &[
    CompoundGenerator::new(
        Family::Jump,
        2 * config::COSTLY_WEIGHT,
        Features::MAY_GOTO,
        Builder::generate_may_goto,
    ),
    CompoundGenerator::new(
        Family::Loop,
        2 * config::COSTLY_WEIGHT,
        Features::ITERATORS.union(Features::LOOPS),
        Builder::generate_iterator_loop,
    ),
];

/// The verifier adds two words for `may_goto` to a frame, which must not exceed 512 bytes.
const MAX_FRAME_BYTES_WITH_MAY_GOTO: i32 = 496;

impl Builder {
    /// Emits a `may_goto`, and returns its unbound target.
    fn emit_may_goto(&mut self) -> EmitResult<Label> {
        let frame_bytes = -self.get_usable_range(self.current_frame()).start;
        (frame_bytes <= MAX_FRAME_BYTES_WITH_MAY_GOTO).ok_or(Unsatisfiable)?;
        let target = self.program.new_label();
        self.emit(Node::Jump(Insn::from_kind(InsnKind::MayGoto), target));
        Ok(target)
    }

    fn generate_may_goto(&mut self) -> EmitResult {
        let target = self.emit_may_goto()?;
        let statement_count = self.rng.next_in_range(config::BRANCH_STATEMENTS);
        self.open_scope(ScopeKind::Branch(target), statement_count);
        Ok(())
    }

    /// Sometimes emits a `may_goto` that leaves a loop, and returns its unbound target.
    pub(crate) fn emit_loop_break(&mut self) -> Option<Label> {
        if !self.supports(Features::MAY_GOTO) || !self.rng.next_bool_with(config::MAY_GOTO_IN_LOOP)
        {
            return None;
        }
        self.emit_may_goto().ok()
    }

    /// Emits the head of a loop over an iterator, whose body is the following statements.
    fn generate_iterator_loop(&mut self) -> EmitResult {
        let iteration_count = self.choose_iteration_count()?;
        let stack_offset = self.find_stack_object_offset()?;
        self.begin_helper_call()?;
        self.types.pointers &= Reg::FRAME;
        let count = iteration_count as i32;
        let random_start = self.rng.next_immediate().min(i32::MAX - count);
        let start = self.rng.choose(&[0, -1, i32::MIN, i32::MAX - count, random_start]);
        self.pass_constant(Reg::R2, start as u64);
        self.pass_constant(Reg::R3, (start + count) as u64);
        self.pass_stack_pointer(Reg::R1, stack_offset)?;
        self.finish_helper_call(&LinuxHelper::ITER_NUM_NEW);
        self.hide_callee_saved_values();

        // On later iterations, pointers may have changed and any scalar may be live.
        self.types.pointers &= Reg::FRAME;
        self.live = (self.types.scalars & RegSet::GENERAL) - self.loop_counters;
        let [head, end] = [(); 2].map(|()| self.program.new_label());
        self.bind_label(head);
        self.emit_iterator_call(&LinuxHelper::ITER_NUM_NEXT, stack_offset);
        self.emit(Node::Jump(Insn::branch_imm(Cond::Eq, Width::W64, Reg::R0, 0), end));
        self.nested_iterations *= iteration_count;
        let statement_count = self.rng.next_in_range(config::ITERATED_STATEMENTS);
        let iterator = IteratorLoop { head, end, stack_offset, iteration_count };
        self.open_scope(ScopeKind::Iterator(iterator), statement_count);
        self.emit_with_result(Node::Insn(Insn::load(Size::W, Reg::R0, Reg::R0, 0)));
        Ok(())
    }

    /// Makes the callee-saved scalars unknown to the verifier. It follows a loop until its states
    /// repeat, which those of a known value that changes never do.
    fn hide_callee_saved_values(&mut self) {
        let regs = (self.types.scalars & RegSet::CALLEE_SAVED) - self.loop_counters;
        self.emit_insn(Insn::load_object(Object::ValueByIndex, Reg::R0, 0, 0));
        for reg in regs {
            self.emit_insn(Insn::load(Size::DW, Reg::R1, Reg::R0, 8 * reg.index() as i32));
            self.emit_insn(Insn::alu_reg(AluOp::Add, Width::W64, reg, Reg::R1));
        }
    }

    /// Calls `kfunc` on the iterator at `stack_offset`. No caller-saved register may be live.
    fn emit_iterator_call(&mut self, kfunc: &LinuxHelper, stack_offset: i32) {
        self.emit_insn(Insn::alu_reg(AluOp::Mov, Width::W64, Reg::R1, Reg::FRAME));
        self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, Reg::R1, stack_offset));
        self.emit_insn(kfunc.to_call_insn());
    }

    /// Restores the scalars that the loop head expects according to `head_types`, emits the back
    /// edge, and destroys the iterator.
    pub(crate) fn close_iterator(&mut self, iterator: &IteratorLoop, head_types: &RegisterTypes) {
        self.initialize_scalars(head_types.scalars);
        self.fold_live_values(RegSet::GENERAL - head_types.scalars);
        self.emit(Node::Jump(Insn::JUMP, iterator.head));
        self.nested_iterations /= iterator.iteration_count;
        self.bind_label(iterator.end);
        self.emit_iterator_call(&LinuxHelper::ITER_NUM_DESTROY, iterator.stack_offset);
        self.types = *head_types;
        self.live = (head_types.scalars & RegSet::GENERAL) - self.loop_counters;
    }
}
