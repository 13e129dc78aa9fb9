//! The options that configure a guest.

use crate::{cache::get_kernel_entry_name, guest_name::GuestName};
use bpfdiff_setup::get_cache_path;
use serde::{Deserialize, Serialize};
use std::{fs, path::PathBuf};

/// The kernel to boot, and the accelerator to run it with.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct GuestOptions {
    /// The Linux guest: a version (such as 6.12, 6.12.43 or latest) and an architecture (amd64, arm64, ppc64el, armhf, s390x, riscv64 or mips64el)
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "NAME", env = "BPFDIFF_GUEST", default_value_t, global = true)
    )]
    pub guest: GuestName,
    /// A kernel image to boot instead of Debian's. It must match the guest's architecture
    #[cfg_attr(
        feature = "clap",
        arg(long, value_name = "PATH", env = "BPFDIFF_KERNEL", global = true)
    )]
    pub kernel: Option<PathBuf>,
    /// A kernel tree, from which `setup linux` builds the kernel for the guest's architecture
    #[cfg_attr(
        feature = "clap",
        arg(
            long,
            value_name = "DIR",
            env = "BPFDIFF_SOURCE",
            conflicts_with = "kernel",
            global = true
        )
    )]
    pub source: Option<PathBuf>,
    /// Parameters to append to the kernel's command line
    #[cfg_attr(
        feature = "clap",
        arg(long = "kernel-args", value_name = "TEXT", env = "BPFDIFF_KERNEL_ARGS", global = true)
    )]
    pub kernel_arguments: Option<String>,
    /// Instrument the verifier and the JIT of --source with KCOV, and guide the mutator by their coverage
    #[cfg_attr(feature = "clap", arg(long, env = "BPFDIFF_KCOV", value_parser = clap::builder::FalseyValueParser::new(), global = true))]
    pub kcov: bool,
    /// Run the guest under KVM, which is faster than emulation but isolates it less from the host
    #[cfg_attr(feature = "clap", arg(
        long,
        env = "BPFDIFF_KVM",
        value_parser = clap::builder::FalseyValueParser::new(),
        global = true
    ))]
    pub kvm: bool,
}

impl GuestOptions {
    /// Returns the values of QEMU's `-cpu` option that a campaign covers, starting with the baseline.
    pub fn list_cpus(&self) -> &'static [&'static str] {
        if self.kvm { &["host"] } else { self.guest.architecture.cpus }
    }

    /// Returns true if the kernel is one of Debian's, and runs with the default parameters.
    pub fn is_release(&self) -> bool {
        self.kernel.is_none() && self.source.is_none() && self.kernel_arguments.is_none()
    }

    /// Returns the command-line options, with their values, that select the same guest later.
    pub fn list_replay_options(&self) -> Vec<(&'static str, String)> {
        let mut guest_name = self.guest.to_string();
        // A later set-up moves the link of `latest`.
        if self.guest.version.is_latest()
            && let Ok(link_path) = get_cache_path(&get_kernel_entry_name(&self.guest))
            && let Ok(entry_name) = fs::read_link(link_path)
        {
            guest_name = entry_name.to_string_lossy().trim_prefix("linux-").into();
        }
        let format_path = |path: &PathBuf| path.display().to_string();
        [
            ("--guest", Some(guest_name)),
            ("--kernel", self.kernel.as_ref().map(format_path)),
            ("--source", self.source.as_ref().map(format_path)),
            ("--kernel-args", self.kernel_arguments.clone()),
        ]
        .into_iter()
        .filter_map(|(flag, value)| Some((flag, value?)))
        .collect()
    }
}
