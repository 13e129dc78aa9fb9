//! Linux in the guest that `BPFDIFF_GUEST` names.

use crate::support::{
    assert_contains, build_command, find_divergence, is_running, kill_and_wait, run_bpfdiff,
    wait_until,
};
use bpfdiff::{Case, Diagnostic, Info, KnownIssues, Observation, Oracle, Runtime};
use bpfdiff_guest::{Engine, Map, Reply, Request, Status};
use bpfdiff_isa::{AluOp, Dialect, Form, InsnKind, Source, Width, assemble};
use bpfdiff_runtimes::{Selection, linux};
use bpfdiff_vm::{Guest, GuestCrash};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use std::{assert_matches, fs, process::Stdio, time::Duration};
use tempfile::tempdir;

const BPF_MAP_TYPE_ARRAY: u32 = 2;

fn boot_guest() -> Guest {
    Guest::boot(&Selection::from_env().guest).unwrap()
}

/// Builds a request that runs `statements`, which are separated by semicolons, on the JIT.
fn build_request(statements: &str) -> Request {
    let code = assemble(&statements.replace(';', "\n"), Dialect::Linux).unwrap();
    linux::build_request(Engine::Jit, &Case::new(code), true)
}

fn build_returning_request(value: u32) -> Request {
    build_request(&format!("mov r0, {value}; exit"))
}

