//! Property tests of the generator, over random inputs in all dialects.

use bpfdiff_generator::{Generator, HEADER_BYTES, Input, STATEMENT_BYTES, Target};
use bpfdiff_ir::{Evaluator, Lowered, Node, Program};
use bpfdiff_isa::{Code, Dialect, Form, Reg};
use bpfdiff_model::{ExecutionResult, Fault, Model, StopReason, Undefined};
use bpfdiff_testcase::Exposure;
use fastrand::Rng;

fn create_target(dialect: Dialect) -> Target {
    match dialect {
        Dialect::Rfc9669 => Target::CONFORMANCE,
        Dialect::Dpdk => Target { dialect, has_value_analysis: true, ..Target::CONFORMANCE },
        Dialect::Linux | Dialect::LinuxBigEndian => Target {
            dialect,
            features: dialect.features(),
            exposure: Exposure::Memory,
            has_value_analysis: true,
            ..Target::CONFORMANCE
        },
        _ => Target {
            dialect,
            features: dialect.features(),
            exposure: if dialect == Dialect::Rbpf { Exposure::Memory } else { Exposure::Stack },
            max_statements: None,
            ..Target::CONFORMANCE
        },
    }
}

fn generate_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

/// Returns `count` inputs of varied lengths, each with a target. Some consist of one repeated byte,
/// like the output of a test case minimizer.
fn generate_inputs(seed: u64, count: usize) -> impl Iterator<Item = (Vec<u8>, Target)> {
    let mut rng = Rng::with_seed(seed);
    Dialect::ALL.into_iter().cycle().take(count).map(move |dialect| {
        let len = rng.usize(..2048) >> rng.u32(..6);
        let bytes = match rng.u8(..16) {
            0 => vec![0; len],
            1 => vec![rng.u8(..); len],
            _ => generate_bytes(&mut rng, len),
        };
        (bytes, create_target(dialect))
    })
}

/// A generator with the program that it generated last.
struct Fixture {
    generator: Generator,
    program: Program,
}

impl Fixture {
    fn new() -> Self {
        Self { generator: Generator::default(), program: Program::new(Dialect::Rfc9669) }
    }

    fn generate_lowered(&mut self, bytes: &[u8], target: &Target) -> Lowered {
        self.generator.generate_into(&Input::new(bytes), target, &mut self.program);
        let mut lowered = Lowered::default();
        lowered.lower(&self.program).unwrap();
        lowered
    }
}

#[test]
fn any_input_generates_valid_terminating_bytecode() {
    let mut fixture = Fixture::new();
    let mut model = Model::default();
    let mut returned_count = 0;
    for (bytes, target) in generate_inputs(1, 4000) {
        let case = fixture.generate_lowered(&bytes, &target).case;
        assert!(Code::decode(case.code.bytes(), target.dialect).unwrap() == case.code);
        assert!(target.features.contains(case.code.features()));
        match model.run(&case, &mut ()) {
            ExecutionResult::Returned(_) => returned_count += 1,
            // An omitted safety check causes these results, until repair adds it.
            ExecutionResult::Stopped(
                StopReason::Fault(
                    Fault::BadAccess | Fault::DivisionByZero | Fault::DivisionOverflow,
                ),
                _,
            )
            | ExecutionResult::Stopped(
                StopReason::Undefined(Undefined::OutOfBounds | Undefined::UnprovableAccess),
                _,
            ) => {}
            ExecutionResult::Stopped(
                StopReason::Undefined(
                    Undefined::Argument
                    | Undefined::Branch
                    | Undefined::MisalignedAtomic
                    | Undefined::Result,
                ),
                _,
            ) if target.has_value_analysis => {}
            result => panic!("{result} in {}:\n{}", target.dialect, case.code.display(true)),
        }
    }
    assert!(returned_count > 3700, "only {returned_count} of 4000 programs returned");
}

