//! Makes a jump inside a window compare nearly equal values, although the window computes one of them.

use super::Window;
use crate::{builder::Builder, config};
use bpfdiff_isa::{Insn, InsnKind, Reg, RegSet, Source};
use bpfdiff_model::arithmetic::evaluate;

impl Builder {
    /// Sometimes makes the immediate of `branch` equal or adjacent to the value that it compares.
    pub(super) fn match_immediate(&mut self, branch: &mut Insn) {
        if self.rng.next_bool_with(config::MATCHED_IMMEDIATE) && !self.rng.uniform_operands {
            let value = self.get_value(branch.dst) as i32;
            branch.imm = value.wrapping_add(self.rng.choose(&[0, 0, 1, -1])).into();
        }
    }

    /// Sometimes sets a variable that the last jump between registers in `window` is the first to use. It gets a
    /// value next to the other operand. `registers` has the register of each variable, and `fixed` must not change.
    pub(super) fn match_register(
        &mut self,
        window: &Window,
        registers: &[Reg; Reg::TABLE_SIZE],
        fixed: RegSet,
    ) {
        let is_comparison = |insn: &&Insn| matches!(insn.kind(), InsnKind::Branch(.., Source::Reg));
        let mut earlier = window.iter_insns();
        let Some(&branch) = earlier.rfind(is_comparison) else { return };
        if !self.rng.next_bool_with(config::MATCHED_REGISTER) || self.rng.uniform_operands {
            return;
        }
        // A load leaves the old value here, which only makes the operands unrelated.
        let mut values = registers.map(|reg| self.get_value(reg));
        let mut used = fixed;
        for insn in earlier {
            used |= insn.read_registers() | insn.written_register();
            let src = if insn.form.has_src() { values[insn.src.index()] } else { insn.imm as u64 };
            if let Some(dst) = insn.written_register()
                && let Some(result) =
                    evaluate(insn.kind(), values[dst.index()], src, self.profile.semantics)
            {
                values[dst.index()] = result;
            }
        }
        let (computed, unused) = match (used.contains(branch.dst), used.contains(branch.src)) {
            (true, false) => (branch.dst, branch.src),
            (false, true) => (branch.src, branch.dst),
            _ => return,
        };
        let InsnKind::Branch(cond, width, _) = branch.kind() else { return };
        let value = self.choose_comparison_operand(values[computed.index()], cond, width);
        self.set_operand_value(registers[unused.index()], value);
    }
}
