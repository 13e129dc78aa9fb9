//! Generates deliberate faults, which a runtime must detect.

use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    pointer::{MemoryRegion, Pointer},
    profile::BudgetMode,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Features, Insn, InsnKind, Reg, RegSet, Semantics, Size, Source, Width};
use bpfdiff_model::{
    Fault, INPUT_START, READ_ONLY_START, STACK_START, TEXT_START, helpers::Helper,
    usable_stack_bytes,
};

/// A helper number that no adapter registers.
const UNKNOWN_HELPER: u32 = 0x7777;

impl Builder {
    /// Emits an epilogue that ends in `fault`. It exposes the state first, so that the state is
    /// compared too.
    pub(crate) fn emit_faulting_epilogue(&mut self, fault: Fault) {
        self.emit(Node::BodyEnd);
        self.expose_state();
        self.emit(Node::BodyStart);
        self.types.pointers &= Reg::FRAME;
        self.live = RegSet::NONE;
        let steps_before_fault = self.evaluator.steps();
        self.evaluator.stop();
        // If the target lacks the features for the fault, the program exits normally.
        let _ = self.emit_fault(fault, steps_before_fault);
        self.emit_insn(Insn::EXIT);
        // Let a tight budget run out shortly before, at, or shortly after the faulting instruction.
        if self.profile.budget_mode == BudgetMode::Tight && fault != Fault::OutOfBudget {
            let extra_steps = u64::from(self.rng.next_below(8));
            self.program.settings.budget = Some(steps_before_fault + extra_steps);
        }
    }

    fn emit_fault(&mut self, fault: Fault, steps_before_fault: u64) -> EmitResult {
        match fault {
            Fault::BadAccess => self.emit_out_of_bounds_access()?,
            Fault::DivisionByZero | Fault::DivisionOverflow => {
                self.emit_faulting_division(fault)?
            }
            Fault::CallTooDeep => self.emit_infinite_recursion()?,
            Fault::CallOutsideCode => self.emit_call_outside_code()?,
            Fault::UnsupportedInstruction => self.emit_unsupported_call()?,
            Fault::HelperFailed => self.emit_insn(Insn::call_helper(Helper::Fail.id())),
            Fault::RanOffTheEnd => self.emit_fallthrough_at_end()?,
            Fault::OutOfBudget => self.exhaust_budget(steps_before_fault),
        }
        Ok(())
    }

    /// Emits an access that crosses or just exceeds a region boundary, or whose address wraps.
    fn emit_out_of_bounds_access(&mut self) -> EmitResult {
        let form =
            self.choose_form(|kind| matches!(kind, InsnKind::Load(_) | InsnKind::Store(..)))?;
        let access_bytes = form.kind().access_size().ok_or(Unsatisfiable)?.bytes() as u32;
        let base = self.allocate_scratch_register()?;
        let displacement = self.rng.choose(&config::DISPLACEMENTS);

        // The offsets from a boundary at which the access exceeds it by `excess_bytes`.
        let excess_bytes = self.rng.next_in_range(1..=access_bytes + 1) as i32;
        let underflow = -excess_bytes;
        let overflow = excess_bytes - access_bytes as i32;

        let input_len = self.program.memory.len() as i32;
        let frame_bytes =
            usable_stack_bytes(self.profile.semantics, &self.profile.vm_config, 0, false) as i32;
        let (region, offset) = self.rng.choose(&[
            (MemoryRegion::Input, underflow),
            (MemoryRegion::Input, input_len + overflow),
            (self.current_frame(), underflow - frame_bytes),
            (self.current_frame(), overflow),
        ]);
        if self.rng.next_bool() {
            self.emit_pointer(base, Pointer { region, offset: offset - displacement })?;
        } else {
            let boundary = self.choose_absolute_boundary();
            let offset = self.rng.choose(&[underflow, overflow]);
            self.emit_constant(base, boundary.wrapping_add((offset - displacement) as u64));
        }
        let access = match form.kind() {
            InsnKind::Store(size, Source::Imm) => {
                Insn::store_imm(size, base, displacement, self.rng.next_immediate())
            }
            InsnKind::Store(size, Source::Reg) => Insn::store(size, base, displacement, Reg::R0),
            _ => Insn { dst: Reg::R0, src: base, offset: displacement, ..Insn::from_form(form) },
        };
        self.emit_insn(access);
        Ok(())
    }

    /// Chooses a constant address at a region boundary. Without fixed addresses, only 0 is known.
    fn choose_absolute_boundary(&mut self) -> u64 {
        if !self.has_semantics(Semantics::FIXED_ADDRESSES) {
            return 0;
        }
        let vm_config = self.profile.vm_config;
        let stack_span = (vm_config.stack_size() as u64) << u32::from(vm_config.frame_gaps);
        self.rng.choose(&[
            0,
            TEXT_START,
            STACK_START,
            STACK_START + stack_span,
            READ_ONLY_START,
            INPUT_START + (1 << 32),
        ])
    }

