//! The differences between each dialect and RFC 9669, as data. `docs/dialects.md` cites the
//! sources.

use crate::{features::Features, named_enum, operation::Width};
use bitflags::bitflags;
use std::{fmt, str::FromStr};

bitflags! {
    /// Behaviour that a dialect defines in addition to RFC 9669, or in conflict with it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Semantics: u32 {
        /// r2 holds the length of the input memory at entry.
        const LENGTH_IN_R2 = 1;
        /// r0 and r3 to r9 are zero at entry.
        const ZEROED_REGISTERS = 1 << 1;
        /// Each memory region has a fixed virtual address, so a pointer is an ordinary integer.
        const FIXED_ADDRESSES = 1 << 2;
        /// Division by zero and signed division of the minimum value by -1 are faults.
        const DIVISION_FAULTS = 1 << 3;
        /// The verifier rejects an immediate divisor of zero, and an immediate shift count that is
        /// not less than the operand width.
        const CHECKED_IMMEDIATES = 1 << 4;
        /// `add32`, `sub32` and `mul32` sign-extend their result.
        const SIGN_EXTENDED_RESULTS = 1 << 5;
        /// `mov32` from a register sign-extends its result.
        const SIGN_EXTENDED_MOV32 = 1 << 6;
        /// `sub` with an immediate computes `imm - dst`.
        const REVERSED_SUB = 1 << 7;
        /// Unsigned division, remainder and `uhmul` zero-extend their immediate.
        const UNSIGNED_IMMEDIATES = 1 << 8;
        /// A call does not change r10; the program allocates a frame with `add r10, imm`.
        const MANUAL_FRAMES = 1 << 9;
        /// Unmapped gaps can separate the stack frames.
        const FRAME_GAPS = 1 << 10;
        /// The operand of `callx` is a code address instead of a helper number.
        const CALLX_BY_ADDRESS = 1 << 11;
        /// `ldabs` and `ldind` read the input memory in little-endian order and write only r0.
        const PLAIN_PACKET_LOADS = 1 << 12;
        /// All frames share one 512-byte stack, and each call reserves 256 bytes for the caller.
        const SHARED_STACK = 1 << 13;
        /// r1 points to a context at entry, and the input memory is the value of map 0.
        const CONTEXT_ARGUMENT = 1 << 14;
        /// Memory is big-endian.
        const BIG_ENDIAN = 1 << 15;
        /// Only the low 32 bits of r0 are the program's result.
        const NARROW_RESULT = 1 << 16;
        /// A frame is not addressable through a pointer into another frame.
        const ISOLATED_FRAMES = 1 << 17;
        /// The stack is zero at entry, and a frame keeps its contents from one call to the next.
        const ZEROED_STACK = 1 << 18;
        /// Calls and returns leave no register undefined. A helper writes only r0, and a function
        /// receives and returns r0 to r5.
        const CALLS_PRESERVE_REGISTERS = 1 << 19;
        /// A fault is a defined result of a program.
        const DEFINED_FAULTS = 1 << 20;
        /// A case can limit the number of executed instructions.
        const INSTRUCTION_BUDGET = 1 << 21;
        /// A case chooses the frame size, the frame count and the runtime's option flags.
        const CONFIGURABLE_VM = 1 << 22;
        /// A helper can terminate the program with an error.
        const FALLIBLE_HELPERS = 1 << 23;
    }
}

named_enum! {
    /// A documented variant of the instruction set.
    Dialect {
        /// RFC 9669, with the calling convention of bpf_conformance.
        Rfc9669 = "rfc9669",
        /// The rbpf crate.
        Rbpf = "rbpf",
        /// Solana BPF version 0.
        SbpfV0 = "sbpf-v0",
        /// Solana BPF version 1.
        SbpfV1 = "sbpf-v1",
        /// Solana BPF version 2.
        SbpfV2 = "sbpf-v2",
        /// Solana BPF version 3.
        SbpfV3 = "sbpf-v3",
        /// Solana BPF version 4.
        SbpfV4 = "sbpf-v4",
        /// Linux on a little-endian host.
        Linux = "linux",
        /// Linux on a big-endian host.
        LinuxBigEndian = "linux-be",
        /// DPDK's `librte_bpf`.
        Dpdk = "dpdk",
    }
}

