//! The code generators for each kind of statement.
//!
//! A `prepare_*` method sets up the operands of one instruction and queues it. A `generate_*`
//! method emits a compound statement, and has a row in its module's `GENERATORS` table.

mod arithmetic;
mod calls;
mod compound;
mod faults;
mod helpers;
mod idioms;
mod jumps;
mod layouts;
mod linux;
mod loops;

mod memory;

mod recursion;
mod related;
mod trampolines;
mod weights;

pub(crate) use weights::{INSTRUCTION_OPERATION_COUNT, find_absolute_operation};
