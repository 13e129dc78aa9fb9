//! The generator's static description of memory regions and of pointers into them.

use bpfdiff_isa::Size;
use std::ops::Range;

/// Offset from r10 of the word in which a function saves the entry argument (r1 at entry). It is
/// used only in dialects without fixed addresses.
pub(crate) const ENTRY_ARGUMENT_OFFSET: i32 = -8;
/// Offset from r10 of a scratch word. It is not live between statements.
pub(crate) const SCRATCH_OFFSET: i32 = ENTRY_ARGUMENT_OFFSET - 8;
/// Maximum number of bytes of one region that statements access.
pub(crate) const MAX_USABLE_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MemoryRegion {
    #[default]
    Input,
    /// The read-only copy of the input memory.
    ReadOnly,
    /// The stack frame at this call depth.
    Frame(u8),
    /// The context. It is only passed to helpers and read for packet bounds checks.
    Context,
    /// The `length` bytes of the packet or a dynptr that the check of statement `statement_id` validated.
    Packet { length: u8, statement_id: u16 },
    /// The value in map `map_index` that the lookup of statement `statement_id` returned.
    MapValue { map_index: u8, statement_id: u16 },
    /// The only value of the map with this index, which is a data section or an arena.
    GlobalData(u8),
}

/// A pointer with a constant offset. In a frame the offset is relative to r10, and in any other
/// region it is relative to the region's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pointer {
    pub(crate) region: MemoryRegion,
    pub(crate) offset: i32,
}

impl Pointer {
    pub(crate) const INPUT: Self = Self { region: MemoryRegion::Input, offset: 0 };
    pub(crate) const CONTEXT: Self = Self { region: MemoryRegion::Context, offset: 0 };
}

/// The stack frame of a function that is being generated.
pub(crate) struct Frame {
    /// The offsets from r10 that are initialized and that statements may access.
    pub(crate) usable_range: Range<i32>,
    /// Whether the function can recover the entry argument at any point.
    pub(crate) has_entry_argument: bool,
}

/// Records which bytes the program has stored to, so that a value is loaded before it is
/// overwritten.
#[derive(Default)]
pub(crate) struct StoreTracker {
    /// `MAX_USABLE_BYTES` flags for the input memory, followed by as many for each call depth.
    is_stored: Vec<bool>,
}

impl StoreTracker {
    pub(crate) fn clear(&mut self) {
        self.is_stored.clear();
    }

    /// Records a store of `size` at `position` in the usable range of `region`. Returns true if it
    /// may overwrite an earlier store.
    pub(crate) fn record_store(
        &mut self,
        region: MemoryRegion,
        position: usize,
        size: Size,
    ) -> bool {
        let region_index = match region {
            MemoryRegion::Input | MemoryRegion::ReadOnly => 0,
            MemoryRegion::Frame(depth) => usize::from(depth) + 1,
            // These regions can alias each other, so they are not tracked.
            MemoryRegion::Context
            | MemoryRegion::Packet { .. }
            | MemoryRegion::MapValue { .. }
            | MemoryRegion::GlobalData(_) => {
                return true;
            }
        };
        let start = region_index * MAX_USABLE_BYTES + position;
        if self.is_stored.len() < start + 8 {
            self.is_stored.resize(start + MAX_USABLE_BYTES, false);
        }
        let flags = &mut self.is_stored[start..start + size.bytes()];
        let overwrites = flags[0] | flags[flags.len() / 2] | flags[flags.len() - 1];
        flags.fill(true);
        overwrites
    }
}