    /// Emits a division that causes `fault`, which is an overflow or a division by zero.
    fn emit_faulting_division(&mut self, fault: Fault) -> EmitResult {
        let is_overflow = fault == Fault::DivisionOverflow;
        let form = self.choose_form(|kind| match kind {
            InsnKind::Alu(op, ..) if is_overflow => matches!(op, AluOp::SDiv | AluOp::SMod),
            InsnKind::Alu(op, _, source) => op.is_division() && source == Source::Reg,
            _ => false,
        })?;
        let width = form.kind().width();
        let dividend =
            if is_overflow { 1 << (width.bits() - 1) } else { self.rng.next_boundary_value(width) };
        let divisor = if is_overflow { u64::MAX } else { 0 };

        let mut insn = Insn { dst: self.allocate_scratch_register()?, ..Insn::from_form(form) };
        let dividend = self.rng.randomize_ignored_bits(dividend, width);
        let divisor = self.rng.randomize_ignored_bits(divisor, width);
        self.emit_constant(insn.dst, dividend);
        if form.has_src() {
            insn.src = self.allocate_scratch_register()?;
            self.emit_constant(insn.src, divisor);
        } else {
            insn.imm = -1;
        }
        self.emit_insn(insn);
        Ok(())
    }

    /// Emits a call and an `exit`, and continues in the callee, which is laid out last. Returns the
    /// call node.
    fn enter_last_function(&mut self) -> EmitResult<Node> {
        self.require_features(Features::LOCAL_CALLS)?;
        let entry = self.program.new_label();
        let call = Node::Jump(Insn::from_kind(InsnKind::CallLocal), entry);
        self.emit(call);
        self.emit_insn(Insn::EXIT);
        self.program.reverse_layout = false;
        self.function = self.program.add_function();
        self.bind_label(entry);
        Ok(call)
    }

    fn emit_infinite_recursion(&mut self) -> EmitResult {
        let call = self.enter_last_function()?;
        // Count the calls in the input memory, which shows the depth at which the runtime stopped.
        if self.has_semantics(Semantics::FIXED_ADDRESSES | Semantics::CALLS_PRESERVE_REGISTERS) {
            self.emit_pointer(Reg::R1, Pointer::INPUT)?;
            self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, Reg::R0, 1));
            self.emit_insn(Insn::store(Size::DW, Reg::R1, 0, Reg::R0));
        }
        self.emit(call);
        Ok(())
    }

    fn emit_call_outside_code(&mut self) -> EmitResult {
        const INVALID_ADDRESSES: [u64; 6] = [
            0,
            TEXT_START - 8,
            TEXT_START - 1,
            TEXT_START + (1 << 32),
            TEXT_START + (1 << 35),
            u64::MAX,
        ];
        let dst = self.allocate_scratch_register()?;
        let last_slot = self.program.new_label();
        self.enter_last_function()?;
        let address = if self.rng.next_bool() {
            Node::Constant(dst, self.rng.choose(&INVALID_ADDRESSES))
        } else {
            // Byte 7 of the last slot is the last valid address. The other offsets are outside.
            Node::CodeAddress(dst, last_slot, self.rng.choose(&[7, 8, 8, 9, 16]))
        };
        self.emit(address);
        self.emit_insn(Insn { dst, ..Insn::from_kind(InsnKind::CallRegister) });
        self.bind_label(last_slot);
        Ok(())
    }

    /// Emits a call of an unknown helper, or of the second slot of an `lddw`.
    fn emit_unsupported_call(&mut self) -> EmitResult {
        let calls_second_slot =
            self.supports(Features::CALLX | Features::LDDW) && self.rng.next_bool();
        if !calls_second_slot {
            self.emit_insn(Insn::call_helper(UNKNOWN_HELPER));
            return Ok(());
        }
        let dst = self.allocate_scratch_register()?;
        let lddw_label = self.program.new_label();
        self.bind_label(lddw_label);
        self.emit(Node::CodeAddress(dst, lddw_label, 8));
        self.emit_insn(Insn { dst, ..Insn::from_kind(InsnKind::CallRegister) });
        Ok(())
    }

    /// Makes the last instruction of the program one that falls through to the next slot.
    fn emit_fallthrough_at_end(&mut self) -> EmitResult {
        let final_exit = self.program.new_label();
        let caller = self.function;
        self.enter_last_function()?;
        let last_node = match self.rng.next_below(4) {
            0 => Node::Constant(Reg::R0, self.rng.next_boundary_value(Width::W64)),
            1 => Node::Insn(Insn::call_helper(Helper::Mix.id())),
            2 => Node::Insn(Insn::store_imm(Size::B, Reg::FRAME, -1, 1)),
            _ => Node::Jump(Insn::from_kind(InsnKind::CallLocal), final_exit),
        };
        self.emit(last_node);
        // Append the epilogue's `exit` to the caller, where it serves as the callee of `last_node`.
        self.function = caller;
        self.bind_label(final_exit);
        Ok(())
    }

    /// Sets a budget that runs out within the `step_count` steps so far, or in an infinite loop
    /// that follows them.
    fn exhaust_budget(&mut self, step_count: u64) {
        let random_step = self.rng.next_below(step_count as u32 + 1).into();
        let step_in_loop = step_count + u64::from(self.rng.next_in_range(1..=64));
        let budget = self.rng.choose(&[
            0,
            1,
            random_step,
            random_step,
            random_step,
            step_count - 1,
            step_count,
            step_in_loop,
        ]);
        if budget > step_count {
            let head = self.program.new_label();
            self.bind_label(head);
            let slot_count = self.rng.next_below(3);
            self.emit_filler(slot_count, false);
            self.emit(Node::Jump(Insn::JUMP, head));
        }
        self.program.settings.budget = Some(budget);
    }
}
