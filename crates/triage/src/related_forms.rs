//! Finds the other instruction forms that a bug affects.

use crate::experiment::Experiment;
use bpfdiff_executor::Pace;
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, AtomicOp, Form, Insn, InsnKind};
use bpfdiff_reducer::{Event, TestResult};
use bpfdiff_testcase::Case;
use std::mem;

/// On a longer program, the slow engines of the family are left out of the experiments.
const MAX_SLOTS_FOR_SLOW_ENGINES: usize = 1000;

/// Returns true if engines usually implement both forms with the same code.
pub(crate) fn are_related_forms(first: Form, second: Form) -> bool {
    match (first.kind(), second.kind()) {
        (InsnKind::Alu(first, ..), InsnKind::Alu(second, ..)) => {
            remove_signedness(first) == remove_signedness(second)
        }
        (InsnKind::Atomic(first, _), InsnKind::Atomic(second, _)) => {
            classify_atomic(first) == classify_atomic(second)
        }
        (InsnKind::Swap(first, _), InsnKind::Swap(second, _)) => first == second,
        (first, second) => mem::discriminant(&first) == mem::discriminant(&second),
    }
}

fn remove_signedness(op: AluOp) -> AluOp {
    match op {
        AluOp::SDiv => AluOp::Div,
        AluOp::SMod => AluOp::Mod,
        _ => op,
    }
}

/// Returns the exchange that `op` is, if it is one, and whether it fetches.
fn classify_atomic(op: AtomicOp) -> (Option<AtomicOp>, bool) {
    (matches!(op, AtomicOp::Xchg | AtomicOp::CmpXchg).then_some(op), op.writes_source())
}

/// Returns each related form on which exactly the same engines of the family fail, with a program
/// that shows it. `event` is the wrong execution, if there is one.
pub(crate) fn find_affected_forms(
    experiment: &mut Experiment<'_, '_>,
    event: Option<&Event>,
) -> Vec<(Form, Case)> {
    let family_results = test_family(experiment);
    let own_form = experiment.insn.form;
    let features = experiment.program.case.dialect().features();
    let dst_values = list_dst_values(experiment, event);
    let mut forms = Vec::new();
    for form in Form::all() {
        if form == own_form || !features.has(form) || !are_related_forms(form, own_form) {
            continue;
        }
        let failing_variant = dst_values.iter().find_map(|&dst_value| {
            let case = create_form_variant(experiment, form, event, dst_value)?;
            fails_on_same_engines(experiment, &case, &family_results).then_some(case)
        });
        forms.extend(failing_variant.map(|case| (form, case)));
    }
    forms
}

/// Returns the index of each engine of the family that can run the reduced program, and whether it fails.
fn test_family(experiment: &mut Experiment<'_, '_>) -> Vec<(usize, bool)> {
    let case = &experiment.program.case;
    let max_steps = experiment.test.limits.max_steps;
    let predicate = &mut experiment.test.predicate;
    let includes_slow = case.code.insns().len() <= MAX_SLOTS_FOR_SLOW_ENGINES;
    let family = predicate.checker.select_runtimes(|info| {
        info.family == predicate.info().family && (includes_slow || info.pace == Pace::Fast)
    });
    let mut results = Vec::new();
    for index in family.iter() {
        match predicate.test_runtime(index, case, max_steps) {
            TestResult::Passed => results.push((index, false)),
            TestResult::Failed(_) => results.push((index, true)),
            TestResult::Inconclusive => {}
        }
    }
    results
}

fn fails_on_same_engines(
    experiment: &mut Experiment<'_, '_>,
    case: &Case,
    family_results: &[(usize, bool)],
) -> bool {
    let test = &mut *experiment.test;
    test.reproduces(case)
        && family_results.iter().all(|&(index, expects_failure)| {
            let result = test.predicate.test_runtime(index, case, test.limits.max_steps);
            matches!(result, TestResult::Failed(_)) == expects_failure
        })
}

/// Returns the values to try as the first operand, where `None` keeps it. Another comparison is
/// wrong only for other values, so a branch also gets those around its second operand.
fn list_dst_values(experiment: &Experiment<'_, '_>, event: Option<&Event>) -> Vec<Option<u64>> {
    let mut values = vec![None];
    if let Some(event) = event
        && matches!(experiment.insn.kind(), InsnKind::Branch(..))
        && !experiment.test.predicate.info().needs_dedicated_worker()
    {
        let equal_lower_half = (event.dst & !u64::from(u32::MAX)) | u64::from(event.src as u32);
        values.extend([0, 1, -1].map(|delta| Some(equal_lower_half.wrapping_add_signed(delta))));
    }
    values
}

/// Returns the program whose wrong instruction has `form`, with equivalent operands.
fn create_form_variant(
    experiment: &Experiment<'_, '_>,
    form: Form,
    event: Option<&Event>,
    dst_value: Option<u64>,
) -> Option<Case> {
    let original = experiment.insn;
    let mut insn = Insn { form, ..original };
    let mut setup = Vec::new();
    if let Some(value) = dst_value {
        setup.push(Node::Constant(original.dst, value));
    }
    if form.has_src() && !original.form.has_src() {
        insn.src = experiment.scratch_register.unwrap_or(original.dst);
        insn.imm = 0;
        setup.push(Node::Constant(insn.src, original.imm as u64));
    } else if original.form.has_src() && !form.has_src() {
        let imm = event.map_or(0, |event| event.src as i32).wrapping_add(original.imm as i32);
        insn = Insn {
            dst: original.dst,
            offset: original.offset,
            imm: imm.into(),
            ..Insn::from_form(form)
        };
    }

    let get_access_bytes =
        |form: Form| form.kind().access_size().map_or(0, |size| size.bytes() as u64);
    let is_wider_access = get_access_bytes(form) > get_access_bytes(original.form);
    let (Some(event), true) = (event, is_wider_access) else {
        return experiment.create_variant(insn, &setup);
    };
    // The wider access has to stay aligned and inside the memory.
    let base = if original.base_register() == Some(original.dst) { event.dst } else { event.src };
    insn.offset -=
        (base.wrapping_add_signed(original.offset.into()) % get_access_bytes(form)) as i32;
    let mut case = experiment.create_variant(insn, &setup)?;
    case.memory.resize(case.memory.len().next_multiple_of(8), 0);
    Some(case)
}
