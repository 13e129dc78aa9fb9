//! Assembles labels and instructions, in bpf_conformance's syntax or the C-like one, into bytecode.

use crate::{
    c_syntax::parse_c_insn,
    code::{Code, MAX_SLOTS},
    dialect::Dialect,
    encoding::Encoding,
    form::Form,
    insn::Insn,
    kind::{InsnKind, Operand},
    operation::Object,
    register::Reg,
    text::{TextError, parse_field},
};
use std::{collections::HashMap, ops::Range, sync::OnceLock};

/// Maximum number of tokens in a mnemonic, as in `lock fetch add`.
const MAX_MNEMONIC_TOKENS: usize = 3;

/// A use of a label, which is resolved after all labels are defined.
struct LabelReference {
    /// The slots of the jump and of its `.repeat` copies.
    slots: Range<usize>,
    label: String,
    line_number: usize,
}

/// An assembler that accepts one line at a time.
pub(crate) struct Assembler {
    dialect: Dialect,
    insns: Vec<Insn>,
    /// The slot index of each label.
    labels: HashMap<String, usize>,
    references: Vec<LabelReference>,
}

impl Assembler {
    /// Creates an assembler for an empty program in `dialect`.
    pub(crate) fn new(dialect: Dialect) -> Self {
        Self { dialect, insns: Vec::new(), labels: HashMap::new(), references: Vec::new() }
    }

    pub(crate) fn get_insns(&self) -> &[Insn] {
        &self.insns
    }

    /// Resolves all label references, and returns the bytecode.
    ///
    /// # Errors
    ///
    /// Fails if a label is undefined, or out of range for its jump.
    pub(crate) fn finish(mut self) -> Result<Code, TextError> {
        // As in bpf_conformance, the label `exit` defaults to the first `exit` instruction.
        if let Some(first_exit) = self.insns.iter().position(|insn| *insn == Insn::EXIT) {
            self.labels.entry("exit".into()).or_insert(first_exit);
        }
        for reference in std::mem::take(&mut self.references) {
            self.resolve_reference(&reference)
                .map_err(|reason| TextError { line: reference.line_number, reason })?;
        }
        let mut code = Code::new(self.dialect);
        code.rewrite(self.dialect, |insns| *insns = self.insns);
        // A `.slot` directive can encode a valid instruction, so decode the bytes again.
        if code.insns().iter().any(|insn| insn.kind() == InsnKind::Undecodable) {
            code = Code::decode_leniently(code.bytes().as_chunks().0, self.dialect);
        }
        Ok(code)
    }

    fn resolve_reference(&mut self, reference: &LabelReference) -> Result<(), String> {
        let label = &reference.label;
        let target = *self.labels.get(label).ok_or_else(|| format!("undefined label `{label}`"))?;
        for slot in reference.slots.clone() {
            let insn = &mut self.insns[slot];
            let distance = target as i32 - slot as i32 - 1;
            match insn.kind() {
                InsnKind::Continuation => continue,
                InsnKind::LoadObject(_) => {
                    insn.imm = (distance as u32).into();
                    continue;
                }
                _ => {}
            }
            if get_target_bits(insn.form) == 16 && i16::try_from(distance).is_err() {
                return Err(format!(
                    "offset {distance} to label `{label}` is out of range for a 16-bit jump"
                ));
            }
            insn.offset = distance;
        }
        Ok(())
    }

    /// Appends the label and the instruction in `text`, both of which are optional.
    pub(crate) fn add_line(&mut self, mut text: &str, line_number: usize) -> Result<(), String> {
        // A colon after `=` belongs to an operand.
        if let Some((label, rest)) = text.split_once(':').filter(|(label, _)| !label.contains('='))
        {
            self.define_label(label.trim_end())?;
            text = rest.trim_start();
        }
        let mut copy_count: usize = 1;
        if let Some((".repeat", rest)) = text.split_once(char::is_whitespace)
            && let Some((count, rest)) = rest.trim_start().split_once(char::is_whitespace)
        {
            copy_count = count
                .trim_suffix(',')
                .parse()
                .map_err(|error| format!("invalid repeat count `{count}`: {error}"))?;
            text = rest;
        }
        if text.is_empty() {
            return Ok(());
        }
        let (insn, label) = self.parse_insn(text)?;
        let first_slot = self.insns.len();
        for _ in 0..copy_count {
            self.push_insn(insn)?;
        }
        if let Some(label) = label
            && copy_count > 0
        {
            let slots = first_slot..self.insns.len();
            self.references.push(LabelReference { slots, label, line_number });
        }
        Ok(())
    }

