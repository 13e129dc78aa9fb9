//! The handlers for fatal signals, and the watchdog timer that counts a thread's CPU time.

use cee_scape::{SigJmpBuf, siglongjmp};
use nix::{
    libc,
    sys::{
        signal::{
            SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, raise, sigaction,
        },
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
    unistd::gettid,
};
use std::{
    cell::{Cell, RefCell},
    ffi::{c_int, c_void},
    fs, mem,
    ops::Range,
    ptr,
    sync::OnceLock,
    time::Duration,
};

const FATAL_SIGNALS: [Signal; 6] = [
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
    Signal::SIGTRAP,
    Signal::SIGABRT,
];
/// The signal of the watchdog timer. libFuzzer uses `SIGALRM`.
pub(crate) const WATCHDOG_SIGNAL: Signal = Signal::SIGVTALRM;
/// The watchdog's period in CPU time, so that a loaded machine causes no false timeout.
const TICK_INTERVAL: Duration = Duration::from_millis(10);
const SIGNAL_STACK_BYTES: usize = 256 << 10;

/// The actions that `FATAL_SIGNALS` had before ours, in the same order.
static PREVIOUS_ACTIONS: OnceLock<[SigAction; FATAL_SIGNALS.len()]> = OnceLock::new();
static LIBC_CODE: OnceLock<Range<usize>> = OnceLock::new();

thread_local! {
    /// The target of the handlers' jump, or null if no guarded call is active.
    static JUMP_BUFFER: Cell<SigJmpBuf> = const { Cell::new(ptr::null()) };
    static REMAINING_TICKS: Cell<u64> = const { Cell::new(0) };
    static WATCHDOG_TIMER: RefCell<Option<Timer>> = const { RefCell::new(None) };
}

/// Makes the watchdog fire after `timeout` of this thread's CPU time. The first call installs the
/// handlers, and so runs after libFuzzer has installed its own.
pub(super) fn arm_watchdog(timeout: Duration) {
    WATCHDOG_TIMER.with_borrow_mut(|timer| {
        timer.get_or_insert_with(initialize_thread);
    });
    REMAINING_TICKS.set((timeout.as_millis() / TICK_INTERVAL.as_millis()) as u64 + 1);
}

/// Makes a fatal signal or the watchdog jump to `jump_buffer`.
///
/// # Safety
///
/// `jump_buffer` must stay valid until the jump or until [`unset_jump_buffer`].
pub(super) unsafe fn set_jump_buffer(jump_buffer: SigJmpBuf) {
    JUMP_BUFFER.set(jump_buffer);
}

pub(super) fn unset_jump_buffer() {
    JUMP_BUFFER.set(ptr::null());
}

/// Discards the jump buffer and the timer in a forked child, where both belong to the parent.
pub(crate) fn reset_after_fork() {
    unset_jump_buffer();
    mem::forget(WATCHDOG_TIMER.take());
}

fn initialize_thread() -> Timer {
    PREVIOUS_ACTIONS.get_or_init(|| {
        LIBC_CODE.get_or_init(find_libc_code);
        install_handler(WATCHDOG_SIGNAL, SigHandler::SigAction(handle_tick));
        FATAL_SIGNALS
            .map(|signal| install_handler(signal, SigHandler::Handler(handle_fatal_signal)))
    });
    ensure_signal_stack();
    let notification = SigevNotify::SigevThreadId {
        signal: WATCHDOG_SIGNAL,
        thread_id: gettid().as_raw(),
        si_value: 0,
    };
    let mut timer = Timer::new(ClockId::CLOCK_THREAD_CPUTIME_ID, SigEvent::new(notification))
        .expect("the process is below its limit of timers");
    timer
        .set(Expiration::Interval(TICK_INTERVAL.into()), TimerSetTimeFlags::empty())
        .expect("TICK_INTERVAL is a valid interval");
    timer
}

/// Returns the previous action of `signal`.
fn install_handler(signal: Signal, handler: SigHandler) -> SigAction {
    // With SA_NODEFER the signal mask is unchanged in the handler, so the jump need not restore it.
    let flags = SaFlags::SA_ONSTACK | SaFlags::SA_NODEFER | SaFlags::SA_RESTART;
    let action = SigAction::new(handler, flags, SigSet::empty());
    // SAFETY: the handlers access only thread-local cells and call async-signal-safe functions.
    unsafe { sigaction(signal, &action) }.expect("the signal can be caught")
}

/// Installs an alternate signal stack, because JIT code can fault with an invalid stack pointer.
fn ensure_signal_stack() {
    let mut current = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: `current` is a valid structure to write to.
    unsafe { libc::sigaltstack(ptr::null(), &mut current) };
    if current.ss_flags & libc::SS_DISABLE == 0 {
        return;
    }
    let memory = vec![0_u8; SIGNAL_STACK_BYTES].leak();
    let stack =
        libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.len() };
    // SAFETY: `stack` describes memory that is never freed.
    unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
}

/// Returns the address range of the mapping that contains the C library's code.
fn find_libc_code() -> Range<usize> {
    let libc_address = libc::getpid as *const () as usize;
    let mappings = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let parse_range = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let mut ranges = mappings.lines().filter_map(parse_range);
    ranges.find(|range| range.contains(&libc_address)).unwrap_or(0..0)
}

/// Jumps out of the active guarded call with `signal_number`. Returns if there is none.
fn jump_if_guarded(signal_number: c_int) {
    let jump_buffer = JUMP_BUFFER.replace(ptr::null());
    if !jump_buffer.is_null() {
        // SAFETY: `set_jump_buffer` requires a live buffer, and the caller of `catch_crash` accepts
        // that the frames in between are abandoned.
        unsafe { siglongjmp(jump_buffer, signal_number) }
    }
}

extern "C" fn handle_tick(signal_number: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    if let Some(remaining) = REMAINING_TICKS.get().checked_sub(1) {
        REMAINING_TICKS.set(remaining);
        return;
    }
    // SAFETY: the kernel passes a `ucontext_t` to a handler that is installed with SA_SIGINFO.
    let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    let program_counter = registers.gregs[libc::REG_RIP as usize] as usize;
    #[cfg(target_arch = "aarch64")]
    let program_counter = registers.pc as usize;
    // Jumping out of `malloc` would corrupt the heap, so a tick inside libc defers to the next.
    if !LIBC_CODE.get().is_some_and(|code| code.contains(&program_counter)) {
        jump_if_guarded(signal_number);
    }
}

extern "C" fn handle_fatal_signal(signal_number: c_int) {
    jump_if_guarded(signal_number);
    // No guarded call is active, so the signal goes to the previous handler.
    let Some(previous_actions) = PREVIOUS_ACTIONS.get() else { return };
    for (signal, action) in FATAL_SIGNALS.into_iter().zip(previous_actions) {
        if signal as c_int != signal_number {
            continue;
        }
        // SAFETY: `action` was installed for this signal before.
        let _ = unsafe { sigaction(signal, action) };
        // The other signals recur when the faulting instruction is retried.
        if matches!(signal, Signal::SIGABRT | Signal::SIGTRAP) {
            let _ = raise(signal);
        }
    }
}
