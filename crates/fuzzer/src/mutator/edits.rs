//! Structure-aware edits of a sequence of statements.

use bpfdiff_generator::{Literal, STATEMENT_BYTES, Statement};
use fastrand::Rng;
use std::collections::VecDeque;

const MAX_DONORS: usize = 256;
/// The number of most recent constants from which half of all constants are drawn.
const RECENT_CONSTANTS: usize = 8;
const LITERALS: [Literal; 5] =
    [Literal::Immediate, Literal::Immediate, Literal::Offset, Literal::DstValue, Literal::SrcValue];

#[derive(Default)]
pub(super) struct Editor {
    /// The constants that the runtimes compare with, in the order of discovery.
    constants: Vec<u64>,
    /// Statements of recent inputs with new coverage, for splicing.
    donors: VecDeque<Vec<Statement>>,
}

impl Editor {
    pub(super) fn add_constants(&mut self, constants: &[u64]) {
        self.constants.extend(constants);
    }

    pub(super) fn add_donor(&mut self, statements: Vec<Statement>) {
        self.donors.truncate(MAX_DONORS - 1);
        self.donors.push_front(statements);
    }

    /// Returns `parent` with about one edit for each statement.
    pub(super) fn edit_throughout(&self, rng: &mut Rng, parent: &[Statement]) -> Vec<Statement> {
        let mut statements = Vec::with_capacity(2 * parent.len());
        for chunk in parent.chunks(4) {
            let mut variant = chunk.to_vec();
            for _ in chunk {
                self.edit(rng, &mut variant);
            }
            statements.extend(variant);
        }
        statements
    }

    /// Returns about `capacity` statements, which are copies of `focus` with different edits. One
    /// long program tests them much faster than one program each would. With a `constant`, each
    /// copy has that as one literal.
    pub(super) fn concatenate_variants(
        &self,
        rng: &mut Rng,
        focus: &[Statement],
        constant: Option<u64>,
        capacity: usize,
    ) -> Vec<Statement> {
        let mut statements = Vec::with_capacity(capacity + focus.len());
        let mut variant = Vec::new();
        while statements.len() < capacity {
            variant.clear();
            variant.extend_from_slice(focus);
            if variant.is_empty() {
                variant.push(generate_statement(rng));
            }
            let edit_count = usize::from(constant.is_none()) + usize::from(rng.u8(..4) == 0);
            for _ in 0..edit_count {
                self.edit(rng, &mut variant);
            }
            if let Some(constant) = constant {
                // The comparison can be on the instruction before or after those of `focus`.
                if rng.u8(..3) == 0 {
                    let neighbor = generate_statement(rng);
                    insert_adjacent(rng, &mut variant, &[neighbor]);
                }
                let index = rng.usize(..variant.len());
                // The instruction may have no field for the constant.
                if rng.u8(..3) == 0 {
                    variant[index].operation = generate_statement(rng).operation;
                }
                set_constant(rng, &mut variant[index], constant);
            }
            variant[0].adjacency = 0;
            statements.extend_from_slice(&variant);
        }
        statements
    }

    /// Applies one random edit to `statements`, which is not empty and does not become so.
    fn edit(&self, rng: &mut Rng, statements: &mut Vec<Statement>) {
        let index = rng.usize(..statements.len());
        let nearby =
            statements[rng.usize(index.saturating_sub(2)..statements.len().min(index + 3))];
        let random = generate_statement(rng);
        let statement = &mut statements[index];
        // An edit that has more possible results is more frequent.
        match rng.u8(..40) {
            0..14 => statement.operation = random.operation,
            14..16 => statement.dst = random.dst,
            16..18 => statement.src = random.src,
            18 => statement.immediate = random.immediate,
            19 => statement.seed = random.seed,
            20 => match rng.u8(..3) {
                0 => statement.offset = random.offset,
                1 => statement.value_class = random.value_class,
                _ => statement.adjacency = !statement.adjacency,
            },
            21..25 => {
                let constant = self.choose_constant(rng);
                set_constant(rng, statement, constant);
            }
            25 => copy_operand(rng, &nearby, statement),
            26 if statements.len() > 1 => _ = statements.remove(index),
            26 | 27 => insert_adjacent(rng, statements, &[nearby]),
            28 if let Some(donor) = rng.choice(&self.donors) => {
                insert_adjacent(rng, statements, donor)
            }
            _ => insert_adjacent(rng, statements, &[random]),
        }
    }

    /// Returns a constant that a runtime compares with, or a small number. Those are not recorded.
    fn choose_constant(&self, rng: &mut Rng) -> u64 {
        let recent_start = self.constants.len().saturating_sub(RECENT_CONSTANTS);
        let candidates = match rng.u8(..3) {
            0 => &self.constants[..],
            1 => &self.constants[recent_start..],
            _ => &[],
        };
        rng.choice(candidates)
            .copied()
            .unwrap_or_else(|| (rng.i64(-256..256) >> rng.u32(..5)) as u64)
    }
}

fn generate_statement(rng: &mut Rng) -> Statement {
    let bytes: [u8; STATEMENT_BYTES] = rng.u128(..).to_le_bytes();
    let mut statement = Statement::decode(&bytes);
    // An absolute operation selects a single instruction, whatever the header's weights are.
    if rng.u8(..16) != 0 {
        statement.operation %= Statement::count_instruction_operations();
    }
    statement
}

/// Makes `constant`, or sometimes a part of it or a value next to it, a random literal of `statement`.
fn set_constant(rng: &mut Rng, statement: &mut Statement, constant: u64) {
    // A compiler compares a field in place, or several fields at once.
    let trailing_zero_bits = (constant.trailing_zeros() % u64::BITS) & !7;
    let constant = match constant >> [0, 0, trailing_zero_bits, 16, 32][rng.usize(..5)] {
        0 => constant,
        part => part,
    };
    let delta = [0, 0, 0, 0, 0, 0, 1, -1][rng.usize(..8)];
    statement
        .set_literal(LITERALS[rng.usize(..LITERALS.len())], constant.wrapping_add_signed(delta));
}

fn copy_operand(rng: &mut Rng, source: &Statement, statement: &mut Statement) {
    let register = if rng.bool() { source.dst } else { source.src };
    match rng.u8(..3) {
        0 => statement.dst = register,
        1 => statement.src = register,
        _ => {
            statement.immediate = source.immediate;
            statement.offset = source.offset;
            statement.value_class = source.value_class;
        }
    }
}

/// Inserts `new` so that its instructions directly precede or follow those of `statements`, or at
/// a random position.
fn insert_adjacent(rng: &mut Rng, statements: &mut Vec<Statement>, new: &[Statement]) {
    let random_index = rng.usize(..=statements.len());
    let index = [0, 0, statements.len(), statements.len(), random_index][rng.usize(..5)];
    statements.splice(index..index, new.iter().copied());
    for adjacent_index in [index, index + new.len()] {
        if let Some(statement) = statements.get_mut(adjacent_index) {
            statement.adjacency = u8::MAX;
        }
    }
}
