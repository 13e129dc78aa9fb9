//! The adapter for rbpf's interpreter, x86-64 JIT and Cranelift backend.
#![allow(unsafe_code, reason = "runs JIT-compiled code")]

use crate::{
    diagnostics::{classify_message, parse_slot_after},
    linked::LinkedCrate,
    rust_test::render_test,
};
use anyhow::bail;
use bpfdiff_executor::{Ending, Info, Observation, Pace, Runtime};
use bpfdiff_host::{
    guarded_buffer::GuardedBuffer,
    host_functions::{HostFunction, get_host_function, record_calls},
};
use bpfdiff_isa::{Diagnostic, Dialect, Features};
use bpfdiff_model::{
    Fault,
    helpers::{Helper, HelperCall},
};
use bpfdiff_testcase::{Case, Exposure};
use minijinja::context;
use rbpf::EbpfVmRaw;
use std::{env::consts::ARCH, io, mem};

const CRATE: LinkedCrate = LinkedCrate {
    family: "rbpf",
    release_version: "0.4.3",
    checkout_version: option_env!("BPFDIFF_RBPF_CHECKOUT"),
};

const SUPPORTED_FEATURES: Features = Features::BASE
    .union(Features::NEG)
    .union(Features::LE)
    .union(Features::LDDW)
    .union(Features::JMP32)
    .union(Features::SIGNED_DIVISION)
    .union(Features::MOVSX)
    .union(Features::ATOMIC_ADD)
    .union(Features::HELPER_CALLS)
    .union(Features::PROBE_HELPERS)
    .union(Features::LOCAL_CALLS)
    .union(Features::PACKET_LOADS)
    .union(Features::WIDE_DIVISION)
    .union(Features::LOOPS)
    .union(Features::RECURSION)
    .union(Features::ARSH32);

/// Substrings of the interpreter's error messages, with the fault that each one reports.
const FAULT_PATTERNS: [(&str, Fault); 3] = [
    ("out of bounds memory", Fault::BadAccess),
    ("too many nested calls", Fault::CallTooDeep),
    ("unknown helper function", Fault::UnsupportedInstruction),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Engine {
    Interpreter,
    Jit,
    Cranelift,
}

struct Rbpf {
    engine: Engine,
    memory: GuardedBuffer,
    helper_calls: Vec<HelperCall>,
}

/// Starts the engine at `index` in the order interpreter, JIT, Cranelift.
pub(crate) fn start_engine(index: usize) -> anyhow::Result<Box<dyn Runtime>> {
    let engine = [Engine::Interpreter, Engine::Jit, Engine::Cranelift][index];
    if engine == Engine::Jit && !cfg!(target_arch = "x86_64") {
        bail!("the JIT supports only x86-64, and the host is {ARCH}");
    }
    Ok(Box::new(Rbpf { engine, memory: GuardedBuffer::default(), helper_calls: Vec::new() }))
}

impl Runtime for Rbpf {
    fn info(&self) -> Info {
        let info = match self.engine {
            Engine::Interpreter => Info {
                faults: &[Fault::BadAccess, Fault::CallTooDeep, Fault::UnsupportedInstruction],
                ..CRATE.create_info("rbpf-interp", SUPPORTED_FEATURES)
            },
            Engine::Jit => CRATE.create_info("rbpf-jit", SUPPORTED_FEATURES),
            Engine::Cranelift => Info {
                pace: Pace::Slow { rarity: 14, max_genes: 24, max_slots: 100_000 },
                ..CRATE.create_info("rbpf-cranelift", SUPPORTED_FEATURES - Features::LOCAL_CALLS)
            },
        };
        Info { dialects: &[Dialect::Rbpf], exposure: Some(Exposure::Memory), ..info }
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        EbpfVmRaw::new(Some(case.code.bytes())).map_err(parse_load_error)?;
        Ok(())
    }

    fn compile(&mut self, case: &Case) -> Result<(), Diagnostic> {
        load_program(case, self.engine).map_err(parse_load_error)?;
        Ok(())
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        let vm = load_program(case, self.engine).map_err(parse_load_error)?;
        let memory = self.memory.copy_from(&case.memory);
        let result = record_calls(&mut self.helper_calls, || match self.engine {
            Engine::Interpreter => vm.execute_program(memory),
            // SAFETY: the model has checked that the program accesses only `memory` and its stack.
            // Any other access is a bug in the JIT, and the executor catches the resulting signal.
            Engine::Jit => unsafe { vm.execute_program_jit(memory) },
            Engine::Cranelift => vm.execute_program_cranelift(memory),
        });
        drop(vm);
        let ending = result.map_or_else(|error| classify_error(&error), Ending::Returned);
        Ok(Some(Observation {
            memory: Some(self.memory.as_mut_slice()),
            helper_calls: Some(&self.helper_calls),
            ..Observation::of(ending)
        }))
    }

    fn rust_test(&self, case: &Case, expected: &Observation<'_>) -> Option<String> {
        Some(render_test("rbpf.rs", &self.info(), case, expected, context!()))
    }
}

/// Verifies `case`, registers the helpers, and compiles the program if `engine` is a compiler.
fn load_program(case: &Case, engine: Engine) -> io::Result<EbpfVmRaw<'_>> {
    let mut vm = EbpfVmRaw::new(Some(case.code.bytes()))?;
    for helper in [Helper::Identity, Helper::Mix, Helper::StackAlignment] {
        let function = get_host_function(helper);
        // SAFETY: the C and Rust ABIs pass five integers and an integer result in the same
        // registers. The code that rbpf's compilers emit for a helper call also relies on that.
        let function = unsafe { mem::transmute::<HostFunction, rbpf::Helper>(function) };
        vm.register_helper(helper.id(), function)?;
    }
    match engine {
        Engine::Interpreter => {}
        Engine::Jit => vm.jit_compile()?,
        Engine::Cranelift => vm.cranelift_compile()?,
    }
    Ok(vm)
}

/// rbpf's verifier checks only the program's structure, so no message maps to a specific repair.
fn parse_load_error(error: io::Error) -> Diagnostic {
    let message = error.to_string();
    let slot = parse_slot_after(&message, "insn #");
    classify_message(message, &[], slot)
}

/// Converts an execution error to the fault that it reports, or else to [`Ending::Error`].
fn classify_error(error: &io::Error) -> Ending {
    let message = error.to_string();
    match FAULT_PATTERNS.iter().find(|(pattern, _)| message.contains(pattern)) {
        Some(&(_, fault)) => Ending::Fault(fault, None),
        None => Ending::Error(message),
    }
}
