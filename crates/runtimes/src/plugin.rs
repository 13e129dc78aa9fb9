//! The adapter for a program that implements bpf_conformance's plugin protocol.
//!
//! The plugin receives the input memory as an argument and the bytecode on stdin, and prints r0 on
//! stdout. All three are hexadecimal.

use crate::{
    diagnostics::summarize_output,
    external::{SLOW_PACE, create_info, find_crash, needs_run, split_command},
    probe::{build_startup_probe, probe_capabilities},
    profile::Profile,
    sanitizer::parse_sanitizer_report,
    wall_timeout::WallTimeout,
};
use anyhow::{Context, bail};
use bpfdiff_executor::{
    Crash, Ending, Info, Observation, Outcome, Request, Runtime, Stage, delegate_to_execute,
    exit_with_error,
    subprocess::{CommandOutput, MAX_OUTPUT_BYTES, Termination, run_command},
};
use bpfdiff_isa::{Diagnostic, Features, format_hex};
use bpfdiff_testcase::Case;
use std::{
    collections::BTreeSet,
    process::ExitStatus,
    time::{Duration, Instant},
};

/// An argument of the command that is replaced with the input memory.
const MEMORY_PLACEHOLDER: &str = "{memory}";
/// Linux limits one argument to 128 KiB, and each byte takes three characters.
const MAX_ARGUMENT_MEMORY_BYTES: usize = (128 << 10) / 3 - 1;

pub(crate) struct Plugin {
    info: Info,
    argv: Vec<String>,
    profile: Profile,
    timeout: WallTimeout,
    /// Whether empty memory is passed as an empty argument, instead of none.
    passes_empty_memory: bool,
    /// Some plugins reject by panicking. A panic is a rejection if the program has one of these features.
    unsupported_features: Features,
    /// The source locations of those panics. A panic at one of them is a rejection of any program.
    rejection_locations: BTreeSet<String>,
    cpu_time: Duration,
    last_stderr: String,
}

impl Plugin {
    /// Checks that `command` can run a minimal program, and probes its features. `counterpart` is
    /// the name of another release that it is compared with.
    pub(crate) fn start(
        name: &str,
        command: &str,
        timeout: Duration,
        counterpart: Option<&str>,
        profile: Profile,
    ) -> anyhow::Result<Self> {
        let mut info = Info {
            pace: SLOW_PACE,
            runs_apart: true,
            max_memory_bytes: MAX_ARGUMENT_MEMORY_BYTES,
            ..create_info(name, counterpart.map(String::from))
        };
        profile.apply(&mut info);
        let mut plugin = Self {
            info,
            argv: split_command(name, command)?,
            profile: profile.clone(),
            timeout: WallTimeout::new(timeout),
            passes_empty_memory: false,
            unsupported_features: Features::all(),
            rejection_locations: BTreeSet::new(),
            cpu_time: Duration::ZERO,
            last_stderr: String::new(),
        };
        let probe = build_startup_probe(plugin.info.dialects[0]);
        plugin.check_probe(&probe)?;
        plugin.passes_empty_memory =
            plugin.check_probe(&Case { memory: Vec::new(), ..probe }).is_err();
        plugin.info = probe_capabilities(&mut plugin, &profile);
        plugin.unsupported_features = plugin.info.lacks;
        Ok(plugin)
    }

    /// Fails unless the plugin prints a result for `probe`.
    fn check_probe(&mut self, probe: &Case) -> anyhow::Result<()> {
        let reason = match self.run_process(probe, self.timeout.limit)? {
            Outcome::Completed(Observation { ending: Ending::Returned(_), .. }) => return Ok(()),
            Outcome::Completed(Observation { ending: Ending::Error(message), .. }) => message,
            Outcome::Rejected(diagnostic) => diagnostic.message,
            outcome => format!("the process {outcome}"),
        };
        bail!("plugin `{}` failed its startup probe: {reason}", self.info.name)
    }

