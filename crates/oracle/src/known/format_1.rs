//! The description of a mismatch against which format 1 defines `symptom`.
//!
//! Users' files contain substrings of this text, so it must never change. Messages for people come
//! from the `Display` implementation of [`Difference`].

use crate::{
    Difference, MismatchKind,
    difference::{format_call, format_map_value},
};
use bpfdiff_executor::{Crash, Ending};
use bpfdiff_model::{ExecutionResult, Fault, StopReason};

pub(super) const CRASH_PREFIX: &str = "it ends in ";
pub(super) const PANIC_PREFIX: &str = "a panic: ";
pub(super) const REJECTION_PREFIX: &str = "a rejection: ";
pub(super) const SIGNAL_PREFIX: &str = "signal ";
/// The phrases that occur in the description of exactly one kind of mismatch.
pub(super) const KIND_PHRASES: [(MismatchKind, &str); 4] = [
    (MismatchKind::Hang, "a hang"),
    (MismatchKind::Panic, "a panic"),
    (MismatchKind::KernelCrash, "a crash of the guest"),
    (MismatchKind::Unsound, "accepts the access out of bounds"),
];

/// # Panics
///
/// If `kind` is not in [`KIND_PHRASES`].
pub(super) fn get_kind_phrase(kind: MismatchKind) -> &'static str {
    let row = KIND_PHRASES.iter().find(|row| row.0 == kind);
    row.unwrap_or_else(|| panic!("format 1 has no symptom for the kind {kind}")).1
}

/// Returns true if `text` occurs in the description of `difference`, either with an adapter's
/// current message or with the message that it had in release 0.1.0.
pub(super) fn description_contains(difference: &Difference, text: &str) -> bool {
    let mut original = difference.clone();
    if let Difference::Crash(Crash::Panic(message))
    | Difference::Ending { actual: Ending::Error(message), .. } = &mut original
    {
        *message = restore_adapter_message(message);
    }
    [difference, &original]
        .into_iter()
        .any(|difference| describe_difference(difference).contains(text))
}

/// Returns the wording that an adapter's `message` had in release 0.1.0.
pub(super) fn restore_adapter_message(message: &str) -> String {
    if let Some(output) = message.strip_prefix("expected r0 in hexadecimal on stdout, got ") {
        return format!("it prints {output}, which is no hexadecimal number");
    }
    if message.starts_with("output exceeds the limit of ") {
        return "it floods its output".into();
    }
    match message {
        "ubpf_exec failed" => "ubpf_exec fails",
        "the runtime called exit" => "the library ends its process",
        other => other,
    }
    .into()
}

pub(super) fn describe_difference(difference: &Difference) -> String {
    let kernel_message = difference.crash_message().map_or_default(|text| format!(": {text}"));
    let describe_word = |region, offset, expected: &[u8], actual: &[u8]| {
        format!("the {region} at offset {offset} is {actual:02x?}, but should be {expected:02x?}")
    };
    match difference {
        Difference::Crash(Crash::Panic(message)) => {
            format!("{CRASH_PREFIX}{PANIC_PREFIX}{message}")
        }
        Difference::Crash(Crash::Signal(number)) => {
            format!("{CRASH_PREFIX}{SIGNAL_PREFIX}{}", Crash::format_signal(*number))
        }
        Difference::Crash(Crash::Kernel { .. }) => {
            format!("{CRASH_PREFIX}a crash of the guest{kernel_message}")
        }
        Difference::Timeout { console: None } => format!("{CRASH_PREFIX}a hang"),
        Difference::Timeout { .. } => format!("{CRASH_PREFIX}a hang of the guest{kernel_message}"),
        Difference::Rejected(diagnostic) => format!("{REJECTION_PREFIX}{}", diagnostic.message),
        Difference::AcceptsInvalid { rule, .. } => {
            format!("it accepts {}", rule.describe_violation())
        }
        Difference::EnginesDiffer { rule, .. } => {
            format!("it does not ignore {}", rule.describe_violation())
        }
        Difference::WrongRange(_) | Difference::AcceptsViolation(..) => difference.to_string(),
        Difference::Unsound(slot) => {
            format!("its verifier accepts the access out of bounds at slot {slot}")
        }
        Difference::Ending { expected, actual } => {
            let expected = match *expected {
                ExecutionResult::Returned(value) => Ending::Returned(value),
                ExecutionResult::Stopped(StopReason::Fault(fault), slot) => {
                    Ending::Fault(fault, Some(slot))
                }
                ExecutionResult::Stopped(StopReason::Undefined(_), _) => {
                    unreachable!("an undefined result is never compared")
                }
            };
            let [expected, actual] = [&expected, actual].map(describe_ending);
            format!("it ends with {actual}, but should end with {expected}")
        }
        Difference::HelperCall { index, expected, actual } => {
            let [expected, actual] = [expected, actual].map(format_call);
            format!("call {index} is {actual}, but should be {expected}")
        }
        Difference::Register { reg, expected, actual } => {
            format!("{reg} is {actual:#x}, but should be {expected:#x}")
        }
        Difference::Memory { offset, expected, actual } => {
            describe_word("memory", offset, expected, actual)
        }
        Difference::Stack { offset, expected, actual } => {
            describe_word("stack", offset, expected, actual)
        }
        Difference::Packet { offset, expected, actual } => {
            describe_word("packet", offset, expected, actual)
        }
        Difference::MapEntry { map, key, expected, actual } => {
            let [expected, actual] = [expected, actual].map(format_map_value);
            format!("key {key:02x?} of map {map} is {actual}, but should be {expected}")
        }
        Difference::Steps { expected, actual } => {
            format!("its meter counts {actual} instructions, but should count {expected}")
        }
    }
}

fn describe_ending(ending: &Ending) -> String {
    match ending {
        Ending::Returned(value) => format!("r0 = {value:#x}"),
        Ending::Fault(fault, Some(slot)) => format!("{} at slot {slot}", describe_fault(*fault)),
        Ending::Fault(fault, None) => describe_fault(*fault).into(),
        Ending::Error(message) => format!("the error {message:?}"),
    }
}

fn describe_fault(fault: Fault) -> &'static str {
    match fault {
        Fault::BadAccess => "an access out of bounds",
        Fault::DivisionByZero => "a division by zero",
        Fault::DivisionOverflow => "a division that overflows",
        Fault::CallTooDeep => "too many nested calls",
        Fault::CallOutsideCode => "a call outside the code",
        Fault::UnsupportedInstruction => "an unknown helper or instruction",
        Fault::HelperFailed => "a helper's error",
        Fault::RanOffTheEnd => "running off the end",
        Fault::OutOfBudget => "an exhausted budget",
    }
}

/// Returns the kind of crash that `summary` describes, if release 0.1.0 wrote it for a crash.
pub(super) fn find_crash_kind(summary: &str) -> Option<MismatchKind> {
    let (_, phrase) = summary.split_once(CRASH_PREFIX)?;
    if phrase.starts_with(SIGNAL_PREFIX) {
        return Some(MismatchKind::Signal);
    }
    KIND_PHRASES.iter().find(|(_, text)| phrase.starts_with(text)).map(|&(kind, _)| kind)
}
