//! State embedding: the end of a program tests for values that the model has computed for it.
//!
//! A verifier whose ranges exclude such a value removes a branch that is taken, or accepts an access
//! that is out of bounds. That shows wrong pruning, and needs no report of its ranges.

use super::{
    POINTER, ProgramBuilder, SCALARS,
    block::{INPUT, Item},
};
use crate::input_search::{InputSearch, ORDER_COUNT, compute_order_keys};
use bpfdiff_ir::{Lowered, Node};
use bpfdiff_isa::{AluOp, Cond, Features, Insn, InsnKind, Reg, Size, Source, Width};
use bpfdiff_model::{ExecutionResult, Model, Violation};

const SEARCH_RUNS: usize = 250;
const MAX_TESTS: usize = 5;
/// The width of each order of [`compute_order_keys`], and the comparison that its extreme satisfies.
const ORDERS: [(Width, Cond); ORDER_COUNT] = [
    (Width::W64, Cond::Ge),
    (Width::W64, Cond::Le),
    (Width::W64, Cond::SGe),
    (Width::W64, Cond::SLe),
    (Width::W32, Cond::Ge),
    (Width::W32, Cond::Le),
    (Width::W32, Cond::SGe),
    (Width::W32, Cond::SLe),
];

/// The most extreme final value of a register in one order, with its input.
#[derive(Clone)]
struct Extreme {
    reg: Reg,
    order: usize,
    value: u64,
    memory: Vec<u8>,
}

