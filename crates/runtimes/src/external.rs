//! What the adapters for plugins, servers and libraries have in common.

use crate::{diagnostics::summarize_output, sanitizer::parse_sanitizer_report};
use anyhow::{Context, ensure};
use bpfdiff_executor::{Crash, Info, Pace, Stage};
use bpfdiff_isa::Features;
use bpfdiff_testcase::Case;
use nix::sys::signal::Signal;
use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

/// The fixed cost of a run dominates, so a slow runtime gets the longest programs.
pub(crate) const SLOW_PACE: Pace = Pace::Slow { rarity: 64, max_genes: 512, max_slots: 1_000_000 };

/// Output that identifies a crash of a Rust, Python, Go, sanitized, Java, Node.js, C++ or .NET program.
const CRASH_PATTERNS: [&str; 9] = [
    "panicked at",
    "Traceback (most recent",
    "goroutine ",
    "Sanitizer",
    "Exception in thread",
    "
    at ",
    "
Node.js v",
    "terminate called",
    "Unhandled exception",
];

/// Describes the runtime `name` before any probe, with every feature that a probe can remove.
pub(crate) fn create_info(name: &str, counterpart: Option<String>) -> Info {
    let mut info = Info { is_isolated: true, counterpart, ..Info::new(name.to_owned(), "0.0.0") };
    info.lacks -= Features::HELPER_CALLS | Features::RECURSION;
    info
}

/// Splits the `command` of the plugin or server `name` into arguments, by the shell's quoting rules.
pub(crate) fn split_command(name: &str, command: &str) -> anyhow::Result<Vec<String>> {
    let argv = shlex::split(command).with_context(|| {
        format!("the command {command:?} of `{name}` has an unterminated quote or escape")
    })?;
    ensure!(!argv.is_empty(), "the command of `{name}` is empty");
    Ok(argv)
}

/// Returns true if a runtime that cannot load a program without running it has to run `case` for `stage`.
pub(crate) fn needs_run(case: &Case, stage: Stage) -> bool {
    // A `must_not_crash` program may not terminate.
    stage == Stage::Run || stage == Stage::Compile && !case.must_not_crash
}

/// Returns the crash of a process that has ended with `status` and printed `output`, if it has crashed.
pub(crate) fn find_crash(status: ExitStatus, output: &str) -> Option<Crash> {
    // A shell reports a child that signal N terminated as exit status 128 + N.
    let signal_number = status.signal().or(status.code().map(|code| code - 128));
    let is_panic =
        !status.success() && CRASH_PATTERNS.iter().any(|pattern| output.contains(pattern));
    parse_sanitizer_report(output)
        .or(signal_number.filter(|&number| Signal::try_from(number).is_ok()).map(Crash::Signal))
        .or_else(|| is_panic.then(|| Crash::Panic(summarize_output(output))))
}
