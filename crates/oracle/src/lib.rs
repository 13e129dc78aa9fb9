//! Decides whether a runtime's outcome for a case agrees with the reference model.
//!
//! Every case takes one path: the model runs it and records the known issues that it triggers
//! ([`Reference`]), a pure function decides what to request from the runtime, the executor serves
//! the request, and a pure comparison yields a [`CheckResult`]. [`Checker`] connects these steps.
#![deny(missing_docs)]

mod checker;
mod claims;
mod compare;
mod difference;
mod execution;
pub mod known;
mod malformed;
mod plan;
mod reference;
pub mod replay;
pub mod reproduce;
mod rewrite;
mod runtime_set;
mod signature;
mod validator;
pub mod validity;
mod verdict;
mod workaround;

pub use checker::{Checker, ProgramCheck, convert_case};
pub use claims::{ClaimChecker, WrongClaim};
pub use difference::Difference;
pub use execution::{CheckOptions, CheckResult};
pub use reference::{ProgramVariant, Reference};
pub use runtime_set::RuntimeSet;
pub use signature::{MismatchKind, Signature, normalize_message};
pub use verdict::{Finding, Mismatch, Skip, Verdict, create_data_file};
