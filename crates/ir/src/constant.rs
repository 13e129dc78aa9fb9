//! The instruction sequences that load a 64-bit constant.

use bpfdiff_isa::{AluOp, Dialect, Features, Insn, InsnKind, Reg, Width};

/// Returns the immediate that sign-extends to `value`, if there is one.
#[inline]
pub(crate) fn to_immediate(value: u64) -> Option<i32> {
    i32::try_from(value as i64).ok()
}

/// Returns the two slots that set `dst` to `value`: an `lddw` or, if `dialect` lacks it, a `mov32`
/// and a `hor64`.
#[inline]
pub(crate) fn lower_wide_constant(dialect: Dialect, dst: Reg, value: u64) -> [Insn; 2] {
    if dialect.features().contains(Features::LDDW) {
        let lddw = Insn { dst, imm: value as i64, ..Insn::from_kind(InsnKind::LoadImm) };
        [lddw, lddw.continuation()]
    } else {
        [
            Insn::alu_imm(AluOp::Mov, Width::W32, dst, value as i32),
            Insn::alu_imm(AluOp::Hor, Width::W64, dst, (value >> 32) as i32),
        ]
    }
}

/// Returns the number of instructions that loading the constant `value` executes in `dialect`.
#[inline]
pub(crate) fn count_constant_steps(dialect: Dialect, value: u64) -> u64 {
    let needs_two_insns =
        !dialect.features().contains(Features::LDDW) && to_immediate(value).is_none();
    1 + u64::from(needs_two_insns)
}
