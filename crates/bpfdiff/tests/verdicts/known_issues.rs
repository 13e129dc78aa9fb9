//! A known bug explains only its own mismatch, and is fixed only if its reproducer agrees.

use crate::{
    faulty::{Effect, Fault, FaultyRuntime},
    harness::{TestDirectory, check_text, create_oracle, expect_finding},
};
use bpfdiff::{KnownIssues, MismatchKind, Verdict};
use serde_json::json;

const REPRODUCER: &str = "-- asm\nmov r0, 4\nmov r2, 1\narsh32 r0, r2\nexit\n";
const FORM_NAME: &str = "arsh32 reg";

/// Returns a directory whose `known.toml` lists a wrong value of [`FORM_NAME`].
fn create_directory(extra_keys: &str) -> TestDirectory {
    let directory = TestDirectory::new(&[Fault::from_form(FORM_NAME, Effect::WrongValue)]);
    directory.write_file("a.data", REPRODUCER);
    directory.write_file(
        "known.toml",
        format!(
            "format = 1\n[[issue]]\nid = 'shift'\nsummary = 'The result is wrong.'\n\
             runtimes = ['p']\nversions = '*'\n{extra_keys}\nreproducer = '''\n{REPRODUCER}'''\n\
             [[issue.trigger]]\nforms = ['{FORM_NAME}']\n"
        ),
    );
    directory
}

fn create_rejection() -> Fault {
    Fault::from_form(FORM_NAME, Effect::Rejection("unsupported instruction".into()))
}

#[test]
fn a_stored_finding_whose_reproducer_is_rejected_is_not_fixed() {
    let directory = TestDirectory::new(&[Fault::from_form(FORM_NAME, Effect::WrongValue)]);
    directory.run_campaign("--runs 30 --max-findings 1").assert_status(1);
    let id = directory.load_only_finding().id();

    directory.set_faults(&[create_rejection()]);
    assert_eq!(directory.run_campaign("--runs 1").json["fixed_findings"], json!([]));

    directory.set_faults(&[]);
    let fixed_ids = &directory.run_campaign("--runs 1").json["fixed_findings"];
    assert!(fixed_ids.as_array().unwrap().contains(&json!(id)), "{fixed_ids}");
}

#[test]
fn a_known_issue_whose_reproducer_is_rejected_is_not_fixed() {
    let list_fixed_issues = |faults: &[Fault]| {
        let directory = create_directory("");
        directory.set_faults(faults);
        let output = directory.run_campaign("--runs 1 --known-issues known.toml");
        output.collect_field("fixed_issues", "issue")
    };
    assert!(list_fixed_issues(&[create_rejection()]).is_empty());
    assert_eq!(list_fixed_issues(&[]), ["shift"]);
}

#[test]
fn a_known_wrong_value_does_not_explain_a_signal_on_the_same_instruction() {
    for extra_keys in ["", "kinds = ['wrong-value']"] {
        let directory = create_directory(extra_keys);
        let output = directory.run_on_plugin("run a.data --known-issues known.toml");
        assert_eq!(output.collect_field("cases", "verdict"), ["known"], "{extra_keys}");

        directory.set_faults(&[Fault::from_form(FORM_NAME, Effect::SEGMENTATION_FAULT)]);
        let output = directory.run_on_plugin("run a.data --known-issues known.toml");
        assert_eq!(output.collect_field("cases", "verdict"), ["diverge"], "{extra_keys}");
        output.assert_status(1);

        let output = directory.run_campaign("--runs 3 --known-issues known.toml");
        assert_eq!(output.collect_field("findings", "kind"), ["signal"], "{extra_keys}");
        output.assert_status(1);
    }
}

#[test]
fn a_stored_wrong_value_does_not_hide_a_signal_on_the_same_instruction() {
    let directory = TestDirectory::new(&[Fault::from_form(FORM_NAME, Effect::WrongValue)]);
    directory.run_campaign("--runs 30 --max-findings 1").assert_status(1);
    directory.set_faults(&[Fault::from_form(FORM_NAME, Effect::SEGMENTATION_FAULT)]);
    let output = directory.run_campaign("--runs 3");
    output.assert_status(1);
    let findings = output.json["findings"].as_array().unwrap();
    let is_new_signal =
        |finding: &serde_json::Value| finding["new"] == true && finding["kind"] == "signal";
    assert!(findings.iter().any(is_new_signal), "{findings:#?}");

    // The first finding's reproducer still crashes, which the second finding now explains.
    let resumed = directory.run_campaign("--runs 3");
    assert_eq!(resumed.collect_field("findings", "new"), [false; 2]);
    resumed.assert_status(0);
}

#[test]
fn the_unsound_ranges_of_dpdk_do_not_explain_other_verifier_bugs_of_a_custom_build() {
    let known_issues = KnownIssues::built_in();
    let create_dpdk_oracle = |is_release| {
        // Without faults, the runtime's verifier accepts every access.
        let mut runtime = FaultyRuntime::new("dpdk-interp", []);
        runtime.info.version = "24.11.0".into();
        runtime.info.analyses = true;
        runtime.info.is_release = is_release;
        let mut oracle = create_oracle([runtime]);
        oracle.set_known_issues(&known_issues);
        oracle
    };

    let mut issues = known_issues.issues.iter();
    let issue = issues.find(|issue| issue.id == "dpdk-verifier-ranges-are-unsound").unwrap();
    let verdict = check_text(&mut create_dpdk_oracle(true), issue.reproducer.as_ref().unwrap());
    assert!(matches!(verdict, Verdict::Known(_)), "{verdict:?}");

    let mut oracle = create_dpdk_oracle(false);
    // No range is computed for these addresses: each offset is a constant.
    for access in [
        "ldxb r0, [r1+100]",
        "mov r2, 100\nadd r1, r2\nldxb r0, [r1]",
        "mov r2, 0\nadd r1, r2\nldxb r0, [r1]\nstb [r10+8], 1",
    ] {
        let verdict = check_text(&mut oracle, &format!("-- asm\n{access}\nexit\n-- mem\n00"));
        assert_eq!(verdict.name(), "diverge", "{access}\n{verdict:?}");
        assert_eq!(expect_finding(verdict).kind(), MismatchKind::Unsound);
    }
}
