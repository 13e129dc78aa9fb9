//! The machine state: registers, call frames and memory.

use crate::{
    address::{CONTEXT_START, INPUT_START, STACK_START},
    helpers::ExpectedCall,
    linux::LinuxState,
    memory::Memory,
    result::Fault,
    tag::{Tag, Value},
};
use bpfdiff_isa::{Dialect, Insn, Reg, RegSet, Semantics};
use bpfdiff_testcase::{Environment, ProgramType, VmConfig};
use std::ops::RangeInclusive;

/// The indices of the registers that a return restores: r6 to r10.
const RESTORED_REGISTERS: RangeInclusive<usize> = 6..=10;

/// The control transfer that an instruction requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Continue with the next instruction.
    Next,
    /// Jump to the instruction's target.
    Jump,
    /// Call the instruction's target. The interpreter must call [`Machine::push_frame`].
    Call,
    /// Call the function at this code address. The interpreter must call [`Machine::push_frame`].
    CallAddress(u64),
    /// Jump to this code address.
    JumpAddress(u64),
    /// Continue with the next instruction. The interpreter must first call
    /// [`Machine::assign_code_address`] with the instruction's target.
    LoadAddress,
    /// Jump to the entry point, because the program tail-called itself.
    Restart,
    /// Return from the current function. The interpreter must call [`Machine::pop_frame`].
    Exit,
}

/// The caller's state during a call.
#[derive(Clone, Debug)]
struct Frame {
    saved_values: [u64; 5],
    saved_tags: [Tag; 5],
    return_address: u64,
}

/// The state of a running program, except for the program counter, which the interpreter owns.
#[derive(Clone, Debug)]
pub struct Machine {
    values: [u64; Reg::TABLE_SIZE],
    tags: [Tag; Reg::TABLE_SIZE],
    frames: Vec<Frame>,
    pub(crate) memory: Memory,
    pub(crate) helper_calls: Vec<ExpectedCall>,
    pub(crate) linux: LinuxState,
    pub(crate) dialect: Dialect,
    pub(crate) program_type: ProgramType,
    /// A cached copy of `dialect.semantics()`.
    semantics: Semantics,
    config: VmConfig,
}

impl Default for Machine {
    fn default() -> Self {
        let dialect = Dialect::Rfc9669;
        let config = VmConfig::for_dialect(dialect);
        Self {
            values: [0; Reg::TABLE_SIZE],
            tags: [Tag::UNDEFINED; Reg::TABLE_SIZE],
            frames: Vec::new(),
            memory: Memory::new(dialect.semantics(), config),
            helper_calls: Vec::new(),
            linux: LinuxState::default(),
            dialect,
            program_type: ProgramType::default(),
            semantics: dialect.semantics(),
            config,
        }
    }
}

impl Machine {
    /// Initializes the machine for the entry point of a program whose input memory is `input`.
    pub fn reset(
        &mut self,
        dialect: Dialect,
        config: VmConfig,
        input: &[u8],
        environment: &Environment,
    ) {
        self.dialect = dialect;
        self.program_type = environment.program_type;
        self.semantics = dialect.semantics();
        self.config = config;
        self.memory.reset(self.semantics, config, input, environment);
        self.frames.clear();
        self.helper_calls.clear();
        self.linux = LinuxState::default();
        self.reset_registers(input.len());
    }

    fn reset_registers(&mut self, input_len: usize) {
        let are_zeroed = self.semantics.contains(Semantics::ZEROED_REGISTERS);
        self.values = [0; Reg::TABLE_SIZE];
        self.tags = [Tag::for_scalar(are_zeroed); Reg::TABLE_SIZE];

        let argument = if self.semantics.contains(Semantics::CONTEXT_ARGUMENT) {
            Value::new(CONTEXT_START, Tag::CONTEXT)
        } else {
            Value::new(INPUT_START, self.get_address_tag(Tag::INPUT))
        };
        self.write_register(Reg::R1, argument);

        // If the input is empty, a runtime that zeroes r2 agrees with one that passes the length.
        let has_length =
            self.semantics.contains(Semantics::LENGTH_IN_R2) || are_zeroed && input_len == 0;
        self.write_register(Reg::R2, Value::new(input_len as u64, Tag::for_scalar(has_length)));

        let frame_end = if self.semantics.contains(Semantics::MANUAL_FRAMES) {
            self.config.stack_size() as u64
        } else {
            self.config.frame_size.into()
        };
        let frame_tag = self.get_address_tag(Tag::for_frame(0));
        self.write_register(Reg::FRAME, Value::new(STACK_START + frame_end, frame_tag));
    }

    /// Returns `region_tag`, or `DEFINED` if addresses are fixed and therefore ordinary scalars.
    fn get_address_tag(&self, region_tag: Tag) -> Tag {
        if self.semantics.contains(Semantics::FIXED_ADDRESSES) { Tag::DEFINED } else { region_tag }
    }

    /// Returns the bits of `reg`. A runtime must agree only if [`Machine::is_defined`] is true.
    #[inline]
    pub fn value(&self, reg: Reg) -> u64 {
        self.values[reg.index()]
    }

    /// Returns true if `reg` holds a scalar that is equal on all correct runtimes.
    #[inline]
    pub fn is_defined(&self, reg: Reg) -> bool {
        self.tags[reg.index()] == Tag::DEFINED
    }

