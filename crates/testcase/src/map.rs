//! Map definitions, and the table of supported map types.

use bpfdiff_isa::Features;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// Maximum size of a key in bytes. Linux passes keys on the 512-byte stack.
const MAX_KEY_BYTES: u32 = 512;
/// Maximum total size of all keys and values of one map, in bytes.
const MAX_MAP_BYTES: u64 = 1 << 20;
/// The smallest page size of any guest.
const MAX_ARENA_BYTES: u32 = 4096;

/// A map type. Each variant has one row in the table of map types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MapKind {
    /// `BPF_MAP_TYPE_ARRAY`.
    Array,
    /// `BPF_MAP_TYPE_HASH`.
    Hash,
    /// `BPF_MAP_TYPE_PROG_ARRAY`.
    Programs,
    /// `BPF_MAP_TYPE_PERCPU_ARRAY`. A guest has one CPU.
    PerCpuArray,
    /// `BPF_MAP_TYPE_PERCPU_HASH`.
    PerCpuHash,
    /// `BPF_MAP_TYPE_LRU_HASH`.
    LruHash,
    /// `BPF_MAP_TYPE_LRU_PERCPU_HASH`.
    LruPerCpuHash,
    /// A frozen `BPF_MAP_TYPE_ARRAY` that programs cannot write.
    ReadOnly,
    /// `BPF_MAP_TYPE_INSN_ARRAY`.
    Jumps,
    /// `BPF_MAP_TYPE_ARENA`.
    Arena,
}

/// How a map type stores its entries. This determines what the map helpers do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapStorage {
    /// The key is an index below `max_entries`. Each entry always exists and starts as zeros. An
    /// update overwrites the value in place, and a deletion fails.
    Indexed,
    /// The map starts empty and holds up to `max_entries` arbitrary keys. An update or a deletion
    /// invalidates pointers to the entry's old value.
    Keyed,
    /// The entries are tail call targets, and the map helpers cannot access them. Index 0 holds the
    /// program itself, and index 1 a program that returns
    /// [`Environment::TAIL_RESULT`](crate::Environment::TAIL_RESULT).
    Programs,
    /// The entries are the addresses of instructions, which a program reads as an array of 8-byte
    /// words.
    Jumps,
    /// One page at [`Environment::ARENA_ADDRESS`](crate::Environment::ARENA_ADDRESS). Its first
    /// `value_size` bytes are the only value, and the rest is not modelled.
    Arena,
}

/// A row of [`MAP_TYPES`]. The methods of [`MapKind`] document the columns.
struct MapType {
    kind: MapKind,
    name: &'static str,
    kernel_type: u32,
    fixed_key_size: Option<u32>,
    fixed_value_size: Option<u32>,
    storage: MapStorage,
    feature: Features,
}

/// The supported map types, in the order of the variants of [`MapKind`].
const MAP_TYPES: &[MapType] = &[
    MapType {
        kind: MapKind::Array,
        name: "array",
        kernel_type: 2,
        fixed_key_size: Some(4),
        fixed_value_size: None,
        storage: MapStorage::Indexed,
        feature: Features::MAPS,
    },
    MapType {
        kind: MapKind::Hash,
        name: "hash",
        kernel_type: 1,
        fixed_key_size: None,
        fixed_value_size: None,
        storage: MapStorage::Keyed,
        feature: Features::MAPS,
    },
    MapType {
        kind: MapKind::Programs,
        name: "programs",
        kernel_type: 3,
        fixed_key_size: Some(4),
        fixed_value_size: Some(4),
        storage: MapStorage::Programs,
        feature: Features::MAPS,
    },
    MapType {
        kind: MapKind::PerCpuArray,
        name: "percpu-array",
        kernel_type: 6,
        fixed_key_size: Some(4),
        fixed_value_size: None,
        storage: MapStorage::Indexed,
        feature: Features::PER_CPU_MAPS,
    },
    MapType {
        kind: MapKind::PerCpuHash,
        name: "percpu-hash",
        kernel_type: 5,
        fixed_key_size: None,
        fixed_value_size: None,
        storage: MapStorage::Keyed,
        feature: Features::PER_CPU_MAPS,
    },
    MapType {
        kind: MapKind::LruHash,
        name: "lru-hash",
        kernel_type: 9,
        fixed_key_size: None,
        fixed_value_size: None,
        storage: MapStorage::Keyed,
        feature: Features::LRU_MAPS,
    },
    MapType {
        kind: MapKind::LruPerCpuHash,
        name: "lru-percpu-hash",
        kernel_type: 10,
        fixed_key_size: None,
        fixed_value_size: None,
        storage: MapStorage::Keyed,
        feature: Features::LRU_MAPS,
    },
    MapType {
        kind: MapKind::ReadOnly,
        name: "rodata",
        kernel_type: 2,
        fixed_key_size: Some(4),
        fixed_value_size: None,
        storage: MapStorage::Indexed,
        feature: Features::READ_ONLY_DATA,
    },
    MapType {
        kind: MapKind::Jumps,
        name: "jumps",
        kernel_type: 34,
        fixed_key_size: Some(4),
        fixed_value_size: Some(16),
        storage: MapStorage::Jumps,
        feature: Features::JUMP_TABLES,
    },
    MapType {
        kind: MapKind::Arena,
        name: "arena",
        kernel_type: 33,
        fixed_key_size: Some(4),
        fixed_value_size: None,
        storage: MapStorage::Arena,
        feature: Features::ARENAS,
    },
];

impl MapKind {
    /// Returns all supported map types.
    pub fn all() -> impl Iterator<Item = Self> {
        MAP_TYPES.iter().map(|row| row.kind)
    }

