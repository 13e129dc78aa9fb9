//! The description of the interpreter and the JIT of DPDK's `librte_bpf`.

mod cache;
pub(crate) mod log;

pub(crate) use cache::open_cached_library;
pub use cache::set_up;

use crate::server::Interface;
use bpfdiff_executor::{Info, Pace};
use bpfdiff_host::protocol::Request;
use bpfdiff_isa::{Dialect, Features, InsnKind};
use bpfdiff_model::Violation;
use bpfdiff_testcase::Case;
use std::collections::HashSet;

/// The limit on conditional jumps in a generated program. The verifier enumerates nearly every
/// path, so each one can double its running time.
const MAX_BRANCHES: u32 = 6;
/// The limit on distinct targets of conditional jumps in any program. Above it, verification could
/// exceed the timeout and be reported as a hang.
const MAX_BRANCH_TARGETS: usize = 18;
const PACE: Pace = Pace::Slow { rarity: 4, max_genes: 128, max_slots: 100_000 };

/// Sets the fields of `info` that all engines of DPDK share, and returns their interface.
pub(crate) fn describe_engine(info: &mut Info) -> Interface {
    *info = Info {
        dialects: &[Dialect::Dpdk],
        lacks: info.lacks - Features::PROBE_HELPERS,
        analyses: true,
        rejects: &[Violation::UninitializedRegister],
        pace: PACE,
        max_branches: MAX_BRANCHES,
        ..info.clone()
    };
    Interface {
        has_stages: true,
        records_calls: true,
        parse_error: log::parse_verifier_log,
        prepare_request: check_branch_targets,
    }
}

/// Fails if `case` has more than [`MAX_BRANCH_TARGETS`].
fn check_branch_targets(case: &Case, _: &mut Request) -> Result<(), String> {
    let branches =
        case.code.instructions().filter(|(_, insn)| matches!(insn.kind(), InsnKind::Branch(..)));
    let target_count =
        branches.map(|(slot, insn)| slot.jump_target(insn.offset)).collect::<HashSet<_>>().len();
    if target_count > MAX_BRANCH_TARGETS {
        return Err(format!(
            "branch target count {target_count} exceeds the limit of {MAX_BRANCH_TARGETS} for DPDK's verifier"
        ));
    }
    Ok(())
}
