//! Generates counted loops. No statement writes a loop counter, so each loop terminates.

use super::compound::{CompoundGenerator, Family};
use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    register_types::RegisterTypes,
    scope::{Loop, ScopeKind},
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Cond, Features, Insn, Reg, RegSet, Width};

pub(super) const GENERATORS: &[CompoundGenerator] =
    &[CompoundGenerator::new(Family::Loop, 1, Features::LOOPS, Builder::generate_loop)];

/// Maximum nesting depth of loops in one function.
const MAX_LOOP_DEPTH: usize = 2;

impl Builder {
    /// Chooses the number of iterations of a loop. Fails if the enclosing loops have too many.
    pub(super) fn choose_iteration_count(&mut self) -> EmitResult<u32> {
        let count = self.rng.choose(&config::ITERATION_COUNTS);
        (self.nested_iterations * count <= config::MAX_NESTED_ITERATIONS).ok_or(Unsatisfiable)?;
        Ok(count)
    }

    /// Emits the head of a loop, whose body is the following statements.
    fn generate_loop(&mut self) -> EmitResult {
        let iteration_count = self.choose_iteration_count()?;
        if self.loop_counters.count() >= MAX_LOOP_DEPTH {
            return Err(Unsatisfiable);
        }
        let counter = self.choose_register(self.writable_registers())?;
        let count = iteration_count as i32;
        // The loop repeats while `cond` holds between the updated counter and `limit`.
        let (initial_value, increment, cond, limit) = self.rng.choose(&[
            (count, -1, Cond::Ne, 0),
            (count, -1, Cond::Gt, 0),
            (count, -1, Cond::Ge, 1),
            (count, -1, Cond::Set, -1),
            (0, -1, Cond::SGt, -count),
            (count - 1, -1, Cond::SGe, 0),
            (0, 1, Cond::Lt, count),
            (1, 1, Cond::Le, count),
            (-count, 1, Cond::SLt, 0),
            (1 - count, 1, Cond::SLe, 0),
        ]);
        let mut back_edge = Insn::branch_imm(cond, self.rng.choose(&Width::ALL), counter, limit);
        if !self.profile.target.features.has(back_edge.form) {
            back_edge = Insn::branch_imm(cond, Width::W64, counter, limit);
        }
        self.emit_constant(counter, initial_value as u64);
        self.loop_counters |= counter;
        // On later iterations, pointers may have changed and any scalar may be live.
        self.types.pointers &= Reg::FRAME;
        self.live = (self.types.scalars & RegSet::GENERAL) - self.loop_counters;

        let head = self.program.new_label();
        self.bind_label(head);
        self.nested_iterations *= iteration_count;
        let counter_update = Insn::alu_imm(AluOp::Add, Width::W64, counter, increment);
        let statement_count = self.rng.next_in_range(config::LOOP_STATEMENTS);
        let open_loop = Loop { head, iteration_count, counter_update, back_edge };
        self.open_scope(ScopeKind::Loop(open_loop), statement_count);
        Ok(())
    }

    /// Restores the scalars that the loop head expects according to `head_types`, and emits the
    /// back edge.
    pub(crate) fn close_loop(&mut self, open_loop: &Loop, head_types: &RegisterTypes) {
        self.initialize_scalars(head_types.scalars);
        // The next iteration overwrites these registers without folding them.
        self.fold_live_values(RegSet::GENERAL - head_types.scalars);
        self.emit_insn(open_loop.counter_update);
        let break_target = self.emit_loop_break();
        self.emit(Node::Jump(open_loop.back_edge, open_loop.head));
        if let Some(label) = break_target {
            self.bind_label(label);
        }
        self.nested_iterations /= open_loop.iteration_count;
        let counter = open_loop.counter_update.dst;
        self.loop_counters -= counter;
        self.live |= counter;
    }
}
