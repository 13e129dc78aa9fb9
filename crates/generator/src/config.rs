//! All probabilities and ranges of the generator.
//!
//! The documentation of a `Probability` states the event. The elements of an array are equally
//! likely, so a repeated element has a higher weight.

use crate::rng::Probability;
use bpfdiff_isa::Features;
use bpfdiff_testcase::ProgramType;
use std::ops::RangeInclusive;

// Choices that are made once for each program.

/// Multipliers for the weight of a statement family. Each program draws one for each family (swarm
/// testing).
pub(crate) const SWARM_WEIGHTS: [u8; 8] = [1, 1, 1, 1, 1, 0, 2, 4];
/// Probabilities that an operand is set to a boundary value. Each program draws one.
pub(crate) const BOUNDARY_OPERAND_PROBABILITIES: [Probability; 3] =
    [Probability::percent(35), Probability::percent(15), Probability::percent(70)];
/// The probability of each number of passes over the statements. The rows are tried in order,
/// and the default is one pass.
pub(crate) const PASS_COUNTS: [(Probability, u32); 2] =
    [(Probability::one_in(320), 96), (Probability::one_in(64), 8)];
/// Maximum number of statements, so that the program of any input fits in a `.data` file.
pub(crate) const MAX_STATEMENTS: usize = 1 << 16;
/// Size in bytes of the input memory after the register area.
pub(crate) const DATA_SIZES: RangeInclusive<u32> = 8..=512;
/// Replaces `DATA_SIZES` if the epilogue must hash the whole input memory into r0.
pub(crate) const HASHED_DATA_SIZES: RangeInclusive<u32> = 8..=64;
/// A word of the input memory is a boundary value.
pub(crate) const BOUNDARY_MEMORY_WORD: Probability = Probability::percent(40);
/// Number of stack words that the entry function initializes and uses, unless the stack is zeroed.
pub(crate) const ENTRY_STACK_WORDS: RangeInclusive<u32> = 1..=6;
/// Number of stack words that any other function initializes and uses, unless the stack is zeroed.
pub(crate) const CALLEE_STACK_WORDS: RangeInclusive<u32> = 0..=2;
/// The program starts with a loop whose head is slot 0.
pub(crate) const ENTRY_LOOP: Probability = Probability::one_in(16);
/// The prologue does not overwrite the registers that the dialect zeroes.
pub(crate) const KEEP_ZEROED_REGISTERS: Probability = Probability::one_in(8);
/// The program has jumps over long runs of dead code.
pub(crate) const FAR_JUMPS: Probability = Probability::one_in(8);
/// A program with far jumps has one jump with the maximum 16-bit offset.
pub(crate) const MAX_OFFSET_JUMP: Probability = Probability::one_in(96);
/// All statements run inside nested calls. This requires fixed addresses.
pub(crate) const NESTED_BODY: Probability = Probability::percent(33);
/// The call depth of a nested body.
pub(crate) const BODY_DEPTHS: RangeInclusive<u32> = 2..=7;
/// Slot 0 holds a random instruction, instead of the start of the prologue.
pub(crate) const ENTRY_INSN: Probability = Probability::one_in(4);
/// Each function ends in a backward jump to its `exit`.
pub(crate) const FINAL_BACKWARD_JUMP: Probability = Probability::one_in(16);
/// The entry function falls through into a function that it has called.
pub(crate) const FALLTHROUGH: Probability = Probability::one_in(96);
/// Recursion goes as deep as the runtime allows, if that is deeper than its dialect requires.
pub(crate) const EXTENDED_CALL_DEPTH: Probability = Probability::one_in(8);
/// The program ends in one of the target's faults.
pub(crate) const DELIBERATE_FAULT: Probability = Probability::one_in(16);
/// Maximum number of statements in such a program, unless it has several passes.
pub(crate) const MAX_STATEMENTS_BEFORE_FAULT: usize = 200;
/// A program for a target without value analysis may omit safety checks.
pub(crate) const OMIT_CHECKS_WITHOUT_ANALYSIS: Probability = Probability::one_in(32);
/// Maximum number of safety checks that a program omits, if it may omit any.
pub(crate) const OMITTED_CHECK_LIMITS: RangeInclusive<u32> = 0..=3;
/// A safety check is omitted, while the program is below its limit.
pub(crate) const OMIT_CHECK: Probability = Probability::percent(25);

