//! Turns a fuzzer's bytes into an IR program, and selects the runtimes that receive it.

use crate::scheduler::{RuntimeGroup, RuntimeScheduler, receives_verifier_inputs};
use bpfdiff_generator::{
    BytecodeMutator, Generator, Idioms, Input, ProgramKind, Statement, Target, mutate_seed_program,
};
use bpfdiff_ir::{Lowered, Program};
use bpfdiff_model::{MAX_STEPS, required_features};
use bpfdiff_oracle::{Checker, RuntimeSet, convert_case};
use bpfdiff_testcase::Case;

/// One input in this many is a mutation of a seed program, if there are seeds.
const SEED_PERIOD: usize = 4;
/// The step limit for a mutated seed, because a mutation can create an endless loop.
const MAX_MUTATED_SEED_STEPS: u64 = 200_000;

/// How to process the program of one input.
pub(crate) struct Assignment {
    /// The runtimes that are offered the program.
    pub(crate) runtimes: RuntimeSet,
    /// The edits to apply to the lowered bytecode.
    pub(crate) bytecode_mutator: Option<BytecodeMutator>,
    /// False if the program is meant to fault or to be malformed.
    pub(crate) is_repairable: bool,
    /// The source of the choices that repair makes, and of further inputs for the program.
    pub(crate) repair_seed: u64,
    /// The model's step limit.
    pub(crate) max_steps: u64,
}

pub(crate) struct ProgramSource {
    scheduler: RuntimeScheduler,
    generator: Generator,
    seeds: Vec<Case>,
}

impl ProgramSource {
    pub(crate) fn new(checker: &Checker, mut generator: Generator, seeds: Vec<Case>) -> Self {
        generator.set_seed_idioms(Idioms::extract(seeds.iter().map(|seed| &seed.code)));
        Self { scheduler: RuntimeScheduler::new(checker), generator, seeds }
    }

    /// Returns the target and the runtimes that `input` selects.
    pub(crate) fn select_group(&self, input: &Input<'_>) -> RuntimeGroup {
        self.scheduler.select_group(&input.header)
    }

    /// Calls [`Generator::resolve_statements`] for the target that `input` selects.
    pub(crate) fn resolve_statements(&mut self, input: &Input<'_>) -> Vec<Statement> {
        self.generator.resolve_statements(input, &self.select_group(input).target)
    }

    /// Replaces `program` with the one that `input` encodes.
    pub(crate) fn decode_input(
        &mut self,
        mut input: Input<'_>,
        mutates_bytecode: bool,
        checker: &Checker,
        program: &mut Program,
    ) -> Assignment {
        let RuntimeGroup { mut target, mut runtimes, optional_runtimes } =
            self.scheduler.select_group(&input.header);
        let bytecode_mutator =
            mutates_bytecode.then(|| BytecodeMutator::split_off(&mut input, &mut target));
        let mut expected_fault = None;
        let mut max_steps = MAX_STEPS;
        let mut kind = ProgramKind::Ordinary;
        if let Some(mutated_seed) = self.mutate_seed(&input, &target) {
            *program = mutated_seed;
            max_steps = MAX_MUTATED_SEED_STEPS;
        } else {
            expected_fault = self.generator.generate_into(&input, &target, program);
            kind = self.generator.last_kind();
        }

        runtimes |= select_capable_runtimes(checker, optional_runtimes, program);
        runtimes = runtimes.filter(|index| {
            let info = checker.info(index);
            let is_suited = match kind {
                ProgramKind::Ordinary => true,
                ProgramKind::Dense => !info.has_quadratic_cost,
                ProgramKind::ForVerifier => receives_verifier_inputs(info, &target),
            };
            is_suited && info.supports_frame_count(program.dialect, program.settings.max_frames)
        });
        if let Some(fault) = expected_fault {
            runtimes = runtimes.filter(|index| checker.info(index).faults.contains(&fault));
        }
        Assignment {
            runtimes,
            is_repairable: expected_fault.is_none() && bytecode_mutator.is_none(),
            repair_seed: input.header.memory_seed,
            max_steps: if bytecode_mutator.is_some() {
                BytecodeMutator::MAX_STEPS
            } else {
                max_steps
            },
            bytecode_mutator,
        }
    }

    /// Replaces `program` with the generator's output for `bytes`, ignoring seeds and bytecode mutation.
    pub(crate) fn generate_program(&mut self, bytes: &[u8], program: &mut Program) {
        let input = Input::new(bytes);
        self.generator.generate_into(
            &input,
            &self.scheduler.select_group(&input.header).target,
            program,
        );
    }

    /// Returns a mutation of a seed if `input` selects one that `target` supports.
    fn mutate_seed(&self, input: &Input<'_>, target: &Target) -> Option<Program> {
        let selector = input.header.weights_seed as usize;
        if self.seeds.is_empty() || selector % SEED_PERIOD != 1 {
            return None;
        }
        let seed = &self.seeds[selector / SEED_PERIOD % self.seeds.len()];
        let seed = convert_case(seed, &[target.dialect], target.has_frame_gaps).ok()?;
        let is_supported = target.features.contains(required_features(&seed));
        is_supported.then(|| mutate_seed_program(&seed, input, target.features))
    }
}

/// Returns those of `candidates` that support every feature that `program` uses.
fn select_capable_runtimes(
    checker: &Checker,
    candidates: RuntimeSet,
    program: &Program,
) -> RuntimeSet {
    if candidates.is_empty() {
        return candidates;
    }
    let mut lowered = Lowered::default();
    if lowered.lower(program).is_err() {
        return RuntimeSet::default();
    }
    let required = required_features(&lowered.case);
    candidates.filter(|index| checker.info(index).features(program.dialect).contains(required))
}
