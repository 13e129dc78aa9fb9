//! Replaces the memory mappings that a fork does not copy.
//!
//! solana-sbpf keeps its free JIT pages in a process-wide pool, and marks them `MADV_DONTFORK`. A
//! child that took one from the pool would crash on any program.
#![allow(unsafe_code, reason = "maps memory at fixed addresses")]

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use procfs_core::{
    FromRead,
    process::{MemoryMaps, VmFlags},
};
use std::{io, num::NonZero};

/// The start and the end address of each `MADV_DONTFORK` mapping.
pub(super) struct UninheritedMappings(Vec<(u64, u64)>);

impl UninheritedMappings {
    /// Lists those of the calling process.
    pub(super) fn list() -> io::Result<Self> {
        let maps = MemoryMaps::from_file("/proc/self/smaps").map_err(io::Error::other)?;
        let uninherited =
            maps.into_iter().filter(|map| map.extension.vm_flags.contains(VmFlags::DC));
        Ok(Self(uninherited.map(|map| map.address).collect()))
    }

    /// Maps zeroed, writable pages at each of the addresses, in a child that has just been forked.
    pub(super) fn recreate(&self) {
        for &(start, end) in &self.0 {
            let Some(length) = NonZero::new((end - start) as usize) else { continue };
            let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
            let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED_NOREPLACE;
            // SAFETY: the call fails if the range is in use, as it is if another thread has reused
            // it since `list`.
            let _ =
                unsafe { mmap_anonymous(NonZero::new(start as usize), length, protection, flags) };
        }
    }
}
