//! One entry of a known-issues file.

use super::{SignaturePattern, Trigger, format_1};
use crate::{Difference, MismatchKind};
use bpfdiff_executor::Info;
use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The architecture of a runtime that names none.
const HOST_ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// One defect of one or more runtimes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issue {
    /// The unique name that reports show.
    pub id: String,
    /// A description of the defect.
    pub summary: String,
    /// The names of the affected runtimes.
    pub runtimes: Vec<String>,
    /// The affected versions.
    pub versions: VersionReq,
    /// The entry applies only to a runtime whose [`Info::is_release`] is true. It is for a trigger
    /// that is too wide for code that can gain new bugs.
    #[serde(rename = "releases-only", default, skip_serializing_if = "std::ops::Not::not")]
    pub releases_only: bool,
    /// The affected values of [`Info::architecture`]. An empty list means all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub architectures: Vec<String>,
    /// The kinds of mismatch that the defect causes. See [`Issue::explains`] for an empty list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kinds: Vec<MismatchKind>,
    /// The defect can occur in a program that matches any of these.
    #[serde(rename = "trigger")]
    pub triggers: Vec<Trigger>,
    /// Set for a defect that depends on the runtime's internal state. Such an issue has no
    /// workaround, and explains only a mismatch that matches this pattern.
    #[serde(rename = "symptom")]
    pub signature: Option<SignaturePattern>,
    /// The text of a `.data` file on which exactly the affected runtimes fail.
    pub reproducer: Option<String>,
}

impl Issue {
    /// Formats the entry so that it can be appended to a known-issues file.
    pub fn to_toml(&self) -> String {
        toml::to_string(&BTreeMap::from([("issue", [self])])).expect("an issue is a TOML table")
    }

    /// Returns true if the issue lists the name and the architecture of `info`.
    pub fn lists_runtime(&self, info: &Info) -> bool {
        let contains = |list: &[String], value: &str| {
            list.iter().any(|entry| entry.eq_ignore_ascii_case(value))
        };
        let architecture = info.architecture.as_deref().unwrap_or(HOST_ARCHITECTURE);
        contains(&self.runtimes, &info.name)
            && (self.architectures.is_empty() || contains(&self.architectures, architecture))
    }

    /// Returns true if the issue lists the runtime and its version.
    pub fn affects(&self, info: &Info) -> bool {
        self.lists_runtime(info)
            && (info.is_release || !self.releases_only)
            && self.versions.matches(&Self::parse_release(&info.version))
    }

    /// Returns true if the defect can cause `difference` on the runtime `info`, in a program that
    /// matches a trigger.
    ///
    /// Without `kinds` and `signature`, an issue explains wrong results, or else the crash that its
    /// summary describes. In a release it also explains any crash, because the code is known and a
    /// wrong value can lead to a crash later in the run.
    pub fn explains(&self, difference: &Difference, info: &Info) -> bool {
        let kind = difference.kind();
        if self.signature.as_ref().is_some_and(|pattern| !pattern.matches(difference)) {
            return false;
        }
        if !self.kinds.is_empty() {
            return self.kinds.iter().any(|listed| listed.is_equivalent(kind));
        }
        if let Some(pattern) = &self.signature {
            return kind != MismatchKind::RejectsValid
                || matches!(pattern, SignaturePattern::Rejection(_));
        }
        match format_1::find_crash_kind(&self.summary) {
            Some(crash_kind) => kind == crash_kind,
            None => kind.is_wrong_result() || (info.is_release && kind.is_crash()),
        }
    }

    /// Returns true if the runtime is known to survive a program that triggers the defect.
    pub(crate) fn is_survivable(&self) -> bool {
        !self.kinds.is_empty() && !self.kinds.iter().any(|kind| kind.is_crash())
    }

    /// Parses `version` without its prerelease and build parts. An invalid version is 0.0.0.
    pub fn parse_release(version: &str) -> Version {
        match Version::parse(version) {
            Ok(version) => Version::new(version.major, version.minor, version.patch),
            Err(_) => Version::new(0, 0, 0),
        }
    }
}