// Packets, maps and the Linux verifier.

/// A program for Linux may omit safety checks. A rejection costs as much time as several loads.
pub(crate) const OMIT_CHECKS_ON_LINUX: Probability = Probability::percent(40);
/// A program for Linux may use `COSTLY_FEATURES`.
pub(crate) const COSTLY_PROGRAM: Probability = Probability::percent(40);
/// A program for Linux that has none of those features and omits no check is dense.
pub(crate) const DENSE_PROGRAM: Probability = Probability::percent(75);
/// The factor by which a dense program may exceed the target's number of statements.
pub(crate) const DENSE_LENGTH_FACTOR: usize = 8;
/// The number of passes over the statements of a dense program.
pub(crate) const DENSE_PASS_COUNT: u32 = 4;
/// The features that multiply the paths that the verifier follows, or that are slow to set up,
/// with the probability that such a program has each.
pub(crate) const COSTLY_FEATURES: [(Features, Probability); 7] = [
    (Features::TAIL_CALLS, Probability::percent(35)),
    (Features::MAY_GOTO, Probability::percent(40)),
    (Features::JUMP_TABLES, Probability::percent(50)),
    (Features::ARENAS, Probability::percent(20)),
    (Features::CALLBACKS, Probability::percent(50)),
    (Features::ITERATORS, Probability::percent(50)),
    (Features::LRU_MAPS, Probability::percent(20)),
];
/// Maximum number of statements in a program for Linux that has such a feature, has no privileges,
/// or omits a safety check.
pub(crate) const MAX_COSTLY_STATEMENTS: usize = 48;
/// The probability that any program may use each of these features.
pub(crate) const OPTIONAL_FEATURES: [(Features, Probability); 4] = [
    (Features::GLOBAL_FUNCTIONS, Probability::percent(30)),
    (Features::PER_CPU_MAPS, Probability::percent(30)),
    (Features::DYNPTRS, Probability::percent(25)),
    (Features::PACKET_DYNPTRS, Probability::percent(20)),
];
/// The unit of weight for the statements of such features, whose programs are short.
pub(crate) const COSTLY_WEIGHT: usize = 4;
/// The type of a program.
pub(crate) const PROGRAM_TYPES: [ProgramType; 5] =
    [ProgramType::Xdp, ProgramType::Xdp, ProgramType::Tc, ProgramType::Tc, ProgramType::Socket];
