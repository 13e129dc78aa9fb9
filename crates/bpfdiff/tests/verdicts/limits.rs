//! A legitimate limit of a runtime is not a finding, and programs are generated within it.

use crate::{
    faulty::{Condition, Effect, Fault, FaultyRuntime},
    harness::{TestDirectory, check_text, create_oracle},
    support::assert_contains,
};
use bpfdiff::DataFile;
use serde_json::json;

/// Asserts that a campaign on a plugin with `faults` passes, compares at least 95% of its
/// programs, and still tests local calls.
#[track_caller]
fn assert_campaign_passes(faults: &[Fault], expected_unsupported: &[&str]) {
    let directory = TestDirectory::new(faults);
    let output = directory.run_campaign("--runs 100");
    output.assert_status(0);
    assert_eq!(output.json["findings"], json!([]));
    assert_eq!(output.json["runtimes"]["p"]["unsupported"], json!(expected_unsupported));
    assert!(output.get_runtime_count("p", "compared") >= 95, "{}", output.json);
    assert_contains(&directory.create_report(), "call local</code></th><td class=\"checked\"");
}

fn create_length_limit(max_slots: usize) -> Fault {
    let effect = Effect::Rejection("too many instructions".into());
    Fault::new([Condition::from_min_slot_count(max_slots + 1)], effect)
}

#[test]
fn a_plugin_without_faults_passes() {
    assert_campaign_passes(&[], &[]);
}

#[test]
fn a_limit_of_4096_slots_is_not_a_finding() {
    let directory = TestDirectory::new(&[create_length_limit(4096)]);
    // Few generated programs exceed the limit, but the mutations of this seed do.
    directory.write_file("seed.data", format!("-- asm\n{}exit", "mov r0, 1\n".repeat(5000)));
    let output = directory.run_campaign("--runs 40 --seeds seed.data");
    output.assert_status(0);
    let skipped = &output.json["runtimes"]["p"]["skipped"];
    assert!(skipped["exceeds-limit"].as_u64() > Some(0), "{}", output.json);
}

#[test]
fn a_program_may_be_rejected_for_its_length_only_above_4096_slots() {
    for (max_slots, expected_verdict) in [(4095, "diverge"), (4096, "skipped")] {
        let mut oracle = create_oracle([FaultyRuntime::new("p", [create_length_limit(max_slots)])]);
        let program = format!("-- asm\n{}exit", "mov r0, 1\n".repeat(max_slots));
        assert_eq!(check_text(&mut oracle, &program).name(), expected_verdict, "{max_slots}");
    }
}

#[test]
fn a_limit_on_the_call_depth_is_not_a_finding() {
    let effect = Effect::Error("call stack overflow".into());
    assert_campaign_passes(
        &[Fault::new([Condition::MinCallDepth(2)], effect)],
        &["full-call-stack"],
    );
}

#[test]
fn a_limit_on_the_stack_of_a_callee_is_not_a_finding() {
    let conditions = [Condition::MinCallDepth(1), Condition::FrameBytesAbove(128)];
    assert_campaign_passes(
        &[Fault::new(conditions, Effect::Error("stack overflow".into()))],
        &["full-call-stack"],
    );
}

#[test]
fn an_analysing_verifier_may_reject_safe_programs() {
    let fault = Fault::from_form("neg32", Effect::Rejection("unknown bounds".into()));
    let mut runtime = FaultyRuntime::new("p", [fault]);
    runtime.info.analyses = true;
    let mut oracle = create_oracle([runtime]);
    let verdict = check_text(&mut oracle, "-- asm\nmov r0, 4\nneg32 r0\nexit");
    assert_eq!(verdict.name(), "skipped", "{verdict:?}");
}

/// A plugin cannot declare that it analyses values, so this test uses PREVAIL.
#[test]
fn unrepaired_rejections_are_reduced_and_grouped_by_message() {
    let directory = TestDirectory::new(&[]);
    // PREVAIL allows fewer frames than this seed has.
    let callers = "call local +1\nexit\n".repeat(8);
    directory.write_file(
        "seed.data",
        format!("# bpfdiff.dialect = rbpf\n-- asm\n{callers}mov r0, 1\nexit"),
    );
    let output =
        directory.run_command("fuzz --runtimes prevail --runs 50 --seed 1 --seeds seed.data");
    output.assert_status(0);
    let messages = output.collect_field("unrepaired_rejections", "message");
    assert!(!messages.is_empty(), "{}", output.json);
    for (index, message) in messages.iter().enumerate() {
        assert!(!messages[..index].contains(message), "{messages:#?}");
    }

    let counts = output.collect_field("unrepaired_rejections", "count");
    assert!(counts.iter().any(|count| count.as_u64() > Some(1)), "{counts:?}");

    let programs = output.collect_field("unrepaired_rejections", "program");
    let program = programs[0].as_str().expect("the first group has a program");
    let instruction_count = program.parse::<DataFile>().unwrap().case.code.instructions().count();
    assert!(instruction_count <= 20, "{program}");
    directory.write_file("a.data", program);
    let replay = directory.run_command("run a.data --runtimes prevail");
    assert_eq!(replay.collect_field("cases", "runtimes"), [json!({ "prevail": "rejected" })]);
    assert_contains(&directory.create_report(), "Rejections that repair could not fix");
}
