//! Generates injected faults from a seed.
//!
//! Results are comparable between commits only if a seed yields the same faults, so the order of
//! the random draws must not change.

use super::condition::{BOUNDARY_VALUES, Condition};
use bpfdiff_isa::{AluOp, Cond, Dialect, Form, Insn, InsnKind, Size, Source, Width};
use bpfdiff_model::arithmetic::evaluate;
use bpfdiff_model::{Model, Step};
use bpfdiff_testcase::Case;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use std::{fmt, iter};

const DIALECTS: [Dialect; 3] = [Dialect::SbpfV0, Dialect::SbpfV2, Dialect::SbpfV3];
/// The sets of engines that a fault can affect. The JIT is listed twice to double its weight.
const ENGINE_SETS: [&[&str]; 4] =
    [&["sbpf-jit"], &["sbpf-jit"], &["sbpf-interp"], &["sbpf-interp", "sbpf-jit"]];
/// The percentage of faults that have two conditions instead of one.
const TWO_CONDITIONS_PERCENT: u32 = 30;
/// A fault is discarded if it changes the result for none of this many random operand pairs.
const MAX_OPERAND_SAMPLES: usize = 1000;
/// A fault that needs a larger jump offset cannot have a short reproducer.
const MAX_SHORT_JUMP_OFFSET: i32 = 10;

/// The effect of a fault on an instruction that satisfies its conditions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FaultKind {
    /// The engine executes a similar instruction instead.
    Miscompilation,
    /// The verifier rejects the program, even if the instruction is unreachable.
    Rejection,
    /// Executing the instruction ends the run with an error that is reported as a rejection, like
    /// the nonzero exit status of a plugin.
    ErrorExit,
    /// Executing the instruction raises `SIGSEGV`.
    Crash,
    /// Executing the instruction never completes.
    Hang,
}

/// A simulated bug: the engines in `engine_names` have the effect `kind` on an instruction of
/// `form` that satisfies all of `conditions`.
#[derive(Clone, Debug)]
pub(crate) struct InjectedFault {
    pub(super) kind: FaultKind,
    pub(crate) engine_names: &'static [&'static str],
    form: Form,
    /// The form that a [`FaultKind::Miscompilation`] executes instead of `form`.
    replacement_form: Form,
    conditions: Vec<Condition>,
}

/// Returns the infinite sequence of miscompilations that `seed` determines.
pub(crate) fn generate_faults(seed: u64) -> impl Iterator<Item = InjectedFault> {
    let mut rng = Rng::with_seed(seed);
    iter::repeat_with(move || {
        let condition_count = if rng.u32(..100) < TWO_CONDITIONS_PERCENT { 2 } else { 1 };
        loop {
            if let Some(fault) = InjectedFault::try_generate(&mut rng, condition_count) {
                return fault;
            }
        }
    })
}

/// Returns the infinite sequence of faults of `kind` that `seed` determines. Each kind has its own
/// sequence of forms and conditions, and that of miscompilations equals [`generate_faults`].
pub(crate) fn generate_faults_of_kind(
    seed: u64,
    kind: FaultKind,
) -> impl Iterator<Item = InjectedFault> {
    generate_faults(seed ^ ((kind as u64) << 56))
        // A verifier cannot evaluate a dynamic condition.
        .filter(move |fault| kind != FaultKind::Rejection || !fault.has_dynamic_condition())
        .map(move |fault| InjectedFault { kind, ..fault })
}

impl InjectedFault {
    /// Generates a random fault with `condition_count` conditions. Returns `None` if the chosen
    /// form has no replacement in its dialect, or if the fault has no observable effect.
    fn try_generate(rng: &mut Rng, condition_count: usize) -> Option<Self> {
        let dialect = rng.choice(DIALECTS)?;
        let dialect_forms: Vec<_> =
            Form::all().filter(|&form| dialect.features().has(form)).collect();
        let form = *rng.choice(&dialect_forms)?;
        let replacement_form = Form::from_kind(choose_replacement_kind(rng, form.kind())?);
        if !dialect_forms.contains(&replacement_form) {
            return None;
        }

        let mut conditions: Vec<Condition> = Vec::new();
        while conditions.len() < condition_count {
            if let Some(candidate) = Condition::generate(rng, form, &dialect_forms)
                && !conditions.iter().any(|condition| condition.overlaps(&candidate))
            {
                conditions.push(candidate);
            }
        }

        let engine_names = rng.choice(ENGINE_SETS)?;
        let fault = Self {
            kind: FaultKind::Miscompilation,
            engine_names,
            form,
            replacement_form,
            conditions,
        };
        for _ in 0..MAX_OPERAND_SAMPLES {
            if fault.changes_random_result(rng, dialect) {
                return Some(fault);
            }
        }
        None
    }