/// The table in which a dialect looks up helper numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HelperSet {
    /// The test helpers that bpfdiff's adapters register with a runtime.
    Registered,
    /// The helpers of `bpf-helpers(7)`.
    Linux,
}

/// The properties of one dialect.
#[derive(Clone, Copy)]
struct DialectSpec {
    features: Features,
    semantics: Semantics,
    helper_set: HelperSet,
    /// Default size of a stack frame in bytes.
    frame_size: u32,
    /// Default maximum number of live frames.
    max_frames: u32,
}

/// Returns the union of the named constants of a `bitflags` type, in a constant expression.
macro_rules! flags {
    ($type:ident: $($name:ident)|+) => { $type::empty()$(.union($type::$name))+ };
}

const RFC_9669: DialectSpec = DialectSpec {
    features: Features::CONFORMANCE.union(
        flags!(Features: PROBE_HELPERS | CALLX | PACKET_LOADS | PLATFORM_OBJECTS | RECURSION),
    ),
    semantics: Semantics::LENGTH_IN_R2,
    helper_set: HelperSet::Registered,
    frame_size: 512,
    max_frames: 8,
};

const DPDK: DialectSpec = DialectSpec { semantics: Semantics::empty(), ..RFC_9669 };

const LINUX: DialectSpec = DialectSpec {
    features: Features::CONFORMANCE.union(flags!(Features:
        PLATFORM_OBJECTS | MAPS | PACKET_HELPERS | TAIL_CALLS | MIXED_CALLS | PROCESSOR_ID
            | PACKET_LOADS | MAY_GOTO | ACQUIRE_RELEASE | JUMP_TABLES | ARENAS | ARENA_SIGNED_LOADS
            | ARENA_ATOMICS | ARENA_BITWISE_FETCH | CALLBACKS | ITERATORS | GLOBAL_FUNCTIONS
            | CALLEE_TAIL_CALLS | READ_ONLY_DATA | PER_CPU_MAPS | LRU_MAPS | DYNPTRS
            | PACKET_DYNPTRS | TC_PROGRAMS | SOCKET_FILTERS | UNPRIVILEGED_LOADS | TEST_FLAGS
            | POINTERS_BELOW_START
            | MISALIGNED_ACCESSES
    )),
    semantics: flags!(Semantics:
        CONTEXT_ARGUMENT | NARROW_RESULT | ISOLATED_FRAMES | CHECKED_IMMEDIATES
    ),
    helper_set: HelperSet::Linux,
    frame_size: 512,
    max_frames: 8,
};

const LINUX_BIG_ENDIAN: DialectSpec =
    DialectSpec { semantics: LINUX.semantics.union(Semantics::BIG_ENDIAN), ..LINUX };

/// The features that rbpf and all versions of its fork SBPF have in common.
const RBPF_COMMON_FEATURES: Features = flags!(Features:
    BASE | LOOPS | ARSH32 | WIDE_DIVISION | HELPER_CALLS | PROBE_HELPERS | LOCAL_CALLS | RECURSION
);

const RBPF: DialectSpec = DialectSpec {
    features: RBPF_COMMON_FEATURES.union(flags!(Features:
        NEG | LE | LDDW | JMP32 | SIGNED_DIVISION | MOVSX | ATOMIC_ADD | PACKET_LOADS
    )),
    semantics: flags!(Semantics: ZEROED_REGISTERS | PLAIN_PACKET_LOADS | SHARED_STACK),
    helper_set: HelperSet::Registered,
    frame_size: 512,
    max_frames: 9,
};

const SBPF_COMMON_SEMANTICS: Semantics = flags!(Semantics:
    LENGTH_IN_R2 | ZEROED_REGISTERS | ZEROED_STACK | FIXED_ADDRESSES | CALLS_PRESERVE_REGISTERS
        | DEFINED_FAULTS | DIVISION_FAULTS | FALLIBLE_HELPERS | INSTRUCTION_BUDGET
        | CONFIGURABLE_VM | CHECKED_IMMEDIATES | CALLX_BY_ADDRESS
);