#[test]
fn lowering_preserves_semantics() {
    let mut fixture = Fixture::new();
    let mut model = Model::default();
    let mut evaluator = Evaluator::default();
    for (bytes, target) in generate_inputs(2, 1500) {
        let model_result = model.run(&fixture.generate_lowered(&bytes, &target).case, &mut ());
        // The evaluator executes omitted checks, but the bytecode lacks them.
        let program = &fixture.program;
        if program
            .functions()
            .flat_map(|function| program.nodes(function))
            .any(|node| matches!(node, Node::OmittedCheck(..)))
        {
            continue;
        }
        evaluator.start(program);
        match (evaluator.resume(program), model_result) {
            (Ok(()), ExecutionResult::Returned(result)) => {
                assert_eq!(evaluator.result(), Some(result))
            }
            (Ok(()), ExecutionResult::Stopped(StopReason::Undefined(Undefined::Result), _)) => {
                assert!(!evaluator.machine.is_defined(Reg::R0))
            }
            (Err(reason), ExecutionResult::Stopped(expected, _)) => assert_eq!(reason, expected),
            other => panic!("the results of the IR and the bytecode differ: {other:?}"),
        }
        let ir_memory = evaluator.machine.memory();
        let bytecode_memory = model.machine().memory();
        assert_eq!(bytecode_memory.input.find_first_difference(ir_memory.input.bytes()), None);
        assert_eq!(bytecode_memory.stack.find_first_difference(ir_memory.stack.bytes()), None);
        assert_eq!(evaluator.steps(), model.steps());
    }
}

#[test]
fn lifting_round_trips_and_slots_map_to_source_nodes() {
    let mut fixture = Fixture::new();
    for (bytes, target) in generate_inputs(3, 200) {
        let lowered = fixture.generate_lowered(&bytes, &target);
        let mut relowered = Lowered::default();
        relowered.lower(&Program::lift(&lowered.case)).unwrap();
        assert!(relowered.case == lowered.case, "lifting and lowering changed the case");
        for (slot, insn) in lowered.case.code.instructions() {
            let source_insn = fixture.program.node(lowered.source_site(slot).unwrap()).insn();
            assert!(source_insn.is_none_or(
                |source_insn| (source_insn.form, source_insn.dst) == (insn.form, insn.dst)
            ));
        }
    }
}

#[test]
fn output_is_independent_of_previous_inputs() {
    let mut reused = Fixture::new();
    for (bytes, target) in generate_inputs(4, 500) {
        let expected = Fixture::new().generate_lowered(&bytes, &target).case;
        assert!(reused.generate_lowered(&bytes, &target).case == expected);
    }
}

#[test]
fn shorter_input_generates_shorter_program() {
    let mut fixture = Fixture::new();
    let mut rng = Rng::with_seed(5);
    let mut count_body_slots = |bytes: &[u8]| {
        let lowered = fixture.generate_lowered(bytes, &Target::CONFORMANCE);
        lowered.in_body().iter().filter(|&&in_body| in_body).count()
    };
    assert_eq!(count_body_slots(&[]), 0);
    for _ in 0..50 {
        let bytes = generate_bytes(&mut rng, 4096);
        assert!(
            [HEADER_BYTES, 256, 1024, 4096]
                .map(|len| count_body_slots(&bytes[..len]))
                .is_sorted_by(|a, b| a < b)
        );
    }
}

#[test]
fn changing_one_byte_preserves_most_instructions() {
    let mut fixture = Fixture::new();
    let mut rng = Rng::with_seed(6);
    let mut preserved_percentages = Vec::new();
    let mut generate_forms = |bytes: &[u8]| -> Vec<Form> {
        let code = fixture.generate_lowered(bytes, &Target::CONFORMANCE).case.code;
        code.instructions().map(|(_, insn)| insn.form).collect()
    };
    for _ in 0..40 {
        let mut bytes = generate_bytes(&mut rng, HEADER_BYTES + 100 * STATEMENT_BYTES);
        let before = generate_forms(&bytes);
        bytes[HEADER_BYTES + rng.usize(..100 * STATEMENT_BYTES)] ^= 1;
        preserved_percentages
            .push(100 * compute_lcs_length(&before, &generate_forms(&bytes)) / before.len());
    }
    let mean = preserved_percentages.iter().sum::<usize>() / preserved_percentages.len();
    assert!(
        (85..100).contains(&mean),
        "{mean}% of the instructions are preserved, expected 85% to 99%"
    );
}

/// Returns the length of the longest common subsequence of `a` and `b`.
fn compute_lcs_length(a: &[Form], b: &[Form]) -> usize {
    let mut row = vec![0; b.len() + 1];
    for x in a {
        let previous_row = row.clone();
        for (index, y) in b.iter().enumerate() {
            row[index + 1] = if x == y {
                previous_row[index] + 1
            } else {
                row[index].max(previous_row[index + 1])
            };
        }
    }
    row[b.len()]
}
