//! Replays a case on several runtimes, and combines their results into a verdict.

use crate::{
    CheckOptions, CheckResult, Checker, Finding, Mismatch, RuntimeSet, Skip, Verdict,
    plan::has_unwinding_call,
};

use bpfdiff_model::{ExecutionResult, Model, StopReason};
use bpfdiff_testcase::{Case, DataFile, Expectation};

/// The result of one program on all runtimes, with the result of each.
#[derive(Clone, Debug)]
pub struct Replay {
    /// The combined result.
    pub verdict: Verdict,
    /// How the model's run ends, or `None` if there is no program to run.
    pub expected: Option<ExecutionResult>,
    /// The index and the result of each runtime.
    pub results: Vec<(usize, CheckResult)>,
}

/// Runs the bytecode of `file` on every runtime that supports its dialect. An RFC 9669 file goes to
/// all runtimes, and each is compared with the meaning of the bytecode in its own dialect.
pub fn replay_file(checker: &mut Checker, file: &DataFile, options: &CheckOptions<'_>) -> Replay {
    let mut model = Model::default();
    let expected = model.run(&file.case, &mut ());
    let may_unwind = has_unwinding_call(&model);
    let is_defined = match expected {
        ExecutionResult::Returned(_) => true,
        ExecutionResult::Stopped(StopReason::Fault(_), _) => {
            file.case.dialect().has_defined_faults()
        }
        ExecutionResult::Stopped(StopReason::Undefined(_), _) => false,
    };
    let undefined = Skip::Undefined(file.case.dialect(), expected);
    let mut results = Vec::new();
    let mut mismatches = Vec::new();
    for index in checker.select_runtimes(|_| true).iter() {
        let (mut result, mismatch) = replay_on_runtime(checker, index, &file.case, options);
        if result == CheckResult::Agreed
            && !is_defined
            && !matches_expectation(checker, index, file)
        {
            result = CheckResult::Survived(undefined.clone());
        }
        results.push((index, result));
        mismatches.extend(mismatch);
    }

    let stated_result = match file.expectation {
        // The file may state the result of a runtime whose helper 5 ends the program.
        Some(Expectation::Result(stated))
            if mismatches.is_empty()
                && expected != ExecutionResult::Returned(stated)
                && may_unwind =>
        {
            return Replay {
                verdict: Verdict::Skipped(Skip::HelperMayUnwind),
                expected: Some(expected),
                results,
            };
        }
        Some(Expectation::Result(stated))
            if is_defined && expected != ExecutionResult::Returned(stated) =>
        {
            Some(stated)
        }
        _ => None,
    };
    let (mismatches, known_mismatches): (Vec<_>, Vec<_>) =
        mismatches.into_iter().partition(|mismatch| mismatch.issues.is_empty());
    let skip_reasons = results.iter().filter_map(|(_, result)| result.get_skip_reason());
    let skip_reason = skip_reasons.min_by_key(|reason| matches!(reason, Skip::NoRuntime(_)));
    let has_agreement = results.iter().any(|(_, result)| *result == CheckResult::Agreed);
    let is_model_only = !checker.infos().any(|info| info.is_engine());
    let verdict = if !mismatches.is_empty() || stated_result.is_some() {
        let case = file.case.clone();
        Verdict::Diverge(Box::new(Finding {
            case,
            expected,
            mismatches,
            stated_result,
            flaky: false,
        }))
    } else if !known_mismatches.is_empty() {
        Verdict::Known(known_mismatches)
    } else if has_agreement || (is_model_only && is_defined && skip_reason.is_none()) {
        Verdict::Agree
    } else {
        Verdict::Skipped(skip_reason.unwrap_or(undefined))
    };
    Replay { verdict, expected: Some(expected), results }
}

