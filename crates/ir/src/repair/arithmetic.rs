//! Edits for divisors and shift counts. Each function returns `None` if its edit does not apply.

use super::edit::Edit;
use crate::program::{Node, Program, Site};
use bpfdiff_isa::{AluOp, Cond, Insn, InsnKind, Reg, Source, Width};

/// Makes the divisor of the division at `site` nonzero.
pub(super) fn guard_divisor(program: &mut Program, site: Site) -> Option<Edit> {
    let insn = program.node(site).insn()?;
    match insn.kind() {
        InsnKind::Alu(op, _, Source::Imm) if op.is_division() && insn.imm == 0 => {
            program.replace(site, Node::Insn(Insn { imm: 1, ..insn }));
            Some(Edit::GuardDivisor)
        }
        InsnKind::Alu(op, width, Source::Reg) if op.is_division() => {
            guard_register_divisor(program, site, insn.src, width)
        }
        _ => None,
    }
}

/// The first call inserts a zero check, which leaves nonzero values of `divisor` unchanged. A
/// verifier that tracks only ranges may not benefit from that check, so the second call restricts
/// `divisor` to a range that starts at 1.
fn guard_register_divisor(
    program: &mut Program,
    site: Site,
    divisor: Reg,
    width: Width,
) -> Option<Edit> {
    let update_divisor = |op, imm| Node::Insn(Insn::alu_imm(op, Width::W64, divisor, imm));
    let set_to_one = update_divisor(AluOp::Mov, 1);
    let restrict_range = [update_divisor(AluOp::And, i32::MAX >> 1), update_divisor(AluOp::Add, 1)];

    let preceding = program.get_preceding_nodes(site);
    if preceding.ends_with(&restrict_range) {
        return None;
    }
    let has_zero_check =
        matches!(preceding, [.., Node::Jump(..), node, Node::Label(_)] if *node == set_to_one);
    if has_zero_check {
        program.insert(site, &restrict_range);
        return Some(Edit::GuardDivisor);
    }

    let mut check = Insn::branch_imm(Cond::Ne, width, divisor, 0);
    if !program.dialect.features().has(check.form) {
        // Without 32-bit jumps, a set bit in the low half proves that the divisor is nonzero.
        check = Insn::branch_imm(Cond::Set, Width::W64, divisor, i32::MAX);
    }
    let nonzero = program.new_label();
    program.insert(site, &[Node::Jump(check, nonzero), set_to_one, Node::Label(nonzero)]);
    Some(Edit::GuardDivisor)
}

/// Reduces the immediate count of the shift at `site` modulo the operand width.
pub(super) fn mask_shift_count(program: &mut Program, site: Site) -> Option<Edit> {
    let insn = program.node(site).insn()?;
    let InsnKind::Alu(op, width, Source::Imm) = insn.kind() else {
        return None;
    };
    let masked_count = insn.imm & i64::from(width.bits() - 1);
    if !op.is_shift() || masked_count == insn.imm {
        return None;
    }
    program.replace(site, Node::Insn(Insn { imm: masked_count, ..insn }));
    Some(Edit::MaskShift)
}
