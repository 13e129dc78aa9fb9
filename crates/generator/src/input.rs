//! The layout of a fuzzer input. Missing bytes are read as zero, so any byte string is valid.

use crate::{
    config,
    statement::{STATEMENT_BYTES, Statement},
    target::Target,
};
use arbitrary::{Arbitrary, Unstructured};
use std::ops::Range;

/// Size of the encoded [`Header`] in bytes.
pub const HEADER_BYTES: usize = 24;

/// The choices that apply to a whole program. Zero selects the simplest option for each field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Selects the runtime for which the program is generated.
    pub runtime: u16,
    /// Selects one of that runtime's dialects.
    pub dialect: u16,
    /// Selects the number of passes over the statements. Several passes are rare, and produce
    /// a very long program. It also selects malformed programs.
    pub repeat_seed: u32,
    /// Selects the VM configuration, the layout, a deliberate fault, and the omitted safety checks.
    pub config_seed: u32,
    /// Selects the weights of the statement kinds.
    pub weights_seed: u32,
    /// Selects the input memory, which includes the initial register values.
    pub memory_seed: u64,
}

impl Header {
    /// The byte range of `runtime` and `dialect`.
    pub const SELECTOR: Range<usize> = 0..4;
    /// The byte range of `repeat_seed`.
    pub const REPEAT_SEED: Range<usize> = 4..8;
    /// The byte ranges of the fields that can be zeroed while most of the program stays the same:
    /// `repeat_seed` and `config_seed`.
    pub const OPTIONAL_FIELDS: [Range<usize>; 2] = [Self::REPEAT_SEED, 8..12];

    /// Returns true if the input is for one of the programs that [`Target::verifier_percent`] counts.
    pub fn selects_verifier_program(&self, target: &Target) -> bool {
        (self.config_seed >> 8) % 100 >= 100 - target.verifier_percent
    }

    /// Returns true if the input is for malformed programs, provided that a runtime has a validator.
    pub fn selects_malformed(&self) -> bool {
        self.repeat_seed % config::MALFORMED_PERIOD == config::MALFORMED_PERIOD - 1
    }
}

/// A fuzzer input, split into its header and its statements.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// The decoded header.
    pub header: Header,
    statement_bytes: &'a [u8],
}

impl<'a> Input<'a> {
    /// Decodes the header from the start of `bytes`. The remaining bytes are the statements.
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut bytes = Unstructured::new(bytes);
        let header = Header {
            runtime: read_integer(&mut bytes),
            dialect: read_integer(&mut bytes),
            repeat_seed: read_integer(&mut bytes),
            config_seed: read_integer(&mut bytes),
            weights_seed: read_integer(&mut bytes),
            memory_seed: read_integer(&mut bytes),
        };
        Self { header, statement_bytes: bytes.take_rest() }
    }

    /// Returns an input for the same runtimes, whose program is different and shorter for each
    /// `attempt` from 1 up.
    pub fn derive_substitute(&self, attempt: u32) -> Self {
        let salt = u64::from(attempt).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let header = Header {
            repeat_seed: 0,
            config_seed: 0,
            weights_seed: self.header.weights_seed ^ salt as u32,
            memory_seed: self.header.memory_seed ^ salt,
            ..self.header
        };
        // A start inside a statement changes every statement.
        let rest = self.statement_bytes.get(attempt as usize..).unwrap_or_default();
        Self { header, statement_bytes: &rest[..rest.len() >> attempt] }
    }

    /// Removes the first statement, and returns it as a seed. Returns 0 if there is none.
    pub(crate) fn take_first_seed(&mut self) -> u64 {
        let seed = self.statements().next().map_or(0, Statement::to_seed);
        *self = self.skip_statements(1);
        seed
    }

    /// Returns the input without its first `count` statements.
    pub fn skip_statements(&self, count: usize) -> Self {
        Self {
            statement_bytes: self
                .statement_bytes
                .get(count * STATEMENT_BYTES..)
                .unwrap_or_default(),
            ..*self
        }
    }

    /// Iterates over the decoded statements.
    pub fn statements(&self) -> impl Iterator<Item = Statement> + use<'a> {
        self.statement_bytes.chunks(STATEMENT_BYTES).map(Statement::decode)
    }
}

#[inline]
pub(crate) fn read_integer<'a, T: Arbitrary<'a> + Default>(bytes: &mut Unstructured<'a>) -> T {
    bytes.arbitrary().unwrap_or_default()
}
