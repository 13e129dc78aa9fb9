//! Writes text to the terminal. File names, logs and ids come from outside, so control characters
//! are escaped.

use bpfdiff_isa::escape_controls;
use std::{
    fmt::Display,
    io::{self, Write},
};

/// Writes `text` and a newline to stdout.
pub(crate) fn print_line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape_controls(&text.to_string()))
}

/// Writes `text` and a newline to stderr.
pub(crate) fn print_notice(text: impl Display) {
    eprintln!("{}", escape_controls(&text.to_string()));
}

pub(crate) fn print_json(value: &serde_json::Value) -> io::Result<()> {
    writeln!(io::stdout(), "{value:#}")
}

/// Writes `error` with its causes to stderr.
pub(crate) fn print_error(error: &anyhow::Error) {
    print_notice(format_args!("error: {error:#}"));
}
