//! The encoding of one statement. Each field selects one part of the statement's instruction, so a
//! change of one byte changes one operand.

use crate::{
    builder::StatementKind,
    generators::{INSTRUCTION_OPERATION_COUNT, find_absolute_operation},
    input::read_integer,
    rng::Rng,
};
use arbitrary::Unstructured;
use bpfdiff_isa::Insn;

/// Size of an encoded [`Statement`] in bytes.
pub const STATEMENT_BYTES: usize = 16;
/// A value class below this has no literal. In any other, the low bits select the literals.
const FIRST_LITERAL_CLASS: u8 = 0xc0;
const IMMEDIATE_BIT: u8 = 1;
const OFFSET_BIT: u8 = 2;
/// Both bits are set if an operand is a literal.
const OPERAND_BITS: u8 = 0x30;
const SOURCE_OPERAND_BIT: u8 = 4;
const WIDE_OPERAND_BIT: u8 = 8;

/// The fields of one statement, in the order of their encoding. Zero selects the simplest option.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statement {
    /// Selects the instruction form or the compound statement. A value below
    /// [`Statement::ABSOLUTE_OPERATIONS`] has the same meaning in every program, and any other is
    /// looked up in the program's table of weights.
    pub operation: u16,
    /// Selects the register in the `dst` field, modulo 11.
    pub dst: u8,
    /// Selects the register in the `src` field, modulo 11.
    pub src: u8,
    /// Selects whether the instruction directly follows that of the previous statement. With the
    /// maximum, it does so even after a conditional jump that is taken.
    pub adjacency: u8,
    /// Selects which of the following fields are [literals](Literal).
    pub value_class: u8,
    /// The displacement of an access if it is a literal. It also selects an idiom.
    pub offset: i16,
    /// The immediate if it is a literal. Otherwise it selects a boundary value.
    pub immediate: i32,
    /// The source of all other choices, such as the operands' values.
    pub seed: u32,
}

/// A part of an instruction that a [`Statement`] can give as a literal value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Literal {
    /// The immediate.
    Immediate,
    /// The displacement of a memory access.
    Offset,
    /// The value that the destination register holds.
    DstValue,
    /// The value that the source register holds.
    SrcValue,
}

impl Statement {
    /// The number of values of [`Statement::operation`] that denote a fixed kind of statement.
    pub const ABSOLUTE_OPERATIONS: u16 = 256;

    /// Returns the number of absolute operations, from 0 up, that each select one instruction form.
    pub fn count_instruction_operations() -> u16 {
        *INSTRUCTION_OPERATION_COUNT
    }

    /// Decodes a statement from the start of `bytes`. Missing bytes are read as zero.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Self {
        // One read of all fields is several times faster than one for each.
        Self::from_bits(read_integer(&mut Unstructured::new(bytes)))
    }

    #[inline]
    fn from_bits(bits: u128) -> Self {
        Self {
            operation: bits as u16,
            dst: (bits >> 16) as u8,
            src: (bits >> 24) as u8,
            adjacency: (bits >> 32) as u8,
            value_class: (bits >> 40) as u8,
            offset: (bits >> 48) as i16,
            immediate: (bits >> 64) as i32,
            seed: (bits >> 96) as u32,
        }
    }

    /// Returns a statement that generates `insn` directly after the previous statement's instruction,
    /// or `None` if only a compound statement generates its form. Its operands get other values.
    pub fn from_insn(insn: &Insn) -> Option<Self> {
        let mut statement = Self {
            operation: find_absolute_operation(StatementKind::Instruction(insn.form))?,
            dst: insn.dst.index() as u8,
            src: insn.src.index() as u8,
            adjacency: u8::MAX,
            ..Self::default()
        };
        statement.set_literal(Literal::Immediate, insn.imm as u64);
        if insn.base_register().is_some() {
            statement.set_literal(Literal::Offset, insn.offset as u64);
        }
        Some(statement)
    }

    /// Returns the bytes that [`Statement::decode`] reads as `self`.
    #[inline]
    pub fn encode(&self) -> [u8; STATEMENT_BYTES] {
        let mut bytes = [0; STATEMENT_BYTES];
        bytes[..2].copy_from_slice(&self.operation.to_le_bytes());
        bytes[2..6].copy_from_slice(&[self.dst, self.src, self.adjacency, self.value_class]);
        bytes[6..8].copy_from_slice(&self.offset.to_le_bytes());
        bytes[8..].copy_from_slice(&self.get_wide_literal().to_le_bytes());
        bytes
    }

    /// Makes `value` the `literal` of the instruction. An operand that needs more than 32 bits also
    /// overwrites the immediate.
    pub fn set_literal(&mut self, literal: Literal, value: u64) {
        let mut bits = self.get_literal_bits();
        match literal {
            Literal::Immediate => {
                bits |= IMMEDIATE_BIT;
                self.immediate = value as i32;
                // Only an `lddw` reads the upper half.
                if i64::from(self.immediate) != value as i64 && value >> 32 != 0 {
                    self.seed = (value >> 32) as u32;
                }
            }
            Literal::Offset => {
                bits |= OFFSET_BIT;
                self.offset = value as i16;
            }
            Literal::DstValue | Literal::SrcValue => {
                bits = bits & (IMMEDIATE_BIT | OFFSET_BIT) | OPERAND_BITS;
                if literal == Literal::SrcValue {
                    bits |= SOURCE_OPERAND_BIT;
                }
                self.seed = value as u32;
                if value >> 32 != 0 {
                    bits |= WIDE_OPERAND_BIT;
                    (self.immediate, self.seed) = (value as i32, (value >> 32) as u32);
                }
            }
        }
        self.value_class = FIRST_LITERAL_CLASS | bits;
    }

    /// Returns the value of `literal`, if the value class selects it.
    #[inline]
    pub(crate) fn get_literal(&self, literal: Literal) -> Option<u64> {
        let bits = self.get_literal_bits();
        let operand = || match bits & WIDE_OPERAND_BIT {
            0 => self.seed.into(),
            _ => self.get_wide_literal(),
        };
        let operand_bits = bits & (OPERAND_BITS | SOURCE_OPERAND_BIT);
        match literal {
            Literal::Immediate => (bits & IMMEDIATE_BIT != 0).then(|| self.get_wide_literal()),
            Literal::Offset => (bits & OFFSET_BIT != 0).then_some(self.offset as u64),
            Literal::DstValue => (operand_bits == OPERAND_BITS).then(operand),
            Literal::SrcValue => (operand_bits == OPERAND_BITS | SOURCE_OPERAND_BIT).then(operand),
        }
    }

    /// Returns a statement with unrelated fields for each nonzero `salt`.
    pub(crate) fn scramble(&self, salt: u64) -> Self {
        let mut rng = Rng::new(self.to_seed() ^ salt.wrapping_mul(0xa076_1d64_78bd_642f));
        Self::from_bits(u128::from(rng.next_u64()) | u128::from(rng.next_u64()) << 64)
    }

    /// Combines all fields into one seed, which is 0 if they all are.
    pub(crate) fn to_seed(self) -> u64 {
        let bits = u128::from_le_bytes(self.encode());
        bits as u64 ^ (bits >> 64) as u64
    }

    #[inline]
    fn get_literal_bits(&self) -> u8 {
        self.value_class.saturating_sub(FIRST_LITERAL_CLASS)
    }

    #[inline]
    fn get_wide_literal(&self) -> u64 {
        u64::from(self.immediate as u32) | u64::from(self.seed) << 32
    }
}
