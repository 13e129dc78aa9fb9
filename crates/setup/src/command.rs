//! Runs external commands, and displays their progress.

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use std::{
    io::{BufRead, BufReader, Read, Seek},
    process::{Command, Stdio},
    time::Duration,
};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

/// Runs `command` and returns its stdout. If it fails, the error contains its stderr.
pub fn capture_stdout(command: &mut Command) -> anyhow::Result<String> {
    let mut stdout = String::new();
    run_command(command, |line| stdout.extend([line, "\n"]))?;
    Ok(stdout)
}

/// Runs `command` and displays `description`, the elapsed time and the last line of its stdout. If
/// it fails, the error contains its stderr.
pub fn run_with_spinner(description: &str, command: &mut Command) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("{spinner} {prefix} {elapsed} {wide_msg}")?;
    let spinner = start_progress(description, ProgressBar::new_spinner().with_style(style));
    run_command(command, |line| spinner.set_message(line.replace(char::is_control, " ")))?;
    spinner.finish_with_message("");
    Ok(())
}

/// Runs the `apt-get` invocation `command`, and displays `description` beside its download
/// progress.
pub(crate) fn run_with_download_bar(
    description: &str,
    command: &mut Command,
) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent}%")?;
    let bar = start_progress(description, ProgressBar::new(100).with_style(style));
    run_command(command.arg("-oAPT::Status-Fd=1"), |line| {
        if let Some(percent) = parse_download_percent(line) {
            bar.set_position(percent as u64);
        }
    })?;
    bar.finish();
    Ok(())
}

/// Parses an APT status line of the form `dlstatus:ITEM:PERCENT:TEXT`.
fn parse_download_percent(line: &str) -> Option<f64> {
    line.strip_prefix("dlstatus:")?.split(':').nth(1)?.parse().ok()
}

/// Starts drawing `bar`. If stderr is not a terminal, it prints `description` once instead.
fn start_progress(description: &str, bar: ProgressBar) -> ProgressBar {
    if bar.is_hidden() {
        eprintln!("{description}");
    }
    bar.enable_steady_tick(REDRAW_INTERVAL);
    bar.with_prefix(description.to_owned())
}

/// Runs `command` to completion, and passes each line of its stdout to `on_line`.
fn run_command(command: &mut Command, mut on_line: impl FnMut(&str)) -> anyhow::Result<()> {
    let program = command.get_program().display().to_string();
    // A second pipe could fill up and block the child while this reads stdout.
    let mut stderr_file = tempfile::tempfile().context("cannot create a temporary file")?;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(stderr_file.try_clone()?);
    let mut child = command.spawn().with_context(|| format!("cannot start {program}"))?;
    let stdout = BufReader::new(child.stdout.take().expect("stdout is piped"));
    for line in stdout.split(b'\n').map_while(Result::ok) {
        on_line(&String::from_utf8_lossy(&line));
    }
    let status = child.wait()?;
    let mut stderr = Vec::new();
    stderr_file.rewind()?;
    stderr_file.read_to_end(&mut stderr)?;
    ensure!(
        status.success(),
        "{program} failed with {status}:\n{}",
        String::from_utf8_lossy(&stderr).trim_end()
    );
    Ok(())
}
