//! Tests of the `.data` file parser.

use bpfdiff_isa::Dialect;
use bpfdiff_testcase::{DataFile, VmConfig};

const CANONICAL_TEXT: &str = "-- asm\nldxb %r0, [%r1+1]\njeq %r0, -1, done\nadd %r0, 16\ndone:\nexit\n-- mem\n0a ff\n-- result\n0x10f\n";

#[test]
fn equivalent_syntax_parses_to_the_same_file() {
    let variants = [
        CANONICAL_TEXT.replace('\n', "\r\n"),
        format!("\u{feff}{CANONICAL_TEXT}"),
        CANONICAL_TEXT.replace('\n', "\r"),
        CANONICAL_TEXT.to_uppercase(),
        CANONICAL_TEXT.replace(' ', "\t").replace('\n', "  \n\n"),
        CANONICAL_TEXT.replace('%', ""),
        CANONICAL_TEXT.replace(", ", ",").replace("+1", " + 1"),
        CANONICAL_TEXT.replace("16", "0x10").replace("-1", "0xffffffff").replace("0x10f", "271"),
        CANONICAL_TEXT.replace("done:\n", "done: ").replace("-- ", "--"),
        CANONICAL_TEXT.trim_end().replace('\n', " # note\n"),
    ];
    for variant in variants {
        assert_eq!(variant.parse::<DataFile>(), Ok(CANONICAL_TEXT.parse().unwrap()), "{variant}");
    }
}

#[test]
fn parse_errors_report_line_and_cause() {
    let cases = [
        ("-- asm\nmov %r0, 2147483648", 2, "out of range"),
        ("-- asm\nexit\nmov %r11, 1", 3, "r0 to r10"),
        ("-- asm\nmov %r10, 1", 2, "read-only"),
        ("-- asm\nja nowhere\nexit", 2, "undefined label `nowhere`"),
        ("-- asm\na:\na:\nexit", 3, "twice"),
        (
            "-- asm\nja far\n.repeat 40000 exit\nfar:\nexit",
            2,
            "offset 40000 to label `far` is out of range",
        ),
        ("-- asm\n.repeat 99999999999 exit", 2, "exceeds the limit of 1000000 slots"),
        ("-- asm\nexit\n-- mem\n00 1g", 4, "byte"),
        ("-- asm\nexit\n-- result\n1\n2", 5, "one number"),
        ("-- asm\nexit\n-- asm\nexit", 3, "twice"),
        ("-- asm\nexit\n-- raw\n0xb7", 4, "different programs"),
        ("-- raw\n95 00 00 00 00 00 00 00\n95 01 00 00 00 00 00 00", 3, "nonzero dst"),
        ("-- raw\n0x18", 2, "second slot"),
        ("-- raw\n95 00 00", 2, "expected 8 bytes, got 3"),
        ("-- asm\nexit\n-- result", 3, "no number"),
        ("exit\n-- result\n0", 1, "section"),
        ("-- pyelf\n-- eror", 2, "unknown section `-- eror`"),
        ("-- asm\nfrob\n-- error", 2, "no instruction `frob`"),
        ("-- asm @ a.asm", 1, "only a file"),
        ("\n# bpfdiff.dialect = z80\n-- asm\nexit", 2, "unknown dialect"),
        ("# bpfdiff.budget = 3\n-- asm\nexit", 1, "no setting"),
        ("# bpfdiff.colour = red\n# bpfdiff.format = 3\n-- asm\nexit", 2, "newer bpfdiff"),
    ];
    for (text, expected_line, expected_phrase) in cases {
        let error = text.parse::<DataFile>().unwrap_err();
        assert_eq!(error.line, expected_line, "{text:?}: {error}");
        assert!(error.reason.contains(expected_phrase), "{text:?}: {error}");
    }
}

#[test]
fn invalid_maps_report_the_offending_value() {
    for (map, expected) in [
        ("hash key=600 value=8 entries=1", "map key size 600 exceeds the limit of 512 bytes"),
        ("array key=8 value=8 entries=1", "map type `array` requires key size 4, got 8"),
        ("programs key=4 value=8 entries=1", "map type `programs` requires value size 4, got 8"),
        ("hash key=4 value=8 entries=0", "map entry count must be positive, got 0"),
        ("hash key=4 value=4 entries=131073", "total map size 1048584 exceeds the limit"),
        ("queue key=4 value=8 entries=1", "unknown map type `queue`"),
    ] {
        let text = format!("# bpfdiff.dialect = linux\n# bpfdiff.map = {map}\n-- asm\nexit");
        let error = text.parse::<DataFile>().unwrap_err();
        assert_eq!(error.line, 2);
        assert!(error.reason.starts_with(expected), "{map}: {error}");
    }
}

/// Stored findings have this header, so all later releases must parse it.
#[test]
fn format_1_header_is_parsed() {
    let text = "# bpfdiff.format = 1\n# bpfdiff.dialect = sbpf-v0\n# bpfdiff.frame-size = 512\n\
        # bpfdiff.max-frames = 8\n# bpfdiff.frame-gaps = false\n# bpfdiff.budget = 7\n\
        # bpfdiff.tuning = 0x1ff\n# bpfdiff.saves-registers = true\n-- asm\n.repeat 16 exit\n";
    let case = text.parse::<DataFile>().unwrap().case;
    assert_eq!(case.dialect(), Dialect::SbpfV0);
    assert!(case.saves_registers);
    assert_eq!(case.code.insns().len(), 16);
    let expected = VmConfig {
        frame_size: 512,
        max_frames: 8,
        frame_gaps: false,
        budget: Some(7),
        tuning: 0x1ff,
    };
    assert_eq!(case.settings, expected);
}
