//! Decides whether one engine implements one form correctly.

use crate::{
    scaffold::Scaffold,
    table::{Failure, State},
    vectors::{Vector, list_vectors},
};
use bpfdiff_isa::{Form, InsnKind};
use bpfdiff_model::{ExecutionResult, Model};
use bpfdiff_oracle::{
    CheckOptions, CheckResult, Checker, Difference, Skip, validity::is_well_formed,
};
use bpfdiff_testcase::Case;

/// A program of this many vectors has under 4,096 slots, which every runtime accepts.
const VECTORS_PER_PROGRAM: usize = 128;

/// The result of some vectors in one scaffold.
enum BatchResult {
    /// At least one vector has agreed, and none has failed.
    Passed,
    /// The runtime has rejected every vector.
    Rejected,
    /// This vector fails on its own.
    Failed(Vector),
    /// No vector could be compared, or a failure needs several.
    Undecided,
}

/// The tests of the engine `index`.
pub(crate) struct FormTester<'a> {
    pub(crate) checker: &'a mut Checker,
    pub(crate) index: usize,
    /// The options without known issues, which would change the programs.
    pub(crate) options: CheckOptions<'a>,
    /// The options with them, to tell whether a failure is new.
    pub(crate) with_known_issues: CheckOptions<'a>,
}

impl FormTester<'_> {
    pub(crate) fn test_form(&mut self, form: Form) -> (State, Option<Failure>) {
        let vectors = self.list_defined_vectors(form);
        if vectors.is_empty() {
            return (State::Unsupported, None);
        }
        let mut state = State::Unsupported;
        let mut suspects = Vec::new();
        for scaffold in Scaffold::ALL {
            match self.run_vectors(scaffold, &vectors) {
                BatchResult::Passed => return (State::Pass, None),
                BatchResult::Rejected
                    if self.run_case(scaffold, &vectors[..1], false).is_pass() =>
                {
                    return (State::Unsupported, None);
                }
                BatchResult::Rejected => continue,
                BatchResult::Failed(vector) => suspects.push(vector),
                BatchResult::Undecided => {}
            }
            state = State::Untested;
        }
        match suspects.into_iter().find_map(|vector| self.confirm_failure(vector)) {
            Some(failure) => (State::Fail, Some(failure)),
            None => (state, None),
        }
    }

    /// Returns the vectors of `form` that are valid and have a result in the engine's dialect.
    fn list_defined_vectors(&self, form: Form) -> Vec<Vector> {
        let mut model = Model::default();
        let mut vectors = list_vectors(form);
        vectors.retain(|&vector| {
            let case = Scaffold::Narrow.build_case(&[vector], true);
            self.checker.convert_case(self.index, &case).is_ok_and(|case| {
                is_well_formed(&case)
                    && matches!(model.run(&case, &mut ()), ExecutionResult::Returned(_))
            })
        });
        vectors
    }

    fn build_case(
        &self,
        scaffold: Scaffold,
        vectors: &[Vector],
        has_subject: bool,
    ) -> Result<Case, Skip> {
        Ok(self
            .checker
            .convert_case(self.index, &scaffold.build_case(vectors, has_subject))?
            .into_owned())
    }

    fn run_case(
        &mut self,
        scaffold: Scaffold,
        vectors: &[Vector],
        has_subject: bool,
    ) -> CheckResult {
        match self.build_case(scaffold, vectors, has_subject) {
            Ok(case) => match self.checker.check_candidate(self.index, &case, &self.options) {
                CheckResult::Differs(Difference::Rejected(diagnostic)) => {
                    CheckResult::Rejected(diagnostic)
                }
                result => result,
            },
            Err(reason) => CheckResult::Skipped(reason),
        }
    }

    fn run_vectors(&mut self, scaffold: Scaffold, vectors: &[Vector]) -> BatchResult {
        // A runtime that rejects both of these has no such form, which is not worth a run for each vector.
        let mut samples =
            [0, vectors.len() / 2 + 1].into_iter().filter_map(|index| vectors.get(index..=index));
        let mut result = BatchResult::Rejected;
        for (position, batch) in vectors.chunks(VECTORS_PER_PROGRAM).enumerate() {
            let first_result = self.run_case(scaffold, batch, true);
            if position == 0
                && matches!(first_result, CheckResult::Rejected(_))
                && samples.all(|sample| {
                    matches!(self.run_case(scaffold, sample, true), CheckResult::Rejected(_))
                })
            {
                return BatchResult::Rejected;
            }
            match self.narrow_result(scaffold, batch, first_result) {
                BatchResult::Rejected => {}
                BatchResult::Passed => result = BatchResult::Passed,
                failure => return failure,
            }
        }
        result
    }

    /// Bisects `vectors`, whose program has had `result`, unless that is a pass.
    fn narrow_result(
        &mut self,
        scaffold: Scaffold,
        vectors: &[Vector],
        result: CheckResult,
    ) -> BatchResult {
        match (&result, vectors) {
            (CheckResult::Agreed, _) => return BatchResult::Passed,
            // A verifier that analyses values may reject a vector, such as a division by zero.
            (CheckResult::Rejected(_), [_]) if self.checker.info(self.index).analyses => {
                return BatchResult::Rejected;
            }
            (CheckResult::Rejected(_) | CheckResult::Differs(_), &[vector]) => {
                return BatchResult::Failed(vector);
            }
            (_, [_]) => return BatchResult::Rejected,
            _ => {}
        }
        let mut combined = BatchResult::Rejected;
        for half in vectors.chunks(vectors.len().div_ceil(2)) {
            let half_result = self.run_case(scaffold, half, true);
            match self.narrow_result(scaffold, half, half_result) {
                BatchResult::Rejected => {}
                BatchResult::Passed => combined = BatchResult::Passed,
                failure => return failure,
            }
        }
        if matches!(result, CheckResult::Differs(_)) { BatchResult::Undecided } else { combined }
    }

    /// Returns the failure of `vector`, if it fails in each scaffold, and one of them works without it.
    fn confirm_failure(&mut self, vector: Vector) -> Option<Failure> {
        if Scaffold::ALL
            .into_iter()
            .any(|scaffold| self.run_case(scaffold, &[vector], true).is_pass())
        {
            return None;
        }
        // No program is without `exit`.
        let is_exit = vector.insn.kind() == InsnKind::Exit;
        let scaffold = Scaffold::ALL
            .into_iter()
            .find(|&scaffold| is_exit || self.run_case(scaffold, &[vector], false).is_pass())?;
        let case = Case { must_load: true, ..self.build_case(scaffold, &[vector], true).ok()? };
        let (difference, known_issues) =
            match self.checker.check_case(self.index, &case, &self.with_known_issues) {
                CheckResult::Differs(difference) => (difference, Vec::new()),
                CheckResult::Known(difference, ids) => (difference, ids),
                _ => return None,
            };
        let message = difference.to_string();
        let must_load = matches!(difference, Difference::Rejected(_));
        let finding =
            self.checker.create_finding(self.index, Case { must_load, ..case }, difference);
        Some(Failure {
            message,
            known_issues,
            reproducer: finding.to_data_file().display(false).to_string(),
        })
    }
}
