//! The process that holds an unused copy of a runtime, and forks a child from it on demand.
//!
//! The client and the server alternate two exchanges on the control socket, each started by one
//! byte from the client. In the first the server forks a child and returns a socket connected to
//! it. In the second the server kills and reaps the child, and returns the signal that ended it.

use super::{child::serve_requests, mappings::UninheritedMappings};
use crate::{Runtime, guard, process::exit_immediately, subprocess::bind_to_parent};
use nix::{
    cmsg_space,
    sys::{
        memfd::{MFdFlags, memfd_create},
        signal::{SigSet, Signal, kill},
        socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg},
        wait::{WaitStatus, waitpid},
    },
    unistd::{ForkResult, Pid, dup2_stderr, dup2_stdout, fork, getpid},
};
use std::{
    fs::File,
    io::{self, IoSlice, IoSliceMut, Read, Seek, Write},
    net::Shutdown,
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::{fs::FileExt, net::UnixStream},
    },
    panic::{self, AssertUnwindSafe},
};

const MAX_LOG_BYTES: usize = 64 << 10;

/// The client's handle to a server process.
pub(super) struct Server {
    pid: Pid,
    control: UnixStream,
    /// The stdout and stderr of the children. All processes share its file offset.
    log: File,
}

impl Server {
    /// Forks a server that holds a copy of `runtime`.
    pub(super) fn start(runtime: &mut dyn Runtime) -> io::Result<Self> {
        let (control, server_end) = UnixStream::pair()?;
        let log = File::from(memfd_create("bpfdiff-log", MFdFlags::MFD_CLOEXEC)?);
        let mappings = UninheritedMappings::list()?;
        let pid = fork_process(|| {
            mappings.recreate();
            dup2_stdout(&log)?;
            dup2_stderr(&log)?;
            serve_control(runtime, &server_end)
        })?;
        Ok(Self { pid, control, log })
    }

    /// Discards what the children have printed.
    pub(super) fn clear_log(&mut self) -> io::Result<()> {
        if self.log.stream_position()? > 0 {
            self.log.set_len(0)?;
            self.log.rewind()?;
        }
        Ok(())
    }

    /// Returns the start of what the children have printed since [`Server::clear_log`].
    pub(super) fn read_log(&self) -> io::Result<String> {
        let mut bytes = vec![0; MAX_LOG_BYTES];
        let byte_count = self.log.read_at(&mut bytes, 0)?;
        Ok(String::from_utf8_lossy(&bytes[..byte_count]).into_owned())
    }

    /// Forks a child, and returns the connection to it.
    pub(super) fn spawn_child(&mut self) -> io::Result<UnixStream> {
        self.control.write_all(&[0])?;
        let mut byte = [0];
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let mut ancillary = cmsg_space!(RawFd);
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let message =
            recvmsg::<()>(self.control.as_raw_fd(), &mut buffers, Some(&mut ancillary), flags)?;
        let Some(ControlMessageOwned::ScmRights(descriptors)) = message.cmsgs()?.next() else {
            return Err(io::Error::other("the fork server exited"));
        };
        // SAFETY: the kernel has just created this descriptor, and nothing else owns it.
        Ok(unsafe { UnixStream::from_raw_fd(descriptors[0]) })
    }

    /// Kills the child unless it has ended, and returns the number of the signal that ended it.
    pub(super) fn reap_child(&mut self) -> io::Result<Option<i32>> {
        self.control.write_all(&[0])?;
        let mut signal_number = [0];
        self.control.read_exact(&mut signal_number)?;
        Ok(Some(i32::from(signal_number[0])).filter(|&number| number != 0))
    }
}

impl Drop for Server {
    /// Reaps the server after it has reaped its child, so that their CPU time is accounted for.
    fn drop(&mut self) {
        // Closing is not enough, because other forked processes hold copies of the descriptor.
        let _ = self.control.shutdown(Shutdown::Both);
        let _ = waitpid(self.pid, None);
    }
}

fn serve_control(runtime: &mut dyn Runtime, mut control: &UnixStream) -> io::Result<()> {
    // These signals are for the client, which would take a child's termination for a crash.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    loop {
        control.read_exact(&mut [0])?;
        let (client_end, child_end) = UnixStream::pair()?;
        let child = fork_process(|| serve_requests(runtime, &child_end))?;
        drop(child_end);
        let rights = [ControlMessage::ScmRights(&[client_end.as_raw_fd()])];
        sendmsg::<()>(
            control.as_raw_fd(),
            &[IoSlice::new(&[0])],
            &rights,
            MsgFlags::empty(),
            None,
        )?;

        let reap_request = control.read_exact(&mut [0]);
        // A child that is already exiting keeps its status.
        kill(child, Signal::SIGKILL)?;
        let signal_number = match waitpid(child, None)? {
            WaitStatus::Signaled(_, signal, _) => signal as u8,
            _ => 0,
        };
        reap_request?;
        control.write_all(&[signal_number])?;
    }
}

/// Forks a process that calls `main` and exits, and that does not outlive the calling thread.
fn fork_process(main: impl FnOnce() -> io::Result<()>) -> io::Result<Pid> {
    let parent = getpid();
    // SAFETY: the child has only this thread. glibc keeps the allocator usable across a fork. If
    // another thread holds a lock that the runtime needs, the request times out.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(child);
    }
    guard::reset_after_fork();
    // The frames below this one belong to the parent, so the child must not unwind into them.
    let _ = panic::catch_unwind(AssertUnwindSafe(|| bind_to_parent(parent).and_then(|()| main())));
    exit_immediately(0)
}
