//! Tests the adapters that return crashes and timeouts as values.

use bpfdiff_executor::{Crash, Ending, Observation, Outcome, Request, Runtime, Stage};
use bpfdiff_isa::{Dialect, assemble};
use bpfdiff_runtimes::{NamedValue, Selection};
use bpfdiff_testcase::Case;
use nix::libc::SIGSEGV;
use std::{assert_matches, num::NonZero};

/// Returns a case whose input memory distinguishes it from the probes.
fn build_case() -> Case {
    let code = assemble("mov r0, 7\nexit", Dialect::Rfc9669).unwrap();
    Case { memory: vec![0], ..Case::new(code) }
}

/// Starts a plugin that passes its probes, and runs the shell `script` for the case of `build_case`.
fn start_plugin(script: &str) -> Box<dyn Runtime> {
    let script = format!("if [ \"$1\" != 00 ]; then echo 0; else {script}; fi");
    let command = shlex::try_join(["sh", "-c", &script, "plugin"]).unwrap();
    let selection = Selection {
        plugins: vec![NamedValue { name: "plugin".into(), value: command }],
        plugin_timeout: NonZero::new(2),
        ..Selection::default()
    };
    selection.start().unwrap().remove(0)
}

#[test]
fn plugin_terminations_map_to_outcomes() {
    let case = build_case();
    let request = Request::new(Stage::Run);
    assert_matches!(
        start_plugin("echo 0x2A").execute(&case, request),
        Outcome::Completed(Observation { ending: Ending::Returned(42), .. })
    );
    assert_matches!(
        start_plugin("echo seven").execute(&case, request),
        Outcome::Completed(Observation { ending: Ending::Error(message), .. })
            if message.contains("`seven`")
    );
    assert_matches!(start_plugin("exit 1").execute(&case, request), Outcome::Rejected(_));
    assert_matches!(
        start_plugin("kill -SEGV $$").execute(&case, request),
        Outcome::Crashed(Crash::Signal(SIGSEGV))
    );
    assert_matches!(
        start_plugin("echo panicked at; exit 101").execute(&case, request),
        Outcome::Crashed(Crash::Panic(_))
    );
    assert_matches!(start_plugin("sleep 60").execute(&case, request), Outcome::TimedOut { .. });
}

#[test]
fn plugin_runs_to_compile_only_a_case_that_terminates() {
    let mut plugin = start_plugin("exit 1");
    let mut case = build_case();
    assert_matches!(plugin.execute(&case, Request::new(Stage::Verify)), Outcome::Accepted);
    assert_matches!(plugin.execute(&case, Request::new(Stage::Compile)), Outcome::Rejected(_));
    case.must_not_crash = true;
    assert_matches!(plugin.execute(&case, Request::new(Stage::Compile)), Outcome::Accepted);
}

#[test]
#[cfg(feature = "prevail")]
fn prevail_stops_at_the_request_timeout_and_remains_usable() {
    let mut prevail = bpfdiff_runtimes::select("prevail").unwrap().remove(0);
    let case = build_case();
    let request = Request::new(Stage::Verify);
    let expired_request = Request { timeout: std::time::Duration::ZERO, ..request };
    assert_matches!(prevail.execute(&case, expired_request), Outcome::TimedOut { .. });
    assert_matches!(prevail.execute(&case, request), Outcome::Accepted);
}
