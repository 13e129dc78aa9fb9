//! `bpfdiff run`: replays files on the selected runtimes.

use crate::{
    context::{GlobalOptions, Status},
    input_files::{Content, Entry, InputReader},
    output::{print_error, print_json, print_line, print_notice},
};
use anyhow::ensure;
use bpfdiff_fuzzer::Fuzzer;
use bpfdiff_model::ExecutionResult;
use bpfdiff_oracle::{CheckResult, Verdict, replay::Replay};
use serde::Serialize;
use serde_json::json;
use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Files or directories: .data files, ELF objects, bytecode, and fuzzer inputs
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// For `git bisect run`: a known issue fails too, and status 125 replaces 2 and 3
    #[arg(long)]
    pub(crate) bisect: bool,
    #[command(flatten)]
    reader: InputReader,
}

/// One element of `cases` in the JSON output.
#[derive(Serialize)]
struct CaseReport {
    path: String,
    verdict: &'static str,
    blamed: Vec<String>,
    /// The mismatches, or the reason why the case was skipped.
    details: Vec<String>,
    /// The model's r0 in hexadecimal, if the program returns.
    result: Option<String>,
    /// The outcome of each runtime, by name.
    runtimes: BTreeMap<String, &'static str>,
    /// The lines of the text output that give the message of each rejection.
    #[serde(skip)]
    rejection_lines: Vec<String>,
}

pub(crate) fn execute(arguments: &Arguments, options: &GlobalOptions) -> anyhow::Result<Status> {
    let mut fuzzer = options.create_isolated_fuzzer()?;
    let mut reports = Vec::new();
    let mut errors = Vec::new();
    for entry in arguments.reader.read_paths(&arguments.paths)? {
        match entry {
            Ok(entry) => {
                let report = check_entry(&mut fuzzer, entry);
                if !options.json {
                    print_report(&report)?;
                }
                reports.push(report);
            }
            Err(error) => {
                print_error(&error);
                errors.push(format!("{error:#}"));
            }
        }
    }
    ensure!(reports.len() + errors.len() > 0, "the directories contain no cases");

    let count_verdicts = |name| reports.iter().filter(|report| report.verdict == name).count();
    let counts = ["agree", "diverge", "known", "skipped"]
        .map(|name| format!("{} {name}", count_verdicts(name)));
    print_notice(format_args!("{}, {} unreadable", counts.join(", "), errors.len()));
    let has_finding =
        count_verdicts("diverge") > 0 || arguments.bisect && count_verdicts("known") > 0;
    let inconclusive =
        if has_finding { Vec::new() } else { list_untested(&reports, &fuzzer, options) };
    if options.json {
        print_json(&json!({ "cases": reports, "errors": errors, "inconclusive": inconclusive }))?;
    }
    if !errors.is_empty() {
        return Ok(Status::Error);
    }
    for reason in &inconclusive {
        print_notice(format_args!("inconclusive: {reason}"));
    }
    Ok(Status::from_results(has_finding, &inconclusive))
}

/// Returns a line for each runtime or family that the user named and that was compared on no case,
/// or a single line if nothing was compared.
fn list_untested(reports: &[CaseReport], fuzzer: &Fuzzer, options: &GlobalOptions) -> Vec<String> {
    let outcomes = reports.iter().flat_map(|report| &report.runtimes);
    let compared: BTreeSet<_> = outcomes
        .filter(|(_, outcome)| !["rejected", "skipped"].contains(outcome))
        .map(|(name, _)| name)
        .collect();
    if compared.is_empty() && reports.iter().all(|report| report.verdict == "skipped") {
        return vec!["no case was compared".into()];
    }
    let selection = &options.selection;
    let mut selectors = selection.list_named_selectors();
    selectors.retain(|selector| {
        fuzzer.checker.infos().any(|info| selection.selector_matches(selector, &info.name))
            && !compared.iter().any(|name| selection.selector_matches(selector, name))
    });
    selectors.iter().map(|selector| format!("{selector} was compared on no case")).collect()
}

fn check_entry(fuzzer: &mut Fuzzer, entry: Entry) -> CaseReport {
    let Replay { verdict, expected, results } = entry.content.replay(fuzzer);
    let (mismatches, mut details) = match &verdict {
        Verdict::Agree => (&[][..], Vec::new()),
        Verdict::Diverge(finding) => (&finding.mismatches[..], finding.summary()),
        Verdict::Known(mismatches) => {
            (&mismatches[..], mismatches.iter().map(ToString::to_string).collect())
        }
        Verdict::Skipped(reason) => (&[][..], vec![reason.to_string()]),
    };
    if matches!(entry.content, Content::FuzzerInput(_)) {
        details.push("the file has no extension, so it was read as a fuzzer input".into());
    }
    let blamed: Vec<_> = mismatches.iter().map(|mismatch| mismatch.runtime.clone()).collect();
    let mut runtimes = BTreeMap::new();
    let mut rejection_lines = Vec::new();
    for (index, result) in results {
        let name = fuzzer.checker.info(index).name.to_string();
        if let CheckResult::Rejected(diagnostic) = &result {
            rejection_lines.push(format!("{name} rejected it: {}", diagnostic.message));
        }
        runtimes.insert(name, result.name());
    }
    // A fuzzer input stops at the first divergence, and its confirmation finds the others.
    runtimes.extend(blamed.iter().map(|name| (name.clone(), verdict.name())));
    let result = match expected {
        Some(ExecutionResult::Returned(value)) => Some(format!("{value:#x}")),
        _ => None,
    };
    CaseReport {
        path: entry.name,
        verdict: verdict.name(),
        blamed,
        details,
        result,
        runtimes,
        rejection_lines,
    }
}

fn print_report(report: &CaseReport) -> io::Result<()> {
    print_line(format_args!("{}: {}", report.path.replace('\n', "\\n"), report.verdict))?;
    for line in report.details.iter().chain(&report.rejection_lines) {
        print_line(format_args!("  {line}"))?;
    }
    let mut names_by_outcome = BTreeMap::<_, Vec<_>>::new();
    for (name, outcome) in &report.runtimes {
        names_by_outcome.entry(outcome).or_default().push(name.as_str());
    }
    let mut parts: Vec<_> = report.result.iter().map(|result| format!("r0 = {result}")).collect();
    parts.extend(
        names_by_outcome.iter().map(|(outcome, names)| format!("{outcome}: {}", names.join(", "))),
    );
    if parts.is_empty() {
        return Ok(());
    }
    print_line(format_args!("  {}", parts.join("; ")))
}
