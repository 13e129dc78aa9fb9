//! The messages of the persistent protocol, each one line of JSON. `docs/server-protocol.md` specifies them.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The value of `protocol` in a server's first line.
pub const VERSION: u32 = 1;

/// The name of each fault, in the order of `enum bpfdiff_fault`.
pub const FAULT_NAMES: [&str; 9] = [
    "bad-access",
    "division-by-zero",
    "division-overflow",
    "call-too-deep",
    "call-outside-code",
    "unsupported-instruction",
    "helper-failed",
    "ran-off-the-end",
    "out-of-budget",
];

/// Bytes, which are written in hexadecimal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bytes(
    #[serde(
        serialize_with = "const_hex::serde::no_prefix::serialize",
        deserialize_with = "const_hex::serde::deserialize"
    )]
    pub Vec<u8>,
);

/// A 64-bit value. It is written as a string in hexadecimal, because some languages round large numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Word(pub u64);

impl TryFrom<String> for Word {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let value = u64::from_str_radix(text.trim_prefix("0x"), 16);
        value.map(Self).map_err(|_| "expected an unsigned 64-bit number in hexadecimal".into())
    }
}

impl From<Word> for String {
    fn from(word: Word) -> Self {
        format!("{:x}", word.0)
    }
}

/// What a server does with a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Run the verifier.
    Verify,
    /// Verify and compile.
    Compile,
    /// Verify, compile and run.
    #[default]
    Run,
    /// Replace the process that has loaded the library. No other server receives this.
    Reset,
}

/// One program with its input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    /// The last stage to perform.
    pub stage: Stage,
    /// The bytecode.
    pub code: Bytes,
    /// The input memory.
    pub memory: Bytes,
    /// The name of the dialect.
    pub dialect: String,
    /// The size of a stack frame in bytes.
    pub frame_size: u32,
    /// The maximum number of frames.
    pub max_frames: u32,
    /// Whether an unmapped gap follows each frame.
    pub frame_gaps: bool,
    /// The number of instructions that the program may execute.
    pub budget: Option<u64>,
    /// The value of each of the profile's options.
    pub options: BTreeMap<String, String>,
    /// The CPU time after which a server may give up, and reply with `timed_out`.
    pub timeout_milliseconds: u64,
}

/// The result of a [`Request`]. Every field is optional.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    /// The value of r0.
    pub result: Option<Word>,
    /// The message with which the program is rejected.
    pub error: Option<String>,
    /// The message with which the run has ended.
    pub run_error: Option<String>,
    /// The one of [`FAULT_NAMES`] with which the run has ended.
    pub fault: Option<String>,
    /// The slot of the instruction that has caused `error` or `fault`.
    pub slot: Option<u32>,
    /// The final input memory.
    pub memory: Option<Bytes>,
    /// The final stack.
    pub stack: Option<Bytes>,
    /// The id and the five arguments of each helper call.
    pub helper_calls: Option<Vec<[Word; 6]>>,
    /// The number of instructions that the meter has counted.
    pub steps: Option<u64>,
    /// An id for each edge that the runtime has taken.
    pub edges: Vec<u16>,
    /// The constants that the runtime has compared values with.
    pub constants: Vec<Word>,
    /// The CPU time that the runtime has used.
    pub microseconds: Option<u64>,
    /// Whether the runtime has exceeded the request's timeout.
    pub timed_out: bool,
    /// The signal that has terminated the runtime's process.
    pub signal: Option<i32>,
    /// The status with which the runtime's process has exited.
    pub exit_status: Option<i32>,
}

impl Reply {
    /// Creates the reply that rejects a program with `message`.
    pub fn from_error(message: String) -> Self {
        Self { error: Some(message), ..Self::default() }
    }
}
