//! The reduction passes. Each proposes smaller or simpler candidates, and keeps those that fail.

mod dataflow;
mod inputs;
mod nodes;
mod recursion;
mod unroll;
mod window;

use crate::{
    interestingness::{InterestingnessTest, Predicate},
    probe::find_first_failing_probe,
    trace::Event,
    traced_program::TracedProgram,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Insn, InsnKind, Reg};
use bpfdiff_oracle::validity::is_well_formed;

const MAX_PROBE_ROUNDS: usize = 4;
/// The time of a sweep is quadratic in the number of nodes. Up to this number, it is below a few seconds.
const MAX_QUICK_SWEEP_NODES: usize = 2000;

/// Replaces `program`, which fails under `test`, with the smallest failing program that the passes
/// find. `test.difference` becomes the earliest failure from which the original one follows.
pub fn minimize(program: &mut TracedProgram, test: &mut InterestingnessTest<impl Predicate>) {
    // If even the trivial program fails, every probe would fail and implicate the first instruction.
    let trivial = vec![Node::Constant(Reg::R0, 1), Node::Insn(Insn::EXIT)];
    let candidate =
        program.rewrite(|index, _| Some(if index == 0 { trivial.clone() } else { Vec::new() }));
    test.try_candidate(program, candidate);

    // A wrong value is taken for the cause of a crash only if it survives the crash's reduction.
    test.keeps_signature = test.difference.kind().is_crash();
    let candidate = recursion::isolate_backward_call(program);
    test.try_candidate(program, candidate);
    truncate_and_sweep(program, test);
    test.keeps_signature = false;
    // Localization is exact only in a short program, so it is repeated on the first result.
    let first_case = program.case.clone();
    let first_event = test.pinned_event;
    let first_difference = test.difference.clone();
    truncate_and_sweep(program, test);
    let has_grown =
        program.case.code.instructions().count() > first_case.code.instructions().count();
    let get_insn = |event: Option<Event>| event.map(|event| Insn { offset: 0, ..event.insn });
    let is_same_insn = get_insn(first_event) == get_insn(test.pinned_event);
    if has_grown && is_same_insn && test.has_same_signature(&first_difference) {
        *program = TracedProgram::new(first_case);
        test.pinned_event = first_event;
    }

    dataflow::propagate_operands(program, test);
    inputs::simplify_inputs(program, test);
    inputs::simplify_constants(program, test);
    test.pinned_event = find_first_failing_probe(program, test).map(|probe| probe.event);
    nodes::sweep_nodes(program, test);
    restore_final_exit(program, test);
    let entries = [Insn::JUMP, Insn::from_kind(InsnKind::CallLocal)];
    // The bug can be in the instruction that updates the counter.
    for (entry, op) in
        [AluOp::Add, AluOp::Sub].into_iter().flat_map(|op| entries.map(|entry| (entry, op)))
    {
        let candidate = recursion::convert_call_chain(program, entry, op);
        if test.try_candidate(program, candidate) {
            nodes::sweep_nodes(program, test);
            break;
        }
    }
}

/// Appends an `exit` to a malformed `program` that lacks one, unless its failure depends on that.
fn restore_final_exit(program: &mut TracedProgram, test: &mut InterestingnessTest<impl Predicate>) {
    if program.case.code.insns().last() == Some(&Insn::EXIT) || is_well_formed(&program.case) {
        return;
    }
    let last_index = program.nodes.len() - 1;
    let candidate = program.rewrite(|index, traced| {
        (index == last_index).then(|| vec![traced.node, Node::Insn(Insn::EXIT)])
    });
    test.try_candidate(program, candidate);
}

/// Unrolls `program`, truncates it after its first wrong instruction, pins that, and sweeps.
fn truncate_and_sweep(program: &mut TracedProgram, test: &mut InterestingnessTest<impl Predicate>) {
    test.pinned_event = None;
    let candidate = unroll::unroll_trace(program);
    test.try_candidate(program, candidate);
    // Bisection can end after the wrong step. A long program is then probed again, which is much
    // faster than sweeping it.
    for _ in 0..MAX_PROBE_ROUNDS {
        let Some(probe) = find_first_failing_probe(program, test) else { break };
        test.pinned_event = Some(probe.event);
        test.difference = probe.difference;
        *program = TracedProgram::new(probe.case);
        window::extract_window(program, test, probe.step);
        if program.nodes.len() <= MAX_QUICK_SWEEP_NODES {
            break;
        }
    }
    nodes::sweep_nodes(program, test);
}

#[cfg(test)]
mod tests {
    use super::minimize;
    use crate::{Trace, localize, test_support::*};
    use bpfdiff_isa::InsnKind;
    use bpfdiff_model::ExecutionResult;

    #[test]
    fn loops_and_calls_are_reduced_to_the_wrong_instruction() {
        let mut program = create_program(
            "mov r6, -100; mov r7, 3; again: add r6, r7; sub r7, 1; jne r7, 0, again; mov r1, r6;
             call local callee; xor r0, 77; exit; callee: mov r0, r1; arsh r0, 2; exit",
        );
        let mut test = create_miscompiling_test(&program, "arsh", "rsh");
        minimize(&mut program, &mut test);
        assert_code(&program.case, "mov r0, -3; arsh r0, 3; exit");
    }

    #[test]
    fn a_bug_in_a_backward_call_is_not_attributed_to_the_end_of_a_recursion() {
        let mut program = create_program(
            "mov r2, 3; f: add r2, -1; jeq r2, 0, done; call local f; done: mov r0, 1; exit",
        );
        let mut test = create_test(&program, |case, _| {
            Trace::record(case)
                .events
                .iter()
                .any(|event| event.is_local_call() && event.insn.offset < 0)
        });
        minimize(&mut program, &mut test);
        let insn = localize(&program, &mut test).unwrap().insn;
        assert!(insn.kind() == InsnKind::CallLocal && insn.offset < 0, "{insn:?}");
    }

    #[test]
    fn r0_stays_initialized_on_the_untaken_branch() {
        let mut program =
            create_program("mov r0, 4; mov r3, 3; jle r3, 5, +1; exit; mov r0, 1; exit");
        let mut test = create_miscompiling_test(&program, "jle", "jgt");
        minimize(&mut program, &mut test);
        let inverted = program.case.code.display(false).to_string().replace("jle", "jgt");
        assert!(
            matches!(run_model(&create_case(&inverted)), ExecutionResult::Returned(_)),
            "{inverted}"
        );
    }

    #[test]
    fn a_program_is_unchanged_if_only_it_fails() {
        let source = "mov r0, 6; mov r2, 7; mul r0, r2; exit";
        let mut program = create_program(source);
        let mut test = create_test(&program, |case, _| *case == create_case(source));
        minimize(&mut program, &mut test);
        assert_code(&program.case, source);
    }
}
