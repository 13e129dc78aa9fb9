//! Real bugs in old releases of rbpf and solana_rbpf, which later releases have fixed.
//!
//! The trial for one bug treats the release's other defects as known issues, as a user would after
//! finding them. A finding counts only if the bug's [`Attribution`] confirms it.

mod rbpf;
mod solana;

use crate::trial::{BugPredicate, TrialTarget};
use bpfdiff_executor::{Crash, Ending, Runtime};
use bpfdiff_fuzzer::{Config, Fuzzer};
use bpfdiff_isa::{AluOp, Code, Insn, InsnKind, Reg, RegSet, Width};
use bpfdiff_model::{ExecutionResult, Fault, Flow, Model, Step, StopReason, TEXT_START};
use bpfdiff_oracle::{Difference, Finding, MismatchKind, Verdict, known::KnownIssues};
use bpfdiff_testcase::{Case, DataFile};
use std::fmt;

/// One of the two engines that every old release has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Engine {
    Interpreter,
    Jit,
}

/// Starts the given engine of one release.
type EngineFactory = fn(Engine) -> Box<dyn Runtime>;

/// A bug in an old release.
pub(crate) struct Bug {
    start_engine: EngineFactory,
    /// The affected engines.
    engines: &'static [Engine],
    summary: &'static str,
    attribution: Attribution,
}

/// How a trial determines that its bug caused a finding.
enum Attribution {
    /// The same input passes once the workaround for the known issue with this id is enabled.
    Workaround(&'static str),
    /// This function accepts the finding. Its second argument is a fuzzer for the same engines,
    /// which works around all other defects.
    Predicate(fn(&Finding, &mut Fuzzer) -> bool),
    /// bpfdiff cannot detect the bug, for this reason. Every trial counts as a miss.
    Undetectable(&'static str),
}

/// The bugs that the `power` benchmark measures. A bug's index determines its libFuzzer seeds.
#[rustfmt::skip]
pub(crate) const BUGS: [Bug; 17] = {
    use Attribution::{Predicate, Undetectable, Workaround};
    use Engine::{Interpreter, Jit};
    use rbpf::{start_rbpf_0_1, start_rbpf_0_2};
    use solana::{start_solana_0_7, start_solana_0_8};
    [
        Bug::new(start_rbpf_0_1, &[Interpreter], "mov32 sign-extends a negative immediate", Workaround("mov32-sign-extends")),
        Bug::new(start_rbpf_0_1, &[Interpreter], "division by a zero register is an error", Workaround("division-by-zero")),
        Bug::new(start_rbpf_0_2, &[Jit], "division by a register crashes if dst is r7", Workaround("division-skips-short")),
        Bug::new(start_rbpf_0_2, &[Interpreter], "div32 panics on a divisor of 2^32", Workaround("div32-tests-64-bits")),
        Bug::new(start_rbpf_0_2, &[Interpreter], "lsh and rsh panic on shift counts of 64 or more", Workaround("shift-panics")),
        Bug::new(start_rbpf_0_2, &[Interpreter], "arsh panics on shift counts of 64 or more", Workaround("arsh-panics")),
        Bug::new(start_rbpf_0_2, &[Interpreter], "the bounds check wraps near 2^64", Predicate(is_bounds_check_overflow)),
        Bug::new(start_rbpf_0_2, &[Interpreter], "add32 sign-extends", Workaround("add32-sign-extends")),
        Bug::new(start_rbpf_0_2, &[Interpreter, Jit], "the JIT's mul by a register uses the unused immediate", Predicate(is_unused_immediate_in_mul)),
        Bug::new(start_rbpf_0_2, &[Interpreter], "the verifier panics on atomic add", Workaround("atomic-add-panics")),
        Bug::new(start_rbpf_0_2, &[Jit], "compiling panics past 4,096 bytes of code", Predicate(is_code_buffer_overflow)),
        Bug::new(start_rbpf_0_2, &[Jit], "registers are not zeroed", Predicate(passes_with_zeroed_registers)),
        Bug::new(start_solana_0_7, &[Jit], "mul32 does not sign-extend", Workaround("mul32-zero-extends")),
        Bug::new(start_solana_0_7, &[Interpreter, Jit], "the instruction count is wrong if execution runs past the last slot", Predicate(is_wrong_count_on_overrun)),
        Bug::new(start_solana_0_7, &[Interpreter, Jit], "in its SBPFv2, the engines differ if the budget runs out at a callx", Undetectable("that version was withdrawn, and the model has no dialect for it")),
        Bug::new(start_solana_0_7, &[Interpreter, Jit], "the error is wrong for a call in the last slot", Predicate(is_wrong_error_for_last_call)),
        Bug::new(start_solana_0_8, &[Interpreter], "callx to 8 bytes before the code panics", Predicate(is_callx_underflow)),
    ]
};

impl Bug {
    const fn new(
        start_engine: EngineFactory,
        engines: &'static [Engine],
        summary: &'static str,
        attribution: Attribution,
    ) -> Self {
        Self { start_engine, engines, summary, attribution }
    }

    fn start_engines(&self) -> Vec<Box<dyn Runtime>> {
        self.engines.iter().copied().map(self.start_engine).collect()
    }
}

impl fmt::Display for Bug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = (self.start_engine)(self.engines[0]).info();
        let name = if self.engines.len() == 1 { &info.name } else { &info.family };
        write!(f, "{name} {}: {}", info.version, self.summary)?;
        if let Attribution::Undetectable(reason) = self.attribution {
            write!(f, " ({reason})")?;
        }
        Ok(())
    }
}

