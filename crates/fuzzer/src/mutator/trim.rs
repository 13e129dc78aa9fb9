//! Finds the statements of an input that a coverage feature needs, one libFuzzer run at a time.

use bpfdiff_generator::{HEADER_BYTES, Header, MAX_ADJACENT_INSNS, STATEMENT_BYTES, Statement};
use bpfdiff_ir::Lowered;

/// Trimming ends once its programs have had this many slots, because some features need a long one.
const MAX_TOTAL_SLOTS: usize = 40_000;
/// Removing a statement changes the operand setup of later ones. So only the halves of a longer
/// input are tried, and the rest is left to the expansion, whose statements are independent.
const MAX_FINELY_TRIMMED_STATEMENTS: usize = 8;
/// The number of instructions that one candidate expands, so that it fits in an input.
const INSNS_PER_EXPANSION: usize = 120;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Zeroes this many of the header's optional fields. They select long or faulting programs.
    Header(usize),
    /// Removes ranges of statements.
    Statements,
    /// Replaces the statements with one for each instruction of their program, from this index on.
    /// Unlike those inside a compound statement, such instructions can be edited field by field.
    Expansion(usize),
    /// Removes ranges of the expanded statements.
    Instructions,
    Finished,
}

/// Delta debugging on one input.
pub(super) struct Trimmer {
    phase: Phase,
    /// The last input that had the feature.
    input: Vec<u8>,
    /// A statement for each instruction in the body of the program of `input`.
    instructions: Vec<Statement>,
    /// The range of statements that the next candidate lacks.
    start: usize,
    len: usize,
    /// The sum over all programs so far.
    slot_count: usize,
    /// Whether each statement of `input` is one instruction.
    pub(super) is_expanded: bool,
}

impl Trimmer {
    /// `input` must have a complete header.
    pub(super) fn new(input: &[u8]) -> Self {
        let phase = Phase::Header(Header::OPTIONAL_FIELDS.len());
        Self {
            phase,
            input: input.to_vec(),
            instructions: Vec::new(),
            start: 0,
            len: 0,
            slot_count: 0,
            is_expanded: false,
        }
    }

    pub(super) fn into_result(self) -> Vec<u8> {
        self.input
    }

    /// Returns the next input to try, or `None` if trimming has finished.
    pub(super) fn create_candidate(&self) -> Option<Vec<u8>> {
        let mut candidate = self.input.clone();
        match self.phase {
            Phase::Header(count) => {
                for field in Header::OPTIONAL_FIELDS.into_iter().take(count) {
                    candidate[field].fill(0);
                }
            }
            Phase::Statements | Phase::Instructions => {
                let to_offset =
                    |index: usize| self.input.len().min(HEADER_BYTES + index * STATEMENT_BYTES);
                candidate.drain(to_offset(self.start)..to_offset(self.start + self.len));
            }
            Phase::Expansion(start) => {
                candidate.truncate(HEADER_BYTES);
                let rest = self.instructions.get(start..).filter(|rest| !rest.is_empty())?;
                // Each instruction starts one group, because no setup separates those of a group.
                for group in
                    rest.windows(MAX_ADJACENT_INSNS.min(rest.len())).take(INSNS_PER_EXPANSION)
                {
                    candidate.extend(Statement { adjacency: 0, ..group[0] }.encode());
                    candidate.extend(group[1..].iter().flat_map(Statement::encode));
                }
            }
            Phase::Finished => return None,
        }
        Some(candidate)
    }

    /// Records the result of the last candidate, which is `input` and has generated `program`.
    pub(super) fn record_result(&mut self, input: &[u8], program: &Lowered, has_feature: bool) {
        self.slot_count += program.case.code.insns().len();
        if has_feature {
            self.is_expanded |= matches!(self.phase, Phase::Expansion(_));
            self.input = input.to_vec();
            let body = program
                .case
                .code
                .instructions()
                .filter(|(slot, _)| program.in_body()[slot.index()]);
            self.instructions = body.filter_map(|(_, insn)| Statement::from_insn(insn)).collect();
        }
        let half = self.count_statements().div_ceil(2);
        match (self.phase, has_feature) {
            (Phase::Header(_), true) => {
                (self.phase, self.start, self.len) = (Phase::Statements, 0, half)
            }
            (Phase::Expansion(_), true) => {
                (self.phase, self.start, self.len) = (Phase::Instructions, 0, half)
            }
            (Phase::Header(count @ 2..), false) => self.phase = Phase::Header(count - 1),
            (Phase::Expansion(start), false) => {
                self.phase = Phase::Expansion(start + INSNS_PER_EXPANSION)
            }
            (Phase::Header(_) | Phase::Finished, _) => self.phase = Phase::Finished,
            (_, true)
                if self.len > half
                    || self.count_statements() > MAX_FINELY_TRIMMED_STATEMENTS
                        && self.phase == Phase::Statements =>
            {
                (self.start, self.len) = (0, half)
            }
            (_, true) => {}
            (_, false) => self.start += self.len,
        }
        if self.start >= self.count_statements() {
            (self.start, self.len) = (0, if self.len > 1 { self.len.div_ceil(2) } else { 0 });
        }
        self.phase = match self.phase {
            _ if self.slot_count > MAX_TOTAL_SLOTS => Phase::Finished,
            Phase::Statements if self.len == 0 => Phase::Expansion(0),
            Phase::Statements
                if self.len < half && self.count_statements() > MAX_FINELY_TRIMMED_STATEMENTS =>
            {
                Phase::Expansion(0)
            }
            Phase::Instructions if self.len == 0 => Phase::Finished,
            phase => phase,
        };
    }

    fn count_statements(&self) -> usize {
        (self.input.len() - HEADER_BYTES).div_ceil(STATEMENT_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_generator::{Generator, Input, Target};
    use bpfdiff_ir::Program;
    use bpfdiff_isa::{AluOp, Dialect, Insn, InsnKind};

    fn generate_program(input: &[u8]) -> Lowered {
        let mut program = Program::new(Dialect::Rfc9669);
        Generator::default().generate_into(&Input::new(input), &Target::CONFORMANCE, &mut program);
        let mut lowered = Lowered::default();
        lowered.lower(&program).unwrap();
        lowered
    }

    /// Matches a left shift that is followed by an arithmetic right shift of the same register.
    fn has_feature(program: &Lowered) -> bool {
        let has_op =
            |insn: &Insn, expected| matches!(insn.kind(), InsnKind::Alu(op, ..) if op == expected);
        let mut pairs = program.case.code.insns().array_windows();
        pairs.any(|[first, second]| {
            has_op(first, AluOp::Lsh) && has_op(second, AluOp::Arsh) && first.dst == second.dst
        })
    }

    #[test]
    fn a_feature_ends_up_with_one_statement_for_each_of_its_instructions() {
        let mut rng = fastrand::Rng::with_seed(1);
        let inputs = std::iter::repeat_with(|| (0..4096).map(|_| rng.u8(..)).collect::<Vec<_>>());
        let mut exact_count = 0;
        for input in inputs.filter(|input| has_feature(&generate_program(input))).take(20) {
            let mut trimmer = Trimmer::new(&input);
            while let Some(candidate) = trimmer.create_candidate() {
                let program = generate_program(&candidate);
                trimmer.record_result(&candidate, &program, has_feature(&program));
            }
            let result = trimmer.into_result();
            assert!(has_feature(&generate_program(&result)));
            exact_count += usize::from(result.len() == HEADER_BYTES + 2 * STATEMENT_BYTES);
        }
        assert!(exact_count >= 16, "{exact_count} of 20 inputs were trimmed to two statements");
    }
}
