//! Each bug has one finding, and each variant of it has a reproducer.

use crate::{
    faulty::{Condition, Effect, Fault},
    harness::{TestDirectory, assert_reduced, describe_findings, read_form_names},
};
use serde_json::json;
use std::slice;

#[track_caller]
fn assert_one_finding(fault: Fault) {
    let directory = TestDirectory::new(&[fault]);
    directory.run_campaign("--runs 60").assert_status(1);
    assert_reduced(&directory.load_only_finding());
}

#[test]
fn two_bugs_in_atomic_operations_each_have_a_finding_and_a_reproducer() {
    let forms = Condition::from_forms(&["lock fetch add", "lock fetch and", "lock fetch xor"]);
    let faults = [
        Fault::new([forms], Effect::Rejection("undefined symbol".into())),
        Fault::from_form("lock xchg", Effect::WrongValue),
    ];
    let directory = TestDirectory::new(&faults);
    directory.run_campaign("--runs 40").assert_status(1);
    let records = directory.load_open_findings();
    assert_eq!(records.len(), 2, "{:#?}", describe_findings(&records));
    for fault in &faults {
        directory.set_faults(slice::from_ref(fault));
        directory.run_on_plugin("run bpfdiff-out/findings").assert_status(1);
    }
}

#[test]
fn a_finding_is_fixed_only_when_the_reproducers_of_all_its_variants_pass() {
    let form_names = ["lock fetch add", "lock xchg"];
    let faults = form_names.map(|name| Fault::from_form(name, Effect::WrongValue));
    let directory = TestDirectory::new(&faults);
    directory.run_campaign("--runs 40").assert_status(1);

    // The two forms may share a finding or not. Either way, each must have a stored program.
    for fault in &faults {
        directory.set_faults(slice::from_ref(fault));
        directory.run_on_plugin("run bpfdiff-out/findings").assert_status(1);
    }
    directory.set_faults(&[]);
    assert_eq!(directory.run_campaign("--runs 1").json["findings"], json!([]));
}

#[test]
fn a_finding_stays_open_while_only_a_variant_fails() {
    let form_names = ["arsh32 imm", "arsh32 reg"];
    let fault = Fault::new([Condition::from_forms(&form_names)], Effect::WrongValue);
    let directory = TestDirectory::new(&[fault]);
    directory.run_campaign("--runs 30").assert_status(1);
    let record = directory.load_only_finding();
    let program_forms = read_form_names(&record.get_program_path());
    let variant_form =
        form_names.iter().find(|&name| !program_forms.iter().any(|form| form == name));

    directory.set_faults(&[Fault::from_form(variant_form.unwrap(), Effect::WrongValue)]);
    let output = directory.run_campaign("--runs 1");
    assert_eq!(output.json["fixed_findings"], json!([]));
    assert_eq!(output.collect_field("findings", "id"), [record.id()]);
}

#[test]
fn a_new_crash_does_not_reopen_a_fixed_finding() {
    let create_fault = |immediates| {
        let conditions = [Condition::from_forms(&["xor32 imm"]), Condition::Immediate(immediates)];
        Fault::new(conditions, Effect::SEGMENTATION_FAULT)
    };
    let directory = TestDirectory::new(&[create_fault(i64::MIN..=-1)]);
    directory.run_campaign("--runs 60 --max-findings 1").assert_status(1);
    let fixed_id = directory.load_only_finding().id();

    directory.set_faults(&[create_fault(0..=i64::MAX)]);
    let output = directory.run_campaign("--runs 60 --max-findings 1");
    output.assert_status(1);
    assert_eq!(output.json["fixed_findings"], json!([fixed_id]));
    let path = directory.load_only_finding().get_program_path();
    directory.run_on_plugin(&format!("run {path:?}")).assert_status(1);
}

#[test]
fn a_wrong_value_in_all_forms_of_an_operation_is_one_finding() {
    let forms = Condition::from_forms(&["smod imm", "smod reg", "smod32 imm", "smod32 reg"]);
    assert_one_finding(Fault::new([forms], Effect::WrongValue));
}

#[test]
fn a_crash_on_an_offset_in_all_loads_and_stores_is_one_finding() {
    let forms = Condition::from_forms(&[
        "ldxb", "ldxh", "ldxw", "ldxdw", "stxb", "stxh", "stxw", "stxdw", "stb", "sth", "stw",
        "stdw",
    ]);
    let conditions = [forms, Condition::Offset(128..=i32::MAX)];
    assert_one_finding(Fault::new(conditions, Effect::SEGMENTATION_FAULT));
}
