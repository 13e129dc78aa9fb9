//! Captures DPDK's log, which is the only source of its verifier's error messages.

use super::symbols::Library;
use std::{
    cell::RefCell,
    ffi::{c_char, c_int, c_void},
    ptr, slice,
};

/// DPDK logs one line for each invalid instruction, and the parser uses only the first.
const MAX_LOG_BYTES: usize = 4096;

thread_local! {
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// `cookie_io_functions_t`. The callbacks other than `write` are null.
#[repr(C)]
struct CookieFunctions {
    read: *const c_void,
    write: unsafe extern "C" fn(*mut c_void, *const u8, usize) -> isize,
    seek: *const c_void,
    close: *const c_void,
}

unsafe extern "C" {
    fn fopencookie(
        cookie: *mut c_void,
        mode: *const c_char,
        functions: CookieFunctions,
    ) -> *mut c_void;
}

/// Appends to the calling thread's log, and discards whatever exceeds `MAX_LOG_BYTES`.
unsafe extern "C" fn append_to_log(_: *mut c_void, bytes: *const u8, len: usize) -> isize {
    // SAFETY: libc passes a buffer of `len` bytes.
    let bytes = unsafe { slice::from_raw_parts(bytes, len) };
    LOG.with_borrow_mut(|log| {
        let remaining_bytes = MAX_LOG_BYTES.saturating_sub(log.len());
        log.extend(bytes.iter().take(remaining_bytes));
    });
    len as isize
}

/// Redirects the log of `library` to a thread-local buffer. DPDK flushes the stream after each
/// message, so a message reaches the buffer of the thread that caused it.
pub(super) fn redirect_log(library: Library) -> anyhow::Result<()> {
    let functions = CookieFunctions {
        read: ptr::null(),
        write: append_to_log,
        seek: ptr::null(),
        close: ptr::null(),
    };
    // SAFETY: the type matches the declaration in `rte_log.h`, and the stream is never closed.
    unsafe {
        let set_log_stream: unsafe extern "C" fn(*mut c_void) -> c_int =
            library.get_function("rte_openlog_stream")?;
        set_log_stream(fopencookie(ptr::null_mut(), c"w".as_ptr(), functions));
    }
    Ok(())
}

pub(super) fn clear_log() {
    LOG.with_borrow_mut(Vec::clear);
}

/// Returns what DPDK has logged on this thread since [`clear_log`].
pub(super) fn read_log() -> String {
    LOG.with_borrow(|log| String::from_utf8_lossy(log).into_owned())
}
