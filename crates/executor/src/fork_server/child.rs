//! The process that executes requests, until its runtime crashes.

use super::protocol::Response;
use crate::{
    Crash, Outcome, Request, Runtime, get_thread_cpu_time,
    guard::{WATCHDOG_SIGNAL, catch_crash, get_recovered_crash_count},
};
use bpfdiff_guest::{receive, send};
use bpfdiff_testcase::Case;
use nix::libc;
use std::{
    io::{self, BufReader},
    os::unix::net::UnixStream,
};

/// Serves the requests on `connection` until it closes or `runtime` is interrupted.
pub(super) fn serve_requests(runtime: &mut dyn Runtime, connection: &UnixStream) -> io::Result<()> {
    let initial_crash_count = get_recovered_crash_count();
    let mut reader = BufReader::new(connection);
    loop {
        let (case, request): (Case, Request) = receive(&mut reader)?;
        let start = get_thread_cpu_time();
        let (runtime, case) = (&mut *runtime, &case);
        // SAFETY: after a jump the process exits without using `runtime` again.
        let result =
            unsafe { catch_crash(request.timeout, move || runtime.execute(case, request)) };
        let cpu_time = get_thread_cpu_time().saturating_sub(start);
        let is_last = get_recovered_crash_count() != initial_crash_count;
        // Serializing allocates, and the heap may be corrupt or locked. The exit status needs no heap.
        match result {
            Err(Outcome::Crashed(Crash::Signal(number))) if is_last => terminate_with(number),
            Err(Outcome::TimedOut { .. }) if is_last => terminate_with(WATCHDOG_SIGNAL as i32),
            _ => {}
        }
        let outcome = result.unwrap_or_else(|failure| failure).into();
        send(connection, &Response { outcome, cpu_time, is_last })?;
        if is_last {
            return Ok(());
        }
    }
}

fn terminate_with(signal_number: i32) {
    // SAFETY: both functions are async-signal-safe, and the default action ends the process.
    unsafe {
        libc::signal(signal_number, libc::SIG_DFL);
        libc::raise(signal_number);
    }
}
