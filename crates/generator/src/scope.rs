//! The state of control-flow constructs that span several statements.

use crate::register_types::RegisterTypes;
use bpfdiff_ir::{FunctionId, Label, Site};
use bpfdiff_isa::{Insn, RegSet};

/// An open construct. Scopes nest, and each is closed after its last statement.
pub(crate) struct Scope {
    pub(crate) kind: ScopeKind,
    /// The number of the last statement inside the scope.
    pub(crate) last_statement: u32,
    /// The register types at the start of the scope.
    pub(crate) entry_types: RegisterTypes,
    /// The live registers at the start of the scope.
    pub(crate) entry_live: RegSet,
}

pub(crate) enum ScopeKind {
    /// The code between a conditional jump and this label, which is the jump's target.
    Branch(Label),
    Loop(Loop),
    Iterator(IteratorLoop),
    Call(Call),
}

/// A loop whose body is being generated.
pub(crate) struct Loop {
    pub(crate) head: Label,
    pub(crate) iteration_count: u32,
    /// The instruction that updates the loop counter.
    pub(crate) counter_update: Insn,
    /// The conditional jump to `head`.
    pub(crate) back_edge: Insn,
}

/// A loop over an open-coded iterator, whose body is being generated.
pub(crate) struct IteratorLoop {
    pub(crate) head: Label,
    pub(crate) end: Label,
    /// The offset of the iterator from r10.
    pub(crate) stack_offset: i32,
    pub(crate) iteration_count: u32,
}

/// A call whose callee is being generated.
pub(crate) struct Call {
    pub(crate) caller: FunctionId,
    pub(crate) caller_loop_counters: RegSet,
    pub(crate) callee: Callee,
    /// The value of `Builder::max_steps` at the call.
    pub(crate) max_steps_at_call: u64,
    /// The number of iterations if the callee is a callback of `bpf_loop`.
    pub(crate) callback_iterations: Option<u32>,
}

/// The signature of a generated function.
#[derive(Clone, Copy)]
pub(crate) struct Callee {
    pub(crate) entry: Label,
    /// The call depth for which the function was generated.
    pub(crate) depth: usize,
    /// The register types that the function expects at entry.
    pub(crate) parameters: RegisterTypes,
    /// The registers among r0 to r5 that hold a scalar on return.
    pub(crate) results: RegSet,
    /// An upper bound on the steps that one call executes.
    pub(crate) max_steps: u64,
}

/// A jump that targets `target` directly until its trampoline is emitted.
pub(crate) struct PendingTrampoline {
    pub(crate) site: Site,
    pub(crate) jump: Insn,
    pub(crate) target: Label,
}
