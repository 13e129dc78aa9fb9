//! Reduces one finding, localizes it, and infers its signature.

use crate::{
    BugSignature,
    bug_signature::create_id,
    inference::infer_signature,
    predicate::RuntimePredicate,
    wrong_range::{enable_checkpoints, find_wrong_range, is_about_pruning},
};
use bpfdiff_executor::Crash;
use bpfdiff_model::ExecutionResult;
use bpfdiff_oracle::{
    CheckOptions, CheckResult, Checker, Finding, Mismatch, MismatchKind, RuntimeSet, Skip,
    known::KnownIssues,
    replay::{add_failing_peers, select_peer_engines},
    reproduce::REPRODUCTION_RUNS,
};
use bpfdiff_reducer::{
    FirstDivergence, InterestingnessTest, Limits, TracedProgram, localize, minimize,
};
use bpfdiff_testcase::Case;
use std::{
    fmt,
    time::{Duration, Instant},
};

/// The time limit of a reduction. Only hangs and slow external runtimes come near it.
pub const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(45);

/// An emulated guest can take a second to load a longer program, whose reduction therefore gets
/// `SLOW_TIME_FACTOR` times the limit.
const MAX_QUICK_SLOTS: usize = 2000;
const SLOW_TIME_FACTOR: u32 = 4;

/// A finding after reduction. It formats as a `.data` file with the summary as leading comments.
#[derive(Clone, Debug)]
pub struct Reduced {
    /// The reduced program, with every engine that fails on it.
    pub finding: Finding,
    /// The first wrong instruction, if it was found.
    pub first_divergence: Option<FirstDivergence>,
    /// What identifies the bug.
    pub signature: BugSignature,
    /// The names of the engines that agree with the model on the reduced program.
    pub passing_runtimes: Vec<String>,
    /// The number of runs, out of 8, in which the reduced program failed.
    pub failure_count: u32,
    /// False if a time limit or a crash cut the reduction short.
    pub is_complete: bool,
    /// A failing program for each other instruction form of the bug's trigger.
    pub variants: Vec<Case>,
}

impl Reduced {
    /// Wraps `finding` without reducing it.
    pub fn from_unreduced(mut finding: Finding) -> Self {
        // A replay has no other release to compare with, and may lack the features that the probes found.
        finding.case.must_load |= finding.kind() == MismatchKind::RejectsValid;
        Self {
            signature: BugSignature::without_trigger(&finding),
            finding,
            first_divergence: None,
            passing_runtimes: Vec::new(),
            failure_count: REPRODUCTION_RUNS,
            is_complete: false,
            variants: Vec::new(),
        }
    }

    /// Returns an id that is the same whichever form of the trigger the reduced program has.
    pub fn create_dedup_token(&self) -> String {
        let forms = self.signature.iter_forms().filter(|_| {
            !self.signature.is_for_malformed_programs()
                && self.signature.kind != MismatchKind::WrongRange
        });
        let mismatches = &self.finding.mismatches;
        if let Some(form) = forms.min_by_key(|form| form.index()) {
            return create_id(mismatches, &form.to_string());
        }
        // Without an instruction, only the location or the signal separates two crashes.
        let signature = mismatches.first().map(|mismatch| mismatch.difference.signature());
        let detail = signature.and_then(|signature| {
            let location = signature
                .source_location
                .as_deref()
                .and_then(|location| location.split('/').rfind(|part| !part.starts_with("0x")));
            location.map(String::from).or(signature.signal.map(Crash::format_signal))
        });
        match detail {
            Some(detail) => create_id(mismatches, &format!("{} {detail}", self.signature.kind)),
            None => self.signature.issue.id.clone(),
        }
    }

