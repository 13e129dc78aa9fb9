//! The guest's `/init`. It prepares the system, and serves requests until the host disconnects.

mod arena;
mod btf;
mod executor;
mod insn;
mod kcov;
mod loader;
mod maps;
mod syscall;

use anyhow::{Context, bail, ensure};
use bpfdiff_guest::{
    GUEST_MARKER, Hello, KCOV_PARAMETER, MODULE_DIRECTORY, Reply, Request, Status, receive, send,
};
use executor::Executor;
use kcov::Kcov;
use nix::{
    kmod::{ModuleInitFlags, finit_module},
    mount::{MsFlags, mount},
    sys::reboot::{RebootMode, reboot},
};
use std::{
    fs::{self, File},
    io::BufReader,
    path::PathBuf,
    process, thread,
    time::Duration,
};

const PORT_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_PORT_POLLS: u32 = 3000;
const MODULE_INIT_COMPRESSED_FILE: ModuleInitFlags = ModuleInitFlags::from_bits_retain(4);

fn main() -> anyhow::Result<()> {
    // The checks of the process id and of `GUEST_MARKER` keep programs out of the host's kernel.
    ensure!(process::id() == 1, "this program runs only as /init of a bpfdiff guest");
    mount_filesystems()?;
    let command_line = fs::read_to_string("/proc/cmdline").context("cannot read /proc/cmdline")?;
    let has_parameter = |name| command_line.split_whitespace().any(|parameter| parameter == name);
    ensure!(
        has_parameter(GUEST_MARKER),
        "not a bpfdiff guest: the kernel command line does not contain `{GUEST_MARKER}`"
    );

    load_modules()?;
    serve_requests(&open_port()?, has_parameter(KCOV_PARAMETER).then(Kcov::enable).transpose()?)?;
    // On success, `reboot` does not return.
    let Err(error) = reboot(RebootMode::RB_POWER_OFF);
    Err(error).context("cannot power off")
}

fn mount_filesystems() -> anyhow::Result<()> {
    for (filesystem, mount_point) in [("proc", "/proc"), ("devtmpfs", "/dev")] {
        fs::create_dir_all(mount_point).with_context(|| format!("cannot create {mount_point}"))?;
        mount(Some(filesystem), mount_point, Some(filesystem), MsFlags::empty(), None::<&str>)
            .with_context(|| format!("cannot mount {filesystem} on {mount_point}"))?;
    }
    // Only kfuncs need sysfs, and their probes report its absence.
    let _ = fs::create_dir_all("/sys");
    let _ = mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), None::<&str>);
    Ok(())
}

fn load_modules() -> anyhow::Result<()> {
    for path in list_directory(MODULE_DIRECTORY) {
        let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let is_compressed = path.extension().is_some_and(|extension| extension == "xz");
        let flags =
            if is_compressed { MODULE_INIT_COMPRESSED_FILE } else { ModuleInitFlags::empty() };
        finit_module(&file, c"", flags)
            .with_context(|| format!("cannot load {}", path.display()))?;
    }
    Ok(())
}

/// Returns the sorted paths in `directory`, or no paths if it cannot be read.
fn list_directory(directory: &str) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(directory) else {
        return Vec::new();
    };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Opens the virtio serial port. It polls, because the driver creates the device asynchronously.
fn open_port() -> anyhow::Result<File> {
    for _ in 0..MAX_PORT_POLLS {
        let devices = list_directory("/dev");
        let path = devices.iter().find(|path| path.to_string_lossy().starts_with("/dev/vport"));
        if let Some(path) = path
            && let Ok(port) = File::options().read(true).write(true).open(path)
        {
            return Ok(port);
        }
        thread::sleep(PORT_POLL_INTERVAL);
    }
    bail!("cannot open a virtio serial port; the kernel needs CONFIG_VIRTIO_CONSOLE=y")
}

/// Sends the [`Hello`], and then replies to each request until reading from `port` fails.
fn serve_requests(port: &File, mut kcov: Option<Kcov>) -> anyhow::Result<()> {
    let kernel_banner = fs::read_to_string("/proc/version").context("cannot read /proc/version")?;
    send(port, &Hello { kernel_banner })?;
    let mut reader = BufReader::new(port);
    let mut executor = Executor::default();
    while let Ok(batch) = receive::<Vec<Request>>(&mut reader) {
        let mut was_rejected = false;
        for request in batch {
            let mut reply = if was_rejected && request.skip_after_rejection {
                Reply { status: Status::Skipped, microseconds: 0, edges: Vec::new() }
            } else {
                executor.handle_request(request)
            };
            reply.edges = kcov.as_mut().map(Kcov::take_edges).unwrap_or_default();
            was_rejected = matches!(reply.status, Status::Rejected(_) | Status::Skipped);
            send(port, &reply)?;
        }
    }
    Ok(())
}
