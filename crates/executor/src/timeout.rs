//! The timeout loop for every wait on another process.

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, poll},
    time::ClockId,
};
use std::{
    io::{self, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    time::{Duration, Instant},
};

/// The maximum duration of one `poll`, and the maximum that one `poll` is charged.
const POLL_INTERVAL_MILLISECONDS: u8 = 20;

/// A budget for waiting on another process.
///
/// The wall-clock budget is charged one bounded interval at a time, so the time that this process
/// spends suspended does not count.
#[derive(Clone, Copy, Debug)]
pub struct Timeout {
    remaining_wall_time: Duration,
    /// The CPU clock of the other process, and the reading at which the timeout expires.
    cpu_deadline: Option<(ClockId, Duration)>,
}

impl Timeout {
    /// Creates a timeout that expires after waiting for `wall_time` in total.
    pub fn new(wall_time: Duration) -> Self {
        Self { remaining_wall_time: wall_time, cpu_deadline: None }
    }

    /// Makes the timeout also expire once `cpu_clock` has advanced by `cpu_time`.
    pub fn with_cpu_limit(self, cpu_clock: ClockId, cpu_time: Duration) -> Self {
        Self { cpu_deadline: Some((cpu_clock, read_clock(cpu_clock) + cpu_time)), ..self }
    }

    /// Blocks until one of `descriptors` is ready. Fails with [`io::ErrorKind::TimedOut`] if the
    /// timeout expires first.
    pub fn wait_until_ready(&mut self, descriptors: &mut [PollFd<'_>]) -> io::Result<()> {
        let interval = Duration::from_millis(POLL_INTERVAL_MILLISECONDS.into());
        while !self.has_expired() {
            let start = Instant::now();
            let result = poll(descriptors, POLL_INTERVAL_MILLISECONDS);
            let waited = start.elapsed().min(interval);
            self.remaining_wall_time = self.remaining_wall_time.saturating_sub(waited);
            match result {
                Ok(0) | Err(Errno::EINTR) => {}
                Ok(_) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    fn has_expired(&self) -> bool {
        self.remaining_wall_time.is_zero()
            || self.cpu_deadline.is_some_and(|(clock, deadline)| read_clock(clock) > deadline)
    }
}

/// Returns zero if `clock` belongs to a process that no longer exists.
fn read_clock(clock: ClockId) -> Duration {
    clock.now().map_or(Duration::ZERO, Duration::from)
}

/// A socket whose reads and writes fail with [`io::ErrorKind::TimedOut`] once `timeout` expires.
#[derive(Debug)]
pub struct TimedStream {
    stream: UnixStream,
    /// The budget that all following reads and writes share.
    pub timeout: Timeout,
}

impl TimedStream {
    /// Wraps `stream`. The initial timeout has already expired.
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, timeout: Timeout::new(Duration::ZERO) })
    }

    /// Closes the connection in both directions, even if a forked process has a copy of the descriptor.
    pub fn shut_down(&self) {
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
    }

    fn retry_until_timeout(
        &mut self,
        readiness: PollFlags,
        mut transfer: impl FnMut(&UnixStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match transfer(&self.stream) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
            self.timeout.wait_until_ready(&mut [PollFd::new(self.stream.as_fd(), readiness)])?;
        }
    }
}

impl Read for TimedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry_until_timeout(PollFlags::POLLIN, |mut stream| stream.read(buffer))
    }
}

impl Write for TimedStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry_until_timeout(PollFlags::POLLOUT, |mut stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
