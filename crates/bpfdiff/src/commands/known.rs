//! `bpfdiff known`: appends findings to a known-issues file.

use crate::{
    context::{GlobalOptions, Status},
    input_files::read_data_file,
    output::{print_error, print_json, print_notice},
};
use anyhow::{Context, anyhow};
use bpfdiff_findings::{Record, write_atomically};
use bpfdiff_oracle::known::{Issue, KnownIssues};
use bpfdiff_testcase::read_text;
use serde_json::json;
use std::path::{Path, PathBuf};

const DEFAULT_FILE: &str = "known-issues.toml";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Finding directories, whose entries are appended to the file of --known-issues [default: known-issues.toml]
    #[arg(required = true, value_name = "FINDING")]
    findings: Vec<PathBuf>,
}

/// Appends to the file's text instead of reserializing it, which preserves comments and layout.
pub(crate) fn execute(arguments: &Arguments, options: &GlobalOptions) -> anyhow::Result<Status> {
    let path = options.fuzzer.known_issues.as_deref().unwrap_or(Path::new(DEFAULT_FILE));
    let mut text = if path.exists() { read_text(path)? } else { String::new() };
    if text.trim().is_empty() {
        text = KnownIssues::format_header();
    }
    let parse =
        |text: &str| text.parse::<KnownIssues>().map_err(|error| anyhow!(error.in_file(path)));
    let mut issues = parse(&text)?.issues;
    let mut added_ids = Vec::new();
    let mut status = Status::Success;
    for finding in &arguments.findings {
        let mut issue = match load_issue(finding) {
            Ok(issue) => issue,
            Err(error) => {
                print_error(&error);
                status = Status::Error;
                continue;
            }
        };
        if issues
            .iter()
            .any(|old| old.runtimes == issue.runtimes && old.reproducer == issue.reproducer)
        {
            print_notice(format_args!("{} already contains {}", path.display(), issue.id));
            continue;
        }
        while issues.iter().any(|old| old.id == issue.id) {
            issue.id += "-again";
        }
        text += &format!("\n{}", issue.to_toml());
        added_ids.push(issue.id.clone());
        issues.push(issue);
    }
    parse(&text)?;
    write_atomically(path, &text)?;
    for id in &added_ids {
        print_notice(format_args!("added {id} to {}", path.display()));
    }
    if options.fuzzer.known_issues.is_none() {
        print_notice(format_args!(
            "to use it, pass --known-issues {DEFAULT_FILE} or set BPFDIFF_KNOWN_ISSUES"
        ));
    }
    if options.json {
        print_json(&json!({ "path": path.to_string_lossy(), "added": added_ids }))?;
    }
    Ok(status)
}

/// Returns the entry for the finding at `path`, which is its directory or a file in it.
fn load_issue(path: &Path) -> anyhow::Result<Issue> {
    let directory = path.parent().filter(|_| path.is_file()).unwrap_or(path);
    let record = Record::load(directory)?;
    let reproducer = read_data_file(&record.get_program_path())?.display(false).to_string();
    let issue = Some(record.signature.issue.clone()).filter(|issue| !issue.triggers.is_empty());
    let issue = issue.or_else(|| record.signature.to_suppression()).with_context(|| {
        format!("{}: the finding has no trigger; if its reduction was cut short, run the campaign again to finish it", directory.display())
    })?;
    Ok(Issue { reproducer: Some(reproducer), ..issue })
}
