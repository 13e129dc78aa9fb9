//! The straight-line statements of a program for a verifier: bounds, comparisons and operations.

use super::{
    PROBE, ProgramBuilder, SCALARS, TEMPORARY,
    block::{INPUT, Item},
    values::{
        choose_boundary, generate_distance, generate_mask, generate_near, generate_near_boundary,
        generate_range,
    },
};
use bpfdiff_isa::{AluOp, ByteOrder, Cond, Insn, InsnKind, Reg, Size, Source, Width};
use bpfdiff_model::arithmetic::evaluate_condition;

const ALU_OPERATIONS: [AluOp; 15] = [
    AluOp::Add,
    AluOp::Add,
    AluOp::Sub,
    AluOp::Sub,
    AluOp::Mul,
    AluOp::And,
    AluOp::Or,
    AluOp::Xor,
    AluOp::Lsh,
    AluOp::Rsh,
    AluOp::Arsh,
    AluOp::Div,
    AluOp::SDiv,
    AluOp::Mod,
    AluOp::SMod,
];
const UNSIGNED_ORDERINGS: [Cond; 4] = [Cond::Gt, Cond::Ge, Cond::Lt, Cond::Le];
const SIGNED_ORDERINGS: [Cond; 4] = [Cond::SGt, Cond::SGe, Cond::SLt, Cond::SLe];
pub(super) const NARROW_SIZES: [Size; 4] = [Size::B, Size::H, Size::W, Size::W];

