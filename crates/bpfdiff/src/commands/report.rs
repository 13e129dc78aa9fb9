//! `bpfdiff report`: writes a campaign's HTML page.

use crate::{
    context::{GlobalOptions, Status},
    input_files::read_data_file,
    output::{print_json, print_notice},
};
use anyhow::Context;
use bpfdiff_findings::{History, Record, render_report, write_atomically};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A campaign's output directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The page to write [default: DIR/report.html]
    #[arg(long = "out", value_name = "FILE")]
    output_path: Option<PathBuf>,
}

/// An unreadable finding or history is reported and left out of the page.
pub(crate) fn execute(arguments: &Arguments, options: &GlobalOptions) -> anyhow::Result<Status> {
    let Arguments { directory, output_path } = arguments;
    let loaded_records = Record::load_all(directory)
        .with_context(|| format!("{} is not a campaign's output directory", directory.display()))?;
    let mut errors = Vec::new();
    let history = History::load(directory).unwrap_or_else(|error| {
        errors.push(error);
        History::default()
    });
    let mut records = Vec::new();
    let mut programs = Vec::new();
    for record in loaded_records {
        match record.and_then(|record| Ok((read_data_file(&record.get_program_path())?, record))) {
            Ok((file, record)) => {
                programs.push(file.case);
                records.push(record);
            }
            Err(error) => errors.push(error),
        }
    }
    for error in &errors {
        print_notice(format_args!("error: {error:#}"));
    }

    let path = output_path.clone().unwrap_or_else(|| directory.join("report.html"));
    write_atomically(&path, &render_report(&history, &records, &programs)?)?;
    print_notice(format_args!("wrote {}", path.display()));
    if options.json {
        print_json(&json!({ "path": path.to_string_lossy(), "findings": records.len() }))?;
    }
    Ok(if errors.is_empty() { Status::Success } else { Status::Error })
}
