//! Finds out which classes of rule a runtime's validator checks, with one invalid slot at a time.

use bpfdiff_executor::{Executor, Isolation, Stage};
use bpfdiff_isa::{AluOp, Code, Cond, Dialect, Insn, Reg, RuleClass, Width};

/// The probes of each class, as slots. Their valid parts are encoded alike in all dialects.
const PROBES: [(RuleClass, &[&[u64]]); 5] = [
    (RuleClass::Operations, &[&[0xff], &[0xe7], &[0xf5], &[0x10]]),
    // `mov r11, 0`, `mov r0, r12`, `add r15, r0` and `add r0, r15`.
    (RuleClass::Registers, &[&[0x0bb7], &[0xc0bf], &[0x0f0f], &[0xf00f]]),
    // `add r0, r0` with an immediate, `add r0, 0` with a source and with an offset, and `ja +0`
    // with a destination and with an immediate.
    (
        RuleClass::UnusedFields,
        &[&[7 << 32 | 0x0f], &[0x1007], &[7 << 16 | 0x07], &[0x0105], &[7 << 32 | 0x05]],
    ),
    // `ja +100`, `jeq r0, 0, -100`, and a jump into an `lddw`.
    (
        RuleClass::JumpTargets,
        &[&[100 << 16 | 0x05], &[0xff9c << 16 | 0x15], &[1 << 16 | 0x15, 0x18, 0]],
    ),
    (RuleClass::CallTargets, &[&[100 << 32 | 0x1085], &[0xffff_ff9c << 32 | 0x1085]]),
];

/// Returns true if the runtime of `executor` checks any class of rule before it runs a program.
pub(crate) fn has_validator(
    executor: &mut Executor,
    dialect: Dialect,
    isolation: Isolation,
) -> bool {
    // Some adapters cannot load a program without running it.
    let stage = if executor.info().analyses { Stage::Verify } else { Stage::Run };
    PROBES.iter().any(|&(class, _)| checks_class(executor, dialect, class, stage, isolation))
}

/// Returns true if the runtime of `executor` rejects at least half of the probes of `class` by `stage`.
pub(crate) fn checks_class(
    executor: &mut Executor,
    dialect: Dialect,
    class: RuleClass,
    stage: Stage,
    isolation: Isolation,
) -> bool {
    // A verifier that analyses values may ignore what it proves unreachable. It needs no run.
    let is_reached = executor.info().analyses;
    let stage = if is_reached { Stage::Verify } else { stage };
    let probes = PROBES.iter().find(|row| row.0 == class).map_or_default(|row| row.1);
    let rejected = probes.iter().filter(|words| {
        executor.rejects_probe(create_probe(words, dialect, is_reached), stage, isolation)
    });
    2 * rejected.count() >= probes.len()
}

/// Returns a program that contains `words`. Unless they are to be reached, it jumps over them, so
/// that only a validator can reject it and any engine can run it.
fn create_probe(words: &[u64], dialect: Dialect, is_reached: bool) -> Code {
    let mut code = Code::new(dialect);
    code.rewrite(dialect, |insns| {
        insns.push(Insn::alu_imm(AluOp::Mov, Width::W64, Reg::R0, 1));
        if !is_reached {
            insns.push(Insn {
                offset: words.len() as i32,
                ..Insn::branch_imm(Cond::Ne, Width::W64, Reg::R0, 0)
            });
        }
        insns.extend(words.iter().copied().map(Insn::undecodable));
        insns.push(Insn::EXIT);
    });
    Code::decode_leniently(code.bytes().as_chunks().0, dialect)
}
