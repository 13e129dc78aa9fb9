//! The summary that a campaign prints when it ends.

use super::{campaign::Campaign, preflight::Preflight, releases::ReleaseComparison};
use crate::{
    context::GlobalOptions,
    output::{print_json, print_line},
};
use bpfdiff_executor::Info;
use bpfdiff_findings::{History, Record, UnrepairedRejection};
use bpfdiff_fuzzer::Stats;
use bpfdiff_oracle::reproduce::FixedIssue;
use nix::sys::resource::{UsageWho, getrusage};
use serde_json::{json, to_value};

pub(super) struct Summary<'a> {
    stats: Stats,
    seed: u64,
    cpu_seconds: f64,
    coverage: u64,
    /// Each finding that is not fixed, and whether it is new in this run.
    open_findings: Vec<(&'a Record, bool)>,
    fixed_findings: Vec<&'a Record>,
    fixed_issues: &'a [FixedIssue],
    releases: Option<ReleaseComparison>,
    runtimes: &'a [Info],
    history: &'a History,
}

impl<'a> Summary<'a> {
    pub(super) fn new(
        campaign: &'a Campaign<'_>,
        options: &GlobalOptions,
        preflight: &'a Preflight,
        seed: u64,
        cpu_seconds: f64,
    ) -> Self {
        let records = campaign.findings.store.records();
        let open_findings = records.iter().filter(|record| !record.is_fixed);
        Self {
            stats: campaign.collect_stats(),
            seed,
            cpu_seconds,
            coverage: campaign.coverage,
            open_findings: open_findings
                .map(|record| (record, campaign.findings.new_ids.contains(&record.id())))
                .collect(),
            fixed_findings: records.iter().filter(|record| record.is_fixed).collect(),
            fixed_issues: &preflight.fixed_issues,
            releases: ReleaseComparison::new(&options.selection, records),
            runtimes: &preflight.runtimes,
            history: &campaign.findings.store.history,
        }
    }

    pub(super) fn print_json(&self) -> anyhow::Result<()> {
        let findings = self.open_findings.iter().map(|(record, is_new)| {
            let path = record.get_program_path();
            json!({
                "id": record.id(),
                "blamed": record.list_runtime_names(),
                "kind": record.kind,
                "instructions": record.instruction_count,
                "path": path.to_string_lossy(),
                "count": record.count,
                "new": is_new,
            "incomplete": record.is_incomplete,
                "replay": record.format_replay_command(&path),
            })
        });
        let mut object = to_value(&self.stats)?;
        object["seed"] = self.seed.into();
        object["cpu_seconds"] = self.cpu_seconds.into();
        object["coverage"] = self.coverage.into();
        object["worker_peak_mb"] = (getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() / 1024).into();
        object["findings"] = findings.collect();
        object["fixed_findings"] = self.fixed_findings.iter().map(|record| record.id()).collect();
        object["fixed_issues"] = to_value(self.fixed_issues)?;
        object["releases"] = to_value(&self.releases)?;
        object["inconclusive"] = to_value(&self.history.inconclusive)?;
        object["unrepaired_rejections"] = to_value(&self.history.unrepaired_rejections)?;
        for info in self.runtimes {
            let runtime = &mut object["runtimes"][&*info.name];
            runtime["unsupported"] =
                info.rejected_probes.iter().map(|probe| probe.name.as_str()).collect();
            runtime["unsupported_messages"] =
                to_value(&self.history.runtimes[&*info.name].unsupported)?;
        }
        Ok(print_json(&object)?)
    }

    pub(super) fn print_text(&self) -> anyhow::Result<()> {
        print_line(self.stats.display(self.cpu_seconds))?;
        for info in self.runtimes {
            for probe in &info.rejected_probes {
                print_line(format_args!(
                    "unsupported by {}: {}: {}",
                    info.name, probe.name, probe.message
                ))?;
            }
        }
        for rejection in &self.history.unrepaired_rejections {
            let UnrepairedRejection { runtime, message, count, .. } = rejection;
            print_line(format_args!(
                "rejected by {runtime} despite repair (programs: {count}): {message}"
            ))?;
        }
        if !self.history.unrepaired_rejections.is_empty() {
            print_line("`bpfdiff report` and --json show a reduced program for each message")?;
        }
        for fixed_issue in self.fixed_issues {
            print_line(fixed_issue)?;
        }
        let new_count = self.open_findings.iter().filter(|(_, is_new)| *is_new).count();
        print_line(format_args!(
            "findings: {}, of which {new_count} are new",
            self.open_findings.len()
        ))?;
        for (record, _) in &self.open_findings {
            let note = if record.is_incomplete { ", reduction cut short" } else { "" };
            print_line(format_args!(
                "  {} (programs: {}{note})",
                record.get_program_path().display(),
                record.count
            ))?;
        }
        for record in &self.fixed_findings {
            print_line(format_args!("  {} (fixed)", record.get_program_path().display()))?;
        }
        if let Some(releases) = &self.releases {
            print_line(format_args!("\n{}", releases.to_string().trim_end()))?;
        }
        for reason in &self.history.inconclusive {
            print_line(format_args!("inconclusive: {reason}"))?;
        }
        Ok(())
    }
}
