//! The result of one call into a runtime.

use crate::Claims;
use bpfdiff_isa::{Diagnostic, Slot};
use bpfdiff_model::{Fault, helpers::HelperCall};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};

/// A kernel log line that contains one of these reports a crash.
const KERNEL_CRASH_PATTERNS: [&str; 5] =
    ["WARNING:", "BUG", "Oops", "Unable to handle", "Kernel panic"];

/// The result of one [`Request`](crate::Request), whichever executor served it.
#[derive(Clone, Debug)]
pub enum Outcome<'a> {
    /// The engine ran the program until it returned or reported an error.
    Completed(Observation<'a>),
    /// The runtime loaded the program and did not run it.
    Accepted,
    /// The verifier accepted the program, and makes these claims about it.
    Analysed(Claims),
    /// The verifier or the compiler rejected the program.
    Rejected(Diagnostic),
    /// The runtime crashed.
    Crashed(Crash),
    /// The runtime exceeded the request's timeout.
    TimedOut {
        /// The last lines of the console, if the runtime is a guest kernel.
        console: Option<String>,
    },
}

impl Outcome<'_> {
    /// A timeout of a runtime that has no console.
    pub const TIMED_OUT: Self = Self::TimedOut { console: None };
}

/// Converts the return value of [`Runtime::run`](crate::Runtime::run).
impl<'a> From<Result<Option<Observation<'a>>, Diagnostic>> for Outcome<'a> {
    fn from(result: Result<Option<Observation<'a>>, Diagnostic>) -> Self {
        match result {
            Ok(Some(observation)) => Self::Completed(observation),
            Ok(None) => Self::Accepted,
            Err(diagnostic) => Self::Rejected(diagnostic),
        }
    }
}

/// Formats a predicate whose subject is the runtime, such as "timed out".
impl fmt::Display for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Completed(observation) => write!(f, "ended with {}", observation.ending),
            Self::Accepted | Self::Analysed(_) => f.write_str("accepted the program"),
            Self::Rejected(diagnostic) => write!(f, "rejected the program: {}", diagnostic.message),
            Self::Crashed(crash) => crash.fmt(f),
            Self::TimedOut { .. } => f.write_str("timed out"),
        }
    }
}

/// The abnormal termination of a runtime.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Crash {
    /// A panic, an uncaught exception or a sanitizer report, with its message.
    Panic(String),
    /// A fatal signal, by number.
    Signal(i32),
    /// A guest kernel panicked or warned.
    Kernel {
        /// The last lines of the guest's console.
        console: String,
    },
}

impl Crash {
    /// Returns the name of signal `number`, such as `SIGSEGV`, or the number if it has no name.
    pub fn format_signal(number: i32) -> String {
        Signal::try_from(number).map_or_else(|_| number.to_string(), |signal| signal.to_string())
    }

    /// Returns the first line of `console` that reports a kernel crash, without its timestamp.
    pub fn find_kernel_message(console: &str) -> Option<&str> {
        console.lines().find_map(|line| {
            let start = KERNEL_CRASH_PATTERNS.iter().find_map(|pattern| line.find(pattern))?;
            Some(&line[start..])
        })
    }
}

/// Formats a predicate whose subject is the runtime, such as "crashed with signal SIGSEGV".
impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panic(message) => write!(f, "crashed with a panic: {message}"),
            Self::Signal(number) => {
                write!(f, "crashed with signal {}", Self::format_signal(*number))
            }
            Self::Kernel { console } => match Self::find_kernel_message(console) {
                Some(message) => write!(f, "crashed the guest kernel: {message}"),
                None => f.write_str("crashed the guest kernel"),
            },
        }
    }
}

/// The final state of a run. A field is `None` if the engine does not expose it.
#[derive(Clone, Debug)]
pub struct Observation<'a> {
    /// The return value or the error.
    pub ending: Ending,
    /// The input memory.
    pub memory: Option<&'a [u8]>,
    /// The stack, with all its frames.
    pub stack: Option<&'a [u8]>,
    /// The helper calls, in order.
    pub helper_calls: Option<&'a [HelperCall]>,
    /// The number of instructions that the engine's meter counted.
    pub steps: Option<u64>,
    /// The packet.
    pub packet: Option<&'a [u8]>,
    /// The entries of each map, by map index.
    pub maps: &'a [Option<Entries>],
}

/// The keys and values of one map.
pub type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

impl Observation<'_> {
    /// Creates an observation that exposes only `ending`.
    pub fn of(ending: Ending) -> Self {
        Self {
            ending,
            memory: None,
            stack: None,
            helper_calls: None,
            steps: None,
            packet: None,
            maps: &[],
        }
    }
}

/// How a run ended, as the engine reports it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The program returned this value of r0.
    Returned(u64),
    /// The engine detected a fault, at this slot if it reports one.
    Fault(Fault, Option<Slot>),
    /// The engine reported an error that is none of the model's faults.
    Error(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Returned(result) => write!(f, "r0 = {result:#x}"),
            Self::Fault(fault, Some(slot)) => write!(f, "{fault} at slot {slot}"),
            Self::Fault(fault, None) => fault.fmt(f),
            Self::Error(message) => write!(f, "the error {message:?}"),
        }
    }
}
