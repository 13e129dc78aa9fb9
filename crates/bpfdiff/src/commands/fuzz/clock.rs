//! The deadlines of one job. Its clock starts with its first generated program.

use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// The time after `--time` in which a worker may still start programs for a reduction.
const REDUCTION_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// The time after `--time` at which a worker that runs no plugin is killed.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(4);

/// A clock's state, in a form that can be sent to another process.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct ClockState {
    time_limit: Option<Duration>,
    elapsed: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(super) struct Clock {
    time_limit: Option<Duration>,
    started_at: Option<Instant>,
}

impl Clock {
    pub(super) fn new(time_limit: Option<Duration>) -> Self {
        Self { time_limit, started_at: None }
    }

    pub(super) fn from_state(state: ClockState) -> Self {
        Self {
            time_limit: state.time_limit,
            started_at: state.elapsed.map(|elapsed| Instant::now() - elapsed),
        }
    }

    pub(super) fn to_state(self) -> ClockState {
        ClockState {
            time_limit: self.time_limit,
            elapsed: self.started_at.map(|start| start.elapsed()),
        }
    }

    /// Starts the clock. Returns false if it was already running.
    pub(super) fn start(&mut self) -> bool {
        let was_stopped = self.started_at.is_none();
        self.started_at.get_or_insert_with(Instant::now);
        was_stopped
    }

    pub(super) fn get_elapsed(&self) -> Duration {
        self.started_at.map_or_default(|start| start.elapsed())
    }

    /// Returns true if the time for fuzzing is over at `now`.
    pub(super) fn has_expired(&self, now: Instant) -> bool {
        self.get_deadline(Duration::ZERO).is_some_and(|deadline| now >= deadline)
    }

    pub(super) fn get_reduction_deadline(&self) -> Option<Instant> {
        self.get_deadline(REDUCTION_GRACE_PERIOD)
    }

    /// Returns true if the worker should have exited, even after a last run of `plugin_timeout`.
    pub(super) fn is_overdue(&self, plugin_timeout: Duration) -> bool {
        self.get_deadline(EXIT_GRACE_PERIOD + plugin_timeout)
            .is_some_and(|deadline| Instant::now() > deadline)
    }

    fn get_deadline(&self, grace_period: Duration) -> Option<Instant> {
        self.started_at?.checked_add(self.time_limit?.checked_add(grace_period)?)
    }
}
