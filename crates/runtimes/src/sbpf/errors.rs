//! Converts solana-sbpf's errors to diagnostics and faults.

use crate::diagnostics::{classify_message, parse_slot_after};
use bpfdiff_executor::Ending;
use bpfdiff_isa::{Diagnostic, Problem, Slot};
use bpfdiff_model::Fault;
use solana_sbpf::error::EbpfError;

const PROBLEM_PATTERNS: [(&str, Problem); 2] =
    [("division by 0", Problem::ZeroDivisor), ("Shift with overflow", Problem::BadShift)];

/// Substrings of the names of `EbpfError`'s variants, with the fault that each one reports.
const FAULT_PATTERNS: [(&str, Fault); 9] = [
    ("AccessViolation", Fault::BadAccess),
    ("DivideByZero", Fault::DivisionByZero),
    ("DivideOverflow", Fault::DivisionOverflow),
    ("CallDepthExceeded", Fault::CallTooDeep),
    ("CallOutsideTextSegment", Fault::CallOutsideCode),
    ("UnsupportedInstruction", Fault::UnsupportedInstruction),
    ("SyscallError", Fault::HelperFailed),
    ("ExecutionOverrun", Fault::RanOffTheEnd),
    ("ExceededMaxInstructions", Fault::OutOfBudget),
];

/// Converts an error of the loader, a verifier or the JIT compiler.
pub(super) fn parse_load_error(error: EbpfError) -> Diagnostic {
    let message = error.to_string();
    let slot = parse_slot_after(&message, "insn #")
        .or_else(|| parse_slot_after(&message, "at instruction "));
    classify_message(message, &PROBLEM_PATTERNS, slot)
}

/// Converts an execution error at `slot` to the fault that it reports, or else to
/// [`Ending::Error`].
pub(super) fn classify_error(error: &EbpfError, slot: Slot) -> Ending {
    let debug_text = format!("{error:?}");
    match FAULT_PATTERNS.iter().find(|(pattern, _)| debug_text.contains(pattern)) {
        Some(&(_, fault)) => Ending::Fault(fault, Some(slot)),
        None => Ending::Error(error.to_string()),
    }
}

/// Returns the substring that identifies `fault` in the `Debug` output of an `EbpfError`.
pub(super) fn get_error_name(fault: Fault) -> Option<&'static str> {
    FAULT_PATTERNS.iter().find(|(_, candidate)| *candidate == fault).map(|&(name, _)| name)
}
