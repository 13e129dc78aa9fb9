//! Checks that a valid known-issues file round-trips through formatting and parsing.
#![no_main]

use bpfdiff_oracle::known::{Issue, KnownIssues};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(parsed) = String::from_utf8_lossy(bytes).parse::<KnownIssues>() {
        let entries: String = parsed.issues.iter().map(Issue::to_toml).collect();
        let reparsed = (KnownIssues::format_header() + &entries).parse::<KnownIssues>();
        assert_eq!(reparsed.map(|reparsed| reparsed.issues), Ok(parsed.issues));
    }
});
