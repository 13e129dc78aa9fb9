//! The reference model with injected faults, as a [`FaultyRuntime`] or as a plugin.

mod plugin;
mod runtime;

pub use plugin::{install_plugin, read_hung_process_ids};
pub use runtime::FaultyRuntime;

use bpfdiff_isa::{Form, Insn, InsnKind, Reg};
use bpfdiff_model::{ExecutionResult, Flow, Model, Step};
use bpfdiff_testcase::Case;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use std::{cell::Cell, ops::RangeInclusive, thread, time::Duration};

/// The result of a run that an injected wrong value has stopped before its `exit`.
const CORRUPT_RESULT: u64 = 0xdead_beef_dead_beef;

/// A bug, which has `effect` at each instruction that satisfies all `conditions`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    conditions: Vec<Condition>,
    effect: Effect,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Condition {
    /// The instruction has one of the forms with these names.
    Forms(Vec<String>),
    Immediate(RangeInclusive<i64>),
    Offset(RangeInclusive<i32>),
    /// The instruction calls a helper whose id is in the range.
    HelperId(RangeInclusive<i64>),
    /// The program's length in slots is in the range.
    SlotCount(RangeInclusive<usize>),
    /// The runtime has received at least this many programs, including the current one.
    MinRunNumber(u64),
    /// At run time, the second operand is zero.
    ZeroDivisor,
    /// At run time, the previous instruction has jumped to this one.
    JumpTarget,
    /// At run time, the call depth is at least this. The entry function has depth 0.
    MinCallDepth(usize),
    /// At run time, the instruction accesses the stack more than this many bytes below r10.
    FrameBytesAbove(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Effect {
    /// Inverts bit 0 of the written register, or of a stored immediate.
    WrongValue,
    /// Rejects the program with this message, even if the instruction is unreachable.
    Rejection(String),
    /// Sleeps for this long while it loads the program.
    Delay(Duration),
    /// Ends the run with this error message.
    Error(String),
    /// Raises the signal with this number.
    Signal(i32),
    Hang,
    /// Writes this text to stderr, and continues.
    Stderr(String),
}

impl Condition {
    /// # Panics
    ///
    /// If one of `names` is not the name of a form.
    pub fn from_forms(names: &[&str]) -> Self {
        for name in names {
            assert!(Form::from_name(name).is_some(), "unknown form `{name}`");
        }
        Self::Forms(names.iter().map(ToString::to_string).collect())
    }

    pub fn from_min_slot_count(slot_count: usize) -> Self {
        Self::SlotCount(slot_count..=usize::MAX)
    }

    /// Returns, for each slot of `case`, false if the condition cannot hold there.
    fn match_slots(&self, case: &Case, run_number: u64) -> Vec<bool> {
        let insns = case.code.insns();
        let forms: Vec<_> = match self {
            Self::Forms(names) => names.iter().filter_map(|name| Form::from_name(name)).collect(),
            _ => Vec::new(),
        };
        let matches_insn = |insn: &Insn| match self {
            Self::Forms(_) => forms.contains(&insn.form),
            Self::Immediate(range) => range.contains(&insn.imm),
            Self::Offset(range) => range.contains(&insn.offset),
            Self::HelperId(range) => {
                insn.kind() == InsnKind::CallHelper && range.contains(&insn.imm)
            }
            Self::SlotCount(range) => range.contains(&insns.len()),
            Self::MinRunNumber(minimum) => run_number >= *minimum,
            _ => true,
        };
        insns.iter().map(matches_insn).collect()
    }

    /// Returns false if this is a run-time condition that does not hold at `step`.
    fn matches_step(&self, case: &Case, step: &Step<'_>, is_jump_target: bool) -> bool {
        match self {
            Self::ZeroDivisor => step.src & step.insn.kind().width().mask() == 0,
            Self::JumpTarget => is_jump_target,
            Self::MinCallDepth(minimum) => step.machine.depth() >= *minimum,
            Self::FrameBytesAbove(limit) => step.address().is_some_and(|address| {
                let frame_pointer = step.machine.value(Reg::FRAME);
                let frame_start = frame_pointer - u64::from(case.settings.frame_size);
                (frame_start..frame_pointer - limit).contains(&address)
            }),
            _ => true,
        }
    }
}

impl Effect {
    pub const SEGMENTATION_FAULT: Self = Self::Signal(Signal::SIGSEGV as i32);
}

impl Fault {
    pub fn new(conditions: impl Into<Vec<Condition>>, effect: Effect) -> Self {
        Self { conditions: conditions.into(), effect }
    }

    /// Creates a fault of every instruction whose form is `form_name`.
    pub fn from_form(form_name: &str, effect: Effect) -> Self {
        Self::new([Condition::from_forms(&[form_name])], effect)
    }

    /// Returns, for each slot of `case`, whether all load-time conditions hold.
    fn match_slots(&self, case: &Case, run_number: u64) -> Vec<bool> {
        let mut matches = vec![true; case.code.insns().len()];
        for condition in &self.conditions {
            for (all, one) in matches.iter_mut().zip(condition.match_slots(case, run_number)) {
                *all &= one;
            }
        }
        matches
    }
}

/// The reason why a run has no result.
enum Failure {
    Error(String),
    Signal(Signal),
    Hang,
}

/// A program that has been loaded into a runtime with faults.
struct LoadedProgram<'a> {
    case: Case,
    /// Each fault that can occur, with the result of [`Fault::match_slots`].
    faults: Vec<(&'a Fault, Vec<bool>)>,
}

impl<'a> LoadedProgram<'a> {
    /// Applies the load-time effects of `faults`. The error is the message of a rejection.
    fn load(case: &Case, faults: &'a [Fault], run_number: u64) -> Result<Self, String> {
        let mut insns = case.code.insns().to_vec();
        let mut run_time_faults = Vec::new();
        for fault in faults {
            let matches = fault.match_slots(case, run_number);
            let Some(first_slot) = matches.iter().position(|&is_match| is_match) else { continue };
            match &fault.effect {
                Effect::Rejection(message) => {
                    return Err(format!("{message} at slot {first_slot}"));
                }
                Effect::Delay(duration) => thread::sleep(*duration),
                Effect::WrongValue => {
                    for (insn, &is_match) in insns.iter_mut().zip(&matches) {
                        let is_store = matches!(insn.kind(), InsnKind::Store(..));
                        insn.imm ^= i64::from(is_match && is_store && insn.form.has_imm());
                    }
                }
                _ => {}
            }
            run_time_faults.push((fault, matches));
        }
        let mut case = case.clone();
        case.code.rewrite(case.dialect(), |slots| *slots = insns);
        Ok(Self { case, faults: run_time_faults })
    }

    /// Runs the program, and appends the text of each [`Effect::Stderr`] to `stderr` once.
    fn run(&self, stderr: &mut String) -> Result<u64, Failure> {
        let mut failure = None;
        let mut has_wrong_value = false;
        let mut is_jump_target = false;
        let wrong_register = Cell::new(None);
        let mut observer = |step: &Step<'_>| {
            for (Fault { conditions, effect }, matches) in &self.faults {
                let holds = |condition: &Condition| {
                    condition.matches_step(&self.case, step, is_jump_target)
                };
                if failure.is_some() || !matches[step.slot.index()] || !conditions.iter().all(holds)
                {
                    continue;
                }
                match effect {
                    Effect::WrongValue => {
                        has_wrong_value = true;
                        wrong_register.set(step.insn.written_register());
                    }
                    Effect::Error(message) => failure = Some(Failure::Error(message.clone())),
                    Effect::Signal(number) => {
                        failure = Some(Failure::Signal(Signal::try_from(*number).unwrap()));
                    }
                    Effect::Hang => failure = Some(Failure::Hang),
                    Effect::Stderr(text) if !stderr.contains(text) => stderr.push_str(text),
                    Effect::Stderr(_) | Effect::Rejection(_) | Effect::Delay(_) => {}
                }
            }
            is_jump_target = step.flow == Ok(Flow::Jump);
        };
        let result =
            Model::default().run_with_injection(&self.case, &mut observer, |_, machine| {
                if let Some(register) = wrong_register.take() {
                    machine.flip_bits(register, 1);
                }
            });
        match (failure, result) {
            (Some(failure), _) => Err(failure),
            (None, ExecutionResult::Returned(result)) => Ok(result),
            (None, _) if has_wrong_value => Ok(CORRUPT_RESULT),
            (None, stopped) => Err(Failure::Error(format!("the model stopped with {stopped}"))),
        }
    }
}
