//! Chooses memory regions and offsets, and sets up pointers for accesses that are in bounds.

use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    operands::Field,
    pointer::{ENTRY_ARGUMENT_OFFSET, MemoryRegion, Pointer},
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Features, Insn, InsnKind, Object, Reg, RegSet, Semantics, Size, Width};
use bpfdiff_model::{INPUT_START, READ_ONLY_START};
use bpfdiff_testcase::{Case, MapKind};
use std::ops::Range;

/// The address operand of an access: a base register and a displacement.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub(crate) base: Reg,
    pub(crate) offset: i32,
    /// The lowest displacement at which the access is in bounds.
    pub(crate) min_offset: i16,
    /// The highest displacement at which the access is in bounds.
    pub(crate) max_offset: i16,
    /// Whether a store to this address may overwrite an earlier store.
    pub(crate) overwrites_store: bool,
}

impl Address {
    /// Returns the node for the access `insn`, with this address's displacement and bounds.
    pub(crate) fn create_access(&self, insn: Insn) -> Node {
        Node::Access(Insn { offset: self.offset, ..insn }, self.min_offset, self.max_offset)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AccessKind {
    Load,
    Store,
    /// An access that has to be aligned, and that the packet does not support.
    Atomic,
}

impl AccessKind {
    /// Returns the kind of the access that an instruction of `kind` makes.
    #[inline]
    pub(crate) fn for_insn(kind: InsnKind) -> Self {
        match kind {
            InsnKind::Load(_) | InsnKind::LoadSx(_) => Self::Load,
            InsnKind::Store(..) => Self::Store,
            _ => Self::Atomic,
        }
    }
}

impl Builder {
    /// Returns the call depth of the current function.
    #[inline]
    pub(crate) fn depth(&self) -> usize {
        self.frames.len() - 1
    }

    pub(crate) fn current_frame(&self) -> MemoryRegion {
        MemoryRegion::Frame(self.depth() as u8)
    }

    /// Returns the offsets in `region` that statements may access.
    #[inline]
    pub(crate) fn get_usable_range(&self, region: MemoryRegion) -> Range<i32> {
        match region {
            MemoryRegion::Input | MemoryRegion::ReadOnly => {
                Case::REGISTER_AREA_BYTES as i32..self.program.memory.len() as i32
            }
            MemoryRegion::Frame(depth) => self.frames[usize::from(depth)].usable_range.clone(),
            MemoryRegion::Context => 0..0,
            MemoryRegion::Packet { length, .. } => 0..length.into(),
            MemoryRegion::MapValue { map_index, .. } | MemoryRegion::GlobalData(map_index) => {
                0..self.get_map(map_index).value_size as i32
            }
        }
    }

    /// Records that `reg` holds `pointer`.
    #[inline]
    pub(crate) fn record_pointer(&mut self, reg: Reg, pointer: Pointer) {
        self.types.set_pointer(reg, pointer);
        if self.has_semantics(Semantics::FIXED_ADDRESSES) {
            self.types.scalars |= reg;
        }
        self.live -= reg;
    }

    /// Returns the registers that point into `region` and that no queued instruction uses.
    #[inline]
    fn find_pointers_to(&self, region: MemoryRegion) -> RegSet {
        let mut found = RegSet::NONE;
        for reg in (self.types.pointers - self.reserved) | Reg::FRAME {
            if self.types.get_pointer(reg).region == region {
                found |= reg;
            }
        }
        found
    }

    /// Sets `reg`, which must not be live, to `pointer`. Fails if the current function has no way
    /// to obtain an address in the pointer's region.
    pub(crate) fn emit_pointer(&mut self, reg: Reg, pointer: Pointer) -> EmitResult {
        let (node, loaded_offset) = self.choose_pointer_source(reg, pointer)?;
        self.emit(node);
        if loaded_offset != pointer.offset {
            let difference = pointer.offset - loaded_offset;
            self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, reg, difference));
        }
        self.record_pointer(reg, pointer);
        Ok(())
    }

