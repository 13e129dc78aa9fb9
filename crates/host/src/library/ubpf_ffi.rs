//! The declarations of `ubpf.h`.

use super::symbols::Library;
use crate::host_functions::HostFunction;
use std::ffi::{c_char, c_int, c_uint, c_void};

/// `struct ubpf_vm *`.
pub(super) type VmHandle = *mut c_void;
/// `ubpf_jit_fn`.
pub(super) type JitFunction = unsafe extern "C" fn(*mut u8, usize) -> u64;
/// `ubpf_jit_ex_fn`.
pub(super) type ExtendedJitFunction = unsafe extern "C" fn(*mut u8, usize, *mut u8, usize) -> u64;
type Toggle = unsafe extern "C" fn(VmHandle, bool) -> bool;
type Dispatcher = extern "C" fn(u64, u64, u64, u64, u64, c_uint, *mut c_void) -> u64;
type HelperValidator = extern "C" fn(c_uint, VmHandle) -> bool;
type FrameSizeCallback = extern "C" fn(VmHandle, u16, *mut c_void) -> c_int;

/// The library's functions. Older builds do not export the optional ones.
#[derive(Clone, Copy)]
pub(super) struct Functions {
    pub(super) create: unsafe extern "C" fn() -> VmHandle,
    pub(super) destroy: unsafe extern "C" fn(VmHandle),
    pub(super) register:
        unsafe extern "C" fn(VmHandle, c_uint, *const c_char, HostFunction) -> c_int,
    pub(super) load: unsafe extern "C" fn(VmHandle, *const u8, u32, *mut *mut c_char) -> c_int,
    pub(super) exec: unsafe extern "C" fn(VmHandle, *mut u8, usize, *mut u64) -> c_int,
    pub(super) compile: unsafe extern "C" fn(VmHandle, *mut *mut c_char) -> Option<JitFunction>,
    pub(super) set_dispatcher:
        Option<unsafe extern "C" fn(VmHandle, Dispatcher, HelperValidator) -> c_int>,
    pub(super) set_frame_size:
        Option<unsafe extern "C" fn(VmHandle, FrameSizeCallback, *mut c_void) -> c_int>,
    pub(super) set_code_size: Option<unsafe extern "C" fn(VmHandle, usize) -> c_int>,
    pub(super) compile_extended: Option<
        unsafe extern "C" fn(VmHandle, *mut *mut c_char, c_int) -> Option<ExtendedJitFunction>,
    >,
    pub(super) set_instruction_limit:
        Option<unsafe extern "C" fn(VmHandle, u32, *mut u32) -> c_int>,
    /// Each option that is `on` or `off`, with the function that sets it.
    pub(super) toggles: [(&'static str, Option<Toggle>); 3],
}

impl Functions {
    pub(super) fn from_library(library: Library) -> anyhow::Result<Self> {
        // SAFETY: the type of each field matches the function's declaration in `ubpf.h`.
        unsafe {
            Ok(Self {
                create: library.get_function("ubpf_create")?,
                destroy: library.get_function("ubpf_destroy")?,
                register: library.get_function("ubpf_register")?,
                load: library.get_function("ubpf_load")?,
                exec: library.get_function("ubpf_exec")?,
                compile: library.get_function("ubpf_compile")?,
                set_dispatcher: library.get_function("ubpf_register_external_dispatcher").ok(),
                set_frame_size: library.get_function("ubpf_register_stack_usage_calculator").ok(),
                set_code_size: library.get_function("ubpf_set_jit_code_size").ok(),
                compile_extended: library.get_function("ubpf_compile_ex").ok(),
                set_instruction_limit: library.get_function("ubpf_set_instruction_limit").ok(),
                toggles: [
                    ("constant-blinding", "ubpf_toggle_constant_blinding"),
                    ("bounds-check", "ubpf_toggle_bounds_check"),
                    ("undefined-behavior-check", "ubpf_toggle_undefined_behavior_check"),
                ]
                .map(|(option, symbol)| (option, library.get_function(symbol).ok())),
            })
        }
    }
}
