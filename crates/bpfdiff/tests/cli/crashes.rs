//! The commands on programs that crash or hang rbpf's engines, which run in process.

use crate::support::{Output, assert_contains, run_bpfdiff};
use bpfdiff::{Case, Dialect, KnownIssues, assemble, select};
use bpfdiff_executor::Isolation;
use bpfdiff_oracle::{CheckOptions, CheckResult, Checker};
use serde_json::{Value, json};
use std::{fs, path::Path};
use tempfile::{TempDir, tempdir};

const RBPF_JIT_OPTIONS: &str = "--runtimes rbpf-jit --no-known-issues";

/// On rbpf-jit, `mov32` keeps the upper half of r1, so the loop never ends.
const HANG_PROGRAM: &str = "-- asm
lddw r1, 0x100000000
mov r0, 0
mov32 r1, r1
spin: add r0, 0
jne r1, 0, spin
exit";

/// On rbpf-jit, `mov32` keeps the upper half of r2, so the load is from an unmapped address.
const WRONG_ADDRESS_PROGRAM: &str = "-- asm
mov r2, -8
mov32 r2, r2
rsh r2, 32
lsh r2, 20
add r1, r2
ldxb r0, [r1]
exit
-- mem
01";

/// On rbpf-jit, the call overwrites the packet's address, so the packet load raises SIGSEGV.
const SIGNAL_PROGRAM: &str = "# bpfdiff.format = 1
# bpfdiff.dialect = rbpf
-- asm
mov r6, 7
mul r6, r6
mov r1, 1
call 5
ldabsdw 0
add r0, r6
exit
-- mem
2a 00 00 00 00 00 00 00";

/// On rbpf-interp, the negation overflows and panics.
const PANIC_PROGRAM: &str = "-- asm\nlddw r0, 0x8000000000000000\nneg r0\nexit";

/// Returns a temporary directory that contains `program` as `a.data`.
fn create_directory_with_program(program: &str) -> TempDir {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("a.data"), program).unwrap();
    directory
}

#[test]
fn run_continues_after_a_hang_a_signal_and_a_panic() {
    let directory = tempdir().unwrap();
    let programs = [HANG_PROGRAM, WRONG_ADDRESS_PROGRAM, PANIC_PROGRAM, "-- asm\nmov r0, 1\nexit"];
    for (index, program) in programs.iter().enumerate() {
        fs::write(directory.path().join(format!("{index}.data")), program).unwrap();
    }
    let output = run_bpfdiff(directory.path(), "run . --no-known-issues");
    output.assert_status(1);
    assert_eq!(
        output.collect_field("cases", "blamed"),
        [json!(["rbpf-jit"]), json!(["rbpf-jit"]), json!(["rbpf-interp"]), json!([])]
    );
    assert_eq!(output.collect_field("cases", "verdict")[3], "agree");
    let details = output.collect_field("cases", "details");
    assert_contains(&details[0].to_string(), "a hang");
    assert_contains(&details[1].to_string(), "SIGSEGV");
    assert_contains(&details[2].to_string(), "a panic");
}

/// Reduces `program` on rbpf-jit, and asserts that the result has 3 instructions and still fails.
fn reduce_program(program: &str) -> Output {
    let directory = create_directory_with_program(program);
    let arguments = format!("reduce a.data --out b.data {RBPF_JIT_OPTIONS}");
    let output = run_bpfdiff(directory.path(), &arguments);
    output.assert_status(1);
    assert_eq!(output.json["blamed"], json!(["rbpf-jit"]));
    assert_eq!(output.json["instructions"], 3, "{}", output.json);
    run_bpfdiff(directory.path(), &format!("run b.data {RBPF_JIT_OPTIONS}")).assert_status(1);
    output
}

#[test]
fn reduce_localizes_the_instruction_that_raises_a_signal() {
    let output = reduce_program(SIGNAL_PROGRAM);
    assert_eq!(output.json["kind"], "signal");
    assert_contains(output.json["details"][1].as_str().unwrap(), "`ldabsdw 0`");
}

#[test]
fn reduce_traces_a_hang_or_a_signal_back_to_a_wrong_value() {
    for program in [HANG_PROGRAM, WRONG_ADDRESS_PROGRAM] {
        let output = reduce_program(program);
        assert_eq!(output.json["kind"], "wrong-value", "{program}");
        assert_contains(output.json["details"][1].as_str().unwrap(), "`mov32 ");
    }
}

/// Runs a campaign of `run_count` programs on rbpf-jit, with `a.data` as its seed program. Returns
/// the summary's entry for the finding of kind `signal`, if there is one.
fn fuzz_for_signal(directory: &Path, run_count: u64, seed: u64) -> Option<Value> {
    let arguments =
        format!("fuzz {RBPF_JIT_OPTIONS} --seeds a.data --runs {run_count} --seed {seed}");
    let output = run_bpfdiff(directory, &arguments);
    assert_eq!(output.json["programs"], run_count, "{}", output.stderr);
    let findings = output.json["findings"].as_array().unwrap();
    let finding = findings.iter().find(|finding| finding["kind"] == "signal")?;
    output.assert_status(1);
    Some(finding.clone())
}

/// Asserts that `finding`, from the summary of a campaign in `directory`, is reduced and replays.
fn assert_signal_is_reduced(directory: &Path, finding: &Value) {
    let path = finding["path"].as_str().unwrap();
    let text = fs::read_to_string(directory.join(path)).unwrap();
    assert!(finding["instructions"].as_u64().unwrap() <= 5, "{text}");
    assert_contains(&text, "first wrong at slot");

    let replay = run_bpfdiff(directory, &format!("run {path} {RBPF_JIT_OPTIONS}"));
    replay.assert_status(1);
    assert_contains(&replay.collect_field("cases", "details")[0].to_string(), "SIGSEGV");
}

#[test]
fn a_campaign_reduces_a_signal_and_completes_its_runs() {
    let directory = create_directory_with_program(SIGNAL_PROGRAM);
    let finding = fuzz_for_signal(directory.path(), 200, 1).expect("a program raises a signal");
    assert_signal_is_reduced(directory.path(), &finding);
}

/// A worker exits after a signal, so another one has to start although no runs remain.
#[test]
fn a_campaign_reduces_a_signal_in_its_last_run() {
    // About one in ten campaigns starts with a mutation of the seed program that still crashes.
    const MAX_CAMPAIGNS: u64 = 200;
    for seed in 1..=MAX_CAMPAIGNS {
        let directory = create_directory_with_program(SIGNAL_PROGRAM);
        if let Some(finding) = fuzz_for_signal(directory.path(), 1, seed) {
            assert_signal_is_reduced(directory.path(), &finding);
            return;
        }
    }
    panic!("none of {MAX_CAMPAIGNS} campaigns of one run stored a signal");
}

/// solana-sbpf pools its JIT pages, and a fork does not copy them.
#[test]
fn a_fork_server_can_start_after_the_jit_has_run_in_process() {
    let mut checker = Checker::new(select("sbpf-jit").unwrap());
    let issues = checker.create_matcher(&KnownIssues::default());
    let case = Case::new(assemble("mov r0, 1\nexit", Dialect::SbpfV3).unwrap());
    for isolation in [Isolation::InProcess, Isolation::ForkServer] {
        let result = checker.check_case(0, &case, &CheckOptions::new(&issues, isolation));
        assert_eq!(result, CheckResult::Agreed, "{isolation:?}");
    }
}