    /// Returns a node that sets `reg` to an address in the region of `pointer`, and the offset of
    /// that address.
    #[inline]
    fn choose_pointer_source(&mut self, reg: Reg, pointer: Pointer) -> EmitResult<(Node, i32)> {
        if let Ok(source) = self.choose_register(self.find_pointers_to(pointer.region)) {
            let copy = Insn::alu_reg(AluOp::Mov, Width::W64, reg, source);
            return Ok((Node::Insn(copy), self.types.get_pointer(source).offset));
        }
        let load_fixed_address = |start: u64| {
            Ok((Node::Constant(reg, start.wrapping_add(pointer.offset as u64)), pointer.offset))
        };
        match pointer.region {
            MemoryRegion::ReadOnly => load_fixed_address(READ_ONLY_START),
            MemoryRegion::Input if self.has_semantics(Semantics::FIXED_ADDRESSES) => {
                load_fixed_address(INPUT_START)
            }
            MemoryRegion::Input if self.has_semantics(Semantics::CONTEXT_ARGUMENT) => {
                // The offset in an `lddw` of a map value must be inside the value.
                let is_inside = self.get_usable_range(pointer.region).contains(&pointer.offset);
                let offset = if is_inside { pointer.offset } else { 0 };
                let load = Insn::load_object(Object::ValueByIndex, reg, 0, offset as u32);
                Ok((Node::Insn(load), offset))
            }
            MemoryRegion::Input | MemoryRegion::Context
                if self.frames[self.depth()].has_entry_argument =>
            {
                Ok((Node::Insn(Insn::load(Size::DW, reg, Reg::FRAME, ENTRY_ARGUMENT_OFFSET)), 0))
            }
            _ => Err(Unsatisfiable),
        }
    }

    /// Chooses a region that permits an access of `kind` and has at least `min_bytes` usable bytes.
    pub(crate) fn choose_region(
        &mut self,
        kind: AccessKind,
        min_bytes: usize,
    ) -> EmitResult<MemoryRegion> {
        let existing_pointer_region =
            match self.choose_register(self.types.pointers - self.reserved) {
                Ok(reg) => self.types.get_pointer(reg).region,
                Err(Unsatisfiable) => MemoryRegion::Input,
            };
        let constant_region = if self.has_semantics(Semantics::FIXED_ADDRESSES) {
            MemoryRegion::ReadOnly
        } else {
            MemoryRegion::Input
        };
        let random_region = self.rng.choose(&[
            MemoryRegion::Input,
            MemoryRegion::Input,
            self.current_frame(),
            existing_pointer_region,
            existing_pointer_region,
            constant_region,
        ]);
        let candidates = [
            self.preferred_region.unwrap_or(random_region),
            MemoryRegion::Input,
            self.current_frame(),
            existing_pointer_region,
        ];
        for region in candidates {
            if self.can_access(region, kind) && self.get_usable_range(region).len() >= min_bytes {
                return Ok(region);
            }
        }
        Err(Unsatisfiable)
    }

    /// Returns true if the current function can address `region`, and the region permits `kind`.
    #[inline]
    fn can_access(&self, region: MemoryRegion, kind: AccessKind) -> bool {
        match region {
            MemoryRegion::Input if self.frames[self.depth()].has_entry_argument => true,
            MemoryRegion::ReadOnly => kind == AccessKind::Load,
            MemoryRegion::Frame(_) => true,
            MemoryRegion::Packet { .. } if kind == AccessKind::Atomic => false,
            MemoryRegion::GlobalData(map_index)
                if kind != AccessKind::Load
                    && self.get_map(map_index).kind == MapKind::ReadOnly =>
            {
                false
            }
            _ => !self.find_pointers_to(region).is_empty(),
        }
    }

    /// Chooses the offset of an access of `size` that lies inside `range`.
    pub(crate) fn choose_offset(
        &mut self,
        range: &Range<i32>,
        size: Size,
        must_be_aligned: bool,
    ) -> i32 {
        let max_position = (range.len() - size.bytes()) as u32;
        let position = if self.rng.next_bool_with(config::REGION_BOUNDARY) {
            self.rng.choose(&[0, max_position])
        } else {
            self.rng.next_below(max_position + 1)
        };
        let is_unaligned = !must_be_aligned
            && (self.rng.next_bool_with(config::UNALIGNED_ACCESS) || position == max_position);
        let alignment = if is_unaligned { 1 } else { size.bytes() as u32 };
        // Each usable range starts at a multiple of 8, so aligning `position` aligns the access.
        range.start + (position & !(alignment - 1)) as i32
    }

