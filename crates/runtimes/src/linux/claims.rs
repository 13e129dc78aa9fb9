//! Converts the level-2 log of Linux's verifier, a depth-first traversal of all paths, into claims.
//!
//! The ranges of a path hold only up to the state at which it is pruned, because pruning ignores
//! imprecise scalars. From there on, the only claim is that no edge is taken that no path has taken.

use super::state_text::parse_state;
use bpfdiff_executor::{Claim, ClaimNode, Claims, Edge};
use bpfdiff_isa::{Code, Features, Insn, InsnKind, Slot};
use bpfdiff_model::required_features;
use bpfdiff_testcase::Case;
use std::{collections::HashSet, mem};

/// The features for which the verifier follows paths that no execution has.
const UNFOLLOWED_FEATURES: Features = Features::MAY_GOTO
    .union(Features::CALLBACKS)
    .union(Features::ITERATORS)
    .union(Features::JUMP_TABLES)
    .union(Features::TAIL_CALLS)
    .union(Features::GLOBAL_FUNCTIONS)
    .union(Features::UNPRIVILEGED_LOADS);

/// Returns true if the paths in the log of `case` correspond to its executions.
pub(super) fn can_follow_log(case: &Case) -> bool {
    !required_features(case).intersects(UNFOLLOWED_FEATURES)
}

/// Where one edge of a step leads.
#[derive(Clone, Default)]
enum Successor {
    #[default]
    Unexplored,
    /// The claims, and the index of the next step.
    Step(Vec<Claim>, usize),
    /// The claims, and the slot from which the path's ranges are unknown.
    Pruned(Vec<Claim>, Slot),
}

/// One instruction on one path.
struct PathStep {
    slot: Slot,
    call_depth: usize,
    successors: [Successor; 2],
    /// The verifier has split the state here, or the log does not show which visit has branched.
    is_ambiguous: bool,
}

#[derive(Default)]
struct LogParser<'a> {
    insns: &'a [Insn],
    steps: Vec<PathStep>,
    /// The indices of the steps from the entry to the last one. After an ambiguity, it has more.
    path: Vec<usize>,
    /// The step from which the path continues, or `None` if it has ended or is detached.
    previous: Option<usize>,
    has_path_ended: bool,
    call_depth: usize,
    /// The claims since the last instruction.
    pending_claims: Vec<Claim>,
    /// The slot of each instruction, with each slot that has followed it on some path.
    explored_edges: HashSet<(Slot, Slot)>,
}

/// Returns the claims in `log`, the level-2 log of accepting `code`. A log that cannot be followed has none.
pub fn parse_claims(log: &str, code: &Code) -> Claims {
    let mut parser = LogParser { insns: code.insns(), ..LogParser::default() };
    // Linux 7 first prints listings whose lines resemble those of the trace.
    let mut lines = log.lines().skip_while(|line| !line.starts_with("0: R1"));
    if lines.try_for_each(|line| parser.parse_line(line)).is_none() || parser.steps.is_empty() {
        return Claims::default();
    }
    parser.build_claims(code)
}

