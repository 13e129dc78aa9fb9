//! Usage errors, `bpfdiff runtimes` and `bpfdiff completions`.

use crate::support::{assert_contains, build_command, capture_output, run_bpfdiff};
use std::{fs, path::Path};
use tempfile::tempdir;

#[test]
fn runtimes_lists_each_version_or_missing_prerequisite() {
    let directory = tempdir().unwrap();
    let run_with_empty_cache = |arguments: &str| {
        let mut command = build_command(directory.path(), arguments);
        capture_output(command.env("BPFDIFF_CACHE", directory.path()).env_remove("BPFDIFF_GUEST"))
    };
    let output = run_with_empty_cache("runtimes");
    output.assert_status(0);
    assert_eq!(output.collect_field("runtimes", "name").len(), 9);
    assert!(output.collect_field("runtimes", "version").contains(&"0.4.3".into()));
    for (engine, expected_hint) in [
        ("linux-jit", "run `bpfdiff setup linux`"),
        ("dpdk-interp", "run `bpfdiff setup dpdk`"),
        ("ubpf-jit", "set BPFDIFF_UBPF_LIB"),
    ] {
        assert_contains(output.json["unavailable"][engine].as_str().unwrap(), expected_hint);
        run_with_empty_cache(&format!("fuzz --runtimes {engine}")).assert_error(expected_hint);
    }
}

#[test]
fn a_usage_error_exits_with_status_2() {
    let directory = tempdir().unwrap();
    for name in ["file", "file.o"] {
        fs::write(directory.path().join(name), "").unwrap();
    }
    for arguments in [
        "frob",
        "run",
        "run missing.data",
        "run file.o",
        "fuzz --runtimes nope",
        "fuzz --jobs 0",
        "fuzz --time -1",
        "fuzz --out file",
        "fuzz --guest 5.0-vax",
        "fuzz --plugin nameless",
        "fuzz --plugin rbpf=true",
        "fuzz --library mine=file",
        "fuzz --known-issues missing.toml",
        "reduce missing.data",
        "report file",
    ] {
        let output = run_bpfdiff(directory.path(), arguments);
        assert_eq!(output.status, 2, "{arguments}: {}", output.stderr);
        assert!(output.stderr.contains("error"), "{arguments}: {}", output.stderr);
    }
}

#[test]
fn completions_list_the_subcommands() {
    let output = build_command(Path::new("."), "completions bash").output().unwrap();
    assert_contains(&String::from_utf8(output.stdout).unwrap(), "reduce");
}
