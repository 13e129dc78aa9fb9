//! A case as a flat list of IR nodes, each annotated with its part in the model's run.

use crate::{
    reachability::find_reachable_slots,
    trace::{Event, Trace},
};
use bpfdiff_ir::{FunctionId, Label, Lowered, Node, Program};
use bpfdiff_isa::{Insn, InsnKind, Reg, RegSet, Slot, Source};
use bpfdiff_testcase::Case;
use std::collections::HashSet;

/// This many consecutive copies of one instruction, or more, become one padding node.
const MIN_PADDING_SLOTS: usize = 4;

/// One instruction, or a run of identical ones.
#[derive(Clone, Copy, Debug)]
pub struct TracedNode {
    label: Label,
    /// The IR node.
    pub node: Node,
    /// The node's first slot.
    pub slot: Slot,
    /// The number of slots that the node occupies.
    pub slot_count: u32,
    /// The index in the trace of the node's first execution, if it was executed.
    pub first_event: Option<usize>,
    /// The index in the trace of its last execution.
    pub(crate) last_event: Option<usize>,
    /// Whether some execution had an effect that can reach compared state.
    pub(crate) is_live: bool,
}

impl TracedNode {
    /// Returns the node with `rename` applied to each field that names a register.
    pub fn rename_registers(&self, rename: impl Fn(Reg) -> Reg) -> Node {
        let rename_insn = |insn: Insn| insn.rename_registers(&rename);
        match self.node {
            Node::Insn(insn) => Node::Insn(rename_insn(insn)),
            Node::Jump(insn, target) => Node::Jump(rename_insn(insn), target),
            Node::Padding(insn, count) => Node::Padding(rename_insn(insn), count),
            other => other,
        }
    }

    /// Returns the node with the registers `first` and `second` exchanged.
    pub fn swap_registers(&self, first: Reg, second: Reg) -> Node {
        self.rename_registers(|reg| match reg {
            _ if reg == first => second,
            _ if reg == second => first,
            _ => reg,
        })
    }
}

/// A case with its nodes and its trace, from which the passes derive candidates.
pub struct TracedProgram {
    /// The case.
    pub case: Case,
    /// The nodes, in slot order.
    pub nodes: Vec<TracedNode>,
    /// The model's run of `case`.
    pub trace: Trace,
    /// The IR of `case` without its nodes.
    pub(crate) template: Program,
}

impl TracedProgram {
    /// Lifts `case`, and runs it on the model.
    pub fn new(case: Case) -> Self {
        let (template, nodes) = lift_case(&case);
        let mut program = Self { trace: Trace::record(&case), case, nodes, template };
        for (event_index, event) in program.trace.events.iter().enumerate() {
            let node_index = program.find_node(event.slot);
            let node = &mut program.nodes[node_index];
            node.first_event.get_or_insert(event_index);
            node.last_event = Some(event_index);
            node.is_live |= !event.is_dead();
        }
        program
    }

    /// Returns the index of the node that contains `slot`.
    pub fn find_node(&self, slot: Slot) -> usize {
        self.nodes.partition_point(|node| node.slot <= slot) - 1
    }

    /// Returns the registers in the `dst` and `src` fields of all instructions.
    pub fn find_named_registers(&self) -> RegSet {
        self.case.code.insns().iter().flat_map(|insn| [insn.dst, insn.src]).collect()
    }

    /// Returns the last execution of `node`, if it was executed.
    pub fn get_last_event(&self, node: &TracedNode) -> Option<&Event> {
        Some(&self.trace.events[node.last_event?])
    }

    /// Returns the case in which each node is replaced with `replace(index, node)`, or kept if that
    /// is `None`. Returns `None` if the result is empty or cannot be lowered.
    pub fn rewrite(
        &self,
        replace: impl FnMut(usize, &TracedNode) -> Option<Vec<Node>>,
    ) -> Option<Case> {
        rewrite_nodes(&self.case, self.template.clone(), &self.nodes, replace)
    }

    /// Returns the case in which node `index` is replaced with `replacement`.
    pub(crate) fn replace_node(&self, index: usize, replacement: Node) -> Option<Case> {
        self.rewrite(|other, _| (other == index).then(|| vec![replacement]))
    }

