//! Executes one case on one runtime, and classifies the outcome.

use crate::{
    Difference, Reference, Skip,
    claims::find_wrong_claim,
    compare::find_difference,
    known::IssueMatcher,
    malformed::MalformedCheck,
    plan::Plan,
    validity::{find_required_features, is_valid},
};
use bpfdiff_executor::{Executor, Isolation, Outcome, Pace, Request, Stage};
use bpfdiff_isa::{AluOp, Code, Diagnostic, Insn, Reg, Width};
use bpfdiff_model::{ExecutionResult, MAX_STEPS};
use bpfdiff_testcase::{Case, VmConfig};
use std::time::Instant;

/// Many candidates send a wrong engine into an endless loop, so its timeout is divided by this.
const CANDIDATE_TIMEOUT_DIVISOR: u32 = 10;
/// Every runtime has to accept programs of this many slots. It may reject longer ones.
const MIN_SLOT_LIMIT: usize = 4096;

/// The parameters of a check.
#[derive(Clone, Copy)]
pub struct CheckOptions<'a> {
    /// The known issues to work around, and to attribute mismatches to.
    pub issues: &'a IssueMatcher,
    /// Where the runtime executes.
    pub isolation: Isolation,
    /// A case that takes the model more steps is skipped.
    pub max_steps: u64,
    /// The case is a reduction candidate, which gets a shorter timeout. No verdict may use this.
    pub is_candidate: bool,
    /// The case is a generated program, whose verification may be abandoned if it is slow.
    pub is_generated: bool,
    /// After this instant, every case is skipped.
    pub deadline: Option<Instant>,
}

impl<'a> CheckOptions<'a> {
    /// Creates options with the model's full step limit and the full timeout.
    pub fn new(issues: &'a IssueMatcher, isolation: Isolation) -> Self {
        Self {
            issues,
            isolation,
            max_steps: MAX_STEPS,
            is_candidate: false,
            is_generated: false,
            deadline: None,
        }
    }
}

/// The result of one case on one runtime.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CheckResult {
    /// The engine ran the case, and its state equals the model's.
    Agreed,
    /// A verifier without an engine accepted the case.
    Accepted,
    /// The runtime rejected the case.
    Rejected(Diagnostic),
    /// The runtime differs from the model, and no known issue explains it.
    Differs(Difference),
    /// The runtime differs from the model because of the known issues with these ids.
    Known(Difference, Vec<String>),
    /// The runtime loaded the case without crashing, but its result cannot be compared.
    Survived(Skip),
    /// The runtime was not called.
    Skipped(Skip),
}

impl CheckResult {
    /// Returns true if an engine agreed with the model, or a verifier accepted the case.
    pub fn is_pass(&self) -> bool {
        matches!(self, Self::Agreed | Self::Accepted)
    }

    /// Returns why the case was neither compared nor accepted, if that is so.
    pub fn get_skip_reason(&self) -> Option<Skip> {
        match self {
            Self::Agreed | Self::Accepted | Self::Differs(_) => None,
            Self::Rejected(diagnostic) => Some(Skip::Rejected(diagnostic.message.clone())),
            Self::Known(..) => Some(Skip::KnownIssue),
            Self::Survived(reason) | Self::Skipped(reason) => Some(reason.clone()),
        }
    }

    /// Returns the runtime's outcome as JSON output names it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Agreed => "agree",
            Self::Accepted => "accepted",
            Self::Rejected(_) => "rejected",
            Self::Differs(_) => "diverge",
            Self::Known(..) => "known",
            Self::Survived(_) | Self::Skipped(_) => "skipped",
        }
    }
}

/// Checks `case`, whose run on the model is `reference`, on runtime `index` of `executors`.
pub(crate) fn execute_and_compare(
    executors: &mut [Executor],
    index: usize,
    case: &Case,
    reference: &Reference,
    options: &CheckOptions<'_>,
) -> CheckResult {
    let mut result = execute_plan(&mut executors[index], case, reference, options);
    if let CheckResult::Rejected(diagnostic) = result {
        result = classify_rejection(executors, index, case, reference, options, diagnostic);
    } else if case.must_not_crash {
        result =
            MalformedCheck { executors, index, case, reference, options }.judge_acceptance(result);
    }
    let CheckResult::Differs(difference) = result else { return result };
    let info = executors[index].info();
    let issue_ids = options.issues.explain_difference(&reference.matches, index, info, &difference);
    if issue_ids.is_empty() {
        CheckResult::Differs(difference)
    } else {
        CheckResult::Known(difference, issue_ids)
    }
}

