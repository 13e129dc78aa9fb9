//! Sends requests to a guest, and reboots it after a crash or a timeout.

use crate::{boot_files::BootFiles, options::GuestOptions, qemu::Qemu};
use anyhow::{Context, bail};
use bpfdiff_guest::{Hello, Reply, Request, receive, send};
use std::{io, time::Duration};

/// The CPU timeout of a boot, and the default CPU timeout of a request.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
/// The number of attempts at a request during which QEMU exits without a kernel panic.
const MAX_ATTEMPTS_AFTER_EXIT: usize = 3;
/// The number of attempts at a request that times out.
const MAX_ATTEMPTS_AFTER_TIMEOUT: usize = 2;
/// The kernel prints this for every crash, because its command line makes warnings and oopses
/// fatal.
const PANIC_PATTERN: &str = "Kernel panic";

/// The failure of a guest while it was serving a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestCrash {
    /// True if the request timed out, and false if the kernel panicked or warned or QEMU exited.
    pub timed_out: bool,
    /// The last lines of the console.
    pub console: String,
}

impl GuestCrash {
    /// Returns true if the crash is attributed to a request that has failed `failure_count` times.
    /// Without a kernel panic a request is retried, because another process may have killed or
    /// stopped QEMU.
    fn is_confirmed(&self, failure_count: usize) -> bool {
        let max_attempts =
            if self.timed_out { MAX_ATTEMPTS_AFTER_TIMEOUT } else { MAX_ATTEMPTS_AFTER_EXIT };
        self.console.contains(PANIC_PATTERN) || failure_count >= max_attempts
    }
}

/// A Linux guest that is rebooted on demand.
///
/// QEMU is killed when the thread that started it ends, so use a guest on only one thread.
pub struct Guest {
    options: GuestOptions,
    files: BootFiles,
    /// The value of QEMU's `-cpu` option.
    cpu: &'static str,
    /// `None` between a crash and the next request.
    qemu: Option<Qemu>,
    kernel_banner: String,
    request_timeout: Duration,
    /// The CPU time of the QEMU processes that have ended.
    previous_cpu_time: Duration,
}

impl Guest {
    /// Prepares the guest that `options` describes, with one of [`GuestOptions::list_cpus`]. It
    /// boots at its first request.
    pub fn new(options: &GuestOptions, cpu: &'static str) -> anyhow::Result<Self> {
        Ok(Self {
            options: options.clone(),
            files: BootFiles::new(options)?,
            cpu,
            qemu: None,
            kernel_banner: String::new(),
            request_timeout: DEFAULT_TIMEOUT,
            previous_cpu_time: Duration::ZERO,
        })
    }

    /// Starts the guest that `options` describes on its baseline CPU, and waits until it has booted.
    pub fn boot(options: &GuestOptions) -> anyhow::Result<Self> {
        let mut guest = Self::new(options, options.list_cpus()[0])?;
        guest.ensure_running()?;
        Ok(guest)
    }

    /// Returns the value of QEMU's `-cpu` option.
    pub fn cpu(&self) -> &'static str {
        self.cpu
    }

    /// Returns the contents of the guest's `/proc/version`.
    pub fn kernel_banner(&self) -> &str {
        &self.kernel_banner
    }

    /// Returns the process id of QEMU, or `None` between a crash and the next request.
    pub fn get_process_id(&self) -> Option<u32> {
        self.qemu.as_ref().map(Qemu::get_process_id)
    }

    /// Returns the host CPU time that all of this guest's QEMU processes have used.
    pub fn get_cpu_time(&self) -> Duration {
        self.previous_cpu_time + self.qemu.as_ref().map_or(Duration::ZERO, Qemu::get_cpu_time)
    }

    /// Sets the CPU time that QEMU may use for one request. The default is 90 seconds.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.request_timeout = timeout;
    }

    /// Sends `batch`, and calls `on_result` once for each request, in order. After a crash, the
    /// remaining requests go to a rebooted guest. Fails only if the guest does not boot.
    pub fn submit(
        &mut self,
        batch: &[Request],
        mut on_result: impl FnMut(Result<Reply, GuestCrash>),
    ) -> anyhow::Result<()> {
        let timeout = self.request_timeout;
        let mut next_index = 0;
        // The number of failed attempts at `batch[next_index]`.
        let mut failure_count = 0;
        while next_index < batch.len() {
            let qemu = self.ensure_running()?;
            let result = exchange_batch(qemu, &batch[next_index..], timeout, |reply| {
                on_result(Ok(reply));
                next_index += 1;
                failure_count = 0;
            });
            let Err(error) = result else { break };
            let crash = GuestCrash {
                timed_out: error.kind() == io::ErrorKind::TimedOut,
                console: qemu.read_console_tail(),
            };
            self.previous_cpu_time = self.get_cpu_time();
            self.qemu = None;
            failure_count += 1;
            if crash.is_confirmed(failure_count) {
                on_result(Err(crash));
                next_index += 1;
                failure_count = 0;
            }
        }
        Ok(())
    }

    /// Returns the running QEMU process, after booting a new one if there is none.
    fn ensure_running(&mut self) -> anyhow::Result<&mut Qemu> {
        let qemu = match self.qemu.take() {
            Some(qemu) => qemu,
            None => self.start_qemu()?,
        };
        Ok(self.qemu.insert(qemu))
    }

    /// Starts QEMU, and waits for the guest's [`Hello`].
    fn start_qemu(&mut self) -> anyhow::Result<Qemu> {
        let mut qemu = Qemu::start(&self.options, self.cpu, &self.files)
            .with_context(|| format!("cannot start {}", self.files.qemu_path.display()))?;
        qemu.reset_timeout(DEFAULT_TIMEOUT);
        match receive(&mut qemu.port) {
            Ok(Hello { kernel_banner }) => self.kernel_banner = kernel_banner,
            Err(error) => bail!(
                "the {} guest failed to boot on CPU {} (serial port: {error}). Console:\n{}",
                self.options.guest,
                self.cpu,
                qemu.read_console_tail()
            ),
        }
        Ok(qemu)
    }
}

/// Sends `batch` and passes each reply to `on_reply`. `timeout` applies to each message separately.
fn exchange_batch(
    qemu: &mut Qemu,
    batch: &[Request],
    timeout: Duration,
    mut on_reply: impl FnMut(Reply),
) -> io::Result<()> {
    qemu.reset_timeout(timeout);
    send(&mut qemu.port, &batch)?;
    for _ in batch {
        qemu.reset_timeout(timeout);
        on_reply(receive(&mut qemu.port)?);
    }
    Ok(())
}
