//! Converts a reduced program into tests that do not need bpfdiff.

use bpfdiff_executor::{Ending, Observation, Runtime};
use bpfdiff_isa::{AluOp, Code, Dialect, Features, Insn, InsnKind, Reg, RegSet, Width};
use bpfdiff_model::{ExecutionResult, Model, StopReason, helpers::Helper};
use bpfdiff_oracle::{CheckOptions, CheckResult, Checker, Difference};
use bpfdiff_testcase::{Case, DataFile, Expectation};

/// Returns the source of a Rust test that fails while `runtime` differs from the model on `case`,
/// if its adapter can write one.
pub fn export_rust_test(runtime: &dyn Runtime, case: &Case) -> Option<String> {
    let mut model = Model::default();
    let ending = match model.run(case, &mut ()) {
        ExecutionResult::Returned(result) => Ending::Returned(result),
        ExecutionResult::Stopped(StopReason::Fault(fault), slot) => {
            Ending::Fault(fault, Some(slot))
        }
        ExecutionResult::Stopped(StopReason::Undefined(_), _) => {
            return runtime.rust_test(case, &Observation::of(Ending::Error(String::new())));
        }
    };
    let memory = model.machine().memory();
    let expected = Observation {
        memory: memory.input.get_defined_bytes(0..case.memory.len()),
        stack: Some(memory.stack.bytes()),
        steps: Some(model.steps()),
        ..Observation::of(ending)
    };
    runtime.rust_test(case, &expected)
}

/// Returns `case` as a bpf_conformance test, if one of the runtimes `indices` fails that test.
pub(crate) fn export_conformance_test(
    checker: &mut Checker,
    indices: &[usize],
    case: &Case,
    options: &CheckOptions<'_>,
) -> Option<DataFile> {
    let file = convert_to_rfc_9669(case)?;
    indices
        .iter()
        .any(|&index| differs_in_result(checker, index, &file.case, options))
        .then_some(file)
}

/// Returns the instructions of `case` in the RFC 9669 dialect, if they have a result there and
/// call only helper 5.
fn convert_to_rfc_9669(case: &Case) -> Option<DataFile> {
    let portable_features = Dialect::Rfc9669.features() - Features::PLATFORM_OBJECTS;
    let is_portable = |insn: &Insn| {
        portable_features.has(insn.form)
            && (insn.kind() != InsnKind::CallHelper || insn.imm == i64::from(Helper::Identity.id()))
    };
    if !case.code.instructions().all(|(_, insn)| is_portable(insn)) {
        return None;
    }
    let insns = case.code.insns();
    let read_registers: RegSet = insns.iter().flat_map(Insn::read_registers).collect();
    // The original dialect may zero registers at entry, which the second attempt does explicitly.
    for zeroed_registers in [RegSet::NONE, read_registers - Reg::R1 - Reg::R2 - Reg::FRAME] {
        let mut converted =
            Case { memory: case.memory.clone(), ..Case::new(Code::new(Dialect::Rfc9669)) };
        converted.code.rewrite(Dialect::Rfc9669, |slots| {
            slots.extend(zeroed_registers.map(|reg| Insn::alu_imm(AluOp::Mov, Width::W64, reg, 0)));
            slots.extend(insns);
        });
        if let ExecutionResult::Returned(result) = Model::default().run(&converted, &mut ()) {
            return Some(DataFile {
                case: converted,
                expectation: Some(Expectation::Result(result)),
            });
        }
    }
    None
}

/// Returns true if runtime `index` fails `case` in a way that bpf_conformance, which reads only r0, sees.
fn differs_in_result(
    checker: &mut Checker,
    index: usize,
    case: &Case,
    options: &CheckOptions<'_>,
) -> bool {
    let Some(case) = checker.adapt_case(index, case, options.issues) else { return false };
    matches!(
        checker.check_candidate(index, &case, options),
        CheckResult::Differs(
            Difference::Register { .. }
                | Difference::Ending { .. }
                | Difference::Rejected(_)
                | Difference::Crash(_)
                | Difference::Timeout { .. }
        )
    )
}
