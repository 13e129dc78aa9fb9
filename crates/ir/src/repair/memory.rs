//! Edits that make a memory access safe. Each function returns `None` if its edit does not apply.

use super::edit::Edit;
use crate::program::{Node, Program, Site};
use bpfdiff_isa::{AluOp, Insn, InsnKind, Reg, Size, Width};

/// Clamps the offset of the access at `site` to its bounds.
pub(super) fn clamp_offset(program: &mut Program, site: Site) -> Option<Edit> {
    let Node::Access(insn, min_offset, max_offset) = program.node(site) else {
        return None;
    };
    let offset = insn.offset.clamp(min_offset.into(), max_offset.into());
    if offset == insn.offset {
        return None;
    }
    program.replace(site, Node::Access(Insn { offset, ..insn }, min_offset, max_offset));
    Some(Edit::ClampOffset)
}

/// Rounds the offset of the access at `site` down so that the address is aligned, or up if the
/// result would be out of bounds.
pub(super) fn align_offset(program: &mut Program, site: Site) -> Option<Edit> {
    let Node::Access(insn, min_offset, max_offset) = program.node(site) else {
        return None;
    };
    let size = insn.kind().access_size()?.bytes() as i32;
    // A bound is aligned unless it was saturated to the range of the offset field.
    let aligned_bound = i32::from(if min_offset == i16::MIN { max_offset } else { min_offset });
    let mut offset = insn.offset - (insn.offset - aligned_bound).rem_euclid(size);
    if offset < min_offset.into() {
        offset += size;
    }
    if offset == insn.offset {
        return None;
    }
    program.replace(site, Node::Access(Insn { offset, ..insn }, min_offset, max_offset));
    Some(Edit::AlignOffset)
}

/// Adds the positive offset of the access at `site` to its base register instead, and subtracts it
/// again afterwards, so that the base does not point below the start of its region.
pub(super) fn rebase_pointer(program: &mut Program, site: Site) -> Option<Edit> {
    let access = program.node(site).insn()?;
    let base = access.base_register().filter(|&base| base != Reg::FRAME && access.offset > 0)?;
    let create_add = |addend| Node::Insn(Insn::alu_imm(AluOp::Add, Width::W64, base, addend));
    let mut nodes = vec![create_add(access.offset), Node::Insn(Insn { offset: 0, ..access })];
    if access.written_register() != Some(base) {
        nodes.push(create_add(-access.offset));
    }
    program.replace(site, nodes.pop()?);
    program.insert(site, &nodes);
    Some(Edit::RebasePointer)
}

/// Narrows the load at `site` to one byte.
pub(super) fn narrow_load(program: &mut Program, site: Site) -> Option<Edit> {
    let insn = program.node(site).insn()?;
    if !matches!(insn.kind(), InsnKind::Load(size) if size != Size::B) {
        return None;
    }
    program.replace(site, Node::Insn(Insn::load(Size::B, insn.dst, insn.src, insn.offset)));
    Some(Edit::NarrowLoad)
}

/// Masks the index of a [`Node::Index`]. `site` is either that node, or an access whose base
/// register it defines.
pub(super) fn bound_index(program: &mut Program, site: Site) -> Option<Edit> {
    let mut index_site = site;
    if let Some(base) = program.node(site).insn()?.base_register() {
        let writes_base =
            |node: &Node| node.insn().is_some_and(|insn| insn.written_register() == Some(base));
        index_site.index = program.get_preceding_nodes(site).iter().rposition(writes_base)? as u32;
    }
    let Node::Index { index, mask, .. } = program.node(index_site) else {
        return None;
    };
    let mask_node = Node::Insn(Insn::alu_imm(AluOp::And, Width::W64, index, mask));
    if program.get_preceding_nodes(index_site).last() == Some(&mask_node) {
        return None;
    }
    program.insert(index_site, &[mask_node]);
    Some(Edit::BoundIndex)
}

/// Restores the last omitted check before `access` in the same function or, if there is none, one
/// in another function. `edit` selects between packet bounds checks and null checks.
pub(super) fn restore_check(program: &mut Program, access: Site, edit: Edit) -> Option<Edit> {
    // A bounds check compares two registers, and a null check compares with an immediate.
    let compares_registers = edit == Edit::CheckPacket;
    let mut candidates = Vec::new();
    for function in program.functions() {
        for (&node, index) in program.nodes(function).iter().zip(0..) {
            if let Node::OmittedCheck(check, target) = node
                && check.form.has_src() == compares_registers
                && (function != access.function || index < access.index)
            {
                candidates.push((Site { function, index }, Node::Jump(check, target)));
            }
        }
    }
    let (site, jump) = candidates
        .into_iter()
        .max_by_key(|(site, _)| (site.function == access.function, site.index))?;
    program.replace(site, jump);
    Some(edit)
}