    /// Returns the finding's summary, with the first wrong instruction and the failure rate.
    pub fn summary(&self) -> Vec<String> {
        let mut lines = self.finding.summary();
        let notes = lines.split_off(self.finding.mismatches.len());
        if let Some(divergence) = &self.first_divergence {
            lines.push(format!("first wrong {divergence}"));
        }
        if (1..REPRODUCTION_RUNS).contains(&self.failure_count) {
            let count = self.failure_count;
            lines.push(format!(
                "it does not fail every time, but in {count} of {REPRODUCTION_RUNS} runs"
            ));
        }
        if !self.is_complete {
            lines.push("the reduction was cut short".into());
        }
        lines.extend(notes);
        lines
    }
}

impl fmt::Display for Reduced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.finding.to_data_file().with_comments(&self.summary()).fmt(f)
    }
}

/// Reduces `finding` on its first failing runtime, for about `time_limit` at most. A long program
/// gets four times that on a slow external runtime.
///
/// # Panics
///
/// If `finding` has no mismatch, or its first runtime is not in `checker`.
pub fn reduce_finding(
    checker: &mut Checker,
    finding: Finding,
    options: &CheckOptions<'_>,
    time_limit: Duration,
) -> Reduced {
    let finding = find_wrong_range(checker, &finding, options).unwrap_or(finding);
    let finding = enable_checkpoints(checker, &finding, options).unwrap_or(finding);
    // A known issue can have the trigger of this finding, although it explains another kind of mismatch.
    let no_issues = checker.create_matcher(&KnownIssues::default());
    // An issue must not keep a claim about pruning from being reduced to the wrong range that causes it either.
    let issues = if is_about_pruning(&finding) || is_masked(checker, &finding, options) {
        &no_issues
    } else {
        options.issues
    };
    let options = &CheckOptions { issues, ..*options };
    let index = find_failing_runtime(checker, &finding);
    let case = checker
        .adapt_case(index, &finding.case, options.issues)
        .unwrap_or_else(|| finding.case.clone());
    let mut program = TracedProgram::new(Case { saves_registers: false, ..case });
    let is_slow =
        checker.info(index).runs_apart && program.case.code.insns().len() > MAX_QUICK_SLOTS;
    let time_limit = if is_slow { time_limit * SLOW_TIME_FACTOR } else { time_limit };
    // A hang is measured with the short timeout until its last confirmation.
    let is_hang = finding.kind() == MismatchKind::Hang;
    let quick_options = CheckOptions { is_candidate: is_hang, ..*options };

    let limits = create_limits(&program, time_limit * 2 / 3, options);
    let initial = match measure_failure(checker, index, &program.case, &quick_options, &limits) {
        Measurement::Failed(failure) => failure,
        Measurement::NotReproduced => {
            return create_irreproducible(Finding { flaky: true, ..finding });
        }
        Measurement::Interrupted => return Reduced::from_unreduced(finding),
    };
    let attempt_count = if initial.count == REPRODUCTION_RUNS { 1 } else { REPRODUCTION_RUNS };
    let predicate = RuntimePredicate::new(checker, index, options);
    let mut test = InterestingnessTest::new(
        predicate,
        initial.mismatch.difference.clone(),
        Limits { attempt_count, ..limits },
    );
    minimize(&mut program, &mut test);
    let is_minimized = !test.is_past_deadline();
    let last_difference = test.difference;

    let create_finding =
        |mismatch| Finding::new(program.case.clone(), program.trace.result, mismatch);
    let is_hang = last_difference.kind() == MismatchKind::Hang;
    let quick_options = CheckOptions { is_candidate: is_hang, ..*options };
    let limits = Limits { attempt_count, ..create_limits(&program, time_limit / 3, options) };
    let failure = match measure_failure(checker, index, &program.case, &quick_options, &limits) {
        Measurement::Failed(failure) => failure,
        Measurement::NotReproduced => return create_irreproducible(finding),
        Measurement::Interrupted if is_hang => return Reduced::from_unreduced(finding),
        // The partly reduced program cannot be run again, so its exact difference is unknown.
        Measurement::Interrupted => {
            return Reduced::from_unreduced(create_finding(Mismatch {
                difference: last_difference,
                ..initial.mismatch
            }));
        }
    };
    let difference = failure.mismatch.difference.clone();
    let reduced_finding = add_failing_peers(checker, create_finding(failure.mismatch), options);
    // The original program can lack claims, because its log is too long. In a reduced program, even a wrong range that an
    // issue explains is the cause.
    let unfiltered = CheckOptions { issues: &no_issues, ..*options };
    if let Some(cause) = find_wrong_range(checker, &reduced_finding, &unfiltered) {
        return reduce_finding(checker, cause, &unfiltered, time_limit / 3);
    }

    let predicate = RuntimePredicate::new(checker, index, options);
    let mut test = InterestingnessTest::new(predicate, difference, limits);
    // The mismatch of a malformed program already names its instruction.
    let is_malformed = test.difference.signature().rule.is_some();
    let first_divergence = if is_malformed { None } else { localize(&program, &mut test) };
    let (mut signature, mut variants) =
        infer_signature(&program, &mut test, first_divergence.as_ref(), &reduced_finding);
    // Inference takes whatever reduction has left for a condition of the bug.
    if !is_minimized {
        signature.widen();
    }
    let is_complete = is_minimized && !test.is_past_deadline();
    let passing_runtimes = find_passing_engines(checker, index, &reduced_finding, options);
    if is_hang {
        match measure_failure(checker, index, &program.case, options, &limits) {
            Measurement::Failed(_) => {}
            Measurement::NotReproduced => return create_irreproducible(finding),
            Measurement::Interrupted => return Reduced::from_unreduced(finding),
        }
    }
    let reduced = Reduced::from_unreduced(reduced_finding);
    for variant in &mut variants {
        variant.must_load = reduced.finding.case.must_load;
    }
    Reduced {
        first_divergence,
        signature,
        passing_runtimes,
        failure_count: failure.count,
        is_complete,
        variants,
        ..reduced
    }
}

