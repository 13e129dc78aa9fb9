//! Executes requests in a forked copy of the process, which is replaced after each crash.
#![allow(unsafe_code, reason = "forks, and passes descriptors between processes")]

mod child;
mod mappings;
mod protocol;
mod server;

use crate::{
    Crash, Outcome, Request, Runtime, TimedStream, Timeout, exit_with_error, guard::WATCHDOG_SIGNAL,
};
use bpfdiff_guest::{receive, send};
use bpfdiff_testcase::Case;
use nix::sys::signal::Signal;
use protocol::{OwnedOutcome, Response};
use server::Server;
use std::{
    io::{self, BufReader},
    time::Duration,
};

/// The client of a fork server. It starts the server and each child on demand.
#[derive(Default)]
pub(crate) struct ForkServer {
    server: Option<Server>,
    /// The connection to the current child.
    connection: Option<BufReader<TimedStream>>,
    /// The current child has loaded a malformed program, which may have corrupted its memory.
    is_child_suspect: bool,
    cpu_time: Duration,
    /// The buffers that the last returned outcome borrows.
    last_outcome: Option<OwnedOutcome>,
    stack_buffer: Vec<u8>,
}

impl ForkServer {
    /// Returns the CPU time of all requests that received a response.
    pub(crate) fn cpu_time(&self) -> Duration {
        self.cpu_time
    }

    /// Returns what the runtime printed during the last request.
    pub(crate) fn read_last_log(&self) -> Option<String> {
        self.server.as_ref()?.read_log().ok()
    }

    /// Starts the server with a copy of `runtime`, unless it is running.
    pub(crate) fn start(&mut self, runtime: &mut dyn Runtime) {
        if self.server.is_none() {
            self.server = Some(Server::start(runtime).unwrap_or_else(|error| fail(&error)));
        }
    }

    pub(crate) fn execute(
        &mut self,
        runtime: &mut dyn Runtime,
        case: &Case,
        request: Request,
    ) -> Outcome<'_> {
        self.start(runtime);
        let outcome = self.send_request(case, request).unwrap_or_else(|error| fail(&error));
        self.last_outcome.insert(outcome).as_outcome(&mut self.stack_buffer)
    }

    /// Fails only if the server fails. A failure of the child is an outcome.
    fn send_request(&mut self, case: &Case, request: Request) -> io::Result<OwnedOutcome> {
        let server = self.server.as_mut().expect("the caller has started the server");
        if self.is_child_suspect && !case.must_not_crash && self.connection.take().is_some() {
            server.reap_child()?;
        }
        self.is_child_suspect = case.must_not_crash;
        server.clear_log()?;
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => BufReader::new(TimedStream::new(server.spawn_child()?)?),
        };
        let stream = connection.get_mut();
        stream.timeout = Timeout::new(request.get_wall_timeout());
        let result = send(stream, &(case, request)).and_then(|()| receive(&mut connection));
        let response: Response = match result {
            Ok(response) => response,
            Err(error) => return Ok(classify_exit(server.reap_child()?, &error).into()),
        };
        self.cpu_time += response.cpu_time;
        if response.is_last {
            server.reap_child()?;
        } else {
            self.connection = Some(connection);
        }
        Ok(response.outcome)
    }
}

/// Returns the outcome for a child that `signal_number` ended, after its connection failed with `error`.
fn classify_exit(signal_number: Option<i32>, error: &io::Error) -> Outcome<'static> {
    let was_blocked = error.kind() == io::ErrorKind::TimedOut;
    match signal_number {
        Some(number) if number == WATCHDOG_SIGNAL as i32 => Outcome::TIMED_OUT,
        Some(number) if number == Signal::SIGKILL as i32 && was_blocked => Outcome::TIMED_OUT,
        Some(number) => Outcome::Crashed(Crash::Signal(number)),
        None => Outcome::Crashed(Crash::Panic("the runtime called exit".into())),
    }
}

fn fail(error: &io::Error) -> ! {
    exit_with_error(&format_args!("the fork server failed: {error}"))
}
