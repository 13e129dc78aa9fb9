//! Determines the features that a case needs.

use super::helpers::LinuxHelper;
use bpfdiff_isa::{Features, HelperSet, InsnKind, Object};
use bpfdiff_testcase::Case;

/// Returns the features that `case` needs for its instruction forms, the helpers that it calls, the
/// maps that it references, and the way in which it is loaded.
pub fn required_features(case: &Case) -> Features {
    let mut features = case.code.features();
    if case.dialect().helper_set() != HelperSet::Linux {
        return features;
    }
    let environment = &case.environment;
    features |= environment.program_type.feature();
    features.set(Features::UNPRIVILEGED_LOADS, environment.is_unprivileged);
    features.set(Features::GLOBAL_FUNCTIONS, !environment.global_functions.is_empty());
    let first_callee = case.find_function_starts().first().copied().unwrap_or(i64::MAX);
    for (slot, insn) in case.code.instructions() {
        if let Some(helper) = LinuxHelper::from_insn(insn) {
            features |= helper.feature;
            if *helper == LinuxHelper::TAIL_CALL && i64::from(slot.0) >= first_callee {
                features |= Features::CALLEE_TAIL_CALLS;
            }
        }
        // Map 0 is the input memory.
        if let InsnKind::LoadObject(Object::MapByIndex | Object::ValueByIndex) = insn.kind()
            && let Some(map) = environment.maps.get((insn.imm as u32 as usize).wrapping_sub(1))
        {
            features |= map.kind.feature();
        }
    }
    if features.contains(Features::TAIL_CALLS) && first_callee != i64::MAX {
        features |= Features::MIXED_CALLS;
    }
    features
}
