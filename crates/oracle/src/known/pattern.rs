//! A pattern over mismatch signatures, which files store as a `symptom` string.

use super::format_1::{
    self, CRASH_PREFIX, KIND_PHRASES, PANIC_PREFIX, REJECTION_PREFIX, SIGNAL_PREFIX,
};
use crate::{
    Difference, MismatchKind,
    signature::{is_source_location, is_symbol_offset, normalize_message},
};
use bpfdiff_executor::Crash;
use serde::{Deserialize, Serialize};

/// Selects the mismatches that a known issue or a stored finding accounts for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum SignaturePattern {
    /// Any hang, panic, kernel crash or unsound acceptance, according to the kind.
    Kind(MismatchKind),
    /// A fatal signal whose name starts with this text.
    Signal(String),
    /// A panic whose message starts with this text.
    Panic(String),
    /// A rejection whose message equals this text, apart from its numbers.
    Rejection(String),
    /// A crash whose message names this source location.
    SourceLocation(String),
    /// A mismatch whose format 1 description contains this text, which is usually a part of the
    /// runtime's own message.
    Text(String),
}

impl SignaturePattern {
    /// Returns the pattern for the source location of `difference`, if it has one.
    pub fn from_source_location(difference: &Difference) -> Option<Self> {
        difference.signature().source_location.map(Self::SourceLocation)
    }

    /// Returns the pattern for repeats of `difference`: its source location if it has one, and
    /// otherwise everything that is known about it.
    pub fn from_difference(difference: &Difference) -> Self {
        Self::from_source_location(difference)
            .unwrap_or_else(|| Self::from(format_1::describe_difference(difference)))
    }

    /// Returns true if `difference` matches this pattern.
    pub fn matches(&self, difference: &Difference) -> bool {
        match (self, difference) {
            // The stored phrase of this kind names an access.
            (Self::Kind(_), Difference::AcceptsViolation(..)) => false,
            (Self::Kind(kind), _) => difference.kind() == *kind,
            (Self::Signal(name), Difference::Crash(Crash::Signal(number))) => {
                Crash::format_signal(*number).starts_with(name)
            }
            (Self::Panic(start), Difference::Crash(Crash::Panic(message))) => {
                message.starts_with(start)
                    || format_1::restore_adapter_message(message).starts_with(start)
            }
            (Self::Rejection(expected), Difference::Rejected(diagnostic)) => {
                normalize_message(&diagnostic.message) == *expected
            }
            (Self::Signal(_) | Self::Panic(_) | Self::Rejection(_), _) => false,
            (Self::SourceLocation(text) | Self::Text(text), _) => {
                format_1::description_contains(difference, text)
            }
        }
    }
}

/// Migrates a stored `symptom`, which format 1 defines as a substring of a mismatch's description.
impl From<String> for SignaturePattern {
    fn from(symptom: String) -> Self {
        let phrase = symptom.strip_prefix(CRASH_PREFIX).unwrap_or(&symptom);
        if let Some(&(kind, _)) = KIND_PHRASES.iter().find(|(_, text)| *text == phrase) {
            return Self::Kind(kind);
        }
        if let Some(message) = symptom.strip_prefix(REJECTION_PREFIX) {
            return Self::Rejection(normalize_message(message));
        }
        if let Some(message) = phrase.strip_prefix(PANIC_PREFIX) {
            return Self::Panic(message.into());
        }
        if let Some(name) = phrase.strip_prefix(SIGNAL_PREFIX)
            && name.starts_with("SIG")
            && !name.contains(' ')
        {
            return Self::Signal(name.into());
        }
        if is_source_location(&symptom) || is_symbol_offset(&symptom) {
            Self::SourceLocation(symptom)
        } else {
            Self::Text(symptom)
        }
    }
}

