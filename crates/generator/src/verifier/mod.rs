//! Generates short programs that exercise a verifier's reasoning about unknown but bounded values.

mod block;
mod control_flow;
mod copies;
mod embedding;
mod joins;
mod statements;
pub(crate) mod values;

use crate::{input::Input, rng::Rng, statement::Statement, target::Target};
use block::{ConcreteState, INPUT, Item, STACK_BYTES};
use bpfdiff_ir::{FunctionId, Label, Node, Program};
use bpfdiff_isa::{AluOp, Features, Insn, Object, Reg, Size, Width};
use bpfdiff_testcase::{Environment, VmConfig};
use std::mem;

/// The registers whose values the statements compute.
const SCALARS: [Reg; 3] = [Reg::R6, Reg::R7, Reg::R8];
/// Holds a constant operand.
const TEMPORARY: Reg = Reg::R2;
/// Holds a pointer into the input.
const POINTER: Reg = Reg::R3;
/// Holds a copy that is modified, so that the original keeps its range for later statements.
const PROBE: Reg = Reg::R5;

/// What most statements of a program test.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Theme {
    /// Many operations on copies of the same few ranges.
    Operations,
    /// Comparisons of ranges with each other and with their ends.
    Comparisons,
    /// Comparisons, and what they imply for copies in registers and on the stack.
    Links,
    /// Paths that join.
    Joins,
    /// A few statements of any kind, each of which builds on the earlier ones.
    Mixed,
}

impl Theme {
    /// Each theme, as often as it is chosen, with the number of its statements.
    const CHOICES: [(Self, usize); 12] = [
        (Self::Comparisons, 10),
        (Self::Operations, 32),
        (Self::Mixed, 3),
        (Self::Mixed, 8),
        (Self::Operations, 32),
        (Self::Operations, 32),
        (Self::Operations, 32),
        (Self::Links, 8),
        (Self::Links, 8),
        (Self::Joins, 3),
        (Self::Joins, 3),
        (Self::Joins, 3),
    ];

    const CHOICES_WITHOUT_CLAIMS: [(Self, usize); 6] = [
        (Self::Operations, 1),
        (Self::Operations, 1),
        (Self::Operations, 1),
        (Self::Mixed, 1),
        (Self::Mixed, 3),
        (Self::Mixed, 8),
    ];
}

struct ProgramBuilder<'a> {
    program: &'a mut Program,
    target: &'a Target,
    rng: Rng,
    function: FunctionId,
    /// The items that have been evaluated, but not emitted.
    block: Vec<Item>,
    state: ConcreteState,
    /// The target of all guards, once there is one.
    early_exit: Option<Label>,
    /// The value around which most of the program's ranges lie.
    boundary: u64,
    /// For each register, the ends of the range to which it was last bounded.
    range_ends: [[u64; 2]; Reg::TABLE_SIZE],
    /// The offset and the size of the last store to the stack.
    last_spill: (i32, Size),
    /// The registers that the last statement has computed.
    focus: Vec<Reg>,
    has_join: bool,
}

/// Replaces `program` with the program for a verifier that `input` encodes.
pub(crate) fn build_program(input: &Input<'_>, target: &Target, program: &mut Program) {
    let mut rng = Rng::new(input.header.memory_seed);
    // Without claims, a program tests only one value, at its end.
    let (theme, statement_count) = if target.reports_claims {
        rng.choose(&Theme::CHOICES)
    } else {
        rng.choose(&Theme::CHOICES_WITHOUT_CLAIMS)
    };
    let mut builder = ProgramBuilder {
        program,
        target,
        boundary: values::choose_boundary(&mut rng),
        rng,
        function: FunctionId::ENTRY,
        block: Vec::new(),
        state: ConcreteState::new(target.dialect.semantics()),
        early_exit: None,
        range_ends: Default::default(),
        last_spill: (-8, Size::DW),
        focus: SCALARS.into(),
        has_join: false,
    };
    builder.emit_prologue(theme);
    let final_seed = builder.rng.next_u64();
    for statement in input.statements().take(statement_count) {
        builder.generate_statement(theme, &statement);
    }
    builder.rng.reseed(final_seed);
    builder.emit_ending();
}

