//! Adapters for rbpf 0.1.0 and 0.2.0, which have the same API.
#![allow(unsafe_code, reason = "executes JIT-compiled code")]

use super::Engine;
use bpfdiff_executor::{Ending, Info, Observation, Runtime};
use bpfdiff_isa::{Diagnostic, Dialect, Features, Slot};
use bpfdiff_model::Fault;
use bpfdiff_testcase::{Case, Exposure};
use std::io;

/// Runs `bytecode` on `memory`. Returns an error if the verifier or the JIT rejects it.
type RunFunction = fn(bytecode: &[u8], memory: &mut [u8], Engine) -> io::Result<Ending>;

struct RbpfAdapter {
    info: Info,
    engine: Engine,
    verify_bytecode: fn(&[u8]) -> io::Result<()>,
    run_bytecode: RunFunction,
    memory: Vec<u8>,
}

/// Defines `$function`, which starts an engine of crate `$krate`. `$unsupported` are the features
/// that this release lacks in addition to those that both lack.
macro_rules! define_release {
    ($function:ident, $krate:ident, $version:literal, $unsupported:expr) => {
        pub(super) fn $function(engine: Engine) -> Box<dyn Runtime> {
            let run_bytecode: RunFunction = |bytecode, memory, engine| {
                let mut vm = $krate::EbpfVmRaw::new(Some(bytecode))?;
                let result = match engine {
                    Engine::Interpreter => vm.execute_program(memory),
                    Engine::Jit => {
                        vm.jit_compile()?;
                        // SAFETY: the JIT declares no faults, so it receives only programs whose
                        // accesses are in bounds on the model.
                        unsafe { vm.execute_program_jit(memory) }
                    }
                };
                Ok(convert_result(result))
            };
            Box::new(RbpfAdapter {
                info: create_info($version, $unsupported, engine),
                engine,
                verify_bytecode: |bytecode| $krate::EbpfVmRaw::new(Some(bytecode)).map(drop),
                run_bytecode,
                memory: Vec::new(),
            })
        }
    };
}
define_release!(start_rbpf_0_1, rbpf_0_1, "0.1.0", Features::JMP32);
define_release!(start_rbpf_0_2, rbpf_0_2, "0.2.0", Features::empty());

fn create_info(version: &'static str, unsupported: Features, engine: Engine) -> Info {
    let engine_info = match engine {
        Engine::Interpreter => {
            Info { faults: &[Fault::BadAccess], ..Info::new("rbpf-interp", version) }
        }
        Engine::Jit => Info::new("rbpf-jit", version),
    };
    Info {
        family: "rbpf".into(),
        dialects: &[Dialect::Rbpf],
        // No measured bug involves a helper, so these adapters register none.
        lacks: unsupported
            | Features::LOCAL_CALLS
            | Features::SIGNED_DIVISION
            | Features::MOVSX
            | Features::HELPER_CALLS,
        exposure: Some(Exposure::Memory),
        ..engine_info
    }
}

/// Converts the result of rbpf's `execute_program` functions.
fn convert_result(result: io::Result<u64>) -> Ending {
    match result.map_err(|error| error.to_string()) {
        Ok(r0) => Ending::Returned(r0),
        Err(message) if message.contains("out of bounds") => Ending::Fault(Fault::BadAccess, None),
        Err(message) => Ending::Error(message),
    }
}

/// Converts a verifier error, taking the slot from a suffix such as `(insn #3)`.
fn parse_verifier_error(error: io::Error) -> Diagnostic {
    let message = error.to_string();
    let slot_index =
        message.rsplit_once('#').and_then(|(_, suffix)| suffix.trim_end_matches(')').parse().ok());
    Diagnostic { slot: slot_index.map(Slot), ..Diagnostic::plain(message) }
}

impl Runtime for RbpfAdapter {
    fn info(&self) -> Info {
        self.info.clone()
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        (self.verify_bytecode)(case.code.bytes()).map_err(parse_verifier_error)
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        self.memory.clone_from(&case.memory);
        let ending = (self.run_bytecode)(case.code.bytes(), &mut self.memory, self.engine)
            .map_err(parse_verifier_error)?;
        Ok(Some(Observation { memory: Some(&self.memory), ..Observation::of(ending) }))
    }
}
