//! Pins the output of the generator, the mutators, repair and the model to recorded digests.
//!
//! Stored corpora keep their meaning only while an input decodes to the same program. After an
//! intentional change, copy the new digests from the failure message into this file.

use bpfdiff_generator::{BytecodeMutator, Generator, Header, Input, Target, mutate_seed_program};
use bpfdiff_ir::{
    Lowered, Program,
    repair::{RepairRequest, repair},
};
use bpfdiff_isa::{Dialect, Features, Problem, Reg, Slot};
use bpfdiff_model::{ExecutionResult, Fault, Model, Region, StopReason};
use bpfdiff_testcase::{Case, Exposure};

/// Number of inputs for each combination of a dialect and a target configuration.
const INPUT_COUNT: usize = 200;
/// Step limit of the model. Mutated programs can loop forever.
const STEP_LIMIT: u64 = 20_000;

const ALL_FAULTS: &[Fault] = &[
    Fault::BadAccess,
    Fault::DivisionByZero,
    Fault::DivisionOverflow,
    Fault::CallTooDeep,
    Fault::CallOutsideCode,
    Fault::UnsupportedInstruction,
    Fault::HelperFailed,
    Fault::RanOffTheEnd,
    Fault::OutOfBudget,
];

/// The SplitMix64 generator. Unlike a library's generator, its output cannot change in an upgrade.
struct SplitMix64(u64);

impl SplitMix64 {
    fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.0;
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    fn next_index(&mut self, len: usize) -> usize {
        (self.next_u64() % len as u64) as usize
    }
}

/// An FNV-1a digest of programs and of the model's results for them.
struct Digest {
    hash: u64,
    model: Model,
}

impl Digest {
    fn new() -> Self {
        let mut model = Model::default();
        model.set_step_limit(STEP_LIMIT);
        Self { hash: 0xcbf2_9ce4_8422_2325, model }
    }