/// Creates the target for `BUGS[bug_index]`, or returns `None` if that bug is undetectable.
pub(crate) fn create_target(bug_index: usize, config: Config) -> Option<TrialTarget> {
    let bug = &BUGS[bug_index];
    let mut known_issues = load_known_issues();
    let mut control = Fuzzer::new(bug.start_engines(), &known_issues, config.clone());
    let matches_bug: BugPredicate = match bug.attribution {
        Attribution::Undetectable(_) => return None,
        Attribution::Predicate(predicate) => {
            Box::new(move |_, finding| predicate(finding, &mut control))
        }
        Attribution::Workaround(issue_id) => {
            known_issues.issues.retain(|issue| issue.id != issue_id);
            Box::new(move |input, _| control.check_input(input, &mut ()) == Verdict::Agree)
        }
    };
    let fuzzer = Fuzzer::new(bug.start_engines(), &known_issues, config);
    Some(TrialTarget { fuzzer, matches_bug })
}

/// Returns rbpf's built-in known issues together with those in `issues.toml`.
fn load_known_issues() -> KnownIssues {
    let mut known_issues = KnownIssues::built_in();
    known_issues.issues.retain(|issue| issue.id.starts_with("rbpf-"));
    // The defects of the current rbpf release also affect the old ones.
    for issue in &mut known_issues.issues {
        issue.versions = Default::default();
    }
    let old_issues: KnownIssues =
        include_str!("issues.toml").parse().expect("issues.toml is valid");
    known_issues.issues.extend(old_issues.issues);
    known_issues
}

fn get_first_difference(finding: &Finding) -> &Difference {
    &finding.mismatches[0].difference
}

/// Returns true if `finding` is a panic whose message contains `substring`.
fn is_panic_with(finding: &Finding, substring: &str) -> bool {
    match get_first_difference(finding) {
        Difference::Crash(Crash::Panic(message)) => message.contains(substring),
        _ => false,
    }
}

/// Returns true if the model's run of `finding.case` ends in `fault`.
fn expects_fault(finding: &Finding, fault: Fault) -> bool {
    match finding.expected {
        ExecutionResult::Stopped(reason, _) => reason == StopReason::Fault(fault),
        ExecutionResult::Returned(_) => false,
    }
}

