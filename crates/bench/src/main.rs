//! Benchmarks of throughput and of the time to expose a bug. `scripts/bench` builds and runs them.

mod bare_loop;
mod guarded;
mod guest;
mod injected;
mod known_issues;
mod old_releases;
mod peephole;
mod power;
mod rate;
mod recall;
mod repair;
mod triage;
mod trial;
mod verifier;

use clap::Parser;

/// The `bpfdiff` executable that `scripts/bench` builds, relative to the repository root.
const BPFDIFF_PATH: &str = "target/release/bpfdiff";

/// Measures how fast bpfdiff exposes bugs. Each subcommand prints a Markdown table.
#[derive(Parser)]
enum Command {
    /// CPU time to expose each bug of an old release, and each fault of three classes
    Power(power::Arguments),
    /// Checked instructions per CPU-second of each interface, relative to a bare solana-sbpf loop
    Rate(rate::Arguments),
    /// Acceptance rate of each verifier before and after repair, and the instructions preserved
    Repair(repair::Arguments),
    /// Throughput of a Linux guest, and its effect on the throughput of other runtimes
    Guest(guest::Arguments),
    /// Findings for each injected fault, and the share of programs that is compared afterwards
    Triage(triage::Arguments),
    /// Number of findings for each known issue of rbpf
    Recall(recall::Arguments),
    /// CPU time to expose each fault that is injected into the verifier of a Linux tree
    Verifier(verifier::Arguments),
    #[command(hide = true)]
    Trial(trial::Trial),
}

fn main() -> anyhow::Result<()> {
    anyhow::ensure!(
        cfg!(target_arch = "x86_64"),
        "the benchmarks require the x86_64 JITs, but the host architecture is {}",
        std::env::consts::ARCH
    );

    bpfdiff_fuzzer::restart_with_flags(&[]);
    match Command::parse() {
        Command::Power(arguments) => power::run_benchmark(&arguments),
        Command::Rate(arguments) => rate::run_benchmark(&arguments),
        Command::Repair(arguments) => repair::run_benchmark(&arguments),
        Command::Guest(arguments) => guest::run_benchmark(&arguments),
        Command::Recall(arguments) => recall::run_benchmark(&arguments),
        Command::Triage(arguments) => triage::run_benchmark(&arguments),
        Command::Verifier(arguments) => verifier::run_benchmark(&arguments),
        Command::Trial(trial) => {
            trial.run_in_process();
            Ok(())
        }
    }
}
