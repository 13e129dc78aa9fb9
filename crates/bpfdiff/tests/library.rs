//! Adapters that crash or time out, tested through the public API only.

use bpfdiff::{
    Case, Crash, DataFile, Diagnostic, Difference, Ending, Finding, Info, KnownIssues,
    MismatchKind, Observation, Oracle, Outcome, Reduced, Request, Runtime, Verdict,
};
use bpfdiff_model::{ExecutionResult, Model};
use std::{hint, process};

const SIGABRT: i32 = 6;
const SIGSEGV: i32 = 11;
/// The mnemonic of the instruction on which each runtime in this file fails.
const FAILING_MNEMONIC: &str = "neg32";
const FAILING_PROGRAM: &str =
    "-- asm\nmov r0, 4\nmov r2, 9\nmul r2, r2\nadd r0, r2\nneg32 r0\nxor r0, r2\nexit";
const PASSING_PROGRAM: &str = "-- asm\nmov r0, 4\nexit";

fn has_failing_insn(case: &Case) -> bool {
    case.code.display(false).to_string().contains(FAILING_MNEMONIC)
}

fn run_model(case: &Case) -> Observation<'static> {
    Observation::of(match Model::default().run(case, &mut ()) {
        ExecutionResult::Returned(result) => Ending::Returned(result),
        stopped => Ending::Error(stopped.to_string()),
    })
}

/// An in-process engine that calls `fail` for each program with the failing instruction.
struct InProcessRuntime {
    fail: fn(),
}

impl Runtime for InProcessRuntime {
    fn info(&self) -> Info {
        Info::new("custom", "1.0.0")
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        if has_failing_insn(case) {
            (self.fail)();
        }
        Ok(Some(run_model(case)))
    }
}

/// An adapter that detects failures itself, and returns `failure` for each program with the
/// failing instruction.
struct IsolatedRuntime {
    failure: Outcome<'static>,
}

impl Runtime for IsolatedRuntime {
    fn info(&self) -> Info {
        Info { is_isolated: true, ..Info::new("custom", "1.0.0") }
    }

    fn execute(&mut self, case: &Case, _: Request) -> Outcome<'_> {
        if has_failing_insn(case) {
            return self.failure.clone();
        }
        Outcome::Completed(run_model(case))
    }
}

fn create_oracle(runtime: impl Runtime + 'static) -> Oracle {
    Oracle::new(vec![Box::new(runtime)], &KnownIssues::default())
}

fn check_text(oracle: &mut Oracle, text: &str) -> Verdict {
    oracle.check_file(&text.parse::<DataFile>().unwrap())
}

#[track_caller]
fn expect_finding(verdict: Verdict) -> Finding {
    let Verdict::Diverge(finding) = verdict else {
        panic!("expected a divergence, got {verdict:?}")
    };
    *finding
}

/// Asserts that `runtime` fails [`FAILING_PROGRAM`] with `expected_difference`, both before and
/// after reduction, and that it still passes another program afterwards.
#[track_caller]
fn assert_failure_is_reduced(
    runtime: impl Runtime + 'static,
    expected_kind: MismatchKind,
    expected_difference: &Difference,
) {
    let mut oracle = create_oracle(runtime);
    let finding = expect_finding(check_text(&mut oracle, FAILING_PROGRAM));
    assert_eq!(finding.kind(), expected_kind);
    assert_eq!(finding.mismatches[0].difference, *expected_difference);

    let Reduced { finding, .. } = bpfdiff::reduce(&mut oracle, finding);
    assert_eq!(finding.blamed(), ["custom"]);
    assert_eq!(finding.mismatches[0].difference, *expected_difference);
    assert!(!finding.flaky, "{finding}");
    assert!(has_failing_insn(&finding.case), "{finding}");
    assert!(finding.case.code.instructions().count() <= 3, "{finding}");

    assert_eq!(check_text(&mut oracle, PASSING_PROGRAM), Verdict::Agree);
}

#[test]
fn an_abort_in_process_is_reported_and_reduced() {
    let runtime = InProcessRuntime { fail: || process::abort() };
    let expected = Difference::Crash(Crash::Signal(SIGABRT));
    assert_failure_is_reduced(runtime, MismatchKind::Signal, &expected);
}

#[test]
fn a_hang_in_process_is_reported_and_reduced() {
    fn spin_forever() {
        loop {
            hint::spin_loop();
        }
    }
    let runtime = InProcessRuntime { fail: spin_forever };
    assert_failure_is_reduced(runtime, MismatchKind::Hang, &Difference::Timeout { console: None });
}

#[test]
fn a_crash_that_execute_returns_is_reported_and_reduced() {
    for (crash, expected_kind) in [
        (Crash::Signal(SIGSEGV), MismatchKind::Signal),
        (Crash::Panic("injected panic".into()), MismatchKind::Panic),
        (Crash::Kernel { console: "Kernel panic: injected".into() }, MismatchKind::KernelCrash),
    ] {
        let runtime = IsolatedRuntime { failure: Outcome::Crashed(crash.clone()) };
        assert_failure_is_reduced(runtime, expected_kind, &Difference::Crash(crash));
    }
}

#[test]
fn a_timeout_that_execute_returns_is_reported_and_reduced() {
    let runtime = IsolatedRuntime { failure: Outcome::TIMED_OUT };
    assert_failure_is_reduced(runtime, MismatchKind::Hang, &Difference::Timeout { console: None });
}

/// A verifier without an engine, which calls `on_verify` and then accepts the program.
struct StubVerifier {
    on_verify: fn(),
}

impl Runtime for StubVerifier {
    fn info(&self) -> Info {
        Info { exposure: None, ..Info::new("verifier", "1.0.0") }
    }

    fn verify(&mut self, _: &Case) -> Result<(), Diagnostic> {
        (self.on_verify)();
        Ok(())
    }
}

#[test]
fn a_verifier_that_crashes_is_not_counted_as_accepting() {
    let assert_accepted_count = |on_verify: fn(), expected_count| {
        let mut oracle = create_oracle(StubVerifier { on_verify });
        let verdict = oracle.check_input(b"any bytes are a program", &mut ());
        let stats = oracle.stats().runtimes["verifier"];
        assert_eq!(stats.offered, 1, "{verdict:?}");
        assert_eq!(stats.accepted_first_try, expected_count, "{verdict:?}");
        assert_eq!(stats.accepted, expected_count, "{verdict:?}");
    };
    assert_accepted_count(|| {}, 1);
    assert_accepted_count(|| panic!("injected panic"), 0);
    assert_accepted_count(|| process::abort(), 0);
}
