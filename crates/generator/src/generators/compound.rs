//! The row type of the tables of compound generators.

use crate::builder::{Builder, EmitResult};
use bpfdiff_isa::Features;

/// A group of statement kinds whose weights a program scales by a common factor.
#[derive(Clone, Copy)]
pub(super) enum Family {
    Arithmetic,
    Division,
    Shift,
    Conversion,
    Jump,
    Load,
    Store,
    Atomic,
    Pointer,
    Loop,
    Helper,
    Call,
    Related,
    Idiom,
    Map,
    Packet,
    Context,
    GlobalData,
}

impl Family {
    pub(super) const COUNT: usize = Self::GlobalData as usize + 1;
}

/// The generator of a statement that consists of more than one instruction and its operand setup.
#[derive(Clone, Copy)]
pub(super) struct CompoundGenerator {
    pub(super) family: Family,
    /// The weight relative to a single instruction form, before scaling by the family's factor.
    pub(super) weight: usize,
    pub(super) required_features: Features,
    pub(super) generate: fn(&mut Builder) -> EmitResult,
}

impl CompoundGenerator {
    pub(super) const fn new(
        family: Family,
        weight: usize,
        required_features: Features,
        generate: fn(&mut Builder) -> EmitResult,
    ) -> Self {
        Self { family, weight, required_features, generate }
    }
}
