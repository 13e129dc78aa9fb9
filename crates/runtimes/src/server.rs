//! The client of the persistent protocol: the adapter for a `--server`, and for the process of a library.

use crate::{
    diagnostics::summarize_output,
    external::{find_crash, needs_run},
    probe::{PROBE_REQUEST, build_startup_probe, probe_capabilities},
    profile::{Profile, find_fault},
    sanitizer::parse_sanitizer_report,
    symbolizer::Symbolizer,
    wall_timeout::WallTimeout,
};
use anyhow::{Context, bail, ensure};
use bpfdiff_executor::{
    Coverage, Crash, Ending, Info, Observation, Outcome, PersistentProcess, Request, Runtime,
    Stage, delegate_to_execute, exit_with_error,
};
use bpfdiff_host::protocol::{self, Bytes, Reply, VERSION, Word};
use bpfdiff_isa::{Diagnostic, Features, Slot};
use bpfdiff_model::helpers::{Helper, HelperCall};
use bpfdiff_testcase::{Case, Exposure};
use std::{
    io,
    process::Command,
    time::{Duration, Instant},
};

/// The time that the library host has to start.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);

/// What differs between the kinds of library.
#[derive(Clone, Copy)]
pub(crate) struct Interface {
    /// Whether the library can load a program without running it.
    pub(crate) has_stages: bool,
    /// Whether all helpers are the host's, even if the runtime lacks some of them.
    pub(crate) records_calls: bool,
    pub(crate) parse_error: fn(&str) -> Diagnostic,
    /// Adapts the request for a case, or returns the message with which the adapter refuses it.
    pub(crate) prepare_request: fn(&Case, &mut protocol::Request) -> Result<(), String>,
}

impl Interface {
    pub(crate) const GENERIC: Self = Self {
        has_stages: false,
        records_calls: false,
        parse_error: |message| Diagnostic::plain(summarize_output(message)),
        prepare_request: |_, _| Ok(()),
    };
}

/// The program at the other end.
pub(crate) enum Peer {
    /// The user's own server.
    Server(WallTimeout),
    /// bpfdiff's server for libraries, which enforces this multiple of each request's CPU timeout.
    LibraryHost { timeout_factor: u32 },
}

/// How to start and to talk to one engine.
pub(crate) struct ServerConfig {
    pub(crate) create_command: Box<dyn Fn() -> Command>,
    pub(crate) peer: Peer,
    pub(crate) interface: Interface,
}

pub(crate) struct Server {
    info: Info,
    config: ServerConfig,
    profile: Profile,
    /// `None` after a crash or a timeout, until the next request.
    process: Option<PersistentProcess>,
    /// The process has loaded a malformed program, which may have corrupted its memory.
    is_suspect: bool,
    cpu_time: Duration,
    /// Empty until the runtime reports an edge.
    coverage: Coverage,
    symbolizer: Symbolizer,
    // The last returned observation borrows these.
    last_reply: Reply,
    helper_calls: Vec<HelperCall>,
    last_log: String,
}

impl Server {
    /// Starts the engine that `info` describes, and probes it. Its first line declares a profile, which
    /// `profile` overrides.
    pub(crate) fn start(
        mut info: Info,
        config: ServerConfig,
        profile: &Profile,
    ) -> anyhow::Result<Self> {
        let (process, own_profile) =
            start_process(&config).with_context(|| format!("cannot start `{}`", info.name))?;
        let profile = own_profile.merge(profile);
        profile.apply(&mut info);
        let probe = build_startup_probe(info.dialects[0]);
        let mut server = Self {
            // Each probe can see all state, and then determines the exposure.
            info: Info { exposure: Some(Exposure::Stack), ..info },
            config,
            profile: profile.clone(),
            process: Some(process),
            is_suspect: false,
            cpu_time: Duration::ZERO,
            coverage: Coverage::default(),
            symbolizer: Symbolizer::default(),
            last_reply: Reply::default(),
            helper_calls: Vec::new(),
            last_log: String::new(),
        };
        let is_library = matches!(server.config.peer, Peer::LibraryHost { .. });
        let failure = match server.execute(&probe, PROBE_REQUEST) {
            Outcome::Completed(Observation { ending: Ending::Returned(_), .. }) => None,
            // Fuzzing reports a library's crash as a finding. A server may just misread the protocol.
            Outcome::Crashed(_) if is_library => None,
            outcome => Some(outcome.to_string()),
        };
        if let Some(failure) = failure {
            bail!("`{}` failed its startup probe: it {failure}", server.info.name);
        }
        server.info = probe_capabilities(&mut server, &profile);
        Ok(server)
    }

