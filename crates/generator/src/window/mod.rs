//! Windows: short sequences of adjacent instructions that share their operands.
//!
//! A [`Window`] is a template. Its registers are variables, and its memory offsets are relative.
//! [`analysis`] removes the instructions that cannot be made safe, and [`instantiate`] assigns
//! registers, values and addresses to the variables.

mod analysis;
mod comparison;
mod instantiate;

use bpfdiff_isa::{AtomicOp, Insn, InsnKind};

/// The maximum length of a window, before jumps into it and a final jump are added.
pub(crate) const MAX_TEMPLATE_INSNS: usize = 8;
/// The capacity of a [`Window`].
const MAX_WINDOW_INSNS: usize = MAX_TEMPLATE_INSNS + 3;

/// A template for adjacent instructions. The offset of a conditional jump is the number of elements
/// that it skips. If that leads outside the window, the target is after the window.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Window {
    /// A removed instruction is `None`, so that the offsets of jumps stay valid.
    elements: [Option<Insn>; MAX_WINDOW_INSNS],
    len: usize,
}

impl Window {
    /// Appends `insn`. The window must not be full.
    #[inline]
    pub(crate) fn push(&mut self, insn: Insn) {
        self.elements[self.len] = Some(insn);
        self.len += 1;
    }

    /// Keeps the first `len` elements, which must exist.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = len;
    }

    /// Inserts `insn` before all other instructions. The window must not be full.
    fn prepend(&mut self, insn: Insn) {
        self.push(insn);
        self.elements_mut().rotate_right(1);
    }

    #[inline]
    pub(crate) fn elements_mut(&mut self) -> &mut [Option<Insn>] {
        &mut self.elements[..self.len]
    }

    #[inline]
    fn iter_insns(&self) -> impl DoubleEndedIterator<Item = &Insn> {
        self.elements[..self.len].iter().flatten()
    }
}

/// Returns true if a window can contain an instruction of `kind`.
pub(crate) fn is_window_kind(kind: InsnKind) -> bool {
    match kind {
        // It has r0 as an implicit operand.
        InsnKind::Atomic(op, _) => op != AtomicOp::CmpXchg,
        _ => matches!(
            kind,
            InsnKind::Alu(..)
                | InsnKind::Neg(_)
                | InsnKind::MovSx(..)
                | InsnKind::Swap(..)
                | InsnKind::Branch(..)
                | InsnKind::LoadImm
                | InsnKind::Load(_)
                | InsnKind::LoadSx(_)
                | InsnKind::Store(..)
        ),
    }
}
