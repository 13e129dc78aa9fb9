//! Generates windows from fragments of compiled code, with a few mutations.

use super::compound::{CompoundGenerator, Family};
use crate::{
    builder::{Builder, EmitResult},
    config,
    idioms::BUILT_IN_IDIOMS,
    window::{MAX_TEMPLATE_INSNS, Window},
};
use bpfdiff_isa::{AluOp, Cond, Features, Form, Insn, InsnKind, Reg, Size, Source, Width};

pub(super) const GENERATORS: &[CompoundGenerator] = &[CompoundGenerator::new(
    Family::Idiom,
    config::IDIOM_WEIGHT,
    Features::BASE,
    Builder::generate_idiom,
)];

/// Each row has operations that can take each other's place in an idiom.
const SIMILAR_OPS: [&[AluOp]; 3] = [
    &[AluOp::Lsh, AluOp::Rsh, AluOp::Arsh],
    &[AluOp::Add, AluOp::Sub, AluOp::Or, AluOp::And, AluOp::Xor],
    &[AluOp::Mul, AluOp::Div, AluOp::Mod, AluOp::SDiv, AluOp::SMod],
];

impl Builder {
    fn generate_idiom(&mut self) -> EmitResult {
        let uses_seeds = self.rng.next_bool() && !self.seed_idioms.is_empty();
        let max_len = self.rng.choose(&config::IDIOM_LENGTHS);
        let idioms = if uses_seeds { &self.seed_idioms } else { &*BUILT_IN_IDIOMS };
        let mut window = idioms.select_window(self.operands.idiom_selector, max_len);
        for _ in 0..self.rng.choose(&config::IDIOM_COMMUTATION_COUNTS) {
            let elements = window.elements_mut();
            let index = self.rng.next_below(elements.len() as u32) as usize;
            commute_operands(&mut elements[index..]);
        }
        for _ in 0..self.rng.choose(&config::IDIOM_MUTATION_COUNTS) {
            self.mutate_window(&mut window);
        }
        self.emit_window(window)
    }

    fn mutate_window(&mut self, window: &mut Window) {
        let elements = window.elements_mut();
        let [index, other_index] =
            [(); 2].map(|()| self.rng.next_below(elements.len() as u32) as usize);
        let (Some(insn), Some(other)) = (elements[index], elements[other_index]) else { return };
        match self.rng.next_below(14) {
            // A compiler schedules unrelated instructions between those of an idiom.
            0 => elements[index] = None,
            1 => elements.swap(index, index.saturating_sub(1)),
            2 | 3 => {
                elements[index] = Some(Insn { form: self.choose_similar_form(insn.kind()), ..insn })
            }
            4 => {
                for insn in elements.iter_mut().flatten() {
                    toggle_width(insn);
                }
            }
            5 => {
                let rename = |variable| if variable == insn.dst { other.dst } else { variable };
                for insn in elements.iter_mut().flatten() {
                    *insn = insn.rename_registers(rename);
                }
            }
            6 if insn.base_register().is_some() => {
                elements[index] = Some(Insn {
                    offset: insn.offset + self.rng.choose(&[1, -1, 4, -4, 8]),
                    ..insn
                });
            }
            7..=9 => self.splice_idiom(window, index),
            10 => elements[index] = Some(self.toggle_source(insn, other.dst)),
            _ => self.replace_constant(elements, &insn),
        }
    }

    /// Replaces what follows element `index` with the start of another idiom, which reads that
    /// element's destination first.
    fn splice_idiom(&mut self, window: &mut Window, index: usize) {
        let mut suffix = BUILT_IN_IDIOMS.select_window(self.rng.next_u64() as u16, 3);
        let suffix = suffix.elements_mut();
        let (Some(last), Some(first)) = (window.elements_mut()[index], suffix[0]) else { return };
        let reads_src = first.form.has_src()
            && (self.rng.next_bool() || !first.read_registers().contains(first.dst));
        let input = if reads_src { first.src } else { first.dst };
        window.truncate(index + 1);
        for insn in suffix.iter().flatten().take(MAX_TEMPLATE_INSNS - (index + 1)) {
            window
                .push(insn.rename_registers(|variable| swap_variables(variable, input, last.dst)));
        }
    }

