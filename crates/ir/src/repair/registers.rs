//! Edits that change the value of a register.

use super::edit::Edit;
use crate::program::{Node, Program, Site};
use bpfdiff_isa::{AluOp, Insn, InsnKind, Object, Reg, Width};

/// Operations that accept any scalar operands.
const TOTAL_OPERATIONS: [AluOp; 3] = [AluOp::Add, AluOp::Xor, AluOp::Or];

/// Sets `reg` to the upper half of `random_bits` before `site`.
pub(super) fn initialize_register(
    program: &mut Program,
    site: Site,
    reg: Reg,
    random_bits: u64,
) -> Edit {
    program.insert(site, &[Node::Constant(reg, random_bits >> 32)]);
    Edit::InitializeRegister
}

/// Turns the argument `reg` of the helper call at `site` into a pointer.
///
/// The first call treats the scalar as an offset from r10. The second call passes the input memory
/// instead. Further calls return `None`.
pub(super) fn make_pointer_argument(program: &mut Program, site: Site, reg: Reg) -> Option<Edit> {
    let add_frame_pointer = Node::Insn(Insn::alu_reg(AluOp::Add, Width::W64, reg, Reg::FRAME));
    let load_input_address = Node::Insn(Insn::load_object(Object::ValueByIndex, reg, 0, 0));
    let previous = program.get_preceding_nodes(site).last().copied();
    if previous == Some(load_input_address) {
        return None;
    }
    let node =
        if previous == Some(add_frame_pointer) { load_input_address } else { add_frame_pointer };
    program.insert(site, &[node]);
    Some(Edit::MakePointerArgument)
}

/// Replaces the instruction at `site` with one that verifiers are more likely to accept.
///
/// An ALU operation becomes one of [`TOTAL_OPERATIONS`]. If it already is one, it becomes a move of
/// an immediate, as does any other instruction that has a result. An `exit` is kept, and r0 is set
/// before it. The remaining instructions become a jump to the next instruction.
pub(super) fn replace_insn(program: &mut Program, site: Site, random_bits: u64) -> Edit {
    let imm = (random_bits >> 32) as i32;
    let create_move = |dst| Node::Insn(Insn::alu_imm(AluOp::Mov, Width::W64, dst, imm));
    let insn = program.node(site).insn().unwrap_or(Insn::JUMP);
    match (insn.kind(), insn.written_register()) {
        (InsnKind::Alu(op, width, _), _) if op != AluOp::Mov && !TOTAL_OPERATIONS.contains(&op) => {
            let new_op = TOTAL_OPERATIONS[random_bits as usize % TOTAL_OPERATIONS.len()];
            program.replace(site, Node::Insn(Insn::alu_imm(new_op, width, insn.dst, imm)));
        }
        (InsnKind::Exit, _) => program.insert(site, &[create_move(Reg::R0)]),
        (_, Some(written)) => program.replace(site, create_move(written)),
        (_, None) => {
            let next = program.new_label();
            program.insert(Site { index: site.index + 1, ..site }, &[Node::Label(next)]);
            program.replace(site, Node::Jump(Insn::JUMP, next));
        }
    }
    Edit::Replace
}
