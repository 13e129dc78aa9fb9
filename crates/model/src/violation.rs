//! The unsafe operations that a verifier can be configured to reject, besides accesses out of bounds.

use crate::{Flow, Model, READ_ONLY_START, STACK_START, Step};
use bpfdiff_isa::{AluOp, InsnKind, Reg, RegSet, Slot};
use bpfdiff_testcase::Case;
use std::{collections::BTreeSet, fmt};

/// An operation that some verifiers reject on every path, although the model may give it a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Violation {
    /// An instruction reads a register that was never written, or that a call has clobbered.
    UninitializedRegister,
    /// A load reads a byte of the stack that its function has not written.
    UninitializedStack,
    /// The divisor register of a division or a remainder is zero.
    ZeroDivisor,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UninitializedRegister => "a read of an uninitialized register",
            Self::UninitializedStack => "a read of uninitialized stack",
            Self::ZeroDivisor => "a division by zero",
        })
    }
}

/// Tracks the registers that may have been written. Where that is uncertain, it includes them.
struct WrittenRegisters {
    current: RegSet,
    /// The callee-saved registers that each caller has written.
    callers: Vec<RegSet>,
}

impl WrittenRegisters {
    /// Applies `step`. Returns false if it reads a register that has not been written.
    fn apply_step(&mut self, step: &Step<'_>) -> bool {
        let insn = step.insn;
        let is_exempt = match insn.kind() {
            // A callee need not return a value, and this `xor` is an idiom for zero.
            InsnKind::Exit => !self.callers.is_empty(),
            InsnKind::Alu(AluOp::Xor, ..) => insn.form.has_src() && insn.dst == insn.src,
            _ => false,
        };
        let is_valid =
            is_exempt || (insn.read_registers() - self.current - Reg::FRAME) == RegSet::NONE;
        let saved = self.current & RegSet::CALLEE_SAVED;
        self.current = match step.flow {
            Ok(Flow::Call) => {
                self.callers.push(saved);
                self.current & RegSet::ARGUMENTS
            }
            Ok(Flow::Exit) => self.callers.pop().unwrap_or(RegSet::GENERAL) | Reg::R0,
            Ok(Flow::Next) if insn.kind() == InsnKind::CallHelper => saved | Reg::R0,
            Ok(Flow::Next | Flow::Jump | Flow::LoadAddress) => {
                self.current | insn.written_register().into_iter().collect::<RegSet>()
            }
            _ => {
                self.callers.clear();
                RegSet::GENERAL
            }
        };
        is_valid
    }
}

/// Updates the addresses of the `written` bytes of the stack. Returns false if `step` reads another.
fn apply_stack_access(written: &mut BTreeSet<u64>, step: &Step<'_>) -> bool {
    if step.flow == Ok(Flow::Call) {
        written.split_off(&step.machine.value(Reg::FRAME));
    }
    let kind = step.insn.kind();
    let Some((start, size)) = step
        .address()
        .zip(kind.access_size())
        .filter(|(start, _)| (STACK_START..READ_ONLY_START).contains(start))
    else {
        return true;
    };
    let mut addresses = start..start + size.bytes() as u64;
    if matches!(kind, InsnKind::Store(..)) {
        written.extend(addresses);
        return true;
    }
    addresses.all(|address| written.contains(&address))
}

/// Returns the first of `violations` that the run of `case` commits within `max_steps`, with its slot.
pub fn find_violation(
    case: &Case,
    violations: &[Violation],
    max_steps: u64,
) -> Option<(Violation, Slot)> {
    if violations.is_empty() {
        return None;
    }
    let mut written =
        WrittenRegisters { current: RegSet::from(Reg::R1) | Reg::R2, callers: Vec::new() };
    let checks_stack = violations.contains(&Violation::UninitializedStack);
    let mut written_bytes = BTreeSet::new();
    let mut first = None;
    let mut model = Model::default();
    model.set_step_limit(max_steps);
    model.run(case, &mut |step: &Step<'_>| {
        let insn = step.insn;
        let violation = match insn.kind() {
            _ if !written.apply_step(step) => Violation::UninitializedRegister,
            _ if checks_stack && !apply_stack_access(&mut written_bytes, step) => {
                Violation::UninitializedStack
            }
            InsnKind::Alu(op, width, _)
                if op.is_division()
                    && insn.form.has_src()
                    && insn.src != insn.dst
                    && step.machine.is_defined(insn.src)
                    && step.src & width.mask() == 0 =>
            {
                Violation::ZeroDivisor
            }
            _ => return,
        };
        if first.is_none() && violations.contains(&violation) {
            first = Some((violation, step.slot));
        }
    });
    first
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_isa::{Dialect, assemble};

    #[test]
    fn only_an_executed_violation_is_found() {
        use Violation::{UninitializedRegister, UninitializedStack, ZeroDivisor};
        for (source, expected) in [
            ("mov r0, r3; exit", Some((UninitializedRegister, 0))),
            ("exit", Some((UninitializedRegister, 0))),
            ("mov r0, 0; jeq r0, 0, +1; mov r0, r3; exit", None),
            ("xor r0, r0; exit", None),
            (
                "stw [r10-8], 1; ldxw r0, [r10-8]; ldxw r0, [r10-7]; exit",
                Some((UninitializedStack, 2)),
            ),
            ("mov r1, 1; call 5; mov r0, r1; exit", Some((UninitializedRegister, 2))),
            ("mov r6, 1; call local +2; mov r0, r6; exit; exit", None),
            ("mov r6, 1; call local +1; exit; mov r0, r6; exit", Some((UninitializedRegister, 3))),
            (
                "mov r0, 1; lddw r3, 0x100000000; div r0, r3; mod32 r0, r3; exit",
                Some((ZeroDivisor, 4)),
            ),
        ] {
            let case = Case::new(assemble(&source.replace(';', "\n"), Dialect::Rfc9669).unwrap());
            let actual = find_violation(
                &case,
                &[UninitializedRegister, UninitializedStack, ZeroDivisor],
                100,
            );
            assert_eq!(
                actual,
                expected.map(|(violation, slot)| (violation, Slot(slot))),
                "{source}"
            );
        }
    }
}
