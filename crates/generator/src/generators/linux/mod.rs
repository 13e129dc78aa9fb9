//! The statements that only Linux has, and their shared code: helper calls and pointer checks.

mod context;
mod dynptrs;
mod functions;
mod global_data;
mod loops;
mod maps;
mod packets;
mod switches;
mod tail_calls;

use super::compound::{CompoundGenerator, Family};
use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    pointer::{MemoryRegion, Pointer, SCRATCH_OFFSET},
    scope::ScopeKind,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Features, Insn, Reg, RegSet, Size, Width};
use bpfdiff_model::{LinuxHelper, ReturnKind};

pub(super) const GENERATORS: &[&[CompoundGenerator]] = &[
    &[CompoundGenerator::new(Family::Pointer, 2, Features::MAPS, Builder::generate_pointer_spill)],
    maps::GENERATORS,
    packets::GENERATORS,
    tail_calls::GENERATORS,
    context::GENERATORS,
    dynptrs::GENERATORS,
    functions::GENERATORS,
    global_data::GENERATORS,
    loops::GENERATORS,
    switches::GENERATORS,
];

/// The size of a dynptr, which is the largest object that the verifier tracks on the stack.
const STACK_OBJECT_BYTES: i32 = 16;

impl Builder {
    /// Frees r0 to r5 for a helper call. The caller then sets up and reserves the arguments.
    pub(super) fn begin_helper_call(&mut self) -> EmitResult {
        self.require_no_caller_saved_counter()?;
        self.fold_live_values(RegSet::CALLER_SAVED);
        Ok(())
    }

    /// Emits the call of `helper`, whose arguments are in the reserved registers. A scalar result
    /// is recorded as live; otherwise r0 is left unreadable.
    pub(super) fn finish_helper_call(&mut self, helper: &LinuxHelper) {
        self.live -= self.reserved;
        self.fold_live_values(RegSet::CALLER_SAVED);
        self.emit_adjacent_insn(RegSet::CALLER_SAVED);
        self.types.invalidate(RegSet::CALLER_SAVED);
        self.live -= RegSet::CALLER_SAVED;
        self.emit_insn(helper.to_call_insn());
        if helper.return_kind != ReturnKind::Scalar {
            return;
        }
        self.record_result(Reg::R0);
        // Sometimes read a clobbered register, which repair then has to initialize.
        if self.should_omit_check() {
            let clobbered = self.choose_register(RegSet::ARGUMENTS).unwrap_or(Reg::R1);
            self.evaluator.machine.assign(clobbered, 0);
            self.emit_insn(Insn::alu_reg(AluOp::Add, Width::W64, Reg::R0, clobbered));
        }
    }

    /// Sets the argument register `reg` to `pointer`, and reserves it.
    pub(super) fn pass_pointer(&mut self, reg: Reg, pointer: Pointer) -> EmitResult {
        self.fold_if_live(reg);
        self.emit_pointer(reg, pointer)?;
        self.reserved |= reg;
        Ok(())
    }

    /// Sets the argument register `reg` to `value`, and reserves it.
    fn pass_constant(&mut self, reg: Reg, value: u64) {
        self.emit_constant(reg, value);
        self.reserved |= reg;
    }

    /// Sets the argument register `reg` to r10 plus `offset`, and reserves it.
    fn pass_stack_pointer(&mut self, reg: Reg, offset: i32) -> EmitResult {
        self.pass_pointer(reg, Pointer { region: self.current_frame(), offset })
    }

    /// Returns the offset from r10 of unused space for an iterator or a dynptr.
    fn find_stack_object_offset(&self) -> EmitResult<i32> {
        let used = self.get_usable_range(self.current_frame());
        let mut own_scopes =
            self.scopes.iter().rev().take_while(|scope| !matches!(scope.kind, ScopeKind::Call(_)));
        let has_iterator = own_scopes.any(|scope| matches!(scope.kind, ScopeKind::Iterator(_)));
        let below_scratch = SCRATCH_OFFSET - STACK_OBJECT_BYTES;
        let offset =
            if used.end <= below_scratch { below_scratch } else { used.start - STACK_OBJECT_BYTES };
        (!has_iterator && offset >= -self.get_frame_bytes(self.depth())).ok_or(Unsatisfiable)?;
        Ok(offset)
    }

