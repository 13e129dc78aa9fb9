//! Renders a case as a standalone Rust test, from the templates in `templates/`.

use bpfdiff_executor::{Ending, Info, Observation};
use bpfdiff_isa::InsnKind;
use bpfdiff_testcase::Case;
use minijinja::{Environment, Value, context, syntax::SyntaxConfig};

const TEMPLATES: [(&str, &str); 3] = [
    ("common.rs", include_str!("../templates/common.rs.j2")),
    ("rbpf.rs", include_str!("../templates/rbpf.rs.j2")),
    ("sbpf.rs", include_str!("../templates/sbpf.rs.j2")),
];

/// Renders a test that runs `case` on the engine `info` and asserts `expected`. The template
/// `template_name` receives `adapter_values` as the variable `adapter`.
pub(crate) fn render_test(
    template_name: &str,
    info: &Info,
    case: &Case,
    expected: &Observation<'_>,
    adapter_values: Value,
) -> String {
    let helper_calls = case.code.insns().iter().filter(|insn| insn.kind() == InsnKind::CallHelper);
    let helper_ids: Vec<_> = helper_calls.map(|insn| insn.imm).collect();
    let result = match expected.ending {
        Ending::Returned(result) => Some(format!("{result:#x}")),
        _ => None,
    };
    let fault_slot = match expected.ending {
        Ending::Fault(_, Some(slot)) => Some(slot.0),
        _ => None,
    };
    let values = context! {
        runtime => info.name.to_string(),
        version => info.version.to_string(),
        lines => build_code_lines(case),
        helper_ids,
        memory => format_array(&case.memory),
        final_memory => expected.memory.filter(|memory| !memory.is_empty()).map(format_array),
        final_stack => expected.stack.map(format_nonzero_bytes),
        steps => expected.steps,
        result,
        fault_slot,
        adapter => adapter_values,
    };
    render_template(template_name, values).expect("the built-in templates are valid")
}

/// Returns one template value for each run of identical slots in `case`.
fn build_code_lines(case: &Case) -> Vec<Value> {
    let slots: Vec<_> = case.code.insns().iter().zip(case.code.bytes().chunks(8)).collect();
    let mut lines = Vec::new();
    for run in slots.chunk_by(|first, second| first == second) {
        let (insn, bytes) = run[0];
        let assembly = (insn.kind() != InsnKind::Continuation)
            .then(|| insn.display(case.dialect()).to_string());
        lines.push(context!(bytes => format_array(bytes), count => run.len(), assembly));
    }
    lines
}

/// Formats `bytes` as an array expression, such as `[0x01, 0xff]`.
fn format_array(bytes: &[u8]) -> String {
    let elements: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
    format!("[{}]", elements.join(", "))
}

/// Formats the nonzero elements of `bytes` as an array of `(offset, value)` pairs.
fn format_nonzero_bytes(bytes: &[u8]) -> String {
    let pairs: Vec<_> = bytes.iter().enumerate().filter(|&(_, &byte)| byte != 0).collect();
    format!("{pairs:?}")
}

fn render_template(template_name: &str, values: Value) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?;
    environment.set_syntax(syntax);
    for (name, source) in TEMPLATES {
        environment.add_template(name, source)?;
    }
    environment.get_template(template_name)?.render(values)
}
