//! The static rules that a program has to satisfy before its rejection can be a finding.

use bpfdiff_isa::{
    AluOp, Features, HelperSet, Insn, InsnKind, Reg, Semantics, Slot, Source, Width,
};
use bpfdiff_model::{helpers::Helper, required_features};
use bpfdiff_testcase::Case;

/// Returns true if every instruction of `case` is legal in its dialect, every jump and call targets
/// an instruction, and execution cannot run past the last one.
pub fn is_well_formed(case: &Case) -> bool {
    let insns = case.code.insns();
    let has_valid_target = |slot: Slot, insn: &Insn| {
        let target = usize::try_from(slot.jump_target(insn.offset))
            .ok()
            .and_then(|target| insns.get(target));
        !insn.kind().has_target()
            || target.is_some_and(|target| target.kind() != InsnKind::Continuation)
    };
    insns.last().is_some_and(|insn| insn.kind().is_terminator())
        && case
            .code
            .instructions()
            .all(|(slot, insn)| is_legal_insn(case, insn) && has_valid_target(slot, insn))
}

/// Returns true if `case` is well formed, and also satisfies the structural rules that verifiers
/// commonly add: control leaves a function only by a call or an exit, no jump targets itself, and
/// none has the read-only r10 in its `dst` field.
pub fn is_valid(case: &Case) -> bool {
    if !is_well_formed(case) {
        return false;
    }
    let function_starts = case.find_function_starts();
    let find_function = |slot: i64| function_starts.partition_point(|&start| start <= slot);
    let falls_into =
        |start: i64| start > 0 && !case.code.insns()[start as usize - 1].kind().is_terminator();
    if function_starts.iter().any(|&start| falls_into(start)) {
        return false;
    }
    let mut jumps = case.code.instructions().filter(|(_, insn)| is_jump(insn));
    jumps.all(|(slot, insn)| {
        insn.offset != -1
            && insn.dst != Reg::FRAME
            && find_function(slot.0.into()) == find_function(slot.jump_target(insn.offset))
    })
}

/// Returns the features that `case` uses, including those that no instruction form implies.
pub fn find_required_features(case: &Case) -> Features {
    let mut features = required_features(case);
    features.set(Features::RECURSION, has_recursive_call(case));
    for insn in case.code.insns() {
        if is_jump(insn) && insn.offset < 0 {
            features |= Features::LOOPS;
        }
        if get_registered_helper(case, insn).is_some_and(|helper| helper != Helper::Identity) {
            features |= Features::PROBE_HELPERS;
        }
    }
    features
}

/// Returns true if a function of `case` calls itself directly.
fn has_recursive_call(case: &Case) -> bool {
    let function_starts = case.find_function_starts();
    iter_local_calls(case).any(|(slot, insn)| {
        let preceding_count = function_starts.partition_point(|&start| start <= slot.0.into());
        function_starts[..preceding_count].last() == Some(&slot.jump_target(insn.offset))
    })
}

fn iter_local_calls(case: &Case) -> impl Iterator<Item = (Slot, &Insn)> {
    case.code.instructions().filter(|(_, insn)| insn.kind() == InsnKind::CallLocal)
}

fn is_jump(insn: &Insn) -> bool {
    insn.kind().has_target() && insn.kind() != InsnKind::CallLocal
}

fn get_registered_helper(case: &Case, insn: &Insn) -> Option<Helper> {
    if insn.kind() != InsnKind::CallHelper || case.dialect().helper_set() != HelperSet::Registered {
        return None;
    }
    Helper::from_id(insn.imm as u64)
}

fn is_legal_insn(case: &Case, insn: &Insn) -> bool {
    let has = |semantics| case.dialect().semantics().contains(semantics);
    if insn.written_register() == Some(Reg::FRAME) {
        // A dialect with manual frames keeps r10 aligned to 64 bytes.
        let is_frame_adjustment =
            insn.kind() == InsnKind::Alu(AluOp::Add, Width::W64, Source::Imm) && insn.imm % 64 == 0;
        return is_frame_adjustment && has(Semantics::MANUAL_FRAMES);
    }
    match insn.kind() {
        InsnKind::Undecodable => false,

        InsnKind::CallRegister => insn.dst != Reg::FRAME,
        InsnKind::Alu(op, width, Source::Imm) if has(Semantics::CHECKED_IMMEDIATES) => {
            let is_zero_divisor = op.is_division() && insn.imm == 0;
            let is_excessive_shift = op.is_shift() && !(0..width.bits().into()).contains(&insn.imm);
            !is_zero_divisor && !is_excessive_shift
        }
        InsnKind::CallHelper if case.dialect().helper_set() == HelperSet::Registered => {
            match get_registered_helper(case, insn) {
                Some(Helper::Fail) => has(Semantics::FALLIBLE_HELPERS),
                helper => helper.is_some(),
            }
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_isa::{Dialect, assemble};

    #[test]
    fn each_rule_separates_a_valid_program_from_an_invalid_one() {
        use Dialect::{Rfc9669, SbpfV3};
        for (dialect, source, expected) in [
            (Rfc9669, "mov r0, 1; div r0, 0; jeq r1, r10, +0; call 5; exit", (true, true)),
            (Rfc9669, "call local +1; exit; ja +1; exit; ja -2", (true, true)),
            (Rfc9669, "mov r0, 1", (false, false)),
            (Rfc9669, "ja +1; exit", (false, false)),
            (Rfc9669, "ja +1; lddw r0, 1; exit", (false, false)),
            (Rfc9669, ".slot 0x0000000100000ab7; exit", (false, false)),
            (Rfc9669, "call 99; exit", (false, false)),
            (SbpfV3, "div r0, 0; exit", (false, false)),
            (SbpfV3, "lsh32 r0, 32; exit", (false, false)),
            (Rfc9669, "jeq r10, r1, +0; exit", (true, false)),
            (Rfc9669, "call local +0; exit", (true, false)),
            (Rfc9669, "call local +1; ja +0; exit", (true, false)),
            (Rfc9669, "exit; ja -1", (true, false)),
        ] {
            let case = Case::new(assemble(&source.replace(';', "\n"), dialect).unwrap());
            assert_eq!((is_well_formed(&case), is_valid(&case)), expected, "{source}");
        }
    }
}
