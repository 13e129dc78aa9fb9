//! Generated programs, from bytes to a verdict.

use crate::{
    LINKED_RUNTIMES, create_fuzzer, create_fuzzer_with_config, find_divergence, generate_inputs,
};
use bpfdiff_fuzzer::Config;
use bpfdiff_oracle::{Verdict, known::KnownIssues};
use bpfdiff_testcase::{Case, DataFile};

#[test]
fn each_engine_compares_95_percent_of_its_programs_and_none_diverges() {
    let mut fuzzer = create_fuzzer(LINKED_RUNTIMES, &KnownIssues::built_in());
    if let Some(finding) = find_divergence(&mut fuzzer, generate_inputs(1, 4000)) {
        panic!("unexpected finding:\n{finding}");
    }
    let runtime_stats = fuzzer.stats().runtimes;
    for info in fuzzer.checker.infos().filter(|info| info.is_engine()) {
        let stats = runtime_stats[&*info.name];
        assert!(stats.offered > 0, "{}: {stats:?}", info.name);
        assert!(stats.compared * 100 >= stats.offered * 95, "{}: {stats:?}", info.name);
    }
}

#[test]
fn a_runtime_selected_alone_is_offered_every_program() {
    for runtime in bpfdiff_runtimes::select(LINKED_RUNTIMES).unwrap() {
        let name = runtime.info().name;
        let mut fuzzer = create_fuzzer(&name, &KnownIssues::built_in());
        for bytes in generate_inputs(2, 20) {
            fuzzer.check_input(&bytes, &mut ());
        }
        assert_eq!(fuzzer.stats().runtimes[&*name].offered, 20, "{name}");
    }
}

/// The deterministic part of an input's result. It omits the values of a mismatch, because a
/// defective JIT can leak a host address into them.
#[derive(Debug, PartialEq)]
struct InputResult {
    verdict: &'static str,
    failing_runtimes: Vec<String>,
    failing_case: Option<Case>,
    program: DataFile,
}

/// Checks `inputs` in order on a new fuzzer.
fn collect_results<'a>(
    known_issues: &KnownIssues,
    inputs: impl Iterator<Item = &'a Vec<u8>>,
) -> Vec<InputResult> {
    let mut fuzzer = create_fuzzer(LINKED_RUNTIMES, known_issues);
    let mut results = Vec::new();
    for bytes in inputs {
        let verdict = fuzzer.check_input(bytes, &mut ());
        let mut result = InputResult {
            verdict: verdict.name(),
            failing_runtimes: Vec::new(),
            failing_case: None,
            program: fuzzer.export_last_program(),
        };
        if let Verdict::Diverge(finding) = verdict {
            result.failing_runtimes = finding.blamed().into_iter().map(String::from).collect();
            result.failing_case = Some(finding.case);
        }
        results.push(result);
    }
    results
}

#[test]
fn a_verdict_does_not_depend_on_the_order_of_inputs() {
    let inputs: Vec<_> = generate_inputs(3, 300).collect();
    for known_issues in [KnownIssues::built_in(), KnownIssues::default()] {
        let backward_results = collect_results(&known_issues, inputs.iter().rev());
        let forward_results = collect_results(&known_issues, inputs.iter());
        let pairs = forward_results.iter().zip(backward_results.iter().rev());
        for (index, (forward, backward)) in pairs.enumerate() {
            assert_eq!(forward, backward, "input {index}");
        }
    }
}

#[test]
fn mutated_bytecode_is_partly_rejected_and_crashes_no_runtime() {
    let config = Config { mutate_bytecode: true, ..Config::default() };
    let mut fuzzer = create_fuzzer_with_config(LINKED_RUNTIMES, &KnownIssues::built_in(), config);
    for bytes in generate_inputs(5, 10_000) {
        if let Verdict::Diverge(finding) = fuzzer.check_input(&bytes, &mut ()) {
            panic!("unexpected finding:\n{finding}");
        }
        let file = fuzzer.export_last_program();
        let text = file.display(false).to_string();
        assert!(text.parse() == Ok(file), "the file does not round-trip:\n{text}");
    }
    let stats = fuzzer.stats().runtimes["sbpf-jit"];
    let accepted_percent = 100 * stats.accepted / stats.offered;
    assert!((30..80).contains(&accepted_percent), "{stats:?}");
    assert!(stats.compared > stats.accepted / 3, "{stats:?}");
    assert!(stats.compared < stats.accepted, "{stats:?}");
}
