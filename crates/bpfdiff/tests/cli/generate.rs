//! `bpfdiff generate`, and the quality of its programs.

use crate::support::{assert_contains, run_bpfdiff};
use bpfdiff::{Case, KnownIssues};
use bpfdiff_fuzzer::{Config, Fuzzer, generate_random_input};
use bpfdiff_generator::Target;
use bpfdiff_isa::{Form, InsnKind, Reg};
use bpfdiff_model::{ExecutionResult, Model, Step};
use std::{assert_matches, collections::BTreeSet, fs};
use tempfile::tempdir;

#[test]
fn generated_files_use_no_extensions_and_state_the_correct_result() {
    let directory = tempdir().unwrap();
    run_bpfdiff(directory.path(), "generate --count 20 --out a --seed 3 --raw").assert_status(0);
    let output = run_bpfdiff(directory.path(), "run a --runtimes model");
    assert_eq!(output.collect_field("cases", "verdict"), ["agree"; 20]);
    for entry in fs::read_dir(directory.path().join("a")).unwrap() {
        let text = fs::read_to_string(entry.unwrap().path()).unwrap();
        assert_contains(&text, "-- raw\n0x");
        assert_contains(&text, "-- result\n0x");
        assert!(!text.contains(['#', '.']), "unexpected comment or directive in:\n{text}");
    }
}

/// An executed arithmetic instruction in the body of a program.
#[derive(Clone, Copy)]
struct RegisterWrite {
    /// The number of steps up to and including the instruction.
    step_number: u64,
    register: Reg,
}

/// The properties of one run on the model.
struct Trace {
    result: ExecutionResult,
    forms: BTreeSet<Form>,
    register_writes: Vec<RegisterWrite>,
    /// The number of distinct body instructions that were executed.
    reached_count: usize,
}

/// Runs `case`, and asserts that it stays within the limits of bpf_conformance's runtimes.
/// `in_body` is true for each slot outside the prologue and the epilogue.
fn trace_case(case: &Case, in_body: &[bool]) -> Trace {
    let mut model = Model::default();
    let mut forms = BTreeSet::new();
    let mut register_writes = Vec::new();
    let mut step_number = 0;
    let result = model.run(case, &mut |step: &Step<'_>| {
        step_number += 1;
        forms.insert(step.insn.form);
        assert!(step.machine.depth() < 8);
        match step.insn.kind() {
            InsnKind::CallHelper => assert_ne!(step.machine.value(Reg::R0), 0),
            InsnKind::Alu(..) | InsnKind::Neg(_) | InsnKind::MovSx(..) | InsnKind::Swap(..)
                if in_body[step.slot.index()] =>
            {
                register_writes.push(RegisterWrite { step_number, register: step.insn.dst });
            }
            _ => {}
        }
    });
    assert_matches!(result, ExecutionResult::Returned(_));
    assert!(model.steps() <= 1_000_000, "{} steps", model.steps());
    let slots = model.reached().iter().zip(in_body);
    let reached_count =
        slots.filter(|&(&is_reached, &is_in_body)| is_reached && is_in_body).count();
    Trace { result, forms, register_writes, reached_count }
}

/// Runs `case`, and inverts the bits of `mask` in the result of `write`.
fn run_with_bit_flip(case: &Case, write: RegisterWrite, mask: u64) -> ExecutionResult {
    let mut model = Model::default();
    model.set_step_limit(100_000);
    model.run_with_injection(case, &mut (), |step_number, machine| {
        if step_number == write.step_number {
            machine.flip_bits(write.register, mask);
        }
    })
}

/// A file does not mark its prologue and epilogue, so each program is also generated in process.
#[test]
fn programs_are_long_cover_every_form_and_expose_bit_flips() {
    const PROGRAM_COUNT: usize = 1000;
    const FLIPS_PER_PROGRAM: usize = 4;
    let directory = tempdir().unwrap();
    run_bpfdiff(directory.path(), &format!("generate --count {PROGRAM_COUNT} --out . --seed 1"))
        .assert_status(0);

    let mut fuzzer = Fuzzer::new(Vec::new(), &KnownIssues::default(), Config::default());
    let mut input_rng = fastrand::Rng::with_seed(1);
    let mut flip_rng = fastrand::Rng::with_seed(2);
    let mut forms = BTreeSet::new();
    let mut reached_count = 0;
    let mut flip_count = 0;
    let mut exposed_count = 0;
    for index in 0..PROGRAM_COUNT {
        let mut input = [0; 1024];
        let len = generate_random_input(&mut input_rng, &mut input);
        fuzzer.check_input(&input[..len], &mut ());
        let text = fs::read_to_string(directory.path().join(format!("1-{index:06}.data"))).unwrap();
        assert_eq!(text, fuzzer.export_last_program().display(false).to_string());

        let program = fuzzer.last_program();
        let trace = trace_case(&program.case, program.in_body());
        forms.extend(trace.forms);
        reached_count += trace.reached_count;
        for _ in 0..FLIPS_PER_PROGRAM {
            let Some(&write) = flip_rng.choice(&trace.register_writes) else { break };
            let mask = 1 << flip_rng.u32(..64);
            flip_count += 1;
            if run_with_bit_flip(&program.case, write, mask) != trace.result {
                exposed_count += 1;
            }
        }
    }

    let mean_reached_count = reached_count / PROGRAM_COUNT;
    let exposed_percent = 100 * exposed_count / flip_count;
    println!(
        "{} forms, {mean_reached_count} instructions reached on average, \
         {exposed_percent}% of flips exposed",
        forms.len()
    );
    let expected_forms = Form::all().filter(|&form| Target::CONFORMANCE.features.has(form));
    assert_eq!(forms, expected_forms.collect());
    assert_eq!(forms.len(), 157);
    assert!(mean_reached_count >= 100);
    assert!(exposed_percent >= 70);
}
