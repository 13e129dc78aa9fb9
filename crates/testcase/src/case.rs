//! A test case: a program with all inputs that determine its execution.

use crate::environment::Environment;
use bpfdiff_isa::{Code, Dialect, InsnKind, Reg, Semantics};

/// The configuration of the virtual machine.
///
/// The stack layout can differ from [`VmConfig::for_dialect`] only in a dialect with
/// [`Semantics::CONFIGURABLE_VM`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct VmConfig {
    /// Size of a stack frame in bytes. It is a power of two.
    pub frame_size: u32,
    /// Maximum number of live frames, including the entry function's.
    pub max_frames: u32,
    /// Whether an unmapped gap of `frame_size` bytes follows each frame.
    pub frame_gaps: bool,
    /// Maximum number of instructions that the program may execute, or `None` for no limit.
    pub budget: Option<u64>,
    /// Flags that an adapter maps to runtime options, none of which may change a result. Zero
    /// selects the runtime's defaults.
    pub tuning: u32,
}

impl VmConfig {
    /// The `tuning` bits that make Linux load a program with `BPF_F_TEST_RND_HI32`.
    pub const RANDOM_UPPER_HALVES: u32 = 0b1110;
    /// The bit of `tuning` that selects the most capable CPU of a Linux guest, instead of the baseline.
    pub const CAPABLE_CPU: u32 = 1;
    /// The `tuning` bits that make Linux load a program with `BPF_F_TEST_STATE_FREQ`.
    pub const FREQUENT_CHECKPOINTS: u32 = 0b1111_0000;

    /// The `tuning` bits that make a runtime with an engine also report its verifier's claims.
    pub const REPORTED_CLAIMS: u32 = 0b111_0000_0000;

    /// Returns true if `tuning` has all of `bits`.
    pub const fn has_tuning(&self, bits: u32) -> bool {
        self.tuning & bits == bits
    }

    /// Returns the default configuration of `dialect`.
    pub fn for_dialect(dialect: Dialect) -> Self {
        Self {
            frame_size: dialect.default_frame_size(),
            max_frames: dialect.default_max_frames(),
            frame_gaps: dialect.semantics().contains(Semantics::FRAME_GAPS),
            budget: None,
            tuning: 0,
        }
    }

    /// Returns the total size of all frames in bytes, excluding gaps.
    pub const fn stack_size(&self) -> usize {
        self.frame_size as usize * self.max_frames as usize
    }
}

/// How much of a program's final state a runtime reports. Each level includes the previous ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exposure {
    /// The return value in r0.
    Result,
    /// The final contents of the input memory.
    Memory,
    /// The final contents of the stack.
    Stack,
}

/// A program with its inputs.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Case {
    /// The bytecode and its dialect.
    pub code: Code,
    /// The input memory. r1 points to it at entry, unless [`Dialect::has_context_argument`] is
    /// true, in which case it is the value of map 0.
    pub memory: Vec<u8>,
    /// The program type, packet and maps.
    pub environment: Environment,
    /// The configuration of the virtual machine.
    pub settings: VmConfig,
    /// Whether the program stores r0 to r9 at the start of `memory` before it exits. If so, a
    /// mismatch in those bytes is reported as a mismatch of the register.
    pub saves_registers: bool,
    /// Whether runtimes execute the program even if its result is undefined in the model. A runtime
    /// may then reject the program or return any result, but must not crash.
    pub must_not_crash: bool,
    /// Whether any rejection of the program is a finding, even by a runtime that does not declare
    /// its features, or whose verifier analyses values.
    pub must_load: bool,
}

impl Case {
    /// Size in bytes of the area at the start of `memory` in which r0 to r9 are saved.
    pub const REGISTER_AREA_BYTES: usize = 80;

    /// Creates a case for `code` with empty memory and the defaults of its dialect.
    pub fn new(code: Code) -> Self {
        Self {
            environment: Environment::for_dialect(code.dialect()),
            settings: VmConfig::for_dialect(code.dialect()),
            code,
            memory: Vec::new(),
            saves_registers: false,
            must_not_crash: false,
            must_load: false,
        }
    }

    /// Returns the dialect of the bytecode.
    #[inline]
    pub fn dialect(&self) -> Dialect {
        self.code.dialect()
    }

    /// Returns the first slot of each function that is called or used as a callback, in ascending
    /// order. A slot may be outside the program.
    pub fn find_function_starts(&self) -> Vec<i64> {
        let mut starts = Vec::new();
        for (slot, insn) in self.code.instructions() {
            if matches!(insn.kind(), InsnKind::CallLocal | InsnKind::LoadObject(_)) {
                starts.extend(insn.get_code_distance().map(|distance| slot.jump_target(distance)));
            }
        }
        starts.sort_unstable();
        starts.dedup();
        starts
    }

    /// Returns the offset in `memory` at which a program with `saves_registers` stores `reg`.
    pub const fn saved_register_offset(reg: Reg) -> usize {
        reg.index() * 8
    }
}

/// A runtime's limits on local calls, where they are below those of its dialect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallLimits {
    /// The maximum number of frames, including the entry function's.
    pub max_frames: u32,
    /// The number of bytes below r10 that each function may use in a program with local calls.
    pub frame_bytes: usize,
}
