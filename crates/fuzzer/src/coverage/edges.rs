//! Reads and filters the edge counters that SanitizerCoverage has added to this executable.
#![allow(
    unsafe_code,
    reason = "reads a section through the symbols that the linker defines for it"
)]

use std::{ptr, slice};

// Stable Rust has no weak symbols. Without instrumentation, both addresses are 0.
std::arch::global_asm!(
    ".weak __start___sancov_cntrs, __stop___sancov_cntrs",
    ".pushsection .data.rel.ro",
    ".balign 8",
    ".globl bpfdiff_edge_counters",
    "bpfdiff_edge_counters: .dc.a __start___sancov_cntrs, __stop___sancov_cntrs",
    ".popsection",
);

unsafe extern "C" {
    safe static bpfdiff_edge_counters: [usize; 2];
}

/// Replaces `counters` with the count of each edge during the current input. libFuzzer zeroes them
/// before each input. There are none if the executable is not instrumented.
pub(crate) fn read_edge_counters(counters: &mut Vec<u8>) {
    let [start, end] = bpfdiff_edge_counters;
    counters.clear();
    if start != end {
        // SAFETY: the section consists of bytes. The copy runs no instrumented code between
        // creating the slice and reading it.
        counters.extend_from_slice(unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(start), end - start)
        });
    }
}

/// The edges that libFuzzer has been shown.
///
/// A program reaches thousands of edges, and libFuzzer's work for each takes up to a fifth of the
/// time. It would also keep each input with a new count, which only reflects the program's length.
#[derive(Default)]
pub(crate) struct ReportedEdges {
    is_reported: Vec<bool>,
}

impl ReportedEdges {
    /// Marks the edges with nonzero `counters` as reported, and returns true if one was not yet.
    pub(crate) fn add_edges(&mut self, counters: &[u8]) -> bool {
        self.is_reported.resize(counters.len(), false);
        let mut has_new_edge = false;
        for (is_reported, &count) in self.is_reported.iter_mut().zip(counters) {
            has_new_edge |= (count != 0) & !*is_reported;
            *is_reported |= count != 0;
        }
        has_new_edge
    }
}

/// Zeroes the counters, so that libFuzzer sees no edge for the current input.
pub(crate) fn clear_edge_counters() {
    let [start, end] = bpfdiff_edge_counters;
    if start != end {
        // SAFETY: the section consists of writable bytes, to which no reference exists.
        unsafe { ptr::with_exposed_provenance_mut::<u8>(start).write_bytes(0, end - start) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_first_hit_of_an_edge_is_new() {
        let mut edges = ReportedEdges::default();
        let results =
            [[0, 0], [1, 0], [200, 0], [0, 0], [1, 1]].map(|counters| edges.add_edges(&counters));
        assert_eq!(results, [false, true, false, false, true]);
    }
}
