//! `bpfdiff conformance`: tests each instruction form of RFC 9669 on the selected engines.

use crate::{
    context::{GlobalOptions, Status},
    output::{print_json, print_line, print_notice},
};
use bpfdiff_conformance::{Format, State, Table};
use bpfdiff_executor::ProbePolicy;
use bpfdiff_oracle::Checker;
use clap::ValueEnum;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The format of the table
    #[arg(long, default_value = "text")]
    format: FormatName,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    Text,
    Markdown,
    Json,
    Junit,
}

pub(crate) fn execute(arguments: &Arguments, options: &GlobalOptions) -> anyhow::Result<Status> {
    let known_issues = options.fuzzer.load_known_issues()?;
    let mut checker = Checker::new(options.selection.start()?);
    let table = Table::measure(&mut checker, &known_issues);
    match if options.json { FormatName::Json } else { arguments.format } {
        FormatName::Json => print_json(&serde_json::to_value(&table)?)?,
        FormatName::Text => print_line(table.render(Format::Text).trim_end())?,
        FormatName::Markdown => print_line(table.render(Format::Markdown).trim_end())?,
        FormatName::Junit => print_line(table.render(Format::Junit).trim_end())?,
    }

    let mut failures = table.runtimes.values().flat_map(|results| results.failures.values());
    let mut has_finding = failures.any(|failure| failure.known_issues.is_empty());
    for info in checker.infos() {
        for probe in
            info.rejected_probes.iter().filter(|probe| probe.policy == ProbePolicy::Required)
        {
            print_notice(format_args!(
                "{} fails the probe of {}: {}",
                info.name, probe.name, probe.message
            ));
            has_finding = true;
        }
    }
    let mut inconclusive = Vec::from_iter(
        table.runtimes.is_empty().then(|| "no selected runtime has an engine".to_owned()),
    );
    for (name, results) in &table.runtimes {
        let count_forms = |state| results.forms.values().filter(|&&actual| actual == state).count();
        if count_forms(State::Untested) > 0 || count_forms(State::Pass) == 0 {
            inconclusive.push(format!(
                "{name} has {} untested forms, and {} that pass",
                count_forms(State::Untested),
                count_forms(State::Pass)
            ));
        }
    }
    for reason in &inconclusive {
        print_notice(format_args!("inconclusive: {reason}"));
    }
    Ok(Status::from_results(has_finding, &inconclusive))
}
