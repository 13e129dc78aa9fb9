//! A rejection of a valid program is a finding.

use crate::{
    faulty::{Condition, Effect, Fault, FaultyRuntime},
    harness::{
        PLUGIN_OPTION, TestDirectory, assert_reduced, create_oracle, describe_findings,
        read_form_names,
    },
    support::{assert_contains, find_divergence},
};
use bpfdiff::{Features, MismatchKind};
use serde_json::json;

/// Asserts that a campaign on a plugin with `fault` has one finding: a reduced rejection with
/// `message`, whose program has an instruction of `form_name`.
#[track_caller]
fn assert_rejection_is_found(fault: Fault, message: &str, form_name: &str) {
    let directory = TestDirectory::new(&[fault]);
    directory.run_campaign("--runs 30").assert_status(1);
    let record = directory.load_only_finding();
    assert_eq!(record.kind, MismatchKind::RejectsValid);
    assert_contains(&record.summary[0], message);
    assert_reduced(&record);
    assert_contains(&read_form_names(&record.get_program_path()).join(","), form_name);
}

#[test]
fn an_error_exit_on_division_by_zero_is_one_finding() {
    let forms = Condition::from_forms(&["div reg", "div32 reg", "mod reg", "mod32 reg"]);
    let fault = Fault::new([forms, Condition::ZeroDivisor], Effect::Error("zero divisor".into()));
    assert_rejection_is_found(fault, "zero divisor", " reg");
}

#[test]
fn a_rejection_of_a_large_negative_offset_is_one_finding() {
    let forms = Condition::from_forms(&["ldxb", "ldxh", "ldxw", "ldxdw"]);
    let conditions = [forms, Condition::Offset(i32::MIN..=-129)];
    let fault = Fault::new(conditions, Effect::Rejection("offset out of range".into()));
    assert_rejection_is_found(fault, "offset out of range", "ldx");
}

#[test]
fn an_error_exit_after_each_lddw_is_one_finding() {
    let fault = Fault::from_form("lddw", Effect::Error("unknown opcode".into()));
    assert_rejection_is_found(fault, "unknown opcode", "lddw");
}

#[test]
fn each_cause_of_rejection_has_its_own_finding() {
    let messages = ["undefined symbol", "cannot select"];
    let directory = TestDirectory::new(&[
        Fault::from_form("lock fetch add", Effect::Rejection(messages[0].into())),
        Fault::from_form("neg32", Effect::Rejection(messages[1].into())),
    ]);
    directory.run_campaign("--runs 30").assert_status(1);
    let records = directory.load_open_findings();
    let description = describe_findings(&records);
    assert_eq!(records.len(), 2, "{description:#?}");
    for message in messages {
        let record = records.iter().find(|record| record.summary[0].contains(message));
        assert_reduced(record.unwrap_or_else(|| panic!("no {message:?} in {description:#?}")));
    }
}

#[test]
fn repair_does_not_hide_a_rejection_of_large_helper_ids() {
    let effect = Effect::Rejection("invalid call immediate".into());
    let fault = Fault::new([Condition::HelperId(64..=i64::MAX)], effect);
    let mut runtime = FaultyRuntime::new("p", [fault]);
    runtime.info.lacks -= Features::HELPER_CALLS | Features::PROBE_HELPERS;
    let mut oracle = create_oracle([runtime]);

    let finding = find_divergence(&mut oracle, 1000).expect("a program calls such a helper");
    let stats = oracle.stats();
    assert!(stats.rejections.iter().all(|row| row.by != "p" || row.edit.is_none()), "{stats:?}");
    let finding = bpfdiff::reduce(&mut oracle, finding).finding;
    assert_eq!(finding.kind(), MismatchKind::RejectsValid);
    assert_contains(&finding.summary()[0], "invalid call immediate");
    assert!(finding.case.code.instructions().count() <= 10, "{finding}");
}

#[test]
fn a_plugin_that_rejects_programs_over_16_slots_does_not_pass() {
    let effect = Effect::Rejection("too many instructions".into());
    let directory = TestDirectory::new(&[Fault::new([Condition::from_min_slot_count(17)], effect)]);
    directory.run_campaign("--runs 20").assert_status(1);
    assert_contains(&directory.load_only_finding().summary[0], "too many instructions");
    assert!(!directory.create_report().contains("No runtime differed"));

    // The finding is no longer new, and still prevents nearly all comparisons.
    let resumed = directory.run_campaign("--runs 20");
    resumed.assert_status(3);
    assert_ne!(resumed.json["inconclusive"], json!([]));
}

#[test]
fn a_plugin_that_starts_to_fail_during_a_campaign_does_not_pass() {
    let fault = Fault::new([Condition::MinRunNumber(40)], Effect::Error("out of memory".into()));
    let directory = TestDirectory::new(&[fault]);
    let output = directory.run_campaign("--runs 40");
    assert!(output.get_runtime_count("p", "compared") > 0, "{}", output.json);
    output.assert_status(1);
    assert_contains(&directory.load_only_finding().summary[0], "out of memory");
    assert!(!directory.create_report().contains("No runtime differed"));
}

#[test]
fn an_unsupported_feature_is_listed_with_the_message_of_the_runtime() {
    const MESSAGE: &str = "calls are not implemented";
    let fault = Fault::from_form("call local", Effect::Rejection(MESSAGE.into()));
    let directory = TestDirectory::new(&[fault]);
    let output = directory.run_campaign("--runs 10");
    output.assert_status(0);
    let runtime = &output.json["runtimes"]["p"];
    assert_eq!(runtime["unsupported"], json!(["local-calls"]));
    assert_contains(&runtime["unsupported_messages"]["local-calls"].to_string(), MESSAGE);

    let summary = directory.capture_text(&format!("fuzz --runs 1 --seed 1 {PLUGIN_OPTION}"));
    for text in [summary, directory.create_report()] {
        let is_listed = |line: &str| line.contains("local-calls") && line.contains(MESSAGE);
        assert!(text.lines().any(is_listed), "{text:.4000}");
    }
}

#[test]
fn a_feature_that_a_resumed_campaign_has_lost_is_a_finding() {
    let directory = TestDirectory::new(&[]);
    directory.run_campaign("--runs 3").assert_status(0);
    directory.set_faults(&[Fault::from_form("call local", Effect::Error("bad call".into()))]);
    directory.run_campaign("--runs 3").assert_status(1);
    let record = directory.load_only_finding();
    assert_eq!(record.kind, MismatchKind::RejectsValid);
    assert_contains(&record.summary[0], "bad call");
    directory.run_on_plugin(&format!("run {:?}", record.get_program_path())).assert_status(1);
}
