//! The wall-clock timeout of a plugin or a server, whose speed is unknown.

use bpfdiff_executor::Request;
use std::time::Duration;

/// The timeout of a reduction candidate is this multiple of the recent duration of a run, plus
/// `MIN_CANDIDATE_TIMEOUT`.
const CANDIDATE_TIMEOUT_FACTOR: u32 = 4;
const MIN_CANDIDATE_TIMEOUT: Duration = Duration::from_millis(50);

/// Replaces the CPU timeout of a [`Request`].
pub(crate) struct WallTimeout {
    pub(crate) limit: Duration,
    /// A decaying maximum of the durations of the runs that did not time out.
    recent_duration: Duration,
}

impl WallTimeout {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, recent_duration: Duration::ZERO }
    }

    pub(crate) fn compute_timeout(&self, request: Request) -> Duration {
        let candidate_timeout =
            self.recent_duration * CANDIDATE_TIMEOUT_FACTOR + MIN_CANDIDATE_TIMEOUT;
        if request.is_candidate { self.limit.min(candidate_timeout) } else { self.limit }
    }

    pub(crate) fn record_duration(&mut self, duration: Duration) {
        self.recent_duration = duration.max(self.recent_duration * 7 / 8);
    }
}
