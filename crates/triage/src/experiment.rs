//! Builds and tests variants of a reduced program that differ in one aspect of its wrong instruction.

use crate::predicate::RuntimePredicate;
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Insn, InsnKind, Reg, RegSet, Width};
use bpfdiff_reducer::{FirstDivergence, InterestingnessTest, TestResult, TracedProgram};
use bpfdiff_testcase::Case;

/// A reduced program, its wrong instruction, and the test that it fails.
pub(crate) struct Experiment<'a, 'b> {
    pub(crate) program: &'a TracedProgram,
    pub(crate) test: &'a mut InterestingnessTest<RuntimePredicate<'b>>,
    /// The wrong instruction.
    pub(crate) insn: Insn,
    /// The index of its node.
    pub(crate) node_index: usize,
    /// The index of the node before which setup code is inserted. It is `node_index - 1` if the
    /// bug needs the preceding instruction to stay adjacent.
    pub(crate) setup_index: usize,
    /// A register that the program does not use, if there is one.
    pub(crate) scratch_register: Option<Reg>,
}

impl<'a, 'b> Experiment<'a, 'b> {
    pub(crate) fn new(
        program: &'a TracedProgram,
        test: &'a mut InterestingnessTest<RuntimePredicate<'b>>,
        divergence: &FirstDivergence,
    ) -> Self {
        let node_index = program.find_node(divergence.slot);
        let unused = RegSet::GENERAL - program.find_named_registers() - Reg::R0 - Reg::R1;
        Self {
            program,
            test,
            insn: divergence.insn,
            node_index,
            setup_index: node_index,
            scratch_register: unused.last(),
        }
    }

    /// Returns the program with `insn` instead of the wrong instruction, and with `setup` before it.
    pub(crate) fn create_variant(&self, insn: Insn, setup: &[Node]) -> Option<Case> {
        let replacement = match self.program.nodes[self.node_index].node {
            Node::Jump(_, target) => Node::Jump(insn, target),
            _ => Node::Insn(insn),
        };
        self.program.rewrite(|index, traced| {
            let mut nodes = if index == self.setup_index { setup.to_vec() } else { Vec::new() };
            nodes.push(if index == self.node_index { replacement } else { traced.node });
            Some(nodes)
        })
    }

    /// Returns true if `variant` still fails with the same signature.
    pub(crate) fn fails(&mut self, variant: Option<Case>) -> bool {
        self.test.normalize(variant).is_some_and(|case| self.test.reproduces(&case))
    }

    /// Returns true if `variant` executes the pinned event, and the runtime agrees with the model.
    pub(crate) fn passes(&mut self, variant: Option<Case>) -> bool {
        let Some(case) = self.test.normalize(variant) else { return false };
        self.test.executes_pinned_event(&case)
            && self.test.run_predicate(&case) == TestResult::Passed
    }

    /// Returns the program with the registers `first` and `second` exchanged, plus the copies that
    /// keep its argument in r1 and its result in r0.
    pub(crate) fn swap_registers(&self, first: Reg, second: Reg) -> Option<Case> {
        let events = &self.program.trace.events;
        // Calls preserve some registers and pass others, so only registers of one class can be swapped.
        let has_calls = events
            .iter()
            .any(|event| event.insn.kind() == InsnKind::CallHelper || event.is_local_call());
        let classify = |reg| (RegSet::CALLEE_SAVED.contains(reg), reg == Reg::R0);
        if has_calls && classify(first) != classify(second) && !self.has_only_leading_calls() {
            return None;
        }
        let get_counterpart = |reg| {
            [(first, second), (second, first)]
                .into_iter()
                .find(|pair| pair.0 == reg)
                .map(|pair| pair.1)
        };
        let create_copy = |dst, src| Node::Insn(Insn::alu_reg(AluOp::Mov, Width::W64, dst, src));
        let reads_argument = events.first().is_some_and(|event| {
            let keeps_r1 =
                event.live.contains(Reg::R1) && event.insn.written_register() != Some(Reg::R1);
            keeps_r1 || event.insn.read_registers().contains(Reg::R1)
        });
        let depth = self.program.get_last_event(&self.program.nodes[self.node_index])?.depth;

        self.program.rewrite(|index, traced| {
            let mut nodes = Vec::new();
            if index == 0
                && reads_argument
                && let Some(argument) = get_counterpart(Reg::R1)
            {
                nodes.push(create_copy(argument, Reg::R1));
            }
            let is_in_caller =
                self.program.get_last_event(traced).is_some_and(|event| event.depth < depth);
            if traced.node == Node::Insn(Insn::EXIT)
                && !is_in_caller
                && let Some(result) = get_counterpart(Reg::R0)
            {
                nodes.push(create_copy(Reg::R0, result));
            }
            nodes.push(traced.swap_registers(first, second));
            Some(nodes)
        })
    }

    /// Returns true if the run calls no helper, and executes only `exit` after its first return.
    fn has_only_leading_calls(&self) -> bool {
        let events = &self.program.trace.events;
        let mut after_first_return = events.iter().skip_while(|event| event.insn != Insn::EXIT);
        after_first_return.all(|event| event.insn == Insn::EXIT)
            && events.iter().all(|event| event.insn.kind() != InsnKind::CallHelper)
    }
}
