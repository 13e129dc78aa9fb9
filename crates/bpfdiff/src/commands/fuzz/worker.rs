//! A worker process: runs libFuzzer on the runtimes in process, and triages each finding through
//! their fork servers.

use super::{
    clock::Clock,
    protocol::{Message, Progress, WorkerConfig, create_bundle, receive_messages, send_message},
    rejections::RejectionLog,
};
use crate::context::{GlobalOptions, Status};
use anyhow::Context;
use bpfdiff_executor::{Isolation, guard::get_recovered_crash_count};
use bpfdiff_fuzzer::{
    Config, Feedback, Fuzzer, PatternCoverage, Stats,
    driver::{InputOrigin, run_libfuzzer},
};
use bpfdiff_oracle::{CheckOptions, Finding, Verdict};
use bpfdiff_triage::{BugSignature, Triage, TriageResult};
use nix::sys::signal::{SigSet, Signal};
use std::{
    io,
    ops::ControlFlow,
    sync::mpsc::{self, Receiver, TryRecvError},
    thread,
    time::{Duration, Instant},
};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

bpfdiff_fuzzer::link_driver!();

struct Worker {
    fuzzer: Fuzzer,
    triage: Triage,
    feedback: Feedback,
    patterns: Option<PatternCoverage>,
    options: GlobalOptions,
    /// Disconnects when the campaign closes stdin.
    signature_receiver: Receiver<BugSignature>,
    remaining_runs: u64,
    clock: Clock,
    rejections: RejectionLog,
    last_progress_at: Instant,
}

pub(crate) fn execute() -> anyhow::Result<Status> {
    // A terminal sends Ctrl-C to the workers too, but only the campaign handles it.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    let config: WorkerConfig =
        receive_messages(io::stdin().lock()).next().context("no worker configuration on stdin")?;
    let clock = Clock::from_state(config.clock);
    let options = config.options;
    let mut triage = Triage::new(config.known_issues);
    for signature in config.signatures {
        triage.add_signature(signature);
    }
    let fuzzer_config =
        Config { seeds: config.seeds, ..options.fuzzer.to_config(Isolation::InProcess) };
    let mut fuzzer =
        Fuzzer::new(options.selection.start()?, &triage.collect_issues(), fuzzer_config);
    // At this point the process has one thread, and has run no program.
    fuzzer.checker.start_fork_servers();

    let mut worker = Worker {
        fuzzer,
        triage,
        feedback: Feedback::new(!options.fuzzer.no_feedback),
        patterns: config.count_patterns.then(PatternCoverage::default),
        options,
        signature_receiver: spawn_signature_reader(),
        remaining_runs: config.run_limit.unwrap_or(u64::MAX),
        clock,
        rejections: RejectionLog::default(),
        last_progress_at: Instant::now(),
    };
    for finding in config.pending_findings {
        worker.reduce_finding(finding)?;
    }
    run_libfuzzer(config.libfuzzer_seed, Some(&config.corpus_directory), move |bytes, origin| {
        // Sending fails only if the campaign has exited.
        worker.handle_input(bytes, origin).unwrap_or(ControlFlow::Break(()))
    })
}

fn spawn_signature_reader() -> Receiver<BugSignature> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        for signature in receive_messages(io::stdin().lock()) {
            if sender.send(signature).is_err() {
                break;
            }
        }
    });
    receiver
}

