//! CPU time and termination of the current process.

use bpfdiff_isa::escape_controls;
use nix::{
    libc,
    sys::{
        resource::{UsageWho, getrusage},
        time::TimeValLike,
    },
    time::ClockId,
};
use std::{fmt::Display, time::Duration};

/// Prints `error` and exits with status 2. Use it for a failure that neither the runtime nor the
/// program caused, such as a plugin that can no longer be started.
pub fn exit_with_error(error: &dyn Display) -> ! {
    eprintln!("error: {}", escape_controls(&format!("{error:#}")));
    exit_immediately(2)
}

/// Exits without running `atexit` handlers, in which libFuzzer would report a crash.
#[allow(unsafe_code, reason = "calls _exit")]
pub fn exit_immediately(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Returns the CPU time that the calling thread has used.
pub fn get_thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has a thread CPU clock").into()
}

/// Returns the user and system time of this process and of the children that it has reaped.
pub fn get_process_cpu_seconds() -> f64 {
    (get_cpu_time(UsageWho::RUSAGE_SELF) + get_cpu_time(UsageWho::RUSAGE_CHILDREN)).as_secs_f64()
}

/// Returns the user and system time that `getrusage` reports for `who`.
pub(crate) fn get_cpu_time(who: UsageWho) -> Duration {
    let usage = getrusage(who).expect("`who` is a valid argument");
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}
