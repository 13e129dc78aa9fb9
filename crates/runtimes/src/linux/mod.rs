//! The adapter for Linux's JIT, interpreter and constant-blinding JIT, which share QEMU guests.

pub mod claims;
mod feature_probes;
pub mod log;
mod probe;
mod request;
mod session;
mod state_text;
mod tuning;
mod version;

pub use request::build_request;
pub use tuning::list_load_flags;

use anyhow::anyhow;
use bpfdiff_executor::{
    Claims, Coverage, Crash, Ending, Info, Observation, Outcome, Pace, Request, Runtime, Stage,
    delegate_to_execute,
};
use bpfdiff_guest::{Engine, FinalState, Status};
use bpfdiff_isa::{Diagnostic, Dialect, Features};
use bpfdiff_model::Violation;
use bpfdiff_testcase::{Case, Exposure};
use bpfdiff_vm::{Guest, GuestCrash, GuestOptions};
use probe::{Support, probe_engine};
use session::Session;
use std::{cell::RefCell, rc::Rc};

pub(crate) const FAMILY: &str = "linux";
pub(crate) const ENGINES: [(&str, Engine); 3] = [
    ("linux-jit", Engine::Jit),
    ("linux-interp", Engine::Interpreter),
    ("linux-hardened", Engine::Hardened),
];
/// The cost of constant blinding is quadratic in the program's length, which limits `max_slots`.
const PACE: Pace = Pace::Slow { rarity: 2048, max_genes: 128, max_slots: 20_000 };

struct Linux {
    info: Info,
    engine: Engine,
    session: Rc<RefCell<Session>>,
    /// The buffers that the last returned observation borrows.
    final_state: FinalState,
}

/// Boots a guest, and starts the engines at `indices` of [`ENGINES`]. An inner error means that the
/// guest's kernel does not provide that engine.
pub(crate) fn start_engines(
    options: &GuestOptions,
    indices: &[usize],
) -> anyhow::Result<Vec<anyhow::Result<Box<dyn Runtime>>>> {
    let mut guest = Guest::boot(options)?;
    let family_info = create_family_info(options, guest.kernel_banner());
    let mut probe_results = Vec::new();
    let mut available_engines = Vec::new();
    for &index in indices {
        let (name, engine) = ENGINES[index];
        let support = probe_engine(&mut guest, engine, family_info.dialects[0])?;
        if let Support::Available(features, _) = support {
            available_engines.push((engine, features));
        }
        probe_results.push((name, engine, support));
    }

    // The other CPU has every feature of the baseline, and boots when a case first selects it.
    let mut guests = vec![guest];
    for cpu in &options.list_cpus()[1..] {
        guests.push(Guest::new(options, cpu)?);
    }
    // The engines share one verifier, so only one reports its claims.
    let first_engine = available_engines.first().map(|&(engine, _)| engine);
    let session = Rc::new(RefCell::new(Session::new(guests, available_engines)));
    let mut runtimes: Vec<anyhow::Result<Box<dyn Runtime>>> = Vec::new();
    for (name, engine, support) in probe_results {
        runtimes.push(match support {
            Support::Available(features, rejected_probes) => {
                // The oracle reads `PROBE_HELPERS` in `lacks` as a difference from the dialect. The
                // Linux dialects have no such helpers, so there is no difference.
                let lacks = features.complement() - Features::PROBE_HELPERS;
                Ok(Box::new(Linux {
                    info: Info {
                        name: name.into(),
                        lacks,
                        rejected_probes,
                        has_quadratic_cost: engine == Engine::Hardened,
                        reports_claims: first_engine == Some(engine),
                        ..family_info.clone()
                    },
                    engine,
                    session: Rc::clone(&session),
                    final_state: FinalState::default(),
                }))
            }
            Support::Unavailable(reason) => Err(anyhow!(reason)),
        });
    }
    Ok(runtimes)
}

