//! `bpfdiff run`.

use crate::support::{Output, assert_contains, run_bpfdiff};
use serde_json::json;
use std::fs;
use tempfile::tempdir;

/// A program on which all three rbpf engines return the same wrong result.
const MOD32_BY_ZERO: &[u8] = b"-- asm\nlddw r0, 0x700000005\nmod32 r0, 0\nexit\n";

/// Runs `bpfdiff run ARGUMENTS` in a directory that contains `files`, as names and contents.
fn run_on_files(files: &[(&str, &[u8])], arguments: &str) -> Output {
    let directory = tempdir().unwrap();
    for (name, content) in files {
        fs::write(directory.path().join(name), content).unwrap();
    }
    run_bpfdiff(directory.path(), &format!("run {arguments}"))
}

#[test]
fn engines_that_agree_on_a_wrong_result_are_all_reported() {
    let output = run_on_files(&[("a.data", MOD32_BY_ZERO)], "a.data --no-known-issues");
    output.assert_status(1);
    assert_eq!(
        output.collect_field("cases", "blamed"),
        [json!(["rbpf-interp", "rbpf-jit", "rbpf-cranelift"])]
    );
}

#[test]
fn a_known_issue_exits_with_status_0() {
    let output = run_on_files(&[("a.data", MOD32_BY_ZERO)], "a.data");
    output.assert_status(0);
    assert_eq!(output.collect_field("cases", "verdict"), ["known"]);
}

#[test]
fn a_missing_file_is_reported_with_its_path_and_the_cause() {
    run_on_files(&[], "missing.data").assert_error("missing.data: No such file or directory");
}

#[test]
fn undefined_results_undetected_faults_and_rejections_are_skipped() {
    for (program, runtime_list) in [
        ("mov r0, r2\nexit\n-- mem\n00", "rbpf"),
        ("mov r0, r10\nexit", "rbpf"),
        ("exit\n-- result\n7", "rbpf,sbpf"),
        ("ldxb r0, [r10-1]\nexit", "model"),
        ("ldxb r0, [r1+1]\nexit\n-- mem\n00", "rbpf-jit,rbpf-cranelift"),
        ("mov r0, 0\nja -2\nexit", "rbpf"),
        ("mov r0, 0\nbswap16 r0\nexit", "rbpf,sbpf"),
    ] {
        let text = format!("-- asm\n{program}");
        let arguments = format!("a.data --no-known-issues --runtimes {runtime_list}");
        let output = run_on_files(&[("a.data", text.as_bytes())], &arguments);
        assert_eq!(output.collect_field("cases", "verdict"), ["skipped"], "{program}");
        output.assert_status(3);
    }
}

#[test]
fn a_stated_result_that_differs_from_the_model_is_a_finding() {
    let output = run_on_files(&[("a.data", b"-- asm\nmov r0, 1\nexit\n-- result\n2")], "a.data");
    output.assert_status(1);
    assert_eq!(output.collect_field("cases", "blamed"), [json!([])]);
}

#[test]
fn a_directory_may_mix_formats_and_malformed_files_do_not_stop_the_run() {
    let files: [(&str, &[u8]); 6] = [
        ("a.DATA", b"-- asm\nfrob"),
        ("b.bin", b"\xb7\0\0\0\x01\0\0\0\x95\0\0\0\0\0\0\0"),
        ("crash-c", b"\x01 any binary file is a fuzzer input"),
        ("d", b"some notes\n"),
        ("e.data", b"\xff\xfe-\0"),
        ("notes.md", b"ignored"),
    ];
    let output = run_on_files(&files, ".");
    assert_eq!(output.collect_field("cases", "verdict"), ["agree"; 2]);
    for expected_phrase in ["a.DATA:2: ", "d:1: ", "e.data:1: invalid UTF-8"] {
        output.assert_error(expected_phrase);
    }
}