impl LogParser<'_> {
    /// Returns `None` if `line` contradicts the earlier lines.
    fn parse_line(&mut self, line: &str) -> Option<()> {
        let Some((head, rest)) = line.split_once(':') else { return Some(()) };
        let parse_slot = |text: &str| text.parse().ok().map(Slot);
        let slot = if let Some((from, to)) =
            head.strip_prefix("from ").and_then(|text| text.split_once(" to "))
        {
            let to = parse_slot(to)?;
            // A return from a callee has such a line too.
            if self.has_path_ended {
                self.resume_path(Some(parse_slot(from)?), to)?;
            }
            to
        } else if let Some(slot) = parse_slot(head) {
            // Linux 5.10 does not name the instruction at which it has branched.
            if self.has_path_ended {
                self.resume_path(None, slot)?;
            }
            slot
        } else {
            return Some(());
        };
        if rest == " safe" {
            self.link_previous(slot, |claims| Successor::Pruned(claims, slot))?;
            self.has_path_ended = true;
        } else if rest.starts_with(" (") {
            self.add_step(slot)?;
            self.pending_claims
                .extend(rest.split_once(';').into_iter().flat_map(|(_, state)| parse_state(state)));
        } else {
            self.pending_claims.extend(parse_state(rest));
        }
        Some(())
    }

    fn add_step(&mut self, slot: Slot) -> Option<()> {
        let index = self.steps.len();
        self.link_previous(slot, |claims| Successor::Step(claims, index))?;
        let call_depth = self.call_depth;
        self.steps.push(PathStep {
            slot,
            call_depth,
            successors: Default::default(),
            is_ambiguous: false,
        });
        self.path.push(index);
        self.previous = Some(index);
        match self.insns.get(slot.index())?.kind() {
            InsnKind::CallLocal => self.call_depth += 1,
            InsnKind::Exit if call_depth == 0 => self.has_path_ended = true,
            InsnKind::Exit => self.call_depth -= 1,
            _ => {}
        }
        Some(())
    }

    /// Sets the edge from the previous step to `slot`, from the pending claims.
    fn link_previous(
        &mut self,
        slot: Slot,
        create_successor: impl FnOnce(Vec<Claim>) -> Successor,
    ) -> Option<()> {
        let claims = mem::take(&mut self.pending_claims);
        let Some(index) = self.previous.take() else { return Some(()) };
        let step = &mut self.steps[index];
        let insn = &self.insns[step.slot.index()];
        let is_following = slot.0 == step.slot.0 + 1 + u32::from(insn.form.is_wide());
        let is_target =
            insn.kind().has_target() && step.slot.jump_target(insn.offset) == i64::from(slot.0);
        let is_taken = is_target || insn.kind() == InsnKind::Exit;
        if !is_following && !is_taken {
            return None;
        }
        step.is_ambiguous |=
            is_following && is_target && matches!(insn.kind(), InsnKind::Branch(..));
        step.successors[usize::from(is_taken)] = create_successor(claims);
        self.explored_edges.insert((step.slot, slot));
        Some(())
    }

    /// Continues at `to`, with the state that the verifier has saved at the instruction `from`.
    fn resume_path(&mut self, from: Option<Slot>, to: Slot) -> Option<()> {
        let has_branched = |step: &PathStep| {
            let insn = &self.insns[step.slot.index()];
            match insn.kind() {
                InsnKind::Branch(..) => {
                    step.slot.jump_target(insn.offset) == i64::from(to.0)
                        && from.is_none_or(|from| from == step.slot)
                        && (step.is_ambiguous
                            || matches!(step.successors[1], Successor::Unexplored))
                }
                _ => from == Some(step.slot),
            }
        };
        let positions: Vec<_> = (0..self.path.len())
            .filter(|&position| has_branched(&self.steps[self.path[position]]))
            .collect();
        let last_position = *positions.last()?;
        let last_index = self.path[last_position];
        let last_step = &self.steps[last_index];
        let is_unique = positions.len() == 1
            && !last_step.is_ambiguous
            && matches!(self.insns[last_step.slot.index()].kind(), InsnKind::Branch(..));
        self.call_depth = last_step.call_depth;
        if !is_unique {
            for position in positions {
                let step = &mut self.steps[self.path[position]];
                step.is_ambiguous = true;
                self.explored_edges.insert((step.slot, to));
            }
        }
        self.path.truncate(last_position + 1);
        self.previous = is_unique.then_some(last_index);
        self.pending_claims.clear();
        self.has_path_ended = false;
        Some(())
    }

    /// Returns a node for each step, followed by one for each slot, which stands for all pruned paths.
    fn build_claims(self, code: &Code) -> Claims {
        let step_count = self.steps.len();
        let is_explored = |slot: Slot, next| {
            self.explored_edges.contains(&(slot, next))
                || !matches!(self.insns[slot.index()].kind(), InsnKind::Branch(..))
        };
        let mut summary =
            Claims::from_invariants(code, |slot, next| is_explored(slot, next).then(Vec::new))
                .nodes;
        for node in &mut summary {
            node.is_pruned = true;
            for edge in &mut node.edges {
                if let Edge::Reachable { next, .. } = edge {
                    *next += step_count;
                }
            }
        }
        let create_node = |step: PathStep| {
            let is_branch = matches!(self.insns[step.slot.index()].kind(), InsnKind::Branch(..));
            let mut edges = step.successors.map(|successor| match successor {
                Successor::Unexplored if is_branch => Edge::Unreachable,
                Successor::Unexplored => Edge::Unknown,
                Successor::Step(claims, next) => Edge::Reachable { claims, next },
                Successor::Pruned(claims, slot) => {
                    Edge::Reachable { claims, next: step_count + slot.index() }
                }
            });
            if step.is_ambiguous {
                // The first state after a jump over other instructions is that of its fall-through.
                let keeps_fallthrough = is_branch && self.insns[step.slot.index()].offset != 0;
                let first_unknown = usize::from(keeps_fallthrough);
                edges[first_unknown..]
                    .clone_from_slice(&summary[step.slot.index()].edges[first_unknown..]);
            }
            ClaimNode { slot: step.slot, edges, is_pruned: false }
        };
        let mut nodes: Vec<_> = self.steps.into_iter().map(create_node).collect();
        nodes.append(&mut summary);
        Claims { nodes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_isa::{Dialect, assemble};

    /// Returns the claims of `log` for `source`, whose instructions are separated by semicolons.
    fn parse_log(source: &str, log: &str) -> Vec<ClaimNode> {
        parse_claims(log, &assemble(&source.replace(';', "\n"), Dialect::Linux).unwrap()).nodes
    }

    fn follow_edge<'a>(
        nodes: &'a [ClaimNode],
        node: &ClaimNode,
        is_taken: bool,
    ) -> (usize, &'a ClaimNode) {
        let Edge::Reachable { claims, next } = &node.edges[usize::from(is_taken)] else {
            panic!("{node:?}")
        };
        (claims.len(), &nodes[*next])
    }

    #[test]
    fn a_pruned_path_keeps_only_the_edges_that_some_path_has_taken() {
        let log = "0: R1=ctx()\n0: (25) if r2 > 7 goto +1 ; R2=scalar(umax=7)\n1: (b7) r0 = 0 ; R0=0\n\
            2: (15) if r3 == 1 goto +1\n3: (b7) r0 = 1\n4: (95) exit\n\nfrom 0 to 2: safe\n";
        let nodes = parse_log("jgt r2, 7, +1; mov r0, 0; jeq r3, 1, +1; mov r0, 1; exit", log);
        assert_eq!(follow_edge(&nodes, &nodes[0], false).0, 1);
        let (_, pruned) = follow_edge(&nodes, &nodes[0], true);
        assert_eq!(
            (pruned.slot, pruned.is_pruned, &pruned.edges[1]),
            (Slot(2), true, &Edge::Unreachable)
        );
        assert_eq!(follow_edge(&nodes, pruned, false).0, 0);
    }

    #[test]
    fn a_saved_state_is_attributed_to_no_iteration_of_a_loop() {
        let log = "0: R1=ctx()\n0: (15) if r2 == 1 goto +1\n1: (05) goto -2\n0: (15) if r2 == 1 goto +1\n1: safe\n\
            from 0 to 2: R2=1\n2: (95) exit\n";
        let nodes = parse_log("jeq r2, 1, +1; ja -2; exit", log);
        for iteration in [&nodes[0], &nodes[2]] {
            let (claim_count, next) = follow_edge(&nodes, iteration, true);
            assert_eq!((claim_count, next.is_pruned), (0, true));
        }
    }

    #[test]
    fn an_operation_that_splits_the_state_has_no_claims() {
        let log = "0: R1=ctx()\n0: (57) r2 &= 6 ; R2=6\n1: (95) exit\nfrom 0 to 0: R2=0\n0: (57) r2 &= 6 ; R2=0\n1: (95) exit\n";
        let nodes = parse_log("and r2, 6; exit", log);
        assert_eq!(follow_edge(&nodes, &nodes[0], false).0, 0);
    }

    #[test]
    fn a_log_of_another_program_has_no_claims() {
        assert_eq!(parse_log("mov r0, 1; exit", "0: R1=ctx()\n0: (b7) r0 = 1\n5: (95) exit\n"), []);
    }
}
