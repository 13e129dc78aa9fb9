//! Generates local functions and calls of them.

use super::compound::{CompoundGenerator, Family};
use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    pointer::MemoryRegion,
    register_types::RegisterTypes,
    scope::{Call, Callee, ScopeKind},
};
use bpfdiff_ir::{Label, Node};
use bpfdiff_isa::{AluOp, Features, Insn, InsnKind, Reg, RegSet, Semantics, Width};

pub(super) const GENERATORS: &[CompoundGenerator] = &[
    CompoundGenerator::new(Family::Call, 1, Features::LOCAL_CALLS, Builder::generate_direct_call),
    CompoundGenerator::new(
        Family::Call,
        1,
        Features::LOCAL_CALLS.union(Features::CALLX),
        Builder::generate_indirect_call,
    ),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum CallKind {
    /// `call local` with a relative offset.
    Direct,
    /// `callx` with a code address.
    Indirect,
    /// `call local` of a function that Linux verifies on its own.
    Global,
}

impl Builder {
    pub(super) fn generate_global_call(&mut self) -> EmitResult {
        self.emit_local_call(CallKind::Global)
    }

    fn generate_direct_call(&mut self) -> EmitResult {
        self.emit_local_call(CallKind::Direct)
    }

    /// Generates a `callx`, or a direct call if `callx` takes a helper number in this dialect.
    fn generate_indirect_call(&mut self) -> EmitResult {
        let takes_address = self.has_semantics(Semantics::CALLX_BY_ADDRESS);
        self.emit_local_call(if takes_address { CallKind::Indirect } else { CallKind::Direct })
    }

    /// Opens up to `depth` nested functions that contain all remaining statements. The nesting is
    /// shallower if the stack has too few frames.
    pub(crate) fn enter_nested_calls(&mut self, depth: u32) {
        if !self.supports(Features::LOCAL_CALLS) {
            return;
        }
        for _ in 0..depth {
            if self.call_new_function(CallKind::Direct, config::MAX_STATEMENTS as u32).is_err() {
                return;
            }
        }
    }

    /// Fails if a call would clobber the counter of an enclosing loop.
    pub(super) fn require_no_caller_saved_counter(&self) -> EmitResult {
        (self.loop_counters & RegSet::CALLER_SAVED).is_empty().ok_or(Unsatisfiable)
    }

    /// Fails if a call would exceed the maximum number of frames.
    pub(super) fn require_free_frame(&self) -> EmitResult {
        (self.depth() + 1 < self.profile.get_max_frames() as usize).ok_or(Unsatisfiable)
    }

    fn emit_local_call(&mut self, kind: CallKind) -> EmitResult {
        self.invalidate_pointers_at_call();
        if self.rng.next_bool_with(config::REUSE_FUNCTION)
            && self.call_existing_function(kind).is_ok()
        {
            return Ok(());
        }
        let statement_count = self.rng.next_in_range(config::FUNCTION_STATEMENTS);
        if self.rng.next_bool_with(config::MAX_DEPTH_CALL) {
            let max_frames = self.profile.get_max_frames();
            let intermediate_count = max_frames.saturating_sub(self.depth() as u32 + 2);
            // Each intermediate function has statements of its own after its callee returns.
            for nested_count in (1..=intermediate_count).rev() {
                let extra_statements = nested_count * config::STATEMENTS_AFTER_RETURN;
                self.call_new_function(CallKind::Direct, statement_count + extra_statements)?;
            }
        }
        self.call_new_function(kind, statement_count)
    }

    /// Emits a call of a new function, whose body is the next `statement_count` statements.
    fn call_new_function(&mut self, kind: CallKind, statement_count: u32) -> EmitResult {
        self.require_no_caller_saved_counter()?;
        self.require_free_frame()?;
        if !self.has_semantics(Semantics::CALLS_PRESERVE_REGISTERS) {
            self.fold_if_live(Reg::R0);
            self.reserved |= Reg::R0;
        }
        let entry_argument = self.pass_entry_argument()?;
        let entry = self.program.new_label();
        let mut preserved = entry_argument.map_or(RegSet::NONE, RegSet::from);
        if kind == CallKind::Global {
            self.declare_global_function(entry, entry_argument);
            preserved = RegSet::ARGUMENTS;
        }
        self.emit_call_insn(entry, kind, preserved)?;
        self.open_function(entry, statement_count, None);
        self.emit_function_prologue(entry_argument);
        Ok(())
    }

    /// Continues in a new function at `entry`, whose body is the next `statement_count` statements.
    /// `types` must describe its arguments.
    pub(super) fn open_function(
        &mut self,
        entry: Label,
        statement_count: u32,
        callback_iterations: Option<u32>,
    ) {
        let callee = Callee {
            entry,
            depth: self.depth() + 1,
            parameters: self.types,
            results: RegSet::NONE,
            max_steps: 0,
        };
        let call = Call {
            caller: self.function,
            caller_loop_counters: self.loop_counters,
            callee,
            max_steps_at_call: self.max_steps,
            callback_iterations,
        };
        self.open_scope(ScopeKind::Call(call), statement_count);
        self.function = self.program.add_function();
        self.loop_counters = RegSet::NONE;
        self.types.invalidate(RegSet::GENERAL - self.parameter_registers());
        // Another caller may pass a live value in any scalar parameter.
        self.live = self.types.scalars & self.parameter_registers();
        self.nested_iterations *= callback_iterations.unwrap_or(1);
        self.bind_label(entry);
    }

    /// Sets up the frame of a new function, which receives the entry argument in `entry_argument`.
    pub(super) fn emit_function_prologue(&mut self, entry_argument: Option<Reg>) {
        self.emit(Node::BodyEnd);
        self.emit_frame_setup(entry_argument);
        self.emit(Node::BodyStart);
        self.emit_following_insn();
    }

    /// Copies the entry argument to an argument register, and returns that register. Returns `None`
    /// if the callee can use a fixed address instead, or if the caller lacks the entry argument.
    fn pass_entry_argument(&mut self) -> EmitResult<Option<Reg>> {
        if self.has_semantics(Semantics::FIXED_ADDRESSES) {
            return Ok(None);
        }
        let reg = self.choose_register(RegSet::ARGUMENTS)?;
        self.fold_if_live(reg);
        match self.emit_pointer(reg, self.entry_argument()) {
            Ok(()) => Ok(Some(reg)),
            Err(Unsatisfiable) => Ok(None),
        }
    }

    /// Returns the registers in which a function receives values.
    fn parameter_registers(&self) -> RegSet {
        if self.has_semantics(Semantics::CALLS_PRESERVE_REGISTERS) {
            RegSet::CALLER_SAVED
        } else {
            RegSet::ARGUMENTS
        }
    }

    /// Emits a call of `entry`, preceded by an instruction that does not write `preserved`.
    fn emit_call_insn(&mut self, entry: Label, kind: CallKind, preserved: RegSet) -> EmitResult {
        self.reserved |= preserved;
        let call = match kind {
            CallKind::Direct | CallKind::Global => {
                Node::Jump(Insn::from_kind(InsnKind::CallLocal), entry)
            }
            CallKind::Indirect => {
                let dst = self.allocate_scratch_register()?;
                self.emit(Node::CodeAddress(dst, entry, 0));
                // The address depends on the code layout, so no other instruction may read it.
                self.types.invalidate(dst.into());
                Node::Insn(Insn { dst, ..Insn::from_kind(InsnKind::CallRegister) })
            }
        };
        self.emit_adjacent_insn(self.reserved);
        self.emit(call);
        Ok(())
    }

    /// Emits a call of a random completed function. Fails if that function was generated for
    /// another call depth, or executes too many steps.
    fn call_existing_function(&mut self, kind: CallKind) -> EmitResult {
        self.require_no_caller_saved_counter()?;
        if self.has_early_exit {
            self.require_unconstrained_exit()?;
        }
        let index = self.rng.next_below(self.callees.len() as u32);
        let callee = *self.callees.get(index as usize).ok_or(Unsatisfiable)?;
        let added_steps = callee.max_steps * u64::from(self.nested_iterations);
        if callee.depth != self.depth() + 1 || added_steps > config::MAX_REUSED_FUNCTION_STEPS {
            return Err(Unsatisfiable);
        }
        let pointers = callee.parameters.pointers & self.parameter_registers();
        let scalars = (callee.parameters.scalars & self.parameter_registers()) - pointers;
        self.fold_live_values(RegSet::CALLER_SAVED - scalars);
        self.initialize_scalars(scalars);
        for reg in pointers {
            self.emit_pointer(reg, callee.parameters.get_pointer(reg))?;
        }
        self.emit_call_insn(callee.entry, kind, RegSet::CALLER_SAVED)?;
        self.max_steps += added_steps;
        self.record_call_results(callee.results);
        self.emit_following_insn();
        Ok(())
    }

    /// Records that after a call, `results` hold live scalars and the rest of r0 to r5 are
    /// unreadable.
    pub(super) fn record_call_results(&mut self, results: RegSet) {
        self.types.invalidate(RegSet::CALLER_SAVED);
        self.live -= RegSet::CALLER_SAVED;
        for reg in results {
            self.record_result(reg);
        }
    }

    /// Ends the current function, and continues in its caller, whose state at the call was
    /// `caller_types` and `caller_live`.
    pub(crate) fn close_call(
        &mut self,
        call: Call,
        caller_types: &RegisterTypes,
        caller_live: RegSet,
    ) {
        let results = self.emit_return(call.callback_iterations.is_some());
        self.nested_iterations /= call.callback_iterations.unwrap_or(1);
        self.frames.pop();
        self.function = call.caller;
        self.loop_counters = call.caller_loop_counters;
        self.types = *caller_types;
        self.live = caller_live;
        self.record_call_results(results);

        // Any caller can pass a pointer into these regions. Other regions are specific to one call.
        let parameters = &call.callee.parameters;
        let is_reusable = (parameters.pointers & self.parameter_registers()).all(|reg| {
            matches!(
                parameters.get_pointer(reg).region,
                MemoryRegion::Input | MemoryRegion::ReadOnly | MemoryRegion::Context
            )
        });
        if is_reusable && call.callback_iterations.is_none() {
            let max_steps =
                (self.max_steps - call.max_steps_at_call) / u64::from(self.nested_iterations);
            self.callees.push(Callee { results, max_steps, ..call.callee });
        }
        self.emit_following_insn();
    }

    /// Emits the epilogue and the `exit` of a callee. Returns the registers that hold its results.
    fn emit_return(&mut self, is_callback: bool) -> RegSet {
        let preserves_registers = self.has_semantics(Semantics::CALLS_PRESERVE_REGISTERS);
        let returned = if preserves_registers { RegSet::CALLER_SAVED } else { Reg::R0.into() };
        self.fold_live_values(RegSet::GENERAL - returned);
        self.initialize_scalars(Reg::R0.into());
        // The frame's contents become undefined on return, so hash them first.
        if !self.has_semantics(Semantics::ZEROED_STACK) {
            self.types.invalidate(Reg::R2.into());
            self.emit(Node::BodyEnd);
            self.hash_current_frame();
            self.emit(Node::BodyStart);
        }
        if is_callback {
            self.emit_callback_result();
        }
        let outer_scope_count = self.scopes.len();
        if preserves_registers {
            self.emit_adjacent_insn(RegSet::CALLEE_SAVED);
        }
        let results = self.types.scalars & returned;
        self.emit_exit();
        // If the adjacent instruction is a conditional jump, its target needs a second `exit`.
        if self.scopes.len() > outer_scope_count {
            self.close_scope();
            self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, Reg::R0, 1));
            self.emit_insn(Insn::EXIT);
        }
        results
    }
}
