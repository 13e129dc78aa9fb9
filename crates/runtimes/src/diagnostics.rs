//! Building blocks for the parsers of verifier messages.

use bpfdiff_isa::{Diagnostic, Problem, Slot, truncate_middle};

/// Creates the diagnostic for `message` at `slot`. Its problem is that of the first entry of
/// `patterns` whose substring occurs in `message`, or [`Problem::Other`].
pub(crate) fn classify_message(
    message: String,
    patterns: &[(&str, Problem)],
    slot: Option<Slot>,
) -> Diagnostic {
    let entry = patterns.iter().find(|(pattern, _)| message.contains(pattern));
    let problem = entry.map_or(Problem::Other, |&(_, problem)| problem);
    Diagnostic { problem, slot, register: None, message }
}

/// Parses the decimal number that follows the last occurrence of `marker` in `message`.
pub(crate) fn parse_slot_after(message: &str, marker: &str) -> Option<Slot> {
    let (_, suffix) = message.rsplit_once(marker)?;
    parse_leading_slot(suffix)
}

/// Parses the decimal number at the start of `text`.
pub(crate) fn parse_leading_slot(text: &str) -> Option<Slot> {
    let digits = text.split(|character: char| !character.is_ascii_digit()).next()?;
    digits.parse().ok().map(Slot)
}

/// Collapses `text` to one line without control characters, and truncates it if it is long.
pub(crate) fn summarize_output(text: &str) -> String {
    let is_separator = |character: char| character.is_whitespace() || character.is_control();
    let tokens: Vec<_> = text.split(is_separator).filter(|token| !token.is_empty()).collect();
    truncate_middle(tokens.join(" "))
}
