//! The statistics of a fuzzing run. The field names are keys of the JSON output.

use crate::SkipCounts;
use serde::{Deserialize, Serialize};
use std::{borrow::Cow, collections::BTreeMap, fmt, ops::AddAssign};

/// Totals over generated programs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    /// The number of inputs.
    pub programs: u64,
    /// The number of programs that were compared on no engine.
    pub uncompared: u64,
    /// The distinct body instructions executed, summed over programs that returned and were compared.
    pub checked_instructions: u64,
    /// The number of edits that repair applied.
    pub repairs: u64,
    /// The totals of each runtime, by name.
    pub runtimes: BTreeMap<String, RuntimeStats>,
    /// The rejections, sorted by source, kind and edit.
    pub rejections: Vec<RejectionStats>,
    /// The number of compared programs with each pattern, if patterns are counted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shapes: BTreeMap<String, u64>,
}

/// The totals of one runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RuntimeStats {
    /// The programs that were assigned to the runtime.
    pub offered: u64,
    /// The programs of which it accepted the first version that it received.
    pub accepted_first_try: u64,
    /// The programs that it accepted after repair.
    pub accepted: u64,
    /// The programs whose result was compared with the model's, or that a verifier without an engine accepted.
    pub compared: u64,
    /// The other programs of `offered`, by reason.
    pub skipped: SkipCounts,
    /// The accepted programs whose ranges its verifier has reported.
    #[serde(default)]
    pub with_claims: u64,
    /// The accepted programs whose ranges were requested, but are unavailable.
    #[serde(default)]
    pub without_claims: u64,
    /// The CPU seconds in its verify, compile and run calls.
    pub seconds: f64,
}

/// The number of rejections of one kind, from one source, that led to one edit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RejectionStats {
    /// The name of the runtime, or `model`.
    pub by: Cow<'static, str>,
    /// The name of the rejection's `Problem`.
    pub kind: Cow<'static, str>,
    /// The name of the edit, or `None` if the program stayed rejected.
    pub edit: Option<Cow<'static, str>>,
    /// The number of rejections.
    pub count: u64,
    /// The number of edits after which the same rejection did not recur.
    pub worked: u64,
}

impl RejectionStats {
    fn get_key(&self) -> (&str, &str, Option<&str>) {
        (&self.by, &self.kind, self.edit.as_deref())
    }
}

impl Stats {
    pub(crate) fn add_rejections(&mut self, new: RejectionStats) {
        match self.rejections.binary_search_by(|row| row.get_key().cmp(&new.get_key())) {
            Ok(index) => {
                self.rejections[index].count += new.count;
                self.rejections[index].worked += new.worked;
            }
            Err(index) => self.rejections.insert(index, new),
        }
    }

    /// Formats the statistics as text tables, with rates relative to `cpu_seconds`.
    pub fn display(&self, cpu_seconds: f64) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            self.write_totals(f, cpu_seconds)?;
            self.write_runtimes(f)?;
            self.write_rejections(f)?;
            self.write_patterns(f)
        })
    }

    fn write_totals(&self, f: &mut fmt::Formatter<'_>, cpu_seconds: f64) -> fmt::Result {
        let Self { programs, uncompared, repairs, .. } = self;
        writeln!(
            f,
            "{programs} programs, {uncompared} not compared on an engine, {repairs} repairs, {cpu_seconds:.1} CPU-seconds"
        )?;
        let rate = self.checked_instructions as f64 / cpu_seconds;
        let runtime_seconds = self.runtimes.values().fold(0.0, |sum, stats| sum + stats.seconds);
        let percentage = 100.0 * runtime_seconds / cpu_seconds;
        writeln!(
            f,
            "{rate:.0} checked instructions per CPU-second, {percentage:.0}% inside the runtimes"
        )
    }

    fn write_runtimes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nruntime            offered  first try   accepted   compared  seconds")?;
        for (name, stats) in &self.runtimes {
            let RuntimeStats { offered, accepted_first_try, accepted, compared, seconds, .. } =
                stats;
            writeln!(
                f,
                "{name:15} {offered:10} {accepted_first_try:10} {accepted:10} {compared:10} {seconds:8.1}"
            )?;
        }
        for (name, stats) in
            self.runtimes.iter().filter(|(_, stats)| stats.compared < stats.offered)
        {
            writeln!(f, "not compared on {name}: {}", stats.skipped)?;
        }
        for (name, RuntimeStats { with_claims, without_claims, .. }) in &self.runtimes {
            let request_count = with_claims + without_claims;
            if request_count > 0 {
                writeln!(
                    f,
                    "ranges checked on {name}: {with_claims} of {request_count} requested"
                )?;
            }
        }
        Ok(())
    }

    fn write_rejections(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.rejections.is_empty() {
            writeln!(
                f,
                "\nrejected by     kind                edit                 count     worked"
            )?;
        }
        for RejectionStats { by, kind, edit, count, worked } in &self.rejections {
            let edit = edit.as_deref().unwrap_or("none");
            writeln!(f, "{by:15} {kind:19} {edit:15} {count:10} {worked:10}")?;
        }
        Ok(())
    }

    fn write_patterns(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.shapes.is_empty() {
            writeln!(f, "\n  programs  pattern")?;
        }
        for (pattern, count) in &self.shapes {
            writeln!(f, "{count:10}  {pattern}")?;
        }
        Ok(())
    }
}

impl AddAssign<&Self> for Stats {
    fn add_assign(&mut self, other: &Self) {
        self.programs += other.programs;
        self.uncompared += other.uncompared;
        self.checked_instructions += other.checked_instructions;
        self.repairs += other.repairs;
        for row in &other.rejections {
            self.add_rejections(row.clone());
        }
        for (pattern, count) in &other.shapes {
            *self.shapes.entry(pattern.clone()).or_default() += count;
        }
        for (name, stats) in &other.runtimes {
            let total = self.runtimes.entry(name.clone()).or_default();
            total.offered += stats.offered;
            total.accepted_first_try += stats.accepted_first_try;
            total.accepted += stats.accepted;
            total.compared += stats.compared;
            total.skipped += stats.skipped;
            total.with_claims += stats.with_claims;
            total.without_claims += stats.without_claims;
            total.seconds += stats.seconds;
        }
    }
}
