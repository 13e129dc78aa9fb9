//! Formats bytecode as text that [`assemble`](crate::assemble()) and bpf_conformance can parse.

use crate::{
    code::Code,
    dialect::Dialect,
    encoding::Encoding,
    insn::{Insn, Slot},
    kind::{InsnKind, Operand},
};
use std::{collections::HashSet, fmt};

/// An immediate of at least this magnitude is formatted as a hexadecimal bit pattern.
pub(crate) const MIN_HEX_MAGNITUDE: u64 = 4096;
/// Minimum number of consecutive equal instructions that are formatted as one `.repeat`.
const MIN_REPEAT_COUNT: usize = 16;

impl Insn {
    /// Formats the instruction with the mnemonics of `dialect`. A jump target is a numeric offset.
    pub fn display(&self, dialect: Dialect) -> impl fmt::Display {
        fmt::from_fn(move |f| write_insn(f, self, dialect, None))
    }
}

impl Code {
    /// Formats the program. The target of a jump gets the label `L` followed by its slot index.
    ///
    /// If `compact` is true, the text may use `.repeat`, which bpf_conformance cannot parse.
    pub fn display(&self, compact: bool) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let insns: Vec<_> = self.instructions().collect();
            let labeled_slots: HashSet<_> =
                insns.iter().filter_map(|&(slot, insn)| self.find_target(slot, insn)).collect();
            let runs = insns.chunk_by(|(_, previous), (slot, insn)| {
                previous == insn
                    && insn.get_code_distance().is_none()
                    && !labeled_slots.contains(slot)
            });
            for mut run in runs {
                let (first_slot, _) = run[0];
                if labeled_slots.contains(&first_slot) {
                    writeln!(f, "L{first_slot}:")?;
                }
                if compact && run.len() >= MIN_REPEAT_COUNT {
                    write!(f, ".repeat {} ", run.len())?;
                    run = &run[..1];
                }
                for &(slot, insn) in run {
                    write_insn(f, insn, self.dialect(), self.find_target(slot, insn))?;
                    writeln!(f)?;
                }
            }
            Ok(())
        })
    }

    /// Returns the target of `insn` at `slot`, if it has one and an instruction starts there.
    fn find_target(&self, slot: Slot, insn: &Insn) -> Option<Slot> {
        // bpf_conformance accepts no label in an `lddw`.
        if insn.form.is_wide() && !self.dialect().has_context_argument() {
            return None;
        }
        let target = usize::try_from(slot.jump_target(insn.get_code_distance()?)).ok()?;
        let is_first_slot = self.insns().get(target)?.kind() != InsnKind::Continuation;
        is_first_slot.then_some(Slot(target as u32))
    }
}

/// Writes `insn`. Its target is the label of `target`, or a numeric offset if that is `None`.
fn write_insn(
    f: &mut fmt::Formatter<'_>,
    insn: &Insn,
    dialect: Dialect,
    target: Option<Slot>,
) -> fmt::Result {
    if insn.kind() == InsnKind::Undecodable {
        return write!(f, ".slot {:#018x}", insn.imm);
    }
    f.write_str(Encoding::for_dialect(dialect).get_mnemonic(insn.form))?;
    for (index, operand) in insn.kind().operands().iter().enumerate() {
        f.write_str(if index == 0 { " " } else { ", " })?;
        match operand {
            Operand::Dst => write!(f, "%{}", insn.dst)?,
            Operand::Src => write!(f, "%{}", insn.src)?,
            Operand::Imm if insn.imm.unsigned_abs() < MIN_HEX_MAGNITUDE => {
                write!(f, "{}", insn.imm)?
            }
            Operand::Imm => write!(f, "{:#x}", insn.imm as u32)?,
            Operand::WideImm if let Some(target) = target => write!(f, "L{target}")?,
            Operand::WideImm => write!(f, "{:#x}", insn.imm)?,
            Operand::DstAddress => write!(f, "[%{}{:+}]", insn.dst, insn.offset)?,
            Operand::SrcAddress => write!(f, "[%{}{:+}]", insn.src, insn.offset)?,
            Operand::Target => match target {
                Some(target) => write!(f, "L{target}")?,
                None => write!(f, "{:+}", insn.offset)?,
            },
        }
    }
    Ok(())
}
