//! Fuzz your own eBPF runtime against bpfdiff's reference model.
//!
//! Implement [`Runtime`]. Then either pass it to [`fuzz_runtimes!`] in a `cargo fuzz` target, or
//! call an [`Oracle`] directly:
//!
//! ```
//! use bpfdiff::{Case, Diagnostic, Ending, Info, KnownIssues, Observation, Oracle, Runtime, Verdict};
//!
//! /// Returns 0 for every program.
//! struct Stub;
//!
//! impl Runtime for Stub {
//!     fn info(&self) -> Info {
//!         Info::new("stub", "1.0.0")
//!     }
//!
//!     fn run(&mut self, _: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
//!         Ok(Some(Observation::of(Ending::Returned(0))))
//!     }
//! }
//!
//! let mut oracle = Oracle::new(vec![Box::new(Stub)], &KnownIssues::default());
//! let Verdict::Diverge(finding) = oracle.check_input(b"any bytes are a program", &mut ()) else {
//!     panic!("expected a divergence, because the program does not return 0");
//! };
//! let reduced = bpfdiff::reduce(&mut oracle, *finding);
//! assert_eq!(reduced.finding.blamed(), ["stub"]);
//! assert_eq!(reduced.finding.case.code.instructions().count(), 2);
//! ```
//!
//! # Cargo features
//!
//! `cli` builds the commands, and `rbpf`, `sbpf` and `prevail` each link one runtime for `select`.
//! All four are on by default. A crate that only tests its own adapter needs none of them.
#![deny(missing_docs)]

mod oracle;

pub use bpfdiff_executor::{
    Bounds, Claim, ClaimNode, Claims, Coverage, Crash, Edge, Ending, Info, Location, Observation,
    Outcome, Pace, ProbePolicy, RejectedProbe, Request, Runtime, Stage, delegate_to_execute,
};
pub use bpfdiff_fuzzer::{MAX_INPUT, Stats};
pub use bpfdiff_isa::{Code, Diagnostic, Dialect, Features, Problem, Reg, Slot, assemble};
pub use bpfdiff_model::{
    ExecutionResult, Fault, Observer, Step, Violation,
    helpers::{Helper, HelperCall},
};
pub use bpfdiff_oracle::{
    Difference, Finding, Mismatch, MismatchKind, Signature, Skip, Verdict,
    known::{Issue, KnownIssues},
};
pub use bpfdiff_reducer::FirstDivergence;
#[cfg(feature = "runtimes")]
pub use bpfdiff_runtimes::select;
pub use bpfdiff_testcase::{CallLimits, Case, DataFile, Environment, Exposure, VmConfig};
pub use bpfdiff_triage::{BugSignature, Reduced};
pub use oracle::{Oracle, reduce};

#[doc(hidden)]
pub use bpfdiff_fuzzer::define_fuzz_target;

/// Defines a whole `cargo fuzz` target that checks the given runtimes. The calling crate needs
/// `libfuzzer-sys`.
///
/// A divergence is a panic whose message is a `.data` file with the verdict and the reduced program.
#[macro_export]
macro_rules! fuzz_runtimes {
    ($($runtime:expr),+ $(,)?) => {
        $crate::define_fuzz_target!(|| Ok(vec![$(Box::new($runtime)),+]), Program);
    };
}
