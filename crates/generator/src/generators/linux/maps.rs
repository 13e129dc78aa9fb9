//! Generates maps, and calls of the helpers that take a map.

use super::{CompoundGenerator, Family, tail_calls::PROGRAM_ENTRY_COUNT};
use crate::{
    addressing::AccessKind,
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    pointer::{MemoryRegion, SCRATCH_OFFSET},
};

use bpfdiff_isa::{AluOp, Cond, Features, Insn, Object, Reg, Size, Width};
use bpfdiff_model::LinuxHelper;
use bpfdiff_testcase::{Map, MapKind, MapStorage};

pub(super) const GENERATORS: &[CompoundGenerator] = &[
    CompoundGenerator::new(
        Family::Map,
        3,
        LinuxHelper::MAP_LOOKUP_ELEM.feature,
        Builder::generate_map_lookup,
    ),
    CompoundGenerator::new(
        Family::Map,
        1,
        LinuxHelper::MAP_UPDATE_ELEM.feature,
        Builder::generate_map_update,
    ),
    CompoundGenerator::new(
        Family::Map,
        1,
        LinuxHelper::MAP_DELETE_ELEM.feature,
        Builder::generate_map_delete,
    ),
];

// The indices of the maps that each program has. Only those that it references are created.
const ARRAY_MAP: u8 = 1;
const HASH_MAP: u8 = 2;
pub(super) const PROGRAM_ARRAY: u8 = 3;
pub(super) const DATA_SECTION: u8 = 4;
pub(super) const ZEROED_SECTION: u8 = 5;
pub(super) const READ_ONLY_SECTION: u8 = 6;
pub(super) const JUMP_TABLE: u8 = 7;
pub(super) const ARENA: u8 = 8;

impl Builder {
    /// Adds the maps to the environment, with random sizes where the type allows them.
    pub(crate) fn generate_maps(&mut self) {
        let has_per_cpu_maps = self.supports(Features::PER_CPU_MAPS);
        let array_kind = if has_per_cpu_maps && self.rng.next_bool() {
            MapKind::PerCpuArray
        } else {
            MapKind::Array
        };
        let hash_kind =
            match (self.supports(Features::LRU_MAPS), has_per_cpu_maps && self.rng.next_bool()) {
                (false, false) => MapKind::Hash,
                (false, true) => MapKind::PerCpuHash,
                (true, false) => MapKind::LruHash,
                (true, true) => MapKind::LruPerCpuHash,
            };
        let [array_entries, hash_entries] =
            [(); 2].map(|()| self.rng.next_in_range(config::MAP_ENTRY_COUNTS));
        let jump_entries = self.rng.choose(&config::JUMP_TABLE_SIZES);
        for (kind, max_entries) in [
            (array_kind, array_entries),
            (hash_kind, if hash_kind.is_lru() { config::LRU_ENTRY_COUNT } else { hash_entries }),
            (MapKind::Programs, PROGRAM_ENTRY_COUNT),
            (MapKind::Array, 1),
            (MapKind::Array, 1),
            (MapKind::ReadOnly, 1),
            (MapKind::Jumps, jump_entries),
            (MapKind::Arena, 1),
        ] {
            let rng = &mut self.rng;
            let value_size = kind
                .fixed_value_size()
                .unwrap_or_else(|| rng.next_in_range(config::MAP_VALUE_SIZES));
            let key_size =
                kind.fixed_key_size().unwrap_or_else(|| rng.choose(&config::MAP_KEY_SIZES));
            self.program.environment.maps.push(Map { kind, key_size, value_size, max_entries });
        }
        self.generate_section_contents();
        self.create_jump_targets();
    }

    /// Returns the definition of the map with `map_index`, which must be at least 1.
    pub(crate) fn get_map(&self, map_index: u8) -> Map {
        self.program.environment.maps[usize::from(map_index) - 1]
    }

    fn is_keyed_map(&self, map_index: u8) -> bool {
        self.get_map(map_index).kind.storage() == MapStorage::Keyed
    }

    /// Emits a lookup, and opens the block that the null check of its result guards.
    fn generate_map_lookup(&mut self) -> EmitResult {
        let map_index = self.rng.choose(&[ARRAY_MAP, HASH_MAP]);
        self.begin_helper_call()?;
        self.store_key(map_index);
        // A keyed map starts empty, so most lookups would miss without a preceding update.
        if self.is_keyed_map(map_index) && self.rng.next_bool_with(config::UPDATE_BEFORE_LOOKUP) {
            self.emit_update_call(map_index)?;
            self.begin_helper_call()?;
        }
        self.pass_map_and_key(map_index)?;
        self.finish_helper_call(&LinuxHelper::MAP_LOOKUP_ELEM);
        let region =
            MemoryRegion::MapValue { map_index, statement_id: self.statement_count as u16 };
        let null_check = Insn::branch_imm(Cond::Eq, Width::W64, Reg::R0, 0);
        self.open_guarded_block(null_check, Reg::R0, region);
        Ok(())
    }

