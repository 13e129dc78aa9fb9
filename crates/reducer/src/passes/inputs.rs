//! Passes that simplify the constants, the input memory, the environment and the settings.

use crate::{
    interestingness::{InterestingnessTest, Predicate},
    traced_program::{TracedProgram, has_constant_operand},
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Code, Insn, InsnKind, Object};
use bpfdiff_oracle::validity::is_well_formed;
use bpfdiff_testcase::{Case, MAX_MEMORY_BYTES};

/// Replacement constants, simplest first. None is a boundary value, which could trigger another bug.
const SIMPLE_CONSTANTS: [i64; 9] =
    [3, 5, -3, -5, 0x1234, 0x1234_5678, 0x1_0000_0003, 0x8000_0003, 0x1122_3344_5566_7788];
/// Each constant costs several candidates, so only the last nodes are tried.
const MAX_NODES: usize = 64;
/// The number of leading memory words that are zeroed one at a time.
const MAX_ZEROED_WORDS: usize = 64;

/// Resets each setting, and each part of the environment and the memory, that the failure does not need.
pub(super) fn simplify_inputs(
    program: &mut TracedProgram,
    test: &mut InterestingnessTest<impl Predicate>,
) {
    let defaults = Case::new(Code::new(program.case.dialect()));
    let violations = program.case.code.find_violations();
    let map_count = program.case.environment.maps.len() as u32;
    let global_function_count = program.case.environment.global_functions.len();
    let mut try_edit = |edit: &dyn Fn(&mut Case)| {
        if test.is_past_deadline() {
            return false;
        }
        let mut case = program.case.clone();
        edit(&mut case);
        test.try_candidate(program, Some(case))
    };
    try_edit(&|case| case.must_not_crash &= !is_well_formed(case));
    for (slot, _) in violations.into_iter().take(MAX_NODES) {
        try_edit(&|case| case.code = case.code.clear_unused_fields(Some(slot)));
    }
    try_edit(&|case| case.settings.budget = None);
    try_edit(&|case| case.settings.frame_gaps = defaults.settings.frame_gaps);
    try_edit(&|case| {
        case.settings.frame_size = defaults.settings.frame_size;
        case.settings.max_frames = defaults.settings.max_frames;
    });
    try_edit(&|case| case.settings.tuning = 0);
    for bit in 0..u32::BITS {
        try_edit(&|case| case.settings.tuning &= !(1 << bit));
    }

    try_edit(&|case| case.environment.packet.clone_from(&defaults.environment.packet));
    try_edit(&|case| case.environment.packet.fill(0));
    try_edit(&|case| case.environment.is_unprivileged = false);
    try_edit(&|case| case.environment.program_type = defaults.environment.program_type);
    try_edit(&remove_uncalled_global_functions);
    for index in (0..global_function_count).rev() {
        try_edit(&|case| {
            let functions = &mut case.environment.global_functions;
            functions.drain(index.min(functions.len())..(index + 1).min(functions.len()));
        });
    }
    for map_index in (1..=map_count).rev() {
        try_edit(&|case| remove_map_if_unused(case, map_index));
    }

    try_edit(&|case| case.memory.clear());
    for bit in (0..=MAX_MEMORY_BYTES.ilog2()).rev() {
        try_edit(&|case| case.memory.truncate(case.memory.len().saturating_sub(1 << bit)));
    }
    try_edit(&|case| case.memory.fill(0));
    for word_index in 0..MAX_ZEROED_WORDS {
        try_edit(&|case| {
            if let Some(word) = case.memory.chunks_mut(8).nth(word_index) {
                word.fill(0);
            }
        });
    }
}

fn remove_uncalled_global_functions(case: &mut Case) {
    let starts = case.find_function_starts();
    case.environment.global_functions.retain(|function| starts.contains(&function.entry.into()));
}

/// Removes the map with `map_index` unless the code refers to it, and renumbers the later maps.
fn remove_map_if_unused(case: &mut Case, map_index: u32) {
    let get_map_index = |insn: &Insn| {
        matches!(insn.kind(), InsnKind::LoadObject(Object::MapByIndex | Object::ValueByIndex))
            .then_some(insn.imm as u32)
    };
    let mut insns = case.code.insns().to_vec();
    if insns.iter().any(|insn| get_map_index(insn) == Some(map_index)) {
        return;
    }
    for insn in &mut insns {
        insn.imm -= i64::from(get_map_index(insn) > Some(map_index));
    }
    case.code.rewrite(case.dialect(), |slots| *slots = insns);
    let environment = &mut case.environment;
    // Map 0 is the input memory.
    environment.maps.remove(map_index as usize - 1);
    environment.map_contents.remove(&map_index);
    let later_contents = environment.map_contents.split_off(&map_index);
    environment
        .map_contents
        .extend(later_contents.into_iter().map(|(index, contents)| (index - 1, contents)));
}

/// Replaces each constant other than 0 and 1 with the first of [`SIMPLE_CONSTANTS`] that still fails.
pub(super) fn simplify_constants(
    program: &mut TracedProgram,
    test: &mut InterestingnessTest<impl Predicate>,
) {
    // These edits change the operands of the wrong instruction on purpose.
    test.pinned_event = None;
    for index in (0..program.nodes.len()).rev().take(MAX_NODES) {
        let Some(node) = program.nodes.get(index).map(|traced| traced.node) else { continue };
        let Some(insn) = node.insn() else { continue };
        if !has_constant_operand(&insn) || matches!(insn.imm, 0 | 1) || test.is_past_deadline() {
            continue;
        }
        for value in SIMPLE_CONSTANTS.into_iter().take_while(|&value| value != insn.imm) {
            let Some(replacement) = replace_constant(node, insn, value) else { continue };
            let candidate = program.replace_node(index, replacement);
            if test.try_candidate(program, candidate) {
                break;
            }
        }
    }
}

/// Returns `node`, whose instruction is `insn`, with the constant `value`, if that can be encoded.
fn replace_constant(node: Node, insn: Insn, value: i64) -> Option<Node> {
    match (i32::try_from(value), insn.kind()) {
        (Ok(imm), InsnKind::LoadImm) => {
            return Some(Node::Insn(Insn::alu_imm(AluOp::Mov, insn.kind().width(), insn.dst, imm)));
        }
        (Err(_), _) if !insn.form.is_wide() => return None,
        _ => {}
    }
    let replaced = Insn { imm: value, ..insn };
    Some(match node {
        Node::Jump(_, target) => Node::Jump(replaced, target),
        _ => Node::Insn(replaced),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::*;

    #[test]
    fn only_the_inputs_that_the_failure_needs_remain() {
        let mut case = Case { memory: (1..=100).collect(), ..create_case("ldxb r0, [r1+9]; exit") };
        case.settings.tuning = 0b1110;
        let mut program = TracedProgram::new(case);
        let mut test =
            create_test(&program, |case, result| result == 10 && case.settings.tuning & 4 != 0);
        simplify_inputs(&mut program, &mut test);
        assert_eq!(program.case.memory, [0, 0, 0, 0, 0, 0, 0, 0, 9, 10]);
        assert_eq!(program.case.settings.tuning, 4);
    }

    #[test]
    fn each_constant_becomes_the_simplest_that_still_fails() {
        let mut program = create_program("lddw r0, 0x8000000000000123; add r0, 999; exit");
        let mut test = create_test(&program, |_, result| (result as i64) < 0);
        simplify_constants(&mut program, &mut test);
        assert_code(&program.case, "mov r0, -5; add r0, 3; exit");
    }
}
