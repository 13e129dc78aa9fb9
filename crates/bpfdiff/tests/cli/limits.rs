//! Input that exceeds a limit is rejected, with bounded memory and CPU time.

use crate::support::{Output, run_bpfdiff_with_limits};
use std::fs;
use tempfile::tempdir;

/// Runs `arguments` on the model with 1 GB of address space and 60 CPU seconds. The working
/// directory contains a valid `a.data`, and `file_name` with `content`.
fn run_with_limits(file_name: &str, content: &str, arguments: &str) -> Output {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("a.data"), "-- asm\nmov r0, 0\nexit").unwrap();
    fs::write(directory.path().join(file_name), content).unwrap();
    let arguments = format!("{arguments} --runtimes model");
    run_bpfdiff_with_limits(directory.path(), "ulimit -v 1000000; ulimit -t 60", &arguments)
}

/// Asserts that `output` is an error with `expected_phrase` that does not echo the whole input.
#[track_caller]
fn assert_short_error(output: &Output, expected_phrase: &str) {
    output.assert_error(expected_phrase);
    assert!(output.stderr.len() < 1000, "{expected_phrase}: {} bytes", output.stderr.len());
}

#[test]
fn an_oversized_data_file_is_rejected_with_the_line_number() {
    let labels: String = (0..=1_000_000).map(|index| format!("l{index}:\n")).collect();
    for (content, expected_line) in [
        ("-- asm\n.repeat 4000000000 exit".into(), 2),
        (format!("-- asm\n{}exit", ".repeat 1000 ".repeat(10_000)), 2),
        (format!("-- asm\n{}", "exit\n".repeat(1_000_001)), 1_000_002),
        (format!("-- raw\n{}", "149\n".repeat(1_000_001)), 1_000_002),
        (format!("-- asm\nexit\n-- mem\n{}", "0 ".repeat(2 << 20)), 4),
        (format!("-- asm\nexit{}", " x".repeat(30 << 20)), 2),
        (format!("-- raw\n{}", "1 ".repeat(30 << 20)), 2),
        ("#bpfdiff.a=1\n".repeat(40_000), 32_769),
        (format!("-- asm\n{labels}exit"), 1_000_002),
    ] {
        let output = run_with_limits("b.data", &content, "run b.data");
        assert_short_error(&output, &format!("b.data:{expected_line}: "));
    }
}

#[test]
fn an_oversized_fuzzer_input_is_rejected() {
    let output = run_with_limits("b", &"\x01".repeat(1 << 20), "run b");
    assert_short_error(&output, "b: fuzzer input size 1048576 exceeds the limit");
}

#[test]
fn an_unbounded_memory_file_is_rejected() {
    let output = run_with_limits("b", "", "run a.data --memory /dev/zero");
    assert_short_error(&output, "/dev/zero: file exceeds the limit of 64 MiB");
}

#[test]
fn a_deeply_nested_known_issues_file_is_rejected() {
    let content = format!("format = 1\nissue = {}", "[".repeat(100_000));
    let output = run_with_limits("b.toml", &content, "run a.data --known-issues b.toml");
    assert_short_error(&output, "b.toml:2: ");
}

#[test]
fn a_program_of_the_maximum_length_runs() {
    let additions = "add r0, 1\n".repeat(999_998);
    let text = format!("-- asm\nmov r0, 0\n{additions}exit\n-- result\n999998");
    run_with_limits("b.data", &text, "run b.data").assert_status(0);
}

#[test]
fn a_repeated_jump_does_not_copy_its_label() {
    let label = "l".repeat(10_000);
    let text =
        format!("-- asm\n.repeat 900000 ja32 {label}\n{label}: mov r0, 7\nexit\n-- result\n7");
    run_with_limits("b.data", &text, "run b.data").assert_status(0);
}
