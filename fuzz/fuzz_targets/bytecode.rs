//! Checks that mutated bytecode crashes no runtime, and compares the runtimes with the model
//! wherever the result is defined.
#![no_main]

#[cfg(raw_profile_version_10)]
#[path = "../src/raw_profile.rs"]
mod raw_profile;

use bpfdiff_runtimes::Selection;

bpfdiff_fuzzer::define_fuzz_target!(|| Ok(Selection::from_env().start()?), Bytecode);
