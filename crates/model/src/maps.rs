//! The contents of a program's maps, and the operations of each [`MapStorage`].

use crate::{
    address::{ARENA_VALUE_INDEX, INPUT_START, TEXT_START, get_map_value_address},
    region::Region,
    tag::{Tag, Value},
};
use bpfdiff_isa::Size;
use bpfdiff_testcase::{Environment, Map, MapContents, MapKind, MapStorage};
use std::collections::BTreeMap;

/// The key of the first value of an array.
pub(crate) const FIRST_KEY: [u8; 4] = [0; 4];

/// A Linux error number. A helper returns its negation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) i64);

impl Errno {
    pub(crate) const ENOENT: Self = Self(2);
    pub(crate) const E2BIG: Self = Self(7);
    pub(crate) const EFAULT: Self = Self(14);
    pub(crate) const EEXIST: Self = Self(17);
    pub(crate) const EINVAL: Self = Self(22);
}

/// The `flags` argument of `bpf_map_update_elem`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UpdateMode {
    /// `BPF_ANY`: creates the entry or replaces its value.
    Any,
    /// `BPF_NOEXIST`: fails if the entry exists.
    Create,
    /// `BPF_EXIST`: fails unless the entry exists.
    Replace,
}

#[derive(Clone, Debug)]
struct MapState {
    definition: Map,
    /// The index in [`Maps::values`] for each key. An indexed map's entries are created lazily.
    entries: BTreeMap<Vec<u8>, usize>,
    /// The number of calls of the update helper.
    update_count: u32,
}

/// The contents of all maps. A `map` parameter is an index, where map 0 is the input memory.
#[derive(Clone, Debug, Default)]
pub struct Maps {
    maps: Vec<MapState>,
    /// The values of all maps. A value is `None` once a keyed map has freed it, because the kernel
    /// may reuse its memory for another key.
    values: Vec<Option<Region>>,
    /// The indices of the values that a program cannot write.
    read_only_values: Vec<usize>,
    is_big_endian: bool,
}

impl Maps {
    /// Returns the value for `key` in `map`. Returns `None` if there is no such entry, or if it is
    /// an array element that the program has not accessed and that is therefore zero.
    pub fn value(&self, map: usize, key: &[u8]) -> Option<&Region> {
        self.get_region(*self.maps.get(map)?.entries.get(key)?)
    }

    /// Returns the keys of `map` for which [`Maps::value`] returns a value.
    pub fn keys(&self, map: usize) -> impl Iterator<Item = &Vec<u8>> {
        self.maps.get(map).into_iter().flat_map(|state| state.entries.keys())
    }

    /// Returns the definition of `map`, or `None` if the index is out of range.
    pub fn definition(&self, map: usize) -> Option<Map> {
        self.maps.get(map).map(|state| state.definition)
    }

    /// Replaces all maps with the newly created maps of `environment` and of the input memory `input`.
    pub(crate) fn reset(&mut self, environment: &Environment, input: &[u8], is_big_endian: bool) {
        self.maps.clear();
        self.values.clear();
        self.values.resize(ARENA_VALUE_INDEX + 1, None);
        self.read_only_values.clear();
        self.is_big_endian = is_big_endian;
        for (map, definition) in environment.all_maps(input).enumerate() {
            self.maps.push(MapState { definition, entries: BTreeMap::new(), update_count: 0 });
            if definition.kind == MapKind::Arena {
                self.values[ARENA_VALUE_INDEX] =
                    Some(Region::zeroed(definition.value_size as usize));
                self.maps[map].entries.insert(FIRST_KEY.into(), ARENA_VALUE_INDEX);
            } else if let Some(contents) = environment.map_contents.get(&(map as u32)) {
                let region = create_initial_value(definition, contents, is_big_endian);
                self.insert_value(map, &FIRST_KEY, region);
            }
        }
    }

    /// Returns true if a program cannot write the value with index `value_index`.
    pub(crate) fn is_read_only(&self, value_index: usize) -> bool {
        self.read_only_values.contains(&value_index)
    }

    /// Counts an update of `map`, and returns true if it may evict an entry.
    ///
    /// An LRU map takes a new element for each update from a local list, and refills that with
    /// batches of up to half its size. It evicts only once a batch cannot be filled.
    pub(crate) fn may_evict(&mut self, map: usize) -> bool {
        let state = &mut self.maps[map];
        state.update_count += 1;
        state.definition.kind.is_lru()
            && state.update_count > (state.definition.max_entries / 2).max(1)
    }

