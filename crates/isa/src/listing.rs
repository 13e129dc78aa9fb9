//! Removes what `llvm-objdump -d`, `bpftool prog dump xlated`, a verifier's log and `clang -S` print around an
//! instruction.

use crate::{
    hex_reader::is_array_declaration,
    text::{Line, parse_field},
};
use std::borrow::Cow;

/// The directives of `clang -S` that emit no bytes.
const IGNORED_DIRECTIVES: [&str; 14] = [
    ".text",
    ".section",
    ".file",
    ".loc",
    ".globl",
    ".type",
    ".size",
    ".p2align",
    ".ident",
    ".addrsig",
    ".addrsig_sym",
    ".cfi_sections",
    ".cfi_startproc",
    ".cfi_endproc",
];

/// The helpers that need no map. bpftool prints their addresses instead of their ids.
const HELPER_IDS: [(&str, u8); 8] = [
    ("bpf_ktime_get_ns", 5),
    ("bpf_trace_printk", 6),
    ("bpf_get_prandom_u32", 7),
    ("bpf_user_rnd_u32", 7),
    ("bpf_get_smp_processor_id", 8),
    ("bpf_xdp_adjust_head", 44),
    ("bpf_xdp_adjust_meta", 54),
    ("bpf_xdp_adjust_tail", 65),
];

const LDDW_OPCODE: u8 = 0x18;
const CALL_OPCODE: u8 = 0x85;

/// A line that starts with the index of its slot.
pub(crate) struct Row<'a> {
    pub(crate) index: usize,
    /// The opcode that the kernel prints in parentheses.
    pub(crate) opcode: Option<u8>,
    /// The encoding, which is empty or has whole slots.
    pub(crate) bytes: Vec<u8>,
    /// The instruction, without annotations.
    pub(crate) text: &'a str,
}

impl<'a> Row<'a> {
    /// Parses `content` if it starts with an index.
    pub(crate) fn parse(content: &'a str) -> Option<Self> {
        let (index, rest) = content.split_once(':')?;
        let index = index.parse().ok()?;
        // A log's table of live registers has a loop's number and a mask before the opcode.
        let after_liveness =
            rest.trim_start_matches(|first: char| first.is_ascii_digit() || " \t.".contains(first));
        let opcode =
            after_liveness.get(..4).and_then(|field| parse_byte(field.strip_circumfix('(', ')')?));
        let mut text = if opcode.is_some() { &after_liveness[4..] } else { rest }.trim_start();
        let mut bytes = Vec::new();
        while let (token, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""))
            && let Some(byte) = parse_byte(token)
        {
            bytes.push(byte);
            text = rest.trim_start();
        }
        // The symbol of a jump's target.
        if let Some((insn, _)) = text.strip_suffix('>').and_then(|text| text.rsplit_once(" <")) {
            text = insn;
        }
        Some(Self { index, opcode, bytes, text })
    }

    /// Returns the text in a syntax that needs no opcode. `line` is the whole line.
    pub(crate) fn normalize_text(&self, line: &Line) -> Result<String, String> {
        let text = self.text;
        let state = line.content.split_once(';').map_or("", |(_, state)| state);
        match (self.opcode, text.split_once(' ')) {
            (Some(LDDW_OPCODE), Some((register, _)))
                if text.contains("map[id:") || shows_map(state, register) =>
            {
                Err(format_map_error(register))
            }
            (Some(LDDW_OPCODE), _) if text.contains("= 0x") => Ok(format!("{text} ll")),
            (Some(CALL_OPCODE), Some(("call", name))) if !name.starts_with("pc") => {
                // The comment is what follows `#`.
                let number = line.comment.split([' ', '\t', ';']).next().unwrap_or_default();
                let id = find_helper_id(name).or(number.parse().ok().filter(|&id| id > 0));
                id.map(|id| format!("call {id}")).ok_or_else(|| {
                    format!("`{name}#{number}` has an address or a BTF id instead of a helper's id; write `call ID`")
                })
            }
            _ => Ok(text.into()),
        }
    }
}

fn parse_byte(token: &str) -> Option<u8> {
    parse_field(&format!("0x{token}"), 16).ok().filter(|_| token.len() == 2).map(|byte| byte as u8)
}

