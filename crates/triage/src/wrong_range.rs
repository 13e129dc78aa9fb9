//! Replaces a verifier's finding with one that is closer to its cause.

use bpfdiff_oracle::{CheckOptions, CheckResult, Checker, Difference, Finding, MismatchKind};
use bpfdiff_testcase::VmConfig;

pub(crate) fn is_about_pruning(finding: &Finding) -> bool {
    matches!(&finding.mismatches[0].difference, Difference::WrongRange(claim) if claim.is_about_pruning())
}

/// Returns the wrong range that causes `finding`, if a verifier of its family reports one on request.
pub(crate) fn find_wrong_range(
    checker: &mut Checker,
    finding: &Finding,
    options: &CheckOptions<'_>,
) -> Option<Finding> {
    let kind = finding.kind();
    let may_be_effect =
        kind.is_wrong_result() || matches!(kind, MismatchKind::Unsound | MismatchKind::Hang);
    let family = &finding.mismatches[0].family;
    let verifiers = checker.select_runtimes(|info| {
        may_be_effect && info.reports_claims && info.is_engine() && info.family == *family
    });
    check_with_tuning(
        checker,
        verifiers.iter().next()?,
        finding,
        VmConfig::REPORTED_CLAIMS,
        options,
    )
}

/// Returns `finding` with frequent checkpoints, if it is about pruning and also fails that way. Without them, a verifier
/// prunes only after some number of instructions, which reduction could not remove.
pub(crate) fn enable_checkpoints(
    checker: &mut Checker,
    finding: &Finding,
    options: &CheckOptions<'_>,
) -> Option<Finding> {
    let index = checker
        .find_runtime(&finding.mismatches[0].runtime)
        .filter(|_| is_about_pruning(finding))?;
    check_with_tuning(checker, index, finding, VmConfig::FREQUENT_CHECKPOINTS, options)
}

/// Returns the wrong range that runtime `index` has on the case of `finding`, with `bits` added to its tuning.
fn check_with_tuning(
    checker: &mut Checker,
    index: usize,
    finding: &Finding,
    bits: u32,
    options: &CheckOptions<'_>,
) -> Option<Finding> {
    let mut case = checker.convert_case(index, &finding.case).ok()?.into_owned();
    case.settings.tuning |= bits;
    let CheckResult::Differs(difference @ Difference::WrongRange(_)) =
        checker.check_candidate(index, &case, options)
    else {
        return None;
    };
    Some(*checker.create_finding(index, case, difference))
}