pub(crate) fn execute_plan(
    executor: &mut Executor,
    case: &Case,
    reference: &Reference,
    options: &CheckOptions<'_>,
) -> CheckResult {
    executor.last_claims = None;
    if options.deadline.is_some_and(|deadline| Instant::now() > deadline) {
        return CheckResult::Skipped(Skip::Deadline);
    }
    let info = executor.info();
    let plan = Plan::new(info, case, reference);
    if let Plan::Skip(reason) = plan {
        return CheckResult::Skipped(reason);
    }
    let stage = plan.get_stage().expect("only a skip has no stage");
    let mut timeout = plan.compute_timeout(info, case, &reference.model);
    if options.is_candidate && info.pace == Pace::Fast {
        timeout /= CANDIDATE_TIMEOUT_DIVISOR;
    }
    let CheckOptions { is_candidate, is_generated, .. } = *options;
    let request = Request { stage, timeout, is_candidate, is_generated };
    // The claims of a verifier without an engine cost nothing extra.
    let needs_claims = info.reports_claims
        && !case.must_not_crash
        && !matches!(plan, Plan::Survive(..))
        && (!info.is_engine() || case.settings.has_tuning(VmConfig::REPORTED_CLAIMS));
    let first_request =
        if needs_claims { Request { stage: Stage::Analyse, ..request } } else { request };
    let outcome = match executor.execute(case, first_request, options.isolation) {
        Some(Outcome::Analysed(claims)) => {
            if let Some(difference) = find_wrong_claim(case, &claims, options.max_steps) {
                return CheckResult::Differs(difference);
            }
            executor.last_claims = Some(claims);
            match stage {
                Stage::Run => executor.execute(case, request, options.isolation),
                _ => Some(Outcome::Accepted),
            }
        }
        other => other,
    };
    let Some(outcome) = outcome else { return CheckResult::Skipped(Skip::ProcessCrashed) };
    match (outcome, plan) {
        (Outcome::Rejected(diagnostic), _) => CheckResult::Rejected(diagnostic),
        (Outcome::Crashed(crash), _) => CheckResult::Differs(Difference::Crash(crash)),
        (Outcome::TimedOut { console }, _) => CheckResult::Differs(Difference::Timeout { console }),
        (_, Plan::ExpectRejection(difference)) => CheckResult::Differs(difference),
        (_, Plan::Survive(_, reason)) => CheckResult::Survived(reason),
        (Outcome::Completed(observation), Plan::Compare) => {
            find_difference(case, &reference.model, reference.result, &observation)
                .map_or(CheckResult::Agreed, CheckResult::Differs)
        }
        (_, Plan::Compare) => CheckResult::Survived(Skip::NoResult),
        _ => CheckResult::Accepted,
    }
}

/// Decides whether runtime `index` was allowed to reject `case` with `diagnostic`.
fn classify_rejection(
    executors: &mut [Executor],
    index: usize,
    case: &Case,
    reference: &Reference,
    options: &CheckOptions<'_>,
    diagnostic: Diagnostic,
) -> CheckResult {
    let returns = matches!(reference.result, ExecutionResult::Returned(_));
    if !returns || case.must_not_crash || !is_valid(case) {
        return CheckResult::Rejected(diagnostic);
    }
    if case.must_load || passes_on_counterpart(executors, index, case, reference, options) {
        return CheckResult::Differs(Difference::Rejected(diagnostic));
    }
    let info = executors[index].info();
    if info.analyses || !info.features(case.dialect()).contains(find_required_features(case)) {
        return CheckResult::Rejected(diagnostic);
    }
    if exceeds_slot_limit(&mut executors[index], case, options) {
        return CheckResult::Skipped(Skip::TooLong);
    }
    CheckResult::Differs(Difference::Rejected(diagnostic))
}

/// Returns true if runtime `index` is one of two releases, and the other one passes `case`.
fn passes_on_counterpart(
    executors: &mut [Executor],
    index: usize,
    case: &Case,
    reference: &Reference,
    options: &CheckOptions<'_>,
) -> bool {
    find_counterpart(executors, index, case).is_some_and(|counterpart| {
        execute_plan(&mut executors[counterpart], case, reference, options).is_pass()
    })
}

/// Returns the index of the other release of runtime `index`, if it supports the dialect of `case`.
pub(crate) fn find_counterpart(executors: &[Executor], index: usize, case: &Case) -> Option<usize> {
    let name = executors[index].info().counterpart.as_deref()?;
    executors
        .iter()
        .map(Executor::info)
        .position(|info| info.name == name && info.dialects.contains(&case.dialect()))
}

/// Returns true if `case` is longer than [`MIN_SLOT_LIMIT`], and `executor` also rejects a trivial
/// program of its length.
fn exceeds_slot_limit(executor: &mut Executor, case: &Case, options: &CheckOptions<'_>) -> bool {
    let slot_count = case.code.insns().len();
    if slot_count <= MIN_SLOT_LIMIT {
        return false;
    }
    let mut probe = Case::new(Code::new(case.dialect()));
    probe.code.rewrite(case.dialect(), |insns| {
        insns.resize(slot_count - 1, Insn::alu_imm(AluOp::Mov, Width::W64, Reg::R0, 0));
        insns.push(Insn::EXIT);
    });
    let outcome = executor.execute(&probe, Request::new(Stage::Run), options.isolation);
    matches!(outcome, Some(Outcome::Rejected(_)))
}
