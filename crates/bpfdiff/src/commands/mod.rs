//! One module for each subcommand. Each has an `execute` function that returns the exit status.

pub(crate) mod conformance;
pub(crate) mod fuzz;
pub(crate) mod generate;
pub(crate) mod known;
pub(crate) mod reduce;
pub(crate) mod report;
pub(crate) mod run;
pub(crate) mod runtimes;
pub(crate) mod setup;
