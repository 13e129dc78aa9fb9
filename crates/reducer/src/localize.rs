//! Identifies and describes the first instruction whose effect is wrong.

use crate::{
    interestingness::{InterestingnessTest, Predicate},
    probe::{FailedProbe, ProbeValue, find_first_failing_probe},
    trace::Event,
    traced_program::TracedProgram,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Insn, InsnKind, Reg, Slot, Source, Width};
use bpfdiff_model::{ExecutionResult, Flow};
use bpfdiff_oracle::Difference;
use std::fmt;

/// The first instruction of a program whose effect differs from the model's.
#[derive(Clone, Debug)]
pub struct FirstDivergence {
    /// The instruction's first slot.
    pub slot: Slot,
    /// The instruction.
    pub insn: Insn,
    /// The instruction as assembly.
    pub text: String,
    /// The registers from which it reads scalars, with their values.
    pub operands: Vec<(Reg, u64)>,
    /// A description of the actual and the expected effect.
    pub effect: String,
    /// The wrong execution, or `None` if the runtime fails even when the instruction is not executed.
    pub event: Option<Event>,
}

impl fmt::Display for FirstDivergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at slot {}, `{}`", self.slot, self.text)?;
        for (index, (reg, value)) in self.operands.iter().enumerate() {
            write!(f, " {} {reg} = {value:#x}", if index == 0 { "with" } else { "and" })?;
        }
        write!(f, ": {}", self.effect)
    }
}

/// Returns the first wrong instruction of `program`, which fails under `test`. Returns `None` if
/// no experiment confirms one, or if the deadline of `test` passes first.
pub fn localize(
    program: &TracedProgram,
    test: &mut InterestingnessTest<impl Predicate>,
) -> Option<FirstDivergence> {
    test.pinned_event = None;
    let mut effect = test.difference.to_string();
    let event = if let Difference::WrongRange(claim) = &test.difference {
        effect = format!("the verifier claims that {}", claim.claim);
        program.get_last_event(&program.nodes[program.find_node(claim.slot)]).copied()
    } else if fails_without_execution(program, test) {
        None
    } else if let Some(probe) = find_first_failing_probe(program, test) {
        effect = describe_effect(program, &probe).unwrap_or(effect);
        Some(probe.event)
    } else {
        // Every probe passes, so the runtime is wrong about how the program ends.
        let is_stopped = matches!(program.trace.result, ExecutionResult::Stopped(..));
        if is_stopped {
            program.trace.events.last().copied()
        } else {
            let (slot, _) = find_necessary_insn(program, test)?;
            program.get_last_event(&program.nodes[program.find_node(slot)]).copied()
        }
    };
    let (slot, insn) = match &event {
        Some(event) => (event.slot, &event.insn),
        None => find_necessary_insn(program, test)?,
    };
    if test.is_past_deadline() {
        return None;
    }
    Some(FirstDivergence {
        slot,
        insn: *insn,
        text: insn.display(program.case.dialect()).to_string(),
        operands: event.map_or_default(|event| list_operands(program, &event)),
        effect,
        event,
    })
}

/// Returns true for an `exit` or a constant load, which reduced programs contain whatever the bug is.
pub fn is_setup_insn(insn: &Insn) -> bool {
    matches!(
        insn.kind(),
        InsnKind::Exit | InsnKind::LoadImm | InsnKind::Alu(AluOp::Mov, _, Source::Imm)
    )
}

/// Returns the last instruction without which `program` no longer fails. Setup instructions are
/// tried after all others, and an `exit` or a padding node never.
fn find_necessary_insn<'a>(
    program: &'a TracedProgram,
    test: &mut InterestingnessTest<impl Predicate>,
) -> Option<(Slot, &'a Insn)> {
    let mut suspects: Vec<_> =
        program.case.code.instructions().filter(|(_, insn)| **insn != Insn::EXIT).collect();
    suspects.reverse();
    suspects.sort_by_key(|(_, insn)| is_setup_insn(insn));
    suspects.into_iter().find(|&(slot, insn)| {
        let index = program.find_node(slot);
        let traced = &program.nodes[index];
        if matches!(traced.node, Node::Padding(..)) || test.is_past_deadline() {
            return false;
        }
        // The replacement has the same length, and keeps the written register initialized.
        let register = insn.written_register().filter(|&reg| reg != Reg::FRAME);
        let value = program.get_last_event(traced).and_then(|event| event.result).unwrap_or(1);
        let replacement = match register {
            Some(reg) if is_setup_insn(insn) => {
                Node::Padding(Insn::alu_imm(AluOp::Mov, Width::W32, reg, 1), traced.slot_count)
            }
            Some(reg) => Node::Constant(reg, value),
            None => Node::Insn(Insn::JUMP),
        };
        let candidate = test.normalize(program.replace_node(index, replacement));
        candidate.is_some_and(|case| !test.reproduces(&case))
    })
}

