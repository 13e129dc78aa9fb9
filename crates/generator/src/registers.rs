//! Register allocation and operand setup. A live value is folded into another register before it is
//! overwritten, so that a wrong result always affects the final state.

use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    operands::Field,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Insn, Object, Reg, RegSet, Size, Width};
use bpfdiff_testcase::Case;

impl Builder {
    /// Returns a random member of `candidates`. Fails if the set is empty.
    #[inline]
    pub(crate) fn choose_register(&mut self, candidates: RegSet) -> EmitResult<Reg> {
        // Scanning from a random index favours a member that follows a gap in the set. Using the
        // first index only if it is a member reduces that bias.
        let first_index = self.rng.next_below(10);
        let second_index = self.rng.next_below(10);
        let is_member = Reg::new(first_index as u8).is_some_and(|reg| candidates.contains(reg));
        let start = std::hint::select_unpredictable(is_member, first_index, second_index);
        candidates.first_from(start).ok_or(Unsatisfiable)
    }

    /// Returns a random live member of `candidates`, or any member if none is live.
    #[inline]
    pub(crate) fn choose_register_preferring_live(
        &mut self,
        candidates: RegSet,
    ) -> EmitResult<Reg> {
        let live_candidates = candidates & self.live;
        self.choose_register(if live_candidates.is_empty() { candidates } else { live_candidates })
    }

    /// Returns the registers that setup code may overwrite.
    #[inline]
    pub(crate) fn writable_registers(&self) -> RegSet {
        RegSet::GENERAL - self.loop_counters - self.reserved
    }

    /// Records that each of `regs` holds a live scalar.
    #[inline]
    pub(crate) fn record_result(&mut self, regs: impl Into<RegSet>) {
        let regs = regs.into();
        self.types.scalars |= regs;
        self.types.pointers -= regs;
        self.live |= regs;
    }

    /// Folds `reg` into another register if it is live, so that it can be overwritten.
    #[inline]
    pub(crate) fn fold_if_live(&mut self, reg: Reg) {
        if self.live.contains(reg) {
            self.fold_into(reg, self.writable_registers());
        }
    }

    /// Folds each live register in `regs` into a register outside `regs`.
    pub(crate) fn fold_live_values(&mut self, regs: RegSet) {
        for reg in regs & self.live {
            self.fold_into(reg, self.writable_registers() - regs);
        }
    }

    /// Combines the scalar in `reg` with one of `accumulators`. The operation is invertible, so a
    /// wrong bit in either register changes the result. Without an accumulator the value is lost.
    fn fold_into(&mut self, reg: Reg, accumulators: RegSet) {
        self.live -= reg;
        let Ok(accumulator) = self.choose_register_preferring_live(accumulators - reg) else {
            return;
        };
        let op = if self.types.scalars.contains(accumulator) {
            self.rng.choose(&[AluOp::Add, AluOp::Sub, AluOp::Xor])
        } else {
            AluOp::Mov
        };
        self.record_result(accumulator);
        self.emit_insn(Insn::alu_reg(op, Width::W64, accumulator, reg));
    }

    /// Chooses a writable register, folds its value, and reserves it.
    #[inline]
    pub(crate) fn allocate_scratch_register(&mut self) -> EmitResult<Reg> {
        let reg = self.choose_register(self.writable_registers())?;
        self.fold_if_live(reg);
        self.reserved |= reg;
        Ok(reg)
    }

    /// Sets the writable register `reg` to `value` on every execution of the current position.
    #[inline]
    pub(crate) fn emit_constant(&mut self, reg: Reg, value: u64) {
        self.fold_if_live(reg);
        self.record_result(reg);
        self.emit(Node::Constant(reg, value));
    }

    /// Sets the writable register `reg` to `value` on the first execution of the current position.
    ///
    /// The value may be computed from the register's old value, which hides it from constant
    /// propagation. Later loop iterations and calls can then produce a different value.
    #[inline]
    pub(crate) fn set_operand_value(&mut self, reg: Reg, value: u64) {
        let mut is_opaque =
            self.rng.next_bool_with(config::OPAQUE_VALUE) && self.types.scalars.contains(reg);
        if self.profile.policy.removes_constant_branches
            && self.rng.next_bool_with(config::RELOADED_VALUE)
        {
            self.reload_initial_value(reg);
            is_opaque = true;
        }
        if is_opaque && self.emit_add_constant(reg, value.wrapping_sub(self.get_value(reg))).is_ok()
        {
            return;
        }
        self.emit_constant(reg, value);
    }

    /// Loads the initial value of `reg` from map 0. A verifier cannot know the loaded value.
    fn reload_initial_value(&mut self, reg: Reg) {
        self.fold_if_live(reg);
        self.emit_insn(Insn::load_object(Object::ValueByIndex, reg, 0, 0));
        let offset = Case::saved_register_offset(reg) as i32;
        self.emit_with_result(Node::Insn(Insn::load(Size::DW, reg, reg, offset)));
        self.live -= reg;
    }

    /// Adds the 64-bit constant `addend` to the scalar in `reg`, using a scratch register.
    pub(crate) fn emit_add_constant(&mut self, reg: Reg, addend: u64) -> EmitResult {
        self.fold_if_live(reg);
        let previously_reserved = self.reserved;
        self.reserved |= reg;
        let Ok(scratch) = self.allocate_scratch_register() else {
            self.reserved = previously_reserved;
            return Err(Unsatisfiable);
        };
        self.emit_constant(scratch, addend);
        self.emit_with_result(Node::Insn(Insn::alu_reg(AluOp::Add, Width::W64, reg, scratch)));
        self.reserved = previously_reserved;
        Ok(())
    }

    /// Ensures that the writable register `reg` holds a scalar, which is sometimes a new boundary
    /// value for an operand of `width`.
    #[inline]
    pub(crate) fn prepare_scalar(&mut self, reg: Reg, width: Width) {
        if self.rng.next_bool_with(self.profile.boundary_operand_probability)
            || !self.types.scalars.contains(reg)
        {
            let value = self.rng.next_boundary_value(width);
            self.set_operand_value(reg, value);
        }
    }

    /// Assigns a constant to each register in `regs`, except r10, that does not hold a scalar.
    pub(crate) fn initialize_scalars(&mut self, regs: RegSet) {
        for reg in regs - self.types.scalars - Reg::FRAME {
            let value = self.rng.next_immediate();
            self.emit_constant(reg, value as u64);
        }
    }

    /// Chooses, sets up and reserves a scalar source register for an operand of `width`.
    #[inline]
    pub(crate) fn prepare_source(&mut self, width: Width) -> EmitResult<Reg> {
        let candidates = self.writable_registers() | self.types.scalars;
        let reg = self.take_register(Field::Src, candidates)?;
        if self.writable_registers().contains(reg) {
            self.prepare_operand(Field::Src, reg, width);
        }
        self.reserved |= reg;
        Ok(reg)
    }
}
