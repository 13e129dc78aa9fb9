//! What a runtime prints is classified, stored, and escaped.

use crate::{
    faulty::{Condition, Effect, Fault},
    harness::{PLUGIN_OPTION, TestDirectory, check_text, expect_finding},
    support::assert_contains,
};
use bpfdiff::{Case, Crash, DataFile, Info, KnownIssues, Oracle, Outcome, Request, Runtime};
use std::fs;

const PROGRAM: &str = "-- asm\nmov r0, 4\nneg32 r0\nexit\n";
const NODE_EXCEPTION: &str = "/src/vm.js:12\n    throw new RangeError('invalid BigInt');\n    ^\n\n\
    RangeError: invalid BigInt\n    at run (/src/vm.js:12:11)\n\nNode.js v26.0.0";
const UBSAN_REPORT: &str =
    "vm.c:40:9: runtime error: negation of -2147483648 cannot be represented\n";
const ASAN_TRACE: [&str; 3] = [
    "==7==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x5020",
    "#0 0x55d0 in load_byte vm.c:80",
    "#1 0x55e0 in execute_program vm.c:200",
];

/// Asserts that `effect` is reported as a crash whose summary has `expected_phrase`.
#[track_caller]
fn assert_reported_as_panic(effect: Effect, expected_phrase: &str) {
    let directory = TestDirectory::new(&[Fault::from_form("neg32", effect)]);
    directory.write_file("a.data", PROGRAM);
    let output = directory.run_on_plugin("reduce a.data");
    output.assert_status(1);
    assert_eq!(output.json["kind"], "panic");
    assert_contains(&output.json["details"].to_string(), expected_phrase);
}

#[test]
fn an_uncaught_node_exception_is_a_finding() {
    assert_reported_as_panic(Effect::Error(NODE_EXCEPTION.into()), "RangeError: invalid BigInt");
}

#[test]
fn a_ubsan_report_is_a_finding_even_if_the_result_is_correct() {
    assert_reported_as_panic(Effect::Stderr(UBSAN_REPORT.into()), "runtime error: negation");
}

#[test]
fn a_finding_keeps_the_stderr_of_the_plugin() {
    for effect in [Effect::WrongValue, Effect::SEGMENTATION_FAULT] {
        let directory = TestDirectory::new(&[
            Fault::from_form("neg32", Effect::Stderr("spilling a register\n".into())),
            Fault::from_form("neg32", effect),
        ]);
        directory.write_file("a.data", PROGRAM);
        let output = directory.run_on_plugin("reduce a.data");
        assert_contains(output.json["program"].as_str().unwrap(), "spilling a register");
    }
}

#[test]
fn a_stored_finding_and_the_report_show_the_sanitizer_trace_and_the_input_memory() {
    let conditions = [Condition::from_forms(&["ldxb"]), Condition::Offset(3..=3)];
    let directory = TestDirectory::new(&[
        Fault::new(conditions.clone(), Effect::Stderr(ASAN_TRACE.join("\n") + "\n")),
        Fault::new(conditions, Effect::Error("==7==ABORTING".into())),
    ]);
    directory.write_file("a.data", "-- asm\nldxb r0, [r1+3]\nexit\n-- mem\n11 22 33 44");
    directory.run_campaign("--runs 100 --max-findings 1 --seeds a.data").assert_status(1);
    let record = directory.load_only_finding();
    let program = fs::read_to_string(record.get_program_path()).unwrap();
    let bug_report = fs::read_to_string(record.directory.join("report.md")).unwrap();
    for text in [&program, &bug_report, &directory.create_report()] {
        for line in ASAN_TRACE {
            assert_contains(text, line);
        }
    }

    // The reducer zeroes or removes memory that the bug does not need.
    let mut file: DataFile = program.parse().unwrap();
    file.case.memory = vec![0xca, 0xfe, 0xf0, 0x0d];
    fs::write(record.get_program_path(), file.display(false).to_string()).unwrap();
    assert_contains(&directory.create_report(), "ca fe f0 0d");
}

#[test]
fn a_finding_keeps_the_first_line_of_a_kernel_warning() {
    const WARNING: &str = "WARNING: CPU: 0 PID: 1 at kernel/bpf/verifier.c:100 check_bounds";
    struct WarningKernel;
    impl Runtime for WarningKernel {
        fn info(&self) -> Info {
            Info { is_isolated: true, ..Info::new("kernel", "1.0.0") }
        }

        fn execute(&mut self, _: &Case, _: Request) -> Outcome<'_> {
            let call_trace = "[    1.1]  do_check+0x10/0x20\n".repeat(200);
            Outcome::Crashed(Crash::Kernel {
                console: format!("[    1.0] {WARNING}\n{call_trace}"),
            })
        }
    }
    let mut oracle = Oracle::new(vec![Box::new(WarningKernel)], &KnownIssues::default());
    let finding = expect_finding(check_text(&mut oracle, PROGRAM));
    assert_contains(&bpfdiff::reduce(&mut oracle, finding).summary()[0], WARNING);
}

#[test]
fn escape_sequences_do_not_reach_the_terminal() {
    let directory = TestDirectory::new(&[
        Fault::from_form("neg32", Effect::Stderr("\x1b[2Jin-stderr".into())),
        Fault::from_form("neg32", Effect::WrongValue),
    ]);
    directory.write_file("a.data", PROGRAM);
    directory.write_file("\x1b[2Jin-name.data", PROGRAM);
    directory.write_file("invalid.data", "-- asm\n\x1b[2Jin-assembly r0\nexit");
    let format_issue = |reproducer: &str| {
        format!(
            "format = 1\n[[issue]]\nid = \"\\u001b[2Jin-id\"\nsummary = ''\nruntimes = ['p']\n\
             versions = '*'\nreproducer = '''\n{reproducer}'''\n[[issue.trigger]]\nforms = ['neg32']"
        )
    };
    directory.write_file("open.toml", format_issue(PROGRAM));
    directory.write_file("fixed.toml", format_issue("-- asm\nmov r0, 0\nexit"));
    for (arguments, expected_phrase) in [
        ("run *in-name.data", "in-name"),
        ("reduce *in-name.data", "in-name"),
        ("run a.data", "in-stderr"),
        ("run invalid.data", "in-assembly"),
        ("run a.data --known-issues open.toml", "in-id"),
        ("run a.data --known-issues fixed.toml", "in-id"),
        (
            "fuzz --runs 1 --seed 1 --known-issues open.toml --seeds a.data invalid.data",
            "in-assembly",
        ),
    ] {
        let text = directory.capture_text(&format!("{arguments} {PLUGIN_OPTION}"));
        assert_contains(&text, expected_phrase);
        assert!(!text.contains('\x1b'), "`{arguments}` printed {text:?}");
    }
}
