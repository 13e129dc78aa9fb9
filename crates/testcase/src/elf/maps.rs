//! Resolves a program's references to maps and global data.

use crate::{
    case::Case,
    environment::Environment,
    map::{Map, MapContents, MapKind, MapStorage},
};
use anyhow::{Context, anyhow, bail, ensure};
use aya_obj::generated::BPF_F_RDONLY_PROG;
use bpfdiff_isa::{Insn, Object};
use object::{
    Endianness, ObjectSymbol, Symbol,
    elf::{FileHeader64, SectionHeader64},
    read::elf::FileHeader,
};
use std::collections::BTreeMap;

/// Collects the maps and the data sections that a program references, and assigns map indices.
pub(super) struct MapResolver<'a> {
    elf_bytes: &'a [u8],
    /// The object as aya parses it, once a program has referenced a map or data.
    object: Option<aya_obj::Object>,
    /// The name and the definition of each referenced map. The first has map index 1.
    maps: Vec<(String, Map)>,
    /// The contents of the data sections among `maps`.
    contents: BTreeMap<u32, MapContents>,
}

impl<'a> MapResolver<'a> {
    pub(super) fn new(elf_bytes: &'a [u8]) -> Self {
        Self { elf_bytes, object: None, maps: Vec::new(), contents: BTreeMap::new() }
    }

    /// Returns the instruction that replaces the `lddw` instruction `insn`, whose relocation refers
    /// to `symbol`. `symbol_name` is used in error messages.
    pub(super) fn relocate_load(
        &mut self,
        insn: Insn,
        symbol: &Symbol<'_, '_>,
        symbol_name: &str,
    ) -> anyhow::Result<Insn> {
        let object = match &mut self.object {
            Some(object) => object,
            unparsed => unparsed.insert(
                parse_without_programs(self.elf_bytes)
                    .with_context(|| format!("cannot read the definition of `{symbol_name}`"))?,
            ),
        };
        let Some((name, map)) = object.maps.iter().find(|(_, map)| defines_symbol(map, symbol))
        else {
            bail!("symbol `{symbol_name}` is external: the object has no such map or global data");
        };

        let position = match self.maps.iter().position(|(known_name, _)| known_name == name) {
            Some(position) => position,
            None => {
                ensure!(
                    self.maps.len() < Environment::MAX_MAPS,
                    "map `{name}` exceeds the limit of {} maps",
                    Environment::MAX_MAPS
                );
                self.maps.push((name.clone(), convert_map(name, map)?));
                self.maps.len() - 1
            }
        };
        let index = position as u32 + 1;
        // aya represents a data section as a map without a symbol.
        if map.symbol_index().is_some() {
            return Ok(Insn::load_object(Object::MapByIndex, insn.dst, index, 0));
        }
        if map.data().iter().any(|&byte| byte != 0) {
            self.contents.entry(index).or_insert_with(|| MapContents::Bytes(map.data().into()));
        }
        let offset = (symbol.address() as u32).wrapping_add(insn.imm as u32);
        Ok(Insn::load_object(Object::ValueByIndex, insn.dst, index, offset))
    }

    /// Stores the referenced maps and their contents in `case.environment`.
    pub(super) fn add_to_case(self, case: &mut Case) {
        case.environment.maps = self.maps.into_iter().map(|(_, map)| map).collect();
        case.environment.map_contents = self.contents;
    }
}

/// Parses the maps and the data in `elf_bytes`. aya rejects a whole object for a program section whose
/// name it does not know, such as `tc`, so it gets a copy in which no section is executable.
fn parse_without_programs(elf_bytes: &[u8]) -> anyhow::Result<aya_obj::Object> {
    let header = FileHeader64::<Endianness>::parse(elf_bytes)?;
    let endian = header.endian()?;
    let section_count = header.section_headers(endian, elf_bytes)?.len();
    let mut bytes = elf_bytes.to_vec();
    let table = bytes.get_mut(header.e_shoff(endian) as usize..).unwrap_or_default();
    let (sections, _) =
        object::pod::slice_from_bytes_mut::<SectionHeader64<Endianness>>(table, section_count)
            .map_err(|()| anyhow!("the section table is misaligned"))?;
    for section in sections {
        section.sh_flags.set(endian, Default::default());
    }
    Ok(aya_obj::Object::parse(&bytes)?)
}

/// Returns true if `map` is the map named by `symbol`, or the data section that contains `symbol`.
fn defines_symbol(map: &aya_obj::Map, symbol: &Symbol<'_, '_>) -> bool {
    match map.symbol_index() {
        Some(index) => index == symbol.index().0,
        None => symbol.section_index().is_some_and(|index| index.0 == map.section_index()),
    }
}

/// Converts aya's definition of the map `name`, and validates it.
fn convert_map(name: &str, map: &aya_obj::Map) -> anyhow::Result<Map> {
    // An object's program array would not have the entries that the model assumes.
    let is_supported =
        |kind: &MapKind| matches!(kind.storage(), MapStorage::Indexed | MapStorage::Keyed);
    let Some(kind) = MapKind::from_kernel_type(map.map_type()).filter(is_supported) else {
        let supported: Vec<_> = MapKind::all().filter(is_supported).map(MapKind::name).collect();
        bail!(
            "map `{name}` has unsupported type {}; the supported types are {}",
            map.map_type(),
            supported.join(", ")
        );
    };
    let is_read_only = kind == MapKind::Array && map.map_flags() & BPF_F_RDONLY_PROG != 0;
    let converted = Map {
        kind: if is_read_only { MapKind::ReadOnly } else { kind },
        key_size: map.key_size(),
        value_size: map.value_size(),
        max_entries: map.max_entries(),
    };
    converted.validate().map_err(|reason| anyhow!("map `{name}`: {reason}"))?;
    Ok(converted)
}