/// A socket filter is loaded without privileges.
pub(crate) const UNPRIVILEGED: Probability = Probability::percent(35);
/// A loop also has a `may_goto` that leaves it, in a program that may use that.
pub(crate) const MAY_GOTO_IN_LOOP: Probability = Probability::percent(50);
/// A callback can end its loop early.
pub(crate) const CALLBACK_BREAK: Probability = Probability::percent(30);
/// Number of statements in a callback, or in the body of a loop over an iterator.
pub(crate) const ITERATED_STATEMENTS: RangeInclusive<u32> = 0..=5;
/// Number of calls of a function that makes a tail call, around the kernel's limit of 33.
pub(crate) const TAIL_CALL_COUNTS: RangeInclusive<u32> = 32..=36;
/// Number of entries of a jump table.
pub(crate) const JUMP_TABLE_SIZES: [u32; 3] = [2, 4, 4];
/// The `max_entries` of an LRU map. Half as many updates cannot evict an entry.
pub(crate) const LRU_ENTRY_COUNT: u32 = 128;
/// Number of operations on a new dynptr.
pub(crate) const DYNPTR_OPERATIONS: RangeInclusive<u32> = 1..=3;
/// Stack bytes for each function of a Linux program with calls. The verifier limits the sum over a
/// call chain to 512 bytes.
pub(crate) const LINUX_FRAME_BYTES: usize = 64;
/// Size of the packet in bytes.
pub(crate) const PACKET_SIZES: RangeInclusive<u32> = 14..=200;
/// Masks that bound a variable offset into the packet.
pub(crate) const PACKET_INDEX_MASKS: [i32; 4] = [1, 7, 12, 63];
/// Maximum number of bytes that a helper copies to or from the packet.
pub(crate) const MAX_PACKET_COPY_BYTES: u32 = 24;
/// Size of a map key in bytes, unless the map type fixes it.
pub(crate) const MAP_KEY_SIZES: [u32; 2] = [4, 8];
/// Size of a map value in bytes, unless the map type fixes it.
pub(crate) const MAP_VALUE_SIZES: RangeInclusive<u32> = 8..=48;
/// The `max_entries` of a map.
pub(crate) const MAP_ENTRY_COUNTS: RangeInclusive<u32> = 1..=4;
/// A map key or a packet offset that is passed to a helper is out of range.
pub(crate) const OUT_OF_RANGE_ARGUMENT: Probability = Probability::percent(15);
/// A lookup in a hash map is preceded by an update of the same key.
pub(crate) const UPDATE_BEFORE_LOOKUP: Probability = Probability::percent(60);
/// The `flags` argument of `bpf_map_update_elem`.
pub(crate) const UPDATE_FLAGS: [u64; 5] = [0, 0, 0, 1, 2];
/// Number of accesses through a pointer directly after its null check or bounds check.
pub(crate) const GUARDED_ACCESSES: RangeInclusive<u32> = 1..=3;
/// Number of further statements in the block that such a check guards.
pub(crate) const GUARDED_STATEMENTS: RangeInclusive<u32> = 0..=4;
/// A guarded access has a variable offset.
pub(crate) const INDEXED_GUARDED_ACCESS: Probability = Probability::percent(15);
/// A boundary value is computed from a fresh load, so that the verifier cannot track it.
pub(crate) const RELOADED_VALUE: Probability = Probability::percent(25);

// The configuration of a configurable VM.

/// Pairs of frame size and frame count. They are small, because clearing and comparing a large
/// stack is slow.
pub(crate) const STACK_LAYOUTS: [(u32, u32); 6] =
    [(512, 8), (512, 12), (256, 16), (64, 64), (1024, 4), (4096, 2)];
/// The stack has the dialect's default layout instead of one of `STACK_LAYOUTS`.
pub(crate) const DEFAULT_STACK: Probability = Probability::one_in(64);
/// Frame gaps are disabled.
pub(crate) const NO_FRAME_GAPS: Probability = Probability::percent(25);
/// The program has no instruction budget.
pub(crate) const NO_BUDGET: Probability = Probability::one_in(16);
/// The budget equals the program's step count, or exceeds it by one.
pub(crate) const TIGHT_BUDGET: Probability = Probability::percent(50);
/// The budget of a program that is not meant to come close to it.
pub(crate) const LARGE_BUDGET: u64 = 5_000_000;

// Choices that are made for each statement.

