//! Counts how many programs contain each of the patterns that have triggered publicly reported
//! bugs. The pattern names are keys of the JSON output.

use crate::linux_patterns::match_linux_patterns;
use bpfdiff_isa::{AluOp, AtomicOp, Features, Insn, InsnKind, Reg, RegSet, Size, Width};
use bpfdiff_model::{
    ExecutionResult, Fault, Flow, INPUT_START, Model, STACK_START, Step, StopReason, TEXT_START,
    arithmetic::{evaluate, sign_extend},
    helpers::Helper,
};
use bpfdiff_oracle::validity::find_required_features;
use bpfdiff_testcase::Case;
use std::{collections::BTreeMap, ops::Range};

/// A name, and a predicate on one executed instruction.
type StepPattern = (&'static str, fn(&Step<'_>, &Case) -> bool);
/// A name, and a predicate on a complete run.
type RunPattern = (&'static str, fn(&RunSummary<'_>) -> bool);

/// The properties of a run on the model that a [`RunPattern`] can test.
struct RunSummary<'a> {
    case: &'a Case,
    result: ExecutionResult,
    step_count: u64,
    /// Whether both the entry function and a callee accessed the stack through r10.
    uses_stack_across_calls: bool,
}

#[rustfmt::skip]
const STEP_PATTERNS: &[StepPattern] = &[
    ("registers: dst equals src", |step, _| step.insn.form.has_src() && step.insn.dst == step.insn.src),
    ("registers: shift by a register", |step, _| step.insn.form.has_src() && get_alu_op(step).is_some_and(AluOp::is_shift)),
    ("registers: division by a register", |step, _| step.insn.form.has_src() && get_alu_op(step).is_some_and(AluOp::is_division)),
    ("registers: atomic with r0", |step, _| {
        matches!(step.insn.kind(), InsnKind::Atomic(op, _) if op == AtomicOp::CmpXchg || step.insn.src == Reg::R0)
    }),
    ("values: dirty upper half", |step, _| step.insn.kind().width() == Width::W32 && step.dst >> 32 != 0),
    ("values: identity operation", |step, _| {
        get_alu_op(step).is_some() && evaluate(step.insn.kind(), step.dst, step.src, step.machine.semantics()) == Some(step.dst)
    }),
    ("values: 0", |step, _| has_operand(step, 0)),
    ("values: 1", |step, _| has_operand(step, 1)),
    ("values: -1", |step, _| has_operand(step, -1)),
    ("values: 32-bit minimum", |step, _| has_operand(step, i32::MIN.into())),
    ("values: 64-bit minimum", |step, _| has_operand(step, i64::MIN)),
    ("values: 2^32", |step, _| has_operand(step, 1 << 32)),
    ("values: immediate at an 8-bit limit", |step, _| is_at_signed_limit(step.insn.imm, 8)),
    ("values: immediate at a 12-bit limit", |step, _| is_at_signed_limit(step.insn.imm, 12)),
    ("values: immediate at a 16-bit limit", |step, _| is_at_signed_limit(step.insn.imm, 16)),
    ("values: displacement at an 8-bit limit", |step, _| step.insn.base_register().is_some() && is_at_signed_limit(step.insn.offset.into(), 8)),
    ("values: displacement at a 12-bit limit", |step, _| step.insn.base_register().is_some() && is_at_signed_limit(step.insn.offset.into(), 12)),
    ("values: displacement at a 16-bit limit", |step, _| step.insn.base_register().is_some() && is_at_signed_limit(step.insn.offset.into(), 16)),
    ("values: bitmask", |step, _| {
        let shifted = step.src.wrapping_shr(step.src.trailing_zeros());
        get_alu_op(step).is_some() && step.src & 1 == 0 && shifted > 3 && (shifted + 1).is_power_of_two()
    }),
    ("values: shift by the width", |step, _| get_alu_op(step).is_some_and(AluOp::is_shift) && step.src == get_width_bits(step)),
    ("values: shift past the width", |step, _| get_alu_op(step).is_some_and(AluOp::is_shift) && step.src > get_width_bits(step)),
    ("layout: jump to slot 0", |step, _| step.flow == Ok(Flow::Jump) && step.slot.jump_target(step.insn.offset) == 0),
    ("layout: a jump in slot 0", |step, _| step.slot.0 == 0 && step.insn.kind().has_target() && step.flow != Ok(Flow::Call)),
    ("layout: a backward jump in the last slot", |step, case| step.flow == Ok(Flow::Jump) && step.slot.index() + 1 == case.code.insns().len()),
    ("calls: in slot 0", |step, _| step.slot.0 == 0 && step.flow == Ok(Flow::Call)),
    ("layout: backward jump", |step, _| step.flow == Ok(Flow::Jump) && step.insn.offset < 0),
    ("layout: jump over 8 to 48 slots, around 128 bytes of host code", |step, _| {
        step.flow == Ok(Flow::Jump) && (8..=48).contains(&step.insn.offset.abs())
    }),
    ("layout: jump at the limit of its field", |step, _| step.flow == Ok(Flow::Jump) && step.insn.offset.abs() >= 32_767),
    ("calls: backward", |step, _| step.flow == Ok(Flow::Call) && step.insn.offset < 0),
    ("calls: indirect", |step, _| matches!(step.flow, Ok(Flow::CallAddress(_)))),
    ("calls: nested to the limit", |step, case| step.machine.depth() + 1 == case.settings.max_frames as usize),
    ("calls: in the last slot", |step, case| step.flow == Ok(Flow::Call) && step.slot.index() + 1 == case.code.insns().len()),
    ("calls: helper that overwrites host registers", |step, _| step.insn.kind() == InsnKind::CallHelper && step.flow.is_ok()),
    ("calls: helper that checks stack alignment", |step, _| {
        step.insn.kind() == InsnKind::CallHelper && step.insn.imm == i64::from(Helper::StackAlignment.id())
    }),
    ("calls: helper that fails", |step, _| step.flow == Err(Fault::HelperFailed.into())),
    ("calls: into an lddw", |step, _| step.insn.kind() == InsnKind::Continuation),
    ("calls: just outside the code", |step, case| {
        let adjacent_addresses = [TEXT_START - 8, TEXT_START + case.code.bytes().len() as u64];
        matches!(step.flow, Ok(Flow::CallAddress(address)) if adjacent_addresses.contains(&(address & !7)))
    }),
    ("memory: at a region's end", |step, case| get_accessed_range(step).is_some_and(|range| range.end == get_input_end(case))),
    ("memory: across a region's end", |step, case| crosses_boundary(step, get_input_end(case))),
    ("memory: just past a region's end", |step, case| get_accessed_range(step).is_some_and(|range| range.start == get_input_end(case))),
    ("memory: across a 4 GiB edge", |step, _| (1..=5).any(|region| crosses_boundary(step, region << 32))),
    ("memory: across 2^64", |step, _| crosses_boundary(step, 0)),
];

