//! The campaign's event loop: supervises the workers, and stores their findings.

use super::{
    arguments::Arguments,
    clock::Clock,
    collector::{Change, FindingCollector, PendingId},
    inconclusive::list_inconclusive_reasons,
    jobs::{JobAssignment, assign_jobs},
    orphans::{adopt_orphans, reap_orphans, wait_for_orphans},
    preflight::Preflight,
    progress::ProgressDisplay,
    protocol::{Message, WorkerConfig, create_bundle},
    rejections::merge_rejection,
    worker_process::{Event, WorkerProcess},
};
use crate::context::{GlobalOptions, Status};
use anyhow::{bail, ensure};
use bpfdiff_findings::{Sample, Store, UnrepairedRejection};
use bpfdiff_fuzzer::{RuntimeStats, Stats};
use bpfdiff_oracle::Finding;
use bpfdiff_testcase::Case;
use bpfdiff_triage::Reduced;
use nix::sys::signal::{SigSet, Signal};
use std::{
    collections::VecDeque,
    num::NonZero,
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::{Duration, Instant},
};

const TICK_INTERVAL: Duration = Duration::from_millis(250);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// A worker that sends no message for this long is killed. Its watchdog cannot detect a deadlock.
const WORKER_TIMEOUT: Duration = Duration::from_secs(900);
/// The time that a worker has to exit after a stop request, before it is killed.
const STOP_GRACE_PERIOD: Duration = Duration::from_secs(3);

struct Job {
    assignment: JobAssignment,
    worker: Option<WorkerProcess>,
    clock: Clock,
    /// The stored findings that the job has to reduce, oldest first.
    pending_findings: VecDeque<(PendingId, Finding)>,
}

pub(super) struct Campaign<'a> {
    arguments: &'a Arguments,
    options: &'a GlobalOptions,
    preflight: &'a Preflight,
    seeds: Vec<Case>,
    rng: fastrand::Rng,
    pub(super) findings: FindingCollector,
    display: ProgressDisplay,
    event_sender: Sender<Event>,
    event_receiver: Receiver<Event>,
    jobs: Vec<Job>,
    started_at: Instant,
    stop_requested_at: Option<Instant>,
    /// The counters at the end of the previous run in this output directory.
    initial_sample: Sample,
    /// The sum over the workers that have exited.
    exited_stats: Stats,
    exited_rejections: Vec<UnrepairedRejection>,
    pub(super) coverage: u64,
}

impl<'a> Campaign<'a> {
    pub(super) fn new(
        arguments: &'a Arguments,
        options: &'a GlobalOptions,
        store: Store,
        preflight: &'a Preflight,
        seeds: Vec<Case>,
        seed: u64,
    ) -> Self {
        let (event_sender, event_receiver) = mpsc::channel();
        let assignments =
            assign_jobs(&preflight.runtimes, arguments.jobs.get().into(), arguments.runs);
        let jobs = assignments.into_iter().map(|assignment| Job {
            assignment,
            worker: None,
            clock: Clock::new(arguments.time),
            pending_findings: VecDeque::new(),
        });
        let runtimes =
            preflight.runtimes.iter().map(|info| (info.name.to_string(), RuntimeStats::default()));
        let initial_sample = store.history.get_latest_sample();
        Self {
            arguments,
            options,
            preflight,
            seeds,
            // A resumed campaign with the same seed would otherwise repeat its programs.
            rng: fastrand::Rng::with_seed(seed ^ initial_sample.programs.rotate_left(32)),
            findings: FindingCollector::new(
                store,
                preflight.regressed_ids.clone(),
                arguments.max_findings.map_or(usize::MAX, NonZero::get),
            ),
            display: ProgressDisplay::new(arguments.time),
            event_sender,
            event_receiver,
            jobs: jobs.collect(),
            started_at: Instant::now(),
            stop_requested_at: None,
            initial_sample,
            exited_stats: Stats { runtimes: runtimes.collect(), ..Stats::default() },
            coverage: initial_sample.coverage,
            exited_rejections: Vec::new(),
        }
    }

