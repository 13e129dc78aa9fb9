//! Collects the constants that instrumented code compares with. `build.rs` connects the callbacks.
//!
//! SanitizerCoverage skips functions whose names start with `__sanitizer_`, so a callback does not
//! call itself, provided that everything it calls is inlined.
#![allow(unsafe_code, reason = "defines C symbols, and reads the case table of a switch")]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const INDEX_BITS: u32 = 12;
/// The number of entries in the hash table of constants.
pub(crate) const TABLE_SIZE: usize = 1 << INDEX_BITS;
/// The number of entries that are searched for a constant. If they are all taken, it is dropped.
const MAX_PROBES: usize = 4;
/// The generator produces every constant up to this magnitude often.
const MAX_IGNORED_MAGNITUDE: u64 = 16;

/// Each constant so far, or 0 for a free entry.
static CONSTANTS: [AtomicU64; TABLE_SIZE] = [const { AtomicU64::new(0) }; TABLE_SIZE];
/// Whether each constant has been compared with since the last [`drain_compared_constants`].
static IS_COMPARED: [AtomicBool; TABLE_SIZE] = [const { AtomicBool::new(false) }; TABLE_SIZE];

/// Code that is compiled with gated callbacks calls them only while this is not 0.
#[unsafe(export_name = "__sancov_should_track")]
static CALLBACK_GATE: AtomicU64 = AtomicU64::new(1);

/// Sets whether comparisons are traced, which slows a runtime down. `scripts/rustc-wrapper` makes
/// that switchable; in other builds they always are.
pub(crate) fn set_tracing(is_enabled: bool) {
    CALLBACK_GATE.store(is_enabled.into(), Relaxed);
}

/// Calls `handle` with the table index and the value of each constant since the last call.
pub(crate) fn drain_compared_constants(mut handle: impl FnMut(usize, u64)) {
    for (index, is_compared) in IS_COMPARED.iter().enumerate() {
        if is_compared.load(Relaxed) {
            is_compared.store(false, Relaxed);
            handle(index, CONSTANTS[index].load(Relaxed));
        }
    }
}

/// Marks `constant` as compared with.
#[inline(always)]
pub(crate) fn record_constant(constant: u64) {
    if constant.wrapping_add(MAX_IGNORED_MAGNITUDE) <= 2 * MAX_IGNORED_MAGNITUDE {
        return;
    }
    let start = (constant.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - INDEX_BITS)) as usize;
    let mut probe_count = 0;
    while probe_count < MAX_PROBES {
        let index = (start + probe_count) % TABLE_SIZE;
        let entry = CONSTANTS[index].load(Relaxed);
        if entry == constant || entry == 0 {
            CONSTANTS[index].store(constant, Relaxed);
            IS_COMPARED[index].store(true, Relaxed);
            return;
        }
        probe_count += 1;
    }
}

#[unsafe(no_mangle)]
extern "C" fn __sanitizer_bpfdiff_compare_16(constant: u16, _: u16) {
    record_constant(constant as u64);
}

#[unsafe(no_mangle)]
extern "C" fn __sanitizer_bpfdiff_compare_32(constant: u32, _: u32) {
    record_constant(constant as u64);
}

#[unsafe(no_mangle)]
extern "C" fn __sanitizer_bpfdiff_compare_64(constant: u64, _: u64) {
    record_constant(constant);
}

/// # Safety
///
/// `table` holds the number of cases, their width in bits, and then the cases in ascending order.
#[unsafe(no_mangle)]
unsafe extern "C" fn __sanitizer_bpfdiff_switch(_: u64, table: *const u64) {
    // SAFETY: the compiler emits the table in that layout.
    unsafe {
        // A dispatch on an opcode or a register has only small cases, and is very frequent.
        let mut index = *table as usize;
        while index > 0 && *table.add(index + 1) > u8::MAX as u64 {
            record_constant(*table.add(index + 1));
            index -= 1;
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn __sanitizer_bpfdiff_ignore() {}
