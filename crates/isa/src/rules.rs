//! The rules of RFC 9669 that bytecode can violate, whatever it computes.

use crate::{
    code::Code,
    dialect::Dialect,
    encoding::Encoding,
    insn::{Insn, Slot},
    kind::InsnKind,
    named_enum,
};

named_enum! {
    /// A kind of invalid bytecode.
    Rule {
        /// The opcode is not assigned.
        UnknownOpcode = "unknown-opcode",
        /// The immediate of a byte swap or an atomic instruction selects no operation.
        UnknownOperation = "unknown-operation",
        /// A register number exceeds 10.
        UnknownRegister = "unknown-register",
        /// An unused `dst` field is not zero.
        UnusedDst = "unused-dst",
        /// An unused `src` field is not zero.
        UnusedSrc = "unused-src",
        /// An unused offset is not zero.
        UnusedOffset = "unused-offset",
        /// An unused immediate is not zero.
        UnusedImm = "unused-imm",
        /// The second slot of an `lddw` has a nonzero field other than its immediate.
        ReservedBits = "lddw-reserved-bits",
        /// The program ends inside an `lddw`.
        TruncatedLddw = "truncated-lddw",
        /// A jump targets a slot outside the program.
        JumpOutside = "jump-outside",
        /// A jump targets the second slot of an `lddw`.
        JumpIntoLddw = "jump-into-lddw",
        /// A local call targets a slot outside the program.
        CallOutside = "call-outside",
        /// A local call targets the second slot of an `lddw`.
        CallIntoLddw = "call-into-lddw",
    }
}

/// A group of rules that a validator either checks or does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleClass {
    /// Each instruction is a defined operation.
    Operations,
    /// Each register exists.
    Registers,
    /// Unused fields are zero.
    UnusedFields,
    /// Jumps and instructions stay inside the program.
    JumpTargets,
    /// Local calls target instructions.
    CallTargets,
}

impl Rule {
    /// Returns the class that the rule belongs to.
    pub fn class(self) -> RuleClass {
        match self {
            Self::UnknownOpcode | Self::UnknownOperation => RuleClass::Operations,
            Self::UnknownRegister => RuleClass::Registers,
            Self::UnusedDst
            | Self::UnusedSrc
            | Self::UnusedOffset
            | Self::UnusedImm
            | Self::ReservedBits => RuleClass::UnusedFields,
            Self::TruncatedLddw | Self::JumpOutside | Self::JumpIntoLddw => RuleClass::JumpTargets,
            Self::CallOutside | Self::CallIntoLddw => RuleClass::CallTargets,
        }
    }

    /// Returns a noun phrase for what violates the rule. Known issues match it, so it must not change.
    pub fn describe_violation(self) -> &'static str {
        match self {
            Self::UnknownOpcode => "an unassigned opcode",
            Self::UnknownOperation => "an immediate that selects no operation",
            Self::UnknownRegister => "a register above r10",
            Self::UnusedDst => "a nonzero unused dst field",
            Self::UnusedSrc => "a nonzero unused src field",
            Self::UnusedOffset => "a nonzero unused offset",
            Self::UnusedImm => "a nonzero unused immediate",
            Self::ReservedBits => "a nonzero reserved field in the second slot of an lddw",
            Self::TruncatedLddw => "an lddw without a second slot",
            Self::JumpOutside => "a jump out of the program",
            Self::JumpIntoLddw => "a jump into an lddw",
            Self::CallOutside => "a call out of the program",
            Self::CallIntoLddw => "a call into an lddw",
        }
    }
}

impl Code {
    /// Returns each violation, with the slot of its instruction. An encoding that the dialect lacks
    /// is no violation if RFC 9669 or Linux defines it, because a runtime may implement it.
    pub fn find_violations(&self) -> Vec<(Slot, Rule)> {
        let encoding = Encoding::for_dialect(self.dialect());
        let words = self.collect_words();
        let mut violations = Vec::new();
        let mut index = 0;
        while let Some(insn) = self.insns().get(index) {
            let (word, next_word) = (words[index], words.get(index + 1).copied());
            let slot = Slot(index as u32);
            let rule = match insn.kind() {
                InsnKind::Undecodable if is_extension(word, next_word) => None,
                InsnKind::Undecodable => encoding.find_violation(word, next_word),
                kind if kind.has_target() => self.check_target(slot, insn),
                _ => None,
            };
            violations.extend(rule.map(|rule| (slot, rule)));
            index += 1 + usize::from(encoding.is_wide(word));
        }
        violations
    }

    /// Returns the program with zero in each unused field, except in the instruction at `kept_slot`.
    pub fn clear_unused_fields(&self, kept_slot: Option<Slot>) -> Self {
        let encoding = Encoding::for_dialect(self.dialect());
        let mut words = self.collect_words();
        for (slot, rule) in self.find_violations() {
            if rule.class() == RuleClass::UnusedFields && Some(slot) != kept_slot {
                let word = encoding.clear_unused_fields(words[slot.index()]);
                words[slot.index()] = word;
                if let (true, Some(second)) =
                    (encoding.is_wide(word), words.get_mut(slot.index() + 1))
                {
                    *second &= u64::MAX << 32;
                }
            }
        }
        let slots: Vec<_> = words.into_iter().map(u64::to_le_bytes).collect();
        Self::decode_leniently(&slots, self.dialect())
    }

