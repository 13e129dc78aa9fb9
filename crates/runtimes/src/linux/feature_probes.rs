//! One small program for each feature that only Linux has.

use crate::probe::build_probe;
use bpfdiff_isa::{Dialect, Features};
use bpfdiff_testcase::{Case, DataFile, VmConfig};

const PROGRAM_ARRAY: &str = "map = programs key=4 value=4 entries=1";
const ARENA: &str = "map = arena key=4 value=8 entries=1";

/// A feature, the settings of its probe as in a `.data` file, and the instructions. Both are
/// separated by semicolons. `{arena}` sets r1 to the start of the arena in map 1.
#[rustfmt::skip]
const PROBES: &[(Features, &str, &str)] = &[
    (Features::PROCESSOR_ID, "", "call 8"),
    (Features::PACKET_HELPERS, "", "call 188"),
    (Features::TAIL_CALLS, PROGRAM_ARRAY, "{tail call}"),
    (Features::MIXED_CALLS, PROGRAM_ARRAY, "{tail call}; call local +1; exit; mov r0, 1"),
    (Features::CALLEE_TAIL_CALLS, PROGRAM_ARRAY, "call local +1; exit; {tail call}"),
    (Features::POINTERS_BELOW_START, "", "lddw value_by_idx r1, 0; add r1, -8; ldxb r0, [r1+8]"),
    (Features::MISALIGNED_ACCESSES, "map = array key=4 value=8 entries=1", "lddw value_by_idx r1, 1; ldxw r0, [r1+1]"),
    (Features::MAY_GOTO, "", "may_goto +1; mov r0, 1"),
    (Features::ACQUIRE_RELEASE, "", "strelw [r10-8], r2; ldacqdw r0, [r10-8]"),
    (
        Features::JUMP_TABLES,
        "map = jumps key=4 value=16 entries=1; map-targets = 9",
        "lddw value_by_idx r1, 1; ldxdw r1, [r1]; gotox r1",
    ),
    (Features::ARENAS, ARENA, "{arena}; stxw [r1], r2; cast_user r2, r1"),
    (Features::ARENA_SIGNED_LOADS, ARENA, "{arena}; ldxsw r0, [r1]"),
    (Features::ARENA_ATOMICS, ARENA, "{arena}; lock or [r1], r2; lock fetch add32 [r1], r2; lock cmpxchg [r1], r2"),
    (Features::ARENA_BITWISE_FETCH, ARENA, "{arena}; lock fetch xor [r1], r2"),
    (
        Features::CALLBACKS,
        "",
        "mov r4, r2; mov r1, 1; lddw code_addr r2, f; mov r3, 0; call 181; exit; f: mov r0, 0",
    ),
    (
        Features::ITERATORS,
        "",
        "mov r1, r10; add r1, -16; mov r3, 1; call runtime 1; mov r1, r10; add r1, -16; call runtime 3; mov r0, 1",
    ),
    (Features::GLOBAL_FUNCTIONS, "global-function = 7 context", "call local +1; exit; ldxw r0, [r1+12]"),
    (Features::READ_ONLY_DATA, "map = rodata key=4 value=8 entries=1", "lddw value_by_idx r1, 1; ldxb r0, [r1]"),
    (Features::PER_CPU_MAPS, "map = percpu-hash key=4 value=8 entries=1", "lddw map_by_idx r1, 1"),
    (Features::LRU_MAPS, "map = lru-percpu-hash key=4 value=8 entries=1", "lddw map_by_idx r1, 1"),
    (Features::DYNPTRS, "", "lddw value_by_idx r1, 0; mov r2, 1; mov r3, 0; mov r4, r10; add r4, -32; call 197"),
    (
        Features::PACKET_DYNPTRS,
        "",
        "mov r2, 0; mov r3, r10; add r3, -32; call runtime 4; mov r1, r10; add r1, -32; call runtime 6",
    ),
    (Features::TC_PROGRAMS, "program-type = tc", "ldxw r0, [r1]"),
    (Features::SOCKET_FILTERS, "program-type = socket", "ldxw r0, [r1]"),
    (Features::PACKET_LOADS, "program-type = tc", "mov r6, r1; ldabsb 0"),
    (Features::UNPRIVILEGED_LOADS, "program-type = socket; unprivileged = true", ""),
];

/// Returns each probe in `dialect`, with its feature. `prologue` must have three slots, and set r2.
pub(super) fn build_linux_probes(dialect: Dialect, prologue: &str) -> Vec<(Features, Case)> {
    let mut probes = Vec::new();
    for &(feature, settings, body) in PROBES {
        let body = body
            .replace("{tail call}", "lddw map_by_idx r2, 1; mov r3, 1; call 12; mov r0, 1")
            .replace("{arena}", "lddw value_by_idx r1, 1; cast_kern r1, r1");
        let header: String = settings
            .split_terminator(';')
            .map(|setting| format!("# bpfdiff.{}\n", setting.trim()))
            .collect();
        let file: DataFile = format!("# bpfdiff.dialect = {dialect}\n{header}-- asm\nexit")
            .parse()
            .expect("each setting is valid");
        probes.push((
            feature,
            Case { code: build_probe(dialect, prologue, &body).code, ..file.case },
        ));
    }
    let mut case = build_probe(dialect, prologue, "");
    case.settings.tuning = VmConfig::RANDOM_UPPER_HALVES | VmConfig::FREQUENT_CHECKPOINTS;
    probes.push((Features::TEST_FLAGS, case));
    probes
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_model::{ExecutionResult, Model};

    /// A probe that is wrong would be reported as a missing feature.
    #[test]
    fn each_probe_returns_on_the_model() {
        for (feature, mut case) in
            build_linux_probes(Dialect::Linux, "lddw value_by_idx r2, 0; ldxb r2, [r2]")
        {
            case.memory = vec![0];
            let result = Model::default().run(&case, &mut ());
            assert!(matches!(result, ExecutionResult::Returned(_)), "{feature:?}: {result}");
        }
    }
}
