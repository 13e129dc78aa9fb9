//! Takes one generated program through lowering, checking and repair, to a result for each runtime.

use crate::{
    counters::{Counters, has_comparison, is_accepted},
    edge_inputs::search_counterexample,
    further_inputs::FurtherInputs,
    program_source::Assignment,
};
use bpfdiff_ir::{
    Program,
    repair::{Edit, RepairRequest, repair},
};
use bpfdiff_isa::Problem;
use bpfdiff_model::{ExecutionResult, Fault, Observer, StopReason, Undefined};
use bpfdiff_oracle::{
    CheckOptions, CheckResult, Checker, Finding, ProgramVariant, RuntimeSet, Skip,
};
use bpfdiff_testcase::VmConfig;

const MAX_REPAIR_ROUNDS: u32 = 12;

/// A rejection that an edit of the IR can address.
#[derive(Clone, Copy, PartialEq)]
struct Rejection {
    /// The index of the runtime that rejected the program, or `None` for the model.
    runtime_index: Option<usize>,
    request: RepairRequest,
}

/// The result of a program on the runtime `index`.
#[derive(Clone, Debug)]
pub(crate) struct RuntimeResult {
    pub(crate) index: usize,
    /// The result for the last version of the program.
    pub(crate) result: CheckResult,
    /// The runtime accepted the first version that it received.
    pub(crate) is_accepted_first_try: bool,
}

/// How one round of checking ended.
enum RoundResult {
    /// Every runtime has a result.
    Completed,
    NeedsRepair(Rejection),
    Diverged(Box<Finding>),
}

/// The processing of one input. It borrows each stage.
pub(crate) struct Pipeline<'a> {
    pub(crate) checker: &'a mut Checker,
    pub(crate) options: CheckOptions<'a>,
    pub(crate) counters: &'a mut Counters,
    pub(crate) assignment: Assignment,
    /// The input's program, which repair edits.
    pub(crate) program: &'a mut Program,
    /// The buffer for the lowering of `program` and its run on the model.
    pub(crate) variant: &'a mut ProgramVariant,
    pub(crate) further_inputs: &'a mut FurtherInputs,
}

