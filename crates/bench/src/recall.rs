//! The `recall` benchmark: which of rbpf's known issues a campaign rediscovers, and how many
//! findings it reports for each.

use crate::BPFDIFF_PATH;
use anyhow::{Context, ensure};
use bpfdiff_findings::Record;
use bpfdiff_fuzzer::{Config, Fuzzer};
use bpfdiff_oracle::{Verdict, known::KnownIssues};
use bpfdiff_runtimes::select;
use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Duration of the campaign
    #[arg(long, default_value_t = 300)]
    seconds: u32,
    /// Output directory of the campaign [default: a temporary directory]
    #[arg(long = "out", value_name = "DIRECTORY")]
    output_directory: Option<PathBuf>,
}

pub(crate) fn run_benchmark(arguments: &Arguments) -> anyhow::Result<()> {
    let temporary_directory = tempfile::tempdir()?;
    let output_directory =
        arguments.output_directory.as_deref().unwrap_or(temporary_directory.path());
    run_campaign(arguments.seconds, output_directory)?;

    let known_issues = KnownIssues::built_in();
    let mut finding_counts = BTreeMap::new();
    for issue in &known_issues.issues {
        if issue.id.starts_with("rbpf-") {
            finding_counts.insert(issue.id.clone(), 0);
        }
    }

    let mut fuzzer = Fuzzer::new(select("rbpf")?, &known_issues, Config::default());
    let records = Record::load_all(output_directory)?;
    let record_count = records.len();
    for record in records {
        let record = record?;
        // A finding that matches several issues counts for the one with the fewest findings so far.
        let issue_ids = find_matching_issues(&mut fuzzer, &record)?;
        match issue_ids.into_iter().min_by_key(|id| finding_counts[id]) {
            Some(id) => *finding_counts.entry(id).or_default() += 1,
            None => println!("finding {} matches no known issue", record.id()),
        }
    }

    println!("| Known issue | Findings |");
    println!("| --- | ---: |");
    for (id, count) in &finding_counts {
        println!("| {id} | {count} |");
    }
    let found_count = finding_counts.values().filter(|&&count| count > 0).count();
    let issue_count = finding_counts.len();
    println!("\n{record_count} findings match {found_count} of {issue_count} known issues.");
    Ok(())
}

/// Runs `bpfdiff fuzz` on rbpf for `seconds`, with the built-in known issues disabled.
fn run_campaign(seconds: u32, output_directory: &Path) -> anyhow::Result<()> {
    let output = Command::new(BPFDIFF_PATH)
        .args(["fuzz", "--runtimes", "rbpf", "--no-known-issues"])
        .args(["--time", &seconds.to_string()])
        .arg("--out")
        .arg(output_directory)
        .output()
        .with_context(|| format!("failed to start {BPFDIFF_PATH}"))?;
    // Exit status 1 means that the campaign has findings.
    ensure!(
        matches!(output.status.code(), Some(0 | 1)),
        "`bpfdiff fuzz` failed with {}; stderr:\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

/// Replays the program of `record`, and returns the ids of the known issues that explain it.
fn find_matching_issues(fuzzer: &mut Fuzzer, record: &Record) -> anyhow::Result<Vec<String>> {
    let path = record.get_program_path();
    let text =
        fs::read_to_string(&path).with_context(|| format!("failed to read {}", path.display()))?;
    let Verdict::Known(mismatches) = fuzzer.check_file(&text.parse()?) else {
        return Ok(Vec::new());
    };
    Ok(mismatches.into_iter().flat_map(|mismatch| mismatch.issues).collect())
}
