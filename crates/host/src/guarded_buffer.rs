//! Input memory for engines that use host addresses.
#![allow(unsafe_code, reason = "maps memory")]

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use std::{ffi::c_void, num::NonZero, ptr::NonNull, slice};

/// The size of the largest input memory.
pub const MAX_MEMORY_BYTES: usize = 1 << 20;
/// The size of each guard region. It exceeds any instruction's offset and any page size.
const GUARD_BYTES: usize = 1 << 20;
const MAPPING_BYTES: usize = GUARD_BYTES + MAX_MEMORY_BYTES + GUARD_BYTES;
const ALIGNMENT: usize = 16;

/// A buffer between two inaccessible regions, so that a nearby out-of-bounds access faults instead
/// of corrupting other memory.
pub struct GuardedBuffer {
    mapping: NonNull<c_void>,
    len: usize,
}

impl Default for GuardedBuffer {
    fn default() -> Self {
        let size = const { NonZero::new(MAPPING_BYTES).unwrap() };
        // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
        let mapping =
            unsafe { mmap_anonymous(None, size, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE) }
                .expect("the process can map MAPPING_BYTES of address space");
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the range lies inside `mapping`, which nothing else uses.
        unsafe { mprotect(mapping.byte_add(GUARD_BYTES), MAX_MEMORY_BYTES, protection) }
            .expect("the process can commit MAX_MEMORY_BYTES of memory");
        Self { mapping, len: 0 }
    }
}

impl GuardedBuffer {
    /// Replaces the contents with a copy of `contents`, and returns the copy. Panics if `contents`
    /// is longer than [`MAX_MEMORY_BYTES`].
    pub fn copy_from(&mut self, contents: &[u8]) -> &mut [u8] {
        self.len = contents.len().min(MAX_MEMORY_BYTES);
        let bytes = self.as_mut_slice();
        bytes.copy_from_slice(contents);
        bytes
    }

    /// Returns the contents, which end as close to the upper guard region as `ALIGNMENT` allows.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        let offset = GUARD_BYTES + MAX_MEMORY_BYTES - self.len.next_multiple_of(ALIGNMENT);
        // SAFETY: the range is readable and writable, and `&mut self` makes the access exclusive.
        unsafe {
            slice::from_raw_parts_mut(self.mapping.byte_add(offset).cast().as_ptr(), self.len)
        }
    }
}

impl Drop for GuardedBuffer {
    fn drop(&mut self) {
        // SAFETY: `new` created `mapping` with this size, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.mapping, MAPPING_BYTES) };
    }
}
