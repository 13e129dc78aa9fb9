//! The messages between a campaign and its workers, each one line of JSON.
//!
//! A worker reads a [`WorkerConfig`], and then the signature of each bug that another worker finds.
//! The campaign stops it by closing its stdin.

use super::clock::ClockState;
use crate::context::GlobalOptions;
use bpfdiff_findings::{Bundle, UnrepairedRejection};
use bpfdiff_fuzzer::Stats;
use bpfdiff_oracle::{Finding, known::KnownIssues};
use bpfdiff_testcase::Case;
use bpfdiff_triage::{BugSignature, Reduced};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    collections::BTreeMap,
    io::{self, BufRead, Write},
    num::NonZero,
    path::PathBuf,
};

#[derive(Serialize, Deserialize)]
pub(super) struct WorkerConfig {
    pub(super) options: GlobalOptions,
    pub(super) known_issues: KnownIssues,
    /// The bugs that the campaign has found and that are not fixed.
    pub(super) signatures: Vec<BugSignature>,
    pub(super) seeds: Vec<Case>,
    pub(super) corpus_directory: PathBuf,
    pub(super) libfuzzer_seed: NonZero<u32>,
    pub(super) clock: ClockState,
    pub(super) run_limit: Option<u64>,
    pub(super) count_patterns: bool,
    /// The stored findings to reduce before fuzzing starts.
    pub(super) pending_findings: Vec<Finding>,
}

/// A message from a worker.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    Progress(Progress),
    /// The worker starts to fuzz, and with that the job's clock.
    Started,
    /// The worker has found this, and reduces it unless it exits first.
    Found(Box<Finding>),
    /// The oldest pending finding has been reduced to this new bug or variant.
    Reduced(Box<Bundle>),
    /// The oldest pending finding is this bug again, and adds nothing to its reproducers.
    Duplicate(Box<BugSignature>),
    /// This bug has occurred again, which its crash or its rejection shows without a reduction.
    Repeat(Box<BugSignature>),
}

/// A worker's totals since it started.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) stats: Stats,
    pub(super) coverage: u64,
    pub(super) unrepaired_rejections: Vec<UnrepairedRejection>,
    /// For each runtime and form, the number of passing programs that have executed it.
    pub(super) checked_forms: BTreeMap<String, BTreeMap<String, u64>>,
}

/// Creates the bundle of `reduced`, with the arguments that replay it under `options`.
pub(super) fn create_bundle(reduced: &Reduced, options: &GlobalOptions) -> Bundle {
    let mut arguments = options.selection.get_replay_arguments(&reduced.finding.blamed());
    if options.fuzzer.no_known_issues {
        arguments.push("--no-known-issues".into());
    }
    Bundle::new(reduced, arguments)
}

pub(super) fn send_message(mut output: impl Write, message: &impl Serialize) -> io::Result<()> {
    // The leading newline terminates any partial line that a runtime has printed.
    output.write_all(format!("\n{}\n", serde_json::to_string(message)?).as_bytes())?;
    output.flush()
}

/// Iterates over the messages in `input`, skipping the lines that a runtime has printed.
pub(super) fn receive_messages<T: DeserializeOwned>(
    input: impl BufRead,
) -> impl Iterator<Item = T> {
    input.split(b'\n').map_while(Result::ok).filter_map(|line| serde_json::from_slice(&line).ok())
}
