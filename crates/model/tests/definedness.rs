//! Tests that the model returns a result only if all correct runtimes must agree on it.

use bpfdiff_isa::{Dialect, Dialect::*, assemble};
use bpfdiff_model::{ExecutionResult, Fault, Model, StopReason, Undefined};
use bpfdiff_testcase::Case;

/// Runs the semicolon-separated instructions in `program`, with the bytes 1 to 16 as input memory.
fn run_program(dialect: Dialect, program: &str) -> Result<u64, StopReason> {
    let code = assemble(&program.replace(';', "\n"), dialect).unwrap();
    let case = Case { memory: (1..=16).collect(), ..Case::new(code) };
    match Model::default().run(&case, &mut ()) {
        ExecutionResult::Returned(result) => Ok(result),
        ExecutionResult::Stopped(reason, _) => Err(reason),
    }
}

#[test]
fn uninitialized_values_and_host_addresses_make_the_result_undefined() {
    for program in [
        "exit",
        "mov r0, r1; exit",
        "mov32 r0, r10; exit",
        "ldxb r0, [r10-1]; exit",
        "stb [r10-8], 1; ldxh r0, [r10-8]; exit",
        "stxdw [r10-8], r1; ldxw r0, [r10-8]; exit",
        "mov r0, r10; sub r0, r1; exit",
        "mov r1, 1; call 5; mov r0, r1; exit",
        "mov r6, 1; call local f; exit; f: mov r0, r6; exit",
        "call local f; call local g; exit; f: stb [r10-1], 1; exit; g: ldxb r0, [r10-1]; exit",
        "stxdw [r10-8], r1; stb [r10-5], 0; ldxdw r0, [r10-8]; sub r0, r1; exit",
    ] {
        assert_eq!(run_program(Rfc9669, program), Err(Undefined::Result.into()), "{program}");
    }
}

#[test]
fn jumps_and_accesses_that_depend_on_the_host_are_undefined() {
    for (program, expected) in [
        ("jeq r3, 0, +0", Undefined::Branch),
        ("jgt r1, r10, +0", Undefined::Branch),
        ("mov r2, r1; add r2, 1; jsgt r2, r1, +0", Undefined::Branch),
        ("jset32 r1, r1, +0", Undefined::Branch),
        ("mov r2, r1; sub r2, 1; jgt r1, r2, +0", Undefined::Branch),
        ("stb [r10-513], 0", Undefined::OutOfBounds),
        ("lddw r1, 0x400000000; ldxb r0, [r1]", Undefined::OutOfBounds),
        ("call local f; stb [r0-1], 0; exit; f: mov r0, r10; exit", Undefined::UnprovableAccess),
        ("lock add [r1+4], r2", Undefined::MisalignedAtomic),
        ("ldabsb 0", Undefined::PlatformObject),
        ("ja -1", Undefined::TooManySteps),
    ] {
        assert_eq!(
            run_program(Rfc9669, &format!("{program}; exit")),
            Err(expected.into()),
            "{program}"
        );
    }
}

#[test]
fn offsets_between_addresses_are_defined() {
    for (program, expected) in [
        ("mov r0, r1; add r0, 5; sub r0, r1", 5),
        ("stxdw [r10-8], r1; ldxdw r3, [r10-8]; ldxb r0, [r3+2]", 3),
        ("add r2, r1; mov r0, 1; jgt r2, r1, +1; mov r0, 0", 1),
        ("mov r0, 1; jne r1, 0, +1; mov r0, 0", 1),
        ("mov r1, r10; call local f; ldxb r0, [r10-1]; exit; f: stb [r1-1], 9", 9),
    ] {
        assert_eq!(run_program(Rfc9669, &format!("{program}; exit")), Ok(expected), "{program}");
    }
}

#[test]
fn dialect_semantics_determine_the_result() {
    let minus_one = Ok(u64::MAX);
    for (dialect, program, expected) in [
        (Rfc9669, "mov r0, 0; sub32 r0, 1", Ok(0xffff_ffff)),
        (SbpfV0, "sub32 r0, 1", minus_one),
        (SbpfV2, "sub32 r0, 1", Ok(1)),
        (SbpfV2, "mov r3, -1; mov32 r0, r3", minus_one),
        (SbpfV2, "mov r0, -1; udiv r0, -1", Ok(0x1_0000_0001)),
        (SbpfV2, "hor r0, 0x80000000; sdiv r0, -1", Err(Fault::DivisionOverflow.into())),
        (SbpfV3, "div r0, r0", Err(Fault::DivisionByZero.into())),
        (Rbpf, "div r0, r0", Ok(0)),
        (Rfc9669, "mov r0, r2", Ok(16)),
        (Rbpf, "mov r0, r2", Err(Undefined::Result.into())),
        (SbpfV3, "mov r0, r1", Ok(4 << 32)),
        (SbpfV3, "ldxh r0, [r1+15]", Err(Fault::BadAccess.into())),
        (SbpfV0, "ldxb r0, [r10+0]", Err(Fault::BadAccess.into())),
        (SbpfV3, "ldxb r0, [r10+0]", Ok(0)),
        (
            Rbpf,
            "stb [r10-257], 1; call local f; ldxb r0, [r10-257]; f:",
            Err(Undefined::Result.into()),
        ),
    ] {
        assert_eq!(
            run_program(dialect, &format!("{program}; exit")),
            expected,
            "{dialect}: {program}"
        );
    }
}
