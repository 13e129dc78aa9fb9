//! The patterns that only programs for Linux have: its features, and the options of a load.

use bpfdiff_isa::{Features, InsnKind, Object};
use bpfdiff_model::required_features;
use bpfdiff_testcase::{Case, MapKind, VmConfig};
use std::collections::BTreeSet;

const FEATURES: [Features; 20] = [
    Features::MAY_GOTO,
    Features::CALLBACKS,
    Features::ITERATORS,
    Features::GLOBAL_FUNCTIONS,
    Features::TAIL_CALLS,
    Features::CALLEE_TAIL_CALLS,
    Features::ACQUIRE_RELEASE,
    Features::JUMP_TABLES,
    Features::READ_ONLY_DATA,
    Features::PER_CPU_MAPS,
    Features::LRU_MAPS,
    Features::DYNPTRS,
    Features::PACKET_DYNPTRS,
    Features::ARENAS,
    Features::TC_PROGRAMS,
    Features::SOCKET_FILTERS,
    Features::PACKET_LOADS,
    Features::PACKET_HELPERS,
    Features::PROCESSOR_ID,
    Features::UNPRIVILEGED_LOADS,
];

const TUNINGS: [(&str, u32); 3] = [
    ("the most capable CPU", VmConfig::CAPABLE_CPU),
    ("BPF_F_TEST_RND_HI32", VmConfig::RANDOM_UPPER_HALVES),
    ("BPF_F_TEST_STATE_FREQ", VmConfig::FREQUENT_CHECKPOINTS),
];

/// Iterates over the name of each pattern, with whether `case` contains it.
pub(crate) fn match_linux_patterns(case: &Case) -> impl Iterator<Item = (String, bool)> {
    let required = required_features(case);
    let features = FEATURES.map(|feature| (feature.names().concat(), required.contains(feature)));
    let tunings = TUNINGS.map(|(name, bits)| (name.into(), case.settings.has_tuning(bits)));
    let sections = ("several data sections".into(), count_data_sections(case) > 1);
    features.into_iter().chain(tunings).chain([sections])
}

/// Returns the number of maps whose value `case` addresses directly, without the input memory.
fn count_data_sections(case: &Case) -> usize {
    let loads = case
        .code
        .insns()
        .iter()
        .filter(|insn| insn.kind() == InsnKind::LoadObject(Object::ValueByIndex));
    let indices: BTreeSet<_> = loads.filter_map(|insn| (insn.imm as u32).checked_sub(1)).collect();
    let maps = indices.into_iter().filter_map(|index| case.environment.maps.get(index as usize));
    maps.filter(|map| matches!(map.kind, MapKind::Array | MapKind::ReadOnly)).count()
}
