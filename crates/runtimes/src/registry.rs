//! The table of runtime families: the names of their engines, and how to start them.

use crate::{
    dpdk,
    external::{SLOW_PACE, create_info, split_command},
    library::{Library, LibraryFile, STANDARD_ENGINES, format_engine_name},
    linux,
    options::Selection,
    plugin::Plugin,
    profile::Profile,
    server::{Interface, Peer, Server, ServerConfig},
    wall_timeout::WallTimeout,
};
use anyhow::{Context, bail, ensure};
use bpfdiff_executor::{Info, Runtime};

use std::{path::Path, process::Command};

/// A started runtime, or the reason why it is unavailable.
pub type StartResult = Result<Box<dyn Runtime>, String>;

/// Starts the engine at an index of [`Family::engine_names`].
type Constructor = fn(usize) -> anyhow::Result<Box<dyn Runtime>>;

/// The constructor of a family that is a Rust crate, or the name of its Cargo feature if that is disabled.
type Linkage = Result<Constructor, &'static str>;

/// The name, the engine names and the linkage of each family that is a Rust crate.
const LINKED_FAMILIES: [(&str, &[&str], Linkage); 4] = [
    (
        "rbpf",
        &["rbpf-interp", "rbpf-jit", "rbpf-cranelift"],
        cfg_select! { feature = "rbpf" => Ok(crate::rbpf::start_engine), _ => Err("rbpf") },
    ),
    (
        "sbpf",
        &["sbpf-interp", "sbpf-jit"],
        cfg_select! { feature = "sbpf" => Ok(crate::sbpf::start_engine), _ => Err("sbpf") },
    ),
    (
        "parrot",
        &["parrot-interp", "parrot-jit"],
        cfg_select! { feature = "sbpf" => Ok(crate::sbpf::start_parrot_engine), _ => Err("sbpf") },
    ),
    (
        "prevail",
        &["prevail"],
        cfg_select! { feature = "prevail" => Ok(crate::prevail::start_verifier), _ => Err("prevail") },
    ),
];

/// The engines of one project, which are started together.
pub(crate) struct Family<'a> {
    pub(crate) name: &'a str,
    pub(crate) engine_names: Vec<String>,
    backend: Backend<'a>,
    /// The other family, if this is one of two releases.
    counterpart: Option<&'a str>,
    selection: &'a Selection,
}

/// The source of a family's engines.
enum Backend<'a> {
    Linked(Linkage),
    Linux,
    /// Debian's build, or `--dpdk-lib`.
    Dpdk,
    Ubpf,
    /// The path, and the name by which the library knows each engine.
    Library(&'a Path, Vec<String>),
    Plugin(&'a str),
    Server(&'a str),
}

/// Returns the names of the linked families whose Cargo features are enabled.
pub(crate) fn list_linked_families() -> Vec<&'static str> {
    let enabled = LINKED_FAMILIES.into_iter().filter(|(_, _, linkage)| linkage.is_ok());
    enabled.map(|(name, ..)| name).collect()
}

/// Returns every family that `selection` can name, without starting any. The order determines the
/// runtimes that an input's program is generated for, so it must not change.
pub(crate) fn list_families(selection: &Selection) -> Vec<Family<'_>> {
    let mut families = Vec::new();
    let mut add_family = |name, engine_names: Vec<String>, backend| {
        families.push(Family { name, engine_names, backend, counterpart: None, selection })
    };
    let name_engines = |family: &str, engines: &[String]| {
        engines.iter().map(|engine| format_engine_name(family, engine)).collect()
    };
    let standard_engines = STANDARD_ENGINES.map(String::from);
    for (name, engine_names, linkage) in LINKED_FAMILIES {
        add_family(
            name,
            engine_names.iter().map(|&name| name.into()).collect(),
            Backend::Linked(linkage),
        );
    }
    add_family(linux::FAMILY, linux::ENGINES.map(|(name, _)| name.into()).into(), Backend::Linux);
    for (name, backend) in [("dpdk", Backend::Dpdk), ("ubpf", Backend::Ubpf)] {
        if selection.libraries.iter().all(|library| library.name != name) {
            add_family(name, name_engines(name, &standard_engines), backend);
        }
    }
    for library in &selection.libraries {
        let path = Path::new(&library.value);
        // Starting an unreadable library reports the error.
        let engines =
            LibraryFile::read(path).map_or(standard_engines.to_vec(), |file| file.list_engines());
        add_family(
            &library.name,
            name_engines(&library.name, &engines),
            Backend::Library(path, engines),
        );
    }
    for plugin in &selection.plugins {
        add_family(&plugin.name, vec![plugin.name.clone()], Backend::Plugin(&plugin.value));
    }
    for server in &selection.servers {
        add_family(&server.name, vec![server.name.clone()], Backend::Server(&server.value));
    }

    if let Some([old, new]) = selection.find_release_pair() {
        for family in &mut families {
            if family.name == old || family.name == new {
                family.counterpart = Some(if family.name == old { new } else { old });
            }
        }
    }
    families
}

