//! The table of Linux program types.

use bpfdiff_isa::Features;
use serde::{Deserialize, Serialize};
use std::str::FromStr;

/// A Linux program type. It determines the layout of the context that r1 points to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProgramType {
    /// `BPF_PROG_TYPE_XDP`, whose context is `struct xdp_md`.
    #[default]
    Xdp,
    /// `BPF_PROG_TYPE_SCHED_CLS`, whose context is `struct __sk_buff`.
    Tc,
    /// `BPF_PROG_TYPE_SOCKET_FILTER`. It has the same context, but no pointers to the packet, and
    /// its packet starts after the Ethernet header.
    Socket,
}

impl ProgramType {
    /// All program types.
    pub const ALL: [Self; 3] = [Self::Xdp, Self::Tc, Self::Socket];

    /// Returns the program type that libbpf assigns to the ELF section `section_name`, or `None`
    /// if the name does not denote a supported type.
    pub fn from_section_name(section_name: &str) -> Option<Self> {
        match section_name.split('/').next()? {
            name if name.starts_with("xdp") => Some(Self::Xdp),
            "tc" | "tcx" | "classifier" | "action" | "netkit" => Some(Self::Tc),
            name if name.starts_with("socket") => Some(Self::Socket),
            _ => None,
        }
    }

    /// Returns the name of the type in `.data` files.
    pub const fn name(self) -> &'static str {
        ["xdp", "tc", "socket"][self as usize]
    }

    /// Returns the kernel's `BPF_PROG_TYPE_*` number.
    pub const fn kernel_type(self) -> u32 {
        [6, 3, 1][self as usize]
    }

    /// Returns the feature that a runtime needs for programs of this type.
    pub const fn feature(self) -> Features {
        [Features::MAPS, Features::TC_PROGRAMS, Features::SOCKET_FILTERS][self as usize]
    }

    /// Returns true if the context is `struct __sk_buff`.
    pub const fn has_socket_buffer(self) -> bool {
        !matches!(self, Self::Xdp)
    }

    /// Returns the number of bytes at the start of the packet that the program does not see.
    pub const fn hidden_packet_bytes(self) -> usize {
        if matches!(self, Self::Socket) { 14 } else { 0 }
    }
}

impl FromStr for ProgramType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|known| known.name() == name).ok_or_else(|| {
            let known_names = Self::ALL.map(Self::name).join(", ");
            format!("unknown program type `{name}`; expected one of {known_names}")
        })
    }
}
