//! Generates global functions, and callbacks of `bpf_loop`.

use super::{CompoundGenerator, Family};
use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    pointer::{ENTRY_ARGUMENT_OFFSET, Pointer},
};
use bpfdiff_ir::{Label, Node};
use bpfdiff_isa::{AluOp, Features, Insn, Object, Reg, RegSet, Size, Width};
use bpfdiff_model::LinuxHelper;
use bpfdiff_testcase::GlobalFunction;

pub(super) const GENERATORS: &[CompoundGenerator] = &[
    CompoundGenerator::new(
        Family::Call,
        2,
        Features::LOCAL_CALLS.union(Features::GLOBAL_FUNCTIONS),
        Builder::generate_global_call,
    ),
    CompoundGenerator::new(
        Family::Call,
        2 * config::COSTLY_WEIGHT,
        Features::LOCAL_CALLS.union(Features::CALLBACKS),
        Builder::generate_callback_loop,
    ),
];

impl Builder {
    /// Chooses the signature of the function at `entry`, and sets up its scalar arguments.
    /// `context_register` holds the context.
    pub(crate) fn declare_global_function(&mut self, entry: Label, context_register: Option<Reg>) {
        let min_count = context_register.map_or(0, Reg::index) as u32;
        let argument_count = self.rng.next_in_range(min_count..=5);
        let arguments: RegSet = RegSet::ARGUMENTS.take(argument_count as usize).collect();
        let context: RegSet = context_register.into_iter().collect();
        self.reserved |= context;
        self.fold_live_values(RegSet::ARGUMENTS - arguments);
        self.reserved |= RegSet::ARGUMENTS;
        self.initialize_scalars(arguments - context);
        self.types.invalidate(RegSet::ARGUMENTS - arguments);
        self.program.environment.global_functions.push(GlobalFunction {
            entry: entry.index(),
            argument_count: argument_count as u8,
            context_index: context_register.map(|reg| reg.index() as u8 - 1),
        });
    }

    /// Emits a call of `bpf_loop`, whose callback is the following statements. Its argument points
    /// to the word in which the caller has saved the context.
    fn generate_callback_loop(&mut self) -> EmitResult {
        let iteration_count = self.choose_iteration_count()?;
        self.require_free_frame()?;
        self.frames[self.depth()].has_entry_argument.ok_or(Unsatisfiable)?;
        self.invalidate_pointers_at_call();
        self.begin_helper_call()?;
        // The verifier inlines the loop only if it knows that the flags are zero.
        self.set_operand_value(Reg::R4, 0);
        self.reserved |= Reg::R4;
        self.pass_constant(Reg::R1, iteration_count.into());
        self.pass_stack_pointer(Reg::R3, ENTRY_ARGUMENT_OFFSET)?;
        self.reserved |= Reg::R2;
        self.live -= self.reserved - Reg::R2;
        self.fold_live_values(RegSet::CALLER_SAVED);
        let entry = self.program.new_label();
        self.emit(Node::CodeAddress(Reg::R2, entry, 0));
        self.emit_insn(LinuxHelper::LOOP.to_call_insn());

        self.reserved = RegSet::NONE;
        self.record_call_results(Reg::R1.into());
        self.record_pointer(
            Reg::R2,
            Pointer { region: self.current_frame(), offset: ENTRY_ARGUMENT_OFFSET },
        );
        let statement_count = self.rng.next_in_range(config::ITERATED_STATEMENTS);
        self.open_function(entry, statement_count, Some(iteration_count));
        self.emit_insn(Insn::load(Size::DW, Reg::R3, Reg::R2, 0));
        self.record_pointer(Reg::R3, Pointer::CONTEXT);
        self.emit_function_prologue(Some(Reg::R3));
        Ok(())
    }

    /// Saves r0, in which a callback has accumulated its state, and replaces it with 0 or 1.
    pub(crate) fn emit_callback_result(&mut self) {
        self.emit_insn(Insn::load_object(Object::ValueByIndex, Reg::R1, 0, 0));
        self.add_r0_to_memory();
        let mask = self.rng.next_bool_with(config::CALLBACK_BREAK).into();
        self.emit_insn(Insn::alu_imm(AluOp::And, Width::W64, Reg::R0, mask));
    }
}
