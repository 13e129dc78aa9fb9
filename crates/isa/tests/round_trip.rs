//! Round trips between bytes, decoded instructions and assembly text.

use bpfdiff_isa::{Code, Dialect, Features, Form, assemble};
use fastrand::Rng;
use std::collections::BTreeSet;

const LDDW_OPCODE: u64 = 0x18;

/// Returns an element of `common_values`, or with the same probability as each, a random value.
fn generate_field(rng: &mut Rng, common_values: &[u64]) -> u64 {
    let random_value = rng.u64(..);
    common_values.get(rng.usize(..=common_values.len())).copied().unwrap_or(random_value)
}

/// Returns the bytes of a random instruction that is valid in `dialect`. Fields are biased toward
/// the values that forms require, because uniformly random slots are rarely valid.
fn generate_insn_bytes(rng: &mut Rng, dialect: Dialect) -> Vec<u8> {
    loop {
        let opcode = u64::from(rng.u8(..));
        let dst = generate_field(rng, &[0]) & 0xf;
        let src = generate_field(rng, &[0, 1]) & 0xf;
        let offset = generate_field(rng, &[0, 0, 1, 8, 16, 32]) & 0xffff;
        let imm = generate_field(
            rng,
            &[
                0, 0, 1, 16, 32, 64, 0x40, 0x41, 0x50, 0x51, 0xa0, 0xa1, 0xe1, 0xf1, 0x100, 0x110,
                0x1_0000,
            ],
        );
        let slot = opcode | dst << 8 | src << 12 | offset << 16 | imm << 32;
        let mut bytes = slot.to_le_bytes().to_vec();
        if opcode == LDDW_OPCODE {
            bytes.extend((rng.u64(..) << 32).to_le_bytes());
        }
        if Code::decode(&bytes, dialect).is_ok() {
            return bytes;
        }
    }
}

#[test]
fn all_forms_round_trip_through_bytes_and_text() {
    let mut rng = Rng::with_seed(1);
    for dialect in Dialect::ALL {
        let bytes: Vec<_> =
            (0..60_000).flat_map(|_| generate_insn_bytes(&mut rng, dialect)).collect();
        let code = Code::decode(&bytes, dialect).unwrap();
        let forms: BTreeSet<_> = code.instructions().map(|(_, insn)| insn.form).collect();
        assert_eq!(forms, Form::all().filter(|&form| dialect.features().has(form)).collect());

        let mut encoded = Code::new(dialect);
        encoded.rewrite(dialect, |slots| {
            for (_, insn) in code.instructions() {
                insn.push_to(slots);
            }
        });
        assert!(encoded == code, "{dialect}: re-encoding changed the bytes");
        let text = code.display(true).to_string();
        assert!(
            assemble(&text, dialect).unwrap() == code,
            "{dialect}: reassembly changed the bytes"
        );

        let mut counts = [0; Form::COUNT];
        for (_, insn) in code.instructions() {
            counts[insn.form.index()] += 1;
            if counts[insn.form.index()] <= 30 {
                let text = insn.display_c_syntax().to_string();
                assert_eq!(
                    assemble(&text, dialect).unwrap().insns()[0],
                    *insn,
                    "{dialect}: {text}"
                );
            }
        }
    }
}

#[test]
fn forms_round_trip_through_kinds_and_names() {
    for form in Form::all() {
        assert_eq!(Form::from_kind(form.kind()), form);
        assert_eq!(Form::from_name(&form.to_string()), Some(form));
    }
}

#[test]
fn rfc_9669_has_157_platform_independent_forms() {
    let platform_features = Features::PLATFORM_OBJECTS | Features::PACKET_LOADS | Features::CALLX;
    let features = Dialect::Rfc9669.features() - platform_features;
    assert_eq!(Form::all().filter(|&form| features.has(form)).count(), 157);
}

#[test]
fn sbpf_encodings_match_the_specification() {
    for (text, dialect, expected) in [
        ("callx r3", Dialect::SbpfV0, [0x8d, 0, 0, 0, 3, 0, 0, 0]),
        ("callx r3", Dialect::SbpfV2, [0x8d, 0x30, 0, 0, 0, 0, 0, 0]),
        ("callx r3", Dialect::SbpfV3, [0x8d, 0x03, 0, 0, 0, 0, 0, 0]),
        ("srem64 r1, r2", Dialect::SbpfV2, [0xfe, 0x21, 0, 0, 0, 0, 0, 0]),
        ("ldxw r1, [r2+3]", Dialect::SbpfV2, [0x8c, 0x21, 3, 0, 0, 0, 0, 0]),
    ] {
        assert_eq!(assemble(text, dialect).unwrap().bytes(), expected, "{dialect}: {text}");
    }
}
