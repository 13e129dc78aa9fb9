//! Known issues: their file format, the triggers that identify them, and their workarounds.
//!
//! `docs/known-issues.md` documents the file format and each condition.

pub mod condition;
mod file;
mod format_1;
mod issue;
mod matcher;
mod miscompilation;
mod pattern;
mod provenance;
mod shared_frame;
mod trigger;
mod value_set;

pub use file::KnownIssues;
pub use issue::Issue;
pub use matcher::{IssueMatcher, Matches};
pub use miscompilation::MiscompiledAs;
pub use pattern::SignaturePattern;
pub use trigger::Trigger;
pub use value_set::{FormSet, ValueSet};

pub(crate) use matcher::{Effect, TriggerMatch};
