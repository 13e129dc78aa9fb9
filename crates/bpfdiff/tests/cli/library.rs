//! `--library` and `--profile`, with builds of the example's interpreter.

use crate::support::{Output, assert_contains, load_stored_programs, run_bpfdiff};
use serde_json::json;
use std::{fs, path::Path, process::Command};
use tempfile::{TempDir, tempdir};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const FUZZ: &str = "fuzz --library mine=./mine.so --seed 1";

/// Compiles `adapter_path` and the example's interpreter into `mine.so` in a new directory.
fn compile_library(compiler: &str, adapter_path: &str, flags: &[&str]) -> TempDir {
    let directory = tempdir().unwrap();
    let root = Path::new(ROOT);
    let mut command = Command::new(compiler);
    command
        .current_dir(&directory)
        .args(["-g", "-O1", "-shared", "-fPIC", "-o", "mine.so"])
        .args(flags);
    for include_directory in ["crates/host/include", "examples/c-library"] {
        command.arg("-I").arg(root.join(include_directory));
    }
    let status = command
        .args([adapter_path, "examples/c-library/vm.c"].map(|path| root.join(path)))
        .status()
        .unwrap();
    assert!(status.success(), "{command:?}");
    directory
}

fn compile_example(flags: &[&str]) -> TempDir {
    compile_library("cc", "examples/c-library/adapter.c", flags)
}

fn compile_faulty_library(compiler: &str, flags: &[&str]) -> TempDir {
    compile_library(compiler, "crates/bpfdiff/tests/programs/faulty_library.c", flags)
}

/// Returns the program of the only finding of the campaign with `output` in `directory`.
#[track_caller]
fn expect_one_finding(directory: &TempDir, output: &Output) -> String {
    output.assert_status(1);
    let programs = load_stored_programs(&directory.path().join("bpfdiff-out"));
    assert_eq!(programs.len(), 1, "{programs:#?}");
    programs.into_values().next().unwrap()
}

#[test]
fn the_example_has_no_findings_and_names_what_it_lacks() {
    let directory = compile_example(&[]);
    let output = run_bpfdiff(directory.path(), &format!("{FUZZ} --runs 500"));
    output.assert_status(0);
    assert_eq!(output.get_runtime_count("mine", "compared"), 500);
    assert_eq!(output.json["runtimes"]["mine"]["unsupported"], json!(["atomic-add", "atomics"]));
}

#[test]
fn a_crash_and_a_hang_are_findings_and_the_campaign_continues() {
    for (flag, expected_phrase) in [("-DSIGNAL", "SIGABRT"), ("-DHANG", "a hang")] {
        let directory = compile_faulty_library("cc", &[flag]);
        let output = run_bpfdiff(directory.path(), &format!("{FUZZ} --runs 100"));
        assert_contains(&expect_one_finding(&directory, &output), expected_phrase);
        assert!(output.get_runtime_count("mine", "compared") > 90, "{}", output.json);
    }
}

#[test]
fn a_crash_between_two_programs_does_not_shift_the_later_results() {
    let directory = compile_faulty_library("cc", &["-DDELAYED_SIGNAL"]);
    // The signal arrives while the second file is read, because that is long.
    let comments = "# comment\n".repeat(500_000);
    let programs = ["mov r0, 1\nneg r0", &format!("{comments}mov r0, 2"), "mov r0, 3", "mov r0, 4"];
    for (name, program) in ["a", "b", "c", "d"].into_iter().zip(programs) {
        fs::write(directory.path().join(name), format!("-- asm\n{program}\nexit\n-- mem\n00"))
            .unwrap();
    }
    let output = run_bpfdiff(directory.path(), "run a b c d --library mine=./mine.so");
    assert_eq!(output.collect_field("cases", "verdict")[2..], ["agree", "agree"]);
}

fn assert_sanitizers_report_once(compiler: &str) {
    for (flags, expected_phrase) in [
        (["-DOVERFLOW", "-fsanitize=address"], "AddressSanitizer: heap-buffer-overflow"),
        (["-DNEGATION", "-fsanitize=signed-integer-overflow"], "negation of -2147483648"),
    ] {
        let directory = compile_faulty_library(compiler, &flags);
        let program = expect_one_finding(
            &directory,
            &run_bpfdiff(directory.path(), &format!("{FUZZ} --runs 300")),
        );
        assert_contains(&program, expected_phrase);
        assert_contains(&program, "<inspect_slot<bpfdiff_run]");
        assert_contains(&program, "#1 0x");
    }
}

#[test]
fn each_sanitizer_gives_one_finding_with_a_trace() {
    assert_sanitizers_report_once("cc");
}

#[test]
#[ignore = "needs Clang with its sanitizer runtimes"]
fn a_sanitizer_runtime_that_clang_does_not_link_is_found() {
    assert_sanitizers_report_once("clang");
}

#[test]
fn sanitizers_report_nothing_on_a_correct_library() {
    let directory = compile_example(&["-fsanitize=address,undefined"]);
    run_bpfdiff(directory.path(), &format!("{FUZZ} --runs 200")).assert_status(0);
}

fn assert_constant_is_exposed(compiler: &str, flag: &str, is_expected: bool) {
    let directory = compile_faulty_library(compiler, &["-DCONSTANT", flag]);
    let output = run_bpfdiff(directory.path(), &format!("{FUZZ} --runs 10000 --max-findings 1"));
    output.assert_status(is_expected.into());
}

