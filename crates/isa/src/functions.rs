//! Checks that a listing determines its calls and its entry.

use crate::{code::Code, insn::Slot, text::TextError};

/// Fails if one of `calls`, which are read as calls of helpers, could be a local call instead, because LLVM prints
/// both alike. Also fails if nothing leads to one of `symbols`, which could then be the entry. Each item has its line number.
pub(crate) fn check_functions(
    code: &Code,
    calls: &[(Slot, usize)],
    symbols: &[(usize, usize)],
) -> Result<(), TextError> {
    if calls.is_empty() && symbols.len() < 2 {
        return Ok(());
    }
    let insns = code.insns();
    let mut is_reached = vec![false; insns.len() + 1];
    is_reached[0] = true;
    for (slot, insn) in (0..).map(Slot).zip(insns) {
        is_reached[slot.index() + 1] |= !insn.kind().is_terminator();
        let target = insn
            .get_code_distance()
            .and_then(|distance| usize::try_from(slot.jump_target(distance)).ok());
        if let Some(flag) = target.and_then(|target| is_reached.get_mut(target)) {
            *flag = true;
        }
    }
    for &(slot, line) in calls {
        let number = insns[slot.index()].imm as i32;
        let target = usize::try_from(slot.jump_target(number)).ok();
        if number < 0 || target.is_some_and(|target| target < insns.len() && !is_reached[target]) {
            let reason = format!(
                "`call {number}` could call a helper or a function; list the program with its opcode bytes, or write \
                 `call pc{number:+}` for a function"
            );
            return Err(TextError { line, reason });
        }
    }
    if let Some(&(_, line)) =
        symbols.iter().find(|&&(slot, _)| slot < insns.len() && !is_reached[slot])
    {
        let reason = "nothing calls this function, so the entry is ambiguous; keep one program, or pass the ELF object".into();
        return Err(TextError { line, reason });
    }
    Ok(())
}
