//! The eBPF instruction set of RFC 9669 and its dialects: instructions, their encodings, an
//! assembler and a disassembler.
//!
//! ```
//! use bpfdiff_isa::{Dialect, assemble};
//!
//! let code = assemble("mov %r0, 7\nexit", Dialect::Rfc9669)?;
//! assert_eq!(code.bytes()[0], 0xb7);
//! # Ok::<(), bpfdiff_isa::TextError>(())
//! ```

#![deny(missing_docs)]

mod assemble;
mod c_syntax;
mod code;
mod diagnostic;
mod dialect;
mod disassemble;
mod encoding;
mod features;
mod form;
mod form_info;
mod functions;
mod hex_reader;
mod insn;
mod kind;
mod layout;
mod listing;
mod named_enum;
mod operation;
mod program_reader;
mod register;
mod rules;
pub mod text;

pub use code::{Code, DecodeError, MAX_SLOTS};
pub use diagnostic::{Diagnostic, Problem};
pub use dialect::{Dialect, HelperSet, Semantics};
pub use features::Features;
pub use form::Form;
pub use hex_reader::{HexError, HexReader};
pub use insn::{Insn, Slot};
pub use kind::InsnKind;
pub use operation::{AddressSpace, AluOp, AtomicOp, ByteOrder, Cond, Object, Size, Source, Width};
pub use program_reader::{ProgramReader, assemble};
pub use register::{Reg, RegSet};
pub use rules::{Rule, RuleClass};
pub use text::{TextError, escape_controls, format_hex, truncate_middle};