    /// Replaces the immediate of `insn` in each of `elements` that has it, and keeps a shift by its
    /// complement complementary.
    fn replace_constant(&mut self, elements: &mut [Option<Insn>], insn: &Insn) {
        if !insn.form.has_imm() {
            return;
        }
        let imm = i64::from(self.choose_related_immediate(insn.kind(), None));
        for other in elements.iter_mut().flatten().filter(|other| other.form.has_imm()) {
            let sum = insn.imm.wrapping_add(other.imm);
            if other.imm == insn.imm {
                other.imm = imm;
            } else if matches!(other.kind(), InsnKind::Alu(op, ..) if op.is_shift())
                && matches!(sum, 32 | 64)
            {
                other.imm = sum - imm;
            }
        }
    }

    /// Returns `insn` with an immediate in place of its source register, or with `src` in place of its immediate.
    fn toggle_source(&mut self, insn: Insn, src: Reg) -> Insn {
        let source = if insn.form.has_src() { Source::Imm } else { Source::Reg };
        let kind = match insn.kind() {
            InsnKind::Alu(op, width, _) => InsnKind::Alu(op, width, source),
            InsnKind::Branch(cond, width, _) => InsnKind::Branch(cond, width, source),
            InsnKind::Store(size, _) => InsnKind::Store(size, source),
            _ => return insn,
        };
        let (src, imm) = match source {
            Source::Imm => (Reg::R0, self.choose_related_immediate(kind, None).into()),
            Source::Reg => (src, 0),
        };
        Insn { form: Form::from_kind(kind), src, imm, ..insn }
    }

    /// Returns a form that takes the same operands as `kind`.
    fn choose_similar_form(&mut self, kind: InsnKind) -> Form {
        let size = self.rng.choose(&Size::ALL);
        Form::from_kind(match kind {
            InsnKind::Alu(op, width, source) => {
                let similar_ops = SIMILAR_OPS.iter().find(|ops| ops.contains(&op));
                InsnKind::Alu(similar_ops.map_or(op, |ops| self.rng.choose(ops)), width, source)
            }
            InsnKind::Branch(_, width, source) => {
                InsnKind::Branch(self.rng.choose(&Cond::ALL), width, source)
            }
            InsnKind::Load(_) | InsnKind::LoadSx(_) => InsnKind::Load(size),
            InsnKind::Store(_, source) => InsnKind::Store(size, source),
            InsnKind::Swap(order, _) if size != Size::B => InsnKind::Swap(order, size),
            _ => kind,
        })
    }
}

/// Exchanges the two registers of the first instruction in `elements` that has two, there and in all later
/// elements. Another register allocator could have chosen either for the result.
fn commute_operands(elements: &mut [Option<Insn>]) {
    let is_binary = |insn: &Insn| insn.form.has_src() && insn.base_register().is_none();
    let mut insns = elements.iter_mut().flatten().skip_while(|insn| !is_binary(insn)).peekable();
    let Some(&&mut first) = insns.peek() else { return };
    // A copy stays, and its original and its result exchange their uses.
    let is_copy = matches!(first.kind(), InsnKind::Alu(AluOp::Mov, ..));
    for insn in insns.skip(is_copy.into()) {
        *insn = insn.rename_registers(|variable| swap_variables(variable, first.dst, first.src));
    }
}

/// Maps each of `first` and `second` to the other, and any other `variable` to itself.
fn swap_variables(variable: Reg, first: Reg, second: Reg) -> Reg {
    match variable {
        _ if variable == first => second,
        _ if variable == second => first,
        _ => variable,
    }
}

/// Changes the width of `insn`, and scales a shift count with it.
fn toggle_width(insn: &mut Insn) {
    let width = if insn.kind().width() == Width::W32 { Width::W64 } else { Width::W32 };
    insn.form = Form::from_kind(match insn.kind() {
        InsnKind::Alu(AluOp::Hor | AluOp::UhMul | AluOp::ShMul, ..) => return,
        InsnKind::Alu(op, old_width, source) => {
            // A count in the upper half is a distance from the sign bit.
            if op.is_shift() && insn.imm > i64::from(old_width.bits() / 2) {
                insn.imm += i64::from(width.bits()) - i64::from(old_width.bits());
            }
            InsnKind::Alu(op, width, source)
        }
        InsnKind::Branch(cond, _, source) => InsnKind::Branch(cond, width, source),
        InsnKind::Neg(_) => InsnKind::Neg(width),
        _ => return,
    });
}