    fn build_request(&self, case: &Case, request: Request) -> protocol::Request {
        let options = self.profile.select_options(case.settings.tuning);
        protocol::Request {
            stage: match request.stage {
                Stage::Verify | Stage::Analyse if self.config.interface.has_stages => {
                    protocol::Stage::Verify
                }
                Stage::Compile if self.config.interface.has_stages => protocol::Stage::Compile,
                _ => protocol::Stage::Run,
            },
            code: Bytes(case.code.bytes().into()),
            memory: Bytes(case.memory.clone()),
            dialect: case.dialect().name().into(),
            frame_size: case.settings.frame_size,
            max_frames: case.settings.max_frames,
            frame_gaps: case.settings.frame_gaps,
            budget: case.settings.budget,
            options: options.map(|(name, value, _)| (name.into(), value.into())).collect(),
            timeout_milliseconds: request.timeout.as_millis() as u64,
        }
    }

    /// Sends `message`, and stores the reply. After any other outcome, the process has ended.
    fn exchange(
        &mut self,
        message: &protocol::Request,
        timeout: Duration,
    ) -> Result<(), Outcome<'static>> {
        let mut process = self.process.take().unwrap_or_else(|| {
            start_process(&self.config)
                .unwrap_or_else(|error| {
                    exit_with_error(&format_args!("cannot restart `{}`: {error:#}", self.info.name))
                })
                .0
        });
        let mut line = serde_json::to_vec(message).expect("all map keys are strings");
        line.push(b'\n');
        let read_cpu_time = |process: &PersistentProcess| {
            matches!(self.config.peer, Peer::Server(_))
                .then(|| process.get_cpu_time())
                .flatten()
                .unwrap_or_default()
        };
        let initial_cpu_time = read_cpu_time(&process);
        let response = process.exchange_lines(&line, timeout);
        let own_cpu_time = read_cpu_time(&process).saturating_sub(initial_cpu_time);
        let status = match &response {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                let _ = process.kill();
                None
            }
            Err(_) => process.stop().ok(),
            Ok(_) => None,
        };
        self.last_log = self.symbolizer.symbolize_log(process.read_log().unwrap_or_default());
        let line = match (response, status) {
            (Ok(line), _) => line,
            (Err(_), None) => return Err(Outcome::TIMED_OUT),
            (Err(_), Some(status)) => {
                let describe_exit = || {
                    Crash::Panic(format!(
                        "the server ended with {status}: {}",
                        summarize_output(&self.last_log)
                    ))
                };
                return Err(Outcome::Crashed(
                    find_crash(status, &self.last_log).unwrap_or_else(describe_exit),
                ));
            }
        };
        self.last_reply = serde_json::from_slice(&line).map_err(|error| {
            let message = format!(
                "invalid reply `{}`: {error}",
                summarize_output(&String::from_utf8_lossy(&line))
            );
            Outcome::Completed(Observation::of(Ending::Error(message)))
        })?;
        self.cpu_time += self.last_reply.microseconds.map_or(own_cpu_time, Duration::from_micros);
        self.process = Some(process);
        Ok(())
    }

    /// Replaces the worker of a library's host. If a worker has ended between two requests, the reply about
    /// its end has no request, and each later reply would be one behind. The host is then restarted.
    fn reset_worker(&mut self) {
        let reset = protocol::Request { stage: protocol::Stage::Reset, ..Default::default() };
        if self.process.is_some()
            && self.exchange(&reset, STARTUP_TIMEOUT).is_ok()
            && self.last_reply.exit_status != Some(0)
        {
            self.process = None;
        }
        self.last_reply = Reply::default();
    }

    /// Keeps the coverage of the last reply until it is collected.
    fn record_coverage(&mut self) {
        let Coverage { edge_counters, constants } = &mut self.coverage;
        for &edge in &self.last_reply.edges {
            edge_counters.resize(1 << u16::BITS, 0);
            edge_counters[usize::from(edge)] = 1;
        }
        // Only the last run's constants are kept, because nothing collects them during a reduction.
        *constants = self.last_reply.constants.iter().map(|constant| constant.0).collect();
    }

    /// Returns the crash that the last reply or its log reports.
    fn find_reported_crash(&mut self) -> Option<Crash> {
        if let Some(crash) = parse_sanitizer_report(&self.last_log) {
            // A sanitizer that lets a server continue reports each location only once.
            self.process.take_if(|_| self.last_reply.exit_status.is_none());
            return Some(crash);
        }
        let Reply { signal, exit_status, .. } = self.last_reply;
        signal
            .map(Crash::Signal)
            .or(exit_status.map(|_| Crash::Panic("the runtime called exit".into())))
    }

    /// Converts the last reply, which is no crash, for a request for `stage`.
    fn convert_reply(&mut self, stage: Stage) -> Outcome<'_> {
        let reply = &self.last_reply;
        let slot = reply.slot.map(Slot);
        let ending = match reply {
            Reply { timed_out: true, .. } => return Outcome::TIMED_OUT,
            Reply { error: Some(message), .. } => {
                let diagnostic = (self.config.interface.parse_error)(message);
                return Outcome::Rejected(Diagnostic {
                    slot: slot.or(diagnostic.slot),
                    ..diagnostic
                });
            }
            _ if stage != Stage::Run => return Outcome::Accepted,
            Reply { run_error: Some(message), .. } => Ending::Error(summarize_output(message)),
            Reply { fault: Some(name), .. } => find_fault(name).map_or_else(
                || Ending::Error(format!("unknown fault {name:?}")),
                |fault| Ending::Fault(fault, slot),
            ),
            Reply { result: Some(Word(result)), .. } => Ending::Returned(*result),
            _ => Ending::Error("the reply has no `result`, `error` or `fault`".into()),
        };
        let convert_call = |&[Word(id), ref arguments @ ..]: &[Word; 6]| {
            Some(HelperCall::new(Helper::from_id(id)?, arguments.map(|word| word.0)))
        };
        self.helper_calls = reply.helper_calls.iter().flatten().filter_map(convert_call).collect();
        let records_calls = self.config.interface.records_calls
            || !self.info.lacks.contains(Features::PROBE_HELPERS);
        let get_exposed = |exposure, bytes| {
            Option::as_ref(bytes)
                .filter(|_| self.info.exposure >= Some(exposure))
                .map(|bytes: &Bytes| &bytes.0[..])
        };
        Outcome::Completed(Observation {
            memory: get_exposed(Exposure::Memory, &reply.memory),
            stack: get_exposed(Exposure::Stack, &reply.stack),
            helper_calls: (records_calls && reply.helper_calls.is_some())
                .then_some(&self.helper_calls),
            steps: reply.steps,
            ..Observation::of(ending)
        })
    }
}

