//! The declarations of `rte_bpf.h` and `rte_version.h`.

use super::symbols::Library;
use crate::host_functions::HostFunction;
use std::ffi::{c_char, c_int, c_void};

/// `RTE_BPF_ARG_RAW`.
pub(super) const ARGUMENT_KIND_SCALAR: c_int = 1;
/// `RTE_BPF_ARG_PTR`.
pub(super) const ARGUMENT_KIND_POINTER: c_int = 0x10;
/// `RTE_BPF_XTYPE_FUNC`.
pub(super) const SYMBOL_KIND_FUNCTION: c_int = 0;

/// `struct rte_bpf *`.
pub(super) type ProgramHandle = *mut c_void;

/// `struct rte_bpf_arg`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Argument {
    pub(super) kind: c_int,
    pub(super) size: usize,
    pub(super) buffer_size: usize,
}

/// `struct rte_bpf_xsym`, with the function member of its union.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Symbol {
    pub(super) name: *const c_char,
    pub(super) kind: c_int,
    pub(super) function: HostFunction,
    pub(super) arity: u32,
    pub(super) arguments: [Argument; 5],
    pub(super) result: Argument,
}

/// `struct rte_bpf_prm`.
#[repr(C)]
pub(super) struct LoadParameters {
    pub(super) slots: *const u8,
    pub(super) slot_count: u32,
    pub(super) symbols: *const Symbol,
    pub(super) symbol_count: u32,
    pub(super) context: Argument,
}

/// `struct rte_bpf_jit`.
#[derive(Default)]
#[repr(C)]
pub(super) struct JitCode {
    pub(super) function: Option<unsafe extern "C" fn(*mut u8) -> u64>,
    size: usize,
}

/// The library's functions.
#[derive(Clone, Copy)]
pub(super) struct Functions {
    pub(super) load: unsafe extern "C" fn(*const LoadParameters) -> ProgramHandle,
    pub(super) destroy: unsafe extern "C" fn(ProgramHandle),
    pub(super) exec: unsafe extern "C" fn(ProgramHandle, *mut u8) -> u64,
    pub(super) get_jit: unsafe extern "C" fn(ProgramHandle, *mut JitCode) -> c_int,
    pub(super) get_version: unsafe extern "C" fn() -> *const c_char,
}

impl Functions {
    pub(super) fn from_library(library: Library) -> anyhow::Result<Self> {
        // SAFETY: the type of each field matches the function's declaration in DPDK's headers.
        unsafe {
            Ok(Self {
                load: library.get_function("rte_bpf_load")?,
                destroy: library.get_function("rte_bpf_destroy")?,
                exec: library.get_function("rte_bpf_exec")?,
                get_jit: library.get_function("rte_bpf_get_jit")?,
                get_version: library.get_function("rte_version")?,
            })
        }
    }
}
