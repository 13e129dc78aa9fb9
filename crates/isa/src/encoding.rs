//! Encodes and decodes single instructions, using a table of layouts for each dialect.

use crate::{
    dialect::{Dialect, Semantics},
    form::Form,
    insn::Insn,
    kind::{InsnKind, Operand},
    layout::{DST_SHIFT, IMM_SHIFT, Layout, OFFSET_SHIFT, SRC_SHIFT},
    operation::{AluOp, Source, Width},
    register::Reg,
    rules::Rule,
};
use std::sync::OnceLock;

/// A bit field of a slot.
#[derive(Clone, Copy)]
struct Field {
    name: &'static str,
    shift: u32,
    /// The bits of the field, before shifting.
    mask: u64,
    /// The rule that a nonzero value violates if the field is unused.
    unused_rule: Rule,
}

impl Field {
    fn extract(self, word: u64) -> u64 {
        word >> self.shift & self.mask
    }
}

/// All fields except the opcode.
const FIELDS: [Field; 4] = [
    Field { name: "dst", shift: DST_SHIFT, mask: 0xf, unused_rule: Rule::UnusedDst },
    Field { name: "src", shift: SRC_SHIFT, mask: 0xf, unused_rule: Rule::UnusedSrc },
    Field { name: "offset", shift: OFFSET_SHIFT, mask: 0xffff, unused_rule: Rule::UnusedOffset },
    Field { name: "imm", shift: IMM_SHIFT, mask: 0xffff_ffff, unused_rule: Rule::UnusedImm },
];

/// The encoding of one dialect.
pub(crate) struct Encoding {
    dialect: Dialect,
    /// Indexed by [`Form::index`].
    layouts: Box<[Layout; 256]>,
    /// The dialect's forms for each opcode byte.
    forms_by_opcode: Vec<Vec<Form>>,
}

