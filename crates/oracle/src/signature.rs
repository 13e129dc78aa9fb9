//! The identity of a mismatch, independent of its message.

use bpfdiff_isa::Rule;
use bpfdiff_model::Violation;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The class of a mismatch. It does not depend on which register or byte exposed a wrong value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MismatchKind {
    /// A register, the memory, the stack, the packet, a map or a helper argument differs.
    WrongValue,
    /// The run ends with another error, at another slot, or with an error instead of a result.
    WrongError,
    /// The instruction meter differs.
    WrongCount,
    /// The runtime panicked.
    Panic,
    /// A fatal signal terminated the runtime.
    Signal,
    /// The runtime timed out.
    Hang,
    /// A guest kernel panicked or warned.
    KernelCrash,
    /// A verifier accepted an out-of-bounds access, or another operation that it has to reject.
    Unsound,
    /// A verifier claimed a range that excludes the model's value, or that its path is unreachable.
    WrongRange,
    /// The runtime rejected a valid program that is within its features and limits.
    RejectsValid,
    /// A validator accepted a program that RFC 9669 forbids.
    AcceptsInvalid,
    /// The engines of one runtime differ on a program to which the model gives no meaning.
    EnginesDiffer,
    /// A file's `-- result` differs from the model's.
    StatedResult,
}

impl MismatchKind {
    /// The kinds of a run that ends with a result that differs from the model's.
    pub const WRONG_RESULTS: [Self; 3] = [Self::WrongValue, Self::WrongError, Self::WrongCount];

    /// Returns true if the runtime completed the run, but with a wrong result.
    pub fn is_wrong_result(self) -> bool {
        Self::WRONG_RESULTS.contains(&self)
    }

    /// Returns true if the runtime did not survive the case.
    pub fn is_crash(self) -> bool {
        matches!(self, Self::Panic | Self::Signal | Self::Hang | Self::KernelCrash)
    }

    /// Returns true if both kinds are the same, or both are wrong results. The instructions after a
    /// wrong one decide which kind of wrong result is observed.
    pub fn is_equivalent(self, other: Self) -> bool {
        self == other || (self.is_wrong_result() && other.is_wrong_result())
    }

    /// Returns true if one bug can plausibly cause both kinds: they are equivalent, or both are crashes.
    pub fn is_same_class(self, other: Self) -> bool {
        self.is_equivalent(other) || (self.is_crash() && other.is_crash())
    }
}

/// Formats the name that JSON output and stored findings use.
impl fmt::Display for MismatchKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What stays constant about a mismatch while its program is reduced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The class of the mismatch.
    pub kind: MismatchKind,
    /// The word of the runtime's crash message that names a source file and line.
    pub source_location: Option<String>,
    /// The number of the fatal signal.
    pub signal: Option<i32>,
    /// The [`normalize_message`] of a rejection.
    pub rejection: Option<String>,
    /// The rule that an accepted program violates.
    pub rule: Option<Rule>,
    /// The [`WrongClaim::topic`](crate::WrongClaim::topic) of a wrong range.
    pub claim_topic: Option<String>,
    /// What an unsound verifier accepts, unless that is an access out of bounds.
    pub violation: Option<Violation>,
}

/// Returns `message` with `N` in place of each word that contains a digit, so that rejections for
/// one cause are equal whatever their slots, registers and values.
pub fn normalize_message(message: &str) -> String {
    let is_word_character = |character: char| character.is_alphanumeric() || character == '-';
    let characters: Vec<_> = message.chars().collect();
    let mut normalized = String::new();
    for token in
        characters.chunk_by(|&first, &second| is_word_character(first) == is_word_character(second))
    {
        if token.iter().any(char::is_ascii_digit) {
            normalized.push('N');
        } else {
            normalized.extend(token);
        }
    }
    normalized
}

/// Returns true if `word` has the form of a location in a source file or in a shared library.
pub(crate) fn is_source_location(word: &str) -> bool {
    !word.contains(' ')
        && [".rs:", ".c:", ".cc:", ".cpp:", ".h:", ".hpp:", ".so+0x"]
            .iter()
            .any(|marker| word.contains(marker))
}

/// Returns true if `word` is an address as Linux prints it, such as `do_check+0x3d/0x180`.
pub(crate) fn is_symbol_offset(word: &str) -> bool {
    !word.contains(' ') && word.split_once("+0x").is_some_and(|(_, rest)| rest.contains("/0x"))
}
