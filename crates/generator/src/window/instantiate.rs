//! Assigns registers, values and addresses to the variables of a window, and emits it.

use super::{
    MAX_WINDOW_INSNS, Window,
    analysis::{Accesses, MAX_OFFSET, Requirements, analyze_window},
};
use crate::{
    addressing::AccessKind,
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    operands::Field,
    pointer::{MemoryRegion, Pointer},
};
use bpfdiff_ir::{Label, Node};
use bpfdiff_isa::{Cond, Insn, InsnKind, Reg, RegSet, Source, Width};
use bpfdiff_model::arithmetic::evaluate;

/// The registers and addresses of one instance of a window, indexed by variable.
struct Assignment {
    registers: [Reg; Reg::TABLE_SIZE],
    /// What to add to the offset of each access through a pointer variable.
    displacements: [i32; Reg::TABLE_SIZE],
}

impl Builder {
    /// Sets up the variables of `window`, and emits its instructions consecutively. `window` must
    /// have at most `MAX_TEMPLATE_INSNS` elements, and `queue` must be empty.
    pub(crate) fn emit_window(&mut self, mut window: Window) -> EmitResult {
        if self.rng.next_bool_with(config::FINAL_BRANCH) {
            self.append_branch(&mut window);
        }
        let inner_count = window.len.saturating_sub(1) as u32;
        self.window_insn_count += inner_count;
        for jump_count in 0..self.rng.choose(&config::INNER_JUMP_COUNTS).min(inner_count) {
            // It is usually not taken, so that the whole window executes.
            let jump = Insn::branch_imm(
                self.rng.choose(&[Cond::Eq, Cond::Eq, Cond::Lt]),
                Width::W64,
                Reg::R0,
                self.rng.next_immediate(),
            );
            window.prepend(Insn {
                offset: (jump_count + self.rng.next_in_range(1..=inner_count)) as i32,
                ..jump
            });
        }
        for element in window.elements_mut() {
            element.take_if(|insn| insn.kind().has_target() && self.count_branch().is_err());
        }
        let requirements = analyze_window(&mut window, &self.profile);
        let assignment = self.assign_variables(&window, &requirements);
        if let Ok(assignment) = &assignment {
            self.match_register(&window, &assignment.registers, requirements.divisors);
            self.emit_elements(&window, &requirements, assignment);
        }
        self.reserved = RegSet::NONE;
        assignment.map(drop)
    }

    /// Appends a jump on the last result of `window`, if it has one.
    fn append_branch(&mut self, window: &mut Window) {
        let Some(&last) = window.iter_insns().next_back() else { return };
        let Some(dst) = last.written_register() else { return };
        let any_cond = self.rng.choose(&Cond::ALL);
        let cond = self.rng.choose(&[Cond::Eq, Cond::Ne, any_cond, any_cond, any_cond]);
        // A load or a byte swap fits a jump of either width.
        let has_width = matches!(last.kind(), InsnKind::Alu(..) | InsnKind::Neg(_));
        let width = if has_width && !self.rng.next_bool_with(config::OTHER_WIDTH) {
            last.form.width()
        } else {
            self.rng.choose(&Width::ALL)
        };
        let branch = if self.rng.next_bool() {
            let imm = self.rng.next_immediate();
            Insn::branch_imm(cond, width, dst, self.rng.choose(&[0, imm]))
        } else {
            let src = self.rng.choose(&[last.src, Reg::R0, Reg::R2]);
            Insn { dst, src, ..Insn::from_kind(InsnKind::Branch(cond, width, Source::Reg)) }
        };
        window.push(branch);
    }

    fn assign_variables(
        &mut self,
        window: &Window,
        requirements: &Requirements,
    ) -> EmitResult<Assignment> {
        let mut assignment = Assignment {
            registers: [Reg::R0; Reg::TABLE_SIZE],
            displacements: [0; Reg::TABLE_SIZE],
        };
        for variable in requirements.pointers {
            let accesses = &requirements.accesses[variable.index()];
            let is_written = requirements.written.contains(variable);
            (assignment.registers[variable.index()], assignment.displacements[variable.index()]) =
                self.prepare_window_pointer(accesses, is_written)?;
        }
        let mut previous_value = None;
        let mut field = Field::Dst;
        for variable in (requirements.scalars | requirements.written) - requirements.pointers {
            let reg = self.take_register(field, self.writable_registers())?;
            field = Field::Src;
            let is_written = requirements.written.contains(variable);
            if is_written {
                self.fold_if_live(reg);
            }
            if requirements.divisors.contains(variable) {
                // Neither 0 nor -1 at any width.
                let divisor = (self.rng.next_boundary_value(Width::W64) | 2) & !4;
                self.emit_constant(reg, divisor);
            } else if requirements.scalars.contains(variable) {
                self.prepare_window_scalar(window, variable, reg, previous_value);
                previous_value = Some(self.get_value(reg));
            }
            self.reserved |= reg;
            assignment.registers[variable.index()] = reg;
        }
        Ok(assignment)
    }

