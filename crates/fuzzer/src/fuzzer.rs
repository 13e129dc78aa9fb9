//! Owns the stages of the pipeline and their buffers.

use crate::{
    Stats,
    counters::Counters,
    further_inputs::FurtherInputs,
    pipeline::{Pipeline, RuntimeResult},
    program_source::ProgramSource,
    scheduler::receives_verifier_inputs,
};
use bpfdiff_executor::{Isolation, Pace, Runtime};
use bpfdiff_generator::{BytecodeMutator, Generator, Input, Statement};
use bpfdiff_ir::{Lowered, Program};
use bpfdiff_isa::{Dialect, Form};
use bpfdiff_model::{ExecutionResult, MAX_STEPS, Observer};
use bpfdiff_oracle::{
    CheckOptions, CheckResult, Checker, Finding, ProgramVariant, RuntimeSet, Skip, Verdict,
    create_data_file,
    known::{IssueMatcher, KnownIssues},
    replay::{Replay, confirm_finding, replay_file},
};
use bpfdiff_testcase::{Case, DataFile};
use bpfdiff_triage::{Reduced, minimize_failure, reduce_finding};
use std::time::Duration;

/// The number of other programs that a runtime is offered if a known issue costs it the input's own.
const MAX_SUBSTITUTES: u32 = 8;

/// The number of malformed programs that one input gives, unless a runtime is very slow. They are short, so together
/// they cost as much as a few valid programs.
const MALFORMED_PROGRAMS_PER_INPUT: usize = 32;

/// The fixed cost of checking a program, as a number of slots.
const SLOTS_PER_PROGRAM_OVERHEAD: u64 = 500;

/// Which of an input's programs a run of the pipeline checks.
#[derive(Clone, Copy)]
enum Role {
    /// The program itself.
    Original,
    /// A program that replaces it for these runtimes, on which it triggers a known issue.
    Substitute(RuntimeSet),
    /// A program with mutated bytecode, for these runtimes, which have validators.
    Malformed(RuntimeSet),
}

/// The settings that are fixed for the lifetime of a [`Fuzzer`].
#[derive(Clone, Debug)]
pub struct Config {
    /// Where runtimes execute.
    pub isolation: Isolation,
    /// Whether a rejected program is repaired.
    pub repair: bool,
    /// Whether the start of an input selects edits of the lowered bytecode.
    pub mutate_bytecode: bool,
    /// Whether the generator sets operands to boundary values.
    pub boundary_values: bool,
    /// Programs of which a quarter of the inputs are mutations, and which supply half of the idioms.
    pub seeds: Vec<Case>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            isolation: Isolation::InProcess,
            repair: true,
            mutate_bytecode: false,
            boundary_values: true,
            seeds: Vec::new(),
        }
    }
}

/// Checks inputs and files on a fixed set of runtimes. A verdict depends only on the input, the
/// runtimes, the known issues and the [`Config`].
pub struct Fuzzer {
    /// The runtimes. Calls made directly on it are not counted in [`Fuzzer::stats`].
    pub checker: Checker,
    issues: IssueMatcher,
    isolation: Isolation,
    repair: bool,
    mutates_bytecode: bool,
    source: ProgramSource,
    counters: Counters,
    /// The program of the last input.
    original: ProgramBuffers,
    /// The program that replaces it for a runtime on which it triggers a known issue.
    substitute: ProgramBuffers,
    further_inputs: FurtherInputs,
    /// The results of the last input.
    results: Vec<RuntimeResult>,
}

struct ProgramBuffers {
    program: Program,
    /// The lowering of `program`, and its run on the model.
    variant: ProgramVariant,
}

impl Default for ProgramBuffers {
    fn default() -> Self {
        Self { program: Program::new(Dialect::Rfc9669), variant: ProgramVariant::default() }
    }
}

impl Fuzzer {
    /// Creates a fuzzer for `runtimes` that works around `known_issues`.
    pub fn new(
        runtimes: Vec<Box<dyn Runtime>>,
        known_issues: &KnownIssues,
        config: Config,
    ) -> Self {
        let checker = Checker::new(runtimes);
        let mut generator = Generator::default();
        generator.set_boundary_values(config.boundary_values);
        Self {
            issues: checker.create_matcher(known_issues),
            isolation: config.isolation,
            repair: config.repair,
            source: ProgramSource::new(&checker, generator, config.seeds),
            mutates_bytecode: config.mutate_bytecode,
            counters: Counters::new(&checker),
            original: ProgramBuffers::default(),
            substitute: ProgramBuffers::default(),
            further_inputs: FurtherInputs::default(),
            results: Vec::new(),
            checker,
        }
    }

    /// Replaces the known issues.
    pub fn set_known_issues(&mut self, known_issues: &KnownIssues) {
        self.issues = self.checker.create_matcher(known_issues);
    }

