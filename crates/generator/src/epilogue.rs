//! Epilogues, which copy or hash the final state into the state that the runtimes report.

use crate::{builder::Builder, pointer::SCRATCH_OFFSET};
use bpfdiff_ir::Node;
use bpfdiff_isa::{
    AluOp, ByteOrder, Features, Insn, InsnKind, Reg, RegSet, Semantics, Size, Width,
};
use bpfdiff_testcase::{Case, Exposure};
use std::ops::Range;

/// The multiplier of the hash function. It is odd, so that the multiplication is invertible.
const HASH_MULTIPLIER: i32 = 0x2545_f491;

impl Builder {
    /// Emits the epilogue of the entry function, including its `exit`.
    pub(crate) fn emit_epilogue(&mut self) {
        self.emit(Node::BodyEnd);
        self.expose_state();
        if self.supports(Features::TAIL_CALLS) && self.rng.next_bool() {
            // If the tail call is unsatisfiable, the program exits normally.
            let _ = self.emit_final_tail_call();
        }
        self.emit_fallthrough();
        self.emit_exit();
    }

    /// Makes the registers, the input memory and the stack visible at the target's [`Exposure`].
    pub(crate) fn expose_state(&mut self) {
        let scalars = self.types.scalars & RegSet::GENERAL;
        if !scalars.contains(Reg::R0) {
            self.emit(Node::Constant(Reg::R0, 0));
        }
        let exposure = self.profile.target.exposure;
        if exposure == Exposure::Result {
            for reg in scalars - Reg::R0 {
                self.hash_register(reg);
            }
            self.emit_input_address(Reg::R1);
            self.hash_memory(Reg::R1, 0..self.program.memory.len() as i32);
        } else {
            self.save_registers(scalars);
        }
        if exposure < Exposure::Stack {
            self.hash_current_frame();
        }
        // The result omits the upper half of r0, so add all of r0 to a word of the input memory.
        if self.has_semantics(Semantics::NARROW_RESULT) {
            self.add_r0_to_memory();
        }
    }

    /// Adds r0 to a word of the input memory, to whose start r1 points. Overwrites r2.
    pub(crate) fn add_r0_to_memory(&mut self) {
        let offset = Case::REGISTER_AREA_BYTES as i32;
        self.emit_insn(Insn::load(Size::DW, Reg::R2, Reg::R1, offset));
        self.emit_insn(Insn::alu_reg(AluOp::Add, Width::W64, Reg::R2, Reg::R0));
        self.emit_insn(Insn::store(Size::DW, Reg::R1, offset, Reg::R2));
    }

    /// Stores `regs` in the register area of the input memory, and leaves its address in r1.
    fn save_registers(&mut self, regs: RegSet) {
        let create_store = |saved: Reg, src: Reg| {
            Insn::store(Size::DW, Reg::R1, Case::saved_register_offset(saved) as i32, src)
        };
        // r1 becomes the base register, so its value goes through the scratch word.
        let saves_r1 = regs.contains(Reg::R1);
        if saves_r1 {
            self.emit_insn(Insn::store(Size::DW, Reg::FRAME, SCRATCH_OFFSET, Reg::R1));
        }
        self.emit_input_address(Reg::R1);
        for reg in regs - Reg::R1 {
            self.emit_insn(create_store(reg, reg));
        }
        if saves_r1 {
            self.emit_insn(Insn::load(Size::DW, Reg::R2, Reg::FRAME, SCRATCH_OFFSET));
            self.emit_insn(create_store(Reg::R1, Reg::R2));
        }
    }

    /// Hashes the usable range of the current frame into r0. Overwrites r2.
    pub(crate) fn hash_current_frame(&mut self) {
        self.hash_memory(Reg::FRAME, self.get_usable_range(self.current_frame()));
    }

    /// Hashes the bytes at `offsets` from `base` into r0. Overwrites r2.
    fn hash_memory(&mut self, base: Reg, mut offsets: Range<i32>) {
        while let Some(size) = Size::ALL.into_iter().rfind(|size| size.bytes() <= offsets.len()) {
            self.emit_insn(Insn::load(size, Reg::R2, base, offsets.start));
            self.hash_register(Reg::R2);
            offsets.start += size.bytes() as i32;
        }
    }

    /// Emits `r0 = bswap(r0) * HASH_MULTIPLIER + reg`. The swap and the multiplication diffuse each
    /// bit, so that two wrong values are unlikely to cancel.
    fn hash_register(&mut self, reg: Reg) {
        let is_big_endian = self.has_semantics(Semantics::BIG_ENDIAN);
        let non_native_order = if is_big_endian { ByteOrder::Little } else { ByteOrder::Big };
        self.emit_insn(Insn::from_kind(InsnKind::Swap(non_native_order, Size::DW)));
        self.emit_insn(Insn::alu_imm(AluOp::Mul, Width::W64, Reg::R0, HASH_MULTIPLIER));
        self.emit_insn(Insn::alu_reg(AluOp::Add, Width::W64, Reg::R0, reg));
    }
}
