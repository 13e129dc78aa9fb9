//! The model's run of a case, against which runtimes are compared.

use crate::{
    RuntimeSet,
    known::{IssueMatcher, Matches},
};
use bpfdiff_ir::Lowered;
use bpfdiff_model::{ExecutionResult, Model, Observer, Step};
use bpfdiff_testcase::Case;

/// The result of running a case on the model. Its buffers are reused by the next run.
pub struct Reference {
    /// The model in its final state.
    pub model: Model,
    /// How the run ended.
    pub result: ExecutionResult,
    /// The triggers of known issues that the case matched.
    pub matches: Matches,
}

impl Default for Reference {
    fn default() -> Self {
        Self {
            model: Model::default(),
            result: ExecutionResult::Returned(0),
            matches: Matches::default(),
        }
    }
}

impl Reference {
    /// Runs `case` for at most `max_steps`, and matches it against those `issues` that affect one
    /// of `runtimes`. `observer` receives each step.
    pub fn run(
        &mut self,
        case: &Case,
        max_steps: u64,
        issues: &IssueMatcher,
        runtimes: RuntimeSet,
        observer: &mut impl Observer,
    ) {
        self.model.set_step_limit(max_steps);
        self.result = match issues.start_matching(case, runtimes, &mut self.matches) {
            None => self.model.run(case, observer),
            Some(mut matcher) => self.model.run(case, &mut |step: &Step<'_>| {
                matcher.on_step(step);
                observer.on_step(step);
            }),
        };
    }
}

/// One lowering of an IR program, with its run on the model.
#[derive(Default)]
pub struct ProgramVariant {
    /// The case, and the map from its slots to the IR.
    pub lowered: Lowered,
    /// The model's run of `lowered.case`.
    pub reference: Reference,
}
