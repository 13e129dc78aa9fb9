//! The contents of a finding's directory, before they are stored.

use crate::{
    export::{export_conformance_test, export_rust_test},
    record::{FailingRuntime, PROGRAM_FILE, Record, VARIANT_PREFIX, format_variant_name},
    selftest::export_selftest,
    templates::render_template,
};
use bpfdiff_model::Model;
use bpfdiff_oracle::{CheckOptions, Checker, create_data_file};
use bpfdiff_triage::Reduced;
use minijinja::{context, value::Serde};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// A finding that is ready to be stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bundle {
    /// The contents of `finding.json`.
    pub record: Record,
    /// The text of each other file, by file name.
    pub files: BTreeMap<String, String>,
}

impl Bundle {
    /// Creates the record, the programs, the bug report and the kernel selftest of `reduced`. `replay_options` are the
    /// arguments with which `bpfdiff run` reproduces it.
    pub fn new(reduced: &Reduced, replay_options: Vec<String>) -> Self {
        let finding = &reduced.finding;
        let failing_runtimes = finding.mismatches.iter().map(|mismatch| FailingRuntime {
            runtime: mismatch.runtime.clone(),
            version: mismatch.version.clone(),
            settings: mismatch.options.clone(),
        });
        let record = Record {
            kind: finding.kind(),
            failing_runtimes: failing_runtimes.collect(),
            passing_runtimes: reduced.passing_runtimes.clone(),
            summary: reduced
                .summary()
                .iter()
                .map(|line| line.replace(char::is_control, " "))
                .collect(),
            instruction_count: finding.case.code.instructions().count(),
            first_wrong_slot: reduced.first_divergence.as_ref().map(|divergence| divergence.slot.0),
            replay_options,
            count: 1,
            found_after: 0.0,
            is_fixed: false,
            is_incomplete: !reduced.is_complete,
            is_reproducible: reduced.failure_count > 0,
            signature: reduced.signature.clone(),
            directory: PathBuf::new(),
        };
        let values = context! {
                    id => &record.signature.issue.id,
                    kind => record.kind.to_string(),
                    summary => Serde(&record.summary),
                    passing_runtimes => Serde(&record.passing_runtimes),
                    program => finding.to_data_file().display(false).to_string(),
                    kernel_listing => finding.case.dialect().has_context_argument().then(|| finding.case.code.display_c_listing().to_string()),
        command => record.format_replay_command(Path::new(PROGRAM_FILE)),
                    version => env!("CARGO_PKG_VERSION"),
                };
        let mut files = BTreeMap::from([
            (PROGRAM_FILE.into(), reduced.to_string()),
            ("report.md".into(), render_template("bug-report.md", values)),
        ]);
        if let Some(source) = export_selftest(finding, &record.summary) {
            files.insert("selftest.c".into(), source);
        }

        for (case, number) in reduced.variants.iter().zip(1..) {
            let file = create_data_file(case, Model::default().run(case, &mut ()));
            files.insert(format_variant_name(number), file.display(false).to_string());
        }
        Self { record, files }
    }

    /// Iterates over the text of the program and of each variant.
    pub(crate) fn iter_reproducers(&self) -> impl Iterator<Item = &String> {
        let files = self.files.iter();
        files
            .filter(|(name, _)| *name == PROGRAM_FILE || name.starts_with(VARIANT_PREFIX))
            .map(|(_, text)| text)
    }

    /// Adds `test.rs` and `conformance.data`, if those formats can show the bug of `reduced`. The
    /// known issues in `options` must not include that bug.
    pub fn add_exports(
        &mut self,
        reduced: &Reduced,
        checker: &mut Checker,
        options: &CheckOptions<'_>,
    ) {
        let case = &reduced.finding.case;
        let names = reduced.finding.blamed();
        let indices: Vec<_> = names.iter().filter_map(|name| checker.find_runtime(name)).collect();
        if let Some(&index) = indices.first()
            && let Some(source) = export_rust_test(checker.executor(index).runtime(), case)
        {
            self.files.insert("test.rs".into(), source);
        }
        if let Some(file) = export_conformance_test(checker, &indices, case, options) {
            self.files
                .insert("conformance.data".into(), file.with_comments(&self.record.summary[..1]));
        }
    }
}
