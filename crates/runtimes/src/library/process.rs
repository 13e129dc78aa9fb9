//! Builds the command of the process that loads a native library: this executable, started again with the
//! runtimes that the library's instrumentation needs.

#![allow(unsafe_code, reason = "registers a constructor")]

use super::file::LibraryFile;
use anyhow::Context;
use bpfdiff_setup::capture_stdout;
use nix::{
    libc,
    sys::memfd::{MFdFlags, memfd_create},
};
use std::{
    env,
    ffi::OsString,
    fs::File,
    io::Write,
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::Path,
    process::Command,
};

/// The `argv[0]` with which any executable that links this crate serves a library, instead of running `main`.
const HOST_NAME: &str = "bpfdiff-library-host";
const COVERAGE_CALLBACKS: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/coverage_callbacks.so"));

/// For each sanitizer, the prefix of its symbols, and the name of its runtime in GCC and in Clang. The
/// first one includes the second.
const SANITIZERS: [(&str, &str, &str); 2] = [
    ("__asan_", "libasan.so", "libclang_rt.asan"),
    ("__ubsan_", "libubsan.so", "libclang_rt.ubsan_standalone"),
];

/// The defaults of the sanitizers' variables, which the user's settings follow and so override. A leak
/// report would be about bpfdiff's own allocations too. Halting makes a report repeatable.
const SANITIZER_OPTIONS: [(&str, &str); 2] = [
    (
        "ASAN_OPTIONS",
        "symbolize=0:detect_leaks=0:verify_asan_link_order=0:halt_on_error=1:quarantine_size_mb=16:malloc_context_size=8:",
    ),
    ("UBSAN_OPTIONS", "symbolize=0:halt_on_error=1:print_stacktrace=1:"),
];

/// A constructor works in a fuzz target and in a user's test too, whose `main` is not bpfdiff's.
#[unsafe(link_section = ".init_array")]
#[used]
static CONSTRUCTOR: extern "C" fn() = serve_if_requested;

extern "C" fn serve_if_requested() {
    if env::args_os().next().is_some_and(|name| name == HOST_NAME) {
        bpfdiff_host::library::run_server();
    }
}

/// The environment of the process for one library.
pub(super) struct NativeHost {
    preloaded_paths: Vec<OsString>,
    /// Whether a missing symbol fails the start, instead of crashing a run. A build of DPDK can lack unused ones.
    binds_now: bool,
    /// The inheritable file that one of `preloaded_paths` names.
    _coverage_callbacks: Option<File>,
}

impl NativeHost {
    pub(super) fn new(library: &LibraryFile) -> anyhow::Result<Self> {
        let mut preloaded_paths = Vec::new();
        let mut coverage_callbacks = None;
        // These precede a sanitizer's runtime, which has callbacks that do nothing.
        if library.imports("__sanitizer_cov_") {
            let mut file = File::from(memfd_create("bpfdiff-coverage", MFdFlags::empty())?);
            file.write_all(COVERAGE_CALLBACKS)?;
            preloaded_paths.push(format!("/proc/self/fd/{}", file.as_raw_fd()).into());
            coverage_callbacks = Some(file);
        }
        // SAFETY: the name is a C string.
        let has_runtime =
            unsafe { !libc::dlsym(libc::RTLD_DEFAULT, c"__asan_init".as_ptr()).is_null() };
        if let Some(&(_, gcc_name, clang_name)) =
            SANITIZERS.iter().find(|sanitizer| library.imports(sanitizer.0))
            && !has_runtime
        {
            preloaded_paths.push(find_sanitizer_runtime(library, gcc_name, clang_name)?.into());
        }
        preloaded_paths.extend(env::var_os("LD_PRELOAD"));
        let binds_now = library.exported_symbols.contains("bpfdiff_run");
        Ok(Self { preloaded_paths, binds_now, _coverage_callbacks: coverage_callbacks })
    }

    pub(super) fn create_command(&self) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(HOST_NAME)
            .env("LD_PRELOAD", self.preloaded_paths.join(" ".as_ref() as &std::ffi::OsStr));
        command.envs(self.binds_now.then_some(("LD_BIND_NOW", "1")));
        for (variable, defaults) in SANITIZER_OPTIONS {
            let mut value = OsString::from(defaults);
            value.push(env::var_os(variable).unwrap_or_default());
            command.env(variable, value);
        }
        command
    }
}

impl LibraryFile {
    fn imports(&self, prefix: &str) -> bool {
        self.imported_symbols.iter().any(|name| name.starts_with(prefix))
    }

    pub(super) fn has_sanitizer(&self) -> bool {
        SANITIZERS.iter().any(|sanitizer| self.imports(sanitizer.0))
    }
}

/// Returns the sanitizer runtime that `library` depends on, or else Clang's, which links none by default.
fn find_sanitizer_runtime(
    library: &LibraryFile,
    gcc_name: &str,
    clang_name: &str,
) -> anyhow::Result<String> {
    if let Some(name) = library.dependencies.iter().find(|name| name.starts_with(gcc_name)) {
        return Ok(name.clone());
    }
    let candidates = [
        ("clang", format!("{clang_name}-{}.so", env::consts::ARCH)),
        ("clang", format!("{clang_name}.so")),
        ("cc", gcc_name.into()),
    ];
    let mut paths = candidates.iter().filter_map(|(compiler, name)| {
        capture_stdout(Command::new(compiler).arg(format!("-print-file-name={name}"))).ok()
    });
    let path = paths.find(|path| Path::new(path.trim()).is_absolute());
    Ok(path.with_context(|| format!("the library needs a sanitizer runtime, but neither `clang` has {clang_name} nor `cc` has {gcc_name}"))?.trim().into())
}
