//! The path from a case to a result, for generated programs, files and experiments alike.

use crate::{
    Difference, Finding, Mismatch, ProgramVariant, Reference, RuntimeSet, Skip,
    execution::{CheckOptions, CheckResult, execute_and_compare},
    known::{IssueMatcher, KnownIssues},
    replay,
    validator::has_validator,
    workaround::{PatchResult, Workarounds},
};
use bpfdiff_executor::{Claims, Coverage, Executor, Info, Isolation, Runtime};
use bpfdiff_ir::{Program, Site};
use bpfdiff_isa::{Dialect, Slot};
use bpfdiff_model::{ExecutionResult, MAX_STEPS};
use bpfdiff_testcase::Case;
use std::borrow::Cow;

/// The result of [`Checker::check_program`].
pub struct ProgramCheck<'a> {
    /// The runtime's result for `variant`.
    pub result: CheckResult,
    /// What the runtime received: the original variant, or one with workarounds.
    pub variant: &'a ProgramVariant,
    /// What the runtime's verifier claims about `variant`, if it was asked.
    pub claims: Option<&'a Claims>,
    workarounds: Option<&'a Workarounds>,
}

impl ProgramCheck<'_> {
    /// Returns the node of the original program that `slot` of `variant` was lowered from.
    pub fn find_original_site(&self, slot: Slot) -> Option<Site> {
        let site = self.variant.lowered.source_site(slot)?;
        Some(self.workarounds.map_or(site, |workarounds| workarounds.find_original_site(site)))
    }
}

/// Owns the runtimes under test, which its methods address by index.
pub struct Checker {
    executors: Vec<Executor>,
    // The remaining fields are buffers, whose contents do not outlive a call.
    reference: Reference,
    workarounds: Workarounds,
}

impl Checker {
    /// Takes ownership of `runtimes`.
    ///
    /// # Panics
    ///
    /// If there are more than [`RuntimeSet::CAPACITY`] runtimes.
    pub fn new(runtimes: Vec<Box<dyn Runtime>>) -> Self {
        let count = runtimes.len();
        let limit = RuntimeSet::CAPACITY;
        assert!(count <= limit, "{count} runtimes exceed the limit of {limit}");
        Self {
            executors: runtimes.into_iter().map(Executor::new).collect(),
            reference: Reference::default(),
            workarounds: Workarounds::default(),
        }
    }

    /// Returns the executor of runtime `index`.
    pub fn executor(&self, index: usize) -> &Executor {
        &self.executors[index]
    }

    /// Returns the description of runtime `index`.
    pub fn info(&self, index: usize) -> &Info {
        self.executors[index].info()
    }

    /// Iterates over the descriptions of all runtimes, in index order.
    pub fn infos(&self) -> impl Iterator<Item = &Info> + Clone {
        self.executors.iter().map(Executor::info)
    }

    /// Returns the runtimes whose description satisfies `predicate`.
    pub fn select_runtimes(&self, mut predicate: impl FnMut(&Info) -> bool) -> RuntimeSet {
        (0..self.executors.len()).filter(|&index| predicate(self.info(index))).collect()
    }

    /// Returns the index of the runtime called `name`.
    pub fn find_runtime(&self, name: &str) -> Option<usize> {
        self.infos().position(|info| info.name == name)
    }

    /// Indexes those of `known_issues` that affect these runtimes.
    pub fn create_matcher(&self, known_issues: &KnownIssues) -> IssueMatcher {
        IssueMatcher::new(known_issues, self.infos())
    }

    /// Calls [`Executor::start_fork_server`] for every runtime.
    pub fn start_fork_servers(&mut self) {
        for executor in &mut self.executors {
            executor.start_fork_server();
        }
    }

    /// Calls [`Executor::collect_coverage`] for every runtime.
    pub fn collect_coverage(&mut self, coverage: &mut Coverage) {
        for executor in &mut self.executors {
            executor.collect_coverage(coverage);
        }
    }

