//! The generator's state, and the primitives that append nodes to the program.

use crate::{
    config,
    idioms::Idioms,
    input::Header,
    operands::Operands,
    pointer::{Frame, MemoryRegion, StoreTracker},
    profile::Profile,
    register_types::RegisterTypes,
    rng::Rng,
    scope::{Callee, PendingTrampoline, Scope, ScopeKind},
    target::Target,
};
use bpfdiff_ir::{Evaluator, FunctionId, Label, Node, Program};
use bpfdiff_isa::{Dialect, Features, Form, Insn, Reg, RegSet, Semantics};

/// A statement cannot be generated in the current state, for example because no register is free.
///
/// The nodes that were emitted before the failure leave the program valid, so generation continues
/// with the next statement.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unsatisfiable;

pub(crate) type EmitResult<T = ()> = Result<T, Unsatisfiable>;

/// What the operation of a statement selects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StatementKind {
    /// One instruction of this form. It can be adjacent to the previous statement's instruction.
    Instruction(Form),
    /// The compound statement with this index in the table of compound generators.
    Compound(u8),
}

/// The state of the program that is being generated.
pub(crate) struct Builder {
    pub(crate) program: Program,
    /// Executes each node as it is emitted, which provides the current register values.
    pub(crate) evaluator: Evaluator,
    pub(crate) profile: Profile,
    pub(crate) rng: Rng,
    pub(crate) operands: Operands,
    /// The fragments of the user's seed programs.
    pub(crate) seed_idioms: Idioms,
    /// The statement kinds of this program, each repeated according to its weight.
    pub(crate) weight_table: Vec<StatementKind>,
    /// Whether `weight_table` contains local calls.
    pub(crate) has_local_calls: bool,
    /// The number of statements started so far, which is also the number of the current statement.
    pub(crate) statement_count: u32,
    /// The instructions of all windows, except for the first of each. They count as statements
    /// toward the target's limit.
    pub(crate) window_insn_count: u32,
    /// The function to which nodes are appended.
    pub(crate) function: FunctionId,
    pub(crate) types: RegisterTypes,
    /// The registers that hold a result which has not affected any other compared state yet.
    /// Overwriting one would hide a wrong result.
    pub(crate) live: RegSet,
    /// The counters of the enclosing loops. Only the loop itself may write its counter.
    pub(crate) loop_counters: RegSet,
    /// The registers that queued instructions use. Setup code must not overwrite them.
    pub(crate) reserved: RegSet,
    /// The instructions whose operands are set up, and that will be emitted consecutively.
    pub(crate) queue: Vec<Node>,
    /// Whether a queued instruction has to follow its predecessor even if that is a taken jump.
    pub(crate) is_adjacency_forced: bool,
    /// The frame at each call depth up to the current one.
    pub(crate) frames: Vec<Frame>,
    pub(crate) stores: StoreTracker,
    /// The region that accesses use if possible, instead of a random one.
    pub(crate) preferred_region: Option<MemoryRegion>,
    /// Whether the program has a tail call of an empty entry.
    pub(crate) has_missed_tail_call: bool,
    /// Whether the program has a tail call or a legacy packet load, which can end a function early.
    pub(crate) has_early_exit: bool,
    /// The labels of the jump table's entries, until a statement has bound them.
    pub(crate) jump_targets: Vec<Label>,
    /// The open scopes, outermost first.
    pub(crate) scopes: Vec<Scope>,
    pub(crate) pending_trampolines: Vec<PendingTrampoline>,
    /// The number of the statement after which `pending_trampolines` are emitted.
    pub(crate) trampolines_due_after: u32,
    /// The completed functions that can be called again.
    pub(crate) callees: Vec<Callee>,
    /// The product of the iteration counts of the enclosing loops.
    pub(crate) nested_iterations: u32,
    /// An upper bound on the steps that the code so far executes on any path.
    pub(crate) max_steps: u64,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            program: Program::new(Dialect::Rfc9669),
            evaluator: Evaluator::default(),
            profile: Profile::new(&Header::default(), &Target::CONFORMANCE),
            rng: Rng::default(),
            operands: Operands::default(),
            seed_idioms: Idioms::default(),
            weight_table: Vec::new(),
            has_local_calls: false,
            statement_count: 0,
            window_insn_count: 0,
            function: FunctionId::ENTRY,
            types: RegisterTypes::default(),
            live: RegSet::NONE,
            loop_counters: RegSet::NONE,
            reserved: RegSet::NONE,
            queue: Vec::new(),
            is_adjacency_forced: false,
            frames: Vec::new(),
            stores: StoreTracker::default(),
            preferred_region: None,
            has_missed_tail_call: false,
            has_early_exit: false,
            jump_targets: Vec::new(),
            scopes: Vec::new(),
            pending_trampolines: Vec::new(),
            trampolines_due_after: 0,
            callees: Vec::new(),
            nested_iterations: 1,
            max_steps: 0,
        }
    }
}

