//! The `repair` benchmark: the fraction of programs that a verifier accepts before and after
//! repair, and how much of each program repair preserves.

use bpfdiff_fuzzer::{Config, Fuzzer, MAX_INPUT, generate_random_input};
use bpfdiff_ir::Lowered;
use bpfdiff_isa::Insn;
use bpfdiff_model::Model;
use bpfdiff_oracle::known::KnownIssues;
use bpfdiff_runtimes::Selection;
use fastrand::Rng;
use std::collections::HashSet;

const DEFAULT_VERIFIERS: &str = "prevail,linux-jit";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Number of programs to generate for each verifier
    #[arg(long = "programs", value_name = "COUNT", default_value_t = 1000)]
    program_count: u32,
    #[command(flatten)]
    selection: Selection,
}

pub(crate) fn run_benchmark(arguments: &Arguments) -> anyhow::Result<()> {
    println!(
        "| Verifier | Accepted before repair | Accepted after repair | Edits | Instructions preserved | Instructions reached | Forms reached |"
    );
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    let verifier_list = arguments.selection.runtimes.as_deref().unwrap_or(DEFAULT_VERIFIERS);
    for verifier_name in verifier_list.split(',') {
        print_verifier_row(arguments, verifier_name)?;
    }
    Ok(())
}

/// Checks `arguments.program_count` random inputs on `verifier_name`, and prints its table row.
fn print_verifier_row(arguments: &Arguments, verifier_name: &str) -> anyhow::Result<()> {
    let runtimes = arguments.selection.with_list(verifier_name).start()?;
    let mut fuzzer = Fuzzer::new(runtimes, &KnownIssues::built_in(), Config::default());
    let mut rng = Rng::with_seed(1);
    let mut buffer = [0; MAX_INPUT];
    let mut model = Model::default();
    let mut original_count = 0;
    let mut preserved_count = 0;
    let mut reached_count = 0;
    let mut reached_forms = HashSet::new();
    for _ in 0..arguments.program_count {
        let input_size = generate_random_input(&mut rng, &mut buffer);
        let input = &buffer[..input_size];
        let original_body = collect_body(fuzzer.trace_input(input, &mut ()));
        fuzzer.check_input(input, &mut ());
        let repaired = fuzzer.last_program();
        original_count += original_body.len();
        preserved_count += count_preserved(&original_body, collect_body(repaired));

        model.run(&repaired.case, &mut ());
        for (slot, insn) in repaired.case.code.instructions() {
            if model.reached()[slot.index()] && repaired.in_body()[slot.index()] {
                reached_count += 1;
                reached_forms.insert(insn.form);
            }
        }
    }

    let stats = fuzzer.stats();
    let verifier_stats = stats.runtimes.values().next().copied().unwrap_or_default();
    let compute_mean = |total: u64| total as f64 / f64::from(arguments.program_count);
    println!(
        "| `{verifier_name}` | {:.1}% | {:.1}% | {:.2} | {:.1}% | {:.0} | {} |",
        100.0 * compute_mean(verifier_stats.accepted_first_try),
        100.0 * compute_mean(verifier_stats.accepted),
        compute_mean(stats.repairs),
        100.0 * preserved_count as f64 / original_count as f64,
        compute_mean(reached_count),
        reached_forms.len(),
    );
    Ok(())
}

/// Returns the instructions of `program` outside its prologue and epilogue. Jump offsets are set to
/// 0, because inserting an instruction changes them.
fn collect_body(program: &Lowered) -> Vec<Insn> {
    let mut body = Vec::new();
    for (slot, &insn) in program.case.code.instructions() {
        if program.in_body()[slot.index()] {
            let offset = if insn.kind().has_target() { 0 } else { insn.offset };
            body.push(Insn { offset, ..insn });
        }
    }
    body
}

/// Returns the size of the multiset intersection of `original` and `repaired`.
fn count_preserved(original: &[Insn], mut repaired: Vec<Insn>) -> usize {
    let mut count = 0;
    for insn in original {
        if let Some(index) = repaired.iter().position(|candidate| candidate == insn) {
            repaired.remove(index);
            count += 1;
        }
    }
    count
}
