//! Runs APT with a private state directory, so that it needs no root and does not modify the host.

use crate::{
    command::{capture_stdout, run_with_download_bar},
    sources::{format_archive_sources, format_option, get_host_source_options, select_sources},
};
use anyhow::Context;
use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// Disables the host's update hooks, which would clean or rebuild the host's caches.
const DISABLE_HOOKS_CONFIG: &str = "\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
";

/// A package in the lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Package {
    /// The package name.
    pub name: String,
    /// The Debian version, such as `6.12.43-1~bpo12+1`.
    pub version: String,
    /// The names of the packages that it depends on, without alternatives.
    pub dependencies: Vec<String>,
}

/// An APT configuration with private package lists and a private archive directory.
pub struct Apt {
    state_directory: PathBuf,
    /// The `-o` arguments of every APT command.
    options: Vec<OsString>,
    /// The error of the list update, if some of the suites of [`Apt::for_archive`] failed.
    update_error: Option<String>,
}

impl Apt {
    /// Downloads the lists of the packages that can run on the host into `scratch_directory`.
    pub fn for_host(scratch_directory: &Path) -> anyhow::Result<Self> {
        let apt = Self::create(scratch_directory, get_host_source_options()?)?;
        apt.update_lists()?;
        Ok(apt)
    }

    /// Like [`Apt::for_host`], but for an empty system of `architecture`.
    pub fn for_architecture(scratch_directory: &Path, architecture: &str) -> anyhow::Result<Self> {
        let mut options = get_host_source_options()?;
        options.extend(select_empty_system(architecture));
        let mut apt = Self::create(scratch_directory, options)?;
        // A vendor's repository need not have the architecture.
        apt.update_error = apt.update_lists().err().map(|error| format!("{error:#}"));
        Ok(apt)
    }

    /// Downloads the lists of all Debian suites for `architecture` into `scratch_directory`. The
    /// default of `mirror` is the one in the host's sources.
    pub fn for_archive(
        scratch_directory: &Path,
        architecture: &str,
        mirror: Option<&str>,
    ) -> anyhow::Result<Self> {
        let sources_path = scratch_directory.join("sources.list");
        fs::write(&sources_path, format_archive_sources(mirror)?)
            .with_context(|| format!("cannot write {}", sources_path.display()))?;
        let mut options = select_sources(&sources_path);
        options.extend(select_empty_system(architecture));
        let mut apt = Self::create(scratch_directory, options)?;
        // A mirror need not have every suite. APT discards a suite whose signature is invalid.
        apt.update_error = apt.update_lists().err().map(|error| format!("{error:#}"));
        Ok(apt)
    }

    fn create(scratch_directory: &Path, mut options: Vec<OsString>) -> anyhow::Result<Self> {
        let state_directory = scratch_directory.join("apt");
        for subdirectory in ["lists/partial", "archives/partial"] {
            let path = state_directory.join(subdirectory);
            fs::create_dir_all(&path)
                .with_context(|| format!("cannot create {}", path.display()))?;
        }
        options.extend([
            format_option("Debug::NoLocking", "1"),
            format_option("Dir::State::Lists", state_directory.join("lists")),
            format_option("Dir::Cache", &state_directory),
            format_option("Dir::Cache::pkgcache", "pkgcache.bin"),
        ]);
        Ok(Self { state_directory, options, update_error: None })
    }

    /// Returns the error of the list update, if some suites are missing from the lists.
    pub fn update_error(&self) -> Option<&str> {
        self.update_error.as_deref()
    }

    /// Returns every version of each package whose name matches the regular expression `pattern`.
    pub fn search_packages(&self, pattern: &str) -> Vec<Package> {
        // `apt-cache` fails if nothing matches.
        let records = capture_stdout(self.build_command("apt-cache").args(["show", pattern]));
        records.unwrap_or_default().split_terminator("\n\n").map(parse_record).collect()
    }