    /// Returns true if the verifier rejects a misaligned access to `region`.
    pub(crate) fn requires_alignment(&self, region: MemoryRegion) -> bool {
        self.profile.policy.requires_aligned_stack
            && (matches!(region, MemoryRegion::Frame(_))
                || !self.supports(Features::MISALIGNED_ACCESSES))
    }

    /// Chooses an address for an access of `size` that is in bounds, and sets up and reserves its
    /// base register.
    pub(crate) fn prepare_address(&mut self, size: Size, kind: AccessKind) -> EmitResult<Address> {
        let region = self.choose_region(kind, size.bytes())?;
        let range = self.get_usable_range(region);
        let max_offset = range.end - size.bytes() as i32;
        let is_alignment_verified = self.requires_alignment(region);
        let mut offset =
            self.choose_offset(&range, size, kind == AccessKind::Atomic || is_alignment_verified);
        if is_alignment_verified
            && offset < max_offset
            && size != Size::B
            && self.should_omit_check()
        {
            offset += 1;
        }

        let field = if kind == AccessKind::Load { Field::Src } else { Field::Dst };
        let base = self.prepare_base_register(field, region, offset..offset + 1)?;
        let base_offset = self.types.get_pointer(base).offset;
        let to_displacement =
            |offset: i32| (offset - base_offset).clamp(i16::MIN.into(), i16::MAX.into()) as i16;
        Ok(Address {
            base,
            offset: offset - base_offset,
            min_offset: to_displacement(range.start),
            max_offset: to_displacement(max_offset),
            overwrites_store: kind != AccessKind::Load
                && self.stores.record_store(region, (offset - range.start) as usize, size),
        })
    }

    /// Returns true if the verifier accepts an access through a pointer to `offset` in `region`,
    /// provided that the displacement leads back into the region.
    #[inline]
    pub(crate) fn is_valid_base(&self, region: MemoryRegion, offset: i32) -> bool {
        if !self.has_semantics(Semantics::CONTEXT_ARGUMENT) {
            return true;
        }
        let is_privileged = !self.profile.is_unprivileged;
        match region {
            MemoryRegion::Frame(_) => is_privileged || (-512..0).contains(&offset),
            _ if offset >= 0 => is_privileged || offset < self.get_usable_range(region).end,
            MemoryRegion::GlobalData(map_index)
                if self.get_map(map_index).kind == MapKind::Arena =>
            {
                false
            }
            _ => self.supports(Features::POINTERS_BELOW_START),
        }
    }

    /// Returns a reserved register for `field` that points within a 16-bit displacement of all
    /// `offsets` in `region`.
    #[inline]
    pub(crate) fn prepare_base_register(
        &mut self,
        field: Field,
        region: MemoryRegion,
        offsets: Range<i32>,
    ) -> EmitResult<Reg> {
        let is_in_reach = |base_offset: i32| {
            offsets.start - base_offset >= i16::MIN.into()
                && offsets.end - 1 - base_offset <= i16::MAX.into()
        };
        let literal = self.operands.displacement.take();
        if let Ok(base) = self.choose_register(self.find_pointers_to(region))
            && literal.is_none()
            && is_in_reach(self.types.get_pointer(base).offset)
            && !self.rng.next_bool_with(config::NEW_POINTER)
        {
            self.reserved |= base;
            return Ok(base);
        }
        let base = self.take_register(field, self.writable_registers())?;
        self.fold_if_live(base);
        let displacement = literal.unwrap_or_else(|| self.rng.choose(&config::DISPLACEMENTS));
        let offset = offsets.start - displacement;
        let mut offset = if is_in_reach(offset) { offset } else { offsets.start };
        if !self.is_valid_base(region, offset) {
            let range = self.get_usable_range(region);
            offset = offsets.start.clamp(range.start, range.end - 1);
        }
        self.emit_pointer(base, Pointer { region, offset })?;
        self.reserved |= base;
        Ok(base)
    }
}
