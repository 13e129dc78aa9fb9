//! Assigns a weight to each statement kind, and dispatches a chosen kind to its generator.

use super::{
    calls,
    compound::{CompoundGenerator, Family},
    helpers, idioms, linux, loops, memory, recursion, related,
};
use crate::{
    builder::{Builder, EmitResult, StatementKind, Unsatisfiable},
    config,
    rng::Rng,
    statement::Statement,
};
use bpfdiff_isa::{Features, Form, Insn, InsnKind, RegSet, Semantics};
use std::{iter::repeat_n, mem, sync::LazyLock};

const MAX_DRAWS: usize = 12;

/// The families of a dense program. The verifier neither forks nor patches the program for them.
const DENSE_FAMILIES: [Family; 6] = [
    Family::Arithmetic,
    Family::Shift,
    Family::Conversion,
    Family::Load,
    Family::Store,
    Family::Atomic,
];

/// All compound generators. Their order determines the statement that an operation selects.
static COMPOUND_GENERATORS: LazyLock<Vec<CompoundGenerator>> = LazyLock::new(|| {
    [
        memory::GENERATORS,
        loops::GENERATORS,
        helpers::GENERATORS,
        calls::GENERATORS,
        &linux::GENERATORS.concat(),
        related::GENERATORS,
        idioms::GENERATORS,
        recursion::GENERATORS,
    ]
    .concat()
});

/// A statement kind with its unscaled weight.
struct WeightedStatement {
    kind: StatementKind,
    family: Family,
    weight: usize,
    required_features: Features,
}

/// All statement kinds: the single instruction forms, followed by the compound statements.
static STATEMENTS: LazyLock<Vec<WeightedStatement>> = LazyLock::new(|| {
    let mut statements = Vec::new();
    for form in Form::all() {
        let Some(family) = get_family(form.kind()) else { continue };
        statements.push(WeightedStatement {
            kind: StatementKind::Instruction(form),
            family,
            weight: if form == Insn::JUMP.form { config::UNCONDITIONAL_JUMP_WEIGHT } else { 1 },
            required_features: form.feature(),
        });
    }
    for (generator, index) in COMPOUND_GENERATORS.iter().zip(0..) {
        statements.push(WeightedStatement {
            kind: StatementKind::Compound(index),
            family: generator.family,
            weight: generator.weight,
            required_features: generator.required_features,
        });
    }
    statements
});

/// The number of leading elements of `STATEMENTS` that are single instructions.
pub(crate) static INSTRUCTION_OPERATION_COUNT: LazyLock<u16> =
    LazyLock::new(|| (STATEMENTS.len() - COMPOUND_GENERATORS.len()) as u16);

/// Returns the absolute operation that selects `kind`, if there is one.
pub(crate) fn find_absolute_operation(kind: StatementKind) -> Option<u16> {
    STATEMENTS.iter().position(|statement| statement.kind == kind).map(|index| index as u16)
}

/// Returns the family of `kind`, or `None` if only compound statements emit it.
fn get_family(kind: InsnKind) -> Option<Family> {
    let family = match kind {
        InsnKind::Alu(op, ..) if op.is_division() => Family::Division,
        InsnKind::Alu(op, ..) if op.is_shift() => Family::Shift,
        InsnKind::Alu(..) | InsnKind::Neg(_) | InsnKind::LoadImm => Family::Arithmetic,
        InsnKind::MovSx(..) | InsnKind::Swap(..) => Family::Conversion,
        InsnKind::Branch(..) | InsnKind::Jump | InsnKind::LongJump => Family::Jump,
        InsnKind::Load(_) | InsnKind::LoadSx(_) | InsnKind::LoadPacket(..) => Family::Load,
        InsnKind::Store(..) => Family::Store,
        InsnKind::Atomic(..) | InsnKind::LoadAcquire(_) | InsnKind::StoreRelease(_) => {
            Family::Atomic
        }
        _ => return None,
    };
    Some(family)
}

impl Builder {
    /// Draws a factor for each family from `seed`, and fills `weight_table` with the statement
    /// kinds that the target supports.
    pub(crate) fn build_weight_table(&mut self, seed: u32) {
        let mut rng = Rng::new(seed.into());
        let mut factors: [usize; Family::COUNT] =
            std::array::from_fn(|_| rng.choose(&config::SWARM_WEIGHTS).into());
        // Arithmetic is always enabled, so that the table is never empty.
        factors[Family::Arithmetic as usize] = factors[Family::Arithmetic as usize].max(1);

        if self.profile.is_dense {
            let all_factors = mem::replace(&mut factors, [0; Family::COUNT]);
            for family in DENSE_FAMILIES {
                factors[family as usize] = all_factors[family as usize];
            }
        }

        self.has_local_calls =
            self.supports(Features::LOCAL_CALLS) && factors[Family::Call as usize] > 0;
        let features = self.get_statement_features();
        self.weight_table.clear();
        for statement in STATEMENTS.iter() {
            if features.contains(statement.required_features) {
                let weight = statement.weight * factors[statement.family as usize];
                self.weight_table.extend(repeat_n(statement.kind, weight));
            }
        }
    }

