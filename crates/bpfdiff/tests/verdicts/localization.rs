//! A finding names the faulty instruction, or none.

use crate::{
    faulty::{Condition, Effect, Fault, FaultyRuntime},
    harness::{
        TestDirectory, assert_reduced, check_text, create_oracle, expect_finding, read_form_names,
    },
    support::{assert_contains, find_divergence},
};
use bpfdiff::{Crash, Difference, ExecutionResult, MismatchKind};
use nix::sys::signal::Signal;

/// Asserts that the id, the first wrong instruction and the report's matrix all name `form_name`
/// alone, if that form has `effect`.
#[track_caller]
fn assert_form_is_named(form_name: &str, effect: Effect, expected_kind: MismatchKind) {
    let directory = TestDirectory::new(&[Fault::from_form(form_name, effect)]);
    directory.run_campaign("--runs 30 --max-findings 1 --plugin-timeout 1").assert_status(1);
    let record = directory.load_only_finding();
    assert_eq!(record.kind, expected_kind);
    assert_reduced(&record);
    assert_eq!(record.id(), format!("p-{}", form_name.replace(' ', "-")));
    let slot = record.first_wrong_slot.expect("the finding names an instruction");
    assert_eq!(read_form_names(&record.get_program_path())[slot as usize], form_name);

    let report = directory.create_report();
    let rows: Vec<_> = report.lines().filter(|line| line.contains(">finding</td>")).collect();
    assert_eq!(rows.len(), 1, "{rows:#?}");
    assert_contains(rows[0], form_name);
}

#[test]
fn a_hang_is_attributed_to_its_instruction() {
    // No startup probe has this form of `smod32`, so none waits for the timeout.
    assert_form_is_named("smod32 imm", Effect::Hang, MismatchKind::Hang);
}

#[test]
fn a_crash_is_attributed_to_its_instruction() {
    assert_form_is_named("lsh32 reg", Effect::SEGMENTATION_FAULT, MismatchKind::Signal);
}

#[test]
fn reduction_keeps_the_signal_and_the_validity_of_the_program() {
    // Removing `neg32` leaves a program that crashes with another signal.
    let mut oracle = create_oracle([FaultyRuntime::new(
        "p",
        [
            Fault::from_form("neg32", Effect::SEGMENTATION_FAULT),
            Fault::from_form("exit", Effect::Signal(Signal::SIGABRT as i32)),
        ],
    )]);
    let program =
        "-- asm\nmov r0, 4\nmov r2, 9\nmul r2, r2\nadd r0, r2\nneg32 r0\nxor r0, r2\nexit";
    let finding = expect_finding(check_text(&mut oracle, program));
    let finding = bpfdiff::reduce(&mut oracle, finding).finding;
    let expected = Difference::Crash(Crash::Signal(Signal::SIGSEGV as i32));
    assert_eq!(finding.mismatches[0].difference, expected, "{finding}");
    assert!(matches!(finding.expected, ExecutionResult::Returned(_)), "{finding}");
    assert!(finding.case.code.instructions().count() <= 3, "{finding}");
}

#[test]
fn a_crash_that_depends_only_on_the_program_length_names_no_instruction() {
    let fault = Fault::new([Condition::from_min_slot_count(24)], Effect::SEGMENTATION_FAULT);
    let directory = TestDirectory::new(&[fault]);
    directory.run_campaign("--runs 5 --max-findings 1").assert_status(1);
    let record = directory.load_only_finding();
    assert_eq!(record.first_wrong_slot, None, "{:#?}", record.summary);
    let report = directory.create_report();
    let rows: Vec<_> = report.lines().filter(|line| line.contains(">finding</td>")).collect();
    assert!(rows.is_empty(), "{rows:#?}");
}

#[test]
fn the_id_names_a_form_of_the_reproducer_and_the_summary_has_one_expected_value() {
    for form_names in [&["stb", "sth", "stw", "stdw"][..], &["ldxsb", "ldxsh", "ldxsw"], &["be32"]]
    {
        let fault = Fault::new([Condition::from_forms(form_names)], Effect::WrongValue);
        let mut oracle = create_oracle([FaultyRuntime::new("p", [fault])]);
        let finding = find_divergence(&mut oracle, 1000).expect("a program exposes the fault");
        let reduced = bpfdiff::reduce(&mut oracle, finding);

        let id_form = reduced.signature.issue.id.strip_prefix("p-").unwrap();
        assert!(form_names.contains(&id_form), "{id_form}\n{reduced}");
        let insns = reduced.finding.case.code.insns();
        assert!(insns.iter().any(|insn| insn.form.to_string() == id_form), "{id_form}\n{reduced}");

        let summary = reduced.summary();
        let expected_values = summary.iter().filter_map(|line| line.split_once("should be "));
        let mut expected_values: Vec<_> = expected_values.map(|(_, value)| value).collect();
        expected_values.dedup();
        assert_eq!(expected_values.len(), 1, "{reduced}");
    }
}
