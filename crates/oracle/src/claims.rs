//! Checks a verifier's claims against a run on the model.

use crate::Difference;
use bpfdiff_executor::{Claim, Claims, Edge, Location};
use bpfdiff_isa::{AluOp, Insn, InsnKind, Slot};
use bpfdiff_model::{Flow, Model, Observer, Step};
use bpfdiff_testcase::Case;
use serde::{Deserialize, Serialize};
use std::fmt;

const PRUNING_TOPIC: &str = "pruning";
const BRANCH_TOPIC: &str = "a conditional jump";

/// The first claim that a run contradicts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrongClaim {
    /// The instruction after which the claim is made.
    pub slot: Slot,
    /// The part of the verifier's reasoning that is most likely wrong, such as `mul` or `pruning`.
    pub topic: String,
    /// The claim, such as `r3 is in [0, 7] as u64`.
    pub claim: String,
    /// The model's value, or `None` if the claim is that the path is unreachable.
    pub value: Option<u64>,
}

impl WrongClaim {
    /// Returns true if the claim is about a pruned path. Any wrong range on another path can cause that.
    pub fn is_about_pruning(&self) -> bool {
        self.topic == PRUNING_TOPIC
    }

    /// Returns the phrase that the descriptions of all wrong claims on this topic contain.
    pub fn format_symptom(&self) -> String {
        format!("a wrong range after {}:", self.topic)
    }
}

impl fmt::Display for WrongClaim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { slot, claim, .. } = self;
        write!(
            f,
            "its verifier has {} it claims that {claim} at slot {slot}",
            self.format_symptom()
        )?;
        self.value.map_or(Ok(()), |value| write!(f, ", but the value is {value:#x}"))
    }
}

/// Follows one run through a graph of claims.
pub struct ClaimChecker<'a> {
    claims: &'a Claims,
    /// The node of the next step, or `None` once nothing more is claimed.
    node_index: Option<usize>,
    /// Steps at a greater call depth are in a callee about which nothing is claimed.
    max_depth: usize,
    /// The first claim that the run has contradicted.
    pub wrong_claim: Option<WrongClaim>,
}

impl<'a> ClaimChecker<'a> {
    /// Creates a checker for a run that has not started.
    pub fn new(claims: &'a Claims) -> Self {
        Self { claims, node_index: Some(0), max_depth: usize::MAX, wrong_claim: None }
    }

    /// Checks `step`, and returns the next node unless checking ends.
    fn check_step(&mut self, step: &Step<'_>) -> Option<usize> {
        let node = self.claims.nodes.get(self.node_index?).filter(|node| node.slot == step.slot)?;
        let flow = step.flow.ok()?;
        let is_taken = !matches!(flow, Flow::Next | Flow::LoadAddress);
        match (&node.edges[usize::from(is_taken)], &node.edges[0]) {
            (Edge::Unknown, Edge::Reachable { next, .. }) if flow == Flow::Call => {
                self.max_depth = step.machine.depth();
                Some(*next)
            }
            (Edge::Unknown, _) => None,
            (Edge::Unreachable, _) => {
                let claim = match step.insn.kind() {
                    InsnKind::Branch(..) if is_taken => "the jump is never taken",
                    InsnKind::Branch(..) => "the jump is always taken",
                    _ => "execution cannot continue",
                };
                let topic =
                    if node.is_pruned { PRUNING_TOPIC.into() } else { get_topic(step.insn) };
                self.wrong_claim =
                    Some(WrongClaim { slot: step.slot, topic, claim: claim.into(), value: None });
                None
            }
            (Edge::Reachable { claims, next }, _) => {
                // The model's step has the state before a frame is pushed or popped.
                if !matches!(flow, Flow::Call | Flow::Exit) {
                    self.wrong_claim = claims.iter().find_map(|claim| check_claim(claim, step));
                }
                self.wrong_claim.is_none().then_some(*next)
            }
        }
    }
}

impl Observer for ClaimChecker<'_> {
    fn on_step(&mut self, step: &Step<'_>) {
        if self.node_index.is_some() && step.machine.depth() <= self.max_depth {
            self.max_depth = usize::MAX;
            self.node_index = self.check_step(step);
        }
    }
}

/// Returns the first of `claims` that the run of `case` contradicts within `max_steps`.
pub(crate) fn find_wrong_claim(case: &Case, claims: &Claims, max_steps: u64) -> Option<Difference> {
    let mut checker = ClaimChecker::new(claims);
    let mut model = Model::default();
    model.set_step_limit(max_steps);
    model.run(case, &mut checker);
    checker.wrong_claim.map(Difference::WrongRange)
}

fn check_claim(claim: &Claim, step: &Step<'_>) -> Option<WrongClaim> {
    let (value, is_written) = match claim.location {
        Location::Register(reg) => (
            step.machine.is_defined(reg).then(|| step.machine.value(reg))?,
            step.insn.written_register() == Some(reg),
        ),
        Location::Stack(offset) => {
            (step.machine.read_frame_word(offset)?, step.insn.kind().writes_memory())
        }
    };
    let exclusion = claim.bounds.find_exclusion(value)?;
    // A jump also narrows the copies of its operands, which a verifier may show only at their next use.
    let topic = if is_written { get_topic(step.insn) } else { BRANCH_TOPIC.into() };
    Some(WrongClaim {
        slot: step.slot,
        topic,
        claim: format!("{} {exclusion}", claim.location),
        value: Some(value),
    })
}

/// Returns the name that all forms share whose ranges a verifier is likely to compute in one place.
fn get_topic(insn: &Insn) -> String {
    match insn.kind() {
        InsnKind::Branch(..) => BRANCH_TOPIC,
        InsnKind::Alu(AluOp::Mov, ..) | InsnKind::LoadImm => "a move",
        InsnKind::Alu(op, ..) => op.name(),
        InsnKind::Neg(_) => AluOp::Sub.name(),
        InsnKind::MovSx(..) | InsnKind::LoadSx(_) => "a sign extension",
        InsnKind::Swap(..) => "a byte swap",
        kind if kind.access_size().is_some() => "a memory access",
        _ => "a call or a jump",
    }
    .into()
}
