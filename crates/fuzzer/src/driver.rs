//! Runs libFuzzer inside an ordinary, uninstrumented program.
#![allow(unsafe_code, reason = "calls libFuzzer's C interface")]

use crate::{LIBFUZZER_FLAGS, mutate};
use std::{
    cell::{Cell, RefCell},
    ffi::{CString, c_char, c_int},
    num::NonZero,
    ops::ControlFlow,
    os::unix::ffi::OsStrExt,
    path::Path,
};

/// The flags that leave signals, timeouts and output to the embedding program.
const DRIVER_FLAGS: [&str; 7] = [
    "-verbosity=0",
    "-report_slow_units=1000000",
    "-handle_int=0",
    "-handle_term=0",
    "-handle_xfsz=0",
    "-reload=10",
    "-timeout=0",
];

/// Where libFuzzer took an input from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputOrigin {
    /// The corpus directory. Some process has already checked the input.
    Corpus,
    /// The mutator.
    Mutation,
}

type InputHandler = Box<dyn FnMut(&[u8], InputOrigin) -> ControlFlow<()>>;

thread_local! {
    static NEXT_ORIGIN: Cell<InputOrigin> = const { Cell::new(InputOrigin::Corpus) };
    static INPUT_HANDLER: RefCell<Option<InputHandler>> = const { RefCell::new(None) };
}

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        argc: *mut c_int,
        argv: *mut *mut *const c_char,
        callback: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
    fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int;
}

/// Defines the symbols that libFuzzer needs in a program that calls
/// [`run_libfuzzer`](crate::driver::run_libfuzzer).
#[macro_export]
macro_rules! link_driver {
    () => {
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| $crate::driver::dispatch_input(bytes));
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::driver::dispatch_mutation(data, size, max_size, seed)
        });
    };
}

/// Calls `handle_input` for each input until it breaks, and then exits with status 0. Several
/// processes can share `corpus_directory`. Without one, the corpus starts empty and stays in memory.
pub fn run_libfuzzer(
    seed: NonZero<u32>,
    corpus_directory: Option<&Path>,
    handle_input: impl FnMut(&[u8], InputOrigin) -> ControlFlow<()> + 'static,
) -> ! {
    INPUT_HANDLER.set(Some(Box::new(handle_input)));
    let mut arguments: Vec<Vec<u8>> = vec!["bpfdiff".into(), format!("-seed={seed}").into()];
    arguments.extend(DRIVER_FLAGS.into_iter().chain(LIBFUZZER_FLAGS).map(Vec::from));
    if let Some(directory) = corpus_directory.map(|path| path.as_os_str().as_bytes()) {
        arguments.push([b"-artifact_prefix=", directory, b"-"].concat());
        arguments.push(directory.into());
    }
    let to_c_string = |argument| CString::new(argument).expect("no argument contains a NUL byte");
    let arguments: Vec<_> = arguments.into_iter().map(to_c_string).collect();
    let mut pointers: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).collect();
    let mut argc = pointers.len() as c_int;
    let mut argv = pointers.as_mut_ptr();
    // SAFETY: `argv` holds `argc` C strings that outlive the call, and libFuzzer only reads them.
    let status = unsafe { LLVMFuzzerRunDriver(&mut argc, &mut argv, LLVMFuzzerTestOneInput) };
    unreachable!("libFuzzer returned status {status} although it has no run or time limit")
}

#[doc(hidden)]
pub fn dispatch_mutation(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    NEXT_ORIGIN.set(InputOrigin::Mutation);
    mutate(data, size, max_size, seed)
}

#[doc(hidden)]
pub fn dispatch_input(bytes: &[u8]) {
    let origin = NEXT_ORIGIN.replace(InputOrigin::Corpus);
    let flow = INPUT_HANDLER.with_borrow_mut(|handler| match handler {
        Some(handle_input) => handle_input(bytes, origin),
        None => ControlFlow::Break(()),
    });
    if flow.is_break() {
        // Dropping the handler reaps the runtimes' processes, which accounts for their CPU time.
        drop(INPUT_HANDLER.take());
        bpfdiff_executor::exit_immediately(0);
    }
}