/// Returns true if the case of `finding` triggers an issue in `options`, and its workaround is
/// impossible or removes the failure.
pub(crate) fn is_masked(
    checker: &mut Checker,
    finding: &Finding,
    options: &CheckOptions<'_>,
) -> bool {
    let index = find_failing_runtime(checker, finding);
    let Some(patched) = checker.adapt_case(index, &finding.case, options.issues) else {
        return true;
    };
    checker.convert_case(index, &finding.case).is_ok_and(|unpatched| *unpatched != patched)
        && !matches!(checker.check_candidate(index, &patched, options), CheckResult::Differs(_))
}

/// Returns a smaller case that fails like `case` on runtime `index`, with the model's result for
/// it, or `None` if `case` does not fail. Unlike [`reduce_finding`], it identifies no bug.
pub fn minimize_failure(
    checker: &mut Checker,
    index: usize,
    case: &Case,
    options: &CheckOptions<'_>,
    time_limit: Duration,
) -> Option<(Case, ExecutionResult)> {
    let mut program = TracedProgram::new(checker.adapt_case(index, case, options.issues)?);
    let CheckResult::Differs(difference) = checker.check_candidate(index, &program.case, options)
    else {
        return None;
    };
    let limits = create_limits(&program, time_limit, options);
    minimize(
        &mut program,
        &mut InterestingnessTest::new(
            RuntimePredicate::new(checker, index, options),
            difference,
            limits,
        ),
    );
    Some((program.case, program.trace.result))
}

/// Returns the limits for `program` that end after `time_limit`, or at the deadline of `options`.
fn create_limits(
    program: &TracedProgram,
    time_limit: Duration,
    options: &CheckOptions<'_>,
) -> Limits {
    let remaining = options
        .deadline
        .map_or(time_limit, |deadline| deadline.saturating_duration_since(Instant::now()));
    Limits::new(program, time_limit.min(remaining))
}

