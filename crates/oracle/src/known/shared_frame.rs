//! The `shared-frame` condition: simulates an engine in which all calls use one stack frame.

use bpfdiff_isa::InsnKind;
use bpfdiff_model::{STACK_START, Step};

/// The frame size of the dialects in which an engine can confuse frames.
pub(super) const FRAME_BYTES: usize = 512;

/// The most recent store, by any frame, to one offset in a frame.
#[derive(Clone, Copy)]
struct LastStore {
    frame_index: u8,
    /// The [`bpfdiff_model::Region::byte_identity`] of the stored byte.
    byte: Option<u16>,
}

/// Tracks the stores to each frame offset during one run.
pub(super) struct SharedFrameTracker([Option<LastStore>; FRAME_BYTES]);

impl SharedFrameTracker {
    pub(super) fn new() -> Self {
        Self([None; FRAME_BYTES])
    }

    /// Records the memory access of `step`, if it has one. Returns true if it would read different
    /// bytes in an engine with a shared frame.
    #[inline]
    pub(super) fn record_access(&mut self, step: &Step<'_>) -> bool {
        let kind = step.insn.kind();
        let Some(size) = kind.access_size() else { return false };
        let Some(start) = get_stack_offset(step) else { return false };
        let stack = &step.machine.memory().stack;
        let is_load = matches!(kind, InsnKind::Load(_) | InsnKind::LoadSx(_));
        let frame_index = (start / FRAME_BYTES) as u8;
        let mut differs = false;
        let last_stores = self.0[start % FRAME_BYTES..].iter_mut();
        for (last_store, offset) in last_stores.zip(start..start + size.bytes()) {
            let byte = stack.byte_identity(offset);
            // An atomic operation has already replaced the byte that it read.
            differs |= last_store.is_some_and(|store| {
                store.frame_index != frame_index && (store.byte != byte || !is_load)
            });
            if !is_load {
                *last_store = Some(LastStore { frame_index, byte });
            }
        }
        differs && !matches!(kind, InsnKind::Store(..))
    }
}

/// Returns the offset in the stack at which `step` accesses memory, if it accesses the stack.
pub(super) fn get_stack_offset(step: &Step<'_>) -> Option<usize> {
    let offset = usize::try_from(step.address()?.checked_sub(STACK_START)?).ok()?;
    (offset < step.machine.memory().stack.bytes().len()).then_some(offset)
}