impl From<SignaturePattern> for String {
    fn from(pattern: SignaturePattern) -> Self {
        match pattern {
            SignaturePattern::Kind(kind) => format_1::get_kind_phrase(kind).into(),
            SignaturePattern::Signal(name) => format!("{SIGNAL_PREFIX}{name}"),
            SignaturePattern::Panic(message) => format!("{PANIC_PREFIX}{message}"),
            SignaturePattern::Rejection(message) => format!("{REJECTION_PREFIX}{message}"),
            SignaturePattern::SourceLocation(text) | SignaturePattern::Text(text) => text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_executor::Ending;
    use bpfdiff_isa::{Reg, Slot};
    use bpfdiff_model::{ExecutionResult, Fault, StopReason};

    /// Each difference, with the message that release 0.1.0 printed for it.
    fn create_samples() -> Vec<(Difference, &'static str)> {
        let console = || "[ 1.5] WARNING: CPU: 0 at kernel/bpf/core.c:12 run\nmore".to_owned();
        vec![
            (Difference::Timeout { console: None }, "it ends in a hang"),
            (
                Difference::Timeout { console: Some("idle".into()) },
                "it ends in a hang of the guest",
            ),
            (Difference::Crash(Crash::Signal(8)), "it ends in signal SIGFPE"),
            (Difference::Crash(Crash::Signal(11)), "it ends in signal SIGSEGV"),
            (
                Difference::Crash(Crash::Panic("overflow (vm-1.0/src/jit.rs:38)".into())),
                "it ends in a panic: overflow (vm-1.0/src/jit.rs:38)",
            ),
            (
                Difference::Crash(Crash::Panic("no message".into())),
                "it ends in a panic: no message",
            ),
            (
                Difference::Crash(Crash::Kernel { console: console() }),
                "it ends in a crash of the guest: WARNING: CPU: 0 at kernel/bpf/core.c:12 run",
            ),
            (
                Difference::Unsound(Slot(3)),
                "its verifier accepts the access out of bounds at slot 3",
            ),
            (
                Difference::Register { reg: Reg::R0, expected: 1, actual: 0x55 },
                "r0 is 0x55, but should be 0x1",
            ),
            (
                Difference::Stack { offset: 8, expected: vec![1], actual: vec![2] },
                "the stack at offset 8 is [02], but should be [01]",
            ),
            (
                Difference::Ending {
                    expected: ExecutionResult::Stopped(
                        StopReason::Fault(Fault::BadAccess),
                        Slot(2),
                    ),
                    actual: Ending::Error("failed".into()),
                },
                "it ends with the error \"failed\", but should end with an access out of bounds at slot 2",
            ),
            (
                Difference::Steps { expected: 4, actual: 5 },
                "its meter counts 5 instructions, but should count 4",
            ),
        ]
    }

    #[test]
    fn every_substring_of_a_format_1_message_selects_the_same_mismatches() {
        let samples = create_samples();
        for (_, source) in &samples {
            for start in 0..source.len() {
                for end in start + 1..=source.len() {
                    let symptom = &source[start..end];
                    let pattern = SignaturePattern::from(symptom.to_owned());
                    assert_eq!(SignaturePattern::from(String::from(pattern.clone())), pattern);
                    for (difference, message) in &samples {
                        let expected = message.contains(symptom);
                        assert_eq!(
                            pattern.matches(difference),
                            expected,
                            "{symptom:?}, {message:?}"
                        );
                    }
                }
            }
        }
    }

    #[test]
    fn a_kernel_warning_without_a_file_is_identified_by_its_symbol() {
        let create_warning = |symbol: &str| {
            Difference::Crash(Crash::Kernel {
                console: format!(
                    "tsc: Unable to calibrate against PIT\nWARNING: at {symbol}, CPU#0: init/1"
                ),
            })
        };
        let pattern =
            SignaturePattern::from_source_location(&create_warning("check+0x3d/0x180")).unwrap();
        assert_eq!(SignaturePattern::from(String::from(pattern.clone())), pattern);
        assert!(pattern.matches(&create_warning("check+0x3d/0x180")));
        assert!(!pattern.matches(&create_warning("other+0x3d/0x180")));
    }

    #[test]
    fn stored_symptoms_migrate_to_typed_patterns() {
        use SignaturePattern::{Kind, Panic, Signal, SourceLocation};
        for (symptom, expected) in [
            ("a hang", Kind(MismatchKind::Hang)),
            ("it ends in a hang", Kind(MismatchKind::Hang)),
            ("a panic", Kind(MismatchKind::Panic)),
            ("accepts the access out of bounds", Kind(MismatchKind::Unsound)),
            ("it ends in signal SIGFPE", Signal("SIGFPE".into())),
            ("it ends in a panic: no message", Panic("no message".into())),
            ("(vm-1.0/src/jit.rs:38)", SourceLocation("(vm-1.0/src/jit.rs:38)".into())),
        ] {
            assert_eq!(SignaturePattern::from(symptom.to_owned()), expected);
        }
    }

    #[test]
    fn a_symptom_still_matches_an_adapter_message_that_was_reworded() {
        let create_error = |message: &str| Difference::Ending {
            expected: ExecutionResult::Returned(0),
            actual: Ending::Error(message.into()),
        };
        for (symptom, difference) in [
            ("floods its output", create_error("output exceeds the limit of 4194304 bytes")),
            (
                "it prints `x`, which is no",
                create_error("expected r0 in hexadecimal on stdout, got `x`"),
            ),
            ("ubpf_exec fails", create_error("ubpf_exec failed")),
            (
                "a panic: the library ends",
                Difference::Crash(Crash::Panic("the runtime called exit".into())),
            ),
        ] {
            assert!(SignaturePattern::from(symptom.to_owned()).matches(&difference), "{symptom}");
        }
    }

    #[test]
    fn a_pattern_matches_the_difference_that_it_was_created_from() {
        for (difference, _) in create_samples() {
            assert!(SignaturePattern::from_difference(&difference).matches(&difference));
        }
    }
}
