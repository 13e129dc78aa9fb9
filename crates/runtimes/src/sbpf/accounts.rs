//! Maps the input memory as several regions, as Agave maps a transaction's accounts.

use bpfdiff_model::{INPUT_START, find_crossed_offsets};
use bpfdiff_testcase::Case;
use solana_sbpf::memory_region::{HostBuffer, HostMemoryObject, MemoryRegion};

/// The minimum size of each account but the last.
const MIN_ACCOUNT_BYTES: usize = 24;

/// Returns the offset of each account but the first. No access of `case` crosses one.
pub(super) fn find_account_offsets(case: &Case) -> Vec<usize> {
    let is_crossed = find_crossed_offsets(case);
    let mut offsets = Vec::new();
    for offset in (0..is_crossed.len()).filter(|&offset| !is_crossed[offset]) {
        if offset >= offsets.last().unwrap_or(&0) + MIN_ACCOUNT_BYTES {
            offsets.push(offset);
        }
    }
    offsets
}

/// The buffers that replace regions on their first access violation, indexed by a region's payload.
#[derive(Default)]
pub(super) struct Accounts(Vec<HostBuffer>);

impl Accounts {
    /// Returns `region` with a payload that selects `buffer`.
    pub(super) fn add_account(
        &mut self,
        mut region: MemoryRegion,
        buffer: impl HostMemoryObject,
    ) -> MemoryRegion {
        region.access_violation_handler_payload = self.0.len().try_into().ok();
        self.0.push(buffer.host());
        region
    }

    /// Splits `memory` at `offsets`, and appends to `regions`. They are in turn read-only until their
    /// first store, empty until their first access, and writable.
    pub(super) fn split_memory(
        &mut self,
        memory: *mut [u8],
        offsets: &[usize],
        regions: &mut Vec<MemoryRegion>,
    ) {
        let starts = [0].into_iter().chain(offsets.iter().copied());
        let ends = offsets.iter().copied().chain([memory.len()]);
        for (index, (start, end)) in starts.zip(ends).enumerate() {
            let buffer = HostBuffer::Mutable(memory)
                .get(start..end)
                .expect("each offset is inside the memory");
            let address = INPUT_START + start as u64;
            let region = match index % 3 {
                0 => MemoryRegion::new(buffer.immutable(), address),
                1 => MemoryRegion::new_empty(address),
                _ => MemoryRegion::new(buffer, address),
            };
            regions.push(self.add_account(region, buffer));
        }
    }

    /// Points `region` to its buffer, if it is an account.
    ///
    /// # Safety
    ///
    /// The buffers must stay valid and unaliased while `region` is in use.
    pub(super) unsafe fn redirect_region(&self, region: &mut MemoryRegion) {
        if let Some(index) = region.access_violation_handler_payload {
            // SAFETY: the caller keeps the buffer valid.
            unsafe { region.redirect(self.0[usize::from(index)]) };
        }
    }
}