#[test]
fn a_pasted_program_is_read_whatever_its_extension_and_gets_the_default_memory() {
    let files: [(&str, &[u8]); 3] = [
        ("a.s", b"r0 = *(u8 *)(r1 + 12)\nexit"),
        ("b.log", b"-- BEGIN PROG LOAD LOG --\n0: (b7) r0 = 8 ; R0_w=8\n1: (95) exit\n-- END PROG LOAD LOG --"),
        ("c", b"b700000008000000 9500000000000000"),
    ];
    let output = run_on_files(&files, "a.s b.log c");
    output.assert_status(0);
    assert_eq!(output.collect_field("cases", "result"), ["0x8"; 3]);
}

#[test]
fn the_sections_of_ubpf_are_read_or_skipped_with_a_reason() {
    let files: [(&str, &[u8]); 8] = [
        ("Load.asm", b"ldxb r0, [r1+1]\nexit"),
        ("memory.hex", b"0x0000:  0026 622f"),
        ("a.data", b"-- description\ntext\n-- asm @ Load.asm\n-- mem @ memory.hex\n-- result\n0x26\n-- no jit\nwhy"),
        ("b.data", b"-- pyelf\nehdr.e_version = 42\n-- error\nwrong version"),
        ("c.data", b"-- asm\nmov r11, 1\nexit\n-- error pattern\ninvalid .*"),
        ("d.data", b"-- raw\n0x18\n0x95\n-- error\nincomplete lddw"),
        ("e.data", b"-- asm\nmov r1, 0\ncall 5\nmov r0, 2\nexit\n-- result\n0"),
        ("f.data", b"-- asm @ /etc/passwd"),
    ];
    let output = run_on_files(&files, ". --runtimes model");
    assert_eq!(
        output.collect_field("cases", "verdict"),
        ["agree", "skipped", "skipped", "skipped", "skipped"]
    );
    assert_contains(&output.collect_field("cases", "details")[1].to_string(), "`-- pyelf`");
    output.assert_error("f.data:1: expected a file in the same directory");
}

#[test]
fn a_stored_case_with_frame_gaps_is_compared_on_a_release_without_them() {
    let text = b"# bpfdiff.dialect = sbpf-v0\n-- asm\ncall local callee\nexit\n\
        callee:\nmov r0, r10\nexit\n-- result\n0x200003000\n";
    let output = run_on_files(&[("a.data", text)], "a.data --runtimes sbpf");
    assert_eq!(output.collect_field("cases", "verdict"), ["agree"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_store_after_the_end_of_the_budget_is_no_finding() {
    let text = b"# bpfdiff.dialect = sbpf-v3\n# bpfdiff.budget = 0\n-- asm\nstb [r1], 5\nexit\n-- mem\n00\n";
    let output = run_on_files(&[("a.data", text)], "a.data --runtimes sbpf,parrot");
    assert_eq!(output.collect_field("cases", "verdict"), ["agree"]);
}

#[test]
fn memory_that_cannot_be_the_packet_of_a_linux_program_is_an_error() {
    let text = b"# bpfdiff.dialect = linux\nr0 = 0\nexit\n";
    run_on_files(&[("a.s", text), ("packet", &[1; 13])], "a.s --memory packet --runtimes model")
        .assert_error("a.s: --memory: packet size 13 is outside the range");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_second_unused_field_does_not_make_a_known_issue_a_new_finding() {
    // `ldabsw` with a nonzero `dst`, which Cranelift misuses, and a nonzero offset, which it ignores.
    let text = b"# bpfdiff.dialect = rbpf\n# bpfdiff.must-not-crash = true\n\
        -- asm\n.slot 0x10420\nexit\n-- mem\n01 02 03 04 05 06 07 08\n";
    let output = run_on_files(&[("a.data", text)], "a.data --runtimes rbpf");
    assert_eq!(output.collect_field("cases", "verdict"), ["known"]);
}
