//! The top-level loop that turns an input into a program.

use crate::{
    builder::{Builder, StatementKind},
    config,
    input::{Header, Input},
    inputs::generate_word,
    operands::Operands,
    profile::{BudgetMode, Profile},
    scope::{Scope, ScopeKind},
    statement::Statement,
    target::Target,
};
use bpfdiff_ir::FunctionId;
use bpfdiff_isa::{RegSet, Semantics};
use bpfdiff_model::Fault;
use bpfdiff_testcase::{Case, Environment, Exposure};

impl Builder {
    /// Replaces `program` with the program for `input`, and returns its deliberate fault, if any.
    pub(crate) fn build_program(&mut self, input: &Input<'_>, target: &Target) -> Option<Fault> {
        self.begin_program(&input.header, target);
        let mut max_statements =
            self.profile.target.max_statements.unwrap_or(config::MAX_STATEMENTS);
        if self.profile.fault.is_some() && self.profile.pass_count == 1 {
            max_statements = max_statements.min(config::MAX_STATEMENTS_BEFORE_FAULT);
        }
        for pass in 0..self.profile.pass_count {
            for statement in input.statements() {
                if (self.statement_count + self.window_insn_count) as usize >= max_statements {
                    break;
                }
                self.generate_statement(&if pass == 0 {
                    statement
                } else {
                    statement.scramble(pass.into())
                });
            }
        }
        self.finish_program();
        self.profile.fault
    }

    /// Makes the choices that apply to the whole program.
    pub(crate) fn select_profile(&mut self, header: &Header, target: &Target) {
        self.profile = Profile::new(header, target);
        self.build_weight_table(header.weights_seed);
    }

    /// Resets all state, generates the program's inputs, and emits the prologue.
    pub(crate) fn begin_program(&mut self, header: &Header, target: &Target) {
        self.select_profile(header, target);

        self.program.clear();
        self.program.dialect = target.dialect;
        self.program.settings = self.profile.vm_config;
        self.program.saves_registers = target.exposure > Exposure::Result;
        self.program.reverse_layout = self.profile.reverses_functions;

        self.rng.reseed(header.memory_seed);
        self.generate_input_memory();
        self.program.environment.copy_from(&Environment::default());
        if target.dialect.has_context_argument() {
            self.program.environment.program_type = self.profile.program_type;
            self.program.environment.is_unprivileged = self.profile.is_unprivileged;
            self.generate_packet();
            self.generate_maps();
        }

        self.function = FunctionId::ENTRY;
        self.statement_count = 0;
        self.window_insn_count = 0;
        self.nested_iterations = 1;
        self.max_steps = 0;
        self.live = RegSet::NONE;
        self.loop_counters = RegSet::NONE;
        self.reserved = RegSet::NONE;
        self.has_missed_tail_call = false;
        self.has_early_exit = false;
        self.callees.clear();
        self.emit_prologue();
        self.enter_nested_calls(self.profile.body_depth);
    }

    /// Generates the initial register values, followed by the data that statements access.
    fn generate_input_memory(&mut self) {
        let data_sizes = match self.profile.target.exposure {
            Exposure::Result => config::HASHED_DATA_SIZES,
            Exposure::Memory | Exposure::Stack => config::DATA_SIZES,
        };
        let len = Case::REGISTER_AREA_BYTES + self.rng.next_in_range(data_sizes) as usize;
        let is_big_endian = self.has_semantics(Semantics::BIG_ENDIAN);
        let memory = &mut self.program.memory;
        memory.clear();
        while memory.len() < len {
            memory.extend(generate_word(&mut self.rng, is_big_endian));
        }
        memory.truncate(len);
    }

    fn generate_statement(&mut self, statement: &Statement) {
        self.statement_count += 1;
        self.rng.reseed(statement.seed.into());
        let kind = self.get_statement_kind(statement.operation);
        let is_adjacent = config::ADJACENT_INSN.includes_byte(statement.adjacency)
            && self.queue.len() < config::MAX_ADJACENT_INSNS;
        if !is_adjacent || matches!(kind, StatementKind::Compound(_)) {
            self.flush_queue();
            self.close_finished_scopes();
            if self.trampolines_due_after < self.statement_count {
                self.emit_pending_trampolines();
            }
        }
        self.is_adjacency_forced |= statement.adjacency == u8::MAX && !self.queue.is_empty();
        self.operands = Operands::new(statement);
        // An unsatisfiable statement is skipped.
        let _ = match kind {
            StatementKind::Instruction(form) => self.prepare_insn(form),
            StatementKind::Compound(index) => self.generate_compound(index),
        };
        self.operands = Operands::default();
    }

    /// Closes all open constructs, emits the epilogue or the deliberate fault, and sets the budget.
    fn finish_program(&mut self) {
        self.rng.reseed(self.profile.epilogue_seed);
        self.flush_queue();
        while !self.scopes.is_empty() {
            self.close_scope();
        }
        self.emit_pending_trampolines();
        match self.profile.fault {
            Some(fault) => self.emit_faulting_epilogue(fault),
            None => self.emit_epilogue(),
        }
        if self.program.settings.budget.is_none() {
            self.program.settings.budget = match self.profile.budget_mode {
                BudgetMode::Unlimited => None,
                BudgetMode::Large => Some(config::LARGE_BUDGET),
                BudgetMode::Tight => Some(self.evaluator.steps() + u64::from(self.rng.next_bool())),
            };
        }
    }

    #[inline]
    fn close_finished_scopes(&mut self) {
        while self.scopes.last().is_some_and(|scope| scope.last_statement < self.statement_count) {
            self.close_scope();
        }
    }

    /// Closes the innermost scope. `queue` must be empty.
    pub(crate) fn close_scope(&mut self) {
        let Some(Scope { kind, entry_types, entry_live, .. }) = self.scopes.pop() else {
            return;
        };
        match kind {
            ScopeKind::Branch(target) => self.close_branch(target, &entry_types, entry_live),
            ScopeKind::Loop(open_loop) => self.close_loop(&open_loop, &entry_types),
            ScopeKind::Iterator(iterator) => self.close_iterator(&iterator, &entry_types),
            ScopeKind::Call(call) => self.close_call(call, &entry_types, entry_live),
        }
    }
}
