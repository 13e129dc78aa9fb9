//! bpf_conformance's `.data` files.
//!
//! Settings that the format cannot express are stored in `# bpfdiff.KEY = VALUE` comments, which
//! other readers ignore. `docs/formats.md` specifies both.

mod format;
mod header;
mod read;
mod write;

pub use format::{DataFile, Expectation, FORMAT_VERSION, MAX_MEMORY_BYTES};

pub use read::Loaded;
