//! Operand values that are likely to expose bugs in runtimes.

use crate::{config, rng::Rng};
use bpfdiff_isa::{AluOp, InsnKind, Width};
use bpfdiff_model::arithmetic::sign_extend;
use std::hint::select_unpredictable;

/// Identity elements, shift counts around each operand width, and the limits of 8-, 12-, 16-, 32-
/// and 64-bit fields.
#[rustfmt::skip]
const BOUNDARY_VALUES: [i64; 48] = [
    0, 0, 0, 1, 1, -1, -1, -1, 2, -2, 31, 32, 33, 63, 64, 65,
    0x7f, 0x80, -0x80, -0x81, 0xff, 0x100, 0x7ff, 0x800, -0x800, 0xfff, 0x1000,
    0x7fff, 0x8000, -0x8000, -0x8001, 0xffff, 0x1_0000,
    0x7fff_ffff, -0x7fff_ffff, -0x8000_0000, -0x8000_0000,
    // The following values do not fit in a signed 32-bit immediate.
    0x8000_0000, -0x8000_0001, 0xffff_ffff, 1 << 32, 1 << 32, (1 << 32) + 1, -1 << 32,
    i64::MAX, i64::MIN, i64::MIN, i64::MIN + 1,
];
/// The number of leading elements of `BOUNDARY_VALUES` that fit in an immediate.
const BOUNDARY_IMMEDIATE_COUNT: usize = 37;

/// Multipliers and divisors that compilers replace with shifts, additions or a reciprocal. 7, 14,
/// 19 and 21 have no reciprocal that fits in a word.
#[rustfmt::skip]
const FACTORS: [i32; 32] = [
    2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 15, 16, 17, 19, 21, 24, 25, 45, 60, 81, 100, 257, 641,
    1000, 1024, 3600, 65_521, 1_000_000, 1 << 30, 1_000_000_000,
];

impl Rng {
    /// Returns a 32-bit immediate for a multiplication or a division.
    #[inline]
    pub(crate) fn next_factor(&mut self) -> u64 {
        if self.uniform_operands || !self.next_bool_with(config::REDUCIBLE_FACTOR) {
            return self.next_immediate() as u64;
        }
        (self.choose(&FACTORS) * self.choose(&[1, 1, 1, -1])) as u64
    }

    /// Returns a dividend of `width` that is a multiple of `divisor`, or next to one. It is often
    /// among the largest, for which an imprecise reciprocal fails first.
    pub(crate) fn next_dividend(&mut self, divisor: u64, width: Width, is_signed: bool) -> u64 {
        let divisor = if is_signed {
            (sign_extend(divisor, width.bits()) as i64).unsigned_abs()
        } else {
            divisor & width.mask()
        };
        let max = width.mask() >> u32::from(is_signed);
        let random = self.next_u64() & max;
        let shift = self.next_below(width.bits());
        let limit = self.choose(&[max, max, max - (random >> shift), random, random >> shift]);
        let multiple = limit - limit.checked_rem(divisor).unwrap_or(0);
        let dividend = multiple.wrapping_add_signed(self.choose(&[0, -1, -1, 1]));
        let is_negative = is_signed && self.next_bool();
        let dividend = if is_negative { dividend.wrapping_neg() } else { dividend };
        self.randomize_ignored_bits(dividend, width)
    }

    /// Returns an immediate that is equal, adjacent or complementary to `other`, for an instruction
    /// of `width`. It can also convert between a shift count and a mask.
    pub(crate) fn next_related_immediate(&mut self, other: i32, width: Width) -> i32 {
        let count = other as u32 % width.bits();
        let shifted_one = (1_u64 << count) as i32;
        self.choose(&[
            other,
            other,
            other,
            other,
            other.wrapping_add(1),
            other.wrapping_sub(1),
            other.wrapping_neg(),
            !other,
            (width.bits() - count) as i32,
            (width.bits() - count) as i32,
            shifted_one,
            shifted_one.wrapping_sub(1),
        ])
    }

    /// Returns an immediate for which an optimizer is likely to have a rule about `kind`.
    pub(crate) fn next_simple_immediate(&mut self, kind: InsnKind) -> i32 {
        let bits = kind.width().bits() as i32;
        self.choose(&match kind {
            InsnKind::Alu(op, ..) if op.is_shift() => [1, 2, 3, 8, 8, 16, bits / 2, bits - 1],
            InsnKind::Alu(op, ..) if op.is_division() || op == AluOp::Mul => {
                [1, 2, 3, 4, 5, 8, 9, -1]
            }
            InsnKind::Alu(AluOp::And, ..) => [1, 1, 0xff, 0xff, 0xffff, bits - 1, -1, -8],
            _ => [0, 0, 0, 1, 1, -1, -1, -1],
        })
    }

    /// Returns a shift count below `width`, often one that selects a sign bit or whole bytes.
    pub(crate) fn next_shift_count(&mut self, width: Width) -> i32 {
        let bits = width.bits();
        let random = self.next_below(bits);
        let byte_multiple = random & !7;
        self.choose(&[
            bits / 2,
            bits / 2,
            bits - 1,
            byte_multiple,
            byte_multiple,
            random % 4,
            random,
            random,
        ]) as i32
    }

    /// Returns a boundary value for a register that an instruction reads at `width`.
    #[inline]
    pub(crate) fn next_boundary_value(&mut self, width: Width) -> u64 {
        if self.uniform_operands {
            return self.next_u64();
        }
        let value = if self.next_bool_with(config::TABLE_VALUE) {
            self.choose(&BOUNDARY_VALUES) as u64
        } else {
            self.next_bit_pattern()
        };
        self.randomize_ignored_bits(value, width)
    }

    /// Returns `value`, and sometimes randomizes the bits that an instruction of `width` must
    /// ignore.
    #[inline]
    pub(crate) fn randomize_ignored_bits(&mut self, value: u64, width: Width) -> u64 {
        let random_bits = self.next_u64() & !width.mask();
        value ^ select_unpredictable(self.next_bool_with(config::RANDOM_UPPER_HALF), random_bits, 0)
    }

    /// Returns a boundary value for a 32-bit immediate.
    #[inline]
    pub(crate) fn next_immediate(&mut self) -> i32 {
        if self.uniform_operands {
            return self.next_u64() as i32;
        }
        if self.next_bool_with(config::TABLE_IMMEDIATE) {
            self.choose(&BOUNDARY_VALUES[..BOUNDARY_IMMEDIATE_COUNT]) as i32
        } else {
            self.next_bit_pattern() as i32
        }
    }

    /// Returns random bits of a random length, a value within 1 of a power of two, a rotated run of
    /// ones, or a repeated byte.
    fn next_bit_pattern(&mut self) -> u64 {
        let bits = self.next_u64();
        let shift = self.next_below(64);
        let rotation = self.next_below(64);
        let low_mask = u64::MAX >> shift;
        let power_of_two = 1_u64 << (shift >> (bits >> 63));
        let near_power_of_two = power_of_two.wrapping_add(bits % 3).wrapping_sub(1);
        let repeated_byte = u64::from(bits as u8) * 0x0101_0101_0101_0101;
        self.choose(&[
            bits,
            bits,
            bits & low_mask,
            !(bits & low_mask),
            near_power_of_two,
            near_power_of_two,
            low_mask.rotate_left(rotation),
            repeated_byte,
        ])
    }
}
