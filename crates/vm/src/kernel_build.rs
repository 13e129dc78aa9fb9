//! Builds a minimal guest kernel from a source tree, in a directory of the cache.

use crate::{
    architecture::Architecture,
    cache::{KERNEL_FILE_NAME, find_on_path},
    options::GuestOptions,
};
use anyhow::{Context, ensure};
use bpfdiff_setup::{capture_stdout, get_cache_path, run_with_spinner};
use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZero,
    path::{Path, PathBuf},
    process::Command,
    thread,
};
use walkdir::WalkDir;

/// The Kconfig symbols without which a guest cannot serve requests.
const REQUIRED_OPTIONS: &str =
    "BPF_SYSCALL BPF_JIT NET BLK_DEV_INITRD BINFMT_ELF DEVTMPFS PROC_FS SYSCTL VIRTIO_CONSOLE";
/// The other symbols that every architecture enables. A tree need not have all of them.
const COMMON_OPTIONS: &str = "EXPERT PRINTK BUG KALLSYMS MULTIUSER FUTEX POSIX_TIMERS SYSFS \
    PROC_SYSCTL TTY PCI VIRTIO_MENU VIRTIO_PCI MODULES INET CC_OPTIMIZE_FOR_PERFORMANCE KCOV";

/// The objects of the verifier and of the JITs. Only they can be instrumented, so KCOV costs nothing otherwise.
const KCOV_OBJECTS: &str = "verifier states backtrack liveness const_fold fixups cfg tnum cnum \
    bpf_jit_comp bpf_jit_comp32 bpf_jit_comp64 bpf_jit_32";
/// The programs that a build runs, apart from the compiler, with their Debian packages.
const BUILD_TOOLS: [(&str, &str); 6] = [
    ("make", "make"),
    ("gcc", "gcc"),
    ("flex", "flex"),
    ("bison", "bison"),
    ("bc", "bc"),
    ("perl", "perl"),
];
/// The directories in which a change makes a build stale.
const WATCHED_DIRECTORIES: [&str; 5] =
    ["kernel/bpf", "net/bpf", "net/core", "include/linux", "arch"];
const FRAGMENT_FILE_NAME: &str = "bpfdiff.config";

/// The out-of-tree build of one source tree for one architecture.
pub(crate) struct KernelBuild {
    source_directory: PathBuf,
    build_directory: PathBuf,
    architecture: &'static Architecture,
    has_coverage: bool,
}

impl KernelBuild {
    /// Fails if `source_directory` is not a kernel tree.
    pub(crate) fn new(source_directory: &Path, options: &GuestOptions) -> anyhow::Result<Self> {
        let architecture = options.guest.architecture;
        let marker = "kernel/bpf/verifier.c";
        ensure!(
            source_directory.join(marker).exists(),
            "{} is not a kernel tree: it has no {marker}",
            source_directory.display()
        );
        let source_directory = source_directory.canonicalize()?;
        let mut hasher = DefaultHasher::new();
        source_directory.hash(&mut hasher);
        let entry_name = format!("build-{}-{:016x}", architecture.name, hasher.finish());
        Ok(Self {
            source_directory,
            build_directory: get_cache_path(&entry_name)?,
            architecture,
            has_coverage: options.kcov,
        })
    }

    /// Returns the path of the image of the last successful build.
    pub(crate) fn get_image_path(&self) -> PathBuf {
        self.build_directory.join(if self.has_coverage { "image-kcov" } else { KERNEL_FILE_NAME })
    }

    /// Returns true if there is an image, and a file of the BPF subsystem is newer than it.
    pub(crate) fn is_stale(&self) -> bool {
        let Ok(build_time) = fs::metadata(self.get_image_path()).and_then(|image| image.modified())
        else {
            return false;
        };
        let mut files = WATCHED_DIRECTORIES
            .iter()
            .flat_map(|directory| WalkDir::new(self.source_directory.join(directory)))
            .filter_map(|file| file.ok()?.metadata().ok()?.modified().ok());
        files.any(|modified_time| modified_time > build_time)
    }

