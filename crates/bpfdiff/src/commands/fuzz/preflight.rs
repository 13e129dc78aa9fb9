//! Starts the runtimes once before a campaign, and replays its stored findings and known issues.

use super::lost_features::find_lost_features;
use crate::{context::GlobalOptions, input_files::read_data_file, output::print_notice};
use bpfdiff_executor::{Info, Isolation};
use bpfdiff_findings::{Record, RuntimeHistory, Store};
use bpfdiff_isa::{Features, Form};
use bpfdiff_oracle::{
    CheckOptions, Checker, Finding,
    known::KnownIssues,
    reproduce::{FixedIssue, Reproduction, reproduce, review_known_issues},
};
use std::collections::BTreeSet;

/// What a campaign knows about its runtimes before it starts a worker.
#[derive(Default)]
pub(super) struct Preflight {
    pub(super) runtimes: Vec<Info>,
    /// The known issues that the runtimes still have.
    pub(super) known_issues: KnownIssues,
    pub(super) fixed_issues: Vec<FixedIssue>,
    /// The stored findings that were marked as fixed and fail again.
    pub(super) regressed_ids: BTreeSet<String>,
    /// The stored findings whose reproducers now fail in another way. Their workarounds would hide that.
    pub(super) changed_ids: BTreeSet<String>,
    /// The failures that the preflight has found, for the workers to reduce.
    pub(super) new_findings: Vec<Finding>,
    /// The id and the failure of each stored finding whose reduction was cut short.
    pub(super) incomplete_findings: Vec<(String, Finding)>,
}

/// Runs the preflight through fork servers, and updates the findings and the history in `store`.
pub(super) fn run_preflight(
    options: &GlobalOptions,
    store: &mut Store,
) -> anyhow::Result<Preflight> {
    let mut known_issues = options.fuzzer.load_known_issues()?;
    let mut checker = Checker::new(options.selection.start()?);
    let review = review_known_issues(&mut checker, &mut known_issues);
    for fixed_issue in &review.fixed_issues {
        print_notice(fixed_issue);
    }
    let mut preflight = Preflight {
        runtimes: checker.infos().cloned().collect(),
        known_issues,
        fixed_issues: review.fixed_issues,
        new_findings: review.findings,
        ..Preflight::default()
    };
    let no_issues = checker.create_matcher(&KnownIssues::default());
    let check_options = CheckOptions::new(&no_issues, Isolation::ForkServer);
    for id in store.records().iter().map(Record::id).collect::<Vec<_>>() {
        let reproductions = replay_reproducers(&mut checker, store.record(&id), &check_options)?;
        preflight.update_finding(store, id, reproductions);
    }
    let issues = checker.create_matcher(&preflight.known_issues);
    let check_options = CheckOptions { issues: &issues, ..check_options };
    preflight.new_findings.extend(find_lost_features(
        &mut checker,
        &options.selection,
        &store.history,
        &check_options,
    ));
    for stored in store.history.runtimes.values_mut() {
        stored.compared = None;
        stored.skipped.clear();
    }
    for info in checker.infos() {
        let stored = store.history.runtimes.entry(info.name.to_string()).or_default();
        let previous = std::mem::replace(stored, describe_runtime(info, &preflight.known_issues));
        if previous.version == stored.version {
            stored.checked = previous.checked;
            stored.checked_counts = previous.checked_counts;
        }
    }
    Ok(preflight)
}

impl Preflight {
    /// Updates the finding `id` of `store` according to the `reproductions` of its programs.
    fn update_finding(&mut self, store: &mut Store, id: String, reproductions: Vec<Reproduction>) {
        let record = store.record(&id);
        let path = record.get_program_path();
        let all_pass =
            reproductions.iter().all(|reproduction| *reproduction == Reproduction::Passes);
        let failures = reproductions.into_iter().filter_map(|reproduction| match reproduction {
            Reproduction::Fails(finding) => Some(*finding),
            _ => None,
        });
        // The variants of one bug can fail in different ways, so one unchanged failure is enough.
        let (unchanged, changed): (Vec<_>, Vec<_>) =
            failures.partition(|finding| finding.kind().is_same_class(record.kind));
        if let Some(finding) = unchanged.into_iter().next() {
            if record.is_incomplete {
                self.incomplete_findings.push((id.clone(), finding));
            }
            if record.is_fixed {
                print_notice(format_args!("regressed: {}", path.display()));
                store.record_mut(&id).is_fixed = false;
                self.regressed_ids.insert(id);
            }
        } else if let Some(finding) = changed.into_iter().next() {
            store.record_mut(&id).is_fixed = false;
            self.new_findings.push(finding);
            self.changed_ids.insert(id);
        } else if all_pass && !record.is_fixed {
            print_notice(format_args!("fixed: {}", path.display()));
            store.record_mut(&id).is_fixed = true;
        }
    }
}

/// Returns the result of the program and of each variant of `record`, on each of its runtimes.
/// One result is `Inconclusive` if a pass would not show a fix.
fn replay_reproducers(
    checker: &mut Checker,
    record: &Record,
    options: &CheckOptions<'_>,
) -> anyhow::Result<Vec<Reproduction>> {
    let issue = &record.signature.issue;
    let runtimes = checker.select_runtimes(|info| issue.lists_runtime(info));
    let mut reproductions = Vec::new();
    let is_intermittent = issue.triggers.is_empty() && !record.is_reproducible;
    if is_intermittent || runtimes.iter().count() < issue.runtimes.len() {
        reproductions.push(Reproduction::Inconclusive);
    }
    for path in [record.get_program_path()].into_iter().chain(record.list_variant_paths()?) {
        let case = read_data_file(&path)?.case;
        for index in runtimes.iter() {
            let reproduction = reproduce(checker, index, &case, options);
            // Each further failure could cost a timeout, and would change nothing.
            if matches!(&reproduction, Reproduction::Fails(finding) if finding.kind().is_same_class(record.kind))
            {
                return Ok(vec![reproduction]);
            }
            reproductions.push(reproduction);
        }
    }
    Ok(reproductions)
}

/// Returns what the runtime `info` supports, and the forms that `known_issues` work around.
fn describe_runtime(info: &Info, known_issues: &KnownIssues) -> RuntimeHistory {
    let features: Features = info.dialects.iter().map(|&dialect| info.features(dialect)).collect();
    let issues =
        known_issues.issues.iter().filter(|issue| issue.affects(info) && issue.signature.is_none());
    let trigger_forms =
        issues.flat_map(|issue| &issue.triggers).flat_map(|trigger| &trigger.forms.0);
    let probes = info.rejected_probes.iter();
    RuntimeHistory {
        version: info.version.to_string(),
        supported: Form::all()
            .filter(|&form| features.has(form))
            .map(|form| form.to_string())
            .collect(),
        with_known_issue: trigger_forms.map(Form::to_string).collect(),
        architecture: info.architecture.as_deref().map(String::from),
        unsupported: Some(
            probes.map(|probe| (probe.name.clone(), probe.message.clone())).collect(),
        ),
        ..RuntimeHistory::default()
    }
}