#[rustfmt::skip]
const RUN_PATTERNS: &[RunPattern] = &[
    ("layout: several exits", |run| run.case.code.insns().iter().filter(|insn| insn.kind() == InsnKind::Exit).count() > 1),
    ("layout: past 600 slots", |run| run.case.code.insns().len() > 600),
    ("layout: past 4,096 slots", |run| run.case.code.insns().len() > 4096),
    ("layout: past 32,768 slots", |run| run.case.code.insns().len() > 32_768),
    ("layout: past 65,536 slots", |run| run.case.code.insns().len() > 65_536),
    ("layout: running off the end", |run| run.ends_in_fault(Fault::RanOffTheEnd)),
    ("values: division by zero faults", |run| run.ends_in_fault(Fault::DivisionByZero)),
    ("values: division overflows", |run| run.ends_in_fault(Fault::DivisionOverflow)),
    ("calls: recursive", |run| matches!(run.result, ExecutionResult::Returned(_)) && find_required_features(run.case).contains(Features::RECURSION)),
    ("calls: nested past the limit", |run| run.ends_in_fault(Fault::CallTooDeep)),
    ("calls: stack use on both sides", |run| run.uses_stack_across_calls),
    ("meter: budget of 0", |run| run.case.settings.budget == Some(0)),
    ("meter: budget runs out", |run| run.ends_in_fault(Fault::OutOfBudget)),
    ("meter: budget runs out at an exit", |run| {
        let is_exit = |index: usize| run.case.code.insns().get(index).is_some_and(|insn| insn.kind() == InsnKind::Exit);
        matches!(run.result, ExecutionResult::Stopped(StopReason::Fault(Fault::OutOfBudget), slot) if is_exit(slot.index()))
    }),
    ("meter: budget is the true count", |run| !run.ends_in_fault(Fault::OutOfBudget) && run.case.settings.budget == Some(run.step_count)),
    ("meter: budget is one past the true count", |run| run.case.settings.budget == Some(run.step_count + 1)),
];

