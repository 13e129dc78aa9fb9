//! Converts an RFC 9669 case to another dialect without changing its bytecode.

use crate::{case::Case, map::Map};
use bpfdiff_isa::{Code, DecodeError, Dialect, InsnKind, assemble};

impl Case {
    /// Returns a case that runs the same bytecode in `dialect`.
    ///
    /// # Errors
    ///
    /// Fails if `dialect` lacks one of the instruction forms, or cannot decode the bytecode.
    /// An invalid slot is kept if `must_not_crash` is set.
    pub fn convert_to(&self, dialect: Dialect) -> Result<Self, DecodeError> {
        for (slot, insn) in self.code.instructions() {
            let is_malformed = self.must_not_crash && insn.kind() == InsnKind::Undecodable;
            if !dialect.features().has(insn.form) && !is_malformed {
                let reason = format!("dialect {dialect} has no `{}`", insn.form);
                return Err(DecodeError { slot, reason });
            }
        }
        let mut bytes = Vec::new();
        if dialect.has_context_argument() {
            bytes.extend(assemble_entry_stub(self.memory.len(), dialect).bytes());
        }
        bytes.extend(self.code.bytes());
        let code = if self.must_not_crash {
            Code::decode_leniently(bytes.as_chunks().0, dialect)
        } else {
            Code::decode(&bytes, dialect)?
        };
        let mut converted = Self {
            memory: self.memory.clone(),
            saves_registers: self.saves_registers,
            must_not_crash: self.must_not_crash,
            must_load: self.must_load,
            ..Self::new(code)
        };
        converted.settings.tuning = self.settings.tuning;
        if dialect.has_context_argument() {
            converted.environment.maps.push(Map::array(8, 1));
        }
        Ok(converted)
    }
}

/// Assembles a caller that passes the input memory in r1 and `memory_size` in r2 to the code that
/// follows it, and stores all 64 bits of the result in map 1.
fn assemble_entry_stub(memory_size: usize, dialect: Dialect) -> Code {
    let text = format!(
        "lddw value_by_idx r1, 0
         mov r2, {memory_size}
         call local +4
         lddw value_by_idx r1, 1
         stxdw [r1], r0
         exit"
    );
    assemble(&text, dialect).expect("memory_size fits in an immediate")
}
