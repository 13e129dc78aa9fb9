//! The upper bound on throughput: a loop in which solana-sbpf verifies, interprets, compiles and
//! runs one fixed program, without the generator, the model or coverage feedback.
#![allow(unsafe_code, reason = "maps a host buffer into the virtual machine")]

use anyhow::{anyhow, ensure};
use bpfdiff_executor::get_process_cpu_seconds;
use bpfdiff_isa::{Dialect, assemble};
use bpfdiff_model::STACK_START;
use solana_sbpf::{
    elf::Executable,
    error::EbpfError,
    memory_region::{MemoryMapping, MemoryRegion},
    program::{BuiltinProgram, SBPFVersion},
    verifier::RequisiteVerifier,
    vm::{CallFrame, Config, ContextObject, EbpfVm, ExecutionMode},
};
use std::sync::Arc;

const INSTRUCTION_COUNT: usize = 200;
/// The number of iterations between two reads of the CPU clock.
const BATCH_SIZE: usize = 500;

/// The instruction meter and the memory mapping of the virtual machine.
struct VmContext {
    remaining_steps: u64,
    mapping: MemoryMapping,
}

impl ContextObject for VmContext {
    fn consume(&mut self, steps: u64) {
        self.remaining_steps = self.remaining_steps.saturating_sub(steps);
    }

    fn get_remaining(&self) -> u64 {
        self.remaining_steps
    }

    fn active_mapping(&mut self) -> &mut MemoryMapping {
        &mut self.mapping
    }
}

/// Runs the loop for `cpu_seconds`, and returns its throughput in instructions per CPU-second.
pub(crate) fn measure_rate(cpu_seconds: f64) -> anyhow::Result<f64> {
    let code = assemble(&generate_assembly(), Dialect::SbpfV0)?;
    // Both the interpreter and the JIT execute every instruction.
    let expected_steps = (2 * BATCH_SIZE * INSTRUCTION_COUNT) as u64;
    let start = get_process_cpu_seconds();
    let mut program_count = 0;
    while get_process_cpu_seconds() < start + cpu_seconds {
        let steps = run_batch(code.bytes()).map_err(|error| anyhow!("{error}"))?;
        ensure!(steps == expected_steps, "a batch took {steps} steps, expected {expected_steps}");
        program_count += BATCH_SIZE;
    }
    Ok((program_count * INSTRUCTION_COUNT) as f64 / (get_process_cpu_seconds() - start))
}

/// Returns a program of `INSTRUCTION_COUNT` instructions that each execute once. Of every eight,
/// five are arithmetic, two access the stack, and one is a jump.
fn generate_assembly() -> String {
    let mut assembly = String::new();
    for index in 0..INSTRUCTION_COUNT - 1 {
        let dst = index % 7;
        let src = index % 5;
        let line = match index % 8 {
            0 => format!("add r{dst}, {index}"),
            1 => format!("xor r{dst}, r{src}"),
            2 => format!("stxdw [r10-8], r{src}"),
            3 => format!("mul32 r{dst}, 77"),
            4 => format!("ldxdw r{dst}, [r10-8]"),
            5 => format!("rsh r{dst}, 3"),
            6 => format!("jgt r{dst}, r{src}, +0"),
            _ => format!("sub32 r{dst}, r{src}"),
        };
        assembly.push_str(&line);
        assembly.push('\n');
    }
    assembly + "exit"
}

/// Loads and runs `bytecode` `BATCH_SIZE` times, and returns the total steps of both engines.
fn run_batch(bytecode: &[u8]) -> Result<u64, EbpfError> {
    let version = SBPFVersion::V0;
    let loader = Arc::new(BuiltinProgram::new_loader(Config::default()));
    let config = loader.get_config();
    let mut stack = vec![0_u8; config.stack_frame_size];
    let mut call_frames = vec![CallFrame::default(); config.max_call_depth];
    // The JIT requires a region at the start of each of the first 4 GiB ranges.
    let mut mapping = MemoryMapping::new(version.aligned_memory_regions(), config, version);
    let stack_region = MemoryRegion::new(&raw mut stack[..], STACK_START);
    // SAFETY: `stack` outlives `mapping`, and its contents are accessed only through `mapping`.
    unsafe { mapping.replace_region((STACK_START >> 32) as usize, stack_region)? };
    let mut context = VmContext { remaining_steps: u32::MAX.into(), mapping };
    let mut total_steps = 0;
    for _ in 0..BATCH_SIZE {
        let executable =
            Executable::from_text_bytes(bytecode, loader.clone(), version, Default::default())?;
        executable.verify::<RequisiteVerifier>()?;
        #[cfg(target_arch = "x86_64")]
        executable.jit_compile()?;
        for mut mode in [ExecutionMode::Interpreted, ExecutionMode::Jit] {
            let mut vm = EbpfVm::new(loader.clone(), version, &mut context, stack.len());
            let (steps, result) = vm.execute_program(&executable, &mut mode, &mut call_frames);
            Result::from(result)?;
            total_steps += steps;
        }
    }
    Ok(total_steps)
}