    /// Configures the kernel unless it is configured, and builds whatever has changed.
    pub(crate) fn build(&self) -> anyhow::Result<()> {
        self.check_tools()?;
        self.configure()?;
        let Architecture { name, kernel_image, .. } = self.architecture;
        let job_count = thread::available_parallelism().map_or(1, NonZero::get);
        let target = kernel_image.rsplit('/').next().unwrap_or_default();
        run_with_spinner(
            &format!("building Linux for {name} in {}", self.build_directory.display()),
            self.create_make_command().arg(format!("-j{job_count}")).arg(target),
        )?;
        // A guest that boots meanwhile must not read a partial file.
        let staging_path = self.build_directory.join("image.partial");
        fs::copy(self.build_directory.join(kernel_image), &staging_path)
            .and_then(|_| fs::rename(staging_path, self.get_image_path()))
            .with_context(|| format!("cannot copy {kernel_image}"))
    }

    /// Fails with the names of all build tools that are missing.
    fn check_tools(&self) -> anyhow::Result<()> {
        let gnu_target = self.architecture.gnu_target;
        let mut missing: Vec<(String, String)> = Vec::new();
        for (program, package) in BUILD_TOOLS {
            if find_on_path(program).is_none() {
                missing.push((program.into(), package.into()));
            }
        }
        let cross_compiler = format!("{gnu_target}-gcc");
        if !self.architecture.is_native() && find_on_path(&cross_compiler).is_none() {
            missing.push((cross_compiler, format!("gcc-{}", gnu_target.replace('_', "-"))));
        }
        // x86 builds objtool.
        let mut include_libelf = Command::new("gcc");
        include_libelf.args(["-fsyntax-only", "-include", "gelf.h", "-xc", "/dev/null"]);
        if self.architecture.name == "amd64" && capture_stdout(&mut include_libelf).is_err() {
            missing.push(("libelf's headers".into(), "libelf-dev".into()));
        }
        let (names, packages): (Vec<_>, Vec<_>) = missing.into_iter().unzip();
        ensure!(
            names.is_empty(),
            "building a kernel requires {}; on Debian, run `apt-get install {}`",
            names.join(", "),
            packages.join(" ")
        );
        Ok(())
    }

    /// Writes `.config`, unless it stems from the same options. That preserves the user's changes.
    fn configure(&self) -> anyhow::Result<()> {
        let symbols =
            [REQUIRED_OPTIONS, COMMON_OPTIONS, self.architecture.kernel_options].join(" ");
        let fragment: String =
            symbols.split_whitespace().map(|symbol| format!("CONFIG_{symbol}=y\n")).collect();
        let fragment_path = self.build_directory.join(FRAGMENT_FILE_NAME);
        let config_path = self.build_directory.join(".config");
        if config_path.exists()
            && fs::read_to_string(&fragment_path).is_ok_and(|old| old == fragment)
        {
            // A newer tree can have new symbols, for which `make` would prompt.
            capture_stdout(self.create_make_command().arg("olddefconfig"))?;
        } else {
            fs::create_dir_all(&self.build_directory)
                .and_then(|()| fs::write(&fragment_path, fragment))
                .with_context(|| format!("cannot write {}", fragment_path.display()))?;
            let mut make = self.create_make_command();
            make.arg("allnoconfig").env("KCONFIG_ALLCONFIG", fragment_path);
            run_with_spinner("configuring Linux", &mut make)?;
        }
        let config = fs::read_to_string(&config_path)
            .with_context(|| format!("cannot read {}", config_path.display()))?;
        for symbol in REQUIRED_OPTIONS.split_whitespace() {
            let is_set = |symbol| config.contains(&format!("\nCONFIG_{symbol}=y\n"));
            ensure!(is_set(symbol), "{} lacks CONFIG_{symbol}=y", config_path.display());
        }
        Ok(())
    }

    fn create_make_command(&self) -> Command {
        let mut make = Command::new("make");
        make.current_dir(&self.source_directory)
            .env("KBUILD_OUTPUT", &self.build_directory)
            .arg(format!("ARCH={}", self.architecture.kernel_architecture));
        if !self.architecture.is_native() {
            make.arg(format!("CROSS_COMPILE={}-", self.architecture.gnu_target));
        }
        if self.has_coverage {
            make.args(
                KCOV_OBJECTS.split_whitespace().map(|name| format!("KCOV_INSTRUMENT_{name}.o=y")),
            );
        }
        make
    }
}
