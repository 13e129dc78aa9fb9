//! `bpfdiff report`.

use crate::support::{PASS_STARTUP_PROBES, assert_contains, run_bpfdiff, write_plugin};
use std::{fs, os::unix::fs::MetadataExt, path::Path, process::Command};
use tempfile::tempdir;

const PLUGIN_NAME: &str = "<img src><b>custom";
const PLUGIN_OUTPUT: &str = "</li><script>alert(2)</script>";

/// Writes and returns the report of a campaign on a plugin whose name and output contain markup.
fn create_report_with_markup(directory: &Path) -> String {
    write_plugin(directory, "custom", &format!("{PASS_STARTUP_PROBES}\necho '{PLUGIN_OUTPUT}'"));
    let arguments = format!("fuzz --plugin '{PLUGIN_NAME}=./custom' --max-findings 1 --seed 1");
    run_bpfdiff(directory, &arguments).assert_status(1);
    assert_eq!(run_bpfdiff(directory, "report bpfdiff-out").json["findings"], 1);
    fs::read_to_string(directory.join("bpfdiff-out/report.html")).unwrap()
}

#[test]
fn the_report_is_self_contained_and_escapes_markup() {
    let directory = tempdir().unwrap();
    let html = create_report_with_markup(directory.path());
    assert_contains(&html, "&lt;img src");
    assert_contains(&html, "&lt;script&gt;alert(2)");
    for forbidden in ["<img", "<script", "<link", "src=\"", "url("] {
        assert!(!html.contains(forbidden), "the report contains {forbidden}");
    }
    assert_eq!(html.matches("<svg").count(), 2);
}

#[test]
#[ignore = "needs chromium"]
fn a_browser_renders_markup_as_text() {
    let directory = tempdir().unwrap();
    create_report_with_markup(directory.path());
    let mut browser = Command::new("chromium");
    browser.current_dir(&directory);
    let is_root = directory.path().metadata().unwrap().uid() == 0;
    if is_root {
        browser.arg("--no-sandbox");
    }
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--user-data-dir=profile",
        "--dump-dom",
        "bpfdiff-out/report.html",
    ]);

    // The serialized DOM has escapes only in what the browser parsed as text.
    let dom = String::from_utf8(browser.output().unwrap().stdout).unwrap();
    for text in [PLUGIN_NAME, PLUGIN_OUTPUT] {
        assert_contains(&dom, &text.replace('<', "&lt;").replace('>', "&gt;"));
    }
    for forbidden in ["<img", "<script"] {
        assert!(!dom.contains(forbidden), "the DOM contains {forbidden}");
    }
}

#[test]
fn the_form_matrix_distinguishes_four_states() {
    let directory = tempdir().unwrap();
    run_bpfdiff(directory.path(), "fuzz --runtimes rbpf-jit,sbpf-jit --runs 3 --seed 1");
    run_bpfdiff(directory.path(), "report bpfdiff-out --out page.html");
    let html = fs::read_to_string(directory.path().join("page.html")).unwrap();
    assert_contains(&html, ">checked <span class=\"muted\">1</span></td>");
    for state in ["known issue", "unsupported", "never reached"] {
        assert_contains(&html, &format!("\">{state}"));
    }
}

#[test]
fn an_unreadable_finding_is_an_error_and_the_others_are_still_reported() {
    let directory = tempdir().unwrap();
    let arguments = "fuzz --runtimes rbpf-jit --no-known-issues --max-findings 2 --seed 1";
    let paths = run_bpfdiff(directory.path(), arguments).collect_field("findings", "path");
    let program_path = directory.path().join(paths[0].as_str().unwrap());
    fs::write(program_path.with_file_name("finding.json"), "{\n\"format\": 2}").unwrap();

    let output = run_bpfdiff(directory.path(), "report bpfdiff-out");
    output.assert_error("finding.json:1: format 2 needs a newer bpfdiff");
    assert_eq!(output.json["findings"], 1);
}
