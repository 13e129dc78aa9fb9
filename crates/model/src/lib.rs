//! The reference model: the semantics of each instruction and helper, implemented from RFC 9669 and
//! the documentation of each dialect.
//!
//! The model tracks which values are defined, so that undefined values are never compared.
//!
//! ```
//! use bpfdiff_isa::{Dialect, assemble};
//! use bpfdiff_model::{ExecutionResult, Model};
//! use bpfdiff_testcase::Case;
//!
//! let case = Case::new(assemble("mov %r0, 6\nmul %r0, 7\nexit", Dialect::Rfc9669)?);
//! assert_eq!(Model::default().run(&case, &mut ()), ExecutionResult::Returned(42));
//! # Ok::<(), bpfdiff_isa::TextError>(())
//! ```

#![deny(missing_docs)]

mod accesses;
mod address;
pub mod arithmetic;
mod execute;
pub mod helpers;
mod interpreter;
mod linux;
mod machine;
mod maps;
mod memory;
mod region;
mod result;
mod tag;
mod violation;

pub use accesses::find_crossed_offsets;
pub use address::{INPUT_START, READ_ONLY_START, STACK_START, TEXT_START};
pub use interpreter::{MAX_STEPS, Model, Observer, Step};
pub use linux::{ContextLayout, LinuxHelper, ReturnKind, SCALAR_FIELDS, required_features};
pub use machine::{Flow, Machine};
pub use maps::Maps;
pub use memory::{Memory, usable_stack_bytes};
pub use region::Region;
pub use result::{ExecutionResult, Fault, StopReason, Undefined};
pub use violation::{Violation, find_violation};
