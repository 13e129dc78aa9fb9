//! Checks that `render_report` succeeds for every `finding.json` that parses.
#![no_main]

use bpfdiff_findings::{History, Record, render_report};
use bpfdiff_isa::{Code, Dialect};
use bpfdiff_testcase::Case;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(record) = String::from_utf8_lossy(bytes).parse::<Record>() {
        let program = Case::new(Code::new(Dialect::Rfc9669));
        render_report(&History::default(), &[record], &[program])
            .expect("a parsed record can be rendered");
    }
});