#[test]
fn a_fault_behind_a_constant_is_exposed_only_with_coverage() {
    assert_constant_is_exposed("cc", "-fsanitize-coverage=trace-pc,trace-cmp", true);
    assert_constant_is_exposed("cc", "-O2", false);
}

#[test]
#[ignore = "needs Clang"]
fn clang_coverage_exposes_the_constant() {
    assert_constant_is_exposed("clang", "-fsanitize=fuzzer-no-link", true);
    assert_constant_is_exposed("clang", "-fsanitize-coverage=trace-pc-guard,trace-cmp", true);
}

#[test]
fn a_gcov_profile_is_written() {
    let directory = compile_example(&["--coverage"]);
    run_bpfdiff(directory.path(), &format!("{FUZZ} --runs 200")).assert_status(0);
    let report = Command::new("gcov")
        .current_dir(&directory)
        .args(["-n", "mine.so-vm.gcda"])
        .output()
        .unwrap();
    let text = String::from_utf8(report.stdout).unwrap();
    let percentage = text.split(['%', ':']).nth(1).and_then(|number| number.parse::<f64>().ok());
    assert!(percentage > Some(90.0), "{text}");
}

#[test]
fn a_library_declares_engines_and_options() {
    let profile = r#"-DPROFILE="format = 1\nengines = ['fast', 'safe']\n[options]\nmode = ['plain', 'risky']""#;
    let directory = compile_faulty_library("cc", &["-DOPTION", profile]);
    let output = run_bpfdiff(directory.path(), &format!("{FUZZ} --runs 100"));
    assert_contains(&expect_one_finding(&directory, &output), "(mode=risky)");
    assert_eq!(output.collect_field("findings", "blamed"), [json!(["mine-fast"])]);
    assert_eq!(
        output.get_runtime_count("mine-safe", "accepted"),
        output.get_runtime_count("mine-safe", "compared")
    );

    fs::write(directory.path().join("p.toml"), "format = 1\n[options]\nmode = ['plain']").unwrap();
    run_bpfdiff(directory.path(), &format!("{FUZZ} --runs 100 --profile mine=p.toml --out pinned"))
        .assert_status(0);
}

#[test]
fn a_library_of_another_dialect_reports_its_fault_and_its_helper_calls() {
    let profile = r#"-DPROFILE="format = 1\ndialects = ['sbpf-v3']\nfaults = ['out-of-budget']\nhelpers = true""#;
    let text = "# bpfdiff.dialect = sbpf-v3\n# bpfdiff.budget = 100\n-- asm\nmov r1, 7\ncall 5\nja -1\nexit\n-- error\nbudget";
    for (flag, expected_status) in [("-DMETER=7", 0), ("-DMETER=8", 1)] {
        let directory = compile_faulty_library("cc", &[flag, profile]);
        fs::write(directory.path().join("a.data"), text).unwrap();
        run_bpfdiff(directory.path(), "run a.data --library mine=./mine.so")
            .assert_status(expected_status);
    }
}

#[test]
fn a_profile_requires_and_excludes_features_and_sets_limits() {
    let directory = compile_example(&[]);
    let profile =
        "format = 1\nrequired = ['atomics']\nexcluded = ['bswap']\n[limits]\nslots = 1000";
    fs::write(directory.path().join("p.toml"), profile).unwrap();
    let output = run_bpfdiff(directory.path(), &format!("{FUZZ} --runs 200 --profile mine=p.toml"));
    assert_contains(&expect_one_finding(&directory, &output), "rejects a valid program");
    assert_contains(&output.collect_field("findings", "replay")[0].to_string(), "--profile");
    assert_eq!(
        output.json["runtimes"]["mine"]["unsupported_messages"]["bswap"],
        "excluded by the profile"
    );
    assert!(output.get_runtime_count("mine", "compared") >= 180, "{}", output.json);

    fs::write(directory.path().join("p.toml"), "format = 1\nrequired = ['atomic']").unwrap();
    run_bpfdiff(directory.path(), &format!("{FUZZ} --profile mine=p.toml"))
        .assert_error("p.toml:2: unknown capability");
    run_bpfdiff(directory.path(), &format!("{FUZZ} --profile other=p.toml"))
        .assert_error("no plugin, server or library");
}

#[test]
fn a_library_that_cannot_be_used_is_an_error_that_names_the_cause() {
    for (flag, expected_phrase) in [
        ("-Dbpfdiff_run=other", "exports none of `bpfdiff_run`"),
        ("-Dsnprintf=missing", "undefined symbol: missing"),
    ] {
        run_bpfdiff(
            compile_example(&[flag, "-U_FORTIFY_SOURCE"]).path(),
            &format!("{FUZZ} --runs 1"),
        )
        .assert_error(expected_phrase);
    }
}

#[test]
#[ignore = "needs `bpfdiff setup library --architecture arm64`, and gcc-aarch64-linux-gnu"]
fn an_arm64_library_runs_under_emulation() {
    let directory = compile_faulty_library("aarch64-linux-gnu-gcc", &["-DSIGNAL"]);
    let output = run_bpfdiff(directory.path(), &format!("{FUZZ} --runs 100"));
    assert_contains(&expect_one_finding(&directory, &output), "SIGABRT");
    assert!(output.get_runtime_count("mine", "compared") > 90, "{}", output.json);
}
