//! Generates loads, stores, atomic operations and pointer arithmetic.

use super::{
    arithmetic::DestinationUse,
    compound::{CompoundGenerator, Family},
};
use crate::{
    addressing::{AccessKind, Address},
    builder::{Builder, EmitResult, Unsatisfiable},
    pointer::{MemoryRegion, Pointer},
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{
    AluOp, AtomicOp, Cond, Features, Form, Insn, InsnKind, Reg, RegSet, Semantics, Size, Source,
    Width,
};

pub(super) const GENERATORS: &[CompoundGenerator] = &[
    CompoundGenerator::new(Family::Pointer, 2, Features::BASE, Builder::generate_indexed_access),
    CompoundGenerator::new(
        Family::Pointer,
        1,
        Features::BASE,
        Builder::generate_pointer_comparison,
    ),
];

impl Builder {
    pub(super) fn prepare_load(&mut self, form: Form, size: Size) -> EmitResult {
        let writable = self.writable_registers();
        let mut address = self.prepare_address(size, AccessKind::for_insn(form.kind()))?;
        let base = address.base;
        // In these regions the usable range extends to the end, so the next byte is out of bounds.
        let can_overflow = matches!(
            self.types.get_pointer(base).region,
            MemoryRegion::Input | MemoryRegion::MapValue { .. }
        );
        if can_overflow && address.max_offset < i16::MAX && self.should_omit_check() {
            address.offset = i32::from(address.max_offset) + 1;
        }
        let reusable_base = writable.contains(base).then_some(base);
        let dst = self.prepare_destination(DestinationUse::WriteOnly, Width::W64, reusable_base)?;
        let load = Insn { dst, src: base, ..Insn::from_form(form) };
        self.enqueue(address.create_access(load), dst.into());
        Ok(())
    }

    pub(super) fn prepare_store(&mut self, form: Form, size: Size) -> EmitResult {
        let address = self.prepare_address(size, AccessKind::for_insn(form.kind()))?;
        self.load_overwritten_value(&address, size);
        let mut store = Insn { dst: address.base, ..Insn::from_form(form) };
        if form.has_src() {
            store.src = self.prepare_source(Width::W64)?;
        } else {
            store.imm = self.take_immediate().into();
        }
        self.enqueue(address.create_access(store), RegSet::NONE);
        Ok(())
    }

    pub(super) fn prepare_atomic(&mut self, op: AtomicOp, width: Width) -> EmitResult {
        if op == AtomicOp::CmpXchg {
            if !self.writable_registers().contains(Reg::R0) {
                return Err(Unsatisfiable);
            }
            self.prepare_scalar(Reg::R0, width);
            self.fold_if_live(Reg::R0);
            self.reserved |= Reg::R0;
        }
        let address = self.prepare_address(width.size(), AccessKind::Atomic)?;
        self.load_overwritten_value(&address, width.size());
        // Make half of the comparisons succeed, by loading the current value into r0.
        if op == AtomicOp::CmpXchg && self.rng.next_bool() {
            let load = Insn::load(width.size(), Reg::R0, address.base, 0);
            self.emit_with_result(address.create_access(load));
            let upper_bits = self.rng.randomize_ignored_bits(0, width);
            if upper_bits != 0 {
                // Without a scratch register, the upper half stays zero.
                let _ = self.emit_add_constant(Reg::R0, upper_bits);
            }
        }
        let src = if op.writes_source() {
            self.operands.swap_registers();
            self.prepare_destination(DestinationUse::Lossy, width, None)?
        } else {
            self.prepare_source(width)?
        };
        let atomic =
            Insn { dst: address.base, src, ..Insn::from_kind(InsnKind::Atomic(op, width)) };
        self.enqueue(address.create_access(atomic), src.into());
        Ok(())
    }

    /// Prepares an `ldabs` or `ldind` that reads the input memory.
    pub(super) fn prepare_packet_load(&mut self, form: Form, size: Size) -> EmitResult {
        if !self.writable_registers().contains(Reg::R0)
            || !self.has_semantics(Semantics::PLAIN_PACKET_LOADS)
        {
            return Err(Unsatisfiable);
        }
        let mut load = Insn::from_form(form);
        let range = self.get_usable_range(MemoryRegion::Input);
        let offset = self.choose_offset(&range, size, false) as u32;
        let mut index = 0;
        if form.has_src() {
            index = self.rng.next_below(offset + 1);
            load.src = self.choose_register(self.writable_registers())?;
            self.emit_constant(load.src, index.into());
            self.reserved |= load.src;
        }
        load.imm = (offset - index).into();
        self.fold_if_live(Reg::R0);
        self.enqueue(Node::Insn(load), Reg::R0.into());
        Ok(())
    }

    /// If a store to `address` may overwrite an earlier store, loads the earlier value into a
    /// register so that it is still compared.
    fn load_overwritten_value(&mut self, address: &Address, size: Size) {
        let previously_reserved = self.reserved;
        if address.overwrites_store
            && let Ok(reg) = self.allocate_scratch_register()
        {
            self.emit_with_result(address.create_access(Insn::load(size, reg, address.base, 0)));
        }
        self.reserved = previously_reserved;
    }

    /// Generates an access whose offset is a masked variable. The possible offsets extend to the
    /// start or to the end of the region's usable range.
    pub(super) fn generate_indexed_access(&mut self) -> EmitResult {
        let size = self.rng.choose(&Size::ALL);
        let kind = if self.rng.next_bool() { AccessKind::Store } else { AccessKind::Load };
        let region = self.choose_region(kind, 8)?;
        // Adding a variable to a packet pointer invalidates its bounds check.
        if matches!(region, MemoryRegion::Packet { .. }) {
            return Err(Unsatisfiable);
        }
        if matches!(region, MemoryRegion::Frame(_)) {
            self.require_privileges()?;
        }
        let range = self.get_usable_range(region);
        let index_bits = (range.len() / size.bytes()).ilog2();
        let mask = ((1 << index_bits) - 1) * size.bytes() as i32;
        let offset =
            if self.rng.next_bool() { range.end - size.bytes() as i32 - mask } else { range.start };

        let pointer = self.choose_register(self.writable_registers())?;
        self.fold_if_live(pointer);
        self.emit_pointer(pointer, Pointer { region, offset })?;
        self.reserved |= pointer;
        let index = self.prepare_index(region, mask)?;
        self.emit(Node::Index { pointer, index, mask });
        self.types.pointers -= pointer;

        if kind == AccessKind::Store {
            let src = self.prepare_source(Width::W64)?;
            self.enqueue(Node::Access(Insn::store(size, pointer, 0, src), 0, 0), RegSet::NONE);
        } else {
            let dst = self.prepare_destination(DestinationUse::WriteOnly, Width::W64, None)?;
            self.enqueue(Node::Access(Insn::load(size, dst, pointer, 0), 0, 0), dst.into());
        }
        Ok(())
    }

    /// Chooses and reserves a register for an index into `region`, and applies `mask` to it unless
    /// the check is omitted.
    fn prepare_index(&mut self, region: MemoryRegion, mask: i32) -> EmitResult<Reg> {
        let index = self.prepare_destination(DestinationUse::Lossy, Width::W64, None)?;
        self.reserved |= index;
        // An unmasked index can select uninitialized bytes inside the frame. The model does not
        // stop at that access, so only value analysis would trigger a repair.
        let is_mask_mandatory = matches!(region, MemoryRegion::Frame(_))
            && !self.profile.target.has_value_analysis
            && !self.has_semantics(Semantics::ZEROED_STACK);
        if !is_mask_mandatory && self.should_omit_check() {
            // Continue the evaluation with the value that the repaired program will have.
            self.evaluator.machine.assign(index, self.get_value(index) & mask as u64);
        } else {
            self.emit_insn(Insn::alu_imm(AluOp::And, Width::W64, index, mask));
        }
        self.record_result(index);
        Ok(index)
    }

    /// Generates a comparison or a subtraction of two pointers into the same region.
    fn generate_pointer_comparison(&mut self) -> EmitResult {
        self.require_privileges()?;
        let region = self.choose_region(AccessKind::Load, 8)?;
        let mut dst = self.prepare_random_pointer(region)?;
        let src = self.prepare_random_pointer(region)?;
        if self.rng.next_bool() {
            self.enqueue(Node::Insn(Insn::alu_reg(AluOp::Sub, Width::W64, dst, src)), RegSet::NONE);
            return Ok(());
        }
        // RFC 9669 allows r10 as the `dst` of a jump, but some verifiers reject that as a write.
        if region == self.current_frame() && self.should_omit_check() {
            dst = Reg::FRAME;
        }
        let cond = self.rng.choose(&[Cond::Eq, Cond::Ne, Cond::Gt, Cond::Ge, Cond::Lt, Cond::Le]);
        let branch =
            Insn { dst, src, ..Insn::from_kind(InsnKind::Branch(cond, Width::W64, Source::Reg)) };
        self.enqueue(Node::Insn(branch), RegSet::NONE);
        Ok(())
    }

    /// Returns a reserved register that points to a random usable byte of `region`.
    fn prepare_random_pointer(&mut self, region: MemoryRegion) -> EmitResult<Reg> {
        let reg = self.choose_register(self.writable_registers())?;
        self.fold_if_live(reg);
        let offset = self.choose_offset(&self.get_usable_range(region), Size::B, false);
        self.emit_pointer(reg, Pointer { region, offset })?;
        self.reserved |= reg;
        Ok(reg)
    }
}

#[cfg(test)]
mod tests {
    use crate::{builder::Builder, input::Header, target::Target};
    use bpfdiff_ir::{FunctionId, Node};
    use bpfdiff_isa::{AluOp, Insn, Width};

    const ACCESS_COUNT: u64 = 256;

    /// Generates `ACCESS_COUNT` indexed accesses to the stack frame, each in a program that may
    /// omit safety checks. Returns the number of accesses whose index is not masked.
    fn count_unmasked_frame_indices(target: &Target) -> usize {
        let mut unmasked_count = 0;
        for seed in 1..=ACCESS_COUNT {
            let mut builder = Builder::default();
            builder.begin_program(&Header::default(), target);
            builder.profile.omittable_checks = u32::MAX;
            builder.preferred_region = Some(builder.current_frame());
            builder.rng.reseed(seed);
            builder.generate_indexed_access().unwrap();

            let nodes = builder.program.nodes(FunctionId::ENTRY);
            let (previous, index, mask) = nodes
                .array_windows()
                .find_map(|pair| match *pair {
                    [previous, Node::Index { index, mask, .. }] => Some((previous, index, mask)),
                    _ => None,
                })
                .expect("an indexed access has an index node");
            if previous != Node::Insn(Insn::alu_imm(AluOp::And, Width::W64, index, mask)) {
                unmasked_count += 1;
            }
        }
        unmasked_count
    }

    /// An unmasked index could select uninitialized stack bytes. Without value analysis nothing
    /// would repair that, and the program would have no defined result.
    #[test]
    fn frame_index_is_always_masked_without_value_analysis() {
        assert_eq!(count_unmasked_frame_indices(&Target::CONFORMANCE), 0);
    }

    #[test]
    fn frame_index_is_sometimes_unmasked_with_value_analysis() {
        let target = Target { has_value_analysis: true, ..Target::CONFORMANCE };
        assert_ne!(count_unmasked_frame_indices(&target), 0);
    }
}
