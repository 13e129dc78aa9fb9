//! Decides whether a candidate still reproduces the failure that is being reduced.

use crate::{
    budget::fit_budget,
    reachability::may_read_uninitialized_r0,
    trace::{Event, MAX_TRACE_STEPS},
    traced_program::{TracedProgram, remove_unreachable},
};
use bpfdiff_model::{ExecutionResult, Model, Step};
use bpfdiff_oracle::{Difference, MismatchKind, validity::is_well_formed};
use bpfdiff_testcase::Case;
use std::{
    mem,
    time::{Duration, Instant},
};

/// The kinds of mismatch that one wrong value can turn into later in a run.
const DOWNSTREAM_KINDS: [MismatchKind; 5] = [
    MismatchKind::WrongValue,
    MismatchKind::WrongError,
    MismatchKind::WrongCount,
    MismatchKind::Signal,
    MismatchKind::Hang,
];

/// The result of one candidate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TestResult {
    /// The runtime agrees with the model.
    Passed,
    /// The runtime differs from the model.
    Failed(Difference),
    /// The candidate was rejected, is undefined, or triggers a known issue.
    Inconclusive,
}

/// Tests candidates on the failing runtime.
pub trait Predicate {
    /// Tests `case`. A case that takes the model more than `max_steps` is inconclusive.
    fn test(&mut self, case: &Case, max_steps: u64) -> TestResult;

    /// Returns true if the runtime rejects a program that contains unreachable code.
    fn rejects_unreachable_code(&self) -> bool {
        false
    }
}

impl<F: FnMut(&Case) -> TestResult> Predicate for F {
    fn test(&mut self, case: &Case, _max_steps: u64) -> TestResult {
        self(case)
    }
}

/// The budget of a reduction.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The step limit for each candidate, because an edit can create an endless loop.
    pub max_steps: u64,
    /// After this instant, every candidate is inconclusive.
    pub deadline: Instant,
    /// The number of runs in which a candidate has to fail once.
    pub attempt_count: u32,
    /// A candidate has to be well formed and to return, so that no edit exchanges the bug for a
    /// runtime's reaction to an invalid program.
    pub requires_validity: bool,
}

impl Limits {
    /// Allows each candidate one attempt and about twice the steps of `program`, and all
    /// candidates together `time_limit`. If `program` is valid, candidates have to be too.
    pub fn new(program: &TracedProgram, time_limit: Duration) -> Self {
        let size = program.trace.events.len() + program.case.code.insns().len();
        let max_steps = (2 * size as u64 + 1000).min(MAX_TRACE_STEPS);
        let returns = matches!(program.trace.result, ExecutionResult::Returned(_));
        let requires_validity =
            returns && !program.case.must_not_crash && is_well_formed(&program.case);
        Self {
            max_steps,
            deadline: Instant::now() + time_limit,
            attempt_count: 1,
            requires_validity,
        }
    }
}

/// A [`Predicate`], with the failure that candidates have to preserve.
pub struct InterestingnessTest<P> {
    /// Tests the candidates.
    pub predicate: P,
    /// The failure. A candidate reproduces it if its difference has the same signature.
    pub difference: Difference,
    /// The wrong instruction, once it is known. A candidate has to execute it on the same operands,
    /// so that no edit exchanges this bug for another.
    pub pinned_event: Option<Event>,
    /// The budget.
    pub limits: Limits,
    /// Probes, like all other candidates, have to fail with the signature of `difference`.
    pub(crate) keeps_signature: bool,
    model: Model,
}

impl<P: Predicate> InterestingnessTest<P> {
    /// Creates a test for candidates that fail under `predicate` like `difference`.
    pub fn new(predicate: P, difference: Difference, limits: Limits) -> Self {
        Self {
            predicate,
            difference,
            pinned_event: None,
            limits,
            keeps_signature: false,
            model: Model::default(),
        }
    }

    /// Returns true once every candidate is inconclusive.
    pub fn is_past_deadline(&self) -> bool {
        Instant::now() > self.limits.deadline
    }

    /// Removes the unreachable code of `candidate` if the runtime would reject it.
    pub fn normalize(&self, candidate: Option<Case>) -> Option<Case> {
        let case = candidate?;
        if self.predicate.rejects_unreachable_code() && !case.must_not_crash {
            return remove_unreachable(case);
        }
        Some(case)
    }

