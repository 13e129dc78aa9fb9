//! The contents of `campaign.json`: a campaign's progress over all of its runs.

use crate::file::read_json;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

pub(crate) const HISTORY_FILE: &str = "campaign.json";
/// When there are more samples, every second one is dropped.
const MAX_SAMPLES: usize = 512;

/// The progress of a campaign.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// What has been tested on each runtime, by runtime name.
    pub runtimes: BTreeMap<String, RuntimeHistory>,
    /// The cumulative counters, oldest first.
    pub samples: Vec<Sample>,
    /// The reasons why the last run was inconclusive.
    #[serde(default)]
    pub inconclusive: Vec<String>,
    /// The rejections of safe programs in the last run that repair could not fix.
    #[serde(default)]
    pub unrepaired_rejections: Vec<UnrepairedRejection>,
}

/// The rejections by one analysing verifier that have the same message, apart from its numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnrepairedRejection {
    /// The runtime's name.
    pub runtime: String,
    /// The message, with `N` in place of each number.
    pub message: String,
    /// The number of rejected programs.
    pub count: u64,
    /// The text of a `.data` file with a reduced program, or `None` if there was no time for one.
    pub program: Option<String>,
}

/// What a campaign has tested on one runtime. The sets hold form names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RuntimeHistory {
    /// The runtime's version.
    pub version: String,
    /// The forms that the runtime supports.
    pub supported: BTreeSet<String>,
    /// The forms in the triggers of its known issues.
    pub with_known_issue: BTreeSet<String>,
    /// The forms that it has executed in a passing program.
    pub checked: BTreeSet<String>,
    /// The number of such programs for each form. Release 0.1.0 did not record it.
    #[serde(default)]
    pub checked_counts: BTreeMap<String, u64>,
    /// The runtime's architecture, if it can differ from the host's.
    #[serde(default)]
    pub architecture: Option<String>,
    /// The runtime's message for each capability whose probe it rejects. `None` if the run did not
    /// record them.
    #[serde(default)]
    pub unsupported: Option<BTreeMap<String, String>>,
    /// The number of programs that it was compared on in the last run.
    #[serde(default)]
    pub compared: Option<u64>,
    /// The number of other programs in the last run, by the reason why they were not compared.
    #[serde(default)]
    pub skipped: BTreeMap<String, u64>,
}

impl RuntimeHistory {
    /// Adds a worker's `counts` of programs for each form, of which it has reported `previous` before.
    pub fn add_checked_forms(
        &mut self,
        counts: &BTreeMap<String, u64>,
        previous: Option<&BTreeMap<String, u64>>,
    ) {
        for (form, count) in counts {
            let previous_count = previous.and_then(|previous| previous.get(form)).unwrap_or(&0);
            *self.checked_counts.entry(form.clone()).or_default() += count - previous_count;
            self.checked.insert(form.clone());
        }
    }
}

/// The cumulative counters of a campaign at one time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// The wall-clock seconds over all runs.
    pub seconds: f64,
    /// The number of programs.
    pub programs: u64,
    /// The number of checked instructions.
    pub checked_instructions: u64,
    /// The number of feedback counters that have been set.
    pub coverage: u64,
}

impl History {
    /// Reads the history in `output_directory`, or returns an empty one if there is none.
    pub fn load(output_directory: &Path) -> anyhow::Result<Self> {
        let path = output_directory.join(HISTORY_FILE);
        if path.exists() { read_json(&path) } else { Ok(Self::default()) }
    }

    /// Returns the newest sample, or zeros if there is none.
    pub fn get_latest_sample(&self) -> Sample {
        self.samples.last().copied().unwrap_or_default()
    }

    /// Appends `sample`, and thins the list so that it stays bounded and about evenly spaced.
    pub fn add_sample(&mut self, sample: Sample) {
        if let [.., earlier, _] = self.samples[..]
            && sample.seconds - earlier.seconds < 2.0 * sample.seconds / MAX_SAMPLES as f64
        {
            self.samples.pop();
        }
        self.samples.push(sample);
        if self.samples.len() > MAX_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
        }
    }
}
