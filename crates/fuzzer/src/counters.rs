//! Accumulates statistics from the pipeline's results. Counting never calls a runtime.

use crate::{RejectionStats, RuntimeStats, Stats, pipeline::RuntimeResult};
use bpfdiff_executor::{Claims, MODEL_NAME};
use bpfdiff_ir::repair::Edit;
use bpfdiff_isa::{Form, Problem};
use bpfdiff_model::ExecutionResult;
use bpfdiff_oracle::{CheckResult, Checker, MismatchKind, ProgramVariant};
use std::borrow::Cow;

struct RuntimeCounters {
    name: Cow<'static, str>,
    stats: RuntimeStats,
    /// For each form, the number of passing programs that have executed it.
    form_counts: [u64; Form::COUNT],
}

pub(crate) struct Counters {
    /// The totals, with `runtimes` left empty.
    totals: Stats,
    /// In the order of the checker's runtimes.
    runtimes: Vec<RuntimeCounters>,
}

impl Counters {
    pub(crate) fn new(checker: &Checker) -> Self {
        let runtimes = checker.infos().map(|info| RuntimeCounters {
            name: info.name.clone(),
            stats: RuntimeStats::default(),
            form_counts: [0; Form::COUNT],
        });
        Self { totals: Stats::default(), runtimes: runtimes.collect() }
    }

    pub(crate) fn to_stats(&self) -> Stats {
        let runtimes =
            self.runtimes.iter().map(|runtime| (runtime.name.to_string(), runtime.stats));
        Stats { runtimes: runtimes.collect(), ..self.totals.clone() }
    }

    /// Iterates over the forms that runtime `index` has executed, each with its number of passing programs.
    pub(crate) fn iter_checked_forms(&self, index: usize) -> impl Iterator<Item = (Form, u64)> {
        let counts =
            Form::all().map(move |form| (form, self.runtimes[index].form_counts[form.index()]));
        counts.filter(|&(_, count)| count > 0)
    }

    /// Records that `edit` was applied for a `problem` from runtime `index`, or from the model.
    pub(crate) fn record_repair(
        &mut self,
        index: Option<usize>,
        problem: Problem,
        edit: Edit,
        has_worked: bool,
    ) {
        self.totals.repairs += 1;
        self.record_rejection(index, problem, Some(edit), has_worked);
    }

    pub(crate) fn record_checked_forms(&mut self, index: usize, variant: &ProgramVariant) {
        let mut is_form_checked = [false; Form::COUNT];
        let insns = variant.lowered.case.code.insns();
        for (insn, &is_reached) in insns.iter().zip(variant.reference.model.reached()) {
            is_form_checked[insn.form.index()] |= is_reached;
        }
        for (count, is_checked) in self.runtimes[index].form_counts.iter_mut().zip(is_form_checked)
        {
            *count += u64::from(is_checked);
        }
    }

    pub(crate) fn record_claims(&mut self, index: usize, claims: &Claims) {
        let stats = &mut self.runtimes[index].stats;
        stats.with_claims += u64::from(!claims.nodes.is_empty());
        stats.without_claims += u64::from(claims.nodes.is_empty());
    }

    pub(crate) fn record_cpu_seconds(&mut self, index: usize, seconds: f64) {
        self.runtimes[index].stats.seconds += seconds;
    }

    /// Adds the checked instructions of `variant`, which has been compared.
    pub(crate) fn record_instructions(&mut self, variant: &ProgramVariant) {
        if let ExecutionResult::Returned(_) = variant.reference.result {
            let slots = variant.reference.model.reached().iter().zip(variant.lowered.in_body());
            let count: u32 =
                slots.map(|(&is_reached, &is_in_body)| u32::from(is_reached & is_in_body)).sum();
            self.totals.checked_instructions += u64::from(count);
        }
    }

    /// Adds `count` instructions that only further inputs of the last program have reached.
    pub(crate) fn record_further_instructions(&mut self, count: u64) {
        self.totals.checked_instructions += count;
    }

    /// Records one input, with the final result of each runtime that was offered its program.
    pub(crate) fn record_input(&mut self, results: &[RuntimeResult]) {
        self.totals.programs += 1;
        self.totals.uncompared += u64::from(!has_comparison(results));
        for RuntimeResult { index, result, is_accepted_first_try } in results {
            let stats = &mut self.runtimes[*index].stats;
            stats.offered += 1;
            stats.accepted_first_try += u64::from(*is_accepted_first_try);
            stats.accepted += u64::from(is_accepted(result));
            let is_skipped = stats.skipped.record(result);
            stats.compared += u64::from(!is_skipped);
            if let CheckResult::Rejected(diagnostic) = result {
                self.record_rejection(Some(*index), diagnostic.problem, None, false);
            }
        }
    }

    fn record_rejection(
        &mut self,
        index: Option<usize>,
        problem: Problem,
        edit: Option<Edit>,
        has_worked: bool,
    ) {
        self.totals.add_rejections(RejectionStats {
            by: index.map_or(MODEL_NAME.into(), |index| self.runtimes[index].name.clone()),
            kind: problem.name().into(),
            edit: edit.map(|edit| edit.name().into()),
            count: 1,
            worked: has_worked.into(),
        });
    }
}

/// Returns true if one of `results` is an engine's comparison with the model.
pub(crate) fn has_comparison(results: &[RuntimeResult]) -> bool {
    results
        .iter()
        .any(|entry| matches!(entry.result, CheckResult::Agreed | CheckResult::Differs(_)))
}

/// Returns true if `result` shows that the verifier accepted the program. A crash does not.
pub(crate) fn is_accepted(result: &CheckResult) -> bool {
    match result {
        CheckResult::Agreed | CheckResult::Accepted | CheckResult::Survived(_) => true,
        CheckResult::Rejected(_) | CheckResult::Skipped(_) => false,
        CheckResult::Differs(difference) | CheckResult::Known(difference, _) => {
            !difference.kind().is_crash() && difference.kind() != MismatchKind::RejectsValid
        }
    }
}
