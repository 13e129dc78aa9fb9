//! The cache that `bpfdiff setup` fills, and the tools that download Debian packages into it.
//!
//! Packages are only unpacked. Nothing is installed on the host, and root is not required.
#![deny(missing_docs)]

mod apt;
mod cache;
mod command;
mod sources;

pub use apt::{Apt, Package};
pub use cache::{create_scratch_directory, ensure_cached, get_cache_path};
pub use command::{capture_stdout, run_with_spinner};
