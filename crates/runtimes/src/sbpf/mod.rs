//! The adapter for solana-sbpf's engines.
#![allow(unsafe_code, reason = "maps host buffers into the virtual machine")]

mod accounts;
mod elf;
mod engine;
mod errors;
mod loader;
mod tuning;

use crate::{linked::LinkedCrate, rust_test::render_test};
use accounts::Accounts;

use bpfdiff_executor::{Ending, Info, Observation, Runtime};
use bpfdiff_host::host_functions::record_calls;
use bpfdiff_isa::{Diagnostic, Dialect, Features, Slot};
use bpfdiff_model::{Fault, INPUT_START, READ_ONLY_START, STACK_START, helpers::HelperCall};
use bpfdiff_testcase::{Case, Exposure, VmConfig};
use engine::Engine;
use errors::{classify_error, get_error_name, parse_load_error};
use loader::{Context, LoadedProgram, get_sbpf_version, with_program};
use minijinja::context;
use solana_sbpf::{
    ebpf::{MM_BYTECODE_START, MM_RODATA_START},
    error::EbpfError,
    memory_region::{MemoryMapping, MemoryRegion},
    vm::{CallFrame, EbpfVm, MAX_INSTRUCTION_METER},
};

use tuning::Tuning;

const CRATE: LinkedCrate = LinkedCrate {
    family: "sbpf",
    release_version: "0.32.0",
    checkout_version: option_env!("BPFDIFF_SBPF_CHECKOUT"),
};

/// The features that at least one SBPF version supports.
const SUPPORTED_FEATURES: Features = Features::BASE
    .union(Features::NEG)
    .union(Features::LE)
    .union(Features::LDDW)
    .union(Features::JMP32)
    .union(Features::SIGNED_DIVISION)
    .union(Features::HELPER_CALLS)
    .union(Features::PROBE_HELPERS)
    .union(Features::LOCAL_CALLS)
    .union(Features::CALLX)
    .union(Features::HIGH_HALF)
    .union(Features::WIDE_DIVISION)
    .union(Features::LOOPS)
    .union(Features::RECURSION)
    .union(Features::ARSH32);

/// The index of the program counter in `EbpfVm::registers`.
const PROGRAM_COUNTER_INDEX: usize = 11;

struct Sbpf {
    engine: Engine,

    memory: Vec<u8>,
    stack: Vec<u8>,
    call_frames: Vec<CallFrame>,
    helper_calls: Vec<HelperCall>,
}

/// Starts the engine at `index` in the order interpreter, JIT.
pub(crate) fn start_engine(index: usize) -> anyhow::Result<Box<dyn Runtime>> {
    create_runtime([Engine::Interpreter, Engine::Jit][index])
}

/// Like [`start_engine`], for the engines that solana-sbpf calls parrot.
pub(crate) fn start_parrot_engine(index: usize) -> anyhow::Result<Box<dyn Runtime>> {
    create_runtime([Engine::ParrotInterpreter, Engine::ParrotJit][index])
}

fn create_runtime(engine: Engine) -> anyhow::Result<Box<dyn Runtime>> {
    engine.check_host()?;
    Ok(Box::new(Sbpf {
        engine,

        memory: Vec::new(),
        stack: Vec::new(),
        call_frames: Vec::new(),
        helper_calls: Vec::new(),
    }))
}

impl Sbpf {
    /// Returns the state for a run of `case`, which maps the stack, the read-only data and the input memory.
    ///
    /// # Safety
    ///
    /// The result points into `self.stack`, `self.memory`, `case.memory` and `program`. The caller must not
    /// access or reallocate them until its last use.
    unsafe fn create_context(
        &mut self,
        case: &Case,
        program: &LoadedProgram,
    ) -> Result<Context, EbpfError> {
        let executable = &program.executable;
        let original = &raw const case.memory[..];
        let copy = &raw mut self.memory[..];
        let mut read_only_data = original;
        // The engines require a region at the start of each of the first five 4 GiB ranges.
        let mut regions = Vec::with_capacity(8);
        regions.extend([MM_RODATA_START, MM_BYTECODE_START].map(MemoryRegion::new_empty));
        regions.push(MemoryRegion::new(&raw mut self.stack[..], STACK_START));
        let mut accounts = Accounts::default();
        if let Some(offsets) = &program.account_offsets {
            // The data ends the region, apart from its padding. It is mapped at the model's address.
            let region = executable.get_ro_region().host_buffer();
            let start = region.len() - case.memory.len().next_multiple_of(8);
            read_only_data = region
                .get(start..start + case.memory.len())
                .expect("the range is inside the region")
                .ptr();
            accounts.split_memory(copy, offsets, &mut regions);
        } else if Tuning::from(case.settings.tuning).copy_on_write {
            regions.push(accounts.add_account(MemoryRegion::new(original, INPUT_START), copy));
        } else {
            regions.push(MemoryRegion::new(copy, INPUT_START));
        }
        regions.push(MemoryRegion::new(read_only_data, READ_ONLY_START));
        let version = executable.get_sbpf_version();
        // SAFETY: the caller keeps the three buffers valid and unaliased while the mapping is in
        // use.
        let mapping =
            unsafe { MemoryMapping::from_regions(regions, executable.get_config(), version) }?;
        Ok(Context { remaining_budget: get_budget(&case.settings), mapping, accounts })
    }

