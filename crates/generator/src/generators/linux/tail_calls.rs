//! Generates tail calls, from the entry function and from its callees.

use super::{CompoundGenerator, Family, maps::PROGRAM_ARRAY};
use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    pointer::Pointer,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Cond, Features, Insn, InsnKind, Object, Reg, RegSet, Width};
use bpfdiff_model::LinuxHelper;

pub(super) const GENERATORS: &[CompoundGenerator] = &[
    CompoundGenerator::new(
        Family::Map,
        config::COSTLY_WEIGHT,
        Features::TAIL_CALLS,
        Builder::generate_tail_call,
    ),
    CompoundGenerator::new(
        Family::Call,
        config::COSTLY_WEIGHT,
        Features::TAIL_CALLS.union(Features::CALLEE_TAIL_CALLS).union(Features::LOCAL_CALLS),
        Builder::generate_tail_call_count,
    ),
];

/// The entry of the program array that holds the program itself.
const SELF_ENTRY: u32 = 0;
/// The entry of the program array that holds a program which returns immediately.
const RETURNING_ENTRY: u32 = 1;
/// The entry of the program array that holds no program.
const EMPTY_ENTRY: u32 = 2;
pub(super) const PROGRAM_ENTRY_COUNT: u32 = 3;
/// The callers of a function with a tail call may use less than 256 bytes of stack.
const MAX_TAIL_CALL_DEPTH: usize = 3;

impl Builder {
    /// Fails unless a function at `depth` can make a tail call here.
    fn begin_tail_call(&mut self, depth: usize) -> EmitResult {
        self.require_unconstrained_exit()?;
        if depth > 0 {
            self.require_features(Features::CALLEE_TAIL_CALLS)?;
            (depth <= MAX_TAIL_CALL_DEPTH).ok_or(Unsatisfiable)?;
        }
        self.has_early_exit = true;
        self.invalidate_packet_pointers();
        self.begin_helper_call()
    }

    /// Emits a tail call whose entry is empty or out of range, or that succeeds until the kernel's
    /// limit is reached. That restarts the program in the entry function, and ends any other.
    fn generate_tail_call(&mut self) -> EmitResult {
        self.begin_tail_call(self.depth())?;
        let target = if self.depth() == 0 { SELF_ENTRY } else { RETURNING_ENTRY };
        let mut entry =
            self.rng.choose(&[target, target, EMPTY_ENTRY, PROGRAM_ENTRY_COUNT, u32::MAX]);
        // After a call of an empty entry, the number of remaining tail calls is unspecified.
        if entry == SELF_ENTRY && self.has_missed_tail_call {
            entry = PROGRAM_ENTRY_COUNT;
        }
        self.has_missed_tail_call |= entry == EMPTY_ENTRY;
        let entry = self.rng.randomize_ignored_bits(entry.into(), Width::W32);
        self.set_operand_value(Reg::R3, entry);
        self.pass_tail_call_arguments()?;
        self.finish_helper_call(&LinuxHelper::TAIL_CALL);
        Ok(())
    }

    /// Emits a loop around a function that makes a tail call, and sums its results. The sum shows
    /// exactly how many of the calls have succeeded.
    fn generate_tail_call_count(&mut self) -> EmitResult {
        let can_count = !self.has_missed_tail_call && !self.may_execute_repeatedly();
        can_count.ok_or(Unsatisfiable)?;
        self.require_features(Features::LOOPS)?;
        self.begin_tail_call(1)?;
        self.types.invalidate(RegSet::CALLER_SAVED);
        self.reserved = RegSet::CALLER_SAVED;
        let counter = self.allocate_scratch_register()?;
        let sum = self.choose_register(self.writable_registers())?;
        self.initialize_scalars(sum.into());
        let call_count = self.rng.next_in_range(config::TAIL_CALL_COUNTS);
        self.emit_constant(counter, call_count.into());

        let [head, entry] = [(); 2].map(|()| self.program.new_label());
        self.bind_label(head);
        self.emit_pointer(Reg::R1, Pointer::CONTEXT)?;
        self.emit(Node::Jump(Insn::from_kind(InsnKind::CallLocal), entry));
        let caller = self.function;
        self.function = self.program.add_function();
        self.bind_label(entry);
        self.emit_insn(Insn::load_object(Object::MapByIndex, Reg::R2, PROGRAM_ARRAY.into(), 0));
        self.emit(Node::Constant(Reg::R3, RETURNING_ENTRY.into()));
        self.emit_insn(LinuxHelper::TAIL_CALL.to_call_insn());
        self.emit(Node::Constant(Reg::R0, 0));
        self.emit_insn(Insn::EXIT);
        self.function = caller;

        self.emit_with_result(Node::Insn(Insn::alu_reg(AluOp::Add, Width::W64, sum, Reg::R0)));
        self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, counter, -1));
        self.emit(Node::Jump(Insn::branch_imm(Cond::Ne, Width::W64, counter, 0), head));
        self.record_call_results(RegSet::NONE);
        self.reserved = RegSet::NONE;
        Ok(())
    }

    /// Emits a tail call of the program that returns immediately. The state must be exposed
    /// already.
    pub(crate) fn emit_final_tail_call(&mut self) -> EmitResult {
        self.live = RegSet::NONE;
        self.emit_constant(Reg::R3, RETURNING_ENTRY.into());
        self.pass_tail_call_arguments()?;
        self.emit_insn(LinuxHelper::TAIL_CALL.to_call_insn());
        self.emit(Node::Constant(Reg::R0, 0));
        Ok(())
    }

    /// Passes the context in r1 and the program array in r2. r3 must hold the entry index.
    fn pass_tail_call_arguments(&mut self) -> EmitResult {
        self.reserved |= Reg::R3;
        self.pass_pointer(Reg::R1, Pointer::CONTEXT)?;
        self.pass_map(Reg::R2, PROGRAM_ARRAY);
        Ok(())
    }
}
