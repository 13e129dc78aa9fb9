//! Tests each instruction form of RFC 9669 in isolation, and tabulates the results.
//!
//! A test needs other instructions, to set its operands and to return its results. There are two such
//! scaffolds, which have only `exit` in common. A form fails only if it fails in both, on the same operands.
#![deny(missing_docs)]

mod form_test;
mod groups;
mod scaffold;
mod table;
mod vectors;

pub use table::{Failure, Format, RuntimeResults, State, Table};
