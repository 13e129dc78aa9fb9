//! Round trips between cases and the text of `.data` files.

use bpfdiff_isa::{Code, Dialect, Semantics};
use bpfdiff_testcase::{Case, DataFile, Expectation, Map, MapKind};
use fastrand::Rng;

fn generate_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

/// Returns 20 valid instructions of `dialect`, with random opcodes and operands.
fn generate_code(rng: &mut Rng, dialect: Dialect) -> Code {
    let mut bytes = Vec::new();
    while bytes.len() < 20 * 8 {
        // Most forms require some of their fields to be zero.
        let mut slot = rng.u64(..);
        for field_mask in [0xf << 8, 0xf << 12, 0xffff << 16, 0xffff_ffff << 32] {
            if rng.bool() {
                slot &= !field_mask;
            }
        }
        if Code::decode(&slot.to_le_bytes(), dialect).is_ok() {
            bytes.extend(slot.to_le_bytes());
        }
    }
    Code::decode(&bytes, dialect).unwrap()
}

fn generate_case(rng: &mut Rng, dialect: Dialect) -> Case {
    let mut case = Case::new(generate_code(rng, dialect));
    let memory_len = rng.usize(..40);
    case.memory = generate_bytes(rng, memory_len);
    case.saves_registers = rng.bool();
    if dialect.semantics().contains(Semantics::CONFIGURABLE_VM) {
        case.settings.frame_size = 64 << rng.u32(..5);
        case.settings.max_frames = rng.u32(1..9);
        case.settings.frame_gaps &= rng.bool();
        case.settings.tuning = rng.u32(..);
    }
    if dialect.has_instruction_budget() && rng.bool() {
        case.settings.budget = Some(rng.u64(..3));
    }
    if dialect.has_context_argument() {
        let packet_len = rng.usize(14..64);
        case.environment.packet = generate_bytes(rng, packet_len);
        for kind in MapKind::all() {
            case.environment.maps.push(Map {
                kind,
                key_size: kind.fixed_key_size().unwrap_or(rng.u32(1..16)),
                value_size: kind.fixed_value_size().unwrap_or(rng.u32(1..16)),
                max_entries: if matches!(kind, MapKind::Arena | MapKind::ReadOnly) {
                    1
                } else {
                    rng.u32(1..16)
                },
            });
        }
    }
    case
}

#[test]
fn cases_round_trip_through_data_files() {
    let mut rng = Rng::with_seed(2);
    for dialect in Dialect::ALL.into_iter().cycle().take(70) {
        let case = generate_case(&mut rng, dialect);
        let expectation = rng.bool().then(|| Expectation::Result(rng.u64(..)));
        let file = DataFile { case, expectation };
        assert_eq!(file.display(rng.bool()).to_string().parse().as_ref(), Ok(&file));
    }
}
