//! Tests that the fields of a statement control its instruction, and that programs contain related
//! instructions, idioms and unusual layouts.

use bpfdiff_generator::{
    Generator, HEADER_BYTES, Idioms, Input, Literal, STATEMENT_BYTES, Statement, Target,
};
use bpfdiff_ir::{Lowered, Program};
use bpfdiff_isa::{AluOp, Code, Dialect, Features, Insn, InsnKind, Reg, Source, Width, assemble};
use bpfdiff_model::{ExecutionResult, Flow, Model, Step};
use bpfdiff_testcase::Case;
use fastrand::Rng;
use std::iter::repeat_with;

const TARGET: Target =
    Target { features: Features::CONFORMANCE.union(Features::RECURSION), ..Target::CONFORMANCE };

fn generate_case(generator: &mut Generator, bytes: &[u8], target: &Target) -> Case {
    let mut program = Program::new(Dialect::Rfc9669);
    generator.generate_into(&Input::new(bytes), target, &mut program);
    let mut lowered = Lowered::default();
    lowered.lower(&program).unwrap();
    lowered.case
}

fn generate_from_statements(statements: &[Statement]) -> Case {
    let bytes: Vec<_> = [0; HEADER_BYTES]
        .into_iter()
        .chain(statements.iter().flat_map(Statement::encode))
        .collect();
    generate_case(&mut Generator::default(), &bytes, &TARGET)
}

/// Returns the number of programs, out of 500 random ones, that satisfy `predicate`.
fn count_programs(
    mut generator: Generator,
    target: &Target,
    predicate: impl Fn(&Case) -> bool,
) -> usize {
    let mut rng = Rng::with_seed(1);
    let inputs = repeat_with(|| repeat_with(|| rng.u8(..)).take(4096).collect::<Vec<_>>());
    inputs
        .take(500)
        .filter(|bytes| predicate(&generate_case(&mut generator, bytes, target)))
        .count()
}

fn assemble_lines(source: &str) -> Code {
    assemble(&source.replace(';', "\n"), Dialect::Rfc9669).unwrap()
}

#[test]
fn a_statement_survives_encoding() {
    let mut rng = Rng::with_seed(1);
    for bytes in repeat_with(|| rng.u128(..).to_le_bytes()).take(100) {
        assert_eq!(Statement::decode(&bytes).encode(), bytes);
    }
}

#[test]
fn statements_reproduce_the_adjacent_instructions_that_they_are_made_from() {
    for source in [
        "add r3, 0x12345678; mul32 r3, r7; jsgt r3, -77, +0; xor r7, r3",
        "lddw r9, 0x1122334455667788; be16 r9; sth [r4-0x1234], 9",
        "ldxw r0, [r8+999]; lsh r0, 32; arsh r0, 32",
    ] {
        let code = assemble_lines(source);
        let statements: Vec<_> =
            code.instructions().filter_map(|(_, insn)| Statement::from_insn(insn)).collect();
        let clear_distance = |insn: &Insn| Insn {
            offset: if insn.kind().has_target() { 0 } else { insn.offset },
            ..*insn
        };
        let case = generate_from_statements(&statements);
        let insns: Vec<_> = case.code.insns().iter().map(clear_distance).collect();
        assert!(
            insns.windows(code.insns().len()).any(|window| window == code.insns()),
            "{source}:\n{}",
            case.code.display(true)
        );
    }
}

#[test]
fn one_byte_changes_one_operand() {
    let original = assemble_lines("xor r2, 0x11223344").insns()[0];
    let bytes = Statement::from_insn(&original).unwrap().encode();
    for (index, expected) in
        [(2, Insn { dst: Reg::R3, ..original }), (9, Insn { imm: 0x1122_3244, ..original })]
    {
        let mut changed_bytes: [u8; STATEMENT_BYTES] = bytes;
        changed_bytes[index] ^= 1;
        let [before, after] = [bytes, changed_bytes]
            .map(|bytes| generate_from_statements(&[Statement::decode(&bytes)]).code);
        let differences: Vec<_> =
            before.insns().iter().zip(after.insns()).filter(|(old, new)| old != new).collect();
        assert_eq!(differences, [(&original, &expected)]);
    }
}

#[test]
fn a_literal_operand_is_in_its_register() {
    let insn = assemble_lines("sub r4, r6").insns()[0];
    for (literal, value) in
        [(Literal::DstValue, 0xdead_beef), (Literal::SrcValue, 0xdead_beef_0bad_cafe)]
    {
        let mut statement = Statement::from_insn(&insn).unwrap();
        statement.set_literal(literal, value);
        let mut operands = Vec::new();
        Model::default().run(&generate_from_statements(&[statement]), &mut |step: &Step<'_>| {
            if *step.insn == insn {
                operands.push(if literal == Literal::DstValue { step.dst } else { step.src });
            }
        });
        assert_eq!(operands, [value]);
    }
}