/// Infers the signature of `reduced` again, with the known issues in `options`.
pub(crate) fn reinfer_signature(
    checker: &mut Checker,
    reduced: &Reduced,
    options: &CheckOptions<'_>,
) -> BugSignature {
    let Reduced { finding, first_divergence, .. } = reduced;
    let index = find_failing_runtime(checker, finding);
    let program = TracedProgram::new(finding.case.clone());
    let mut test = InterestingnessTest::new(
        RuntimePredicate::new(checker, index, options),
        finding.mismatches[0].difference.clone(),
        create_limits(&program, DEFAULT_TIME_LIMIT / 3, options),
    );
    infer_signature(&program, &mut test, first_divergence.as_ref(), finding).0
}

fn find_failing_runtime(checker: &Checker, finding: &Finding) -> usize {
    let name = &finding.mismatches[0].runtime;
    checker.find_runtime(name).unwrap_or_else(|| panic!("runtime `{name}` is not selected"))
}

fn create_irreproducible(finding: Finding) -> Reduced {
    Reduced { failure_count: 0, is_complete: true, ..Reduced::from_unreduced(finding) }
}

/// How a case fails in [`REPRODUCTION_RUNS`] runs.
struct Failure {
    count: u32,
    /// The mismatch in the last failing run.
    mismatch: Mismatch,
}

enum Measurement {
    Failed(Box<Failure>),
    NotReproduced,
    /// No runtime can be called any more, because of a deadline or a crash.
    Interrupted,
}

/// Runs `case` repeatedly on runtime `index`.
fn measure_failure(
    checker: &mut Checker,
    index: usize,
    case: &Case,
    options: &CheckOptions<'_>,
    limits: &Limits,
) -> Measurement {
    let options = CheckOptions { max_steps: limits.max_steps, ..*options };
    let mut measurement = Measurement::NotReproduced;
    let mut count = 0;
    for _ in 0..REPRODUCTION_RUNS {
        let difference = match checker.check_candidate(index, case, &options) {
            CheckResult::Differs(difference) => difference,
            CheckResult::Skipped(Skip::ProcessCrashed | Skip::Deadline) => {
                return Measurement::Interrupted;
            }
            _ => continue,
        };
        let mismatch = checker.create_mismatch(index, case, difference);
        // Each further run would cost a timeout or a reboot.
        if matches!(mismatch.difference.kind(), MismatchKind::Hang | MismatchKind::KernelCrash) {
            return Measurement::Failed(Box::new(Failure { count: REPRODUCTION_RUNS, mismatch }));
        }
        count += 1;
        measurement = Measurement::Failed(Box::new(Failure { count, mismatch }));
    }
    measurement
}

/// Returns the names of the engines that pass the case of `finding`, whose first runtime is `index`.
fn find_passing_engines(
    checker: &mut Checker,
    index: usize,
    finding: &Finding,
    options: &CheckOptions<'_>,
) -> Vec<String> {
    let mut names = Vec::new();
    for peer in select_peer_engines(checker, RuntimeSet::single(index)).iter() {
        let name = checker.info(peer).name.to_string();
        if !finding.blamed().contains(&name.as_str())
            && checker.check_candidate(peer, &finding.case, options).is_pass()
        {
            names.push(name);
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_isa::{Dialect, assemble};
    use bpfdiff_oracle::Difference;

    #[test]
    fn unreduced_crashes_are_separated_by_signal_and_location() {
        let create_token = |crash| {
            let case = Case::new(assemble("mov r0, 0\nexit", Dialect::Rfc9669).unwrap());
            let mismatch = Mismatch {
                runtime: "vm".into(),
                family: "vm".into(),
                version: "1.0.0".into(),
                architecture: None,
                options: None,
                issues: Vec::new(),
                log: String::new(),
                difference: Difference::Crash(crash),
            };
            Reduced::from_unreduced(Finding::new(case, ExecutionResult::Returned(0), mismatch))
                .create_dedup_token()
        };
        let crashes = [
            Crash::Signal(8),
            Crash::Signal(11),
            Crash::Panic("index 7 (vm/src/jit.rs:38)".into()),
        ];
        assert_eq!(
            crashes.map(create_token),
            ["vm-signal-sigfpe", "vm-signal-sigsegv", "vm-panic-jit-rs-38"]
        );
    }
}
