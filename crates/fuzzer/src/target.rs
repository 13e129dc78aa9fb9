//! The body of a cargo-fuzz target.

use crate::{Feedback, Fuzzer, LIBFUZZER_FLAGS, Options, check_environment, restart_with_flags};
use arbitrary::{Arbitrary, Unstructured};
use bpfdiff_executor::{
    Isolation, Runtime, exit_with_error, get_process_cpu_seconds, guard::get_recovered_crash_count,
};
use bpfdiff_ir::Lowered;
use bpfdiff_oracle::Verdict;
use std::{cell::RefCell, env, fmt, fs, sync::OnceLock, time::Duration};

/// A target that is compiled with `BPFDIFF_SINGLE_PROCESS` set never forks, as OSS-Fuzz requires.
const ISOLATION: Isolation = match option_env!("BPFDIFF_SINGLE_PROCESS") {
    Some(_) => Isolation::SingleProcess,
    None => Isolation::InProcess,
};
/// ClusterFuzz reports an input that takes 25 seconds as a timeout.
const REDUCTION_TIME_LIMIT: Duration = Duration::from_secs(15);
/// After a program with more slots, the summary is printed again.
const MAX_SLOTS_PER_SCREEN: usize = 100;

/// Starts the runtimes of a fuzz target.
pub type RuntimeFactory = fn() -> anyhow::Result<Vec<Box<dyn Runtime>>>;

static TARGET: OnceLock<(RuntimeFactory, InputMode)> = OnceLock::new();

thread_local! {
    static STATE: RefCell<State> = RefCell::new(State::new());
}

/// How a fuzz target interprets its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputMode {
    /// As valid programs.
    Program,
    /// As programs whose bytecode is mutated after lowering.
    Bytecode,
}

/// Defines a whole fuzz target from a [`RuntimeFactory`](crate::target::RuntimeFactory) and the name
/// of an [`InputMode`](crate::target::InputMode). The calling crate needs `libfuzzer-sys`.
#[macro_export]
macro_rules! define_fuzz_target {
    ($start_runtimes:expr, $mode:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::target::initialize($start_runtimes, $crate::target::InputMode::$mode),
            |input: $crate::target::TargetInput<'_>| input.check()
        );
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::mutate(data, size, max_size, seed)
        });
    };
}

/// Configures the process's fuzz target. `start_runtimes` is called on the first input, after
/// libFuzzer has installed the signal handlers that the executor wraps.
pub fn initialize(start_runtimes: RuntimeFactory, mode: InputMode) {
    check_environment().unwrap_or_else(|error| exit_with_error(&error));
    // libFuzzer's minimizer sets the maximum length itself, and aborts if it is set already.
    let is_minimizing =
        env::args_os().any(|argument| argument.as_encoded_bytes().starts_with(b"-minimize_crash"));
    let flags = LIBFUZZER_FLAGS
        .into_iter()
        .filter(|flag| !(is_minimizing && flag.starts_with("-max_len=")));
    restart_with_flags(&flags.collect::<Vec<_>>());
    TARGET.get_or_init(|| (start_runtimes, mode));
}

struct State {
    /// `None` only while the state is dropped.
    fuzzer: Option<Fuzzer>,
    feedback: Feedback,
    /// During `cargo fuzz tmin`, the token of the bug whose input is minimized.
    required_token: Option<String>,
}

impl State {
    fn new() -> Self {
        let &(start_runtimes, mode) = TARGET.get().expect("`initialize` has been called");
        let options = Options { bytecode: mode == InputMode::Bytecode, ..Options::from_env() };
        let mut fuzzer = options
            .create_fuzzer(start_runtimes, ISOLATION)
            .unwrap_or_else(|error| exit_with_error(&error));
        let required_token = read_minimized_input().and_then(|input| {
            let Verdict::Diverge(finding) = fuzzer.check_input(&input, &mut ()) else {
                return None;
            };
            Some(fuzzer.reduce_finding(*finding, REDUCTION_TIME_LIMIT).create_dedup_token())
        });
        Self { fuzzer: Some(fuzzer), feedback: Feedback::new(!options.no_feedback), required_token }
    }
}

