//! Collects the edges and the compared constants of a library that is built with SanitizerCoverage.

use super::symbols::find_global_symbol;
use crate::protocol::{Reply, Word};
use std::{
    slice,
    sync::{
        Mutex,
        atomic::{AtomicU8, AtomicU64, Ordering::Relaxed},
    },
};

/// The number of distinct ids of edges that have a callback instead of a counter.
const EDGE_COUNT: usize = 1 << 15;
const CONSTANT_INDEX_BITS: u32 = 10;

static EDGES: [AtomicU8; EDGE_COUNT] = [const { AtomicU8::new(0) }; EDGE_COUNT];
/// A hash table of the constants since the last reply. A collision replaces an entry.
static CONSTANTS: [AtomicU64; 1 << CONSTANT_INDEX_BITS] =
    [const { AtomicU64::new(0) }; 1 << CONSTANT_INDEX_BITS];
/// The arrays of counters. It is empty unless the callbacks are registered.
static COUNTERS: Mutex<Vec<&[AtomicU8]>> = Mutex::new(Vec::new());

/// `bpfdiff_coverage_callbacks` in the preloaded library, to which SanitizerCoverage's callbacks forward.
#[repr(C)]
struct Callbacks {
    add_counters: unsafe extern "C" fn(*const AtomicU8, *const AtomicU8),
    record_edge: extern "C" fn(usize),
    record_constant: extern "C" fn(u64),
}

/// Starts collecting, if the client has preloaded the callbacks. It must precede loading the library.
pub(super) fn register_callbacks() {
    if let Some(address) = find_global_symbol(c"bpfdiff_coverage_callbacks") {
        // SAFETY: the variable has this type, and nothing reads it yet.
        unsafe { address.cast().write(Callbacks { add_counters, record_edge, record_constant }) };
        COUNTERS.lock().expect("no holder panics").push(&EDGES);
    }
}

unsafe extern "C" fn add_counters(start: *const AtomicU8, end: *const AtomicU8) {
    // SAFETY: the compiler passes the bounds of a section of a library that is never unloaded.
    let counters = unsafe { slice::from_raw_parts(start, end.offset_from_unsigned(start)) };
    COUNTERS.lock().expect("no holder panics").push(counters);
}

extern "C" fn record_edge(id: usize) {
    EDGES[id % EDGE_COUNT].store(1, Relaxed);
}

extern "C" fn record_constant(constant: u64) {
    let index = constant.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - CONSTANT_INDEX_BITS);
    CONSTANTS[index as usize].store(constant, Relaxed);
}

/// Moves the coverage since the last call into `reply`.
pub(super) fn take_coverage(reply: &mut Reply) {
    let arrays = COUNTERS.lock().expect("no holder panics");
    if arrays.is_empty() {
        return;
    }
    for (id, counter) in arrays.iter().copied().flatten().enumerate() {
        if counter.load(Relaxed) != 0 {
            counter.store(0, Relaxed);
            reply.edges.push(id as u16);
        }
    }
    for entry in CONSTANTS.iter().filter(|entry| entry.load(Relaxed) != 0) {
        reply.constants.push(Word(entry.swap(0, Relaxed)));
    }
}
