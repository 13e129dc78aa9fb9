//! Splits a program's disassembly into lines of tokens for syntax highlighting.

use bpfdiff_testcase::Case;
use serde::Serialize;

/// The listing of a program that could not be reduced is truncated to this many lines.
const MAX_LINES: usize = 200;

#[derive(Serialize)]
pub(super) struct Line {
    /// `None` for a label.
    slot: Option<u32>,
    is_first_wrong: bool,
    /// Each token's CSS class and text.
    tokens: Vec<(&'static str, String)>,
}

/// Returns the listing of `case`, in the kernel's syntax if it is for Linux. The line that contains `first_wrong_slot` is marked.
pub(super) fn create_listing(case: &Case, first_wrong_slot: Option<u32>) -> Vec<Line> {
    let mut slots = case.code.instructions().map(|(slot, _)| slot.0);
    let mut lines = Vec::new();
    let assembly = if case.dialect().has_context_argument() {
        let insns = case.code.instructions().take(MAX_LINES);
        insns.map(|(_, insn)| insn.display_c_syntax().to_string()).collect::<Vec<_>>().join("\n")
    } else {
        case.code.display(true).to_string()
    };
    for text in assembly.lines().take(MAX_LINES) {
        let line_slots: Vec<_> = slots.by_ref().take(count_instructions(text)).collect();
        lines.push(Line {
            slot: line_slots.first().copied(),
            is_first_wrong: first_wrong_slot.is_some_and(|slot| line_slots.contains(&slot)),
            tokens: tokenize_line(text),
        });
    }
    let omitted_count = slots.count();
    if omitted_count > 0 {
        let tokens = vec![("plain", format!("... and {omitted_count} more instructions"))];
        lines.push(Line { slot: None, is_first_wrong: false, tokens });
    }
    lines
}

/// Returns the number of instructions in `line`: 0 for a label, and N for `.repeat N`.
fn count_instructions(line: &str) -> usize {
    if line.ends_with(':') {
        return 0;
    }
    let repeat_count =
        line.strip_prefix(".repeat ").and_then(|rest| rest.split(' ').next()?.parse().ok());
    repeat_count.unwrap_or(1)
}

fn tokenize_line(line: &str) -> Vec<(&'static str, String)> {
    let is_word_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"%._".contains(byte);
    let tokens =
        line.as_bytes().chunk_by(|first, second| is_word_byte(first) == is_word_byte(second));
    let classify = |token: &[u8]| match token[0] {
        b'%' if token.len() > 1 => "register",
        b'r' | b'w' if token.get(1).is_some_and(u8::is_ascii_digit) => "register",
        b'L' => "label",
        b'0'..=b'9' => "number",
        b'a'..=b'z' | b'.' => "mnemonic",
        _ => "plain",
    };
    tokens.map(|token| (classify(token), String::from_utf8_lossy(token).into())).collect()
}
