//! `bpfdiff run` gives the verdict `agree` only to a program that ran and was compared.

use crate::{
    faulty::{Effect, Fault, install_plugin},
    harness::{PLUGIN_OPTION, TestDirectory},
    support::{assert_contains, build_command, capture_output},
};
use bpfdiff::{Dialect, assemble};
use serde_json::json;

const PROGRAM: &str = "-- asm\nmov r0, -42\nneg32 r0\nexit\n";
/// The plugin, and built-in engines that detect faults at run time.
const RUNTIME_OPTIONS: [&str; 2] = [PLUGIN_OPTION, "--runtimes rbpf-interp,sbpf-interp"];

/// Returns a relocatable BPF object whose only function, `entry`, is the assembly `source`.
fn build_elf_object(source: &str) -> Vec<u8> {
    const HEADER_SIZE: u64 = 64;
    const STRINGS: &[u8; 32] = b"\0.text\0.symtab\0.strtab\0entry\0\0\0\0";
    /// Encodes the (value, size in bytes) pairs of `fields` in little-endian order.
    fn encode_fields(fields: &[(u64, usize)]) -> Vec<u8> {
        fields.iter().flat_map(|&(value, size)| value.to_le_bytes()[..size].to_vec()).collect()
    }

    let text = assemble(source, Dialect::Rfc9669).unwrap().bytes().to_vec();
    // st_name, st_info (a global function), st_other, st_shndx, st_value, st_size
    let symbol =
        encode_fields(&[(23, 4), (0x12, 1), (0, 1), (1, 2), (0, 8), (text.len() as u64, 8)]);
    let symbols = [vec![0; symbol.len()], symbol].concat();
    let mut contents = Vec::new();
    let mut section_headers = vec![0; HEADER_SIZE as usize];
    for (data, [name, section_type, flags, link, info, entry_size]) in [
        (&text[..], [1, 1, 6, 0, 0, 0]),
        (&symbols[..], [7, 2, 0, 3, 1, 24]),
        (&STRINGS[..], [15, 3, 0, 0, 0, 0]),
    ] {
        let offset = HEADER_SIZE + contents.len() as u64;
        section_headers.extend(encode_fields(&[(name, 4), (section_type, 4), (flags, 8), (0, 8)]));
        section_headers.extend(encode_fields(&[(offset, 8), (data.len() as u64, 8)]));
        section_headers.extend(encode_fields(&[(link, 4), (info, 4), (8, 8), (entry_size, 8)]));
        contents.extend(data);
    }
    [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        // e_type, e_machine, e_version, e_entry, e_phoff
        encode_fields(&[(1, 2), (247, 2), (1, 4), (0, 8), (0, 8)]),
        // e_shoff, e_flags, e_ehsize
        encode_fields(&[(HEADER_SIZE + contents.len() as u64, 8), (0, 4), (HEADER_SIZE, 2)]),
        // e_phentsize, e_phnum, e_shentsize, e_shnum, e_shstrndx
        encode_fields(&[(0, 2), (0, 2), (HEADER_SIZE, 2), (4, 2), (3, 2)]),
        contents,
        section_headers,
    ]
    .concat()
}

/// Asserts that the file `name` is skipped with `expected_reason`, and that the run is inconclusive.
#[track_caller]
fn assert_skipped(directory: &TestDirectory, name: &str, expected_reason: &str) {
    for options in RUNTIME_OPTIONS {
        let output = directory.run_command(&format!("run {name} {options}"));
        assert_eq!(output.collect_field("cases", "verdict"), ["skipped"], "{}", output.json);
        assert_contains(&output.collect_field("cases", "details")[0].to_string(), expected_reason);
        output.assert_status(3);
        assert_ne!(output.json["inconclusive"], json!([]));
    }
}

#[test]
fn a_run_in_which_every_file_is_skipped_is_inconclusive() {
    let directory = TestDirectory::new(&[]);
    directory.write_file("undefined.data", "-- asm\nldxb r0, [r1+100]\nexit\n-- mem\n00");
    assert_skipped(&directory, "undefined.data", "access");

    directory.write_file("a.data", PROGRAM);
    directory.run_on_plugin("run undefined.data a.data").assert_status(0);
}

#[test]
fn an_engine_that_rejects_every_file_does_not_pass_beside_one_that_agrees() {
    // A rejection of `mod imm` fails a startup probe, so it is not a finding.
    for (mnemonic, expected_outcome, expected_status) in
        [("xor", "diverge", 1), ("mod", "rejected", 3)]
    {
        let effect = Effect::Rejection("unknown opcode".into());
        let directory = TestDirectory::new(&[Fault::from_form(&format!("{mnemonic} imm"), effect)]);
        directory.write_file("a.data", format!("-- asm\nmov r0, 7\n{mnemonic} r0, 3\nexit"));
        let output = directory.run_on_plugin("run a.data --runtimes rbpf-interp,p");
        let expected = json!({ "rbpf-interp": "agree", "p": expected_outcome });
        assert_eq!(output.collect_field("cases", "runtimes"), [expected]);
        output.assert_status(expected_status);
    }
}

