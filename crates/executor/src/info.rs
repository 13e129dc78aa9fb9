//! The static description of a runtime.

use bpfdiff_isa::{Dialect, Features, Semantics};
use bpfdiff_model::{Fault, Violation};
use bpfdiff_testcase::{CallLimits, Case, Exposure};
use std::borrow::Cow;

/// The name of the reference model in runtime lists and in statistics.
pub const MODEL_NAME: &str = "model";

/// The features that [`Info::new`] declares. A feature that is not listed here is opt-in.
const DEFAULT_FEATURES: Features = Features::BASE
    .union(Features::NEG)
    .union(Features::LE)
    .union(Features::LDDW)
    .union(Features::JMP32)
    .union(Features::SIGNED_DIVISION)
    .union(Features::MOVSX)
    .union(Features::SIGNED_LOADS)
    .union(Features::BSWAP)
    .union(Features::LONG_JUMP)
    .union(Features::ATOMIC_ADD)
    .union(Features::ATOMICS)
    .union(Features::LOCAL_CALLS)
    .union(Features::HIGH_HALF)
    .union(Features::WIDE_DIVISION)
    .union(Features::MAPS)
    .union(Features::PACKET_HELPERS)
    .union(Features::TAIL_CALLS)
    .union(Features::MIXED_CALLS)
    .union(Features::LOOPS)
    .union(Features::ARSH32)
    .union(Features::PROCESSOR_ID);

/// Describes one engine or verifier. Start from [`Info::new`] and set the fields that differ.
#[derive(Clone, Debug)]
pub struct Info {
    /// The unique name that reports and known issues use, such as `rbpf-jit`.
    pub name: Cow<'static, str>,
    /// The project that the engine belongs to, such as `rbpf`. Engines of one family often share a
    /// bug, so triage tests each finding on all of them.
    pub family: Cow<'static, str>,
    /// The semantic version that known issues are matched against.
    pub version: Cow<'static, str>,
    /// The CPU architecture of the engine, if it can differ from the host's.
    pub architecture: Option<Cow<'static, str>>,
    /// The supported dialects. A `.data` file that names no dialect is converted to the first.
    pub dialects: &'static [Dialect],
    /// The features of `dialects` that the runtime does not support.
    pub lacks: Features,
    /// How much of the final state an [`Observation`](crate::Observation) contains, or `None` for
    /// a verifier without an engine.
    pub exposure: Option<Exposure>,
    /// Whether the verifier tracks values and pointers, in addition to checking the structure.
    pub analyses: bool,
    /// What such a verifier has to reject, besides an access that is out of bounds.
    pub rejects: &'static [Violation],
    /// Whether the adapter implements [`Runtime::report_claims`](crate::Runtime::report_claims).
    pub reports_claims: bool,
    /// The faults that the engine detects and reports. It runs no program that ends in another.
    pub faults: &'static [Fault],
    /// The cost of one execution, which determines the runtime's share of the programs.
    pub pace: Pace,
    /// Whether that cost grows with the square of a program's length, so that the runtime should
    /// not get the long programs that are generated for others.
    pub has_quadratic_cost: bool,
    /// Whether a case that differs from the previous one only in its memory and its packet runs
    /// without being loaded again. Such a runtime gets each generated program with several inputs.
    pub caches_programs: bool,
    /// The maximum number of conditional jumps in a program that is generated for this runtime.
    pub max_branches: u32,
    /// Whether the runtime maps `case.settings.tuning` to options of its own.
    pub tunable: bool,
    /// Whether `version` identifies the code exactly. If false, the reproducers of the runtime's
    /// known issues are replayed at startup, and fixed issues are dropped.
    pub is_release: bool,
    /// Whether a call waits for a slow external process. A campaign gives such runtimes a
    /// dedicated worker.
    pub runs_apart: bool,
    /// Whether the adapter runs programs in another process and reports its crashes itself. Such
    /// an adapter is never copied into a fork server.
    pub is_isolated: bool,
    /// The runtime's limits on local calls, if they are below those of its dialect.
    pub call_limits: Option<CallLimits>,
    /// The number of frames at which the runtime reports an error for a further call, if that is
    /// above its dialect's limit. Some programs recurse exactly that deep, without using the stack.
    pub extended_max_frames: Option<u32>,
    /// The size of the largest input memory that the adapter can pass to the runtime.
    pub max_memory_bytes: usize,
    /// Whether r2 holds the size of the input memory at entry, in a dialect that defines that. If not, a
    /// program that reads it is skipped.
    pub sets_r2: bool,
    /// Whether helper 5 returns its argument. If not, a program that reads its result is skipped.
    pub has_identity_helper: bool,
    /// Whether the runtime can put gaps between stack frames, in a dialect that has them. If not, it
    /// gets each case without them.
    pub has_frame_gaps: bool,
    /// The startup probes that the runtime rejected, which explain `lacks` and `call_limits`.
    pub rejected_probes: Vec<RejectedProbe>,
    /// The name of the same engine in another release. If that one runs a program, this one must
    /// not reject it.
    pub counterpart: Option<String>,
}

