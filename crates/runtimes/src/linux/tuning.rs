//! Maps a case's `tuning` bits to a CPU and to load flags, none of which may change a result.

use bpfdiff_testcase::{Case, VmConfig};

/// The name and the value of each load flag, with the bits that all have to be set for it. Both
/// flags multiply the cost of a load, so few programs get them.
const LOAD_FLAGS: [(&str, u32, u32); 2] = [
    ("BPF_F_TEST_RND_HI32", 1 << 2, VmConfig::RANDOM_UPPER_HALVES),
    ("BPF_F_TEST_STATE_FREQ", 1 << 3, VmConfig::FREQUENT_CHECKPOINTS),
];

/// Returns the index of the CPU that runs `case`, among `cpu_count` CPUs.
pub(super) fn get_cpu_index(case: &Case, cpu_count: usize) -> usize {
    (case.settings.tuning & VmConfig::CAPABLE_CPU) as usize % cpu_count
}

/// Returns the name and the value of each flag with which `case` is loaded.
pub fn list_load_flags(case: &Case) -> impl Iterator<Item = (&'static str, u32)> {
    let selected = LOAD_FLAGS.into_iter().filter(|&(.., bits)| case.settings.has_tuning(bits));
    selected.map(|(name, value, _)| (name, value))
}

/// Returns the `prog_flags` of `case`.
pub(super) fn get_load_flags(case: &Case) -> u32 {
    list_load_flags(case).map(|(_, value)| value).sum()
}
