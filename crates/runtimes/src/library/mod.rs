//! Starts the engines of a shared library, each in a process that serves the persistent protocol.

mod file;
mod process;
mod ubpf;

pub(crate) use file::LibraryFile;

use crate::{
    dpdk,
    external::{SLOW_PACE, create_info},
    profile::Profile,
    server::{Interface, Peer, Server, ServerConfig},
};
use bpfdiff_executor::{Info, Pace};
use bpfdiff_host::guarded_buffer::MAX_MEMORY_BYTES;
use bpfdiff_vm::UserEmulator;
use file::LibraryKind;
use process::NativeHost;
use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

/// The engines of uBPF and of DPDK.
pub(crate) const STANDARD_ENGINES: [&str; 2] = ["interp", "jit"];
/// The multiple of the CPU timeout that emulation, or printing a sanitizer's trace, can take.
const SLOW_TIMEOUT_FACTOR: u32 = 10;
/// With this value of `LLVM_PROFILE_FILE`, all processes merge their counts into one file.
const DEFAULT_PROFILE_PATTERN: &str = "default-%m.profraw";

/// Returns the name of `engine` in `family`, such as `ubpf-jit`.
pub(crate) fn format_engine_name(family: &str, engine: &str) -> String {
    if engine.is_empty() { family.into() } else { format!("{family}-{engine}") }
}

/// A shared library, with what it needs to be loaded.
pub(crate) struct Library {
    pub(crate) file: LibraryFile,
    /// Libraries to load first, which the dynamic loader would not find.
    pub(crate) dependencies: Vec<PathBuf>,
    /// The file system root of a library of another architecture, if it has its own.
    pub(crate) root: Option<PathBuf>,
    /// Whether the library is an unmodified release.
    pub(crate) is_release: bool,
}

impl Library {
    /// Reads the user's build at `path`.
    pub(crate) fn open(path: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            file: LibraryFile::read(path)?,
            dependencies: Vec::new(),
            root: None,
            is_release: false,
        })
    }

    /// Starts `engine` as a member of `family`. `counterpart` is the family of another release that it is
    /// compared with.
    pub(crate) fn start_engine(
        &self,
        family: &str,
        engine: &str,
        counterpart: Option<&str>,
        overrides: &Profile,
    ) -> anyhow::Result<Server> {
        let file = &self.file;
        let mut info = Info {
            family: family.to_owned().into(),
            is_release: self.is_release,
            max_memory_bytes: MAX_MEMORY_BYTES,
            ..create_info(
                &format_engine_name(family, engine),
                counterpart.map(|other| format_engine_name(other, engine)),
            )
        };
        let (interface, profile) = match file.kind {
            LibraryKind::Generic => (Interface::GENERIC, file.profile.clone()),
            LibraryKind::Ubpf => ubpf::describe_engine(file, engine, &mut info),
            LibraryKind::Dpdk => (dpdk::describe_engine(&mut info), Profile::default()),
        };
        let create_host: Box<dyn Fn() -> Command> = match file.architecture {
            None => {
                let host = NativeHost::new(file)?;
                Box::new(move || host.create_command())
            }
            Some(architecture) => {
                info.architecture = Some(architecture.name.into());
                info.runs_apart = true;
                if info.pace == Pace::Fast {
                    info.pace = SLOW_PACE;
                }
                let emulator = UserEmulator::find(architecture, self.root.clone())?;
                Box::new(move || emulator.create_command())
            }
        };
        let mut arguments = vec![PathBuf::from(engine), file.path.clone()];
        arguments.extend_from_slice(&self.dependencies);
        let create_command = Box::new(move || {
            let mut command = create_host();
            command.args(&arguments).env(
                "LLVM_PROFILE_FILE",
                env::var_os("LLVM_PROFILE_FILE").unwrap_or(DEFAULT_PROFILE_PATTERN.into()),
            );
            command
        });
        let timeout_factor = if file.architecture.is_some() || file.has_sanitizer() {
            SLOW_TIMEOUT_FACTOR
        } else {
            1
        };
        Server::start(
            info,
            ServerConfig { create_command, peer: Peer::LibraryHost { timeout_factor }, interface },
            &profile.merge(overrides),
        )
    }
}