    /// Runs until every job has reached its limit or a stop has been requested.
    pub(super) fn run(&mut self) -> anyhow::Result<()> {
        forward_interrupts(self.event_sender.clone())?;
        adopt_orphans()?;
        self.assign_preflight_findings()?;
        for job_index in 0..self.jobs.len() {
            self.start_worker(job_index)?;
        }
        let mut last_tick_at = self.started_at;
        let mut last_save_at = self.started_at;
        while self.iter_workers().next().is_some() {
            match self.event_receiver.recv_timeout(TICK_INTERVAL) {
                Ok(Event::Message(job_index, message)) => {
                    self.handle_message(job_index, message)?
                }
                Ok(Event::WorkerExited(job_index)) => self.replace_worker(job_index)?,
                Ok(Event::Interrupted) => self.request_stop(),
                Err(_) => {}
            }
            if last_tick_at.elapsed() >= TICK_INTERVAL {
                self.kill_unresponsive_workers(last_tick_at.elapsed());
                last_tick_at = Instant::now();
                let finding_count = self.findings.iter_open_records().count();
                self.display.update(
                    self.jobs.iter().map(|job| job.clock.get_elapsed()).max().unwrap_or_default(),
                    &self.collect_stats(),
                    self.coverage,
                    finding_count,
                );
            }
            if last_save_at.elapsed() >= SAVE_INTERVAL {
                last_save_at = Instant::now();
                reap_orphans(
                    &self.iter_workers().map(|worker| worker.get_process_id()).collect::<Vec<_>>(),
                );
                self.save()?;
            }
        }
        wait_for_orphans();
        self.display.clear();
        self.findings.store.history.inconclusive =
            list_inconclusive_reasons(&self.collect_stats(), self.options.fuzzer.bytecode);
        self.save()
    }

    /// Queues each failure of the preflight for the first job that has its runtime.
    fn assign_preflight_findings(&mut self) -> anyhow::Result<()> {
        let find_job = |jobs: &[Job], finding: &Finding| {
            let mut jobs = jobs.iter();
            jobs.position(|job| job.assignment.includes_runtime(&finding.mismatches[0].runtime))
                .expect("each runtime has a job")
        };
        for (id, finding) in &self.preflight.incomplete_findings {
            let job_index = find_job(&self.jobs, finding);
            self.display.print(&format!("continuing the reduction of {id}"));
            let pending = self.findings.resume_pending(id.clone());
            self.jobs[job_index].pending_findings.push_back((pending, finding.clone()));
        }
        for finding in &self.preflight.new_findings {
            self.store_unreduced(find_job(&self.jobs, finding), finding.clone())?;
        }
        Ok(())
    }

    /// Returns the sum over all workers of this run.
    pub(super) fn collect_stats(&self) -> Stats {
        let mut stats = self.exited_stats.clone();
        for worker in self.jobs.iter().flat_map(|job| &job.worker) {
            stats += &worker.progress.stats;
        }
        stats
    }

    fn iter_workers(&mut self) -> impl Iterator<Item = &mut WorkerProcess> {
        self.jobs.iter_mut().flat_map(|job| &mut job.worker)
    }

    /// Returns the wall-clock seconds over all runs in this output directory.
    fn get_total_seconds(&self) -> f64 {
        self.initial_sample.seconds + self.started_at.elapsed().as_secs_f64()
    }

    fn save(&mut self) -> anyhow::Result<()> {
        let stats = self.collect_stats();
        let mut rejections = self.exited_rejections.clone();
        for worker in self.jobs.iter().flat_map(|job| &job.worker) {
            for rejection in &worker.progress.unrepaired_rejections {
                merge_rejection(&mut rejections, rejection.clone());
            }
        }
        let seconds = self.get_total_seconds();
        let history = &mut self.findings.store.history;
        history.unrepaired_rejections = rejections;
        for (name, runtime) in &stats.runtimes {
            let stored = history.runtimes.entry(name.clone()).or_default();
            stored.compared = Some(runtime.compared);
            stored.skipped = runtime.skipped.into();
        }
        history.add_sample(Sample {
            seconds,
            programs: self.initial_sample.programs + stats.programs,
            checked_instructions: self.initial_sample.checked_instructions
                + stats.checked_instructions,
            coverage: self.coverage,
        });
        self.findings.store.save()
    }

