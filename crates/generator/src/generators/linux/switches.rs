//! Generates a `gotox` through a jump table.

use super::{CompoundGenerator, Family, maps::JUMP_TABLE};
use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    generators::arithmetic::DestinationUse,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Features, Insn, InsnKind, Object, RegSet, Size, Width};
use bpfdiff_testcase::MapContents;
use std::mem;

pub(super) const GENERATORS: &[CompoundGenerator] = &[CompoundGenerator::new(
    Family::Jump,
    2 * config::COSTLY_WEIGHT,
    Features::JUMP_TABLES,
    Builder::generate_switch,
)];

impl Builder {
    /// Creates a label for each entry of the jump table.
    pub(super) fn create_jump_targets(&mut self) {
        let entry_count = self.get_map(JUMP_TABLE).max_entries;
        self.jump_targets = (0..entry_count).map(|_| self.program.new_label()).collect();
        let positions = self.jump_targets.iter().map(|label| label.index()).collect();
        self.program
            .environment
            .map_contents
            .insert(JUMP_TABLE.into(), MapContents::Targets(positions));
    }

    /// Emits the program's only switch. Each case changes a scalar, and may fall through.
    fn generate_switch(&mut self) -> EmitResult {
        let last_entry = self.jump_targets.len().checked_sub(1).ok_or(Unsatisfiable)? as i32;
        let target = self.allocate_scratch_register()?;
        self.types.invalidate(target.into());
        let index = self.prepare_destination(DestinationUse::Lossy, Width::W64, None)?;
        self.emit_with_result(Node::Insn(Insn::alu_imm(
            AluOp::And,
            Width::W64,
            index,
            8 * last_entry,
        )));
        self.emit_insn(Insn::load_object(Object::ValueByIndex, target, JUMP_TABLE.into(), 0));
        self.emit_insn(Insn::alu_reg(AluOp::Add, Width::W64, target, index));
        self.emit_insn(Insn::load(Size::DW, target, target, 0));
        self.emit_insn(Insn { dst: target, ..Insn::from_kind(InsnKind::JumpRegister) });
        self.reserved = RegSet::NONE;

        let mut labels = mem::take(&mut self.jump_targets);
        let end = self.program.new_label();
        while !labels.is_empty() {
            let label = labels.swap_remove(self.rng.next_below(labels.len() as u32) as usize);
            self.bind_label(label);
            let slot_count = self.rng.next_in_range(1..=3);
            self.emit_filler(slot_count, false);
            if self.rng.next_bool() {
                self.emit(Node::Jump(Insn::JUMP, end));
            }
        }
        self.bind_label(end);
        Ok(())
    }
}
