//! The C-like syntax, against LLVM's own tools.

use crate::support::run_bpfdiff;
use bpfdiff::{DataFile, Dialect, assemble};
use std::{fs, path::Path, process::Command};
use tempfile::tempdir;

fn run_tool(directory: &Path, command_line: &str) -> String {
    let mut words = command_line.split(' ');
    let output =
        Command::new(words.next().unwrap()).args(words).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{command_line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs llvm-mc and llvm-objdump"]
fn the_disassembly_of_generated_programs_reads_back() {
    let directory = tempdir().unwrap();
    run_bpfdiff(directory.path(), "generate --count 30 --seed 1 --out programs").assert_status(0);
    let paths: Vec<_> = fs::read_dir(directory.path().join("programs")).unwrap().collect();
    assert_eq!(paths.len(), 30);
    for entry in paths {
        let code = fs::read_to_string(entry.unwrap().path())
            .unwrap()
            .parse::<DataFile>()
            .unwrap()
            .case
            .code;
        let source: String = code.bytes().iter().map(|byte| format!(".byte {byte}\n")).collect();
        fs::write(directory.path().join("a.s"), source).unwrap();
        run_tool(directory.path(), "llvm-mc -triple bpfel -filetype obj a.s -o a.o");
        let listing = run_tool(directory.path(), "llvm-objdump -d a.o");
        assert!(assemble(&listing, Dialect::Rfc9669).unwrap() == code, "{listing}");
    }
}
