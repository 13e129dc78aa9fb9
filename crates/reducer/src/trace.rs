//! A record of each instruction that the model executes, with dynamic liveness.

use bpfdiff_isa::{Insn, InsnKind, Reg, RegSet, Semantics, Slot};
use bpfdiff_model::{ExecutionResult, Flow, Model, Step};
use bpfdiff_testcase::Case;

/// A longer run is truncated, and the passes that use values then have no effect on it.
pub(crate) const MAX_TRACE_STEPS: u64 = 2_000_000;

/// One executed instruction.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// The instruction's first slot.
    pub slot: Slot,
    /// The instruction.
    pub insn: Insn,
    /// The destination register before the instruction.
    pub dst: u64,
    /// The source register before the instruction, or else the immediate.
    pub src: u64,
    /// Where control went next, or `None` if the instruction stopped the run.
    pub flow: Option<Flow>,
    /// The call depth, which is 0 in the entry function.
    pub depth: usize,
    /// The value that the instruction wrote to a register, if it is a defined scalar.
    pub result: Option<u64>,
    /// The registers that hold defined scalars afterwards.
    pub defined: RegSet,
    /// The registers whose values afterwards can still reach compared state.
    pub live: RegSet,
}

impl Event {
    /// Returns true if the instruction entered a local function.
    pub fn is_local_call(&self) -> bool {
        matches!(self.flow, Some(Flow::Call | Flow::CallAddress(_)))
    }

    /// Returns true if the instruction's only effect was to write a register that is not live.
    pub(crate) fn is_dead(&self) -> bool {
        let has_side_effects = matches!(
            self.insn.kind(),
            InsnKind::Atomic(..)
                | InsnKind::CallHelper
                | InsnKind::CallRegister
                | InsnKind::CallBtf
        );
        self.flow == Some(Flow::Next)
            && !has_side_effects
            && self.insn.written_register().is_some_and(|reg| !self.live.contains(reg))
    }

    /// Returns true if `step` executes the same form on the same operands. The operands of a memory
    /// access or an indirect call are addresses that change with the layout, and are ignored.
    pub(crate) fn is_repeated_by(&self, step: &Step<'_>) -> bool {
        let Insn { form, dst, .. } = self.insn;
        if step.insn.form != form {
            return false;
        }
        if form.kind().access_size().is_some() || form.kind() == InsnKind::CallRegister {
            return true;
        }
        let has_same_dst = step.dst == self.dst || !self.insn.read_registers().contains(dst);
        let has_same_src = step.src == self.src || !(form.has_imm() || form.has_src());
        has_same_dst && has_same_src
    }
}

/// The model's run of one case.
pub struct Trace {
    /// The executed instructions, in order.
    pub events: Vec<Event>,
    /// How the run ended.
    pub result: ExecutionResult,
}

impl Trace {
    pub(crate) fn record(case: &Case) -> Self {
        let calls_clobber_registers =
            !case.dialect().semantics().contains(Semantics::CALLS_PRESERVE_REGISTERS);
        let mut events = Vec::new();
        let mut defined_in_callers = Vec::new();
        let mut model = Model::default();
        model.set_step_limit(MAX_TRACE_STEPS);
        let result = model.run(case, &mut |step: &Step<'_>| {
            let mut event = create_event(step);
            // A step shows the machine before the frame changes.
            if calls_clobber_registers && event.is_local_call() {
                defined_in_callers.push(event.defined & RegSet::CALLEE_SAVED);
                event.defined &= RegSet::ARGUMENTS;
            } else if calls_clobber_registers && event.flow == Some(Flow::Exit) {
                let restored = defined_in_callers.pop().unwrap_or_default();
                event.defined = (event.defined & Reg::R0) | restored;
            }
            events.push(event);
        });
        compute_liveness(&mut events);
        Self { events, result }
    }
}

fn create_event(step: &Step<'_>) -> Event {
    let machine = step.machine;
    let written = step.insn.written_register().filter(|&reg| machine.is_defined(reg));
    Event {
        slot: step.slot,
        insn: *step.insn,
        dst: step.dst,
        src: step.src,
        flow: step.flow.ok(),
        depth: machine.depth(),
        result: written.map(|reg| machine.value(reg)),
        defined: RegSet::GENERAL.filter(|&reg| machine.is_defined(reg)).collect(),
        live: RegSet::NONE,
    }
}

/// Sets `live` in each of `events`, in one backward pass.
fn compute_liveness(events: &mut [Event]) {
    let mut live = RegSet::NONE;
    let mut live_in_callers = Vec::new();
    for event in events.iter_mut().rev() {
        event.live = live;
        if event.flow == Some(Flow::Exit) && event.depth > 0 {
            live_in_callers.push(live & RegSet::CALLEE_SAVED);
            live -= RegSet::CALLEE_SAVED;
        } else if event.is_local_call() {
            live |= live_in_callers.pop().unwrap_or_default() | event.insn.read_registers();
        } else if !event.is_dead() {
            let written: RegSet = event.insn.written_register().into_iter().collect();
            live = (live - written) | event.insn.read_registers();
        }
        match event.insn.kind() {
            InsnKind::CallHelper | InsnKind::CallBtf => live |= RegSet::ARGUMENTS,
            InsnKind::CallRegister if !event.is_local_call() => live |= RegSet::ARGUMENTS,
            // Linux takes the packet from the context in r6.
            InsnKind::LoadPacket(..) if !event.is_dead() && !event.defined.contains(Reg::R6) => {
                live |= Reg::R6
            }
            _ => {}
        }
    }
}