/// A small valid program with which an adapter has found that its runtime lacks a capability.
#[derive(Clone, Debug)]
pub struct RejectedProbe {
    /// The name of the capability, such as `atomics`.
    pub name: String,
    /// The program.
    pub case: Case,
    /// The runtime's message.
    pub message: String,
    /// Whether the capability may be missing.
    pub policy: ProbePolicy,
}

/// When it is a finding that a runtime fails a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbePolicy {
    /// If an older release or an earlier run has passed it.
    Optional,
    /// Always.
    Required,
    /// Never, because the user has excluded the capability.
    Excluded,
}

impl Info {
    /// Describes a fast RFC 9669 engine that exposes only r0, has no helpers and detects no
    /// faults. Its family is `name`.
    pub fn new(name: impl Into<Cow<'static, str>>, version: impl Into<Cow<'static, str>>) -> Self {
        let name = name.into();
        Self {
            family: name.clone(),
            name,
            version: version.into(),
            architecture: None,
            dialects: &[Dialect::Rfc9669],
            lacks: DEFAULT_FEATURES.complement(),
            exposure: Some(Exposure::Result),
            analyses: false,
            rejects: &[],
            reports_claims: false,
            faults: &[],
            pace: Pace::Fast,
            has_quadratic_cost: false,
            caches_programs: false,
            max_branches: u32::MAX,
            tunable: false,
            is_release: false,
            runs_apart: false,
            is_isolated: false,
            call_limits: None,
            extended_max_frames: None,
            max_memory_bytes: usize::MAX,
            sets_r2: true,
            has_identity_helper: true,
            has_frame_gaps: true,
            rejected_probes: Vec::new(),
            counterpart: None,
        }
    }

    /// Returns the features of `dialect` that the runtime supports.
    pub fn features(&self, dialect: Dialect) -> Features {
        dialect.features() - self.lacks
    }

    /// Returns true if the runtime can be configured with, or has, `max_frames` frames in `dialect`.
    pub fn supports_frame_count(&self, dialect: Dialect, max_frames: u32) -> bool {
        dialect.semantics().contains(Semantics::CONFIGURABLE_VM)
            || max_frames <= self.extended_max_frames.unwrap_or(dialect.default_max_frames())
    }

    /// Returns true if the runtime executes programs, and false if it only verifies them.
    pub fn is_engine(&self) -> bool {
        self.exposure.is_some()
    }

    /// Returns true if waiting for this runtime would stall the in-process runtimes of a worker.
    pub fn needs_dedicated_worker(&self) -> bool {
        self.runs_apart
    }
}

/// The cost class of a runtime, which determines the programs that it is offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// The runtime is offered every program whose features it supports.
    Fast,
    /// The runtime is offered only the programs that are generated for it.
    Slow {
        /// Programs are generated for it `rarity` times less often than for a fast runtime.
        rarity: u32,
        /// The maximum number of statements in a generated program.
        max_genes: usize,
        /// A program with more slots is skipped.
        max_slots: usize,
    },
}
