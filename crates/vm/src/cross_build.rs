//! Builds a program for some architecture from sources that are embedded in bpfdiff.

use crate::architecture::Architecture;
use anyhow::{Context, ensure};
use bpfdiff_setup::{capture_stdout, run_with_spinner};
use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
    process::Command,
};

/// Appended to the manifest, to make the package a workspace with its own release profile.
const MANIFEST_SUFFIX: &str =
    "\n[workspace]\n\n[profile.release]\npanic = \"abort\"\nstrip = true\n";

/// A Cargo package with one executable.
pub(crate) struct Package {
    /// The name of the executable, both in Cargo's output and in the cache entry.
    pub(crate) executable: &'static str,
    /// The Cargo feature that the executable requires.
    pub(crate) feature: &'static str,
    pub(crate) sources: &'static [(&'static str, &'static str)],
}

impl Package {
    /// Returns the name of the cache entry for `architecture`. It contains a hash of the sources, so
    /// bpfdiff never uses a program with a different protocol version.
    pub(crate) fn get_entry_name(&self, architecture: &Architecture) -> String {
        let mut hasher = DefaultHasher::new();
        self.sources.hash(&mut hasher);
        format!("{}-{}-{:016x}", self.executable, architecture.name, hasher.finish())
    }

    /// Builds the executable with `rustc_flags` in `target_directory`, and moves it to `entry_directory`.
    pub(crate) fn build(
        &self,
        architecture: &Architecture,
        rustc_flags: &[String],
        entry_directory: &Path,
        target_directory: &Path,
    ) -> anyhow::Result<()> {
        // The cache may be inside a checkout, whose Cargo configuration must not affect this build.
        let package_directory =
            tempfile::tempdir().context("cannot create a temporary directory")?;
        let package_path = package_directory.path();
        self.write_sources(package_path)?;

        let target = architecture.rust_target;
        let mut cargo = Command::new("cargo");
        cargo
            .args([
                "build",
                "--quiet",
                "--release",
                "--features",
                self.feature,
                "--target",
                target,
                "--target-dir",
            ])
            .arg(target_directory)
            .current_dir(package_path);
        cargo.env("CARGO_ENCODED_RUSTFLAGS", rustc_flags.join("\x1f"));

        let library_directory = query_rustc(package_path, &["target-libdir", "--target", target])?;
        if !Path::new(&library_directory).exists() {
            // Without a prebuilt standard library, build it from the `rust-src` component.
            let sysroot = query_rustc(package_path, &["sysroot"])?;
            ensure!(
                Path::new(&sysroot).join("lib/rustlib/src").exists(),
                "the Rust target {target} is not installed; run `rustup target add {target}`"
            );
            cargo.arg("-Zbuild-std=std,panic_abort").env("RUSTC_BOOTSTRAP", "1");
        }
        run_with_spinner(
            &format!("building {} for {}", self.executable, architecture.name),
            &mut cargo,
        )?;

        let executable = target_directory.join(target).join("release").join(self.executable);
        fs::rename(&executable, entry_directory.join(self.executable))
            .with_context(|| format!("cannot move {}", executable.display()))
    }

    fn write_sources(&self, package_directory: &Path) -> anyhow::Result<()> {
        for &(relative_path, contents) in self.sources {
            let path = package_directory.join(relative_path);
            let suffix = if relative_path == "Cargo.toml" { MANIFEST_SUFFIX } else { "" };
            fs::create_dir_all(path.parent().expect("`path` is inside `package_directory`"))
                .and_then(|()| fs::write(&path, [contents, suffix].concat()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}

/// Returns the output of `rustc --print` with `arguments`. rustup selects the toolchain by
/// `directory`.
fn query_rustc(directory: &Path, arguments: &[&str]) -> anyhow::Result<String> {
    let stdout =
        capture_stdout(Command::new("rustc").arg("--print").args(arguments).current_dir(directory))
            .context("this setup requires a Rust toolchain")?;
    Ok(stdout.trim().to_owned())
}
