//! The result of one program on all runtimes.

use crate::{Difference, MismatchKind};
use bpfdiff_isa::{Dialect, truncate_middle};
use bpfdiff_model::ExecutionResult;
use bpfdiff_testcase::{Case, DataFile, Expectation};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The number of lines of a runtime's log that a summary includes.
const MAX_LOG_LINES: usize = 100;

/// The combined result of one program on all selected runtimes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// At least one engine was compared, and all compared engines agree with the model.
    Agree,
    /// A runtime, or the result that the file states, differs from the model.
    Diverge(Box<Finding>),
    /// Known issues explain every mismatch.
    Known(Vec<Mismatch>),
    /// No runtime could be compared.
    Skipped(Skip),
}

impl Verdict {
    /// Returns the value of the `verdict` field in JSON output.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Agree => "agree",
            Self::Diverge(_) => "diverge",
            Self::Known(_) => "known",
            Self::Skipped(_) => "skipped",
        }
    }
}

/// The reason why a program could not be compared.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Skip {
    /// The dialect does not define the program's behavior.
    #[error("the result is undefined in dialect {0}: the model stopped with {1}")]
    Undefined(Dialect, ExecutionResult),
    /// The program ends in a fault that is not among the runtime's `Info::faults`.
    #[error("the model stopped with {0}, which no selected runtime detects")]
    FaultNotDetected(ExecutionResult),
    /// The runtime rejected the program with this message.
    #[error("the program was rejected: {0}")]
    Rejected(String),
    /// The program could not be converted to a case, for this reason.
    #[error("the program cannot be loaded: {0}")]
    Unloadable(String),
    /// The program triggers a known issue that has no workaround.
    #[error("the program triggers a known issue that has no workaround")]
    KnownIssue,
    /// The program was mutated to be invalid, and the runtime did not fail on it.
    #[error("the program is malformed on purpose")]
    Malformed,
    /// The program passes 0 to helper 5.
    #[error("the program passes 0 to helper 5, which ends the program in some runtimes")]
    HelperMayUnwind,
    /// The program exceeds the runtime's `max_slots`.
    #[error("the program exceeds the slot limit of the selected runtimes")]
    TooLong,
    /// No runtime supports this dialect.
    #[error("no selected runtime supports dialect {0}; see --runtimes")]
    NoRuntime(Dialect),
    /// The program exceeds the runtime's call depth, frame size or memory size.
    #[error("the program exceeds the runtime's {0}")]
    ExceedsLimit(&'static str),
    /// The program reads this value, which the runtime does not provide.
    #[error("the program reads {0}, which the runtime does not provide")]
    Unsupported(&'static str),
    /// The engine loaded the program, but its adapter returned no observation.
    #[error("the engine returned no result")]
    NoResult,
    /// Another runtime diverged on the program before this one received it.
    #[error("another runtime diverged first")]
    EarlierDivergence,
    /// The deadline of the check has passed.
    #[error("the time limit has been reached")]
    Deadline,
    /// A runtime has crashed in this process, which is not allowed to fork.
    #[error("a runtime has crashed in this process")]
    ProcessCrashed,
}

/// A runtime that differs from the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mismatch {
    /// The runtime's name.
    pub runtime: String,
    /// The runtime's family.
    pub family: String,
    /// The runtime's version.
    pub version: String,
    /// The runtime's architecture, if it can differ from the host's.
    pub architecture: Option<String>,
    /// The runtime's own options for this case.
    pub options: Option<String>,
    /// The first state that differs.
    pub difference: Difference,
    /// The ids of the known issues that explain `difference`.
    pub issues: Vec<String>,
    /// What the runtime printed while it executed the case.
    pub log: String,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} is wrong: {}", self.runtime, self.version, self.difference)?;
        if let Some(options) = &self.options {
            write!(f, " ({options})")?;
        }
        if !self.issues.is_empty() {
            write!(f, " (known issue {})", self.issues.join(", "))?;
        }
        Ok(())
    }
}

/// A case on which at least one runtime, or the result that a file states, differs from the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// The program with its input.
    pub case: Case,
    /// How the model's run of `case` ends.
    pub expected: ExecutionResult,
    /// One entry for each failing runtime.
    pub mismatches: Vec<Mismatch>,
    /// The file's `-- result`, if it differs from the model's.
    pub stated_result: Option<u64>,
    /// The mismatch did not occur when `case` was run again.
    pub flaky: bool,
}

impl Finding {
    /// Creates a finding with a single `mismatch`.
    pub fn new(case: Case, expected: ExecutionResult, mismatch: Mismatch) -> Self {
        Self { case, expected, mismatches: vec![mismatch], stated_result: None, flaky: false }
    }

    /// Returns the names of the failing runtimes.
    pub fn blamed(&self) -> Vec<&str> {
        self.mismatches.iter().map(|mismatch| mismatch.runtime.as_str()).collect()
    }

    /// Returns the case as a `.data` file that states the model's result.
    pub fn to_data_file(&self) -> DataFile {
        create_data_file(&self.case, self.expected)
    }

    /// Returns the kind of the first mismatch.
    pub fn kind(&self) -> MismatchKind {
        let first = self.mismatches.first();
        first.map_or(MismatchKind::StatedResult, |mismatch| mismatch.difference.kind())
    }

    /// Returns one line for each mismatch, followed by notes, a guest's console and a log.
    pub fn summary(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.mismatches.iter().map(Mismatch::to_string).collect();
        if let Some(stated) = self.stated_result {
            lines.push(format!(
                "the file states {stated:#x}, but the model ends with {}",
                self.expected
            ));
        }
        if self.flaky {
            lines.push("the mismatch did not reproduce on a second run".into());
        }
        let console = self.mismatches.iter().find_map(|mismatch| mismatch.difference.console());
        for line in console.unwrap_or_default().lines() {
            lines.push(format!("console: {line}"));
        }
        let mut logs = self.mismatches.iter().map(|mismatch| mismatch.log.trim());
        let log = logs.find(|log| !log.is_empty()).unwrap_or_default();
        for line in log.lines().take(MAX_LOG_LINES) {
            lines.push(format!("stderr: {}", truncate_middle(line.into())));
        }
        lines
    }
}

/// Formats a `.data` file that replays the finding, with the summary as leading comments.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_data_file().with_comments(&self.summary()).fmt(f)
    }
}

/// Returns `case` as a `.data` file, with a `-- result` section if `result` is a return value.
pub fn create_data_file(case: &Case, result: ExecutionResult) -> DataFile {
    let expectation = match result {
        ExecutionResult::Returned(value) => Some(Expectation::Result(value)),
        ExecutionResult::Stopped(..) => None,
    };
    DataFile { case: case.clone(), expectation }
}
