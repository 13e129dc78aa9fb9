//! The choices that apply to a whole program, derived from the input header and the target.

use crate::{
    config,
    input::Header,
    linux_profile::LinuxChoices,
    policy::DialectPolicy,
    rng::{Probability, Rng},
    target::Target,
};
use bpfdiff_isa::{Features, Semantics};
use bpfdiff_model::Fault;
use bpfdiff_testcase::{ProgramType, VmConfig};

/// How the instruction budget relates to the number of steps that the program executes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BudgetMode {
    Unlimited,
    /// The budget is far above the step count.
    Large,
    /// The budget is within a few steps of the step count.
    Tight,
}

#[derive(Clone, Debug)]
pub(crate) struct Profile {
    /// The target, without the features that this program does not use.
    pub(crate) target: Target,
    pub(crate) semantics: Semantics,
    pub(crate) policy: DialectPolicy,
    pub(crate) vm_config: VmConfig,
    pub(crate) budget_mode: BudgetMode,
    /// The fault in which the program ends deliberately.
    pub(crate) fault: Option<Fault>,
    /// The seed for all choices after the last statement.
    pub(crate) epilogue_seed: u64,
    /// The number of passes over the statements.
    pub(crate) pass_count: u32,
    /// The probability that an operand is set to a boundary value.
    pub(crate) boundary_operand_probability: Probability,
    /// The number of safety checks that the program may still omit.
    pub(crate) omittable_checks: u32,
    /// Whether the program starts with a loop whose head is slot 0.
    pub(crate) has_entry_loop: bool,
    /// Whether slot 0 holds a random instruction, unless the program has an entry loop.
    pub(crate) has_entry_insn: bool,
    /// Whether the last instruction of each function is a backward jump.
    pub(crate) has_final_backward_jumps: bool,
    /// Whether the entry function ends by falling through into another function.
    pub(crate) has_fallthrough: bool,
    /// Whether the prologue keeps the registers that the dialect zeroes.
    pub(crate) keeps_zeroed_registers: bool,
    pub(crate) has_far_jumps: bool,
    /// Whether a jump with the maximum offset is still to be emitted.
    pub(crate) needs_max_offset_jump: bool,
    /// Whether functions are laid out in reverse order.
    pub(crate) reverses_functions: bool,
    /// The call depth at which the first statement is generated.
    pub(crate) body_depth: u32,
    pub(crate) program_type: ProgramType,
    /// Whether the program is loaded without any capability.
    pub(crate) is_unprivileged: bool,
    /// Whether the program is long and straight-line.
    pub(crate) is_dense: bool,
}

impl Profile {
    pub(crate) fn new(header: &Header, target: &Target) -> Self {
        let semantics = target.dialect.semantics();
        let policy = DialectPolicy::for_dialect(target.dialect);
        let is_length_unlimited = target.max_statements.is_none();

        // The order of these draws determines the program that a stored input decodes to.
        let mut rng = Rng::new(header.config_seed.into());
        let fault = choose_fault(&mut rng, target);
        let omittable_checks =
            if choose_to_omit_checks(&mut rng, target, &policy) && fault.is_none() {
                rng.next_in_range(config::OMITTED_CHECK_LIMITS)
            } else {
                0
            };
        let mut vm_config = choose_vm_config(&mut rng, target);
        let budget_mode = choose_budget_mode(&mut rng, target, fault, omittable_checks);
        let LinuxChoices { features, max_statements, program_type, is_unprivileged, is_dense } =
            LinuxChoices::new(&mut rng, target, omittable_checks > 0);
        if is_dense {
            // These options multiply the cost of loading a long program.
            vm_config.tuning &= !(VmConfig::RANDOM_UPPER_HALVES
                | VmConfig::FREQUENT_CHECKPOINTS
                | VmConfig::REPORTED_CLAIMS);
        }
        let has_far_jumps = rng.next_bool_with(config::FAR_JUMPS)
            && (is_length_unlimited || policy.allows_far_jumps_in_short_programs);
        let epilogue_seed = rng.next_u64();
        let has_entry_loop = rng.next_bool_with(config::ENTRY_LOOP)
            && policy.allows_counter_in_memory
            && features.contains(Features::LOOPS);
        let keeps_zeroed_registers = rng.next_bool_with(config::KEEP_ZEROED_REGISTERS)
            && semantics.contains(Semantics::ZEROED_REGISTERS);
        let needs_max_offset_jump =
            has_far_jumps && rng.next_bool_with(config::MAX_OFFSET_JUMP) && is_length_unlimited;
        let reverses_functions = rng.next_bool();
        let is_nested =
            rng.next_bool_with(config::NESTED_BODY) && target.dialect.has_fixed_addresses();
        let body_depth = if is_nested { rng.next_in_range(config::BODY_DEPTHS) } else { 0 };

        Self {
            target: Target { features, max_statements, ..*target },
            semantics,
            policy,
            vm_config,
            budget_mode,
            fault,
            epilogue_seed,
            pass_count: if is_length_unlimited {
                choose_pass_count(header)
            } else if is_dense {
                config::DENSE_PASS_COUNT
            } else {
                1
            },
            boundary_operand_probability: Rng::new(u64::from(header.weights_seed) << 32)
                .choose(&config::BOUNDARY_OPERAND_PROBABILITIES),
            omittable_checks,
            has_entry_loop,
            has_entry_insn: rng.next_bool_with(config::ENTRY_INSN),
            has_final_backward_jumps: rng.next_bool_with(config::FINAL_BACKWARD_JUMP)
                && features.contains(Features::LOOPS),
            // A runtime that forbids recursion also requires each function to end in an exit or a jump.
            has_fallthrough: rng.next_bool_with(config::FALLTHROUGH)
                && features.contains(Features::RECURSION)
                && !target.has_value_analysis,
            keeps_zeroed_registers,
            has_far_jumps,
            needs_max_offset_jump,
            reverses_functions,
            body_depth,
            program_type,
            is_unprivileged,
            is_dense,
        }
    }

