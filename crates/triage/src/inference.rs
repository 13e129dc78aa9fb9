//! Infers the trigger of a bug, by changing one aspect of its reduced program at a time.

use crate::{
    bug_signature::{BugSignature, allows_workaround, create_id},
    experiment::Experiment,
    predicate::RuntimePredicate,
    ranges::{infer_immediate_range, infer_offset_range},
    related_forms::find_affected_forms,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Form, Insn, InsnKind, Reg, RegSet, Width};
use bpfdiff_model::{STACK_START, arithmetic::sign_extend, helpers::Helper};
use bpfdiff_oracle::{
    Difference, Finding, MismatchKind,
    known::{
        FormSet, SignaturePattern, Trigger, ValueSet,
        condition::{self, Expected},
    },
};
use bpfdiff_reducer::{
    Event, FirstDivergence, InterestingnessTest, TracedNode, TracedProgram, has_constant_operand,
    is_setup_insn,
};
use bpfdiff_testcase::Case;

/// A reduced program keeps this much padding only if the bug depends on a slot number.
const MIN_SIGNIFICANT_PADDING: u32 = 32;
/// A reduced branch has a larger offset only if the bug depends on the distance.
const MAX_INSIGNIFICANT_OFFSET: i32 = 4;
/// An operand becomes a condition if adding any of these to it makes the failure disappear.
const OPERAND_DELTAS: [i64; 6] = [1, -1, 2, -3, 0x100, 1 << 32];

/// Returns the signature of `finding`, whose case is `program` and fails under `test`. It has no
/// trigger if `divergence` is `None`. Also returns a failing program for each other form of the trigger.
pub(crate) fn infer_signature(
    program: &TracedProgram,
    test: &mut InterestingnessTest<RuntimePredicate<'_>>,
    divergence: Option<&FirstDivergence>,
    finding: &Finding,
) -> (BugSignature, Vec<Case>) {
    let mut signature = BugSignature::without_trigger(finding);
    let is_identified =
        signature.is_for_malformed_programs() || signature.kind == MismatchKind::WrongRange;
    let Some(divergence) = divergence.filter(|_| !is_identified) else {
        return (signature, Vec::new());
    };
    let mut variants = Vec::new();
    // A verifier's bug depends on its internal state, so it gets a pattern and no workaround.
    let trigger = if signature.is_unsound() {
        signature.issue.signature = Some(match test.difference {
            Difference::AcceptsViolation(violation, _) => {
                SignaturePattern::Text(format!("accepts {violation}"))
            }
            _ => SignaturePattern::Kind(MismatchKind::Unsound),
        });
        Trigger::new_static(find_first_computation(program).unwrap_or(divergence.insn.form))
    } else if !test.predicate.info().is_engine() {
        let pattern = signature
            .crash_pattern
            .get_or_insert_with(|| SignaturePattern::from_difference(&test.difference));
        signature.issue.signature = Some(pattern.clone());
        Trigger::new_static(divergence.insn.form)
    } else {
        test.pinned_event = None;
        let mut experiment = Experiment::new(program, test, divergence);
        let mut forms = vec![divergence.insn.form];
        for (form, case) in find_affected_forms(&mut experiment, divergence.event.as_ref()) {
            forms.push(form);
            variants.push(case);
        }
        infer_conditions(&mut experiment, divergence, Trigger::new(forms))
    };
    signature.issue.id = create_id(&finding.mismatches, &trigger.forms.0[0].to_string());
    signature.issue.summary = divergence.to_string();
    if signature.issue.signature.is_some() || allows_workaround(&trigger) {
        signature.issue.triggers.push(trigger);
    }
    (signature, variants)
}

/// Returns the form of the first executed computation on scalars, which is the likeliest cause of
/// a verifier's wrong range: reduction has replaced each correct one before it with a constant.
/// Copies and loads of the input do not count, because they only supply an unknown value.
fn find_first_computation(program: &TracedProgram) -> Option<Form> {
    let stack = STACK_START..=STACK_START + program.case.settings.stack_size() as u64;
    let is_computation = |event: &&Event| match event.insn.kind() {
        _ if event.result.is_none() || is_setup_insn(&event.insn) => false,
        InsnKind::Load(_) => stack.contains(&event.src),
        InsnKind::Alu(AluOp::Mov, Width::W64, _) => false,
        _ => true,
    };
    Some(program.trace.events.iter().find(is_computation)?.insn.form)
}

