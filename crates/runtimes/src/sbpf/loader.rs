//! Builds and verifies a solana-sbpf executable from a case.

use super::{
    accounts::{Accounts, find_account_offsets},
    elf::write_elf,
    tuning::Tuning,
};
use bpfdiff_host::host_functions::get_host_function;
use bpfdiff_isa::{Dialect, Form, InsnKind, Slot};
use bpfdiff_model::helpers::Helper;
use bpfdiff_testcase::{Case, VmConfig};
use solana_sbpf::{
    elf::{ElfError, Executable},
    error::EbpfError,
    memory_region::{AccessType, MemoryMapping, MemoryRegion},
    program::{BuiltinFunctionDefinition, BuiltinProgram, FunctionRegistry, SBPFVersion},
    verifier::{LocalVerifier, RequisiteVerifier},
    vm::ContextObject,
};
use std::{borrow::Cow, cell::Cell, sync::Arc};

/// The registry key of a function at slot 0. It is far from every boundary value that the generator
/// uses, so a helper call does not hit a function's key by accident.
const FUNCTION_KEY_BASE: u32 = 0x5eed_0000;

/// A syscall's id is the Murmur3 hash of its name. These names hash to the ids of [`Helper::ALL`].
pub(super) const SYSCALL_NAMES: [&str; 4] = ["bnnagkgl", "tyiapslp", "dcdaqrfo", "vkdaecbi"];

/// The state of one run. solana-sbpf's engines are generic over this type, so they are compiled in
/// this crate, with its overflow checks and coverage instrumentation.
pub(super) struct Context {
    pub(super) remaining_budget: u64,
    pub(super) mapping: MemoryMapping,
    pub(super) accounts: Accounts,
}

impl ContextObject for Context {
    fn consume(&mut self, amount: u64) {
        self.remaining_budget = self.remaining_budget.saturating_sub(amount);
    }

    fn get_remaining(&self) -> u64 {
        self.remaining_budget
    }

    fn active_mapping(&mut self) -> &mut MemoryMapping {
        &mut self.mapping
    }

    fn handle_access_violation(
        &mut self,
        region: &mut MemoryRegion,
        _: u64,
        _: AccessType,
        _: u64,
        _: u64,
    ) {
        // SAFETY: the buffers of `accounts` are valid for as long as those of `mapping`.
        unsafe { self.accounts.redirect_region(region) };
    }
}

/// The syscall that implements `Helper::ALL[INDEX]`.
struct Syscall<const INDEX: usize>;

impl<const INDEX: usize> BuiltinFunctionDefinition<Context> for Syscall<INDEX> {
    type Error = &'static str;

    fn rust(
        _: &mut Context,
        r1: u64,
        r2: u64,
        r3: u64,
        r4: u64,
        r5: u64,
    ) -> Result<u64, Self::Error> {
        let helper = Helper::ALL[INDEX];
        let result = get_host_function(helper)(r1, r2, r3, r4, r5);
        if helper == Helper::Fail { Err("this helper always fails") } else { Ok(result) }
    }
}

thread_local! {
    /// The engines receive the same case in turn, and only the first one has to load and verify it.
    static LAST_PROGRAM: Cell<Option<Box<LoadedProgram>>> = const { Cell::new(None) };
}

/// A verified executable, with the parts of its case that determine it.
pub(super) struct LoadedProgram {
    pub(super) executable: Executable<Context>,
    /// Where the input memory is split, if the executable has come from an ELF file.
    pub(super) account_offsets: Option<Vec<usize>>,
    key: (Dialect, VmConfig, bool),
    code: Vec<u8>,
    memory: Vec<u8>,
}

/// Loads and verifies `case`, and returns the result of `function` for it.
pub(super) fn with_program<T>(
    case: &Case,
    function: impl FnOnce(&LoadedProgram) -> T,
) -> Result<T, EbpfError> {
    let key = (case.dialect(), case.settings, case.must_not_crash);
    // The cell stays empty during the call, so a program that has crashed an engine is loaded again.
    let last_program = LAST_PROGRAM.take().filter(|last| {
        last.key == key && last.code == case.code.bytes() && last.memory == case.memory
    });
    let program = match last_program {
        Some(program) => program,
        None => {
            let (executable, is_elf) = load_executable(case)?;
            Box::new(LoadedProgram {
                executable,
                account_offsets: is_elf.then(|| find_account_offsets(case)),
                key,
                code: case.code.bytes().into(),
                memory: case.memory.clone(),
            })
        }
    };
    let result = function(&program);
    LAST_PROGRAM.set(Some(program));
    Ok(result)
}

/// Returns the verified executable of `case`, and whether it has come from an ELF file.
fn load_executable(case: &Case) -> Result<(Executable<Context>, bool), EbpfError> {
    let tuning = Tuning::from(case.settings.tuning);
    let mut builtins = BuiltinProgram::new_loader(tuning.build_config(&case.settings));
    Syscall::<0>::register(&mut builtins, SYSCALL_NAMES[0])?;
    Syscall::<1>::register(&mut builtins, SYSCALL_NAMES[1])?;
    Syscall::<2>::register(&mut builtins, SYSCALL_NAMES[2])?;
    Syscall::<3>::register(&mut builtins, SYSCALL_NAMES[3])?;

    let version = get_sbpf_version(case.dialect());
    // The ELF loader would give a malformed call another meaning.
    let file =
        (tuning.is_deployed && !case.must_not_crash).then(|| write_elf(case, version)).flatten();
    let executable = match &file {
        Some(file) => Executable::from_elf(file, Arc::new(builtins))?,
        None => {
            let mut functions = FunctionRegistry::default();
            let code = if version.static_syscalls() {
                Cow::Borrowed(case.code.bytes())
            } else {
                relocate_calls(case, &mut functions)?.into()
            };
            Executable::from_text_bytes(&code, Arc::new(builtins), version, functions)?
        }
    };
    executable.verify::<RequisiteVerifier>()?;
    if tuning.local_verifier {
        executable.verify::<LocalVerifier>()?;
    }
    Ok((executable, file.is_some()))
}

/// Returns the code of `case` with the relative offset of each local call replaced by a key in
/// `functions`, as versions before V3 require. Like the ELF loader, it rejects a call whose
/// target is outside the code.
fn relocate_calls(
    case: &Case,
    functions: &mut FunctionRegistry<usize>,
) -> Result<Vec<u8>, EbpfError> {
    let mut code = case.code.bytes().to_vec();
    let insns = case.code.insns();
    for (index, insn) in insns.iter().enumerate() {
        if insn.form != const { Form::from_kind(InsnKind::CallLocal) } {
            continue;
        }
        let target = usize::try_from(Slot(index as u32).jump_target(insn.offset))
            .ok()
            .filter(|&target| target < insns.len())
            .ok_or(ElfError::RelativeJumpOutOfBounds(index))?;
        let key = FUNCTION_KEY_BASE.wrapping_add(target as u32);
        functions.register_function(key, [], target)?;
        let imm_offset = index * 8 + 4;
        code[imm_offset..][..4].copy_from_slice(&key.to_le_bytes());
    }
    Ok(code)
}

pub(super) fn get_sbpf_version(dialect: Dialect) -> SBPFVersion {
    match dialect {
        Dialect::SbpfV0 => SBPFVersion::V0,
        Dialect::SbpfV1 => SBPFVersion::V1,
        Dialect::SbpfV2 => SBPFVersion::V2,
        Dialect::SbpfV3 => SBPFVersion::V3,
        Dialect::SbpfV4 => SBPFVersion::V4,
        other => unreachable!("{other} is not one of this runtime's dialects"),
    }
}
