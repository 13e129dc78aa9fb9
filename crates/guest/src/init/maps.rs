//! Creates, initializes and reads the maps of one request.

use crate::{
    arena::ArenaMapping,
    insn::build_constant_program,
    syscall::{self, LoadParameters},
};
use anyhow::Context;
use aya::maps::MapData;
use aya_obj::generated::{BPF_F_MMAPABLE, BPF_F_RDONLY_PROG, bpf_map_type};
use bpfdiff_guest::{Entries, Map, Request};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

const ARRAY: u32 = bpf_map_type::BPF_MAP_TYPE_ARRAY as u32;
const PER_CPU_ARRAY: u32 = bpf_map_type::BPF_MAP_TYPE_PERCPU_ARRAY as u32;
const PROGRAM_ARRAY: u32 = bpf_map_type::BPF_MAP_TYPE_PROG_ARRAY as u32;
const LRU_HASH: u32 = bpf_map_type::BPF_MAP_TYPE_LRU_HASH as u32;
const LRU_PER_CPU_HASH: u32 = bpf_map_type::BPF_MAP_TYPE_LRU_PERCPU_HASH as u32;
const JUMP_TABLE: u32 = bpf_map_type::BPF_MAP_TYPE_INSN_ARRAY as u32;
const ARENA: u32 = bpf_map_type::BPF_MAP_TYPE_ARENA as u32;

/// A map that exists in the kernel.
struct KernelMap {
    attributes: Map,
    /// Declared before `data`, so that it is unmapped first.
    arena: Option<ArenaMapping>,
    data: MapData,
}

impl KernelMap {
    fn create(attributes: &Map, arena_address: u64) -> anyhow::Result<Self> {
        let &Map { kind, key_size, value_size, max_entries, is_read_only, .. } = attributes;
        let definition = if kind == ARENA {
            aya_obj::Map::new_from_params(kind, 0, 0, 1, BPF_F_MMAPABLE)
        } else {
            let flags = if is_read_only { BPF_F_RDONLY_PROG } else { 0 };
            aya_obj::Map::new_from_params(kind, key_size, value_size, max_entries, flags)
        };
        let data = MapData::create(definition, "bpfdiff", None)?;
        let mut map = Self { attributes: attributes.clone(), arena: None, data };
        if kind == ARENA {
            map.arena = Some(ArenaMapping::new(map.as_fd(), arena_address, value_size as usize)?);
        }
        if !attributes.initial_value.is_empty() {
            map.update_element(0, &attributes.initial_value)?;
        }
        for (index, target) in (0..).zip(&attributes.targets) {
            map.update_element(index, &target.to_ne_bytes())?;
        }
        if is_read_only || kind == JUMP_TABLE {
            syscall::freeze_map(map.as_fd()).context("cannot freeze a map")?;
        }
        Ok(map)
    }

    fn as_fd(&self) -> BorrowedFd<'_> {
        self.data.fd().as_fd()
    }

    fn is_writable(&self) -> bool {
        !self.attributes.is_read_only && !matches!(self.attributes.kind, PROGRAM_ARRAY | JUMP_TABLE)
    }

    fn update_element(&self, index: u32, value: &[u8]) -> anyhow::Result<()> {
        syscall::update_array_element(self.as_fd(), &self.attributes, index, value)
            .with_context(|| format!("cannot set element {index} of a map"))
    }

    fn read_entries(&self) -> anyhow::Result<Entries> {
        if let Some(arena) = &self.arena {
            return Ok([(vec![0; 4], arena.read_bytes())].into());
        }
        let keys = match self.attributes.kind {
            ARRAY | PER_CPU_ARRAY => {
                (0..self.attributes.max_entries).map(|index| index.to_ne_bytes().into()).collect()
            }
            _ => syscall::list_keys(self.as_fd(), &self.attributes).context("cannot list a map")?,
        };
        let read_entry = |key: Vec<u8>| {
            let value = syscall::read_element(self.as_fd(), &self.attributes, &key);
            Ok((key, value.context("cannot read a map")?))
        };
        keys.into_iter().map(read_entry).collect()
    }

    /// Restores the initial contents.
    fn reset(&self) -> anyhow::Result<()> {
        if matches!(self.attributes.kind, ARRAY | PER_CPU_ARRAY) {
            self.update_element(0, &self.attributes.initial_value)?;
            return (1..self.attributes.max_entries)
                .try_for_each(|index| self.update_element(index, &[]));
        }
        for key in
            syscall::list_keys(self.as_fd(), &self.attributes).context("cannot list a map")?
        {
            syscall::delete_element(self.as_fd(), &self.attributes, &key)
                .context("cannot clear a map")?;
        }
        Ok(())
    }
}

/// The maps of one request, by index. A map that the program does not reference is `None`.
pub struct Maps(Vec<Option<KernelMap>>);

impl Maps {
    pub fn create(request: &Request) -> anyhow::Result<Self> {
        let create_map = |map| KernelMap::create(map, request.arena_address);
        let maps = request.program.maps.iter().map(|map| map.as_ref().map(create_map).transpose());
        maps.collect::<Result<_, _>>().map(Self)
    }

    pub fn find_descriptor(&self, index: usize) -> Option<RawFd> {
        Some(self.0.get(index)?.as_ref()?.as_fd().as_raw_fd())
    }

    /// Stores `memory` in map 0.
    pub fn set_input_memory(&self, memory: &[u8]) -> anyhow::Result<()> {
        self.0.first().and_then(Option::as_ref).map_or(Ok(()), |map| map.update_element(0, memory))
    }

    /// In each program array, stores `program` at index 0 and a program that returns
    /// `request.tail_result` at index 1.
    pub fn fill_program_arrays(
        &self,
        request: &Request,
        program: BorrowedFd<'_>,
    ) -> anyhow::Result<()> {
        for map in self.0.iter().flatten().filter(|map| map.attributes.kind == PROGRAM_ARRAY) {
            let code = &build_constant_program(request.tail_result);
            let parameters =
                LoadParameters { kind: request.program.kind, code, flags: 0, functions: None };
            let constant_program = syscall::load_program(&parameters, None)
                .context("cannot load a tail call's target")?;
            let targets = [program, constant_program.as_fd()];
            for (index, target) in (0..map.attributes.max_entries).zip(targets) {
                map.update_element(index, &target.as_raw_fd().to_ne_bytes())?;
            }
        }
        Ok(())
    }

    /// Returns true if [`Maps::reset`] gives the state of new maps. An LRU map keeps its lists, and
    /// an arena would occupy the address that the next one needs.
    pub fn can_reset(&self) -> bool {
        self.0
            .iter()
            .flatten()
            .all(|map| !matches!(map.attributes.kind, ARENA | LRU_HASH | LRU_PER_CPU_HASH))
    }

    /// Restores the initial contents of each map after map 0.
    pub fn reset(&self) -> anyhow::Result<()> {
        self.0
            .iter()
            .skip(1)
            .flatten()
            .filter(|map| map.is_writable())
            .try_for_each(KernelMap::reset)
    }

    /// Returns the entries of each map, or `None` if it was not created or is not writable.
    pub fn read_entries(&self) -> anyhow::Result<Vec<Option<Entries>>> {
        let writable_maps = self.0.iter().map(|map| map.as_ref().filter(|map| map.is_writable()));
        writable_maps.map(|map| map.map(KernelMap::read_entries).transpose()).collect()
    }
}
