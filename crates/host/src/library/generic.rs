//! The adapter for a library that implements `include/bpfdiff.h`.

use super::{Engine, GENERIC_SYMBOL, symbols::Library};
use crate::{
    helpers::Helper,
    host_functions::{HostFunction, get_host_function},
    protocol::{Bytes, FAULT_NAMES, Reply, Request, Word},
};
use std::{
    ffi::{CStr, CString, c_char, c_int},
    ptr, slice,
};

const ERROR_BYTES: usize = 1024;

type RunFunction =
    unsafe extern "C" fn(*const u8, usize, *mut u8, usize, *mut u64, *mut u8, usize) -> c_int;

/// `struct bpfdiff_context`, followed by a private field.
#[repr(C)]
struct Context {
    engine: *const c_char,
    dialect: *const c_char,
    get_option: unsafe extern "C" fn(*const Self, *const c_char) -> *const c_char,
    get_helper: extern "C" fn(u32) -> Option<HostFunction>,
    budget: u64,
    frame_size: u32,
    max_frames: u32,
    has_frame_gaps: u32,
    fault: u32,
    slot: u64,
    steps: u64,
    stack: *const u8,
    options: Vec<(CString, CString)>,
}

pub(super) struct Generic {
    run: RunFunction,
    prepare: Option<unsafe extern "C" fn(*mut Context)>,
    engine_name: CString,
}

impl Generic {
    pub(super) fn new(library: Library, engine_name: &str) -> anyhow::Result<Self> {
        // SAFETY: the types match the declarations in `bpfdiff.h`.
        let (run, prepare) = unsafe {
            (library.get_function(GENERIC_SYMBOL)?, library.get_function("bpfdiff_prepare").ok())
        };
        Ok(Self { run, prepare, engine_name: CString::new(engine_name)? })
    }
}

impl Engine for Generic {
    fn execute(&mut self, request: &mut Request, memory: &mut [u8]) -> Reply {
        let convert = |text: &String| CString::new(&**text).unwrap_or_default();
        let dialect = convert(&request.dialect);
        let mut context = Context {
            engine: self.engine_name.as_ptr(),
            dialect: dialect.as_ptr(),
            get_option,
            get_helper,
            budget: request.budget.unwrap_or(u64::MAX),
            frame_size: request.frame_size,
            max_frames: request.max_frames,
            has_frame_gaps: request.frame_gaps.into(),
            fault: 0,
            slot: u64::MAX,
            steps: u64::MAX,
            stack: ptr::null(),
            options: request
                .options
                .iter()
                .map(|(name, value)| (convert(name), convert(value)))
                .collect(),
        };
        let code = &request.code.0;
        let mut result = 0;
        // The last byte stays zero, even if the library does not terminate its message.
        let mut error = [0; ERROR_BYTES + 1];
        // SAFETY: each pointer is valid for the size that is passed with it, until `run` returns.
        let status = unsafe {
            if let Some(prepare) = self.prepare {
                prepare(&raw mut context);
            }
            (self.run)(
                code.as_ptr(),
                code.len(),
                memory.as_mut_ptr(),
                memory.len(),
                &mut result,
                error.as_mut_ptr(),
                ERROR_BYTES,
            )
        };

        let stack_size = request.frame_size as usize * request.max_frames as usize;
        // SAFETY: the header requires a stack of this size.
        let stack = (!context.stack.is_null())
            .then(|| unsafe { slice::from_raw_parts(context.stack, stack_size) });
        let mut reply = Reply {
            slot: context.slot.try_into().ok(),
            steps: Some(context.steps).filter(|&steps| steps != u64::MAX),
            stack: stack.map(|bytes| Bytes(bytes.into())),
            ..Reply::default()
        };
        if let Some(index) = context.fault.checked_sub(1) {
            reply.fault = Some(
                FAULT_NAMES
                    .get(index as usize)
                    .map_or(context.fault.to_string(), |&name| name.into()),
            );
        } else if status == 0 {
            reply.result = Some(Word(result));
        } else {
            let message = CStr::from_bytes_until_nul(&error)
                .expect("the last byte is zero")
                .to_string_lossy();
            reply.error = Some(if message.is_empty() {
                format!("{GENERIC_SYMBOL} returned {status}")
            } else {
                message.into()
            });
        }
        reply
    }
}

unsafe extern "C" fn get_option(context: *const Context, name: *const c_char) -> *const c_char {
    // SAFETY: the library passes the context that it has received, and a C string.
    let (options, name) = unsafe { (&(*context).options, CStr::from_ptr(name)) };
    options.iter().find(|(key, _)| **key == *name).map_or(ptr::null(), |(_, value)| value.as_ptr())
}

extern "C" fn get_helper(id: u32) -> Option<HostFunction> {
    Helper::from_id(id.into()).map(get_host_function)
}
