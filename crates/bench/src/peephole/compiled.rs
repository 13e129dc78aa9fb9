//! Patterns that compilers emit, which the generator's fragments were not chosen for.

use super::pattern::{Element, Immediate, Pattern};
use bpfdiff_isa::{Dialect, Form, InsnKind, Width, assemble};
use fastrand::Rng;

/// The immediates that stand for a condition in `patterns.txt`.
const ANY: i64 = 1000;
const K: i64 = 1001;
const COMPLEMENT: i64 = 1002;

/// Returns the patterns in random order. Some get 32-bit arithmetic instead of 64-bit.
pub(super) fn generate_patterns(rng: &mut Rng) -> Vec<Pattern> {
    let sources = include_str!("patterns.txt").lines().filter(|line| !line.starts_with('#'));
    let mut patterns: Vec<_> =
        sources.map(|source| parse_pattern(source, rng.u8(..3) == 0)).collect();
    rng.shuffle(&mut patterns);
    patterns
}

/// Returns true if one of the generator's fragments matches `pattern` without any mutation.
pub(super) fn is_in_fragments(pattern: &Pattern) -> bool {
    let fragments = include_str!("../../../generator/src/idioms/fragments.txt");
    let fragments = assemble(fragments, Dialect::Rfc9669).expect("fragments.txt assembles");
    (0..fragments.insns().len()).any(|index| pattern.matches(&fragments.insns()[index..]))
}

fn parse_pattern(source: &str, prefers_32_bits: bool) -> Pattern {
    let code =
        assemble(&source.replace(';', "\n"), Dialect::Rfc9669).expect("every pattern assembles");
    let is_narrow =
        prefers_32_bits && !code.insns().iter().any(|insn| (32..64).contains(&insn.imm));
    let elements = code.insns().iter().map(|insn| {
        let kind = match insn.kind() {
            InsnKind::Alu(op, _, source) if is_narrow => InsnKind::Alu(op, Width::W32, source),
            InsnKind::Branch(cond, _, source) if is_narrow => {
                InsnKind::Branch(cond, Width::W32, source)
            }
            InsnKind::Neg(_) if is_narrow => InsnKind::Neg(Width::W32),
            kind => kind,
        };
        let imm = match insn.imm {
            _ if !insn.form.has_imm() => Immediate::Any,
            ANY => Immediate::Any,
            K => Immediate::K,
            COMPLEMENT => Immediate::Complement,
            value => Immediate::Exactly(value),
        };
        Element {
            forms: vec![Form::from_kind(kind)],
            dst: Some(insn.dst),
            src: Some(insn.src),
            imm,
            offset: insn.offset,
        }
    });
    Pattern(elements.collect())
}
