//! Searches, on the model alone, for an input that contradicts what a verifier has concluded.

use bpfdiff_executor::Claims;
use bpfdiff_generator::InputSearch;
use bpfdiff_model::{Model, Observer, Step};
use bpfdiff_oracle::ClaimChecker;
use bpfdiff_testcase::Case;

/// The number of steps of one search. It then takes about as long as a load under emulation.
const STEP_BUDGET: u64 = 40_000;
/// The fixed cost of one run, as a number of steps.
const STEPS_PER_RUN: u64 = 20;

/// Returns `case`, which a verifier has accepted with `claims`, with memory on which a claim is wrong
/// or an access is out of bounds.
pub(crate) fn search_counterexample(case: &Case, claims: &Claims, seed: u64) -> Option<Case> {
    let mut case = case.clone();
    let mut search = InputSearch::new(seed);
    let mut model = Model::default();
    model.set_step_limit(STEP_BUDGET);
    let mut step_count = 0;
    while step_count < STEP_BUDGET {
        let mut checker = ClaimChecker::new(claims);
        let result = model.run(&case, &mut |step: &Step<'_>| {
            checker.on_step(step);
            search.on_step(step);
        });
        if checker.wrong_claim.is_some() || result.out_of_bounds_slot().is_some() {
            return Some(case);
        }
        step_count += model.steps() + STEPS_PER_RUN;
        search.advance(&mut case);
    }
    None
}
