//! Locates the files that a guest boots from, and builds its initramfs.

use crate::{
    cache::{KERNEL_FILE_NAME, find_on_path, get_kernel_entry_name},
    guest_name::GuestName,
    init,
    kernel_build::KernelBuild,
    options::GuestOptions,
};
use anyhow::{Context, bail};
use bpfdiff_guest::MODULE_DIRECTORY;
use bpfdiff_setup::get_cache_path;
use cpio::{NewcBuilder, write_cpio};
use std::{
    fs::{self, File},
    io::Cursor,
    path::{Path, PathBuf},
};

const DIRECTORY_MODE: u32 = 0o040_755;
const EXECUTABLE_MODE: u32 = 0o100_755;

/// The files that QEMU is started with.
pub(crate) struct BootFiles {
    pub(crate) kernel_path: PathBuf,
    /// An unlinked temporary file, so that nothing remains on disk if the process is killed.
    pub(crate) initramfs: File,
    pub(crate) qemu_path: PathBuf,
    /// The directory into which QEMU's packages are unpacked, or `None` for the host's QEMU.
    pub(crate) qemu_root: Option<PathBuf>,
}

impl BootFiles {
    /// Finds the files for `options`, and builds the initramfs. Fails if `set_up` has not run.
    pub(crate) fn new(options: &GuestOptions) -> anyhow::Result<Self> {
        let guest = &options.guest;
        let architecture = guest.architecture;
        let init_path = find_cache_entry(options, &init::PACKAGE.get_entry_name(architecture))?
            .join(init::PACKAGE.executable);
        let (qemu_path, qemu_root) = match find_on_path(architecture.qemu_program) {
            Some(path) => (path, None),
            None => {
                let root = find_cache_entry(options, architecture.get_qemu_entry_name())?;
                (root.join("usr/bin").join(architecture.qemu_program), Some(root))
            }
        };
        let (kernel_path, module_directory) = match (&options.source, &options.kernel) {
            (Some(directory), _) => {
                let image_path = KernelBuild::new(directory, options)?.get_image_path();
                (require_set_up(options, image_path)?, None)
            }
            (None, Some(path)) => (path.clone(), None),
            (None, None) => {
                let directory = find_cache_entry(options, &get_kernel_entry_name(guest))?;
                (directory.join(KERNEL_FILE_NAME), Some(directory.join(MODULE_DIRECTORY)))
            }
        };
        File::open(&kernel_path)
            .with_context(|| format!("cannot read {}", kernel_path.display()))?;
        let initramfs = build_initramfs(&init_path, module_directory.as_deref())
            .context("cannot build the initramfs")?;
        Ok(Self { kernel_path, initramfs, qemu_path, qemu_root })
    }
}

fn find_cache_entry(options: &GuestOptions, entry_name: &str) -> anyhow::Result<PathBuf> {
    require_set_up(options, get_cache_path(entry_name)?)
}

/// Returns `path` if it exists. Otherwise the error gives the command that sets up the guest.
fn require_set_up(options: &GuestOptions, path: PathBuf) -> anyhow::Result<PathBuf> {
    if path.exists() {
        return Ok(path);
    }
    let guest = &options.guest;
    let mut command = String::from("bpfdiff setup linux");
    if *guest != GuestName::default() {
        command += &format!(" --guest {guest}");
    }
    if let Some(directory) = &options.source {
        command += &format!(" --source {}", directory.display());
    }
    if options.kcov {
        command += " --kcov";
    }
    bail!("the {guest} guest is not set up; run `{command}`")
}

/// Writes a cpio archive of the program at `init_path` and of the files in `module_directory`.
fn build_initramfs(init_path: &Path, module_directory: Option<&Path>) -> anyhow::Result<File> {
    let read_file =
        |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let mut members = Vec::new();
    let mut add_member = |name: &str, mode, contents: Vec<u8>| {
        members.push((NewcBuilder::new(name).mode(mode), Cursor::new(contents)));
    };
    add_member("init", EXECUTABLE_MODE, read_file(init_path)?);
    add_member(MODULE_DIRECTORY, DIRECTORY_MODE, Vec::new());
    if let Some(directory) = module_directory {
        let modules = fs::read_dir(directory)
            .with_context(|| format!("cannot read {}", directory.display()))?;
        for module in modules {
            let module = module?;
            let name = format!("{MODULE_DIRECTORY}/{}", module.file_name().display());
            add_member(&name, EXECUTABLE_MODE, read_file(&module.path())?);
        }
    }
    Ok(write_cpio(members.into_iter(), tempfile::tempfile()?)?)
}
