//! Shows a campaign's progress on stderr: redrawn on a terminal, and as periodic lines otherwise.

use crate::output::print_notice;
use bpfdiff_fuzzer::Stats;
use indicatif::{FormattedDuration, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use std::{fmt::Write, time::Duration};

/// The minimum time between two lines when stderr is not a terminal.
const MIN_LINE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct ProgressDisplay {
    bar: ProgressBar,
    time_limit: Option<Duration>,
    /// The elapsed time at which the next line is due.
    next_line_at: Duration,
}

impl ProgressDisplay {
    pub(super) fn new(time_limit: Option<Duration>) -> Self {
        let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, time_limit, next_line_at: MIN_LINE_INTERVAL }
    }

    pub(super) fn update(
        &mut self,
        elapsed: Duration,
        stats: &Stats,
        coverage: u64,
        finding_count: usize,
    ) {
        let rate = HumanCount((stats.checked_instructions as f64 / elapsed.as_secs_f64()) as u64);
        let remaining = self.time_limit.map_or_default(|limit| {
            format!(", {} left", FormattedDuration(limit.saturating_sub(elapsed)))
        });
        let mut text = format!(
            "{}{remaining}: {} programs, {rate} instructions/s, coverage {}, {finding_count} findings",
            FormattedDuration(elapsed),
            HumanCount(stats.programs),
            HumanCount(coverage),
        );
        if !self.bar.is_hidden() {
            for (name, runtime) in &stats.runtimes {
                let percentage = 100.0 * runtime.accepted as f64 / runtime.offered.max(1) as f64;
                let _ = write!(
                    text,
                    "\n  {name:15} {percentage:5.1}% of {} accepted",
                    HumanCount(runtime.offered)
                );
            }
            self.bar.set_message(text);
        } else if elapsed >= self.next_line_at {
            self.next_line_at = elapsed + MIN_LINE_INTERVAL.max(elapsed / 60);
            print_notice(text);
        }
    }

    /// Prints `text` permanently, above the progress.
    pub(super) fn print(&self, text: &str) {
        self.bar.suspend(|| print_notice(text));
    }

    pub(super) fn clear(&self) {
        self.bar.finish_and_clear();
    }
}
