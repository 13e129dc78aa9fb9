//! Downloads Debian's build of `librte_bpf` into the cache, and finds it there.

use crate::library::Library;
use anyhow::{Context, ensure};
use bpfdiff_setup::{Apt, ensure_cached, get_cache_path};
use bpfdiff_vm::Architecture;
use std::path::PathBuf;
use walkdir::WalkDir;

fn get_entry_name(architecture: Option<&Architecture>) -> String {
    architecture.map_or("dpdk".into(), |architecture| format!("dpdk-{}", architecture.name))
}

/// Downloads `librte_bpf` for `architecture`, or else for the host, with the dependencies that the host
/// does not have. Does nothing if it is already cached.
pub fn set_up(architecture: Option<&Architecture>) -> anyhow::Result<()> {
    ensure_cached(&get_entry_name(architecture), |entry_directory, scratch_directory| {
        let apt = match architecture {
            Some(architecture) => Apt::for_architecture(scratch_directory, architecture.name)?,
            None => Apt::for_host(scratch_directory)?,
        };
        apt.unpack_with_dependencies(&apt.find_versioned_package("librte-bpf")?, entry_directory)
    })?;
    Ok(())
}

/// Returns the cached `librte_bpf` for `architecture`, or else for the host.
pub(crate) fn open_cached_library(architecture: Option<&Architecture>) -> anyhow::Result<Library> {
    let directory = get_cache_path(&get_entry_name(architecture))?;
    let option = architecture
        .map_or_default(|architecture| format!(" --architecture {}", architecture.name));
    ensure!(
        directory.exists(),
        "DPDK is not set up; run `bpfdiff setup dpdk{option}`, or pass a build with --dpdk-lib"
    );

    let files = WalkDir::new(&directory).into_iter().flatten();
    let libraries = files.filter(|file| {
        file.file_type().is_file() && file.file_name().to_string_lossy().contains(".so")
    });
    let paths: Vec<PathBuf> = libraries.map(|file| file.into_path()).collect();
    let is_librte_bpf = |path: &&PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("librte_bpf."))
    };
    let path = paths
        .iter()
        .find(is_librte_bpf)
        .with_context(|| format!("{} contains no librte_bpf", directory.display()))?;
    let library = Library { is_release: true, ..Library::open(path)? };
    // For another architecture, the directory has a C library too, and serves as the root.
    Ok(if architecture.is_some() {
        Library { root: Some(directory), ..library }
    } else {
        Library { dependencies: paths, ..library }
    })
}