impl Pipeline<'_> {
    /// Checks and repairs the program until no repairable rejection remains, or a runtime diverges.
    /// Appends one entry for each runtime to `final_results`. `observer` receives the model's run of each round.
    pub(crate) fn run(
        mut self,
        final_results: &mut Vec<RuntimeResult>,
        observer: &mut impl Observer,
    ) -> Option<Box<Finding>> {
        let runtimes = self.assignment.runtimes;
        let mut results = Vec::new();
        let mut finding = None;
        let mut already_checked = RuntimeSet::default();
        let mut accepted_first_try = RuntimeSet::default();
        // The last edit, with the rejection that would show that it had no effect.
        let mut last_repair: Option<(Rejection, Edit)> = None;
        for round in 0.. {
            if self.variant.lowered.lower(self.program).is_err() {
                results = runtimes
                    .iter()
                    .map(|index| (index, CheckResult::Skipped(Skip::TooLong)))
                    .collect();
                break;
            }
            if let Some(mutator) = &self.assignment.bytecode_mutator {
                mutator.apply(&mut self.variant.lowered);
            }
            let ProgramVariant { lowered, reference } = &mut *self.variant;
            reference.run(
                &lowered.case,
                self.assignment.max_steps,
                self.options.issues,
                runtimes,
                observer,
            );

            results.clear();
            let has_rounds_left = round < MAX_REPAIR_ROUNDS;
            let round_result =
                self.run_round(self.assignment.is_repairable && has_rounds_left, &mut results);
            for (index, result) in &results {
                // A verifier that analyses values comes first, so a later round is never its first try.
                let is_first_try = round == 0
                    || !(already_checked.contains(*index) || self.checker.info(*index).analyses);
                if is_first_try && is_accepted(result) {
                    accepted_first_try |= RuntimeSet::single(*index);
                }
                already_checked |= RuntimeSet::single(*index);
            }
            if let Some((rejection, edit)) = last_repair.take() {
                let is_repeated =
                    matches!(round_result, RoundResult::NeedsRepair(new) if new == rejection);
                let has_worked = has_rounds_left && !is_repeated;
                self.counters.record_repair(
                    rejection.runtime_index,
                    rejection.request.problem,
                    edit,
                    has_worked,
                );
            }
            match round_result {
                RoundResult::NeedsRepair(rejection) => {
                    last_repair = Some(self.repair_program(rejection, round))
                }
                RoundResult::Completed => break,
                RoundResult::Diverged(divergence) => {
                    let checked: RuntimeSet = results.iter().map(|(index, _)| *index).collect();
                    for index in runtimes.filter(|index| !checked.contains(index)).iter() {
                        results.push((index, CheckResult::Skipped(Skip::EarlierDivergence)));
                    }
                    finding = Some(divergence);
                    break;
                }
            }
        }
        let first_new = final_results.len();
        final_results.extend(results.into_iter().map(|(index, result)| RuntimeResult {
            index,
            result,
            is_accepted_first_try: accepted_first_try.contains(index),
        }));
        // An input counts as one program, even if some runtimes receive a substitute.
        let (earlier_results, new_results) = final_results.split_at(first_new);
        if has_comparison(new_results) && !has_comparison(earlier_results) {
            self.counters.record_instructions(self.variant);
            return finding.or_else(|| self.check_further_inputs(&mut final_results[first_new..]));
        }
        finding
    }

    /// Runs the program on other inputs, on each runtime that has agreed and keeps it loaded.
    fn check_further_inputs(&mut self, results: &mut [RuntimeResult]) -> Option<Box<Finding>> {
        let agreed = results.iter().filter(|entry| entry.result == CheckResult::Agreed);
        let runtimes = agreed.map(|entry| entry.index).collect::<RuntimeSet>().filter(|index| {
            self.checker.info(index).caches_programs
                && !self.variant.reference.matches.need_workaround(index)
        });
        // Claims have been checked on many inputs already, and each run would load the program again.
        let has_claims = self.variant.lowered.case.settings.has_tuning(VmConfig::REPORTED_CLAIMS);
        if runtimes.is_empty() || has_claims || self.assignment.bytecode_mutator.is_some() {
            return None;
        }
        let options = CheckOptions { max_steps: self.assignment.max_steps, ..self.options };
        let seed = self.assignment.repair_seed;
        match self.further_inputs.check_program(
            self.checker,
            runtimes,
            self.variant,
            &options,
            seed,
        ) {
            Ok(checked_count) => {
                self.counters.record_further_instructions(checked_count);
                None
            }
            Err((index, finding)) => {
                let entry = results.iter_mut().find(|entry| entry.index == index)?;
                entry.result = CheckResult::Differs(finding.mismatches[0].difference.clone());
                Some(finding)
            }
        }
    }

    /// Checks the program on each runtime in turn, and appends to `results`. Verifiers that analyse
    /// values come before the model and all others, because their messages give the best repairs.
    fn run_round(
        &mut self,
        may_repair: bool,
        results: &mut Vec<(usize, CheckResult)>,
    ) -> RoundResult {
        for has_value_analysis in [true, false] {
            if may_repair
                && !has_value_analysis
                && let Some(request) = create_model_request(self.variant)
            {
                return RoundResult::NeedsRepair(Rejection { runtime_index: None, request });
            }
            let runtimes = self.assignment.runtimes;
            for index in runtimes
                .filter(|index| self.checker.info(index).analyses == has_value_analysis)
                .iter()
            {
                match self.run_runtime(index, may_repair, results) {
                    RoundResult::Completed => {}
                    other => return other,
                }
            }
        }
        RoundResult::Completed
    }

    fn run_runtime(
        &mut self,
        index: usize,
        may_repair: bool,
        results: &mut Vec<(usize, CheckResult)>,
    ) -> RoundResult {
        // Mutated bytecode no longer corresponds to the IR, so it cannot get a workaround.
        let program = self.assignment.bytecode_mutator.is_none().then_some(&*self.program);
        let check = self.checker.check_program(index, program, self.variant, &self.options);
        results.push((index, check.result.clone()));
        match &check.result {
            CheckResult::Agreed | CheckResult::Accepted => {
                self.counters.record_checked_forms(index, check.variant);
                if let Some(claims) = check.claims {
                    self.counters.record_claims(index, claims);
                }
                if let Some(claims) = check.claims.filter(|claims| !claims.nodes.is_empty())
                    && let Some(case) = search_counterexample(
                        &check.variant.lowered.case,
                        claims,
                        self.assignment.repair_seed,
                    )
                    && let CheckResult::Differs(difference) =
                        self.checker.check_candidate(index, &case, &self.options)
                {
                    *results.last_mut().expect("a result was pushed") =
                        (index, CheckResult::Differs(difference.clone()));
                    return RoundResult::Diverged(
                        self.checker.create_finding(index, case, difference),
                    );
                }
            }
            CheckResult::Rejected(diagnostic) if may_repair => {
                if let Some(site) = diagnostic.slot.and_then(|slot| check.find_original_site(slot))
                {
                    let request = RepairRequest {
                        site,
                        problem: diagnostic.problem,
                        register: diagnostic.register,
                    };
                    return RoundResult::NeedsRepair(Rejection {
                        runtime_index: Some(index),
                        request,
                    });
                }
            }
            CheckResult::Differs(difference) => {
                let case = check.variant.lowered.case.clone();
                let difference = difference.clone();
                return RoundResult::Diverged(self.checker.create_finding(index, case, difference));
            }
            _ => {}
        }
        RoundResult::Completed
    }

    /// Edits the program. Returns `rejection` at the node's new index, and the edit.
    fn repair_program(&mut self, mut rejection: Rejection, round: u32) -> (Rejection, Edit) {
        let function = rejection.request.site.function;
        let node_count = self.program.nodes(function).len();
        let edit = repair(
            self.program,
            rejection.request,
            self.assignment.repair_seed.rotate_left(round * 5),
        );
        rejection.request.site.index += (self.program.nodes(function).len() - node_count) as u32;
        (rejection, edit)
    }
}

/// Converts a fault or an undefined result of the model into a request for repair.
fn create_model_request(variant: &ProgramVariant) -> Option<RepairRequest> {
    let ExecutionResult::Stopped(reason, slot) = variant.reference.result else { return None };
    let problem = match reason {
        StopReason::Fault(Fault::BadAccess)
        | StopReason::Undefined(Undefined::OutOfBounds | Undefined::UnprovableAccess) => {
            Problem::UnsafeAccess
        }
        StopReason::Fault(Fault::DivisionByZero) => Problem::ZeroDivisor,
        StopReason::Fault(Fault::DivisionOverflow)
        | StopReason::Undefined(Undefined::MisalignedAtomic | Undefined::Branch) => Problem::Other,
        _ => return None,
    };
    Some(RepairRequest { site: variant.lowered.source_site(slot)?, problem, register: None })
}
