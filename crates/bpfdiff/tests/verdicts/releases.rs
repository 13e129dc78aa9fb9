//! Two releases of one runtime, of which one rejects a program.

use crate::{
    faulty::{Effect, Fault, FaultyRuntime, install_plugin},
    harness::{TestDirectory, check_text, create_oracle, expect_finding},
    support::Output,
};
use bpfdiff::{MismatchKind, Verdict};
use serde_json::json;

const NUMBER_PLUS_POINTER: &str =
    "-- asm\nmov r4, 2\nadd r4, r1\nldxb r0, [r4+1]\nexit\n-- mem\n01 02 03 04 05 06 07 08";

fn create_rejection(form_name: &str) -> Fault {
    Fault::from_form(form_name, Effect::Rejection("unsupported instruction".into()))
}

fn compare_releases(old_faults: &[Fault], new_faults: &[Fault]) -> Output {
    let directory = TestDirectory::new(&[]);
    install_plugin(directory.path(), "old", old_faults);
    install_plugin(directory.path(), "new", new_faults);
    directory
        .run_command("fuzz --plugin old=./old.plugin --plugin new=./new.plugin --runs 20 --seed 1")
}

/// Asserts that `output` has one finding, a rejection, which `releases` lists only under `key`.
#[track_caller]
fn assert_listed_under(output: &Output, key: &str) {
    assert_eq!(output.collect_field("findings", "kind"), ["rejects-valid"], "{}", output.json);
    for list in ["fixed", "broken", "in_both", "undecided"] {
        let ids = if list == key { output.collect_field("findings", "id") } else { Vec::new() };
        assert_eq!(output.json["releases"][list], json!(ids), "{}", output.json["releases"]);
    }
}

#[test]
fn a_rejection_by_only_the_newer_release_is_broken() {
    let output = compare_releases(&[], &[create_rejection("neg32")]);
    output.assert_status(1);
    assert_listed_under(&output, "broken");
}

#[test]
fn a_rejection_by_only_the_older_release_is_fixed() {
    assert_listed_under(&compare_releases(&[create_rejection("neg32")], &[]), "fixed");
}

#[test]
fn a_feature_that_only_the_older_release_has_is_broken() {
    let output = compare_releases(&[], &[create_rejection("call local")]);
    output.assert_status(1);
    assert_listed_under(&output, "broken");
}

#[test]
fn a_lost_feature_is_new_only_in_the_first_campaign() {
    let directory = TestDirectory::new(&[]);
    install_plugin(directory.path(), "old", &[]);
    install_plugin(directory.path(), "new", &[create_rejection("call local")]);
    let arguments = "fuzz --plugin old=./old.plugin --plugin new=./new.plugin --runs 6 --seed 1";
    for is_new in [true, false] {
        assert_eq!(directory.run_command(arguments).collect_field("findings", "new"), [is_new]);
    }
}

#[test]
fn an_analysing_verifier_must_accept_what_its_other_release_runs() {
    let create_release = |name, counterpart: &str, is_faulty: bool| {
        let faults = Vec::from_iter(is_faulty.then(|| create_rejection("add reg")));
        let mut runtime = FaultyRuntime::new(name, faults);
        runtime.info.analyses = true;
        runtime.info.counterpart = Some(counterpart.into());
        runtime
    };
    let check_releases = |is_old_faulty, is_new_faulty| {
        let old = create_release("old", "new", is_old_faulty);
        let new = create_release("new", "old", is_new_faulty);
        check_text(&mut create_oracle([old, new]), NUMBER_PLUS_POINTER)
    };
    for (verdict, name) in
        [(check_releases(false, true), "new"), (check_releases(true, false), "old")]
    {
        let finding = expect_finding(verdict);
        assert_eq!(finding.kind(), MismatchKind::RejectsValid);
        assert_eq!(finding.blamed(), [name]);
    }
    let verdict = check_releases(true, true);
    assert!(matches!(verdict, Verdict::Skipped(_)), "{verdict:?}");
}
