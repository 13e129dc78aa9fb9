//! Parses the log of DPDK's verifier.

use crate::diagnostics::{classify_message, parse_slot_after};
use bpfdiff_isa::{Diagnostic, Problem};

const PROBLEM_PATTERNS: [(&str, Problem); 7] = [
    ("reg value is undefined", Problem::UnwrittenRegister),
    ("memory boundary violation", Problem::UnsafeAccess),
    ("variable offset", Problem::UnboundedIndex),
    ("undefined value on the stack", Problem::UnwrittenStack),
    ("unaligned", Problem::Misaligned),
    ("division by 0", Problem::ZeroDivisor),
    // In a program that decodes, a zero divisor is the only immediate that DPDK rejects.
    ("invalid imm field", Problem::ZeroDivisor),
];
/// Precedes the slot in a verifier message, with or without a space after it.
const SLOT_MARKER: &str = "at pc:";

/// Parses the first line of `log` that names a slot, or all of `log` if no line does.
pub(crate) fn parse_verifier_log(log: &str) -> Diagnostic {
    let message = log.lines().find(|line| line.contains(SLOT_MARKER)).unwrap_or(log.trim());
    let normalized = message.replace(&format!("{SLOT_MARKER} "), SLOT_MARKER);
    let slot = parse_slot_after(&normalized, SLOT_MARKER);
    classify_message(message.into(), &PROBLEM_PATTERNS, slot)
}
