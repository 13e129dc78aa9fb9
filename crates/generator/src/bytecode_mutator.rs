//! Mutates lowered bytecode to produce programs that are almost valid.

use crate::{config, input::Input, rng::Rng, target::Target};
use bpfdiff_ir::Lowered;
use bpfdiff_isa::{Code, Insn, InsnKind, Reg};
use bpfdiff_model::helpers::Helper;

/// The encoding of `ja` with offset 0, which is the same in all dialects.
const JUMP_ENCODING: u64 = 0x05;
/// The encoding of `call local` with offset 0, which is the same in all dialects.
const LOCAL_CALL_ENCODING: u64 = 0x1085;

/// Applies up to three mutations to the bytecode of a lowered program.
pub struct BytecodeMutator {
    /// The seed of each mutation. A seed of zero disables the mutation.
    seeds: [u64; 3],
}

impl BytecodeMutator {
    /// Maximum instruction budget of a mutated program, which may loop forever.
    pub const MAX_STEPS: u64 = 4096;

    /// The number of statements that determine one mutated program.
    pub const STATEMENT_COUNT: usize = 3 + config::MAX_MUTATED_STATEMENTS;

    /// Creates a mutator from the first three statements, which it removes from `input`. Also
    /// restricts `target` to a short program without a deliberate fault.
    pub fn split_off(input: &mut Input<'_>, target: &mut Target) -> Self {
        target.max_statements = Some(config::MAX_MUTATED_STATEMENTS);
        target.allows_dense_programs = false;
        target.verifier_percent = 0;
        target.faults = &[];
        Self { seeds: std::array::from_fn(|_| input.take_first_seed()) }
    }

    /// Mutates the bytecode of `lowered.case`, and sets its `must_not_crash` flag.
    ///
    /// A mutation can delete slots, so [`Lowered::source_site`] is approximate afterwards.
    pub fn apply(&self, lowered: &mut Lowered) {
        let in_body = lowered.in_body();
        let body_indices: Vec<_> = (0..in_body.len()).filter(|&index| in_body[index]).collect();
        let mut slots = lowered.case.code.bytes().as_chunks().0.to_vec();
        for (index, &seed) in self.seeds.iter().enumerate() {
            let mut rng = Rng::new(seed);
            if seed != 0 && (index == 0 || rng.next_bool_with(config::ADDITIONAL_MUTATION)) {
                if index == 0 && rng.next_bool_with(config::UNUSED_FIELD_MUTATION) {
                    set_unused_field(
                        &mut slots,
                        lowered.case.code.insns(),
                        &body_indices,
                        &mut rng,
                    );
                } else {
                    mutate_slots(&mut slots, &body_indices, &mut rng);
                }
            }
        }
        let case = &mut lowered.case;
        case.code = Code::decode_leniently(&slots, case.dialect());
        case.must_not_crash = true;
        case.settings.budget = case.settings.budget.map(|budget| budget.min(Self::MAX_STEPS));
    }
}

/// Sets one field to a nonzero value, in one or in all of the instructions that do not use it.
/// `insns` is the decoding of `slots`.
fn set_unused_field(slots: &mut [[u8; 8]], insns: &[Insn], body_indices: &[usize], rng: &mut Rng) {
    let (shift, mask, is_used): (u32, u64, fn(&Insn) -> bool) = rng.choose(&[
        (
            8,
            0xf,
            (|insn| insn.rename_registers(|_| Reg::FRAME).dst == Reg::FRAME) as fn(&Insn) -> bool,
        ),
        (12, 0xf, |insn| insn.form.has_src()),
        (16, 0xffff, |insn| insn.kind().has_target() || insn.base_register().is_some()),
        (32, 0xffff_ffff, |insn| insn.form.has_imm() || insn.kind() == InsnKind::Continuation),
    ]);
    let value = (rng.next_immediate() as u64 & mask).max(1);
    let is_unused = |&index: &usize| {
        !is_used(&insns[index]) && u64::from_le_bytes(slots[index]) >> shift & mask == 0
    };
    let is_single = rng.next_bool();
    let mut indices = if is_single && rng.next_bool_with(config::MUTATION_IN_BODY) {
        body_indices.to_vec()
    } else {
        (0..slots.len()).collect()
    };
    indices.retain(is_unused);
    if is_single && !indices.is_empty() {
        indices = vec![rng.choose(&indices)];
    }
    for index in indices {
        slots[index] = (u64::from_le_bytes(slots[index]) | value << shift).to_le_bytes();
    }
}

/// Applies one random mutation. `slots` never grows, and never becomes empty.
fn mutate_slots(slots: &mut Vec<[u8; 8]>, body_indices: &[usize], rng: &mut Rng) {
    let last_index = slots.len() - 1;
    let random_index = rng.next_below(slots.len() as u32) as usize;
    let index = if rng.next_bool_with(config::MUTATION_IN_BODY) && !body_indices.is_empty() {
        rng.choose(body_indices).min(last_index)
    } else {
        rng.choose(&[random_index, last_index])
    };
    let distance = choose_jump_distance(rng, index, last_index, random_index);
    let random_slot = slots[random_index];
    let imm = rng.next_immediate();
    let random_byte = rng.next_u64() as u8;
    let slot = &mut slots[index];
    match rng.next_below(12) {
        // The opcode.
        0 => slot[0] = random_byte,
        1 => slot[0] = random_slot[0],
        2 => slot[0] ^= 1 << (random_byte % 8),
        // The destination register and the source register.
        3 => slot[1] = slot[1] & 0xf0 | rng.choose(&[10, 11, random_byte & 0xf]),
        4 => slot[1] = slot[1] & 0x0f | rng.choose(&[1, 2, 10, 11, random_byte & 0xf]) << 4,
        // The offset and the immediate.
        5 => slot[2..4].copy_from_slice(&(rng.choose(&[distance, imm]) as i16).to_le_bytes()),
        6 => slot[4..].copy_from_slice(&rng.choose(&[distance, imm]).to_le_bytes()),
        // The whole slot.
        7 => *slot = random_slot,
        8 => *slot = (JUMP_ENCODING | u64::from(distance as u16) << 16).to_le_bytes(),
        9 => {
            // A runtime without local calls may take the distance for a helper's number.
            let distance = rng.choose(&[distance, distance, Helper::Identity.id() as i32]);
            *slot = (LOCAL_CALL_ENCODING | (distance as u64) << 32).to_le_bytes();
        }
        // The length of the program.
        10 if last_index > 0 => {
            slots.remove(index);
        }
        _ => slots.truncate(index + 1),
    }
}

/// Chooses the offset of a jump at `index`. Its target is the first or the last slot, a slot just
/// outside the program, a nearby slot, or `random_index`.
fn choose_jump_distance(
    rng: &mut Rng,
    index: usize,
    last_index: usize,
    random_index: usize,
) -> i32 {
    let distance_to = |target: i32| target - index as i32 - 1;
    let short_distance = rng.next_below(9) as i32 - 4;
    rng.choose(&[
        distance_to(-1),
        distance_to(0),
        distance_to(last_index as i32),
        distance_to(last_index as i32 + 1),
        short_distance,
        short_distance,
        distance_to(random_index as i32),
    ])
}
