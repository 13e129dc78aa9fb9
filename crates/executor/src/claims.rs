//! What a verifier claims about the values in a program that it accepts.

use bpfdiff_isa::{Code, InsnKind, Reg, Slot};
use serde::{Deserialize, Serialize};
use std::fmt;

/// A set of 64-bit values. A value is in it if it satisfies every field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// The minimum and the maximum, as signed integers.
    pub signed: (i64, i64),
    /// The minimum and the maximum, as unsigned integers.
    pub unsigned: (u64, u64),
    /// The minimum and the maximum of the low half, as signed integers.
    pub signed32: (i32, i32),
    /// The minimum and the maximum of the low half, as unsigned integers.
    pub unsigned32: (u32, u32),
    /// The value of each bit that is not in `unknown_bits`.
    pub known_value: u64,
    /// The bits that can have either value.
    pub unknown_bits: u64,
}

impl Bounds {
    /// Every value.
    pub const ANY: Self = Self {
        signed: (i64::MIN, i64::MAX),
        unsigned: (0, u64::MAX),
        signed32: (i32::MIN, i32::MAX),
        unsigned32: (0, u32::MAX),
        known_value: 0,
        unknown_bits: u64::MAX,
    };

    /// Returns the set that has only `value`.
    pub const fn from_constant(value: u64) -> Self {
        Self { known_value: value, unknown_bits: 0, ..Self::ANY }
    }

    /// Describes the first field that excludes `value`, if one does.
    pub fn find_exclusion(&self, value: u64) -> Option<String> {
        fn check<T: PartialOrd + fmt::Display>(
            name: &str,
            (min, max): (T, T),
            value: T,
        ) -> Option<String> {
            (value < min || value > max).then(|| format!("is in [{min}, {max}] as {name}"))
        }
        let Self { known_value, unknown_bits, .. } = *self;
        if (value ^ known_value) & !unknown_bits != 0 {
            return Some(match unknown_bits {
                0 => format!("is {known_value:#x}"),
                _ => format!("is {known_value:#x} outside the bits {unknown_bits:#x}"),
            });
        }
        check("u64", self.unsigned, value)
            .or_else(|| check("i64", self.signed, value as i64))
            .or_else(|| check("u32", self.unsigned32, value as u32))
            .or_else(|| check("i32", self.signed32, value as i32))
    }
}

/// Where a value is, in the frame of the function that is executing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Location {
    /// A register.
    Register(Reg),
    /// The 8 bytes at this negative offset from r10.
    Stack(i16),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Register(reg) => reg.fmt(f),
            Self::Stack(offset) => write!(f, "[r10{offset}]"),
        }
    }
}

/// The statement that a location holds a scalar within some bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The location.
    pub location: Location,
    /// The values that it can hold.
    pub bounds: Bounds,
}

/// What holds when execution leaves an instruction in one direction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edge {
    /// Nothing is claimed from here on. For the jump of a local call, nothing is claimed until it returns.
    #[default]
    Unknown,
    /// No execution takes this edge.
    Unreachable,
    /// Executions can take this edge.
    Reachable {
        /// The claims about the state after the instruction.
        claims: Vec<Claim>,
        /// The index of the next node.
        next: usize,
    },
}

/// One instruction, on one or more paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimNode {
    /// The slot of the instruction.
    pub slot: Slot,
    /// The edge to the following instruction, and then that of a jump, a call or a return.
    pub edges: [Edge; 2],
    /// Whether the node stands for paths that the verifier has pruned.
    pub is_pruned: bool,
}

/// A graph that the model's run is followed through, starting at the first node. A verifier that
/// enumerates paths gives a tree, and one that joins them has one node for each slot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// The nodes. Without any, nothing is claimed.
    pub nodes: Vec<ClaimNode>,
}

impl Claims {
    /// Builds one node for each slot of `code`, and claims nothing about callees. `get_claims` receives
    /// an instruction's slot, and the slot that is executed next. It returns what holds in between, or
    /// `None` if that is unreachable.
    pub fn from_invariants(
        code: &Code,
        mut get_claims: impl FnMut(Slot, Slot) -> Option<Vec<Claim>>,
    ) -> Self {
        let create_node =
            |index| ClaimNode { slot: Slot(index), edges: Default::default(), is_pruned: false };
        let mut nodes: Vec<_> = (0..code.insns().len() as u32).map(create_node).collect();
        for (slot, insn) in code.instructions() {
            let following = i64::from(slot.0) + 1 + i64::from(insn.form.is_wide());
            let target = slot.jump_target(insn.offset);
            let successors = match insn.kind() {
                InsnKind::Branch(..) => [Some(following), Some(target)],
                InsnKind::Jump | InsnKind::LongJump => [None, Some(target)],
                kind if kind.is_terminator() => [None, None],
                _ => [Some(following), None],
            };
            nodes[slot.index()].edges = successors.map(|successor| {
                let Some(next) = successor.and_then(|next| u32::try_from(next).ok()) else {
                    return Edge::Unknown;
                };
                match get_claims(slot, Slot(next)) {
                    Some(claims) => Edge::Reachable { claims, next: next as usize },
                    None => Edge::Unreachable,
                }
            });
        }
        Self { nodes }
    }
}
