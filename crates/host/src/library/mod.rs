//! Serves a shared library through the persistent protocol.

#![allow(unsafe_code, reason = "calls C libraries")]

mod coverage;
mod dpdk;
mod dpdk_ffi;
mod dpdk_log;
mod generic;
mod server;
mod symbols;
mod ubpf;
mod ubpf_ffi;

pub use server::run_server;

use crate::protocol::{Reply, Request};

/// The function that each supported interface exports, by which a library is recognized.
pub const GENERIC_SYMBOL: &str = "bpfdiff_run";
/// See [`GENERIC_SYMBOL`].
pub const UBPF_SYMBOL: &str = "ubpf_create";
/// See [`GENERIC_SYMBOL`].
pub const DPDK_SYMBOL: &str = "rte_bpf_load";

/// One engine of a library.
trait Engine {
    /// Takes `request` through its stage. `memory` is the copy of its input memory to run on.
    fn execute(&mut self, request: &mut Request, memory: &mut [u8]) -> Reply;

    /// Returns the library's semantic version, if it has one.
    fn get_version(&self) -> Option<String> {
        None
    }
}
