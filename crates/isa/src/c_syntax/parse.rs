//! Parses one instruction in the C-like syntax, by matching its tokens with the templates'.

use super::templates::list_templates;
use crate::{
    assemble::{get_target_bits, is_label, parse_register},
    form::Form,
    insn::Insn,
    kind::InsnKind,
    operation::{AluOp, Width},
    text::parse_field,
};
use std::{collections::HashMap, sync::LazyLock};

/// An instruction or a template, split into its operands and the rest.
#[derive(Default)]
struct Tokens {
    /// The tokens, with only the class of each register and `#` for each number or label.
    shape: String,
    operands: Vec<String>,
}

/// A form, with the placeholder or the literal for each operand.
type Pattern = (Form, Vec<String>);

static FORMS_BY_SHAPE: LazyLock<HashMap<String, Vec<Pattern>>> = LazyLock::new(|| {
    let mut table = HashMap::<_, Vec<_>>::new();
    for form in Form::all() {
        for template in list_templates(form.kind()) {
            let without_offset = template.contains("$o").then(|| template.replace("$o", ""));
            for text in without_offset.into_iter().chain([template]) {
                let Tokens { shape, operands } = tokenize(&text);
                table.entry(shape).or_default().push((form, operands));
            }
        }
    }
    table
});

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || "_.".contains(character)
}

/// Splits the word at the start of `text` from the rest.
fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|character| !is_word_character(character)).unwrap_or(text.len()))
}

/// Splits a number from the start of `text`, with its signs, as in `- 8` or `+ -8`.
fn split_number(text: &str) -> Option<(String, &str)> {
    let unsigned_text = text.trim_prefix('+').trim_start().trim_prefix('-').trim_start();
    let is_negative = text[..text.len() - unsigned_text.len()].contains('-');
    let (digits, rest) =
        unsigned_text.split_at(split_word(unsigned_text).0.trim_suffix("ll").len());
    digits
        .starts_with(|first: char| first.is_ascii_digit())
        .then(|| (format!("{}{digits}", if is_negative { "-" } else { "" }), rest))
}

/// Splits a template's placeholder from the start of `text`.
fn split_placeholder(text: &str) -> Option<(&str, &str)> {
    text.starts_with('$').then(|| text.split_at_checked(2))?
}

fn tokenize(mut text: &str) -> Tokens {
    let mut tokens = Tokens::default();
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else { return tokens };
        let (word, after_word) = split_word(text);
        let register_number = word.strip_prefix(['r', 'w']);
        let is_target = ["goto ", "gotol ", "call "].iter().any(|end| tokens.shape.ends_with(end));
        let (token, operand, rest) = if let Some((number, rest)) = split_number(text) {
            ("#", Some(number), rest)
        } else if let Some((placeholder, rest)) = split_placeholder(text) {
            ("#", Some(placeholder.into()), rest)
        } else if let (Some(""), Some((placeholder, rest))) =
            (register_number, split_placeholder(after_word))
        {
            (word, Some(placeholder.into()), rest)
        } else if let Some(number) = register_number.filter(|number| number.parse::<u8>().is_ok()) {
            (&word[..1], Some(number.into()), after_word)
        } else if is_target && is_label(word) && after_word.trim().is_empty() {
            ("#", Some(word.into()), after_word)
        } else {
            let (token, rest) = text.split_at(word.len().max(first.len_utf8()));
            (token, None, rest)
        };
        tokens.shape.extend([token, " "]);
        tokens.operands.extend(operand);
        text = rest;
    }
}

/// Parses `text`, and returns the instruction with its label if its target is one. Returns `None` if no
/// template has its shape.
pub(crate) fn parse_c_insn(text: &str) -> Option<Result<(Insn, Option<String>), String>> {
    let Tokens { shape, operands } = tokenize(text);
    let has_literal = |(pattern, operand): (&String, &String)| {
        pattern.starts_with('$') || parse_field(pattern, 64) == parse_field(operand, 64)
    };
    let mut candidates = FORMS_BY_SHAPE.get(&shape)?.iter().filter(|(form, patterns)| {
        patterns.len() == operands.len()
            && patterns.iter().zip(&operands).all(has_literal)
            && is_call_plausible(form.kind(), &shape, &operands)
    });
    let (form, patterns) = candidates.next()?;
    Some(assign_operands(*form, patterns, &operands))
}

/// Tells the forms of `call X` apart: X is a helper if it is a number.
fn is_call_plausible(kind: InsnKind, shape: &str, operands: &[String]) -> bool {
    shape != "call # " || (kind == InsnKind::CallLocal) == is_label(&operands[0])
}

fn assign_operands(
    form: Form,
    patterns: &[String],
    operands: &[String],
) -> Result<(Insn, Option<String>), String> {
    let mut insn = Insn::from_form(form);
    let mut label = None;
    for (index, (pattern, operand)) in patterns.iter().zip(operands).enumerate() {
        if let Some(first_index) = patterns[..index].iter().position(|other| other == pattern)
            && pattern.starts_with('$')
            && operands[first_index] != *operand
        {
            let first = &operands[first_index];
            return Err(format!(
                "`{form}` has one register in two positions, got r{first} and r{operand}"
            ));
        }
        if let [b'0', b'0'..=b'9', ..] = operand.trim_prefix('-').as_bytes() {
            return Err(format!(
                "`{operand}` could be octal; write it without the leading 0, or in hexadecimal"
            ));
        }
        match pattern.as_str() {
            "$d" => insn.dst = parse_register(&format!("r{operand}"))?,
            "$s" => insn.src = parse_register(&format!("r{operand}"))?,
            "$o" => insn.offset = parse_field(operand, 16)? as i32,
            "$t" if is_label(operand) => label = Some(operand.clone()),
            "$t" => insn.offset = parse_field(operand, get_target_bits(form))? as i32,
            "$l" => insn.imm |= i64::from(parse_field(operand, 32)? as u32),
            "$h" => insn.imm |= parse_field(operand, 32)? << 32,
            "$i" | "$n" => insn.imm = parse_immediate(form, operand)?,
            _ => {}
        }
    }
    Ok((insn, label))
}

fn parse_immediate(form: Form, text: &str) -> Result<i64, String> {
    let kind = form.kind();
    // Where the immediate is not sign-extended, its unsigned value means the same.
    let has_32_bits =
        kind.width() == Width::W32 || kind.access_size().is_some_and(|size| size.bits() < 64);
    match text.parse::<u32>() {
        _ if form.is_wide() => parse_field(text, 64),
        Ok(value) if has_32_bits => Ok((value as i32).into()),
        _ => parse_field(text, 32).map_err(|reason| match kind {
            InsnKind::Alu(AluOp::Mov, Width::W64, _) if parse_field(text, 64).is_ok() => {
                format!("{reason}; append `ll` for 64 bits")
            }
            _ => reason,
        }),
    }
}
