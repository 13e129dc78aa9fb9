//! `--plugin`, with shell scripts that wrap the model.

use crate::support::{
    Output, PASS_STARTUP_PROBES, assert_contains, format_miscompiling_plugin, is_running,
    run_bpfdiff, wait_until, write_plugin,
};
use serde_json::json;
use std::{fs, path::Path};
use tempfile::tempdir;

/// Runs one program on the plugin `faulty`, which executes `plugin_body` after its startup probes.
fn run_faulty_plugin(directory: &Path, plugin_body: &str) -> Output {
    write_plugin(directory, "faulty", &format!("{PASS_STARTUP_PROBES}\n{plugin_body}"));
    fs::write(directory.join("a.data"), "-- asm\nldxb r0, [r1]\nexit\n-- mem\n07").unwrap();
    run_bpfdiff(directory, "run a.data --plugin faulty=./faulty --plugin-timeout 3")
}

#[test]
fn a_correct_plugin_has_no_findings_and_receives_long_programs() {
    let directory = tempdir().unwrap();
    write_plugin(directory.path(), "custom", "exec \"$MODEL\" \"$@\"");
    let output = run_bpfdiff(directory.path(), "fuzz --plugin custom=./custom --runs 100 --seed 1");
    output.assert_status(0);
    assert!(output.get_runtime_count("custom", "compared") >= 95, "{}", output.json);
    assert!(output.json["checked_instructions"].as_u64().unwrap() > 100 * 500, "{}", output.json);
}

/// 1,200 runs take one minute on a plugin that runs 20 programs per second.
#[test]
fn a_miscompiled_form_is_found_and_reduced_within_1200_runs() {
    let directory = tempdir().unwrap();
    let body = format!("echo >> runs\n{}", format_miscompiling_plugin(&[("cc", "7c")]));
    write_plugin(directory.path(), "custom", &body);
    let arguments = "fuzz --plugin custom=./custom --max-findings 1 --runs 200 --seed 1";
    let output = run_bpfdiff(directory.path(), arguments);

    assert_eq!(output.collect_field("findings", "id"), ["custom-arsh32-reg"], "{}", output.stderr);
    let instruction_count = output.collect_field("findings", "instructions")[0].as_u64().unwrap();
    assert!(instruction_count <= 5, "{instruction_count} instructions");
    let run_count = fs::read_to_string(directory.path().join("runs")).unwrap().lines().count();
    assert!(run_count < 1200, "{run_count} runs");
}

#[test]
fn a_feature_that_a_plugin_rejects_is_disabled() {
    let directory = tempdir().unwrap();
    write_plugin(directory.path(), "custom", &format_miscompiling_plugin(&[("d7", "ff")]));
    let output =
        run_bpfdiff(directory.path(), "runtimes --plugin custom=./custom --runtimes custom");
    let features = output.collect_field("runtimes", "features")[1].to_string();
    assert_contains(&features, "movsx");
    assert!(!features.contains("bswap"), "{features}");
}

#[test]
fn plugin_failures_are_reported_as_findings() {
    for (plugin_body, expected_phrase) in [
        ("kill -SEGV $$", "signal SIGSEGV"),
        ("exec yes", "output exceeds the limit"),
        ("echo seven", "expected r0 in hexadecimal on stdout, got `seven`"),
        ("echo \"thread 'main' panicked at src/vm.rs:3:5\" >&2; exit 101", "a panic"),
    ] {
        let directory = tempdir().unwrap();
        let output = run_faulty_plugin(directory.path(), plugin_body);
        assert_eq!(output.collect_field("cases", "blamed"), [json!(["faulty"])], "{plugin_body}");
        assert_contains(&output.collect_field("cases", "details")[0].to_string(), expected_phrase);
    }
}