    pub(crate) fn push_insn(&mut self, insn: Insn) -> Result<(), String> {
        insn.push_to(&mut self.insns);
        if self.insns.len() > MAX_SLOTS {
            return Err(format!("program exceeds the limit of {MAX_SLOTS} slots"));
        }
        Ok(())
    }

    fn define_label(&mut self, label: &str) -> Result<(), String> {
        if !is_label(label) {
            return Err(format!("`{label}` is not a valid label"));
        }
        if self.labels.insert(label.into(), self.insns.len()).is_some() {
            return Err(format!("label `{label}` is defined twice"));
        }
        if self.labels.len() > MAX_SLOTS {
            return Err(format!("program exceeds the limit of {MAX_SLOTS} labels"));
        }
        Ok(())
    }

    /// Parses one instruction in either syntax. If its target is a label, also returns that label.
    pub(crate) fn parse_insn(&self, text: &str) -> Result<(Insn, Option<String>), String> {
        let (insn, label) = match self.parse_mnemonic_insn(&tokenize(text)) {
            Ok(parsed) => parsed,
            Err(error) => match parse_c_insn(text) {
                Some(result) => result?,
                None if text.contains('=') => {
                    return Err(format!("`{text}` is no instruction of the C-like syntax"));
                }
                None => return Err(error),
            },
        };
        if insn.kind() != InsnKind::Undecodable && !self.dialect.features().has(insn.form) {
            return Err(format!("dialect {} has no instruction `{text}`", self.dialect));
        }
        Encoding::for_dialect(self.dialect).check_frame_pointer_write(&insn)?;
        Ok((insn, label))
    }

    fn parse_mnemonic_insn(&self, tokens: &[String]) -> Result<(Insn, Option<String>), String> {
        if let [directive, slot] = tokens
            && directive == ".slot"
        {
            return Ok((Insn::undecodable(parse_field(slot, 64)? as u64), None));
        }
        let (form, operand_tokens) = self.parse_mnemonic(tokens)?;
        let mut insn = Insn::from_form(form);
        let mut label = None;
        for (operand, token) in form.kind().operands().iter().zip(operand_tokens) {
            match operand {
                Operand::Dst => insn.dst = parse_register(token)?,
                Operand::Src => insn.src = parse_register(token)?,
                Operand::Imm => insn.imm = parse_field(token, 32)?,
                Operand::WideImm
                    if form.kind() == InsnKind::LoadObject(Object::Code) && is_label(token) =>
                {
                    label = Some(token.clone());
                }
                Operand::WideImm => insn.imm = parse_field(token, 64)?,
                Operand::DstAddress => (insn.dst, insn.offset) = parse_address(token)?,
                Operand::SrcAddress => (insn.src, insn.offset) = parse_address(token)?,
                Operand::Target if is_label(token) => label = Some(token.clone()),
                Operand::Target => insn.offset = parse_field(token, get_target_bits(form))? as i32,
            }
        }
        Ok((insn, label))
    }

    /// Returns the form for the longest mnemonic that `tokens` starts with, and the remaining
    /// tokens, one for each operand.
    fn parse_mnemonic<'a>(&self, tokens: &'a [String]) -> Result<(Form, &'a [String]), String> {
        for token_count in (1..=tokens.len().min(MAX_MNEMONIC_TOKENS)).rev() {
            let (mnemonic_tokens, operand_tokens) = tokens.split_at(token_count);
            let mnemonic = mnemonic_tokens.join(" ");
            let Some(forms) = get_mnemonic_table(self.dialect).get(&mnemonic) else {
                continue;
            };
            // The register form and the immediate form of an operation share a mnemonic.
            let form = *forms
                .iter()
                .min_by_key(|&&form| count_operand_mismatches(form, operand_tokens))
                .expect("each mnemonic has at least one form");
            let expected = form.kind().operands().len();
            let actual = operand_tokens.len();
            if expected != actual {
                return Err(format!("`{mnemonic}` takes {expected} operands, got {actual}"));
            }
            return Ok((form, operand_tokens));
        }
        Err(format!("dialect {} has no instruction `{}`", self.dialect, tokens.join(" ")))
    }
}

