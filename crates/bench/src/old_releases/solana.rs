//! Adapters for solana_rbpf 0.7.1 and 0.8.3. Their `SBPFVersion::V1` is [`Dialect::SbpfV0`].

use super::Engine;
use bpfdiff_executor::{Ending, Info, Observation, Runtime};
use bpfdiff_isa::{Diagnostic, Dialect, Features, InsnKind};
use bpfdiff_model::{Fault, INPUT_START, READ_ONLY_START, STACK_START, TEXT_START};
use bpfdiff_testcase::{Case, Exposure};
use std::{error::Error, sync::Arc};

/// A function's key in the registry is this value plus the index of its first slot.
const FUNCTION_KEY_BASE: u32 = 0x4000_0000;

/// Maps the name of an `EbpfError` variant to the model's fault.
const FAULTS_BY_ERROR_NAME: [(&str, Fault); 7] = [
    ("AccessViolation", Fault::BadAccess),
    ("DivideByZero", Fault::DivisionByZero),
    ("CallDepthExceeded", Fault::CallTooDeep),
    ("CallOutsideTextSegment", Fault::CallOutsideCode),
    ("UnsupportedInstruction", Fault::UnsupportedInstruction),
    ("ExecutionOverrun", Fault::RanOffTheEnd),
    ("ExceededMaxInstructions", Fault::OutOfBudget),
];

/// The faults of `FAULTS_BY_ERROR_NAME`, for [`Info::faults`].
const DETECTED_FAULTS: [Fault; FAULTS_BY_ERROR_NAME.len()] = {
    let mut faults = [Fault::BadAccess; FAULTS_BY_ERROR_NAME.len()];
    let mut index = 0;
    while index < faults.len() {
        faults[index] = FAULTS_BY_ERROR_NAME[index].1;
        index += 1;
    }
    faults
};

/// Runs a case on `memory` and `stack`, and returns the instruction count and the ending. Returns
/// an error if the program cannot be loaded.
type RunFunction =
    fn(&Case, memory: &mut [u8], stack: &mut [u8], Engine) -> Result<(u64, Ending), Box<dyn Error>>;

struct SolanaAdapter {
    version: &'static str,
    engine: Engine,
    run_case: RunFunction,
    memory: Vec<u8>,
    stack: Vec<u8>,
}

