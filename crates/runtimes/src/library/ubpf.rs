//! The description and the options of uBPF's engines.

use super::file::LibraryFile;
use crate::{
    diagnostics::{classify_message, parse_slot_after},
    profile::Profile,
    server::Interface,
};
use bpfdiff_executor::Info;
use bpfdiff_host::protocol::Request;
use bpfdiff_isa::{AluOp, Features, InsnKind, Problem};
use bpfdiff_model::{MAX_STEPS, Violation, find_violation};
use bpfdiff_testcase::Case;

const UNDEFINED_BEHAVIOR_CHECK: &str = "undefined-behavior-check";

/// Each option, the only engine that it affects, and its values. Findings store the `tuning` that selects
/// them, so the order and the counts are part of the file format.
const OPTIONS: [(&str, Option<&str>, &[&str]); 6] = [
    ("constant-blinding", Some("jit"), &["off", "on"]),
    // The error replaces a program's result, so a known defect would cost most programs with a helper call.
    ("context-check", None, &["off", "off", "off", "off", "off", "off", "off", "on"]),
    ("bounds-check", Some("interp"), &["on", "off"]),
    (UNDEFINED_BEHAVIOR_CHECK, Some("interp"), &["off", "off", "off", "on"]),
    ("instruction-limit", Some("interp"), &["0", "1000000000"]),
    ("jit-mode", Some("jit"), &["basic", "extended"]),
];

/// Sets the fields of `info` for `engine` of `library`, and returns its interface and its profile.
pub(super) fn describe_engine(
    library: &LibraryFile,
    engine: &str,
    info: &mut Info,
) -> (Interface, Profile) {
    let lacks_function = |name: &str| !library.exported_symbols.contains(name);
    info.lacks.set(Features::PROBE_HELPERS, lacks_function("ubpf_register_external_dispatcher"));
    info.lacks.set(Features::LOCAL_CALLS, lacks_function("ubpf_register_stack_usage_calculator"));

    let mut profile = Profile::default();
    for (name, only_engine, values) in OPTIONS {
        let is_effective = only_engine.is_none_or(|only_engine| only_engine == engine);
        let effective_values =
            values.iter().map(|&value| if is_effective { value } else { values[0] }.into());
        profile.options.push((name.into(), effective_values.collect()));
    }
    let parse_error = |message: &str| {
        classify_message(
            message.into(),
            &[("division by zero", Problem::ZeroDivisor)],
            parse_slot_after(message, "at PC "),
        )
    };
    (Interface { has_stages: true, records_calls: true, parse_error, prepare_request }, profile)
}

/// Turns the check for undefined behavior off for a program that it would rightly stop.
fn prepare_request(case: &Case, request: &mut Request) -> Result<(), String> {
    if let Some(value) =
        request.options.get_mut(UNDEFINED_BEHAVIOR_CHECK).filter(|value| *value == "on")
    {
        let violations = [Violation::UninitializedRegister, Violation::UninitializedStack];
        // Unlike a verifier, the check does not exempt this idiom for zero.
        let mut insns = case.code.insns().iter();
        let has_zero_idiom = insns.any(|insn| {
            matches!(insn.kind(), InsnKind::Alu(AluOp::Xor, ..))
                && insn.form.has_src()
                && insn.dst == insn.src
        });
        if case.must_not_crash
            || has_zero_idiom
            || find_violation(case, &violations, MAX_STEPS).is_some()
        {
            *value = "off".into();
        }
    }
    Ok(())
}
