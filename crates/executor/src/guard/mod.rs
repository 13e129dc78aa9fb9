//! Converts a panic, a fatal signal or a timeout on the current thread into an [`Outcome`].
#![allow(unsafe_code, reason = "jumps out of signal handlers")]

mod panic_hook;
mod signals;

pub(crate) use signals::{WATCHDOG_SIGNAL, reset_after_fork};

use crate::{Crash, Outcome};
use cee_scape::call_with_sigsetjmp;
use nix::sys::signal::Signal;
use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    thread,
    time::Duration,
};

thread_local! {
    static RECOVERED_CRASH_COUNT: Cell<u64> = const { Cell::new(0) };
}

/// Calls `function`, and converts a panic into [`Outcome::Crashed`] without printing it. Signals
/// keep their normal effect.
pub fn catch_panic<T>(function: impl FnOnce() -> T) -> Result<T, Outcome<'static>> {
    panic_hook::start_capture();
    let result = panic::catch_unwind(AssertUnwindSafe(function));
    let message = panic_hook::stop_capture();
    result.map_err(|payload| match payload.downcast::<Outcome<'static>>() {
        Ok(outcome) => *outcome,
        Err(_) => Outcome::Crashed(Crash::Panic(message.unwrap_or_else(|| "no message".into()))),
    })
}

/// Calls `function`, and converts a panic, a fatal signal, or using 25% more CPU time than
/// `timeout` into an [`Outcome`]. The margin lets an adapter that polls the clock return first.
///
/// # Safety
///
/// After a signal or a timeout, the handler leaves `function` with `siglongjmp`, and
/// [`get_recovered_crash_count`] increases. No destructor runs in the frames between, and the
/// interrupted code may hold a lock or may have overwritten any memory. In that case the caller
/// must neither use nor drop a value that `function` could modify, and should end the process
/// once the crash is reported. Calls must not be nested.
pub unsafe fn catch_crash<T>(
    timeout: Duration,
    function: impl FnOnce() -> T,
) -> Result<T, Outcome<'static>> {
    signals::arm_watchdog(timeout + timeout / 4);
    let mut result = None;
    let signal_number = call_with_sigsetjmp(false, |jump_buffer| {
        // SAFETY: `jump_buffer` stays valid until this closure returns, and is unset before that.
        unsafe { signals::set_jump_buffer(jump_buffer) };
        let returned = catch_panic(function);
        signals::unset_jump_buffer();
        result = Some(returned);
        0
    });
    if let Some(result) = result {
        return result;
    }
    RECOVERED_CRASH_COUNT.set(RECOVERED_CRASH_COUNT.get() + 1);
    Err(classify_signal(signal_number, panic_hook::stop_capture()))
}

/// Returns how many calls of [`catch_crash`] on this thread ended in a signal or a timeout. If it
/// is nonzero, the memory of the process may be corrupt.
pub fn get_recovered_crash_count() -> u64 {
    RECOVERED_CRASH_COUNT.get()
}

fn classify_signal(number: i32, panic_message: Option<String>) -> Outcome<'static> {
    if number == WATCHDOG_SIGNAL as i32 {
        return Outcome::TIMED_OUT;
    }
    // A panic that cannot unwind through JIT code aborts. Any other message belongs to a panic
    // that the runtime caught itself.
    let is_aborted_panic = number == Signal::SIGABRT as i32 && thread::panicking();
    match panic_message {
        Some(message) if is_aborted_panic => Outcome::Crashed(Crash::Panic(message)),
        other => {
            // Freeing the message would use a heap that may be corrupt.
            std::mem::forget(other);
            Outcome::Crashed(Crash::Signal(number))
        }
    }
}
