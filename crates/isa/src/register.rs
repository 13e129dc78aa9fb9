//! Registers and sets of registers.

use serde::{Deserialize, Serialize};
use std::{fmt, ops};

/// One of r0 to r10.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Reg(u8);

impl Reg {
    /// r0, which holds the return value.
    pub const R0: Self = Self(0);
    /// r1, the first argument.
    pub const R1: Self = Self(1);
    /// r2, the second argument.
    pub const R2: Self = Self(2);
    /// r3, the third argument.
    pub const R3: Self = Self(3);
    /// r4, the fourth argument.
    pub const R4: Self = Self(4);
    /// The fifth argument.
    pub const R5: Self = Self(5);
    /// The first callee-saved register, from which Linux's legacy packet loads take the context.
    pub const R6: Self = Self(6);
    /// r7, which a call preserves.
    pub const R7: Self = Self(7);
    /// r8, which a call preserves.
    pub const R8: Self = Self(8);
    /// r9, which a call preserves.
    pub const R9: Self = Self(9);
    /// r10, the frame pointer.
    pub const FRAME: Self = Self(10);
    /// The array length for which indexing with [`Reg::index`] needs no bounds check.
    pub const TABLE_SIZE: usize = 16;

    /// Returns the register with the given `number`, or `None` if `number` exceeds 10.
    pub const fn new(number: u8) -> Option<Self> {
        if number <= 10 { Some(Self(number)) } else { None }
    }

    /// Returns the register number as an array index.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize % Self::TABLE_SIZE
    }
}

impl fmt::Display for Reg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "r{}", self.0)
    }
}

impl fmt::Debug for Reg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A set of registers. As an iterator, it removes and yields its members in ascending order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegSet(u16);

impl RegSet {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// r0 to r9.
    pub const GENERAL: Self = Self(0x3ff);
    /// r1 to r5.
    pub const ARGUMENTS: Self = Self(0x3e);
    /// r0 to r5.
    pub const CALLER_SAVED: Self = Self(0x3f);
    /// r6 to r9.
    pub const CALLEE_SAVED: Self = Self(0x3c0);

    /// Returns the set of `reg` if `is_member`, and otherwise the empty set, without a branch.
    #[inline]
    pub const fn from_flag(reg: Reg, is_member: bool) -> Self {
        Self((is_member as u16) << reg.index())
    }

    /// Returns true if `reg` is a member.
    #[inline]
    pub const fn contains(self, reg: Reg) -> bool {
        self.0 >> reg.index() & 1 != 0
    }

    /// Returns the number of members.
    #[inline]
    pub const fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Returns true if the set has no members.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Returns the first member whose number is at least `start`, wrapping around to r0, or `None`
    /// if the set is empty. `start` must be less than 10.
    #[inline]
    pub const fn first_from(self, start: u32) -> Option<Reg> {
        if self.is_empty() {
            return None;
        }
        let duplicated_bits = self.0 as u32 | (self.0 as u32) << 16;
        Some(Reg((((duplicated_bits >> start).trailing_zeros() + start) % 16) as u8))
    }
}

impl From<Reg> for RegSet {
    #[inline]
    fn from(reg: Reg) -> Self {
        Self(1 << reg.index())
    }
}

impl From<Option<Reg>> for RegSet {
    #[inline]
    fn from(reg: Option<Reg>) -> Self {
        Self::from_flag(reg.unwrap_or(Reg::R0), reg.is_some())
    }
}

impl FromIterator<Reg> for RegSet {
    fn from_iter<I: IntoIterator<Item = Reg>>(regs: I) -> Self {
        regs.into_iter().fold(Self::NONE, |set, reg| set | reg)
    }
}

/// Implements a binary operator and its assignment form for a `RegSet` with a set or a register.
macro_rules! impl_set_operator {
    ($trait:ident $method:ident, $assign_trait:ident $assign:ident, |$a:ident, $b:ident| $bits:expr) => {
        impl<T: Into<RegSet>> ops::$trait<T> for RegSet {
            type Output = Self;
            #[inline]
            fn $method(self, other: T) -> Self {
                let $a = self.0;
                let $b = other.into().0;
                Self($bits)
            }
        }
        impl<T: Into<RegSet>> ops::$assign_trait<T> for RegSet {
            #[inline]
            fn $assign(&mut self, other: T) {
                *self = ops::$trait::$method(*self, other);
            }
        }
    };
}
impl_set_operator!(BitOr bitor, BitOrAssign bitor_assign, |a, b| a | b);
impl_set_operator!(BitAnd bitand, BitAndAssign bitand_assign, |a, b| a & b);
impl_set_operator!(Sub sub, SubAssign sub_assign, |a, b| a & !b);

impl Iterator for RegSet {
    type Item = Reg;

    #[inline]
    fn next(&mut self) -> Option<Reg> {
        let lowest = self.first_from(0)?;
        self.0 &= self.0 - 1;
        Some(lowest)
    }
}
