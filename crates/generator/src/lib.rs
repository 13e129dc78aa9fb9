//! Decodes arbitrary bytes into a valid program.
//!
//! An [`Input`] consists of a header and a sequence of [`Statement`]s. The header determines the
//! weights of the statement kinds, the input memory and the VM configuration. A statement usually
//! generates one instruction and the setup of its operands:
//!
//! ```text
//! xor %r7, %r3              r3 holds a live result, so fold it into r7
//! lddw %r3, 0x1ffffffff     set the operands to boundary values
//! mov %r5, 33
//! arsh32 %r3, %r5           the instruction that the statement selects
//! ```
//!
//! The generator executes each instruction on the model as it emits it, so it knows the value of
//! every register. It omits some safety checks on purpose; repair adds those that a verifier
//! requires.
//!
//! ```
//! use bpfdiff_generator::{Generator, Input, Target};
//! use bpfdiff_ir::{Lowered, Program};
//! use bpfdiff_isa::Dialect;
//! use bpfdiff_model::{ExecutionResult, Model};
//!
//! let mut program = Program::new(Dialect::Rfc9669);
//! Generator::default().generate_into(&Input::new(&[7; 64]), &Target::CONFORMANCE, &mut program);
//! let mut lowered = Lowered::default();
//! lowered.lower(&program)?;
//! assert!(matches!(Model::default().run(&lowered.case, &mut ()), ExecutionResult::Returned(_)));
//! # Ok::<(), bpfdiff_ir::JumpTooFar>(())
//! ```

mod addressing;
mod builder;
mod bytecode_mutator;
mod config;
mod driver;
mod epilogue;
mod generators;
mod idioms;
mod input;
mod input_search;
mod inputs;
mod linux_profile;
mod operands;
mod pointer;
mod policy;
mod profile;
mod prologue;
mod register_types;
mod registers;
mod rng;
mod scope;
mod seed_mutator;
mod statement;
mod target;
mod values;
mod verifier;
mod window;

pub use bytecode_mutator::BytecodeMutator;
pub use config::MAX_ADJACENT_INSNS;
pub use idioms::Idioms;
pub use input::{HEADER_BYTES, Header, Input};
pub use input_search::InputSearch;
pub use inputs::mutate_inputs;
pub use seed_mutator::mutate_seed_program;
pub use statement::{Literal, STATEMENT_BYTES, Statement};
pub use target::Target;

use bpfdiff_ir::Program;
use bpfdiff_model::Fault;
use builder::Builder;

/// Generates programs. It reuses its buffers, so generating many programs allocates rarely.
#[derive(Default)]
pub struct Generator {
    builder: Builder,
    last_kind: ProgramKind,
}

/// The purpose of a generated program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProgramKind {
    /// A program for every runtime.
    #[default]
    Ordinary,
    /// One of those that [`Target::allows_dense_programs`] permits.
    Dense,
    /// One of those that [`Target::verifier_percent`] counts.
    ForVerifier,
}

impl Generator {
    /// Replaces `program` with the program that `input` encodes for `target`, reusing its buffers.
    ///
    /// Returns the fault in which the program is intended to end, if any.
    pub fn generate_into(
        &mut self,
        input: &Input<'_>,
        target: &Target,
        program: &mut Program,
    ) -> Option<Fault> {
        if input.header.selects_verifier_program(target) {
            self.last_kind = ProgramKind::ForVerifier;
            verifier::build_program(input, target, program);
            return None;
        }
        std::mem::swap(&mut self.builder.program, program);
        let fault = self.builder.build_program(input, target);
        std::mem::swap(&mut self.builder.program, program);
        self.last_kind =
            if self.builder.profile.is_dense { ProgramKind::Dense } else { ProgramKind::Ordinary };
        fault
    }

    /// Returns the kind of the last program.
    pub fn last_kind(&self) -> ProgramKind {
        self.last_kind
    }

    /// Returns the statements of `input`, each with the absolute operation that selects the same
    /// kind for `target`. Such a statement keeps its meaning in another input.
    pub fn resolve_statements(&mut self, input: &Input<'_>, target: &Target) -> Vec<Statement> {
        self.builder.select_profile(&input.header, target);
        let resolve = |statement: Statement| Statement {
            operation: self.builder.to_absolute_operation(statement.operation),
            ..statement
        };
        input.statements().map(resolve).collect()
    }

    /// Sets the fragments that half of the idioms are taken from, instead of the built-in ones.
    pub fn set_seed_idioms(&mut self, idioms: Idioms) {
        self.builder.seed_idioms = idioms;
    }

    /// Sets whether operands are biased toward boundary values, which is the default. If `enabled`
    /// is false, they are uniformly random; the benchmark uses that to measure the bias's effect.
    pub fn set_boundary_values(&mut self, enabled: bool) {
        self.builder.rng.uniform_operands = !enabled;
    }
}
