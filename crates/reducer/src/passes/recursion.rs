//! Simplifies nested calls, for a bug that needs a call depth or a backward call.

use crate::traced_program::TracedProgram;
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Cond, Insn, InsnKind, Reg, RegSet, Width};
use bpfdiff_testcase::Case;

/// A shorter chain has no more instructions than the recursion.
const MIN_CHAIN_LENGTH: usize = 3;

/// Returns `program` with its first run of consecutive calls replaced by a counted recursion.
/// `entry` is the jump or the call that enters it: a jump saves an instruction, but not every
/// verifier allows it. `increment_op` is the addition or the subtraction that counts.
pub(super) fn convert_call_chain(
    program: &TracedProgram,
    entry: Insn,
    increment_op: AluOp,
) -> Option<Case> {
    let events = &program.trace.events;
    let chain = &events[events.iter().position(|event| event.is_local_call())?..];
    let depth = chain.iter().take_while(|event| event.is_local_call()).count();
    if depth < MIN_CHAIN_LENGTH {
        return None;
    }
    let body_index = program.find_node(chain.get(depth)?.slot);
    let call_indices: Vec<_> =
        chain[..depth].iter().map(|call| program.find_node(call.slot)).collect();
    let counter = (RegSet::ARGUMENTS - program.find_named_registers()).last()?;
    let update_counter = |op, imm| Node::Insn(Insn::alu_imm(op, Width::W64, counter, imm));
    let call = Insn::from_kind(InsnKind::CallLocal);
    let recursion_depth = depth - usize::from(entry == call);
    let branch_at_depth = Insn::branch_imm(Cond::Gt, Width::W64, counter, recursion_depth as i32);

    program.rewrite(|index, _| {
        Some(match call_indices.iter().position(|&call_index| call_index == index)? {
            0 => vec![update_counter(AluOp::Mov, 0), program.create_jump(entry, call_indices[1])],
            1 => vec![
                update_counter(increment_op, if increment_op == AluOp::Add { 1 } else { -1 }),
                program.create_jump(branch_at_depth, body_index),
                program.create_jump(call, index),
                Node::Insn(Insn::EXIT),
            ],
            _ => Vec::new(),
        })
    })
}

/// Returns a program that only calls backward, if `program` has such a call. No probe can end a recursive
/// call, so a bug in one would be attributed to a later instruction.
pub(super) fn isolate_backward_call(program: &TracedProgram) -> Option<Case> {
    let events = &program.trace.events;
    let call = events.iter().find(|event| event.is_local_call() && event.insn.offset < 0)?.insn;
    let exit = Node::Insn(Insn::EXIT);
    program.nodes.get(2)?;
    program.rewrite(|index, _| {
        Some(match index {
            0 => vec![program.create_jump(call, 2), exit],
            1 => vec![Node::Constant(Reg::R0, 1), exit],
            2 => vec![program.create_jump(call, 1), exit],
            _ => Vec::new(),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::create_program;

    fn create_chain(depth: usize) -> TracedProgram {
        create_program(&format!("{} mov r0, 9; exit", "call local +1; exit;".repeat(depth)))
    }

    #[test]
    fn the_recursion_reaches_the_same_depth_with_one_call() {
        let chain = create_chain(5);
        let recursion =
            TracedProgram::new(convert_call_chain(&chain, Insn::JUMP, AluOp::Add).unwrap());
        assert_eq!(recursion.trace.result, chain.trace.result);
        assert_eq!(recursion.trace.events.iter().map(|event| event.depth).max(), Some(5));
        let insns = recursion.case.code.insns();
        assert_eq!(insns.iter().filter(|insn| insn.kind() == InsnKind::CallLocal).count(), 1);
    }

    #[test]
    fn a_recursion_that_is_entered_by_a_call_is_valid() {
        let call = Insn::from_kind(InsnKind::CallLocal);
        let recursion =
            TracedProgram::new(convert_call_chain(&create_chain(5), call, AluOp::Sub).unwrap());
        assert_eq!(recursion.trace.events.iter().map(|event| event.depth).max(), Some(5));
        assert!(bpfdiff_oracle::validity::is_valid(&recursion.case));
    }

    #[test]
    fn a_short_chain_is_kept() {
        assert_eq!(
            convert_call_chain(&create_chain(MIN_CHAIN_LENGTH - 1), Insn::JUMP, AluOp::Add),
            None
        );
    }
}
