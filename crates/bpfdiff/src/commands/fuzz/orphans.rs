//! Adopts the processes that a killed worker leaves, so that their CPU time is accounted for.

use nix::sys::{
    prctl::set_child_subreaper,
    wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid},
};
use std::{
    thread,
    time::{Duration, Instant},
};

/// The kernel kills a worker's children when it exits, and they need a moment to release memory.
const EXIT_TIMEOUT: Duration = Duration::from_millis(300);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Makes this process the parent of each descendant whose own parent exits.
pub(super) fn adopt_orphans() -> nix::Result<()> {
    set_child_subreaper(true)
}

/// Reaps the children that have exited, until it finds one of `worker_ids`. Returns false if this
/// process has no child left.
pub(super) fn reap_orphans(worker_ids: &[u32]) -> bool {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    loop {
        match waitid(Id::All, flags).map(|status: WaitStatus| status.pid()) {
            Ok(Some(pid)) if !worker_ids.contains(&(pid.as_raw() as u32)) => {
                let _ = waitpid(pid, None);
            }
            result => return result.is_ok(),
        }
    }
}

/// Reaps all children. It must be called only when no worker is left.
pub(super) fn wait_for_orphans() {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    while reap_orphans(&[]) && Instant::now() < deadline {
        thread::sleep(POLL_INTERVAL);
    }
}
