//! Extracts the last steps before a failure into a program of their own, which sets the registers
//! that they read to constants. The cost is independent of the number of removed instructions.

use super::unroll::unroll_events;
use crate::{
    interestingness::{InterestingnessTest, Predicate},
    traced_program::TracedProgram,
};
use bpfdiff_ir::{FunctionId, Node};
use bpfdiff_isa::{AluOp, Insn, Reg, Width};
use bpfdiff_model::{INPUT_START, Machine, Model, Step};
use bpfdiff_testcase::Case;

/// The numbers of steps to keep, including the wrong one.
const WINDOW_LENGTHS: [usize; 5] = [1, 2, 3, 5, 12];
/// The other passes reduce a program with fewer nodes quickly, and do not hide its data flow.
const MIN_NODE_COUNT: usize = 32;

/// What a window keeps of the position at which it was executed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Context {
    Nothing,
    CallDepth,
    /// The call depth, and at least the slot number.
    Slot,
}

/// Replaces `program` with the shortest window that ends at `last_step` and still fails, if any.
pub(super) fn extract_window(
    program: &mut TracedProgram,
    test: &mut InterestingnessTest<impl Predicate>,
    last_step: usize,
) {
    if program.nodes.len() < MIN_NODE_COUNT || last_step >= program.trace.events.len() {
        return;
    }
    for context in [Context::Nothing, Context::CallDepth, Context::Slot] {
        for length in WINDOW_LENGTHS.into_iter().filter(|&length| length <= last_step) {
            if test.is_past_deadline() {
                return;
            }
            let candidate = create_window(program, last_step + 1 - length, last_step, context);
            if test.try_candidate(program, candidate) {
                return;
            }
        }
    }
}

/// Returns the program that executes the events of `original` from `first_step`, which is not 0.
fn create_window(
    original: &TracedProgram,
    first_step: usize,
    last_step: usize,
    context: Context,
) -> Option<Case> {
    let events = &original.trace.events;
    let mut depth = events[first_step].depth;
    if context == Context::Nothing {
        depth -= events[first_step..=last_step].iter().map(|event| event.depth).min()?;
    }
    let mut program = original.template.clone();
    if context == Context::Slot {
        let slot_count = events[last_step].slot.0;
        let filler = Insn::alu_imm(AluOp::Mov, Width::W64, Reg::R0, 0);
        program.push(FunctionId::ENTRY, Node::Padding(filler, slot_count));
        program.settings.budget =
            program.settings.budget.map(|budget| budget.saturating_add(slot_count.into()));
    }

    let mut setup = Vec::new();
    let mut step_count = 0;
    let mut model = Model::default();
    model.set_step_limit(first_step as u64);
    model.run(&original.case, &mut |step: &Step<'_>| {
        step_count += 1;
        if step_count == first_step {
            // r1 is the base of the other input pointers, so it is set last.
            let live = events[first_step - 1].live - Reg::FRAME;
            for reg in (live - Reg::R1).chain(live & Reg::R1) {
                setup.extend(restore_register(step.machine, reg));
            }
        }
    });
    unroll_events(original, program, depth, &setup, &events[first_step..])
}

/// Returns the nodes that give `reg` its value in `machine`, if that is a scalar or a pointer near
/// the input memory or the current frame.
fn restore_register(machine: &Machine, reg: Reg) -> Vec<Node> {
    let value = machine.value(reg);
    if machine.is_defined(reg) {
        return vec![Node::Constant(reg, value)];
    }
    for (base, address) in [(Reg::R1, INPUT_START), (Reg::FRAME, machine.value(Reg::FRAME))] {
        if let Ok(offset) = i32::try_from(value.wrapping_sub(address) as i64) {
            let copy = Insn::alu_reg(AluOp::Mov, Width::W64, reg, base);
            return [copy, Insn::alu_imm(AluOp::Add, Width::W64, reg, offset)]
                .map(Node::Insn)
                .into();
        }
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::{assert_code, create_program};

    const SOURCE: &str = "mov r1, 6; mul r1, 7; call local f; exit; f: mov r0, r1; neg r0; exit";

    #[test]
    fn a_window_starts_with_the_values_that_it_reads() {
        let case = create_window(&create_program(SOURCE), 4, 4, Context::Nothing).unwrap();
        assert_code(&case, "mov r0, 42; neg r0; exit");
    }

    #[test]
    fn a_window_can_keep_its_call_depth_and_its_slot() {
        let case = create_window(&create_program(SOURCE), 4, 4, Context::Slot).unwrap();
        assert_code(&case, ".repeat 5 mov r0, 0; call local +1; exit; mov r0, 42; neg r0; exit");
    }

    #[test]
    fn a_pointer_is_recomputed_from_its_base() {
        let original =
            create_program("mov r3, r10; sub r3, 24; stb [r3+1], 9; ldxb r0, [r3+1]; exit");
        let case = create_window(&original, 2, 2, Context::Nothing).unwrap();
        assert_code(&case, "mov r3, r10; add r3, -24; stb [r3+1], 9; ldxb r0, [r3+1]; exit");
    }
}