    fn kill_unresponsive_workers(&mut self, time_since_last_tick: Duration) {
        // A suspended campaign has not been reading messages.
        let was_suspended = time_since_last_tick > WORKER_TIMEOUT / 10;
        let is_past_grace_period =
            self.stop_requested_at.is_some_and(|instant| instant.elapsed() > STOP_GRACE_PERIOD);
        let selection = &self.options.selection;
        let plugin_timeout = if selection.plugins.is_empty() && selection.servers.is_empty() {
            Duration::ZERO
        } else {
            selection.get_plugin_timeout()
        };
        for Job { worker, clock, .. } in &mut self.jobs {
            let Some(worker) = worker else { continue };
            if was_suspended {
                worker.last_message_at = Instant::now();
            } else if is_past_grace_period
                || clock.is_overdue(plugin_timeout)
                || worker.last_message_at.elapsed() > WORKER_TIMEOUT
            {
                worker.kill();
            }
        }
    }

    /// Starts a worker for job `job_index`, unless the job has no work or no time left.
    fn start_worker(&mut self, job_index: usize) -> anyhow::Result<()> {
        let Job { assignment, clock, pending_findings, .. } = &self.jobs[job_index];
        let now = Instant::now();
        let can_fuzz = !clock.has_expired(now) && assignment.remaining_runs != Some(0);
        let can_reduce = !pending_findings.is_empty()
            && clock.get_reduction_deadline().is_none_or(|deadline| now < deadline);
        if self.stop_requested_at.is_some() || !(can_fuzz || can_reduce) {
            while !self.jobs[job_index].pending_findings.is_empty() {
                self.abandon_reduction(job_index)?;
            }
            return Ok(());
        }
        let selection = self.options.selection.with_list(&assignment.format_runtime_list());
        let corpus_name = assignment.format_corpus_name(self.options.fuzzer.bytecode);
        let records = self
            .findings
            .iter_open_records()
            .filter(|record| !self.preflight.changed_ids.contains(&record.id()));
        let config = WorkerConfig {
            options: GlobalOptions { selection, ..self.options.clone() },
            known_issues: self.preflight.known_issues.clone(),
            signatures: records.map(|record| record.signature.clone()).collect(),
            seeds: self.seeds.clone(),
            corpus_directory: self.findings.store.create_corpus_directory(&corpus_name)?,
            libfuzzer_seed: NonZero::<u32>::MIN.saturating_add(self.rng.u32(..)),
            clock: clock.to_state(),
            run_limit: assignment.remaining_runs,
            count_patterns: self.arguments.count_patterns,
            pending_findings: pending_findings.iter().map(|(_, finding)| finding.clone()).collect(),
        };
        self.jobs[job_index].worker =
            Some(WorkerProcess::start(&config, job_index, self.event_sender.clone())?);
        Ok(())
    }

    fn handle_message(&mut self, job_index: usize, message: Message) -> anyhow::Result<()> {
        let job = &mut self.jobs[job_index];
        let worker = job.worker.as_mut().expect("`WorkerExited` follows a worker's messages");
        worker.last_message_at = Instant::now();
        let mut take_pending =
            || job.pending_findings.pop_front().expect("a worker reduces only pending findings").0;
        let change = match message {
            Message::Progress(progress) => {
                self.coverage = self.coverage.max(progress.coverage);
                for (name, counts) in &progress.checked_forms {
                    let history =
                        self.findings.store.history.runtimes.entry(name.clone()).or_default();
                    history.add_checked_forms(counts, worker.progress.checked_forms.get(name));
                }
                worker.progress = progress;
                Change::None
            }
            Message::Started => {
                job.clock.start();
                Change::None
            }
            Message::Found(finding) => return self.store_unreduced(job_index, *finding),
            Message::Reduced(bundle) => self.findings.add_reduced(take_pending(), *bundle)?,
            Message::Duplicate(signature) => {
                self.findings.add_duplicate(Some(take_pending()), &signature)?
            }
            Message::Repeat(signature) => self.findings.add_duplicate(None, &signature)?,
        };
        self.announce_change(job_index, change);
        Ok(())
    }

