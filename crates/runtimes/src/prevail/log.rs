//! Parses PREVAIL's error messages.

use crate::diagnostics::{classify_message, parse_leading_slot};
use bpfdiff_isa::{Diagnostic, Problem};

const PROBLEM_PATTERNS: [(&str, Problem); 5] = [
    ("Possible null access", Problem::NullPointer),
    ("Lower bound must be", Problem::UnsafeAccess),
    ("Upper bound must be", Problem::UnsafeAccess),
    ("Stack content is not numeric", Problem::UnsafeAccess),
    ("Possible division by zero", Problem::ZeroDivisor),
];

/// Parses `message`, which starts with a label and a colon. A label such as `9/31` lists the slots
/// of the enclosing calls, and then the slot of the rejected instruction.
pub(crate) fn parse_verifier_log(message: &str) -> Diagnostic {
    let label = message.split(':').next().unwrap_or_default();
    let slot = label.rsplit('/').next().and_then(parse_leading_slot);
    classify_message(message.to_owned(), &PROBLEM_PATTERNS, slot)
}
