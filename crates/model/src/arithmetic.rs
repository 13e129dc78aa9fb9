//! Pure functions for arithmetic and comparisons (RFC 9669, section 4).

use crate::result::Fault;
use bpfdiff_isa::{AluOp, AtomicOp, ByteOrder, Cond, InsnKind, Semantics, Size, Source, Width};

/// Sign-extends the low `bits` bits of `value` to 64 bits.
#[inline]
pub const fn sign_extend(value: u64, bits: u32) -> u64 {
    ((value << (64 - bits)) as i64 >> (64 - bits)) as u64
}

/// Returns the result of the ALU operation `op` on `dst` and `src`. If `source` is
/// [`Source::Imm`], `src` must be the immediate, sign-extended to 64 bits.
///
/// # Errors
///
/// Fails on division by zero and on signed overflow if `semantics` has
/// [`Semantics::DIVISION_FAULTS`].
#[inline(always)]
pub fn evaluate_alu(
    op: AluOp,
    width: Width,
    source: Source,
    dst: u64,
    src: u64,
    semantics: Semantics,
) -> Result<u64, Fault> {
    let bits = width.bits();
    let mask = width.mask();
    let to_signed = |value| sign_extend(value, bits) as i64;
    let is_immediate_with = |flag| source == Source::Imm && semantics.contains(flag);
    let get_unsigned_src = || {
        if is_immediate_with(Semantics::UNSIGNED_IMMEDIATES) {
            src & Width::W32.mask()
        } else {
            src & mask
        }
    };
    // Sign-extends `value` if the dialect has `flag`, and zero-extends it otherwise.
    let extend = |value, flag| {
        let result_mask = if semantics.contains(flag) { u64::MAX } else { mask };
        Ok(sign_extend(value, bits) & result_mask)
    };
    let divide_by_zero = |result| {
        if semantics.contains(Semantics::DIVISION_FAULTS) {
            Err(Fault::DivisionByZero)
        } else {
            Ok(result & mask)
        }
    };
    let shift_count = src as u32 & (bits - 1);
    let result = match op {
        AluOp::Add => return extend(dst.wrapping_add(src), Semantics::SIGN_EXTENDED_RESULTS),
        AluOp::Sub if is_immediate_with(Semantics::REVERSED_SUB) => src.wrapping_sub(dst),
        AluOp::Sub => return extend(dst.wrapping_sub(src), Semantics::SIGN_EXTENDED_RESULTS),
        AluOp::Mul => return extend(dst.wrapping_mul(src), Semantics::SIGN_EXTENDED_RESULTS),
        AluOp::Div | AluOp::SDiv if src & mask == 0 => return divide_by_zero(0),
        AluOp::Mod | AluOp::SMod if src & mask == 0 => return divide_by_zero(dst),
        AluOp::SDiv | AluOp::SMod
            if semantics.contains(Semantics::DIVISION_FAULTS)
                && to_signed(src) == -1
                && dst & mask == 1 << (bits - 1) =>
        {
            return Err(Fault::DivisionOverflow);
        }
        AluOp::Div => (dst & mask) / get_unsigned_src(),
        AluOp::Mod => (dst & mask) % get_unsigned_src(),
        AluOp::SDiv => to_signed(dst).wrapping_div(to_signed(src)) as u64,
        AluOp::SMod => to_signed(dst).wrapping_rem(to_signed(src)) as u64,
        AluOp::Or => dst | src,
        AluOp::And => dst & src,
        AluOp::Xor => dst ^ src,
        AluOp::Lsh => dst << shift_count,
        AluOp::Rsh => (dst & mask) >> shift_count,
        AluOp::Arsh => (to_signed(dst) >> shift_count) as u64,
        AluOp::Mov if source == Source::Reg => return extend(src, Semantics::SIGN_EXTENDED_MOV32),
        AluOp::Mov => src,
        AluOp::UhMul => ((u128::from(dst) * u128::from(get_unsigned_src())) >> 64) as u64,
        AluOp::ShMul => ((i128::from(dst as i64) * i128::from(src as i64)) >> 64) as u64,
        AluOp::Hor => dst | src << 32,
    };
    Ok(result & mask)
}

