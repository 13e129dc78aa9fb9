//! The campaign's handle to one worker process.

use super::protocol::{Message, Progress, WorkerConfig, receive_messages, send_message};
use anyhow::Context;
use bpfdiff_executor::subprocess::spawn_in_current_group;
use bpfdiff_triage::BugSignature;
use std::{
    env,
    fs::File,
    io::{BufReader, Read, Seek},
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::Sender,
    thread,
    time::Instant,
};

/// An input of the campaign's event loop.
pub(super) enum Event {
    /// A message from the worker of the job with this index.
    Message(usize, Message),
    /// The worker of the job with this index has closed its stdout.
    WorkerExited(usize),
    /// The campaign has received SIGINT or SIGTERM.
    Interrupted,
}

pub(super) struct WorkerProcess {
    child: Child,
    stderr: File,
    pub(super) progress: Progress,
    pub(super) last_message_at: Instant,
}

impl WorkerProcess {
    /// Starts a worker with `config`, and a thread that forwards its messages to `events`.
    pub(super) fn start(
        config: &WorkerConfig,
        job_index: usize,
        events: Sender<Event>,
    ) -> anyhow::Result<Self> {
        let stderr = tempfile::tempfile().context("cannot create a temporary file")?;
        let mut command = Command::new(env::current_exe()?);
        command
            .arg("worker")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone()?);
        let mut child = spawn_in_current_group(&mut command).context("cannot start a worker")?;
        let stdout = BufReader::new(child.stdout.take().expect("stdout is piped"));
        thread::spawn(move || {
            for message in receive_messages(stdout) {
                if events.send(Event::Message(job_index, message)).is_err() {
                    return;
                }
            }
            // The receiver is gone if the campaign has ended.
            let _ = events.send(Event::WorkerExited(job_index));
        });
        // If the worker has already died, `WorkerExited` reports it.
        let _ = send_message(child.stdin.as_mut().expect("stdin is piped"), config);
        Ok(Self { child, stderr, progress: Progress::default(), last_message_at: Instant::now() })
    }

    /// Sends the `signature` of a bug that another worker has found.
    pub(super) fn send_signature(&mut self, signature: &BugSignature) {
        if let Some(stdin) = &mut self.child.stdin {
            let _ = send_message(stdin, signature);
        }
    }

    /// Asks the worker to exit after its current program.
    pub(super) fn request_stop(&mut self) {
        self.child.stdin = None;
    }

    pub(super) fn get_process_id(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn kill(&mut self) {
        let _ = self.child.kill();
    }

    /// Waits for the worker to exit, and returns its status and its stderr.
    pub(super) fn wait(&mut self) -> anyhow::Result<(ExitStatus, String)> {
        let status = self.child.wait()?;
        let mut stderr = Vec::new();
        self.stderr.rewind()?;
        self.stderr.read_to_end(&mut stderr)?;
        Ok((status, String::from_utf8_lossy(&stderr).trim_end().into()))
    }
}