/// Returns `trigger` with the conditions under which the wrong instruction fails.
fn infer_conditions(
    experiment: &mut Experiment<'_, '_>,
    divergence: &FirstDivergence,
    mut trigger: Trigger,
) -> Trigger {
    infer_layout(experiment, divergence, &mut trigger);
    infer_offset_range(experiment, &mut trigger);
    let Some(event) = divergence.event else {
        trigger.is_static = true;
        infer_registers(experiment, &mut trigger);
        infer_immediate_range(experiment, &mut trigger);
        return trigger;
    };
    infer_call_history(experiment, &event, &mut trigger);

    experiment.test.pinned_event = Some(event);
    let adjacency = find_required_adjacency(experiment);
    infer_registers(experiment, &mut trigger);
    experiment.test.pinned_event = None;

    match adjacency {
        Some(Adjacency::Previous(form)) => {
            trigger.set_condition(&condition::PREVIOUS, Expected::Forms(FormSet(vec![form])));
            experiment.setup_index -= 1;
        }
        Some(Adjacency::JumpTarget) => {
            trigger.set_condition(&condition::IS_TARGET, Expected::Flag(true))
        }
        None => {}
    }
    infer_operand_values(experiment, &event, &mut trigger);
    if trigger.get_condition(&condition::SRC_VALUE).is_none() {
        infer_immediate_range(experiment, &mut trigger);
    }
    trigger
}

/// Adds a condition on the slot or the jump offset, if reduction could not remove the distance.
fn infer_layout(
    experiment: &Experiment<'_, '_>,
    divergence: &FirstDivergence,
    trigger: &mut Trigger,
) {
    let count_padding = |nodes: &[TracedNode]| -> u32 {
        let padding = nodes.iter().filter(|traced| matches!(traced.node, Node::Padding(..)));
        padding.map(|traced| traced.slot_count).sum()
    };
    let (before, after) = experiment.program.nodes.split_at(experiment.node_index);
    let insn = divergence.insn;
    let (condition_type, values) = if count_padding(before) >= MIN_SIGNIFICANT_PADDING {
        (&condition::SLOT, ValueSet::at_least(divergence.slot.0.into()))
    } else if insn.kind().has_target() && insn.offset < 0 {
        (&condition::OFFSET, ValueSet::at_most(-1))
    } else if insn.kind().has_target()
        && insn.offset > MAX_INSIGNIFICANT_OFFSET
        && count_padding(after) > 0
    {
        (&condition::OFFSET, ValueSet::at_least(insn.offset.into()))
    } else {
        return;
    };
    trigger.set_condition(condition_type, Expected::Values(values));
}

/// Adds a condition for each kind of call that reduction could not remove.
fn infer_call_history(experiment: &mut Experiment<'_, '_>, event: &Event, trigger: &mut Trigger) {
    let program = experiment.program;
    let earlier_events =
        &program.trace.events[..program.nodes[experiment.node_index].first_event.unwrap_or(0)];
    let has_executed = |kind| earlier_events.iter().any(|earlier| earlier.insn.kind() == kind);
    if event.depth > 0 {
        trigger.set_condition(
            &condition::CALL_DEPTH,
            Expected::Values(ValueSet::Exactly(event.depth as i64)),
        );
    } else if has_executed(InsnKind::CallLocal) {
        trigger.set_condition(&condition::AFTER_LOCAL_CALL, Expected::Flag(true));
    }
    if has_executed(InsnKind::CallHelper) {
        trigger.set_condition(&condition::AFTER_HELPER_CALL, Expected::Flag(true));
    }
    if event.insn.kind() == InsnKind::CallHelper && !fails_with_other_helper(experiment) {
        trigger.set_condition(&condition::IMM, Expected::Values(ValueSet::Exactly(event.insn.imm)));
    }
}