    /// Sets `reg` to the entry value of `variable`. `previous_value` is that of another variable.
    fn prepare_window_scalar(
        &mut self,
        window: &Window,
        variable: Reg,
        reg: Reg,
        previous_value: Option<u64>,
    ) {
        let first_use = window.iter_insns().find(|insn| insn.read_registers().contains(variable));
        let width = first_use.map_or(Width::W64, |insn| insn.form.width());
        if let Some(division) = first_use
            && let InsnKind::Alu(op, _, Source::Imm) = division.kind()
            && op.is_division()
            && !self.rng.uniform_operands
            && self.rng.next_bool_with(config::QUOTIENT_BOUNDARY_IN_WINDOW)
        {
            return self.prepare_dividend(&Insn { dst: reg, ..*division }, op);
        }
        let cond = match first_use.map(Insn::kind) {
            Some(InsnKind::Branch(cond, ..)) => Some(cond),
            _ => None,
        };
        let probability =
            if cond.is_some() { config::BOUNDARY_COMPARISON } else { config::RELATED_OPERAND };
        let immediate = first_use.filter(|insn| insn.form.has_imm()).map(|insn| insn.imm as u64);
        match immediate.or(previous_value) {
            Some(other) if self.rng.next_bool_with(probability) && !self.rng.uniform_operands => {
                let value = self.choose_comparison_operand(other, cond.unwrap_or(Cond::Eq), width);
                self.set_operand_value(reg, value);
            }
            _ => self.prepare_scalar(reg, width),
        }
    }

    /// Returns a reserved register through which all `accesses` are in bounds, once the returned
    /// displacement is added to their offsets.
    fn prepare_window_pointer(
        &mut self,
        accesses: &Accesses,
        is_written: bool,
    ) -> EmitResult<(Reg, i32)> {
        // Like an atomic operation, a variable offset is not allowed in the packet.
        let kind = match accesses {
            Accesses { has_atomic: true, .. } | Accesses { has_variable_offset: true, .. } => {
                AccessKind::Atomic
            }
            Accesses { has_store: true, .. } => AccessKind::Store,
            _ => AccessKind::Load,
        };
        let aligned_start = accesses.start & !7;
        let span = (accesses.end - aligned_start).max(1);
        let region = self.choose_region(kind, span as usize)?;
        if accesses.has_variable_offset && matches!(region, MemoryRegion::Frame(_)) {
            self.require_privileges()?;
        }
        let is_alignment_verified = self.requires_alignment(region);
        if is_alignment_verified && accesses.is_misaligned {
            return Err(Unsatisfiable);
        }
        let range = self.get_usable_range(region);
        let mut position = self.rng.next_below((range.len() as i32 - span + 1) as u32) as i32;
        if is_alignment_verified
            || accesses.has_atomic
            || !self.rng.next_bool_with(config::UNALIGNED_ACCESS)
        {
            position &= !7;
        }
        let offset = range.start + position - aligned_start;
        if is_written {
            let reg = self.allocate_scratch_register()?;
            let displacement = if self.is_valid_base(region, offset) { 0 } else { -aligned_start };
            self.emit_pointer(reg, Pointer { region, offset: offset - displacement })?;
            return Ok((reg, displacement));
        }
        let reg = self.prepare_base_register(
            Field::Src,
            region,
            offset - MAX_OFFSET..offset + MAX_OFFSET,
        )?;
        Ok((reg, offset - self.types.get_pointer(reg).offset))
    }

    /// Returns true if `division` executes at most once, on operands that cause no fault, and no
    /// verifier needs a proof of that.
    fn is_safe_division(&self, division: &Insn) -> bool {
        let [dividend, divisor] = [division.dst, division.src].map(|reg| self.get_value(reg));
        !self.may_execute_repeatedly()
            && !self.profile.target.has_value_analysis
            && evaluate(division.kind(), dividend, divisor, self.profile.semantics).is_some()
    }

    fn emit_elements(
        &mut self,
        window: &Window,
        requirements: &Requirements,
        assignment: &Assignment,
    ) {
        // The targets inside the window, by element. The jumps out of it each skip one more filler.
        let mut inner_labels: [Option<Label>; MAX_WINDOW_INSNS] = [None; MAX_WINDOW_INSNS];
        let mut outer_labels: [Option<Label>; MAX_WINDOW_INSNS] = [None; MAX_WINDOW_INSNS];
        let mut written = RegSet::NONE;
        for (index, element) in window.elements[..window.len].iter().enumerate() {
            if let Some(label) = inner_labels[index] {
                self.bind_label(label);
            }
            let Some(template) = element else { continue };
            let mut insn =
                template.rename_registers(|variable| assignment.registers[variable.index()]);
            if requirements.has_computed_divisor[index] && !self.is_safe_division(&insn) {
                continue;
            }
            if matches!(insn.kind(), InsnKind::Branch(_, _, Source::Imm))
                && written.contains(template.dst)
            {
                self.match_immediate(&mut insn);
            }
            written |= template.written_register();
            let node = if let Some(root) = requirements.roots[index] {
                insn.offset += assignment.displacements[root.index()];
                Node::Access(insn, insn.offset as i16, insn.offset as i16)
            } else if insn.kind().has_target() {
                let target =
                    usize::try_from(insn.offset).map_or(usize::MAX, |offset| index + 1 + offset);
                let label = if target < window.len {
                    &mut inner_labels[target]
                } else {
                    &mut outer_labels[index]
                };
                Node::Jump(insn, *label.get_or_insert_with(|| self.program.new_label()))
            } else {
                Node::Insn(insn)
            };
            self.emit_with_result(node);
            if requirements.writes_pointer[index] {
                self.types.invalidate(insn.dst.into());
                self.live -= insn.dst;
            }
        }
        self.reserved = RegSet::NONE;
        let mut needs_filler = true;
        for label in outer_labels.into_iter().flatten() {
            if needs_filler {
                self.emit_filler(1, false);
            }
            self.bind_label(label);
            needs_filler = self.rng.next_bool();
        }
    }
}
