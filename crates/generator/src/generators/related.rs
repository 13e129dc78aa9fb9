//! Generates windows of random instructions that share registers, addresses and immediates, as the
//! patterns of a peephole optimizer do.

use super::compound::{CompoundGenerator, Family};
use crate::{
    builder::{Builder, EmitResult},
    config,
    idioms::choose_compiled_immediate,
    window::{Window, is_window_kind},
};
use bpfdiff_isa::{AluOp, Cond, Features, Form, Insn, InsnKind, Reg, Size, Source, Width};

pub(super) const GENERATORS: &[CompoundGenerator] = &[CompoundGenerator::new(
    Family::Related,
    config::RELATED_WEIGHT,
    Features::BASE,
    Builder::generate_related_insns,
)];

/// The variables that hold scalars. r0 is left to the jumps into the window.
const SCALARS: [Reg; 4] = [Reg::R1, Reg::R2, Reg::R3, Reg::R4];
const BASE: Reg = Reg::FRAME;
/// The operations that peephole patterns consist of, weighted by repetition. `None` is a negation.
#[rustfmt::skip]
const COMMON_OPS: [Option<(AluOp, Source)>; 33] = {
    use {AluOp::*, Source::{Imm, Reg}};
    [
        Some((Mov, Reg)), Some((Mov, Reg)), Some((Mov, Reg)), Some((Mov, Reg)), Some((Mov, Imm)),
        Some((Add, Reg)), Some((Add, Reg)), Some((Add, Imm)), Some((Add, Imm)),
        Some((Sub, Reg)), Some((Sub, Reg)), Some((Sub, Imm)), Some((Mul, Reg)), Some((Mul, Reg)), Some((Div, Reg)), None,
        Some((And, Reg)), Some((And, Reg)), Some((And, Imm)), Some((And, Imm)),
        Some((Or, Reg)), Some((Or, Imm)), Some((Xor, Reg)), Some((Xor, Reg)), Some((Xor, Imm)),
        Some((Lsh, Imm)), Some((Lsh, Imm)), Some((Rsh, Imm)), Some((Rsh, Imm)), Some((Arsh, Imm)),
        Some((Lsh, Reg)), Some((Rsh, Reg)), Some((Arsh, Reg)),
    ]
};

#[derive(Clone, Copy)]
enum Class {
    Arithmetic,
    Load,
    Store,
    Branch,
    /// The addition of a constant to the base of the accesses.
    Advance,
    Any,
}

/// Each window draws the class of each of its instructions from one of these rows.
const THEMES: [&[Class]; 12] = {
    use Class::*;
    [
        &[Arithmetic],
        &[Arithmetic],
        &[Arithmetic],
        &[Arithmetic],
        &[Arithmetic],
        &[Load, Load, Load, Store, Store, Store, Advance],
        &[Load, Store, Store, Arithmetic, Arithmetic],
        &[Branch, Branch, Branch, Arithmetic],
        &[Arithmetic, Arithmetic, Arithmetic, Branch, Branch, Load],
        &[Any],
        &[Any],
        &[Any],
    ]
};

/// The operands of the earlier instructions in a window, to which the next one relates.
struct History {
    form: Option<Form>,
    width: Width,
    /// The last scalar that was written or compared.
    current: Reg,
    /// The scalar that was used last apart from `current`.
    other: Reg,
    imm: Option<i32>,
    size: Size,
    offset: Option<i32>,
}

impl Builder {
    fn generate_related_insns(&mut self) -> EmitResult {
        let theme = self.rng.choose(&THEMES);
        let mut history = History {
            form: None,
            width: self.rng.choose(&[Width::W64, Width::W32]),
            current: SCALARS[0],
            other: SCALARS[1],
            imm: None,
            size: self.rng.choose(&Size::ALL),
            offset: None,
        };
        let mut window = Window::default();
        for _ in 0..self.rng.choose(&config::RELATED_LENGTHS) {
            let insn = match self.rng.choose(theme) {
                Class::Advance => {
                    let addend = self.rng.choose(&[1, 1, -1, 2]) * history.size.bytes() as i32;
                    Insn::alu_imm(AluOp::Add, Width::W64, BASE, addend)
                }
                class => {
                    let form = self.choose_related_form(class, &history);
                    self.choose_related_operands(form, &mut history)
                }
            };
            window.push(insn);
        }
        self.emit_window(window)
    }

