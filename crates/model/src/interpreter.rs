//! The bytecode interpreter, which drives a [`Machine`].

use crate::{
    address::TEXT_START,
    machine::{Flow, Machine},
    result::{ExecutionResult, Fault, StopReason, Undefined},
};
use bpfdiff_isa::{Insn, Reg, Slot};
use bpfdiff_testcase::Case;

/// Maximum number of instructions in one run. A longer run ends in [`Undefined::TooManySteps`].
pub const MAX_STEPS: u64 = 10_000_000;

/// A record of one executed instruction.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// The slot of the instruction.
    pub slot: Slot,
    /// The instruction.
    pub insn: &'a Insn,
    /// The value of the destination register before the instruction.
    pub dst: u64,
    /// The value of the source register before the instruction, or the immediate if there is no
    /// source register.
    pub src: u64,
    /// The requested control transfer, or the reason why the instruction did not complete.
    pub flow: Result<Flow, StopReason>,
    /// The state after the instruction, but before a call or an `exit` pushes or pops a frame.
    pub machine: &'a Machine,
}

impl Step<'_> {
    /// Returns the address of a load, a store or an atomic operation, in the model's address space.
    #[inline]
    pub fn address(&self) -> Option<u64> {
        let is_src_base = self.insn.base_register()? == self.insn.src && self.insn.form.has_src();
        let base = if is_src_base { self.src } else { self.dst };
        Some(base.wrapping_add(self.insn.offset as u64))
    }
}

/// Receives each step of a run. `()` ignores all steps.
pub trait Observer {
    /// Called after each instruction, including one that stops the run.
    fn on_step(&mut self, step: &Step<'_>);
}

impl Observer for () {
    #[inline]
    fn on_step(&mut self, _: &Step<'_>) {}
}

impl<F: FnMut(&Step<'_>)> Observer for F {
    #[inline]
    fn on_step(&mut self, step: &Step<'_>) {
        self(step);
    }
}

/// The reference interpreter. It retains the final state of the last run, and reuses its buffers
/// for the next.
#[derive(Clone, Debug, Default)]
pub struct Model {
    machine: Machine,
    reached: Vec<bool>,
    steps: u64,
    step_limit: Option<u64>,
}

impl Model {
    /// Limits all later runs to `limit` steps, or to [`MAX_STEPS`] if that is lower.
    pub fn set_step_limit(&mut self, limit: u64) {
        self.step_limit = Some(limit.min(MAX_STEPS));
    }

    /// Runs `case`, and reports each step to `observer`.
    pub fn run(&mut self, case: &Case, observer: &mut impl Observer) -> ExecutionResult {
        self.run_with_injection(case, observer, |_, _| {})
    }

    /// Like [`Model::run`], but calls `alter` after each step with the 1-based step number and the
    /// machine. Injecting an error this way measures whether a program exposes it.
    pub fn run_with_injection(
        &mut self,
        case: &Case,
        observer: &mut impl Observer,
        mut alter: impl FnMut(u64, &mut Machine),
    ) -> ExecutionResult {
        let insns = case.code.insns();
        let machine = &mut self.machine;
        machine.reset(case.dialect(), case.settings, &case.memory, &case.environment);
        self.reached.clear();
        self.reached.resize(insns.len(), false);
        let reached = &mut self.reached[..insns.len()];
        let model_limit = self.step_limit.unwrap_or(MAX_STEPS);
        let (limit, limit_reason) = match case.settings.budget {
            Some(budget) if budget <= model_limit => (budget, Fault::OutOfBudget.into()),
            _ => (model_limit, StopReason::from(Undefined::TooManySteps)),
        };

        let mut pc = 0;
        let mut steps = 0;
        let result = loop {
            let slot = Slot(pc as u32);
            if steps == limit {
                break ExecutionResult::Stopped(limit_reason, slot);
            }
            steps += 1;
            let Some(insn) = insns.get(pc) else {
                break ExecutionResult::Stopped(Fault::RanOffTheEnd.into(), slot);
            };
            reached[pc] = true;
            let dst = machine.value(insn.dst);
            let src = machine.operand(insn);
            let flow = machine.execute(insn);
            observer.on_step(&Step { slot, insn, dst, src, flow, machine });
            alter(steps, machine);
            if flow == Ok(Flow::Next) {
                pc += 1 + usize::from(insn.form.is_wide());
                continue;
            }
            match flow.and_then(|flow| transfer_control(machine, flow, slot, insn, insns.len())) {
                Ok(Some(target)) => pc = target,
                Ok(None) => break ExecutionResult::Returned(machine.result()),
                Err(reason) => break ExecutionResult::Stopped(reason, slot),
            }
        };
        self.steps = steps;
        machine.linux.attribute_result(result)
    }

    /// Returns the final state of the last run.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Returns, for each slot, whether the last run executed an instruction that starts there.
    pub fn reached(&self) -> &[bool] {
        &self.reached
    }

    /// Returns the number of instructions that the last run executed, including one that faulted.
    pub fn steps(&self) -> u64 {
        self.steps
    }
}

/// Performs the control transfer `flow` that `insn` at `slot` requested, in a program of
/// `slot_count` slots. Returns the next program counter, or `None` if the program exited with a
/// defined result.
#[inline]
fn transfer_control(
    machine: &mut Machine,
    flow: Flow,
    slot: Slot,
    insn: &Insn,
    slot_count: usize,
) -> Result<Option<usize>, StopReason> {
    let to_valid_index = |index: u64| (index < slot_count as u64).then_some(index as usize);
    let direct_target = to_valid_index(slot.jump_target(insn.offset) as u64);
    let next_slot = slot.jump_target(0) as u64;
    let pc = match flow {
        Flow::Next => next_slot as usize,
        Flow::Restart => 0,
        Flow::LoadAddress => {
            let target =
                slot.jump_target(insn.get_code_distance().ok_or(Undefined::PlatformObject)?);
            machine.assign_code_address(insn.dst, TEXT_START.wrapping_add_signed(8 * target));
            next_slot as usize + 1
        }
        Flow::JumpAddress(address) => to_valid_index(address.wrapping_sub(TEXT_START) / 8)
            .ok_or(Undefined::JumpOutsideCode)?,
        Flow::Jump => direct_target.ok_or(Undefined::JumpOutsideCode)?,
        Flow::Call => {
            let target = direct_target.ok_or(Undefined::JumpOutsideCode)?;
            machine.push_frame(next_slot)?;
            target
        }
        Flow::CallAddress(address) => {
            machine.push_frame(next_slot)?;
            to_valid_index(address.wrapping_sub(TEXT_START) / 8).ok_or(Fault::CallOutsideCode)?
        }
        Flow::Exit => match machine.pop_frame() {
            Some(return_address) => return_address as usize,
            None if machine.is_defined(Reg::R0) => return Ok(None),
            None => return Err(Undefined::Result.into()),
        },
    };
    Ok(Some(pc))
}