impl ProgramBuilder<'_> {
    fn emit(&mut self, node: Node) {
        self.program.push(self.function, node);
    }

    fn emit_items(&mut self, items: &[Item]) {
        for &item in items {
            match item {
                Item::Insn(insn) => self.emit(Node::Insn(insn)),
                Item::Constant(reg, value) => self.emit(Node::Constant(reg, value)),
                Item::Guard { jump, is_taken } => self.emit_guard(jump, is_taken),
            }
        }
    }

    fn emit_guard(&mut self, jump: Insn, is_taken: bool) {
        let early_exit = *self.early_exit.get_or_insert_with(|| self.program.new_label());
        if !is_taken {
            return self.emit(Node::Jump(jump, early_exit));
        }
        let next = self.program.new_label();
        self.emit(Node::Jump(jump, next));
        self.emit(Node::Jump(Insn::JUMP, early_exit));
        self.emit(Node::Label(next));
    }

    fn flush_block(&mut self) {
        let block = mem::take(&mut self.block);
        self.emit_items(&block);
    }

    /// Resets the program, and initializes the stack and the scalars.
    fn emit_prologue(&mut self, theme: Theme) {
        let dialect = self.target.dialect;
        self.program.clear();
        self.program.dialect = dialect;
        self.program.settings = VmConfig::for_dialect(dialect);
        self.program.saves_registers = false;
        self.program.reverse_layout = false;
        self.program.environment = Environment::for_dialect(dialect);
        self.emit(Node::Insn(if dialect.has_context_argument() {
            Insn::load_object(Object::ValueByIndex, INPUT, 0, 0)
        } else {
            Insn::alu_reg(AluOp::Mov, Width::W64, INPUT, Reg::R1)
        }));
        // A workaround can insert an instruction that reads r0.
        self.emit(Node::Constant(Reg::R0, 0));
        for offset in (-(STACK_BYTES as i32)..0).step_by(8) {
            self.push(Item::Insn(Insn::store_imm(Size::DW, Reg::FRAME, offset, 0)));
        }
        self.flush_block();
        self.emit(Node::BodyStart);
        for (index, reg) in SCALARS.into_iter().enumerate() {
            match (theme, index) {
                (Theme::Joins | Theme::Links, _) => self.push(Item::Constant(reg, 0)),
                (Theme::Mixed, 2) => self.load_input(reg),
                _ => self.generate_bounded_input(reg),
            }
        }
    }

    fn generate_statement(&mut self, theme: Theme, statement: &Statement) {
        self.rng.reseed(statement.seed.into());
        let reg = SCALARS[usize::from(statement.dst) % SCALARS.len()];
        let kind = statement.operation % 32;
        self.focus = vec![reg];
        match theme {
            Theme::Operations if kind == 31 => self.generate_bounded_input(reg),
            Theme::Operations if kind == 30 => self.generate_comparison(reg),
            Theme::Operations if !self.target.reports_claims => self.generate_operation(reg),
            Theme::Operations if kind >= 27 => self.generate_constant_operation(),
            Theme::Operations => {
                self.push(Item::Insn(Insn::alu_reg(AluOp::Mov, Width::W64, PROBE, reg)));
                self.range_ends[PROBE.index()] = self.range_ends[reg.index()];
                self.generate_operation(PROBE);
            }
            Theme::Comparisons if kind >= 20 => self.generate_bounded_input(reg),
            Theme::Comparisons => self.generate_comparison(reg),
            Theme::Links => {
                self.generate_bounded_input(reg);
                match kind {
                    0..18 => self.generate_copy_and_branch(reg),
                    18..29 => self.generate_spill_and_fill(reg),
                    _ => self.generate_comparison(reg),
                }
            }
            Theme::Joins => self.generate_join(reg),
            Theme::Mixed => self.generate_mixed_statement(reg, kind),
        }
    }

    /// Generates the statement on `reg` that `kind`, which is below 32, selects.
    fn generate_mixed_statement(&mut self, reg: Reg, kind: u16) {
        let supports = |feature| self.target.features.contains(feature);
        match kind {
            0..11 => self.generate_operation(reg),
            11..14 => self.generate_bounded_input(reg),
            14..18 => self.generate_copy_and_branch(reg),
            18..21 => self.generate_spill_and_fill(reg),
            21..24 => self.generate_join(reg),
            24 if supports(Features::LOOPS) && self.rng.next_bool() => self.generate_loop(reg),
            25 if supports(Features::LOCAL_CALLS) && self.rng.next_bool() => {
                let dst = self.choose_other_scalar(reg);
                self.generate_call(reg, dst);
                self.generate_comparison(reg);
            }
            _ => self.generate_comparison(reg),
        }
    }

    /// Sometimes emits something that the verifier has to reject. Then emits an epilogue that uses every scalar, and the early exit.
    fn emit_ending(&mut self) {
        let features = self.target.features;
        match self.rng.next_below(32) {
            0..14 if !self.target.reports_claims => self.embed_access(),
            14..27 if !self.target.reports_claims => self.embed_violation(),
            27 => self.embed_violation(),
            28 => self.embed_access(),
            29 if features.contains(Features::LOOPS) => self.generate_pointer_walk(false),
            30 if features.contains(Features::LOCAL_CALLS) => self.generate_pointer_walk(true),
            31 => self.generate_pointer_join(SCALARS[0]),
            _ => {}
        }
        self.flush_block();
        self.emit(Node::BodyEnd);
        self.emit(Node::Constant(Reg::R0, 1));
        for reg in SCALARS {
            self.emit(Node::Insn(Insn::alu_reg(AluOp::Xor, Width::W64, Reg::R0, reg)));
        }
        self.emit(Node::Insn(Insn::EXIT));
        Self::append_early_exit(self.program, self.early_exit);
        self.program.memory = mem::take(&mut self.state.memory);
        if self.target.has_runtime_flags {
            let saves_all_states = self.rng.next_below(8) < if self.has_join { 6 } else { 1 };
            self.program.settings.tuning = VmConfig::REPORTED_CLAIMS
                | if saves_all_states { VmConfig::FREQUENT_CHECKPOINTS } else { 0 };
        }
    }

    fn append_early_exit(program: &mut Program, early_exit: Option<Label>) {
        for node in early_exit.into_iter().flat_map(|label| {
            [Node::Label(label), Node::Constant(Reg::R0, 0), Node::Insn(Insn::EXIT)]
        }) {
            program.push(FunctionId::ENTRY, node);
        }
    }
}
