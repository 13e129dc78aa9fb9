//! Selects the package sources of a private APT state.

use crate::command::capture_stdout;
use anyhow::{Context, ensure};
use std::{
    collections::BTreeSet,
    env,
    ffi::{OsStr, OsString},
    path::{self, Path},
    process::Command,
};

/// The suites that are searched in addition to the host's. `sid` has the newest kernels.
const SUITES: [&str; 6] =
    ["bullseye", "bookworm", "bookworm-backports", "trixie", "trixie-backports", "sid"];
/// Other names that identify a source as a Debian mirror.
const OTHER_SUITES: [&str; 5] = ["forky", "oldstable", "stable", "testing", "unstable"];
const KEYRING_PATH: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Returns the argument that sets the configuration item `key` to `value`.
pub(crate) fn format_option(key: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut option = OsString::from(format!("-o{key}="));
    option.push(value);
    option
}

/// Returns the arguments that make APT use only the sources in the file at `path`.
pub(crate) fn select_sources(path: &Path) -> Vec<OsString> {
    vec![
        format_option("Dir::Etc::SourceList", path),
        format_option("Dir::Etc::SourceParts", "/dev/null"),
    ]
}

/// Returns the arguments that select the file `BPFDIFF_APT_SOURCES`, or none if it is unset.
pub(crate) fn get_host_source_options() -> anyhow::Result<Vec<OsString>> {
    let Some(sources_path) = env::var_os("BPFDIFF_APT_SOURCES") else { return Ok(Vec::new()) };
    let absolute_path = path::absolute(&sources_path)
        .with_context(|| format!("invalid BPFDIFF_APT_SOURCES {sources_path:?}"))?;
    Ok(select_sources(&absolute_path))
}

/// Returns a `sources.list` with `SUITES` on `mirror`. Without `mirror`, it has the host's Debian
/// sources, and `SUITES` on their mirror.
pub(crate) fn format_archive_sources(mirror: Option<&str>) -> anyhow::Result<String> {
    let mut command = Command::new("apt-get");
    command.args(get_host_source_options()?).args(["indextargets", "--no-release-info"]);
    let host_sources = capture_stdout(command.args(["--format", "$(REPO_URI) $(RELEASE)"]))
        .context("downloading Debian's kernels requires APT; `--source DIR` does not")?;
    ensure!(
        Path::new(KEYRING_PATH).exists(),
        "cannot verify Debian's signatures without {KEYRING_PATH}; \
         install the package debian-archive-keyring"
    );
    format_sources(&host_sources, mirror)
}

/// `host_sources` has a URI and a suite on each line.
fn format_sources(host_sources: &str, mirror: Option<&str>) -> anyhow::Result<String> {
    let is_debian = |suite: &str| SUITES.contains(&suite) || OTHER_SUITES.contains(&suite);
    let host_sources = host_sources.lines().filter_map(|line| line.split_once(' '));
    let mut sources = BTreeSet::new();
    let mirror = match mirror {
        Some(mirror) => mirror,
        None => {
            let is_security = |suite: &str| suite.strip_suffix("-security").is_some_and(is_debian);
            sources.extend(host_sources.clone().filter(|(_, suite)| is_security(suite)));
            let (uri, _) = host_sources
                .clone()
                .find(|(_, suite)| is_debian(suite))
                .context("the host's APT sources have no Debian mirror; pass `--mirror URL`")?;
            uri
        }
    };
    ensure!(
        mirror.contains(":/") && !mirror.contains(char::is_whitespace) && !mirror.starts_with('['),
        "expected the URL of a Debian mirror, got {mirror:?}"
    );
    sources.extend(SUITES.map(|suite| (mirror, suite)));
    // Old kernels are requested on purpose and run only in a guest, so an expired list is usable.
    let format_line = |(uri, suite)| {
        format!("deb [signed-by={KEYRING_PATH} check-valid-until=no] {uri} {suite} main\n")
    };
    Ok(sources.into_iter().map(format_line).collect())
}

#[cfg(test)]
mod tests {
    use super::format_sources;

    const HOST_SOURCES: &str = "https://vendor.example/ cloud-sdk-bookworm\n\
        http://security.example/ bookworm-security\nhttp://debian.example/ bookworm\n";

    #[test]
    fn the_mirror_comes_from_the_debian_sources_of_the_host() {
        let sources = format_sources(HOST_SOURCES, None).unwrap();
        assert!(sources.contains("http://debian.example/ trixie-backports main"), "{sources}");
        assert!(sources.contains("http://security.example/ bookworm-security main"), "{sources}");
        assert!(!sources.contains("vendor"), "{sources}");
        assert!(sources.lines().all(|line| line.contains("signed-by=")), "{sources}");
    }

    #[test]
    fn an_explicit_mirror_is_the_only_source() {
        let sources = format_sources(HOST_SOURCES, Some("http://own.example/debian")).unwrap();
        assert!(sources.lines().all(|line| line.contains("own.example")), "{sources}");
    }

    #[test]
    fn another_distribution_needs_a_mirror() {
        let error = format_sources("http://ubuntu.example/ noble\n", None).unwrap_err();
        assert!(error.to_string().contains("--mirror URL"), "{error}");
    }

    #[test]
    fn a_mirror_cannot_add_options_or_sources() {
        for mirror in ["[trusted=yes]http://a.example", "http://a.example sid main\ndeb x", "a"] {
            assert!(format_sources("", Some(mirror)).is_err(), "{mirror}");
        }
    }
}
