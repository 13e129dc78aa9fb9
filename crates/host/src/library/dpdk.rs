//! The adapter for the interpreter and the JIT of DPDK's `librte_bpf`.
use super::{
    Engine,
    dpdk_ffi::{self as ffi, Argument, Functions, JitCode, LoadParameters, ProgramHandle, Symbol},
    dpdk_log as log,
    symbols::Library,
};
use crate::{
    helpers::Helper,
    host_functions::get_host_function,
    protocol::{Reply, Request, Stage, Word},
};
use std::ffi::CStr;

/// DPDK identifies a helper by its index here. Helper 5 keeps its number.
const SYMBOL_TABLE: [Helper; 8] = {
    use Helper::{Identity, Mix, StackAlignment};
    [Identity, Identity, Identity, Identity, Identity, Identity, Mix, StackAlignment]
};

pub(super) struct Dpdk {
    functions: Functions,
    is_jit: bool,
}

/// Owns a loaded program.
struct Program {
    handle: ProgramHandle,
    jit_code: JitCode,
    destroy: unsafe extern "C" fn(ProgramHandle),
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: `handle` came from the same library as `destroy`, and is not used again.
        unsafe { (self.destroy)(self.handle) }
    }
}

impl Dpdk {
    pub(super) fn new(library: Library, is_jit: bool) -> anyhow::Result<Self> {
        log::redirect_log(library)?;
        Ok(Self { functions: Functions::from_library(library)?, is_jit })
    }

    /// Verifies and compiles `code` for `memory_size` bytes of input. `rte_bpf_load` does both in one call.
    fn load_program(&self, code: &[[u8; 8]], memory_size: usize) -> Result<Program, String> {
        let symbols = SYMBOL_TABLE.map(create_symbol);
        let parameters = LoadParameters {
            slots: code.as_ptr().cast(),
            slot_count: code.len() as u32,
            symbols: symbols.as_ptr(),
            symbol_count: symbols.len() as u32,
            context: Argument {
                kind: ffi::ARGUMENT_KIND_POINTER,
                size: memory_size,
                buffer_size: 0,
            },
        };
        log::clear_log();
        // SAFETY: the pointers in `parameters` are valid, and DPDK copies the data behind them.
        let handle = unsafe { (self.functions.load)(&parameters) };
        if handle.is_null() {
            return Err(log::read_log());
        }
        let mut program =
            Program { handle, jit_code: JitCode::default(), destroy: self.functions.destroy };
        if self.is_jit {
            // SAFETY: `handle` is a loaded program, and `jit_code` is valid for writing.
            unsafe { (self.functions.get_jit)(handle, &mut program.jit_code) };
            if program.jit_code.function.is_none() {
                return Err("the JIT failed to compile the program".into());
            }
        }
        Ok(program)
    }
}

impl Engine for Dpdk {
    fn execute(&mut self, request: &mut Request, memory: &mut [u8]) -> Reply {
        let (code, _) = request.code.0.as_chunks_mut();
        code.iter_mut().for_each(renumber_helper);
        let program = match self.load_program(code, memory.len()) {
            Ok(program) => program,
            Err(message) => return Reply::from_error(message),
        };
        // SAFETY: the model has checked that the program accesses only `memory` and its stack. Any other
        // access is a bug in the engine, and affects only this process.
        let result = (request.stage == Stage::Run).then(|| unsafe {
            match program.jit_code.function {
                Some(jit_function) => jit_function(memory.as_mut_ptr()),
                None => (self.functions.exec)(program.handle, memory.as_mut_ptr()),
            }
        });
        Reply { result: result.map(Word), ..Reply::default() }
    }

    fn get_version(&self) -> Option<String> {
        // SAFETY: `rte_version` has no preconditions, and returns a static C string.
        Some(parse_version(
            &unsafe { CStr::from_ptr((self.functions.get_version)()) }.to_string_lossy(),
        ))
    }
}

/// Converts a `banner` such as `DPDK 23.03.0-rc1` to a semantic version such as `23.3.0`.
fn parse_version(banner: &str) -> String {
    let numbers = banner.split([' ', '.', '-']).filter_map(|token| token.parse::<u32>().ok());
    let components: Vec<_> = numbers.take(3).map(|number| number.to_string()).collect();
    components.join(".")
}

/// If `slot` calls a helper, replaces its id with the index in [`SYMBOL_TABLE`].
fn renumber_helper(slot: &mut [u8; 8]) {
    if let [0x85, 0, 0, 0, id @ ..] = slot
        && let Some(index) =
            SYMBOL_TABLE.iter().rposition(|helper| helper.id().to_le_bytes() == *id)
    {
        *id = (index as u32).to_le_bytes();
    }
}

fn create_symbol(helper: Helper) -> Symbol {
    let scalar = Argument { kind: ffi::ARGUMENT_KIND_SCALAR, size: 8, buffer_size: 0 };
    Symbol {
        name: c"helper".as_ptr(),
        kind: ffi::SYMBOL_KIND_FUNCTION,
        function: get_host_function(helper),
        arity: helper.arity() as _,
        arguments: [scalar; 5],
        result: scalar,
    }
}
