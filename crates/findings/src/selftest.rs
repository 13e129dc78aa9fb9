//! Writes a case for Linux as a test in the inline-assembly style of the kernel's BPF selftests.

use crate::templates::render_template;
use bpfdiff_isa::{Insn, InsnKind, Object, Slot, Source};
use bpfdiff_model::ExecutionResult;
use bpfdiff_oracle::{Finding, MismatchKind};
use bpfdiff_testcase::{Case, Environment, MapContents, MapKind};
use minijinja::{Value, context};
use std::collections::{BTreeMap, BTreeSet};

/// Returns the source of a test for `finding`, whose first comment is `summary`. Returns `None` if its program is
/// not for Linux, or needs a kfunc, a callback, a global function or a special map.
pub fn export_selftest(finding: &Finding, summary: &[String]) -> Option<String> {
    let case = &finding.case;
    let environment = &case.environment;
    if !case.dialect().has_context_argument() || !environment.global_functions.is_empty() {
        return None;
    }
    let mut entries = BTreeSet::from([0]);
    // Whether the program uses each map through its handle, and not through the address of its value.
    let mut is_handle_by_map = BTreeMap::new();
    for (slot, insn) in case.code.instructions() {
        match insn.kind() {
            InsnKind::CallLocal => drop(entries.insert(slot.jump_target(insn.offset))),
            InsnKind::LoadObject(object @ (Object::MapByIndex | Object::ValueByIndex)) => {
                let is_handle = object == Object::MapByIndex;
                if *is_handle_by_map.entry(insn.imm as u32).or_insert(is_handle) != is_handle {
                    return None;
                }
            }
            InsnKind::LoadObject(_) | InsnKind::CallBtf => return None,
            _ => {}
        }
    }
    let maps =
        is_handle_by_map.into_iter().map(|(index, is_handle)| describe_map(case, index, is_handle));
    let mut functions: Vec<(Slot, Vec<String>)> = Vec::new();
    for (slot, insn) in case.code.instructions() {
        if entries.remove(&slot.0.into()) {
            functions.push((slot, Vec::new()));
        }
        functions.last_mut()?.1.push(format_insn(case, slot, insn));
    }
    let must_fail = matches!(finding.kind(), MismatchKind::Unsound | MismatchKind::AcceptsInvalid);
    let result = match finding.expected {
        ExecutionResult::Returned(result) => Some(result as i32),
        ExecutionResult::Stopped(..) => None,
    };
    let values = context! {
        // A runtime's message must not end the comment, or continue it on the next line.
        summary => summary.iter().map(|line| line.replace("*/", "* /").replace("/*", "/ *").replace(char::is_control, " ")).collect::<Vec<_>>(),
        section => environment.program_type.name(),
        must_fail,
        result,
        is_unprivileged => environment.is_unprivileged,
        has_packet => environment.packet != Environment::for_dialect(case.dialect()).packet,
        maps => maps.collect::<Option<Vec<_>>>()?,
        functions => functions.into_iter().map(|(entry, lines)| context! { entry => entry.0, lines }).collect::<Vec<_>>(),
    };
    entries.is_empty().then(|| render_template("selftest.c", values))
}

/// Describes map `index` as a map definition if `is_handle`, and otherwise as a global variable.
fn describe_map(case: &Case, index: u32, is_handle: bool) -> Option<Value> {
    let map = case.environment.all_maps(&case.memory).nth(index as usize)?;
    let bytes = match case.environment.map_contents.get(&index) {
        _ if index == 0 => &case.memory[..],
        Some(MapContents::Bytes(bytes)) => bytes,
        Some(MapContents::Targets(_)) => return None,
        None => &[],
    };
    let is_special = matches!(map.kind, MapKind::Programs | MapKind::Jumps | MapKind::Arena);
    if is_special || is_handle && bytes.iter().any(|&byte| byte != 0) {
        return None;
    }
    Some(context! {
        index,
        is_handle,
        is_read_only => map.kind == MapKind::ReadOnly,
        kernel_type => map.kind.kernel_type(),
        kind => map.kind.name(),
        key_size => map.key_size,
        value_size => map.value_size,
        max_entries => map.max_entries,
        bytes => bytes.iter().map(|byte| format!("{byte:#04x}")).collect::<Vec<_>>(),
    })
}

/// Formats `insn` for a string of inline assembly.
fn format_insn(case: &Case, slot: Slot, insn: &Insn) -> String {
    match insn.kind() {
        InsnKind::CallLocal => format!("call function_{}", slot.jump_target(insn.offset)),
        InsnKind::LoadObject(_) if insn.imm >> 32 == 0 => {
            format!("{} = map_{} ll", insn.dst, insn.imm)
        }
        InsnKind::LoadObject(_) => {
            format!("{} = map_{}{:+} ll", insn.dst, insn.imm as u32, insn.imm >> 32)
        }
        // Some releases of LLVM that the selftests support cannot assemble these.
        InsnKind::Undecodable
        | InsnKind::MayGoto
        | InsnKind::CallRegister
        | InsnKind::LoadAcquire(_)
        | InsnKind::StoreRelease(_)
        | InsnKind::LoadPacket(_, Source::Reg) => {
            let word = u64::from_le_bytes(case.code.bytes().as_chunks().0[slot.index()]);
            format!(".8byte {word:#018x} /* {} */", insn.display_c_syntax())
        }
        _ => insn.display_c_syntax().to_string().replace('%', "%%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_testcase::DataFile;

    fn export_source(source: &str) -> Option<String> {
        let text =
            format!("# bpfdiff.dialect = linux;-- mem;01 02;-- asm;{source}").replace(';', "\n");
        let case = text.parse::<DataFile>().unwrap().case;
        let expected = ExecutionResult::Returned(u64::MAX);
        let finding = Finding {
            case,
            expected,
            mismatches: Vec::new(),
            stated_result: Some(0),
            flaky: false,
        };
        export_selftest(&finding, &["a */ b".into()])
    }

    #[test]
    fn a_selftest_has_the_memory_the_result_and_one_function_for_each_callee() {
        let source = export_source("r1 = map[idx:0] + 1;call f;exit;f:;r0 %= 3;exit").unwrap();
        for phrase in [
            " * a * / b\n",
            "0x01, 0x02,",
            "__success __retval(-1)",
            "\"r1 = map_0+1 ll;\"\n\t\"call function_4;\"",
            "void function_4(void)\n{\n\tasm volatile (\n\t\"r0 %%= 3;\"",
        ] {
            assert!(source.contains(phrase), "{phrase:?} is not in {source}");
        }
        assert_eq!(export_source("call kfunc(1);exit"), None);
    }
}
