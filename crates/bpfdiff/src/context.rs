//! The global options and the exit status, which all commands share.

use bpfdiff_executor::Isolation;
use bpfdiff_fuzzer::{Fuzzer, Options};
use bpfdiff_runtimes::Selection;
use serde::{Deserialize, Serialize};

/// The options that every command accepts.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub(crate) struct GlobalOptions {
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) fuzzer: Options,
    #[command(flatten)]
    pub(crate) selection: Selection,
}

impl GlobalOptions {
    /// Starts the selected runtimes behind fork servers, so that no crash reaches this process.
    pub(crate) fn create_isolated_fuzzer(&self) -> anyhow::Result<Fuzzer> {
        self.fuzzer.create_fuzzer(|| Ok(self.selection.start()?), Isolation::ForkServer)
    }
}

/// The result of a command. The discriminant is the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    /// The runtimes were tested, and there is no new finding.
    Success = 0,
    Finding = 1,
    /// A usage error or an unreadable file.
    Error = 2,
    /// There is no finding, but too little was compared.
    Inconclusive = 3,
}

impl Status {
    /// Returns the status of a test that has these reasons for being inconclusive.
    pub(crate) fn from_results(has_finding: bool, inconclusive_reasons: &[String]) -> Self {
        match (has_finding, inconclusive_reasons) {
            (true, _) => Self::Finding,
            (false, []) => Self::Success,
            (false, _) => Self::Inconclusive,
        }
    }
}
