//! Tests of the pipeline on the linked runtimes. They share one binary, because linking is slow.

mod detection;
mod known_issues;
mod pipeline;
mod repair;

use bpfdiff_fuzzer::{Config, Fuzzer};
use bpfdiff_generator::Header;
use bpfdiff_oracle::{Finding, Verdict, known::KnownIssues};
use std::iter;

/// The families that are linked into the test binary.
const LINKED_RUNTIMES: &str = "rbpf,sbpf,prevail";

/// Creates a fuzzer with the default configuration for the runtimes that `runtime_list` selects.
fn create_fuzzer(runtime_list: &str, known_issues: &KnownIssues) -> Fuzzer {
    create_fuzzer_with_config(runtime_list, known_issues, Config::default())
}

fn create_fuzzer_with_config(
    runtime_list: &str,
    known_issues: &KnownIssues,
    config: Config,
) -> Fuzzer {
    Fuzzer::new(bpfdiff_runtimes::select(runtime_list).unwrap(), known_issues, config)
}

/// Generates `count` inputs of up to 1 KiB. Their statements do not repeat, so each runs quickly.
fn generate_inputs(seed: u64, count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let generate_input = move || {
        let mut bytes: Vec<_> = (0..rng.usize(64..1024)).map(|_| rng.u8(..)).collect();
        bytes[Header::REPEAT_SEED].fill(0);
        bytes
    };
    iter::repeat_with(generate_input).take(count)
}

/// Checks `inputs` in order, and returns the finding of the first one that diverges.
fn find_divergence(fuzzer: &mut Fuzzer, inputs: impl Iterator<Item = Vec<u8>>) -> Option<Finding> {
    for bytes in inputs {
        if let Verdict::Diverge(finding) = fuzzer.check_input(&bytes, &mut ()) {
            return Some(*finding);
        }
    }
    None
}
