//! `bpfdiff run` on objects that clang compiles from `tests/programs/`.

use crate::support::{assert_contains, run_bpfdiff};
use std::{fs, path::Path, process::Command};
use tempfile::tempdir;

/// Compiles `tests/programs/NAME.c` into `NAME.o` in `directory`.
fn compile_program(directory: &Path, name: &str) {
    let source_path = format!("{}/tests/programs/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let status = Command::new("clang")
        .args(["-target", "bpf", "-mcpu=v3", "-O2", "-g", "-c", &source_path, "-o"])
        .arg(directory.join(format!("{name}.o")))
        .status()
        .unwrap();
    assert!(status.success(), "clang failed on {source_path} with {status}");
}

#[test]
#[ignore = "needs clang"]
fn each_function_of_an_object_is_compared_or_skipped_with_the_reason() {
    let directory = tempdir().unwrap();
    compile_program(directory.path(), "plain");
    let output = run_bpfdiff(directory.path(), "run plain.o --runtimes sbpf,rbpf-interp");
    assert_eq!(output.collect_field("cases", "path"), ["plain.o:checksum", "plain.o:counted"]);
    assert_eq!(output.collect_field("cases", "verdict"), ["agree", "skipped"], "{}", output.json);
    let skip_reason = output.collect_field("cases", "details")[1].to_string();
    assert_contains(&skip_reason, "references `counter`");
}

#[test]
#[ignore = "needs clang"]
fn a_truncated_object_is_rejected() {
    let directory = tempdir().unwrap();
    compile_program(directory.path(), "plain");
    let object = fs::read(directory.path().join("plain.o")).unwrap();
    fs::write(directory.path().join("truncated.o"), &object[..100]).unwrap();
    run_bpfdiff(directory.path(), "run truncated.o").assert_error("truncated.o: ");
}

#[test]
#[ignore = "needs clang and `bpfdiff setup linux`"]
fn an_xdp_program_with_a_map_runs_on_linux() {
    let directory = tempdir().unwrap();
    compile_program(directory.path(), "xdp");
    let output = run_bpfdiff(directory.path(), "run xdp.o --runtimes linux");
    assert_eq!(output.collect_field("cases", "verdict"), ["agree"], "{}", output.json);
}

#[test]
#[ignore = "needs clang and `bpfdiff setup linux`"]
fn ordinary_programs_are_compared_on_linux_unless_they_read_a_clock_or_a_pid() {
    let directory = tempdir().unwrap();
    compile_program(directory.path(), "linux");
    let output = run_bpfdiff(directory.path(), "run linux.o --runtimes linux");
    let cases = output.json["cases"].as_array().unwrap();
    assert_eq!(cases.len(), 12);
    for case in cases {
        match case["path"].as_str().unwrap() {
            "linux.o:uses_clock" => {
                assert_contains(&case["details"].to_string(), "bpf_ktime_get_ns")
            }
            "linux.o:uses_pid" => {
                assert_contains(&case["details"].to_string(), "bpf_get_current_pid_tgid")
            }
            _ => assert_eq!(case["runtimes"]["linux-jit"], "agree", "{case}"),
        }
    }
    assert_eq!(cases.iter().filter(|case| case["verdict"] == "skipped").count(), 2);
}

#[test]
#[ignore = "needs clang"]
fn a_malformed_object_is_rejected_and_later_files_still_run() {
    let directory = tempdir().unwrap();
    compile_program(directory.path(), "malformed");
    compile_program(directory.path(), "xdp");
    let output = run_bpfdiff(directory.path(), "run malformed.o xdp.o --runtimes model");
    output.assert_error("malformed.o: ");
    assert_eq!(output.collect_field("cases", "verdict"), ["agree"]);
}
