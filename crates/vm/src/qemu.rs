//! Starts, monitors and kills one QEMU process.

use crate::{boot_files::BootFiles, options::GuestOptions};
use bpfdiff_executor::{Crash, TimedStream, Timeout, subprocess::spawn_child};
use bpfdiff_guest::{GUEST_MARKER, KCOV_PARAMETER};
use nix::{
    time::{ClockId, clock_getcpuclockid},
    unistd::Pid,
};
use std::{
    env,
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::Path,
    process::{self, Child, Command},
    time::Duration,
};

/// Makes any warning or oops an immediate panic, so that it is attributed to the current request.
const KERNEL_ARGUMENTS: &str = "quiet loglevel=5 panic=-1 oops=panic panic_on_warn=1 \
    nosoftlockup rcupdate.rcu_cpu_stall_suppress=1 cryptomgr.notests";
const CONSOLE_TAIL_LINES: usize = 80;
/// Wall-clock timeout for a blocked guest, as a multiple of its CPU timeout.
const WALL_TIMEOUT_FACTOR: u32 = 5;

/// A running QEMU process, which is killed on drop.
pub(crate) struct Qemu {
    process: Child,
    /// The host's end of the guest's virtio serial port.
    pub(crate) port: TimedStream,
    /// An unlinked file that receives the guest's console and QEMU's stderr.
    console: File,
}

impl Qemu {
    /// Starts QEMU, and returns without waiting for the guest to boot.
    pub(crate) fn start(options: &GuestOptions, cpu: &str, files: &BootFiles) -> io::Result<Self> {
        let (host_socket, guest_socket) = UnixStream::pair()?;
        let port = TimedStream::new(host_socket)?;
        let console = tempfile::tempfile()?;
        let open_console = || File::options().append(true).open(get_proc_path(&console));
        let mut command = build_command(options, cpu, files)?;
        command.stdin(OwnedFd::from(guest_socket)).stdout(open_console()?).stderr(open_console()?);
        let process = spawn_child(&mut command)?;
        Ok(Self { process, port, console })
    }

    pub(crate) fn get_process_id(&self) -> u32 {
        self.process.id()
    }

    /// Returns the CPU time that the process has used, or zero if its clock cannot be read.
    pub(crate) fn get_cpu_time(&self) -> Duration {
        self.get_cpu_clock().and_then(ClockId::now).map_or(Duration::ZERO, Duration::from)
    }

    /// Makes transfers on `port` time out once QEMU has used `cpu_timeout` of additional CPU time.
    /// Counting CPU time avoids false timeouts on a loaded host.
    pub(crate) fn reset_timeout(&mut self, cpu_timeout: Duration) {
        let wall_timeout = Timeout::new(cpu_timeout * WALL_TIMEOUT_FACTOR);
        self.port.timeout = match self.get_cpu_clock() {
            Ok(clock) => wall_timeout.with_cpu_limit(clock, cpu_timeout),
            Err(_) => wall_timeout,
        };
    }

    /// Returns the last `CONSOLE_TAIL_LINES` lines of the console.
    pub(crate) fn read_console_tail(&self) -> String {
        let bytes = fs::read(get_proc_path(&self.console)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().map(str::trim_end).collect();
        select_console_lines(&lines).join("\n")
    }

    fn get_cpu_clock(&self) -> nix::Result<ClockId> {
        clock_getcpuclockid(Pid::from_raw(self.process.id() as i32))
    }
}

/// Returns the last `CONSOLE_TAIL_LINES` of `lines`. If the first report of a crash is earlier,
/// that many lines from the report on precede them.
fn select_console_lines<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    let tail_start = lines.len().saturating_sub(CONSOLE_TAIL_LINES);
    let is_report = |line: &&str| Crash::find_kernel_message(line).is_some();
    let report_start = lines[..tail_start].iter().position(is_report).unwrap_or(tail_start);
    let report_end = tail_start.min(report_start + CONSOLE_TAIL_LINES);
    [&lines[report_start..report_end], &lines[tail_start..]].concat()
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Builds the command for a guest that has no network and no host directories. The command expects
/// the serial port's socket as its stdin, and writes the console to its stdout.
fn build_command(options: &GuestOptions, cpu: &str, files: &BootFiles) -> io::Result<Command> {
    let architecture = options.guest.architecture;
    let accelerator = if options.kvm { "kvm" } else { "tcg,tb-size=64" };
    let kernel_command_line = format!(
        "console={} {KERNEL_ARGUMENTS} {GUEST_MARKER} {} {}",
        architecture.console,
        if options.kcov { KCOV_PARAMETER } else { "" },
        options.kernel_arguments.as_deref().unwrap_or_default()
    );
    let mut command = Command::new(&files.qemu_path);
    command
        .args(["-nodefaults", "-no-user-config", "-no-reboot"])
        .args(["-nic", "none", "-display", "none"])
        .args(["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"])
        .args(["-machine", architecture.machine, "-accel", accelerator, "-cpu", cpu])
        .args(["-smp", "1", "-m", "512"])
        .args(["-chardev", "file,id=console,path=/dev/stdout,append=on"])
        .args(["-serial", "chardev:console"])
        .args(["-chardev", "socket,id=port,fd=0", "-device", architecture.serial_device])
        .args(["-device", "virtserialport,chardev=port"])
        .args(["-append", &kernel_command_line])
        .args(["-initrd", &get_proc_path(&files.initramfs)])
        .arg("-kernel")
        .arg(&files.kernel_path);
    if let Some(root) = &files.qemu_root {
        add_search_paths(&mut command, root)?;
    }
    Ok(command)
}

/// Makes a QEMU that is unpacked under `root` find its libraries, modules and firmware there.
fn add_search_paths(command: &mut Command, root: &Path) -> io::Result<()> {
    let multiarch_path = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let usr_lib_directory = root.join("usr").join(&multiarch_path);
    command.env("QEMU_MODULE_DIR", usr_lib_directory.join("qemu"));
    let library_directories = [usr_lib_directory, root.join(&multiarch_path)];
    command.env("LD_LIBRARY_PATH", env::join_paths(library_directories).map_err(io::Error::other)?);
    for firmware_directory in ["usr/share/qemu", "usr/share/seabios"] {
        command.arg("-L").arg(root.join(firmware_directory));
    }
    Ok(())
}

/// Returns a path under `/proc` through which this process or a child can open the unlinked `file`.
fn get_proc_path(file: &File) -> String {
    format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use super::{CONSOLE_TAIL_LINES, select_console_lines};

    #[test]
    fn the_first_line_of_a_long_report_is_kept() {
        let mut lines = vec!["boot"; 5];
        lines.push("[ 2.0] WARNING: CPU: 0 at kernel/bpf/verifier.c:1");
        lines.extend(["trace"; 3 * CONSOLE_TAIL_LINES]);
        lines.push("Kernel panic");
        let selected = select_console_lines(&lines);
        assert_eq!(selected.len(), 2 * CONSOLE_TAIL_LINES);
        assert_eq!([selected[0], selected[selected.len() - 1]], [lines[5], "Kernel panic"]);
    }
}
