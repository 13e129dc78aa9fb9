//! The adapter for uBPF's interpreter and JIT.
use super::{
    Engine,
    symbols::Library,
    ubpf_ffi::{Functions, VmHandle},
};
use crate::{
    helpers::Helper,
    host_functions::{HostFunction, get_host_function},
    protocol::{Reply, Request, Stage, Word},
};
use nix::libc;
use std::{
    cell::Cell,
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    mem, ptr,
};

/// The size of the JIT's output buffer for each slot. uBPF's default fits only short programs.
const JIT_BYTES_PER_SLOT: usize = 96;
/// The size of the JIT's output buffer for an empty program.
const JIT_BASE_BYTES: usize = 8192;
/// The dialect's stack frame size, which is twice uBPF's default.
const FRAME_BYTES: c_int = 512;

/// `ExtendedJitMode`, in which the caller provides the stack.
const EXTENDED_JIT_MODE: c_int = 0;
/// The size of that stack, which exceeds uBPF's deepest call chain.
const STACK_BYTES: usize = 64 * FRAME_BYTES as usize;
/// The first two bytes of a helper call.
const HELPER_CALL: [u8; 2] = [0x85, 0];

/// The signature with which uBPF calls a helper, although it declares one without the context.
type HelperWithContext = extern "C" fn(u64, u64, u64, u64, u64, *mut c_void) -> u64;

thread_local! {
    /// The address that uBPF has to pass to each helper: that of the input memory.
    static EXPECTED_CONTEXT: Cell<usize> = const { Cell::new(0) };
    static WRONG_CONTEXT_COUNT: Cell<u32> = const { Cell::new(0) };
}

pub(super) struct Ubpf {
    functions: Functions,
    is_jit: bool,
    stack: Vec<u8>,
}

/// Owns a uBPF virtual machine.
struct Vm {
    handle: VmHandle,
    destroy: unsafe extern "C" fn(VmHandle),
}

impl Drop for Vm {
    fn drop(&mut self) {
        // SAFETY: `handle` came from the same library as `destroy`, and is not used again.
        unsafe { (self.destroy)(self.handle) }
    }
}

impl Ubpf {
    pub(super) fn new(library: Library, is_jit: bool) -> anyhow::Result<Self> {
        Ok(Self {
            functions: Functions::from_library(library)?,
            is_jit,
            stack: vec![0; STACK_BYTES],
        })
    }

    /// Creates a virtual machine with the helpers and options that `request` needs.
    fn create_vm(&self, request: &Request) -> Vm {
        let functions = &self.functions;
        // SAFETY: `ubpf_create` has no preconditions.
        let handle = unsafe { (functions.create)() };
        assert!(!handle.is_null(), "ubpf_create returned null");

        // Only the id of `Helper::Identity` fits in uBPF's helper table.
        let identity_id = Helper::Identity.id();
        let (slots, _) = request.code.0.as_chunks::<8>();
        let needs_dispatcher = slots.iter().any(|slot| {
            slot.starts_with(&HELPER_CALL) && !slot.ends_with(&identity_id.to_le_bytes())
        });
        // SAFETY: `handle` is a live virtual machine, and the callbacks and the name are static.
        unsafe {
            if needs_dispatcher && let Some(set_dispatcher) = functions.set_dispatcher {
                set_dispatcher(handle, dispatch_helper, is_valid_helper);
            } else {
                // Helpers have received a context for as long as uBPF has had a dispatcher.
                let function = match functions.set_dispatcher {
                    Some(_) => mem::transmute::<HelperWithContext, HostFunction>(call_identity),
                    None => get_host_function(Helper::Identity),
                };
                (functions.register)(handle, identity_id, c"identity".as_ptr(), function);
            }
            if let Some(set_frame_size) = functions.set_frame_size {
                set_frame_size(handle, get_frame_size, ptr::null_mut());
            }
            if let Some(set_code_size) = functions.set_code_size {
                set_code_size(handle, slots.len() * JIT_BYTES_PER_SLOT + JIT_BASE_BYTES);
            }
            if let Some(set_limit) = functions.set_instruction_limit
                && let Some(Ok(limit)) =
                    request.options.get("instruction-limit").map(|text| text.parse())
            {
                set_limit(handle, limit, ptr::null_mut());
            }
            for (name, toggle) in functions.toggles {
                if let Some(toggle) = toggle
                    && let Some(value) = request.options.get(name)
                {
                    toggle(handle, value == "on");
                }
            }
        }
        Vm { handle, destroy: functions.destroy }
    }

