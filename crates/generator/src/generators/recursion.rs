//! Generates a function that calls itself a fixed number of times:
//!
//! ```text
//! function:
//! stxdw [%r10-16], VALUE     the value has to survive the inner calls
//! mov %r0, VALUE
//! mul VALUE, 3
//! add COUNTER, -1
//! jeq COUNTER, 0, done
//! call local function
//! done:
//! ldxdw VALUE, [%r10-16]
//! add %r0, VALUE
//! exit
//! ```

use super::compound::{CompoundGenerator, Family};
use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    pointer::SCRATCH_OFFSET,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Cond, Features, Insn, InsnKind, Reg, RegSet, Semantics, Size, Width};

pub(super) const GENERATORS: &[CompoundGenerator] = &[CompoundGenerator::new(
    Family::Call,
    1,
    Features::LOCAL_CALLS.union(Features::RECURSION),
    Builder::generate_recursion,
)];

/// The number of instructions that one level of the recursion executes, at most.
const STEPS_PER_LEVEL: u64 = 10;

impl Builder {
    fn generate_recursion(&mut self) -> EmitResult {
        self.require_no_caller_saved_counter()?;
        let max_levels = self.profile.get_max_frames() - self.depth() as u32 - 1;
        if max_levels < 2 || self.profile.target.has_value_analysis {
            return Err(Unsatisfiable);
        }
        let extra_levels = match self.profile.target.extended_max_frames {
            Some(_) => {
                self.profile.vm_config.max_frames - self.profile.target.dialect.default_max_frames()
            }
            None => 0,
        };
        let level_count =
            self.rng.choose(&[2, 3.min(max_levels), max_levels, max_levels + extra_levels]);
        let value = self.choose_register(RegSet::ARGUMENTS)?;
        let counter = self.choose_register(RegSet::ARGUMENTS - value)?;
        self.prepare_scalar(value, Width::W64);
        self.fold_live_values(RegSet::CALLER_SAVED - value);
        self.emit_constant(counter, level_count.into());

        let [entry, done] = [(); 2].map(|()| self.program.new_label());
        let call = Node::Jump(Insn::from_kind(InsnKind::CallLocal), entry);
        self.emit(call);
        let caller = self.function;
        self.function = self.program.add_function();
        self.bind_label(entry);
        // A frame at the deepest level can be too small for the value.
        let frame_bytes = self.get_frame_bytes(self.depth() + level_count as usize);
        let uses_stack = frame_bytes >= -SCRATCH_OFFSET && level_count <= max_levels;
        if uses_stack {
            if self.has_semantics(Semantics::MANUAL_FRAMES) {
                self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, Reg::FRAME, -frame_bytes));
            }
            self.emit_insn(Insn::store(Size::DW, Reg::FRAME, SCRATCH_OFFSET, value));
        }
        self.emit_insn(Insn::alu_reg(AluOp::Mov, Width::W64, Reg::R0, value));
        self.emit_insn(Insn::alu_imm(AluOp::Mul, Width::W64, value, 3));
        self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, counter, -1));
        self.emit(Node::Jump(Insn::branch_imm(Cond::Eq, Width::W64, counter, 0), done));
        self.emit(call);
        self.bind_label(done);
        if uses_stack {
            self.emit_insn(Insn::load(Size::DW, value, Reg::FRAME, SCRATCH_OFFSET));
            self.emit_insn(Insn::alu_reg(AluOp::Add, Width::W64, Reg::R0, value));
        }
        self.emit_insn(Insn::EXIT);
        self.max_steps += STEPS_PER_LEVEL * u64::from(level_count * self.nested_iterations);
        self.function = caller;
        self.record_call_results(Reg::R0.into());
        Ok(())
    }
}
