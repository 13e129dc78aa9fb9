//! The ways in which a runtime can differ from the model.

use crate::{
    WrongClaim,
    signature::{MismatchKind, Signature, is_source_location, is_symbol_offset, normalize_message},
};
use bpfdiff_executor::{Crash, Ending};
use bpfdiff_isa::{Diagnostic, Reg, Rule, Slot};
use bpfdiff_model::{ExecutionResult, Violation, helpers::HelperCall};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The first piece of state in which a runtime differs from the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Difference {
    /// The runtime crashed.
    Crash(Crash),
    /// The runtime timed out.
    Timeout {
        /// The last lines of the console, if the runtime is a guest kernel.
        console: Option<String>,
    },
    /// The runtime rejects a program that it must accept.
    Rejected(Diagnostic),
    /// The validator accepts a violation of a rule whose class it checks.
    AcceptsInvalid {
        /// The violated rule.
        rule: Rule,
        /// The instruction that violates it.
        slot: Slot,
    },
    /// An unused field changes the result of this engine, but not that of another in its family.
    EnginesDiffer {
        /// The rule for that field.
        rule: Rule,
        /// The first instruction that violates it.
        slot: Slot,
        /// The name of the other engine.
        peer: String,
        /// How this engine differs from the other.
        difference: Box<Self>,
    },
    /// The verifier accepts a program whose access at this slot is out of bounds.
    Unsound(Slot),
    /// The verifier accepts a program that commits this violation at this slot.
    AcceptsViolation(Violation, Slot),
    /// The verifier claims something that the model's run contradicts.
    WrongRange(WrongClaim),
    /// Only one of the two runs ended with an error, or they ended with different errors.
    Ending {
        /// How the model's run ended.
        expected: ExecutionResult,
        /// How the runtime's run ended.
        actual: Ending,
    },
    /// A helper call differs, is missing, or is unexpected.
    HelperCall {
        /// The position in the sequence of helper calls.
        index: usize,
        /// The model's call, or `None` if it made fewer.
        expected: Option<HelperCall>,
        /// The runtime's call, or `None` if it made fewer.
        actual: Option<HelperCall>,
    },
    /// The final value of a register differs.
    Register {
        /// The register.
        reg: Reg,
        /// The model's value.
        expected: u64,
        /// The runtime's value.
        actual: u64,
    },
    /// An aligned word of the input memory differs.
    Memory {
        /// The word's offset in the input memory.
        offset: usize,
        /// The model's bytes, in memory order.
        expected: Vec<u8>,
        /// The runtime's bytes, in memory order.
        actual: Vec<u8>,
    },
    /// An aligned word of the stack differs.
    Stack {
        /// The word's offset from the lowest address of the stack.
        offset: usize,
        /// The model's bytes, in memory order.
        expected: Vec<u8>,
        /// The runtime's bytes, in memory order.
        actual: Vec<u8>,
    },
    /// An aligned word of the packet differs.
    Packet {
        /// The word's offset in the packet.
        offset: usize,
        /// The model's bytes, in memory order.
        expected: Vec<u8>,
        /// The runtime's bytes, in memory order.
        actual: Vec<u8>,
    },
    /// A map entry differs.
    MapEntry {
        /// The map's index.
        map: usize,
        /// The entry's key.
        key: Vec<u8>,
        /// The model's value, or `None` if it has no such entry.
        expected: Option<Vec<u8>>,
        /// The runtime's value, or `None` if it has no such entry.
        actual: Option<Vec<u8>>,
    },
    /// The number of executed instructions differs.
    Steps {
        /// The model's count.
        expected: u64,
        /// The count of the runtime's meter.
        actual: u64,
    },
}

impl Difference {
    /// Returns the class of this difference.
    pub fn kind(&self) -> MismatchKind {
        match self {
            Self::Crash(Crash::Panic(_)) => MismatchKind::Panic,
            Self::Crash(Crash::Signal(_)) => MismatchKind::Signal,
            Self::Crash(Crash::Kernel { .. }) => MismatchKind::KernelCrash,
            Self::Timeout { .. } => MismatchKind::Hang,
            Self::Rejected(_) => MismatchKind::RejectsValid,
            Self::Unsound(_) | Self::AcceptsViolation(..) => MismatchKind::Unsound,
            Self::WrongRange(_) => MismatchKind::WrongRange,
            Self::AcceptsInvalid { .. } => MismatchKind::AcceptsInvalid,
            Self::EnginesDiffer { .. } => MismatchKind::EnginesDiffer,
            Self::Ending { .. } => MismatchKind::WrongError,
            Self::Steps { .. } => MismatchKind::WrongCount,
            Self::HelperCall { .. }
            | Self::Register { .. }
            | Self::Memory { .. }
            | Self::Packet { .. }
            | Self::MapEntry { .. }
            | Self::Stack { .. } => MismatchKind::WrongValue,
        }
    }