/// Returns true if the last step of the model's run of `finding.case` satisfies `predicate`.
fn last_step_matches(finding: &Finding, predicate: impl Fn(&Step<'_>) -> bool) -> bool {
    let mut is_match = false;
    Model::default().run(&finding.case, &mut |step: &Step<'_>| is_match = predicate(step));
    is_match
}

/// Matches an overflow panic on an access whose end address exceeds `u64::MAX`.
fn is_bounds_check_overflow(finding: &Finding, _: &mut Fuzzer) -> bool {
    let has_overflowing_address = |step: &Step<'_>| {
        let size = step.insn.kind().access_size().map_or(0, |size| size.bytes() as u64);
        step.address().is_some_and(|address| address.checked_add(size).is_none())
    };
    is_panic_with(finding, "add with overflow")
        && expects_fault(finding, Fault::BadAccess)
        && last_step_matches(finding, has_overflowing_address)
}

/// Matches a difference between the engines that disappears once the unused immediate of each
/// multiplication by a register is cleared.
fn is_unused_immediate_in_mul(finding: &Finding, control: &mut Fuzzer) -> bool {
    const MUL_OPCODES: [u8; 2] = [0x2c, 0x2f];
    let mut slots = finding.case.code.bytes().as_chunks::<8>().0.to_vec();
    for slot in slots.iter_mut().filter(|slot| MUL_OPCODES.contains(&slot[0])) {
        slot[4..].fill(0);
    }
    let case = Case {
        code: Code::decode_leniently(&slots, finding.case.dialect()),
        ..finding.case.clone()
    };
    finding.kind() == MismatchKind::EnginesDiffer
        && !matches!(control.check_file(&DataFile { case, expectation: None }), Verdict::Diverge(_))
}

/// Matches the failed assertion on the length of the JIT's code buffer.
fn is_code_buffer_overflow(finding: &Finding, _: &mut Fuzzer) -> bool {
    is_panic_with(finding, "contents.len()")
}

/// Matches a finding that passes on `control` once a prologue zeroes every register except r1.
fn passes_with_zeroed_registers(finding: &Finding, control: &mut Fuzzer) -> bool {
    let mut case = finding.case.clone();
    case.code.rewrite(case.dialect(), |insns| {
        for reg in RegSet::GENERAL - Reg::R1 {
            insns.push(Insn::alu_imm(AluOp::Mov, Width::W64, reg, 0));
        }
        insns.extend(finding.case.code.insns());
    });
    control.check_file(&DataFile { case, expectation: None }) == Verdict::Agree
}

/// Matches a wrong instruction count in a program that runs past its last slot.
fn is_wrong_count_on_overrun(finding: &Finding, _: &mut Fuzzer) -> bool {
    expects_fault(finding, Fault::RanOffTheEnd)
        && matches!(get_first_difference(finding), Difference::Steps { .. })
}

/// Matches `CallOutsideCode` instead of `RanOffTheEnd` in a program that ends with a local call.
fn is_wrong_error_for_last_call(finding: &Finding, _: &mut Fuzzer) -> bool {
    let last_kind = finding.case.code.insns().last().map(Insn::kind);
    let reports_call_outside_code = matches!(
        get_first_difference(finding),
        Difference::Ending { actual: Ending::Fault(Fault::CallOutsideCode, _), .. }
    );
    expects_fault(finding, Fault::RanOffTheEnd)
        && last_kind == Some(InsnKind::CallLocal)
        && reports_call_outside_code
}

/// Matches an overflow panic on a `callx` whose target is in the 8 bytes below `TEXT_START`.
fn is_callx_underflow(finding: &Finding, _: &mut Fuzzer) -> bool {
    let calls_below_text = |step: &Step<'_>| match step.flow {
        Ok(Flow::CallAddress(address)) => (TEXT_START - 8..TEXT_START).contains(&address),
        _ => false,
    };
    is_panic_with(finding, "overflow") && last_step_matches(finding, calls_below_text)
}
