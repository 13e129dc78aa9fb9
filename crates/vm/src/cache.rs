//! Creates the cache entries that a guest needs: `/init`, QEMU and the kernel.

use crate::{
    architecture::Architecture, debian_kernel::download_kernel, guest_name::GuestName, init,
    kernel_build::KernelBuild, options::GuestOptions,
};
use anyhow::Context;
use bpfdiff_setup::{Apt, ensure_cached};
use std::{
    env,
    path::{Path, PathBuf},
};

/// The name of the kernel image in a kernel's cache entry.
pub(crate) const KERNEL_FILE_NAME: &str = "image";

/// Builds `/init`, downloads QEMU unless it is on `PATH`, and builds or downloads the kernel, for
/// the guest in `options`. It skips whatever is already cached. `mirror` is the URL of a Debian
/// mirror, and defaults to the host's.
pub fn set_up(options: &GuestOptions, mirror: Option<&str>) -> anyhow::Result<()> {
    let architecture = options.guest.architecture;
    // The kernel comes first, because a wrong version or path is the most likely error.
    match (&options.source, &options.kernel) {
        (Some(directory), _) => KernelBuild::new(directory, options)?.build()?,
        (None, Some(_)) => {}
        (None, None) => download_kernel(&options.guest, mirror)?,
    }
    ensure_cached(
        &init::PACKAGE.get_entry_name(architecture),
        |entry_directory, scratch_directory| {
            init::build_init(architecture, entry_directory, scratch_directory)
        },
    )?;
    if find_on_path(architecture.qemu_program).is_none() {
        ensure_cached(architecture.get_qemu_entry_name(), |entry_directory, scratch_directory| {
            download_qemu(architecture, entry_directory, scratch_directory).with_context(|| {
                format!("{} is not on PATH, and cannot be downloaded", architecture.qemu_program)
            })
        })?;
    }
    Ok(())
}

/// Rebuilds the kernel of `options.source` if it has been built and its sources have changed since.
pub fn rebuild_stale_kernel(options: &GuestOptions) -> anyhow::Result<()> {
    let Some(directory) = &options.source else { return Ok(()) };
    let build = KernelBuild::new(directory, options)?;
    if build.is_stale() { build.build() } else { Ok(()) }
}

fn download_qemu(
    architecture: &Architecture,
    entry_directory: &Path,
    scratch_directory: &Path,
) -> anyhow::Result<()> {
    let apt = Apt::for_host(scratch_directory)?;
    let mut packages = architecture.qemu_packages.iter();
    let package = packages.find(|name| !apt.search_packages(&format!("^{name}$")).is_empty());
    apt.unpack_with_dependencies(package.context("APT has no package of QEMU")?, entry_directory)
}

pub(crate) fn get_kernel_entry_name(guest: &GuestName) -> String {
    format!("linux-{guest}")
}

/// Returns the first file named `program` in a directory on `PATH`.
pub(crate) fn find_on_path(program: &str) -> Option<PathBuf> {
    let search_path = env::var_os("PATH")?;
    env::split_paths(&search_path)
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
}