impl ProgramBuilder<'_> {
    /// Appends `item` to the block and evaluates it, unless the target lacks its form.
    pub(super) fn push(&mut self, item: Item) {
        if let Item::Insn(insn) | Item::Guard { jump: insn, .. } = item
            && !self.target.features.has(insn.form)
        {
            return;
        }
        self.state.apply(item);
        self.block.push(item);
    }

    pub(super) fn choose_width(&mut self) -> Width {
        self.rng.choose(&[Width::W64, Width::W32])
    }

    pub(super) fn choose_other_scalar(&mut self, reg: Reg) -> Reg {
        let others: Vec<_> = SCALARS.into_iter().filter(|&other| other != reg).collect();
        self.rng.choose(&others)
    }

    /// Returns a value near the program's boundary, so that ranges overlap, or near another one.
    pub(super) fn generate_value(&mut self) -> u64 {
        let boundary = if self.rng.next_below(4) == 0 {
            choose_boundary(&mut self.rng)
        } else {
            self.boundary
        };
        generate_near(&mut self.rng, boundary)
    }

    /// Returns an end of the range to which `reg` was last bounded, give or take 1.
    fn choose_range_end(&mut self, reg: Reg) -> u64 {
        let end = self.rng.choose(&self.range_ends[reg.index()]);
        end.wrapping_add_signed(self.rng.choose(&[0, 0, 1, -1]))
    }

    /// Returns the instruction of `create_kind` on `dst` and `value`, which it may load into a register first.
    pub(super) fn use_constant(
        &mut self,
        create_kind: impl Fn(Source) -> InsnKind,
        dst: Reg,
        value: u64,
    ) -> Insn {
        let kind = create_kind(Source::Imm);
        let imm = i64::from(value as i32);
        if (imm as u64 == value || kind.width() == Width::W32) && self.rng.next_below(8) != 7 {
            return Insn { dst, imm, ..Insn::from_kind(kind) };
        }
        self.push(Item::Constant(TEMPORARY, value));
        Insn { dst, src: TEMPORARY, ..Insn::from_kind(create_kind(Source::Reg)) }
    }

    pub(super) fn push_alu_constant(&mut self, op: AluOp, width: Width, dst: Reg, value: u64) {
        let insn = self.use_constant(|source| InsnKind::Alu(op, width, source), dst, value);
        self.push(Item::Insn(insn));
    }

    /// Appends `jump`, and continues on the edge that the concrete input takes.
    pub(super) fn push_guard(&mut self, jump: Insn) {
        self.push(Item::Guard { jump, is_taken: self.state.is_taken(&jump) });
    }

    pub(super) fn compare_with_constant(&mut self, cond: Cond, width: Width, reg: Reg, value: u64) {
        let mut jump =
            self.use_constant(|source| InsnKind::Branch(cond, width, source), reg, value);
        if jump.form.has_src() && self.rng.next_below(4) == 3 {
            (jump.dst, jump.src) = (jump.src, jump.dst);
        }

        self.push_guard(jump);
    }

    /// Appends a load of `size` bytes, which sometimes extends the sign.
    pub(super) fn push_load(&mut self, size: Size, dst: Reg, base: Reg, offset: i32) {
        let mut load = Insn::load(size, dst, base, offset);
        if size != Size::DW && self.rng.next_below(3) == 2 {
            let signed_form = Insn::from_kind(InsnKind::LoadSx(size)).form;
            load.form = if self.target.features.has(signed_form) { signed_form } else { load.form };
        }
        self.push(Item::Insn(load));
    }

    /// Loads a new word of the input into `dst`.
    pub(super) fn load_input(&mut self, dst: Reg) {
        let value = self.generate_value();
        self.load_value(dst, value);
    }

    /// Loads a new word of the input, or a part of it, into `dst`. The word holds `value`.
    fn load_value(&mut self, dst: Reg, value: u64) {
        let size =
            if self.rng.next_below(6) == 5 { self.rng.choose(&NARROW_SIZES) } else { Size::DW };
        let offset = self.state.append_input(size, value);
        self.push_load(size, dst, INPUT, offset);
    }

    /// Makes `dst` unknown but bounded.
    pub(super) fn generate_bounded_input(&mut self, dst: Reg) {
        if self.rng.next_below(3) == 0 {
            self.load_input(dst);
            return self.bound_by_mask(dst);
        }
        let boundary = if self.rng.next_below(4) == 0 {
            choose_boundary(&mut self.rng)
        } else {
            self.boundary
        };
        let (first, span) = generate_range(&mut self.rng, boundary);
        let value = first.wrapping_add(self.rng.next_u64() % span.saturating_add(1));
        self.load_value(dst, value);
        self.bound_by_comparisons(dst, [first, first.wrapping_add(span)]);
        if self.rng.next_below(6) == 5 {
            self.narrow_range(dst);
        }
    }

    /// Masks `reg`, and usually moves its range onto a boundary.
    fn bound_by_mask(&mut self, reg: Reg) {
        let mask = generate_mask(&mut self.rng);
        self.range_ends[reg.index()] = [0, mask];
        self.push_alu_constant(AluOp::And, Width::W64, reg, mask);
        let base = match self.rng.next_below(4) {
            0 => return,
            1 => self.boundary.wrapping_sub(self.rng.next_u64() & mask),
            _ => self.generate_value(),
        };
        let op = self.rng.choose(&[AluOp::Add, AluOp::Add, AluOp::Add, AluOp::Or]);
        self.range_ends[reg.index()] = [base, base.wrapping_add(mask)];
        self.push_alu_constant(op, Width::W64, reg, base);
    }

    /// Bounds `reg` closely around its concrete value.
    pub(super) fn narrow_range(&mut self, reg: Reg) {
        let value = self.state.get_value(reg);
        let [below, above] = [(); 2].map(|()| generate_distance(&mut self.rng));
        self.bound_by_comparisons(reg, [value.wrapping_sub(below), value.wrapping_add(above)]);
    }

    /// Bounds `reg` at one width, usually from both sides and with a signedness in which `ends` are in order.
    fn bound_by_comparisons(&mut self, reg: Reg, ends: [u64; 2]) {
        let width = self.rng.choose(&[Width::W64, Width::W64, Width::W64, Width::W32]);
        let [is_unsigned, is_signed] =
            [Cond::Le, Cond::SLe].map(|cond| evaluate_condition(cond, width, ends[0], ends[1]));
        let uses_sign = if is_unsigned == is_signed { self.rng.next_bool() } else { is_signed };
        self.range_ends[reg.index()] = ends;
        // Without one bound, the range reaches the point at which its type wraps.
        let open_side = self.rng.choose(&[0, 0, 0, 0, 0, 0, -1, 1]);
        for (end, outward) in ends.into_iter().zip([-1, 1]).filter(|&(_, side)| side != open_side) {
            let orderings = if uses_sign == (self.rng.next_below(10) != 9) {
                SIGNED_ORDERINGS
            } else {
                UNSIGNED_ORDERINGS
            };
            // `>` and `<=` split just above their constant, and `>=` and `<` just below it.
            let index = self.rng.next_below(4) as usize;
            let splits_above = matches!(index, 0 | 3);
            let constant =
                if splits_above == (outward > 0) { end } else { end.wrapping_add_signed(outward) };
            self.compare_with_constant(orderings[index], width, reg, constant);
        }
    }

    /// Compares `reg` with another scalar, or with a constant that is likely to be at the edge of its range.
    pub(super) fn generate_comparison(&mut self, reg: Reg) {
        let cond = self.rng.choose(&Cond::ALL);
        let width = self.choose_width();
        let constant = match self.rng.next_below(8) {
            0..3 => {
                let src =
                    if self.rng.next_below(8) == 7 { reg } else { self.choose_other_scalar(reg) };
                return self.push_guard(Insn {
                    dst: reg,
                    src,
                    ..Insn::from_kind(InsnKind::Branch(cond, width, Source::Reg))
                });
            }
            _ if cond == Cond::Set => generate_mask(&mut self.rng),
            3..6 => self.choose_range_end(reg),
            6 => self.generate_value(),
            _ => generate_near(&mut self.rng, self.state.get_value(reg)),
        };
        self.compare_with_constant(cond, width, reg, constant);
    }

    /// Applies an ALU operation or a conversion to `dst`.
    pub(super) fn generate_operation(&mut self, dst: Reg) {
        let width = self.choose_width();
        if self.rng.next_below(4) == 3 {
            return self.generate_conversion(dst, width);
        }
        let op = self.rng.choose(&ALU_OPERATIONS);
        let uses_register =
            self.rng.next_below(if op.is_shift() || op.is_division() { 6 } else { 2 }) == 1;
        if uses_register {
            let src = if self.rng.next_below(8) == 7 { dst } else { self.choose_other_scalar(dst) };
            return self.push(Item::Insn(Insn::alu_reg(op, width, dst, src)));
        }
        let constant = match self.rng.next_below(8) {
            _ if op.is_shift() => {
                let any_count = self.rng.next_below(64);
                // At this count, the maximum's highest bit is about to be shifted out.
                let maximum = self.range_ends[dst.index()][1];
                let limit =
                    (maximum << (64 - width.bits())).leading_zeros() + self.rng.next_below(3);
                u64::from(
                    self.rng.choose(&[1, 2, 31, 32, 63, any_count, any_count, limit, limit])
                        % width.bits(),
                )
            }
            0 => generate_mask(&mut self.rng),
            1 => generate_near_boundary(&mut self.rng),
            2 | 3 => self.choose_range_end(dst),
            4 | 5 if matches!(op, AluOp::SDiv | AluOp::SMod) => u64::MAX,
            4 => self.rng.choose(&[-1i64, -1, 1, 2, -2]) as u64,
            _ => generate_near(&mut self.rng, 0),
        };
        let is_zero_divisor = op.is_division() && constant & width.mask() == 0;
        self.push_alu_constant(op, width, dst, if is_zero_divisor { u64::MAX } else { constant });
    }

    /// Applies an operation to a constant, which verifiers evaluate on a path of their own, and compares the result.
    pub(super) fn generate_constant_operation(&mut self) {
        let value = self.generate_value();
        self.push(Item::Constant(PROBE, value));
        self.range_ends[PROBE.index()] = [value; 2];
        self.generate_operation(PROBE);
        if self.rng.next_bool() {
            self.generate_comparison(PROBE);
        }
    }

    fn generate_conversion(&mut self, dst: Reg, width: Width) {
        let size = self.rng.choose(&NARROW_SIZES);
        let kind = match self.rng.next_below(6) {
            0 => InsnKind::Neg(width),
            1 => InsnKind::Alu(AluOp::Mov, Width::W32, Source::Reg),
            2 | 3 => InsnKind::Swap(
                self.rng.choose(&ByteOrder::ALL),
                self.rng.choose(&[Size::H, Size::W, Size::DW]),
            ),
            _ => InsnKind::MovSx(size, if size == Size::W { Width::W64 } else { width }),
        };
        let insn = Insn { dst, ..Insn::from_kind(kind) };
        self.push(Item::Insn(if insn.form.has_src() { Insn { src: dst, ..insn } } else { insn }));
    }
}
