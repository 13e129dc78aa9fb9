//! Lifts bytecode to IR, so that an existing program can be edited like a generated one.

use crate::{
    constant::lower_wide_constant,
    program::{FunctionId, Label, Node, Program},
};
use bpfdiff_isa::{Code, Dialect, Insn, InsnKind, Semantics, Slot};
use bpfdiff_model::TEXT_START;
use bpfdiff_testcase::Case;

/// The number of slots after a constant that are searched for a `callx` that uses it.
const CALLX_SEARCH_SLOTS: usize = 16;

impl Program {
    /// Lifts `case` to a program that lowers to the same bytecode.
    ///
    /// All code is in the entry function, and a label precedes each node. A jump whose target is
    /// not the start of an instruction keeps its numeric offset.
    pub fn lift(case: &Case) -> Self {
        let mut program = Self::new(case.dialect());
        program.settings = case.settings;
        program.saves_registers = case.saves_registers;
        program.memory.clone_from(&case.memory);
        program.environment.copy_from(&case.environment);

        let insns = case.code.insns();
        let code_offsets: Vec<_> =
            (0..insns.len()).map(|index| match_code_address(&case.code, index)).collect();
        // A slot has a label unless it is the second slot of an `lddw` or of a code address.
        let mut labels = vec![None; insns.len()];
        for (index, insn) in insns.iter().enumerate() {
            let continues_address = index > 0 && code_offsets[index - 1].is_some();
            if insn.kind() != InsnKind::Continuation && !continues_address {
                labels[index] = Some(program.new_label());
            }
        }
        for (index, &insn) in insns.iter().enumerate() {
            let Some(label) = labels[index] else { continue };
            let node = match code_offsets[index] {
                Some(byte_offset) => {
                    let (base_index, base_label) = find_preceding_label(&labels, byte_offset / 8);
                    Node::CodeAddress(insn.dst, base_label, (byte_offset - 8 * base_index) as i32)
                }
                None => lift_insn(insn, Slot(index as u32), &labels, case.dialect()),
            };
            program.push(FunctionId::ENTRY, Node::Label(label));
            program.push(FunctionId::ENTRY, node);
        }
        program
            .environment
            .translate_code_positions(|slot| Some((*labels.get(slot as usize)?)?.index()));
        program
    }
}

/// Returns the node for `insn` at `slot`. `labels` holds the label of each slot.
fn lift_insn(insn: Insn, slot: Slot, labels: &[Option<Label>], dialect: Dialect) -> Node {
    let target_index = insn.get_code_distance().map(|distance| slot.jump_target(distance) as usize);
    match target_index.and_then(|index| *labels.get(index)?) {
        Some(target) if insn.kind().has_target() => Node::Jump(insn, target),
        Some(target) if dialect.has_context_argument() => Node::CodeAddress(insn.dst, target, 0),
        _ => Node::Insn(insn),
    }
}

/// Returns the index and the label of the last labelled slot at or before `index`.
fn find_preceding_label(labels: &[Option<Label>], index: usize) -> (usize, Label) {
    let mut candidates = labels.iter().enumerate().take(index + 1).rev();
    candidates.find_map(|(index, label)| Some((index, (*label)?))).expect("slot 0 has a label")
}

/// If the two slots at `index` load the operand of a `callx`, and that address is inside the code
/// or at most two slots past its end, returns the address as a byte offset into the code.
fn match_code_address(code: &Code, index: usize) -> Option<usize> {
    let dialect = code.dialect();
    if !dialect.semantics().contains(Semantics::CALLX_BY_ADDRESS) {
        return None;
    }
    let ([low, high], following) = code.insns()[index..].split_first_chunk()?;
    let address = u64::from(low.imm as u32) | (high.imm as u64) << 32;
    let byte_offset = usize::try_from(address.checked_sub(TEXT_START)?).ok()?;
    let next_use = following.iter().take(CALLX_SEARCH_SLOTS).find(|insn| insn.dst == low.dst)?;
    let is_code_address = byte_offset <= 8 * (code.insns().len() + 2)
        && next_use.kind() == InsnKind::CallRegister
        && lower_wide_constant(dialect, low.dst, address) == [*low, *high];
    is_code_address.then_some(byte_offset)
}
