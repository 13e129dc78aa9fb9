//! Passes that rewrite single nodes, applied to groups of decreasing size as in delta debugging.

use crate::{
    interestingness::{InterestingnessTest, Predicate},
    traced_program::{TracedNode, TracedProgram},
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Insn, InsnKind, Reg, Source, Width};
use bpfdiff_model::{Flow, helpers::Helper};
use std::ops::RangeInclusive;

/// Returns the replacement for a node, or `None` if the pass does not apply to it.
type Pass = fn(&TracedProgram, &TracedNode) -> Option<Vec<Node>>;

/// Each pass, with the smallest group of nodes that it is applied to.
const PASSES: [(Pass, usize); 9] = [
    (remove_dead_node, 1),
    (pad_unexecuted_node, 16),
    (remove_node, 1),
    (replace_with_effect, 1),
    (replace_call_with_jump, 1),
    (replace_pointer_reload, 1),
    (replace_identity_call, 1),
    // For a bug that needs a slot number or a jump distance. One of r0 and r9 is usually unused.
    (|_, traced| replace_with_padding(traced, Reg::R0), 4),
    (|_, traced| replace_with_padding(traced, Reg::new(9)?), 4),
];

/// Applies the passes until none of them makes progress.
pub(super) fn sweep_nodes(
    program: &mut TracedProgram,
    test: &mut InterestingnessTest<impl Predicate>,
) {
    let mut has_progress = true;
    while has_progress && !test.is_past_deadline() {
        has_progress = false;
        let mut group_size = program.nodes.len().next_power_of_two();
        while group_size > 0 {
            for (pass, min_group_size) in PASSES {
                has_progress |= apply_to_groups(pass, min_group_size..=group_size, program, test);
            }
            group_size = (group_size / 2).min(program.nodes.len().next_power_of_two());
        }
        has_progress |= shorten_padding(program, test);
    }
}

/// Tries `pass` on consecutive groups of the nodes that it applies to, each with a size in
/// `group_sizes`. Returns true if `program` changed.
fn apply_to_groups(
    pass: Pass,
    group_sizes: RangeInclusive<usize>,
    program: &mut TracedProgram,
    test: &mut InterestingnessTest<impl Predicate>,
) -> bool {
    let mut has_progress = false;
    // Groups are taken from the end, so that an edit does not shift the indices of the next.
    let mut end = program.nodes.len();
    while !test.is_past_deadline() {
        let group: Vec<_> = (0..end.min(program.nodes.len()))
            .rev()
            .filter(|&index| pass(program, &program.nodes[index]).is_some())
            .take(*group_sizes.end())
            .collect();
        if !group_sizes.contains(&group.len()) {
            break;
        }
        let range = group[group.len() - 1]..end;
        let candidate =
            program.rewrite(
                |index, traced| if range.contains(&index) { pass(program, traced) } else { None },
            );
        has_progress |= test.try_candidate(program, candidate);
        end = range.start;
    }
    has_progress
}

fn remove_dead_node(_: &TracedProgram, traced: &TracedNode) -> Option<Vec<Node>> {
    (!traced.is_live).then(Vec::new)
}

/// Keeps the slot numbers and the jump distances of all other nodes.
fn pad_unexecuted_node(_: &TracedProgram, traced: &TracedNode) -> Option<Vec<Node>> {
    if traced.first_event.is_some() || traced.node == Node::Insn(Insn::EXIT) {
        return None;
    }
    replace_with_padding(traced, Reg::R0)
}

fn remove_node(_: &TracedProgram, _: &TracedNode) -> Option<Vec<Node>> {
    Some(Vec::new())
}

/// Replaces a computation with its last value, a branch or a `gotox` with its last direction, and `callx` with
/// a direct call.
fn replace_with_effect(program: &TracedProgram, traced: &TracedNode) -> Option<Vec<Node>> {
    let event = program.get_last_event(traced)?;
    let insn = traced.node.insn()?;
    match (insn.kind(), event.flow?, traced.node) {
        (InsnKind::LoadImm | InsnKind::Alu(AluOp::Mov | AluOp::Hor, _, Source::Imm), ..) => None,
        (InsnKind::Branch(..), Flow::Jump, Node::Jump(_, target)) => {
            Some(vec![Node::Jump(Insn::JUMP, target)])
        }
        (InsnKind::Branch(..), Flow::Next, _) => Some(Vec::new()),
        (InsnKind::JumpRegister, ..) => {
            let target_slot = program.trace.events.get(traced.last_event? + 1)?.slot;
            Some(vec![program.create_jump(Insn::JUMP, program.find_node(target_slot))])
        }
        (_, Flow::CallAddress(_), _) => {
            let callee_slot = program.trace.events.get(traced.last_event? + 1)?.slot;
            let call = Insn::from_kind(InsnKind::CallLocal);
            Some(vec![program.create_jump(call, program.find_node(callee_slot))])
        }
        (_, Flow::Next, _) => Some(vec![Node::Constant(insn.written_register()?, event.result?)]),
        _ => None,
    }
}