/// Returns true if a jump with condition `cond` is taken for the operands `dst` and `src`.
#[inline(always)]
pub fn evaluate_condition(cond: Cond, width: Width, dst: u64, src: u64) -> bool {
    // Sign extension preserves both the signed and the unsigned order of 32-bit values.
    let left = sign_extend(dst, width.bits());
    let right = sign_extend(src, width.bits());
    let is_less = left < right;
    let is_greater = left > right;
    let is_signed_less = (left as i64) < right as i64;
    let is_signed_greater = left as i64 > right as i64;
    // Evaluating all conditions into a bit mask is faster than an unpredictable branch on `cond`.
    let to_bit = |cond: Cond, is_true: bool| u32::from(is_true) << cond as u32;
    let true_conditions = to_bit(Cond::Eq, left == right)
        | to_bit(Cond::Ne, left != right)
        | to_bit(Cond::Set, left & right != 0)
        | to_bit(Cond::Gt, is_greater)
        | to_bit(Cond::Ge, !is_less)
        | to_bit(Cond::Lt, is_less)
        | to_bit(Cond::Le, !is_greater)
        | to_bit(Cond::SGt, is_signed_greater)
        | to_bit(Cond::SGe, !is_signed_less)
        | to_bit(Cond::SLt, is_signed_less)
        | to_bit(Cond::SLe, !is_signed_greater);
    true_conditions & to_bit(cond, true) != 0
}

/// Returns the two's complement of `dst`, truncated to `width`.
#[inline]
pub fn negate(width: Width, dst: u64) -> u64 {
    dst.wrapping_neg() & width.mask()
}

/// Sign-extends the low `size` bytes of `src` to `width`.
#[inline]
pub fn move_signed(size: Size, width: Width, src: u64) -> u64 {
    sign_extend(src, size.bits()) & width.mask()
}

/// Converts the low `size` bytes of `value` from the dialect's byte order to `order`, and
/// zero-extends the result.
#[inline]
pub fn convert_byte_order(order: ByteOrder, size: Size, value: u64, semantics: Semantics) -> u64 {
    let native =
        if semantics.contains(Semantics::BIG_ENDIAN) { ByteOrder::Big } else { ByteOrder::Little };
    if order == native { value & size.mask() } else { value.swap_bytes() >> (64 - size.bits()) }
}

/// Returns the value that the atomic operation `op` stores if memory held `old`.
pub(crate) fn evaluate_atomic(op: AtomicOp, width: Width, old: u64, src: u64, r0: u64) -> u64 {
    match op {
        AtomicOp::Add | AtomicOp::FetchAdd => old.wrapping_add(src),
        AtomicOp::Or | AtomicOp::FetchOr => old | src,
        AtomicOp::And | AtomicOp::FetchAnd => old & src,
        AtomicOp::Xor | AtomicOp::FetchXor => old ^ src,
        AtomicOp::CmpXchg if old != r0 & width.mask() => old,
        AtomicOp::Xchg | AtomicOp::CmpXchg => src,
    }
}

/// Evaluates an instruction that depends only on its operands `dst` and `src`.
///
/// Returns the new value of the destination register or, for a conditional jump, 1 if it is taken
/// and 0 if not. Returns `None` for any other `kind`, and if the instruction faults.
pub fn evaluate(kind: InsnKind, dst: u64, src: u64, semantics: Semantics) -> Option<u64> {
    match kind {
        InsnKind::Alu(op, width, source) => {
            evaluate_alu(op, width, source, dst, src, semantics).ok()
        }
        InsnKind::Neg(width) => Some(negate(width, dst)),
        InsnKind::MovSx(size, width) => Some(move_signed(size, width, src)),
        InsnKind::Swap(order, size) => Some(convert_byte_order(order, size, dst, semantics)),
        InsnKind::Branch(cond, width, _) => Some(evaluate_condition(cond, width, dst, src).into()),
        _ => None,
    }
}
