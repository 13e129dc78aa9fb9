//! `--server`, with the reference server in Python.

use crate::support::{Output, assert_contains, is_running, run_bpfdiff, wait_until};
use std::{fs, path::Path};
use tempfile::tempdir;

const EXAMPLE_DIRECTORY: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/python-server");

/// Runs `arguments` on the reference server, which first executes `statement` on a program with a `neg`.
fn run_server(directory: &Path, statement: &str, arguments: &str) -> Output {
    let script = format!(
        "import os, sys, time\nsys.path.insert(0, {EXAMPLE_DIRECTORY:?})\nimport server, vm\nrun = vm.run_program\n\
         def run_program(code, memory):\n  if 0x87 in code[::8]: {statement}\n  return run(code, memory)\n\
         vm.run_program = run_program\nopen('pids', 'a').write(f'{{os.getpid()}} ')\nserver.main()"
    );
    fs::write(directory.join("faulty.py"), script).unwrap();
    run_bpfdiff(
        directory,
        &format!("{arguments} --server 'mine=python3 -B faulty.py' --plugin-timeout 5"),
    )
}

#[test]
fn one_process_serves_a_whole_campaign() {
    let directory = tempdir().unwrap();
    let output = run_server(directory.path(), "pass", "fuzz --runs 200 --seed 1");
    output.assert_status(0);
    assert_eq!(output.get_runtime_count("mine", "compared"), 200);
    // One for the preflight, and one for the worker.
    assert_eq!(
        fs::read_to_string(directory.path().join("pids")).unwrap().split_whitespace().count(),
        2
    );
}

#[test]
fn each_failure_is_a_finding_after_which_the_server_is_restarted() {
    for (statement, expected_phrase) in [
        ("raise ValueError('boom')", "ValueError: boom"),
        ("os.abort()", "SIGABRT"),
        ("os._exit(0)", "the server ended with exit status: 0"),
        ("print('noise')", "invalid reply `noise`"),
        ("return -1", "hexadecimal"),
        ("time.sleep(1000)", "a hang"),
    ] {
        let directory = tempdir().unwrap();
        fs::write(directory.path().join("a.data"), "-- asm\nmov r0, 1\nneg r0\nexit").unwrap();
        fs::write(directory.path().join("b.data"), "-- asm\nmov r0, 1\nexit").unwrap();
        let output = run_server(directory.path(), statement, "run a.data b.data");
        assert_eq!(output.collect_field("cases", "verdict"), ["diverge", "agree"], "{statement}");
        assert_contains(&output.collect_field("cases", "details")[0].to_string(), expected_phrase);
        let process_ids = fs::read_to_string(directory.path().join("pids")).unwrap();
        wait_until("the servers have exited", || !process_ids.split_whitespace().any(is_running));
    }
}

#[test]
fn a_program_that_is_no_server_is_an_error() {
    let directory = tempdir().unwrap();
    for (command, expected_phrase) in [
        ("./missing", "cannot run"),
        ("false", "exit status: 1"),
        ("echo hello", "invalid first line `hello`"),
        ("echo {\\\"protocol\\\":2}", "expected \"protocol\": 1"),
        ("cat", "has to print and flush"),
    ] {
        run_bpfdiff(
            directory.path(),
            &format!("fuzz --plugin-timeout 1 --server 'mine={command}'"),
        )
        .assert_error(expected_phrase);
    }
}
