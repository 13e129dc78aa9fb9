//! Runs the `bpfdiff` command in temporary directories, and writes plugins for it.

use bpfdiff::{Finding, MAX_INPUT, Oracle, Verdict};
use bpfdiff_findings::Record;
use bpfdiff_fuzzer::generate_random_input;
use serde_json::Value;
use std::{
    collections::BTreeMap,
    env, fs, io,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

const BPFDIFF_PATH: &str = env!("CARGO_BIN_EXE_bpfdiff");
/// The path of the plugin that runs the reference model.
pub const MODEL_PLUGIN_PATH: &str = env!("CARGO_BIN_EXE_bpfdiff-plugin");
/// A script line that runs the model for the startup probes, whose memory is empty or starts with `bpf`.
pub const PASS_STARTUP_PROBES: &str = r#"case $1 in "" | "62 70 66"*) exec "$MODEL" "$@";; esac"#;
/// The only `BPFDIFF_*` variables that a command inherits from the test process.
const INHERITED_VARIABLES: [&str; 2] = ["BPFDIFF_CACHE", "BPFDIFF_GUEST"];
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

/// The result of a command that has exited.
pub struct Output {
    pub status: i32,
    /// The parsed stdout, or null if it is not JSON.
    pub json: Value,
    pub stderr: String,
}

impl Output {
    /// Returns `field` of each element of the array at `key`.
    #[track_caller]
    pub fn collect_field(&self, key: &str, field: &str) -> Vec<Value> {
        let Some(elements) = self.json[key].as_array() else {
            panic!("no array `{key}` in {}; stderr:\n{}", self.json, self.stderr)
        };
        elements.iter().map(|element| element[field].clone()).collect()
    }

    /// Returns the statistic `field` of `runtime_name` from a campaign's summary.
    #[track_caller]
    pub fn get_runtime_count(&self, runtime_name: &str, field: &str) -> u64 {
        let Some(count) = self.json["runtimes"][runtime_name][field].as_u64() else {
            panic!("no `{field}` for {runtime_name} in {}; stderr:\n{}", self.json, self.stderr)
        };
        count
    }

    #[track_caller]
    pub fn assert_status(&self, expected: i32) {
        assert_eq!(self.status, expected, "stdout: {}\nstderr: {:.2000}", self.json, self.stderr);
    }

    /// Asserts that the exit status is 2, and that stderr contains `expected_phrase`.
    #[track_caller]
    pub fn assert_error(&self, expected_phrase: &str) {
        assert_contains(&self.stderr, expected_phrase);
        self.assert_status(2);
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected_phrase: &str) {
    assert!(text.contains(expected_phrase), "expected {expected_phrase:?} in:\n{text:.2000}");
}

/// Builds `bpfdiff ARGUMENTS --json` with `directory` as its working directory. `arguments` is
/// split like a shell command.
pub fn build_command(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(BPFDIFF_PATH);
    command.current_dir(directory).args(shlex::split(arguments).unwrap()).arg("--json");
    remove_option_variables(&mut command);
    command
}

/// Runs the command that [`build_command`] returns.
pub fn run_bpfdiff(directory: &Path, arguments: &str) -> Output {
    capture_output(&mut build_command(directory, arguments))
}

/// Runs `bpfdiff ARGUMENTS` in `directory`, after `limit_commands` in the same shell.
pub fn run_bpfdiff_with_limits(directory: &Path, limit_commands: &str, arguments: &str) -> Output {
    let script = format!("{limit_commands}; exec \"$0\" {arguments}");
    let mut command = Command::new("sh");
    command.current_dir(directory).args(["-c", &script, BPFDIFF_PATH]);
    remove_option_variables(&mut command);
    capture_output(&mut command)
}

fn remove_option_variables(command: &mut Command) {
    for (name, _) in env::vars() {
        if name.starts_with("BPFDIFF_") && !INHERITED_VARIABLES.contains(&name.as_str()) {
            command.env_remove(name);
        }
    }
}

pub fn capture_output(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let Some(status) = output.status.code() else {
        panic!("{command:?} ended with {}; stderr:\n{stderr}", output.status)
    };
    let json = serde_json::from_slice(&output.stdout).unwrap_or(Value::Null);
    Output { status, json, stderr }
}

/// Writes the executable shell script `name`. In `body`, `$MODEL` is [`MODEL_PLUGIN_PATH`].
pub fn write_plugin(directory: &Path, name: &str, body: &str) {
    let path = directory.join(name);
    fs::write(&path, format!("#!/bin/sh\nMODEL='{MODEL_PLUGIN_PATH}'\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Returns the body of a plugin that runs the model on modified bytecode. Each replacement is a
/// pair of hexadecimal prefixes of a slot, usually two opcodes: the original and its substitute.
pub fn format_miscompiling_plugin(replacements: &[(&str, &str)]) -> String {
    let sed_script: String = replacements
        .iter()
        .map(|(original, substitute)| format!("s/^{original}/{substitute}/;"))
        .collect();
    // A slot is 24 characters of the plugin's input.
    format!("fold -w 24 | sed '{sed_script}' | \"$MODEL\" \"$@\"")
}

/// Returns the text of each finding's program in `output_directory`, by id.
///
/// # Panics
///
/// If a finding is incomplete or malformed.
pub fn load_stored_programs(output_directory: &Path) -> BTreeMap<String, String> {
    let records = match Record::load_all(output_directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        result => result.unwrap(),
    };
    let mut programs = BTreeMap::new();
    for record in records {
        let record = record.unwrap();
        programs.insert(record.id(), fs::read_to_string(record.get_program_path()).unwrap());
    }
    programs
}

/// Checks up to `program_count` random inputs, and returns the finding of the first that diverges.
pub fn find_divergence(oracle: &mut Oracle, program_count: u64) -> Option<Finding> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut input = [0; MAX_INPUT];
    for _ in 0..program_count {
        let len = generate_random_input(&mut rng, &mut input);
        if let Verdict::Diverge(finding) = oracle.check_input(&input[..len], &mut ()) {
            return Some(*finding);
        }
    }
    None
}

/// Polls `condition` until it is true.
///
/// # Panics
///
/// With `description`, after [`WAIT_TIMEOUT`].
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < WAIT_TIMEOUT, "timed out waiting until {description}");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn kill_and_wait(child: &mut Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

/// Returns true if `process_id` exists and is not a zombie. In a container without an init
/// process, an orphan that has exited stays a zombie.
pub fn is_running(process_id: &str) -> bool {
    fs::read_to_string(format!("/proc/{process_id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
