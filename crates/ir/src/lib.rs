//! A minimal intermediate representation: functions of instructions, in which jumps target labels.
//!
//! Unlike bytecode, the IR can be edited without invalidating jump offsets. Its nodes also carry
//! the bounds and the omitted checks that [`repair`] needs.

#![deny(missing_docs)]

mod constant;
mod evaluate;
mod lift;
mod lower;
mod program;
pub mod repair;

pub use evaluate::Evaluator;
pub use lower::{JumpTooFar, Lowered};
pub use program::{FunctionId, Label, Node, Program, Site};
