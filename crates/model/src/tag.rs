//! Tracks whether each value is defined, and which region a pointer is derived from.

use crate::address::{ARENA_VALUE_INDEX, split_map_value_address};
use bpfdiff_isa::{AluOp, Width};

/// Classifies a value as a scalar that is equal on all runtimes, as undefined, or as a host address
/// with a known offset into a region.
///
/// An address tag has bit 7 set and bits 0 to 2 clear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tag(u8);

/// The index of each byte in a word. The shadow of a stored address includes these indices, so that
/// only a load of the same eight bytes yields an address again.
const BYTE_INDICES: u64 = 0x0706_0504_0302_0100;
/// Multiplying a byte by this constant copies it to all bytes of a word.
const BYTE_BROADCAST: u64 = 0x0101_0101_0101_0101;

impl Tag {
    pub(crate) const DEFINED: Self = Self(0);
    pub(crate) const UNDEFINED: Self = Self(1);
    /// An address in the input memory.
    pub(crate) const INPUT: Self = Self(0x80);
    /// An address in the context.
    pub(crate) const CONTEXT: Self = Self(0xe0);
    /// An address in the packet.
    pub(crate) const PACKET: Self = Self(0xe8);
    /// A map, whose index is the value's bits, or an instruction, whose address they are.
    pub(crate) const HANDLE: Self = Self(0xf0);
    /// An address in a map value.
    pub(crate) const MAP_VALUE: Self = Self(0xf8);
    /// The shadow of an uninitialized byte.
    pub(crate) const UNINITIALIZED_BYTE: u8 = Self::UNDEFINED.0;

    /// Returns the tag of an address in the stack frame at call depth `depth`. Only 11 frames have
    /// a tag, and an address in a deeper one is undefined.
    pub(crate) const fn for_frame(depth: usize) -> Self {
        if depth < 11 { Self(0x80 | (depth as u8 + 1) << 3) } else { Self::UNDEFINED }
    }

    /// Returns `DEFINED` if `is_defined` is true, and `UNDEFINED` otherwise.
    pub(crate) const fn for_scalar(is_defined: bool) -> Self {
        if is_defined { Self::DEFINED } else { Self::UNDEFINED }
    }

    #[inline]
    const fn is_address(self) -> bool {
        self.0 >= 0x80
    }

    /// Returns the call depth of the frame if this is the tag of a stack address.
    #[inline]
    pub(crate) const fn frame_depth(self) -> Option<usize> {
        if self.0 > Self::INPUT.0 && self.0 < Self::CONTEXT.0 {
            Some((self.0 as usize >> 3 & 0xf) - 1)
        } else {
            None
        }
    }

    /// Returns the tag of a scalar that is computed from a value with this tag. The scalar is
    /// defined only if the value is a defined scalar.
    #[inline]
    pub(crate) const fn to_scalar(self) -> Self {
        Self((self.0 != 0) as u8)
    }

    /// Returns the tag of a scalar that is computed from values with the tags `self` and `other`.
    #[inline]
    pub(crate) const fn combine(self, other: Self) -> Self {
        Self(self.0 | other.0).to_scalar()
    }

    /// Returns the tag of the result of the ALU operation `op` on `dst` and `src`.
    #[inline]
    pub(crate) fn for_alu_result(op: AluOp, width: Width, dst: Value, src: Value) -> Self {
        if dst.tag.0 | src.tag.0 == 0 {
            return Self::DEFINED;
        }
        match (op, width) {
            (AluOp::Mov, Width::W64) => src.tag,
            (AluOp::Mov, Width::W32) => src.tag.to_scalar(),
            (AluOp::Add | AluOp::Sub, Width::W64) if src.tag == Self::DEFINED => dst.tag,
            (AluOp::Add, Width::W64) if dst.tag == Self::DEFINED => src.tag,
            (AluOp::Sub, Width::W64) if dst.is_in_same_region(src) => Self::DEFINED,
            _ => Self::UNDEFINED,
        }
    }

    /// Returns the eight shadow bytes that represent this tag in memory.
    #[inline]
    pub(crate) const fn to_shadow(self) -> u64 {
        let indices = if self.is_address() { BYTE_INDICES } else { 0 };
        (self.0 as u64 * BYTE_BROADCAST) | indices
    }

    /// Returns the tag of a loaded value. The bytes of `shadow` beyond the load size must be zero.
    #[inline]
    pub(crate) const fn from_shadow(shadow: u64) -> Self {
        let candidate = Self(shadow as u8 & !7);
        if candidate.to_shadow() == shadow { candidate } else { Self::UNDEFINED }
    }
}

/// A 64-bit value with its tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    pub(crate) bits: u64,
    pub(crate) tag: Tag,
}

impl Value {
    pub(crate) const NULL: Self = Self::defined(0);
    pub(crate) const UNDEFINED: Self = Self::new(0, Tag::UNDEFINED);

    #[inline]
    pub(crate) const fn new(bits: u64, tag: Tag) -> Self {
        Self { bits, tag }
    }

    /// Returns a defined scalar.
    #[inline]
    pub(crate) const fn defined(bits: u64) -> Self {
        Self::new(bits, Tag::DEFINED)
    }

    /// Returns the address that an access with this base and the displacement `offset` has.
    #[inline]
    pub(crate) fn add_offset(self, offset: i32) -> Self {
        // An arena pointer wraps at 32 bits before the displacement is added.
        if self.tag == Tag::MAP_VALUE
            && let (ARENA_VALUE_INDEX, base_offset) = split_map_value_address(self.bits)
            && base_offset.cast_signed() < 0
        {
            return Self::UNDEFINED;
        }
        Self::new(self.bits.wrapping_add(offset as u64), self.tag)
    }

    /// Returns true if `self` and `other` are addresses whose difference is equal on all hosts.
    pub(crate) fn is_in_same_region(self, other: Self) -> bool {
        if self.tag != other.tag {
            return false;
        }
        match self.tag {
            Tag::MAP_VALUE => {
                let (value_index, _) = split_map_value_address(self.bits);
                // An arena pointer has only 32 bits.
                value_index == split_map_value_address(other.bits).0
                    && value_index != ARENA_VALUE_INDEX
            }
            Tag::HANDLE => false,
            tag => tag.is_address(),
        }
    }
}
