//! Repair turns a program that a real verifier rejects into one that it accepts.

use crate::{create_fuzzer_with_config, generate_inputs};
use bpfdiff_fuzzer::{Config, Fuzzer};
use bpfdiff_ir::{
    FunctionId, Lowered, Node, Program,
    repair::{Edit, RepairRequest, repair},
};
use bpfdiff_isa::{Dialect, Reg, assemble};
use bpfdiff_model::{ExecutionResult, Model};
use bpfdiff_oracle::known::KnownIssues;
use std::assert_matches;

const MAX_REPAIR_ROUNDS: usize = 5;

/// A verifier's message, and the edit that repair applied for it.
#[derive(Debug)]
struct RepairRound {
    message: String,
    edit: Edit,
}

/// Builds a program with 16 bytes of memory from `statements`, which are separated by semicolons.
/// The statement `index` adds r2 to r1. An access through r1 is in bounds at offsets 0 to 8.
fn build_program(dialect: Dialect, statements: &str) -> Program {
    let mut program = Program::new(dialect);
    program.memory = vec![0xf8; 16];
    for statement in statements.split(';').map(str::trim).chain(["exit"]) {
        if statement == "index" {
            let node = Node::Index { pointer: Reg::R1, index: Reg::R2, mask: 7 };
            program.push(FunctionId::ENTRY, node);
            continue;
        }
        let insn = assemble(statement, dialect).unwrap().insns()[0];
        if insn.kind().has_target() {
            let next_label = program.new_label();
            program.push(FunctionId::ENTRY, Node::Jump(insn, next_label));
            program.push(FunctionId::ENTRY, Node::Label(next_label));
        } else if insn.base_register() == Some(Reg::R1) {
            program.push(FunctionId::ENTRY, Node::Access(insn, 0, 8));
        } else {
            program.push(FunctionId::ENTRY, Node::Insn(insn));
        }
    }
    program
}

/// Repairs the program of `statements` until `verifier` accepts it, and asserts that it returns.
fn repair_until_accepted(verifier: &str, statements: &str) -> Vec<RepairRound> {
    let mut runtime = bpfdiff_runtimes::select(verifier).unwrap().remove(0);
    let mut program = build_program(runtime.info().dialects[0], statements);
    let mut lowered = Lowered::default();
    let mut rounds = Vec::new();
    while rounds.len() < MAX_REPAIR_ROUNDS {
        lowered.lower(&program).unwrap();
        let Err(diagnostic) = runtime.verify(&lowered.case) else {
            let result = Model::default().run(&lowered.case, &mut ());
            assert_matches!(result, ExecutionResult::Returned(_));
            return rounds;
        };
        let site = lowered.source_site(diagnostic.slot.unwrap()).unwrap();
        let request =
            RepairRequest { site, problem: diagnostic.problem, register: diagnostic.register };
        let edit = repair(&mut program, request, 7 << 32);
        rounds.push(RepairRound { message: diagnostic.message, edit });
    }
    panic!("{verifier} still rejects `{statements}` after {rounds:?}");
}

/// Asserts that `verifier` first rejects `statements` with `expected_phrase`, and accepts them
/// after `expected_edits`.
fn assert_repaired(
    verifier: &str,
    statements: &str,
    expected_phrase: &str,
    expected_edits: &[Edit],
) {
    let rounds = repair_until_accepted(verifier, statements);
    let edits: Vec<_> = rounds.iter().map(|round| round.edit).collect();
    assert_eq!(edits, expected_edits, "{rounds:?}");
    assert!(rounds[0].message.contains(expected_phrase), "{rounds:?}");
}

fn create_fuzzer_with_repair(runtime_name: &str, repair: bool) -> Fuzzer {
    let config = Config { repair, ..Config::default() };
    create_fuzzer_with_config(runtime_name, &KnownIssues::built_in(), config)
}

#[test]
fn an_out_of_bounds_offset_is_clamped() {
    let edits = [Edit::ClampOffset];
    assert_repaired("prevail", "ldxdw r0, [r1+9]", "Upper bound must be at most 16", &edits);
    assert_repaired("prevail", "ldxdw r0, [r1-1]", "Lower bound must be at least 0", &edits);
}

#[test]
fn an_unbounded_index_is_masked() {
    let statements = "ldxb r2, [r1]; index; ldxdw r0, [r1]";
    assert_repaired("prevail", statements, "bound must be", &[Edit::BoundIndex]);
}

#[test]
fn a_divisor_that_may_be_zero_is_guarded() {
    let phrase = "Possible division by zero";
    let edit = Edit::GuardDivisor;
    assert_repaired("prevail", "ldxb r2, [r1]; mov r0, 9; div r0, r2", phrase, &[edit]);
    assert_repaired("prevail", "ldxdw r2, [r1]; mov r0, 9; sdiv32 r0, r2", phrase, &[edit, edit]);
    assert_repaired("sbpf-jit", "mod32 r0, 0", "division by 0", &[edit]);
}

#[test]
fn a_shift_that_exceeds_the_width_is_masked() {
    let statements = "mov r0, 1; lsh32 r0, 33";
    assert_repaired("sbpf-interp", statements, "Shift with overflow", &[Edit::MaskShift]);
}

#[test]
fn an_unclassified_rejection_replaces_the_instruction() {
    let edits = [Edit::Replace];
    for verifier in ["rbpf-interp", "sbpf-jit"] {
        assert_repaired(verifier, "jeq r10, r1, +0", "cannot write into register r10", &edits);
    }
    assert_repaired("prevail", "mov r0, 1; mul r0, r1", "Invalid type", &edits);
    assert_repaired("prevail", "mov r0, r1", "r0.type == number", &edits);
}

#[test]
fn an_access_that_no_guard_makes_safe_is_replaced() {
    assert_repaired("prevail", "mov r2, r10; ldxw r0, [r2-8]", "not numeric", &[Edit::Replace]);
}

/// solana-sbpf's verifier detects none of these faults, so only the model can request the repairs.
#[test]
fn faults_in_the_model_are_repaired() {
    let get_first_try_count =
        |fuzzer: &Fuzzer| fuzzer.stats().runtimes["sbpf-interp"].accepted_first_try;
    let count_returning_programs = |repair| {
        let mut fuzzer = create_fuzzer_with_repair("sbpf-interp", repair);
        let mut returning_count = 0;
        for bytes in generate_inputs(1, 2000) {
            let previous_count = get_first_try_count(&fuzzer);
            fuzzer.check_input(&bytes, &mut ());
            let is_accepted = get_first_try_count(&fuzzer) > previous_count;
            if is_accepted && fuzzer.export_last_program().expectation.is_some() {
                returning_count += 1;
            }
        }
        returning_count
    };
    let with_repair = count_returning_programs(true);
    let without_repair = count_returning_programs(false);
    assert!(with_repair > without_repair, "{with_repair} with repair, {without_repair} without");
}

#[test]
fn repair_raises_the_acceptance_rate_of_prevail() {
    let count_accepted_programs = |repair| {
        let mut fuzzer = create_fuzzer_with_repair("prevail", repair);
        for bytes in generate_inputs(2, 60) {
            fuzzer.check_input(&bytes, &mut ());
        }
        fuzzer.stats().runtimes["prevail"].accepted
    };
    let with_repair = count_accepted_programs(true);
    let without_repair = count_accepted_programs(false);
    assert!(with_repair >= 54, "{with_repair} of 60 accepted");
    assert!(
        with_repair >= without_repair + 6,
        "{with_repair} with repair, {without_repair} without"
    );
}
