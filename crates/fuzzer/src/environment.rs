//! Rejects misspelled environment variables, which would silently select the defaults.

use anyhow::bail;
use std::env;

const PREFIX: &str = "BPFDIFF_";
/// The variables that the commands, the fuzz targets, the scripts and the tests read, without `PREFIX`.
const KNOWN_NAMES: &[&str] = &[
    "APT_SOURCES",
    "ARCHITECTURE",
    "CACHE",
    "CHECKOUT",
    "CORPUS",
    "DPDK_LIB",
    "GUEST",
    "KCOV",
    "KERNEL",
    "KERNEL_ARGS",
    "KNOWN_ISSUES",
    "KVM",
    "LIBRARY",
    "NO_FEEDBACK",
    "NO_KNOWN_ISSUES",
    "NO_REPAIR",
    "PLUGIN",
    "PLUGIN_TIMEOUT",
    "PROFILE",
    "RBPF_CHECKOUT",
    "RECORD_LOGS",
    "RUNTIMES",
    "SBPF_CHECKOUT",
    "SERVER",
    "SINGLE_PROCESS",
    "SOURCE",
    "UBPF_LIB",
];

/// Fails if the environment has a `BPFDIFF_` variable that bpfdiff does not read.
pub fn check_environment() -> anyhow::Result<()> {
    for (variable, _) in env::vars_os() {
        let variable = variable.to_string_lossy();
        let Some(name) = variable.strip_prefix(PREFIX) else { continue };
        if KNOWN_NAMES.contains(&name) {
            continue;
        }
        let closest = KNOWN_NAMES
            .iter()
            .min_by_key(|known| strsim::levenshtein(known, name))
            .expect("the list is not empty");
        bail!(
            "unknown environment variable {}; the most similar one is {PREFIX}{closest}",
            variable.escape_debug()
        );
    }
    Ok(())
}