    /// Returns the jump or call `insn` with node `target_index` as its target.
    pub(crate) fn create_jump(&self, insn: Insn, target_index: usize) -> Node {
        Node::Jump(insn, self.nodes[target_index].label)
    }
}

/// Returns true if the immediate of `insn` is an operand, and not a helper, an offset or a map.
pub fn has_constant_operand(insn: &Insn) -> bool {
    matches!(
        insn.kind(),
        InsnKind::LoadImm
            | InsnKind::Alu(_, _, Source::Imm)
            | InsnKind::Branch(_, _, Source::Imm)
            | InsnKind::Store(_, Source::Imm)
    )
}

/// Returns the IR of `case` without its nodes, and the nodes with runs merged into padding.
fn lift_case(case: &Case) -> (Program, Vec<TracedNode>) {
    let mut template = Program::lift(case);
    // A lifted function alternates labels and instructions.
    let labeled_nodes = template.take_nodes(FunctionId::ENTRY);
    let targets: HashSet<_> =
        labeled_nodes
            .iter()
            .filter_map(|node| match *node {
                Node::Jump(_, label) | Node::CodeAddress(_, label, _) => Some(label),
                _ => None,
            })
            .map(Label::index)
            .chain((1..=case.environment.maps.len() as u32).flat_map(|map_index| {
                template.environment.get_jump_targets(map_index).iter().copied()
            }))
            .collect();
    let continues_run = |[_, first]: &[Node; 2], [label, second]: &[Node; 2]| match (first, label) {
        (Node::Insn(insn), Node::Label(label)) => {
            first == second && !insn.form.is_wide() && !targets.contains(&label.index())
        }
        _ => false,
    };
    let mut nodes = Vec::new();
    let mut next_slot = 0;
    for run in labeled_nodes.as_chunks().0.chunk_by(continues_run) {
        let copy_count = if run.len() >= MIN_PADDING_SLOTS { run.len() } else { 1 };
        for &[label, node] in run.iter().step_by(copy_count) {
            let Node::Label(label) = label else { unreachable!("a label precedes each node") };
            let (node, slot_count) = match node.insn() {
                Some(insn) if copy_count > 1 => {
                    (Node::Padding(insn, copy_count as u32), copy_count as u32)
                }
                Some(insn) if !insn.form.is_wide() => (node, 1),
                _ => (node, 2),
            };
            let slot = Slot(next_slot);
            nodes.push(TracedNode {
                label,
                node,
                slot,
                slot_count,
                first_event: None,
                last_event: None,
                is_live: false,
            });
            next_slot += slot_count;
        }
    }
    (template, nodes)
}

fn rewrite_nodes(
    original: &Case,
    mut program: Program,
    nodes: &[TracedNode],
    mut replace: impl FnMut(usize, &TracedNode) -> Option<Vec<Node>>,
) -> Option<Case> {
    for (index, traced) in nodes.iter().enumerate() {
        program.push(FunctionId::ENTRY, Node::Label(traced.label));
        let replacement = replace(index, traced);
        for &node in replacement.as_deref().unwrap_or(&[traced.node]) {
            program.push(FunctionId::ENTRY, node);
        }
    }
    lower_candidate(original, &program)
}

/// Lowers `program`, a rewrite of `original`. Returns `None` if it is empty or a jump is too far.
pub(crate) fn lower_candidate(original: &Case, program: &Program) -> Option<Case> {
    let mut lowered = Lowered::default();
    lowered.lower(program).ok()?;
    if lowered.case.code.insns().is_empty() {
        return None;
    }
    Some(Case {
        must_not_crash: original.must_not_crash,
        must_load: original.must_load,
        ..lowered.case
    })
}

/// Returns `case` without the instructions that no path reaches.
pub(crate) fn remove_unreachable(case: Case) -> Option<Case> {
    let is_reachable = find_reachable_slots(&case, |_| true);
    if !is_reachable.contains(&false) {
        return Some(case);
    }
    let (template, nodes) = lift_case(&case);
    rewrite_nodes(&case, template, &nodes, |_, node| {
        (!is_reachable[node.slot.index()]).then(Vec::new)
    })
}
