//! `bpfdiff fuzz`.

use crate::support::{build_command, run_bpfdiff};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};
use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};
use tempfile::tempdir;

#[test]
fn a_default_campaign_has_no_findings_and_consistent_statistics() {
    let directory = tempdir().unwrap();
    let output = run_bpfdiff(directory.path(), "fuzz --runs 301 --jobs 2 --seed 1");
    output.assert_status(0);
    let summary = &output.json;
    assert_eq!(summary["findings"], json!([]));
    assert_eq!(summary["programs"], 301);
    assert!(summary["checked_instructions"].as_u64().unwrap() > 100_000, "{summary}");

    let get_count = |field| output.get_runtime_count("sbpf-jit", field);
    assert!(get_count("accepted_first_try") <= get_count("accepted"), "{summary}");
    assert!(get_count("accepted") <= get_count("offered"), "{summary}");
    assert!(get_count("compared") > 100, "{summary}");
    let runtime_seconds = summary["runtimes"]["sbpf-jit"]["seconds"].as_f64().unwrap();
    assert!(runtime_seconds > 0.0, "{summary}");
    assert!(runtime_seconds < summary["cpu_seconds"].as_f64().unwrap(), "{summary}");
}

#[test]
fn the_same_seed_gives_the_same_campaign() {
    let count_checked_instructions = |seed| {
        let directory = tempdir().unwrap();
        let arguments = format!("fuzz --runtimes sbpf --runs 100 --seed {seed}");
        run_bpfdiff(directory.path(), &arguments).json["checked_instructions"].as_u64().unwrap()
    };
    let expected = count_checked_instructions(0);
    assert_eq!(count_checked_instructions(0), expected);
    assert_ne!(count_checked_instructions(1), expected);
}

#[test]
fn a_campaign_continues_after_findings_and_each_one_replays() {
    let directory = tempdir().unwrap();
    let arguments = "fuzz --runtimes rbpf-jit --no-known-issues --runs 60 --seed 1";
    let output = run_bpfdiff(directory.path(), arguments);
    output.assert_status(1);
    assert_eq!(output.json["programs"], 60);
    let paths = output.collect_field("findings", "path");
    assert!(paths.len() >= 5, "{}", output.json);
    for path in paths {
        let arguments = format!("run {} --runtimes rbpf-jit", path.as_str().unwrap());
        let replay = run_bpfdiff(directory.path(), &format!("{arguments} --no-known-issues"));
        assert_eq!(replay.collect_field("cases", "blamed"), [json!(["rbpf-jit"])], "{path}");
        let replay = run_bpfdiff(directory.path(), &arguments);
        assert_eq!(replay.collect_field("cases", "verdict"), ["known"], "{path}");
    }
}

#[test]
fn a_campaign_stops_at_max_findings() {
    let directory = tempdir().unwrap();
    let output = run_bpfdiff(directory.path(), "fuzz --no-known-issues --max-findings 1 --seed 1");
    output.assert_status(1);
    assert_eq!(output.collect_field("findings", "id").len(), 1);
}

#[test]
fn a_campaign_stops_at_its_time_limit() {
    let directory = tempdir().unwrap();
    run_bpfdiff(directory.path(), "fuzz --time 0.2 --seed 1").assert_status(0);
}

#[test]
fn an_interrupted_campaign_prints_its_summary() {
    let directory = tempdir().unwrap();
    let mut campaign = build_command(directory.path(), "fuzz --no-known-issues --seed 1")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stderr_lines = BufReader::new(campaign.stderr.take().unwrap()).lines();
    assert!(stderr_lines.any(|line| line.unwrap().starts_with("finding: ")));
    kill(Pid::from_raw(campaign.id() as i32), Signal::SIGINT).unwrap();

    let output = campaign.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(summary["programs"].as_u64().unwrap() > 0, "{summary}");
}

#[test]
fn a_campaign_covers_every_pattern() {
    // Several jobs share their corpus at varying times, and then miss the rarest pattern by chance.
    let directory = tempdir().unwrap();
    let arguments = "fuzz --runtimes sbpf-jit,rbpf-interp --shapes --runs 12000 --seed 1";
    let output = run_bpfdiff(directory.path(), arguments);
    let pattern_counts = output.json["shapes"].as_object().unwrap();
    assert!(pattern_counts.len() > 80, "only {} patterns", pattern_counts.len());
    let uncovered: Vec<_> = pattern_counts.iter().filter(|(_, count)| **count == 0).collect();
    assert!(uncovered.is_empty(), "{uncovered:?}");
}