impl Builder {
    /// Returns true if the program may use all of `features`.
    #[inline]
    pub(crate) fn supports(&self, features: Features) -> bool {
        self.profile.target.features.contains(features)
    }

    /// Fails unless the program may use all of `features`.
    pub(crate) fn require_features(&self, features: Features) -> EmitResult {
        self.supports(features).ok_or(Unsatisfiable)
    }

    /// Fails if the program is loaded without privileges.
    pub(crate) fn require_privileges(&self) -> EmitResult {
        (!self.profile.is_unprivileged).ok_or(Unsatisfiable)
    }

    /// Returns true if the dialect has all of `semantics`.
    #[inline]
    pub(crate) fn has_semantics(&self, semantics: Semantics) -> bool {
        self.profile.semantics.contains(semantics)
    }

    /// Appends `node` to the current function and evaluates it. Does not update `types` or `live`.
    /// An instruction whose safety check is omitted can fault, which repair fixes later.
    #[inline(always)]
    pub(crate) fn emit(&mut self, node: Node) {
        self.max_steps += u64::from(self.nested_iterations);
        self.evaluator.append_node(&mut self.program, self.function, node);
    }

    #[inline]
    pub(crate) fn emit_insn(&mut self, insn: Insn) {
        self.emit(Node::Insn(insn));
    }

    /// Emits `node`, and records the register that it writes, if any, as a live scalar.
    #[inline(always)]
    pub(crate) fn emit_with_result(&mut self, node: Node) {
        self.record_result(node.insn().and_then(|insn| insn.written_register()));
        self.emit(node);
    }

    /// Binds `label` to the current position.
    pub(crate) fn bind_label(&mut self, label: Label) {
        self.emit(Node::Label(label));
    }

    /// Queues `node`, whose operands are set up, and adds `used_registers` to `reserved`.
    #[inline]
    pub(crate) fn enqueue(&mut self, node: Node, used_registers: RegSet) {
        self.reserved |= used_registers;
        self.queue.push(node);
    }

    /// Emits the queued instructions, and releases all reserved registers.
    pub(crate) fn flush_queue(&mut self) {
        for index in 0..self.queue.len() {
            match self.queue[index] {
                Node::Insn(insn) if insn.kind().has_target() => self.emit_jump(insn),
                node => self.emit_with_result(node),
            }
        }
        self.queue.clear();
        self.is_adjacency_forced = false;
        self.reserved = RegSet::NONE;
    }

    /// Opens a scope that contains the next `statement_count` statements.
    pub(crate) fn open_scope(&mut self, kind: ScopeKind, statement_count: u32) {
        self.scopes.push(Scope {
            kind,
            last_statement: self.statement_count + statement_count,
            entry_types: self.types,
            entry_live: self.live,
        });
    }

    /// Returns the value of `reg` when execution first reaches the current position.
    #[inline]
    pub(crate) fn get_value(&self, reg: Reg) -> u64 {
        self.evaluator.machine.value(reg)
    }

    /// Returns true if the current position may execute again with different register values.
    #[inline]
    pub(crate) fn may_execute_repeatedly(&self) -> bool {
        self.nested_iterations > 1 || self.function != FunctionId::ENTRY
    }

    /// Decides whether to omit a safety check, which repair then has to add.
    #[inline]
    pub(crate) fn should_omit_check(&mut self) -> bool {
        let is_omitted =
            self.rng.next_bool_with(config::OMIT_CHECK) && self.profile.omittable_checks > 0;
        self.profile.omittable_checks -= u32::from(is_omitted);
        is_omitted
    }
}
