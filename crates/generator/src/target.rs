//! The constraints under which a program is generated.

use bpfdiff_isa::{Dialect, Features};
use bpfdiff_model::{Fault, Violation};
use bpfdiff_testcase::{CallLimits, Exposure};

/// The capabilities and limits of the runtimes that will execute a program.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The dialect of the program.
    pub dialect: Dialect,
    /// The features that the program may use. They must be a subset of the dialect's.
    pub features: Features,
    /// The state that the runtimes report. The epilogue copies or hashes all other state into it.
    pub exposure: Exposure,
    /// Whether a verifier analyses the values on every path, and rejects unreachable code.
    pub has_value_analysis: bool,
    /// The faults in which the program may end deliberately.
    pub faults: &'static [Fault],
    /// Maximum number of statements. A limit also disables repeated passes over the statements,
    /// trampolines, and jumps with the maximum offset.
    pub max_statements: Option<usize>,
    /// Maximum number of conditional jump statements, for a verifier that enumerates paths.
    pub max_branches: u32,
    /// Limits on local calls that are stricter than the dialect's.
    pub call_limits: Option<CallLimits>,
    /// The number of frames that a recursion may have, if that is above the dialect's limit.
    pub extended_max_frames: Option<u32>,
    /// Whether a runtime has options that
    /// [`VmConfig::tuning`](bpfdiff_testcase::VmConfig::tuning) selects.
    pub has_runtime_flags: bool,
    /// Whether the program may use the result of helper 5.
    pub has_identity_helper: bool,
    /// Whether gaps may separate the stack frames, in a dialect that has them.
    pub has_frame_gaps: bool,
    /// Whether some programs for Linux are straight-line, and several times as long as
    /// `max_statements` allows.
    pub allows_dense_programs: bool,
    /// The percentage of programs that are short, and written to test a verifier's ranges.
    pub verifier_percent: u32,
    /// Whether that verifier reports its ranges. Otherwise those programs test them with an access.
    pub reports_claims: bool,
    /// What that verifier has to reject, besides an access that is out of bounds.
    pub rejects: &'static [Violation],
}

impl Target {
    /// The target for programs that any runtime with a bpf_conformance plugin can execute.
    pub const CONFORMANCE: Self = Self {
        dialect: Dialect::Rfc9669,
        features: Features::CONFORMANCE,
        exposure: Exposure::Result,
        has_value_analysis: false,
        faults: &[],
        max_statements: Some(512),
        max_branches: u32::MAX,
        call_limits: None,
        extended_max_frames: None,
        has_runtime_flags: false,
        has_identity_helper: true,
        has_frame_gaps: true,
        allows_dense_programs: false,
        verifier_percent: 0,
        reports_claims: false,
        rejects: &[],
    };
}
