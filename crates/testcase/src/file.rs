//! Reads input files with a size limit.

use bpfdiff_isa::TextError;
use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// Maximum size of an input file. A program of `MAX_SLOTS` slots fits as text with a `-- raw`
/// section.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Reads the file at `path`.
///
/// # Errors
///
/// Fails if the file is unreadable or larger than 64 MiB. The message starts with `path`.
pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    read_with_limit(path)
        .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// Reads the file at `path` as UTF-8 text.
///
/// # Errors
///
/// Fails like [`read_bytes`], and on invalid UTF-8. The message then starts with `path:line: `.
pub fn read_text(path: &Path) -> io::Result<String> {
    decode_text(path, read_bytes(path)?)
}

/// Converts the `bytes` of the file at `path` to text, or fails like [`read_text`].
pub(crate) fn decode_text(path: &Path, bytes: Vec<u8>) -> io::Result<String> {
    let text = String::from_utf8(bytes).map_err(|error| {
        let offset = error.utf8_error().valid_up_to();
        let byte = error.as_bytes()[offset];
        let reason = format!("invalid UTF-8 byte {byte:#04x}; save the file as UTF-8");
        let error = TextError::at(error.as_bytes(), offset, &reason);
        io::Error::new(io::ErrorKind::InvalidData, error.in_file(path))
    })?;
    // A log that was saved from a terminal has escape sequences for its colours.
    Ok(if text.contains('\x1b') { anstream::adapter::strip_str(&text).to_string() } else { text })
}

/// Reads the text file `name` in the directory of `path`. It must not be a link to another directory, so that
/// an outside test cannot have any file quoted in an error.
pub(crate) fn read_sibling_text(path: &Path, name: &str) -> io::Result<String> {
    let resolve_path = |path: &Path| {
        path.canonicalize()
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    };
    let directory = resolve_path(&path.with_file_name("."))?;
    let sibling = resolve_path(&path.with_file_name(name))?;
    if sibling.parent() != Some(&directory) || !sibling.is_file() {
        return Err(io::Error::other(format!(
            "expected a file in the same directory, got `{name}`"
        )));
    }
    read_text(&sibling)
}

fn read_with_limit(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let message = format!("file exceeds the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(io::Error::other(message));
    }
    Ok(bytes)
}
