//! Searches for the first wrong step with probes: copies of the program that exit early and return
//! a part of their state.

use crate::{
    interestingness::{InterestingnessTest, Predicate, TestResult},
    trace::Event,
    traced_program::TracedProgram,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Insn, InsnKind, Reg, RegSet, Slot, Width};
use bpfdiff_model::Flow;
use bpfdiff_oracle::{Difference, MismatchKind};
use bpfdiff_testcase::Case;
use std::collections::BTreeMap;

/// Up to this many probe points are searched linearly. Bisection can miss the first, because a
/// wrong value can stay invisible on the stack for a while.
const MAX_LINEAR_PROBE_POINTS: usize = 24;
const EXIT: Node = Node::Insn(Insn::EXIT);

/// The value that a probe returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeValue {
    /// 1, while the untaken edge of a branch returns 0. Memory and crashes are compared too.
    ControlFlow,
    /// This register.
    Register(Reg),
    /// The upper half of this register, in a dialect whose result has 32 bits.
    UpperHalf(Reg),
    /// The value that the instruction stored.
    Stored,
    /// The sum of these registers.
    Sum(RegSet),
}

/// One of two sets of instruction forms with which a probe computes its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Primary,
    Alternative,
}

/// The first probe that fails.
pub(crate) struct FailedProbe {
    /// The last step that the probe executes before it returns `value`.
    pub(crate) event: Event,
    /// The index of `event` in the trace.
    pub(crate) step: usize,
    pub(crate) value: ProbeValue,
    pub(crate) case: Case,
    pub(crate) difference: Difference,
}

/// Returns the failing probe with the earliest probe point, and the most specific value there.
pub(crate) fn find_first_failing_probe(
    program: &TracedProgram,
    test: &mut InterestingnessTest<impl Predicate>,
) -> Option<FailedProbe> {
    let events = &program.trace.events;
    // An exit can only be inserted before the first execution of a node.
    let mut probe_points: Vec<_> =
        program.nodes.iter().filter_map(|node| node.first_event?.checked_sub(1)).collect();
    probe_points.sort_unstable();
    let get_visible_registers = |step: usize| events[step].live & events[step].defined;
    let mut run_probe = |step: usize, value| {
        if test.is_past_deadline() {
            return None;
        }
        let case = test.normalize(create_probe(program, step, value, Encoding::Primary))?;
        let difference = test.find_related_difference(&case)?;
        // The bug may be in the probe's own instructions. A hang is too slow to test twice.
        if difference.kind() != MismatchKind::Hang
            && let Some(alternative) =
                test.normalize(create_probe(program, step, value, Encoding::Alternative))
            && alternative != case
            && test.run_predicate(&alternative) == TestResult::Passed
        {
            return None;
        }
        Some(FailedProbe { event: events[step], step, value, case, difference })
    };
    let mut passes = |&step: &usize| {
        let mut values = vec![ProbeValue::Sum(get_visible_registers(step)), ProbeValue::Stored];
        // The sum can be 0, which the untaken edge returns too.
        if matches!(events[step].insn.kind(), InsnKind::Branch(..)) {
            values.push(ProbeValue::ControlFlow);
        }
        values.into_iter().all(|value| run_probe(step, value).is_none())
    };
    let passing_count = if probe_points.len() <= MAX_LINEAR_PROBE_POINTS {
        probe_points.iter().take_while(|step| passes(step)).count()
    } else {
        probe_points.partition_point(passes)
    };

    let step = *probe_points.get(passing_count)?;
    let visible = get_visible_registers(step);
    let written = events[step].insn.written_register().filter(|&reg| visible.contains(reg));
    let mut values = vec![ProbeValue::Stored, ProbeValue::ControlFlow];
    for reg in written.into_iter().chain(visible) {
        values.extend([ProbeValue::Register(reg), ProbeValue::UpperHalf(reg)]);
    }
    values.push(ProbeValue::Sum(visible));
    values.into_iter().find_map(|value| run_probe(step, value))
}