/// Starts the process of `config`, and returns it with the profile in its first line.
fn start_process(config: &ServerConfig) -> anyhow::Result<(PersistentProcess, Profile)> {
    let command = (config.create_command)();
    let program = command.get_program().to_owned();
    let mut process = PersistentProcess::start(command)
        .with_context(|| format!("cannot run `{}`", program.display()))?;
    let timeout = match &config.peer {
        Peer::Server(timeout) => timeout.limit,
        Peer::LibraryHost { .. } => STARTUP_TIMEOUT,
    };
    let line = match process.exchange_lines(&[], timeout) {
        Ok(line) => line,
        Err(error) if error.kind() == io::ErrorKind::TimedOut => bail!(
            "it printed no line within {timeout:?}; a server has to print and flush {{\"protocol\": {VERSION}}} first"
        ),
        Err(_) => {
            bail!("it ended with {}: {}", process.stop()?, summarize_output(&process.read_log()?))
        }
    };
    let describe_line =
        || format!("invalid first line `{}`", summarize_output(&String::from_utf8_lossy(&line)));
    let mut fields: serde_json::Map<_, _> =
        serde_json::from_slice(&line).with_context(describe_line)?;
    ensure!(
        fields.remove("protocol") == Some(VERSION.into()),
        "{}: expected \"protocol\": {VERSION}",
        describe_line()
    );
    let profile: Profile = serde_json::from_value(fields.into()).with_context(describe_line)?;
    ensure!(profile.engines.is_empty(), "{}: only a library can have `engines`", describe_line());
    Ok((process, profile))
}

impl Runtime for Server {
    delegate_to_execute!();

    fn info(&self) -> Info {
        self.info.clone()
    }

    fn execute(&mut self, case: &Case, mut request: Request) -> Outcome<'_> {
        if !self.config.interface.has_stages && !needs_run(case, request.stage) {
            return Outcome::Accepted;
        }
        let wall_timeout = match &self.config.peer {
            Peer::Server(timeout) => {
                request.timeout = timeout.compute_timeout(request);
                request.timeout
            }
            Peer::LibraryHost { timeout_factor } => {
                request.timeout *= *timeout_factor;
                let was_suspect = std::mem::replace(&mut self.is_suspect, case.must_not_crash);
                let has_worker_ended = self.last_reply.signal.is_some()
                    || self.last_reply.exit_status.is_some()
                    || self.last_reply.timed_out;
                if has_worker_ended || was_suspect && !case.must_not_crash {
                    self.reset_worker();
                }
                request.get_wall_timeout()
            }
        };
        let mut message = self.build_request(case, request);
        if let Err(reason) = (self.config.interface.prepare_request)(case, &mut message) {
            return Outcome::Rejected(Diagnostic::plain(reason));
        }
        let start = Instant::now();
        if let Err(outcome) = self.exchange(&message, wall_timeout) {
            return outcome;
        }
        if let Peer::Server(timeout) = &mut self.config.peer {
            timeout.record_duration(start.elapsed());
        }
        self.record_coverage();
        match self.find_reported_crash() {
            Some(crash) => Outcome::Crashed(crash),
            None => self.convert_reply(request.stage),
        }
    }

    fn options(&self, case: &Case) -> Option<String> {
        self.profile.describe_options(case.settings.tuning)
    }

    fn collect_coverage(&mut self, coverage: &mut Coverage) {
        coverage.edge_counters.extend_from_slice(&self.coverage.edge_counters);
        self.coverage.edge_counters.fill(0);
        coverage.constants.append(&mut self.coverage.constants);
    }

    fn read_last_log(&self) -> Option<String> {
        Some(self.last_log.clone())
    }

    fn outside_seconds(&self) -> Option<f64> {
        Some(self.cpu_time.as_secs_f64())
    }
}
