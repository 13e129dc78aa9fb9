//! Rewrites a program so that it no longer triggers the known issues of one runtime.

use crate::{
    ProgramVariant, RuntimeSet,
    known::{Effect, IssueMatcher, TriggerMatch},
    rewrite::{build_constant, split_store},
};
use bpfdiff_executor::Info;
use bpfdiff_ir::{Node, Program, Site};
use bpfdiff_isa::{AluOp, Cond, Dialect, Insn, InsnKind, Reg, Source, Width};
use std::{cmp::Reverse, collections::HashSet};

/// A workaround changes values, which can match further triggers in the next round.
const MAX_ROUNDS: usize = 12;
/// The step limit of a patched program, as a multiple of the steps and slots of the original.
const MAX_STEP_GROWTH: u64 = 2;
/// The no-ops that are inserted to lengthen a jump.
const JUMP_PADDING: Node = Node::Padding(Insn::alu_imm(AluOp::Add, Width::W64, Reg::R0, 0), 50);

/// How far [`Workarounds::apply`] got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PatchResult {
    /// The patched program matches no trigger.
    Complete,
    /// The patched program still has matches that cannot be rewritten.
    Partial,
    /// There is no patched program.
    Failed,
}

/// The buffers for a patched program.
pub(crate) struct Workarounds {
    program: Program,
    patched: ProgramVariant,
    /// The position and the number of each run of inserted nodes, in the order of insertion.
    insertions: Vec<(Site, u32)>,
}

impl Default for Workarounds {
    fn default() -> Self {
        Self {
            program: Program::new(Dialect::Rfc9669),
            patched: ProgramVariant::default(),
            insertions: Vec::new(),
        }
    }
}

impl Workarounds {
    /// Patches a copy of `program`, whose lowering is `original`, until it triggers none of the
    /// `issues` of runtime `index`.
    pub(crate) fn apply(
        &mut self,
        program: &Program,
        original: &ProgramVariant,
        issues: &IssueMatcher,
        index: usize,
        info: &Info,
    ) -> PatchResult {
        self.program.copy_from(program);
        self.insertions.clear();
        for round in 0..MAX_ROUNDS {
            let previous = if round == 0 { original } else { &self.patched };
            let is_changed = patch_matches(
                &mut self.program,
                &mut self.insertions,
                previous,
                index,
                info,
                round,
            );
            if !is_changed && round > 0 {
                break;
            }
            let ProgramVariant { lowered, reference } = &mut self.patched;
            if lowered.lower(&self.program).is_err() {
                return PatchResult::Failed;
            }
            // Removing one of a loop's jumps can make it endless until the next round.
            let slot_count = lowered.case.code.insns().len() as u64;
            let max_steps = MAX_STEP_GROWTH * (original.reference.model.steps() + slot_count);
            reference.run(&lowered.case, max_steps, issues, RuntimeSet::single(index), &mut ());
            if !reference.matches.need_workaround(index) {
                return PatchResult::Complete;
            }
        }
        PatchResult::Partial
    }

    /// Returns the program of the last [`Workarounds::apply`] that did not fail.
    pub(crate) fn patched(&self) -> &ProgramVariant {
        &self.patched
    }

    /// Maps `site` in the patched program to the same node in the original program. An inserted
    /// node maps to the node before it.
    pub(crate) fn find_original_site(&self, mut site: Site) -> Site {
        for &(start, count) in self.insertions.iter().rev() {
            if site.function == start.function && site.index >= start.index {
                site.index = site.index.saturating_sub(count).max(start.index.saturating_sub(1));
            }
        }
        site
    }
}