/// Returns the fields that all engines of one guest share.
fn create_family_info(options: &GuestOptions, kernel_banner: &str) -> Info {
    let architecture = options.guest.architecture;
    let kernel_version = version::parse_kernel_version(kernel_banner);
    Info {
        architecture: Some(architecture.name.into()),
        dialects: if architecture.is_big_endian {
            &[Dialect::LinuxBigEndian]
        } else {
            &[Dialect::Linux]
        },
        exposure: Some(Exposure::Memory),
        analyses: true,
        rejects: &[Violation::UninitializedRegister],
        tunable: true,
        pace: PACE,
        caches_programs: true,
        is_release: options.is_release(),
        runs_apart: true,
        is_isolated: true,
        ..Info::new(FAMILY, format!("{kernel_version}+{}", architecture.name))
    }
}

impl Linux {
    /// Stores `final_state`, which resulted from running `case`, and returns a view of it.
    fn create_observation(&mut self, case: &Case, final_state: FinalState) -> Observation<'_> {
        self.final_state = final_state;
        let FinalState { result, packet, maps } = &self.final_state;
        // The input memory is the start of the only value of map 0.
        let memory = match maps.first() {
            Some(Some(entries)) => {
                entries.values().next().and_then(|value| value.get(..case.memory.len()))
            }
            _ => None,
        };
        Observation {
            memory,
            packet: Some(packet),
            maps,
            ..Observation::of(Ending::Returned((*result).into()))
        }
    }
}

impl Runtime for Linux {
    delegate_to_execute!();

    fn info(&self) -> Info {
        self.info.clone()
    }

    /// Ignores `request.timeout`, because [`Guest`] enforces a timeout on QEMU's CPU time.
    fn execute(&mut self, case: &Case, request: Request) -> Outcome<'_> {
        let should_run = request.stage == Stage::Run;
        let guest_request = bpfdiff_guest::Request {
            verifier_timeout: request::compute_verifier_timeout(case, request),
            needs_log: request.stage == Stage::Analyse && claims::can_follow_log(case),
            ..build_request(self.engine, case, should_run)
        };
        let response = self.session.borrow_mut().send_request(guest_request, case);
        let status = match response {
            Ok(status) => status,
            Err(GuestCrash { timed_out: true, console }) => {
                return Outcome::TimedOut { console: Some(console) };
            }
            Err(GuestCrash { console, .. }) => return Outcome::Crashed(Crash::Kernel { console }),
        };
        match status {
            Status::Rejected(log) => Outcome::Rejected(log::parse_verifier_log(&log)),
            Status::Failed(message) if should_run => {
                Outcome::Completed(Observation::of(Ending::Error(message)))
            }
            Status::EngineUnavailable(message) | Status::Failed(message) => {
                Outcome::Rejected(Diagnostic::plain(message))
            }
            Status::Analysed(log) => {
                Outcome::Analysed(claims::parse_claims(&String::from_utf8_lossy(&log), &case.code))
            }
            _ if request.stage == Stage::Analyse => Outcome::Analysed(Claims::default()),
            _ if !should_run => Outcome::Accepted,
            Status::Completed(final_state) => {
                Outcome::Completed(self.create_observation(case, final_state))
            }
            other => unreachable!("unexpected reply to a run request: {other:?}"),
        }
    }

    fn options(&self, case: &Case) -> Option<String> {
        let flags: String = list_load_flags(case).flat_map(|(name, _)| [" ", name]).collect();
        Some(format!("cpu={}{flags}", self.session.borrow().get_cpu(case)))
    }

    fn collect_coverage(&mut self, coverage: &mut Coverage) {
        // The engines share the counters, so only the one that represents the verifier reports them.
        if self.info.reports_claims {
            let counters = &mut self.session.borrow_mut().edge_counters;
            coverage.edge_counters.extend_from_slice(counters);
            counters.fill(0);
        }
    }

    fn outside_seconds(&self) -> Option<f64> {
        Some(self.session.borrow().get_cpu_seconds(self.engine))
    }
}
