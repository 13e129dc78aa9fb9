//! Prologues, which initialize the registers and the stack bytes that a function may read.

use crate::{
    builder::Builder,
    config,
    pointer::{ENTRY_ARGUMENT_OFFSET, Frame, MAX_USABLE_BYTES, Pointer, SCRATCH_OFFSET},
    register_types::RegisterTypes,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Cond, Insn, Reg, RegSet, Semantics, Size, Width};
use bpfdiff_model::usable_stack_bytes;
use bpfdiff_testcase::Case;
use std::ops::Range;

/// Offset in the input memory of the entry loop's one-byte counter.
const ENTRY_LOOP_COUNTER_OFFSET: usize = Case::REGISTER_AREA_BYTES - 1;

impl Builder {
    /// Starts the evaluator, and emits the prologue of the entry function.
    pub(crate) fn emit_prologue(&mut self) {
        if self.profile.has_entry_loop {
            let iteration_count = self.rng.choose(&config::ITERATION_COUNTS);
            self.program.memory[ENTRY_LOOP_COUNTER_OFFSET] = iteration_count as u8;
        }
        self.evaluator.start(&self.program);
        self.frames.clear();
        self.stores.clear();
        self.types = RegisterTypes::default();
        self.record_pointer(Reg::R1, self.entry_argument());

        self.emit(Node::BodyEnd);
        let mut entry_result = RegSet::NONE;
        if self.profile.has_entry_loop {
            self.emit_entry_loop();
        } else if self.profile.has_entry_insn {
            entry_result = self.emit_entry_insn();
        }
        self.emit_frame_setup(Some(Reg::R1));
        if self.has_semantics(Semantics::CONTEXT_ARGUMENT) {
            self.emit_input_address(Reg::R1);
        }
        self.emit_register_initialization(entry_result);
        self.emit(Node::BodyStart);
    }

    /// Returns the pointer that r1 holds at entry. Each call passes it on to the callee.
    pub(crate) fn entry_argument(&self) -> Pointer {
        if self.has_semantics(Semantics::CONTEXT_ARGUMENT) {
            Pointer::CONTEXT
        } else {
            Pointer::INPUT
        }
    }

    /// Sets `reg` to the start of the input memory, in the entry function. All other pointers
    /// except r10 become invalid.
    pub(crate) fn emit_input_address(&mut self, reg: Reg) {
        self.types.pointers &= Reg::FRAME;
        self.emit_pointer(reg, Pointer::INPUT)
            .expect("the entry function can always address the input memory");
    }

    /// Loads the registers from the input memory, to which r1 points. Unlike constants, loaded
    /// values are unknown to compilers and verifiers. The `preserved` registers hold results.
    fn emit_register_initialization(&mut self, preserved: RegSet) {
        let loaded = if self.profile.keeps_zeroed_registers {
            Reg::R2.into()
        } else {
            RegSet::GENERAL - Reg::R1 - preserved
        };
        // r1 is the base register, so it is loaded last.
        for reg in loaded.chain([Reg::R1]) {
            let offset = Case::saved_register_offset(reg) as i32;
            self.emit_insn(Insn::load(Size::DW, reg, Reg::R1, offset));
        }
        self.record_result(RegSet::GENERAL);
        self.live = RegSet::GENERAL - loaded - Reg::R1;
    }

    /// Emits a loop that jumps back to slot 0 until a counter in the input memory is zero.
    fn emit_entry_loop(&mut self) {
        let counter_offset = ENTRY_LOOP_COUNTER_OFFSET as i32;
        let head = self.program.new_label();
        self.bind_label(head);
        self.emit_insn(Insn::load(Size::B, Reg::R2, Reg::R1, counter_offset));
        self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, Reg::R2, -1));
        self.emit_insn(Insn::store(Size::B, Reg::R1, counter_offset, Reg::R2));
        let compare_counter = |cond| Insn::branch_imm(cond, Width::W64, Reg::R2, 0);
        // An unconditional back edge still targets slot 0 after the workaround for a known issue
        // has rewritten the conditional jumps.
        if self.rng.next_bool() {
            let end = self.program.new_label();
            self.emit(Node::Jump(compare_counter(Cond::Eq), end));
            self.emit(Node::Jump(Insn::JUMP, head));
            self.bind_label(end);
        } else {
            self.emit(Node::Jump(compare_counter(Cond::Ne), head));
        }
    }

    /// Pushes the frame of a new function and initializes its stack. `entry_argument` is the
    /// register that holds the program's entry argument, if the function receives it.
    pub(crate) fn emit_frame_setup(&mut self, entry_argument: Option<Reg>) {
        let depth = self.frames.len();
        let frame_bytes = self.get_frame_bytes(depth);
        let usable_range = self.choose_frame_range(depth, frame_bytes);
        let has_fixed_addresses = self.has_semantics(Semantics::FIXED_ADDRESSES);
        let spilled_register = entry_argument.filter(|_| !has_fixed_addresses && frame_bytes > 0);
        self.frames.push(Frame {
            usable_range: usable_range.clone(),
            has_entry_argument: has_fixed_addresses || spilled_register.is_some(),
        });
        self.record_pointer(Reg::FRAME, Pointer { region: self.current_frame(), offset: 0 });

        if depth > 0 && self.has_semantics(Semantics::MANUAL_FRAMES) {
            self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, Reg::FRAME, -frame_bytes));
        }
        if let Some(reg) = spilled_register {
            self.emit_insn(Insn::store(Size::DW, Reg::FRAME, ENTRY_ARGUMENT_OFFSET, reg));
        }
        if !self.has_semantics(Semantics::ZEROED_STACK) {
            for offset in usable_range.step_by(8) {
                let value = self.rng.next_immediate();
                self.emit_insn(Insn::store_imm(Size::DW, Reg::FRAME, offset, value));
            }
        }
    }

    /// Returns the number of bytes below r10 that a function at `depth` may use.
    pub(crate) fn get_frame_bytes(&self, depth: usize) -> i32 {
        let profile = &self.profile;
        let runtime_limit = profile.target.call_limits.map(|limits| limits.frame_bytes);
        if self.has_local_calls
            && let Some(frame_bytes) = runtime_limit.or(profile.policy.frame_bytes_with_calls)
        {
            return frame_bytes as i32;
        }
        usable_stack_bytes(profile.semantics, &profile.vm_config, depth, self.has_local_calls)
            as i32
    }

    /// Chooses the offsets from r10 that statements access, at the top or at the bottom of a frame
    /// of `frame_bytes`.
    fn choose_frame_range(&mut self, depth: usize, frame_bytes: i32) -> Range<i32> {
        let is_zeroed = self.has_semantics(Semantics::ZEROED_STACK);
        let top = if is_zeroed && depth > 0 { 0 } else { SCRATCH_OFFSET };
        let len = if is_zeroed {
            (frame_bytes + top).min(MAX_USABLE_BYTES as i32)
        } else {
            let word_counts =
                if depth == 0 { config::ENTRY_STACK_WORDS } else { config::CALLEE_STACK_WORDS };
            (8 * self.rng.next_in_range(word_counts) as i32).min(frame_bytes)
        };
        let start = if self.rng.next_bool() { -frame_bytes } else { top - len };
        start..start + len
    }
}