/// Returns the program that returns `value` after event `step`.
fn create_probe(
    program: &TracedProgram,
    step: usize,
    value: ProbeValue,
    encoding: Encoding,
) -> Option<Case> {
    let events = &program.trace.events;
    let event = &events[step];
    let is_unexecuted =
        |index: usize| program.nodes[index].first_event.is_none_or(|first| first > step);

    // The code to insert before each node, by node index.
    let mut exits = BTreeMap::new();
    if matches!(event.insn.kind(), InsnKind::Branch(..)) {
        let distance = if event.flow == Some(Flow::Jump) { 0 } else { event.insn.offset };
        let untaken_slot = Slot(u32::try_from(event.slot.jump_target(distance)).ok()?);
        let untaken_index = program.find_node(untaken_slot);
        if is_unexecuted(untaken_index) {
            exits.insert(untaken_index, vec![Node::Constant(Reg::R0, 0), EXIT]);
        }
    }
    let final_index = program.find_node(events[step + 1].slot);
    // A call can return to a node that the probe has to execute, so its `exit` precedes that node's label.
    let mut exiting_calls = Vec::new();
    for return_index in find_return_nodes(program, &events[..=step]) {
        if return_index < program.nodes.len()
            && (return_index == final_index || !is_unexecuted(return_index))
        {
            exiting_calls.push(return_index - 1);
        } else {
            exits.insert(return_index, vec![EXIT]);
        }
    }
    let mut final_exit: Vec<_> =
        compute_value(program, event, value, encoding)?.into_iter().map(Node::Insn).collect();
    final_exit.push(EXIT);
    exits.insert(final_index, final_exit);

    // Inserted code overwrites the unexecuted nodes after it, so that jump distances are preserved.
    let mut excess_slots = 0;
    program.rewrite(|index, traced| {
        let mut nodes = exits.remove(&index).unwrap_or_default();
        excess_slots += nodes.len() as u32;
        // A jump to the last node needs a slot to land on.
        if !is_unexecuted(index) || index + 1 == program.nodes.len() {
            excess_slots = 0;
        }
        let overwritten = excess_slots.min(traced.slot_count);
        excess_slots -= overwritten;
        match traced.node {
            node if exiting_calls.contains(&index) => nodes.extend([node, EXIT]),
            _ if overwritten == 0 && nodes.is_empty() => return None,
            node if overwritten == 0 => nodes.push(node),
            Node::Padding(insn, count) => nodes.push(Node::Padding(insn, count - overwritten)),
            _ => nodes.push(Node::Padding(Insn::EXIT, traced.slot_count - overwritten)),
        }
        Some(nodes)
    })
}

/// Returns the index of the node to which each call that is active after `events` returns.
fn find_return_nodes(program: &TracedProgram, events: &[Event]) -> Vec<usize> {
    let mut return_nodes = Vec::new();
    for event in events {
        if event.flow == Some(Flow::Exit) {
            return_nodes.pop();
        } else if event.is_local_call() {
            return_nodes.push(program.find_node(event.slot) + 1);
        }
    }
    return_nodes
}

/// Returns the instructions that put `value` in r0 after `event`, if `value` applies to it.
fn compute_value(
    program: &TracedProgram,
    event: &Event,
    value: ProbeValue,
    encoding: Encoding,
) -> Option<Vec<Insn>> {
    let has_narrow_result = program.case.dialect().result_width() == Width::W32;
    let alu = |op, dst, src| Insn::alu_reg(op, Width::W64, dst, src);
    let shift_upper_half = |reg| Insn::alu_imm(AluOp::Rsh, Width::W64, reg, 32);
    let (constant_width, sum_op) = match encoding {
        Encoding::Primary => (Width::W64, AluOp::Add),
        Encoding::Alternative => (Width::W32, AluOp::Xor),
    };
    let set_r0 = |value| Insn::alu_imm(AluOp::Mov, constant_width, Reg::R0, value);
    let move_to_r0 = |reg| match encoding {
        _ if reg == Reg::R0 => Vec::new(),
        Encoding::Primary => vec![alu(AluOp::Mov, Reg::R0, reg)],
        Encoding::Alternative => vec![set_r0(0), alu(AluOp::Or, Reg::R0, reg)],
    };
    let mut insns = match value {
        ProbeValue::ControlFlow | ProbeValue::Sum(RegSet::NONE) => {
            vec![set_r0(1)]
        }
        ProbeValue::Register(reg) => move_to_r0(reg),
        ProbeValue::UpperHalf(reg) if has_narrow_result => {
            [move_to_r0(reg), vec![shift_upper_half(Reg::R0)]].concat()
        }
        ProbeValue::Stored if event.insn.kind().writes_memory() => {
            let size = event.insn.kind().access_size()?;
            vec![Insn::load(size, Reg::R0, event.insn.dst, event.insn.offset)]
        }
        ProbeValue::UpperHalf(_) | ProbeValue::Stored => return None,
        ProbeValue::Sum(mut registers) => {
            let mut insns = move_to_r0(registers.next()?);
            insns.extend(registers.map(|reg| alu(sum_op, Reg::R0, reg)));
            insns
        }
    };
    if has_narrow_result && matches!(value, ProbeValue::Sum(_)) {
        insns.extend([
            alu(AluOp::Mov, Reg::R1, Reg::R0),
            shift_upper_half(Reg::R1),
            alu(AluOp::Add, Reg::R0, Reg::R1),
        ]);
    }
    Some(insns)
}
