//! Straight-line code that is evaluated on one input while it is generated.

use bpfdiff_isa::{Insn, InsnKind, Reg, Semantics, Size};
use bpfdiff_model::arithmetic::{evaluate, evaluate_condition, sign_extend};

/// The register that points to the input memory.
pub(super) const INPUT: Reg = Reg::R9;
/// The register that holds a copy of r10.
pub(super) const STACK_ALIAS: Reg = Reg::R1;
/// The number of bytes below r10 that a program uses.
pub(super) const STACK_BYTES: usize = 16;

/// One step of a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Item {
    Insn(Insn),
    Constant(Reg, u64),
    /// A conditional jump, of whose two edges one ends the program.
    Guard {
        jump: Insn,
        /// Whether the block continues if the jump is taken.
        is_taken: bool,
    },
}

/// The values on the input for which a program is generated. They only guide the choice of constants.
pub(super) struct ConcreteState {
    registers: [u64; Reg::TABLE_SIZE],
    stack: [u8; STACK_BYTES],
    pub(super) memory: Vec<u8>,
    semantics: Semantics,
}

impl ConcreteState {
    pub(super) fn new(semantics: Semantics) -> Self {
        Self {
            registers: Default::default(),
            stack: Default::default(),
            memory: Vec::new(),
            semantics,
        }
    }

    pub(super) fn get_value(&self, reg: Reg) -> u64 {
        self.registers[reg.index()]
    }

    fn get_operand(&self, insn: &Insn) -> u64 {
        if insn.form.has_src() { self.get_value(insn.src) } else { insn.imm as u64 }
    }

    /// Returns true if `jump`, a conditional jump, is taken.
    pub(super) fn is_taken(&self, jump: &Insn) -> bool {
        matches!(jump.kind(), InsnKind::Branch(cond, width, _)
            if evaluate_condition(cond, width, self.get_value(jump.dst), self.get_operand(jump)))
    }

    /// Appends a word to the input memory whose first `size` bytes hold `value`. Returns its offset.
    pub(super) fn append_input(&mut self, size: Size, value: u64) -> i32 {
        let offset = self.memory.len() as i32;
        self.memory.extend([0; 8]);
        self.write(INPUT, offset, size, value);
        offset
    }

    pub(super) fn apply(&mut self, item: Item) {
        let insn = match item {
            Item::Insn(insn) => insn,
            Item::Constant(reg, value) => return self.registers[reg.index()] = value,
            Item::Guard { .. } => return,
        };
        let (dst, operand) = (self.get_value(insn.dst), self.get_operand(&insn));
        self.registers[insn.dst.index()] = match insn.kind() {
            InsnKind::Store(size, _) => return self.write(insn.dst, insn.offset, size, operand),
            InsnKind::Load(size) => self.read(insn.src, insn.offset, size),
            InsnKind::LoadSx(size) => {
                sign_extend(self.read(insn.src, insn.offset, size), size.bits())
            }
            kind => evaluate(kind, dst, operand, self.semantics).unwrap_or_default(),
        };
    }

    /// Returns the bytes of an access, from the least significant one up.
    fn get_bytes(&mut self, base: Reg, offset: i32, size: Size) -> Vec<&mut u8> {
        let region = match base {
            Reg::FRAME | STACK_ALIAS => &mut self.stack[(STACK_BYTES as i32 + offset) as usize..],
            _ => &mut self.memory[offset as usize..],
        };
        let mut bytes: Vec<_> = region.iter_mut().take(size.bytes()).collect();
        if self.semantics.contains(Semantics::BIG_ENDIAN) {
            bytes.reverse();
        }
        bytes
    }

    fn read(&mut self, base: Reg, offset: i32, size: Size) -> u64 {
        self.get_bytes(base, offset, size)
            .into_iter()
            .rfold(0, |value, byte| value << 8 | u64::from(*byte))
    }

    fn write(&mut self, base: Reg, offset: i32, size: Size, value: u64) {
        for (byte, new_byte) in
            self.get_bytes(base, offset, size).into_iter().zip(value.to_le_bytes())
        {
            *byte = new_byte;
        }
    }
}