    /// Returns r0, truncated to the dialect's result width.
    pub fn result(&self) -> u64 {
        self.value(Reg::R0) & self.dialect.result_width().mask()
    }

    /// Returns the second operand of `insn`: its source register if it has one, or its immediate.
    #[inline]
    pub fn operand(&self, insn: &Insn) -> u64 {
        std::hint::select_unpredictable(insn.form.has_src(), self.value(insn.src), insn.imm as u64)
    }

    /// Sets `reg` to the defined scalar `value`.
    #[inline]
    pub fn assign(&mut self, reg: Reg, value: u64) {
        self.write_register(reg, Value::defined(value));
    }

    /// Sets `reg` to the code address `address`, which is a scalar only if addresses are fixed.
    pub fn assign_code_address(&mut self, reg: Reg, address: u64) {
        self.write_register(reg, Value::new(address, self.get_address_tag(Tag::HANDLE)));
    }

    /// Inverts the given `bits` of `reg`, to simulate a miscompiled instruction.
    pub fn flip_bits(&mut self, reg: Reg, bits: u64) {
        self.values[reg.index()] ^= bits;
    }

    /// Returns the call depth, which is 0 in the entry function.
    #[inline]
    pub fn depth(&self) -> usize {
        self.frames.len()
    }

    /// Returns the 8 bytes at the negative `offset` from the top of the current frame, if they are
    /// a defined scalar.
    pub fn read_frame_word(&self, offset: i16) -> Option<u64> {
        let top = self.value(Reg::FRAME).wrapping_sub(STACK_START) as usize;
        let start = top
            .checked_add_signed(offset.into())
            .filter(|start| start.saturating_add(8) <= self.memory.stack.len())?;
        let bytes = *self.memory.stack.get_defined_bytes(start..start + 8)?.as_array()?;
        let is_big_endian = self.semantics().contains(Semantics::BIG_ENDIAN);
        Some(if is_big_endian { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) })
    }

    /// Returns the memory regions.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Returns the calls of registered helpers since the last reset, in order.
    pub fn helper_calls(&self) -> &[ExpectedCall] {
        &self.helper_calls
    }

    /// Returns the semantics of the current dialect.
    #[inline]
    pub fn semantics(&self) -> Semantics {
        self.semantics
    }

    /// Enters a function. The matching [`Machine::pop_frame`] returns `return_address`.
    ///
    /// # Errors
    ///
    /// Returns [`Fault::CallTooDeep`] if the call would exceed the maximum number of frames.
    pub fn push_frame(&mut self, return_address: u64) -> Result<(), Fault> {
        if self.depth() + 1 >= self.config.max_frames as usize {
            return Err(Fault::CallTooDeep);
        }
        self.frames.push(Frame {
            saved_values: std::array::from_fn(|index| self.values[RESTORED_REGISTERS][index]),
            saved_tags: std::array::from_fn(|index| self.tags[RESTORED_REGISTERS][index]),
            return_address,
        });
        if !self.semantics.contains(Semantics::MANUAL_FRAMES) {
            let stride = u64::from(self.config.frame_size) << u32::from(self.config.frame_gaps);
            self.values[Reg::FRAME.index()] += stride;
        }
        if !self.semantics.contains(Semantics::FIXED_ADDRESSES) {
            self.tags[Reg::FRAME.index()] = Tag::for_frame(self.depth());
        }
        if !self.semantics.contains(Semantics::ZEROED_STACK) {
            self.memory.invalidate_frame(self.depth());
        }
        self.clobber_registers(RegSet::CALLEE_SAVED | Reg::R0);
        Ok(())
    }

    /// Leaves the current function and returns its return address, or `None` in the entry function.
    pub fn pop_frame(&mut self) -> Option<u64> {
        let callee_depth = self.depth();
        let frame = self.frames.pop()?;
        self.values[RESTORED_REGISTERS].copy_from_slice(&frame.saved_values);
        self.tags[RESTORED_REGISTERS].copy_from_slice(&frame.saved_tags);
        self.clobber_registers(RegSet::ARGUMENTS);
        // A returned pointer into the callee's frame is dangling.
        if self.tags[Reg::R0.index()].frame_depth() == Some(callee_depth) {
            self.mark_undefined(Reg::R0.into());
        }
        Some(frame.return_address)
    }

    #[inline]
    pub(crate) fn read_register(&self, reg: Reg) -> Value {
        Value::new(self.values[reg.index()], self.tags[reg.index()])
    }

    #[inline]
    pub(crate) fn write_register(&mut self, reg: Reg, value: Value) {
        self.values[reg.index()] = value.bits;
        self.tags[reg.index()] = value.tag;
    }

    #[inline]
    pub(crate) fn mark_undefined(&mut self, regs: RegSet) {
        for reg in regs {
            self.tags[reg.index()] = Tag::UNDEFINED;
        }
    }

    /// Marks `regs` as undefined at a call or a return, unless the dialect preserves registers.
    #[inline]
    pub(crate) fn clobber_registers(&mut self, regs: RegSet) {
        if !self.semantics.contains(Semantics::CALLS_PRESERVE_REGISTERS) {
            self.mark_undefined(regs);
        }
    }
}
