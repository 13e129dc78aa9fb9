//! Minimizes a failing case, and finds its first wrong instruction.
//!
//! The reducer knows no runtime. It asks a [`Predicate`] whether each candidate still fails:
//!
//! ```
//! use bpfdiff_isa::{Dialect, assemble};
//! use bpfdiff_oracle::Difference;
//! use bpfdiff_reducer::{InterestingnessTest, Limits, TestResult, TracedProgram, minimize};
//! use bpfdiff_testcase::Case;
//! use std::time::Duration;
//!
//! let failure = Difference::Timeout { console: None };
//! let fails_on_neg = |case: &Case| match case.code.display(false).to_string().contains("neg") {
//!     true => TestResult::Failed(failure.clone()),
//!     false => TestResult::Passed,
//! };
//! let code = assemble("mov r0, 4\nmov r2, 9\nadd r0, r2\nneg r0\nexit", Dialect::Rfc9669)?;
//! let mut program = TracedProgram::new(Case::new(code));
//! let limits = Limits::new(&program, Duration::from_secs(60));
//! minimize(&mut program, &mut InterestingnessTest::new(fails_on_neg, failure.clone(), limits));
//! assert!(program.case.code.instructions().count() <= 3);
//! # Ok::<(), bpfdiff_isa::TextError>(())
//! ```
#![deny(missing_docs)]

mod budget;
mod interestingness;
mod localize;
mod passes;
mod probe;
mod reachability;
#[cfg(test)]
mod test_support;
mod trace;
mod traced_program;

pub use interestingness::{InterestingnessTest, Limits, Predicate, TestResult};
pub use localize::{FirstDivergence, is_setup_insn, localize};
pub use passes::minimize;
pub use trace::{Event, Trace};
pub use traced_program::{TracedNode, TracedProgram, has_constant_operand};
