//! The static types of the registers at a point in the program.

use crate::pointer::Pointer;
use bpfdiff_isa::{Reg, RegSet};

/// The type that each register has on all paths to the current point.
///
/// A register in neither set must not be read. With fixed addresses, a pointer is also a scalar.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RegisterTypes {
    pub(crate) scalars: RegSet,
    pub(crate) pointers: RegSet,
    /// The value of each register in `pointers`. The other elements are stale.
    pointer_values: [Pointer; Reg::TABLE_SIZE],
}

impl RegisterTypes {
    /// Returns the value of `reg`, which must be in `pointers`.
    #[inline]
    pub(crate) fn get_pointer(&self, reg: Reg) -> Pointer {
        self.pointer_values[reg.index()]
    }

    /// Records that `reg` holds `pointer`, and is not a scalar.
    #[inline]
    pub(crate) fn set_pointer(&mut self, reg: Reg, pointer: Pointer) {
        self.scalars -= reg;
        self.pointers |= reg;
        self.pointer_values[reg.index()] = pointer;
    }

    /// Keeps only the types that also hold in `other`, for a point where two paths merge.
    pub(crate) fn intersect_with(&mut self, other: &Self) {
        self.scalars &= other.scalars;
        self.pointers &= other.pointers;
        for reg in self.pointers {
            if self.get_pointer(reg) != other.get_pointer(reg) {
                self.pointers -= reg;
            }
        }
    }

    /// Marks `regs` as unreadable.
    pub(crate) fn invalidate(&mut self, regs: RegSet) {
        self.scalars -= regs;
        self.pointers -= regs;
    }
}