    /// Returns true if runtime `index` rejects invalid programs of `dialect` before it runs them.
    /// The first call probes it.
    pub fn has_validator(&mut self, index: usize, dialect: Dialect, isolation: Isolation) -> bool {
        has_validator(&mut self.executors[index], dialect, isolation)
    }

    /// Checks `original` on runtime `index`, after working around the known issues that it
    /// triggers. `program` is the IR of `original`, or `None` if its bytecode has been mutated.
    pub fn check_program<'a>(
        &'a mut self,
        index: usize,
        program: Option<&Program>,
        original: &'a ProgramVariant,
        options: &CheckOptions<'_>,
    ) -> ProgramCheck<'a> {
        let executors = &mut self.executors;
        if !original.reference.matches.need_workaround(index) {
            let result = execute_and_compare(
                executors,
                index,
                &original.lowered.case,
                &original.reference,
                options,
            );
            let claims = executors[index].last_claims.as_ref();
            return ProgramCheck { result, variant: original, claims, workarounds: None };
        }
        let skipped = ProgramCheck {
            result: CheckResult::Skipped(Skip::KnownIssue),
            variant: original,
            claims: None,
            workarounds: None,
        };
        let Some(program) = program else { return skipped };
        let patch_result = self.workarounds.apply(
            program,
            original,
            options.issues,
            index,
            executors[index].info(),
        );
        let variant = self.workarounds.patched();
        // A trigger is often wider than its defect, so a program that still matches one may pass.
        let can_run = match patch_result {
            PatchResult::Complete => true,
            PatchResult::Partial => {
                options.isolation != Isolation::SingleProcess
                    && options.issues.are_survivable(&variant.reference.matches, index)
            }
            PatchResult::Failed => false,
        };
        if !can_run {
            return skipped;
        }
        let result = execute_and_compare(
            executors,
            index,
            &variant.lowered.case,
            &variant.reference,
            options,
        );
        // A constant in place of a loop's increment, for example, makes the loop endless.
        let returns = |variant: &ProgramVariant| {
            matches!(variant.reference.result, ExecutionResult::Returned(_))
        };
        let has_lost_result = returns(original)
            && !returns(variant)
            && matches!(result, CheckResult::Skipped(_) | CheckResult::Survived(_));
        if has_lost_result || (patch_result == PatchResult::Partial && !result.is_pass()) {
            return skipped;
        }
        let claims = executors[index].last_claims.as_ref();
        ProgramCheck { result, variant, claims, workarounds: Some(&self.workarounds) }
    }

    /// Checks `case` unchanged on runtime `index`. The result is [`CheckResult::Known`] only if the
    /// difference disappears once the known issues are worked around.
    pub fn check_case(
        &mut self,
        index: usize,
        case: &Case,
        options: &CheckOptions<'_>,
    ) -> CheckResult {
        self.run_model(index, case, options);
        match execute_and_compare(&mut self.executors, index, case, &self.reference, options) {
            CheckResult::Known(difference, _)
                if self.differs_when_patched(index, case, options) =>
            {
                CheckResult::Differs(difference)
            }
            result => result,
        }
    }

    /// Like [`Checker::check_case`], but skips a case that triggers a known issue, or whose dialect
    /// the runtime does not support.
    pub fn check_candidate(
        &mut self,
        index: usize,
        case: &Case,
        options: &CheckOptions<'_>,
    ) -> CheckResult {
        if !self.info(index).dialects.contains(&case.dialect()) {
            return CheckResult::Skipped(Skip::NoRuntime(case.dialect()));
        }
        self.run_model(index, case, options);
        if self.reference.matches.need_workaround(index) {
            return CheckResult::Skipped(Skip::KnownIssue);
        }
        execute_and_compare(&mut self.executors, index, case, &self.reference, options)
    }

    /// Returns `case` in one of the dialects of runtime `index`. Only RFC 9669 can be converted.
    pub fn convert_case<'a>(&self, index: usize, case: &'a Case) -> Result<Cow<'a, Case>, Skip> {
        let info = self.info(index);
        convert_case(case, info.dialects, info.has_frame_gaps)
    }

    /// Returns `case` in a dialect of runtime `index`, with its known issues worked around.
    pub fn adapt_case(&mut self, index: usize, case: &Case, issues: &IssueMatcher) -> Option<Case> {
        let case = self.convert_case(index, case).ok()?;
        let (program, original) = lift_case(index, &case, issues)?;
        if !original.reference.matches.need_workaround(index) {
            return Some(case.into_owned());
        }
        let info = self.executors[index].info();
        if self.workarounds.apply(&program, &original, issues, index, info) != PatchResult::Complete
        {
            return None;
        }
        Some(Case { must_load: case.must_load, ..self.workarounds.patched().lowered.case.clone() })
    }

    /// Attributes `difference` on `case` to runtime `index`, whose last request that must have been.
    pub fn create_mismatch(&self, index: usize, case: &Case, difference: Difference) -> Mismatch {
        let info = self.info(index);
        Mismatch {
            runtime: info.name.to_string(),
            family: info.family.to_string(),
            version: info.version.to_string(),
            architecture: info.architecture.as_deref().map(String::from),
            options: self.executors[index].runtime().options(case),
            difference,
            issues: Vec::new(),
            log: self.executors[index].read_last_log().unwrap_or_default(),
        }
    }

    /// Like [`Checker::create_mismatch`], but returns a whole finding.
    pub fn create_finding(&self, index: usize, case: Case, difference: Difference) -> Box<Finding> {
        let mismatch = self.create_mismatch(index, &case, difference);
        let expected = replay::run_model(&case);
        Box::new(Finding::new(case, expected, mismatch))
    }

    fn run_model(&mut self, index: usize, case: &Case, options: &CheckOptions<'_>) {
        let runtime = RuntimeSet::single(index);
        self.reference.run(case, options.max_steps, options.issues, runtime, &mut ());
    }

    fn differs_when_patched(
        &mut self,
        index: usize,
        case: &Case,
        options: &CheckOptions<'_>,
    ) -> bool {
        let Some((program, original)) = lift_case(index, case, options.issues) else {
            return false;
        };
        if !original.reference.matches.need_workaround(index) {
            return false;
        }
        let check = self.check_program(index, Some(&program), &original, options);
        matches!(check.result, CheckResult::Differs(_))
    }
}

