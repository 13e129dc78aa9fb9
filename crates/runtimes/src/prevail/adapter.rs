//! The adapter for PREVAIL. In the Linux dialect it uses PREVAIL's own Linux platform. In the
//! others, it presents the input memory as a readable and writable context.

use super::{
    claims::collect_claims,
    limits::{LimitedProgram, catch_limit},
    log::parse_verifier_log,
    platform::{Platform, create_linux_platform},
};
use crate::linked::LinkedCrate;
use bpfdiff_executor::{
    Claims, Info, Outcome, Pace, Request, Runtime, Stage, delegate_to_execute, get_thread_cpu_time,
};
use bpfdiff_isa::{Dialect, Features};
use bpfdiff_model::Violation;
use bpfdiff_testcase::Case;
use prevail::{
    crab::{ebpf_domain::DomainContext, var_registry::VariableRegistry},
    fwd_analyzer,
    ir::{program::Program, unmarshal::unmarshal},
    platform::EbpfPlatform,
    spec::{
        config::EbpfVerifierOptions,
        ebpf_base::EbpfCtxDescriptor,
        type_descriptors::{EbpfProgramType, ProgramInfo},
        vm_isa::EbpfInst,
    },
};
use std::{collections::BTreeMap, sync::Mutex, time::Duration};

const CRATE: LinkedCrate =
    LinkedCrate { family: "prevail", release_version: "0.2.6", checkout_version: None };

/// `PACKET_LOADS` is absent because PREVAIL follows Linux, which requires a socket buffer in r6.
const SUPPORTED_FEATURES: Features = Features::BASE
    .union(Features::NEG)
    .union(Features::LE)
    .union(Features::LDDW)
    .union(Features::JMP32)
    .union(Features::SIGNED_DIVISION)
    .union(Features::MOVSX)
    .union(Features::SIGNED_LOADS)
    .union(Features::BSWAP)
    .union(Features::LONG_JUMP)
    .union(Features::ATOMIC_ADD)
    .union(Features::ATOMICS)
    .union(Features::HELPER_CALLS)
    .union(Features::PROBE_HELPERS)
    .union(Features::LOCAL_CALLS)
    .union(Features::WIDE_DIVISION)
    .union(Features::LOOPS)
    .union(Features::ARSH32)
    .union(Features::MAPS)
    .union(Features::PLATFORM_OBJECTS)
    .union(Features::MISALIGNED_ACCESSES)
    .union(Features::PER_CPU_MAPS)
    .union(Features::LRU_MAPS)
    .union(Features::POINTERS_BELOW_START);

#[derive(Default)]
struct Prevail {
    platform: Platform,
}

/// Starts the verifier. The family has one member, so `_index` is always 0.
pub(crate) fn start_verifier(_index: usize) -> anyhow::Result<Box<dyn Runtime>> {
    Ok(Box::new(Prevail::default()))
}

impl Runtime for Prevail {
    delegate_to_execute!();

    fn info(&self) -> Info {
        Info {
            dialects: &[Dialect::Rfc9669, Dialect::Rbpf, Dialect::Linux],
            exposure: None,
            analyses: true,
            rejects: &[Violation::ZeroDivisor],
            reports_claims: true,
            has_quadratic_cost: true,
            pace: Pace::Slow { rarity: 512, max_genes: 40, max_slots: 2_000 },
            ..CRATE.create_info("prevail", SUPPORTED_FEATURES)
        }
    }

    fn execute(&mut self, case: &Case, request: Request) -> Outcome<'_> {
        let cpu_deadline = get_thread_cpu_time().saturating_add(request.timeout);
        match catch_limit(|| self.analyze_program(case, request.stage, cpu_deadline)) {
            Some(Ok(claims)) => claims.map_or(Outcome::Accepted, Outcome::Analysed),
            Some(Err(message)) => Outcome::Rejected(parse_verifier_log(&message)),
            None => Outcome::TIMED_OUT,
        }
    }
}

impl Prevail {
    /// Verifies `case`. Returns its claims if `stage` asks for them, or PREVAIL's first error message.
    fn analyze_program(
        &self,
        case: &Case,
        stage: Stage,
        cpu_deadline: Duration,
    ) -> Result<Option<Claims>, String> {
        let (slots, _) = case.code.bytes().as_chunks();
        let instructions: Vec<_> = slots.iter().map(decode_slot).collect();
        let linux_platform;
        let (platform, mut info): (&dyn EbpfPlatform, _) = if case.dialect().has_context_argument()
        {
            let info;
            (linux_platform, info) = create_linux_platform(case);
            (&linux_platform, info)
        } else {
            let ctx_descriptor = Some(get_context_descriptor(case.memory.len()));
            let program_type = EbpfProgramType { ctx_descriptor, ..EbpfProgramType::default() };
            (&self.platform, ProgramInfo { program_type, ..ProgramInfo::default() })
        };
        let mut options = EbpfVerifierOptions::default();
        options.runtime.allow_division_by_zero = false;

        let sequence = unmarshal(&instructions, &mut Vec::new(), &info, platform, &options)
            .map_err(|error| error.to_string())?;
        let program = Program::from_sequence(&sequence, &mut info, platform, &options)
            .map_err(|error| error.to_string())?;
        let context = DomainContext {
            program_info: &info,
            program: &program,
            runtime: &options.runtime,
            options: &options,
            platform,
        };
        let limited_program = LimitedProgram::new(&program, case, cpu_deadline);
        let mut registry = VariableRegistry::new();
        let result = fwd_analyzer::analyze(&limited_program, &context, &mut registry);
        match result.find_first_error() {
            Some(error) => Err(error.to_string()),
            None if result.failed => Err("the analysis failed without a message".into()),
            None => Ok((stage == Stage::Analyse)
                .then(|| collect_claims(&result, &context, &mut registry, &case.code))),
        }
    }
}

fn decode_slot(slot: &[u8; 8]) -> EbpfInst {
    let [opcode, dst_src, offset_low, offset_high, imm @ ..] = *slot;
    EbpfInst {
        opcode,
        dst_src,
        offset: i16::from_le_bytes([offset_low, offset_high]),
        imm: i32::from_le_bytes(imm),
    }
}

/// Returns the descriptor of a context of `size` bytes. PREVAIL requires a `'static` reference, so
/// one descriptor is leaked for each distinct size.
fn get_context_descriptor(size: usize) -> &'static EbpfCtxDescriptor {
    static DESCRIPTORS: Mutex<BTreeMap<usize, &EbpfCtxDescriptor>> = Mutex::new(BTreeMap::new());
    let descriptor = EbpfCtxDescriptor { size: size as i32, data: -1, end: -1, meta: -1 };
    let mut descriptors = DESCRIPTORS.lock().expect("no code panics while it holds the lock");
    descriptors.entry(size).or_insert_with(|| Box::leak(Box::new(descriptor)))
}
