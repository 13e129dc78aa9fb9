//! The pipeline from a fuzzer's bytes to a verdict, and its integration with libFuzzer.
//!
//! ```text
//! bytes -> scheduler -> generator -> IR -> lower -> model -> checker -> verdict
//!                                     ^                         |
//!                                     +-------- repair <--------+
//! ```
#![deny(missing_docs)]

mod counters;
mod coverage;
pub mod driver;
mod edge_inputs;
mod environment;
mod feedback;
mod further_inputs;
mod fuzzer;
mod linux_patterns;
mod mutator;
mod options;
mod patterns;
mod pipeline;
mod program_source;
mod restart;
mod scheduler;
mod skip_counts;
mod stats;
pub mod target;

pub use environment::check_environment;
pub use feedback::Feedback;
pub use fuzzer::{Config, Fuzzer};
pub use mutator::{MAX_INPUT, generate_random_input, mutate};
pub use options::Options;
pub use patterns::PatternCoverage;
pub use restart::{LIBFUZZER_FLAGS, restart_with_flags};
pub use skip_counts::SkipCounts;
pub use stats::{RejectionStats, RuntimeStats, Stats};
