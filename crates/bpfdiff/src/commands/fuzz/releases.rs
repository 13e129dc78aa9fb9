//! Compares two builds of one runtime by the findings of a campaign on both.

use bpfdiff_findings::Record;
use bpfdiff_runtimes::Selection;
use serde::Serialize;
use std::fmt;

/// The ids of the open findings, by the builds that they affect.
#[derive(Default, Serialize)]
pub(super) struct ReleaseComparison {
    old: String,
    new: String,
    fixed: Vec<String>,
    broken: Vec<String>,
    in_both: Vec<String>,
    /// One build fails, and the other could not be compared.
    undecided: Vec<String>,
}

impl ReleaseComparison {
    /// Returns `None` unless `selection` has exactly two plugins or two libraries, the older first.
    pub(super) fn new(selection: &Selection, records: &[Record]) -> Option<Self> {
        let [old, new] = selection.find_release_pair()?;
        let mut comparison = Self { old: old.into(), new: new.into(), ..Self::default() };
        for record in records.iter().filter(|record| !record.is_fixed) {
            let list_failing_engines = |build: &str| {
                let mut engines = record.list_runtime_names();
                engines.retain(|engine| selection.selector_matches(build, engine));
                engines
            };
            // True if an engine fails in one build, and the same engine passes in the other.
            let fails_only_in = |build: &str, other: &str| {
                let mut counterparts = list_failing_engines(build)
                    .into_iter()
                    .map(|engine| engine.replacen(build, other, 1));
                counterparts.any(|counterpart| record.passing_runtimes.contains(&counterpart))
            };
            let list = match (
                list_failing_engines(old).is_empty(),
                list_failing_engines(new).is_empty(),
            ) {
                (true, true) => continue,
                _ if fails_only_in(new, old) => &mut comparison.broken,
                (false, false) => &mut comparison.in_both,
                _ if fails_only_in(old, new) => &mut comparison.fixed,
                _ => &mut comparison.undecided,
            };
            list.push(record.id());
        }
        Some(comparison)
    }
}

impl fmt::Display for ReleaseComparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "from {} to {}:", self.old, self.new)?;
        for (title, ids) in
            [("fixed", &self.fixed), ("broken", &self.broken), ("in both", &self.in_both)]
        {
            let list = if ids.is_empty() { "none".into() } else { ids.join(", ") };
            writeln!(f, "  {title}: {list}")?;
        }
        if !self.undecided.is_empty() {
            writeln!(f, "  undecided: {}", self.undecided.join(", "))?;
        }
        Ok(())
    }
}
