//! Infers the range of immediates or memory offsets for which the wrong instruction fails.

use crate::experiment::Experiment;
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Insn, InsnKind, Reg, Width};
use bpfdiff_model::helpers::Helper;
use bpfdiff_oracle::known::{
    Trigger, ValueSet,
    condition::{self, Expected},
};
use bpfdiff_reducer::has_constant_operand;

/// Values on both sides of the limits of common encodings, in ascending order.
const SAMPLES: [i64; 14] = [
    i32::MIN as i64,
    -0x8001,
    -0x8000,
    -0x81,
    -0x80,
    -8,
    -1,
    1,
    8,
    0x7f,
    0x80,
    0x7fff,
    0x8000,
    i32::MAX as i64,
];

/// Adds a condition on the immediate, if the instruction passes for all samples beyond some bound.
pub(crate) fn infer_immediate_range(experiment: &mut Experiment<'_, '_>, trigger: &mut Trigger) {
    let insn = experiment.insn;
    if insn.kind() == InsnKind::CallHelper {
        infer_helper_ids(experiment, trigger);
        return;
    }
    // With a second operand, whether a wrong result is visible depends on both.
    let has_dst_operand =
        insn.read_registers().contains(insn.dst) && insn.base_register() != Some(insn.dst);
    if !has_constant_operand(&insn)
        || insn.form.is_wide()
        || (has_dst_operand && experiment.test.difference.kind().is_wrong_result())
    {
        return;
    }
    let passes = |imm| experiment.passes(experiment.create_variant(Insn { imm, ..insn }, &[]));
    let Some(values) = find_failing_range(insn.imm, &SAMPLES, passes) else { return };
    // The other forms of a dynamic trigger can have the same operand in a register.
    let condition_type = if trigger.is_static { &condition::IMM } else { &condition::SRC_VALUE };
    trigger.set_condition(condition_type, Expected::Values(values));
}

/// Replaces the condition on a helper's id with a lower bound, if only the larger ids are rejected.
fn infer_helper_ids(experiment: &mut Experiment<'_, '_>, trigger: &mut Trigger) {
    let insn = experiment.insn;
    let smallest_id = i64::from(Helper::Identity.id());
    let set_argument = [Node::Constant(Reg::R1, 1)];
    if trigger.is_static
        && experiment
            .passes(experiment.create_variant(Insn { imm: smallest_id, ..insn }, &set_argument))
    {
        trigger
            .set_condition(&condition::IMM, Expected::Values(ValueSet::at_least(smallest_id + 1)));
    }
}

/// Adds a condition on the offset of a memory access, if the access passes at the same address for
/// all samples beyond some bound.
pub(crate) fn infer_offset_range(experiment: &mut Experiment<'_, '_>, trigger: &mut Trigger) {
    let insn = experiment.insn;
    let (Some(base), Some(scratch)) = (insn.base_register(), experiment.scratch_register) else {
        return;
    };
    let create_variant = |experiment: &Experiment<'_, '_>, offset: i64| {
        let offset = offset as i32;
        let setup = [
            Insn::alu_reg(AluOp::Mov, Width::W64, scratch, base),
            Insn::alu_imm(AluOp::Add, Width::W64, scratch, insn.offset - offset),
        ];
        let access = if insn.kind().writes_memory() {
            Insn { dst: scratch, offset, ..insn }
        } else {
            Insn { src: scratch, offset, ..insn }
        };
        experiment.create_variant(access, &setup.map(Node::Insn))
    };
    // The bug may depend on the base register instead.
    if !experiment.fails(create_variant(experiment, insn.offset.into())) {
        return;
    }
    let samples: Vec<_> =
        SAMPLES.into_iter().filter(|&sample| i16::try_from(sample).is_ok()).collect();
    let passes = |offset| experiment.passes(create_variant(experiment, offset));
    if let Some(values) = find_failing_range(insn.offset.into(), &samples, passes) {
        trigger.set_condition(&condition::OFFSET, Expected::Values(values));
    }
}

/// Returns the smallest range that contains `failing_value` and each of the ascending `samples`
/// that does not pass, with its bounds found by bisection. Returns `None` if it has no bound.
fn find_failing_range(
    failing_value: i64,
    samples: &[i64],
    mut passes: impl FnMut(i64) -> bool,
) -> Option<ValueSet> {
    let below = samples.iter().copied().filter(|&sample| sample < failing_value);
    let above = samples.iter().copied().rev().filter(|&sample| sample > failing_value);
    let min = find_bound(below, failing_value, &mut passes);
    let max = find_bound(above, failing_value, &mut passes);
    (min.is_some() || max.is_some()).then_some(ValueSet::Range { min, max, every: None })
}

/// Returns the first value that does not pass on the way along `samples` to `failing_value`, or
/// `None` if that is the first sample.
fn find_bound(
    samples: impl Iterator<Item = i64>,
    mut failing_value: i64,
    passes: &mut impl FnMut(i64) -> bool,
) -> Option<i64> {
    let mut passing_value = None;
    for sample in samples {
        if !passes(sample) {
            failing_value = sample;
            break;
        }
        passing_value = Some(sample);
    }
    let mut passing_value = passing_value?;
    while passing_value.abs_diff(failing_value) > 1 {
        let middle = passing_value.midpoint(failing_value);
        if passes(middle) {
            passing_value = middle;
        } else {
            failing_value = middle;
        }
    }
    Some(failing_value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_has_exact_bounds_and_covers_every_failing_sample() {
        let range = |min, max| Some(ValueSet::Range { min, max, every: None });
        assert_eq!(find_failing_range(-5, &SAMPLES, |value| value >= 0), range(None, Some(-1)));
        assert_eq!(find_failing_range(5000, &SAMPLES, |value| value < 64), range(Some(64), None));
        assert_eq!(
            find_failing_range(130, &SAMPLES, |value| !(128..256).contains(&value)),
            range(Some(128), Some(255))
        );
        assert_eq!(find_failing_range(200, &SAMPLES, |value| i8::try_from(value).is_ok()), None);
    }
}