    /// Returns the value with index `value_index`, unless it has been freed.
    pub(crate) fn get_region(&self, value_index: usize) -> Option<&Region> {
        self.values.get(value_index)?.as_ref()
    }

    pub(crate) fn get_region_mut(&mut self, value_index: usize) -> Option<&mut Region> {
        self.values.get_mut(value_index)?.as_mut()
    }

    /// Returns a pointer to the value for `key`, or `None` if there is no such entry.
    pub(crate) fn look_up(&mut self, map: usize, key: &[u8]) -> Option<Value> {
        let state = &self.maps[map];
        if let Some(&value_index) = state.entries.get(key) {
            return Some(create_value_pointer(value_index));
        }
        if state.definition.kind.storage() != MapStorage::Indexed
            || self.decode_index(key) >= state.definition.max_entries
        {
            return None;
        }
        if map == 0 {
            return Some(Value::new(INPUT_START, Tag::INPUT));
        }
        Some(self.insert_zeroed(map, key))
    }

    /// Prepares the entry for `key` for an update, and returns the pointer to which the caller must
    /// copy the new value.
    pub(crate) fn prepare_update(
        &mut self,
        map: usize,
        key: &[u8],
        mode: UpdateMode,
    ) -> Result<Value, Errno> {
        let existing = self.look_up(map, key);
        if existing.is_some() && mode == UpdateMode::Create {
            return Err(Errno::EEXIST);
        }
        let state = &self.maps[map];
        if state.definition.kind.storage() != MapStorage::Keyed {
            return existing.ok_or(Errno::E2BIG);
        }
        if existing.is_some() {
            self.delete(map, key)?;
        } else if mode == UpdateMode::Replace {
            return Err(Errno::ENOENT);
        } else if state.entries.len() == state.definition.max_entries as usize {
            return Err(Errno::E2BIG);
        }
        Ok(self.insert_zeroed(map, key))
    }

    /// Removes the entry for `key`, and frees its value.
    pub(crate) fn delete(&mut self, map: usize, key: &[u8]) -> Result<(), Errno> {
        let state = &mut self.maps[map];
        if state.definition.kind.storage() != MapStorage::Keyed {
            return Err(Errno::EINVAL);
        }
        let value_index = state.entries.remove(key).ok_or(Errno::ENOENT)?;
        self.values[value_index] = None;
        Ok(())
    }

    /// Converts the key of an indexed map to the element index.
    fn decode_index(&self, key: &[u8]) -> u32 {
        let bytes = key.try_into().expect("the key size of an indexed map is 4 bytes");
        if self.is_big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
    }

    /// Allocates a zeroed value for `key`, and returns a pointer to it.
    fn insert_zeroed(&mut self, map: usize, key: &[u8]) -> Value {
        self.insert_value(map, key, Region::zeroed(self.maps[map].definition.value_size as usize))
    }

    fn insert_value(&mut self, map: usize, key: &[u8], region: Region) -> Value {
        let state = &mut self.maps[map];
        state.entries.insert(key.to_vec(), self.values.len());
        if matches!(state.definition.kind, MapKind::ReadOnly | MapKind::Jumps) {
            self.read_only_values.push(self.values.len());
        }
        self.allocate_value(region)
    }

    /// Adds `region` as a value that belongs to no map, and returns a pointer to it.
    pub(crate) fn allocate_value(&mut self, region: Region) -> Value {
        self.values.push(Some(region));
        create_value_pointer(self.values.len() - 1)
    }
}

fn create_initial_value(definition: Map, contents: &MapContents, is_big_endian: bool) -> Region {
    match contents {
        MapContents::Bytes(bytes) => {
            let mut region = Region::default();
            region.reset(bytes, definition.value_size as usize, Some(0));
            region
        }
        MapContents::Targets(targets) => {
            let mut region = Region::zeroed(8 * targets.len());
            for (index, &target) in targets.iter().enumerate() {
                let address = TEXT_START + 8 * u64::from(target);
                let bits = if is_big_endian { address.swap_bytes() } else { address };
                region.write(8 * index, Size::DW, Value::new(bits, Tag::HANDLE));
            }
            region
        }
    }
}

fn create_value_pointer(value_index: usize) -> Value {
    Value::new(get_map_value_address(value_index), Tag::MAP_VALUE)
}
