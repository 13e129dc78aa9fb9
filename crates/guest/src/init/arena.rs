//! The user-space mapping of an arena.
#![allow(unsafe_code, reason = "maps memory")]

use anyhow::Context;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use std::{ffi::c_void, num::NonZero, os::fd::BorrowedFd, ptr::NonNull, slice};

/// The start of an arena of one page. It is unmapped on drop.
pub struct ArenaMapping {
    start: NonNull<c_void>,
    len: NonZero<usize>,
}

impl ArenaMapping {
    /// Maps the first `len` bytes of `arena` at `address`, and allocates their page.
    pub fn new(arena: BorrowedFd<'_>, address: u64, len: usize) -> anyhow::Result<Self> {
        let len = NonZero::new(len).context("an arena cannot be empty")?;
        let address = usize::try_from(address).context("arenas need a 64-bit kernel")?;
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED_NOREPLACE;
        // SAFETY: with `MAP_FIXED_NOREPLACE`, no existing mapping is affected.
        let start = unsafe { mmap(NonZero::new(address), len, protection, flags, arena, 0) }
            .context("cannot map an arena")?;
        // SAFETY: the mapping is writable. A program's access does not allocate a page, but this does.
        unsafe { start.cast::<u8>().write_volatile(0) };
        Ok(Self { start, len })
    }

    pub fn read_bytes(&self) -> Vec<u8> {
        // SAFETY: the mapping has `len` bytes, and no program runs during this call.
        unsafe { slice::from_raw_parts(self.start.as_ptr().cast(), self.len.get()) }.to_vec()
    }
}

impl Drop for ArenaMapping {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping any more.
        let _ = unsafe { munmap(self.start, self.len.get()) };
    }
}
