//! The `rate` benchmark: checked instructions per CPU-second through each interface, relative to
//! the bare loop measured in the same run.

use crate::{BPFDIFF_PATH, bare_loop};
use anyhow::{Context, ensure};
use bpfdiff_executor::get_process_cpu_seconds;
use bpfdiff_fuzzer::{Config, Fuzzer};
use bpfdiff_generator::Header;
use bpfdiff_oracle::known::KnownIssues;
use std::{mem, process::Command};

/// The throughput of the fastest other fuzzer for solana-sbpf after tuning, as a fraction of the
/// bare loop's.
const OTHER_FUZZER_FRACTION: f64 = 1.0 / 400.0;
const BARE_LOOP_CPU_SECONDS: f64 = 3.0;
/// The total size of the library's inputs between two reads of the CPU clock.
const BYTES_PER_BATCH: usize = 1 << 16;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Duration of the run through each interface
    #[arg(long, default_value_t = 30)]
    seconds: u32,
    /// Runtimes to fuzz. The comparison with the other fuzzer is valid only for sbpf
    #[arg(long, default_value = "sbpf")]
    runtimes: String,
    /// Input sizes, in bytes, at which the library is measured
    #[arg(long, value_delimiter = ',', default_value = "409,4096,40960")]
    input_sizes: Vec<usize>,
    /// Measure only the library, which needs no further build
    #[arg(long)]
    library_only: bool,
}

/// Runs the benchmark. The working directory must be the repository root.
pub(crate) fn run_benchmark(arguments: &Arguments) -> anyhow::Result<()> {
    let Arguments { seconds, runtimes, input_sizes, library_only } = arguments;
    let mut bare_rate = bare_loop::measure_rate(BARE_LOOP_CPU_SECONDS)?;
    println!(
        "| Interface | Instructions per CPU-second | Ratio to the bare loop | Ratio to the other fuzzer | CPU time in runtimes |"
    );
    println!("| --- | ---: | ---: | ---: | ---: |");
    let bare_speedup = 1.0 / OTHER_FUZZER_FRACTION;
    println!("| Bare loop | {:.2} M | 1.00 | {bare_speedup:.0} | |", bare_rate / 1e6);

    if !library_only {
        measure_commands(runtimes, *seconds, &mut bare_rate)?;
    }
    let seconds_per_size = f64::from(*seconds) / input_sizes.len() as f64;
    for &input_size in input_sizes {
        let summary = run_library_loop(runtimes, input_size, seconds_per_size)?;
        print_row(&format!("Library, inputs of {input_size} bytes"), &summary, &mut bare_rate)?;
    }
    Ok(())
}

/// Prints a row for each interface that is a command.
fn measure_commands(runtimes: &str, seconds: u32, bare_rate: &mut f64) -> anyhow::Result<()> {
    let output_directory = tempfile::tempdir()?;
    let mut bpfdiff_fuzz = Command::new(BPFDIFF_PATH);
    bpfdiff_fuzz.args(["fuzz", "--time", &seconds.to_string(), "--out"]);
    bpfdiff_fuzz.arg(output_directory.path().join("out"));

    let time_flag = format!("-max_total_time={seconds}");
    let mut fuzz_script = Command::new("scripts/fuzz");
    fuzz_script.arg(&time_flag);

    let cargo_fuzz_corpus = tempfile::tempdir()?;
    let mut cargo_fuzz = Command::new("cargo");
    cargo_fuzz.args(["fuzz", "run", "differential"]).arg(cargo_fuzz_corpus.path());
    cargo_fuzz.args(["--", &time_flag]);

    for (interface, command) in [
        ("`bpfdiff fuzz`", bpfdiff_fuzz),
        ("`scripts/fuzz`", fuzz_script),
        ("`cargo fuzz run differential`", cargo_fuzz),
    ] {
        print_row(interface, &run_fuzz_command(command, runtimes)?, bare_rate)?;
    }
    Ok(())
}

/// Runs `command` on `runtimes` with an empty corpus directory, and returns its stdout followed by
/// its stderr. Only `scripts/fuzz` adds a seed corpus.
fn run_fuzz_command(mut command: Command, runtimes: &str) -> anyhow::Result<String> {
    let corpus_directory = tempfile::tempdir()?;
    command.env("BPFDIFF_RUNTIMES", runtimes).env("BPFDIFF_CORPUS", corpus_directory.path());
    let output = command.output().with_context(|| format!("failed to start {command:?}"))?;
    let text = String::from_utf8_lossy_owned([output.stdout, output.stderr].concat());
    ensure!(output.status.success(), "{command:?} failed with {}; output:\n{text}", output.status);
    Ok(text)
}

/// Checks random inputs of `input_size` bytes for `cpu_seconds`, and returns the statistics as text.
fn run_library_loop(runtimes: &str, input_size: usize, cpu_seconds: f64) -> anyhow::Result<String> {
    let runtimes = bpfdiff_runtimes::select(runtimes)?;
    let mut fuzzer = Fuzzer::new(runtimes, &KnownIssues::built_in(), Config::default());
    let mut input = vec![0; input_size];
    let start = get_process_cpu_seconds();
    while get_process_cpu_seconds() < start + cpu_seconds {
        for _ in 0..BYTES_PER_BATCH.div_ceil(input_size) {
            fastrand::fill(&mut input);
            // Disable statement repetition, so that `input_size` determines the program's length.
            input[Header::REPEAT_SEED].fill(0);
            fuzzer.check_input(&input, &mut ());
        }
    }
    Ok(fuzzer.stats().display(get_process_cpu_seconds() - start).to_string())
}

/// Prints the table row of `interface` from the statistics in `summary`. The machine's speed varies, so the
/// ratio is to the mean of `bare_rate` and of a new measurement, which then replaces it.
fn print_row(interface: &str, summary: &str, bare_rate: &mut f64) -> anyhow::Result<()> {
    let (rate, runtime_percentage) = parse_summary(summary)
        .with_context(|| format!("the output of {interface} has no throughput line:\n{summary}"))?;
    let rate_before = mem::replace(bare_rate, bare_loop::measure_rate(BARE_LOOP_CPU_SECONDS)?);
    let fraction = rate / rate_before.midpoint(*bare_rate);
    let speedup = fraction / OTHER_FUZZER_FRACTION;
    println!(
        "| {interface} | {:.2} M | {fraction:.2} | {speedup:.0} | {runtime_percentage}% |",
        rate / 1e6
    );
    Ok(())
}

/// Extracts the checked instructions per CPU-second, and the percentage of CPU time in runtimes.
fn parse_summary(summary: &str) -> Option<(f64, &str)> {
    let (rate, remainder) = summary
        .lines()
        .find_map(|line| line.split_once(" checked instructions per CPU-second, "))?;
    let (runtime_percentage, _) = remainder.split_once('%')?;
    Some((rate.parse().ok()?, runtime_percentage))
}
