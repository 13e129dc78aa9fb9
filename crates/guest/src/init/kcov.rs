//! Collects the kernel's coverage of this thread's system calls, through KCOV.

#![allow(unsafe_code, reason = "calls ioctl, and reads memory that the kernel writes")]

use anyhow::Context;
use nix::{
    errno::Errno,
    libc,
    mount::{MsFlags, mount},
    request_code_none, request_code_read,
    sys::mman::{MapFlags, ProtFlags, mmap},
};
use std::{
    fs::File,
    num::NonZero,
    os::fd::AsRawFd,
    slice,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// The number of words in the trace buffer. The kernel drops later program counters.
const TRACE_WORDS: usize = 1 << 18;

/// An enabled trace of program counters.
pub struct Kcov {
    /// The number of program counters, followed by them.
    trace: &'static [AtomicUsize],
    is_reported: Vec<bool>,
}

impl Kcov {
    pub fn enable() -> anyhow::Result<Self> {
        mount(
            Some("debugfs"),
            "/sys/kernel/debug",
            Some("debugfs"),
            MsFlags::empty(),
            None::<&str>,
        )
        .context("cannot mount debugfs")?;
        let file = File::options()
            .read(true)
            .write(true)
            .open("/sys/kernel/debug/kcov")
            .context("the kernel lacks CONFIG_KCOV=y")?;
        let size = const { NonZero::new(TRACE_WORDS * size_of::<usize>()).unwrap() };
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: these are `KCOV_INIT_TRACE` and `KCOV_ENABLE`, which take integers. The mapping has
        // `TRACE_WORDS` words, and is never unmapped.
        let trace = unsafe {
            Errno::result(libc::ioctl(
                file.as_raw_fd(),
                request_code_read!('c', 1, size_of::<usize>()),
                TRACE_WORDS,
            ))?;
            let start = mmap(None, size, protection, MapFlags::MAP_SHARED, &file, 0)?;
            Errno::result(libc::ioctl(file.as_raw_fd(), request_code_none!('c', 100), 0_usize))?;
            slice::from_raw_parts(start.cast().as_ptr(), TRACE_WORDS)
        };
        Ok(Self { trace, is_reported: vec![false; 1 << u16::BITS] })
    }

    /// Returns the hash of each distinct pair of consecutive program counters since the last call.
    pub fn take_edges(&mut self) -> Vec<u16> {
        let mut edges = Vec::new();
        let mut previous = 0_u32;
        for entry in self.trace[1..].iter().take(self.trace[0].swap(0, Relaxed)) {
            let current = (entry.load(Relaxed) as u32).wrapping_mul(0x9e37_79b1);
            let edge = ((current ^ previous >> 1) >> 16) as u16;
            previous = current;
            if !std::mem::replace(&mut self.is_reported[usize::from(edge)], true) {
                edges.push(edge);
            }
        }
        for &edge in &edges {
            self.is_reported[usize::from(edge)] = false;
        }
        edges
    }
}
