//! The files in `tests/format-1` are what release 0.1.0 stored. Every later release must read them.

use crate::support::{assert_contains, load_stored_programs, run_bpfdiff};
use bpfdiff::{KnownIssues, Oracle, Verdict, select};
use serde_json::{Value, json};
use std::{fs, path::Path, process::Command};
use tempfile::{TempDir, tempdir};

const FIXTURE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");
const FINDING_IDS: [&str; 4] =
    ["prevail-jsge-imm", "rbpf-interp-jeq-imm", "rbpf-interp-neg", "rbpf-sdiv32-imm"];

/// Returns a temporary directory with a copy of the fixture in `out`.
fn copy_fixture() -> TempDir {
    let directory = tempdir().unwrap();
    let destination = directory.path().join("out");
    let status = Command::new("cp").args(["-R", FIXTURE_DIRECTORY]).arg(destination).status();
    assert!(status.unwrap().success());
    directory
}

#[test]
fn stored_findings_load_resume_and_appear_in_the_report() {
    let directory = copy_fixture();
    let ids: Vec<_> = load_stored_programs(&directory.path().join("out")).into_keys().collect();
    assert_eq!(ids, FINDING_IDS);

    let arguments = "fuzz --runtimes rbpf,prevail --no-known-issues --out out --runs 0";
    let output = run_bpfdiff(directory.path(), arguments);
    output.assert_status(3);
    assert_eq!(output.collect_field("findings", "id"), FINDING_IDS);
    assert_eq!(output.collect_field("findings", "new"), [false; 4]);
    assert_eq!(output.json["fixed_findings"], json!([]));

    assert_eq!(run_bpfdiff(directory.path(), "report out").json["findings"], 4);
}

/// Fuzzes rbpf-interp with the stored `neg` program as a seed, and with `out` in `directory` as the
/// output directory. Returns the ids of all findings there that have the `neg` panic.
fn fuzz_for_neg_panic(directory: &Path) -> Vec<String> {
    let seed_path = format!("{FIXTURE_DIRECTORY}/findings/rbpf-interp-neg/program.data");
    fs::copy(seed_path, directory.join("neg.data")).unwrap();
    let arguments = "fuzz --runtimes rbpf-interp --no-known-issues --seeds neg.data --out out --runs 60 --seed 1";
    let output = run_bpfdiff(directory, arguments);
    assert_eq!(output.json["programs"], 60, "{}", output.stderr);

    let mut programs = load_stored_programs(&directory.join("out"));
    programs.retain(|_, text| text.contains("attempt to negate with overflow"));
    programs.into_keys().collect()
}

#[test]
fn a_resumed_campaign_does_not_store_a_panic_again() {
    let empty_directory = tempdir().unwrap();
    let ids = fuzz_for_neg_panic(empty_directory.path());
    assert_eq!(ids.len(), 1, "a new campaign must find the panic");

    assert_eq!(fuzz_for_neg_panic(copy_fixture().path()), ["rbpf-interp-neg"]);
}

#[test]
fn a_stored_symptom_identifies_a_panic_that_evades_the_trigger() {
    let directory = copy_fixture();
    let record_path = directory.path().join("out/findings/rbpf-interp-neg/finding.json");
    let mut record: Value = serde_json::from_slice(&fs::read(&record_path).unwrap()).unwrap();
    record["cause"]["issue"]["trigger"][0]["forms"] = json!(["xor imm"]);
    fs::write(&record_path, record.to_string()).unwrap();

    assert_eq!(fuzz_for_neg_panic(directory.path()), ["rbpf-interp-neg"]);
}

fn load_known_issues() -> KnownIssues {
    let text = fs::read_to_string(format!("{FIXTURE_DIRECTORY}/known-issues.toml")).unwrap();
    text.parse().unwrap()
}

/// Checks `program` on `runtime_name` with only the fixture's known issues. The built-in ones
/// cover the same defects, and would decide the verdict.
fn check_program(runtime_name: &str, program: &str) -> Verdict {
    let mut oracle = Oracle::new(select(runtime_name).unwrap(), &load_known_issues());
    oracle.check_file(&program.parse().unwrap())
}

#[track_caller]
fn assert_known(runtime_name: &str, program: &str, expected_id: &str) {
    let verdict = check_program(runtime_name, program);
    let Verdict::Known(mismatches) = verdict else {
        panic!("expected the known issue {expected_id}, got {verdict:?}")
    };
    assert_eq!(mismatches[0].issues, [expected_id]);
}

#[track_caller]
fn assert_diverges(runtime_name: &str, program: &str, expected_phrase: &str) {
    let verdict = check_program(runtime_name, program);
    let Verdict::Diverge(finding) = verdict else {
        panic!("expected a divergence, got {verdict:?}")
    };
    assert_contains(&finding.mismatches[0].to_string(), expected_phrase);
}

// In each of the following tests, both programs match the entry's trigger.

#[test]
fn a_hang_symptom_matches_only_a_hang() {
    let hanging_program = load_known_issues().issues[0].reproducer.clone().unwrap();
    assert_known("prevail", &hanging_program, "prevail-jsge-imm");

    let panicking_program =
        "-- asm\nmov r0, 1\njsge r0, 0, +0\nmov r1, 4095\nbe64 r1\nrsh32 r0, r1\nexit";
    assert_diverges("prevail", panicking_program, "Number does not fit in u64");
}

#[test]
fn a_panic_symptom_matches_only_its_message() {
    let program = "-- asm\nlddw r0, 0x8000000000000000\nneg r0\nexit";
    assert_known("rbpf-interp", program, "neg-panics");

    let backward_call = "-- asm\nmov r0, 1\nneg r0\nja main\n\
        callee: mov r0, 1\nexit\nmain: call local callee\nexit";
    assert_diverges("rbpf-interp", backward_call, "a panic");
}

#[test]
fn a_wrong_value_symptom_matches_only_its_value() {
    let format_program = |value| format!("-- asm\nlddw r1, {value}\nmov32 r0, r1\nexit");
    assert_known("rbpf-jit", &format_program("0x100000001"), "mov32-wrong-result");
    assert_diverges("rbpf-jit", &format_program("0x200000001"), "r0 is 0x200000001");
}