    fn add_bytes(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.hash = (self.hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }

    fn add_integers(&mut self, integers: &[u64]) {
        for integer in integers {
            self.add_bytes(&integer.to_le_bytes());
        }
    }

    fn add_case(&mut self, case: &Case) {
        self.add_bytes(case.code.bytes());
        self.add_bytes(&case.memory);
        self.add_bytes(&case.environment.packet);
        for map in &case.environment.maps {
            self.add_bytes(map.to_string().as_bytes());
        }
        self.add_integers(&[
            case.settings.frame_size.into(),
            case.settings.max_frames.into(),
            case.settings.frame_gaps.into(),
            case.settings.budget.unwrap_or(u64::MAX),
            case.settings.tuning.into(),
            case.saves_registers.into(),
            case.must_not_crash.into(),
        ]);
        self.add_model_run(case);
    }

    fn add_model_run(&mut self, case: &Case) {
        let result = match self.model.run(case, &mut ()) {
            ExecutionResult::Returned(value) => [0, 0, value],
            ExecutionResult::Stopped(StopReason::Fault(fault), slot) => {
                [1, fault as u64, slot.0.into()]
            }
            ExecutionResult::Stopped(StopReason::Undefined(reason), slot) => {
                self.add_bytes(format!("{reason:?}").as_bytes());
                [2, 0, slot.0.into()]
            }
        };
        self.add_integers(&result);
        self.add_integers(&[self.model.steps()]);

        let memory = self.model.machine().memory();
        let mut final_state = memory.input.bytes().to_vec();
        if case.dialect().has_context_argument() {
            final_state.extend(memory.packet.bytes());
            for map in 1..=case.environment.maps.len() {
                for key in memory.maps.keys(map) {
                    final_state.extend(key);
                    final_state.extend(memory.maps.value(map, key).map_or_default(Region::bytes));
                }
            }
        }
        self.add_bytes(&final_state);
    }

    /// Lowers `program`, adds it to the digest, and returns the lowered program.
    fn add_program(&mut self, program: &Program) -> Lowered {
        let mut lowered = Lowered::default();
        let is_lowered = lowered.lower(program).is_ok();
        self.add_integers(&[is_lowered.into()]);
        self.add_case(&lowered.case);
        let body_size = lowered.in_body().iter().filter(|&&in_body| in_body).count();
        self.add_integers(&[body_size as u64]);
        lowered
    }
}

fn create_targets(dialect: Dialect) -> [Target; 4] {
    let base = Target { dialect, features: dialect.features(), ..Target::CONFORMANCE };
    let faults = if dialect.has_defined_faults() { ALL_FAULTS } else { &[Fault::BadAccess] };
    [
        Target { features: base.features & Target::CONFORMANCE.features, ..base },
        Target { exposure: Exposure::Stack, faults, max_statements: None, ..base },
        Target { exposure: Exposure::Memory, has_value_analysis: true, ..base },
        Target {
            features: base.features - Features::MIXED_CALLS - Features::JMP32,
            has_value_analysis: true,
            has_runtime_flags: true,
            max_branches: 6,
            faults,
            ..base
        },
    ]
}

/// Calls `add_input` for each input of each target of each dialect, and compares the digest of
/// each dialect with `expected`, which is in the order of [`Dialect::ALL`].
fn assert_digests(
    expected: [u64; Dialect::ALL.len()],
    mut add_input: impl FnMut(&mut Digest, Input<'_>, Target),
) {
    let actual = Dialect::ALL.map(|dialect| {
        let mut rng = SplitMix64(dialect as u64);
        let mut digest = Digest::new();
        for target in create_targets(dialect) {
            for index in 0..INPUT_COUNT {
                let len = 32 + rng.next_index(768);
                let mut bytes: Vec<u8> = (0..len).map(|_| rng.next_u64() as u8).collect();
                // Repeated statements make a program slow to generate, so most inputs have none.
                if index % 2 == 0 {
                    bytes[Header::REPEAT_SEED].fill(0);
                }
                add_input(&mut digest, Input::new(&bytes), target);
            }
        }
        digest.hash
    });
    assert!(actual == expected, "the digests changed to {actual:#018x?}");
}

#[test]
fn generated_programs_match_baseline() {
    let expected = [
        0x94af44970fdcc1cf,
        0xa0b988ef3e0acf47,
        0x6afa831b2098a412,
        0x0136c4c10828051b,
        0x167dc5e5fcb89d9d,
        0xee0912e9393f7c43,
        0x613ea036dc05de85,
        0x83493d8fb80be1ae,
        0x3a09d97169b0ef65,
        0x6d37b34aaf65a3ab,
    ];
    let mut generator = Generator::default();
    let mut program = Program::new(Dialect::Rfc9669);
    assert_digests(expected, |digest, input, target| {
        generator.set_boundary_values(!input.header.runtime.is_multiple_of(8));
        let fault = generator.generate_into(&input, &target, &mut program);
        digest.add_integers(&[fault.map_or(u64::MAX, |fault| fault as u64)]);
        digest.add_program(&program);
    });
}

#[test]
fn mutated_seed_programs_match_baseline() {
    let expected = [
        0x4c517407fd2704d4,
        0x954fd2bf0321d2e5,
        0xff102a1f4c60e8a7,
        0xd64cfdcace5f3978,
        0x7251682a7b3e66ef,
        0x8673c6c291acc4f1,
        0xf42b7884caee8a97,
        0x894b9c3d1dbd6bbd,
        0x9aae583ca4309e37,
        0x97f5c7df6649f707,
    ];
    let mut generator = Generator::default();
    let mut program = Program::new(Dialect::Rfc9669);
    assert_digests(expected, |digest, input, target| {
        generator.generate_into(&input, &target, &mut program);
        let seed = digest.add_program(&program).case;
        digest.add_program(&mutate_seed_program(&seed, &input, target.features));
    });
}

#[test]
fn mutated_bytecode_matches_baseline() {
    let expected = [
        0x97f53e19ee6d9610,
        0x2b5e3ad4e0077422,
        0x2225b2162c55ca1e,
        0x4d3aee5f40fae053,
        0x7eaf785732ff6b16,
        0x1e42da6368ac310b,
        0x6ca590e55ee33124,
        0x6940afa3d5ffb9e2,
        0x88de0e1ecca7b80d,
        0x1dc26330da299b53,
    ];
    let mut generator = Generator::default();
    let mut program = Program::new(Dialect::Rfc9669);
    assert_digests(expected, |digest, mut input, mut target| {
        let mutator = BytecodeMutator::split_off(&mut input, &mut target);
        generator.generate_into(&input, &target, &mut program);
        let mut lowered = digest.add_program(&program);
        mutator.apply(&mut lowered);
        digest.add_case(&lowered.case);
    });
}

#[test]
fn repaired_programs_match_baseline() {
    let expected = [
        0x5559c9bcd55c8754,
        0x397de21389ec875e,
        0xa7389b5739248c79,
        0xbb923d9ce2ddbab3,
        0xf325a0baca984b6a,
        0xcedeacb2df9faa7d,
        0x0b51635c80559a44,
        0x8237b794b49bc604,
        0x692b189fb3bde997,
        0xfecccbd5a90bb3e9,
    ];
    let mut generator = Generator::default();
    let mut program = Program::new(Dialect::Rfc9669);
    assert_digests(expected, |digest, input, target| {
        generator.generate_into(&input, &target, &mut program);
        let mut rng = SplitMix64(input.header.memory_seed);
        let mut lowered = Lowered::default();
        for problem in Problem::ALL {
            if lowered.lower(&program).is_err() {
                break;
            }
            let slot = Slot(rng.next_index(lowered.case.code.insns().len()) as u32);
            let site = lowered.source_site(slot).unwrap();
            let request = RepairRequest { site, problem, register: Some(Reg::R2) };
            let edit = repair(&mut program, request, rng.next_u64());
            digest.add_bytes(edit.name().as_bytes());
        }
        digest.add_program(&program);
    });
}
