//! Formats instructions in the C-like syntax.

use super::templates::list_templates;
use crate::{code::Code, disassemble::MIN_HEX_MAGNITUDE, insn::Insn, kind::InsnKind};
use std::fmt;

impl Code {
    /// Formats each instruction in the C-like syntax, after the index of its slot.
    pub fn display_c_listing(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            self.instructions()
                .try_for_each(|(slot, insn)| writeln!(f, "{slot}: {}", insn.display_c_syntax()))
        })
    }
}

impl Insn {
    /// Formats the instruction in the C-like syntax of LLVM and the kernel. A jump target is a distance.
    pub fn display_c_syntax(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let templates = list_templates(self.kind());
            let mut parts = templates[0].split('$');
            f.write_str(parts.next().unwrap_or_default())?;
            for part in parts {
                let (placeholder, rest) = part.split_at(1);
                self.write_operand(f, placeholder)?;
                f.write_str(rest)?;
            }
            Ok(())
        })
    }

    fn write_operand(&self, f: &mut fmt::Formatter<'_>, placeholder: &str) -> fmt::Result {
        let mut write_displacement = |value: i64| {
            write!(f, " {} {}", if value < 0 { '-' } else { '+' }, value.unsigned_abs())
        };
        match placeholder {
            "o" => write_displacement(self.offset.into()),
            "n" => write_displacement(self.imm),
            "h" => write_displacement(self.imm >> 32),
            "d" => write!(f, "{}", self.dst.index()),
            "s" => write!(f, "{}", self.src.index()),
            "t" => write!(f, "{:+}", self.offset),
            "l" => write!(f, "{}", self.imm as i32),
            _ if self.form.is_wide() || self.kind() == InsnKind::Undecodable => {
                write!(f, "{:#x}", self.imm)
            }

            _ if self.imm.unsigned_abs() < MIN_HEX_MAGNITUDE => write!(f, "{}", self.imm),
            _ => write!(f, "{}{:#x}", if self.imm < 0 { "-" } else { "" }, self.imm.unsigned_abs()),
        }
    }
}
