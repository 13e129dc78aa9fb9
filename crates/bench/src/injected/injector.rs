//! Injects a fault by rewriting the bytecode before a real engine receives it, or by failing
//! instead of calling the engine.

use super::fault::{FaultKind, InjectedFault};
use bpfdiff_executor::{Info, Observation, Runtime};
use bpfdiff_isa::Diagnostic;
use bpfdiff_model::Model;
use bpfdiff_testcase::Case;
use nix::sys::signal::{Signal, raise};
use std::hint;

/// A runtime that behaves like `engine` with `fault`.
pub(super) struct FaultInjector {
    engine: Box<dyn Runtime>,
    fault: InjectedFault,
    /// Evaluates the fault's dynamic conditions.
    model: Model,
}

impl FaultInjector {
    pub(super) fn new(engine: Box<dyn Runtime>, fault: InjectedFault) -> Self {
        Self { engine, fault, model: Model::default() }
    }

    /// Returns a copy of `case` in which the instructions at `indices` are miscompiled.
    fn miscompile_case(&self, case: &Case, indices: &[usize]) -> Case {
        let mut modified = case.clone();
        modified.code.rewrite(case.dialect(), |insns| {
            insns.extend(case.code.insns());
            for &index in indices {
                let Some(replacement) = self.fault.miscompile(&insns[index], case.dialect()) else {
                    continue;
                };
                insns[index] = replacement;
                if replacement.form.is_wide() {
                    insns[index + 1] = replacement.continuation();
                }
            }
        });
        modified
    }
}

impl Runtime for FaultInjector {
    fn info(&self) -> Info {
        self.engine.info()
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        self.engine.verify(case)?;
        if self.fault.kind == FaultKind::Rejection
            && !self.fault.find_affected_indices(case, &mut self.model).is_empty()
        {
            return Err(create_diagnostic(self.fault.kind));
        }
        Ok(())
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        let indices = self.fault.find_affected_indices(case, &mut self.model);
        if indices.is_empty() {
            return self.engine.run(case);
        }
        if self.fault.kind != FaultKind::Miscompilation {
            self.engine.verify(case)?;
        }
        match self.fault.kind {
            FaultKind::Miscompilation => self.engine.run(&self.miscompile_case(case, &indices)),
            FaultKind::Rejection | FaultKind::ErrorExit => Err(create_diagnostic(self.fault.kind)),
            FaultKind::Crash => {
                let result = raise(Signal::SIGSEGV);
                unreachable!("raise(SIGSEGV) returned {result:?}")
            }
            // The executor's timeout counts CPU time, so sleeping would never exceed it.
            FaultKind::Hang => loop {
                hint::spin_loop();
            },
        }
    }
}

/// The diagnostic names no slot, so triage has to localize the instruction by experiment.
fn create_diagnostic(kind: FaultKind) -> Diagnostic {
    Diagnostic::plain(format!("injected {kind}"))
}
