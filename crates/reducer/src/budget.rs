//! Keeps the point at which a run exhausts its instruction budget, when a candidate has fewer steps before it.

use crate::traced_program::TracedProgram;
use bpfdiff_isa::Insn;
use bpfdiff_model::{ExecutionResult, Fault, Model, Step, StopReason};
use bpfdiff_testcase::Case;

/// Returns `candidate` with a lower budget that ends before the same instruction as that of `original`
/// does. Returns `None` unless `original` exhausts its budget and there is such a budget.
pub(crate) fn fit_budget(original: &TracedProgram, mut candidate: Case) -> Option<Case> {
    let ExecutionResult::Stopped(StopReason::Fault(Fault::OutOfBudget), slot) =
        original.trace.result
    else {
        return None;
    };
    // The offset of a jump changes with the layout.
    let remove_offset = |insn: &Insn| Insn { offset: 0, ..*insn };
    let next_insn = remove_offset(original.case.code.insns().get(slot.index())?);
    let mut budget = None;
    let mut step_count = 0;
    Model::default().run(&candidate, &mut |step: &Step<'_>| {
        if remove_offset(step.insn) == next_insn {
            budget = Some(step_count);
        }
        step_count += 1;
    });
    candidate.settings.budget = Some(budget?);
    Some(candidate)
}

#[cfg(test)]
mod tests {
    use crate::{
        InterestingnessTest, Limits, TestResult, TracedProgram, minimize, test_support::*,
    };
    use bpfdiff_isa::Dialect;
    use bpfdiff_model::ExecutionResult;
    use bpfdiff_oracle::Difference;
    use bpfdiff_testcase::Case;
    use std::time::Duration;

    #[test]
    fn a_bug_at_the_end_of_the_budget_is_reduced_with_the_budget() {
        let prefix: String = (1..=200).map(|value| format!("add r2, {value}; ")).collect();
        let source = format!("{prefix} mul r3, 5; mov r0, 0; exit");
        let mut case = create_case(&source).convert_to(Dialect::SbpfV3).unwrap();
        case.settings.budget = Some(200);
        // The meter of this engine is wrong if the budget ends before a multiplication.
        let difference = Difference::Steps { expected: 0, actual: 1 };
        let predicate = |case: &Case| match run_model(case) {
            ExecutionResult::Stopped(_, slot)
                if case
                    .code
                    .insns()
                    .get(slot.index())
                    .is_some_and(|insn| insn.form.to_string().starts_with("mul")) =>
            {
                TestResult::Failed(difference.clone())
            }
            _ => TestResult::Passed,
        };
        let mut program = TracedProgram::new(case);
        let limits = Limits::new(&program, Duration::from_secs(300));
        minimize(
            &mut program,
            &mut InterestingnessTest::new(predicate, difference.clone(), limits),
        );
        assert!(program.case.code.insns().len() <= 3, "{}", program.case.code.display(false));
    }
}