/// Defines `$function`, which starts an engine of crate `$krate`. The releases differ in the paths
/// of some types (`$import`), and in the first argument of `EbpfVm::new` (`$vm_argument`).
macro_rules! define_release {
    (
        $function:ident,
        $version:literal,
        $krate:ident::{$($import:tt)*},
        |$loader:ident| $vm_argument:expr
    ) => {
        pub(super) fn $function(engine: Engine) -> Box<dyn Runtime> {
            use $krate::{
                elf::Executable,
                memory_region::{MemoryMapping, MemoryRegion},
                verifier::RequisiteVerifier,
                vm::{Config, EbpfVm, TestContextObject},
                $($import)*
            };
            let run_case: RunFunction = |case, memory, stack, engine| {
                let settings = &case.settings;
                let config = Config {
                    max_call_depth: settings.max_frames as usize,
                    stack_frame_size: settings.frame_size as usize,
                    enable_stack_frame_gaps: settings.frame_gaps,
                    enable_instruction_meter: settings.budget.is_some(),
                    ..Config::default()
                };
                let $loader =
                    Arc::new(BuiltinProgram::new_loader(config, FunctionRegistry::default()));
                let (bytecode, call_targets) = relocate_local_calls(case);
                let mut functions = FunctionRegistry::default();
                for target in call_targets {
                    functions.register_function(FUNCTION_KEY_BASE + target, [], target as usize)?;
                }
                let version = SBPFVersion::V1;
                #[cfg_attr(
                    not(target_arch = "x86_64"),
                    allow(unused_mut, reason = "only `jit_compile` mutates it")
                )]
                let mut executable =
                    Executable::from_text_bytes(&bytecode, $loader.clone(), version, functions)?;
                executable.verify::<RequisiteVerifier>()?;
                #[cfg(target_arch = "x86_64")]
                if engine == Engine::Jit {
                    executable.jit_compile()?;
                }

                let frame_gap = if settings.frame_gaps { settings.frame_size.into() } else { 0 };
                let regions = vec![
                    MemoryRegion::new_readonly(&[], TEXT_START),
                    MemoryRegion::new_writable_gapped(stack, STACK_START, frame_gap),
                    MemoryRegion::new_readonly(&case.memory, READ_ONLY_START),
                    MemoryRegion::new_writable(memory, INPUT_START),
                ];
                let version = executable.get_sbpf_version();
                let mapping = MemoryMapping::new(regions, executable.get_config(), version)?;
                let mut context = TestContextObject::new(settings.budget.unwrap_or(0));
                let mut vm = EbpfVm::new($vm_argument, version, &mut context, mapping, stack.len());
                let (steps, result) =
                    vm.execute_program(&executable, engine == Engine::Interpreter);
                let ending = match Result::from(result) {
                    Ok(r0) => Ending::Returned(r0),
                    Err(error) => classify_error(format!("{error:?}")),
                };
                Ok((steps, ending))
            };
            Box::new(SolanaAdapter {
                version: $version,
                engine,
                run_case,
                memory: Vec::new(),
                stack: Vec::new(),
            })
        }
    };
}
define_release!(
    start_solana_0_7,
    "0.7.1",
    solana_rbpf_0_7::{elf::{FunctionRegistry, SBPFVersion}, vm::BuiltinProgram},
    |loader| loader.get_config()
);
define_release!(
    start_solana_0_8,
    "0.8.3",
    solana_rbpf_0_8::{program::{BuiltinProgram, FunctionRegistry, SBPFVersion}},
    |loader| loader.clone()
);

/// Returns the bytecode of `case` with a registry key in the immediate of each local call, and the
/// slot indices of the call targets.
fn relocate_local_calls(case: &Case) -> (Vec<u8>, Vec<u32>) {
    let mut bytecode = case.code.bytes().to_vec();
    let mut call_targets = Vec::new();
    for (slot, insn) in case.code.instructions() {
        if insn.kind() != InsnKind::CallLocal {
            continue;
        }
        let target = slot.jump_target(insn.offset) as u32;
        let immediate = &mut bytecode[slot.index() * 8 + 4..][..4];
        immediate.copy_from_slice(&(FUNCTION_KEY_BASE + target).to_le_bytes());
        call_targets.push(target);
    }
    (bytecode, call_targets)
}

/// Converts `message`, the `Debug` output of an execution error, to an ending.
fn classify_error(message: String) -> Ending {
    match FAULTS_BY_ERROR_NAME.iter().find(|(name, _)| message.contains(name)) {
        Some(&(_, fault)) => Ending::Fault(fault, None),
        None => Ending::Error(message),
    }
}

impl Runtime for SolanaAdapter {
    fn info(&self) -> Info {
        let name = match self.engine {
            Engine::Interpreter => "solana_rbpf-interp",
            Engine::Jit => "solana_rbpf-jit",
        };
        Info {
            family: "solana_rbpf".into(),
            dialects: &[Dialect::SbpfV0],
            lacks: Features::HELPER_CALLS,
            exposure: Some(Exposure::Stack),
            faults: &DETECTED_FAULTS,
            ..Info::new(name, self.version)
        }
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        // With a budget of 1, every accepted program terminates, so `run` can serve as a verifier.
        let mut metered = case.clone();
        metered.settings.budget = Some(1);
        self.run(&metered).map(drop)
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        self.memory.clone_from(&case.memory);
        self.stack = vec![0; case.settings.stack_size()];
        let (steps, ending) = (self.run_case)(case, &mut self.memory, &mut self.stack, self.engine)
            .map_err(|error| Diagnostic::plain(error.to_string()))?;
        Ok(Some(Observation {
            memory: Some(&self.memory),
            stack: Some(&self.stack),
            steps: case.settings.budget.map(|_| steps),
            ..Observation::of(ending)
        }))
    }
}
