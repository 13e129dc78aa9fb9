//! Distributes the runtimes and the runs of a campaign over its jobs.

use bpfdiff_executor::{Info, MODEL_NAME};

/// With `--runs`, an in-process job gets this many programs for each one of the dedicated job.
const IN_PROCESS_JOB_WEIGHT: u64 = 500;
/// File systems limit a name to 255 bytes.
const MAX_CORPUS_NAME_CHARS: usize = 200;

/// The work of one job, which passes from each worker to its replacement.
pub(super) struct JobAssignment {
    /// The runtime names, starting with the model's.
    runtime_names: Vec<String>,
    /// The number of programs left, if `--runs` is given.
    pub(super) remaining_runs: Option<u64>,
}

impl JobAssignment {
    /// Returns true if the job runs the runtime `name`.
    pub(super) fn includes_runtime(&self, name: &str) -> bool {
        self.runtime_names.iter().any(|included| included == name)
    }

    /// Returns the runtimes as a value of `--runtimes`.
    pub(super) fn format_runtime_list(&self) -> String {
        self.runtime_names.join(",")
    }

    /// Returns the name of the corpus directory. An input encodes the same program only for the
    /// same runtimes and the same value of `mutates_bytecode`.
    pub(super) fn format_corpus_name(&self, mutates_bytecode: bool) -> String {
        let sanitize =
            |name: &String| name.replace(|character: char| !character.is_ascii_alphanumeric(), "-");
        let mut parts: Vec<_> = self.runtime_names.iter().map(sanitize).collect();
        if mutates_bytecode {
            parts.push("bytecode".into());
        }
        parts.join("_").chars().take(MAX_CORPUS_NAME_CHARS).collect()
    }
}

/// Creates `job_count` jobs that share `runs`. If `runtimes` has both kinds, those that need a
/// dedicated worker get one additional job, so that the others never wait for them.
pub(super) fn assign_jobs(
    runtimes: &[Info],
    job_count: usize,
    runs: Option<u64>,
) -> Vec<JobAssignment> {
    let (dedicated, in_process): (Vec<_>, Vec<_>) =
        runtimes.iter().partition(|info| info.needs_dedicated_worker());
    let mut weighted_jobs = Vec::new();
    if !dedicated.is_empty() && !in_process.is_empty() {
        weighted_jobs.push((&dedicated, 1));
    }
    let main_runtimes = if in_process.is_empty() { &dedicated } else { &in_process };
    weighted_jobs.extend(vec![(main_runtimes, IN_PROCESS_JOB_WEIGHT); job_count]);

    let mut unassigned_weight: u64 = weighted_jobs.iter().map(|(_, weight)| weight).sum();
    let mut unassigned_runs = runs.unwrap_or(0);
    let mut jobs = Vec::new();
    for (infos, weight) in weighted_jobs {
        let run_count = (u128::from(unassigned_runs) * u128::from(weight))
            .div_ceil(unassigned_weight.into()) as u64;
        unassigned_runs -= run_count;
        unassigned_weight -= weight;
        let mut runtime_names = vec![MODEL_NAME.to_owned()];
        runtime_names.extend(infos.iter().map(|info| info.name.to_string()));
        jobs.push(JobAssignment { runtime_names, remaining_runs: runs.and(Some(run_count)) });
    }
    jobs
}
