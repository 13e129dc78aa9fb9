//! Converts PREVAIL's invariants into claims.

use bpfdiff_executor::{Bounds, Claim, Claims, Location};
use bpfdiff_isa::{Code, InsnKind, RegSet};
use prevail::{
    cfg::label::Label,
    crab::{
        ebpf_domain::{DomainContext, EbpfDomain},
        interval::Interval,
        var_registry::VariableRegistry,
    },
    result::AnalysisResult,
};
use std::collections::HashMap;

/// The only variable whose interval PREVAIL gives access to. The text of an invariant is no
/// alternative, because it shows some inequalities as equations.
const ACCESSIBLE_VARIABLE: &str = "r0.svalue";

/// Reads the intervals of variables, by equating each with [`ACCESSIBLE_VARIABLE`].
struct IntervalReader<'a> {
    context: &'a DomainContext<'a>,
    registry: &'a mut VariableRegistry,
    /// The state that has only that equation, for each variable.
    equations: HashMap<String, EbpfDomain>,
}

impl IntervalReader<'_> {
    fn read_interval(&mut self, state: &EbpfDomain, variable: String) -> Interval {
        if variable == ACCESSIBLE_VARIABLE {
            return state.get_r0(self.registry);
        }
        let equation = self.equations.entry(variable).or_insert_with_key(|variable| {
            let constraints = [format!("{ACCESSIBLE_VARIABLE}={variable}")].into();
            EbpfDomain::from_constraints(&constraints, false, self.context, self.registry)
        });
        let mut state = state.clone();
        state.havoc(self.registry.get(ACCESSIBLE_VARIABLE));
        state.meet(equation).get_r0(self.registry)
    }
}

/// Returns the claims of `result` about the registers that each instruction of `code` writes or compares.
pub(super) fn collect_claims<'a>(
    result: &AnalysisResult,
    context: &'a DomainContext<'a>,
    registry: &'a mut VariableRegistry,
    code: &Code,
) -> Claims {
    let mut reader = IntervalReader { context, registry, equations: HashMap::new() };
    Claims::from_invariants(code, |slot, next| {
        let insn = &code.insns()[slot.index()];
        let (label, registers) = match insn.kind() {
            InsnKind::Branch(..) if insn.offset != 0 => {
                (Label::new_with_to(slot.0 as i32, next.0 as i32), insn.read_registers())
            }
            _ => (Label::new(slot.0 as i32), insn.written_register().into_iter().collect()),
        };
        // PREVAIL merges a pair of shifts by 32 into one instruction, with the label of the first.
        let is_merged = !result.invariants.contains_key(&Label::new(next.0 as i32));
        let Some(invariants) = result.invariants.get(&label).filter(|_| !is_merged) else {
            return Some(Vec::new());
        };
        if invariants.post.is_bottom() {
            return None;
        }
        let mut claims = Vec::new();
        for reg in registers & RegSet::GENERAL {
            for (kind, is_signed) in [("svalue", true), ("uvalue", false)] {
                let bounds = convert_interval(
                    &reader.read_interval(&invariants.post, format!("{reg}.{kind}")),
                    is_signed,
                );
                claims.extend(
                    bounds.map(|bounds| Claim { location: Location::Register(reg), bounds }),
                );
            }
        }
        Some(claims)
    })
}

/// PREVAIL's integers are unbounded, so the finite ends of `interval` stand for their values modulo
/// 2^64. Returns `None` if it has the values of neither a signed nor an unsigned interval.
fn convert_interval(interval: &Interval, is_signed: bool) -> Option<Bounds> {
    let (type_min, type_max) =
        if is_signed { (i64::MIN.into(), i64::MAX.into()) } else { (0, u64::MAX.into()) };
    let [min, max] =
        [(interval.lb(), type_min), (interval.ub(), type_max)].map(|(end, default): (_, i128)| {
            match end.number() {
                Some(number) => number.to_i64().map(i128::from).or(number.to_u64().map(i128::from)),
                None => Some(default),
            }
        });
    let (min, max) = min.zip(max).filter(|(min, max)| min <= max)?;
    if let (Ok(min), Ok(max)) = (min.try_into(), max.try_into()) {
        return Some(Bounds { signed: (min, max), ..Bounds::ANY });
    }
    Some(Bounds { unsigned: (min.try_into().ok()?, max.try_into().ok()?), ..Bounds::ANY })
}
