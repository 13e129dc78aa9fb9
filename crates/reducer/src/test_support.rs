//! Programs and predicates for the unit tests of the passes.

use crate::{InterestingnessTest, Limits, Predicate, TestResult, TracedProgram};
use bpfdiff_isa::{Dialect, Reg, assemble};
use bpfdiff_model::{ExecutionResult, Model};
use bpfdiff_oracle::Difference;
use bpfdiff_testcase::Case;
use std::time::Duration;

const WRONG_VALUE: Difference = Difference::Register { reg: Reg::R0, expected: 0, actual: 1 };

/// Assembles `source`, whose instructions are separated by semicolons.
pub(crate) fn create_case(source: &str) -> Case {
    Case::new(assemble(&source.replace(';', "\n"), Dialect::Rfc9669).unwrap())
}

pub(crate) fn create_program(source: &str) -> TracedProgram {
    TracedProgram::new(create_case(source))
}

pub(crate) fn run_model(case: &Case) -> ExecutionResult {
    let mut model = Model::default();
    model.set_step_limit(100_000);
    model.run(case, &mut ())
}

#[track_caller]
pub(crate) fn assert_code(case: &Case, expected: &str) {
    let format = |case: &Case| case.code.display(true).to_string();
    assert_eq!(format(case), format(&create_case(expected)));
}

/// Creates a test under which a case fails if the model returns and `is_interesting` is true.
pub(crate) fn create_test<F: FnMut(&Case, u64) -> bool>(
    program: &TracedProgram,
    mut is_interesting: F,
) -> InterestingnessTest<impl Predicate + use<F>> {
    let predicate = move |case: &Case| match run_model(case) {
        ExecutionResult::Returned(result) if is_interesting(case, result) => {
            TestResult::Failed(WRONG_VALUE)
        }
        ExecutionResult::Returned(_) => TestResult::Passed,
        ExecutionResult::Stopped(..) => TestResult::Inconclusive,
    };
    InterestingnessTest::new(predicate, WRONG_VALUE, Limits::new(program, Duration::from_secs(300)))
}

/// Creates a test for an engine that executes the mnemonic `correct` as `wrong`, and in which r0
/// is initially 77.
pub(crate) fn create_miscompiling_test(
    program: &TracedProgram,
    correct: &'static str,
    wrong: &'static str,
) -> InterestingnessTest<impl Predicate + use<>> {
    let predicate = move |case: &Case| {
        let source = format!("mov r0, 77; {}", case.code.display(false)).replace(correct, wrong);
        match (run_model(case), run_model(&create_case(&source))) {
            (ExecutionResult::Returned(expected), ExecutionResult::Returned(actual))
                if expected == actual =>
            {
                TestResult::Passed
            }
            (ExecutionResult::Returned(expected), ExecutionResult::Returned(actual)) => {
                TestResult::Failed(Difference::Register { reg: Reg::R0, expected, actual })
            }
            _ => TestResult::Inconclusive,
        }
    };
    InterestingnessTest::new(predicate, WRONG_VALUE, Limits::new(program, Duration::from_secs(300)))
}
