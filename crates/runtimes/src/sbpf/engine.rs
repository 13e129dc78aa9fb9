//! What differs between solana-sbpf's engines.

use super::loader::Context;
use anyhow::ensure;
use solana_sbpf::{elf::Executable, error::EbpfError, vm::ExecutionMode};
use std::env::consts::ARCH;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Engine {
    Interpreter,
    Jit,
    /// Both parrot engines are built from the same templates of machine code.
    ParrotInterpreter,
    ParrotJit,
}

impl Engine {
    pub(super) fn get_name(self) -> &'static str {
        match self {
            Self::Interpreter => "sbpf-interp",
            Self::Jit => "sbpf-jit",
            Self::ParrotInterpreter => "parrot-interp",
            Self::ParrotJit => "parrot-jit",
        }
    }

    pub(super) fn get_family(self) -> &'static str {
        if self.is_parrot() { "parrot" } else { "sbpf" }
    }

    pub(super) fn is_parrot(self) -> bool {
        matches!(self, Self::ParrotInterpreter | Self::ParrotJit)
    }

    /// Fails if the engine cannot run on this host. solana-sbpf would use its portable interpreter instead.
    pub(super) fn check_host(self) -> anyhow::Result<()> {
        ensure!(
            self == Self::Interpreter || cfg!(target_arch = "x86_64"),
            "the engine supports only x86-64, and the host is {ARCH}"
        );
        #[cfg(target_arch = "x86_64")]
        ensure!(
            !self.is_parrot() || solana_sbpf::codegen::host_supported(),
            "the engine needs a processor with BMI2"
        );
        Ok(())
    }

    /// Compiles `executable` if the engine is a JIT, and returns the mode that runs it on the engine.
    pub(super) fn compile_program(
        self,
        executable: &Executable<Context>,
    ) -> Result<ExecutionMode, EbpfError> {
        match self {
            Self::Interpreter => Ok(ExecutionMode::Interpreted),
            Self::ParrotInterpreter => Ok(ExecutionMode::ParrotInterpreted),
            #[cfg(target_arch = "x86_64")]
            Self::Jit => executable.jit_compile().map(|()| ExecutionMode::Jit),
            #[cfg(target_arch = "x86_64")]
            Self::ParrotJit => executable.parrot_compile().map(|()| ExecutionMode::Jit),
            #[cfg(not(target_arch = "x86_64"))]
            _ => unreachable!("no JIT can compile {executable:p} on {ARCH}"),
        }
    }
}