    /// Returns the kind that `operation` selects. An absolute operation that the target does not
    /// support selects another kind.
    #[inline]
    pub(crate) fn get_statement_kind(&self, operation: u16) -> StatementKind {
        if operation < Statement::ABSOLUTE_OPERATIONS {
            let features = self.get_statement_features();
            let index = usize::from(operation);
            // The stride spreads a run of unsupported forms over all others.
            let mut candidates = (0..MAX_DRAWS)
                .map(|attempt| &STATEMENTS[(index + 59 * attempt) % STATEMENTS.len()]);
            if let Some(statement) =
                candidates.find(|statement| features.contains(statement.required_features))
            {
                return statement.kind;
            }
        }
        self.weight_table[(usize::from(operation) * self.weight_table.len()) >> u16::BITS]
    }

    /// Returns the absolute operation that selects the same kind as `operation` does in this program.
    pub(crate) fn to_absolute_operation(&self, operation: u16) -> u16 {
        find_absolute_operation(self.get_statement_kind(operation))
            .expect("every kind is in the table")
    }

    /// Returns the features for which statements can be generated.
    fn get_statement_features(&self) -> Features {
        let mut features = self.profile.target.features;
        // Under other semantics, a packet load needs a compound statement.
        if !self.has_semantics(Semantics::PLAIN_PACKET_LOADS) {
            features -= Features::PACKET_LOADS;
        }
        // The frames are sized for a program without calls.
        if !self.has_local_calls {
            features -= Features::LOCAL_CALLS;
        }
        features
    }

    /// Runs the compound generator with the given `index`.
    pub(crate) fn generate_compound(&mut self, index: u8) -> EmitResult {
        (COMPOUND_GENERATORS[usize::from(index)].generate)(self)
    }

    /// Sets up the operands of an instruction of `form`, and queues it.
    pub(crate) fn prepare_insn(&mut self, form: Form) -> EmitResult {
        match form.kind() {
            InsnKind::Alu(op, width, source) => self.prepare_alu(op, width, source),
            InsnKind::Neg(_) | InsnKind::Swap(..) => self.prepare_unary(form),
            InsnKind::MovSx(..) | InsnKind::LoadImm => self.prepare_move(form),
            InsnKind::Branch(cond, width, source) => self.prepare_branch(cond, width, source),
            InsnKind::Jump | InsnKind::LongJump => self.prepare_jump(form),
            InsnKind::Load(size) | InsnKind::LoadSx(size) | InsnKind::LoadAcquire(size) => {
                self.prepare_load(form, size)
            }
            InsnKind::Store(size, _) | InsnKind::StoreRelease(size) => {
                self.prepare_store(form, size)
            }
            InsnKind::Atomic(op, width) => self.prepare_atomic(op, width),
            InsnKind::LoadPacket(size, _) => self.prepare_packet_load(form, size),
            _ => Err(Unsatisfiable),
        }
    }

    /// Usually emits one random instruction that does not write the `preserved` registers, so that
    /// the next instruction has a random predecessor. Releases all reserved registers.
    pub(super) fn emit_adjacent_insn(&mut self, preserved: RegSet) {
        self.reserved = preserved;
        if let Some(form) =
            self.choose_weighted_form(|kind| !matches!(kind, InsnKind::LoadPacket(..)))
        {
            // The instruction is optional.
            let _ = self.prepare_insn(form);
        }
        self.flush_queue();
    }

    /// Draws from `weight_table` until it finds a form whose kind satisfies `predicate`, for a few
    /// attempts.
    pub(super) fn choose_weighted_form(
        &mut self,
        predicate: impl Fn(InsnKind) -> bool,
    ) -> Option<Form> {
        (0..MAX_DRAWS).find_map(|_| match self.rng.choose(&self.weight_table) {
            StatementKind::Instruction(form) if predicate(form.kind()) => Some(form),
            _ => None,
        })
    }

    /// Sometimes emits a random instruction on the current values, usually without any setup, so
    /// that it directly follows a call or an exit. It can overwrite one live value.
    pub(super) fn emit_following_insn(&mut self) {
        if !self.rng.next_bool_with(config::INSN_AFTER_CALL) {
            return;
        }
        let live = mem::take(&mut self.live);
        let boundary_probability = mem::take(&mut self.profile.boundary_operand_probability);
        self.emit_adjacent_insn(RegSet::NONE);
        self.profile.boundary_operand_probability = boundary_probability;
        self.live |= live & self.types.scalars;
    }

    /// Chooses uniformly among the supported forms whose kind satisfies `predicate`.
    pub(super) fn choose_form(&mut self, predicate: impl Fn(InsnKind) -> bool) -> EmitResult<Form> {
        let features = self.profile.target.features;
        let candidates =
            || Form::all().filter(|&form| features.has(form) && predicate(form.kind()));
        let index = self.rng.next_below(candidates().count() as u32);
        candidates().nth(index as usize).ok_or(Unsatisfiable)
    }
}
