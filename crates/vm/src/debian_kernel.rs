//! Finds Debian's kernels in the package index, and unpacks them into the cache.

use crate::{
    cache::{KERNEL_FILE_NAME, get_kernel_entry_name},
    guest_name::{GuestName, KernelVersion},
};
use anyhow::{Context, bail, ensure};
use bpfdiff_guest::MODULE_DIRECTORY;
use bpfdiff_setup::{Apt, Package, create_scratch_directory, ensure_cached, get_cache_path};
use std::{cmp::Reverse, fs, os::unix::fs::symlink, path::Path};
use walkdir::WalkDir;

/// The modules that a virtio serial port needs, in load order. A kernel may have any built in.
const MODULES: [&str; 6] = [
    "virtio_ring.ko",
    "virtio.ko",
    "virtio_pci_modern_dev.ko",
    "virtio_pci_legacy_dev.ko",
    "virtio_pci.ko",
    "virtio_console.ko",
];
/// From 6.19, an image package is empty and depends on the packages with these prefixes.
const CONTENT_PREFIXES: [&str; 2] = ["linux-binary-", "linux-modules-"];

/// Caches the newest kernel that `guest` selects and that can be downloaded. Each exact version has
/// one entry, to which the entries of its series and of `latest` are symbolic links.
pub(crate) fn download_kernel(guest: &GuestName, mirror: Option<&str>) -> anyhow::Result<()> {
    let link_path = get_cache_path(&get_kernel_entry_name(guest))?;
    if link_path.exists() && !guest.version.is_latest() {
        return Ok(());
    }
    let architecture = guest.architecture;
    let scratch_directory = create_scratch_directory()?;
    let apt = Apt::for_archive(scratch_directory.path(), architecture.name, mirror)?;
    let flavour = architecture.kernel_flavour;
    let kernels =
        sort_kernels(apt.search_packages(&format!("^linux-image-[0-9].*-{flavour}$")), flavour);

    let mut last_error = None;
    for (version, package) in kernels.iter().filter(|(version, _)| guest.version.includes(version))
    {
        let entry_name =
            get_kernel_entry_name(&GuestName { version: version.clone(), architecture });
        let result = ensure_cached(&entry_name, |entry_directory, scratch_directory| {
            unpack_kernel(&apt, package, entry_directory, scratch_directory)
        });
        match result {
            Ok(entry_path) if entry_path == link_path => return Ok(()),
            Ok(_) => {
                let new_link_path = scratch_directory.path().join("link");
                return symlink(entry_name, &new_link_path)
                    .and_then(|()| fs::rename(new_link_path, &link_path))
                    .with_context(|| format!("cannot create {}", link_path.display()));
            }
            // The index can list a package that the mirror no longer has.
            Err(error) => {
                eprintln!("cannot download Linux {version}");
                last_error = Some(error);
            }
        }
    }
    if let Some(error) = last_error {
        return Err(error);
    }
    if kernels.is_empty() {
        let reason = apt.update_error().unwrap_or("the lists are empty");
        bail!("the mirror has no kernel for {}: {reason}", architecture.name);
    }
    let mut versions: Vec<_> = kernels.iter().map(|(version, _)| version.to_string()).collect();
    versions.dedup();
    let warning =
        apt.update_error().map_or_default(|error| format!("\nSome lists are missing: {error}"));
    bail!(
        "Debian has no kernel {guest}; for {} it has {}{warning}",
        architecture.name,
        versions.join(", ")
    )
}

/// Returns those of `packages` that contain a kernel of `flavour`, with their upstream versions,
/// newest first.
fn sort_kernels(packages: Vec<Package>, flavour: &str) -> Vec<(KernelVersion, Package)> {
    let mut kernels = Vec::new();
    for package in packages {
        let abi = package.name.trim_prefix("linux-image-").trim_suffix(flavour).trim_suffix('-');
        // This excludes meta-packages, and flavours such as `rt-armmp`.
        let is_kernel =
            abi.matches('.').count() >= 2 && abi.ends_with(|last: char| last.is_ascii_digit());
        let version = package.version.split('-').next().and_then(KernelVersion::parse);
        if is_kernel && let Some(version) = version {
            kernels.push((version, package));
        }
    }
    kernels.sort_by_key(|(version, package)| Reverse((version.clone(), package.version.clone())));
    kernels
}

/// Downloads `package`, and moves its image and `MODULES` to `entry_directory`.
fn unpack_kernel(
    apt: &Apt,
    package: &Package,
    entry_directory: &Path,
    scratch_directory: &Path,
) -> anyhow::Result<()> {
    let root = scratch_directory.join("root");
    let has_contents =
        |name: &&String| CONTENT_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    for name in package.dependencies.iter().filter(has_contents).chain([&package.name]) {
        apt.unpack(&format!("{name}={}", package.version), &root)?;
    }

    let image_path = entry_directory.join(KERNEL_FILE_NAME);
    let module_directory = entry_directory.join(MODULE_DIRECTORY);
    fs::create_dir(&module_directory)
        .with_context(|| format!("cannot create {}", module_directory.display()))?;
    for file in WalkDir::new(&root) {
        let file = file?;
        let name = file.file_name().to_string_lossy();
        let module_index = MODULES.iter().position(|module| *module == name.trim_suffix(".xz"));
        let destination = if let Some(index) = module_index {
            // `/init` loads the modules in the order of their file names.
            module_directory.join(format!("{index}-{name}"))
        } else if name.starts_with("vmlinu") && file.file_type().is_file() {
            image_path.clone()
        } else {
            continue;
        };
        fs::rename(file.path(), destination)
            .with_context(|| format!("cannot move {}", file.path().display()))?;
    }
    ensure!(image_path.exists(), "the package `{}` contains no kernel image", package.name);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_ordered_by_upstream_version_without_other_packages() {
        let packages = [
            ("linux-image-6.1.0-50-armmp", "6.1.176-1"),
            ("linux-image-6.12.95+deb12-armmp", "6.12.95-1~bpo12+1"),
            ("linux-image-6.12.117+deb13-armmp", "6.12.117-1"),
            ("linux-image-6.12.117+deb13-rt-armmp", "6.12.117-1"),
            ("linux-image-6.12-armmp", "6.12.120-1"),
            ("linux-image-7.2.13+deb14-armmp", "7.2.13-1"),
        ]
        .map(|(name, version)| Package {
            name: name.into(),
            version: version.into(),
            ..Package::default()
        });
        let kernels = sort_kernels(packages.into(), "armmp");
        let versions: Vec<_> = kernels.iter().map(|(version, _)| version.to_string()).collect();
        assert_eq!(versions, ["7.2.13", "6.12.117", "6.12.95", "6.1.176"]);
        let series = KernelVersion::parse("6.1").unwrap();
        assert_eq!(kernels.iter().filter(|(version, _)| series.includes(version)).count(), 1);
    }
}
