//! Each built-in known issue is a real defect, and suppresses no other mismatch.

use crate::{create_fuzzer, create_fuzzer_with_config, find_divergence, generate_inputs};
use bpfdiff_fuzzer::Config;
use bpfdiff_oracle::known::{Issue, KnownIssues, SignaturePattern};
use bpfdiff_testcase::DataFile;
use std::collections::BTreeSet;

fn parse_reproducer(issue: &Issue) -> DataFile {
    issue.reproducer.as_ref().unwrap().parse().unwrap()
}

/// Returns the built-in known issues except the one with `excluded_id`.
fn load_issues_except(excluded_id: &str) -> KnownIssues {
    let mut known_issues = KnownIssues::built_in();
    known_issues.issues.retain(|issue| issue.id != excluded_id);
    known_issues
}

/// Returns the name of the verdict for `file` on the runtimes that `runtime_list` selects.
fn get_verdict(runtime_list: &str, known_issues: &KnownIssues, file: &DataFile) -> &'static str {
    create_fuzzer(runtime_list, known_issues).check_file(file).name()
}

/// Returns false if exposing `issue` needs a runtime that is not linked in, many slow runs, a very
/// long program, or a feature that the engine is not offered.
fn is_quick_to_expose(issue: &Issue) -> bool {
    let runtime = &issue.runtimes[0];
    if !runtime.starts_with("rbpf-") && !runtime.starts_with("sbpf-") {
        return false;
    }
    if runtime == "rbpf-cranelift" && parse_reproducer(issue).case.must_not_crash {
        return false;
    }
    !issue.id.ends_with("-16-bit") && issue.id != "rbpf-local-call-runs-helper"
}

#[test]
fn built_in_issue_ids_are_unique() {
    let mut ids = BTreeSet::new();
    for issue in KnownIssues::built_in().issues {
        assert!(ids.insert(issue.id.clone()), "duplicate id {}", issue.id);
    }
}

#[test]
fn each_defect_is_found_while_all_others_are_worked_around() {
    let mut issues = KnownIssues::built_in().issues;
    issues.retain(is_quick_to_expose);
    assert!(!issues.is_empty());
    for issue in &issues {
        let mutate_bytecode = parse_reproducer(issue).case.must_not_crash;
        let config = Config { mutate_bytecode, ..Config::default() };
        let other_issues = load_issues_except(&issue.id);
        let mut fuzzer = create_fuzzer_with_config(&issue.runtimes[0], &other_issues, config);
        let finding = find_divergence(&mut fuzzer, generate_inputs(1, 50_000));
        assert!(finding.is_some(), "no program exposes {}", issue.id);
    }
}

#[test]
fn an_issue_with_a_symptom_suppresses_no_other_message() {
    let mut known_issues = KnownIssues::built_in();
    let id = "prevail-inlines-a-call-twice";
    let index = known_issues.issues.iter().position(|issue| issue.id == id).unwrap();
    let file = parse_reproducer(&known_issues.issues[index]);
    assert_eq!(get_verdict("prevail", &known_issues, &file), "known");

    let other_pattern = SignaturePattern::from("another message".to_owned());
    known_issues.issues[index].signature = Some(other_pattern);
    assert_eq!(get_verdict("prevail", &known_issues, &file), "diverge");
}

#[test]
fn an_issue_applies_only_to_its_versions() {
    let mut known_issues = KnownIssues::built_in();
    let file = parse_reproducer(&known_issues.issues[0]);
    assert_eq!(get_verdict("rbpf", &known_issues, &file), "known");

    for issue in &mut known_issues.issues {
        issue.versions = "=0.0.1".parse().unwrap();
    }
    assert_eq!(get_verdict("rbpf", &known_issues, &file), "diverge");
}

#[test]
fn a_malformed_file_is_rejected_with_the_reason() {
    let entry = "format = 1\n[[issue]]\nid = 'a'\nsummary = ''\nruntimes = []\nversions = '*'\n\
        [[issue.trigger]]\n";
    for (text, expected_phrase) in [
        ("format = 2".to_owned(), "newer bpfdiff"),
        (format!("{entry}forms = ['frob']"), "line 8"),
        (format!("{entry}colour = 1"), "colour"),
    ] {
        let message = text.parse::<KnownIssues>().unwrap_err().to_string();
        assert!(message.contains(expected_phrase), "{message}");
    }
}

#[test]
fn a_trigger_in_a_file_does_not_suppress_another_defect() {
    let file = "-- asm\nmov r3, -1\nle16 r3\nmov r1, -1\nmov32 r0, r1\nexit".parse().unwrap();
    assert_eq!(get_verdict("rbpf-jit", &KnownIssues::built_in(), &file), "known");
    let other_issues = load_issues_except("rbpf-mov32-keeps-upper-half");
    assert_eq!(get_verdict("rbpf-jit", &other_issues, &file), "diverge");
}

#[test]
fn a_callee_that_spills_an_address_matches_the_shared_frame_trigger() {
    let text = "-- asm\nstdw [r10-8], 0\ncall local f\nldxh r0, [r10-8]\nexit\n\
        f: stxdw [r10-8], r1\nexit\n-- mem\n01";
    let file = text.parse().unwrap();
    assert_eq!(get_verdict("rbpf-jit", &KnownIssues::built_in(), &file), "known");
}
