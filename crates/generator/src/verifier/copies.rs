//! The statements that pass a value on: copies, spills and fills.

use super::{
    PROBE, ProgramBuilder,
    block::{Item, STACK_ALIAS, STACK_BYTES},
    statements::NARROW_SIZES,
    values::generate_near,
};
use bpfdiff_isa::{AluOp, Features, Insn, InsnKind, Reg, Size, Source, Width};

impl ProgramBuilder<'_> {
    fn choose_size(&mut self) -> Size {
        if self.rng.next_bool() { self.rng.choose(&NARROW_SIZES) } else { Size::DW }
    }

    /// Passes the value of `src` on, so that a verifier has to trace a later use back to `src`. Returns
    /// the register that has the result.
    pub(super) fn generate_transfer(&mut self, src: Reg) -> Reg {
        let dst = self.choose_other_scalar(src);
        match self.rng.next_below(8) {
            0 | 1 => {
                self.generate_spill(src);
                self.generate_fill(dst);
            }
            2 if self.target.features.contains(Features::LOCAL_CALLS) => {
                self.generate_call(src, dst)
            }
            2..5 => {
                let constant = generate_near(&mut self.rng, 0);
                self.push(Item::Constant(dst, constant));
                let op = self.rng.choose(&[AluOp::Add, AluOp::Sub, AluOp::Or, AluOp::Xor]);
                let width = self.choose_width();
                self.push(Item::Insn(Insn::alu_reg(op, width, dst, src)));
            }
            _ => return self.generate_copy(src),
        }
        dst
    }

    /// Returns r10, or sometimes a new copy of it.
    fn choose_stack_base(&mut self) -> Reg {
        if self.rng.next_below(6) != 5 {
            return Reg::FRAME;
        }
        self.push(Item::Insn(Insn::alu_reg(AluOp::Mov, Width::W64, STACK_ALIAS, Reg::FRAME)));
        STACK_ALIAS
    }

    /// Copies `src`, and modifies either copy. Returns the other register.
    pub(super) fn generate_copy(&mut self, src: Reg) -> Reg {
        let dst = self.choose_other_scalar(src);
        let kind = match self.rng.next_below(9) {
            0..5 => InsnKind::Alu(AluOp::Mov, Width::W64, Source::Reg),
            5 | 6 => InsnKind::Alu(AluOp::Mov, Width::W32, Source::Reg),
            _ => InsnKind::MovSx(self.rng.choose(&NARROW_SIZES), Width::W64),
        };
        self.push(Item::Insn(Insn { dst, src, ..Insn::from_kind(kind) }));
        for _ in 0..self.rng.choose(&[1, 0, 1, 1, 2]) {
            let reg = self.rng.choose(&[dst, dst, src]);
            if self.rng.next_below(3) == 2 {
                self.generate_operation(reg);
            } else {
                let op = self.rng.choose(&[AluOp::Add, AluOp::Add, AluOp::Sub]);
                let width = self.rng.choose(&[Width::W64, Width::W64, Width::W32]);
                let addend = if self.rng.next_below(4) == 3 {
                    self.generate_value()
                } else {
                    generate_near(&mut self.rng, 0)
                };
                self.push_alu_constant(op, width, reg, addend);
            }
        }
        dst
    }

    /// Copies `src`, modifies either copy, and branches on either.
    pub(super) fn generate_copy_and_branch(&mut self, src: Reg) {
        let copy = self.generate_copy(src);
        let compared = self.rng.choose(&[src, copy]);
        if self.rng.next_bool() {
            self.generate_comparison(compared);
        } else {
            self.narrow_range(compared);
        }
        self.use_registers([src, copy]);
    }

    /// Passes `src` through the stack into another register, and sometimes branches on either.
    pub(super) fn generate_spill_and_fill(&mut self, src: Reg) {
        self.generate_spill(src);
        if self.rng.next_bool() {
            self.generate_comparison(src);
        }
        let dst = self.choose_other_scalar(src);
        self.generate_fill(dst);
        if self.rng.next_bool() {
            self.generate_comparison(dst);
        }
        self.use_registers([src, dst]);
    }

    /// Reads `registers`, because a verifier neither updates nor reports a register that is dead.
    fn use_registers(&mut self, registers: [Reg; 2]) {
        let [first, second] = registers;
        self.push(Item::Insn(Insn::alu_reg(AluOp::Mov, Width::W64, PROBE, first)));
        self.push(Item::Insn(Insn::alu_reg(AluOp::Sub, Width::W64, PROBE, second)));
        self.focus = registers.into();
    }

    /// Returns the offset of an aligned access of `size` in the current stack slot, usually at its start.
    fn choose_stack_offset(&mut self, size: Size) -> i32 {
        let part_index = if self.rng.next_below(4) == 3 {
            self.rng.next_below(8 / size.bytes() as u32)
        } else {
            0
        };
        (self.last_spill.0 & !7) + (part_index * size.bytes() as u32) as i32
    }

    /// Spills `src`, and sometimes overwrites a part of its slot.
    pub(super) fn generate_spill(&mut self, src: Reg) {
        self.last_spill.0 = -8 * self.rng.next_in_range(1..=STACK_BYTES as u32 / 8) as i32;
        for store_index in 0..self.rng.choose(&[1, 1, 1, 2]) {
            let size = self.choose_size();
            let offset = self.choose_stack_offset(size);
            self.last_spill = (offset, size);
            let base = self.choose_stack_base();
            let store = if self.rng.next_below(if store_index == 0 { 4 } else { 2 }) == 1 {
                let value = self.generate_value() as i32;
                Insn::store_imm(size, base, offset, self.rng.choose(&[0, value, value]))
            } else {
                Insn::store(size, base, offset, src)
            };
            self.push(Item::Insn(store));
        }
    }

    /// Loads `dst` from the slot of the last spill, and often from exactly its bytes.
    pub(super) fn generate_fill(&mut self, dst: Reg) {
        let (offset, size) = if self.rng.next_below(3) == 2 {
            self.last_spill
        } else {
            let size = self.choose_size();
            (self.choose_stack_offset(size), size)
        };
        let base = self.choose_stack_base();
        self.push_load(size, dst, base, offset);
    }
}
