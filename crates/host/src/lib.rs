//! The code that runs in the process of a runtime under test. It depends on no other crate of bpfdiff,
//! so that it can be built for another architecture.
#![deny(missing_docs)]

#[cfg(feature = "library")]
pub mod guarded_buffer;
pub mod helpers;
pub mod host_functions;
#[cfg(feature = "library")]
pub mod library;
#[cfg(feature = "library")]
pub mod protocol;

/// The path and the contents of each file that the package is built from.
pub const SOURCES: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("../Cargo.toml")),
    ("src/lib.rs", include_str!("lib.rs")),
    ("src/main.rs", include_str!("main.rs")),
    ("src/helpers.rs", include_str!("helpers.rs")),
    ("src/host_functions.rs", include_str!("host_functions.rs")),
    ("src/guarded_buffer.rs", include_str!("guarded_buffer.rs")),
    ("src/protocol.rs", include_str!("protocol.rs")),
    ("src/library/mod.rs", include_str!("library/mod.rs")),
    ("src/library/coverage.rs", include_str!("library/coverage.rs")),
    ("src/library/dpdk.rs", include_str!("library/dpdk.rs")),
    ("src/library/dpdk_ffi.rs", include_str!("library/dpdk_ffi.rs")),
    ("src/library/dpdk_log.rs", include_str!("library/dpdk_log.rs")),
    ("src/library/generic.rs", include_str!("library/generic.rs")),
    ("src/library/server.rs", include_str!("library/server.rs")),
    ("src/library/symbols.rs", include_str!("library/symbols.rs")),
    ("src/library/ubpf.rs", include_str!("library/ubpf.rs")),
    ("src/library/ubpf_ffi.rs", include_str!("library/ubpf_ffi.rs")),
];
