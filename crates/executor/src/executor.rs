//! Owns one runtime, and calls it in process or through its fork server.

use crate::{
    Coverage, Info, Outcome, Request, Runtime, Stage,
    fork_server::ForkServer,
    get_thread_cpu_time,
    guard::{catch_crash, get_recovered_crash_count},
};
use bpfdiff_isa::Code;
use bpfdiff_testcase::Case;
use std::{mem::ManuallyDrop, time::Duration};

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// Where an [`Executor`] calls a runtime that has no process of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// In this process, which is fastest. After a signal or a timeout in a runtime, all later
    /// requests for that runtime go through the fork server.
    InProcess,
    /// Through the fork server, so that no crash can affect this process.
    ForkServer,
    /// In this process, which must not fork. After a signal or a timeout in any runtime, no
    /// further request is served.
    SingleProcess,
}

/// Serves requests on one runtime, and converts each of its failures into an [`Outcome`].
pub struct Executor {
    /// The claims about the last case that the oracle has checked, if it has requested any.
    pub last_claims: Option<crate::Claims>,
    /// Dropped only if `is_poisoned` is false.
    runtime: ManuallyDrop<Box<dyn Runtime>>,
    info: Info,
    fork_server: ForkServer,
    /// A signal or a timeout has interrupted `runtime`, so its state may be inconsistent.
    is_poisoned: bool,
    in_process_time: Duration,
    was_last_request_forked: bool,
    /// Each probe that [`Executor::rejects_probe`] has sent, with its result.
    probe_results: Vec<(Code, Stage, bool)>,
}

impl Executor {
    /// Takes ownership of `runtime`. No process is started yet.
    pub fn new(runtime: Box<dyn Runtime>) -> Self {
        Self {
            last_claims: None,
            info: runtime.info(),
            runtime: ManuallyDrop::new(runtime),
            fork_server: ForkServer::default(),
            is_poisoned: false,
            in_process_time: Duration::ZERO,
            was_last_request_forked: false,
            probe_results: Vec::new(),
        }
    }

    /// Returns the runtime's description.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Returns the adapter, for the methods that format a case and execute nothing.
    pub fn runtime(&self) -> &dyn Runtime {
        &**self.runtime
    }

    /// Returns the total CPU seconds that calls into the runtime have used, in any process.
    pub fn get_cpu_seconds(&self) -> f64 {
        let own_time = self.in_process_time + self.fork_server.cpu_time();
        self.runtime.outside_seconds().unwrap_or(own_time.as_secs_f64())
    }

    /// Returns what the runtime printed during the last request, if that was captured.
    pub fn read_last_log(&self) -> Option<String> {
        if self.was_last_request_forked {
            return self.fork_server.read_last_log();
        }
        self.runtime.read_last_log()
    }

    /// Calls [`Runtime::collect_coverage`], unless a crash has interrupted the runtime.
    pub fn collect_coverage(&mut self, coverage: &mut Coverage) {
        if !self.is_poisoned {
            self.runtime.collect_coverage(coverage);
        }
    }

    /// Starts the fork server now instead of on first use. Its children are copies of this process
    /// as it is now, and so are unaffected by a later in-process crash.
    pub fn start_fork_server(&mut self) {
        if self.supports_fork() {
            self.fork_server.start(&mut **self.runtime);
        }
    }

    /// Serves `request` for `case`. Returns `None` only if [`Isolation::SingleProcess`] forbids it.
    #[allow(unsafe_code, reason = "upholds the contract of `catch_crash`")]
    pub fn execute(
        &mut self,
        case: &Case,
        request: Request,
        isolation: Isolation,
    ) -> Option<Outcome<'_>> {
        let crash_count = get_recovered_crash_count();
        if isolation == Isolation::SingleProcess && crash_count > 0 {
            return None;
        }
        self.was_last_request_forked =
            self.is_poisoned || (isolation == Isolation::ForkServer && self.supports_fork());
        if self.was_last_request_forked {
            return Some(self.fork_server.execute(&mut **self.runtime, case, request));
        }
        let start = get_thread_cpu_time();
        let runtime = &mut **self.runtime;
        // SAFETY: the closure modifies only `runtime`. After a jump, `is_poisoned` keeps this
        // process from executing it again and from dropping it.
        let result =
            unsafe { catch_crash(request.timeout, move || runtime.execute(case, request)) };
        self.is_poisoned = get_recovered_crash_count() != crash_count;
        self.in_process_time += get_thread_cpu_time().saturating_sub(start);
        Some(result.unwrap_or_else(|failure| failure))
    }

    /// Returns true if the runtime rejects the malformed program `code` by `stage`. Each program is
    /// sent once, and through the fork server unless `isolation` forbids that.
    pub fn rejects_probe(&mut self, code: Code, stage: Stage, isolation: Isolation) -> bool {
        if let Some(&(.., is_rejected)) =
            self.probe_results.iter().find(|entry| entry.0 == code && entry.1 == stage)
        {
            return is_rejected;
        }
        let case = Case { must_not_crash: true, ..Case::new(code) };
        let isolation =
            if isolation == Isolation::SingleProcess { isolation } else { Isolation::ForkServer };
        let outcome = self.execute(
            &case,
            Request { timeout: PROBE_TIMEOUT, ..Request::new(stage) },
            isolation,
        );
        let is_rejected = matches!(outcome, Some(Outcome::Rejected(_)));
        self.probe_results.push((case.code, stage, is_rejected));
        is_rejected
    }

    /// A copy of an adapter that talks to another process would share its connection.
    fn supports_fork(&self) -> bool {
        !self.info.is_isolated && !self.info.needs_dedicated_worker()
    }
}

impl Drop for Executor {
    #[allow(unsafe_code, reason = "drops a field conditionally")]
    fn drop(&mut self) {
        if !self.is_poisoned {
            // SAFETY: `runtime` is not used after this.
            unsafe { ManuallyDrop::drop(&mut self.runtime) };
        }
    }
}