    /// Tests `case` until it does not pass, for at most `limits.attempt_count` runs.
    pub fn run_predicate(&mut self, case: &Case) -> TestResult {
        if self.is_past_deadline() || !self.is_valid_candidate(case) {
            return TestResult::Inconclusive;
        }
        for _ in 0..self.limits.attempt_count {
            let result = self.predicate.test(case, self.limits.max_steps);
            if result != TestResult::Passed {
                return result;
            }
        }
        TestResult::Passed
    }

    fn is_valid_candidate(&mut self, case: &Case) -> bool {
        if !self.limits.requires_validity {
            return true;
        }
        self.model.set_step_limit(self.limits.max_steps);
        is_well_formed(case)
            && matches!(self.model.run(case, &mut ()), ExecutionResult::Returned(_))
    }

    /// Returns the difference on `case` if it is this failure. Unless `keeps_signature` is set, it
    /// can also be an earlier stage of this failure.
    pub(crate) fn find_related_difference(&mut self, case: &Case) -> Option<Difference> {
        let TestResult::Failed(difference) = self.run_predicate(case) else { return None };
        let are_both_downstream = DOWNSTREAM_KINDS.contains(&difference.kind())
            && DOWNSTREAM_KINDS.contains(&self.difference.kind());
        // One crash does not cause another.
        let is_other_crash = difference.kind().is_crash() && self.difference.kind().is_crash();
        let may_be_cause = are_both_downstream && !is_other_crash && !self.keeps_signature;
        (may_be_cause || self.has_same_signature(&difference)).then_some(difference)
    }

    pub(crate) fn has_same_signature(&self, difference: &Difference) -> bool {
        match (&self.difference, difference) {
            (Difference::WrongRange(claim), Difference::WrongRange(_))
                if claim.is_about_pruning() =>
            {
                true
            }
            _ => difference.signature() == self.difference.signature(),
        }
    }

    /// Returns true if no event is pinned, or if `case` repeats `pinned_event` as its last step or
    /// directly before the first execution of an instruction. No probe can localize another step.
    pub fn executes_pinned_event(&mut self, case: &Case) -> bool {
        let Some(event) = self.pinned_event else { return true };
        let mut is_repeated = false;
        let mut follows_event = false;
        let mut is_executed = vec![false; case.code.insns().len()];
        self.model.set_step_limit(self.limits.max_steps);
        self.model.run(case, &mut |step: &Step<'_>| {
            let is_first_execution = !mem::replace(&mut is_executed[step.slot.index()], true);
            is_repeated |= is_first_execution && follows_event;
            follows_event = event.is_repeated_by(step);
        });
        is_repeated || follows_event
    }

    /// Returns true if `case` repeats the pinned event and fails with the same signature.
    pub fn reproduces(&mut self, case: &Case) -> bool {
        if self.is_past_deadline() || !self.executes_pinned_event(case) {
            return false;
        }
        match self.run_predicate(case) {
            TestResult::Failed(difference) => self.has_same_signature(&difference),
            TestResult::Passed | TestResult::Inconclusive => false,
        }
    }

    /// Replaces `program` with `candidate` if that reproduces the failure. Returns true if it did.
    pub(crate) fn try_candidate(
        &mut self,
        program: &mut TracedProgram,
        candidate: Option<Case>,
    ) -> bool {
        let Some(mut case) = self.normalize(candidate) else { return false };
        if case == program.case {
            return false;
        }
        if may_read_uninitialized_r0(&case) && !may_read_uninitialized_r0(&program.case) {
            return false;
        }
        if !self.reproduces(&case) {
            let is_new = |fitted: &Case| fitted.code != program.case.code;
            match fit_budget(program, case).filter(is_new) {
                Some(fitted) if self.reproduces(&fitted) => case = fitted,
                _ => return false,
            }
        }
        let candidate = TracedProgram::new(case);
        // A program without its `exit` would be shorter, but much harder to understand.
        let returns =
            |program: &TracedProgram| matches!(program.trace.result, ExecutionResult::Returned(_));
        if returns(program) && !returns(&candidate) {
            return false;
        }
        *program = candidate;
        true
    }
}