type MnemonicTable = HashMap<String, Vec<Form>>;

/// Returns the forms of `dialect` for each mnemonic, including aliases.
fn get_mnemonic_table(dialect: Dialect) -> &'static MnemonicTable {
    static TABLES: [OnceLock<MnemonicTable>; Dialect::ALL.len()] =
        [const { OnceLock::new() }; Dialect::ALL.len()];
    TABLES[dialect as usize].get_or_init(|| {
        let mut table = MnemonicTable::new();
        for form in Form::all().filter(|&form| dialect.features().has(form)) {
            let mnemonic = Encoding::for_dialect(dialect).get_mnemonic(form);
            for name in get_aliases(form, mnemonic).into_iter().chain([mnemonic.into()]) {
                table.entry(name).or_default().push(form);
            }
        }
        table
    })
}

/// Returns the other accepted names of `form`, whose canonical name is `mnemonic`.
fn get_aliases(form: Form, mnemonic: &str) -> Vec<String> {
    match form.kind() {
        InsnKind::CallHelper => vec!["call helper".into()],
        InsnKind::CallRegister => vec!["call helper".into(), "callx".into()],
        InsnKind::Swap(_, size) if mnemonic.starts_with("bswap") => {
            vec![format!("swap{}", size.bits())]
        }
        InsnKind::Alu(..) | InsnKind::Neg(_) if !mnemonic.ends_with("32") => {
            vec![format!("{mnemonic}64")]
        }
        _ => Vec::new(),
    }
}

/// Counts the tokens that are a register where `form` expects an immediate, or the reverse.
fn count_operand_mismatches(form: Form, tokens: &[String]) -> usize {
    let pairs = form.kind().operands().iter().zip(tokens);
    pairs
        .filter(|(operand, token)| (**operand == Operand::Imm) == has_register_prefix(token))
        .count()
}

/// Splits `text` at commas and whitespace. An address such as `[r1 + 8]` becomes one token.
fn tokenize(text: &str) -> Vec<String> {
    let mut tokens = vec![String::new()];
    let mut is_in_brackets = false;
    for character in text.chars() {
        let is_separator = character == ',' || character.is_whitespace();
        if character == '[' || is_separator && !is_in_brackets {
            tokens.push(String::new());
        }
        match character {
            '[' => is_in_brackets = true,
            ']' => is_in_brackets = false,
            _ => {}
        }
        if !is_separator && let Some(token) = tokens.last_mut() {
            token.push(character);
        }
    }
    tokens.retain(|token| !token.is_empty());
    tokens
}

/// Returns the width in bits of the field that holds the jump offset of `form`.
pub(crate) fn get_target_bits(form: Form) -> u32 {
    match form.kind() {
        InsnKind::LongJump | InsnKind::CallLocal => 32,
        _ => 16,
    }
}

pub(crate) fn is_label(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphabetic() || "_.".contains(first))
        && token.chars().all(|character| character.is_alphanumeric() || "_.".contains(character))
}

fn has_register_prefix(token: &str) -> bool {
    token.starts_with(['%', 'r'])
}

pub(crate) fn parse_register(token: &str) -> Result<Reg, String> {
    let digits = token.trim_prefix('%').strip_prefix('r');
    digits
        .and_then(|digits| digits.parse().ok())
        .and_then(Reg::new)
        .ok_or_else(|| format!("expected a register from r0 to r10, got `{token}`"))
}

/// Parses `[base+offset]` into the base register and the offset.
fn parse_address(token: &str) -> Result<(Reg, i32), String> {
    let Some(expression) = token.strip_circumfix('[', ']') else {
        return Err(format!("expected an address such as `[%r1+8]`, got `{token}`"));
    };
    let (base, offset) = match expression.find(['+', '-']) {
        Some(sign_index) => expression.split_at(sign_index),
        None => (expression, "0"),
    };
    Ok((parse_register(base)?, parse_field(offset, 16)? as i32))
}
