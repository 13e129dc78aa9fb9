//! One trial of the `power` benchmark: a libFuzzer run in its own process, which starts from an
//! empty corpus and stops when it exposes one given bug.

use crate::{guarded, injected, old_releases, peephole};
use bpfdiff_executor::get_process_cpu_seconds;
use bpfdiff_fuzzer::{Config, Feedback, Fuzzer, driver::run_libfuzzer};
use bpfdiff_oracle::{Finding, Verdict};
use clap::ValueEnum;
use std::{env, fmt, num::NonZero, ops::ControlFlow, process::Command};

bpfdiff_fuzzer::link_driver!();

/// The technique that a trial disables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Ablation {
    /// Keep every technique enabled
    Nothing,
    /// Disable coverage feedback
    Feedback,
    /// Disable boundary values in the generator
    #[value(name = "aim")]
    BoundaryValues,
    /// Disable the repair of rejected programs
    Repair,
}

/// Formats the value that `--without` accepts.
impl fmt::Display for Ablation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no variant is skipped").get_name())
    }
}

/// A class of bugs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum BugClass {
    /// Real bugs of old releases
    Old,
    /// Faults in one instruction
    Injected,
    /// Faults in a pattern of two to four related instructions
    Peephole,
    /// Faults behind four to six conditions in instrumented code
    Guarded,
}

/// The parameters of a trial, which are also the arguments of the hidden `trial` subcommand.
#[derive(clap::Args)]
pub(crate) struct Trial {
    /// Class of the bug
    pub(crate) class: BugClass,
    /// Index of the bug in its class
    pub(crate) bug_index: usize,
    /// Seed of libFuzzer
    pub(crate) libfuzzer_seed: NonZero<u32>,
    /// CPU seconds after which the trial counts as a miss
    pub(crate) cpu_time_limit: f64,
    /// Technique to disable
    pub(crate) ablation: Ablation,
    /// Seed from which the injected faults are generated
    pub(crate) fault_seed: u64,
}

/// Takes an input and its finding, and returns true if the trial's bug caused that finding.
pub(crate) type BugPredicate = Box<dyn FnMut(&[u8], &Finding) -> bool>;

/// The subject of a trial.
pub(crate) struct TrialTarget {
    /// A fuzzer for the engines that have the bug.
    pub(crate) fuzzer: Fuzzer,
    /// Distinguishes the bug's findings from those of other bugs.
    pub(crate) matches_bug: BugPredicate,
}

impl Trial {
    /// Runs the trial in a child process. Returns the CPU seconds that it took to expose the bug,
    /// or infinity for a miss.
    pub(crate) fn run_in_subprocess(&self) -> anyhow::Result<f64> {
        if self.class == BugClass::Guarded {
            return guarded::run_trial(self);
        }
        let output = Command::new(env::current_exe()?)
            .arg("trial")
            .arg(format!("{:?}", self.class).to_lowercase())
            .arg(self.bug_index.to_string())
            .arg(self.libfuzzer_seed.to_string())
            .arg(self.cpu_time_limit.to_string())
            .arg(self.ablation.to_string())
            .arg(self.fault_seed.to_string())
            .current_dir(env::temp_dir())
            .output()?;
        if !output.status.success() {
            eprintln!(
                "the trial of bug {} with seed {} failed with {}; counting it as a miss",
                self.bug_index, self.libfuzzer_seed, output.status
            );
        }
        Ok(String::from_utf8(output.stdout)?.trim().parse().unwrap_or(f64::INFINITY))
    }

    /// Runs the trial in this process. Prints the CPU seconds that it took to expose the bug, or
    /// nothing for a miss.
    pub(crate) fn run_in_process(self) {
        let Some(TrialTarget { mut fuzzer, mut matches_bug }) = self.create_target() else {
            return;
        };
        let mut feedback = Feedback::new(self.ablation != Ablation::Feedback);
        run_libfuzzer(self.libfuzzer_seed, None, move |input, _| {
            let is_exposed = match feedback.check_input(&mut fuzzer, input) {
                Verdict::Diverge(finding) => matches_bug(input, &finding),
                _ => false,
            };
            let cpu_seconds = get_process_cpu_seconds();
            if cpu_seconds > self.cpu_time_limit {
                return ControlFlow::Break(());
            }
            if is_exposed {
                println!("{cpu_seconds}");
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })
    }

    /// Returns `None` if bpfdiff cannot detect the trial's bug.
    fn create_target(&self) -> Option<TrialTarget> {
        let config = Config {
            boundary_values: self.ablation != Ablation::BoundaryValues,
            repair: self.ablation != Ablation::Repair,
            ..Config::default()
        };
        let engines = match self.class {
            BugClass::Old => return old_releases::create_target(self.bug_index, config),
            BugClass::Injected => {
                injected::start_engines(&[
                    injected::generate_faults(self.fault_seed).nth(self.bug_index)?
                ])
            }
            BugClass::Peephole => peephole::start_engines(
                peephole::generate_faults(self.fault_seed).nth(self.bug_index)?,
            ),
            BugClass::Guarded => unreachable!("a guarded fault runs in a fuzz target"),
        };
        Some(injected::create_target(engines, config))
    }
}
