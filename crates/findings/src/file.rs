//! Atomic writes, and JSON files that carry a format version.

use anyhow::{Context, anyhow, ensure};
use bpfdiff_testcase::read_text;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{self, Path},
};

const FORMAT_VERSION: u32 = 1;
/// The name prefix of the temporary files that an interrupted write leaves behind.
pub(crate) const TEMPORARY_PREFIX: &str = ".unfinished-";

#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u32,
    #[serde(flatten)]
    content: &'a T,
}

/// The part of a file that every format version has.
#[derive(Deserialize)]
struct FileHeader {
    format: u32,
}

/// Replaces the file at `path` with `text` in one rename, after `text` is on disk. It follows a
/// symbolic link, and keeps the file's permissions.
pub fn write_atomically(path: &Path, text: &str) -> anyhow::Result<()> {
    write_and_rename(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn write_and_rename(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| path::absolute(path))?;
    let permissions = fs::metadata(&path)
        .map_or(Permissions::from_mode(0o666), |metadata| metadata.permissions());
    let mut file = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .permissions(permissions)
        .tempfile_in(path.parent().unwrap_or(&path))?;
    file.as_file_mut().write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Serializes `content` with the current format version.
pub(crate) fn format_json(content: &impl Serialize) -> String {
    let versioned = Versioned { format: FORMAT_VERSION, content };
    serde_json::to_string_pretty(&versioned).expect("all map keys are strings") + "\n"
}

/// Parses `text`, which must not have a newer format version. An error starts with its line number.
pub(crate) fn parse_json<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    let text = text.trim_start_matches('\u{feff}');
    let add_line = |error: serde_json::Error| anyhow!("{}: {error}", error.line());
    let FileHeader { format } = serde_json::from_str(text).map_err(add_line)?;
    ensure!(format <= FORMAT_VERSION, "1: format {format} needs a newer bpfdiff");
    serde_json::from_str(text).map_err(add_line)
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    parse_json(&read_text(path)?).map_err(|error| anyhow!("{}:{error}", path.display()))
}
