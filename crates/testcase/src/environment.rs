//! The inputs of a program that has a context argument: its program type, packet and maps.

use crate::{
    global_function::GlobalFunction,
    map::{Map, MapContents},
    program_type::ProgramType,
};
use bpfdiff_isa::Dialect;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, ops::RangeInclusive};

/// The state that a program accesses through its context and through helpers.
///
/// It is used only if [`Dialect::has_context_argument`] is true, and has the default value
/// otherwise. A *code position* is a slot in a case, and a label's index in the IR.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    /// The type as which the program is loaded.
    pub program_type: ProgramType,
    /// The packet that the context refers to.
    pub packet: Vec<u8>,
    /// The maps with indices 1 and up. Map 0 is implicit; see [`Environment::all_maps`].
    pub maps: Vec<Map>,
    /// The initial contents of some of `maps`, by map index.
    pub map_contents: BTreeMap<u32, MapContents>,
    /// The functions with global linkage. All others are static.
    pub global_functions: Vec<GlobalFunction>,
    /// Whether the program is loaded without any capability.
    pub is_unprivileged: bool,
}

impl Environment {
    /// Valid packet sizes in bytes. `BPF_PROG_TEST_RUN` requires an Ethernet header, and the packet
    /// must fit in one page.
    pub const PACKET_SIZES: RangeInclusive<usize> = 14..=2048;
    /// Maximum length of `maps`: Linux's limit of 64 maps for a program, minus map 0.
    pub const MAX_MAPS: usize = 63;
    /// The return value of the program at index 1 of a program array.
    pub const TAIL_RESULT: i32 = 2;
    /// The user-space address of an arena. Its low 32 bits are zero.
    pub const ARENA_ADDRESS: u64 = 1 << 36;

    /// Returns the default environment of `dialect`: a zeroed packet of the minimum size if the
    /// dialect has a context argument, and an empty environment otherwise.
    pub fn for_dialect(dialect: Dialect) -> Self {
        let mut environment = Self::default();
        if dialect.has_context_argument() {
            environment.packet.resize(*Self::PACKET_SIZES.start(), 0);
        }
        environment
    }

    /// Copies `other` into `self`, reusing the existing allocations.
    #[inline]
    pub fn copy_from(&mut self, other: &Self) {
        self.program_type = other.program_type;
        self.packet.clone_from(&other.packet);
        self.maps.clone_from(&other.maps);
        self.map_contents.clone_from(&other.map_contents);
        self.global_functions.clone_from(&other.global_functions);
        self.is_unprivileged = other.is_unprivileged;
    }

    /// Replaces each code position with the result of `translate`. Removes the jump tables and the
    /// global functions for which that is `None`.
    #[inline]
    pub fn translate_code_positions(&mut self, translate: impl Fn(u32) -> Option<u32>) {
        let update = |position: &mut u32| translate(*position).map(|new| *position = new).is_some();
        self.global_functions.retain_mut(|function| update(&mut function.entry));
        self.map_contents.retain(|_, contents| match contents {
            MapContents::Bytes(_) => true,
            MapContents::Targets(targets) => targets.iter_mut().all(update),
        });
    }

    /// Returns the code positions in the jump table with `map_index`, or none for any other map.
    pub fn get_jump_targets(&self, map_index: u32) -> &[u32] {
        match self.map_contents.get(&map_index) {
            Some(MapContents::Targets(targets)) => targets,
            _ => &[],
        }
    }

    /// Returns false if `BPF_PROG_TEST_RUN` refuses the packet, because it is shorter than the IP
    /// header that its Ethernet header announces.
    pub fn has_runnable_packet(&self) -> bool {
        let header_bytes = match self.packet.get(12..14) {
            Some([0x08, 0x00]) => 20,
            Some([0x86, 0xdd]) => 40,
            _ => 0,
        };
        !self.program_type.has_socket_buffer() || self.packet.len() >= 14 + header_bytes
    }

    /// Returns all maps in index order. Map 0 is an array whose only value holds `memory`.
    pub fn all_maps(&self, memory: &[u8]) -> impl Iterator<Item = Map> {
        let value_size = memory.len().max(1) as u32;
        [Map::array(value_size, 1)].into_iter().chain(self.maps.iter().copied())
    }

    /// Returns an error message if `size` is outside [`Environment::PACKET_SIZES`].
    pub fn validate_packet_size(size: usize) -> Result<(), String> {
        if Self::PACKET_SIZES.contains(&size) {
            return Ok(());
        }
        let (min, max) = Self::PACKET_SIZES.into_inner();
        Err(format!("packet size {size} is outside the range of {min} to {max} bytes"))
    }
}