    /// Returns the properties of this difference that a reduction has to preserve.
    pub fn signature(&self) -> Signature {
        let words = self.crash_message().unwrap_or_default().split(' ');
        // A kernel without `CONFIG_DEBUG_BUGVERBOSE` names only a symbol.
        let source_location = (words.clone().rfind(|word| is_source_location(word)))
            .or_else(|| {
                words.map(|word| word.trim_end_matches(',')).rfind(|word| is_symbol_offset(word))
            })
            .map(String::from);
        let mut signature = Signature {
            kind: self.kind(),
            source_location,
            signal: None,
            rejection: None,
            rule: None,
            claim_topic: None,
            violation: None,
        };
        match self {
            Self::Crash(Crash::Signal(number)) => signature.signal = Some(*number),
            Self::AcceptsInvalid { rule, .. } | Self::EnginesDiffer { rule, .. } => {
                signature.rule = Some(*rule)
            }
            Self::AcceptsViolation(violation, _) => signature.violation = Some(*violation),
            Self::WrongRange(claim) => signature.claim_topic = Some(claim.topic.clone()),
            Self::Rejected(diagnostic) => {
                signature.rejection = Some(normalize_message(&diagnostic.message))
            }
            _ => {}
        }
        signature
    }

    /// Returns the runtime's own message for a panic or a kernel crash.
    pub fn crash_message(&self) -> Option<&str> {
        match self {
            Self::Crash(Crash::Panic(message)) => Some(message),
            _ => Crash::find_kernel_message(self.console()?),
        }
    }

    /// Returns the last console lines of a guest kernel that crashed or timed out.
    pub fn console(&self) -> Option<&str> {
        match self {
            Self::Crash(Crash::Kernel { console }) => Some(console),
            Self::Timeout { console } => console.as_deref(),
            _ => None,
        }
    }
}

/// The wording is for people. Code compares [`Difference::signature`] instead.
impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Crash(crash) => write!(f, "it {crash}"),
            Self::Timeout { .. } => match self.crash_message() {
                Some(message) => write!(f, "it timed out (a hang): {message}"),
                None => f.write_str("it timed out (a hang)"),
            },
            Self::Rejected(diagnostic) => {
                write!(f, "it rejects a valid program: {}", diagnostic.message)
            }
            Self::AcceptsInvalid { rule, slot } => {
                write!(f, "it accepts {} at slot {slot}", rule.describe_violation())
            }
            Self::EnginesDiffer { rule, slot, peer, difference } => {
                let violation = rule.describe_violation();
                write!(
                    f,
                    "unlike {peer}, it does not ignore {violation} at slot {slot}: {difference}"
                )
            }
            Self::AcceptsViolation(violation, slot) => {
                write!(f, "its verifier accepts {violation} at slot {slot}")
            }
            Self::WrongRange(claim) => claim.fmt(f),
            Self::Unsound(slot) => {
                write!(f, "its verifier accepts the access out of bounds at slot {slot}")
            }
            Self::Ending { expected, actual } => {
                write!(f, "it ends with {actual}, but should end with {expected}")
            }
            Self::HelperCall { index, expected, actual } => {
                let [expected, actual] = [expected, actual].map(format_call);
                write!(f, "call {index} is {actual}, but should be {expected}")
            }
            Self::Register { reg, expected, actual } => {
                write!(f, "{reg} is {actual:#x}, but should be {expected:#x}")
            }
            Self::Memory { offset, expected, actual } => {
                write_word(f, "memory", *offset, expected, actual)
            }
            Self::Stack { offset, expected, actual } => {
                write_word(f, "stack", *offset, expected, actual)
            }
            Self::Packet { offset, expected, actual } => {
                write_word(f, "packet", *offset, expected, actual)
            }
            Self::MapEntry { map, key, expected, actual } => {
                let [expected, actual] = [expected, actual].map(format_map_value);
                write!(f, "key {key:02x?} of map {map} is {actual}, but should be {expected}")
            }
            Self::Steps { expected, actual } => {
                write!(f, "its meter counts {actual} instructions, but should count {expected}")
            }
        }
    }
}

fn write_word(
    f: &mut fmt::Formatter<'_>,
    region: &str,
    offset: usize,
    expected: &[u8],
    actual: &[u8],
) -> fmt::Result {
    write!(f, "the {region} at offset {offset} is {actual:02x?}, but should be {expected:02x?}")
}

pub(crate) fn format_call(call: &Option<HelperCall>) -> String {
    let Some(HelperCall { helper, arguments }) = call else { return "absent".into() };
    let arguments: Vec<_> =
        arguments[..helper.arity()].iter().map(|value| format!("{value:#x}")).collect();
    format!("helper {}({})", helper.id(), arguments.join(", "))
}

pub(crate) fn format_map_value(value: &Option<Vec<u8>>) -> String {
    value.as_ref().map_or("absent".into(), |value| format!("{value:02x?}"))
}
