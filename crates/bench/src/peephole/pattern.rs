//! Patterns of adjacent, related instructions, as a peephole optimizer matches them.

use bpfdiff_isa::{Form, Insn, InsnKind, Reg};
use std::fmt;

/// A condition on an immediate. `K` is one value throughout a match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Immediate {
    Any,
    Exactly(i64),
    K,
    /// The operand width in bits minus `K`.
    Complement,
    /// `K + 1`.
    Successor,
}

/// The conditions on one instruction. Those on a field that its form lacks do not apply.
#[derive(Clone, Debug)]
pub(super) struct Element {
    pub(super) forms: Vec<Form>,
    /// A variable. Different variables match different registers.
    pub(super) dst: Option<Reg>,
    pub(super) src: Option<Reg>,
    pub(super) imm: Immediate,
    /// The distance of a memory offset from the pattern's first.
    pub(super) offset: i32,
}

#[derive(Clone, Debug)]
pub(super) struct Pattern(pub(super) Vec<Element>);

impl Immediate {
    /// Returns the value that the condition requires of `form` given `k`, if it requires one.
    pub(super) fn evaluate(self, form: Form, k: i64) -> Option<i64> {
        match self {
            Self::Any => None,
            Self::Exactly(value) => Some(value),
            Self::K => Some(k),
            Self::Complement => Some(i64::from(form.kind().width().bits()).wrapping_sub(k)),
            Self::Successor => Some(k.wrapping_add(1)),
        }
    }
}

impl Pattern {
    /// Returns true if `insns` starts with a match.
    #[inline]
    pub(super) fn matches(&self, insns: &[Insn]) -> bool {
        let mut pairs = self.0.iter().zip(insns);
        insns.len() >= self.0.len()
            && pairs.all(|(element, insn)| element.forms.contains(&insn.form))
            && self.matches_operands(insns)
    }

    fn matches_operands(&self, insns: &[Insn]) -> bool {
        let mut bindings: Vec<(Reg, Reg)> = Vec::new();
        let mut k = None;
        let mut first_offset = None;
        for (element, insn) in self.0.iter().zip(insns) {
            bindings.extend(element.dst.map(|variable| (variable, insn.dst)));
            bindings.extend(
                element.src.filter(|_| insn.form.has_src()).map(|variable| (variable, insn.src)),
            );
            if insn.form.has_imm() {
                if element.imm == Immediate::K {
                    k.get_or_insert(insn.imm);
                }
                if element
                    .imm
                    .evaluate(insn.form, k.unwrap_or(0))
                    .is_some_and(|imm| imm != insn.imm)
                {
                    return false;
                }
            }
            let origin = insn.offset - element.offset;
            if insn.base_register().is_some() && *first_offset.get_or_insert(origin) != origin {
                return false;
            }
        }
        bindings
            .iter()
            .all(|left| bindings.iter().all(|right| (left.0 == right.0) == (left.1 == right.1)))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_variable = |variable: Option<Reg>| {
            variable.map_or('_', |reg| char::from(b'a' + reg.index() as u8))
        };
        for (index, element) in self.0.iter().enumerate() {
            let forms: Vec<_> = element.forms.iter().map(Form::to_string).collect();
            write!(
                f,
                "{}`{} {}",
                if index == 0 { "" } else { ", " },
                forms.join("/"),
                format_variable(element.dst)
            )?;
            if element.forms.iter().any(|form| form.has_src()) {
                write!(f, " {}", format_variable(element.src))?;
            }
            match element.imm {
                Immediate::Any => {}
                Immediate::Exactly(value) => write!(f, " {value}")?,
                imm => write!(f, " {imm:?}")?,
            }
            if matches!(element.forms[0].kind(), InsnKind::Load(_) | InsnKind::Store(..)) {
                write!(f, " {:+}", element.offset)?;
            }
            f.write_str("`")?;
        }
        Ok(())
    }
}
