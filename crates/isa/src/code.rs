//! A program in both decoded and encoded form.

use crate::{
    dialect::Dialect,
    encoding::Encoding,
    features::Features,
    insn::{Insn, Slot},
    kind::InsnKind,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Maximum number of slots in a program. It equals Linux's limit.
pub const MAX_SLOTS: usize = 1_000_000;

/// A slot does not hold a valid instruction of the dialect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("slot {slot}: {reason}")]
pub struct DecodeError {
    /// The invalid slot.
    pub slot: Slot,
    /// A description of the error.
    pub reason: String,
}

/// The bytecode of a program in one dialect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    dialect: Dialect,
    /// The decoded form of each element of `slots`.
    insns: Vec<Insn>,
    slots: Vec<[u8; 8]>,
}

impl Code {
    /// Creates an empty program in `dialect`.
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, insns: Vec::new(), slots: Vec::new() }
    }

    /// Replaces the program without reallocating its buffers, and returns the result of `write`.
    ///
    /// `write` receives an empty vector, and must append instructions of `dialect` to it with
    /// [`Insn::push_to`].
    pub fn rewrite<T>(&mut self, dialect: Dialect, write: impl FnOnce(&mut Vec<Insn>) -> T) -> T {
        self.dialect = dialect;
        self.insns.clear();
        let result = write(&mut self.insns);
        let encoding = Encoding::for_dialect(dialect);
        self.slots.clear();
        self.slots.extend(self.insns.iter().map(|insn| encoding.encode(insn).to_le_bytes()));
        result
    }

    /// Decodes `bytes` as a program in `dialect`.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` has more than [`MAX_SLOTS`] slots, ends in a partial slot, or contains an
    /// invalid instruction.
    pub fn decode(bytes: &[u8], dialect: Dialect) -> Result<Self, DecodeError> {
        let (slots, remainder) = bytes.as_chunks::<8>();
        if slots.len() > MAX_SLOTS {
            let reason =
                format!("program length {} exceeds the limit of {MAX_SLOTS} slots", slots.len());
            return Err(DecodeError { slot: Slot(MAX_SLOTS as u32), reason });
        }
        if !remainder.is_empty() {
            let reason = format!("truncated slot: expected 8 bytes, got {}", remainder.len());
            return Err(DecodeError { slot: Slot(slots.len() as u32), reason });
        }
        match Self::decode_slots(slots, dialect) {
            (code, None) => Ok(code),
            (_, Some(error)) => Err(error),
        }
    }

    /// Like [`Code::decode`], but an invalid slot becomes [`InsnKind::Undecodable`].
    pub fn decode_leniently(slots: &[[u8; 8]], dialect: Dialect) -> Self {
        Self::decode_slots(slots, dialect).0
    }

    /// Returns the leniently decoded program, and the error for its first invalid slot.
    fn decode_slots(slots: &[[u8; 8]], dialect: Dialect) -> (Self, Option<DecodeError>) {
        let encoding = Encoding::for_dialect(dialect);
        let get_word = |index: usize| slots.get(index).copied().map(u64::from_le_bytes);
        let mut insns = Vec::with_capacity(slots.len());
        let mut first_error = None;
        while let Some(word) = get_word(insns.len()) {
            match encoding.decode(word, get_word(insns.len() + 1)) {
                Ok(insn) => insn.push_to(&mut insns),
                Err(reason) => {
                    first_error
                        .get_or_insert(DecodeError { slot: Slot(insns.len() as u32), reason });
                    insns.push(Insn::undecodable(word));
                }
            }
        }
        (Self { dialect, insns, slots: slots.to_vec() }, first_error)
    }

    /// Returns the dialect of the program.
    #[inline]
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Returns one instruction for each slot. The second slot of a wide instruction has the kind
    /// [`InsnKind::Continuation`].
    #[inline]
    pub fn insns(&self) -> &[Insn] {
        &self.insns
    }

    /// Returns the encoded program.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.slots.as_flattened()
    }

    /// Returns each instruction with its first slot, skipping continuation slots.
    pub fn instructions(&self) -> impl Iterator<Item = (Slot, &Insn)> {
        (0..).map(Slot).zip(&self.insns).filter(|(_, insn)| insn.kind() != InsnKind::Continuation)
    }

    /// Returns the features that the program's instruction forms require.
    pub fn features(&self) -> Features {
        self.insns.iter().map(|insn| insn.form.feature()).collect()
    }
}

/// Serializes the dialect and the encoded slots. Deserialization decodes the slots leniently.
impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.dialect, &self.slots).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (dialect, slots) = <(Dialect, Vec<[u8; 8]>)>::deserialize(deserializer)?;
        Ok(Self::decode_leniently(&slots, dialect))
    }
}