impl ProgramBuilder<'_> {
    /// Returns the extremes of the registers in `focus` at the current end of the program, in random order.
    fn search_extremes(&mut self) -> Vec<Extreme> {
        self.flush_block();
        let mut program = self.program.clone();
        program.memory.clone_from(&self.state.memory);
        program.push(self.function, Node::Constant(Reg::R0, 1));
        program.push(self.function, Node::Insn(Insn::EXIT));
        Self::append_early_exit(&mut program, self.early_exit);
        let mut lowered = Lowered::default();
        lowered.lower(&program).expect("the program is short");

        let (mut model, mut search) = (Model::default(), InputSearch::new(self.rng.next_u64()));
        let mut extremes: Vec<Extreme> = Vec::new();
        for _ in 0..SEARCH_RUNS {
            if model.run(&lowered.case, &mut search) == ExecutionResult::Returned(1) {
                let memory = &lowered.case.memory;
                let registers = SCALARS.into_iter().filter(|reg| self.focus.contains(reg));
                let points =
                    registers.flat_map(|reg| (0..ORDER_COUNT).map(move |order| (reg, order)));
                for (index, (reg, order)) in points.enumerate() {
                    let value = model.machine().value(reg);
                    let create_extreme = || Extreme { reg, order, value, memory: memory.clone() };
                    match extremes.get_mut(index) {
                        None => extremes.push(create_extreme()),
                        Some(best)
                            if compute_order_keys(value)[order]
                                > compute_order_keys(best.value)[order] =>
                        {
                            *best = create_extreme()
                        }
                        Some(_) => {}
                    }
                }
            }
            search.advance(&mut lowered.case);
        }
        for index in 1..extremes.len() {
            extremes.swap(index, self.rng.next_below(index as u32 + 1) as usize);
        }
        extremes
    }

    /// Emits jumps that are taken only on extreme values, and sometimes one for the concrete value.
    pub(super) fn embed_tests(&mut self) {
        let mut extremes = self.search_extremes();
        // The extreme of a whole type is that of an unbounded value, except for 0.
        extremes.retain(|extreme| {
            compute_order_keys(extreme.value)[extreme.order]
                | !(ORDERS[extreme.order].0.mask().reverse_bits())
                != u64::MAX
                || extreme.value == 0
        });
        let mut tested = Vec::new();
        for Extreme { reg, order, value, .. } in extremes {
            let (width, ordering) = ORDERS[order];
            let (cond, constant) = match self.rng.next_below(6) {
                0 if value & width.mask() != 0 => {
                    let bits =
                        (0..width.bits()).map(|index| 1 << index).filter(|bit| value & bit != 0);
                    (Cond::Set, self.rng.choose(&bits.collect::<Vec<u64>>()))
                }
                0..3 => (Cond::Eq, value),
                _ => (ordering, value),
            };
            if tested.len() < MAX_TESTS && !tested.contains(&(reg, constant, width)) {
                tested.push((reg, constant, width));
                let jump = self.use_constant(
                    |source| InsnKind::Branch(cond, width, source),
                    reg,
                    constant,
                );
                // The program's own input has to reach the later statements.
                self.push_guard(jump);
            }
        }
        // Known bits can exclude a value that lies between the extremes.
        if self.rng.next_bool() {
            let reg = self.focus[0];
            self.compare_with_constant(Cond::Eq, Width::W64, reg, self.state.get_value(reg));
        }
    }

    /// Returns an extreme in a 64-bit order. If it is that of the low half, the register is truncated first.
    fn choose_wide_extreme(&mut self) -> Option<Extreme> {
        // Without 32-bit jumps, a verifier is unlikely to have 32-bit ranges.
        let has_narrow_ranges = self.target.features.contains(Features::JMP32);
        let mut extremes = self.search_extremes().into_iter();
        let mut extreme =
            extremes.find(|extreme| has_narrow_ranges || ORDERS[extreme.order].0 == Width::W64)?;
        if ORDERS[extreme.order].0 == Width::W32 {
            self.push(Item::Insn(Insn::alu_reg(AluOp::Mov, Width::W32, extreme.reg, extreme.reg)));
            extreme.order %= 2;
            extreme.value &= Width::W32.mask();
        }
        Some(extreme)
    }

    /// Emits an operation that the verifier has to reject, and that only an extreme value leads to. The
    /// program gets the input that gives that value. Unlike [`Self::embed_access`], it needs only one of
    /// the signed and the unsigned range to be wrong.
    pub(super) fn embed_violation(&mut self) {
        let Some(Extreme { reg, order, value, memory }) = self.choose_wide_extreme() else {
            return;
        };
        self.state.memory = memory;
        let rejects = self.target.rejects;
        let violation = rejects.get(self.rng.next_below(4 * rejects.len() as u32 + 1) as usize);
        if violation == Some(&Violation::ZeroDivisor) {
            self.push_alu_constant(AluOp::Add, Width::W64, reg, value.wrapping_neg());
            let (op, width) = (
                self.rng.choose(&[AluOp::Div, AluOp::Mod, AluOp::SDiv, AluOp::SMod]),
                self.choose_width(),
            );
            return self.push(Item::Insn(Insn::alu_reg(op, width, Reg::R0, reg)));
        }
        let jump = self.use_constant(
            |source| InsnKind::Branch(ORDERS[order].1, Width::W64, source),
            reg,
            value,
        );
        self.push(Item::Guard { jump, is_taken: true });
        if violation.is_some() {
            return self.read_unwritten_register(reg);
        }
        self.flush_block();
        self.emit(Node::Insn(Insn::load(Size::B, reg, INPUT, self.state.memory.len() as i32)));
    }

    /// Emits a comparison, an operation or a store on `reg` and a register that most programs never write.
    fn read_unwritten_register(&mut self, reg: Reg) {
        let (dst, src) = self.rng.choose(&[(reg, POINTER), (POINTER, reg)]);
        let width = self.choose_width();
        let create_insn = |kind| Insn { dst, src, ..Insn::from_kind(kind) };
        let item = match self.rng.next_below(8) {
            0..4 => Item::Guard {
                jump: create_insn(InsnKind::Branch(
                    self.rng.choose(&Cond::ALL),
                    width,
                    Source::Reg,
                )),
                is_taken: false,
            },
            4 => Item::Insn(Insn::store(self.rng.choose(&Size::ALL), Reg::FRAME, -8, POINTER)),
            _ => Item::Insn(create_insn(InsnKind::Alu(
                self.rng.choose(&AluOp::ALL),
                width,
                Source::Reg,
            ))),
        };
        self.push(item);
    }

    /// Emits an access that is one byte out of bounds for an extreme value, and in bounds for all less
    /// extreme ones. The program gets the input that gives that value.
    pub(super) fn embed_access(&mut self) {
        let Some(Extreme { reg, order, value, memory }) = self.choose_wide_extreme() else {
            return;
        };
        let len = memory.len() as u64;
        self.state.memory = memory;
        let is_maximum = order % 2 == 0;
        let (limit, index) = if is_maximum {
            (value.wrapping_sub(len), len)
        } else {
            (value.wrapping_add(len), u64::MAX)
        };
        // A limit that has wrapped around excludes nothing.
        if compute_order_keys(limit)[order] < compute_order_keys(value)[order] {
            let jump = self.use_constant(
                |source| InsnKind::Branch(ORDERS[order].1, Width::W64, source),
                reg,
                limit,
            );
            self.push(Item::Guard { jump, is_taken: true });
        }
        self.push_alu_constant(AluOp::Add, Width::W64, reg, index.wrapping_sub(value));
        self.flush_block();
        self.emit(Node::Insn(Insn::alu_reg(AluOp::Mov, Width::W64, POINTER, INPUT)));
        self.emit(Node::Insn(Insn::alu_reg(AluOp::Add, Width::W64, POINTER, reg)));
        self.emit(Node::Insn(Insn::load(Size::B, reg, POINTER, 0)));
    }
}
