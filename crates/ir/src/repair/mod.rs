//! Applies the smallest IR edit that may resolve a verifier's
//! [`Diagnostic`](bpfdiff_isa::Diagnostic).

mod arithmetic;
mod edit;
mod memory;
mod registers;

pub use edit::Edit;

use crate::program::{Program, Site};
use bpfdiff_isa::{Problem, Reg};

/// A diagnostic whose slot has been mapped to an IR node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RepairRequest {
    /// The node that the verifier rejected.
    pub site: Site,
    /// The category of the rejection.
    pub problem: Problem,
    /// The offending register, if the verifier identified one.
    pub register: Option<Reg>,
}

/// Edits `program` to resolve `request`, and returns the edit that was applied.
///
/// If the edit for `request.problem` does not apply or is already present, the instruction is
/// replaced instead, so repeated calls make progress. `random_bits` selects new operations and
/// immediates; deriving it from the input keeps repair deterministic.
pub fn repair(program: &mut Program, request: RepairRequest, random_bits: u64) -> Edit {
    let RepairRequest { site, problem, register } = request;
    let specific_edit = match problem {
        Problem::UnsafeAccess => {
            memory::clamp_offset(program, site).or_else(|| memory::bound_index(program, site))
        }
        // Linux reports a pointer below its start as an unbounded one.
        Problem::UnboundedIndex => {
            memory::bound_index(program, site).or_else(|| memory::rebase_pointer(program, site))
        }
        Problem::Misaligned => {
            memory::align_offset(program, site).or_else(|| memory::bound_index(program, site))
        }
        Problem::UnwrittenStack => memory::narrow_load(program, site),
        Problem::UncheckedPacket => memory::restore_check(program, site, Edit::CheckPacket),
        Problem::NullPointer => memory::restore_check(program, site, Edit::CheckNull),
        Problem::UnwrittenRegister => {
            register.map(|reg| registers::initialize_register(program, site, reg, random_bits))
        }
        Problem::BadArgument => {
            register.and_then(|reg| registers::make_pointer_argument(program, site, reg))
        }
        Problem::ZeroDivisor => arithmetic::guard_divisor(program, site),
        Problem::BadShift => arithmetic::mask_shift_count(program, site),
        Problem::TooComplex | Problem::Other => None,
    };
    specific_edit.unwrap_or_else(|| registers::replace_insn(program, site, random_bits))
}
