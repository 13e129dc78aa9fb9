//! Paths that differ in one property and then join, where a verifier can prune one of them.

use super::{
    POINTER, ProgramBuilder,
    block::{INPUT, Item},
    values::generate_near,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Cond, Form, Insn, InsnKind, Reg, Size, Width};
use std::mem;

const MAX_MUTATION_ATTEMPTS: u32 = 8;

/// The property in which two paths differ.
#[derive(Clone, Copy, PartialEq, Eq)]
enum JoinKind {
    Bits,
    Constant,
    Range,
    Operation,
    Link,
    Spill,
}

impl JoinKind {
    const CHOICES: [Self; 12] = [
        Self::Bits,
        Self::Constant,
        Self::Constant,
        Self::Range,
        Self::Range,
        Self::Range,
        Self::Operation,
        Self::Link,
        Self::Link,
        Self::Link,
        Self::Spill,
        Self::Spill,
    ];
}

impl ProgramBuilder<'_> {
    /// Emits two paths that differ slightly in what they do to `reg`, and join. A verifier that
    /// follows the fall-through first can prune the other path, which the concrete input takes.
    pub(super) fn generate_join(&mut self, reg: Reg) {
        self.flush_block();
        let mut other = reg;
        let kind = self.rng.choose(&JoinKind::CHOICES);
        if kind == JoinKind::Constant {
            let value = self.generate_value();
            self.push(Item::Constant(reg, value));
        } else if kind == JoinKind::Bits || (kind == JoinKind::Link && self.rng.next_bool()) {
            self.load_input(reg);
        } else {
            self.generate_bounded_input(reg);
        }
        let bounds_len = self.block.len();
        match kind {
            JoinKind::Bits | JoinKind::Constant | JoinKind::Range => {}
            JoinKind::Operation => self.generate_operation(reg),
            JoinKind::Link => other = self.generate_copy(reg),
            JoinKind::Spill => self.generate_spill(reg),
        }
        let first_mutable = match kind {
            JoinKind::Link if self.rng.next_bool() => {
                self.block.len().saturating_sub(1).max(bounds_len)
            }
            JoinKind::Link => bounds_len,
            _ => 0,
        };
        let mut first_path = self.block.clone();
        if kind == JoinKind::Bits {
            self.restrict_bits(reg, &mut first_path);
        } else if kind == JoinKind::Link
            && (self.block.len() <= bounds_len + 1 || self.rng.next_below(3) == 2)
        {
            self.replace_copy(reg, other);
        } else {
            let min_attempts = self.rng.choose(&[1, 1, 2, 3]);
            for attempt in 0..MAX_MUTATION_ATTEMPTS {
                if attempt < min_attempts || first_path == self.block {
                    self.mutate_path(&mut first_path, first_mutable);
                }
            }
        }
        let second_path = mem::take(&mut self.block);

        self.emit_paths(&first_path, &second_path);

        let mut tested = reg;
        match kind {
            JoinKind::Link => {
                self.narrow_range(reg);
                tested = other;
            }
            JoinKind::Spill => self.generate_fill(reg),
            JoinKind::Bits | JoinKind::Constant | JoinKind::Range | JoinKind::Operation => {}
        }
        // Pruning ignores a value unless the verifier finds that a later jump depends on it.
        if self.rng.next_below(if kind == JoinKind::Constant { 4 } else { 12 }) < 3 {
            tested = self.generate_transfer(tested);
        }
        self.focus = vec![tested];
        if self.target.reports_claims {
            self.embed_tests();
        }
    }

    /// Emits two paths that compute a pointer, and a load through it. The load is at the end of the input
    /// on the first path, and out of bounds on the second. It must be the last statement.
    pub(super) fn generate_pointer_join(&mut self, reg: Reg) {
        let mask = self.rng.choose(&[0, 1, 3, 7]);
        let offset = self.state.append_input(Size::B, u64::MAX);
        self.push(Item::Insn(Insn::load(Size::B, reg, INPUT, offset)));
        self.flush_block();
        // `emit_paths` appends another word.
        let last_index = self.state.memory.len() as i32 + 7;
        let create_path = |mask: i32, distance: i32| {
            [
                Insn::alu_imm(AluOp::And, Width::W64, reg, mask),
                Insn::alu_reg(AluOp::Mov, Width::W64, POINTER, INPUT),
                Insn::alu_reg(AluOp::Add, Width::W64, POINTER, reg),
                Insn::alu_imm(AluOp::Add, Width::W64, POINTER, distance),
            ]
            .map(Item::Insn)
        };
        let distance = last_index - mask;
        let (second_mask, second_distance) =
            self.rng.choose(&[(mask, distance + 1), (2 * mask + 1, distance)]);
        self.emit_paths(&create_path(mask, distance), &create_path(second_mask, second_distance));
        self.emit(Node::Insn(Insn::load(Size::B, reg, POINTER, 0)));
    }

    /// Emits a jump on a new word of the input, and both of its paths. The concrete input takes the second.
    fn emit_paths(&mut self, first_path: &[Item], second_path: &[Item]) {
        let [second_start, join] = [(); 2].map(|()| self.program.new_label());
        let selector_offset = self.state.append_input(Size::B, 1);
        self.emit(Node::Insn(Insn::load(Size::B, Reg::R0, INPUT, selector_offset)));
        self.emit(Node::Jump(Insn::branch_imm(Cond::Ne, Width::W64, Reg::R0, 0), second_start));
        self.emit_items(first_path);
        self.emit(Node::Jump(Insn::JUMP, join));
        self.emit(Node::Label(second_start));
        self.emit_items(second_path);
        self.emit(Node::Label(join));
        self.has_join = true;
    }

    /// Leaves a few bits of `reg` unknown on `first_path`, and fewer in the block. The others are set at random.
    fn restrict_bits(&mut self, reg: Reg, first_path: &mut Vec<Item>) {
        let shift = self.rng.choose(&[0, 0, 1, 26]);
        let [mask, subset, first_value, second_value] =
            [(); 4].map(|()| self.rng.next_below(16) as i32);
        let create_items = |mask: i32, value: i32| {
            [(AluOp::And, mask), (AluOp::Or, value & !mask)]
                .map(|(op, bits)| Item::Insn(Insn::alu_imm(op, Width::W64, reg, bits << shift)))
        };
        first_path.extend(create_items(mask | 8, first_value));
        for item in create_items(mask & subset, second_value) {
            self.push(item);
        }
    }

    /// Replaces the block's copy from `src` to `dst` with the code that has computed `src`, on another
    /// input. Both registers then have the same ranges as before, but are not equal.
    fn replace_copy(&mut self, src: Reg, dst: Reg) {
        let is_copy =
            |item: &Item| matches!(item, Item::Insn(insn) if insn.dst == dst && insn.src == src);
        let Some(copy_index) = self.block.iter().position(is_copy) else { return };
        let mut items = self.block[..copy_index].to_vec();
        for item in &mut items {
            if let Item::Insn(insn) | Item::Guard { jump: insn, .. } = item {
                *insn = insn.rename_registers(|reg| if reg == src { dst } else { reg });
                if insn.kind().is_load() {
                    let start = insn.offset as usize;
                    insn.offset = self.state.memory.len() as i32;
                    self.state.memory.extend_from_within(start..start + 8);
                }
            }
        }
        self.block.splice(copy_index..=copy_index, items);
    }

    /// Changes a constant, a condition or a width in `path`, from `first_index` on, or adds a guard.
    fn mutate_path(&mut self, path: &mut Vec<Item>, first_index: usize) {
        let index = first_index + self.rng.next_below((path.len() - first_index) as u32) as usize;
        let item = match path.get_mut(index) {
            None => return,
            Some(Item::Constant(_, value)) => return *value = self.mutate_constant(*value),
            Some(item) => item,
        };
        let (Item::Insn(insn) | Item::Guard { jump: insn, .. }) = item else { return };
        let mut mutated = *insn;
        let flip = |width| if width == Width::W64 { Width::W32 } else { Width::W64 };
        let changes_form = insn.form.has_src() || self.rng.next_below(4) == 3;
        let kind = match insn.kind() {
            // An input that has no further bound gets one.
            InsnKind::Load(_) | InsnKind::LoadSx(_) => {
                let (cond, width) = (self.rng.choose(&Cond::ALL), self.choose_width());
                let constant = generate_near(&mut self.rng, self.boundary) as i32;
                let jump = Insn::branch_imm(cond, width, insn.dst, constant);
                if self.target.features.has(jump.form) {
                    path.insert(index + 1, Item::Guard { jump, is_taken: false });
                }
                return;
            }
            InsnKind::Alu(op, ..)
                if op.is_shift() || op.is_division() || insn.src == Reg::FRAME =>
            {
                return;
            }
            // The mask then allows a wider range, but lacks one of its low bits.
            kind @ InsnKind::Alu(AluOp::And, ..) if !changes_form && self.rng.next_bool() => {
                let lowest_bit = insn.imm & insn.imm.wrapping_neg();
                mutated.imm =
                    (((insn.imm | insn.imm << 1) & !(lowest_bit << self.rng.next_below(2))) as i32)
                        .into();
                kind
            }
            InsnKind::Alu(op, width, source) if changes_form => {
                InsnKind::Alu(op, flip(width), source)
            }
            InsnKind::Branch(cond, width, source) if changes_form && self.rng.next_bool() => {
                InsnKind::Branch(cond, flip(width), source)
            }
            InsnKind::Branch(_, width, source) if changes_form => {
                InsnKind::Branch(self.rng.choose(&Cond::ALL), width, source)
            }
            InsnKind::Store(_, source) if changes_form && insn.offset % 8 == 0 => {
                InsnKind::Store(self.rng.choose(&Size::ALL), source)
            }
            kind @ (InsnKind::Alu(..) | InsnKind::Branch(..) | InsnKind::Store(..))
                if !changes_form =>
            {
                mutated.imm = (self.mutate_constant(insn.imm as u64) as i32).into();
                kind
            }
            _ => return,
        };
        mutated.form = Form::from_kind(kind);
        if self.target.features.has(mutated.form) {
            *insn = mutated;
        }
    }

    fn mutate_constant(&mut self, value: u64) -> u64 {
        match self.rng.next_below(4) {
            0 => value ^ 1 << self.rng.choose(&[0, 1, 2, 3, 7, 31, 32, 63]),
            1 => generate_near(&mut self.rng, value),
            _ => value.wrapping_add_signed(self.rng.choose(&[1, -1])),
        }
    }
}
