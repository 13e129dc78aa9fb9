//! A campaign's output directory: its findings, their exports, its history, and the HTML report.
//! `docs/formats.md` describes the files.
#![deny(missing_docs)]

mod bundle;
mod export;
mod file;
mod history;
mod record;
mod report;
mod selftest;
mod store;
mod templates;

pub use bundle::Bundle;
pub use export::export_rust_test;
pub use file::write_atomically;
pub use history::{History, RuntimeHistory, Sample, UnrepairedRejection};
pub use record::{FailingRuntime, PROGRAM_FILE, Record};
pub use report::render_report;
pub use selftest::export_selftest;
pub use store::Store;
