//! Runs commands on faulty plugins, and oracles on faulty runtimes.

use crate::{
    faulty::{Fault, FaultyRuntime, install_plugin},
    support::{Output, run_bpfdiff, run_bpfdiff_with_limits},
};
use bpfdiff::{DataFile, Finding, KnownIssues, Oracle, Runtime, Verdict};
use bpfdiff_findings::Record;
use std::{fs, path::Path};
use tempfile::{TempDir, tempdir};

/// The option that selects the plugin of [`TestDirectory::new`].
pub const PLUGIN_OPTION: &str = "--plugin p=./p.plugin";
/// Every startup probe has fewer slots than this, and nearly every generated program has more.
pub const PROBE_SLOT_LIMIT: usize = 40;
/// The maximum number of instructions in a reduced program.
const MAX_REDUCED_INSTRUCTIONS: usize = 10;

/// A temporary working directory with the plugin `p`.
pub struct TestDirectory(TempDir);

impl TestDirectory {
    pub fn new(faults: &[Fault]) -> Self {
        let directory = Self(tempdir().unwrap());
        directory.set_faults(faults);
        directory
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn set_faults(&self, faults: &[Fault]) {
        install_plugin(self.path(), "p", faults);
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path().join(name), content).unwrap();
    }

    /// Runs `bpfdiff ARGUMENTS --json`.
    pub fn run_command(&self, arguments: &str) -> Output {
        run_bpfdiff(self.path(), arguments)
    }

    /// Runs `bpfdiff ARGUMENTS --json` on the plugin.
    pub fn run_on_plugin(&self, arguments: &str) -> Output {
        self.run_command(&format!("{arguments} {PLUGIN_OPTION}"))
    }

    /// Runs `bpfdiff ARGUMENTS`, and returns its stdout and stderr.
    pub fn capture_text(&self, arguments: &str) -> String {
        run_bpfdiff_with_limits(self.path(), "exec >&2", arguments).stderr
    }

    /// Runs or resumes a campaign on the plugin, and asserts that each offered program was either
    /// compared or counted under a reason.
    #[track_caller]
    pub fn run_campaign(&self, arguments: &str) -> Output {
        let output = self.run_on_plugin(&format!("fuzz --seed 1 {arguments}"));
        let Some(skipped) = output.json["runtimes"]["p"]["skipped"].as_object() else {
            panic!("no `skipped` in {}; stderr:\n{}", output.json, output.stderr)
        };
        let skipped_count: u64 = skipped.values().map(|count| count.as_u64().unwrap()).sum();
        assert_eq!(
            output.get_runtime_count("p", "offered"),
            output.get_runtime_count("p", "compared") + skipped_count,
            "{}",
            output.json
        );
        output
    }

    /// Returns the campaign's findings that are not fixed.
    pub fn load_open_findings(&self) -> Vec<Record> {
        let records = Record::load_all(&self.path().join("bpfdiff-out")).unwrap();
        records.into_iter().map(Result::unwrap).filter(|record| !record.is_fixed).collect()
    }

    /// Asserts that the campaign has exactly one open finding, and returns it.
    #[track_caller]
    pub fn load_only_finding(&self) -> Record {
        let mut records = self.load_open_findings();
        assert_eq!(records.len(), 1, "{:#?}", describe_findings(&records));
        records.remove(0)
    }

    /// Writes and returns the campaign's HTML report.
    pub fn create_report(&self) -> String {
        self.run_command("report bpfdiff-out");
        fs::read_to_string(self.path().join("bpfdiff-out/report.html")).unwrap()
    }
}

/// Returns the id and the summary of each of `records`, for assertion messages.
pub fn describe_findings(records: &[Record]) -> Vec<(String, &[String])> {
    records.iter().map(|record| (record.id(), &record.summary[..])).collect()
}

/// Returns the name of the form of each instruction in the `.data` file at `path`.
pub fn read_form_names(path: &Path) -> Vec<String> {
    let file: DataFile = fs::read_to_string(path).unwrap().parse().unwrap();
    file.case.code.insns().iter().map(|insn| insn.form.to_string()).collect()
}

#[track_caller]
pub fn assert_reduced(record: &Record) {
    let program = fs::read_to_string(record.get_program_path()).unwrap();
    assert!(!record.is_incomplete, "{program:.2000}");
    assert!(record.instruction_count <= MAX_REDUCED_INSTRUCTIONS, "{program:.2000}");
}

pub fn create_oracle<const COUNT: usize>(runtimes: [FaultyRuntime; COUNT]) -> Oracle {
    let runtimes = runtimes.map(|runtime| Box::new(runtime) as Box<dyn Runtime>);
    Oracle::new(runtimes.into(), &KnownIssues::default())
}

/// Checks the `.data` file `text`.
pub fn check_text(oracle: &mut Oracle, text: &str) -> Verdict {
    oracle.check_file(&text.parse().unwrap())
}

#[track_caller]
pub fn expect_finding(verdict: Verdict) -> Finding {
    let Verdict::Diverge(finding) = verdict else {
        panic!("expected a divergence, got {verdict:?}")
    };
    *finding
}
