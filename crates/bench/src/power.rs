//! The `power` benchmark: the CPU time to expose each bug, under each ablation.

use crate::{
    guarded, injected,
    old_releases::BUGS,
    peephole,
    trial::{Ablation, BugClass, Trial},
};
use std::num::NonZero;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Seed from which the injected faults are generated
    #[arg(long, default_value_t = 31_337)]
    seed: u64,
    /// Classes of bugs, with one table for each
    #[arg(long, value_delimiter = ',', default_value = "old,injected,peephole,guarded")]
    classes: Vec<BugClass>,
    /// Number of faults in each class [default: 60, and 32 guarded ones, which is their maximum]
    #[arg(long = "faults", value_name = "COUNT")]
    fault_count: Option<usize>,
    /// Number of trials for each bug. The table shows their median
    #[arg(long = "runs", value_name = "COUNT", default_value = "5")]
    trial_count: NonZero<u32>,
    /// CPU seconds after which a trial counts as a miss [default: 10, 20 for peephole faults, and 60
    /// for guarded ones]
    #[arg(long = "limit", value_name = "SECONDS")]
    cpu_time_limit: Option<f64>,
    /// Techniques to disable, with one column for each
    #[arg(
        long = "without",
        value_name = "TECHNIQUES",
        value_delimiter = ',',
        default_value = "nothing,feedback,aim,repair"
    )]
    ablations: Vec<Ablation>,
}

pub(crate) fn run_benchmark(arguments: &Arguments) -> anyhow::Result<()> {
    let seed = arguments.seed;
    let count = arguments.fault_count.unwrap_or(60);
    for &class in &arguments.classes {
        let bug_names: Vec<_> = match class {
            BugClass::Old => BUGS.iter().map(ToString::to_string).collect(),
            BugClass::Injected => {
                injected::generate_faults(seed).take(count).map(|fault| fault.to_string()).collect()
            }
            BugClass::Peephole => {
                peephole::generate_faults(seed).take(count).map(|fault| fault.to_string()).collect()
            }
            BugClass::Guarded => {
                let indices = 0..count.min(guarded::FAULT_COUNT);
                indices
                    .map(|index| guarded::describe_fault(seed, index))
                    .collect::<Result<_, _>>()?
            }
        };
        print_table(arguments, class, &bug_names)?;
    }
    Ok(())
}

/// Measures and prints one row for each of `bug_names`, followed by summary rows.
fn print_table(arguments: &Arguments, class: BugClass, bug_names: &[String]) -> anyhow::Result<()> {
    let mut ablations = arguments.ablations.clone();
    // A fuzz target has a variable only for feedback.
    ablations.retain(|ablation| {
        class != BugClass::Guarded || matches!(ablation, Ablation::Nothing | Ablation::Feedback)
    });
    let ablations = &ablations;
    let title = &match class {
        BugClass::Old => "Bug of an old release".into(),
        _ => format!("{class:?} fault of seed {}", arguments.seed),
    };
    print_row(title, ablations, |ablation| format!("Without {ablation}"));
    print_row("---", ablations, |_| "---:".into());

    let mut columns = vec![Vec::new(); ablations.len()];
    for (bug_index, bug_name) in bug_names.iter().enumerate() {
        for (times, &ablation) in columns.iter_mut().zip(ablations) {
            times.push(measure_median_time(arguments, bug_index, ablation, class)?);
        }
        print_row(bug_name, &columns, |times| format_seconds(times[bug_index]));
    }

    print_row("**Exposed**", &columns, |times| {
        let exposed_count = times.iter().filter(|time| time.is_finite()).count();
        format!("{exposed_count} of {}", times.len())
    });
    for (label, fraction) in [("**Median**", 0.5), ("**90th percentile**", 0.9)] {
        print_row(label, &columns, |times| format_seconds(compute_quantile(times, fraction)));
    }
    println!();
    Ok(())
}

/// Prints a Markdown table row that has `label`, followed by one cell for each of `columns`.
fn print_row<T>(label: &str, columns: &[T], format_cell: impl Fn(&T) -> String) {
    let cells: Vec<_> = columns.iter().map(format_cell).collect();
    println!("| {label} | {} |", cells.join(" | "));
}

/// Returns the median CPU seconds to expose bug `bug_index`. A miss counts as infinity.
fn measure_median_time(
    arguments: &Arguments,
    bug_index: usize,
    ablation: Ablation,
    class: BugClass,
) -> anyhow::Result<f64> {
    let trial_count = arguments.trial_count.get();
    let mut times = Vec::new();
    let mut miss_count = 0;
    for trial_index in 0..trial_count {
        let seed_offset = bug_index as u32 * trial_count + trial_index;
        let trial = Trial {
            bug_index,
            libfuzzer_seed: NonZero::<u32>::MIN.saturating_add(seed_offset),
            cpu_time_limit: arguments.cpu_time_limit.unwrap_or(match class {
                BugClass::Old | BugClass::Injected => 10.0,
                BugClass::Peephole => 20.0,
                BugClass::Guarded => 60.0,
            }),
            ablation,
            class,
            fault_seed: arguments.seed,
        };
        let time = trial.run_in_subprocess()?;
        if time.is_infinite() {
            miss_count += 1;
        }
        // The remaining trials cannot change the median.
        if miss_count >= trial_count.div_ceil(2) {
            return Ok(f64::INFINITY);
        }
        times.push(time);
    }
    Ok(compute_quantile(&times, 0.5))
}

/// Returns the quantile of `values` at `fraction`, or infinity if `values` is empty.
fn compute_quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let index = (values.len() as f64 * fraction) as usize;
    sorted.get(index).copied().unwrap_or(f64::INFINITY)
}

fn format_seconds(seconds: f64) -> String {
    if seconds.is_finite() { format!("{seconds:.3}") } else { "missed".into() }
}