    /// Checks the program that `bytes` encode, and stops at the first runtime that diverges.
    /// `observer` receives the model's steps.
    pub fn check_input(&mut self, bytes: &[u8], observer: &mut impl Observer) -> Verdict {
        let input = Input::new(bytes);
        self.results.clear();
        let validators = self.select_validators(&input);
        let finding = if validators.is_empty() {
            self.check_with_substitutes(input, observer)
        } else {
            self.check_malformed_programs(input, validators)
        };
        self.counters.record_input(&self.results);
        if let Some(finding) = finding {
            return Verdict::Diverge(finding);
        }
        if self.results.iter().any(|entry| entry.result == CheckResult::Agreed) {
            return Verdict::Agree;
        }
        let last_reason =
            self.results.iter().rev().find_map(|entry| entry.result.get_skip_reason());
        Verdict::Skipped(last_reason.unwrap_or(Skip::NoRuntime(self.original.program.dialect)))
    }

    /// Checks the program of `input`, and then a substitute for each runtime that a known issue has
    /// kept from being compared.
    fn check_with_substitutes(
        &mut self,
        input: Input<'_>,
        observer: &mut impl Observer,
    ) -> Option<Box<Finding>> {
        let mut finding = self.run_pipeline(input, Role::Original, observer);
        for attempt in 1..=MAX_SUBSTITUTES {
            let blocked = self.results.iter().filter(|entry| {
                matches!(
                    entry.result,
                    CheckResult::Known(..) | CheckResult::Skipped(Skip::KnownIssue)
                )
            });
            let blocked: RuntimeSet = blocked.map(|entry| entry.index).collect();
            // Mutated bytecode is short already, and is not meant to be compared in most cases.
            if finding.is_some() || blocked.is_empty() || self.mutates_bytecode {
                break;
            }
            finding = self.run_pipeline(
                input.derive_substitute(attempt),
                Role::Substitute(blocked),
                &mut (),
            );
        }
        finding
    }

    /// Returns the runtimes that receive malformed programs for `input`. A runtime without a
    /// validator promises nothing about those, so it gets none.
    fn select_validators(&mut self, input: &Input<'_>) -> RuntimeSet {
        if self.mutates_bytecode || !input.header.selects_malformed() {
            return RuntimeSet::default();
        }
        let group = self.source.select_group(input);
        // Each engine then has the same share of malformed programs.
        let is_for_verifier = input.header.selects_verifier_program(&group.target);
        let runtimes = group.runtimes.filter(|index| {
            !is_for_verifier || receives_verifier_inputs(self.checker.info(index), &group.target)
        });
        runtimes
            .iter()
            .filter(|&index| {
                self.checker.has_validator(index, group.target.dialect, self.isolation)
            })
            .collect()
    }

    /// Checks a program with mutated bytecode for each run of statements in `input`. A runtime counts
    /// as compared if it was on one of them.
    fn check_malformed_programs(
        &mut self,
        input: Input<'_>,
        validators: RuntimeSet,
    ) -> Option<Box<Finding>> {
        let dialect = self.source.select_group(&input).target.dialect;
        let limits = validators.iter().map(|index| match self.checker.info(index).pace {
            Pace::Slow { rarity, .. } if rarity as usize > MALFORMED_PROGRAMS_PER_INPUT => 1,
            // Setting up such a VM costs as much as running a long program.
            _ if dialect.has_fixed_addresses() => MALFORMED_PROGRAMS_PER_INPUT / 4,
            _ => MALFORMED_PROGRAMS_PER_INPUT,
        });
        let available_count = input.statements().count().div_ceil(BytecodeMutator::STATEMENT_COUNT);
        let program_count = available_count.clamp(1, limits.min().unwrap_or(1));
        let mut finding = None;
        let mut compared = Vec::new();
        for index in 0..program_count {
            let rest = input.skip_statements(index * BytecodeMutator::STATEMENT_COUNT);
            finding = self.run_pipeline(rest, Role::Malformed(validators), &mut ());
            compared.extend(
                self.results.drain(..).filter(|entry| entry.result.get_skip_reason().is_none()),
            );
            if finding.is_some() {
                break;
            }
        }
        self.results.extend(validators.iter().map(|index| {
            let skipped = RuntimeResult {
                index,
                result: CheckResult::Skipped(Skip::Malformed),
                is_accepted_first_try: false,
            };
            compared.iter().rfind(|entry| entry.index == index).cloned().unwrap_or(skipped)
        }));
        finding
    }

    /// Checks the program of `input` that `role` denotes, and updates `self.results`.
    fn run_pipeline(
        &mut self,
        input: Input<'_>,
        role: Role,
        observer: &mut impl Observer,
    ) -> Option<Box<Finding>> {
        let ProgramBuffers { program, variant } = if matches!(role, Role::Substitute(_)) {
            &mut self.substitute
        } else {
            &mut self.original
        };
        let mutates_bytecode = self.mutates_bytecode || matches!(role, Role::Malformed(_));
        let mut assignment =
            self.source.decode_input(input, mutates_bytecode, &self.checker, program);
        assignment.is_repairable &= self.repair;
        if let Role::Substitute(selected) | Role::Malformed(selected) = role {
            assignment.runtimes = assignment.runtimes.filter(|index| selected.contains(index));
            self.results.retain(|entry| !assignment.runtimes.contains(entry.index));
        }
        let runtimes = assignment.runtimes;
        let get_cpu_seconds = |checker: &Checker, index| checker.executor(index).get_cpu_seconds();
        let initial_seconds: Vec<_> =
            runtimes.iter().map(|index| get_cpu_seconds(&self.checker, index)).collect();
        let pipeline = Pipeline {
            checker: &mut self.checker,
            options: CheckOptions {
                is_generated: true,
                ..CheckOptions::new(&self.issues, self.isolation)
            },
            counters: &mut self.counters,
            assignment,
            program,
            variant,
            further_inputs: &mut self.further_inputs,
        };
        let finding = pipeline.run(&mut self.results, observer);
        for (index, initial) in runtimes.iter().zip(initial_seconds) {
            self.counters
                .record_cpu_seconds(index, get_cpu_seconds(&self.checker, index) - initial);
        }
        finding
    }

