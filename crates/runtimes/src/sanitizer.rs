//! Recognizes the report of a sanitizer in a runtime's stderr.

use crate::diagnostics::summarize_output;
use bpfdiff_executor::Crash;

/// The output of UndefinedBehaviorSanitizer, after which a program can continue.
const UBSAN_PATTERN: &str = ": runtime error:";
/// The number of frames that identify a bug.
const SIGNIFICANT_FRAMES: usize = 3;
/// A frame that contains one of these belongs to a sanitizer.
const SANITIZER_PATTERNS: [&str; 9] = [
    "libasan",
    "libubsan",
    "__asan",
    "__ubsan",
    "__interceptor",
    "__sanitizer",
    "libsanitizer",
    "compiler-rt",
    "libclang_rt",
];

/// Returns the crash that `log` reports. Its message ends with one word for the innermost frames, by which
/// findings are deduplicated: the location, and the names of the functions.
pub(crate) fn parse_sanitizer_report(log: &str) -> Option<Crash> {
    let find_line = |predicate: fn(&str) -> bool| log.lines().find(|line| predicate(line));
    let headline = find_line(|line| line.contains(UBSAN_PATTERN))
        .or_else(|| find_line(|line| line.starts_with("SUMMARY: ") && line.contains("Sanitizer")))
        .or_else(|| find_line(|line| line.contains("ERROR: ") && line.contains("Sanitizer")))?;
    let first_trace = log.lines().map(str::trim).skip_while(|line| !line.starts_with("#0 "));
    let frames: Vec<_> = first_trace
        .take_while(|line| line.starts_with('#') && !line.contains("bpfdiff_host"))
        .filter(|line| !SANITIZER_PATTERNS.iter().any(|pattern| line.contains(pattern)))
        .take(SIGNIFICANT_FRAMES)
        .map(parse_frame)
        .collect();
    let mut message = summarize_output(headline.trim_prefix("SUMMARY: "));
    if let Some(&(_, location)) = frames.first() {
        let functions: String =
            frames.iter().filter_map(|frame| frame.0).flat_map(|name| ["<", name]).collect();
        message += &format!(" [{location}{functions}]");
    }
    Some(Crash::Panic(message))
}

/// Returns the function, and the file name with its line or offset, of `#0 0x12 in run /src/vm.c:3:5`.
fn parse_frame(line: &str) -> (Option<&str>, &str) {
    let line = line.split(" (BuildId").next().unwrap_or(line);
    let function = line.split_once(" in ").and_then(|(_, rest)| rest.split([' ', '(']).next());
    (function, line.rsplit([' ', '/']).next().unwrap_or(line).trim_matches(['(', ')']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_identified_by_its_frames_and_not_by_its_addresses() {
        let log = "==7==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x60\n\
            #0 0x10 in __asan_memcpy (/lib/libasan.so+0x4)\n #1 0x20 in load(int) /src/vm.cc:3:5\n\
            #2 0x30 in bpfdiff_run (/vm.so+0x99) (BuildId: 12)\n #3 0x40 in bpfdiff_host::serve /x.rs:1\n\n\
            #0 0x50 in malloc\nSUMMARY: AddressSanitizer: heap-buffer-overflow in load\n";
        let expected =
            "AddressSanitizer: heap-buffer-overflow in load [vm.cc:3:5<load<bpfdiff_run]";
        assert_eq!(parse_sanitizer_report(log), Some(Crash::Panic(expected.into())));
        assert_eq!(parse_sanitizer_report("#0 is no report\n"), None);
    }
}