    /// Returns true if the fault requires a high slot index or a long forward jump.
    pub(crate) fn requires_long_program(&self) -> bool {
        self.conditions.iter().any(|condition| match condition {
            Condition::JumpOffset(offsets) => *offsets.start() > MAX_SHORT_JUMP_OFFSET,
            Condition::MinSlotIndex(_) => true,
            _ => false,
        })
    }

    fn has_dynamic_condition(&self) -> bool {
        self.conditions.iter().any(Condition::is_dynamic)
    }

    /// Returns the slot indices of the instructions in `case` that the fault affects. `model`
    /// evaluates the dynamic conditions.
    ///
    /// A miscompiled instruction must satisfy the conditions in every execution, so the fault is
    /// never easier to expose than the same bug inside the engine would be. An error exit, a crash
    /// or a hang occurs at the first execution that satisfies them.
    pub(crate) fn find_affected_indices(&self, case: &Case, model: &mut Model) -> Vec<usize> {
        let insns = case.code.insns();
        let mut indices = Vec::new();
        for (index, insn) in insns.iter().enumerate() {
            if insn.form == self.form
                && self.conditions.iter().all(|condition| condition.matches_static(insns, index))
            {
                indices.push(index);
            }
        }
        if indices.is_empty() {
            return indices;
        }

        let matches_dynamic = |step: &Step<'_>| {
            self.conditions.iter().all(|condition| condition.matches_dynamic(step))
        };
        match self.kind {
            FaultKind::Miscompilation if self.has_dynamic_condition() => {
                let mut is_excluded = vec![false; insns.len()];
                model.run(case, &mut |step: &Step<'_>| {
                    if step.insn.form == self.form && !matches_dynamic(step) {
                        is_excluded[step.slot.index()] = true;
                    }
                });
                indices.retain(|&index| model.reached()[index] && !is_excluded[index]);
                indices
            }
            FaultKind::Miscompilation | FaultKind::Rejection => indices,
            FaultKind::ErrorExit | FaultKind::Crash | FaultKind::Hang => {
                let mut first_index = None;
                model.run(case, &mut |step: &Step<'_>| {
                    let index = step.slot.index();
                    if indices.binary_search(&index).is_ok() && matches_dynamic(step) {
                        first_index.get_or_insert(index);
                    }
                });
                Vec::from_iter(first_index)
            }
        }
    }

    /// Returns the instruction that the engine executes instead of `insn`, or `None` if the
    /// verifier of `dialect` would reject either of them.
    pub(super) fn miscompile(&self, insn: &Insn, dialect: Dialect) -> Option<Insn> {
        let mut replacement = Insn { form: self.replacement_form, ..*insn };
        // `lddw` has no similar form, so its fault flips a bit in the upper half of the immediate.
        if insn.form.is_wide() {
            replacement.imm ^= 1 << 32;
        }
        let is_valid = dialect.features().has(replacement.form)
            && has_valid_immediate(&replacement)
            && has_valid_immediate(insn);
        if is_valid { Some(replacement) } else { None }
    }

    /// Draws one pair of operands that satisfies the conditions, and returns true if the fault
    /// changes the result for it. For example, a wrong width never changes a product with zero.
    fn changes_random_result(&self, rng: &mut Rng, dialect: Dialect) -> bool {
        let mut dst = generate_operand(rng);
        let mut src = generate_operand(rng);
        if !self.form.has_src() {
            src = src as i32 as u64;
        }
        let mut is_src_constrained = false;
        let mut is_same_register = false;
        for condition in &self.conditions {
            match *condition {
                Condition::DstValue(value) => dst = value,
                Condition::SrcValue(value) => {
                    src = value;
                    is_src_constrained = true;
                }
                Condition::Imm(imm) => src = imm as u64,
                Condition::RegisterPair(first, second) => is_same_register = first == second,
                // With an offset of 0, both outcomes of a branch lead to the next instruction.
                Condition::JumpOffset(ref offsets) if *offsets.end() == 0 => return false,
                _ => {}
            }
        }
        if is_same_register {
            if is_src_constrained {
                dst = src;
            } else {
                src = dst;
            }
        }

        let imm = if self.form.has_imm() { src as i64 } else { 0 };
        let insn = Insn { imm, ..Insn::from_form(self.form) };
        if self.miscompile(&insn, dialect).is_none() {
            return false;
        }
        // A wrong access size or a flipped bit is observable regardless of the operands.
        if self.form.kind().access_size().is_some() || self.form.is_wide() {
            return true;
        }
        let evaluate_form = |form: Form| evaluate(form.kind(), dst, src, dialect.semantics());
        evaluate_form(self.form) != evaluate_form(self.replacement_form)
    }
}

/// Returns a uniform value or one of `BOUNDARY_VALUES`, with equal probability.
pub(crate) fn generate_operand(rng: &mut Rng) -> u64 {
    if rng.bool() {
        rng.u64(..)
    } else {
        BOUNDARY_VALUES[rng.usize(..BOUNDARY_VALUES.len())] as u64
    }
}

