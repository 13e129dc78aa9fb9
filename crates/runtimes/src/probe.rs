//! Detects a runtime's features by loading one small program for each.

use crate::profile::Profile;
use bpfdiff_executor::{
    Ending, Info, Outcome, ProbePolicy, RejectedProbe, Request, Runtime, Stage,
};
use bpfdiff_isa::{Dialect, Features, Semantics, assemble};
use bpfdiff_testcase::{CallLimits, Case, Exposure};
use std::time::Duration;

/// The request with which a probe is sent to a user-space runtime.
pub(crate) const PROBE_REQUEST: Request =
    Request { timeout: Duration::from_secs(10), ..Request::new(Stage::Run) };

/// A feature, and instructions that use it, separated by semicolons. They may read r0, r2 and the
/// eight bytes below r10.
pub(crate) type Probe = (Features, &'static str);

const INSTRUCTION_PROBES: [Probe; 12] = [
    (Features::ARSH32, "arsh32 r0, 1; arsh32 r0, r2"),
    (Features::WIDE_DIVISION, "div r0, r2; mod r0, 3"),
    (Features::SIGNED_DIVISION, "sdiv r0, r2; smod r0, 3; sdiv32 r0, 3; smod32 r0, r2"),
    (Features::MOVSX, "movsx864 r0, r2; movsx1632 r0, r2"),
    (Features::SIGNED_LOADS, "ldxsb r0, [r10-8]; ldxsw r0, [r10-8]"),
    (Features::BSWAP, "bswap16 r0; bswap64 r0"),
    (Features::JMP32, "jgt32 r2, 5, +1; mov r0, 1"),
    (Features::LONG_JUMP, "jeq r2, 0, +1; ja32 +1; mov r0, 1"),
    (Features::ATOMIC_ADD, "lock add [r10-8], r2; lock add32 [r10-8], r2"),
    (
        Features::ATOMICS,
        "lock fetch or [r10-8], r2; lock xchg32 [r10-8], r2; lock cmpxchg [r10-8], r2",
    ),
    (Features::LOCAL_CALLS, "call local +1; exit; mov r0, 1"),
    (Features::LOOPS, "mov r3, 2; add r3, -1; jne r3, 0, -2"),
];
/// In user space, helper 5 is registered by bpfdiff's adapter or by a bpf_conformance plugin.
const USER_SPACE_PROBES: [Probe; 1] = [(Features::HELPER_CALLS, "mov r1, 1; call 5")];
/// The deepest recursion that is probed, in frames.
const MAX_PROBED_FRAMES: u32 = 64;
/// The frame sizes that are probed, in descending order. The generator needs at least the last.
const FRAME_SIZES: [usize; 4] = [512, 256, 128, 64];
/// The name of the capability to nest as many frames, of the full size, as the dialect allows.
const FULL_CALL_STACK: &str = "full-call-stack";
const LENGTH_IN_R2: &str = "length-in-r2";
/// The name of the capability that helper 5 returns its argument.
const HELPER_RESULT: &str = "helper-result";

const USER_SPACE_PROLOGUE: &str = "mov r2, 3";
/// The input memory of each probe. Some plugins need one.
const PROBE_MEMORY: &[u8] = b"bpfdiff probe...";

/// Returns the name of each capability that is probed in user space.
pub(crate) fn list_capabilities() -> Vec<String> {
    let features: Features =
        INSTRUCTION_PROBES.iter().chain(&USER_SPACE_PROBES).map(|probe| probe.0).collect();
    let mut names = (features | Features::RECURSION).names();
    names.extend([FULL_CALL_STACK, LENGTH_IN_R2, HELPER_RESULT].map(String::from));
    names
}

/// Assembles a probe from `prologue`, which must initialize r2, and `body`.
pub(crate) fn build_probe(dialect: Dialect, prologue: &str, body: &str) -> Case {
    try_build_probe(dialect, prologue, body).expect("every dialect has the probe's instructions")
}

/// Returns `None` if `dialect` lacks one of the instructions.
fn try_build_probe(dialect: Dialect, prologue: &str, body: &str) -> Option<Case> {
    let source = format!("{prologue}; mov r0, 0x12345; stxdw [r10-8], r2; {body}; exit");
    let code = assemble(&source.replace(';', "\n"), dialect).ok()?;
    let memory = if dialect.has_context_argument() { Vec::new() } else { PROBE_MEMORY.into() };
    dialect.features().contains(code.features()).then(|| Case { memory, ..Case::new(code) })
}

/// Returns a program of four instructions that every user-space runtime must support.
pub(crate) fn build_startup_probe(dialect: Dialect) -> Case {
    build_probe(dialect, USER_SPACE_PROLOGUE, "")
}

/// Assembles those of `INSTRUCTION_PROBES` and of `extra_probes` that `dialect` has, each with the feature that it tests.
pub(crate) fn build_feature_probes(
    dialect: Dialect,
    prologue: &str,
    extra_probes: &[Probe],
) -> Vec<(Features, Case)> {
    let probes = INSTRUCTION_PROBES.iter().chain(extra_probes);
    probes
        .filter_map(|&(feature, body)| Some((feature, try_build_probe(dialect, prologue, body)?)))
        .collect()
}

/// Returns the record of a probe of `feature` that was rejected with `message`.
pub(crate) fn create_rejected_probe(
    feature: Features,
    case: Case,
    message: String,
) -> RejectedProbe {
    RejectedProbe { name: feature.names().concat(), case, message, policy: ProbePolicy::Optional }
}

/// Returns the description of `runtime` without the capabilities that it lacks or that `profile` excludes.
/// A feature whose probe crashes, times out or computes a wrong result stays, so that fuzzing reports the
/// bug. `runtime` must be isolated.
pub(crate) fn probe_capabilities(runtime: &mut dyn Runtime, profile: &Profile) -> Info {
    let info = runtime.info();
    let mut prober = Prober { runtime, profile, dialect: info.dialects[0], info };
    prober.probe_exposure();
    for (feature, case) in
        build_feature_probes(prober.dialect, USER_SPACE_PROLOGUE, &USER_SPACE_PROBES)
    {
        prober.probe_feature(feature, case);
    }
    prober.probe_conventions();
    // In the other dialects, each case chooses the size of the stack.
    if !prober.dialect.semantics().contains(Semantics::CONFIGURABLE_VM) {
        prober.probe_calls();
    }
    prober.info
}

struct Prober<'a> {
    runtime: &'a mut dyn Runtime,
    profile: &'a Profile,
    dialect: Dialect,
    info: Info,
}

