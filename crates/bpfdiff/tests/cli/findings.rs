//! The reduction of a finding, and the files in its directory.

use crate::support::{
    PASS_STARTUP_PROBES, assert_contains, format_miscompiling_plugin, run_bpfdiff, write_plugin,
};
use bpfdiff::{DataFile, KnownIssues, Verdict, select};
use bpfdiff_executor::Isolation;
use bpfdiff_findings::{Bundle, export_rust_test};
use bpfdiff_fuzzer::{Config, Fuzzer};
use bpfdiff_oracle::CheckOptions;
use bpfdiff_triage::DEFAULT_TIME_LIMIT;
use serde_json::json;
use std::{fs, path::Path, process::Command};
use tempfile::tempdir;

#[test]
fn reduce_minimizes_a_file_and_identifies_the_wrong_instruction() {
    let directory = tempdir().unwrap();
    let program = "-- asm
        ldxdw r6, [r1]
        mov r7, 3
        again: add r6, r7
        sub r7, 1
        jne r7, 0, again
        mov r1, r6
        call local f
        xor r0, 77
        exit
        f: mov32 r0, r1
        mul r0, 3
        exit\n-- mem
        01 02 03 04 05 06 07 08";
    fs::write(directory.path().join("a.data"), program).unwrap();

    let output = run_bpfdiff(directory.path(), "reduce a.data --no-known-issues --out b.data");
    output.assert_status(1);
    assert_eq!(output.json["blamed"], json!(["rbpf-jit"]));
    assert_eq!(output.json["instructions"], 3, "{}", output.json);
    let first_divergence = output.json["details"][1].as_str().unwrap();
    assert_contains(first_divergence, "`mov32 %r0, %r1` with ");
    assert_contains(first_divergence, "but should be");

    run_bpfdiff(directory.path(), "run b.data --no-known-issues").assert_status(1);
    run_bpfdiff(directory.path(), "reduce b.data --runtimes sbpf").assert_status(0);
}

#[test]
fn a_flaky_finding_reports_its_failure_rate() {
    let directory = tempdir().unwrap();
    let pass_every_second_run = "if rm marker; then exec \"$MODEL\" \"$@\"; fi; : > marker";
    let miscompile = format_miscompiling_plugin(&[("71", "69")]);
    let body = [PASS_STARTUP_PROBES, pass_every_second_run, &miscompile].join("\n");
    write_plugin(directory.path(), "custom", &body);
    let program = "-- asm\nldxb r0, [r1]\nexit\n-- mem\n01 02";
    fs::write(directory.path().join("a.data"), program).unwrap();

    let output = run_bpfdiff(directory.path(), "reduce a.data --plugin custom=./custom");
    let details = output.json["details"].to_string();
    assert_contains(&details, "does not fail every time, but in 4 of 8 runs");
}

#[test]
fn two_bugs_give_two_findings_that_export_replay_and_become_known_issues() {
    let directory = tempdir().unwrap();
    let run = |arguments: &str| run_bpfdiff(directory.path(), arguments);
    let defective_body = format_miscompiling_plugin(&[("cc", "7c"), ("a4", "44")]);
    write_plugin(directory.path(), "defective", &defective_body);
    write_plugin(directory.path(), "fixed", &format_miscompiling_plugin(&[]));

    let output = run("fuzz --plugin custom=./defective --runs 60 --seed 1");
    let expected_ids = ["custom-arsh32-reg", "custom-xor32-imm"];
    let mut ids = output.collect_field("findings", "id");
    ids.sort_by_key(ToString::to_string);
    assert_eq!(ids, expected_ids);

    let finding_directories = expected_ids.map(|id| format!("bpfdiff-out/findings/{id}"));
    for finding_directory in &finding_directories {
        let path = format!("{finding_directory}/conformance.data");
        let text = fs::read_to_string(directory.path().join(&path)).unwrap();
        assert!(!text.contains("bpfdiff."), "{text}");
        for (plugin, expected_verdict) in [("defective", "diverge"), ("fixed", "agree")] {
            let replay = run(&format!("run {path} --plugin custom=./{plugin}"));
            assert_eq!(replay.collect_field("cases", "verdict"), [expected_verdict], "{path}");
        }
    }
    for command in output.collect_field("findings", "replay") {
        run(command.as_str().unwrap().strip_prefix("bpfdiff ").unwrap()).assert_status(1);
    }

    let known_arguments = format!("known {}", finding_directories.join(" "));
    let output = run(&known_arguments.replacen("known", "known missing-finding", 1));
    output.assert_error("missing-finding");
    assert_eq!(output.json["added"], json!(expected_ids));
    assert_eq!(run(&known_arguments).json["added"], json!([]));
    let options = "--known-issues known-issues.toml --runs 40 --seed 2 --out other";
    run(&format!("fuzz --plugin custom=./defective {options}")).assert_status(0);
}

