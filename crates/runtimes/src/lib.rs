//! Adapters for the runtimes that bpfdiff tests, and their selection by name.
//!
//! | Family | Runs in | Cargo feature |
//! | --- | --- | --- |
//! | `rbpf`, `sbpf`, `prevail` | This process | The family's name |
//! | `linux` | A QEMU guest | |
//! | `dpdk`, `ubpf` and each `--library` | A server process that loads the library | |
//! | Each `--server` | Its own process, for many programs | |
//! | Each `--plugin` | A new process for each program | |
//!
//! Each adapter implements [`bpfdiff_executor::Runtime`]. `docs/your-runtime.md` explains how to
//! add one.
#![deny(missing_docs)]

mod diagnostics;
pub mod dpdk;
mod external;
mod library;
#[cfg(any(feature = "prevail", feature = "rbpf", feature = "sbpf"))]
mod linked;
pub mod linux;
mod options;
mod plugin;
mod prevail;
mod probe;
mod profile;
#[cfg(feature = "rbpf")]
mod rbpf;
mod registry;
#[cfg(any(feature = "rbpf", feature = "sbpf"))]
mod rust_test;
mod sanitizer;
#[cfg(feature = "sbpf")]
mod sbpf;
mod selection;
mod server;
mod symbolizer;
mod wall_timeout;

pub use options::{NamedValue, Selection};
pub use profile::Profile;
pub use registry::StartResult;
pub use selection::{SelectionError, select};

/// The parsers for the verifier logs of Linux, DPDK and PREVAIL, exposed for fuzzing.
pub const LOG_PARSERS: [fn(&str) -> bpfdiff_isa::Diagnostic; 3] = [
    linux::log::parse_verifier_log,
    dpdk::log::parse_verifier_log,
    prevail::log::parse_verifier_log,
];