fn find_helper_id(name: &str) -> Option<u8> {
    HELPER_IDS.iter().find(|helper| helper.0 == name).map(|helper| helper.1)
}

/// Splits `content` at the start of a comment other than `#`, and returns what follows a `;` too.
pub(crate) fn split_comment(content: &str) -> (&str, &str) {
    let content = content.split_once("//").map_or(content, |(before, _)| before);
    let (before, after) = content.split_once(';').unwrap_or((content, ""));
    (before.trim_end(), after.trim_start())
}

/// Removes the prefixes of email, dmesg and syslog from `content`, and the C syntax around inline assembly.
pub(crate) fn remove_wrapping(content: &str) -> Cow<'_, str> {
    let is_number = |text: &str| text.contains('.') && text.trim().parse::<f64>().is_ok();
    let mut text = content.trim_start_matches(['>', ' ']);
    // As in `jan 08 12:00:01 host kernel: `.
    if text.as_bytes().get(..16).is_some_and(|stamp| {
        stamp[9] == b':' && stamp[12] == b':' && stamp[3] == b' ' && stamp[15] == b' '
    }) {
        text = text.split_once(": ").map_or(text, |(_, rest)| rest.trim_start());
    }
    if let Some((stamp, rest)) = text.strip_prefix('[').and_then(|text| text.split_once(']'))
        && is_number(stamp)
    {
        text = rest.trim_start();
    }
    if !text.starts_with('"') && !["/*", "_%=", "%%"].iter().any(|token| text.contains(token)) {
        return text.into();
    }
    let mut pieces = text.split("/*");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        text.extend(piece.split_once("*/").map_or(["/*", piece], |(_, rest)| [" ", rest]));
    }
    let text = text.replace("_%=", "_").replace("%%", "%");
    let unquoted =
        text.trim().strip_circumfix('"', '"').filter(|string| !string.starts_with("\\x"));
    unquoted
        .map_or(&*text, |string| string.trim_suffix("\\t").trim_suffix("\\n"))
        .trim()
        .to_owned()
        .into()
}

/// Returns true for a shell's prompt, a heading of llvm-objdump, or a directive that emits nothing.
pub(crate) fn is_decoration(content: &str) -> bool {
    content.starts_with("$ ")
        || content.starts_with("disassembly of section ")
        || content.ends_with(">:")
        || content.ends_with("-bpf") && content.contains("file format elf")
        || is_array_declaration(content)
        || content.starts_with('.')
            && content
                .split_whitespace()
                .next()
                .is_some_and(|word| IGNORED_DIRECTIVES.contains(&word))
}

/// Returns true if `decoration` is a symbol of llvm-objdump, or declares a function.
pub(crate) fn is_symbol(decoration: &str) -> bool {
    decoration.ends_with(">:") || decoration.ends_with("@function")
}

/// Returns true if `text`, which is a part of `line`, starts like a verifier's state, such as `R0=1` or `R1_w=ctx()`.
pub(crate) fn is_verifier_state(text: &str, line: &Line) -> bool {
    text.split(' ')
        .next()
        .is_some_and(|word| word.contains('=') && (line.is_capitalized || word.contains("_w=")))
}

/// Returns true if `text` starts like an instruction in the C-like syntax, even if it is invalid.
pub(crate) fn resembles_insn(text: &str) -> bool {
    let after_register = text
        .strip_prefix(['r', 'w'])
        .filter(|rest| rest.starts_with(|first: char| first.is_ascii_digit()));
    let is_assignment = after_register.is_some_and(|rest| {
        rest.trim_start_matches(|first: char| {
            first.is_ascii_digit() || " s+-*/%&|^<>".contains(first)
        })
        .starts_with('=')
    });
    is_assignment
        || ["if r", "if w", "goto ", "gotol ", "*(", "lock *"]
            .iter()
            .any(|start| text.starts_with(start))
}

/// Returns true if the verifier's `state` has a map or one of its values in `register`.
pub(crate) fn shows_map(state: &str, register: &str) -> bool {
    ["=map_", "_w=map_"].iter().any(|kind| state.contains(&format!("{register}{kind}")))
}

pub(crate) fn format_map_error(register: &str) -> String {
    format!(
        "{register} gets a map by its id or address, which are unknown here; declare the map, and write `{register} = map[idx:1]`"
    )
}
