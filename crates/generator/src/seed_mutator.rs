//! Mutates the operations, immediates and inputs of a user-supplied seed program.

use crate::{config, input::Input, rng::Rng};
use bpfdiff_ir::{FunctionId, Node, Program, Site};
use bpfdiff_isa::{Features, Form, Insn, InsnKind, Width};
use bpfdiff_testcase::Case;

/// Returns the mutation of `seed` that `input` selects. The control flow and the register operands
/// stay the same, and new instruction forms use only `features`.
///
/// # Panics
///
/// May panic if `seed` has no instructions.
pub fn mutate_seed_program(seed: &Case, input: &Input<'_>, features: Features) -> Program {
    let mut program = Program::lift(seed);
    let mut rng = Rng::new(input.header.memory_seed);
    if rng.next_bool() {
        mutate_inputs(&mut program, &mut rng);
    }
    let mutation_count = rng.choose(&config::MUTATED_INSN_COUNTS);
    for statement in input.statements().take(mutation_count) {
        mutate_random_node(&mut program, &mut Rng::new(statement.to_seed()), features);
    }
    program
}

/// Replaces random words of the input memory and of the packet.
fn mutate_inputs(program: &mut Program, rng: &mut Rng) {
    let probability = rng.choose(&config::WORD_MUTATION_PROBABILITIES);
    for word in program.memory.chunks_mut(8).chain(program.environment.packet.chunks_mut(8)) {
        if rng.next_bool_with(probability) {
            let value =
                if rng.next_bool() { rng.next_boundary_value(Width::W64) } else { rng.next_u64() };
            word.copy_from_slice(&value.to_le_bytes()[..word.len()]);
        }
    }
}

fn mutate_random_node(program: &mut Program, rng: &mut Rng, features: Features) {
    // In a lifted program, labels have even indices and instructions have odd indices.
    let insn_count = program.nodes(FunctionId::ENTRY).len() as u32 / 2;
    let site = Site { function: FunctionId::ENTRY, index: 2 * rng.next_below(insn_count) + 1 };
    let mutated = match program.node(site) {
        Node::Insn(insn) => Node::Insn(mutate_insn(insn, rng, features)),
        Node::Jump(insn, target) => Node::Jump(mutate_insn(insn, rng, features), target),
        _ => return,
    };
    program.replace(site, mutated);
}

/// Returns `insn` with another immediate or a compatible form, or unchanged if it has neither.
fn mutate_insn(insn: Insn, rng: &mut Rng, features: Features) -> Insn {
    if insn.kind() == InsnKind::LoadImm {
        return Insn { imm: rng.next_boundary_value(Width::W64) as i64, ..insn };
    }
    let compatible_forms: Vec<_> = Form::all()
        .filter(|&form| features.has(form) && are_interchangeable(insn.kind(), form.kind()))
        .collect();
    if compatible_forms.is_empty() {
        return insn;
    }
    if insn.form.has_imm() && rng.next_bool() {
        return Insn { imm: rng.next_immediate().into(), ..insn };
    }
    Insn { form: rng.choose(&compatible_forms), ..insn }
}

/// Returns true if `old` and `new` are in the same instruction class and take the same operands.
fn are_interchangeable(old: InsnKind, new: InsnKind) -> bool {
    match (old, new) {
        (InsnKind::Alu(_, _, old_source), InsnKind::Alu(_, _, new_source))
        | (InsnKind::Branch(_, _, old_source), InsnKind::Branch(_, _, new_source))
        | (InsnKind::Store(_, old_source), InsnKind::Store(_, new_source)) => {
            old_source == new_source
        }
        (InsnKind::Load(_) | InsnKind::LoadSx(_), InsnKind::Load(_) | InsnKind::LoadSx(_))
        | (InsnKind::Swap(..), InsnKind::Swap(..))
        | (InsnKind::Atomic(..), InsnKind::Atomic(..)) => true,
        _ => false,
    }
}
