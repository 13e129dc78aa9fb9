//! Runs the server for a shared library of another architecture under qemu-user.

use crate::{architecture::Architecture, cache::find_on_path, cross_build::Package};
use anyhow::{Context, ensure};
use bpfdiff_setup::{Apt, ensure_cached, get_cache_path};
use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

const HOST_PACKAGE: Package = Package {
    executable: "bpfdiff-library-host",
    feature: "library",
    sources: bpfdiff_host::SOURCES,
};
/// The name of both Debian's package and its cache entry.
const QEMU_PACKAGE: &str = "qemu-user";
/// The packages that link the server, and that a library in C or C++ needs.
const ROOT_PACKAGES: [&str; 2] = ["libc6-dev", "libstdc++6"];

/// The files that emulate a library's process.
pub struct UserEmulator {
    qemu_path: PathBuf,
    /// The directory of QEMU's own libraries, unless it is the host's QEMU.
    qemu_root: Option<PathBuf>,
    root: PathBuf,
    host_path: PathBuf,
    architecture: &'static Architecture,
}

impl UserEmulator {
    /// Downloads QEMU unless it is on `PATH` and the C library of `architecture`, and builds the server.
    /// It skips whatever is already cached.
    pub fn set_up(architecture: &Architecture) -> anyhow::Result<()> {
        if find_on_path(&get_program_name(architecture)).is_none() {
            ensure_cached(QEMU_PACKAGE, |entry_directory, scratch_directory| {
                Apt::for_host(scratch_directory)?
                    .unpack_with_dependencies(QEMU_PACKAGE, entry_directory)
            })?;
        }
        let root =
            ensure_cached(&get_root_name(architecture), |entry_directory, scratch_directory| {
                let apt = Apt::for_architecture(scratch_directory, architecture.name)?;
                ROOT_PACKAGES
                    .iter()
                    .try_for_each(|package| apt.unpack_with_dependencies(package, entry_directory))
            })?;
        ensure_cached(
            &HOST_PACKAGE.get_entry_name(architecture),
            |entry_directory, scratch_directory| {
                HOST_PACKAGE.build(
                    architecture,
                    &list_link_flags(architecture, &root, scratch_directory)?,
                    entry_directory,
                    scratch_directory,
                )
            },
        )?;
        Ok(())
    }

    /// Finds the files for `architecture`. `root` replaces the root with only the C library.
    pub fn find(
        architecture: &'static Architecture,
        root: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let program_name = get_program_name(architecture);
        let qemu_root = get_cache_path(QEMU_PACKAGE)?;
        let installed_path = find_on_path(&program_name);
        let emulator = Self {
            qemu_root: installed_path.is_none().then(|| qemu_root.clone()),
            qemu_path: installed_path.unwrap_or(qemu_root.join("usr/bin").join(program_name)),
            root: root.unwrap_or(get_cache_path(&get_root_name(architecture))?),
            host_path: get_cache_path(&HOST_PACKAGE.get_entry_name(architecture))?
                .join(HOST_PACKAGE.executable),
            architecture,
        };
        let name = architecture.name;
        ensure!(
            emulator.qemu_path.exists() && emulator.host_path.exists(),
            "the library is for {name}; run `bpfdiff setup library --architecture {name}`"
        );
        Ok(emulator)
    }

    /// Returns the command of the server, without its arguments.
    pub fn create_command(&self) -> Command {
        let mut command = Command::new(&self.qemu_path);
        if let Some(root) = &self.qemu_root {
            let directory = format!("lib/{}-linux-gnu", env::consts::ARCH);
            command.env(
                "LD_LIBRARY_PATH",
                env::join_paths([root.join(&directory), root.join("usr").join(&directory)])
                    .unwrap_or_default(),
            );
        }
        command.args(self.architecture.cpus.last().into_iter().flat_map(|cpu| ["-cpu", cpu]));
        command.arg("-L").arg(&self.root).arg(&self.host_path);
        command
    }
}

fn get_program_name(architecture: &Architecture) -> String {
    match architecture.name {
        "ppc64el" => "qemu-ppc64le".into(),
        _ => architecture.qemu_program.replace("-system", ""),
    }
}

fn get_root_name(architecture: &Architecture) -> String {
    format!("root-{}", architecture.name)
}

/// Returns the flags with which Rust's own linker links against `root`, so that no cross compiler is needed.
fn list_link_flags(
    architecture: &Architecture,
    root: &Path,
    scratch_directory: &Path,
) -> anyhow::Result<Vec<String>> {
    let [early, usual] =
        ["lib", "usr/lib"].map(|prefix| Path::new(prefix).join(architecture.gnu_target));
    let find_file = |prefix: &str| {
        let files = [&early, &usual]
            .into_iter()
            .flat_map(|directory| fs::read_dir(root.join(directory)))
            .flatten()
            .flatten();
        let mut paths = files
            .filter(|file| file.file_name().to_string_lossy().starts_with(prefix))
            .map(|file| file.path());
        paths.next().with_context(|| format!("{} contains no {prefix}*", root.display()))
    };
    // Only a compiler's package has this link.
    symlink(find_file("libgcc_s.so.")?, scratch_directory.join("libgcc_s.so"))?;
    let loader = Path::new("/").join(find_file("ld")?.strip_prefix(root)?);
    let mut arguments = vec![
        format!("--sysroot={}", root.display()),
        format!("--dynamic-linker={}", loader.display()),
    ];
    arguments.extend(
        [scratch_directory, &root.join(&usual)]
            .map(|directory| format!("-L{}", directory.display())),
    );
    for name in ["Scrt1.o", "crti.o", "crtn.o"] {
        arguments.push(find_file(name)?.display().to_string());
    }
    let mut flags = vec!["-Clinker=rust-lld".to_owned(), "-Clinker-flavor=ld.lld".into()];
    flags.extend(arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
    Ok(flags)
}
