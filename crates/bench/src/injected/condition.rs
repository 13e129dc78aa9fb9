//! The conditions under which an injected fault applies to an instruction.

use bpfdiff_isa::{Form, Insn, InsnKind, Reg};
use bpfdiff_model::Step;
use fastrand::Rng;
use std::{fmt, mem, ops::RangeInclusive};

/// The identity elements, and the limits of 5-, 6-, 8-, 12-, 16-, 32- and 64-bit fields.
#[rustfmt::skip]
pub(super) const BOUNDARY_VALUES: [i64; 27] = [
    0, 1, -1, 31, 32, 63, 64, 127, 128, -128, -129, 255, 256, 2047, 2048, -2048, 32_767, 32_768,
    -32_768, 65_535, 0x7fff_ffff, -0x8000_0000, 0x8000_0000, 0xffff_ffff, 1 << 32, i64::MAX, i64::MIN,
];
const JUMP_OFFSET_RANGES: [RangeInclusive<i32>; 6] =
    [0..=0, 12..=14, 30..=34, 127..=128, 256..=32_767, -32_768..=-2];
const MIN_SLOT_INDICES: [usize; 4] = [600, 4096, 32_768, 65_536];

/// A predicate on one instruction. A static condition depends only on the bytecode, and a dynamic
/// one on the state in which the instruction executes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    /// `dst` is this register.
    Dst(Reg),
    /// `src` is this register.
    Src(Reg),
    /// `dst` and `src` are these registers.
    RegisterPair(Reg, Reg),
    /// The immediate has this value.
    Imm(i64),
    /// `dst` holds this value.
    DstValue(u64),
    /// `src` holds this value.
    SrcValue(u64),
    /// The preceding instruction in the bytecode has this form.
    PreviousForm(Form),
    /// The jump offset is in this range.
    JumpOffset(RangeInclusive<i32>),
    /// The instruction's slot index is at least this value.
    MinSlotIndex(usize),
    /// The instruction executes at this call depth.
    CallDepth(usize),
}

impl Condition {
    /// Generates a random condition for `form`, or returns `None` if the chosen variant does not
    /// apply to it. `dialect_forms` are the candidates for [`Condition::PreviousForm`].
    pub(super) fn generate(rng: &mut Rng, form: Form, dialect_forms: &[Form]) -> Option<Self> {
        let first_register = Reg::new(rng.u8(..10))?;
        let second_register = Reg::new(rng.u8(..10))?;
        let value = rng.choice(BOUNDARY_VALUES)?;
        let kind = form.kind();
        let has_value_operands = kind.access_size().is_none() && kind != InsnKind::LoadImm;
        let fits_immediate = form.is_wide() || i32::try_from(value).is_ok();
        match rng.u8(..10) {
            0 => Some(Self::Dst(first_register)),
            1 if form.has_src() => Some(Self::Src(first_register)),
            2 if form.has_src() => Some(Self::RegisterPair(first_register, second_register)),
            3 if form.has_imm() && fits_immediate => Some(Self::Imm(value)),
            4 if has_value_operands => Some(Self::DstValue(value as u64)),
            5 if has_value_operands && form.has_src() => Some(Self::SrcValue(value as u64)),
            6 => Some(Self::PreviousForm(*rng.choice(dialect_forms)?)),
            7 => {
                // Skipping this draw for other forms would change the faults of every seed.
                let offsets = rng.choice(JUMP_OFFSET_RANGES)?;
                if kind.has_target() { Some(Self::JumpOffset(offsets)) } else { None }
            }
            8 => Some(Self::MinSlotIndex(rng.choice(MIN_SLOT_INDICES)?)),
            9 => Some(Self::CallDepth(rng.usize(1..8))),
            _ => None,
        }
    }

    /// Returns true if `self` and `other` constrain the same property, and so could contradict
    /// each other.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        mem::discriminant(self) == mem::discriminant(other)
            || (self.constrains_registers() && other.constrains_registers())
    }

    fn constrains_registers(&self) -> bool {
        matches!(self, Self::Dst(_) | Self::Src(_) | Self::RegisterPair(..))
    }

    /// Returns true if evaluating the condition requires running the program.
    pub(super) fn is_dynamic(&self) -> bool {
        matches!(self, Self::DstValue(_) | Self::SrcValue(_) | Self::CallDepth(_))
    }

    /// Evaluates a static condition on `insns[index]`. Returns true for a dynamic condition.
    pub(super) fn matches_static(&self, insns: &[Insn], index: usize) -> bool {
        let insn = &insns[index];
        match self {
            Self::Dst(reg) => insn.dst == *reg,
            Self::Src(reg) => insn.src == *reg,
            Self::RegisterPair(dst, src) => insn.dst == *dst && insn.src == *src,
            Self::Imm(imm) => insn.imm == *imm,
            Self::PreviousForm(form) => {
                let previous =
                    insns[..index].iter().rfind(|insn| insn.kind() != InsnKind::Continuation);
                previous.is_some_and(|previous| previous.form == *form)
            }
            Self::JumpOffset(offsets) => offsets.contains(&insn.offset),
            Self::MinSlotIndex(min_index) => index >= *min_index,
            Self::DstValue(_) | Self::SrcValue(_) | Self::CallDepth(_) => true,
        }
    }

    /// Evaluates a dynamic condition on `step`. Returns true for a static condition.
    pub(super) fn matches_dynamic(&self, step: &Step<'_>) -> bool {
        match *self {
            Self::DstValue(value) => step.dst == value,
            Self::SrcValue(value) => step.src == value,
            Self::CallDepth(depth) => step.machine.depth() == depth,
            _ => true,
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dst(reg) => write!(f, "dst is {reg}"),
            Self::Src(reg) => write!(f, "src is {reg}"),
            Self::RegisterPair(dst, src) => write!(f, "dst and src are {dst} and {src}"),
            Self::Imm(imm) => write!(f, "imm is {imm}"),
            Self::DstValue(value) => write!(f, "dst holds {value:#x}"),
            Self::SrcValue(value) => write!(f, "src holds {value:#x}"),
            Self::PreviousForm(form) => write!(f, "it follows `{form}`"),
            Self::JumpOffset(offsets) => {
                write!(f, "it jumps {} to {} slots", offsets.start(), offsets.end())
            }
            Self::MinSlotIndex(min_index) => write!(f, "it is past slot {min_index}"),
            Self::CallDepth(depth) => write!(f, "the call depth is {depth}"),
        }
    }
}