impl Encoding {
    pub(crate) fn for_dialect(dialect: Dialect) -> &'static Self {
        static ENCODINGS: [OnceLock<Encoding>; Dialect::ALL.len()] =
            [const { OnceLock::new() }; Dialect::ALL.len()];
        ENCODINGS[dialect as usize].get_or_init(|| Self::new(dialect))
    }

    fn new(dialect: Dialect) -> Self {
        // The default layout encodes `imm` as the whole slot, as `InsnKind::Undecodable` requires.
        let mut layouts = Box::new(std::array::from_fn(|_| Layout::default()));
        let mut forms_by_opcode = vec![Vec::new(); 256];
        for form in Form::all().filter(|&form| dialect.features().has(form)) {
            let layout = Layout::new(form.kind(), dialect);
            forms_by_opcode[usize::from(layout.fixed_bits as u8)].push(form);
            layouts[form.index()] = layout;
        }
        layouts[Form::from_kind(InsnKind::Continuation).index()].imm_shift = IMM_SHIFT;
        Self { dialect, layouts, forms_by_opcode }
    }

    pub(crate) fn get_mnemonic(&self, form: Form) -> &str {
        &self.layouts[form.index()].mnemonic
    }

    /// Returns the first slot of `insn`.
    #[inline]
    pub(crate) fn encode(&self, insn: &Insn) -> u64 {
        let layout = &self.layouts[insn.form.index()];
        layout.fixed_bits
            | (insn.dst.index() as u64) << layout.dst_shift
            | (insn.src.index() as u64) << SRC_SHIFT
            | (insn.offset as u64 & layout.offset_mask) << layout.offset_shift
            | (insn.imm as u64) << layout.imm_shift
    }

    /// Decodes the slot `word`. `next_word` is the following slot, which a wide instruction needs.
    pub(crate) fn decode(&self, word: u64, next_word: Option<u64>) -> Result<Insn, String> {
        let form = self.decode_form(word)?;
        let layout = &self.layouts[form.index()];
        let operand_bits = word & layout.operand_mask;
        let mut insn = Insn::from_form(form);
        for operand in form.kind().operands() {
            match operand {
                Operand::Dst if layout.dst_shift == IMM_SHIFT => {
                    insn.dst = decode_register(operand_bits >> IMM_SHIFT)?;
                }
                Operand::Dst | Operand::DstAddress => {
                    insn.dst = decode_register(operand_bits >> layout.dst_shift & 0xf)?;
                }
                Operand::Src | Operand::SrcAddress => {
                    insn.src = decode_register(operand_bits >> SRC_SHIFT & 0xf)?;
                }
                Operand::Imm => insn.imm = operand_bits as i64 >> IMM_SHIFT,
                Operand::WideImm => insn.imm = decode_wide_immediate(operand_bits, next_word)?,
                Operand::Target => {}
            }
        }
        insn.offset = match layout.offset_shift {
            IMM_SHIFT => (operand_bits >> IMM_SHIFT) as i32,
            _ => i32::from((operand_bits >> OFFSET_SHIFT) as i16),
        };
        self.check_frame_pointer_write(&insn)?;
        Ok(insn)
    }

    /// Returns the form whose fixed bits match `word`. If there is none, the error describes the
    /// first mismatching field of the closest form.
    fn decode_form(&self, word: u64) -> Result<Form, String> {
        let opcode = word as u8;
        let form = self
            .find_closest_form(word)
            .ok_or_else(|| format!("dialect {} has no opcode {opcode:#04x}", self.dialect))?;
        let Some(field) = self.find_mismatching_fields(form, word).next() else {
            return Ok(form);
        };
        let layout = &self.layouts[form.index()];
        let name = field.name;
        let value = field.extract(word);
        if field.extract(layout.fixed_bits) == 0 {
            let mnemonic = &layout.mnemonic;
            return Err(format!(
                "`{mnemonic}` has a nonzero {name} field ({value}), which must be 0"
            ));
        }
        Err(format!("opcode {opcode:#04x} has no form with {name} {value}"))
    }

    /// Returns the form with the opcode of `word` from which it differs in the fewest fields.
    fn find_closest_form(&self, word: u64) -> Option<Form> {
        let forms = self.forms_by_opcode[usize::from(word as u8)].iter().copied();
        forms.min_by_key(|&form| self.find_mismatching_fields(form, word).count())
    }

    /// Returns true if the opcode of `word` is that of a wide instruction.
    pub(crate) fn is_wide(&self, word: u64) -> bool {
        self.forms_by_opcode[usize::from(word as u8)].first().is_some_and(|form| form.is_wide())
    }

    /// Returns `word` with zero in each field that its closest form does not use.
    pub(crate) fn clear_unused_fields(&self, word: u64) -> u64 {
        let Some(form) = self.find_closest_form(word) else { return word };
        let layout = &self.layouts[form.index()];
        word & layout.operand_mask | layout.fixed_bits
    }

    /// Returns the first rule that the slot `word` violates. `next_word` is the following slot.
    pub(crate) fn find_violation(&self, word: u64, next_word: Option<u64>) -> Option<Rule> {
        let Some(form) = self.find_closest_form(word) else {
            return Self::for_dialect(Dialect::Rfc9669)
                .find_closest_form(word)
                .is_none()
                .then_some(Rule::UnknownOpcode);
        };
        let selects_by_imm = matches!(
            form.kind(),
            InsnKind::Swap(..)
                | InsnKind::Atomic(..)
                | InsnKind::LoadAcquire(_)
                | InsnKind::StoreRelease(_)
        );
        if let Some(field) = self.find_mismatching_fields(form, word).last() {
            return Some(if selects_by_imm && field.shift == IMM_SHIFT {
                Rule::UnknownOperation
            } else {
                field.unused_rule
            });
        }
        let operand_bits = word & self.layouts[form.index()].operand_mask;
        if FIELDS[..2].iter().any(|field| decode_register(field.extract(operand_bits)).is_err()) {
            return Some(Rule::UnknownRegister);
        }
        match next_word {
            _ if !form.is_wide() => None,
            Some(second_word) => (second_word as u32 != 0).then_some(Rule::ReservedBits),
            None => Some(Rule::TruncatedLddw),
        }
    }

    /// Returns the fields in which `word` differs from the fixed bits of `form`.
    fn find_mismatching_fields(&self, form: Form, word: u64) -> impl Iterator<Item = Field> {
        let layout = &self.layouts[form.index()];
        let mismatching_bits = (word & !layout.operand_mask) ^ layout.fixed_bits;
        FIELDS.into_iter().filter(move |field| field.extract(mismatching_bits) != 0)
    }

    /// Fails if `insn` writes r10, except for `add r10, imm` under [`Semantics::MANUAL_FRAMES`].
    pub(crate) fn check_frame_pointer_write(&self, insn: &Insn) -> Result<(), String> {
        let is_frame_adjustment = self.dialect.semantics().contains(Semantics::MANUAL_FRAMES)
            && insn.kind() == InsnKind::Alu(AluOp::Add, Width::W64, Source::Imm);
        if insn.written_register() == Some(Reg::FRAME) && !is_frame_adjustment {
            return Err(format!(
                "`{}` writes r10, which is read-only",
                self.get_mnemonic(insn.form)
            ));
        }
        Ok(())
    }
}

fn decode_register(number: u64) -> Result<Reg, String> {
    let reg = u8::try_from(number).ok().and_then(Reg::new);
    reg.ok_or_else(|| format!("expected a register from r0 to r10, got r{number}"))
}

/// Combines the immediate fields of the two slots of a wide instruction.
fn decode_wide_immediate(first_word: u64, second_word: Option<u64>) -> Result<i64, String> {
    let second_word = second_word.ok_or("the second slot of `lddw` is missing")?;
    let reserved_bits = second_word as u32;
    if reserved_bits != 0 {
        return Err(format!(
            "the second slot of `lddw` has a nonzero field: its low 32 bits are {reserved_bits:#x}"
        ));
    }
    Ok((second_word | first_word >> IMM_SHIFT) as i64)
}