    /// Returns the command for `case`. The memory is at the placeholder, or else before the first `--`
    /// option, or else last. bpf_conformance passes it first, which would precede an interpreter's script.
    fn build_arguments(&self, case: &Case) -> Vec<String> {
        let mut argv = self.argv.clone();
        let placeholder_index = argv.iter().position(|argument| argument == MEMORY_PLACEHOLDER);
        if let Some(index) = placeholder_index {
            argv.remove(index);
        }
        if !case.memory.is_empty() || self.passes_empty_memory {
            let option_index = argv.iter().position(|argument| argument.starts_with("--"));
            argv.insert(
                placeholder_index.or(option_index).unwrap_or(argv.len()),
                format_hex(&case.memory),
            );
        }
        let options = self.profile.select_options(case.settings.tuning);
        argv.extend(options.flat_map(|(_, value, _)| value.split_whitespace()).map(String::from));
        argv
    }

    /// Runs `case` in a new process. Fails only if the process cannot be run.
    fn run_process(&mut self, case: &Case, timeout: Duration) -> anyhow::Result<Outcome<'static>> {
        let input = format_hex(case.code.bytes()) + "\n";
        let start = Instant::now();
        let output = run_command(&self.build_arguments(case), input.as_bytes(), timeout)
            .with_context(|| format!("cannot run `{}`", self.argv[0]))?;
        self.cpu_time += output.cpu_time;
        self.last_stderr.clone_from(&output.stderr);
        if output.termination != Termination::TimedOut {
            self.timeout.record_duration(start.elapsed());
        }
        Ok(match output.termination {
            Termination::Exited(status) => {
                let location = find_panic_location(&output.stderr);
                let has_unsupported_feature =
                    case.code.features().intersects(self.unsupported_features);
                if has_unsupported_feature {
                    self.rejection_locations.extend(location.map(String::from));
                }
                let is_rejection =
                    location.is_some_and(|location| self.rejection_locations.contains(location));
                classify_exit(status, &output, has_unsupported_feature || is_rejection)
            }
            Termination::TimedOut => Outcome::TIMED_OUT,
            Termination::OutputLimitExceeded => {
                let message = format!("output exceeds the limit of {MAX_OUTPUT_BYTES} bytes");
                Outcome::Completed(Observation::of(Ending::Error(message)))
            }
        })
    }
}

impl Runtime for Plugin {
    delegate_to_execute!();

    fn info(&self) -> Info {
        self.info.clone()
    }

    fn execute(&mut self, case: &Case, request: Request) -> Outcome<'_> {
        if !needs_run(case, request.stage) {
            return Outcome::Accepted;
        }
        match self.run_process(case, self.timeout.compute_timeout(request)) {
            Ok(Outcome::Completed(_)) if request.stage == Stage::Compile => Outcome::Accepted,
            Ok(outcome) => outcome,
            Err(error) => exit_with_error(&error),
        }
    }

    fn options(&self, case: &Case) -> Option<String> {
        self.profile.describe_options(case.settings.tuning)
    }

    fn read_last_log(&self) -> Option<String> {
        Some(self.last_stderr.clone())
    }

    fn outside_seconds(&self) -> Option<f64> {
        Some(self.cpu_time.as_secs_f64())
    }
}

/// Returns the outcome of a plugin process that ended with `status` and wrote `output`.
fn classify_exit(status: ExitStatus, output: &CommandOutput, may_panic: bool) -> Outcome<'static> {
    let text = format!("{}\n{}", output.stderr, output.stdout);
    match find_crash(status, &text) {
        Some(Crash::Panic(_)) if may_panic && parse_sanitizer_report(&text).is_none() => {}
        Some(crash) => return Outcome::Crashed(crash),
        None if status.success() => {
            return Outcome::Completed(Observation::of(parse_result(&output.stdout)));
        }
        None => {}
    }
    Outcome::Rejected(Diagnostic::plain(format!(
        "the process failed with {status}: {}",
        summarize_output(&text)
    )))
}

/// Returns the source location in the message of a Rust panic.
fn find_panic_location(stderr: &str) -> Option<&str> {
    stderr.split_once("panicked at ")?.1.split_whitespace().next()
}

fn parse_result(stdout: &str) -> Ending {
    let text = stdout.trim().to_lowercase();
    match u64::from_str_radix(text.trim_prefix("0x"), 16) {
        Ok(result) => Ending::Returned(result),
        Err(_) => Ending::Error(format!(
            "expected r0 in hexadecimal on stdout, got `{}`",
            summarize_output(stdout)
        )),
    }
}
