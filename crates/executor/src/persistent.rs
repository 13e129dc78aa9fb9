//! A child process that answers each line on its stdin with one on its stdout.

use crate::{
    TimedStream, Timeout,
    subprocess::{MAX_OUTPUT_BYTES, kill_confined, open_pidfd, spawn_confined},
};
use nix::{
    fcntl::{FcntlArg, SealFlag, fcntl},
    poll::{PollFd, PollFlags},
    sys::memfd::{MFdFlags, memfd_create},
    time::clock_getcpuclockid,
    unistd::Pid,
};
use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::FileExt, net::UnixStream},
    },
    process::{Child, Command, ExitStatus},
    time::Duration,
};

/// The limit on one line. A run can make millions of helper calls.
const MAX_LINE_BYTES: u64 = 64 << 20;
/// The time that a process has to exit, and to write its coverage profile, once its stdin is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// A running process without access to `bpf(2)`. Dropping it ends its process group.
pub struct PersistentProcess {
    child: Child,
    /// The status, once `child` has been reaped.
    status: Option<ExitStatus>,
    stream: BufReader<TimedStream>,
    /// The process's stderr, which cannot grow. Both processes share its file offset.
    log: File,
}

impl PersistentProcess {
    /// Starts `command`.
    pub fn start(mut command: Command) -> io::Result<Self> {
        let log = File::from(memfd_create(
            "bpfdiff-log",
            MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING,
        )?);
        log.set_len(MAX_OUTPUT_BYTES as u64)?;
        fcntl(&log, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_GROW))?;
        let (own_end, child_end) = UnixStream::pair()?;
        let stream = BufReader::new(TimedStream::new(own_end)?);
        command
            .stdin(OwnedFd::from(child_end.try_clone()?))
            .stdout(OwnedFd::from(child_end))
            .stderr(log.try_clone()?);
        Ok(Self { child: spawn_confined(&mut command)?, status: None, stream, log })
    }

    /// Sends `request`, which may be empty, and returns the next line. The log then has only what the
    /// process has printed for this request.
    pub fn exchange_lines(&mut self, request: &[u8], timeout: Duration) -> io::Result<Vec<u8>> {
        self.stream.get_mut().timeout = Timeout::new(timeout);
        if !request.is_empty() {
            self.log.rewind()?;
            self.stream.get_mut().write_all(request)?;
        }
        let mut line = Vec::new();
        self.stream.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        if line.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(line) }
    }

    /// Returns what the process has written to stderr since the last request.
    pub fn read_log(&self) -> io::Result<String> {
        let mut bytes = vec![0; (&self.log).stream_position()? as usize];
        self.log.read_exact_at(&mut bytes, 0)?;
        Ok(String::from_utf8_lossy_owned(bytes))
    }

    /// Returns the CPU time of the process itself, or `None` if it has ended.
    pub fn get_cpu_time(&self) -> Option<Duration> {
        let clock = clock_getcpuclockid(Pid::from_raw(self.child.id() as i32)).ok()?;
        clock.now().ok().map(Duration::from)
    }

    /// Closes the process's stdin, and returns its status. If it does not exit soon, it is killed.
    pub fn stop(&mut self) -> io::Result<ExitStatus> {
        if self.status.is_none() {
            self.stream.get_ref().shut_down();
            let pidfd = open_pidfd(&self.child)?;
            let _ = Timeout::new(EXIT_TIMEOUT)
                .wait_until_ready(&mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)]);
        }
        self.kill()
    }

    /// Kills the process group, and returns the status of the process.
    pub fn kill(&mut self) -> io::Result<ExitStatus> {
        let status = self.status.map_or_else(|| kill_confined(&mut self.child), Ok)?;
        Ok(*self.status.insert(status))
    }
}

impl Drop for PersistentProcess {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
