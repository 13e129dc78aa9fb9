//! Compares the runtimes with the reference model on valid generated programs.
#![no_main]

use bpfdiff_runtimes::Selection;

bpfdiff_fuzzer::define_fuzz_target!(|| Ok(Selection::from_env().start()?), Program);
