//! Tests the model of Linux's features against results that follow from the kernel's documentation.

use bpfdiff_model::{ExecutionResult, Model, StopReason, Undefined};
use bpfdiff_testcase::DataFile;

const PACKET: &str = "packet = 00 01 02 03 04 05 06 07 08 09 0a 0b 0c 0d 10 11 12 13 14 15";

/// Runs `program` with `settings` and the bytes 1 to 8 as memory. Both are separated by semicolons.
fn run_program(settings: &str, program: &str) -> Result<u64, StopReason> {
    let settings = format!("format = 2; dialect = linux; {PACKET}; {settings}");
    let lines = settings.split(';').map(str::trim).filter(|setting| !setting.is_empty());
    let header: String = lines.flat_map(|setting| ["# bpfdiff.", setting, "\n"]).collect();
    let text = format!(
        "{header}-- asm\n{}\n-- mem\n01 02 03 04 05 06 07 08\n",
        program.replace(';', "\n")
    );
    let file: DataFile = text.parse().unwrap();
    assert_eq!(file.display(false).to_string().parse::<DataFile>().unwrap(), file);
    match Model::default().run(&file.case, &mut ()) {
        ExecutionResult::Returned(result) => Ok(result),
        ExecutionResult::Stopped(reason, _) => Err(reason),
    }
}

#[test]
fn bpf_loop_returns_its_number_of_iterations() {
    let run_loop = |count: u32, last_index: u32| {
        let program = format!(
            "mov r1, {count}; lddw code_addr r2, f; mov r3, 0; mov r4, 0; call 181; exit; \
             f: mov r0, 0; jne r1, {last_index}, +1; mov r0, 1; exit"
        );
        run_program("", &program)
    };
    assert_eq!([run_loop(0, 9), run_loop(5, 9), run_loop(5, 2)], [Ok(0), Ok(5), Ok(3)]);
}

#[test]
fn an_iterator_excludes_its_end() {
    let program = "mov r6, 0; mov r1, r10; add r1, -8; mov r2, 3; mov r3, 6; call runtime 1; \
        next: mov r1, r10; add r1, -8; call runtime 2; jeq r0, 0, done; ldxw r0, [r0]; add r6, r0; ja next; \
        done: mov r1, r10; add r1, -8; call runtime 3; mov r0, r6; exit";
    assert_eq!(run_program("", program), Ok(3 + 4 + 5));
}

#[test]
fn may_goto_falls_through_in_a_short_loop() {
    let program = "mov r0, 0; head: may_goto done; add r0, 1; jlt r0, 10, head; done: exit";
    assert_eq!(run_program("", program), Ok(10));
}

#[test]
fn a_run_has_33_tail_calls_also_from_callees() {
    // The program at index 1 returns 2.
    let program = "mov r6, 0; mov r7, 0; mov r8, r1; \
        next: mov r1, r8; call local f; add r6, r0; add r7, 1; jlt r7, 40, next; mov r0, r6; exit; \
        f: lddw map_by_idx r2, 1; mov r3, 1; call 12; mov r0, 0; exit";
    assert_eq!(run_program("map = programs key=4 value=4 entries=2", program), Ok(2 * 33));
}

#[test]
fn gotox_jumps_to_the_entry_of_its_table() {
    let settings = "map = jumps key=4 value=16 entries=2; map-targets = 4 6";
    let program =
        "lddw value_by_idx r1, 1; ldxdw r1, [r1+8]; gotox r1; mov r0, 1; exit; mov r0, 2; exit";
    assert_eq!(run_program(settings, program), Ok(2));
}

#[test]
fn a_dynptr_read_past_the_end_fails_with_e2big() {
    let read_at = |offset: u32| {
        let program = format!(
            "lddw value_by_idx r1, 0; mov r2, 4; mov r3, 0; mov r4, r10; add r4, -16; call 197; \
             mov r1, r10; add r1, -24; mov r2, 2; mov r3, r10; add r3, -16; mov r4, {offset}; mov r5, 0; call 201; \
             jne r0, 0, +1; ldxh r0, [r10-24]; mov32 r0, r0; exit"
        );
        run_program("", &program)
    };
    assert_eq!([read_at(2), read_at(3)], [Ok(0x0403), Ok(-7i32 as u32 as u64)]);
}

#[test]
fn a_socket_filter_does_not_see_the_ethernet_header() {
    let program = "mov r6, r1; ldabsh 2; exit";
    assert_eq!(run_program("program-type = tc", program), Ok(0x0203));
    assert_eq!(run_program("program-type = socket", program), Ok(0x1213));
    assert_eq!(run_program("program-type = socket", "ldxw r0, [r1]; exit"), Ok(6));
}

#[test]
fn a_legacy_load_past_the_packet_returns_zero() {
    assert_eq!(run_program("program-type = tc", "mov r6, r1; ldabsw 18; mov r0, 1; exit"), Ok(0));
}

#[test]
fn an_arena_starts_as_zeros_and_keeps_stores() {
    let program = "lddw value_by_idx r1, 1; cast_kern r1, r1; stb [r1+1], 5; ldxw r0, [r1]; exit";
    assert_eq!(run_program("map = arena key=4 value=8 entries=1", program), Ok(0x500));
}

#[test]
fn only_a_result_that_depends_on_the_clock_is_undefined() {
    assert_eq!(run_program("", "call 5; mov r0, 1; exit"), Ok(1));
    assert_eq!(run_program("", "call 5; exit"), Err(Undefined::VariableHelper(5).into()));
}