    /// Fails inside a callback or a loop over an iterator, where the verifier forbids whatever can
    /// end a function early.
    pub(super) fn require_unconstrained_exit(&self) -> EmitResult {
        let is_constrained = self.scopes.iter().any(|scope| match &scope.kind {
            ScopeKind::Call(call) => call.callback_iterations.is_some(),
            kind => matches!(kind, ScopeKind::Iterator(_)),
        });
        (!is_constrained).ok_or(Unsatisfiable)
    }

    /// Invalidates the pointers into each region that satisfies `predicate`.
    fn invalidate_pointers(&mut self, predicate: impl Fn(&Self, MemoryRegion) -> bool) {
        for reg in self.types.pointers {
            if predicate(self, self.types.get_pointer(reg).region) {
                self.types.invalidate(reg.into());
            }
        }
    }

    /// Invalidates all packet pointers, as the verifier does after a call that may move the packet.
    fn invalidate_packet_pointers(&mut self) {
        self.invalidate_pointers(|_, region| matches!(region, MemoryRegion::Packet { .. }));
    }

    /// Invalidates the pointers that a callee could make invalid.
    pub(super) fn invalidate_pointers_at_call(&mut self) {
        if !self.supports(Features::MAPS) {
            return;
        }
        self.invalidate_keyed_map_pointers();
        if self.profile.program_type.has_socket_buffer() || self.supports(Features::TAIL_CALLS) {
            self.invalidate_packet_pointers();
        }
    }

    /// Chooses a buffer of `len` bytes in `region`, and returns a pointer to its start.
    pub(super) fn choose_buffer(
        &mut self,
        region: MemoryRegion,
        len: usize,
    ) -> EmitResult<Pointer> {
        let range = self.get_usable_range(region);
        let max_position = range.len().checked_sub(len).ok_or(Unsatisfiable)? as u32;
        let random_position = self.rng.next_below(max_position + 1);
        let position = self.rng.choose(&[max_position, random_position]);
        Ok(Pointer { region, offset: range.start + position as i32 })
    }

    /// Emits the conditional jump `check`, and opens the block that it guards with some accesses.
    /// If the jump is not taken, `pointer_register` points to the start of `region`.
    pub(super) fn open_guarded_block(
        &mut self,
        check: Insn,
        pointer_register: Reg,
        region: MemoryRegion,
    ) {
        let end = self.program.new_label();
        if self.should_omit_check() {
            self.emit(Node::OmittedCheck(check, end));
        } else {
            self.emit(Node::Jump(check, end));
        }
        self.reserved = RegSet::NONE;
        let is_dead = self.evaluator.is_waiting_for(end);
        let statement_count =
            if is_dead { 0 } else { self.rng.next_in_range(config::GUARDED_STATEMENTS) };
        self.open_scope(ScopeKind::Branch(end), statement_count);
        self.record_pointer(pointer_register, Pointer { region, offset: 0 });

        let access_count =
            if is_dead { 1 } else { self.rng.next_in_range(config::GUARDED_ACCESSES) };
        self.emit_accesses(region, access_count);
    }

    /// Emits up to `count` random accesses, in `region` if it permits them.
    fn emit_accesses(&mut self, region: MemoryRegion, count: u32) {
        self.preferred_region = Some(region);
        for _ in 0..count {
            // An unsatisfiable access is skipped.
            let _ = self.prepare_random_access();
            self.flush_queue();
        }
        self.preferred_region = None;
    }

    fn prepare_random_access(&mut self) -> EmitResult {
        if self.rng.next_bool_with(config::INDEXED_GUARDED_ACCESS) {
            return self.generate_indexed_access();
        }
        let form = self.choose_form(|kind| kind.is_load() || kind.writes_memory())?;
        self.prepare_insn(form)
    }

    /// Spills a pointer to the stack and reloads it, which a verifier has to track.
    fn generate_pointer_spill(&mut self) -> EmitResult {
        // Without privileges, a narrower store cannot overwrite the spill.
        self.require_privileges()?;
        let src = self.choose_register(self.types.pointers - Reg::FRAME).unwrap_or(Reg::FRAME);
        let pointer = self.types.get_pointer(src);
        self.emit_insn(Insn::store(Size::DW, Reg::FRAME, SCRATCH_OFFSET, src));
        self.emit_adjacent_insn(RegSet::NONE);
        let dst = self.allocate_scratch_register()?;
        self.emit_insn(Insn::load(Size::DW, dst, Reg::FRAME, SCRATCH_OFFSET));
        self.record_pointer(dst, pointer);
        self.reserved = RegSet::NONE;
        Ok(())
    }
}
