//! The trait that an adapter implements.

use crate::{Claims, Coverage, Info, Observation, Outcome};
use bpfdiff_isa::Diagnostic;
use bpfdiff_testcase::Case;
use serde::{Deserialize, Serialize};
use std::{panic, time::Duration};

/// The timeout of a request whose caller gives none.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// Wall-clock timeout for a blocked process, as a multiple of the request's CPU timeout.
const WALL_TIMEOUT_FACTOR: u32 = 15;
/// The lower bound of the CPU timeout from which the wall-clock timeout is computed.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The last stage that a [`Request`] takes a program through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Run the verifier.
    Verify,
    /// Run the verifier, and report its claims. Only a runtime with [`Info::reports_claims`] gets this.
    Analyse,
    /// Verify and compile.
    Compile,
    /// Verify, compile and run.
    Run,
}

/// The parameters of one call into a runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// The last stage to perform.
    pub stage: Stage,
    /// The CPU time after which the call counts as a hang. The executor enforces it on the calling
    /// thread; an adapter that waits for another process has to enforce a timeout itself.
    pub timeout: Duration,
    /// The case is one of many reduction candidates. An adapter with a long timeout of its own
    /// should use a short one, because a false hang only discards or delays a reduction step.
    pub is_candidate: bool,
    /// The case is one of many generated programs. An adapter may report it as rejected if its
    /// verification is slow.
    pub is_generated: bool,
}

impl Request {
    /// Creates a request for `stage` with a timeout of 60 seconds.
    pub const fn new(stage: Stage) -> Self {
        Self { stage, timeout: DEFAULT_TIMEOUT, is_candidate: false, is_generated: false }
    }

    /// Returns how long to wait for a process that enforces `timeout` itself, but may be blocked.
    pub fn get_wall_timeout(&self) -> Duration {
        let min_timeout = if self.is_candidate { Duration::ZERO } else { MIN_TIMEOUT };
        self.timeout.max(min_timeout) * WALL_TIMEOUT_FACTOR
    }
}

/// An adapter for one engine or verifier.
///
/// Implement [`info`](Runtime::info) and [`run`](Runtime::run), and [`verify`](Runtime::verify) if
/// the runtime has a verifier. An adapter that detects crashes or timeouts itself, because it runs
/// programs in another process, implements [`execute`](Runtime::execute) instead.
///
/// A runtime receives only cases in its [`Info::dialects`]. It is asked to run a case only if the
/// model returns or ends in one of [`Info::faults`], or if [`Case::must_not_crash`] is set and those
/// faults confine the program.
pub trait Runtime {
    /// Returns the runtime's name and capabilities.
    fn info(&self) -> Info;

    /// Verifies `case` without running it.
    fn verify(&mut self, _case: &Case) -> Result<(), Diagnostic> {
        Ok(())
    }

    /// Verifies `case`, and returns what the verifier claims about its values. It is called only if
    /// [`Info::reports_claims`] is set.
    fn report_claims(&mut self, case: &Case) -> Result<Claims, Diagnostic> {
        self.verify(case).map(|()| Claims::default())
    }

    /// Verifies and compiles `case` without running it.
    fn compile(&mut self, case: &Case) -> Result<(), Diagnostic> {
        self.verify(case)
    }

    /// Verifies, compiles and runs `case`. A verifier without an engine returns `Ok(None)`.
    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        self.verify(case).map(|()| None)
    }

    /// Takes `case` through `request.stage`. This is the only method through which bpfdiff gives a
    /// program to a runtime. By default it calls the method for the stage.
    fn execute(&mut self, case: &Case, request: Request) -> Outcome<'_> {
        Outcome::from(match request.stage {
            Stage::Verify => self.verify(case).map(|()| None),
            Stage::Analyse => {
                return self.report_claims(case).map_or_else(Outcome::Rejected, Outcome::Analysed);
            }
            Stage::Compile => self.compile(case).map(|()| None),
            Stage::Run => self.run(case),
        })
    }

    /// Describes, for reports, the options that `case.settings.tuning` selects.
    fn options(&self, _case: &Case) -> Option<String> {
        None
    }

    /// Returns the source of a Rust test that runs `case`, asserts `expected`, and depends only on
    /// the runtime's crate. If `expected.ending` is an error, the test accepts anything but a crash.
    fn rust_test(&self, _case: &Case, _expected: &Observation<'_>) -> Option<String> {
        None
    }

    /// Returns what the runtime wrote to its stderr or log during the last call, for reports.
    fn read_last_log(&self) -> Option<String> {
        None
    }

    /// Appends to `coverage` what the runtime has covered since the last call. It is for instrumented
    /// code that is not linked into this executable.
    fn collect_coverage(&mut self, _coverage: &mut Coverage) {}

    /// Returns the total CPU seconds that calls have used in other processes, if there are any.
    fn outside_seconds(&self) -> Option<f64> {
        None
    }
}

/// Implements `verify`, `compile` and `run` for an adapter that overrides [`Runtime::execute`], so
/// that another adapter can wrap it through those methods.
#[macro_export]
macro_rules! delegate_to_execute {
    () => {
        fn verify(&mut self, case: &$crate::Case) -> Result<(), $crate::Diagnostic> {
            $crate::execute_or_unwind(self, case, $crate::Stage::Verify).map(drop)
        }

        fn compile(&mut self, case: &$crate::Case) -> Result<(), $crate::Diagnostic> {
            $crate::execute_or_unwind(self, case, $crate::Stage::Compile).map(drop)
        }

        fn run(
            &mut self,
            case: &$crate::Case,
        ) -> Result<Option<$crate::Observation<'_>>, $crate::Diagnostic> {
            $crate::execute_or_unwind(self, case, $crate::Stage::Run)
        }
    };
}

/// Calls [`Runtime::execute`] for a caller whose return type cannot hold a crash or a timeout.
/// Those unwind, with the [`Outcome`] as the payload, to the executor around the caller.
pub fn execute_or_unwind<'a>(
    runtime: &'a mut impl Runtime,
    case: &Case,
    stage: Stage,
) -> Result<Option<Observation<'a>>, Diagnostic> {
    let failure: Outcome<'static> = match runtime.execute(case, Request::new(stage)) {
        Outcome::Completed(observation) => return Ok(Some(observation)),
        Outcome::Accepted | Outcome::Analysed(_) => return Ok(None),
        Outcome::Rejected(diagnostic) => return Err(diagnostic),
        Outcome::Crashed(crash) => Outcome::Crashed(crash),
        Outcome::TimedOut { console } => Outcome::TimedOut { console },
    };
    panic::resume_unwind(Box::new(failure))
}
