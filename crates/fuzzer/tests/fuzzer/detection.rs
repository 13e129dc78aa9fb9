//! A fault in any part of an engine's observation is detected, and attributed to that engine alone.

use crate::{find_divergence, generate_inputs};
use bpfdiff_executor::{Ending, Info, Observation, Runtime};
use bpfdiff_fuzzer::{Config, Fuzzer};
use bpfdiff_isa::{Diagnostic, Reg, Slot};
use bpfdiff_oracle::{Difference, MismatchKind, Verdict, known::KnownIssues};
use bpfdiff_runtimes::select;
use bpfdiff_testcase::Case;
use std::{assert_matches, process};

/// Corrupts an observation. The second parameter is a buffer for modified bytes.
type FaultInjector = for<'a> fn(&mut Observation<'a>, &'a mut Vec<u8>);

/// Applies `inject_fault` to each observation of `engine`.
struct FaultyRuntime {
    engine: Box<dyn Runtime>,
    inject_fault: FaultInjector,
    buffer: Vec<u8>,
}

impl Runtime for FaultyRuntime {
    fn info(&self) -> Info {
        Info { name: "faulty".into(), ..self.engine.info() }
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        self.engine.verify(case)
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        let mut observation = self.engine.run(case)?.unwrap();
        (self.inject_fault)(&mut observation, &mut self.buffer);
        Ok(Some(observation))
    }
}

/// Fuzzes `sbpf-jit` together with a copy that has `inject_fault`. Asserts that only the copy
/// fails, and returns its difference.
fn detect_fault(inject_fault: FaultInjector) -> Difference {
    let engine = select("sbpf-jit").unwrap().remove(0);
    let mut runtimes = select("sbpf-jit").unwrap();
    runtimes.push(Box::new(FaultyRuntime { engine, inject_fault, buffer: Vec::new() }));
    let mut fuzzer = Fuzzer::new(runtimes, &KnownIssues::built_in(), Config::default());

    let finding = find_divergence(&mut fuzzer, generate_inputs(1, 500))
        .expect("one of 500 programs exposes the fault");
    let finding = fuzzer.confirm_finding(finding);
    assert_eq!(finding.blamed(), ["faulty"]);
    assert!(!finding.flaky, "{finding}");
    finding.mismatches[0].difference.clone()
}

/// Replaces `bytes` with a copy in `buffer` whose lowest bit at `offset` is inverted.
fn flip_bit<'a>(bytes: &mut Option<&'a [u8]>, buffer: &'a mut Vec<u8>, offset: usize) {
    bytes.unwrap().clone_into(buffer);
    buffer[offset] ^= 1;
    *bytes = Some(buffer);
}

#[test]
fn a_wrong_register_is_identified() {
    // The epilogue saves each register in one word of the input memory.
    let difference =
        detect_fault(|observation, buffer| flip_bit(&mut observation.memory, buffer, 7 * 8 + 5));
    assert!(difference.to_string().starts_with("r7 is "), "{difference}");

    let difference = detect_fault(|observation, _| {
        if let Ending::Returned(result) = &mut observation.ending {
            *result ^= 1 << 63;
        }
    });
    assert_matches!(difference, Difference::Register { reg: Reg::R0, .. });
    assert!(difference.to_string().starts_with("r0 is "), "{difference}");
}

#[test]
fn wrong_memory_is_detected() {
    assert_matches!(
        detect_fault(|observation, buffer| flip_bit(&mut observation.memory, buffer, 83)),
        Difference::Memory { offset: 80, .. }
    );
}

#[test]
fn a_wrong_stack_is_detected() {
    assert_matches!(
        detect_fault(|observation, buffer| flip_bit(&mut observation.stack, buffer, 300)),
        Difference::Stack { offset: 296, .. }
    );
}

#[test]
fn a_missing_helper_call_is_detected() {
    assert_matches!(
        detect_fault(|observation, _| observation.helper_calls = Some(&[])),
        Difference::HelperCall { actual: None, .. }
    );
}

#[test]
fn a_wrong_step_count_is_detected() {
    assert_matches!(
        detect_fault(|observation, _| observation.steps = observation.steps.map(|steps| steps + 1)),
        Difference::Steps { .. }
    );
}

#[test]
fn an_error_at_the_wrong_slot_is_detected() {
    let difference = detect_fault(|observation, _| {
        if let Ending::Fault(_, Some(Slot(slot))) = &mut observation.ending {
            *slot += 1;
        }
    });
    assert_eq!(difference.kind(), MismatchKind::WrongError);
}

#[test]
fn a_panic_is_a_finding() {
    assert_eq!(detect_fault(|_, _| panic!("injected panic")).kind(), MismatchKind::Panic);
}

#[test]
fn an_abort_is_a_finding() {
    assert_eq!(detect_fault(|_, _| process::abort()).kind(), MismatchKind::Signal);
}

/// Declares that it analyses values, but accepts every program.
struct UnsoundVerifier;

impl Runtime for UnsoundVerifier {
    fn info(&self) -> Info {
        Info { analyses: true, ..Info::new("unsound", "1.0.0") }
    }

    fn run(&mut self, _: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        panic!("an unsafe program must not run")
    }
}

#[test]
fn an_unsound_verifier_is_a_finding_and_the_program_does_not_run() {
    let file = "-- asm\nmov r0, 0\nldxw r0, [r1+1]\nexit\n-- mem\n01 02 03 04".parse().unwrap();
    let mut runtimes = select("prevail").unwrap();
    runtimes.push(Box::new(UnsoundVerifier));
    let mut fuzzer = Fuzzer::new(runtimes, &KnownIssues::default(), Config::default());

    let verdict = fuzzer.check_file(&file);
    let Verdict::Diverge(finding) = verdict else {
        panic!("expected a divergence, got {verdict:?}")
    };
    assert_eq!(finding.blamed(), ["unsound"]);
    assert_eq!(finding.mismatches[0].difference, Difference::Unsound(Slot(1)));
}
