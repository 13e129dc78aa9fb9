//! Checks that the verifier log parsers do not panic on arbitrary text.
#![no_main]

use bpfdiff_runtimes::LOG_PARSERS;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for parse_log in LOG_PARSERS {
        parse_log(&String::from_utf8_lossy(bytes));
    }
});
