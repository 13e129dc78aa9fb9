//! The loops and calls of a program for a verifier.

use super::{
    POINTER, ProgramBuilder,
    block::{INPUT, Item},
    values::generate_near,
};
use bpfdiff_ir::{FunctionId, Node};
use bpfdiff_isa::{AluOp, Cond, Insn, InsnKind, Reg, Size, Width};
use std::mem;

const COUNTER: Reg = Reg::R4;

impl ProgramBuilder<'_> {
    /// Emits `items` as the body of a loop with `iteration_count` iterations.
    fn emit_loop(&mut self, items: &[Item], iteration_count: i32) {
        let head = self.program.new_label();
        self.emit(Node::Constant(COUNTER, 0));
        self.emit(Node::Label(head));
        self.emit_items(items);
        self.emit(Node::Insn(Insn::alu_imm(AluOp::Add, Width::W64, COUNTER, 1)));
        let cond = self.rng.choose(&[Cond::Lt, Cond::Lt, Cond::SLt, Cond::Ne]);
        self.emit(Node::Jump(Insn::branch_imm(cond, Width::W64, COUNTER, iteration_count), head));
    }

    /// Emits a loop that applies an operation to `reg`.
    pub(super) fn generate_loop(&mut self, reg: Reg) {
        self.flush_block();
        self.generate_operation(reg);
        let body = mem::take(&mut self.block);
        let iteration_count = self.rng.next_in_range(2..=4);
        for &item in body.iter().cycle().take(body.len() * (iteration_count as usize - 1)) {
            self.state.apply(item);
        }
        self.emit_loop(&body, iteration_count as i32);
    }

    /// Emits a loop that advances a pointer, itself or in a callee, up to the end of the input or one
    /// step further. It must be the last statement, because the input cannot grow afterwards.
    pub(super) fn generate_pointer_walk(&mut self, uses_callee: bool) {
        self.flush_block();
        let size = self.rng.choose(&Size::ALL);
        let stride = size.bytes() as i32;
        let step_count = self.rng.next_in_range(1..=3) as i32;
        let start = self.state.memory.len() as i32
            - stride * (step_count - i32::from(self.rng.next_bool()));
        let pointer = if uses_callee { Reg::R1 } else { POINTER };
        let advance = |distance| Insn::alu_imm(AluOp::Add, Width::W64, pointer, distance);
        let load = Insn::load(size, Reg::R0, pointer, 0);
        self.emit(Node::Insn(Insn::alu_reg(AluOp::Mov, Width::W64, pointer, INPUT)));
        self.emit(Node::Insn(advance(start.max(0))));
        if uses_callee {
            self.emit_call(&[advance(stride * (step_count - 1)), load].map(Item::Insn));
        } else {
            self.emit_loop(&[load, advance(stride)].map(Item::Insn), step_count);
        }
    }

    /// Emits a call of a function that applies an operation to a copy of `src`, and moves its result to `dst`.
    pub(super) fn generate_call(&mut self, src: Reg, dst: Reg) {
        let create_move = |dst, src| Item::Insn(Insn::alu_reg(AluOp::Mov, Width::W64, dst, src));
        self.push(create_move(Reg::R1, src));
        self.flush_block();
        let (op, width) = (
            self.rng.choose(&[AluOp::Add, AluOp::Sub, AluOp::And, AluOp::Xor]),
            self.choose_width(),
        );
        let constant = generate_near(&mut self.rng, 0);
        self.push_alu_constant(op, width, Reg::R1, constant);
        self.push(create_move(Reg::R0, Reg::R1));
        let body = mem::take(&mut self.block);
        self.emit_call(&body);
        self.push(create_move(dst, Reg::R0));
    }

    /// Emits a call of a new function with `body`, which has no guard.
    fn emit_call(&mut self, body: &[Item]) {
        let entry = self.program.new_label();
        self.emit(Node::Jump(Insn::from_kind(InsnKind::CallLocal), entry));
        self.function = self.program.add_function();
        self.emit(Node::Label(entry));
        self.emit_items(body);
        self.emit(Node::Insn(Insn::EXIT));
        self.function = FunctionId::ENTRY;
    }
}
