//! Takes an instruction's operands from the fields of its statement.
//!
//! Each field is used once. A compound statement's further instructions get random operands.

use crate::{
    builder::{Builder, EmitResult},
    rng::Rng,
    statement::{Literal, Statement},
};
use bpfdiff_isa::{Reg, RegSet, Width};

/// A register field of an instruction.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    Dst,
    Src,
}

/// The fields of the current statement that no instruction has used yet.
#[derive(Default)]
pub(crate) struct Operands {
    /// Indexed by [`Field`].
    registers: [Option<Reg>; 2],
    /// The literal value of each register, indexed by [`Field`].
    values: [Option<u64>; 2],
    literal_immediate: Option<u64>,
    immediate_seed: Option<u32>,
    pub(crate) displacement: Option<i32>,
    pub(crate) idiom_selector: u16,
}

impl Operands {
    #[inline]
    pub(crate) fn new(statement: &Statement) -> Self {
        Self {
            registers: [statement.dst, statement.src].map(|field| Reg::new(field % 11)),
            values: [Literal::DstValue, Literal::SrcValue]
                .map(|field| statement.get_literal(field)),
            literal_immediate: statement.get_literal(Literal::Immediate),
            immediate_seed: Some(statement.immediate as u32),
            displacement: statement.get_literal(Literal::Offset).map(|offset| offset as i32),
            idiom_selector: statement.offset as u16,
        }
    }

    /// Exchanges the two register fields, for an instruction that writes its `src`.
    pub(crate) fn swap_registers(&mut self) {
        self.registers.swap(0, 1);
        self.values.swap(0, 1);
    }

    pub(crate) fn has_value(&self, field: Field) -> bool {
        self.values[field as usize].is_some()
    }
}

impl Builder {
    /// Returns the register that the statement names in `field` if it is one of `candidates`, and
    /// otherwise a random one of those, except r10.
    #[inline]
    pub(crate) fn take_register(&mut self, field: Field, candidates: RegSet) -> EmitResult<Reg> {
        match self.operands.registers[field as usize].take() {
            Some(reg) if candidates.contains(reg) => Ok(reg),
            _ => self.choose_register(candidates - Reg::FRAME),
        }
    }

    /// Returns the statement's 32-bit immediate.
    #[inline]
    pub(crate) fn take_immediate(&mut self) -> i32 {
        self.take_constant(|rng| rng.next_immediate() as u64) as i32
    }

    /// Returns the statement's literal immediate, or else the value that its immediate field
    /// selects from `generate`.
    #[inline]
    pub(crate) fn take_constant(&mut self, generate: impl FnOnce(&mut Rng) -> u64) -> u64 {
        let Some(seed) = self.operands.immediate_seed.take() else {
            return generate(&mut self.rng);
        };
        self.operands.literal_immediate.unwrap_or_else(|| generate(&mut self.rng.fork(seed.into())))
    }

    /// Sets the writable register `reg` to the statement's literal value for `field`. Without one,
    /// calls [`Builder::prepare_scalar`].
    #[inline]
    pub(crate) fn prepare_operand(&mut self, field: Field, reg: Reg, width: Width) {
        match self.operands.values[field as usize].take() {
            Some(value) => self.set_operand_value(reg, value),
            None => self.prepare_scalar(reg, width),
        }
    }
}