/// Runs `source` as the only test of a package that depends on rbpf and solana-sbpf, and returns
/// true if it passes.
///
/// # Panics
///
/// If `source` does not compile.
fn run_exported_test(package_directory: &Path, source: &str) -> bool {
    let manifest = "[package]\nname = 'exported'\nedition = '2021'\n\
        [dependencies]\nrbpf = '=0.4.3'\nsolana-sbpf = '=0.32.0'\n";
    fs::write(package_directory.join("Cargo.toml"), manifest).unwrap();
    fs::create_dir_all(package_directory.join("tests")).unwrap();
    fs::write(package_directory.join("tests/finding.rs"), source).unwrap();
    let output = Command::new(env!("CARGO"))
        .arg("test")
        .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("exported"))
        .current_dir(package_directory)
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains("Running"), "the test does not compile:\n{source}{stderr}");
    output.status.success()
}

#[test]
#[ignore = "needs a second build of rbpf and solana-sbpf"]
fn an_exported_rust_test_needs_only_the_runtime_and_fails_on_the_bug() {
    let directory = tempdir().unwrap();
    let runtimes = select("rbpf-interp,rbpf-jit,sbpf,parrot").unwrap();
    let mut fuzzer = Fuzzer::new(runtimes, &KnownIssues::default(), Config::default());
    let no_issues = fuzzer.checker.create_matcher(&KnownIssues::default());

    let text = "-- asm\nldxb r2, [r1]\nstxb [r1+1], r2\nmov r1, r2\ncall 5\nexit\n-- mem\n07 00";
    let passing_file: DataFile = text.parse().unwrap();
    for engine in
        ["rbpf-interp", "rbpf-jit", "sbpf-interp", "sbpf-jit", "parrot-interp", "parrot-jit"]
    {
        let index = fuzzer.checker.find_runtime(engine).unwrap();
        let case = fuzzer.checker.adapt_case(index, &passing_file.case, &no_issues).unwrap();
        let source = export_rust_test(fuzzer.checker.executor(index).runtime(), &case).unwrap();
        assert!(run_exported_test(directory.path(), &source), "{engine}");
        // solana-sbpf has no known defect, so a wrong expected value simulates one.
        if !engine.starts_with("rbpf") {
            let failing_source = source.replace("unwrap(), 0x7)", "unwrap(), 0x8)");
            assert!(!run_exported_test(directory.path(), &failing_source), "{engine}");
        }
    }

    let issues = KnownIssues::built_in().issues;
    for id in
        ["rbpf-mov32-keeps-upper-half", "rbpf-sdiv-is-unsigned", "rbpf-helper-stack-is-misaligned"]
    {
        let issue = issues.iter().find(|issue| issue.id == id).unwrap();
        let verdict = fuzzer.check_file(&issue.reproducer.as_ref().unwrap().parse().unwrap());
        let Verdict::Diverge(finding) = verdict else {
            panic!("{id} does not reproduce: {verdict:?}")
        };
        let reduced = fuzzer.reduce_finding(*finding, DEFAULT_TIME_LIMIT);
        let mut bundle = Bundle::new(&reduced, Vec::new());
        let options = CheckOptions::new(&no_issues, Isolation::InProcess);
        bundle.add_exports(&reduced, &mut fuzzer.checker, &options);
        let source = &bundle.files["test.rs"];
        assert!(!run_exported_test(directory.path(), source), "{source}");
    }
}
