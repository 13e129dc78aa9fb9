//! The test helpers that adapters register with a runtime, and records of their calls.

/// A registered helper. The discriminant is the helper number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[repr(u32)]
pub enum Helper {
    /// Returns its first argument, as in bpf_conformance.
    Identity = 5,
    /// Returns a hash of all five arguments.
    Mix = 0x1001,
    /// Returns 0 in the model. An adapter's implementation returns the misalignment of the host
    /// stack in bytes.
    StackAlignment = 0x1002,
    /// Terminates the program with an error. Only the SBPF dialects have it.
    Fail = 0x1003,
}

impl Helper {
    /// All registered helpers.
    pub const ALL: [Self; 4] = [Self::Identity, Self::Mix, Self::StackAlignment, Self::Fail];

    /// Returns the helper number.
    pub const fn id(self) -> u32 {
        self as u32
    }

    /// Returns the helper whose number is `id`, if there is one.
    pub fn from_id(id: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|helper| u64::from(helper.id()) == id)
    }

    /// Returns the number of argument registers that the helper reads, starting with r1.
    pub const fn arity(self) -> usize {
        match self {
            Self::Identity | Self::Fail => 1,
            Self::Mix => 5,
            Self::StackAlignment => 0,
        }
    }
}

/// A call of a registered helper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct HelperCall {
    /// The called helper.
    pub helper: Helper,
    /// The values of r1 to r5. Elements beyond the helper's arity are zero.
    pub arguments: [u64; 5],
}

impl HelperCall {
    /// Creates a call of `helper`, and zeroes the `arguments` beyond its arity.
    pub fn new(helper: Helper, mut arguments: [u64; 5]) -> Self {
        arguments[helper.arity()..].fill(0);
        Self { helper, arguments }
    }

    /// Returns the value that a correct implementation of the helper returns.
    pub fn result(&self) -> u64 {
        match self.helper {
            Helper::Identity => self.arguments[0],
            // Each round is a bijection, so a change in any one argument changes the result.
            Helper::Mix => self.arguments.iter().fold(0, |hash, argument| {
                (hash ^ argument).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
            }),
            Helper::StackAlignment | Helper::Fail => 0,
        }
    }
}
