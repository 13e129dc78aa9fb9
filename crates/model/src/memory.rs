//! The memory regions of a program, address translation and bounds checks.

use crate::{
    address::{
        ARENA_VALUE_INDEX, INPUT_START, PACKET_START, READ_ONLY_START, STACK_START,
        split_map_value_address,
    },
    linux::initialize_context,
    maps::Maps,
    region::Region,
    result::{Fault, StopReason, Undefined},
    tag::{Tag, Value},
};
use bpfdiff_isa::{Semantics, Size};
use bpfdiff_testcase::{Environment, VmConfig};

/// Linux guarantees that a packet pointer with at most this offset does not wrap, regardless of the
/// packet length.
const MAX_PACKET_OFFSET: u64 = 0xffff;
/// An access within this distance of the input memory or of address zero must fault. Adapters keep
/// the bytes around the input memory inaccessible, and no host maps the first page.
const GUARD_BYTES: u64 = 4096;
/// The bytes that each call reserves for the caller under [`Semantics::SHARED_STACK`].
const SHARED_STACK_BYTES_PER_CALL: usize = 256;
/// A dialect with all of these properties has no undefined values, so memory needs no shadow.
const ALL_VALUES_DEFINED: Semantics = Semantics::FIXED_ADDRESSES
    .union(Semantics::ZEROED_REGISTERS)
    .union(Semantics::ZEROED_STACK)
    .union(Semantics::CALLS_PRESERVE_REGISTERS);

/// A region and an offset into it.
type Location<'a> = (&'a mut Region, usize);

/// Returns the number of bytes below r10 that a function at call depth `depth` can use. If
/// `makes_calls` is true, only the bytes that a call preserves are counted.
pub fn usable_stack_bytes(
    semantics: Semantics,
    config: &VmConfig,
    depth: usize,
    makes_calls: bool,
) -> usize {
    let frame_size = config.frame_size as usize;
    if !semantics.contains(Semantics::SHARED_STACK) {
        return frame_size;
    }
    let remaining = frame_size.saturating_sub(depth * SHARED_STACK_BYTES_PER_CALL);
    if makes_calls { remaining.min(SHARED_STACK_BYTES_PER_CALL) } else { remaining }
}

/// All memory that a program can access.
#[derive(Clone, Debug)]
pub struct Memory {
    /// The input memory.
    pub input: Region,
    /// The stack frames in order of call depth, without gaps.
    pub stack: Region,
    /// The packet. It is valid only if the dialect has a context argument.
    pub packet: Region,
    /// The maps. They are valid only if the dialect has a context argument.
    pub maps: Maps,
    /// The scalar fields of the context.
    pub(crate) context: Region,
    read_only: Region,
    semantics: Semantics,
    config: VmConfig,
}

impl Memory {
    pub(crate) fn new(semantics: Semantics, config: VmConfig) -> Self {
        Self {
            input: Region::default(),
            stack: Region::default(),
            packet: Region::default(),
            maps: Maps::default(),
            context: Region::default(),
            read_only: Region::default(),
            semantics,
            config,
        }
    }

    /// Initializes all regions for the start of a program.
    pub(crate) fn reset(
        &mut self,
        semantics: Semantics,
        config: VmConfig,
        input: &[u8],
        environment: &Environment,
    ) {
        self.semantics = semantics;
        self.config = config;
        let has_shadow = !semantics.contains(ALL_VALUES_DEFINED);
        let stack_shadow =
            if semantics.contains(Semantics::ZEROED_STACK) { 0 } else { Tag::UNINITIALIZED_BYTE };
        self.input.reset(input, input.len(), has_shadow.then_some(0));
        self.read_only.reset(input, input.len(), None);
        self.stack.reset(&[], config.stack_size(), has_shadow.then_some(stack_shadow));
        if semantics.contains(Semantics::CONTEXT_ARGUMENT) {
            self.packet.reset(&environment.packet, environment.packet.len(), Some(0));
            // A test run does not preserve the bytes that the program cannot see.
            let hidden_bytes = environment.program_type.hidden_packet_bytes();
            self.packet.mark_uninitialized(0..hidden_bytes.min(environment.packet.len()));
            let is_big_endian = semantics.contains(Semantics::BIG_ENDIAN);
            self.maps.reset(environment, input, is_big_endian);
            initialize_context(&mut self.context, environment, is_big_endian);
        }
    }

    /// Marks the frame at `depth` as uninitialized, and also the part of the caller's frame that a
    /// call does not preserve.
    pub(crate) fn invalidate_frame(&mut self, depth: usize) {
        let frame_size = self.config.frame_size as usize;
        let start = depth * frame_size;
        if depth > 0 {
            let preserved = usable_stack_bytes(self.semantics, &self.config, depth - 1, true);
            self.stack.mark_uninitialized(start - frame_size..start - preserved);
        }
        self.stack.mark_uninitialized(start..start + frame_size);
    }

