//! Generates fresh inputs, and shortens an input for `cargo fuzz tmin`.

use bpfdiff_generator::{HEADER_BYTES, Header, STATEMENT_BYTES};
use fastrand::Rng;

/// The maximum length of a generated input in bytes.
pub const MAX_INPUT: usize = 8192;
/// The share of fresh inputs that are short, so that exits, calls and faults occur near slot 0.
const SHORT_INPUT_PERCENT: u32 = 20;

/// Fills a prefix of `data` with a random input, and returns its length.
pub fn generate_random_input(rng: &mut Rng, data: &mut [u8]) -> usize {
    let mut len = data.len();
    if rng.u32(..100) < SHORT_INPUT_PERCENT {
        len = len.min(HEADER_BYTES + STATEMENT_BYTES * (1 << rng.u32(..8)));
    }
    rng.fill(&mut data[..len]);
    len
}

/// Removes a range of statements from `data`, or its last byte if it has none. Returns the
/// new length.
pub(super) fn shorten_input(rng: &mut Rng, data: &mut [u8]) -> usize {
    let statement_count = data.len().saturating_sub(HEADER_BYTES).div_ceil(STATEMENT_BYTES);
    if statement_count == 0 {
        return data.len() - 1;
    }
    for field in Header::OPTIONAL_FIELDS {
        if rng.bool() {
            data[field].fill(0);
        }
    }
    let removed_count = (rng.usize(..=statement_count) >> rng.u32(..3)).max(1);
    let start = HEADER_BYTES + STATEMENT_BYTES * rng.usize(..=statement_count - removed_count);
    let end = data.len().min(start + STATEMENT_BYTES * removed_count);
    data.copy_within(end.., start);
    data.len() - (end - start)
}
