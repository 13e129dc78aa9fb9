//! The description of a runtime that is linked into this build as a Rust crate.

use bpfdiff_executor::Info;
use bpfdiff_isa::Features;

/// The properties that all engines of one linked crate share.
pub(crate) struct LinkedCrate {
    pub(crate) family: &'static str,
    /// The version that the workspace's `Cargo.toml` pins.
    pub(crate) release_version: &'static str,
    /// The version of a local checkout that replaces the release in this build.
    pub(crate) checkout_version: Option<&'static str>,
}

impl LinkedCrate {
    /// Describes the engine `name`, which supports exactly `supported_features`.
    pub(crate) fn create_info(&self, name: &'static str, supported_features: Features) -> Info {
        Info {
            family: self.family.into(),
            lacks: supported_features.complement(),
            is_release: self.checkout_version.is_none(),
            ..Info::new(name, self.checkout_version.unwrap_or(self.release_version))
        }
    }
}
