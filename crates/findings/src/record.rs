//! The contents of `finding.json`. The `rename` attributes give the keys of the stored format.

use crate::file::{parse_json, read_json};
use bpfdiff_oracle::MismatchKind;
use bpfdiff_triage::BugSignature;
use serde::{Deserialize, Serialize};
use std::{
    fs, io,
    path::{Path, PathBuf},
    str::FromStr,
};

/// The name of the file in a finding's directory that `bpfdiff run` replays.
pub const PROGRAM_FILE: &str = "program.data";
/// The name prefix of the other reproducers in a finding's directory.
pub(crate) const VARIANT_PREFIX: &str = "variant-";
pub(crate) const RECORD_FILE: &str = "finding.json";
pub(crate) const FINDINGS_DIRECTORY: &str = "findings";

/// The metadata of a stored finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The kind of the first mismatch.
    pub kind: MismatchKind,
    /// The runtimes that fail on the program.
    #[serde(rename = "blamed")]
    pub failing_runtimes: Vec<FailingRuntime>,
    /// The names of the engines that pass it.
    #[serde(rename = "cleared")]
    pub passing_runtimes: Vec<String>,
    /// The lines of the verdict.
    pub summary: Vec<String>,
    /// The number of instructions in the program.
    #[serde(rename = "instructions")]
    pub instruction_count: usize,
    /// The slot of the first wrong instruction, if it is known.
    #[serde(rename = "culprit")]
    pub first_wrong_slot: Option<u32>,
    /// The arguments with which `bpfdiff run` reproduces the finding.
    #[serde(rename = "options")]
    pub replay_options: Vec<String>,
    /// The number of programs that have exposed the bug.
    pub count: u64,
    /// The age of the campaign, in seconds, when the bug was found.
    pub found_after: f64,
    /// Every reproducer passed when the campaign last resumed.
    #[serde(rename = "fixed")]
    pub is_fixed: bool,
    /// The reduction was cut short, and the next campaign continues it.
    #[serde(rename = "incomplete", default)]
    pub is_incomplete: bool,
    /// The program failed again when it was found, so a later pass shows a fix.
    #[serde(rename = "reproducible", default)]
    pub is_reproducible: bool,
    /// What identifies the bug.
    #[serde(rename = "cause")]
    pub signature: BugSignature,
    /// The finding's directory, whose name is its id.
    #[serde(skip)]
    pub directory: PathBuf,
}

/// A runtime that fails on a stored finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailingRuntime {
    /// The runtime's name.
    pub runtime: String,
    /// The runtime's version.
    pub version: String,
    /// The runtime's own options for the program.
    pub settings: Option<String>,
}

impl FromStr for Record {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        parse_json(text)
    }
}

impl Record {
    /// Reads the record of the finding in `directory`.
    pub fn load(directory: &Path) -> anyhow::Result<Self> {
        Ok(Self { directory: directory.into(), ..read_json(&directory.join(RECORD_FILE))? })
    }

    /// Reads each finding of the campaign in `output_directory`, in the order of their ids.
    pub fn load_all(output_directory: &Path) -> io::Result<Vec<anyhow::Result<Self>>> {
        let mut directories = Vec::new();
        for entry in fs::read_dir(output_directory.join(FINDINGS_DIRECTORY))? {
            let path = entry?.path();
            if path.is_dir() && !get_file_name(&path).starts_with('.') {
                directories.push(path);
            }
        }
        directories.sort();
        Ok(directories.iter().map(|directory| Self::load(directory)).collect())
    }

    /// Returns the finding's id.
    pub fn id(&self) -> String {
        get_file_name(&self.directory)
    }

    /// Returns the path of the finding's program.
    pub fn get_program_path(&self) -> PathBuf {
        self.directory.join(PROGRAM_FILE)
    }

    /// Returns the paths of the finding's other reproducers, in the order of their names.
    pub fn list_variant_paths(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            if get_file_name(&path).starts_with(VARIANT_PREFIX)
                && path.extension().is_some_and(|extension| extension == "data")
            {
                paths.push(path);
            }
        }
        paths.sort();
        Ok(paths)
    }

    /// Returns the names of the failing runtimes.
    pub fn list_runtime_names(&self) -> Vec<&str> {
        self.failing_runtimes.iter().map(|failing| failing.runtime.as_str()).collect()
    }

    /// Returns the shell command that replays a copy of the program at `path`.
    pub fn format_replay_command(&self, path: &Path) -> String {
        let path = path.to_string_lossy();
        let path = if path.starts_with('-') { format!("./{path}") } else { path.into() };
        let argv = ["bpfdiff", "run", &path]
            .into_iter()
            .chain(self.replay_options.iter().map(String::as_str));
        shlex::Quoter::new().allow_nul(true).join(argv).expect("every character is allowed")
    }
}

fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Returns the file name of a finding's variant `number`.
pub(crate) fn format_variant_name(number: usize) -> String {
    format!("{VARIANT_PREFIX}{number}.data")
}
