//! The part of the `triage` benchmark that measures the share of programs that is compared under
//! each built-in known issue.

use crate::triage::ComparedShare;
use bpfdiff_executor::Isolation;
use bpfdiff_fuzzer::{Config, Fuzzer, MAX_INPUT, generate_random_input};
use bpfdiff_oracle::known::KnownIssues;
use bpfdiff_runtimes::select;
use fastrand::Rng;
use std::time::{Duration, Instant};

const FAMILIES: [&str; 2] = ["rbpf", "sbpf"];

/// Fuzzes each engine for `duration` with each of its known issues alone, and with all of them.
///
/// An issue that is left out gets no workaround. The resulting mismatches count as comparisons.
pub(crate) fn measure_known_issues(duration: Duration) -> anyhow::Result<()> {
    println!("| Engine | Known issue | Compared | Not compared |");
    println!("| --- | --- | ---: | --- |");
    let all_issues = KnownIssues::built_in();
    for family in FAMILIES {
        for info in select(family)?.iter().map(|engine| engine.info()) {
            let issues: Vec<_> =
                all_issues.issues.iter().filter(|issue| issue.affects(&info)).collect();
            for &issue in &issues {
                let single_issue = KnownIssues { issues: vec![issue.clone()] };
                measure_engine(&info.name, &issue.id, &single_issue, duration)?;
            }
            measure_engine(&info.name, &format!("all {}", issues.len()), &all_issues, duration)?;
        }
    }
    Ok(())
}

/// Fuzzes the engine `name` for `duration`, and prints the table row `label`.
fn measure_engine(
    name: &str,
    label: &str,
    known_issues: &KnownIssues,
    duration: Duration,
) -> anyhow::Result<()> {
    // Without its workarounds, a JIT can corrupt the memory of its process.
    let config = Config { isolation: Isolation::ForkServer, ..Config::default() };
    let mut fuzzer = Fuzzer::new(select(name)?, known_issues, config);
    let mut rng = Rng::with_seed(1);
    let mut input = [0; MAX_INPUT];
    let start = Instant::now();
    while start.elapsed() < duration {
        let input_size = generate_random_input(&mut rng, &mut input);
        fuzzer.check_input(&input[..input_size], &mut ());
    }
    let stats = fuzzer.stats().runtimes[name];
    let share = ComparedShare { compared: stats.compared, offered: stats.offered };
    println!("| {name} | {label} | {share} | {} |", stats.skipped);
    Ok(())
}
