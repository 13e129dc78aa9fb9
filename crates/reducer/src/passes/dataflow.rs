//! Passes that remove an instruction by rewriting the instructions that use its result.

use crate::{
    interestingness::{InterestingnessTest, Predicate},
    traced_program::TracedProgram,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Insn, InsnKind, Reg, Source, Width};
use bpfdiff_testcase::Case;

/// Each node costs several candidates, so only the last ones are tried.
const MAX_NODES: usize = 64;

/// Returns a candidate for the node with this index and instruction, if the pass applies to it.
type Pass = fn(&TracedProgram, usize, Insn) -> Option<Case>;

const PASSES: [Pass; 4] =
    [propagate_copy, coalesce_copy, fold_into_offsets, move_access_to_offset_0];

pub(super) fn propagate_operands(
    program: &mut TracedProgram,
    test: &mut InterestingnessTest<impl Predicate>,
) {
    for index in (0..program.nodes.len()).rev().take(MAX_NODES) {
        if test.is_past_deadline() {
            return;
        }
        for pass in PASSES {
            let insn = program.nodes.get(index).and_then(|traced| traced.node.insn());
            let candidate = insn.and_then(|insn| pass(program, index, insn));
            test.try_candidate(program, candidate);
        }
    }
}

fn is_copy(insn: Insn) -> bool {
    insn.kind() == InsnKind::Alu(AluOp::Mov, Width::W64, Source::Reg)
}

/// Returns the index of the first node after `index` that writes `reg` without reading it, or the
/// number of nodes if there is none.
fn find_next_definition(program: &TracedProgram, index: usize, reg: Reg) -> usize {
    let defines =
        |insn: Insn| insn.written_register() == Some(reg) && !insn.read_registers().contains(reg);
    let mut later_indices = index + 1..program.nodes.len();
    let definition =
        later_indices.find(|&later| program.nodes[later].node.insn().is_some_and(defines));
    definition.unwrap_or(program.nodes.len())
}

/// Removes `copy`, and makes the following nodes use its source register.
fn propagate_copy(program: &TracedProgram, copy_index: usize, copy: Insn) -> Option<Case> {
    if !is_copy(copy) {
        return None;
    }
    let users = copy_index + 1..find_next_definition(program, copy_index, copy.dst);
    program.rewrite(|index, traced| {
        if index == copy_index {
            return Some(Vec::new());
        }
        let rename = |reg| if reg == copy.dst { copy.src } else { reg };
        users.contains(&index).then(|| vec![traced.rename_registers(rename)])
    })
}

/// Removes `copy`, and makes the preceding nodes compute into its destination register.
fn coalesce_copy(program: &TracedProgram, copy_index: usize, copy: Insn) -> Option<Case> {
    if !is_copy(copy) {
        return None;
    }
    program.rewrite(|index, traced| {
        if index == copy_index {
            return Some(Vec::new());
        }
        (index < copy_index).then(|| vec![traced.swap_registers(copy.dst, copy.src)])
    })
}

/// Removes the addition of a constant to a pointer, and adds it to the offsets of its accesses.
fn fold_into_offsets(
    program: &TracedProgram,
    addition_index: usize,
    addition: Insn,
) -> Option<Case> {
    let addend = match addition.kind() {
        InsnKind::Alu(AluOp::Add, Width::W64, Source::Imm) => addition.imm,
        InsnKind::Alu(AluOp::Sub, Width::W64, Source::Imm) => -addition.imm,
        _ => return None,
    };
    let users = addition_index + 1..=find_next_definition(program, addition_index, addition.dst);
    program.rewrite(|index, traced| {
        if index == addition_index {
            return Some(Vec::new());
        }
        let insn = traced.node.insn()?;
        if !users.contains(&index) || insn.base_register() != Some(addition.dst) {
            return None;
        }
        let offset = i16::try_from(i64::from(insn.offset) + addend).ok()?;
        Some(vec![Node::Insn(Insn { offset: offset.into(), ..insn })])
    })
}

/// Rotates the memory so that `access` has offset 0. A later pass can then truncate the memory.
fn move_access_to_offset_0(program: &TracedProgram, _: usize, access: Insn) -> Option<Case> {
    let base = access.base_register()?;
    if base == Reg::FRAME || access.offset < 8 {
        return None;
    }
    let mut case = program.rewrite(|_, traced| {
        let insn = traced.node.insn()?;
        let has_same_address = insn.base_register() == Some(base) && insn.offset == access.offset;
        has_same_address.then(|| vec![Node::Insn(Insn { offset: 0, ..insn })])
    })?;
    let rotation = (access.offset as usize).min(case.memory.len());
    case.memory.rotate_left(rotation);
    Some(case)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::*;

    fn apply_pass(pass: Pass, program: &TracedProgram, index: usize) -> Option<Case> {
        pass(program, index, program.nodes[index].node.insn().unwrap())
    }

    #[test]
    fn a_copy_is_propagated_until_its_destination_is_redefined() {
        let program =
            create_program("mov r2, 7; mov r3, r2; mov r0, r3; mov r3, 1; add r0, r3; exit");
        let case = apply_pass(propagate_copy, &program, 1).unwrap();
        assert_code(&case, "mov r2, 7; mov r0, r2; mov r3, 1; add r0, r3; exit");
        assert_eq!(apply_pass(propagate_copy, &program, 0), None);
    }

    #[test]
    fn a_copy_is_coalesced_with_the_preceding_code() {
        let program = create_program("mov r2, 7; neg r2; mov r0, r2; exit");
        assert_code(&apply_pass(coalesce_copy, &program, 2).unwrap(), "mov r0, 7; neg r0; exit");
    }

    #[test]
    fn a_pointer_addition_is_folded_into_offsets() {
        let program =
            create_program("mov r2, r10; sub r2, 16; stb [r2+1], 5; ldxb r0, [r2+1]; exit");
        let case = apply_pass(fold_into_offsets, &program, 1).unwrap();
        assert_code(&case, "mov r2, r10; stb [r2-15], 5; ldxb r0, [r2-15]; exit");
    }

    #[test]
    fn an_access_moves_to_offset_0_with_its_data() {
        let original = Case { memory: (0..32).collect(), ..create_case("ldxb r0, [r1+20]; exit") };
        let program = TracedProgram::new(original);
        let case = apply_pass(move_access_to_offset_0, &program, 0).unwrap();
        assert_code(&case, "ldxb r0, [r1]; exit");
        assert_eq!(run_model(&case), program.trace.result);
    }
}
