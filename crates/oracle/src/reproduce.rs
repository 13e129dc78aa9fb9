//! Decides whether the reproducer of a stored finding or a known issue still fails.

use crate::{
    CheckOptions, CheckResult, Checker, Finding, known::KnownIssues, plan::find_required_rejection,
    replay::run_model,
};
use bpfdiff_executor::Isolation;
use bpfdiff_isa::escape_controls;
use bpfdiff_testcase::{Case, DataFile};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The number of runs in which a nondeterministic failure has to occur once.
pub const REPRODUCTION_RUNS: u32 = 8;

/// The result of a reproducer on one runtime.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reproduction {
    /// The runtime fails, although perhaps not as it did before.
    Fails(Box<Finding>),
    /// The runtime behaved correctly in every run.
    Passes,
    /// The reproducer was rejected or skipped, so the bug may still be there.
    Inconclusive,
}

/// Runs `case` on runtime `index` until it does not pass, at most [`REPRODUCTION_RUNS`] times.
pub fn reproduce(
    checker: &mut Checker,
    index: usize,
    case: &Case,
    options: &CheckOptions<'_>,
) -> Reproduction {
    let Some(case) = checker.adapt_case(index, case, options.issues) else {
        return Reproduction::Inconclusive;
    };
    let expected = run_model(&case);
    let must_be_rejected =
        find_required_rejection(checker.info(index), &case, expected, options.max_steps).is_some();
    for _ in 0..REPRODUCTION_RUNS {
        match checker.check_candidate(index, &case, options) {
            CheckResult::Differs(difference) => {
                return Reproduction::Fails(checker.create_finding(index, case, difference));
            }
            CheckResult::Agreed | CheckResult::Accepted => {}
            CheckResult::Rejected(_) if must_be_rejected || case.must_not_crash => {}
            CheckResult::Survived(_) if case.must_not_crash => {}
            _ => return Reproduction::Inconclusive,
        }
    }
    Reproduction::Passes
}

/// A known issue whose reproducer passes on a runtime.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixedIssue {
    /// The issue's id.
    pub issue: String,
    /// The runtime's name.
    pub runtime: String,
}

impl fmt::Display for FixedIssue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "fixed: {} no longer has the known issue {}",
            self.runtime,
            escape_controls(&self.issue)
        )
    }
}

/// The result of [`review_known_issues`].
#[derive(Debug, Default)]
pub struct IssueReview {
    /// The issues whose reproducers pass.
    pub fixed_issues: Vec<FixedIssue>,
    /// The reproducers that fail in a way that their issues do not explain.
    pub findings: Vec<Finding>,
}

/// Replays the reproducers of `known_issues` on each runtime that is not a release. Removes the
/// runtime from each issue whose reproducer passes, or fails in another way.
pub fn review_known_issues(checker: &mut Checker, known_issues: &mut KnownIssues) -> IssueReview {
    let no_issues = checker.create_matcher(&KnownIssues::default());
    let options = CheckOptions::new(&no_issues, Isolation::ForkServer);
    let mut review = IssueReview::default();
    for issue in &mut known_issues.issues {
        for index in checker.select_runtimes(|info| !info.is_release && issue.affects(info)).iter()
        {
            let Some(Ok(file)) = issue.reproducer.as_deref().map(str::parse::<DataFile>) else {
                continue;
            };
            let runtime = checker.info(index).name.to_string();
            match reproduce(checker, index, &file.case, &options) {
                Reproduction::Passes => {
                    review
                        .fixed_issues
                        .push(FixedIssue { issue: issue.id.clone(), runtime: runtime.clone() });
                }
                Reproduction::Fails(finding)
                    if !issue.explains(&finding.mismatches[0].difference, checker.info(index)) =>
                {
                    review.findings.push(*finding);
                }
                Reproduction::Fails(_) | Reproduction::Inconclusive => continue,
            }
            issue.runtimes.retain(|name| !name.eq_ignore_ascii_case(&runtime));
        }
    }
    review
}