/// An instruction is adjacent to the previous one: the setup of both precedes the first.
pub(crate) const ADJACENT_INSN: Probability = Probability::percent(65);
/// Maximum number of instructions in a group of adjacent instructions.
pub const MAX_ADJACENT_INSNS: usize = 4;
/// The immediate of a multiplication or a division is one that compilers strength-reduce.
pub(crate) const REDUCIBLE_FACTOR: Probability = Probability::percent(30);
/// A dividend is at the edge of a quotient.
pub(crate) const QUOTIENT_BOUNDARY: Probability = Probability::percent(25);
/// A boundary value is computed from the register's old value, which prevents constant folding.
pub(crate) const OPAQUE_VALUE: Probability = Probability::percent(12);
/// A boundary value comes from the table instead of a bit pattern.
pub(crate) const TABLE_VALUE: Probability = Probability::percent(75);
/// An immediate comes from the table instead of a bit pattern.
pub(crate) const TABLE_IMMEDIATE: Probability = Probability::percent(70);
/// The upper 32 bits of a 32-bit operand are random.
pub(crate) const RANDOM_UPPER_HALF: Probability = Probability::percent(35);
/// The operands of a comparison are equal, or differ minimally.
pub(crate) const BOUNDARY_COMPARISON: Probability = Probability::percent(40);
/// A jump has a negative offset.
pub(crate) const BACKWARD_JUMP: Probability = Probability::percent(8);
/// A jump goes through a trampoline.
pub(crate) const TRAMPOLINE: Probability = Probability::percent(20);
/// Number of statements between a jump and its trampoline.
pub(crate) const TRAMPOLINE_DISTANCES: [u32; 6] = [12, 12, 24, 60, 160, 300];
/// The weight of `ja`. All other forms have weight 1.
pub(crate) const UNCONDITIONAL_JUMP_WEIGHT: usize = 3;
/// A single slot of dead code is an `exit`.
pub(crate) const DEAD_EXIT: Probability = Probability::one_in(24);
/// Number of slots of dead code that a jump skips by default.
pub(crate) const NEAR_DISTANCES: [u32; 16] = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 2, 2, 3, 4];
/// Jump distances in slots that compile to about 128 bytes, the limit of an 8-bit host offset.
pub(crate) const MEDIUM_DISTANCES: RangeInclusive<u32> = 5..=48;
/// Jump distances in slots around the limits of narrow offset fields.
pub(crate) const FAR_DISTANCES: [u32; 10] = [63, 64, 126, 127, 128, 129, 255, 256, 600, 1024];
/// In a program with far jumps, a jump uses `MEDIUM_DISTANCES`.
pub(crate) const MEDIUM_JUMP: Probability = Probability::percent(30);
/// In a program with far jumps, a jump uses `FAR_DISTANCES`.
pub(crate) const FAR_JUMP: Probability = Probability::percent(6);
/// Number of statements between a jump that is not taken and its target.
pub(crate) const BRANCH_STATEMENTS: RangeInclusive<u32> = 0..=2;
/// Number of statements in a loop body.
pub(crate) const LOOP_STATEMENTS: RangeInclusive<u32> = 1..=8;
/// Number of statements in a function body.
pub(crate) const FUNCTION_STATEMENTS: RangeInclusive<u32> = 0..=16;
/// Number of iterations of a loop.
pub(crate) const ITERATION_COUNTS: [u32; 8] = [2, 2, 2, 2, 3, 3, 4, 9];
/// Maximum product of the iteration counts of nested loops.
pub(crate) const MAX_NESTED_ITERATIONS: u32 = 16;
/// A random instruction directly follows a call, or starts a function.
pub(crate) const INSN_AFTER_CALL: Probability = Probability::percent(50);
/// A call tries to reuse an existing function.
pub(crate) const REUSE_FUNCTION: Probability = Probability::percent(30);
/// Maximum number of steps that a call of an existing function adds, over all loop iterations.
pub(crate) const MAX_REUSED_FUNCTION_STEPS: u64 = 400;
/// A call nests to the maximum depth that the VM allows.
pub(crate) const MAX_DEPTH_CALL: Probability = Probability::one_in(12);
/// Number of statements in each function of such a call chain, after its callee returns.
pub(crate) const STATEMENTS_AFTER_RETURN: u32 = 12;
/// An access uses a new pointer although a register already points into its region.
pub(crate) const NEW_POINTER: Probability = Probability::percent(35);
/// An access includes the first or the last usable byte of its region.
pub(crate) const REGION_BOUNDARY: Probability = Probability::percent(15);
/// The offset of an access is not rounded down to a multiple of its size.
pub(crate) const UNALIGNED_ACCESS: Probability = Probability::percent(25);
/// Displacements around the limits of host instruction encodings.
pub(crate) const DISPLACEMENTS: [i32; 20] = [
    0, 0, 0, 1, -1, 8, 127, 128, -128, -129, 255, 256, -256, 2047, 2048, -2048, 4095, 4096, 32_767,
    -32_768,
];

// Windows of related instructions, and idioms.