/// Returns true if the wrong instruction, a helper call, also fails for a helper with another id.
fn fails_with_other_helper(experiment: &mut Experiment<'_, '_>) -> bool {
    let insn = experiment.insn;
    let is_identity = insn.imm == i64::from(Helper::Identity.id());
    let other = if is_identity { Helper::StackAlignment } else { Helper::Identity };
    let variant =
        experiment.create_variant(Insn::call_helper(other.id()), &[Node::Constant(Reg::R1, 1)]);
    // A runtime may reject the helpers that only bpfdiff's adapters register.
    experiment.test.difference.kind() != MismatchKind::RejectsValid && experiment.fails(variant)
}

/// What has to come directly before the wrong instruction.
enum Adjacency {
    /// An instruction of this form.
    Previous(Form),
    /// The label of a jump or a call.
    JumpTarget,
}

/// Returns what the wrong instruction needs before it, if the program passes with another in between.
fn find_required_adjacency(experiment: &mut Experiment<'_, '_>) -> Option<Adjacency> {
    let slot = experiment.program.nodes[experiment.node_index].slot;
    let preceding = &experiment.program.case.code.insns()[..slot.index()];
    let previous_form = preceding.iter().rfind(|insn| insn.kind() != InsnKind::Continuation)?.form;
    let scratch = experiment.scratch_register?;
    let separators =
        [Width::W64, Width::W32].map(|width| Insn::alu_imm(AluOp::Mov, width, scratch, 0));
    let separator = separators.into_iter().find(|separator| separator.form != previous_form)?;
    let variant = experiment.create_variant(experiment.insn, &[Node::Insn(separator)]);
    if !experiment.passes(variant) {
        return None;
    }
    // That separator has also taken over the instruction's label, which this one leaves alone.
    let previous_index = experiment.node_index - 1;
    let variant = experiment.program.rewrite(|index, traced| {
        (index == previous_index).then(|| vec![traced.node, Node::Insn(separator)])
    });
    Some(if experiment.fails(variant) {
        Adjacency::JumpTarget
    } else {
        Adjacency::Previous(previous_form)
    })
}

fn infer_registers(experiment: &mut Experiment<'_, '_>, trigger: &mut Trigger) {
    let insn = experiment.insn;
    let uses_dst =
        insn.read_registers().contains(insn.dst) || insn.written_register() == Some(insn.dst);
    if uses_dst
        && insn.kind() != InsnKind::CallHelper
        && let Some(registers) = find_affected_registers(experiment, insn.dst)
    {
        trigger.set_condition(&condition::DST, Expected::Values(registers));
    }
    if !insn.form.has_src() {
        return;
    }
    if let Some(registers) = find_affected_registers(experiment, insn.src) {
        trigger.set_condition(&condition::SRC, Expected::Values(registers));
    }
    if requires_same_registers(experiment) {
        trigger.set_condition(&condition::SAME_REGISTERS, Expected::Flag(true));
    }
}

/// Returns the numbers of the registers that can replace `reg` without making the program pass, or
/// `None` if all can.
fn find_affected_registers(experiment: &mut Experiment<'_, '_>, reg: Reg) -> Option<ValueSet> {
    let insn = experiment.insn;
    if reg == Reg::FRAME {
        let scratch = experiment.scratch_register?;
        let rename = |other| if other == reg { scratch } else { other };
        let copy = [Node::Insn(Insn::alu_reg(AluOp::Mov, Width::W64, scratch, reg))];
        let variant = experiment
            .create_variant(Insn { dst: rename(insn.dst), src: rename(insn.src), ..insn }, &copy);
        let needs_frame_pointer =
            experiment.fails(experiment.create_variant(insn, &copy)) && experiment.passes(variant);
        return needs_frame_pointer.then(|| ValueSet::OneOf(vec![reg.index() as i64]));
    }
    let mut candidates = RegSet::GENERAL;
    // Swapping with the instruction's other register would change two operands at once.
    if insn.form.has_src() {
        candidates = (candidates - insn.dst - insn.src) | reg;
    }
    let affected: Vec<_> = candidates
        .filter(|&other| other == reg || !experiment.passes(experiment.swap_registers(reg, other)))
        .map(|other| other.index() as i64)
        .collect();
    (affected.len() < candidates.count()).then_some(ValueSet::OneOf(affected))
}

