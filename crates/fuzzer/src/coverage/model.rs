//! Reports the model's execution to libFuzzer as coverage. A JIT's edges saturate within seconds,
//! and do not distinguish the registers, operands and predecessors of an instruction.

use bpfdiff_isa::Insn;
use bpfdiff_model::{Flow, Observer, Step};

use std::sync::atomic::{AtomicU8, Ordering};

/// libFuzzer clears and scans every counter for each input, so features are hashed into few.
const COUNTER_BITS: u32 = 16;
const COUNTER_COUNT: usize = 1 << COUNTER_BITS;

#[allow(unsafe_code, reason = "libFuzzer finds counters by the name of their section")]
#[unsafe(link_section = "__libfuzzer_extra_counters")]
#[used]
static COUNTERS: [AtomicU8; COUNTER_COUNT] = [const { AtomicU8::new(0) }; COUNTER_COUNT];

/// The property of a step that a feature combines with the instruction form.
enum FeatureKind {
    Registers,
    OperandClasses,
    PreviousForm,
    Relations,
    JumpDistance,
}

/// Maps each step of the model to coverage features, and sets libFuzzer's counters for new ones.
///
/// A program has thousands of features, and libFuzzer's work for each would exceed the cost of the
/// run. A counter is therefore set only for the first compared program that has its feature.
pub(crate) struct ModelCoverage {
    is_seen: Box<[bool; COUNTER_COUNT]>,
    /// The counters that the current input has reached first.
    new_counters: Vec<u16>,
    previous: Insn,
}

impl ModelCoverage {
    pub(crate) fn new() -> Self {
        Self {
            is_seen: Box::new([false; COUNTER_COUNT]),
            new_counters: Vec::new(),
            previous: Insn::EXIT,
        }
    }

    /// Returns the number of counters that have been set.
    pub(crate) fn count_coverage(&self) -> u64 {
        self.is_seen.iter().filter(|&&is_seen| is_seen).count() as u64
    }

    /// Sets the new counters if the program `was_compared`, and otherwise marks them unseen again.
    /// Returns true if a counter was set.
    pub(crate) fn finish_input(&mut self, was_compared: bool) -> bool {
        self.previous = Insn::EXIT;
        let has_new_counters = was_compared && !self.new_counters.is_empty();
        for index in self.new_counters.drain(..).map(usize::from) {
            self.is_seen[index] = was_compared;
            COUNTERS[index].store(was_compared.into(), Ordering::Relaxed);
        }
        has_new_counters
    }

    #[inline]
    fn record_feature(&mut self, kind: FeatureKind, form: u32, value: u32) {
        let key = (kind as u32) << 24 | form << 16 | value;
        let index = (key.wrapping_mul(0x9e37_79b1) >> (32 - COUNTER_BITS)) as u16;
        if !self.is_seen[usize::from(index)] {
            self.is_seen[usize::from(index)] = true;
            self.new_counters.push(index);
        }
    }
}

/// Returns two bits for each half of `value`: 1 for zero, 2 for all ones, 3 for the sign bit alone,
/// and 0 for anything else.
#[inline]
fn classify_operand(value: u64) -> u32 {
    let classify_half = |half: u32| {
        u32::from(half == 0) + 2 * u32::from(half == u32::MAX) + 3 * u32::from(half == 1 << 31)
    };
    classify_half(value as u32) << 2 | classify_half((value >> 32) as u32)
}

/// Returns one bit for each way in which `insn` can share an operand with the `previous` instruction.
#[inline]
fn classify_relations(previous: &Insn, insn: &Insn) -> u32 {
    u32::from(insn.dst == previous.dst)
        | u32::from(insn.src == previous.dst) << 1
        | u32::from(insn.dst == previous.src) << 2
        | u32::from(insn.src == previous.src) << 3
        | u32::from(insn.imm == previous.imm) << 4
        | u32::from(insn.offset == previous.offset) << 5
}

impl Observer for ModelCoverage {
    #[inline(always)]
    fn on_step(&mut self, step: &Step<'_>) {
        let insn = step.insn;
        let form = insn.form.index() as u32;
        self.record_feature(
            FeatureKind::Registers,
            form,
            (insn.dst.index() << 4 | insn.src.index()) as u32,
        );
        let operand_classes = classify_operand(step.dst) << 4 | classify_operand(step.src);
        self.record_feature(FeatureKind::OperandClasses, form, operand_classes);
        self.record_feature(FeatureKind::PreviousForm, form, self.previous.form.index() as u32);
        self.record_feature(FeatureKind::Relations, form, classify_relations(&self.previous, insn));
        self.previous = *insn;
        if step.flow != Ok(Flow::Next) {
            let magnitude = insn.offset.unsigned_abs().leading_zeros();
            self.record_feature(
                FeatureKind::JumpDistance,
                form,
                magnitude << 1 | u32::from(insn.offset < 0),
            );
        }
    }
}
