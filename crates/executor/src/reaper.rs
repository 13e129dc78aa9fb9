//! A process that kills the process groups of all running commands if bpfdiff dies, even from SIGKILL.
//!
//! The parent-death signal reaches only a direct child, so a hung program behind a shell wrapper
//! would survive it. The reaper reads process group ids from a pipe, and kills them at end of
//! file. A negative id removes a group.
#![allow(unsafe_code, reason = "forks, and runs code between fork and exec")]

use crate::process::exit_immediately;
use nix::{
    libc,
    sys::{
        signal::{SigSet, Signal, killpg},
        wait::waitpid,
    },
    unistd::{ForkResult, Pid, dup2_stdin, fork, getpid, setsid},
};
use std::{
    cell::RefCell,
    io::{self, PipeReader, PipeWriter, Write},
    os::unix::process::CommandExt,
    process::Command,
};

/// Tells the reaper to exit. Forked processes can hold copies of the pipe, which delays end of file.
const EXIT_REQUEST: i32 = i32::MIN;
/// Removes the newest group, whose command has failed to start.
const UNDO_REQUEST: i32 = 0;
/// Each of up to 64 runtimes has one process.
const MAX_GROUPS: usize = 64;

thread_local! {
    static REAPER: RefCell<Option<Reaper>> = const { RefCell::new(None) };
}

struct Reaper {
    pid: Pid,
    pipe: PipeWriter,
}

impl Reaper {
    fn start() -> io::Result<Self> {
        let (reader, pipe) = io::pipe()?;
        // SAFETY: the child calls only async-signal-safe functions, and never returns.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self { pid: child, pipe }),
            ForkResult::Child => wait_and_kill(&reader),
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        if self.pipe.write_all(&EXIT_REQUEST.to_ne_bytes()).is_ok() {
            let _ = waitpid(self.pid, None);
        }
    }
}

/// Makes the process of `command`, which must lead a new process group, announce itself to this
/// thread's reaper before it executes.
pub(crate) fn register_child(command: &mut Command) -> io::Result<()> {
    let pipe = REAPER.with_borrow_mut(|reaper| match reaper {
        Some(reaper) => reaper.pipe.try_clone(),
        None => reaper.insert(Reaper::start()?).pipe.try_clone(),
    })?;
    let announce = move || (&pipe).write_all(&getpid().as_raw().to_ne_bytes());
    // SAFETY: `announce` only makes system calls, and does not allocate.
    unsafe { command.pre_exec(announce) };
    Ok(())
}

/// Tells the reaper that the process group `id` has been killed, or without one, that the last command has
/// not started.
pub(crate) fn unregister_child(id: Option<u32>) {
    REAPER.with_borrow_mut(|reaper| {
        if let Some(reaper) = reaper {
            let _ =
                reaper.pipe.write_all(&id.map_or(UNDO_REQUEST, |id| -(id as i32)).to_ne_bytes());
        }
    });
}

fn wait_and_kill(reader: &PipeReader) -> ! {
    // A signal to bpfdiff's process group or terminal must not end the reaper first.
    let _ = SigSet::all().thread_block();
    let _ = setsid();
    let _ = dup2_stdin(reader);
    // SAFETY: this process uses no other descriptor. A copy of one would delay end of file for its
    // reader, and so for this process too.
    unsafe { libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) };
    let mut group_ids = [0; MAX_GROUPS];
    let mut newest_id = 0;
    let mut message = [0; size_of::<i32>()];
    // SAFETY: `message` is writable. Writes of this size are atomic, so no read is partial.
    while unsafe { libc::read(0, message.as_mut_ptr().cast(), message.len()) } > 0 {
        let (old_id, new_id) = match i32::from_ne_bytes(message) {
            EXIT_REQUEST => break,
            UNDO_REQUEST => (newest_id, 0),
            id @ ..0 => (-id, 0),
            id => (0, id),
        };
        if let Some(entry) = group_ids.iter_mut().find(|id| **id == old_id) {
            *entry = new_id;
        }
        newest_id = new_id;
    }
    for group_id in group_ids.into_iter().filter(|&id| id > 0) {
        let _ = killpg(Pid::from_raw(group_id), Signal::SIGKILL);
    }
    exit_immediately(0)
}