    /// Translates an access of `size` at `address` by a function at call depth `depth`.
    #[inline]
    pub(crate) fn translate(
        &mut self,
        address: Value,
        size: Size,
        is_write: bool,
        depth: usize,
    ) -> Result<Location<'_>, StopReason> {
        if self.semantics.contains(Semantics::FIXED_ADDRESSES) {
            self.translate_fixed_address(address.bits, size, is_write)
        } else {
            self.translate_host_address(address, size.bytes(), is_write, depth)
        }
    }

    #[inline]
    fn translate_fixed_address(
        &mut self,
        address: u64,
        size: Size,
        is_write: bool,
    ) -> Result<Location<'_>, StopReason> {
        let frame_size = self.config.frame_size as usize;
        let mut offset = address as u32 as usize;
        let region = match address >> 32 << 32 {
            // Only the first byte is checked against the gap. An access that crosses the end of a
            // frame continues in the next frame.
            STACK_START if self.config.frame_gaps && offset & frame_size == 0 => {
                offset = (offset & !(frame_size - 1)) >> 1 | offset & (frame_size - 1);
                &mut self.stack
            }
            STACK_START if !self.config.frame_gaps => &mut self.stack,
            INPUT_START => &mut self.input,
            READ_ONLY_START if !is_write => &mut self.read_only,
            _ => return Err(Fault::BadAccess.into()),
        };
        if offset + size.bytes() > region.len() {
            return Err(Fault::BadAccess.into());
        }
        Ok((region, offset))
    }

    /// Translates an access of `access_len` bytes. The tag of `address` selects the region.
    pub(crate) fn translate_host_address(
        &mut self,
        address: Value,
        access_len: usize,
        is_write: bool,
        depth: usize,
    ) -> Result<Location<'_>, StopReason> {
        if let Some(frame_depth) = address.tag.frame_depth() {
            return self.translate_stack_address(address.bits, frame_depth, access_len, depth);
        }
        let (region, offset) = match address.tag {
            Tag::INPUT => (&mut self.input, address.bits.wrapping_sub(INPUT_START)),
            Tag::PACKET => (&mut self.packet, address.bits.wrapping_sub(PACKET_START)),
            Tag::MAP_VALUE => {
                let (value_index, offset) = split_map_value_address(address.bits);
                if is_write && self.maps.is_read_only(value_index) {
                    return Err(Fault::BadAccess.into());
                }
                let region =
                    self.maps.get_region_mut(value_index).ok_or(Undefined::UnprovableAccess)?;
                // Any access to an arena is safe, but only its start is modelled.
                if value_index == ARENA_VALUE_INDEX
                    && !is_in_bounds(offset, access_len, region.len())
                {
                    return Err(Undefined::UnprovableAccess.into());
                }
                (region, offset)
            }
            Tag::DEFINED => return Err(classify_out_of_bounds(address.bits, 0)),
            _ => return Err(Undefined::UnprovableAccess.into()),
        };
        if is_in_bounds(offset, access_len, region.len()) {
            return Ok((region, offset as usize));
        }
        // A map value cannot be empty, so empty input memory is a one-byte value in map 0.
        if region.len() == 0 && self.semantics.contains(Semantics::CONTEXT_ARGUMENT) {
            return Err(Undefined::UnprovableAccess.into());
        }
        Err(classify_out_of_bounds(offset, region.len()))
    }

    /// Translates an `address` that is derived from r10 of the frame at `frame_depth`.
    #[inline]
    fn translate_stack_address(
        &mut self,
        address: u64,
        frame_depth: usize,
        access_len: usize,
        current_depth: usize,
    ) -> Result<Location<'_>, StopReason> {
        let is_caller = frame_depth < current_depth;
        let frame_len = usable_stack_bytes(self.semantics, &self.config, frame_depth, is_caller);
        let frame_start = (frame_depth + 1) * self.config.frame_size as usize - frame_len;
        let offset = address.wrapping_sub(STACK_START + frame_start as u64);
        if is_in_bounds(offset, access_len, frame_len) {
            return Ok((&mut self.stack, frame_start + offset as usize));
        }
        // At depth 0 the frame covers the whole shared stack, so no other frame is adjacent.
        if current_depth == 0 && self.semantics.contains(Semantics::SHARED_STACK) {
            return Err(classify_out_of_bounds(offset, frame_len));
        }
        // A runtime with contiguous frames may allow an access to an adjacent frame.
        if current_depth > 0 && !self.semantics.contains(Semantics::ISOLATED_FRAMES) {
            return Err(Undefined::UnprovableAccess.into());
        }
        Err(Undefined::OutOfBounds.into())
    }

    /// Returns true if `address` is inside its region or one past the end, so that it cannot have
    /// wrapped around on any host.
    pub(crate) fn is_valid_pointer(&self, address: Value) -> bool {
        if let Some(depth) = address.tag.frame_depth() {
            let frame_size = u64::from(self.config.frame_size);
            return address.bits.wrapping_sub(STACK_START + depth as u64 * frame_size)
                <= frame_size;
        }
        let is_within =
            |region: &Region, offset: u64| region.len() > 0 && offset <= region.len() as u64;
        match address.tag {
            Tag::INPUT => is_within(&self.input, address.bits.wrapping_sub(INPUT_START)),
            Tag::PACKET => address.bits.wrapping_sub(PACKET_START) <= MAX_PACKET_OFFSET,
            Tag::MAP_VALUE => {
                let (value_index, offset) = split_map_value_address(address.bits);
                // A pointer to the start of an arena is zero.
                value_index != ARENA_VALUE_INDEX
                    && self
                        .maps
                        .get_region(value_index)
                        .is_some_and(|region| is_within(region, offset))
            }
            _ => false,
        }
    }
}

#[inline]
fn is_in_bounds(offset: u64, access_len: usize, region_len: usize) -> bool {
    region_len.checked_sub(access_len).is_some_and(|max_offset| offset <= max_offset as u64)
}

/// Classifies an out-of-bounds access at the wrapping `offset` from the start of a region. It is a
/// fault within [`GUARD_BYTES`] of the region, and undefined beyond that.
fn classify_out_of_bounds(offset: u64, region_len: usize) -> StopReason {
    if offset.wrapping_add(GUARD_BYTES) < region_len as u64 + 2 * GUARD_BYTES {
        Fault::BadAccess.into()
    } else {
        Undefined::OutOfBounds.into()
    }
}
