//! Groups by message the rejections of safe programs that repair could not fix.
//!
//! An analysing verifier may reject such programs, so these are listed and are not findings.

use bpfdiff_findings::UnrepairedRejection;
use bpfdiff_fuzzer::Fuzzer;
use bpfdiff_isa::Problem;
use bpfdiff_model::ExecutionResult;
use bpfdiff_oracle::{CheckResult, create_data_file, normalize_message};
use bpfdiff_testcase::Case;
use std::time::Duration;

/// A verifier that puts names in its messages could otherwise create a group for each program.
const MAX_GROUPS: usize = 100;
const REDUCTION_TIME_LIMIT: Duration = Duration::from_secs(2);
/// Reductions may take `REDUCTION_TIME_LIMIT`, plus the fuzzing time divided by this.
const TIME_SHARE_DIVISOR: u32 = 20;

#[derive(Default)]
pub(super) struct RejectionLog {
    pub(super) groups: Vec<UnrepairedRejection>,
    reduction_time: Duration,
}

impl RejectionLog {
    /// Counts the rejections of the last input of `fuzzer`, and reduces the first of each group.
    /// `elapsed` is the fuzzing time so far.
    pub(super) fn record_last_input(
        &mut self,
        fuzzer: &mut Fuzzer,
        elapsed: impl Fn() -> Duration,
    ) {
        if !matches!(fuzzer.get_last_model_result(), ExecutionResult::Returned(_)) {
            return;
        }
        let rejections = fuzzer.iter_last_results().filter_map(|(index, result)| match result {
            CheckResult::Rejected(diagnostic) if fuzzer.checker.info(index).analyses => {
                Some((index, normalize_message(&diagnostic.message), diagnostic.problem))
            }
            _ => None,
        });
        for (index, message, problem) in rejections.collect::<Vec<_>>() {
            let runtime = fuzzer.checker.info(index).name.to_string();
            let new = UnrepairedRejection { runtime, message, count: 1, program: None };
            let Some(group) = merge_rejection(&mut self.groups, new) else { continue };
            let start = elapsed();
            // Each candidate of a program that is too complex would take the verifier's whole timeout.
            if group.program.is_none()
                && problem != Problem::TooComplex
                && self.reduction_time < REDUCTION_TIME_LIMIT + start / TIME_SHARE_DIVISOR
            {
                let case = Case { must_load: true, ..fuzzer.last_program().case.clone() };
                group.program = fuzzer.minimize_failure(index, &case, REDUCTION_TIME_LIMIT).map(
                    |(case, result)| {
                        create_data_file(&Case { must_load: false, ..case }, result)
                            .display(false)
                            .to_string()
                    },
                );
                self.reduction_time += elapsed() - start;
            }
        }
    }
}

/// Adds `new` to its group in `groups`, and returns that group. Returns `None` if there are too many.
pub(super) fn merge_rejection(
    groups: &mut Vec<UnrepairedRejection>,
    new: UnrepairedRejection,
) -> Option<&mut UnrepairedRejection> {
    match groups
        .iter()
        .position(|group| group.runtime == new.runtime && group.message == new.message)
    {
        Some(index) => {
            let group = &mut groups[index];
            group.count += new.count;
            group.program = group.program.take().or(new.program);
            Some(group)
        }
        None if groups.len() < MAX_GROUPS => Some(groups.push_mut(new)),
        None => None,
    }
}