impl Family<'_> {
    /// Returns true if the user has defined the family with an option.
    pub(crate) fn is_user_defined(&self) -> bool {
        matches!(self.backend, Backend::Library(..) | Backend::Plugin(_) | Backend::Server(_))
    }

    /// Returns true if a profile can describe the family.
    pub(crate) fn accepts_profile(&self) -> bool {
        !matches!(self.backend, Backend::Linked(_) | Backend::Linux)
    }

    /// Reads the file that `--profile` gives for the family.
    fn load_profile(&self) -> anyhow::Result<Profile> {
        let mut profiles = self.selection.profiles.iter();
        let Some(path) = profiles.rfind(|profile| profile.name.eq_ignore_ascii_case(self.name))
        else {
            return Ok(Profile::default());
        };
        let profile = Profile::load(Path::new(&path.value))?;
        ensure!(
            profile.engines.is_empty(),
            "{}: only a library's own `bpfdiff_profile` can have `engines`",
            path.value
        );
        Ok(profile)
    }

    /// Starts the engines at `indices` of `engine_names`, and returns one result for each index.
    pub(crate) fn start_engines(&self, indices: &[usize]) -> Vec<StartResult> {
        let format_error = |error: &anyhow::Error| format!("{error:#}");
        match self.start_backend(indices) {
            Ok(results) => results
                .into_iter()
                .map(|result| result.map_err(|error| format_error(&error)))
                .collect(),
            Err(error) => indices.iter().map(|_| Err(format_error(&error))).collect(),
        }
    }

    /// An outer error applies to the whole family, and an inner error to one engine.
    fn start_backend(
        &self,
        indices: &[usize],
    ) -> anyhow::Result<Vec<anyhow::Result<Box<dyn Runtime>>>> {
        let Self { name, counterpart, selection, .. } = *self;
        let profile = self.load_profile()?;
        let timeout = selection.get_plugin_timeout();
        let start_library = |library: Library, engines: &[String]| {
            let start_engine = |&index: &usize| {
                Ok(Box::new(library.start_engine(name, &engines[index], counterpart, &profile)?)
                    as _)
            };
            indices.iter().map(start_engine).collect()
        };
        let standard_engines = STANDARD_ENGINES.map(String::from);
        match &self.backend {
            Backend::Linked(Ok(constructor)) => {
                Ok(indices.iter().copied().map(constructor).collect())
            }
            Backend::Linked(Err(feature)) => {
                bail!("this build of bpfdiff does not enable the Cargo feature `{feature}`")
            }
            Backend::Linux => linux::start_engines(&selection.guest, indices),
            Backend::Dpdk => {
                let library = match &selection.dpdk_lib {
                    Some(path) => Library::open(path)?,
                    None => dpdk::open_cached_library(selection.find_foreign_architecture()?)?,
                };
                Ok(start_library(library, &standard_engines))
            }
            Backend::Ubpf => {
                let path = selection
                    .ubpf_lib
                    .as_ref()
                    .context("set BPFDIFF_UBPF_LIB to a shared library of uBPF")?;
                Ok(start_library(Library::open(path)?, &standard_engines))
            }
            Backend::Library(path, engines) => Ok(start_library(Library::open(path)?, engines)),
            Backend::Plugin(command) => {
                Ok(vec![Ok(Box::new(Plugin::start(name, command, timeout, counterpart, profile)?))])
            }
            Backend::Server(command) => {
                let argv = split_command(name, command)?;
                let create_command = Box::new(move || {
                    let mut command = Command::new(&argv[0]);
                    command.args(&argv[1..]);
                    command
                });
                let config = ServerConfig {
                    create_command,
                    peer: Peer::Server(WallTimeout::new(timeout)),
                    interface: Interface::GENERIC,
                };
                let info = Info {
                    pace: SLOW_PACE,
                    runs_apart: true,
                    ..create_info(name, counterpart.map(String::from))
                };
                Ok(vec![Ok(Box::new(Server::start(info, config, &profile)?))])
            }
        }
    }
}
