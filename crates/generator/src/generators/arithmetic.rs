//! Generates instructions whose operands are only registers and immediates.

use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    operands::Field,
    rng::Rng,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Form, Insn, InsnKind, Reg, RegSet, Semantics, Size, Source, Width};
use bpfdiff_model::arithmetic::evaluate_alu;

/// How an instruction uses the old value of its destination register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DestinationUse {
    /// The old value can be recomputed from the result.
    Invertible,
    /// The result depends on the old value, but loses some of its bits.
    Lossy,
    /// The old value is not read.
    WriteOnly,
}

impl Builder {
    pub(super) fn prepare_alu(&mut self, op: AluOp, width: Width, source: Source) -> EmitResult {
        let mut insn = Insn::from_kind(InsnKind::Alu(op, width, source));
        let usage = match (op, width) {
            (AluOp::Mov, _) => DestinationUse::WriteOnly,
            (AluOp::Add | AluOp::Sub | AluOp::Xor, Width::W64) => DestinationUse::Invertible,
            _ => DestinationUse::Lossy,
        };
        let is_checked_division = op.is_division() && self.profile.requires_nonzero_divisor();
        if source == Source::Imm {
            insn.imm = self.choose_alu_immediate(op, width).into();
            insn.dst = self.prepare_destination(usage, width, None)?;
        } else {
            let writable = self.writable_registers();
            insn.src = if is_checked_division {
                self.prepare_divisor(width)?
            } else {
                self.prepare_source(width)?
            };
            let reusable_source = writable.contains(insn.src).then_some(insn.src);
            insn.dst = self.prepare_destination(usage, width, reusable_source)?;
        }
        if op.is_division() && self.rng.next_bool_with(config::QUOTIENT_BOUNDARY) {
            self.prepare_dividend(&insn, op);
        }
        if is_checked_division {
            // Skip a signed division that would fault with an overflow. A zero divisor is
            // deliberate: it is an omitted safety check.
            let dividend = self.get_value(insn.dst);
            let divisor = self.evaluator.machine.operand(&insn);
            let result = evaluate_alu(op, width, source, dividend, divisor, self.profile.semantics);
            if result.is_err() && divisor != 0 {
                return Err(Unsatisfiable);
            }
        }
        self.enqueue(Node::Insn(insn), insn.dst.into());
        Ok(())
    }

    /// Sets the destination of `division` to a value at which the quotient changes.
    pub(crate) fn prepare_dividend(&mut self, division: &Insn, op: AluOp) {
        if self.writable_registers().contains(division.dst) && !self.rng.uniform_operands {
            let is_signed = matches!(op, AluOp::SDiv | AluOp::SMod);
            let divisor = self.evaluator.machine.operand(division);
            let dividend = self.rng.next_dividend(divisor, division.kind().width(), is_signed);
            self.set_operand_value(division.dst, dividend);
        }
    }

    /// Prepares a negation or a byte swap.
    pub(super) fn prepare_unary(&mut self, form: Form) -> EmitResult {
        let usage = match form.kind() {
            InsnKind::Neg(Width::W64) | InsnKind::Swap(_, Size::DW) => DestinationUse::Invertible,
            _ => DestinationUse::Lossy,
        };
        let dst = self.prepare_destination(usage, form.kind().width(), None)?;
        self.enqueue(Node::Insn(Insn { dst, ..Insn::from_form(form) }), dst.into());
        Ok(())
    }

    /// Prepares a sign-extending move or an `lddw`.
    pub(super) fn prepare_move(&mut self, form: Form) -> EmitResult {
        let mut insn = Insn::from_form(form);
        let mut reusable_source = None;
        if form.has_src() {
            let writable = self.writable_registers();
            insn.src = self.prepare_source(Width::W32)?;
            reusable_source = writable.contains(insn.src).then_some(insn.src);
        } else {
            insn.imm = self.take_constant(|rng| rng.next_boundary_value(Width::W64)) as i64;
        }
        insn.dst =
            self.prepare_destination(DestinationUse::WriteOnly, Width::W64, reusable_source)?;
        self.enqueue(Node::Insn(insn), insn.dst.into());
        Ok(())
    }

