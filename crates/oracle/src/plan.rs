//! Decides what to request from a runtime for a case, and what its answer then means.

use crate::{Difference, Reference, Skip};
use bpfdiff_executor::{Info, Pace, Stage};
use bpfdiff_isa::{Features, InsnKind, Reg, RegSet};
use bpfdiff_model::{
    ExecutionResult, Fault, Model, STACK_START, Step, StopReason, find_violation, helpers::Helper,
};
use bpfdiff_testcase::{CallLimits, Case};
use std::time::Duration;

const BASE_TIMEOUT: Duration = Duration::from_secs(1);
const FAST_TIMEOUT_PER_SLOT: Duration = Duration::from_micros(20);
const SLOW_TIMEOUT_PER_SLOT: Duration = Duration::from_millis(50);
const TIMEOUT_MICROSECONDS_PER_STEP: u64 = 5;

/// What a runtime is asked to do with one case.
pub(crate) enum Plan {
    /// Run the case, and compare the final state with the model's.
    Compare,
    /// Verify the case. The runtime has no engine.
    Verify,
    /// Verify the case, which must be rejected. Accepting it is this difference.
    ExpectRejection(Difference),
    /// Take the case through this stage only to detect a crash or a rejection. The result cannot
    /// be compared, for this reason.
    Survive(Stage, Skip),
    /// Do not call the runtime.
    Skip(Skip),
}

impl Plan {
    /// Plans `case`, whose run on the model is `reference`, for the runtime that `info` describes.
    pub(crate) fn new(info: &Info, case: &Case, reference: &Reference) -> Self {
        if let Pace::Slow { max_slots, .. } = info.pace
            && case.code.insns().len() > max_slots
        {
            return Self::Skip(Skip::TooLong);
        }
        if !info.supports_frame_count(case.dialect(), case.settings.max_frames) {
            return Self::Skip(Skip::ExceedsLimit("call depth"));
        }
        if case.settings.frame_gaps && !info.has_frame_gaps {
            return Self::Skip(Skip::ExceedsLimit("distance between stack frames"));
        }
        if case.memory.len() > info.max_memory_bytes {
            return Self::Skip(Skip::ExceedsLimit("memory size"));
        }
        if !case.environment.has_runnable_packet() {
            return Self::Skip(Skip::ExceedsLimit("minimum packet size"));
        }
        if !case.must_load
            && info.call_limits.is_some_and(|limits| exceeds_call_limits(case, limits))
        {
            return Self::Skip(Skip::ExceedsLimit("call depth or frame size"));
        }
        if let Some(difference) =
            find_required_rejection(info, case, reference.result, reference.model.steps())
        {
            return Self::ExpectRejection(difference);
        }
        if !info.is_engine() {
            return Self::Verify;
        }
        let Some(reason) = find_skip_reason(info, case, reference) else { return Self::Compare };
        // The message of a verifier that analyses values can still drive a repair.
        if !case.must_not_crash && !info.analyses {
            return Self::Skip(reason);
        }
        let can_run = can_run_unchecked(info, case, reference.result);
        Self::Survive(if can_run { Stage::Run } else { Stage::Compile }, reason)
    }

    /// Returns the last stage that the runtime is asked for, or `None` if it is not called.
    pub(crate) fn get_stage(&self) -> Option<Stage> {
        match *self {
            Self::Skip(_) => None,
            Self::Compare => Some(Stage::Run),
            Self::Verify | Self::ExpectRejection(_) => Some(Stage::Verify),
            Self::Survive(stage, _) => Some(stage),
        }
    }

    /// Returns a CPU timeout that a correct runtime never reaches, even under a sanitizer.
    pub(crate) fn compute_timeout(&self, info: &Info, case: &Case, model: &Model) -> Duration {
        let step_count = match self {
            Self::Compare => model.steps(),
            Self::Survive(..) => model.steps().max(case.settings.budget.unwrap_or(0)),
            Self::Verify | Self::ExpectRejection(_) | Self::Skip(_) => 0,
        };
        let timeout_per_slot = match info.pace {
            Pace::Fast => FAST_TIMEOUT_PER_SLOT,
            Pace::Slow { .. } => SLOW_TIMEOUT_PER_SLOT,
        };
        BASE_TIMEOUT
            + timeout_per_slot * case.code.insns().len() as u32
            + Duration::from_micros(step_count.saturating_mul(TIMEOUT_MICROSECONDS_PER_STEP))
    }
}