    fn choose_related_form(&mut self, class: Class, history: &History) -> Form {
        if let Some(form) = history.form
            && self.rng.next_bool_with(config::REPEATED_FORM)
        {
            return form;
        }
        let width = if self.rng.next_bool_with(config::OTHER_WIDTH) {
            self.rng.choose(&Width::ALL)
        } else {
            history.width
        };
        let size = if self.rng.next_bool_with(config::OTHER_SIZE) {
            self.rng.choose(&Size::ALL)
        } else {
            history.size
        };
        let source = self.rng.choose(&Source::ALL);
        let is_uncommon = self.rng.next_bool_with(config::UNCOMMON_FORM);
        Form::from_kind(match class {
            Class::Load
                if is_uncommon && size != Size::DW && self.supports(Features::SIGNED_LOADS) =>
            {
                InsnKind::LoadSx(size)
            }
            Class::Load => InsnKind::Load(size),
            Class::Store => InsnKind::Store(size, self.rng.choose(&[source, Source::Reg])),
            Class::Branch => InsnKind::Branch(self.rng.choose(&Cond::ALL), width, source),
            Class::Arithmetic | Class::Advance if !is_uncommon => {
                let operation = self.rng.choose(&COMMON_OPS);
                operation
                    .map_or(InsnKind::Neg(width), |(op, source)| InsnKind::Alu(op, width, source))
            }
            Class::Arithmetic | Class::Advance => {
                self.choose_weighted_kind(|kind| kind.access_size().is_none() && !kind.has_target())
            }
            Class::Any => self.choose_weighted_kind(|_| true),
        })
    }

    /// Returns a kind that a window can contain and that satisfies `predicate`, or else an addition.
    fn choose_weighted_kind(&mut self, predicate: impl Fn(InsnKind) -> bool) -> InsnKind {
        let form = self.choose_weighted_form(|kind| is_window_kind(kind) && predicate(kind));
        form.map_or(InsnKind::Alu(AluOp::Add, Width::W64, Source::Reg), Form::kind)
    }

    /// Returns an instruction of `form` whose operands relate to `history`, and adds it to that.
    fn choose_related_operands(&mut self, form: Form, history: &mut History) -> Insn {
        let kind = form.kind();
        let mut insn = Insn::from_form(form);
        let History { current, other, .. } = *history;
        let start = self.rng.next_below(2) as usize;
        let mut unused =
            SCALARS.into_iter().filter(|&variable| variable != current && variable != other);
        let unrelated = unused.nth(start).expect("there are four scalars");
        let is_copy = matches!(kind, InsnKind::Alu(AluOp::Mov, ..) | InsnKind::MovSx(..));
        // Most choices use the previous result, instead of discarding it.
        (insn.dst, insn.src) =
            self.rng.choose(&match (form.has_src() && kind.access_size().is_none(), is_copy) {
                (true, true) => [
                    (unrelated, current),
                    (unrelated, current),
                    (unrelated, current),
                    (other, current),
                    (unrelated, other),
                    (current, other),
                    (current, unrelated),
                    (current, current),
                ],
                (true, false) => [
                    (current, other),
                    (current, other),
                    (unrelated, current),
                    (other, current),
                    (other, current),
                    (current, unrelated),
                    (unrelated, current),
                    (current, current),
                ],
                (false, _) => [
                    (current, other),
                    (current, other),
                    (current, other),
                    (current, other),
                    (current, other),
                    (current, other),
                    (other, current),
                    (other, current),
                ],
            });
        if kind == InsnKind::LoadImm {
            insn.imm = self.rng.next_boundary_value(Width::W64) as i64;
        } else if form.has_imm() {
            let imm = self.choose_related_immediate(kind, history.imm);
            insn.imm = imm.into();
            history.imm = Some(imm);
        }
        history.form = Some(form);
        history.current = insn.dst;
        if insn.src != insn.dst {
            history.other = insn.src;
        }

        if let Some(size) = kind.access_size() {
            let bytes = size.bytes() as i32;
            let previous_bytes = history.size.bytes() as i32;
            let step = self.rng.choose(&[
                0,
                0,
                0,
                previous_bytes,
                previous_bytes,
                previous_bytes,
                -bytes,
                1,
            ]);
            insn.offset = history.offset.map_or(0, |offset| offset + step);
            (history.size, history.offset) = (size, Some(insn.offset));
            (insn.dst, insn.src) = match kind {
                InsnKind::Load(_) | InsnKind::LoadSx(_) => (insn.dst, BASE),
                _ => (BASE, insn.dst),
            };
        } else if kind.has_target() {
            insn.offset = self.rng.choose(&[1, 1, 2, 8, 8, 8]);
        }
        if !form.has_src() {
            insn.src = Reg::R0;
        }
        insn
    }

    /// Returns an immediate for `kind` that usually relates to the `previous` one, if there is one.
    pub(super) fn choose_related_immediate(
        &mut self,
        kind: InsnKind,
        previous: Option<i32>,
    ) -> i32 {
        if let Some(previous) = previous
            && self.rng.next_bool_with(config::RELATED_IMMEDIATE)
        {
            return self.rng.next_related_immediate(previous, kind.width());
        }
        self.take_constant(|rng| match kind {
            _ if rng.next_bool_with(config::SIMPLE_IMMEDIATE) && !rng.uniform_operands => {
                rng.next_simple_immediate(kind) as u64
            }
            _ if rng.next_bool_with(config::COMPILED_IMMEDIATE)
                && let Some(imm) = choose_compiled_immediate(rng, kind) =>
            {
                imm
            }
            InsnKind::Alu(op, width, _) if op.is_shift() => rng.next_shift_count(width) as u64,
            InsnKind::Alu(op, ..) if op.is_division() || op == AluOp::Mul => rng.next_factor(),
            _ => rng.next_immediate() as u64,
        }) as i32
    }
}
