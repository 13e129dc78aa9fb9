//! A runtime-independent description of why a verifier rejected a program.

use crate::{insn::Slot, named_enum, register::Reg};

named_enum! {
    /// The category of a rejection. It determines the edit that repair applies.
    Problem {
        /// A memory access may be out of bounds.
        UnsafeAccess = "unsafe-access",
        /// An unbounded scalar is added to a pointer.
        UnboundedIndex = "unbounded-index",
        /// A packet access is not guarded by a bounds check.
        UncheckedPacket = "unchecked-packet",
        /// A pointer that may be null is dereferenced.
        NullPointer = "null-pointer",
        /// The address of an access is not a multiple of its size.
        Misaligned = "misaligned",
        /// An uninitialized register is read.
        UnwrittenRegister = "unwritten-register",
        /// A stack load is wider than the last store to the same location.
        UnwrittenStack = "unwritten-stack",
        /// A helper argument is not the required pointer to memory.
        BadArgument = "bad-argument",
        /// The program exceeds the verifier's complexity limit.
        TooComplex = "too-complex",
        /// A divisor may be zero.
        ZeroDivisor = "zero-divisor",
        /// A shift count is not less than the operand width.
        BadShift = "bad-shift",
        /// Any other rejection.
        Other = "other",
    }
}

/// A verifier's rejection of a program, parsed from its message.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Diagnostic {
    /// The category of the rejection.
    pub problem: Problem,
    /// The rejected instruction, if the message identifies one.
    pub slot: Option<Slot>,
    /// The offending register, if the message identifies one.
    pub register: Option<Reg>,
    /// The verifier's original message.
    pub message: String,
}

impl Diagnostic {
    /// Creates an unclassified diagnostic for `message`, with no slot and no register.
    pub fn plain(message: String) -> Self {
        Self { problem: Problem::Other, slot: None, register: None, message }
    }
}
