//! A contiguous memory region that tracks which of its bytes are defined.

use crate::tag::{Tag, Value};
use bpfdiff_isa::Size;
use std::ops::Range;

/// Padding after the end of a region, so that an access of any size can copy a whole word.
const PADDING_BYTES: usize = 8;

/// The contents of a memory region.
#[derive(Clone, Debug, Default)]
pub struct Region {
    bytes: Vec<u8>,
    /// One byte for each element of `bytes`, which is zero if that byte is defined. If the vector
    /// is empty, all bytes are defined.
    shadow: Vec<u8>,
}

impl Region {
    /// Creates a region of `len` defined zero bytes.
    pub(crate) fn zeroed(len: usize) -> Self {
        let mut region = Self::default();
        region.reset(&[], len, Some(0));
        region
    }

    /// Returns the contents, including undefined bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len()]
    }

    /// Returns the bytes in `range`, or `None` if any of them is undefined.
    pub fn get_defined_bytes(&self, range: Range<usize>) -> Option<&[u8]> {
        let shadow = self.shadow.get(range.clone()).unwrap_or_default();
        shadow.iter().all(|&shadow| shadow == 0).then(|| &self.bytes[range])
    }

    /// Returns the byte at `offset` combined with its shadow, or `None` if it is uninitialized.
    ///
    /// Unlike the byte alone, the result distinguishes a part of a host address from a scalar.
    pub fn byte_identity(&self, offset: usize) -> Option<u16> {
        let shadow = self.shadow.get(offset).copied().unwrap_or(0);
        if shadow == Tag::UNINITIALIZED_BYTE {
            return None;
        }
        Some(u16::from_le_bytes([*self.bytes.get(offset)?, shadow]))
    }

    /// Returns the offset of the first defined byte that differs from the byte in `actual`.
    pub fn find_first_difference(&self, actual: &[u8]) -> Option<usize> {
        if self.bytes() == actual {
            return None;
        }
        let is_defined = |offset: usize| self.shadow.get(offset).is_none_or(|&shadow| shadow == 0);
        (0..self.len())
            .find(|&offset| is_defined(offset) && actual.get(offset) != Some(&self.bytes[offset]))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.bytes.len().saturating_sub(PADDING_BYTES)
    }

    /// Sets the contents to `contents`, zero-extended to `len` bytes, and each shadow byte to
    /// `shadow`. If `shadow` is `None`, tracking is disabled and all bytes stay defined.
    pub(crate) fn reset(&mut self, contents: &[u8], len: usize, shadow: Option<u8>) {
        self.bytes.clear();
        self.bytes.extend_from_slice(contents);
        self.bytes.resize(len + PADDING_BYTES, 0);
        self.shadow.clear();
        if let Some(shadow) = shadow {
            self.shadow.resize(len + PADDING_BYTES, shadow);
        }
    }

    /// Copies `bytes` to `offset`, and marks them as defined.
    pub(crate) fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
        self.shadow[offset..][..bytes.len()].fill(0);
    }

    pub(crate) fn mark_uninitialized(&mut self, range: Range<usize>) {
        self.shadow[range].fill(Tag::UNINITIALIZED_BYTE);
    }

    /// Reads a little-endian value of `size` at `offset`. The access must be in bounds.
    #[inline]
    pub(crate) fn read(&self, offset: usize, size: Size) -> Value {
        let tag = read_word(&self.shadow, offset)
            .map_or(Tag::DEFINED, |shadow| Tag::from_shadow(shadow & size.mask()));
        let word = read_word(&self.bytes, offset).expect("the caller checked the bounds");
        Value::new(word & size.mask(), tag)
    }

    /// Writes the low `size` bytes of `value` at `offset`. The access must be in bounds.
    #[inline]
    pub(crate) fn write(&mut self, offset: usize, size: Size, value: Value) {
        // A truncated address is no longer an address.
        let tag = if size == Size::DW { value.tag } else { value.tag.to_scalar() };
        write_masked_word(&mut self.bytes, offset, value.bits, size.mask());
        write_masked_word(&mut self.shadow, offset, tag.to_shadow(), size.mask());
    }
}

#[inline]
fn read_word(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Replaces the bits in `mask` of the word at `offset`. Does nothing if `bytes` is too short.
#[inline]
fn write_masked_word(bytes: &mut [u8], offset: usize, bits: u64, mask: u64) {
    if let Some(old_word) = read_word(bytes, offset) {
        let new_word = old_word & !mask | bits & mask;
        bytes[offset..offset + 8].copy_from_slice(&new_word.to_le_bytes());
    }
}
