//! `bpfdiff reduce`: minimizes one failing program.

use crate::{
    context::{GlobalOptions, Status},
    input_files::InputReader,
    output::{print_json, print_notice},
};
use anyhow::{Context, ensure};
use bpfdiff_findings::{PROGRAM_FILE, write_atomically};
use bpfdiff_oracle::{Verdict, known::KnownIssues};
use bpfdiff_triage::{DEFAULT_TIME_LIMIT, Reduced};
use serde_json::json;
use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file that `bpfdiff run` accepts, or a finding's directory
    path: PathBuf,
    /// Write the reduced program to this file instead of standard output
    #[arg(long = "out", value_name = "FILE")]
    output_path: Option<PathBuf>,
    #[command(flatten)]
    reader: InputReader,
}

pub(crate) fn execute(arguments: &Arguments, options: &GlobalOptions) -> anyhow::Result<Status> {
    let Arguments { path, output_path, reader } = arguments;
    let paths = [if path.is_dir() { path.join(PROGRAM_FILE) } else { path.clone() }];
    let entries = reader.read_paths(&paths)?.collect::<anyhow::Result<Vec<_>>>()?;
    let mut fuzzer = options.create_isolated_fuzzer()?;
    let verdicts = entries.iter().map(|entry| (entry, entry.content.replay(&mut fuzzer).verdict));
    let most_severe = verdicts.min_by_key(|(_, verdict)| match verdict {
        Verdict::Diverge(_) => 0,
        Verdict::Known(_) => 1,
        Verdict::Agree | Verdict::Skipped(_) => 2,
    });
    let (entry, mut verdict) =
        most_severe.with_context(|| format!("{} contains no program", path.display()))?;

    let mut status = Status::Finding;
    if let Verdict::Known(mismatches) = &verdict {
        for mismatch in mismatches {
            print_notice(mismatch);
        }
        fuzzer.set_known_issues(&KnownIssues::default());
        verdict = entry.content.replay(&mut fuzzer).verdict;
        status = Status::Success;
    }
    let Verdict::Diverge(finding) = verdict else {
        let reason = match &verdict {
            Verdict::Skipped(reason) => reason.to_string(),
            _ => "every runtime agrees with the model".into(),
        };
        print_notice(format_args!("{}: there is nothing to reduce: {reason}", entry.name));
        if options.json {
            print_json(&json!({ "verdict": verdict.name(), "blamed": [] }))?;
        }
        return Ok(Status::Success);
    };
    ensure!(
        !finding.mismatches.is_empty(),
        "{}: no runtime fails, but {}",
        entry.name,
        finding.summary().join("; ")
    );

    let original_count = finding.case.code.instructions().count();
    let reduced = fuzzer.reduce_finding(*finding, DEFAULT_TIME_LIMIT);
    let reduced_count = reduced.finding.case.code.instructions().count();
    print_notice(format_args!(
        "{}: reduced from {original_count} instructions to {reduced_count}",
        entry.name
    ));
    write_result(&reduced, status, output_path.as_deref(), options.json)?;
    Ok(status)
}

fn write_result(
    reduced: &Reduced,
    status: Status,
    output_path: Option<&Path>,
    is_json: bool,
) -> anyhow::Result<()> {
    let text = reduced.to_string();
    if let Some(path) = output_path {
        write_atomically(path, &text)?;
    }
    if is_json {
        print_json(&json!({
            "verdict": if status == Status::Finding { "diverge" } else { "known" },
            "blamed": reduced.finding.blamed(),
            "kind": reduced.finding.kind(),
            "instructions": reduced.finding.case.code.instructions().count(),
            "details": reduced.summary(),
            "program": text,
            "path": output_path.map(Path::to_string_lossy),
        }))?;
    } else if output_path.is_none() {
        io::stdout().write_all(text.as_bytes())?;
    }
    Ok(())
}
