//! Every failure of a runtime becomes an outcome, in process and through the fork server.
#![allow(unsafe_code, reason = "faults on purpose")]

use bpfdiff_executor::{
    Crash, Ending, Executor, Info, Isolation, Observation, Outcome, Request, Runtime, Stage,
    guard::get_recovered_crash_count,
};
use bpfdiff_isa::{Diagnostic, Dialect, assemble};
use bpfdiff_testcase::Case;
use std::{hint::black_box, panic, process, thread, time::Duration};

/// Calls `BEHAVIORS[case.memory[0]]`, and returns the number of earlier runs of this instance.
#[derive(Default)]
struct FaultInjector {
    run_count: u64,
    stack: Vec<u8>,
}

/// A name, the behavior, and the start of the expected outcome's text.
const BEHAVIORS: [(&str, fn(), &str); 11] = [
    ("return", || {}, "ended with r0"),
    ("panic", || panic!("injected"), "crashed with a panic: injected ("),
    ("wild write", write_to_null_page, "crashed with signal SIGSEGV"),
    ("stack overflow", || _ = recurse(0), "crashed with signal SIGSEGV"),
    ("abort", || process::abort(), "crashed with signal SIGABRT"),
    ("spin", || while black_box(true) {}, "timed out"),
    ("allocate", || while !black_box(vec![1; 5000]).is_empty() {}, "timed out"),
    ("aborted panic", || panic_without_unwinding(), "crashed with a panic: cannot unwind ("),
    ("caught panic", catch_own_panic, "ended with r0"),
    (
        "caught panic, then abort",
        || {
            catch_own_panic();
            process::abort()
        },
        "crashed with signal SIGABRT",
    ),
    (
        "caught panic, then panic",
        || {
            catch_own_panic();
            panic!("second")
        },
        "crashed with a panic: second (",
    ),
];

fn write_to_null_page() {
    // SAFETY: the first page is unmapped, so the write faults before it has any effect.
    unsafe { black_box(8 as *mut u8).write_volatile(1) }
}

fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(recurse(depth + 1)) + 1 }
}

extern "C" fn panic_without_unwinding() {
    panic!("cannot unwind");
}

fn catch_own_panic() {
    assert!(panic::catch_unwind(|| panic!("stale")).is_err());
}

impl Runtime for FaultInjector {
    fn info(&self) -> Info {
        Info::new("injector", "1.0.0")
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        let ending = Ending::Returned(self.run_count);
        self.run_count += 1;
        BEHAVIORS[usize::from(case.memory[0])].1();
        self.stack = create_stack();
        Ok(Some(Observation { stack: Some(&self.stack), ..Observation::of(ending) }))
    }
}

fn create_stack() -> Vec<u8> {
    let mut stack = vec![0; 1000];
    stack[300] = 7;
    stack[999] = 9;
    stack
}

fn create_executor() -> Executor {
    Executor::new(Box::new(FaultInjector::default()))
}

fn execute<'a>(
    executor: &'a mut Executor,
    name: &str,
    isolation: Isolation,
) -> Option<Outcome<'a>> {
    let index = BEHAVIORS.iter().position(|behavior| behavior.0 == name).unwrap();
    let code = assemble("exit", Dialect::Rfc9669).unwrap();
    let case = Case { memory: vec![index as u8], ..Case::new(code) };
    let is_endless = BEHAVIORS[index].2 == "timed out";
    let timeout = Duration::from_secs(if is_endless { 0 } else { 60 });
    executor.execute(&case, Request { timeout, ..Request::new(Stage::Run) }, isolation)
}

fn describe(executor: &mut Executor, name: &str, isolation: Isolation) -> String {
    execute(executor, name, isolation).unwrap().to_string()
}

#[test]
fn each_failure_becomes_an_outcome() {
    for isolation in [Isolation::InProcess, Isolation::ForkServer] {
        for (name, _, expected) in BEHAVIORS {
            // An aborted panic leaves its thread in the panicking state.
            let test = move || {
                let mut executor = create_executor();
                executor.start_fork_server();
                let actual = describe(&mut executor, name, isolation);
                assert!(actual.starts_with(expected), "{name}, {isolation:?}: {actual}");
                assert!(describe(&mut executor, "return", isolation).starts_with("ended with r0"));
            };
            thread::spawn(test).join().unwrap();
        }
    }
    check_stale_panic_message();
    check_poisoned_runtime();
    check_fork_server_replaces_its_child();
    check_single_process();
}

// These run inside one test, because a fork could copy a lock that a concurrent test holds.

fn check_stale_panic_message() {
    let mut executor = create_executor();
    execute(&mut executor, "caught panic", Isolation::InProcess);
    let outcome = execute(&mut executor, "wild write", Isolation::InProcess);
    assert!(matches!(outcome, Some(Outcome::Crashed(Crash::Signal(11)))), "{outcome:?}");
}

fn check_poisoned_runtime() {
    let mut executor = create_executor();
    executor.start_fork_server();
    execute(&mut executor, "wild write", Isolation::InProcess);
    let crash_count = get_recovered_crash_count();
    // The instance in this process has run once, and the server's copy has not.
    assert_eq!(describe(&mut executor, "return", Isolation::InProcess), "ended with r0 = 0x0");
    execute(&mut executor, "wild write", Isolation::InProcess);
    assert_eq!(get_recovered_crash_count(), crash_count);
}

fn check_fork_server_replaces_its_child() {
    let mut executor = create_executor();
    for (name, expected) in
        [("return", "0x0"), ("return", "0x1"), ("abort", "SIGABRT"), ("return", "0x0")]
    {
        assert!(describe(&mut executor, name, Isolation::ForkServer).ends_with(expected));
    }
    let Some(Outcome::Completed(observation)) =
        execute(&mut executor, "return", Isolation::ForkServer)
    else {
        panic!("the run did not complete");
    };
    assert_eq!(observation.stack, Some(&create_stack()[..]));
}

fn check_single_process() {
    let test = || {
        let mut executor = create_executor();
        assert!(execute(&mut executor, "panic", Isolation::SingleProcess).is_some());
        assert!(execute(&mut executor, "wild write", Isolation::SingleProcess).is_some());
        assert!(execute(&mut create_executor(), "return", Isolation::SingleProcess).is_none());
    };
    thread::spawn(test).join().unwrap();
}
