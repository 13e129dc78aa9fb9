//! Host implementations of the model's helpers, which record each call.
#![allow(unsafe_code, reason = "reads the stack pointer and clobbers registers in assembly")]

use crate::helpers::{Helper, HelperCall};
use std::cell::Cell;

/// The signature of a helper, whose arguments are r1 to r5.
pub type HostFunction = extern "C" fn(u64, u64, u64, u64, u64) -> u64;

/// Bounds the memory that an engine can consume by calling helpers in an infinite loop.
const MAX_RECORDED_CALLS: usize = 1 << 22;

thread_local! {
    // rbpf passes no context to a helper, so this cannot be a field of the adapter.
    // A `RefCell` would stay borrowed if the watchdog interrupted a helper.
    static RECORDED_CALLS: Cell<Vec<HelperCall>> = const { Cell::new(Vec::new()) };
}

/// Calls `function`, and replaces the contents of `calls` with the helper calls that it made.
pub fn record_calls<T>(calls: &mut Vec<HelperCall>, function: impl FnOnce() -> T) -> T {
    calls.clear();
    RECORDED_CALLS.set(std::mem::take(calls));
    let result = function();
    *calls = RECORDED_CALLS.take();
    result
}

/// Returns the function to register with an engine for `helper`.
pub fn get_host_function(helper: Helper) -> HostFunction {
    match helper {
        Helper::Identity => enter_helper::<{ Helper::Identity.id() }>,
        Helper::Mix => enter_helper::<{ Helper::Mix.id() }>,
        Helper::StackAlignment => enter_helper::<{ Helper::StackAlignment.id() }>,
        Helper::Fail => enter_helper::<{ Helper::Fail.id() }>,
    }
}

/// Records a call of helper `ID` and returns its result. `misalignment` is the caller's stack
/// pointer modulo 16.
extern "C" fn call_helper<const ID: u32>(
    r1: u64,
    r2: u64,
    r3: u64,
    r4: u64,
    r5: u64,
    misalignment: u64,
) -> u64 {
    let helper = Helper::from_id(ID.into()).expect("`ID` is the id of a helper");
    let call = HelperCall::new(helper, [r1, r2, r3, r4, r5]);
    let mut recorded = RECORDED_CALLS.take();
    if recorded.len() < MAX_RECORDED_CALLS {
        recorded.push(call);
    }
    RECORDED_CALLS.set(recorded);
    if helper == Helper::StackAlignment { misalignment } else { call.result() }
}

/// The trampoline to [`call_helper`]. It measures the stack's misalignment and realigns the stack,
/// so that a misaligned caller gets a wrong result instead of a crash. Before it returns, it
/// clobbers every caller-saved register except rax.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
extern "C" fn enter_helper<const ID: u32>(_: u64, _: u64, _: u64, _: u64, _: u64) -> u64 {
    std::arch::naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "mov r9d, ebp",
        "and r9d, 15",
        "and rsp, -16",
        "call {call_helper}",
        // The address is non-canonical, so dereferencing a clobbered register faults immediately.
        "movabs rcx, 0x5bad5bad5bad5bad",
        "mov rdx, rcx",
        "mov rsi, rcx",
        "mov rdi, rcx",
        "mov r8, rcx",
        "mov r9, rcx",
        "mov r10, rcx",
        "mov r11, rcx",
        "leave",
        "ret",
        call_helper = sym call_helper::<ID>,
    )
}

/// Calls [`call_helper`] directly. The calling convention is checked only on x86-64.
#[cfg(not(target_arch = "x86_64"))]
extern "C" fn enter_helper<const ID: u32>(r1: u64, r2: u64, r3: u64, r4: u64, r5: u64) -> u64 {
    call_helper::<ID>(r1, r2, r3, r4, r5, 0)
}
