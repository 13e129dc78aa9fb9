//! Parses the kernel version from `/proc/version`.

/// Returns the upstream version in `banner`, such as `6.12.43`.
///
/// Debian's 6.1 kernels report the release 6.1.0, and give the upstream version in the build string
/// after `#`.
pub(super) fn parse_kernel_version(banner: &str) -> &str {
    let text = if let Some((_, build)) = banner.rsplit_once(" #")
        && let Some((_, package_version)) = build.split_once(" Debian ")
    {
        package_version
    } else {
        banner.rsplit_once("Linux version ").map_or("", |(_, release)| release)
    };
    let is_delimiter = |character: char| !character.is_ascii_digit() && character != '.';
    text.split(is_delimiter).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::parse_kernel_version;

    #[test]
    fn debian_version_comes_from_the_build_string() {
        let banner = "Linux version 6.1.0-61-cloud-amd64 (gcc-12 (Debian 12.2.0-14) 12.2.0) \
                      #1 SMP Debian 6.1.197-1 (2026-12-01)";
        assert_eq!(parse_kernel_version(banner), "6.1.197");
    }

    #[test]
    fn custom_kernel_version_comes_from_the_release() {
        let banner = "Linux version 6.19.0-rc3+ (gcc (Debian 12.2.0-14) 12.2.0) #7 SMP Tue Jan 5";
        assert_eq!(parse_kernel_version(banner), "6.19.0");
    }
}