/// The roles in which an instruction can use a register. Each register in each role is a pattern.
const REGISTER_ROLES: [&str; 3] = ["base", "source", "destination"];

/// The number of recorded programs that contain each pattern.
pub struct PatternCoverage {
    model: Model,
    /// Indexed like `STEP_PATTERNS`.
    step_pattern_counts: Vec<u64>,
    /// Indexed like `RUN_PATTERNS`.
    run_pattern_counts: Vec<u64>,
    /// Indexed like `REGISTER_ROLES`, and then by register.
    register_counts: [[u64; Reg::TABLE_SIZE]; REGISTER_ROLES.len()],
    /// The counts of the patterns of Linux. It is empty until a program for Linux is recorded.
    linux_counts: BTreeMap<String, u64>,
}

impl Default for PatternCoverage {
    fn default() -> Self {
        Self {
            model: Model::default(),
            step_pattern_counts: vec![0; STEP_PATTERNS.len()],
            run_pattern_counts: vec![0; RUN_PATTERNS.len()],
            register_counts: Default::default(),
            linux_counts: BTreeMap::new(),
        }
    }
}

impl PatternCoverage {
    /// Runs `case` on the model, and increments the count of each pattern that it contains.
    pub fn record_case(&mut self, case: &Case) {
        let mut step_matches = [false; STEP_PATTERNS.len()];
        let mut registers_by_role = [RegSet::NONE; REGISTER_ROLES.len()];
        let mut entry_uses_stack = false;
        let mut callee_uses_stack = false;
        let result = self.model.run(case, &mut |step: &Step<'_>| {
            for (is_matched, (_, predicate)) in step_matches.iter_mut().zip(STEP_PATTERNS) {
                *is_matched = *is_matched || predicate(step, case);
            }
            let operands = get_registers_by_role(step.insn);
            for (registers, operand) in registers_by_role.iter_mut().zip(operands) {
                *registers |= operand;
            }
            if is_frame_access(step) {
                if step.machine.depth() == 0 {
                    entry_uses_stack = true;
                } else {
                    callee_uses_stack = true;
                }
            }
        });
        let run = RunSummary {
            case,
            result,
            step_count: self.model.steps(),
            uses_stack_across_calls: entry_uses_stack && callee_uses_stack,
        };