    /// Returns the first map type whose `BPF_MAP_TYPE_*` number is `kernel_type`, if it is supported.
    pub fn from_kernel_type(kernel_type: u32) -> Option<Self> {
        Self::all().find(|kind| kind.kernel_type() == kernel_type)
    }

    /// Returns the name of the type in `.data` files.
    pub const fn name(self) -> &'static str {
        self.row().name
    }

    /// Returns the kernel's `BPF_MAP_TYPE_*` number.
    pub const fn kernel_type(self) -> u32 {
        self.row().kernel_type
    }

    /// Returns the key size in bytes that the type requires, or `None` if a map chooses it.
    pub const fn fixed_key_size(self) -> Option<u32> {
        self.row().fixed_key_size
    }

    /// Returns the value size in bytes that the type requires, or `None` if a map chooses it.
    pub const fn fixed_value_size(self) -> Option<u32> {
        self.row().fixed_value_size
    }

    /// Returns how the type stores its entries.
    pub const fn storage(self) -> MapStorage {
        self.row().storage
    }

    /// Returns the feature that a runtime needs for maps of this type.
    pub const fn feature(self) -> Features {
        self.row().feature
    }

    /// Returns true if a map of this type evicts entries when it runs short of space.
    pub const fn is_lru(self) -> bool {
        matches!(self, Self::LruHash | Self::LruPerCpuHash)
    }

    const fn row(self) -> &'static MapType {
        &MAP_TYPES[self as usize]
    }
}

impl FromStr for MapKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::all().find(|kind| kind.name() == name).ok_or_else(|| {
            let known_names: Vec<_> = Self::all().map(Self::name).collect();
            format!("unknown map type `{name}`; expected one of {}", known_names.join(", "))
        })
    }
}

/// The definition of a map. Its initial contents follow from [`MapKind::storage`], unless the
/// environment has [`MapContents`] for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Map {
    /// The map type.
    pub kind: MapKind,
    /// Size of a key in bytes.
    pub key_size: u32,
    /// Size of a value in bytes.
    pub value_size: u32,
    /// Maximum number of entries.
    pub max_entries: u32,
}

/// The initial contents of a map.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MapContents {
    /// The start of the first value of an array.
    Bytes(Vec<u8>),
    /// The code position of each entry of a jump table.
    Targets(Vec<u32>),
}

impl Map {
    /// Returns an array of `max_entries` values, each of `value_size` bytes.
    pub const fn array(value_size: u32, max_entries: u32) -> Self {
        Self { kind: MapKind::Array, key_size: 4, value_size, max_entries }
    }

    /// Returns an error message if a size violates the map type's constraints or a global limit.
    pub(crate) fn validate(&self) -> Result<(), String> {
        let fields = [
            ("key size", self.key_size, self.kind.fixed_key_size()),
            ("value size", self.value_size, self.kind.fixed_value_size()),
            ("entry count", self.max_entries, (self.kind == MapKind::Arena).then_some(1)),
        ];
        for (field, actual, required) in fields {
            if actual == 0 {
                return Err(format!("map {field} must be positive, got 0"));
            }
            if let Some(required) = required
                && actual != required
            {
                let name = self.kind.name();
                return Err(format!("map type `{name}` requires {field} {required}, got {actual}"));
            }
        }
        if self.key_size > MAX_KEY_BYTES {
            return Err(format!(
                "map key size {} exceeds the limit of {MAX_KEY_BYTES} bytes",
                self.key_size
            ));
        }
        if self.kind == MapKind::Arena && self.value_size > MAX_ARENA_BYTES {
            return Err(format!(
                "arena size {} exceeds the limit of {MAX_ARENA_BYTES} bytes",
                self.value_size
            ));
        }
        let entry_bytes = u64::from(self.key_size) + u64::from(self.value_size);
        let total_bytes = entry_bytes.saturating_mul(self.max_entries.into());
        if total_bytes > MAX_MAP_BYTES {
            return Err(format!(
                "total map size {total_bytes} exceeds the limit of {MAX_MAP_BYTES} bytes"
            ));
        }
        Ok(())
    }
}

/// Formats the map in `.data` file syntax, for example `hash key=4 value=16 entries=8`.
impl fmt::Display for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, key_size, value_size, max_entries } = self;
        write!(f, "{} key={key_size} value={value_size} entries={max_entries}", kind.name())
    }
}

impl FromStr for Map {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let tokens: Vec<_> =
            text.split([' ', '\t', '=', ',']).filter(|token| !token.is_empty()).collect();
        let [kind, "key", key_size, "value", value_size, "entries", max_entries] = tokens[..]
        else {
            return Err(format!(
                "expected a map such as `hash key=4 value=16 entries=8`, got `{text}`"
            ));
        };
        let parse_size = |field: &str, token: &str| {
            token.parse().map_err(|error| format!("invalid map {field} `{token}`: {error}"))
        };
        let map = Self {
            kind: kind.parse()?,
            key_size: parse_size("key size", key_size)?,
            value_size: parse_size("value size", value_size)?,
            max_entries: parse_size("entry count", max_entries)?,
        };
        map.validate()?;
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use super::{MAP_TYPES, MapKind};

    #[test]
    fn map_types_are_in_variant_order_and_have_unique_identifiers() {
        for (index, row) in MAP_TYPES.iter().enumerate() {
            assert_eq!(row.kind as usize, index);
            assert_eq!(row.name.parse(), Ok(row.kind));
            let expected = if row.kind == MapKind::ReadOnly { MapKind::Array } else { row.kind };
            assert_eq!(MapKind::from_kernel_type(row.kernel_type), Some(expected));
        }
    }
}