/// Returns true if `dst` equals `src`, and the program passes with a copy as the source.
fn requires_same_registers(experiment: &mut Experiment<'_, '_>) -> bool {
    let insn = experiment.insn;
    let Some(scratch) = experiment.scratch_register else { return false };
    let copy = [Node::Insn(Insn::alu_reg(AluOp::Mov, Width::W64, scratch, insn.src))];
    insn.dst == insn.src
        && experiment.fails(experiment.create_variant(insn, &copy))
        && experiment.passes(experiment.create_variant(Insn { src: scratch, ..insn }, &copy))
}

/// Adds a condition for each operand of `event` that has to have exactly its value.
fn infer_operand_values(experiment: &mut Experiment<'_, '_>, event: &Event, trigger: &mut Trigger) {
    let insn = experiment.insn;
    let kind = insn.kind();
    if matches!(kind, InsnKind::CallRegister | InsnKind::Exit | InsnKind::LoadPacket(..)) {
        return;
    }
    let has_dst_operand =
        insn.read_registers().contains(insn.dst) && insn.base_register() != Some(insn.dst);
    let has_src_register = insn.form.has_src() && insn.base_register() != Some(insn.src);
    let has_src_operand = has_src_register || has_constant_operand(&insn);
    // A compiler can fold the constants that set the operands, which hides the bug.
    let control = offset_operands(
        experiment,
        event,
        has_dst_operand.then_some(0),
        has_src_register.then_some(0),
    );
    if !experiment.fails(control) {
        return;
    }
    let mut fails_when_changed = |changes_dst: bool, changes_src: bool| {
        // A 32-bit instruction ignores a change in the upper half.
        let mut deltas = OPERAND_DELTAS
            .into_iter()
            .filter(|&delta| kind.width() == Width::W64 || delta as i32 != 0);
        deltas.any(|delta| {
            let variant = offset_operands(
                experiment,
                event,
                changes_dst.then_some(delta),
                changes_src.then_some(delta),
            );
            experiment.fails(variant)
        })
    };
    // Some bugs need only that the two operands are equal.
    if has_dst_operand && has_src_operand && fails_when_changed(true, true) {
        return;
    }
    let exactly =
        |value| Expected::Values(ValueSet::Exactly(sign_extend(value, kind.width().bits()) as i64));
    if has_dst_operand && !fails_when_changed(true, false) {
        trigger.set_condition(&condition::DST_VALUE, exactly(event.dst));
    }
    if has_src_operand && !fails_when_changed(false, true) {
        trigger.set_condition(&condition::SRC_VALUE, exactly(event.src));
    }
}

/// Returns the variant in which each operand that has a delta is set to its value in `event` plus
/// that delta.
fn offset_operands(
    experiment: &Experiment<'_, '_>,
    event: &Event,
    dst_delta: Option<i64>,
    src_delta: Option<i64>,
) -> Option<Case> {
    let mut insn = experiment.insn;
    let mut setup = Vec::new();
    if let Some(delta) = dst_delta {
        setup.push(Node::Constant(insn.dst, event.dst.wrapping_add_signed(delta)));
    }
    match src_delta {
        Some(delta) if insn.form.has_src() => {
            setup.push(Node::Constant(insn.src, event.src.wrapping_add_signed(delta)));
        }
        Some(delta) => {
            insn.imm = insn.imm.wrapping_add(delta);
            if !insn.form.is_wide() && i32::try_from(insn.imm).is_err() {
                return None;
            }
        }
        None => {}
    }
    experiment.create_variant(insn, &setup)
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_isa::{Dialect, assemble};

    #[test]
    fn a_wrong_range_is_attributed_to_the_first_computation() {
        for (source, expected) in [
            ("ldxb r2, [r1]; mov r3, r2; neg r3; add r3, 4", "neg"),
            ("stdw [r10-8], 3; ldxh r3, [r10-8]; lsh r3, 2", "ldxh"),
            ("mov r3, -1; xor32 r3, 5; neg r3", "xor32 imm"),
        ] {
            let code = assemble(
                &format!("{source}; mov r0, r3; exit").replace(';', "\n"),
                Dialect::Rfc9669,
            )
            .unwrap();
            let program = TracedProgram::new(Case { memory: vec![1], ..Case::new(code) });
            assert_eq!(find_first_computation(&program).unwrap().to_string(), expected);
        }
    }
}