/// Returns the input that libFuzzer is minimizing, if this process is a step of `cargo fuzz tmin`.
/// libFuzzer gives up at the first smaller input that exposes another bug, so a step ignores those.
fn read_minimized_input() -> Option<Vec<u8>> {
    let (flags, paths): (Vec<_>, Vec<_>) =
        env::args_os().skip(1).partition(|argument| argument.as_encoded_bytes().starts_with(b"-"));
    let is_step = flags.iter().any(|flag| flag == "-minimize_crash_internal_step=1");
    // After a signal in a runtime, a single process could check no other input.
    let path = paths.first().filter(|_| is_step && ISOLATION != Isolation::SingleProcess)?;
    fs::read(path).ok()
}

/// Prints the statistics when libFuzzer exits at its time or run limit.
impl Drop for State {
    fn drop(&mut self) {
        // Dropping the fuzzer first reaps the runtimes' processes, which accounts for their CPU time.
        let stats = self.fuzzer.take().map_or_default(|fuzzer| fuzzer.stats());
        if stats.programs > 1 {
            eprint!("{}", stats.display(get_process_cpu_seconds()));
        }
    }
}

fn with_state<T>(function: impl FnOnce(&mut Fuzzer, &mut Feedback, Option<&str>) -> T) -> T {
    STATE.with_borrow_mut(|State { fuzzer, feedback, required_token }| {
        let fuzzer = fuzzer.as_mut().expect("the state is not being dropped");
        function(fuzzer, feedback, required_token.as_deref())
    })
}

/// A fuzzer input. Its `Debug` output, which `cargo fuzz fmt` prints, is a `.data` file.
pub struct TargetInput<'a>(&'a [u8]);

impl TargetInput<'_> {
    /// Checks the input on the target's runtimes.
    ///
    /// # Panics
    ///
    /// If a runtime diverges. The message is a `.data` file with the verdict and the reduced program.
    pub fn check(&self) {
        with_state(|fuzzer, feedback, required_token| {
            if let Verdict::Diverge(finding) = feedback.check_input(fuzzer, self.0) {
                let reduced = fuzzer.reduce_finding(*finding, REDUCTION_TIME_LIMIT);
                let token = reduced.create_dedup_token();
                if required_token.is_none_or(|required| required == token) {
                    report_crash(&token, &reduced);
                }
            }
            // No runtime could be called again, so every later input would pass untested.
            if ISOLATION == Isolation::SingleProcess && get_recovered_crash_count() > 0 {
                let comment =
                    "a known issue caused a signal or a hang, and this target cannot fork";
                report_crash(
                    "known-issue-crash",
                    &fuzzer.export_last_program().with_comments(&[comment.into()]),
                );
            }
        });
    }
}

fn report_crash(id: &str, data_file: &dyn fmt::Display) -> ! {
    // libFuzzer deduplicates crashes by the first line, and ClusterFuzz by the second. Without `FuzzerHash=`,
    // ClusterFuzz would group all bugs, because the other two lines of their crash states are equal.
    eprintln!("DEDUP_TOKEN: {id}\nASSERTION FAILED: FuzzerHash={id}");
    panic!("divergence: {id}\n{data_file}");
}

impl<'a> Arbitrary<'a> for TargetInput<'a> {
    fn arbitrary(bytes: &mut Unstructured<'a>) -> arbitrary::Result<Self> {
        bytes.bytes(bytes.len()).map(Self)
    }
}

impl fmt::Debug for TargetInput<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        with_state(|fuzzer, _, _| {
            let verdict = fuzzer.check_input(self.0, &mut ());
            writeln!(f, "# {}", describe_body(fuzzer.last_program()))?;
            let Verdict::Diverge(finding) = verdict else {
                return write!(f, "{}", fuzzer.export_last_program().display(false));
            };
            let is_confirmable =
                ISOLATION != Isolation::SingleProcess || get_recovered_crash_count() == 0;
            let finding = if is_confirmable { fuzzer.confirm_finding(*finding) } else { *finding };
            write!(f, "{finding}")?;
            if finding.case.code.insns().len() > MAX_SLOTS_PER_SCREEN {
                for line in finding.summary() {
                    writeln!(f, "# {}", line.replace(char::is_control, " "))?;
                }
            }
            Ok(())
        })
    }
}

/// Returns a line that gives the size and the first slot of the body of `program`.
fn describe_body(program: &Lowered) -> String {
    let slots = program.case.code.instructions().map(|(slot, _)| slot);
    let body_slots: Vec<_> = slots.filter(|slot| program.in_body()[slot.index()]).collect();
    let start = body_slots.first().map_or_default(|slot| format!(", from slot {slot} on"));
    format!("instructions outside the prologue and the epilogue: {}{start}", body_slots.len())
}