/// Returns false if `insn` has an immediate shift count out of range, or an immediate divisor of 0.
pub(crate) fn has_valid_immediate(insn: &Insn) -> bool {
    match insn.kind() {
        InsnKind::Alu(op, width, Source::Imm) if op.is_shift() => {
            (0..width.bits().into()).contains(&insn.imm)
        }
        InsnKind::Alu(op, _, Source::Imm) if op.is_division() => insn.imm != 0,
        _ => true,
    }
}

/// Returns a kind that differs from `kind` in width, size, signedness or operation. `lddw` keeps
/// its kind. Returns `None` if no fault is defined for `kind`.
pub(crate) fn choose_replacement_kind(rng: &mut Rng, kind: InsnKind) -> Option<InsnKind> {
    let replacement = match kind {
        InsnKind::Alu(op, width, source) => {
            if rng.bool() {
                InsnKind::Alu(op, toggle_width(width), source)
            } else {
                InsnKind::Alu(get_similar_operation(op), width, source)
            }
        }
        InsnKind::Branch(cond, width, source) => {
            if rng.u8(..3) == 0 {
                InsnKind::Branch(cond, toggle_width(width), source)
            } else {
                InsnKind::Branch(rng.choice(get_similar_comparisons(cond))?, width, source)
            }
        }
        InsnKind::Neg(width) => InsnKind::Neg(toggle_width(width)),
        // There is no 8-bit byte swap.
        InsnKind::Swap(order, Size::H) => InsnKind::Swap(order, Size::W),
        InsnKind::Swap(order, size) => InsnKind::Swap(order, get_adjacent_size(size)),
        InsnKind::Load(size) => InsnKind::Load(get_adjacent_size(size)),
        InsnKind::Store(size, source) => InsnKind::Store(get_adjacent_size(size), source),
        InsnKind::LoadImm => kind,
        _ => return None,
    };
    Some(replacement)
}

fn toggle_width(width: Width) -> Width {
    if width == Width::W32 { Width::W64 } else { Width::W32 }
}

/// Returns the next smaller size, or the next larger one if `size` is the smallest.
fn get_adjacent_size(size: Size) -> Size {
    let index = (size as usize).checked_sub(1).unwrap_or(1);
    Size::ALL[index]
}

/// Returns the operation that replaces `op` in a fault.
fn get_similar_operation(op: AluOp) -> AluOp {
    match op {
        AluOp::Add | AluOp::Or => AluOp::Xor,
        AluOp::Sub | AluOp::Mul => AluOp::Add,
        AluOp::Xor | AluOp::And | AluOp::Mov | AluOp::Hor => AluOp::Or,
        AluOp::Div => AluOp::Mod,
        AluOp::Mod | AluOp::SDiv => AluOp::Div,
        AluOp::SMod => AluOp::Mod,
        AluOp::Lsh | AluOp::Arsh => AluOp::Rsh,
        AluOp::Rsh => AluOp::Arsh,
        AluOp::UhMul => AluOp::ShMul,
        AluOp::ShMul => AluOp::UhMul,
    }
}

/// Returns the two comparisons that can replace `cond` in a fault.
fn get_similar_comparisons(cond: Cond) -> [Cond; 2] {
    match cond {
        Cond::Eq => [Cond::Ge, Cond::SLe],
        Cond::Ne => [Cond::Gt, Cond::SLt],
        Cond::Set => [Cond::Ne, Cond::Eq],
        Cond::Gt => [Cond::Ge, Cond::SGt],
        Cond::Ge => [Cond::Gt, Cond::SGe],
        Cond::Lt => [Cond::Le, Cond::SLt],
        Cond::Le => [Cond::Lt, Cond::SLe],
        Cond::SGt => [Cond::SGe, Cond::Gt],
        Cond::SGe => [Cond::SGt, Cond::Ge],
        Cond::SLt => [Cond::SLe, Cond::Lt],
        Cond::SLe => [Cond::SLt, Cond::Le],
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Miscompilation => "miscompilation",
            Self::Rejection => "rejection",
            Self::ErrorExit => "error exit",
            Self::Crash => "crash",
            Self::Hang => "hang",
        })
    }
}

impl fmt::Display for InjectedFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: `{}` ", self.engine_names.join(" and "), self.form)?;
        match self.kind {
            FaultKind::Miscompilation if self.form == self.replacement_form => {
                f.write_str("flips a bit")?;
            }
            FaultKind::Miscompilation => write!(f, "runs as `{}`", self.replacement_form)?,
            FaultKind::Rejection => f.write_str("is rejected")?,
            FaultKind::ErrorExit => f.write_str("exits with an error")?,
            FaultKind::Crash => f.write_str("crashes")?,
            FaultKind::Hang => f.write_str("hangs")?,
        }
        let conditions: Vec<_> = self.conditions.iter().map(Condition::to_string).collect();
        write!(f, " if {}", conditions.join(" and "))
    }
}
