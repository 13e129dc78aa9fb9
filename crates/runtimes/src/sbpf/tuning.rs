//! The options of solana-sbpf that must not affect a program's result.

use bpfdiff_testcase::VmConfig;
use solana_sbpf::vm::Config;
use std::fmt;

/// Agave's value of `instruction_meter_checkpoint_distance`.
const PRODUCTION_CHECKPOINT_DISTANCE: usize = 10_000;

/// The options that [`VmConfig::tuning`] selects.
pub(super) struct Tuning {
    noop_rate: u32,
    checkpoint_distance: usize,
    sanitize_values: bool,

    reject_unregistered_syscalls: bool,
    /// Whether the input region starts read-only, and is copied by the access violation handler.
    pub(super) copy_on_write: bool,
    /// Whether `LocalVerifier`, which `solana deploy` uses, runs after `RequisiteVerifier`.
    pub(super) local_verifier: bool,
    /// Whether the program goes through the ELF loader, and its input consists of several accounts.
    pub(super) is_deployed: bool,
}

/// Decodes [`VmConfig::tuning`]. Findings store that value, so the bit layout is part of the file
/// format. Bits 8 and 17 are unused.
impl From<u32> for Tuning {
    fn from(tuning: u32) -> Self {
        let extract_bits = |shift: u32, width: u32| (tuning >> shift) as usize % (1 << width);
        let is_deployed = extract_bits(14, 3) == 7;
        let usual_distance = if is_deployed { PRODUCTION_CHECKPOINT_DISTANCE } else { 1000 };
        Self {
            is_deployed,
            noop_rate: [256, 256, 256, 0, 0, 32, 8, 1][extract_bits(0, 3)],
            checkpoint_distance: extract_bits(3, 3)
                .checked_sub(4)
                .map_or(usual_distance, |index| [64, 16, 5, 1][index]),
            sanitize_values: extract_bits(6, 2) != 3,

            copy_on_write: extract_bits(9, 2) == 3,
            local_verifier: extract_bits(11, 3) == 7,
            reject_unregistered_syscalls: extract_bits(18, 3) == 7,
        }
    }
}

impl Tuning {
    /// Combines these options with the stack layout of `settings`.
    pub(super) fn build_config(&self, settings: &VmConfig) -> Config {
        Config {
            max_call_depth: settings.max_frames as usize,
            stack_frame_size: settings.frame_size as usize,

            noop_instruction_rate: self.noop_rate,
            instruction_meter_checkpoint_distance: self.checkpoint_distance,
            sanitize_user_provided_values: self.sanitize_values,

            reject_unregistered_static_syscalls: self.reject_unregistered_syscalls,
            ..Config::default()
        }
    }
}

/// Lists the options under the names that solana-sbpf's API uses.
impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "noop_instruction_rate: {}, ", self.noop_rate)?;
        write!(f, "instruction_meter_checkpoint_distance: {}, ", self.checkpoint_distance)?;
        write!(f, "sanitize_user_provided_values: {}", self.sanitize_values)?;
        if self.copy_on_write {
            f.write_str(", copy-on-write input")?;
        }
        if self.is_deployed {
            f.write_str(", loaded from ELF, with several input regions")?;
        }
        if self.local_verifier {
            f.write_str(", LocalVerifier")?;
        }
        if self.reject_unregistered_syscalls {
            f.write_str(", reject_unregistered_static_syscalls: true")?;
        }
        Ok(())
    }
}
