//! The options that select and configure runtimes.

use crate::library::LibraryFile;
use bpfdiff_vm::{Architecture, GuestOptions};
use serde::{Deserialize, Serialize};
use std::{fmt, num::NonZero, path::PathBuf, str::FromStr, time::Duration};

const DEFAULT_PLUGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// The runtimes to start, and the locations of those that are not linked into this build.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(next_help_heading = "Runtimes"))]
pub struct Selection {
    /// Comma-separated engines and families to compare with the model [default: all plugins, servers and libraries, or rbpf,sbpf,parrot,prevail if there are none]
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "LIST", env = "BPFDIFF_RUNTIMES", global = true)
    )]
    pub runtimes: Option<String>,
    /// A program that implements bpf_conformance's plugin protocol. COMMAND runs without a shell
    #[cfg_attr(
        feature = "clap",
        arg(long = "plugin", value_name = "NAME=COMMAND", env = "BPFDIFF_PLUGIN", global = true)
    )]
    pub plugins: Vec<NamedValue>,
    /// A program that runs many programs through the persistent protocol. COMMAND runs without a shell
    #[cfg_attr(
        feature = "clap",
        arg(long = "server", value_name = "NAME=COMMAND", env = "BPFDIFF_SERVER", global = true)
    )]
    pub servers: Vec<NamedValue>,
    /// Wall-clock timeout for one run of a plugin or a server [default: 10]
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "SECONDS", env = "BPFDIFF_PLUGIN_TIMEOUT", global = true)
    )]
    pub plugin_timeout: Option<NonZero<u32>>,
    /// A shared library that exports `bpfdiff_run`, or a build of uBPF or DPDK, for any architecture
    #[cfg_attr(
        feature = "clap",
        arg(long = "library", value_name = "NAME=PATH", env = "BPFDIFF_LIBRARY", global = true)
    )]
    pub libraries: Vec<NamedValue>,
    /// A TOML file with the required features, the limits and the options of the runtime NAME
    #[cfg_attr(
        feature = "clap",
        arg(long = "profile", value_name = "NAME=FILE", env = "BPFDIFF_PROFILE", global = true)
    )]
    pub profiles: Vec<NamedValue>,
    /// The architecture of Debian's DPDK, such as arm64, which then runs under qemu-user [default: the host's]
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "NAME", env = "BPFDIFF_ARCHITECTURE", global = true)
    )]
    pub architecture: Option<String>,
    /// The shared library for the `ubpf` family
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "PATH", env = "BPFDIFF_UBPF_LIB", global = true)
    )]
    pub ubpf_lib: Option<PathBuf>,
    /// A build of librte_bpf to use for the `dpdk` family instead of Debian's
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "PATH", env = "BPFDIFF_DPDK_LIB", global = true)
    )]
    pub dpdk_lib: Option<PathBuf>,
    /// The guest for the `linux` family.
    #[cfg_attr(feature = "clap", command(flatten))]
    pub guest: GuestOptions,
}

impl Selection {
    /// Reads the options from the `BPFDIFF_*` environment variables. If a value is invalid, it
    /// prints a usage error and exits with status 2.
    #[cfg(feature = "clap")]
    pub fn from_env() -> Self {
        use clap::{Args, Command, FromArgMatches};
        let matches = Self::augment_args(Command::new("bpfdiff")).get_matches_from(["bpfdiff"]);
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    /// Iterates over the libraries, the plugins and the servers.
    pub(crate) fn iter_user_runtimes(&self) -> impl Iterator<Item = &NamedValue> + Clone {
        self.libraries.iter().chain(&self.plugins).chain(&self.servers)
    }

    /// Returns the value of `--architecture`, unless that is the host's.
    pub fn find_foreign_architecture(&self) -> anyhow::Result<Option<&'static Architecture>> {
        let architecture = self
            .architecture
            .as_deref()
            .map(Architecture::find)
            .transpose()
            .map_err(anyhow::Error::msg)?;
        Ok(architecture.filter(|architecture| !architecture.is_native()))
    }

    /// Returns the architectures other than the host's that `--architecture` and the libraries have.
    pub fn list_foreign_architectures(&self) -> anyhow::Result<Vec<&'static Architecture>> {
        let mut architectures = Vec::from_iter(self.find_foreign_architecture()?);
        let paths = self.libraries.iter().map(|library| PathBuf::from(&library.value));
        for path in paths.chain(self.ubpf_lib.clone()).chain(self.dpdk_lib.clone()) {
            architectures.extend(LibraryFile::read(&path)?.architecture);
        }
        Ok(architectures)
    }

    /// Returns the wall-clock timeout of one run of a plugin.
    pub fn get_plugin_timeout(&self) -> Duration {
        self.plugin_timeout
            .map_or(DEFAULT_PLUGIN_TIMEOUT, |seconds| Duration::from_secs(seconds.get().into()))
    }

    /// Returns the names of the older and the newer release, if there are exactly two plugins, two
    /// libraries or two servers.
    pub fn find_release_pair(&self) -> Option<[&str; 2]> {
        let [old, new] = [&self.plugins, &self.libraries, &self.servers]
            .into_iter()
            .find_map(|builds| builds.as_array())?;
        Some([&old.name, &new.name])
    }
}

/// An option value of the form `NAME=VALUE`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamedValue {
    /// The name of the plugin or library, without commas or control characters.
    pub name: String,
    /// The plugin's command line, or the library's path.
    pub value: String,
}

impl FromStr for NamedValue {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((name, value)) = text.split_once('=') else {
            return Err(format!("expected NAME=VALUE, got {text:?}"));
        };
        let name = name.trim();
        if name.is_empty() {
            return Err(format!("the name is empty in {text:?}"));
        }
        if name.contains(|character: char| character == ',' || character.is_control()) {
            return Err(format!("the name {name:?} contains a comma or a control character"));
        }
        Ok(Self { name: name.into(), value: value.trim().into() })
    }
}

impl fmt::Display for NamedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.value)
    }
}
