//! Rewrites a trace as straight-line code, with a separate function for each executed call.

use crate::{
    trace::Event,
    traced_program::{TracedProgram, lower_candidate},
};
use bpfdiff_ir::{FunctionId, Label, Node, Program};
use bpfdiff_isa::{Insn, InsnKind, Reg};
use bpfdiff_model::{ExecutionResult, Flow};
use bpfdiff_testcase::Case;

const MAX_UNROLLED_STEPS: usize = 20_000;
/// The code on the edge of a branch that the model did not take.
const UNTAKEN_EXIT: [Node; 2] = [Node::Constant(Reg::R0, 0), Node::Insn(Insn::EXIT)];

/// A function that is being written.
struct Frame {
    function: FunctionId,
    /// The shared target of the function's untaken jumps, once there is one.
    untaken_label: Option<Label>,
}

impl Frame {
    fn new(function: FunctionId) -> Self {
        Self { function, untaken_label: None }
    }

    fn emit(&self, program: &mut Program, nodes: &[Node]) {
        for &node in nodes {
            program.push(self.function, node);
        }
    }

    /// Emits a call of a new function, and returns that function.
    fn emit_call(&self, program: &mut Program) -> Self {
        let entry = program.new_label();
        let callee = Self::new(program.add_function());
        self.emit(program, &[Node::Jump(Insn::from_kind(InsnKind::CallLocal), entry)]);
        callee.emit(program, &[Node::Label(entry)]);
        callee
    }

    fn finish(self, program: &mut Program) {
        self.emit(program, &[Node::Insn(Insn::EXIT)]);
        if let Some(label) = self.untaken_label {
            self.emit(program, &[Node::Label(label)]);
            self.emit(program, &UNTAKEN_EXIT);
        }
    }
}

/// Returns the unrolled trace of `original`, or `None` if the trace is already straight, is too
/// long, or contains a tail call or a callback.
pub(super) fn unroll_trace(original: &TracedProgram) -> Option<Case> {
    let events = &original.trace.events;
    let returns = matches!(original.trace.result, ExecutionResult::Returned(_));
    let is_straight = returns && events.is_sorted_by_key(|event| event.slot);
    if is_straight || events.len() > MAX_UNROLLED_STEPS {
        return None;
    }
    unroll_events(original, original.template.clone(), 0, &[], events)
}

/// Appends to `program` a chain of `depth` calls, whose last callee runs `setup` and then `events`.
/// The events after the return from the outermost function are dropped.
pub(super) fn unroll_events(
    original: &TracedProgram,
    mut program: Program,
    depth: usize,
    setup: &[Node],
    events: &[Event],
) -> Option<Case> {
    let mut frames = vec![Frame::new(FunctionId::ENTRY)];
    for _ in 0..depth {
        frames.push(frames.last()?.emit_call(&mut program));
    }
    frames.last()?.emit(&mut program, setup);
    for event in events {
        // The unrolled program returns where the original faults.
        let (Some(flow), Some(frame)) = (event.flow, frames.last_mut()) else { break };
        match (event.insn.kind(), flow) {
            (InsnKind::Jump | InsnKind::LongJump | InsnKind::JumpRegister, _) => {}
            (InsnKind::Branch(..), Flow::Jump) => {
                let target = program.new_label();
                frame.emit(&mut program, &[Node::Jump(event.insn, target)]);
                frame.emit(&mut program, &UNTAKEN_EXIT);
                frame.emit(&mut program, &[Node::Label(target)]);
            }
            (InsnKind::Branch(..) | InsnKind::MayGoto, _) => {
                let target = *frame.untaken_label.get_or_insert_with(|| program.new_label());
                frame.emit(&mut program, &[Node::Jump(event.insn, target)]);
            }
            // A callback has a calling convention of its own.
            (InsnKind::CallHelper, Flow::CallAddress(_)) => return None,
            (InsnKind::Exit, _) => frames.pop()?.finish(&mut program),
            (_, Flow::Call | Flow::CallAddress(_)) => {
                let callee = frame.emit_call(&mut program);
                frames.push(callee);
            }
            (_, Flow::Next) => frame.emit(&mut program, &[Node::Insn(event.insn)]),
            _ => return None,
        }
    }
    for frame in frames {
        frame.finish(&mut program);
    }
    lower_candidate(&original.case, &program)
}

#[cfg(test)]
mod tests {
    use super::unroll_trace;
    use crate::test_support::{assert_code, create_program};

    #[test]
    fn a_loop_is_unrolled_with_an_exit_on_each_untaken_edge() {
        let case =
            unroll_trace(&create_program("mov r0, 0; add r0, 1; jlt r0, 2, -2; exit")).unwrap();
        assert_code(
            &case,
            "mov r0, 0; add r0, 1; jlt r0, 2, +2; mov r0, 0; exit; add r0, 1; jlt r0, 2, +1; exit; mov r0, 0; exit",
        );
    }

    #[test]
    fn each_call_gets_its_own_function() {
        let case =
            unroll_trace(&create_program("call local f; call local f; exit; f: mov r0, 1; exit"))
                .unwrap();
        assert_code(
            &case,
            "call local f; call local g; exit; f: mov r0, 1; exit; g: mov r0, 1; exit",
        );
    }

    #[test]
    fn straight_line_code_is_not_unrolled() {
        assert_eq!(unroll_trace(&create_program("mov r0, 1; exit")), None);
    }
}
