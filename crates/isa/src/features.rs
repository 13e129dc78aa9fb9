//! Capabilities that a dialect or a runtime can support.

use bitflags::bitflags;

bitflags! {
    /// Groups of instruction forms and helpers that a dialect or a runtime supports as a unit.
    ///
    /// Feature sets are additive: each dialect lists what it has, so a new flag is disabled
    /// everywhere until a dialect names it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u64 {
        /// The arithmetic, jump, load and store forms that no other feature covers.
        const BASE = 1;
        /// `neg` and `neg32`.
        const NEG = 1 << 1;
        /// Conversion to little-endian: `le16`, `le32` and `le64`.
        const LE = 1 << 2;
        /// `lddw` with a 64-bit immediate.
        const LDDW = 1 << 3;
        /// Conditional jumps that compare 32 bits.
        const JMP32 = 1 << 4;
        /// `sdiv` and `smod`.
        const SIGNED_DIVISION = 1 << 5;
        /// Sign-extending register moves.
        const MOVSX = 1 << 6;
        /// Sign-extending loads.
        const SIGNED_LOADS = 1 << 7;
        /// Unconditional byte swaps.
        const BSWAP = 1 << 8;
        /// `ja32`, the jump with a 32-bit offset.
        const LONG_JUMP = 1 << 9;
        /// Atomic addition without fetch.
        const ATOMIC_ADD = 1 << 10;
        /// All other atomic operations.
        const ATOMICS = 1 << 11;
        /// Helper calls, including helper 5, which bpf_conformance's runtimes provide.
        const HELPER_CALLS = 1 << 12;
        /// The helpers that only bpfdiff's adapters register.
        const PROBE_HELPERS = 1 << 13;
        /// Calls of functions in the same program.
        const LOCAL_CALLS = 1 << 14;
        /// Indirect calls through a register.
        const CALLX = 1 << 15;
        /// The legacy `ldabs` and `ldind` loads.
        const PACKET_LOADS = 1 << 16;
        /// `uhmul`, `shmul` and `hor`.
        const HIGH_HALF = 1 << 17;
        /// `lddw` of a map or a variable, and calls by BTF id.
        const PLATFORM_OBJECTS = 1 << 18;
        /// 64-bit unsigned division and remainder.
        const WIDE_DIVISION = 1 << 19;
        /// The Linux context, maps and map helpers.
        const MAPS = 1 << 20;
        /// The Linux helpers that return the packet length and copy packet bytes.
        const PACKET_HELPERS = 1 << 21;
        /// `bpf_tail_call`.
        const TAIL_CALLS = 1 << 22;
        /// Tail calls and local calls in the same program.
        const MIXED_CALLS = 1 << 23;
        /// Cycles in the control-flow graph.
        const LOOPS = 1 << 24;
        /// 32-bit arithmetic right shift.
        const ARSH32 = 1 << 25;
        /// `bpf_get_smp_processor_id`, which some kernels inline in the JIT.
        const PROCESSOR_ID = 1 << 26;
/// A function that calls itself.
        const RECURSION = 1 << 27;
        /// `may_goto`.
        const MAY_GOTO = 1 << 28;
        /// Load-acquire and store-release.
        const ACQUIRE_RELEASE = 1 << 29;
        /// `gotox`, and maps of jump targets.
        const JUMP_TABLES = 1 << 30;
        /// Arenas, and casts between their address spaces.
        const ARENAS = 1 << 31;
        /// Sign-extending loads from an arena.
        const ARENA_SIGNED_LOADS = 1 << 32;
        /// Atomic operations on an arena, except for the bitwise ones that fetch.
        const ARENA_ATOMICS = 1 << 33;
        /// The bitwise atomic operations that fetch, on an arena.
        const ARENA_BITWISE_FETCH = 1 << 34;
        /// `bpf_loop`.
        const CALLBACKS = 1 << 35;
        /// Open-coded numeric iterators.
        const ITERATORS = 1 << 36;
        /// Functions that are verified independently of their callers.
        const GLOBAL_FUNCTIONS = 1 << 37;
        /// Tail calls from a function other than the entry function.
        const CALLEE_TAIL_CALLS = 1 << 38;
        /// Frozen read-only maps.
        const READ_ONLY_DATA = 1 << 39;
        /// Per-CPU arrays and hash maps.
        const PER_CPU_MAPS = 1 << 40;
        /// LRU hash maps.
        const LRU_MAPS = 1 << 41;
        /// Dynptrs over map values.
        const DYNPTRS = 1 << 42;
        /// Dynptrs over the packet.
        const PACKET_DYNPTRS = 1 << 43;
        /// Traffic control classifiers.
        const TC_PROGRAMS = 1 << 44;
        /// Socket filters.
        const SOCKET_FILTERS = 1 << 45;
        /// Loading a program without any capability.
        const UNPRIVILEGED_LOADS = 1 << 46;
        /// The load flags `BPF_F_TEST_RND_HI32` and `BPF_F_TEST_STATE_FREQ`.
        const TEST_FLAGS = 1 << 47;
        /// An access through a pointer below the start of a map value or the packet, whose offset leads
        /// back into it.
        const POINTERS_BELOW_START = 1 << 48;
        /// Linux accepts a misaligned access to a map value or the packet.
        const MISALIGNED_ACCESSES = 1 << 49;
    }
}

impl Features {
    /// The features of RFC 9669 that need no platform support, so that any runtime with a
    /// bpf_conformance plugin can have them.
    pub const CONFORMANCE: Self = Self::BASE
        .union(Self::NEG)
        .union(Self::LE)
        .union(Self::LDDW)
        .union(Self::JMP32)
        .union(Self::SIGNED_DIVISION)
        .union(Self::MOVSX)
        .union(Self::SIGNED_LOADS)
        .union(Self::BSWAP)
        .union(Self::LONG_JUMP)
        .union(Self::ATOMIC_ADD)
        .union(Self::ATOMICS)
        .union(Self::HELPER_CALLS)
        .union(Self::LOCAL_CALLS)
        .union(Self::WIDE_DIVISION)
        .union(Self::LOOPS)
        .union(Self::ARSH32);

    /// Returns the name of each feature in the set, in kebab case.
    pub fn names(self) -> Vec<String> {
        self.iter_names().map(|(name, _)| name.to_lowercase().replace('_', "-")).collect()
    }
}
