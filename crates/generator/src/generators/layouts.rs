//! Generates unusual first and last instructions of a program or a function.

use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    pointer::SCRATCH_OFFSET,
};
use bpfdiff_ir::{FunctionId, Node};
use bpfdiff_isa::{AluOp, Cond, Features, Insn, InsnKind, Reg, RegSet, Semantics, Source, Width};
use bpfdiff_testcase::Case;

impl Builder {
    /// Emits a random instruction in slot 0, if one that is valid in the initial state is drawn.
    /// Returns the register that holds its result, which the prologue must not overwrite.
    pub(crate) fn emit_entry_insn(&mut self) -> RegSet {
        // r1 has to survive, and a plugin may not set r2.
        let dst = self
            .choose_register(RegSet::GENERAL - Reg::R1 - Reg::R2)
            .expect("the set is not empty");
        if self.has_local_calls && self.rng.next_below(4) == 0 {
            self.emit_entry_call();
            return RegSet::NONE;
        }
        for _ in 0..16 {
            if let Ok(result) = self.try_entry_insn(dst) {
                return result;
            }
        }
        RegSet::NONE
    }

    fn try_entry_insn(&mut self, reg: Reg) -> EmitResult<RegSet> {
        let form = self.choose_form(|_| true)?;
        let has_zeroes = self.has_semantics(Semantics::ZEROED_REGISTERS);
        let has_memory = !self.has_semantics(Semantics::CONTEXT_ARGUMENT);
        let mut insn = Insn { dst: reg, src: reg, ..Insn::from_form(form) };
        match form.kind() {
            InsnKind::Jump | InsnKind::LongJump => {
                return Ok(self.emit_entry_jump(Insn::from_form(form)));
            }
            InsnKind::Branch(..) if has_zeroes => {}
            InsnKind::Branch(
                Cond::Eq | Cond::Ne | Cond::Gt | Cond::Ge | Cond::Lt | Cond::Le,
                Width::W64,
                Source::Reg,
            ) => {
                self.require_privileges()?;
                (insn.dst, insn.src) = (Reg::R1, Reg::R1);
            }
            InsnKind::Load(_) | InsnKind::LoadSx(_) if has_memory => insn.src = Reg::R1,
            InsnKind::Store(_, source) if has_memory && (has_zeroes || source == Source::Imm) => {
                (insn.dst, insn.offset) = (Reg::R1, Case::REGISTER_AREA_BYTES as i32);
            }
            InsnKind::Store(_, Source::Imm) => {
                (insn.dst, insn.offset) = (Reg::FRAME, SCRATCH_OFFSET)
            }
            InsnKind::LoadImm | InsnKind::Alu(AluOp::Mov, _, Source::Imm) => {}
            InsnKind::Alu(op, _, Source::Reg)
                if op.is_division() && self.profile.requires_nonzero_divisor() =>
            {
                return Err(Unsatisfiable);
            }
            InsnKind::Alu(..) | InsnKind::Neg(_) | InsnKind::MovSx(..) | InsnKind::Swap(..)
                if has_zeroes => {}
            _ => return Err(Unsatisfiable),
        }
        if !form.has_src() {
            insn.src = Reg::R0;
        }
        if form.has_imm() {
            // It is valid as a divisor and as a shift count.
            insn.imm = self.rng.next_in_range(1..=31).into();
        }
        if form.kind().has_target() {
            self.count_branch()?;
            return Ok(self.emit_entry_jump(insn));
        }
        self.emit_insn(insn);
        Ok(insn.written_register().map_or(RegSet::NONE, RegSet::from))
    }

    /// Emits `jump`. If it is conditional and r0 is initialized, it skips a change of r0.
    fn emit_entry_jump(&mut self, jump: Insn) -> RegSet {
        let target = self.program.new_label();
        self.emit(Node::Jump(jump, target));
        let is_visible = matches!(jump.kind(), InsnKind::Branch(..))
            && self.has_semantics(Semantics::ZEROED_REGISTERS);
        if is_visible {
            self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, Reg::R0, 1));
        }
        self.bind_label(target);
        if is_visible { Reg::R0.into() } else { RegSet::NONE }
    }

    /// Emits a call of a function that returns the entry argument, and restores r1 from the result.
    fn emit_entry_call(&mut self) {
        let entry = self.program.new_label();
        self.emit(Node::Jump(Insn::from_kind(InsnKind::CallLocal), entry));
        self.function = self.program.add_function();
        self.bind_label(entry);
        self.emit(Node::BodyEnd);
        self.emit_insn(Insn::alu_reg(AluOp::Mov, Width::W64, Reg::R0, Reg::R1));
        self.emit_insn(Insn::EXIT);
        self.function = FunctionId::ENTRY;
        self.emit_insn(Insn::alu_reg(AluOp::Mov, Width::W64, Reg::R1, Reg::R0));
        // The call has left no register zeroed.
        self.profile.keeps_zeroed_registers = false;
    }

    /// Emits the `exit` of a function. In some programs, the last instruction is a jump back to it.
    pub(crate) fn emit_exit(&mut self) {
        if !self.profile.has_final_backward_jumps {
            return self.emit_insn(Insn::EXIT);
        }
        let [exit, last] = [(); 2].map(|()| self.program.new_label());
        self.emit(Node::Jump(Insn::JUMP, last));
        self.bind_label(exit);
        self.emit_insn(Insn::EXIT);
        self.bind_label(last);
        self.emit(Node::Jump(Insn::JUMP, exit));
    }

    /// In some programs, emits a call of the code that follows it, so that the entry function later
    /// falls through into that function. r0 passes through both executions.
    pub(crate) fn emit_fallthrough(&mut self) {
        if !self.profile.has_fallthrough || !self.supports(Features::LOCAL_CALLS) {
            return;
        }
        let entry = self.program.new_label();
        let pass_r0 = Insn::alu_reg(AluOp::Mov, Width::W64, Reg::R3, Reg::R0);
        self.emit_insn(pass_r0);
        self.emit(Node::Jump(Insn::from_kind(InsnKind::CallLocal), entry));
        self.emit_insn(pass_r0);
        self.bind_label(entry);
        self.emit_insn(Insn::alu_reg(AluOp::Mov, Width::W64, Reg::R0, Reg::R3));
        self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, Reg::R0, 1));
    }
}