/// Returns the difference that it is for the verifier `info` to accept `case`, if it has to reject it.
/// The model's run ends in `result` after `step_count` steps.
pub(crate) fn find_required_rejection(
    info: &Info,
    case: &Case,
    result: ExecutionResult,
    step_count: u64,
) -> Option<Difference> {
    if !info.analyses {
        return None;
    }
    result.out_of_bounds_slot().map(Difference::Unsound).or_else(|| {
        let (violation, slot) = find_violation(case, info.rejects, step_count)?;
        Some(Difference::AcceptsViolation(violation, slot))
    })
}

/// Returns the reason why the engine's result cannot be compared with `reference`, if there is one.
fn find_skip_reason(info: &Info, case: &Case, reference: &Reference) -> Option<Skip> {
    match reference.result {
        ExecutionResult::Stopped(StopReason::Undefined(_), _) => {
            Some(Skip::Undefined(case.dialect(), reference.result))
        }
        ExecutionResult::Stopped(StopReason::Fault(fault), _) if !info.faults.contains(&fault) => {
            Some(Skip::FaultNotDetected(reference.result))
        }
        _ if let Some(name) = find_missing_convention(info, case, reference) => {
            Some(Skip::Unsupported(name))
        }
        _ if may_unwind(info, &reference.model) => Some(Skip::HelperMayUnwind),
        _ => None,
    }
}

/// Returns the name of the value that the run of `case` reads, although the runtime does not provide it.
fn find_missing_convention(
    info: &Info,
    case: &Case,
    reference: &Reference,
) -> Option<&'static str> {
    if info.sets_r2 && info.has_identity_helper {
        return None;
    }
    let mut unknown = if info.sets_r2 { RegSet::NONE } else { Reg::R2.into() };
    let mut first_read = None;
    let mut model = Model::default();
    model.set_step_limit(reference.model.steps());
    model.run(case, &mut |step: &Step<'_>| {
        let helper = Helper::from_id(step.insn.imm as u64)
            .filter(|_| step.insn.kind() == InsnKind::CallHelper);
        let arguments: RegSet = RegSet::ARGUMENTS.take(helper.map_or(0, Helper::arity)).collect();
        first_read = first_read.or(((step.insn.read_registers() | arguments) & unknown).next());
        unknown -= step.insn.written_register().into_iter().collect::<RegSet>();
        if helper == Some(Helper::Identity) && !info.has_identity_helper {
            unknown |= Reg::R0;
        }
    });
    first_read
        .map(|reg| if reg == Reg::R2 { "the memory size in r2" } else { "the result of helper 5" })
}

/// Returns true if the run passed 0 to helper 5 and the runtime has its own version of that
/// helper, which may then end the program, as uBPF's does.
fn may_unwind(info: &Info, model: &Model) -> bool {
    info.lacks.contains(Features::PROBE_HELPERS) && has_unwinding_call(model)
}

/// Returns true if the last run of `model` has called helper 5 with 0.
pub(crate) fn has_unwinding_call(model: &Model) -> bool {
    let mut calls = model.machine().helper_calls().iter().map(|expected| &expected.call);
    calls.any(|call| call.helper == Helper::Identity && call.arguments[0] == 0)
}

/// Returns true if `info.faults` includes `BadAccess`, and either an instruction budget is
/// enforced or `result` is a fault.
fn can_run_unchecked(info: &Info, case: &Case, result: ExecutionResult) -> bool {
    let is_metered = case.settings.budget.is_some() && info.faults.contains(&Fault::OutOfBudget);
    let ends_in_fault = matches!(result, ExecutionResult::Stopped(StopReason::Fault(_), _));
    info.faults.contains(&Fault::BadAccess) && (is_metered || ends_in_fault)
}

/// Returns true if `case` makes a local call, and nests deeper or uses more of a frame than `limits` allow.
fn exceeds_call_limits(case: &Case, limits: CallLimits) -> bool {
    let frame_size = u64::from(case.settings.frame_size);
    let mut max_depth = 0;
    let mut max_frame_bytes = 0;
    Model::default().run(case, &mut |step: &Step<'_>| {
        max_depth = max_depth.max(step.machine.depth());
        if let Some(offset) = step.address().and_then(|address| address.checked_sub(STACK_START))
            && offset < case.settings.stack_size() as u64
        {
            max_frame_bytes = max_frame_bytes.max(frame_size - offset % frame_size);
        }
    });
    max_depth > 0
        && (max_depth >= limits.max_frames as usize || max_frame_bytes > limits.frame_bytes as u64)
}
