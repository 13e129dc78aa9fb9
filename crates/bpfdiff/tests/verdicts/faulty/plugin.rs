//! The faulty runtime as a bpf_conformance plugin.
//!
//! The test executable is the plugin when it is started through a link named `NAME.plugin`, and
//! reads its faults from `NAME.json`. A separate binary target would be installed by
//! `cargo install`, and an example is not built by `cargo test --test`.

use super::{Condition, Failure, Fault, LoadedProgram};
use bpfdiff::{Case, Code, Dialect};
use nix::sys::signal::raise;
use std::{
    env,
    fs::{self, File},
    io::{self, Seek, Write},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process, thread,
    time::Duration,
};

const LINK_EXTENSION: &str = "plugin";
const FAULTS_EXTENSION: &str = "json";
/// The file with this extension has one byte for each run.
const RUNS_EXTENSION: &str = "runs";
/// The file with this extension has the id of each process that has hung.
const HANGS_EXTENSION: &str = "hangs";
/// A hung process that nothing kills exits after this time.
const HANG_DURATION: Duration = Duration::from_secs(120);

/// Runs before `main`, so that the test harness neither parses the arguments nor writes to stdout.
#[expect(unsafe_code, reason = "registers a constructor")]
#[unsafe(link_section = ".init_array")]
#[used]
static CONSTRUCTOR: extern "C" fn() = run_if_started_as_plugin;

/// Creates the plugin `NAME.plugin` in `directory`, or replaces its faults.
pub fn install_plugin(directory: &Path, name: &str, faults: &[Fault]) {
    let link = directory.join(name).with_extension(LINK_EXTENSION);
    fs::write(link.with_extension(FAULTS_EXTENSION), serde_json::to_vec(faults).unwrap()).unwrap();
    if !link.exists() {
        symlink(env::current_exe().unwrap(), link).unwrap();
    }
}

/// Returns the ids of the processes of plugin `name` that have hung.
pub fn read_hung_process_ids(directory: &Path, name: &str) -> Vec<String> {
    let path = directory.join(name).with_extension(HANGS_EXTENSION);
    fs::read_to_string(path).unwrap_or_default().lines().map(String::from).collect()
}

extern "C" fn run_if_started_as_plugin() {
    let link = PathBuf::from(env::args_os().next().unwrap_or_default());
    if link.extension().is_none_or(|extension| extension != LINK_EXTENSION) {
        return;
    }
    match run_plugin(&link) {
        Ok(result) => {
            println!("{result:x}");
            process::exit(0);
        }
        Err(Failure::Error(message)) => eprintln!("{message}"),
        Err(Failure::Signal(signal)) => raise(signal).unwrap(),
        Err(Failure::Hang) => {
            append_text(&link.with_extension(HANGS_EXTENSION), &format!("{}\n", process::id()));
            thread::sleep(HANG_DURATION);
        }
    }
    process::exit(1);
}

fn run_plugin(link: &Path) -> Result<u64, Failure> {
    let json = fs::read(link.with_extension(FAULTS_EXTENSION)).unwrap();
    let faults: Vec<Fault> = serde_json::from_slice(&json).unwrap();
    let mut conditions = faults.iter().flat_map(|fault| &fault.conditions);
    let counts_runs = conditions.any(|condition| matches!(condition, Condition::MinRunNumber(_)));
    let run_number =
        if counts_runs { append_text(&link.with_extension(RUNS_EXTENSION), ".") } else { 0 };

    let bytes = decode_hex(&io::read_to_string(io::stdin()).unwrap());
    let code = Code::decode(&bytes, Dialect::Rfc9669)
        .map_err(|error| Failure::Error(format!("invalid bytecode: {error}")))?;
    let memory = decode_hex(&env::args().nth(1).unwrap_or_default());
    let case = Case { memory, ..Case::new(code) };
    let program = LoadedProgram::load(&case, &faults, run_number).map_err(Failure::Error)?;
    let mut stderr = String::new();
    let result = program.run(&mut stderr);
    eprint!("{stderr}");
    result
}

/// Appends `text` to the file at `path`, and returns the file's new size.
fn append_text(path: &Path, text: &str) -> u64 {
    let mut file = File::options().create(true).append(true).open(path).unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file.stream_position().unwrap()
}

fn decode_hex(text: &str) -> Vec<u8> {
    text.split_ascii_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}
