//! The messages of the guest protocol.

use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, time::Duration};

/// The first message of a guest, which signals that it has booted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// The contents of `/proc/version`.
    pub kernel_banner: String,
}

/// One of the kernel's execution engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Engine {
    /// The JIT, without constant blinding.
    Jit,
    /// The interpreter, which `CONFIG_BPF_JIT_ALWAYS_ON` removes.
    Interpreter,
    /// The JIT, with constant blinding.
    Hardened,
}

/// A map to create.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Map {
    /// A `BPF_MAP_TYPE_*` constant.
    pub kind: u32,
    /// The size of a key, in bytes.
    pub key_size: u32,
    /// The size of a value, in bytes. For an arena, it is the number of bytes that are read back.
    pub value_size: u32,
    /// The maximum number of entries.
    pub max_entries: u32,
    /// Whether the map is frozen, and programs cannot write it.
    pub is_read_only: bool,
    /// The start of the value at key 0 of an array.
    #[serde(with = "serde_bytes")]
    pub initial_value: Vec<u8>,
    /// The slots in a jump table.
    pub targets: Vec<u32>,
}

/// The linkage and the parameters of a function. Each returns an `int`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signature {
    /// A static function. The verifier takes its arguments from each call.
    Static,
    /// A global function.
    Global {
        /// The number of its arguments.
        argument_count: u8,
        /// The index of the argument that is the context. All others are scalars.
        context_index: Option<u8>,
    },
}

/// Everything that determines how a program is loaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// A `BPF_PROG_TYPE_*` constant.
    pub kind: u32,
    /// The bytecode, which is little-endian regardless of the guest's byte order.
    #[serde(with = "serde_bytes")]
    pub code: Vec<u8>,
    /// The maps, to which `code` refers by index. One that it does not refer to is `None`.
    pub maps: Vec<Option<Map>>,
    /// The first slot of each function, in ascending order. If it is empty, the program has no BTF.
    pub functions: Vec<(u32, Signature)>,
    /// The slot of each kfunc call, with the kfunc's name.
    pub kfunc_calls: Vec<(u32, String)>,
    /// The `prog_flags` of `BPF_PROG_LOAD`.
    pub flags: u32,
    /// Whether the program is loaded without any capability.
    pub is_unprivileged: bool,
}

/// A request to load a program with fresh maps, and optionally to run it. If only the inputs differ
/// from the engine's previous request, the guest may reset the maps and reuse the loaded program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// The engine to load the program on.
    pub engine: Engine,
    /// The program.
    pub program: Program,
    /// The initial value at key 0 of map 0.
    #[serde(with = "serde_bytes")]
    pub memory: Vec<u8>,
    /// The packet that the program runs on.
    #[serde(with = "serde_bytes")]
    pub packet: Vec<u8>,
    /// The return value of the program at index 1 of each program array. Index 0 contains the
    /// requested program itself.
    pub tail_result: i32,
    /// The address at which an arena is mapped.
    pub arena_address: u64,
    /// The time after which the verifier is interrupted, and the program counts as rejected.
    pub verifier_timeout: Duration,
    /// Whether the reply to a load without a run is [`Status::Analysed`].
    pub needs_log: bool,
    /// Whether to run the program after loading it.
    pub should_run: bool,
    /// Whether to skip this request if the previous one in its batch was rejected or skipped.
    pub skip_after_rejection: bool,
}

/// The guest's response to one [`Request`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    /// The result of the request.
    pub status: Status,
    /// The duration of the request, by the guest's clock.
    pub microseconds: u64,
    /// The hash of each edge that the request has covered in the kernel, if KCOV is enabled.
    pub edges: Vec<u16>,
}

/// The result of a [`Request`] that did not crash the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// The verifier rejected the program. Contains the tail of its log, followed by the description
    /// of `errno`.
    Rejected(String),
    /// The kernel does not have the requested engine, or used a different one. Contains the reason.
    EngineUnavailable(String),
    /// The program was loaded and not run. Contains its size in bytes after the verifier's rewrites
    /// and constant blinding.
    Loaded(u32),
    /// The program was loaded and not run. Contains the verifier's level-2 log, which is empty if it
    /// would be too long.
    Analysed(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The program ran to completion.
    Completed(FinalState),
    /// The request was skipped because of [`Request::skip_after_rejection`].
    Skipped,
    /// A system call failed unexpectedly. Contains the error message.
    Failed(String),
}

/// The observable state after a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinalState {
    /// The low 32 bits of r0.
    pub result: u32,
    /// The contents of the packet.
    pub packet: Vec<u8>,
    /// The entries of each map, by index. An element is `None` for a map that the program cannot
    /// write or does not reference.
    pub maps: Vec<Option<Entries>>,
}

/// The keys and values of one map.
pub type Entries = BTreeMap<Vec<u8>, Vec<u8>>;
