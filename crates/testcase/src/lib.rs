//! Test cases: a program with its input and environment, and the file formats that store one.

#![deny(missing_docs)]

mod case;
mod convert;
mod data_file;
#[cfg(feature = "elf")]
pub mod elf;
mod environment;
mod file;
mod global_function;
mod kfunc;
mod map;
mod program_type;

pub use case::{CallLimits, Case, Exposure, VmConfig};
pub use data_file::{DataFile, Expectation, FORMAT_VERSION, Loaded, MAX_MEMORY_BYTES};
pub use environment::Environment;
pub use file::{read_bytes, read_text};
pub use global_function::GlobalFunction;
pub use kfunc::{find_kfunc_name, find_kfunc_number};
pub use map::{Map, MapContents, MapKind, MapStorage};
pub use program_type::ProgramType;