/// Returns true if `program` still fails when it exits before its first instruction.
fn fails_without_execution(
    program: &TracedProgram,
    test: &mut InterestingnessTest<impl Predicate>,
) -> bool {
    let early_exit = [Node::Constant(Reg::R0, 0), Node::Insn(Insn::EXIT)];
    // The first padding shrinks by the same amount, in case the bug depends on a slot number.
    let padding_index =
        program.nodes.iter().position(|traced| matches!(traced.node, Node::Padding(..)));
    let candidate = program.rewrite(|index, traced| {
        let mut nodes = if index == 0 { early_exit.to_vec() } else { Vec::new() };
        nodes.push(match traced.node {
            Node::Padding(insn, count) if Some(index) == padding_index => {
                Node::Padding(insn, count - early_exit.len() as u32)
            }
            node => node,
        });
        Some(nodes)
    });
    candidate.is_some_and(|case| test.reproduces(&case))
}

fn list_operands(program: &TracedProgram, event: &Event) -> Vec<(Reg, u64)> {
    let insn = event.insn;
    let mut operands = vec![(insn.dst, event.dst)];
    if insn.form.has_src() && insn.src != insn.dst {
        operands.push((insn.src, event.src));
    }
    // Without fixed addresses, the model's value of a pointer means nothing to the runtime.
    let has_fixed_addresses = program.case.dialect().has_fixed_addresses();
    operands.retain(|&(reg, _)| {
        insn.read_registers().contains(reg)
            && (has_fixed_addresses || insn.base_register() != Some(reg))
    });
    operands
}

/// Describes the wrong value that `probe` returns. Any other difference describes the probe's own
/// ending, and would contradict that of `program`.
fn describe_effect(program: &TracedProgram, probe: &FailedProbe) -> Option<String> {
    let Difference::Register { expected, actual, .. } = probe.difference else {
        let is_about_ending =
            matches!(probe.difference, Difference::Ending { .. } | Difference::Steps { .. });
        return (!is_about_ending).then(|| probe.difference.to_string());
    };
    let has_narrow_result = program.case.dialect().result_width() == Width::W32;
    let subject = match probe.value {
        ProbeValue::ControlFlow => return Some(describe_control_flow(&probe.event).into()),
        ProbeValue::Register(reg) if has_narrow_result => format!("the lower half of {reg}"),
        ProbeValue::Register(reg) => reg.to_string(),
        ProbeValue::UpperHalf(reg) => format!("the upper half of {reg}"),
        ProbeValue::Stored => "the stored value".into(),
        ProbeValue::Sum(_) => "the sum of the registers".into(),
    };
    Some(format!("{subject} is then {actual:#x}, but should be {expected:#x}"))
}

fn describe_control_flow(event: &Event) -> &'static str {
    if event.flow == Some(Flow::Jump) {
        "execution does not reach the jump target, but should"
    } else if matches!(event.insn.kind(), InsnKind::Branch(..)) {
        "the jump is taken, but should not be"
    } else {
        "execution continues at the wrong slot"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::{create_miscompiling_test, create_program, create_test};

    #[test]
    fn a_wrong_value_is_localized_with_its_operands() {
        let program =
            create_program("mov r2, -8; add r2, 2; arsh r2, 1; mov r0, r2; xor r0, 5; exit");
        let divergence =
            localize(&program, &mut create_miscompiling_test(&program, "arsh", "rsh")).unwrap();
        assert_eq!(
            divergence.to_string(),
            "at slot 2, `arsh %r2, 1` with r2 = 0xfffffffffffffffa: r2 is then 0x7ffffffffffffffd, but should be 0xfffffffffffffffd"
        );
    }

    #[test]
    fn an_instruction_after_a_recursive_call_is_localized() {
        let program = create_program(
            "mov r5, 0; call local f; exit; f: add r5, 1; jgt r5, 2, body; call local f; body: mov r0, -8; arsh r0, 1; exit",
        );
        let executes_arsh_at_depth_3 = |case: &bpfdiff_testcase::Case, _| {
            let events = crate::trace::Trace::record(case).events;
            events.iter().any(|event| {
                event.depth == 3 && matches!(event.insn.kind(), InsnKind::Alu(AluOp::Arsh, ..))
            })
        };
        let divergence =
            localize(&program, &mut create_test(&program, executes_arsh_at_depth_3)).unwrap();
        assert_eq!(divergence.slot, Slot(7));
    }

    #[test]
    fn a_wrong_branch_is_localized() {
        let program = create_program("mov r0, 4; mov r3, 9; jle r3, 5, +1; exit; mov r0, 1; exit");
        let divergence =
            localize(&program, &mut create_miscompiling_test(&program, "jle", "jgt")).unwrap();
        assert_eq!(
            (divergence.slot, &*divergence.effect),
            (Slot(2), "the jump is taken, but should not be")
        );
    }

    #[test]
    fn a_failure_that_needs_no_execution_has_no_event() {
        let program = create_program("mov r0, 4; neg r0; exit");
        let contains_neg =
            |case: &bpfdiff_testcase::Case, _| case.code.display(false).to_string().contains("neg");
        let divergence = localize(&program, &mut create_test(&program, contains_neg)).unwrap();
        assert!(divergence.slot == Slot(1) && divergence.event.is_none());
    }
}