#[test]
fn a_run_shows_r0_and_the_outcome_of_each_engine() {
    let directory = TestDirectory::new(&[Fault::from_form("neg32", Effect::WrongValue)]);
    install_plugin(directory.path(), "correct", &[]);
    directory.write_file("a.data", PROGRAM);
    let arguments = format!("run a.data --plugin correct=./correct.plugin {PLUGIN_OPTION}");
    let case = &directory.run_command(&arguments).json["cases"][0];
    assert_eq!(case["result"], "0x2a");
    assert_eq!(case["runtimes"], json!({ "correct": "agree", "p": "diverge" }));
    let text = directory.capture_text(&arguments);
    for expected in ["r0 = 0x2a", "agree: correct", "diverge: p"] {
        assert_contains(&text, expected);
    }
}

#[test]
fn an_elf_program_that_stops_with_a_fault_is_skipped_with_the_reason() {
    let directory = TestDirectory::new(&[]);
    directory.write_file("valid.o", build_elf_object("ldxb r0, [r1]\nexit"));
    assert_eq!(directory.run_on_plugin("run valid.o").collect_field("cases", "verdict"), ["agree"]);

    directory.write_file("helper.o", build_elf_object("call 113\nmov r0, 0\nexit"));
    assert_skipped(&directory, "helper.o", "helper");
    // The program expects a context that starts with a pointer.
    directory.write_file("context.o", build_elf_object("ldxdw r2, [r1]\nldxb r0, [r2]\nexit"));
    assert_skipped(&directory, "context.o", "access");
}

#[test]
fn a_program_that_exceeds_the_step_limit_of_the_model_is_skipped() {
    let directory = TestDirectory::new(&[]);
    directory.write_file("a.data", "-- asm\nmov r0, 6000000\nadd r0, -1\njne r0, 0, -2\nexit");
    assert_skipped(&directory, "a.data", "step limit");
}

#[test]
fn a_text_file_that_is_no_program_is_an_error_and_not_a_fuzzer_input() {
    let directory = TestDirectory::new(&[]);
    directory.write_file("README", "# Test programs\n\nRun them with “bpfdiff run”.\n");
    let output = directory.run_on_plugin("run README");
    output.assert_error("README:3: ");
    assert_eq!(output.json["cases"], json!([]));
}

#[test]
fn terminal_colours_in_a_log_are_ignored() {
    let directory = TestDirectory::new(&[]);
    directory.write_file(
        "saved.log",
        "\x1b[1;32m0: (b7) r0 = 7\x1b[0m\r\n1: (95) \x1b[31mexit\x1b[m\r\n",
    );
    assert_eq!(directory.run_on_plugin("run saved.log").json["cases"][0]["result"], "0x7");
}

#[test]
fn a_dump_given_as_memory_becomes_the_packet_of_a_linux_program() {
    let directory = TestDirectory::new(&[]);
    directory.write_file(
        "packet.txt",
        "00000000: 2a00 0000 0000 0000 0000 0000 0000 0000  *...............\n",
    );
    directory.write_file(
        "first.s",
        "// bpfdiff.dialect = linux\nr2 = *(u32 *)(r1 + 0)\nr0 = *(u8 *)(r2 + 0)\nexit\n-- \n",
    );
    let output = directory.run_command("run --runtimes model --memory packet.txt first.s");
    assert_eq!(output.json["cases"][0]["result"], "0x2a");
}

#[test]
fn an_empty_program_file_is_named_as_such() {
    let directory = TestDirectory::new(&[]);
    directory.write_file("saved.log", "");
    directory.run_on_plugin("run saved.log").assert_error("saved.log: the file is empty");
}

#[test]
fn the_output_says_that_a_file_was_read_as_a_fuzzer_input() {
    let directory = TestDirectory::new(&[]);
    directory.write_file("input", Vec::from_iter(0..=200_u8));
    let details = directory.run_on_plugin("run input").collect_field("cases", "details");
    assert_contains(&details[0].to_string(), "fuzzer input");
    assert_contains(&directory.capture_text(&format!("run input {PLUGIN_OPTION}")), "fuzzer input");
}

#[test]
fn an_unknown_environment_variable_is_an_error() {
    let directory = TestDirectory::new(&[]);
    directory.write_file("a.data", PROGRAM);
    let run_with_variable = |arguments, name| {
        capture_output(build_command(directory.path(), arguments).env(name, "p=./p.plugin"))
    };
    for arguments in ["run a.data", "fuzz --runs 1"] {
        run_with_variable(arguments, "BPFDIFF_PLUGINS").assert_error("BPFDIFF_PLUGINS");
    }
    let output = run_with_variable("run a.data", "BPFDIFF_PLUGIN");
    assert_eq!(output.collect_field("cases", "runtimes"), [json!({ "p": "agree" })]);
}
