//! Starts other programs, and ensures that none of them outlives bpfdiff.
#![allow(unsafe_code, reason = "runs code between fork and exec")]

use crate::{Timeout, process::get_cpu_time, reaper};
use nix::{
    errno::Errno,
    libc,
    poll::{PollFd, PollFlags},
    sys::{
        prctl::set_pdeathsig,
        resource::{Resource, UsageWho, setrlimit},
        signal::{SigSet, Signal, killpg},
    },
    unistd::{Pid, getpid, getppid},
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::{
    env,
    fs::File,
    io::{self, Read, Seek, Write},
    os::{
        fd::{AsFd, FromRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::{Child, Command, ExitStatus, Stdio},
    sync::LazyLock,
    time::Duration,
};

/// The limit on each of a command's stdout and stderr.
pub const MAX_OUTPUT_BYTES: usize = 4 << 20;

/// Makes `bpf(2)` fail with `EPERM`, so that no plugin loads a program into the host's kernel.
static DENY_BPF_FILTER: LazyLock<BpfProgram> = LazyLock::new(|| {
    let rules = [(libc::SYS_bpf, Vec::new())].into();
    let deny = SeccompAction::Errno(libc::EPERM as u32);
    let architecture = env::consts::ARCH.try_into().expect("seccompiler supports the host");
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, deny, architecture);
    filter.and_then(BpfProgram::try_from).expect("the filter is valid")
});

/// Why a command stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    /// The command exited, or a signal terminated it.
    Exited(ExitStatus),
    /// The command was killed at its timeout.
    TimedOut,
    /// The command was killed for writing more than [`MAX_OUTPUT_BYTES`].
    OutputLimitExceeded,
}

/// The result of [`run_command`].
#[derive(Debug)]
pub struct CommandOutput {
    /// Why the command stopped.
    pub termination: Termination,
    /// The standard output, decoded lossily.
    pub stdout: String,
    /// The standard error, decoded lossily.
    pub stderr: String,
    /// The CPU time of the command and of the children that it reaped.
    pub cpu_time: Duration,
}

/// Spawns `command` with no blocked signals and no core dumps. The kernel kills the child when the
/// calling thread ends.
pub fn spawn_in_current_group(command: &mut Command) -> io::Result<Child> {
    let parent = getpid();
    let configure = move || {
        SigSet::empty().thread_set_mask()?;
        bind_to_parent(parent)
    };
    // SAFETY: `configure` only makes system calls, and does not allocate.
    unsafe { command.pre_exec(configure) }.spawn()
}

/// Like [`spawn_in_current_group`], but in a new process group, which Ctrl-C does not reach.
pub fn spawn_child(command: &mut Command) -> io::Result<Child> {
    spawn_in_current_group(command.process_group(0))
}

/// Makes the kernel kill the calling process when its parent thread ends, and disables its core
/// dumps. Fails if the parent is no longer `parent`, which has then ended already.
pub(crate) fn bind_to_parent(parent: Pid) -> io::Result<()> {
    set_pdeathsig(Signal::SIGKILL)?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    if getppid() != parent {
        return Err(Errno::ESRCH.into());
    }
    Ok(())
}

/// Like [`spawn_child`], but without access to `bpf(2)`. The process group is killed if bpfdiff dies.
pub(crate) fn spawn_confined(command: &mut Command) -> io::Result<Child> {
    let filter = &*DENY_BPF_FILTER;
    let apply_filter = || seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error());
    // SAFETY: `apply_filter` only makes system calls, and does not allocate.
    unsafe { command.pre_exec(apply_filter) };
    reaper::register_child(command)?;
    spawn_child(command).inspect_err(|_| reaper::unregister_child(None))
}

/// Kills the process group of `child`, which [`spawn_confined`] has started, and reaps `child`.
pub(crate) fn kill_confined(child: &mut Child) -> io::Result<ExitStatus> {
    // The child is not reaped yet, so its process group id cannot have been reused.
    let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
    reaper::unregister_child(Some(child.id()));
    child.wait()
}

/// Runs `argv` with `input` on its stdin and without access to `bpf(2)`, for at most `timeout` of
/// wall-clock time. Afterwards it kills the command's process group.
pub fn run_command(argv: &[String], input: &[u8], timeout: Duration) -> io::Result<CommandOutput> {
    // Writing to a pipe would block if the command does not read its input.
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input)?;
    stdin.rewind()?;
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
    let initial_cpu_time = get_cpu_time(UsageWho::RUSAGE_CHILDREN);
    let mut child = spawn_confined(&mut command)?;
    let mut outputs = [Vec::new(), Vec::new()];
    let collected = collect_output(&mut child, &mut outputs, Timeout::new(timeout));
    let status = kill_confined(&mut child)?;
    let termination = match collected {
        Ok(()) => Termination::Exited(status),
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Termination::TimedOut,
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            Termination::OutputLimitExceeded
        }
        Err(error) => return Err(error),
    };
    let [stdout, stderr] = outputs.map(String::from_utf8_lossy_owned);
    let cpu_time = get_cpu_time(UsageWho::RUSAGE_CHILDREN) - initial_cpu_time;
    Ok(CommandOutput { termination, stdout, stderr, cpu_time })
}

/// Reads `child`'s stdout and stderr into `outputs` until it has exited and both pipes are drained.
/// It does not wait for end of file, because a grandchild can keep the pipes open.
fn collect_output(
    child: &mut Child,
    outputs: &mut [Vec<u8>; 2],
    mut timeout: Timeout,
) -> io::Result<()> {
    let pidfd = open_pidfd(child)?;
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut open_pipes: Vec<_> = pipes.into_iter().flatten().map(File::from).zip(outputs).collect();
    let mut buffer = vec![0; 1 << 16];
    loop {
        // `poll` examines descriptors in order. With `pidfd` first, output that precedes the exit
        // is never missed.
        let mut descriptors = vec![PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)];
        for (pipe, _) in &open_pipes {
            descriptors.push(PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        }
        timeout.wait_until_ready(&mut descriptors)?;
        let Some(index) = descriptors[1..].iter().position(|pipe| pipe.any() == Some(true)) else {
            return Ok(());
        };
        let (pipe, output) = &mut open_pipes[index];
        let byte_count = pipe.read(&mut buffer)?;
        output.extend(&buffer[..byte_count]);
        if output.len() > MAX_OUTPUT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if byte_count == 0 {
            open_pipes.remove(index);
        }
    }
}

/// Returns a descriptor that becomes readable when `child` exits.
pub(crate) fn open_pidfd(child: &Child) -> io::Result<OwnedFd> {
    // SAFETY: `pidfd_open` takes two integers, and returns a new descriptor that nothing else owns.
    unsafe {
        let descriptor = Errno::result(libc::syscall(libc::SYS_pidfd_open, child.id(), 0))?;
        Ok(OwnedFd::from_raw_fd(descriptor as RawFd))
    }
}