    /// Stores `finding`, and queues it for reduction by job `job_index`.
    fn store_unreduced(&mut self, job_index: usize, finding: Finding) -> anyhow::Result<()> {
        let mut bundle = create_bundle(&Reduced::from_unreduced(finding.clone()), self.options);
        bundle.record.found_after = self.get_total_seconds();
        let pending = self.findings.add_pending(bundle)?;
        self.jobs[job_index].pending_findings.push_back((pending, finding));
        Ok(())
    }

    /// Leaves the oldest pending finding of job `job_index` for the next campaign to reduce.
    fn abandon_reduction(&mut self, job_index: usize) -> anyhow::Result<()> {
        if let Some((pending, _)) = self.jobs[job_index].pending_findings.pop_front() {
            let change = self.findings.keep_unreduced(pending)?;
            self.announce_change(job_index, change);
        }
        Ok(())
    }

    /// Prints a new bug, and sends a changed signature to the workers of all jobs but `source_job_index`.
    fn announce_change(&mut self, source_job_index: usize, change: Change) {
        let (Change::NewBug(id) | Change::Signature(id)) = &change else { return };
        let record = self.findings.store.record(id);
        if let Change::NewBug(_) = change {
            self.display.print(&format!(
                "finding: {}\n  {}",
                record.get_program_path().display(),
                record.summary.join("\n  ")
            ));
        }
        for (job_index, job) in self.jobs.iter_mut().enumerate() {
            if job_index != source_job_index
                && let Some(worker) = &mut job.worker
            {
                worker.send_signature(&record.signature);
            }
        }
        if self.findings.is_full() {
            self.request_stop();
        }
    }

    /// Reaps the worker of `job_index`, and starts the next. A worker exits at its limits, and after
    /// a signal or a timeout in a runtime.
    fn replace_worker(&mut self, job_index: usize) -> anyhow::Result<()> {
        let job = &mut self.jobs[job_index];
        let mut worker = job.worker.take().expect("each worker exits once");
        let (status, stderr) = worker.wait()?;
        let program_count = worker.progress.stats.programs;
        self.exited_stats += &worker.progress.stats;
        for rejection in worker.progress.unrepaired_rejections {
            merge_rejection(&mut self.exited_rejections, rejection);
        }
        job.assignment.remaining_runs =
            job.assignment.remaining_runs.map(|runs| runs.saturating_sub(program_count));
        let was_stopped = self.stop_requested_at.is_some() || job.clock.is_overdue(Duration::ZERO);
        if !status.success() && !was_stopped {
            let has_done_work = program_count > 0 || !job.pending_findings.is_empty();
            // The reduction may be what ended the worker, so the next one does not repeat it.
            self.abandon_reduction(job_index)?;
            ensure!(
                status.code() != Some(Status::Error as i32),
                "worker {job_index} failed:\n{stderr}"
            );
            // A runtime that has failed before may have overwritten any of the worker's memory.
            if !has_done_work || self.findings.store.records().is_empty() {
                bail!(
                    "worker {job_index} exited with {status} outside any runtime, which is a bug in bpfdiff. stderr:\n{stderr}"
                );
            }
            self.display.print(&format!(
                "worker {job_index} exited with {status}; restarting. stderr:\n{stderr}"
            ));
        }
        self.start_worker(job_index)
    }

    fn request_stop(&mut self) {
        self.stop_requested_at.get_or_insert_with(Instant::now);
        for worker in self.iter_workers() {
            worker.request_stop();
        }
    }
}

/// Converts SIGINT and SIGTERM into events, so that an interrupted campaign still prints its summary.
fn forward_interrupts(events: Sender<Event>) -> nix::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    thread::spawn(
        move || while signals.wait().is_ok() && events.send(Event::Interrupted).is_ok() {},
    );
    Ok(())
}