        for (count, is_matched) in self.step_pattern_counts.iter_mut().zip(step_matches) {
            *count += u64::from(is_matched);
        }
        for (count, (_, predicate)) in self.run_pattern_counts.iter_mut().zip(RUN_PATTERNS) {
            *count += u64::from(predicate(&run));
        }
        if case.dialect().has_context_argument() {
            for (name, is_matched) in match_linux_patterns(case) {
                *self.linux_counts.entry(format!("linux: {name}")).or_default() +=
                    u64::from(is_matched);
            }
        }
        for (counts, registers) in self.register_counts.iter_mut().zip(registers_by_role) {
            for reg in registers {
                counts[reg.index()] += 1;
            }
        }
    }

    /// Returns the count of every pattern by name, including counts of 0.
    pub fn collect_counts(&self) -> BTreeMap<String, u64> {
        let mut counts = self.linux_counts.clone();
        for (&(name, _), &count) in STEP_PATTERNS.iter().zip(&self.step_pattern_counts) {
            counts.insert(name.to_string(), count);
        }
        for (&(name, _), &count) in RUN_PATTERNS.iter().zip(&self.run_pattern_counts) {
            counts.insert(name.to_string(), count);
        }
        for (role, role_counts) in REGISTER_ROLES.iter().zip(&self.register_counts) {
            for reg in RegSet::GENERAL | Reg::FRAME {
                counts.insert(format!("registers: {reg} as {role}"), role_counts[reg.index()]);
            }
        }
        counts
    }
}

impl RunSummary<'_> {
    fn ends_in_fault(&self, fault: Fault) -> bool {
        match self.result {
            ExecutionResult::Stopped(reason, _) => reason == StopReason::Fault(fault),
            ExecutionResult::Returned(_) => false,
        }
    }
}

/// Returns the register that `insn` uses in each of `REGISTER_ROLES`, if any.
fn get_registers_by_role(insn: &Insn) -> [Option<Reg>; REGISTER_ROLES.len()] {
    let base = insn.base_register();
    let source = if insn.form.has_src() && base != Some(insn.src) { Some(insn.src) } else { None };
    [base, source, insn.written_register()]
}

fn get_alu_op(step: &Step<'_>) -> Option<AluOp> {
    if let InsnKind::Alu(op, ..) = step.insn.kind() { Some(op) } else { None }
}

fn get_width_bits(step: &Step<'_>) -> u64 {
    step.insn.kind().width().bits().into()
}

/// Returns true if `step` is an ALU operation or a conditional jump with an operand that equals
/// `value` when sign-extended from the instruction's width.
fn has_operand(step: &Step<'_>, value: i64) -> bool {
    let equals_value = |operand| sign_extend(operand, get_width_bits(step) as u32) as i64 == value;
    matches!(step.insn.kind(), InsnKind::Alu(..) | InsnKind::Branch(..))
        && (equals_value(step.dst) || equals_value(step.src))
}

/// Returns true if `value` is the minimum or the maximum of a signed field of `bits` bits, or is
/// outside that range by one.
fn is_at_signed_limit(value: i64, bits: u32) -> bool {
    let max = (1 << (bits - 1)) - 1;
    let min = -max - 1;
    [min - 1, min, max, max + 1].contains(&value)
}

/// Returns the addresses that a load, store or atomic operation accesses. The end wraps at 2^64.
fn get_accessed_range(step: &Step<'_>) -> Option<Range<u64>> {
    let size = step.insn.kind().access_size().map(Size::bytes)?;
    let start = step.address()?;
    Some(start..start.wrapping_add(size as u64))
}

/// Returns true if `step` accesses the stack region with r10 as its base register.
fn is_frame_access(step: &Step<'_>) -> bool {
    step.insn.base_register() == Some(Reg::FRAME)
        && get_accessed_range(step).is_some_and(|range| range.start >> 32 == STACK_START >> 32)
}

/// Returns true if `step` accesses both the byte at `boundary` and the byte before it.
fn crosses_boundary(step: &Step<'_>, boundary: u64) -> bool {
    let Some(range) = get_accessed_range(step) else {
        return false;
    };
    let bytes_before = boundary.wrapping_sub(range.start);
    let bytes_after = range.end.wrapping_sub(boundary);
    (1..8).contains(&bytes_before) && (1..8).contains(&bytes_after)
}

/// Returns the first address after the input memory of `case`.
fn get_input_end(case: &Case) -> u64 {
    INPUT_START + case.memory.len() as u64
}