/// Replaces each instruction of `variant` that matched a trigger of runtime `index` with its
/// effect, and appends to `insertions`. Returns true if `program` changed.
///
/// Inside a loop the replacement is not equivalent. That is harmless, because the model runs the
/// patched program too.
fn patch_matches(
    program: &mut Program,
    insertions: &mut Vec<(Site, u32)>,
    variant: &ProgramVariant,
    index: usize,
    info: &Info,
    round: usize,
) -> bool {
    let mut is_changed = false;
    let mut short_jumps = Vec::new();
    let mut new_nodes = Vec::new();
    let mut replaced_sites = HashSet::new();
    let matches = variant.reference.matches.list.iter().rev();
    for &TriggerMatch { slot, effect, .. } in matches.filter(|entry| entry.runtimes.contains(index))
    {
        let Some(site) = variant.lowered.source_site(slot) else { continue };
        let node = program.node(site);
        let insn = variant.lowered.case.code.insns()[slot.index()];
        // The match from a loop's last iteration has already replaced this node.
        if replaced_sites.contains(&site) {
            continue;
        }
        if let Effect::ShortJump = effect {
            short_jumps.push((site, insn));
            continue;
        }
        let Some(replacement) = create_replacement(node, effect, program.dialect, info, round)
        else {
            continue;
        };
        program.replace(site, replacement[0]);
        replaced_sites.insert(site);
        if replacement.len() > 1 {
            new_nodes.push((Site { index: site.index + 1, ..site }, replacement[1..].to_vec()));
        }
        is_changed = true;
    }
    for (site, jump) in short_jumps {
        if let Some(padding_site) = find_padding_site(program, site, jump) {
            new_nodes.push((padding_site, vec![JUMP_PADDING]));
            is_changed = true;
        }
    }
    // Insertions shift the following nodes, so they come last and in descending order.
    new_nodes.sort_by_key(|(site, _)| Reverse(site.index));
    for (site, nodes) in new_nodes {
        program.insert(site, &nodes);
        insertions.push((site, nodes.len() as u32));
    }
    is_changed
}

/// Returns one or more nodes that have the `effect` of `node`, or `None` if there are none.
fn create_replacement(
    node: Node,
    effect: Effect,
    dialect: Dialect,
    info: &Info,
    round: usize,
) -> Option<Vec<Node>> {
    if let Node::Constant(reg, value) = node {
        return Some(build_constant(reg, value, dialect, round));
    }
    let insn = node.insn()?;
    let replacement = match (effect, insn.kind()) {
        // Such a verifier would reject the callee as unreachable.
        (_, InsnKind::CallLocal) if info.analyses => return None,
        // No dialect allows a constant to be loaded into the frame pointer.
        (Effect::WroteScalar(Reg::FRAME, _), _) => return None,
        (Effect::WroteScalar(reg, value), _) => Node::Constant(reg, value),
        (Effect::StoredScalar(value), _) => return split_store(insn, value, dialect),
        (_, InsnKind::Store(_, Source::Imm)) => return split_store(insn, insn.imm as u64, dialect),
        // Without these, the rest of the program has no defined result.
        (Effect::WroteNonScalar, _) | (_, InsnKind::Exit | InsnKind::Store(..)) => return None,
        (effect, _) => replace_control_flow(node, matches!(effect, Effect::JumpedForward), info)?,
    };
    Some(vec![replacement])
}

/// Returns a node that jumps to the target of `node` if `is_taken`, and otherwise falls through.
/// Returns `None` if that could leave unreachable code, and the verifier rejects it.
fn replace_control_flow(node: Node, is_taken: bool, info: &Info) -> Option<Node> {
    let Node::Jump(insn, target) = node else { return Some(Node::Removed) };
    let compares_with_itself = insn.form.has_src() && insn.dst == insn.src;
    if info.analyses && matches!(insn.kind(), InsnKind::Branch(..)) && !compares_with_itself {
        // Such a verifier rejects unreachable code, so both edges must stay in the graph.
        let condition = if is_taken { Cond::Eq } else { Cond::Ne };
        let branch = Insn::from_kind(InsnKind::Branch(condition, Width::W64, Source::Reg));
        return Some(Node::Jump(Insn { dst: insn.dst, src: insn.dst, ..branch }, target));
    }
    if is_taken && insn.kind() == InsnKind::LongJump {
        return Some(Node::Jump(Insn::JUMP, target));
    }
    if info.analyses {
        return None;
    }
    Some(if is_taken && insn.form != Insn::JUMP.form {
        Node::Jump(Insn::JUMP, target)
    } else {
        Node::Removed
    })
}

/// Returns the nearest reachable position between `jump` at `site` and its target, if there is one.
///
/// In a JIT with a single epilogue, a later `exit` and a division's test for zero are jumps too.
fn find_padding_site(program: &Program, site: Site, jump: Insn) -> Option<Site> {
    let nodes = &program.nodes(site.function)[site.index as usize..];
    nodes[0].insn()?;
    let distance = match jump.kind() {
        InsnKind::Exit => 0,
        kind if kind.has_target() && jump.offset < 0 => 0,
        InsnKind::Branch(..) | InsnKind::Alu(..) => 1,
        _ => nodes.iter().position(|node| matches!(node, Node::Label(_)))? + 1,
    };
    Some(Site { index: site.index + distance as u32, ..site })
}
