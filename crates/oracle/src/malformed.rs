//! Judges a runtime that has not rejected a program which violates RFC 9669.

use crate::{
    CheckOptions, CheckResult, Difference, Reference, RuntimeSet, Skip,
    execution::{execute_plan, find_counterpart},
    plan::Plan,
    validator::checks_class,
};
use bpfdiff_executor::{Executor, Isolation, Stage};
use bpfdiff_isa::{RuleClass, Slot};
use bpfdiff_model::ExecutionResult;
use bpfdiff_testcase::Case;

/// A mutated program can loop forever.
const MAX_CLEARED_STEPS: u64 = 100_000;

/// The check of one program that may be malformed, on the runtime `index`.
pub(crate) struct MalformedCheck<'a> {
    pub(crate) executors: &'a mut [Executor],
    pub(crate) index: usize,
    pub(crate) case: &'a Case,
    /// The model's run of `case`.
    pub(crate) reference: &'a Reference,
    pub(crate) options: &'a CheckOptions<'a>,
}

impl MalformedCheck<'_> {
    /// Returns `result`, which the runtime had under the plan for `reference`, unless it has
    /// accepted a violation.
    pub(crate) fn judge_acceptance(mut self, result: CheckResult) -> CheckResult {
        if !matches!(result, CheckResult::Agreed | CheckResult::Accepted | CheckResult::Survived(_))
        {
            return result;
        }
        let Self { index, case, reference, options, .. } = self;
        let mut violations = case.code.find_violations();
        let info = self.executors[index].info();
        if info.analyses {
            violations.retain(|(slot, _)| reference.model.reached()[slot.index()]);
        }
        let stage = Plan::new(info, case, reference).get_stage();
        let (Some(mut stage), Some(&first_violation)) = (stage, violations.first()) else {
            return result;
        };
        let has_unused_field =
            violations.iter().any(|(_, rule)| rule.class() == RuleClass::UnusedFields);
        let cleared = if has_unused_field && stage != Stage::Run {
            self.run_with_cleared_fields()
        } else {
            None
        };
        if let Some(cleared) = &cleared {
            match self.run_isolated(index, case, cleared) {
                CheckResult::Rejected(diagnostic) => return CheckResult::Rejected(diagnostic),
                CheckResult::Agreed => stage = Stage::Run,
                CheckResult::Differs(_)
                    if let Some(difference) = self.compare_with_peers(cleared) =>
                {
                    return CheckResult::Differs(difference);
                }
                _ => {}
            }
        }
        let checked_violation = violations.into_iter().find(|&(_, rule)| {
            checks_class(
                &mut self.executors[index],
                case.dialect(),
                rule.class(),
                stage,
                options.isolation,
            )
        });
        let violation = checked_violation.or_else(|| {
            self.is_rejected_by_counterpart(cleared.as_ref()).then_some(first_violation)
        });
        violation.map_or(result, |(slot, rule)| {
            CheckResult::Differs(Difference::AcceptsInvalid { rule, slot })
        })
    }

    fn clear_unused_fields(&self, kept_slot: Option<Slot>) -> Case {
        Case { code: self.case.code.clear_unused_fields(kept_slot), ..self.case.clone() }
    }

    /// Returns the model's run of the program with zero in its unused fields, if that returns. Its
    /// result then depends on no address and on no uninitialized state.
    fn run_with_cleared_fields(&self) -> Option<Reference> {
        let mut cleared = Reference::default();
        let runtimes: RuntimeSet = (0..self.executors.len()).collect();
        let max_steps = self.options.max_steps.min(MAX_CLEARED_STEPS);
        cleared.run(
            &self.clear_unused_fields(None),
            max_steps,
            self.options.issues,
            runtimes,
            &mut (),
        );
        matches!(cleared.result, ExecutionResult::Returned(_)).then_some(cleared)
    }

    /// Runs `case` on engine `index` in a child process, and compares it with `cleared`. Known issues
    /// get no workaround, so a difference means little until the valid program has agreed.
    fn run_isolated(&mut self, index: usize, case: &Case, cleared: &Reference) -> CheckResult {
        let info = self.executors[index].info();
        let can_run = info.is_engine()
            && info.dialects.contains(&case.dialect())
            && self.options.isolation != Isolation::SingleProcess
            && !self.options.issues.may_hang(&cleared.matches, index);
        if !can_run {
            return CheckResult::Skipped(Skip::Malformed);
        }
        let options = CheckOptions { isolation: Isolation::ForkServer, ..*self.options };
        execute_plan(&mut self.executors[index], case, cleared, &options)
    }

    /// Returns the difference for the first unused field that changes the engine's result, if
    /// another engine of its family ignores that field.
    fn compare_with_peers(&mut self, cleared: &Reference) -> Option<Difference> {
        let index = self.index;
        // An engine that is wrong on the valid program too has another bug.
        if self.run_isolated(index, &self.clear_unused_fields(None), cleared) != CheckResult::Agreed
        {
            return None;
        }
        let find_difference =
            |check: &mut Self, case: Case| match check.run_isolated(index, &case, cleared) {
                CheckResult::Differs(difference) => Some((case, Box::new(difference))),
                _ => None,
            };
        let (slot, whole_slot) =
            self.case.code.find_violations().into_iter().find_map(|(slot, _)| {
                Some((slot, find_difference(self, self.clear_unused_fields(Some(slot)))?))
            })?;
        // A slot can have several nonzero fields, of which the rule has to name the one that matters.
        let single_fields = self.case.code.isolate_unused_fields(slot);
        let (case, difference) = single_fields
            .into_iter()
            .find_map(|code| find_difference(self, Case { code, ..self.case.clone() }))
            .unwrap_or(whole_slot);
        let (_, rule) = case.code.find_violations().into_iter().find(|entry| entry.0 == slot)?;
        let family = self.executors[index].info().family.clone();
        let peer_index = (0..self.executors.len()).find(|&peer| {
            peer != index
                && self.executors[peer].info().family == family
                && self.run_isolated(peer, &case, cleared) == CheckResult::Agreed
        })?;
        let peer = self.executors[peer_index].info().name.to_string();
        Some(Difference::EnginesDiffer { rule, slot, peer, difference })
    }

    /// Returns true if the runtime is one of two releases, and the other one rejects the program
    /// at the same stage. `cleared` is given if the runtime has been asked to run it.
    fn is_rejected_by_counterpart(&mut self, cleared: Option<&Reference>) -> bool {
        let Some(counterpart) = find_counterpart(self.executors, self.index, self.case) else {
            return false;
        };
        let result = match cleared {
            Some(cleared) => self.run_isolated(counterpart, self.case, cleared),
            None => execute_plan(
                &mut self.executors[counterpart],
                self.case,
                self.reference,
                self.options,
            ),
        };
        matches!(result, CheckResult::Rejected(_))
    }
}