/// Returns `case` in one of `dialects`, and without frame gaps unless `allows_frame_gaps`. A case in
/// RFC 9669 is converted to the first of `dialects`.
pub fn convert_case<'a>(
    case: &'a Case,
    dialects: &[Dialect],
    allows_frame_gaps: bool,
) -> Result<Cow<'a, Case>, Skip> {
    let mut case = convert_dialect(case, dialects)?;
    if case.settings.frame_gaps && !allows_frame_gaps {
        case.to_mut().settings.frame_gaps = false;
    }
    Ok(case)
}

fn convert_dialect<'a>(case: &'a Case, dialects: &[Dialect]) -> Result<Cow<'a, Case>, Skip> {
    if dialects.contains(&case.dialect()) {
        return Ok(Cow::Borrowed(case));
    }
    let (Dialect::Rfc9669, Some(&dialect)) = (case.dialect(), dialects.first()) else {
        return Err(Skip::NoRuntime(case.dialect()));
    };
    let mut converted =
        case.convert_to(dialect).map_err(|error| Skip::Rejected(error.to_string()))?;
    if dialect.has_instruction_budget() {
        // The model then stops at its own step limit, and not with a fault that could be compared.
        converted.settings.budget = Some(MAX_STEPS + 1);
    }
    Ok(Cow::Owned(converted))
}

/// Returns the IR of `case`, and its run on the model with the `issues` of runtime `index`.
fn lift_case(
    index: usize,
    case: &Case,
    issues: &IssueMatcher,
) -> Option<(Program, ProgramVariant)> {
    let program = Program::lift(case);
    let mut variant = ProgramVariant::default();
    variant.lowered.lower(&program).ok()?;
    let runtime = RuntimeSet::single(index);
    variant.reference.run(&variant.lowered.case, MAX_STEPS, issues, runtime, &mut ());
    Some((program, variant))
}
