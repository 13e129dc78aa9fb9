//! The `guest` benchmark: the throughput of fuzzing Linux relative to a bare loop in the guest, and
//! the throughput that solana-sbpf loses when Linux is in the same campaign.

use crate::BPFDIFF_PATH;
use anyhow::{Context, ensure};
use bpfdiff_fuzzer::{Config, Fuzzer, MAX_INPUT, generate_random_input};
use bpfdiff_guest::{Engine, Request, Status};
use bpfdiff_oracle::{Verdict, known::KnownIssues};
use bpfdiff_runtimes::{Selection, linux::build_request};
use bpfdiff_vm::{Guest, GuestOptions};
use fastrand::Rng;
use std::{
    process::Command,
    time::{Duration, Instant},
};

/// The rows of the table: a `--runtimes` list, and the engines that it selects.
const RUNTIME_LISTS: [(&str, &[Engine]); 2] = [
    ("linux-jit", &[Engine::Jit]),
    ("linux", &[Engine::Jit, Engine::Interpreter, Engine::Hardened]),
];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Number of programs to generate for each row
    #[arg(long = "programs", value_name = "COUNT", default_value_t = 500)]
    program_count: usize,
    /// Duration of each solana-sbpf campaign, with and without Linux
    #[arg(long, default_value_t = 30)]
    seconds: u32,
    #[command(flatten)]
    guest_options: GuestOptions,
}

pub(crate) fn run_benchmark(arguments: &Arguments) -> anyhow::Result<()> {
    println!("| Engines | Programs per second | Bare loop | Ratio |");
    println!("| --- | ---: | ---: | ---: |");
    for (runtime_list, engines) in RUNTIME_LISTS {
        print_throughput_row(arguments, runtime_list, engines)?;
    }

    let count_without_linux = count_sbpf_programs(arguments, "sbpf")?;
    let count_with_linux = count_sbpf_programs(arguments, "sbpf,linux")?;
    let ratio = count_with_linux / count_without_linux;
    println!("\nWith Linux in the campaign, solana-sbpf is offered {ratio:.2} times the programs.");
    Ok(())
}

/// Fuzzes `runtime_list`, then submits the compared programs to `engines` as a single batch, and
/// prints both rates.
fn print_throughput_row(
    arguments: &Arguments,
    runtime_list: &str,
    engines: &[Engine],
) -> anyhow::Result<()> {
    let selection = Selection { guest: arguments.guest_options.clone(), ..Selection::default() };
    let runtimes = selection.with_list(runtime_list).start()?;
    let mut fuzzer = Fuzzer::new(runtimes, &KnownIssues::built_in(), Config::default());
    let mut rng = Rng::with_seed(1);
    let mut input = [0; MAX_INPUT];
    let mut requests = Vec::new();
    let mut compared_count = 0;
    let start = Instant::now();
    for _ in 0..arguments.program_count {
        let input_size = generate_random_input(&mut rng, &mut input);
        if fuzzer.check_input(&input[..input_size], &mut ()) != Verdict::Agree {
            continue;
        }
        compared_count += 1;
        for &engine in engines {
            requests.push(build_request(engine, &fuzzer.last_program().case, true));
        }
    }
    let fuzzer_rate = f64::from(compared_count) / start.elapsed().as_secs_f64();
    drop(fuzzer);

    let guest_time = measure_guest_time(&arguments.guest_options, &requests)?;
    let bare_rate = f64::from(compared_count) / guest_time.as_secs_f64();
    let ratio = fuzzer_rate / bare_rate;
    println!("| `{runtime_list}` | {fuzzer_rate:.1} | {bare_rate:.1} | {ratio:.2} |");
    Ok(())
}

/// Returns the time that a new guest spends loading and running `requests`, by the guest's clock.
/// It excludes communication with the host, map setup, and rejected programs.
fn measure_guest_time(options: &GuestOptions, requests: &[Request]) -> anyhow::Result<Duration> {
    let mut total = Duration::ZERO;
    Guest::boot(options)?.submit(requests, |reply| {
        if let Ok(reply) = reply
            && matches!(reply.status, Status::Completed(_))
        {
            total += Duration::from_micros(reply.microseconds);
        }
    })?;
    Ok(total)
}

/// Runs `bpfdiff fuzz` on `runtime_list`, and returns the number of programs offered to `sbpf-jit`.
fn count_sbpf_programs(arguments: &Arguments, runtime_list: &str) -> anyhow::Result<f64> {
    let output_directory = tempfile::tempdir()?;
    let output = Command::new(BPFDIFF_PATH)
        .args(["fuzz", "--json", "--runtimes", runtime_list])
        .args(["--time", &arguments.seconds.to_string()])
        .args(["--guest", &arguments.guest_options.guest.to_string()])
        .arg("--out")
        .arg(output_directory.path())
        .output()
        .with_context(|| format!("failed to start {BPFDIFF_PATH}"))?;
    ensure!(
        output.status.success(),
        "`bpfdiff fuzz --runtimes {runtime_list}` failed with {}; stderr:\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    let summary: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    summary["runtimes"]["sbpf-jit"]["offered"]
        .as_f64()
        .context("the JSON summary has no field `runtimes.sbpf-jit.offered`")
}
