//! The public entry points of the library.

use bpfdiff_executor::{Info, Runtime};
use bpfdiff_fuzzer::{Config, Fuzzer, Stats};
use bpfdiff_model::Observer;
use bpfdiff_oracle::{Finding, Verdict, known::KnownIssues};
use bpfdiff_testcase::DataFile;
use bpfdiff_triage::{DEFAULT_TIME_LIMIT, Reduced};

/// Compares runtimes with the reference model. A verdict depends only on the input, the runtimes
/// and the known issues.
///
/// Runtimes execute in the calling process, and a panic, a fatal signal or a timeout in one is a
/// finding. After a signal or a timeout that runtime executes only in forked child processes. Its
/// crash may have corrupted the calling process too, so report the finding and then exit.
pub struct Oracle(Fuzzer);

impl Oracle {
    /// Creates an oracle for `runtimes` that works around `known_issues`.
    ///
    /// # Panics
    ///
    /// If there are more than 64 runtimes.
    pub fn new(runtimes: Vec<Box<dyn Runtime>>, known_issues: &KnownIssues) -> Self {
        Self(Fuzzer::new(runtimes, known_issues, Config::default()))
    }

    /// Checks the program that `bytes` encode, and stops at the first runtime that diverges.
    /// `observer` receives each step of the model; pass `&mut ()` for none.
    pub fn check_input(&mut self, bytes: &[u8], observer: &mut impl Observer) -> Verdict {
        self.0.check_input(bytes, observer)
    }

    /// Checks the bytecode of `file`, unchanged, on every runtime that supports its dialect.
    pub fn check_file(&mut self, file: &DataFile) -> Verdict {
        self.0.check_file(file)
    }

    /// Replaces the known issues with `known_issues`.
    pub fn set_known_issues(&mut self, known_issues: &KnownIssues) {
        self.0.set_known_issues(known_issues);
    }

    /// Iterates over the descriptions of the runtimes.
    pub fn infos(&self) -> impl Iterator<Item = &Info> {
        self.0.checker.infos()
    }

    /// Returns the statistics of all calls of [`Oracle::check_input`].
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

/// Reduces `finding` on its first failing runtime, for about 45 seconds at most. The result names
/// every engine of `oracle` that fails on the reduced program.
///
/// # Panics
///
/// If `finding` has no mismatch, or its first runtime is not one of `oracle`'s.
pub fn reduce(oracle: &mut Oracle, finding: Finding) -> Reduced {
    oracle.0.reduce_finding(finding, DEFAULT_TIME_LIMIT)
}
