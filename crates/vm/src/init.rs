//! Builds a guest's statically linked `/init`.

use crate::{architecture::Architecture, cross_build::Package};
use anyhow::Context;
use bpfdiff_setup::capture_stdout;
use std::{path::Path, process::Command};

pub(crate) const PACKAGE: Package =
    Package { executable: "init", feature: "init", sources: &bpfdiff_guest::SOURCES };

/// Builds `/init` for `architecture` in `target_directory`, and moves it to `entry_directory`.
pub(crate) fn build_init(
    architecture: &Architecture,
    entry_directory: &Path,
    target_directory: &Path,
) -> anyhow::Result<()> {
    let mut rustc_flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
    if !architecture.is_native() {
        rustc_flags.push(format!("-Clinker={}", find_cross_linker(architecture)?));
    }
    PACKAGE.build(architecture, &rustc_flags, entry_directory, target_directory)
}

/// Returns the name of the cross compiler for `architecture`, after checking that it runs.
fn find_cross_linker(architecture: &Architecture) -> anyhow::Result<String> {
    let linker = format!("{}-gcc", architecture.gnu_target);
    capture_stdout(Command::new(&linker).arg("--version")).with_context(|| {
        format!(
            "cross-compiling /init requires {linker}; \
             run `apt-get install gcc-{} libc6-dev-{}-cross`",
            architecture.gnu_target.replace('_', "-"),
            architecture.name
        )
    })?;
    Ok(linker)
}
