//! The faulty runtime in the calling process.

use super::{Failure, Fault, LoadedProgram};
use bpfdiff::{Case, Diagnostic, Ending, Info, Observation, Runtime};
use nix::sys::signal::raise;
use std::hint;

pub struct FaultyRuntime {
    pub info: Info,
    faults: Vec<Fault>,
    run_count: u64,
    last_log: String,
}

impl FaultyRuntime {
    pub fn new(name: &'static str, faults: impl Into<Vec<Fault>>) -> Self {
        let info = Info::new(name, "1.0.0");
        Self { info, faults: faults.into(), run_count: 0, last_log: String::new() }
    }
}

impl Runtime for FaultyRuntime {
    fn info(&self) -> Info {
        self.info.clone()
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        LoadedProgram::load(case, &self.faults, self.run_count).map(drop).map_err(Diagnostic::plain)
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        self.run_count += 1;
        self.last_log.clear();
        let program =
            LoadedProgram::load(case, &self.faults, self.run_count).map_err(Diagnostic::plain)?;
        let ending = match program.run(&mut self.last_log) {
            Ok(result) => Ending::Returned(result),
            Err(Failure::Error(message)) => Ending::Error(message),
            Err(Failure::Signal(signal)) => {
                raise(signal).unwrap();
                unreachable!("{signal} did not interrupt the run")
            }
            Err(Failure::Hang) => loop {
                hint::spin_loop();
            },
        };
        Ok(Some(Observation::of(ending)))
    }

    fn read_last_log(&self) -> Option<String> {
        Some(self.last_log.clone())
    }
}