#[test]
fn a_plugin_that_times_out_is_a_finding_and_its_processes_are_killed() {
    let directory = tempdir().unwrap();
    let output = run_faulty_plugin(directory.path(), "sleep 1000 & echo $$ $! >> pids; wait");
    assert_contains(&output.collect_field("cases", "details")[0].to_string(), "a hang");

    let text = fs::read_to_string(directory.path().join("pids")).unwrap();
    let process_ids: Vec<_> = text.split_whitespace().collect();
    assert!(process_ids.len() >= 2, "{process_ids:?}");
    wait_until("the plugin's processes have exited", || {
        !process_ids.iter().any(|process_id| is_running(process_id))
    });
}

#[test]
fn a_plugin_that_fails_to_start_is_an_error() {
    let directory = tempdir().unwrap();
    for (command, expected_phrase) in [
        ("./missing", "cannot run"),
        ("false", "exit status: 1"),
        ("true", "expected r0 in hexadecimal"),
    ] {
        run_bpfdiff(directory.path(), &format!("fuzz --plugin custom={command}"))
            .assert_error(expected_phrase);
    }
}

#[test]
fn a_plugin_command_is_not_interpreted_by_a_shell() {
    let directory = tempdir().unwrap();
    write_plugin(
        directory.path(),
        "custom",
        "printf '%s|' \"$1\" \"$2\" \"$3\" \"$4\" > argv; exec \"$MODEL\"",
    );
    let arguments = r#"runtimes --runtimes custom --plugin 'custom=./custom "a b" $HOME ; >x'"#;
    run_bpfdiff(directory.path(), arguments);
    assert_eq!(fs::read_to_string(directory.path().join("argv")).unwrap(), "a b|$HOME|;|>x|");
}

#[test]
fn a_campaign_on_two_releases_lists_fixes_and_regressions() {
    let directory = tempdir().unwrap();
    write_plugin(directory.path(), "old", &format_miscompiling_plugin(&[("cc", "7c")]));
    write_plugin(directory.path(), "new", &format_miscompiling_plugin(&[("a4", "44")]));
    let arguments =
        "fuzz --plugin old=./old --plugin new=./new --runs 200 --max-findings 2 --seed 1";
    let releases = &run_bpfdiff(directory.path(), arguments).json["releases"];
    assert_eq!(releases["fixed"], json!(["old-arsh32-reg"]));
    assert_eq!(releases["broken"], json!(["new-xor32-imm"]));
}

#[test]
fn the_habits_of_stock_plugins_give_no_finding() {
    let directory = tempdir().unwrap();
    let body = r#"[ "$1" = --jit ] && exit 101
code=$(fold -w 24)
echo "$code" | grep -q '^d7\|^1d aa' && { echo "thread 'main' panicked at verifier" >&2; exit 101; }
# Helper 5 returns 0, and r2 is not set.
{ echo b7 02 00 00 63 00 00 00; echo "$code"; } | sed 's/^85 00 00 00 05/b7 00 00 00 00/' | "$MODEL" "$1""#;
    write_plugin(directory.path(), "custom", body);
    let output =
        run_bpfdiff(directory.path(), "fuzz --plugin 'custom=./custom --jit' --runs 100 --seed 1");
    output.assert_status(0);
    assert_eq!(
        output.json["runtimes"]["custom"]["unsupported"],
        json!(["bswap", "length-in-r2", "helper-result"])
    );
    assert!(output.get_runtime_count("custom", "compared") >= 90, "{}", output.json);

    fs::write(directory.path().join("a.data"), "-- asm\nmov r0, 1\nexit").unwrap();
    fs::write(directory.path().join("b.data"), "-- asm\nmov r0, r2\nexit").unwrap();
    fs::write(directory.path().join("c.data"), "-- asm\nmov r0, 1\nbswap16 r0\nexit").unwrap();
    fs::write(directory.path().join("d.data"), "-- asm\nmov r0, 1\njeq r10, r10, +0\nexit")
        .unwrap();
    let output = run_bpfdiff(
        directory.path(),
        "run a.data b.data c.data d.data --plugin 'custom=./custom --jit'",
    );
    assert_eq!(
        output.collect_field("cases", "verdict"),
        ["agree", "skipped", "skipped", "skipped"]
    );
}
