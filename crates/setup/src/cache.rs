//! Locates and creates cache entries. Each entry is a directory in the cache directory.

use anyhow::Context;
use std::{
    env, fs,
    path::{self, Path, PathBuf},
};
use tempfile::TempDir;

/// Returns the absolute path of the cache entry `name`, which need not exist.
///
/// The cache directory is `BPFDIFF_CACHE`, or else `bpfdiff` in the user's cache directory.
pub fn get_cache_path(name: &str) -> anyhow::Result<PathBuf> {
    Ok(get_cache_directory()?.join(name))
}

/// Creates the cache entry `name` unless it exists, and returns its path.
///
/// `populate` receives the entry's empty directory and a scratch directory. The entry is renamed to
/// its final path only after `populate` succeeds, so an interrupted setup can be run again.
pub fn ensure_cached(
    name: &str,
    populate: impl FnOnce(&Path, &Path) -> anyhow::Result<()>,
) -> anyhow::Result<PathBuf> {
    let entry_path = get_cache_path(name)?;
    if entry_path.exists() {
        return Ok(entry_path);
    }
    let scratch_directory = create_scratch_directory()?;
    let staging_path = scratch_directory.path().join("entry");
    fs::create_dir(&staging_path)
        .with_context(|| format!("cannot create {}", staging_path.display()))?;
    populate(&staging_path, scratch_directory.path())?;
    // The rename also fails if a concurrent setup has created the entry, which is not an error.
    if let Err(error) = fs::rename(&staging_path, &entry_path)
        && !entry_path.exists()
    {
        return Err(error).with_context(|| format!("cannot create {}", entry_path.display()));
    }
    Ok(entry_path)
}

/// Creates a directory in the cache directory, which is removed on drop.
pub fn create_scratch_directory() -> anyhow::Result<TempDir> {
    let cache_directory = get_cache_directory()?;
    fs::create_dir_all(&cache_directory)
        .and_then(|()| tempfile::Builder::new().prefix("partial-").tempdir_in(&cache_directory))
        .with_context(|| format!("cannot write to {}", cache_directory.display()))
}

fn get_cache_directory() -> anyhow::Result<PathBuf> {
    let directory = match env::var_os("BPFDIFF_CACHE") {
        Some(directory) if !directory.is_empty() => PathBuf::from(directory),
        _ => dirs::cache_dir()
            .context("cannot determine the home directory; set BPFDIFF_CACHE")?
            .join("bpfdiff"),
    };
    path::absolute(&directory).with_context(|| format!("cannot resolve {}", directory.display()))
}