    /// Returns a program for each nonzero unused field in `slot`, in which all other unused fields are zero.
    pub fn isolate_unused_fields(&self, slot: Slot) -> Vec<Self> {
        const FIELD_MASKS: [u64; 4] = [0xf00, 0xf000, 0xffff_0000, u64::MAX << 32];
        let cleared = self.clear_unused_fields(None).collect_words();
        let unused_bits = self.collect_words()[slot.index()] ^ cleared[slot.index()];
        let isolate_field = |mask: u64| {
            let mut slots: Vec<_> = cleared.iter().map(|word| word.to_le_bytes()).collect();
            slots[slot.index()] = (cleared[slot.index()] | unused_bits & mask).to_le_bytes();
            Self::decode_leniently(&slots, self.dialect())
        };
        FIELD_MASKS.into_iter().filter(|mask| unused_bits & mask != 0).map(isolate_field).collect()
    }

    fn collect_words(&self) -> Vec<u64> {
        self.bytes().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    }

    fn check_target(&self, slot: Slot, insn: &Insn) -> Option<Rule> {
        let index = usize::try_from(slot.jump_target(insn.offset)).ok();
        let target = index.and_then(|index| self.insns().get(index)).map(Insn::kind);
        match (insn.kind(), target) {
            // Such a dialect reports a bad call when it is executed.
            (InsnKind::CallLocal, _) if self.dialect().has_defined_faults() => None,
            (InsnKind::CallLocal, None) => Some(Rule::CallOutside),
            (InsnKind::CallLocal, Some(InsnKind::Continuation)) => Some(Rule::CallIntoLddw),
            (_, None) => Some(Rule::JumpOutside),
            (_, Some(InsnKind::Continuation)) => Some(Rule::JumpIntoLddw),
            _ => None,
        }
    }
}

/// Returns true if `word` is an instruction of RFC 9669, or one that Linux has added since.
fn is_extension(word: u64, next_word: Option<u64>) -> bool {
    let is_linux_insn = match (word as u8, (word >> 16) as i16, word >> 32) {
        // `may_goto` and `gotox`.
        (0xe5 | 0x0d, ..) => true,
        // Load-acquire and store-release.
        (0xc3 | 0xcb | 0xd3 | 0xdb, _, 0x100 | 0x110) => true,
        // The address space cast, and the move of a per-CPU address.
        (0xbf, 1 | -1, _) => true,
        _ => false,
    };
    is_linux_insn || Encoding::for_dialect(Dialect::Rfc9669).decode(word, next_word).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assemble;

    fn create_code(source: &str, dialect: Dialect) -> Code {
        let bytes = assemble(&source.replace(';', "\n"), dialect).unwrap().bytes().to_vec();
        Code::decode_leniently(bytes.as_chunks().0, dialect)
    }

    #[test]
    fn each_violation_has_its_rule() {
        for (source, expected) in [
            (".slot 0xff", Some(Rule::UnknownOpcode)),
            (".slot 0x00000007000000dc", Some(Rule::UnknownOperation)),
            (".slot 0x00000007000001db", Some(Rule::UnknownOperation)),
            (".slot 0xb00f", Some(Rule::UnknownRegister)),
            (".slot 0x0195", Some(Rule::UnusedDst)),
            (".slot 0x1007", Some(Rule::UnusedSrc)),
            (".slot 0x00050007", Some(Rule::UnusedOffset)),
            (".slot 0x000000020000102f", Some(Rule::UnusedImm)),
            (".slot 0x18; .slot 0x100", Some(Rule::ReservedBits)),
            (".slot 0x18", Some(Rule::TruncatedLddw)),
            ("ja +0", Some(Rule::JumpOutside)),
            ("ja +1; lddw r0, 1", Some(Rule::JumpIntoLddw)),
            ("call local -2", Some(Rule::CallOutside)),
            ("call local +1; lddw r0, 1", Some(Rule::CallIntoLddw)),
            ("lddw r0, -1; ja -3", None),
            // `may_goto`, and a write to r10, which only the calling convention forbids.
            (".slot 0xe5", None),
            (".slot 0x0ab7", None),
        ] {
            let violations = create_code(source, Dialect::Rfc9669).find_violations();
            assert_eq!(
                violations,
                Vec::from_iter(expected.map(|rule| (Slot(0), rule))),
                "{source}"
            );
        }
    }

    #[test]
    fn a_standard_instruction_that_the_dialect_lacks_is_no_violation() {
        assert_eq!(create_code(".slot 0x00000010000000d7", Dialect::Rbpf).find_violations(), []);
    }

    #[test]
    fn unused_fields_are_cleared_in_both_slots_of_an_lddw() {
        let malformed = create_code(
            ".slot 0x000000020007102f; .slot 0x0000000100030018; .slot 0x0000000200000100",
            Dialect::Rfc9669,
        );
        assert_eq!(
            malformed.clear_unused_fields(None),
            create_code("mul r0, r1; lddw r0, 0x200000001", Dialect::Rfc9669)
        );
    }
}
