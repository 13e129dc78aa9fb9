//! Injected faults, which make a real engine miscompile, reject, fail, crash or hang on one
//! instruction form under a narrow condition.
//!
//! This code is not instrumented, and the model's coverage counters do not depend on it, so
//! libFuzzer receives no feedback that leads it to a fault.

mod condition;
mod fault;
mod injector;

pub(crate) use fault::{
    FaultKind, InjectedFault, choose_replacement_kind, generate_faults, generate_faults_of_kind,
    generate_operand, has_valid_immediate,
};

use crate::trial::TrialTarget;
use bpfdiff_executor::Runtime;
use bpfdiff_fuzzer::{Config, Fuzzer};
use bpfdiff_oracle::{Verdict, known::KnownIssues};
use bpfdiff_runtimes::select;
use injector::FaultInjector;

/// Creates the target for solana-sbpf's `engines` with a fault. A finding is attributed to the fault
/// if the same input passes on the unmodified engines.
pub(crate) fn create_target(engines: Vec<Box<dyn Runtime>>, config: Config) -> TrialTarget {
    let known_issues = KnownIssues::built_in();
    let fuzzer = Fuzzer::new(engines, &known_issues, config.clone());
    let mut control = Fuzzer::new(start_engines(&[]), &known_issues, config);
    TrialTarget {
        fuzzer,
        matches_bug: Box::new(move |input, _| {
            control.check_input(input, &mut ()) == Verdict::Agree
        }),
    }
}

/// Starts solana-sbpf's interpreter and JIT, and injects each of `faults` into the engines that it
/// names.
pub(crate) fn start_engines(faults: &[InjectedFault]) -> Vec<Box<dyn Runtime>> {
    let mut engines = Vec::new();
    for mut engine in select("sbpf").expect("the `sbpf` feature is enabled") {
        let name = engine.info().name;
        for fault in faults {
            if fault.engine_names.contains(&name.as_ref()) {
                engine = Box::new(FaultInjector::new(engine, fault.clone()));
            }
        }
        engines.push(engine);
    }
    engines
}
