//! The [`Runtime`] trait, and the mechanisms that call a runtime and survive its failures.
//!
//! | Mechanism | Used for |
//! | --- | --- |
//! | In process, under [`guard`] | The fuzzing loop of a linked runtime |
//! | Fork server | Confirming, reducing and replaying a finding of a linked runtime |
//! | [`PersistentProcess`] | Servers and C libraries |
//! | [`subprocess`] | Plugins and QEMU |
//!
//! Each of them produces an [`Outcome`].
#![deny(missing_docs)]

mod claims;
mod coverage;
mod executor;
mod fork_server;
pub mod guard;
mod info;
mod outcome;
mod persistent;
mod process;
mod reaper;
mod runtime;
pub mod subprocess;
mod timeout;

pub use claims::{Bounds, Claim, ClaimNode, Claims, Edge, Location};
pub use coverage::Coverage;
pub use executor::{Executor, Isolation};
pub use info::{Info, MODEL_NAME, Pace, ProbePolicy, RejectedProbe};
pub use outcome::{Crash, Ending, Entries, Observation, Outcome};
pub use persistent::PersistentProcess;
pub use process::{
    exit_immediately, exit_with_error, get_process_cpu_seconds, get_thread_cpu_time,
};
pub use runtime::{Request, Runtime, Stage};
pub use timeout::{TimedStream, Timeout};

#[doc(hidden)]
pub use {bpfdiff_isa::Diagnostic, bpfdiff_testcase::Case, runtime::execute_or_unwind};