    /// Chooses and sets up a destination register. Besides the writable registers, the candidates
    /// include the scalars of queued instructions, and `reusable_source`, which is already set
    /// up as the same instruction's source.
    #[inline]
    pub(super) fn prepare_destination(
        &mut self,
        usage: DestinationUse,
        width: Width,
        reusable_source: Option<Reg>,
    ) -> EmitResult<Reg> {
        let writable = self.writable_registers() | reusable_source;
        // A queued instruction has used its operands by the time that this one executes.
        let mut queued = RegSet::NONE;
        for insn in self.queue.iter().filter_map(Node::insn) {
            queued |= insn.read_registers() & self.types.scalars;
            queued |= insn.written_register();
        }
        let dst = self.take_register(
            Field::Dst,
            writable | ((queued & RegSet::GENERAL) - self.loop_counters),
        )?;
        if !writable.contains(dst) {
            return Ok(dst);
        }
        let is_source = reusable_source == Some(dst);
        if usage != DestinationUse::WriteOnly && !is_source {
            self.prepare_operand(Field::Dst, dst, width);
        }
        if usage != DestinationUse::Invertible || is_source {
            self.fold_if_live(dst);
        }
        Ok(dst)
    }

    /// Chooses an immediate for `op` that the verifier accepts, unless the check is omitted.
    #[inline]
    fn choose_alu_immediate(&mut self, op: AluOp, width: Width) -> i32 {
        let imm = if op.is_division() || op == AluOp::Mul {
            self.take_constant(Rng::next_factor) as i32
        } else {
            self.take_immediate()
        };
        let is_verified = self.has_semantics(Semantics::CHECKED_IMMEDIATES);
        if op.is_shift() {
            let is_unmasked =
                if is_verified { self.should_omit_check() } else { self.rng.next_bool() };
            return if is_unmasked { imm } else { imm & (width.bits() as i32 - 1) };
        }
        if op.is_division() && (is_verified || self.profile.requires_nonzero_divisor()) {
            if self.should_omit_check() {
                return 0;
            }
            if imm == 0 {
                return 1;
            }
        }
        imm
    }

    /// Chooses, sets up and reserves a divisor register. Its low `width` bits are nonzero, unless
    /// the check is omitted.
    fn prepare_divisor(&mut self, width: Width) -> EmitResult<Reg> {
        let reg = self.take_register(Field::Src, self.writable_registers())?;
        if self.should_omit_check() {
            self.prepare_unchecked_divisor(reg, width);
        } else {
            self.prepare_nonzero_divisor(reg, width);
        }
        self.reserved |= reg;
        Ok(reg)
    }

    fn prepare_unchecked_divisor(&mut self, reg: Reg, width: Width) {
        let zero = self.rng.randomize_ignored_bits(0, width);
        // Value analysis rejects any divisor that may be zero. Otherwise it has to be zero.
        if self.profile.target.has_value_analysis {
            self.prepare_scalar(reg, width);
        } else {
            self.set_operand_value(reg, zero);
        }
        // Continue the evaluation with the value that the repaired program will have.
        if self.get_value(reg) & width.mask() == 0 {
            self.evaluator.machine.assign(reg, 1);
        }
    }

    fn prepare_nonzero_divisor(&mut self, reg: Reg, width: Width) {
        // The evaluator's value proves nothing to a verifier, or about a second execution.
        let needs_constant =
            self.profile.target.has_value_analysis || self.may_execute_repeatedly();
        if !needs_constant {
            self.prepare_operand(Field::Src, reg, width);
        }
        if needs_constant || self.get_value(reg) & width.mask() == 0 {
            let value = self.rng.next_boundary_value(width);
            self.emit_constant(reg, value | u64::from(value & width.mask() == 0));
        }
    }
}