fn replace_call_with_jump(_: &TracedProgram, traced: &TracedNode) -> Option<Vec<Node>> {
    let Node::Jump(insn, callee) = traced.node else { return None };
    (insn.kind() == InsnKind::CallLocal).then(|| vec![Node::Jump(Insn::JUMP, callee)])
}

/// Replaces the load of a spilled pointer with a copy of r1, which is usually the same pointer.
fn replace_pointer_reload(program: &TracedProgram, traced: &TracedNode) -> Option<Vec<Node>> {
    let insn = traced.node.insn()?;
    let loads_pointer = matches!(insn.kind(), InsnKind::Load(_))
        && program.get_last_event(traced)?.result.is_none();
    loads_pointer
        .then(|| vec![Node::Insn(Insn::alu_reg(AluOp::Mov, Width::W64, insn.dst, Reg::R1))])
}

/// Replaces a call of the helper that returns its argument with a copy, which works for a pointer too.
fn replace_identity_call(_: &TracedProgram, traced: &TracedNode) -> Option<Vec<Node>> {
    let insn = traced.node.insn()?;
    let is_identity =
        insn.kind() == InsnKind::CallHelper && insn.imm == i64::from(Helper::Identity.id());
    is_identity.then(|| vec![Node::Insn(Insn::alu_reg(AluOp::Mov, Width::W64, Reg::R0, Reg::R1))])
}

/// Replaces the node with as many slots of `mov reg, 0`, unless it is such padding already.
fn replace_with_padding(traced: &TracedNode, reg: Reg) -> Option<Vec<Node>> {
    let filler = Insn::alu_imm(AluOp::Mov, Width::W64, reg, 0);
    match traced.node {
        Node::Padding(insn, _) if Insn { dst: reg, ..insn } == filler => None,
        _ => Some(vec![Node::Padding(filler, traced.slot_count)]),
    }
}

/// Finds the minimal length of each padding node by bisection. Returns true if `program` changed.
fn shorten_padding(
    program: &mut TracedProgram,
    test: &mut InterestingnessTest<impl Predicate>,
) -> bool {
    let mut has_progress = false;
    for index in (0..program.nodes.len()).rev() {
        let mut removed_slots =
            program.nodes.get(index).map_or(0, |traced| traced.slot_count.next_power_of_two());
        while removed_slots > 0
            && !test.is_past_deadline()
            && let Some(&TracedNode { node: Node::Padding(insn, count), .. }) =
                program.nodes.get(index)
        {
            if removed_slots < count {
                let candidate =
                    program.replace_node(index, Node::Padding(insn, count - removed_slots));
                has_progress |= test.try_candidate(program, candidate);
            }
            removed_slots /= 2;
        }
    }
    has_progress
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::*;
    use bpfdiff_testcase::Case;

    fn apply_to_all_nodes(pass: Pass, source: &str) -> Case {
        let program = create_program(source);
        program.rewrite(|_, traced| pass(&program, traced)).unwrap()
    }

    #[test]
    fn dead_and_unexecuted_nodes_are_removed() {
        let case = apply_to_all_nodes(
            remove_dead_node,
            "mov r2, 1; mov r0, 2; add r2, r0; exit; neg r0; exit",
        );
        assert_code(&case, "mov r0, 2; exit");
    }

    #[test]
    fn computations_and_branches_are_replaced_with_their_effects() {
        let source = "mov r0, 6; mul r0, 7; jeq r0, 1, +1; jne r0, 1, +1; neg r0; exit";
        assert_code(
            &apply_to_all_nodes(replace_with_effect, source),
            "mov r0, 6; mov r0, 42; ja +1; neg r0; exit",
        );
    }

    #[test]
    fn a_call_is_replaced_with_a_jump() {
        let case =
            apply_to_all_nodes(replace_call_with_jump, "call local +1; exit; mov r0, 1; exit");
        assert_code(&case, "ja +1; exit; mov r0, 1; exit");
    }

    #[test]
    fn only_the_reload_of_a_pointer_is_replaced() {
        let source = "stxdw [r10-8], r1; stb [r10-9], 1; ldxdw r2, [r10-8]; ldxb r0, [r10-9]; exit";
        let expected = source.replace("ldxdw r2, [r10-8]", "mov r2, r1");
        assert_code(&apply_to_all_nodes(replace_pointer_reload, source), &expected);
    }

    #[test]
    fn a_sweep_keeps_exactly_the_length_that_the_failure_needs() {
        let additions: String = (0..60).map(|addend| format!("add r0, {addend};")).collect();
        let mut program = create_program(&format!("mov r0, 0; {additions} exit"));
        let mut test = create_test(&program, |case, _| case.code.insns().len() >= 37);
        sweep_nodes(&mut program, &mut test);
        assert_eq!(program.case.code.insns().len(), 37);
        // One padding node, fewer instructions than its minimum group size, and the exit.
        assert!(program.nodes.len() <= 5, "{}", program.case.code.display(true));
    }

    #[test]
    fn padding_is_shortened_to_the_minimum() {
        let mut program = create_program(".repeat 1000 mov r0, 0; exit");
        let mut test = create_test(&program, |case, _| case.code.insns().len() > 333);
        assert!(shorten_padding(&mut program, &mut test));
        assert_code(&program.case, ".repeat 333 mov r0, 0; exit");
    }
}
