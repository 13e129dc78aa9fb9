//! The conditions on where an operand's value comes from: tracks data flow through registers and the stack.

use super::shared_frame::{FRAME_BYTES, get_stack_offset};
use bpfdiff_isa::{InsnKind, Reg, RegSet};
use bpfdiff_model::Step;

const FRAME_WORDS: usize = FRAME_BYTES / 8;
const CALLEE_SAVED: [Reg; 4] = [Reg::R6, Reg::R7, Reg::R8, Reg::R9];

bitflags::bitflags! {
    /// What has happened to a value, or to one from which it was computed.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub(super) struct Provenance: u8 {
        /// It was loaded from the start of a stack word, through a register other than r10.
        const INDIRECT_FILL = 1;
        /// A callee wrote its own register or stack word of the same name, and then jumped or called.
        const SHADOWED = 2;
    }
}

/// A set of registers, and one of stack words with a bit for each.
#[derive(Clone, Copy, Default)]
struct Locations {
    registers: RegSet,
    words: u64,
}

impl Locations {
    fn extend(&mut self, other: Self) {
        self.registers |= other.registers;
        self.words |= other.words;
    }
}

#[derive(Clone)]
struct Frame {
    registers: [Provenance; Reg::TABLE_SIZE],
    words: [Provenance; FRAME_WORDS],
    written: Locations,
    /// Those that this function or its callees had written at their last jump or call.
    shadowing: Locations,
}

/// Tracks the [`Provenance`] of each value during one run.
pub(super) struct ProvenanceTracker {
    frames: Vec<Frame>,
}

impl Frame {
    fn new(registers: [Provenance; Reg::TABLE_SIZE]) -> Self {
        let words = [Provenance::empty(); FRAME_WORDS];
        Self { registers, words, written: Locations::default(), shadowing: Locations::default() }
    }

    fn return_from(&mut self, callee: &Self) {
        self.registers[Reg::R0.index()] = callee.registers[Reg::R0.index()];
        for reg in CALLEE_SAVED.into_iter().filter(|&reg| callee.shadowing.registers.contains(reg))
        {
            self.registers[reg.index()] |= Provenance::SHADOWED;
        }
        for index in (0..FRAME_WORDS).filter(|index| callee.shadowing.words >> index & 1 != 0) {
            self.words[index] |= Provenance::SHADOWED;
        }
        self.shadowing.extend(callee.shadowing);
    }
}

impl ProvenanceTracker {
    pub(super) fn new() -> Self {
        Self { frames: vec![Frame::new(Default::default())] }
    }

    /// Records `step`, and returns the provenance of its operands.
    pub(super) fn record_step(&mut self, step: &Step<'_>) -> Provenance {
        let depth = step.machine.depth();
        self.set_depth(depth);
        let (insn, kind) = (step.insn, step.insn.kind());
        let sources = insn.read_registers().filter(|&reg| Some(reg) != insn.base_register());
        let mut provenance: Provenance =
            sources.map(|reg| self.frames[depth].registers[reg.index()]).collect();
        if let Some(offset) = get_stack_offset(step)
            && let Some(owner) = self.frames.get_mut(offset / FRAME_BYTES)
        {
            let word_index = offset % FRAME_BYTES / 8;
            let word = &mut owner.words[word_index];
            if !matches!(kind, InsnKind::Store(..)) {
                provenance |= *word;
                if offset % 8 == 0 && insn.base_register() != Some(Reg::FRAME) {
                    provenance |= Provenance::INDIRECT_FILL;
                }
            }
            if kind.writes_memory() {
                let is_whole_word = kind.access_size().is_some_and(|size| size.bytes() == 8);
                *word = if is_whole_word { provenance } else { *word | provenance };
                owner.written.words |= 1 << word_index;
            }
        }
        let frame = &mut self.frames[depth];
        let is_external_call = matches!(kind, InsnKind::CallHelper | InsnKind::CallBtf);
        if is_external_call {
            frame.registers[Reg::R0.index()] = Provenance::empty();
        } else if let Some(reg) = insn.written_register() {
            frame.registers[reg.index()] = provenance;
            frame.written.registers |= reg;
        }
        if kind.has_target() || is_external_call {
            frame.shadowing.extend(frame.written);
        }
        provenance
    }

    /// Pushes or pops frames until the last one has `depth`.
    fn set_depth(&mut self, depth: usize) {
        while self.frames.len() <= depth {
            self.frames.push(Frame::new(self.frames[self.frames.len() - 1].registers));
        }
        for caller_depth in (depth..self.frames.len() - 1).rev() {
            let callee = self.frames.pop().expect("the caller has a callee");
            self.frames[caller_depth].return_from(&callee);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_isa::{Dialect, assemble};
    use bpfdiff_model::Model;
    use bpfdiff_testcase::Case;

    /// Returns the provenance of r6 after `body`, which can call `f`. Instructions are separated by semicolons.
    fn trace_r6(body: &str, callee: &str) -> Provenance {
        let source = format!(
            "mov r6, 1; stdw [r10-8], 2; {body}; jeq r6, 77, +0; mov r0, 0; exit; f:; {callee}; exit"
        );
        let case = Case::new(assemble(&source.replace(';', "\n"), Dialect::Linux).unwrap());
        let (mut tracker, mut traced) = (ProvenanceTracker::new(), None);
        Model::default().run(&case, &mut |step: &Step<'_>| {
            let provenance = tracker.record_step(step);
            traced = traced.or((step.insn.imm == 77).then_some(provenance));
        });
        traced.unwrap()
    }

    #[test]
    fn a_fill_is_indirect_until_its_value_is_overwritten() {
        let trace = |body: &str| trace_r6(&format!("mov r1, r10; {body}"), "mov r0, 0");
        assert_eq!(trace("ldxdw r2, [r1-8]; add r6, r2"), Provenance::INDIRECT_FILL);
        assert_eq!(
            trace("ldxdw r2, [r1-8]; stxdw [r10-16], r2; ldxw r6, [r10-16]"),
            Provenance::INDIRECT_FILL
        );
        for body in [
            "ldxdw r6, [r10-8]",
            "ldxb r6, [r1-7]",
            "ldxdw r6, [r1-8]; mov r6, 1",
            "ldxdw r2, [r1-8]",
        ] {
            assert_eq!(trace(body), Provenance::empty(), "{body}");
        }
    }

    #[test]
    fn a_callee_shadows_only_what_it_writes_before_a_jump() {
        let [keep, fill] = ["call local f", "call local f; ldxdw r6, [r10-8]"];
        assert_eq!(trace_r6(keep, "mov r6, 0; ja +0; mov r0, 0"), Provenance::SHADOWED);
        assert_eq!(trace_r6(fill, "stw [r10-8], 0; ja +0; mov r0, 0"), Provenance::SHADOWED);
        for (body, callee) in [
            (keep, "ja +0; mov r6, 0; mov r0, 0"),
            (keep, "mov r7, 0; ja +0; mov r0, 0"),
            (fill, "stw [r10-16], 0; mov r6, 0; ja +0; mov r0, 0"),
        ] {
            assert_eq!(trace_r6(body, callee), Provenance::empty(), "{callee}");
        }
    }
}
