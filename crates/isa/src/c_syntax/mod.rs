//! The C-like syntax of LLVM and the kernel, such as `r0 = *(u8 *)(r1 + 1)`.
//!
//! One table of templates drives both directions.

mod parse;
mod templates;
mod write;

pub(crate) use parse::parse_c_insn;
