//! The number of programs that a runtime was offered but not compared on, by reason.

use bpfdiff_oracle::{CheckResult, Skip};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt, ops::AddAssign};

/// The keys of the JSON output.
const REASONS: [&str; 11] = [
    "rejected",
    "malformed",
    "known-issue",
    "undefined-result",
    "fault-not-detected",
    "helper-may-unwind",
    "exceeds-limit",
    "unsupported",
    "no-result",
    "earlier-divergence",
    "interrupted",
];

/// A count for each reason. It serializes as a map of the nonzero counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, u64>", into = "BTreeMap<String, u64>")]
pub struct SkipCounts([u64; REASONS.len()]);

impl SkipCounts {
    /// Iterates over the name and the count of each reason that has occurred.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> {
        REASONS.into_iter().zip(self.0).filter(|&(_, count)| count > 0)
    }

    /// Counts `result` under its reason. Returns false if it has none, because it was compared.
    pub(crate) fn record(&mut self, result: &CheckResult) -> bool {
        let name = match result.get_skip_reason() {
            None => return false,
            Some(Skip::Rejected(_) | Skip::Unloadable(_) | Skip::NoRuntime(_)) => "rejected",
            Some(Skip::Malformed) => "malformed",
            Some(Skip::KnownIssue) => "known-issue",
            Some(Skip::Undefined(..)) => "undefined-result",
            Some(Skip::FaultNotDetected(_)) => "fault-not-detected",
            Some(Skip::HelperMayUnwind) => "helper-may-unwind",
            Some(Skip::TooLong | Skip::ExceedsLimit(_)) => "exceeds-limit",
            Some(Skip::Unsupported(_)) => "unsupported",
            Some(Skip::NoResult) => "no-result",
            Some(Skip::EarlierDivergence) => "earlier-divergence",
            Some(Skip::Deadline | Skip::ProcessCrashed) => "interrupted",
        };
        self.0[REASONS
            .iter()
            .position(|&reason| reason == name)
            .expect("`REASONS` lists every name")] += 1;
        true
    }
}

impl From<BTreeMap<String, u64>> for SkipCounts {
    fn from(counts: BTreeMap<String, u64>) -> Self {
        Self(REASONS.map(|reason| counts.get(reason).copied().unwrap_or(0)))
    }
}

impl From<SkipCounts> for BTreeMap<String, u64> {
    fn from(counts: SkipCounts) -> Self {
        counts.iter().map(|(reason, count)| (reason.into(), count)).collect()
    }
}

impl AddAssign for SkipCounts {
    fn add_assign(&mut self, other: Self) {
        for (total, count) in self.0.iter_mut().zip(other.0) {
            *total += count;
        }
    }
}

/// Formats a list such as `3 rejected, 1 known-issue`.
impl fmt::Display for SkipCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> =
            self.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        f.write_str(&entries.join(", "))
    }
}
