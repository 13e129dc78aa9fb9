//! Parses and formats the names of guests.

use crate::architecture::{ARCHITECTURES, Architecture};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

const LATEST: &str = "latest";

/// The leading components of a kernel version, such as `7.3` or `6.12.43`. Without any component
/// it selects the latest kernel.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KernelVersion(pub(crate) Vec<u32>);

impl KernelVersion {
    /// Parses `latest`, or two or three numbers with dots in between.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        if text == LATEST {
            return Some(Self(Vec::new()));
        }
        let components: Vec<_> =
            text.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        matches!(components.len(), 2 | 3).then_some(Self(components))
    }

    /// Returns true if this version selects the exact version `other`.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    pub(crate) fn is_latest(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for KernelVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let components: Vec<_> = self.0.iter().map(u32::to_string).collect();
        f.write_str(&if self.is_latest() { LATEST.into() } else { components.join(".") })
    }
}

/// A kernel version and an architecture, such as `6.12-amd64`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GuestName {
    pub(crate) version: KernelVersion,
    /// The guest's CPU architecture.
    pub architecture: &'static Architecture,
}

impl GuestName {
    /// `version` defaults to that of `architecture`.
    fn new(version: Option<KernelVersion>, architecture: &'static Architecture) -> Self {
        let version = version.or_else(|| KernelVersion::parse(architecture.default_version));
        Self { version: version.expect("each default version is valid"), architecture }
    }
}

impl Default for GuestName {
    fn default() -> Self {
        Self::new(None, &ARCHITECTURES[0])
    }
}

impl fmt::Display for GuestName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.version, self.architecture.name)
    }
}

/// Accepts the version and the architecture in either order, or only one of them.
impl FromStr for GuestName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let mut version = None;
        let mut architecture = None;
        for part in name.trim().to_lowercase().split('-') {
            let is_valid = match ARCHITECTURES.iter().find(|known| known.name == part) {
                Some(known) => architecture.replace(known).is_none(),
                None => {
                    KernelVersion::parse(part).is_some_and(|new| version.replace(new).is_none())
                }
            };
            if !is_valid {
                let names = ARCHITECTURES.each_ref().map(|known| known.name).join(", ");
                return Err(format!(
                    "unknown guest {name:?}; expected a version such as 6.12, 6.12.43 or {LATEST}, \
                     a hyphen, and one of {names}"
                ));
            }
        }
        Ok(Self::new(version, architecture.unwrap_or(&ARCHITECTURES[0])))
    }
}

impl TryFrom<String> for GuestName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<GuestName> for String {
    fn from(name: GuestName) -> Self {
        name.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::GuestName;

    #[test]
    fn omitted_parts_have_defaults() {
        for (name, expected) in [
            ("7.3-amd64", "7.3-amd64"),
            ("ARM64-6.12.43", "6.12.43-arm64"),
            ("latest", "latest-amd64"),
            ("6.1", "6.1-amd64"),
            ("arm64", "6.12-arm64"),
            ("s390x", "6.1-s390x"),
        ] {
            assert_eq!(name.parse::<GuestName>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn an_invalid_name_lists_the_architectures() {
        for name in ["", "7-amd64", "6.12-vax", "6.1-6.12", "amd64-arm64", "../6.1"] {
            assert!(name.parse::<GuestName>().unwrap_err().contains("riscv64"), "{name}");
        }
    }
}