    fn generate_map_update(&mut self) -> EmitResult {
        let map_index = self.rng.choose(&[ARRAY_MAP, HASH_MAP, HASH_MAP]);
        self.begin_helper_call()?;
        self.store_key(map_index);
        self.emit_update_call(map_index)
    }

    fn generate_map_delete(&mut self) -> EmitResult {
        let map_index = self.rng.choose(&[HASH_MAP, HASH_MAP, HASH_MAP, ARRAY_MAP]);
        self.begin_helper_call()?;
        self.store_key(map_index);
        self.pass_map_and_key(map_index)?;
        self.finish_helper_call(&LinuxHelper::MAP_DELETE_ELEM);
        self.invalidate_keyed_map_pointers();
        Ok(())
    }

    /// Invalidates all pointers to values of keyed maps. An update or a deletion, including one in
    /// a callee, lets the kernel reuse a value's memory.
    pub(super) fn invalidate_keyed_map_pointers(&mut self) {
        self.invalidate_pointers(|builder, region| {
            matches!(region, MemoryRegion::MapValue { map_index, .. } if builder.is_keyed_map(map_index))
        });
    }

    /// Stores a random key for the map in the scratch word. The key is sometimes opaque, because a
    /// verifier can remove the null check for a constant array index.
    fn store_key(&mut self, map_index: u8) {
        let Map { key_size, max_entries, .. } = self.get_map(map_index);
        let key = if self.rng.next_bool_with(config::OUT_OF_RANGE_ARGUMENT) {
            self.rng.choose(&[max_entries, max_entries, u32::MAX, 1 << 31])
        } else {
            self.rng.next_below(max_entries.min(*config::MAP_ENTRY_COUNTS.end()))
        };
        let size = if key_size == 8 { Size::DW } else { Size::W };
        self.set_operand_value(Reg::R2, key.into());
        self.live -= Reg::R2;
        self.emit_insn(Insn::store(size, Reg::FRAME, SCRATCH_OFFSET, Reg::R2));
    }

    /// Emits a call of `bpf_map_update_elem` with the key in the scratch word.
    fn emit_update_call(&mut self, map_index: u8) -> EmitResult {
        let value_size = self.get_map(map_index).value_size as usize;
        let flags = self.rng.choose(&config::UPDATE_FLAGS);
        self.pass_constant(Reg::R4, flags);
        let source_region = match self.choose_region(AccessKind::Load, value_size) {
            // A source in a map value could overlap the destination.
            Ok(MemoryRegion::MapValue { .. }) | Err(Unsatisfiable) => MemoryRegion::Input,
            Ok(region) => region,
        };
        let source = self.choose_buffer(source_region, value_size)?;
        self.pass_pointer(Reg::R3, source)?;
        self.pass_map_and_key(map_index)?;
        self.finish_helper_call(&LinuxHelper::MAP_UPDATE_ELEM);
        self.invalidate_keyed_map_pointers();
        Ok(())
    }

    /// Passes the map in r1, and a pointer to the scratch word in r2.
    fn pass_map_and_key(&mut self, map_index: u8) -> EmitResult {
        self.pass_map(Reg::R1, map_index);
        // Sometimes pass only the offset, which repair then has to turn into a pointer.
        if self.should_omit_check() {
            self.fold_if_live(Reg::R2);
            self.emit_insn(Insn::alu_imm(AluOp::Mov, Width::W64, Reg::R2, SCRATCH_OFFSET));
            self.types.invalidate(Reg::R2.into());
            self.reserved |= Reg::R2;
            return Ok(());
        }
        self.pass_stack_pointer(Reg::R2, SCRATCH_OFFSET)
    }

    /// Loads a map handle into the argument register `reg`, and reserves it.
    pub(super) fn pass_map(&mut self, reg: Reg, map_index: u8) {
        self.fold_if_live(reg);
        self.emit_insn(Insn::load_object(Object::MapByIndex, reg, map_index.into(), 0));
        self.types.invalidate(reg.into());
        self.reserved |= reg;
    }
}
