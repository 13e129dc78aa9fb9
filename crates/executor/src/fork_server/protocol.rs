//! The response that a fork server's child sends for each request.

use crate::{Claims, Crash, Ending, Entries, Observation, Outcome};
use bpfdiff_isa::Diagnostic;
use bpfdiff_model::helpers::HelperCall;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The granularity at which zero bytes are omitted from a serialized region.
const CHUNK_BYTES: usize = 256;

#[derive(Serialize, Deserialize)]
pub(super) struct Response {
    pub(super) outcome: OwnedOutcome,
    pub(super) cpu_time: Duration,
    /// The child exits after this response.
    pub(super) is_last: bool,
}

/// An [`Outcome`] that owns its buffers.
#[derive(Serialize, Deserialize)]
pub(super) enum OwnedOutcome {
    Completed(Box<OwnedObservation>),
    Accepted,
    Analysed(Claims),
    Rejected(Diagnostic),
    Crashed(Crash),
    TimedOut { console: Option<String> },
}

#[derive(Serialize, Deserialize)]
pub(super) struct OwnedObservation {
    ending: Ending,
    memory: Option<Vec<u8>>,
    stack: Option<SparseRegion>,
    helper_calls: Option<Vec<HelperCall>>,
    steps: Option<u64>,
    packet: Option<Vec<u8>>,
    maps: Vec<Option<Entries>>,
}

/// A region without its all-zero chunks. An SBPF stack has 256 KiB, nearly all of them zero.
#[derive(Serialize, Deserialize)]
struct SparseRegion {
    len: usize,
    /// Each nonzero chunk with its offset.
    chunks: Vec<(usize, Vec<u8>)>,
}

impl SparseRegion {
    fn new(bytes: &[u8]) -> Self {
        let mut chunks = Vec::new();
        for (index, chunk) in bytes.chunks(CHUNK_BYTES).enumerate() {
            if *chunk != [0; CHUNK_BYTES] {
                chunks.push((index * CHUNK_BYTES, chunk.to_vec()));
            }
        }
        Self { len: bytes.len(), chunks }
    }

    fn expand_into<'a>(&self, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        buffer.clear();
        buffer.resize(self.len, 0);
        for (offset, chunk) in &self.chunks {
            buffer[*offset..][..chunk.len()].copy_from_slice(chunk);
        }
        buffer
    }
}

impl From<Outcome<'_>> for OwnedOutcome {
    fn from(outcome: Outcome<'_>) -> Self {
        match outcome {
            Outcome::Completed(observation) => Self::Completed(Box::new(OwnedObservation {
                ending: observation.ending,
                memory: observation.memory.map(Vec::from),
                stack: observation.stack.map(SparseRegion::new),
                helper_calls: observation.helper_calls.map(Vec::from),
                steps: observation.steps,
                packet: observation.packet.map(Vec::from),
                maps: observation.maps.to_vec(),
            })),
            Outcome::Accepted => Self::Accepted,
            Outcome::Analysed(claims) => Self::Analysed(claims),
            Outcome::Rejected(diagnostic) => Self::Rejected(diagnostic),
            Outcome::Crashed(crash) => Self::Crashed(crash),
            Outcome::TimedOut { console } => Self::TimedOut { console },
        }
    }
}

impl OwnedOutcome {
    /// Borrows the outcome, expanding its stack into `stack_buffer`.
    pub(super) fn as_outcome<'a>(&'a self, stack_buffer: &'a mut Vec<u8>) -> Outcome<'a> {
        match self {
            Self::Completed(observation) => Outcome::Completed(Observation {
                ending: observation.ending.clone(),
                memory: observation.memory.as_deref(),
                stack: observation.stack.as_ref().map(|stack| stack.expand_into(stack_buffer)),
                helper_calls: observation.helper_calls.as_deref(),
                steps: observation.steps,
                packet: observation.packet.as_deref(),
                maps: &observation.maps,
            }),
            Self::Accepted => Outcome::Accepted,
            Self::Analysed(claims) => Outcome::Analysed(claims.clone()),
            Self::Rejected(diagnostic) => Outcome::Rejected(diagnostic.clone()),
            Self::Crashed(crash) => Outcome::Crashed(crash.clone()),
            Self::TimedOut { console } => Outcome::TimedOut { console: console.clone() },
        }
    }
}
