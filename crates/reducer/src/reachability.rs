//! Static reachability, which holds whichever way an engine takes a branch.

use bpfdiff_isa::{Insn, InsnKind, Object, Reg, Semantics, Slot};
use bpfdiff_testcase::Case;

/// Returns, for each slot of `case`, whether a path reaches it on which `can_pass` is true for
/// every earlier instruction.
pub(crate) fn find_reachable_slots(case: &Case, can_pass: impl Fn(&Insn) -> bool) -> Vec<bool> {
    let insns = case.code.insns();
    let mut is_reachable = vec![false; insns.len()];
    let mut worklist = vec![0];
    while let Some(index) = worklist.pop() {
        if is_reachable.get(index) != Some(&false) {
            continue;
        }
        is_reachable[index] = true;
        let insn = &insns[index];
        if !can_pass(insn) {
            continue;
        }
        if !insn.kind().is_terminator() {
            worklist.push(index + 1);
        }
        if let Some(distance) = insn.get_code_distance() {
            worklist.push(Slot(index as u32).jump_target(distance) as usize);
        }
        // A program that loads the address of a jump table can jump to each of its entries.
        if insn.kind() == InsnKind::LoadObject(Object::ValueByIndex) {
            let targets = case.environment.get_jump_targets(insn.imm as u32);
            worklist.extend(targets.iter().map(|&target| target as usize));
        }
    }
    is_reachable
}

/// Returns true if some path of `case` reads r0 before writing it. An engine that wrongly takes
/// that path returns a stale value, which can equal the right result by chance.
pub(crate) fn may_read_uninitialized_r0(case: &Case) -> bool {
    if case.dialect().semantics().contains(Semantics::ZEROED_REGISTERS) {
        return false;
    }
    let insns = case.code.insns();
    let is_reachable = find_reachable_slots(case, |insn| insn.written_register() != Some(Reg::R0));
    let mut slots = insns.iter().zip(is_reachable);
    slots.any(|(insn, is_reachable)| is_reachable && insn.read_registers().contains(Reg::R0))
}