/// Returns r0, or the crash of the guest, for each request in `batch`. After each result, calls
/// `on_progress` with the number of results so far.
fn run_batch(
    guest: &mut Guest,
    batch: &[Request],
    on_progress: impl Fn(usize),
) -> Vec<Result<u32, GuestCrash>> {
    let mut results = Vec::new();
    let record_result = |result: Result<Reply, GuestCrash>| {
        results.push(result.map(|reply| match reply.status {
            Status::Completed(state) => state.result,
            status => panic!("expected the program to run, got {status:?}"),
        }));
        on_progress(results.len());
    };
    guest.submit(batch, record_result).unwrap();
    results
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn a_batch_completes_after_qemu_is_killed() {
    let mut guest = boot_guest();
    let batch: Vec<_> = (0..300).map(build_returning_request).collect();
    let first_process_id = guest.get_process_id().unwrap();
    let results = run_batch(&mut guest, &batch, |result_count| {
        if result_count == 5 {
            kill(Pid::from_raw(first_process_id as i32), Signal::SIGKILL).unwrap();
        }
    });
    assert_eq!(results, (0..300).map(Ok).collect::<Vec<_>>());
    assert_ne!(guest.get_process_id(), Some(first_process_id));
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn a_kernel_panic_is_attributed_to_its_request_and_the_batch_continues() {
    // Reading these maps back exhausts the guest's memory, and the kernel cannot kill `/init`.
    let map = Map {
        kind: BPF_MAP_TYPE_ARRAY,
        key_size: 4,
        value_size: 1 << 20,
        max_entries: 100,
        ..Map::default()
    };
    let mut oversized_request = build_returning_request(0);
    oversized_request.program.maps = vec![Some(map); 3];
    let batch = [build_returning_request(1), oversized_request, build_returning_request(3)];

    let results = run_batch(&mut boot_guest(), &batch, |_| {});
    let [Ok(1), Err(crash), Ok(3)] = &results[..] else {
        panic!("expected only the second request to fail, got {results:?}")
    };
    assert!(!crash.timed_out, "{crash:?}");
    assert_contains(&crash.console, "Kernel panic");
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn a_timeout_is_attributed_to_its_request_and_the_batch_continues() {
    // The verifier simulates each iteration, which under emulation far exceeds the timeout.
    let slow_request = build_request("mov r0, 0; add r0, 1; jlt r0, 400000, -2; exit");
    let batch = [build_returning_request(1), slow_request, build_returning_request(3)];
    let mut guest = boot_guest();
    guest.set_timeout(Duration::from_millis(400));

    let results = run_batch(&mut guest, &batch, |_| {});
    assert_matches!(results[..], [Ok(1), Err(GuestCrash { timed_out: true, .. }), Ok(3)]);
}

/// Replaces each `arsh32 reg` with `rsh32 reg` before the wrapped runtime runs a program.
struct MiscompilingRuntime(Box<dyn Runtime>);

impl Runtime for MiscompilingRuntime {
    fn info(&self) -> Info {
        self.0.info()
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        self.0.verify(case)
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        let get_form =
            |operation| Form::from_kind(InsnKind::Alu(operation, Width::W32, Source::Reg));
        let mut miscompiled = case.clone();
        miscompiled.code.rewrite(case.dialect(), |insns| {
            insns.extend(case.code.insns());
            for insn in insns {
                if insn.form == get_form(AluOp::Arsh) {
                    insn.form = get_form(AluOp::Rsh);
                }
            }
        });
        self.0.run(&miscompiled)
    }
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn an_injected_miscompilation_is_found_and_localized() {
    let engine = Selection::from_env().with_list("linux-jit").start().unwrap().remove(0);
    let mut oracle =
        Oracle::new(vec![Box::new(MiscompilingRuntime(engine))], &KnownIssues::built_in());
    let finding = find_divergence(&mut oracle, 500).expect("one of 500 programs exposes the fault");

    let reduced = bpfdiff::reduce(&mut oracle, finding);
    assert_eq!(reduced.finding.blamed(), ["linux-jit"]);
    assert!(reduced.first_divergence.as_ref().unwrap().text.starts_with("arsh32"), "{reduced}");
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn each_frequent_rejection_has_an_effective_repair() {
    let directory = tempdir().unwrap();
    let output = run_bpfdiff(directory.path(), "fuzz --runtimes linux-jit --runs 1500 --seed 1");
    output.assert_status(0);
    let rows = output.json["rejections"].as_array().unwrap();
    for edit in [
        "clamp-offset",
        "bound-index",
        "check-packet",
        "check-null",
        "guard-divisor",
        "write-register",
        "point-argument",
        "align-offset",
        "mask-shift",
    ] {
        let edit_rows = rows.iter().filter(|row| row["by"] == "linux-jit" && row["edit"] == edit);
        let success_count: u64 = edit_rows.map(|row| row["worked"].as_u64().unwrap()).sum();
        assert!(success_count > 0, "{edit}: {rows:?}");
    }
    let accepted_count = output.get_runtime_count("linux-jit", "accepted");
    let first_try_count = output.get_runtime_count("linux-jit", "accepted_first_try");
    assert!(accepted_count >= 1425, "{accepted_count} of 1500 accepted");
    assert!(accepted_count >= first_try_count + 150, "{first_try_count} accepted without repair");
}

/// Returns the ids of the processes below `process_id`, skipping those that exit during the scan.
fn list_descendants(process_id: &str) -> Vec<String> {
    let Ok(threads) = fs::read_dir(format!("/proc/{process_id}/task")) else { return Vec::new() };
    let mut descendants = Vec::new();
    for thread in threads.flatten() {
        let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        for child_id in children.split_whitespace() {
            descendants.extend(list_descendants(child_id));
            descendants.push(child_id.into());
        }
    }
    descendants
}

fn is_qemu(process_id: &str) -> bool {
    let name = fs::read_to_string(format!("/proc/{process_id}/comm"));
    name.is_ok_and(|name| name.starts_with("qemu"))
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn no_qemu_process_outlives_a_killed_campaign() {
    let directory = tempdir().unwrap();
    let mut command = build_command(directory.path(), "fuzz --runtimes linux");
    let mut campaign = command.stderr(Stdio::null()).spawn().unwrap();
    let mut descendants = Vec::new();
    wait_until("a worker has started QEMU", || {
        descendants = list_descendants(&campaign.id().to_string());
        let has_worker = directory.path().join("bpfdiff-out/corpus").exists();
        has_worker && descendants.iter().any(|process_id| is_qemu(process_id))
    });
    kill_and_wait(&mut campaign);
    wait_until("every descendant has exited", || {
        !descendants.iter().any(|process_id| is_running(process_id))
    });
}
