//! Generates accesses to data sections and to an arena.

use super::{
    CompoundGenerator, Family,
    maps::{ARENA, DATA_SECTION, READ_ONLY_SECTION, ZEROED_SECTION},
};
use crate::{
    builder::{Builder, EmitResult},
    config,
    generators::arithmetic::DestinationUse,
    pointer::{MemoryRegion, Pointer},
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AddressSpace, AtomicOp, Features, Insn, InsnKind, Object, Reg, RegSet, Width};
use bpfdiff_testcase::MapContents;

pub(super) const GENERATORS: &[CompoundGenerator] = &[
    CompoundGenerator::new(
        Family::GlobalData,
        2,
        Features::READ_ONLY_DATA,
        Builder::generate_section_access,
    ),
    CompoundGenerator::new(
        Family::GlobalData,
        8 * config::COSTLY_WEIGHT,
        Features::ARENAS,
        Builder::generate_arena_access,
    ),
];

impl Builder {
    /// Fills the data sections that do not start as zeros.
    pub(super) fn generate_section_contents(&mut self) {
        for map_index in [DATA_SECTION, READ_ONLY_SECTION] {
            let len = self.get_map(map_index).value_size as usize;
            let words = std::iter::repeat_with(|| self.rng.next_boundary_value(Width::W64));
            let bytes = words.flat_map(u64::to_le_bytes).take(len).collect();
            self.program
                .environment
                .map_contents
                .insert(map_index.into(), MapContents::Bytes(bytes));
        }
    }

    /// Loads an address in the value of `map_index` into a reserved register, and returns that
    /// register with the pointer.
    fn load_global_address(&mut self, map_index: u8) -> EmitResult<(Reg, Pointer)> {
        let reg = self.allocate_scratch_register()?;
        let random_offset = self.rng.next_below(self.get_map(map_index).value_size);
        let offset = self.rng.choose(&[0, random_offset]);
        self.emit_insn(Insn::load_object(Object::ValueByIndex, reg, map_index.into(), offset));
        self.types.invalidate(reg.into());
        Ok((reg, Pointer { region: MemoryRegion::GlobalData(map_index), offset: offset as i32 }))
    }

    fn generate_section_access(&mut self) -> EmitResult {
        let map_index =
            self.rng.choose(&[DATA_SECTION, ZEROED_SECTION, READ_ONLY_SECTION, READ_ONLY_SECTION]);
        let (reg, pointer) = self.load_global_address(map_index)?;
        self.record_pointer(reg, pointer);
        self.reserved = RegSet::NONE;
        let access_count = self.rng.next_in_range(config::GUARDED_ACCESSES);
        self.emit_accesses(pointer.region, access_count);
        Ok(())
    }

    /// Casts an arena's address for the kernel, accesses it, and casts it back. No other statement
    /// sees the pointer, because helpers and some forms do not support it.
    fn generate_arena_access(&mut self) -> EmitResult {
        let create_cast =
            |space, dst, src| Insn { dst, src, ..Insn::from_kind(InsnKind::Cast(space)) };
        let (address, pointer) = self.load_global_address(ARENA)?;
        let reg = if self.rng.next_bool() { address } else { self.allocate_scratch_register()? };
        self.emit_insn(create_cast(AddressSpace::Kernel, reg, address));
        self.record_pointer(reg, pointer);
        self.reserved = RegSet::NONE;

        self.preferred_region = Some(pointer.region);
        let features = self.profile.target.features;
        for _ in 0..self.rng.next_in_range(config::GUARDED_ACCESSES) {
            let form = self.choose_form(|kind| {
                find_arena_feature(kind).is_some_and(|needed| features.contains(needed))
            });
            // An unsatisfiable access is skipped.
            let _ = form.and_then(|form| self.prepare_insn(form));
            self.flush_queue();
        }
        self.preferred_region = None;

        let mut pointers = self.types.pointers;
        let source = pointers.find(|&reg| self.types.get_pointer(reg).region == pointer.region);
        self.invalidate_pointers(|_, region| region == pointer.region);
        if let Some(source) = source {
            self.reserved |= source;
            let dst =
                self.prepare_destination(DestinationUse::WriteOnly, Width::W64, Some(source))?;
            self.emit_with_result(Node::Insn(create_cast(AddressSpace::User, dst, source)));
            self.reserved = RegSet::NONE;
        }
        Ok(())
    }
}

/// Returns the feature with which an instruction of `kind` can access an arena.
fn find_arena_feature(kind: InsnKind) -> Option<Features> {
    match kind {
        InsnKind::Load(_) | InsnKind::Store(..) => Some(Features::ARENAS),
        InsnKind::LoadSx(_) => Some(Features::ARENA_SIGNED_LOADS),
        InsnKind::Atomic(AtomicOp::FetchAnd | AtomicOp::FetchOr | AtomicOp::FetchXor, _) => {
            Some(Features::ARENA_BITWISE_FETCH)
        }
        InsnKind::Atomic(..) | InsnKind::LoadAcquire(_) | InsnKind::StoreRelease(_) => {
            Some(Features::ARENA_ATOMICS)
        }
        _ => None,
    }
}
