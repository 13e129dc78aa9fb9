//! Reads known-issues files.

use super::Issue;
use bpfdiff_isa::TextError;
use serde::{Deserialize, Serialize};
use std::str::FromStr;
use toml::Spanned;

const FORMAT_VERSION: u32 = 1;
const BUILT_IN_FILES: [&str; 5] = [
    include_str!("../../known-issues/rbpf.toml"),
    include_str!("../../known-issues/prevail.toml"),
    include_str!("../../known-issues/linux.toml"),
    include_str!("../../known-issues/dpdk.toml"),
    include_str!("../../known-issues/ubpf.toml"),
];

/// A list of known issues, which can be parsed from TOML. The default is empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KnownIssues {
    /// The entries, in file order.
    pub issues: Vec<Issue>,
}

impl KnownIssues {
    /// Returns the text of a file that has no entries.
    pub fn format_header() -> String {
        format!("format = {FORMAT_VERSION}\n")
    }

    /// Returns the recorded defects of the runtimes that bpfdiff has adapters for.
    pub fn built_in() -> Self {
        let parse = |text: &str| text.parse::<Self>().expect("the built-in files are valid").issues;
        Self { issues: BUILT_IN_FILES.into_iter().flat_map(parse).collect() }
    }
}

/// The part of a file that every format version has.
#[derive(Deserialize)]
struct FileHeader {
    format: Spanned<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileContent {
    #[serde(rename = "format")]
    _format: u32,
    #[serde(default)]
    issue: Vec<Issue>,
}

impl FromStr for KnownIssues {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Self, TextError> {
        let locate_error = |error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            TextError::at(text.as_bytes(), offset, error.message())
        };
        let format = toml::from_str::<FileHeader>(text).map_err(locate_error)?.format;
        if *format.get_ref() > FORMAT_VERSION {
            let reason = format!("format {} needs a newer bpfdiff", format.get_ref());
            return Err(TextError::at(text.as_bytes(), format.span().start, &reason));
        }
        Ok(Self { issues: toml::from_str::<FileContent>(text).map_err(locate_error)?.issue })
    }
}