impl Worker {
    fn handle_input(&mut self, bytes: &[u8], origin: InputOrigin) -> io::Result<ControlFlow<()>> {
        let is_campaign_running = self.receive_signatures();
        if origin == InputOrigin::Corpus {
            self.feedback.replay_corpus_entry(&mut self.fuzzer, bytes);
        } else if is_campaign_running {
            if self.clock.start() {
                send(&Message::Started)?;
            }
            self.check_input(bytes)?;
        }
        let now = Instant::now();
        let should_continue = is_campaign_running
            && self.remaining_runs > 0
            && !self.clock.has_expired(now)
            && !may_be_corrupt();
        if !should_continue || now >= self.last_progress_at + PROGRESS_INTERVAL {
            self.send_progress()?;
        }
        Ok(if should_continue { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    fn check_input(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.remaining_runs -= 1;
        match (self.feedback.check_input(&mut self.fuzzer, bytes), &mut self.patterns) {
            (Verdict::Diverge(finding), _) => self.handle_finding(*finding)?,
            (Verdict::Agree, Some(patterns)) => {
                patterns.record_case(&self.fuzzer.last_program().case)
            }
            _ => {}
        }
        if !self.options.fuzzer.bytecode && !self.options.fuzzer.no_repair && !may_be_corrupt() {
            self.rejections.record_last_input(&mut self.fuzzer, || self.clock.get_elapsed());
        }
        Ok(())
    }

    /// Adds the bugs that other workers have found. Returns false once the campaign has stopped.
    fn receive_signatures(&mut self) -> bool {
        loop {
            match self.signature_receiver.try_recv() {
                Ok(signature) => {
                    self.triage.add_signature(signature);
                    self.fuzzer.set_known_issues(&self.triage.collect_issues());
                }
                Err(error) => return error == TryRecvError::Empty,
            }
        }
    }

    fn handle_finding(&mut self, finding: Finding) -> io::Result<()> {
        if let Some(signature) = self.triage.find_repeat(&finding) {
            return send(&Message::Repeat(Box::new(signature.clone())));
        }
        self.send_progress()?;
        send(&Message::Found(Box::new(finding.clone())))?;
        // This worker then exits, and its replacement reduces the finding.
        if may_be_corrupt() {
            return Ok(());
        }
        self.reduce_finding(finding)
    }

    fn reduce_finding(&mut self, finding: Finding) -> io::Result<()> {
        let checker = &mut self.fuzzer.checker;
        let deadline = self.clock.get_reduction_deadline();
        let message =
            match self.triage.deduplicate(checker, finding, Isolation::ForkServer, deadline) {
                TriageResult::Duplicate(signature) => Message::Duplicate(signature),
                TriageResult::Variant(reduced) => {
                    Message::Reduced(Box::new(create_bundle(&reduced, &self.options)))
                }
                TriageResult::New(reduced) => {
                    let mut bundle = create_bundle(&reduced, &self.options);
                    let known_issues = checker.create_matcher(self.triage.known_issues());
                    let options = CheckOptions {
                        deadline,
                        is_candidate: true,
                        ..CheckOptions::new(&known_issues, Isolation::ForkServer)
                    };
                    bundle.add_exports(&reduced, checker, &options);
                    Message::Reduced(Box::new(bundle))
                }
            };
        self.fuzzer.set_known_issues(&self.triage.collect_issues());
        send(&message)
    }

    fn send_progress(&mut self) -> io::Result<()> {
        self.last_progress_at = Instant::now();
        let shapes = self.patterns.as_ref().map_or_default(PatternCoverage::collect_counts);
        let checked_forms = self.fuzzer.checker.infos().enumerate().map(|(index, info)| {
            let forms = self
                .fuzzer
                .iter_checked_forms(index)
                .map(|(form, count)| (form.to_string(), count));
            (info.name.to_string(), forms.collect())
        });
        send(&Message::Progress(Progress {
            stats: Stats { shapes, ..self.fuzzer.stats() },
            coverage: self.feedback.count_coverage(),
            checked_forms: checked_forms.collect(),
            unrepaired_rejections: self.rejections.groups.clone(),
        }))
    }
}

/// Returns true if a signal or a timeout has interrupted a runtime in this process.
fn may_be_corrupt() -> bool {
    get_recovered_crash_count() > 0
}

fn send(message: &Message) -> io::Result<()> {
    send_message(io::stdout(), message)
}