    /// Iterates over the index and the result of each runtime that was offered the last input.
    pub fn iter_last_results(&self) -> impl Iterator<Item = (usize, &CheckResult)> {
        self.results.iter().map(|entry| (entry.index, &entry.result))
    }

    /// Estimates the cost of the last input, in units of one slot on a fast runtime. Unlike a
    /// measured time, it is the same in every run.
    pub(crate) fn estimate_last_cost(&self) -> u64 {
        let rarities = self.results.iter().map(|entry| match self.checker.info(entry.index).pace {
            Pace::Fast => 1,
            Pace::Slow { rarity, .. } => rarity,
        });
        let slot_count =
            SLOTS_PER_PROGRAM_OVERHEAD + self.last_program().case.code.insns().len() as u64;
        slot_count * u64::from(rarities.max().unwrap_or(1))
    }

    /// Returns the statements of the input `bytes`, in a form that any other input decodes alike.
    pub(crate) fn resolve_statements(&mut self, bytes: &[u8]) -> Vec<Statement> {
        self.source.resolve_statements(&Input::new(bytes))
    }

    /// Returns the model's result for [`Fuzzer::last_program`].
    pub fn get_last_model_result(&self) -> ExecutionResult {
        self.original.variant.reference.result
    }

    /// Runs the unrepaired program of `bytes` on the model alone, and returns it. `observer`
    /// receives the steps.
    pub fn trace_input(&mut self, bytes: &[u8], observer: &mut impl Observer) -> &Lowered {
        self.source.generate_program(bytes, &mut self.original.program);
        let ProgramVariant { lowered, reference } = &mut self.original.variant;
        // A jump that does not fit its offset field leaves the rest of the bytecode valid.
        let _ = lowered.lower(&self.original.program);
        reference.run(&lowered.case, MAX_STEPS, &self.issues, RuntimeSet::default(), observer);
        lowered
    }

    /// Returns the verdict of [`Fuzzer::replay_file`].
    pub fn check_file(&mut self, file: &DataFile) -> Verdict {
        self.replay_file(file).verdict
    }

    /// Calls [`replay_file`] with this fuzzer's runtimes and known issues.
    pub fn replay_file(&mut self, file: &DataFile) -> Replay {
        replay_file(&mut self.checker, file, &CheckOptions::new(&self.issues, self.isolation))
    }

    /// Calls [`confirm_finding`] with this fuzzer's runtimes and known issues.
    pub fn confirm_finding(&mut self, finding: Finding) -> Finding {
        confirm_finding(
            &mut self.checker,
            finding,
            &CheckOptions::new(&self.issues, self.isolation),
        )
    }

    /// Calls [`reduce_finding`] with this fuzzer's runtimes and known issues.
    pub fn reduce_finding(&mut self, finding: Finding, time_limit: Duration) -> Reduced {
        let options = CheckOptions::new(&self.issues, self.isolation);
        reduce_finding(&mut self.checker, finding, &options, time_limit)
    }

    /// Calls [`minimize_failure`] with this fuzzer's runtimes and known issues.
    pub fn minimize_failure(
        &mut self,
        index: usize,
        case: &Case,
        time_limit: Duration,
    ) -> Option<(Case, ExecutionResult)> {
        let options =
            CheckOptions { is_generated: true, ..CheckOptions::new(&self.issues, self.isolation) };
        minimize_failure(&mut self.checker, index, case, &options, time_limit)
    }

    /// Returns the last input's program after repair, without workarounds.
    pub fn last_program(&self) -> &Lowered {
        &self.original.variant.lowered
    }

    /// Returns [`Fuzzer::last_program`] as a `.data` file with the model's result.
    pub fn export_last_program(&self) -> DataFile {
        create_data_file(
            &self.original.variant.lowered.case,
            self.original.variant.reference.result,
        )
    }

    /// Returns the statistics of all calls of [`Fuzzer::check_input`].
    pub fn stats(&self) -> Stats {
        self.counters.to_stats()
    }

    /// Iterates over the forms that runtime `index` has executed, each with its number of passing programs.
    pub fn iter_checked_forms(&self, index: usize) -> impl Iterator<Item = (Form, u64)> {
        self.counters.iter_checked_forms(index)
    }
}
