//! Per-dialect rules that affect which programs are generated, but not what a program computes.

use crate::{config, rng::Probability};
use bpfdiff_isa::Dialect;

/// The rules of a dialect's verifier, and the generator's tuning for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DialectPolicy {
    /// The probability that a program for a target with value analysis may omit safety checks.
    /// `None` means always.
    pub(crate) omit_checks_probability: Option<Probability>,
    /// Stack bytes for each function if the program has calls, where the verifier limits the sum
    /// over a call chain.
    pub(crate) frame_bytes_with_calls: Option<usize>,
    /// Whether value analysis rejects a division by a register that may be zero.
    pub(crate) requires_nonzero_divisor: bool,
    /// Whether the verifier rejects a misaligned stack access.
    pub(crate) requires_aligned_stack: bool,
    /// Whether the verifier accepts a loop whose counter is in the input memory.
    pub(crate) allows_counter_in_memory: bool,
    /// Whether the verifier removes branches whose outcome it can prove, so that they never reach
    /// the JIT.
    pub(crate) removes_constant_branches: bool,
    /// Whether a program has far jumps even if the target sets `max_statements`.
    pub(crate) allows_far_jumps_in_short_programs: bool,
}

const DEFAULT: DialectPolicy = DialectPolicy {
    omit_checks_probability: None,
    frame_bytes_with_calls: None,
    requires_nonzero_divisor: true,
    requires_aligned_stack: false,
    allows_counter_in_memory: true,
    removes_constant_branches: false,
    allows_far_jumps_in_short_programs: false,
};

const LINUX: DialectPolicy = DialectPolicy {
    omit_checks_probability: Some(config::OMIT_CHECKS_ON_LINUX),
    frame_bytes_with_calls: Some(config::LINUX_FRAME_BYTES),
    requires_nonzero_divisor: false,
    requires_aligned_stack: true,
    allows_counter_in_memory: false,
    removes_constant_branches: true,
    allows_far_jumps_in_short_programs: true,
};

impl DialectPolicy {
    pub(crate) const fn for_dialect(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Linux | Dialect::LinuxBigEndian => LINUX,
            _ => DEFAULT,
        }
    }
}
