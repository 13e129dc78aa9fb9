//! The input memory that a run accesses.

use crate::{Model, Step, address::INPUT_START};
use bpfdiff_testcase::Case;

/// Returns, for each offset in the memory of `case`, whether an access of its run includes both that
/// byte and the one before it.
// An adapter calls this, and must not include the model in its own coverage instrumentation.
#[inline(never)]
pub fn find_crossed_offsets(case: &Case) -> Vec<bool> {
    let mut is_crossed = vec![false; case.memory.len()];
    Model::default().run(case, &mut |step: &Step<'_>| {
        if let Some(address) = step.address()
            && let Some(size) = step.insn.kind().access_size()
        {
            let start = address.wrapping_sub(INPUT_START) as usize;
            let crossed =
                is_crossed.iter_mut().skip(start.saturating_add(1)).take(size.bytes() - 1);
            crossed.for_each(|entry| *entry = true);
        }
    });
    is_crossed
}
