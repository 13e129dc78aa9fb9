//! Turns findings into bugs: reduces each one on its runtime, infers the trigger of its bug, and
//! merges findings that have the same [`BugSignature`].
#![deny(missing_docs)]

mod bug_signature;
mod deduplicate;
mod experiment;
mod inference;
mod predicate;
mod ranges;
mod reduce;
mod related_forms;
mod wrong_range;

pub use bug_signature::BugSignature;
pub use deduplicate::{Triage, TriageResult};
pub use reduce::{DEFAULT_TIME_LIMIT, Reduced, minimize_failure, reduce_finding};
