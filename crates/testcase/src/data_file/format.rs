//! The types and limits that the `.data` reader and writer share.

use crate::case::Case;

/// The newest version of the `# bpfdiff.` comments. Version 2 has added only keys for Linux, so a
/// file of another dialect is written as version 1.
pub const FORMAT_VERSION: u64 = 2;
/// Maximum size of the input memory in bytes.
pub const MAX_MEMORY_BYTES: usize = 1 << 20;

/// The outcome that a `.data` file specifies for its program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expectation {
    /// The program returns this value.
    Result(u64),
    /// The program fails. The error message depends on the runtime and is not compared.
    Error,
}

/// The contents of a `.data` file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataFile {
    /// The program and its inputs.
    pub case: Case,
    /// The expected outcome, if the file has a `-- result` or `-- error` section.
    pub expectation: Option<Expectation>,
}

/// Parses a hexadecimal byte with an optional `0x` prefix.
pub(super) fn parse_hex_byte(token: &str) -> Result<u8, String> {
    let digits = token.trim_prefix("0x");
    match u8::from_str_radix(digits, 16) {
        Ok(byte) if !digits.starts_with('+') => Ok(byte),
        _ => Err(format!("`{token}` is not a hexadecimal byte")),
    }
}