impl Prober<'_> {
    fn build_probe(&self, body: &str) -> Case {
        build_probe(self.dialect, USER_SPACE_PROLOGUE, body)
    }

    /// Records that the runtime lacks the capability `name`, because it fails `case` with `message`.
    fn record_failure(&mut self, name: &str, case: Case, message: String, is_crash: bool) {
        let is_required = is_crash || self.profile.required.iter().any(|required| required == name);
        let policy = if is_required { ProbePolicy::Required } else { ProbePolicy::Optional };
        self.info.rejected_probes.push(RejectedProbe { name: name.into(), case, message, policy });
    }

    /// Returns true, and records that, if the profile excludes the capability `name`.
    fn check_exclusion(&mut self, name: &str, case: &Case) -> bool {
        let is_excluded = self.profile.excluded.iter().any(|excluded| excluded == name);
        if is_excluded {
            let message = "excluded by the profile".into();
            self.info.rejected_probes.push(RejectedProbe {
                name: name.into(),
                case: case.clone(),
                message,
                policy: ProbePolicy::Excluded,
            });
        }
        is_excluded
    }

    /// Returns r0 of `case`, or `None` if the run has no result.
    fn compute_result(&mut self, case: &Case) -> Option<u64> {
        match self.runtime.execute(case, PROBE_REQUEST) {
            Outcome::Completed(observation)
                if let Ending::Returned(result) = observation.ending =>
            {
                Some(result)
            }
            _ => None,
        }
    }

    /// Sets the exposure to the state that the runtime reports after a store to the memory.
    fn probe_exposure(&mut self) {
        let Outcome::Completed(observation) =
            self.runtime.execute(&self.build_probe("stxdw [r1], r2"), PROBE_REQUEST)
        else {
            return;
        };
        self.info.exposure =
            Some(match observation.memory.filter(|&memory| memory != PROBE_MEMORY) {
                None => Exposure::Result,
                Some(_) if observation.stack.is_some() && self.dialect.has_fixed_addresses() => {
                    Exposure::Stack
                }
                Some(_) => Exposure::Memory,
            });
    }

    /// Removes `feature` if the runtime rejects `case`.
    fn probe_feature(&mut self, feature: Features, case: Case) {
        let name = feature.names().concat();
        if self.check_exclusion(&name, &case) {
            self.info.lacks |= feature;
        } else if let Outcome::Rejected(diagnostic) = self.runtime.execute(&case, PROBE_REQUEST) {
            self.info.lacks |= feature;
            self.record_failure(&name, case, diagnostic.message, false);
        }
    }

    /// Finds out whether the runtime sets r2, and whether its helper 5 returns its argument.
    fn probe_conventions(&mut self) {
        if self.dialect.semantics().contains(Semantics::LENGTH_IN_R2) {
            let case = build_probe(self.dialect, "mov r3, r2; mov r2, 3", "mov r0, r3");
            self.info.sets_r2 = self.probe_result(LENGTH_IN_R2, case, PROBE_MEMORY.len() as u64);
        }
        if !self.info.lacks.contains(Features::HELPER_CALLS) {
            self.info.has_identity_helper = self.probe_result(
                HELPER_RESULT,
                self.build_probe("mov r1, 0x1234; call 5"),
                0x1234,
            );
        }
    }

    /// Returns false, and records the capability `name` as missing, if `case` returns another value than `expected`.
    fn probe_result(&mut self, name: &str, case: Case, expected: u64) -> bool {
        if self.check_exclusion(name, &case) {
            return false;
        }
        let Some(result) = self.compute_result(&case).filter(|&result| result != expected) else {
            return true;
        };
        self.record_failure(
            name,
            case,
            format!("the probe returns {result:#x} instead of {expected:#x}"),
            false,
        );
        false
    }

    fn probe_calls(&mut self) {
        if !self.info.lacks.contains(Features::LOCAL_CALLS) && self.info.call_limits.is_none() {
            self.probe_call_limits();
        }
        if self.info.lacks.contains(Features::LOCAL_CALLS) {
            self.info.lacks |= Features::RECURSION;
            return;
        }
        self.probe_feature(Features::RECURSION, self.build_recursion_probe(2));
        let has_full_depth = self
            .info
            .call_limits
            .is_none_or(|limits| limits.max_frames == self.dialect.default_max_frames());
        if !self.info.lacks.contains(Features::RECURSION) && has_full_depth {
            self.info.extended_max_frames = self.probe_extended_depth();
        }
    }

    /// Returns the deepest recursion for which the runtime reports no error, if that is above the limit of
    /// the dialect. Returns `None` for a runtime that does not check the depth.
    fn probe_extended_depth(&mut self) -> Option<u32> {
        let frame_counts: Vec<_> =
            (self.dialect.default_max_frames() + 1..=MAX_PROBED_FRAMES).collect();
        let mut reports_error = |frame_count| match self
            .runtime
            .execute(&self.build_recursion_probe(frame_count), PROBE_REQUEST)
        {
            Outcome::Rejected(_) => true,
            Outcome::Completed(observation) => !matches!(observation.ending, Ending::Returned(_)),
            _ => false,
        };
        if !reports_error(MAX_PROBED_FRAMES + 1) {
            return None;
        }
        let working_count =
            frame_counts.partition_point(|&frame_count| !reports_error(frame_count));
        frame_counts[..working_count].last().copied()
    }

    /// Assembles a function that calls itself until there are `frame_count` frames.
    fn build_recursion_probe(&self, frame_count: u32) -> Case {
        let function = "mov r0, 1; add r1, -1; jeq r1, 0, +1; call local -4";
        self.build_probe(&format!("mov r1, {}; call local +1; exit; {function}", frame_count - 1))
    }

    /// Sets `info.call_limits` to the deepest call chain that runs, with the largest frames at that depth.
    /// If none runs correctly, that is a bug, and it takes the first that is not rejected. If all are, it
    /// removes local calls.
    fn probe_call_limits(&mut self) {
        let depths = (2..=self.dialect.default_max_frames()).rev();
        let all_limits = depths.flat_map(|max_frames| {
            FRAME_SIZES.map(|frame_bytes| CallLimits { max_frames, frame_bytes })
        });
        let mut first_failure = None;
        let mut first_accepted = None;
        let mut working = None;
        for (index, limits) in all_limits.enumerate() {
            let (case, expected) = self.build_call_chain_probe(limits);
            let outcome = self.runtime.execute(&case, PROBE_REQUEST);
            let (message, is_crash) = match outcome {
                Outcome::Completed(observation)
                    if observation.ending == Ending::Returned(expected) =>
                {
                    working = Some((index, limits));
                    break;
                }
                Outcome::Rejected(diagnostic) => (diagnostic.message, false),
                // Fuzzing reports the hang, and each further probe would cost a timeout too.
                Outcome::TimedOut { .. } if index == 0 => return,
                _ => {
                    first_accepted.get_or_insert((index, limits));
                    (format!("the probe {outcome}"), !matches!(outcome, Outcome::Completed(_)))
                }
            };
            first_failure.get_or_insert((case, message, is_crash));
        }
        let Some((case, message, is_crash)) = first_failure else { return };
        match working.or(first_accepted) {
            Some((0, _)) => {}
            Some((_, limits)) => {
                self.info.call_limits = Some(limits);
                if !self.check_exclusion(FULL_CALL_STACK, &case) {
                    self.record_failure(FULL_CALL_STACK, case, message, is_crash);
                }
            }
            None => {
                self.info.lacks |= Features::LOCAL_CALLS;
                self.record_failure(&Features::LOCAL_CALLS.names().concat(), case, message, false);
            }
        }
    }

    /// Assembles a chain of `limits.max_frames` functions, each of which fills a frame of `limits.frame_bytes`
    /// before its call, and afterwards adds both ends of it to r0. Returns it with its result.
    fn build_call_chain_probe(&self, limits: CallLimits) -> (Case, u64) {
        let CallLimits { max_frames, frame_bytes } = limits;
        let mut body = String::new();
        for number in 1..=max_frames {
            body += &format!("f{number}: mov r2, {number};");
            body.extend(
                (8..=frame_bytes).step_by(8).map(|distance| format!("stxdw [r10-{distance}], r2;")),
            );
            body += &if number < max_frames {
                format!("call local f{};", number + 1)
            } else {
                "mov r0, 0;".into()
            };
            body += &format!(
                "ldxdw r2, [r10-8]; add r0, r2; ldxdw r2, [r10-{frame_bytes}]; add r0, r2; exit;"
            );
        }
        (self.build_probe(body.trim_suffix("exit;")), (max_frames * (max_frames + 1)).into())
    }
}
