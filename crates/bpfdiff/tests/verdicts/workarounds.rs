//! After a finding, a campaign still compares its programs, or says why it does not.

use crate::{
    faulty::{Condition, Effect, Fault},
    harness::{PLUGIN_OPTION, PROBE_SLOT_LIMIT, TestDirectory},
    support::assert_contains,
};
use serde_json::json;

/// Finds `fault`, and asserts that a resumed campaign compares at least 95% of its programs, apart
/// from the few that are malformed on purpose.
#[track_caller]
fn assert_workaround_keeps_programs(fault: Fault) -> TestDirectory {
    let directory = TestDirectory::new(&[fault]);
    directory.run_campaign("--runs 100 --max-findings 1").assert_status(1);
    let resumed = directory.run_campaign("--runs 60");
    let malformed_count =
        resumed.json["runtimes"]["p"]["skipped"]["malformed"].as_u64().unwrap_or(0);
    assert!(resumed.get_runtime_count("p", "compared") + malformed_count >= 57, "{}", resumed.json);
    assert!(malformed_count <= 8, "{}", resumed.json);
    resumed.assert_status(0);
    directory
}

#[test]
fn the_trigger_of_a_wrong_store_has_a_condition_on_the_immediate() {
    let create_fault = |immediates| {
        let conditions = [Condition::from_forms(&["stdw"]), Condition::Immediate(immediates)];
        Fault::new(conditions, Effect::WrongValue)
    };
    let directory = assert_workaround_keeps_programs(create_fault(i64::MIN..=-1));

    directory.run_command(&format!("known {:?}", directory.load_only_finding().directory));
    directory.set_faults(&[create_fault(i64::MIN..=i64::MAX)]);
    for (immediate, expected_verdict) in [(-3, "known"), (3, "diverge")] {
        let program = format!("-- asm\nstdw [r10-8], {immediate}\nldxdw r0, [r10-8]\nexit");
        directory.write_file("a.data", program);
        let output = directory.run_on_plugin("run a.data --known-issues known-issues.toml");
        assert_eq!(output.collect_field("cases", "verdict"), [expected_verdict], "{immediate}");
    }
}

#[test]
fn programs_are_compared_after_a_finding_on_a_jump_target() {
    let conditions = [Condition::from_forms(&["lddw"]), Condition::JumpTarget];
    assert_workaround_keeps_programs(Fault::new(conditions, Effect::SEGMENTATION_FAULT));
}

#[test]
fn programs_are_compared_after_a_crash_on_an_instruction_without_a_rewrite() {
    assert_workaround_keeps_programs(Fault::from_form("call local", Effect::SEGMENTATION_FAULT));
}

#[test]
fn programs_are_compared_after_seven_crashes() {
    let form_names = ["neg32", "be16", "ldxsh", "stxh", "jsgt32 reg", "lock or", "mul32 imm"];
    let faults = form_names.map(|name| Fault::from_form(name, Effect::SEGMENTATION_FAULT));
    let directory = TestDirectory::new(&faults);
    directory.run_campaign("--runs 40").assert_status(1);
    let resumed = directory.run_campaign("--runs 60");
    assert!(resumed.get_runtime_count("p", "compared") >= 57, "{}", resumed.json);
}

#[test]
fn the_summary_and_the_report_show_why_programs_were_not_compared() {
    let condition = Condition::from_min_slot_count(PROBE_SLOT_LIMIT);
    let directory = TestDirectory::new(&[Fault::new([condition], Effect::SEGMENTATION_FAULT)]);
    directory.write_file(
        "known.toml",
        "format = 1\n[[issue]]\nid = 'crash'\nsummary = ''\nruntimes = ['p']\nversions = '*'\n\
         symptom = 'signal SIGSEGV'\n[[issue.trigger]]\nforms = ['exit']\npresent = true",
    );
    let arguments = "--runs 20 --known-issues known.toml";
    let output = directory.run_campaign(arguments);
    output.assert_status(3);
    assert_ne!(output.json["inconclusive"], json!([]));
    let reason = format!("{} known-issue", output.json["runtimes"]["p"]["skipped"]["known-issue"]);
    let report = directory.create_report();
    assert_contains(&report, &reason);
    assert!(!report.contains("No runtime differed"));

    let summary =
        directory.capture_text(&format!("fuzz --seed 1 --out text {arguments} {PLUGIN_OPTION}"));
    assert_contains(&summary, &reason);
    assert_contains(&summary, "inconclusive");
}

/// `add imm` also counts loops and moves SBPF's frame pointer, where a constant cannot replace it.
#[test]
fn programs_are_compared_despite_a_known_issue_on_every_addition() {
    let directory = TestDirectory::new(&[]);
    let known_issues = "format = 1\n[[issue]]\nid = 'addition'\nsummary = ''\nruntimes = ['sbpf-interp']\n\
        versions = '*'\n[[issue.trigger]]\nforms = ['add imm']\ndepths = { min = 1 }\n";
    directory.write_file("known.toml", known_issues);
    let output = directory
        .run_command("fuzz --runtimes sbpf-interp --known-issues known.toml --runs 400 --seed 1");
    let compared_count = output.get_runtime_count("sbpf-interp", "compared");
    assert!(compared_count >= 380, "{}", output.json["runtimes"]);
}
