//! Converts a case to a request of the guest protocol.

use super::tuning::get_load_flags;
use bpfdiff_guest::{Engine, Map, Program, Request, Signature};
use bpfdiff_isa::{InsnKind, Object};
use bpfdiff_model::LinuxHelper;
use bpfdiff_testcase::{Case, Environment, MapContents, MapKind, find_kfunc_name};
use std::time::Duration;

/// Under emulation, the verifier can take minutes to reach its complexity limit, which would be
/// reported as a hang.
const MAX_VERIFIER_TIMEOUT: Duration = Duration::from_secs(30);
/// The verifier's timeout for a generated program, in addition to `VERIFIER_TIMEOUT_PER_SLOT`.
const MIN_VERIFIER_TIMEOUT: Duration = Duration::from_millis(300);
const VERIFIER_TIMEOUT_PER_SLOT: Duration = Duration::from_micros(500);
/// A reduction candidate gets more time, because it should not pass or fail by chance.
const CANDIDATE_TIMEOUT_FACTOR: u32 = 4;

/// Returns the time that the verifier gets for `case`.
pub(super) fn compute_verifier_timeout(
    case: &Case,
    request: bpfdiff_executor::Request,
) -> Duration {
    let timeout = MIN_VERIFIER_TIMEOUT + VERIFIER_TIMEOUT_PER_SLOT * case.code.insns().len() as u32;
    if request.is_generated {
        timeout
    } else if request.is_candidate {
        MAX_VERIFIER_TIMEOUT.min(timeout * CANDIDATE_TIMEOUT_FACTOR)
    } else {
        MAX_VERIFIER_TIMEOUT
    }
}

/// Builds the request that loads `case` on `engine`, and runs it if `should_run` is true. `case`
/// must be in a Linux dialect.
pub fn build_request(engine: Engine, case: &Case, should_run: bool) -> Request {
    let mut kfunc_calls = Vec::new();
    for (slot, insn) in case.code.instructions() {
        if insn.kind() == InsnKind::CallBtf
            && let Some(name) = find_kfunc_name(insn.imm)
        {
            kfunc_calls.push((slot.0, name.into()));
        }
    }
    let program = Program {
        kind: case.environment.program_type.kernel_type(),
        code: case.code.bytes().to_vec(),
        maps: describe_maps(case),
        functions: describe_functions(case),
        kfunc_calls,
        flags: get_load_flags(case),
        is_unprivileged: case.environment.is_unprivileged,
    };
    Request {
        engine,
        program,
        memory: case.memory.clone(),
        packet: case.environment.packet.clone(),
        tail_result: Environment::TAIL_RESULT,
        arena_address: Environment::ARENA_ADDRESS,
        verifier_timeout: MAX_VERIFIER_TIMEOUT,
        needs_log: false,
        should_run,
        skip_after_rejection: false,
    }
}

/// Returns each map of `case` that its code refers to.
fn describe_maps(case: &Case) -> Vec<Option<Map>> {
    let environment = &case.environment;
    let definitions: Vec<_> = environment.all_maps(&case.memory).collect();
    let mut maps = vec![None; definitions.len()];
    for insn in case.code.insns() {
        let index = insn.imm as u32;
        if matches!(insn.kind(), InsnKind::LoadObject(Object::MapByIndex | Object::ValueByIndex))
            && let Some(map) = definitions.get(index as usize)
        {
            maps[index as usize].get_or_insert_with(|| Map {
                kind: map.kind.kernel_type(),
                key_size: map.key_size,
                value_size: map.value_size,
                max_entries: map.max_entries,
                is_read_only: map.kind == MapKind::ReadOnly,
                initial_value: match environment.map_contents.get(&index) {
                    Some(MapContents::Bytes(bytes)) => bytes.clone(),
                    _ => Vec::new(),
                },
                targets: environment.get_jump_targets(index).into(),
            });
        }
    }
    maps
}

/// Returns the functions of `case`, or none if the verifier needs no BTF for them.
fn describe_functions(case: &Case) -> Vec<(u32, Signature)> {
    let starts = case.find_function_starts();
    let Some(&first_callee) = starts.first() else { return Vec::new() };
    let global_functions = &case.environment.global_functions;
    let needs_btf = case.code.instructions().any(|(slot, insn)| {
        let may_exit = matches!(insn.kind(), InsnKind::LoadPacket(..))
            || LinuxHelper::from_insn(insn) == Some(&LinuxHelper::TAIL_CALL);
        insn.kind() == InsnKind::LoadObject(Object::Code)
            || may_exit && i64::from(slot.0) >= first_callee
    });
    if !needs_btf && global_functions.is_empty() {
        return Vec::new();
    }
    let mut functions = vec![(0, Signature::Static)];
    for start in starts.into_iter().filter(|&start| start > 0).map(|start| start as u32) {
        let global = global_functions.iter().find(|function| function.entry == start);
        let signature = global.map_or(Signature::Static, |function| Signature::Global {
            argument_count: function.argument_count,
            context_index: function.context_index,
        });
        functions.push((start, signature));
    }
    functions
}