    /// Returns the maximum number of frames that the program may have at once.
    pub(crate) fn get_max_frames(&self) -> u32 {
        let runtime_limit = self.target.call_limits.map_or(u32::MAX, |limits| limits.max_frames);
        let configured_limit = match self.target.extended_max_frames {
            Some(_) => self.target.dialect.default_max_frames(),
            None => self.vm_config.max_frames,
        };
        configured_limit.min(runtime_limit)
    }

    /// Returns true if a zero divisor causes a fault or a rejection.
    #[inline]
    pub(crate) fn requires_nonzero_divisor(&self) -> bool {
        self.target.has_value_analysis && self.policy.requires_nonzero_divisor
            || self.semantics.contains(Semantics::DIVISION_FAULTS)
    }
}

fn choose_pass_count(header: &Header) -> u32 {
    let mut rng = Rng::new(header.repeat_seed.into());
    for (probability, pass_count) in config::PASS_COUNTS {
        if rng.next_bool_with(probability) {
            return pass_count;
        }
    }
    1
}

fn choose_fault(rng: &mut Rng, target: &Target) -> Option<Fault> {
    if rng.next_bool_with(config::DELIBERATE_FAULT) && !target.faults.is_empty() {
        return Some(rng.choose(target.faults));
    }
    None
}

fn choose_to_omit_checks(rng: &mut Rng, target: &Target, policy: &DialectPolicy) -> bool {
    if !target.has_value_analysis {
        return rng.next_bool_with(config::OMIT_CHECKS_WITHOUT_ANALYSIS);
    }
    policy.omit_checks_probability.is_none_or(|probability| rng.next_bool_with(probability))
}

fn choose_vm_config(rng: &mut Rng, target: &Target) -> VmConfig {
    let mut vm_config = VmConfig::for_dialect(target.dialect);
    let is_configurable = target.dialect.semantics().contains(Semantics::CONFIGURABLE_VM);
    if is_configurable {
        if !rng.next_bool_with(config::DEFAULT_STACK) {
            (vm_config.frame_size, vm_config.max_frames) = rng.choose(&config::STACK_LAYOUTS);
        }
        if rng.next_bool_with(config::NO_FRAME_GAPS) || !target.has_frame_gaps {
            vm_config.frame_gaps = false;
        }
    }
    if let Some(max_frames) = target.extended_max_frames
        && rng.next_bool_with(config::EXTENDED_CALL_DEPTH)
    {
        vm_config.max_frames = max_frames;
    }
    if is_configurable || target.has_runtime_flags {
        vm_config.tuning = rng.next_u64() as u32;
    }
    vm_config
}

fn choose_budget_mode(
    rng: &mut Rng,
    target: &Target,
    fault: Option<Fault>,
    omittable_checks: u32,
) -> BudgetMode {
    if !target.dialect.has_instruction_budget() {
        return BudgetMode::Unlimited;
    }
    let is_unlimited = rng.next_bool_with(config::NO_BUDGET);
    let is_tight = rng.next_bool_with(config::TIGHT_BUDGET);
    if is_unlimited && fault != Some(Fault::OutOfBudget) {
        return BudgetMode::Unlimited;
    }
    // Repairing an omitted check adds steps, which would exceed a tight budget.
    if is_tight && omittable_checks == 0 { BudgetMode::Tight } else { BudgetMode::Large }
}
