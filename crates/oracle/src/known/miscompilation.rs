//! The `runs-as` condition: the operation that an engine performs instead of the right one.

use bpfdiff_isa::{AluOp, InsnKind, Source, Width};
use bpfdiff_model::{Step, arithmetic::evaluate};
use serde::{Deserialize, Serialize};

/// The operation that an engine executes in place of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MiscompiledAs {
    /// No operation.
    Nothing,
    /// The unsigned variant of a signed division or remainder.
    Unsigned,
    /// A plain `mov` of the same width.
    Move,
    /// A 64-bit `mov`.
    #[serde(rename = "64-bit-move")]
    WideMove,
    /// The 32-bit variant of a conditional jump.
    #[serde(rename = "32-bit-comparison")]
    NarrowComparison,
    /// The same operation with a zero-extended immediate.
    ZeroExtendedImmediate,
}

impl MiscompiledAs {
    /// Returns true if this operation has a different result than the instruction of `step`.
    pub(super) fn changes_result(self, step: &Step<'_>) -> bool {
        let kind = step.insn.kind();
        let evaluate_as = |kind, src| evaluate(kind, step.dst, src, step.machine.semantics());
        let wrong_result = match (self, kind) {
            (Self::Nothing, _) => Some(step.dst),
            (Self::Unsigned, InsnKind::Alu(AluOp::SDiv, width, source)) => {
                evaluate_as(InsnKind::Alu(AluOp::Div, width, source), step.src)
            }
            (Self::Unsigned, InsnKind::Alu(AluOp::SMod, width, source)) => {
                evaluate_as(InsnKind::Alu(AluOp::Mod, width, source), step.src)
            }
            (Self::Move, _) => {
                evaluate_as(InsnKind::Alu(AluOp::Mov, kind.width(), Source::Reg), step.src)
            }
            (Self::WideMove, _) => Some(step.src),
            (Self::NarrowComparison, InsnKind::Branch(condition, _, source)) => {
                evaluate_as(InsnKind::Branch(condition, Width::W32, source), step.src)
            }
            (Self::ZeroExtendedImmediate, _) => evaluate_as(kind, step.src & Width::W32.mask()),
            (Self::Unsigned | Self::NarrowComparison, _) => return false,
        };
        wrong_result != evaluate_as(kind, step.src)
    }
}
