//! Executes IR on the model's machine, incrementally while the program is being generated.

use crate::{
    constant::count_constant_steps,
    program::{FunctionId, Label, Node, Program, Site},
};
use bpfdiff_isa::{Insn, Reg};
use bpfdiff_model::{Fault, Flow, Machine, StopReason, TEXT_START};

/// The program counter of an [`Evaluator`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Position {
    At(Site),
    /// At a label, which may not be bound yet.
    AtLabel(Label),
    Finished,
}

impl Position {
    const ENTRY: Self = Self::At(Site { function: FunctionId::ENTRY, index: 0 });
}

/// An interpreter for the IR that pauses when it reaches code that does not exist yet.
#[derive(Clone, Debug)]
pub struct Evaluator {
    /// The state at the current position.
    pub machine: Machine,
    position: Position,
    steps: u64,
}

impl Default for Evaluator {
    fn default() -> Self {
        Self { machine: Machine::default(), position: Position::Finished, steps: 0 }
    }
}

impl Evaluator {
    /// Resets the machine to the initial state of `program`, at its entry point.
    pub fn start(&mut self, program: &Program) {
        self.machine.reset(
            program.dialect,
            program.settings,
            &program.memory,
            &program.environment,
        );
        self.position = Position::ENTRY;
        self.steps = 0;
    }

    /// Ends the evaluation. [`Evaluator::resume`] does nothing until the next [`Evaluator::start`].
    pub fn stop(&mut self) {
        self.position = Position::Finished;
    }

    /// Executes `program` until it exits, or reaches an unbound label or the end of a function.
    ///
    /// # Errors
    ///
    /// Fails if an instruction faults or is undefined. The next call continues with the following
    /// node.
    #[inline]
    pub fn resume(&mut self, program: &Program) -> Result<(), StopReason> {
        loop {
            let site = match self.position {
                Position::At(site) => Some(site),
                Position::AtLabel(label) => program.find_label(label),
                Position::Finished => None,
            };
            let Some(site) = site else { return Ok(()) };
            let Some(node) = program.nodes(site.function).get(site.index as usize) else {
                return Ok(());
            };
            self.execute_node(program, node, site)?;
        }
    }

    /// Appends `node` to `function`, and executes as much of `program` as that allows. An instruction
    /// that faults or is undefined is skipped.
    #[inline(always)]
    pub fn append_node(&mut self, program: &mut Program, function: FunctionId, node: Node) {
        let site = Site { function, index: program.nodes(function).len() as u32 };
        program.push(function, node);
        // Most nodes run at once, and their variant is known where this is inlined.
        if self.position == Position::At(site) {
            let _ = self.execute_node(program, &node, site);
            if self.position == Position::At(Site { index: site.index + 1, ..site }) {
                return;
            }
        }
        self.resume_past_faults(program);
    }

    #[inline(never)]
    fn resume_past_faults(&mut self, program: &Program) {
        while self.resume(program).is_err() {}
    }

    #[inline(always)]
    fn execute_node(
        &mut self,
        program: &Program,
        node: &Node,
        site: Site,
    ) -> Result<(), StopReason> {
        let next_site = Site { index: site.index + 1, ..site };
        self.position = Position::At(next_site);
        match *node {
            Node::Insn(ref insn) | Node::Access(ref insn, ..) => {
                self.execute_insn(insn, None, next_site)?;
            }
            // An omitted check is executed, so that values match those after repair.
            Node::Jump(ref insn, target) | Node::OmittedCheck(ref insn, target) => {
                self.execute_insn(insn, Some(target), next_site)?;
            }
            Node::Constant(dst, value) => self.load_constant(program, dst, value),
            // Slots are unknown before lowering, so the label's index stands for the slot.
            Node::CodeAddress(dst, label, _) => {
                let address = TEXT_START + 8 * u64::from(label.0);
                self.machine.assign_code_address(dst, address);
                self.steps += count_constant_steps(program.dialect, address);
            }
            Node::Index { .. } => {
                if let Some(insn) = node.insn() {
                    self.execute_insn(&insn, None, next_site)?;
                }
            }
            Node::Padding(ref insn, count) => {
                for _ in 0..count {
                    self.execute_insn(insn, None, next_site)?;
                }
            }
            Node::Label(_) | Node::BodyStart | Node::BodyEnd | Node::Removed => {}
        }
        Ok(())
    }

    /// Returns true if execution has jumped to `label`, and is paused until that is bound.
    #[inline]
    pub fn is_waiting_for(&self, label: Label) -> bool {
        self.position == Position::AtLabel(label)
    }

    /// Returns the program's result, or `None` if it has not exited.
    pub fn result(&self) -> Option<u64> {
        (self.position == Position::Finished).then(|| self.machine.result())
    }

    /// Returns the number of instructions that the lowered program executes up to this position.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// Counts one step for an instruction that will be inserted on the executed path later.
    pub fn count_step(&mut self) {
        self.steps += 1;
    }

    #[inline]
    fn load_constant(&mut self, program: &Program, dst: Reg, value: u64) {
        self.machine.assign(dst, value);
        self.steps += count_constant_steps(program.dialect, value);
    }

    /// Executes `insn` and updates the position. `target` is the label of a jump or a direct call,
    /// and `next_site` is the return address of a call.
    fn execute_insn(
        &mut self,
        insn: &Insn,
        target: Option<Label>,
        next_site: Site,
    ) -> Result<(), StopReason> {
        self.steps += 1;
        let flow = self.machine.execute(insn)?;
        let target = match flow {
            Flow::Next | Flow::LoadAddress => return Ok(()),
            Flow::Restart => {
                self.position = Position::ENTRY;
                return Ok(());
            }
            Flow::Exit => {
                self.position = match self.machine.pop_frame() {
                    Some(return_address) => Position::At(decode_return_address(return_address)),
                    None => Position::Finished,
                };
                return Ok(());
            }
            Flow::CallAddress(address) | Flow::JumpAddress(address) => Label(address as u32 / 8),
            Flow::Jump | Flow::Call => target.ok_or(Fault::CallOutsideCode)?,
        };
        if matches!(flow, Flow::Call | Flow::CallAddress(_)) {
            self.machine.push_frame(encode_return_address(next_site))?;
        }
        self.position = Position::AtLabel(target);
        Ok(())
    }
}

fn encode_return_address(site: Site) -> u64 {
    u64::from(site.function.0) << 32 | u64::from(site.index)
}

fn decode_return_address(address: u64) -> Site {
    Site { function: FunctionId((address >> 32) as u32), index: address as u32 }
}
