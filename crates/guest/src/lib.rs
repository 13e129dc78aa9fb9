//! The protocol between the host and a guest's `/init`.
//!
//! The guest sends a [`Hello`] after it boots. The host then sends batches of [`Request`]s, and the
//! guest sends a [`Reply`] as soon as it has finished each request. If the kernel crashes, the
//! first request without a reply is the one that was executing.
#![deny(missing_docs)]

mod framing;
mod messages;

pub use framing::{receive, send};
pub use messages::{
    Engine, Entries, FinalState, Hello, Map, Program, Reply, Request, Signature, Status,
};

/// The path and the contents of each file of this package. The host builds `/init` from them for
/// each guest architecture.
pub const SOURCES: [(&str, &str); 13] = [
    ("Cargo.toml", include_str!("../Cargo.toml")),
    ("src/lib.rs", include_str!("lib.rs")),
    ("src/framing.rs", include_str!("framing.rs")),
    ("src/messages.rs", include_str!("messages.rs")),
    ("src/init/main.rs", include_str!("init/main.rs")),
    ("src/init/arena.rs", include_str!("init/arena.rs")),
    ("src/init/btf.rs", include_str!("init/btf.rs")),
    ("src/init/loader.rs", include_str!("init/loader.rs")),
    ("src/init/executor.rs", include_str!("init/executor.rs")),
    ("src/init/insn.rs", include_str!("init/insn.rs")),
    ("src/init/kcov.rs", include_str!("init/kcov.rs")),
    ("src/init/maps.rs", include_str!("init/maps.rs")),
    ("src/init/syscall.rs", include_str!("init/syscall.rs")),
];

/// The kernel parameter that identifies a bpfdiff guest. `/init` exits if it is absent.
pub const GUEST_MARKER: &str = "bpfdiff.guest";
/// The kernel parameter that makes `/init` fill [`Reply::edges`].
pub const KCOV_PARAMETER: &str = "bpfdiff.kcov";

/// The initramfs directory whose kernel modules `/init` loads, in the order of their file names.
pub const MODULE_DIRECTORY: &str = "modules";