/// Returns true if `case` has the forms and immediates of `pattern` in a row, on one destination.
fn contains_chain(case: &Case, pattern: &Code) -> bool {
    case.code.insns().windows(pattern.insns().len()).any(|window| {
        let mut pairs = window.iter().zip(pattern.insns());
        pairs.all(|(insn, expected)| {
            (insn.form, insn.imm, insn.dst) == (expected.form, expected.imm, window[0].dst)
        })
    })
}

#[test]
fn the_sign_extension_idiom_is_common() {
    let pattern = assemble_lines("lsh r0, 32; arsh r0, 32");
    let count =
        count_programs(Generator::default(), &TARGET, |case| contains_chain(case, &pattern));
    assert!(count > 100, "{count} of 500");
}

#[test]
fn the_idioms_of_seed_programs_are_instantiated() {
    let pattern = assemble_lines("xor r3, 0x5a5a1; mul r3, 0x71e33; sub r3, 0x9d1");
    let mut generator = Generator::default();
    generator.set_seed_idioms(Idioms::extract([&pattern]));
    assert!(count_programs(generator, &TARGET, |case| contains_chain(case, &pattern)) > 300);
    assert_eq!(
        count_programs(Generator::default(), &TARGET, |case| contains_chain(case, &pattern)),
        0
    );
}

#[test]
fn fragments_survive_formatting() {
    let code = assemble_lines(
        "jeq r1, 0, +3; lddw r2, 1; add r1, r2; jgt r1, r2, -5; exit; mov r0, 1; call 5; neg r0; neg r0",
    );
    let text = Idioms::extract([&code]).to_string();
    assert_eq!(text.lines().count(), 8, "{text}");
    assert_eq!(Idioms::extract([&assemble_lines(&text)]).to_string(), text);
}

#[test]
fn dividends_are_at_the_edges_of_the_largest_quotients() {
    let is_edge = |case: &Case| {
        let mut is_edge = false;
        Model::default().run(case, &mut |step: &Step<'_>| {
            is_edge |= step.insn.kind() == InsnKind::Alu(AluOp::Div, Width::W64, Source::Imm)
                && (100..1 << 31).contains(&step.src)
                && !step.src.is_power_of_two()
                && step.dst == u64::MAX / step.src * step.src - 1;
        });
        is_edge
    };
    assert!(count_programs(Generator::default(), &TARGET, is_edge) > 3);
}

#[test]
fn unusual_layouts_occur_in_programs_that_return() {
    fn falls_into_function(insns: &[Insn]) -> bool {
        insns.array_windows().any(|[call, next]| {
            call.kind() == InsnKind::CallLocal
                && call.offset == 1
                && next.written_register().is_some()
        })
    }
    type Layout = (&'static str, fn(&[Insn]) -> bool);
    let layouts: [Layout; 5] = [
        ("a call in slot 0", |insns| insns[0].kind() == InsnKind::CallLocal),
        ("a branch in slot 0", |insns| matches!(insns[0].kind(), InsnKind::Branch(..))),
        ("an lddw or a move in slot 0", |insns| {
            matches!(insns[0].kind(), InsnKind::LoadImm | InsnKind::Alu(..))
        }),
        ("a final backward jump", |insns| insns[insns.len() - 1].offset < 0),
        ("a fallthrough", falls_into_function),
    ];
    for (name, has_layout) in layouts {
        let is_match = |case: &Case| {
            has_layout(case.code.insns())
                && matches!(Model::default().run(case, &mut ()), ExecutionResult::Returned(_))
        };
        assert_ne!(count_programs(Generator::default(), &TARGET, is_match), 0, "{name}");
    }
}

#[test]
fn recursion_reaches_the_extended_call_depth_and_no_more() {
    let target = Target { extended_max_frames: Some(20), ..TARGET };
    let find_max_depth = |case: &Case| {
        let mut max_depth = 0;
        Model::default().run(case, &mut |step: &Step<'_>| {
            max_depth =
                max_depth.max(step.machine.depth() + usize::from(step.flow == Ok(Flow::Call)));
        });
        max_depth
    };
    assert_ne!(count_programs(Generator::default(), &target, |case| find_max_depth(case) == 19), 0);
    assert_eq!(count_programs(Generator::default(), &target, |case| find_max_depth(case) > 19), 0);
}