    /// Loads `request` into `vm`, and takes it through its stage. Returns r0 if it has run.
    ///
    /// # Safety
    ///
    /// The program may access only `memory` and its stack, unless the engine checks that.
    unsafe fn load_and_run(
        &mut self,
        vm: &Vm,
        request: &Request,
        memory: &mut [u8],
    ) -> Result<Option<u64>, Box<Reply>> {
        let Self { functions, is_jit, stack } = self;
        let code = &request.code.0;
        let (memory, memory_size) = (memory.as_mut_ptr(), memory.len());
        let should_run = request.stage == Stage::Run;
        let is_extended = request.options.get("jit-mode").is_some_and(|mode| mode == "extended");
        let mut message = ptr::null_mut();
        // SAFETY: `vm.handle` is live and uBPF copies `code`. After a failed call, `message` is null or a
        // string that uBPF allocated with `malloc`.
        unsafe {
            if (functions.load)(vm.handle, code.as_ptr(), code.len() as u32, &mut message) < 0 {
                return Err(take_load_error(message));
            }
            if request.stage == Stage::Verify {
                return Ok(None);
            }
            if *is_jit
                && is_extended
                && let Some(compile) = functions.compile_extended
            {
                let function = compile(vm.handle, &mut message, EXTENDED_JIT_MODE)
                    .ok_or_else(|| take_load_error(message))?;
                return Ok(should_run
                    .then(|| function(memory, memory_size, stack.as_mut_ptr(), stack.len())));
            }
            if *is_jit {
                let function = (functions.compile)(vm.handle, &mut message)
                    .ok_or_else(|| take_load_error(message))?;
                return Ok(should_run.then(|| function(memory, memory_size)));
            }
            let mut result = 0;
            if should_run && (functions.exec)(vm.handle, memory, memory_size, &mut result) != 0 {
                return Err(Box::new(Reply {
                    run_error: Some("ubpf_exec failed".into()),
                    ..Reply::default()
                }));
            }
            Ok(should_run.then_some(result))
        }
    }
}

impl Engine for Ubpf {
    fn execute(&mut self, request: &mut Request, memory: &mut [u8]) -> Reply {
        let vm = self.create_vm(request);
        EXPECTED_CONTEXT.set(memory.as_ptr().addr());
        WRONG_CONTEXT_COUNT.set(0);
        // SAFETY: the model has checked the program's accesses. Any other is a bug in the engine, and
        // affects only this process.
        let result = unsafe { self.load_and_run(&vm, request, memory) };
        if WRONG_CONTEXT_COUNT.get() > 0
            && request.options.get("context-check").is_some_and(|value| value == "on")
        {
            return Reply {
                run_error: Some("a helper's context argument is not the input memory".into()),
                ..Reply::default()
            };
        }
        result.map_or_else(
            |reply| *reply,
            |result| Reply { result: result.map(Word), ..Reply::default() },
        )
    }
}

/// Calls the helper `id`. Returns 0 if there is no such helper.
extern "C" fn dispatch_helper(
    r1: u64,
    r2: u64,
    r3: u64,
    r4: u64,
    r5: u64,
    id: c_uint,
    context: *mut c_void,
) -> u64 {
    WRONG_CONTEXT_COUNT
        .update(|count| count.saturating_add(u32::from(context.addr() != EXPECTED_CONTEXT.get())));
    match Helper::from_id(id.into()) {
        Some(helper) => get_host_function(helper)(r1, r2, r3, r4, r5),
        None => 0,
    }
}

/// [`Helper::Identity`], as an entry of uBPF's helper table.
extern "C" fn call_identity(
    r1: u64,
    r2: u64,
    r3: u64,
    r4: u64,
    r5: u64,
    context: *mut c_void,
) -> u64 {
    dispatch_helper(r1, r2, r3, r4, r5, Helper::Identity.id(), context)
}

extern "C" fn is_valid_helper(id: c_uint, _: VmHandle) -> bool {
    Helper::from_id(id.into()).is_some_and(|helper| helper != Helper::Fail)
}

extern "C" fn get_frame_size(_: VmHandle, _: u16, _: *mut c_void) -> c_int {
    FRAME_BYTES
}

/// Returns the rejection with, and frees, the error message of `ubpf_load` or `ubpf_compile`.
///
/// # Safety
///
/// `message` must be null, or a C string that was allocated with `malloc` and is not used again.
unsafe fn take_load_error(message: *mut c_char) -> Box<Reply> {
    if message.is_null() {
        return Box::new(Reply::from_error("uBPF returned no error message".into()));
    }
    // SAFETY: the caller guarantees that `message` is a C string.
    let text = unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned();
    // SAFETY: the caller transfers ownership of the allocation.
    unsafe { libc::free(message.cast()) };
    Box::new(Reply::from_error(text))
}