/// Replays `finding` on all engines, and returns it with every engine that fails. If one of its
/// runtimes no longer fails, returns it unchanged except that `flaky` is set.
pub fn confirm_finding(
    checker: &mut Checker,
    finding: Finding,
    options: &CheckOptions<'_>,
) -> Finding {
    let runtimes = select_failing_runtimes(checker, &finding);
    let mismatches = collect_mismatches(checker, runtimes, &finding.case, options);
    if mismatches.len() < finding.mismatches.len() {
        return Finding { flaky: true, ..finding };
    }
    add_failing_peers(checker, Finding { mismatches, ..finding }, options)
}

/// Returns `finding` with a mismatch for each other engine that fails on its case, in runtime order.
pub fn add_failing_peers(
    checker: &mut Checker,
    mut finding: Finding,
    options: &CheckOptions<'_>,
) -> Finding {
    let failing_runtimes = select_failing_runtimes(checker, &finding);
    let peers = select_peer_engines(checker, failing_runtimes)
        .filter(|index| !failing_runtimes.contains(index));
    // Only the runtimes of the finding are known to have all features of its case.
    let case = Case { must_load: false, ..finding.case.clone() };
    finding.mismatches.extend(collect_mismatches(checker, peers, &case, options));
    finding.mismatches.sort_by_key(|mismatch| checker.find_runtime(&mismatch.runtime));
    finding
}

/// Returns the engines on which to replay a finding of `failing_runtimes`. An engine that needs a
/// dedicated worker is slow, and is included only if a failing runtime is of that kind too.
pub fn select_peer_engines(checker: &Checker, failing_runtimes: RuntimeSet) -> RuntimeSet {
    let includes_slow =
        failing_runtimes.iter().any(|index| checker.info(index).needs_dedicated_worker());
    checker.select_runtimes(|info| {
        info.is_engine() && (includes_slow || !info.needs_dedicated_worker())
    })
}

fn select_failing_runtimes(checker: &Checker, finding: &Finding) -> RuntimeSet {
    let names = finding.blamed();
    checker.select_runtimes(|info| names.contains(&&*info.name))
}

/// Returns the mismatches of `runtimes` on `case` that no known issue explains.
fn collect_mismatches(
    checker: &mut Checker,
    runtimes: RuntimeSet,
    case: &Case,
    options: &CheckOptions<'_>,
) -> Vec<Mismatch> {
    let mismatches =
        runtimes.iter().filter_map(|index| replay_on_runtime(checker, index, case, options).1);
    mismatches.filter(|mismatch| mismatch.issues.is_empty()).collect()
}

/// Checks `case` in a dialect of runtime `index`. Returns the result, and its mismatch if it has one.
fn replay_on_runtime(
    checker: &mut Checker,
    index: usize,
    case: &Case,
    options: &CheckOptions<'_>,
) -> (CheckResult, Option<Mismatch>) {
    let case = match checker.convert_case(index, case) {
        Ok(case) => case,
        Err(reason) => return (CheckResult::Skipped(reason), None),
    };
    let result = checker.check_case(index, &case, options);
    let mismatch = match result.clone() {
        CheckResult::Differs(difference) => Some(checker.create_mismatch(index, &case, difference)),
        CheckResult::Known(difference, issues) => {
            Some(Mismatch { issues, ..checker.create_mismatch(index, &case, difference) })
        }
        _ => None,
    };
    (result, mismatch)
}

/// Returns true if, in the dialect of runtime `index`, the program of `file` ends as the file
/// states. A file without an expectation has to return, because a fault at its first access would
/// agree on any engine.
fn matches_expectation(checker: &Checker, index: usize, file: &DataFile) -> bool {
    let Ok(case) = checker.convert_case(index, &file.case) else { return false };
    match (&file.expectation, run_model(&case)) {
        (Some(Expectation::Result(stated)), result) => result == ExecutionResult::Returned(*stated),
        (Some(_), _) => true,
        (None, result) => matches!(result, ExecutionResult::Returned(_)),
    }
}

pub(crate) fn run_model(case: &Case) -> ExecutionResult {
    Model::default().run(case, &mut ())
}