    /// Runs `program`, which was loaded from `case`. An execution error is part of the observation, not an `Err`.
    fn run_program(
        &mut self,
        case: &Case,
        program: &LoadedProgram,
    ) -> Result<Observation<'_>, EbpfError> {
        let executable = &program.executable;
        let mut mode = self.engine.compile_program(executable)?;
        let settings = &case.settings;
        self.memory.clone_from(&case.memory);
        self.stack.clear();
        self.stack.resize(settings.stack_size(), 0);
        self.call_frames.resize(settings.max_frames as usize, CallFrame::default());
        // SAFETY: the buffers' contents are not accessed again until `execute_program` returns.
        let mut context = unsafe { self.create_context(case, program) }?;
        let builtins = executable.get_loader().clone();
        let version = executable.get_sbpf_version();
        let mut vm = EbpfVm::new(builtins, version, &mut context, self.stack.len());
        vm.registers[1] = INPUT_START;
        vm.registers[2] = case.memory.len() as u64;
        let (steps, result) = record_calls(&mut self.helper_calls, || {
            vm.execute_program(executable, &mut mode, &mut self.call_frames)
        });
        let ending = match Result::from(result) {
            Ok(r0) => Ending::Returned(r0),
            Err(error) => {
                let slot = vm.registers[PROGRAM_COUNTER_INDEX].try_into().unwrap_or(u32::MAX);
                classify_error(&error, Slot(slot))
            }
        };
        // These engines check the budget late, so they can store after it has ended. solana-sbpf allows that.
        let is_memory_defined =
            !(self.engine.is_parrot() && matches!(ending, Ending::Fault(Fault::OutOfBudget, _)));
        Ok(Observation {
            memory: is_memory_defined.then_some(&self.memory),
            stack: is_memory_defined.then_some(&self.stack),
            helper_calls: Some(&self.helper_calls),
            steps: Some(steps),
            ..Observation::of(ending)
        })
    }
}

impl Runtime for Sbpf {
    fn info(&self) -> Info {
        Info {
            // V3 is the default dialect because it is the closest to RFC 9669.
            dialects: &[
                Dialect::SbpfV3,
                Dialect::SbpfV0,
                Dialect::SbpfV1,
                Dialect::SbpfV2,
                Dialect::SbpfV4,
            ],
            exposure: Some(Exposure::Stack),
            faults: &crate::profile::FAULTS,
            tunable: true,
            has_frame_gaps: false,
            family: self.engine.get_family().into(),
            ..CRATE.create_info(self.engine.get_name(), SUPPORTED_FEATURES)
        }
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        with_program(case, |_| ()).map_err(parse_load_error)
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        let result = with_program(case, |program| self.run_program(case, program));
        result.flatten().map(Some).map_err(parse_load_error)
    }

    fn options(&self, case: &Case) -> Option<String> {
        (case.settings.tuning != 0).then(|| Tuning::from(case.settings.tuning).to_string())
    }

    fn rust_test(&self, case: &Case, expected: &Observation<'_>) -> Option<String> {
        let settings = &case.settings;
        let tuning = Tuning::from(settings.tuning);
        // The reducer keeps this option only if the bug needs it, and the test has no ELF writer.
        if tuning.is_deployed {
            return None;
        }
        let version = get_sbpf_version(case.dialect());
        let error_name = match expected.ending {
            Ending::Fault(fault, _) => get_error_name(fault),
            _ => None,
        };
        let adapter_values = context! {
            config => format!("{:#?}", tuning.build_config(settings)),
            sbpf_version => format!("{version:?}"),
            needs_relocation => !version.static_syscalls(),
            budget => get_budget(settings),

            copy_on_write => tuning.copy_on_write,
            error_name,
        };
        Some(render_test("sbpf.rs", &self.info(), case, expected, adapter_values))
    }
}

/// Returns the instruction budget. The meter cannot be disabled, so a case without a budget gets
/// one that no run can exhaust.
fn get_budget(settings: &VmConfig) -> u64 {
    settings.budget.unwrap_or(u64::MAX).min(MAX_INSTRUCTION_METER)
}
