//! Decoded instructions, and their positions in a program.

use crate::{
    form::Form,
    form_info::RegisterField,
    kind::InsnKind,
    operation::{AluOp, Cond, Object, Size, Source, Width},
    register::{Reg, RegSet},
};
use serde::{Deserialize, Serialize};
use std::{fmt, hint::select_unpredictable};

/// The index of an 8-byte slot in a program.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Slot(pub u32);

impl Slot {
    /// Returns the slot as an array index.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// Returns the target index of a jump at this slot whose offset is `distance`. The index may be
    /// outside the program.
    #[inline]
    pub const fn jump_target(self, distance: i32) -> i64 {
        self.0 as i64 + 1 + distance as i64
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A decoded instruction, independent of any dialect's encoding. Fields that `form` does not use
/// are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Insn {
    /// The operation, with its width and operand source.
    pub form: Form,
    /// The destination register. For `callx` it is the call operand, regardless of the field that
    /// encodes it.
    pub dst: Reg,
    /// The source register.
    pub src: Reg,
    /// The displacement of a memory access, or the distance in slots of a jump or a local call.
    pub offset: i32,
    /// The immediate. It has 64 bits in a wide instruction, and is sign-extended from 32 bits
    /// otherwise.
    pub imm: i64,
}

impl Insn {
    /// The instruction `exit`.
    pub const EXIT: Self = Self::from_kind(InsnKind::Exit);
    /// The instruction `ja +0`.
    pub const JUMP: Self = Self::from_kind(InsnKind::Jump);

    /// Returns an instruction of `form` whose operands are all zero.
    #[inline]
    pub const fn from_form(form: Form) -> Self {
        Self { form, dst: Reg::R0, src: Reg::R0, offset: 0, imm: 0 }
    }

    /// Returns an instruction of `kind` whose operands are all zero.
    #[inline]
    pub const fn from_kind(kind: InsnKind) -> Self {
        Self::from_form(Form::from_kind(kind))
    }

    /// Returns the instruction `dst = dst op imm`.
    #[inline]
    pub const fn alu_imm(op: AluOp, width: Width, dst: Reg, imm: i32) -> Self {
        Self { dst, imm: imm as i64, ..Self::from_kind(InsnKind::Alu(op, width, Source::Imm)) }
    }

    /// Returns the instruction `dst = dst op src`.
    #[inline]
    pub const fn alu_reg(op: AluOp, width: Width, dst: Reg, src: Reg) -> Self {
        Self { dst, src, ..Self::from_kind(InsnKind::Alu(op, width, Source::Reg)) }
    }

    /// Returns a jump with offset 0 that is taken if `cond` holds for `dst` and `imm`.
    #[inline]
    pub const fn branch_imm(cond: Cond, width: Width, dst: Reg, imm: i32) -> Self {
        Self { dst, imm: imm as i64, ..Self::from_kind(InsnKind::Branch(cond, width, Source::Imm)) }
    }

    /// Returns a zero-extending load of `size` from `base + offset` into `dst`.
    #[inline]
    pub const fn load(size: Size, dst: Reg, base: Reg, offset: i32) -> Self {
        Self { dst, src: base, offset, ..Self::from_kind(InsnKind::Load(size)) }
    }

    /// Returns a store of `size` from `src` to `base + offset`.
    #[inline]
    pub const fn store(size: Size, base: Reg, offset: i32, src: Reg) -> Self {
        Self { dst: base, src, offset, ..Self::from_kind(InsnKind::Store(size, Source::Reg)) }
    }

    /// Returns a store of `size` that writes `imm` to `base + offset`.
    #[inline]
    pub const fn store_imm(size: Size, base: Reg, offset: i32, imm: i32) -> Self {
        Self {
            dst: base,
            offset,
            imm: imm as i64,
            ..Self::from_kind(InsnKind::Store(size, Source::Imm))
        }
    }

    /// Returns a call of the helper with number `id`.
    #[inline]
    pub const fn call_helper(id: u32) -> Self {
        Self { imm: id as i32 as i64, ..Self::from_kind(InsnKind::CallHelper) }
    }

    /// Returns an `lddw` that loads the handle of `map` into `dst`, or the address at `offset` in
    /// its value, depending on `object`.
    #[inline]
    pub const fn load_object(object: Object, dst: Reg, map: u32, offset: u32) -> Self {
        Self {
            dst,
            imm: map as i64 | (offset as i64) << 32,
            ..Self::from_kind(InsnKind::LoadObject(object))
        }
    }

    /// Returns the pseudo-instruction for the invalid 64-bit word `slot`. Its `offset` is decoded,
    /// because a runtime may interpret the slot as a jump.
    pub const fn undecodable(slot: u64) -> Self {
        Self {
            imm: slot as i64,
            offset: (slot >> 16) as i16 as i32,
            ..Self::from_kind(InsnKind::Undecodable)
        }
    }

    /// Returns the pseudo-instruction for the second slot of this wide instruction.
    #[inline]
    pub const fn continuation(&self) -> Self {
        Self { imm: self.imm >> 32, ..Self::from_kind(InsnKind::Continuation) }
    }

    /// Appends the instruction to `slots`, followed by its continuation if it is wide.
    #[inline]
    pub fn push_to(self, slots: &mut Vec<Insn>) {
        slots.push(self);
        if self.form.is_wide() {
            slots.push(self.continuation());
        }
    }

    /// Returns the kind of the instruction.
    #[inline]
    pub fn kind(&self) -> InsnKind {
        self.form.kind()
    }

    #[inline]
    fn get_register(&self, field: RegisterField) -> Option<Reg> {
        [Some(self.dst), Some(self.src), Some(Reg::R0), None][field as usize]
    }

    /// Returns the register that receives the instruction's result, if any. For a call it is r0.
    #[inline]
    pub fn written_register(&self) -> Option<Reg> {
        self.get_register(self.form.info().written)
    }

    /// Returns the register operands that the instruction reads, including the implicit r0 of
    /// `exit` and `cmpxchg`. Call arguments are not included.
    #[inline]
    pub fn read_registers(&self) -> RegSet {
        let info = self.form.info();
        RegSet::from_flag(self.src, info.has_src)
            | RegSet::from_flag(self.dst, info.reads_dst)
            | RegSet::from_flag(Reg::R0, info.reads_r0)
    }

    /// Returns the instruction with `rename` applied to each field that names a register. `rename` is
    /// also called with the other fields, and those results are ignored.
    #[inline]
    pub fn rename_registers(&self, rename: impl Fn(Reg) -> Reg) -> Self {
        Self {
            dst: select_unpredictable(self.form.info().has_dst, rename(self.dst), self.dst),
            src: select_unpredictable(self.form.has_src(), rename(self.src), self.src),
            ..*self
        }
    }

    /// Returns the base register of a load, a store or an atomic operation.
    #[inline]
    pub fn base_register(&self) -> Option<Reg> {
        self.get_register(self.form.info().base)
    }

    /// Returns the distance in slots to the instruction that this one jumps to, calls, or loads the
    /// address of.
    pub fn get_code_distance(&self) -> Option<i32> {
        match self.kind() {
            InsnKind::LoadObject(Object::Code) if self.imm >> 32 == 0 => Some(self.imm as i32),
            kind => kind.has_target().then_some(self.offset),
        }
    }
}