    /// Returns the name of the package that consists of `prefix` and the lowest ABI version, such
    /// as `librte-bpf23` for `librte-bpf`.
    pub fn find_versioned_package(&self, prefix: &str) -> anyhow::Result<String> {
        let names = capture_stdout(self.build_command("apt-cache").args(["pkgnames", prefix]))?;
        let version = names
            .lines()
            .filter_map(|name| name.strip_prefix(prefix)?.parse::<u32>().ok())
            .min()
            .with_context(|| format_missing_package(prefix))?;
        Ok(format!("{prefix}{version}"))
    }

    /// Downloads `package`, which may end in `=VERSION`, and extracts it into `destination`.
    pub fn unpack(&self, package: &str, destination: &Path) -> anyhow::Result<()> {
        self.download_package(package, &["download"])?;
        self.extract_archives(destination)
    }

    /// Downloads `package` and those of its dependencies that are not installed on the host, and
    /// extracts them into `destination`.
    pub fn unpack_with_dependencies(
        &self,
        package: &str,
        destination: &Path,
    ) -> anyhow::Result<()> {
        let arguments =
            ["install", "--download-only", "--reinstall", "--no-install-recommends", "--yes"];
        self.download_package(package, &arguments)?;
        self.extract_archives(destination)
    }

    fn update_lists(&self) -> anyhow::Result<()> {
        let config_path = self.state_directory.join("no-hooks.conf");
        fs::write(&config_path, DISABLE_HOOKS_CONFIG)
            .with_context(|| format!("cannot write {}", config_path.display()))?;
        run_with_download_bar(
            "reading Debian's package lists",
            self.build_command("apt-get").arg("-c").arg(config_path).arg("update"),
        )
    }

    /// Runs `apt-get` with `arguments` and `package`, which must download into the archive
    /// directory.
    fn download_package(&self, package: &str, arguments: &[&str]) -> anyhow::Result<()> {
        run_with_download_bar(
            &format!("fetching {package}"),
            self.build_command("apt-get").args(arguments).arg(package),
        )
    }

    /// Extracts each downloaded `.deb` file into `destination`, and then deletes the file.
    fn extract_archives(&self, destination: &Path) -> anyhow::Result<()> {
        for entry in fs::read_dir(self.get_archive_directory())? {
            let archive = entry?.path();
            if archive.extension().is_some_and(|extension| extension == "deb") {
                capture_stdout(
                    Command::new("dpkg-deb").arg("--extract").args([&archive, destination]),
                )?;
                fs::remove_file(&archive)
                    .with_context(|| format!("cannot remove {}", archive.display()))?;
            }
        }
        Ok(())
    }

    fn build_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // `apt-get download` writes to the current directory.
        command.args(&self.options).env("LC_ALL", "C").current_dir(self.get_archive_directory());
        command
    }

    fn get_archive_directory(&self) -> PathBuf {
        self.state_directory.join("archives")
    }
}

/// Returns the arguments that make APT resolve packages for `architecture`, with nothing installed.
fn select_empty_system(architecture: &str) -> [OsString; 4] {
    [
        format_option("Dir::State::status", "/dev/null"),
        format_option("APT::Architecture", architecture),
        format_option("APT::Architectures", architecture),
        format_option("Acquire::Languages", "none"),
    ]
}

/// Parses one record of `apt-cache show`.
fn parse_record(record: &str) -> Package {
    let get_field = |name| record.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("");
    let dependencies =
        get_field("Depends: ").split(',').filter_map(|entry| entry.split_whitespace().next());
    Package {
        name: get_field("Package: ").into(),
        version: get_field("Version: ").into(),
        dependencies: dependencies.map(String::from).collect(),
    }
}

fn format_missing_package(package: &str) -> String {
    format!(
        "APT cannot find the package `{package}`; \
         set BPFDIFF_APT_SOURCES to a file with Debian's sources"
    )
}
