//! The suite that every adapter has to pass.

use crate::support::{MODEL_PLUGIN_PATH, assert_contains, find_divergence};
use bpfdiff::{
    Case, DataFile, Dialect, Ending, Exposure, Fault, Features, Helper, KnownIssues, Oracle,
    Runtime, Slot, Verdict, assemble, select,
};
use bpfdiff_isa::HelperSet;
use bpfdiff_model::{ExecutionResult, Model, StopReason};
use bpfdiff_oracle::{Checker, reproduce::review_known_issues};
use bpfdiff_runtimes::Selection;
use std::fs;

const LINKED_RUNTIMES: &str = "rbpf,sbpf,prevail";

#[test]
fn the_linked_runtimes_pass() {
    // PREVAIL is offered about one program in 2,000.
    run_suite(&Selection::default().with_list(LINKED_RUNTIMES), 10_000);
}

#[test]
fn a_plugin_passes() {
    let plugins = vec![format!("custom='{MODEL_PLUGIN_PATH}'").parse().unwrap()];
    run_suite(&Selection { plugins, ..Selection::default() }, 50);
}

#[test]
#[ignore = "needs `bpfdiff setup dpdk`"]
fn dpdk_passes() {
    run_suite(&Selection::default().with_list("dpdk"), 5000);
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn linux_passes() {
    run_suite(&Selection::from_env().with_list("linux"), 150);
}

#[test]
#[ignore = "needs BPFDIFF_UBPF_LIB"]
fn ubpf_passes() {
    let selection = Selection::from_env().with_list("ubpf");
    assert!(selection.ubpf_lib.is_some(), "set BPFDIFF_UBPF_LIB to the path of libubpf.so");
    run_suite(&selection, 5000);
}

/// Runs every check on the runtimes of `selection`, the last one with `program_count` programs.
fn run_suite(selection: &Selection, program_count: u64) {
    let mut known_issues = KnownIssues::built_in();
    review_known_issues(&mut Checker::new(selection.start().unwrap()), &mut known_issues);

    let mut runtimes = selection.start().unwrap();
    assert!(!runtimes.is_empty());
    for runtime in &mut runtimes {
        for &dialect in runtime.info().dialects {
            check_observation(&mut **runtime, dialect);
            check_declared_faults(&mut **runtime, dialect);
            check_rejection_slot(&mut **runtime, dialect);
        }
    }
    let mut oracle = Oracle::new(runtimes, &known_issues);
    check_known_issues(&mut oracle, &known_issues);
    check_generated_programs(&mut oracle, program_count);
}

/// Builds a case with 24 bytes of memory from `statements`, which are separated by semicolons.
fn build_case(dialect: Dialect, statements: &str) -> Case {
    let mut case = Case::new(assemble(&statements.replace(';', "\n"), dialect).unwrap());
    case.memory = (1..=24).collect();
    if dialect.has_instruction_budget() {
        case.settings.budget = Some(1000);
    }
    case
}

/// Builds a case that writes to the memory and the stack, and calls the helpers in `features`.
fn build_observation_case(dialect: Dialect, features: Features) -> Case {
    let prologue = if dialect.has_context_argument() { "lddw value_by_idx r1, 0;" } else { "" };
    let body = "ldxb r0, [r1+0]; stxb [r10-1], r0; add r0, 1; stxb [r1+0], r0;";
    let calls = if features.contains(Features::PROBE_HELPERS) {
        "mov r1, 1; mov r2, 2; mov r3, 3; mov r4, 4; mov r5, 5; call 0x1001; mov r1, r0; call 5;"
    } else if dialect.helper_set() == HelperSet::Linux {
        ""
    } else {
        "mov r1, r0; call 5;"
    };
    build_case(dialect, &format!("{prologue} {body} {calls} exit"))
}

/// Checks that an observation has exactly the state that `Info::exposure` declares, and that a
/// second run is unaffected by the first.
fn check_observation(runtime: &mut dyn Runtime, dialect: Dialect) {
    let info = runtime.info();
    let name = &info.name;
    let case = build_observation_case(dialect, info.features(dialect));
    let mut model = Model::default();
    let result = model.run(&case, &mut ());
    let ExecutionResult::Returned(expected_r0) = result else {
        panic!("expected the model to return in {dialect}, got {result}")
    };
    let memory = model.machine().memory();
    let exposes = |exposure| info.exposure >= Some(exposure);
    let expected_memory = exposes(Exposure::Memory).then(|| memory.input.bytes());
    let expected_stack = exposes(Exposure::Stack).then(|| memory.stack.bytes());
    let calls: Vec<_> = model.machine().helper_calls().iter().map(|entry| entry.call).collect();
    let expected_calls = if info.runs_apart { None } else { Some(&calls[..]) };

    assert_eq!(runtime.verify(&case), Ok(()), "{name}");
    for _ in 0..2 {
        let observation = runtime.run(&case).unwrap();
        assert_eq!(observation.is_some(), info.is_engine(), "{name}");
        let Some(observation) = observation else { continue };
        assert_eq!(observation.ending, Ending::Returned(expected_r0), "{name}");
        assert_eq!(observation.memory, expected_memory, "{name}");
        assert_eq!(observation.stack, expected_stack, "{name}");
        assert_eq!(observation.helper_calls, expected_calls, "{name}");
    }
}

/// Returns the statements of a program that ends in `fault`, or `None` if `dialect` has none.
fn format_faulting_program(fault: Fault, dialect: Dialect) -> Option<String> {
    let is_sbpf_v2 = dialect == Dialect::SbpfV2;
    let statements = match fault {
        Fault::BadAccess => "ldxh r0, [r1+23]; exit",
        Fault::DivisionByZero if is_sbpf_v2 => "mov r2, 0; udiv r0, r2; exit",
        Fault::DivisionByZero => "mov r2, 0; div r0, r2; exit",
        Fault::DivisionOverflow if is_sbpf_v2 => "mov32 r0, 0x80000000; sdiv32 r0, -1; exit",
        Fault::DivisionOverflow => return None,
        Fault::CallTooDeep => ".repeat 70 call local +0; exit",
        Fault::CallOutsideCode => "callx r0; exit",
        Fault::UnsupportedInstruction => "call 99; exit",
        Fault::HelperFailed => &format!("call {}; exit", Helper::Fail.id()),
        Fault::RanOffTheEnd => "mov r0, 0",
        Fault::OutOfBudget => "mov r0, 0; ja -2; exit",
    };
    Some(statements.into())
}

/// Checks that the runtime reports each of `Info::faults`, with the model's slot or with none.
fn check_declared_faults(runtime: &mut dyn Runtime, dialect: Dialect) {
    let info = runtime.info();
    for &fault in info.faults {
        let Some(statements) = format_faulting_program(fault, dialect) else { continue };
        let case = build_case(dialect, &statements);
        let ExecutionResult::Stopped(reason, slot) = Model::default().run(&case, &mut ()) else {
            panic!("expected the model to stop in `{statements}`")
        };
        assert_eq!(reason, StopReason::Fault(fault));
        let ending = runtime.run(&case).unwrap().unwrap().ending;
        let expected_endings = [Ending::Fault(fault, Some(slot)), Ending::Fault(fault, None)];
        assert!(expected_endings.contains(&ending), "{}, `{statements}`: {ending:?}", info.name);
    }
}

/// Checks that the rejection of an out-of-range jump names the jump's slot.
fn check_rejection_slot(runtime: &mut dyn Runtime, dialect: Dialect) {
    let info = runtime.info();
    let case = build_case(dialect, "mov r0, 0; mov r0, 1; ja +9; exit");
    if let Err(diagnostic) = runtime.verify(&case) {
        assert_eq!(diagnostic.slot, Some(Slot(2)), "{}: {}", info.name, diagnostic.message);
        return;
    }
    // A plugin can reject a program only when it runs it, and its message has no fixed format.
    assert!(info.runs_apart, "{} verifies an out-of-range jump", info.name);
    assert!(runtime.run(&case).is_err(), "{} runs an out-of-range jump", info.name);
}

/// Checks that each issue's reproducer fails on exactly the affected runtimes. The other issues
/// stay in effect, so two entries for one defect fail this check.
fn check_known_issues(oracle: &mut Oracle, known_issues: &KnownIssues) {
    for issue in &known_issues.issues {
        let id = &issue.id;
        let Some(reproducer) = &issue.reproducer else { continue };
        let affected_infos = oracle.infos().filter(|info| issue.affects(info));
        let affected_names: Vec<_> = affected_infos.map(|info| info.name.to_string()).collect();
        if affected_names.is_empty() {
            continue;
        }
        let file: DataFile = reproducer.parse().unwrap();

        let mut other_issues = known_issues.clone();
        other_issues.issues.retain(|other| other.id != *id);
        oracle.set_known_issues(&other_issues);
        let verdict = oracle.check_file(&file);
        let Verdict::Diverge(finding) = verdict else {
            panic!("{id} does not reproduce: {verdict:?}")
        };
        assert_eq!(finding.blamed(), affected_names, "{id}");
        assert_eq!(finding.stated_result, None, "{id}");

        oracle.set_known_issues(known_issues);
        let verdict = oracle.check_file(&file);
        let Verdict::Known(mismatches) = verdict else {
            panic!("the reproducer of {id} does not match its trigger: {verdict:?}")
        };
        assert!(mismatches.iter().any(|mismatch| mismatch.issues.contains(id)), "{id}");
    }
}

/// Checks that no program diverges, that each engine compares 90% of the programs that it is
/// offered, and that each verifier accepts some.
fn check_generated_programs(oracle: &mut Oracle, program_count: u64) {
    if let Some(finding) = find_divergence(oracle, program_count) {
        panic!("unexpected finding:\n{}", bpfdiff::reduce(oracle, finding));
    }
    let totals = oracle.stats();
    for info in oracle.infos() {
        let name = &info.name;
        let stats = totals.runtimes[&**name];
        assert!(stats.offered > 0, "{name} is offered no program");
        if info.is_engine() {
            assert!(stats.compared > 0, "{name}: {stats:?}");
            assert!(stats.compared * 100 >= stats.offered * 90, "{name}: {stats:?}");
        } else {
            assert!(stats.accepted > 0, "{name}: {stats:?}");
        }
    }
    assert!(totals.checked_instructions > 50 * program_count, "{totals:?}");
}

#[test]
fn an_adapter_reports_the_linked_version() {
    let lock_file_path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../Cargo.lock");
    let lock_file = fs::read_to_string(lock_file_path).unwrap();
    for runtime in select(LINKED_RUNTIMES).unwrap() {
        let info = runtime.info();
        let entry = format!("{}\"\nversion = \"{}\"", info.family, info.version);
        assert!(lock_file.contains(&entry), "Cargo.lock does not contain {entry:?}");
    }
}

#[test]
fn a_list_selects_by_name_and_family_in_registry_order() {
    let select_names = |list| -> Vec<_> {
        select(list).unwrap().iter().map(|runtime| runtime.info().name).collect()
    };
    assert_eq!(select_names("prevail, SBPF-interp,model"), ["sbpf-interp", "prevail"]);

    let rbpf_names = select_names("rbpf");
    assert!(rbpf_names.len() > 1, "{rbpf_names:?}");
    assert!(rbpf_names.iter().all(|name| name.starts_with("rbpf-")), "{rbpf_names:?}");

    assert_contains(&select("rbpf,nope").err().unwrap().to_string(), "`nope`");
}