const SBPF_V0: DialectSpec = DialectSpec {
    features: RBPF_COMMON_FEATURES.union(flags!(Features: NEG | LE | LDDW | CALLX)),
    semantics: SBPF_COMMON_SEMANTICS.union(flags!(Semantics: SIGN_EXTENDED_RESULTS | FRAME_GAPS)),
    helper_set: HelperSet::Registered,
    frame_size: 4096,
    max_frames: 64,
};

const SBPF_V1: DialectSpec = DialectSpec {
    semantics: SBPF_COMMON_SEMANTICS
        .union(flags!(Semantics: SIGN_EXTENDED_RESULTS | MANUAL_FRAMES)),
    ..SBPF_V0
};

const SBPF_V2: DialectSpec = DialectSpec {
    features: RBPF_COMMON_FEATURES.union(flags!(Features: CALLX | SIGNED_DIVISION | HIGH_HALF)),
    semantics: SBPF_COMMON_SEMANTICS.union(flags!(Semantics:
        MANUAL_FRAMES | SIGN_EXTENDED_MOV32 | REVERSED_SUB | UNSIGNED_IMMEDIATES
    )),
    ..SBPF_V0
};

const SBPF_V3: DialectSpec = DialectSpec {
    features: SBPF_V0.features.union(Features::JMP32),
    semantics: SBPF_COMMON_SEMANTICS.union(Semantics::SIGN_EXTENDED_RESULTS),
    ..SBPF_V0
};

impl Dialect {
    #[inline]
    const fn spec(self) -> DialectSpec {
        match self {
            Self::Rfc9669 => RFC_9669,
            Self::Rbpf => RBPF,
            Self::SbpfV0 => SBPF_V0,
            Self::SbpfV1 => SBPF_V1,
            Self::SbpfV2 => SBPF_V2,
            Self::SbpfV3 | Self::SbpfV4 => SBPF_V3,
            Self::Linux => LINUX,
            Self::LinuxBigEndian => LINUX_BIG_ENDIAN,
            Self::Dpdk => DPDK,
        }
    }

    /// Returns the features that the dialect has.
    #[inline]
    pub const fn features(self) -> Features {
        self.spec().features
    }

    /// Returns the dialect's differences from RFC 9669.
    #[inline]
    pub const fn semantics(self) -> Semantics {
        self.spec().semantics
    }

    /// Returns the table in which the dialect looks up helper numbers.
    #[inline]
    pub const fn helper_set(self) -> HelperSet {
        self.spec().helper_set
    }

    /// Returns the default size of a stack frame in bytes.
    pub const fn default_frame_size(self) -> u32 {
        self.spec().frame_size
    }

    /// Returns the default maximum number of live frames, including the entry function's.
    pub const fn default_max_frames(self) -> u32 {
        self.spec().max_frames
    }

    /// Returns the width of the part of r0 that is the program's result.
    #[inline]
    pub const fn result_width(self) -> Width {
        if self.semantics().contains(Semantics::NARROW_RESULT) { Width::W32 } else { Width::W64 }
    }

    /// Returns true if addresses are fixed, so that pointer values can be compared.
    #[inline]
    pub const fn has_fixed_addresses(self) -> bool {
        self.semantics().contains(Semantics::FIXED_ADDRESSES)
    }

    /// Returns true if a fault is a defined result of a program.
    #[inline]
    pub const fn has_defined_faults(self) -> bool {
        self.semantics().contains(Semantics::DEFINED_FAULTS)
    }

    /// Returns true if a case can set an instruction budget.
    #[inline]
    pub const fn has_instruction_budget(self) -> bool {
        self.semantics().contains(Semantics::INSTRUCTION_BUDGET)
    }

    /// Returns true if r1 points to a context at entry, and the input memory is the value of map 0.
    #[inline]
    pub const fn has_context_argument(self) -> bool {
        self.semantics().contains(Semantics::CONTEXT_ARGUMENT)
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Dialect {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|dialect| dialect.name() == name).ok_or_else(|| {
            let known_names = Self::ALL.map(Self::name).join(", ");
            format!("unknown dialect `{name}`; expected one of {known_names}")
        })
    }
}
