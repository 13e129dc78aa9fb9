//! Runs a program that has passed on other memory and packets, where that needs no further load.

use bpfdiff_generator::mutate_inputs;
use bpfdiff_model::ExecutionResult;
use bpfdiff_oracle::{CheckOptions, CheckResult, Checker, Finding, ProgramVariant, RuntimeSet};

/// The number of inputs that are tried on the model.
const CANDIDATE_COUNT: u64 = 8;
/// The number of them that a runtime runs at most.
const MAX_RUNS: u32 = 3;
/// A run costs a third of a load, so an input has to reach this many new instructions.
const MIN_NEW_INSNS: usize = 24;

/// The buffers for checking one program on further inputs.
#[derive(Default)]
pub(crate) struct FurtherInputs {
    variant: ProgramVariant,
    /// For each slot, whether a run that was compared has reached it.
    is_checked: Vec<bool>,
}

impl FurtherInputs {
    /// Checks `original`, which has passed on `runtimes`, on the inputs that reach new instructions,
    /// or else on one. Returns the number of body instructions that only those inputs have checked.
    pub(crate) fn check_program(
        &mut self,
        checker: &mut Checker,
        runtimes: RuntimeSet,
        original: &ProgramVariant,
        options: &CheckOptions<'_>,
        seed: u64,
    ) -> Result<u64, (usize, Box<Finding>)> {
        let Self { variant, is_checked } = self;
        variant.lowered.clone_from(&original.lowered);
        is_checked.clear();
        is_checked.extend(original.reference.model.reached());
        let mut checked_count = 0;
        let mut run_count = 0;
        for attempt in 1..=CANDIDATE_COUNT {
            let ProgramVariant { lowered, reference } = &mut *variant;
            mutate_inputs(&mut lowered.case, seed.wrapping_add(attempt));
            reference.run(&lowered.case, options.max_steps, options.issues, runtimes, &mut ());
            let slots = reference.model.reached().iter().zip(lowered.in_body()).zip(&*is_checked);
            let new_count = slots
                .filter(|&((&is_reached, &is_in_body), &is_old)| {
                    is_reached && is_in_body && !is_old
                })
                .count();
            let is_last_chance = attempt == CANDIDATE_COUNT && run_count == 0;
            if !matches!(reference.result, ExecutionResult::Returned(_))
                || (new_count < MIN_NEW_INSNS && !is_last_chance)
            {
                continue;
            }
            if compare_runtimes(checker, runtimes, variant, options)? {
                checked_count += new_count as u64;
                for (is_checked, is_reached) in
                    is_checked.iter_mut().zip(variant.reference.model.reached())
                {
                    *is_checked |= is_reached;
                }
            }
            run_count += 1;
            if run_count == MAX_RUNS {
                break;
            }
        }
        Ok(checked_count)
    }
}

/// Returns true if one of `runtimes` agrees with the model on `variant`, or the first that differs.
fn compare_runtimes(
    checker: &mut Checker,
    runtimes: RuntimeSet,
    variant: &ProgramVariant,
    options: &CheckOptions<'_>,
) -> Result<bool, (usize, Box<Finding>)> {
    let mut has_agreed = false;
    for index in runtimes.iter() {
        // A workaround would need another load, so an input that triggers a known issue is skipped.
        match checker.check_program(index, None, variant, options).result {
            CheckResult::Differs(difference) => {
                let case = variant.lowered.case.clone();
                return Err((index, checker.create_finding(index, case, difference)));
            }
            result => has_agreed |= result == CheckResult::Agreed,
        }
    }
    Ok(has_agreed)
}
