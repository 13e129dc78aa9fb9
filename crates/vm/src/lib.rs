//! Runs Linux under QEMU. [`set_up`] downloads and builds a guest's files, and [`Guest`] boots the
//! guest, sends it requests, and reboots it after a crash. [`UserEmulator`] runs a library under qemu-user.
#![deny(missing_docs)]

mod architecture;
mod boot_files;
mod cache;
mod cross_build;
mod debian_kernel;
mod guest;
mod guest_name;
mod init;
mod kernel_build;
mod options;
mod qemu;
mod user_mode;

pub use architecture::Architecture;
pub use cache::{rebuild_stale_kernel, set_up};
pub use guest::{Guest, GuestCrash};
pub use guest_name::GuestName;
pub use options::GuestOptions;
pub use user_mode::UserEmulator;
