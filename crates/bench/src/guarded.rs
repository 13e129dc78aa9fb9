//! Runs `scripts/fuzz` on the faults of `fuzz/fuzz_targets/guarded_fault.rs`.

use crate::trial::{Ablation, Trial};
use anyhow::ensure;
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use std::process::Command;

/// The number of faults that the fuzz target has for each seed.
pub(crate) const FAULT_COUNT: usize = 32;

/// Builds the fuzz target for `seed`, and returns the description of fault `index`.
pub(crate) fn describe_fault(seed: u64, index: usize) -> anyhow::Result<String> {
    let output = run_target(seed, index, false, &["-runs=0".into()])?;
    let description = output.lines().find_map(|line| line.strip_prefix("fault: "));
    ensure!(description.is_some(), "the fuzz target did not start; output:\n{output}");
    Ok(description.unwrap_or_default().into())
}

/// Returns the CPU seconds until the target reports the divergence, including the script's startup
/// and the reduction, or infinity for a miss.
pub(crate) fn run_trial(trial: &Trial) -> anyhow::Result<f64> {
    let flags = [
        format!("-max_total_time={}", trial.cpu_time_limit.ceil()),
        format!("-seed={}", trial.libfuzzer_seed),
    ];
    let start = get_child_cpu_seconds()?;
    let output = run_target(
        trial.fault_seed,
        trial.bug_index,
        trial.ablation == Ablation::Feedback,
        &flags,
    )?;
    let seconds = get_child_cpu_seconds()? - start;
    let is_exposed = output.contains("divergence: sbpf-jit") && seconds <= trial.cpu_time_limit;
    Ok(if is_exposed { seconds } else { f64::INFINITY })
}

/// Runs `scripts/fuzz` with an empty corpus and libFuzzer's `flags`, and returns its stderr.
fn run_target(
    seed: u64,
    index: usize,
    no_feedback: bool,
    flags: &[String],
) -> anyhow::Result<String> {
    let directory = tempfile::tempdir()?;
    let output = Command::new("scripts/fuzz")
        .arg("guarded_fault")
        .args(flags)
        .arg(format!("-artifact_prefix={}/", directory.path().display()))
        .env("GUARDED_FAULT_SEED", seed.to_string())
        .env("GUARDED_FAULT_INDEX", index.to_string())
        .env("BPFDIFF_CORPUS", directory.path())
        .env("BPFDIFF_NO_FEEDBACK", no_feedback.to_string())
        .output()?;
    Ok(String::from_utf8_lossy_owned(output.stderr))
}

fn get_child_cpu_seconds() -> nix::Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}
