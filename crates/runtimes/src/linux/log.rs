//! Parses the log of Linux's verifier.

use crate::diagnostics::{classify_message, parse_leading_slot, parse_slot_after};
use bpfdiff_isa::{Diagnostic, Problem, Reg, Slot};

/// Substrings of error messages, with the problem that each one reports. The first match is used.
const PROBLEM_PATTERNS: [(&str, Problem); 20] = [
    ("_or_null", Problem::NullPointer),
    ("invalid access to packet", Problem::UncheckedPacket),
    ("unbounded", Problem::UnboundedIndex),
    ("min value is negative", Problem::UnboundedIndex),
    ("pointer be out of bounds", Problem::UnboundedIndex),
    ("math between", Problem::UnboundedIndex),
    ("invalid variable-offset", Problem::UnboundedIndex),
    ("misaligned", Problem::Misaligned),
    ("invalid access to map value", Problem::UnsafeAccess),
    ("invalid read from stack", Problem::UnsafeAccess),
    ("invalid write to stack", Problem::UnsafeAccess),
    ("invalid indirect access to stack", Problem::UnsafeAccess),
    ("invalid stack off", Problem::UnsafeAccess),
    ("outside of the allowed memory range", Problem::UnsafeAccess),
    ("!read_ok", Problem::UnwrittenRegister),
    ("type=scalar expected=fp", Problem::BadArgument),
    ("div by zero", Problem::ZeroDivisor),
    ("invalid shift", Problem::BadShift),
    ("program is too large", Problem::TooComplex),
    ("too complex", Problem::TooComplex),
];
/// Substrings of errors that are raised after path exploration. They do not refer to the last
/// instruction in the trace.
const WHOLE_PROGRAM_PATTERNS: [&str; 4] =
    ["stack size of", "call stack of", "not allowed in", "JIT"];
/// The start of the report that Linux 7.3 appends to the trace.
const REPORT_MARKER: &str = "\nVerification failed:";
/// Prefixes of the lines that contain statistics or verifier state.
const STATE_LINE_PREFIXES: [&str; 4] = ["processed ", "cur state", "old state", "from "];

/// Parses the tail of a verifier log, followed by a line with the description of `errno`.
///
/// The message consists of the lines after the last instruction in the trace. The slot is the one
/// that the message names, or else that of the last instruction.
pub fn parse_verifier_log(log: &str) -> Diagnostic {
    let mut last_traced_slot = None;
    let mut message_lines = Vec::new();
    // The report repeats the message, and names the earlier instructions that have led to it.
    let (trace, report) = log.split_once(REPORT_MARKER).unwrap_or((log, ""));
    for line in trace.lines().chain(report.lines().last()) {
        if let Some(slot) = parse_instruction_line(line) {
            last_traced_slot = Some(slot);
            message_lines.clear();
        } else if is_message_line(line) {
            message_lines.push(line);
        }
    }
    let mut message = message_lines.join("; ");
    let register = find_register(&message);
    // A single line is only the description of `errno`, which refers to no instruction.
    let refers_to_last_instruction = message_lines.len() > 1
        && !WHOLE_PROGRAM_PATTERNS.iter().any(|pattern| message.contains(pattern));
    let mut slot = parse_slot_after(&message, "insn ");
    if slot.is_none() && refers_to_last_instruction {
        slot = last_traced_slot;
    }
    if let Some(slot) = slot {
        message = format!("slot {slot}: {message}");
    }
    Diagnostic { register, ..classify_message(message, &PROBLEM_PATTERNS, slot) }
}

/// Returns the slot of a trace line such as `12: (b7) r0 = 1`, or `None` for any other line.
fn parse_instruction_line(line: &str) -> Option<Slot> {
    let (slot, rest) = line.split_once(": (")?;
    let (opcode, _) = rest.split_once(')')?;
    if u8::from_str_radix(opcode, 16).is_err() {
        return None;
    }
    slot.parse().ok().map(Slot)
}

fn is_message_line(line: &str) -> bool {
    // A line that starts with a slot lists the register states at that slot.
    let is_state_line = parse_leading_slot(line).is_some()
        || STATE_LINE_PREFIXES.iter().any(|prefix| line.starts_with(prefix));
    !line.is_empty() && !is_state_line
}

/// Returns the first register that `message` names, as in `R7 !read_ok`.
fn find_register(message: &str) -> Option<Reg> {
    message.split([' ', '(']).find_map(|token| {
        let index = token.strip_prefix('R')?.parse().ok()?;
        Reg::new(index)
    })
}