/// The weight of a window of random related instructions.
pub(crate) const RELATED_WEIGHT: usize = 64;
/// Number of instructions in such a window.
pub(crate) const RELATED_LENGTHS: [usize; 8] = [2, 4, 4, 5, 6, 6, 7, 8];
/// An arithmetic instruction in such a window has any form, instead of a common one.
pub(crate) const UNCOMMON_FORM: Probability = Probability::percent(8);
/// An instruction has the same form as the previous one.
pub(crate) const REPEATED_FORM: Probability = Probability::percent(4);
/// An instruction has another width than the rest of its window.
pub(crate) const OTHER_WIDTH: Probability = Probability::percent(8);
/// An access has a random size, instead of that of the previous one.
pub(crate) const OTHER_SIZE: Probability = Probability::percent(35);
/// An immediate is related to the previous one in its window.
pub(crate) const RELATED_IMMEDIATE: Probability = Probability::percent(40);
/// An unrelated immediate is one of the few that optimizers have rules for.
pub(crate) const SIMPLE_IMMEDIATE: Probability = Probability::percent(35);
/// Any other is one that the built-in fragments have for the same operation.
pub(crate) const COMPILED_IMMEDIATE: Probability = Probability::percent(60);
/// A window ends in a jump on its last result.
pub(crate) const FINAL_BRANCH: Probability = Probability::percent(25);
/// The immediate of a jump is next to the value that its window has computed.
pub(crate) const MATCHED_IMMEDIATE: Probability = Probability::percent(30);
/// The same for a register that the window uses first in that jump.
pub(crate) const MATCHED_REGISTER: Probability = Probability::percent(50);
/// Number of jumps from outside that target an instruction of a window other than the first.
pub(crate) const INNER_JUMP_COUNTS: [u32; 8] = [0, 0, 0, 0, 0, 1, 2, 2];
/// A window's register is equal or adjacent to another operand of the window on entry.
pub(crate) const RELATED_OPERAND: Probability = Probability::percent(25);
/// A register that a window first divides by a constant is at the edge of a quotient on entry.
pub(crate) const QUOTIENT_BOUNDARY_IN_WINDOW: Probability = Probability::percent(60);
/// The weight of an idiom.
pub(crate) const IDIOM_WEIGHT: usize = 56;
/// Maximum number of instructions that an idiom takes from a fragment.
pub(crate) const IDIOM_LENGTHS: [usize; 8] = [3, 3, 4, 4, 5, 5, 6, 8];
/// Number of instructions in an idiom whose two registers are exchanged.
pub(crate) const IDIOM_COMMUTATION_COUNTS: [usize; 4] = [0, 0, 1, 2];
/// Number of mutations of an idiom.
pub(crate) const IDIOM_MUTATION_COUNTS: [usize; 8] = [0, 0, 1, 1, 2, 2, 2, 3];

// Bytecode mutation.

/// One input in this many selects malformed programs.
pub(crate) const MALFORMED_PERIOD: u32 = 32;

/// Maximum number of statements in a program whose bytecode is mutated. In a short program a
/// mutation is likely to be executed, and the other instructions are likely to be accepted.
pub(crate) const MAX_MUTATED_STATEMENTS: usize = 12;
/// The first mutation sets a field that its instruction does not use.
pub(crate) const UNUSED_FIELD_MUTATION: Probability = Probability::percent(33);
/// A mutation after the first is applied.
pub(crate) const ADDITIONAL_MUTATION: Probability = Probability::percent(30);
/// A mutation is in the program body. Otherwise it is in any slot, or in the last slot.
pub(crate) const MUTATION_IN_BODY: Probability = Probability::percent(75);

// Mutation of seed programs.

/// Probabilities that a word of the memory or the packet is replaced. Each mutation draws one.
pub(crate) const WORD_MUTATION_PROBABILITIES: [Probability; 3] =
    [Probability::percent(10), Probability::percent(50), Probability::percent(100)];
/// Number of instructions that are mutated.
pub(crate) const MUTATED_INSN_COUNTS: [usize; 5] = [0, 1, 2, 4, 16];
