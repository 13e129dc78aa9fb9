//! Generates and mutates the data that a program runs on.

use crate::{config, rng::Rng};
use bpfdiff_isa::{Semantics, Width};
use bpfdiff_testcase::Case;

/// Returns a word of memory, which is often a boundary value.
pub(crate) fn generate_word(rng: &mut Rng, is_big_endian: bool) -> [u8; 8] {
    let word = if rng.next_bool_with(config::BOUNDARY_MEMORY_WORD) {
        rng.next_boundary_value(Width::W64)
    } else {
        rng.next_u64()
    };
    if is_big_endian { word.to_be_bytes() } else { word.to_le_bytes() }
}

/// Replaces the contents of the memory and the packet of `case`, and keeps their lengths.
pub fn mutate_inputs(case: &mut Case, seed: u64) {
    let mut rng = Rng::new(seed);
    let is_big_endian = case.dialect().semantics().contains(Semantics::BIG_ENDIAN);
    for chunk in case.memory.chunks_mut(8).chain(case.environment.packet.chunks_mut(8)) {
        chunk.copy_from_slice(&generate_word(&mut rng, is_big_endian)[..chunk.len()]);
    }
}
