//! Detects the availability and the features of a guest kernel's engines.

use super::{feature_probes::build_linux_probes, log::parse_verifier_log, request::build_request};
use crate::probe::{build_feature_probes, build_probe, create_rejected_probe};
use anyhow::bail;
use bpfdiff_executor::RejectedProbe;
use bpfdiff_guest::{Engine, Status};
use bpfdiff_isa::{Dialect, Features};
use bpfdiff_testcase::Case;
use bpfdiff_vm::Guest;

/// The features that are assumed without a probe. Any other feature needs a probe that loads.
const BASELINE_FEATURES: Features = Features::BASE
    .union(Features::NEG)
    .union(Features::LE)
    .union(Features::LDDW)
    .union(Features::HELPER_CALLS)
    .union(Features::PLATFORM_OBJECTS)
    .union(Features::MAPS);

/// Loads r2 from the input memory. The verifier cannot know its value, so it removes no instruction.
const PROLOGUE: &str = "lddw value_by_idx r2, 0; ldxb r2, [r2]";
/// Reads the input memory as every generated program does, and has a constant to blind.
const STARTUP_PROBE: &str = "lddw value_by_idx r1, 0; ldxb r0, [r1]; add r0, 0x12345";

/// The result of probing one engine.
pub(super) enum Support {
    /// The engine supports these features, and rejected these probes.
    Available(Features, Vec<RejectedProbe>),
    /// The engine cannot be used, for this reason.
    Unavailable(String),
}

/// Probes `engine`. Fails if a probe crashes `guest`, or if `guest` does not boot.
pub(super) fn probe_engine(
    guest: &mut Guest,
    engine: Engine,
    dialect: Dialect,
) -> anyhow::Result<Support> {
    let startup_probe = build_probe(dialect, PROLOGUE, STARTUP_PROBE);
    let status = load_probe(guest, engine, startup_probe.clone())?;
    match &status {
        Status::EngineUnavailable(reason) | Status::Failed(reason) => {
            return Ok(Support::Unavailable(reason.clone()));
        }
        Status::Rejected(log) => {
            let message = parse_verifier_log(log).message;
            let reason = format!("the kernel rejected a minimal XDP program: {message}");
            return Ok(Support::Unavailable(reason));
        }
        _ => {}
    }
    // Blinding adds instructions, so an equal translated size means that it had no effect.
    if engine == Engine::Hardened && status == load_probe(guest, Engine::Jit, startup_probe)? {
        return Ok(Support::Unavailable("the kernel does not blind constants".into()));
    }
    let mut features = BASELINE_FEATURES;
    let mut rejected_probes = Vec::new();
    let mut probes = build_feature_probes(dialect, PROLOGUE, &[]);
    probes.extend(build_linux_probes(dialect, PROLOGUE));
    for (feature, case) in probes {
        let message = match load_probe(guest, engine, case.clone())? {
            Status::Rejected(log) => parse_verifier_log(&log).message,
            Status::EngineUnavailable(reason) | Status::Failed(reason) => reason,
            _ => {
                features |= feature;
                continue;
            }
        };
        rejected_probes.push(create_rejected_probe(feature, case, message));
    }
    Ok(Support::Available(features, rejected_probes))
}

/// Loads `case` on `engine` without running it.
fn load_probe(guest: &mut Guest, engine: Engine, case: Case) -> anyhow::Result<Status> {
    let mut response = None;
    guest.submit(&[build_request(engine, &case, false)], |reply| response = Some(reply))?;
    match response.expect("`submit` reports one result for each request") {
        Ok(reply) => Ok(reply.status),
        Err(crash) => bail!(
            "the guest crashed or timed out on this probe:\n{}{}",
            case.code.display(true),
            crash.console
        ),
    }
}
