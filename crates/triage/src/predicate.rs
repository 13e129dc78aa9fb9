//! The reducer's predicate for a real runtime.

use bpfdiff_executor::Info;
use bpfdiff_oracle::{CheckOptions, CheckResult, Checker};
use bpfdiff_reducer::{Predicate, TestResult};
use bpfdiff_testcase::Case;

/// Tests candidates on the runtime `index` of `checker`.
pub(crate) struct RuntimePredicate<'a> {
    pub(crate) checker: &'a mut Checker,
    index: usize,
    options: CheckOptions<'a>,
}

impl<'a> RuntimePredicate<'a> {
    pub(crate) fn new(checker: &'a mut Checker, index: usize, options: &CheckOptions<'a>) -> Self {
        let options = CheckOptions { is_candidate: true, ..*options };
        Self { checker, index, options }
    }

    pub(crate) fn info(&self) -> &Info {
        self.checker.info(self.index)
    }

    /// Like [`Predicate::test`], but on the runtime `index`.
    pub(crate) fn test_runtime(&mut self, index: usize, case: &Case, max_steps: u64) -> TestResult {
        match self.checker.check_candidate(index, case, &CheckOptions { max_steps, ..self.options })
        {
            CheckResult::Differs(difference) => TestResult::Failed(difference),
            result if result.is_pass() => TestResult::Passed,
            _ => TestResult::Inconclusive,
        }
    }
}

impl Predicate for RuntimePredicate<'_> {
    fn test(&mut self, case: &Case, max_steps: u64) -> TestResult {
        self.test_runtime(self.index, case, max_steps)
    }

    fn rejects_unreachable_code(&self) -> bool {
        self.info().analyses
    }
}
