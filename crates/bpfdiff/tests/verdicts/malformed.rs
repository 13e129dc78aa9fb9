//! Malformed programs in the default campaign: `accepts-invalid` and `engines-differ`.

use crate::harness::{check_text, expect_finding};
use bpfdiff::{
    Case, Code, Diagnostic, Ending, ExecutionResult, Info, KnownIssues, MismatchKind, Observation,
    Oracle, Runtime, Verdict,
};
use bpfdiff_isa::{Rule, RuleClass};
use bpfdiff_model::Model;
use std::{collections::BTreeSet, iter::repeat_with};

const INVALID_LDDW: &str = "# bpfdiff.must-not-crash = true\n-- asm\n.slot 0x0000000100000018\n.slot 0x0000000000000100\nexit";
const STRAY_IMMEDIATE: &str = "# bpfdiff.must-not-crash = true\n-- asm\nmov %r0, 6\nmov %r1, 7\n.slot 0x000000020000102f\nexit";

/// The model behind a validator that checks some rules.
#[derive(Clone, Copy)]
struct Engine {
    name: &'static str,
    checks_rule: fn(Rule) -> bool,
    /// A multiplication by a register uses its immediate instead, if that is not zero.
    uses_stray_immediate: bool,
    counterpart: Option<&'static str>,
}

impl Engine {
    const fn new(name: &'static str, checks_rule: fn(Rule) -> bool) -> Self {
        Self { name, checks_rule, uses_stray_immediate: false, counterpart: None }
    }
}

impl Runtime for Engine {
    fn info(&self) -> Info {
        Info {
            family: "vm".into(),
            counterpart: self.counterpart.map(String::from),
            ..Info::new(self.name, "1.0.0")
        }
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        match case.code.find_violations().into_iter().find(|&(_, rule)| (self.checks_rule)(rule)) {
            Some((_, rule)) => Err(Diagnostic::plain(rule.name().into())),
            None => Ok(()),
        }
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        self.verify(case)?;
        let mut slots = case.code.bytes().as_chunks::<8>().0.to_vec();
        for slot in slots
            .iter_mut()
            .filter(|slot| self.uses_stray_immediate && slot[0] == 0x2f && slot[4..] != [0; 4])
        {
            (slot[0], slot[1]) = (0x27, slot[1] & 0xf);
        }
        let code = Code::decode_leniently(&slots, case.dialect()).clear_unused_fields(None);
        let ending = match Model::default().run(&Case { code, ..case.clone() }, &mut ()) {
            ExecutionResult::Returned(result) => Ending::Returned(result),
            stopped => Ending::Error(stopped.to_string()),
        };
        Ok(Some(Observation::of(ending)))
    }
}

fn create_oracle(engines: &[Engine]) -> Oracle {
    Oracle::new(
        engines.iter().map(|&engine| Box::new(engine) as _).collect(),
        &KnownIssues::default(),
    )
}

/// Checks `input_count` inputs that select malformed programs. Returns the ids of the reduced findings.
fn fuzz_malformed_programs(oracle: &mut Oracle, input_count: usize) -> BTreeSet<String> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut ids = BTreeSet::new();
    for _ in 0..input_count {
        let mut bytes: Vec<_> = repeat_with(|| rng.u8(..)).take(2048).collect();
        bytes[4] = u8::MAX;
        if let Verdict::Diverge(finding) = oracle.check_input(&bytes, &mut ()) {
            let reduced = bpfdiff::reduce(oracle, *finding);
            assert!(reduced.finding.case.code.instructions().count() <= 10, "{reduced}");
            oracle.set_known_issues(&KnownIssues { issues: vec![reduced.signature.issue.clone()] });
            assert!(
                matches!(oracle.check_file(&reduced.finding.to_data_file()), Verdict::Known(_)),
                "{reduced}"
            );
            ids.insert(reduced.signature.issue.id);
        }
    }
    ids
}

fn ignores_unused_fields(rule: Rule) -> bool {
    rule.class() != RuleClass::UnusedFields
}

#[test]
fn a_gap_in_a_checked_class_is_one_finding() {
    let mut oracle = create_oracle(&[Engine::new("vm", |rule| rule != Rule::ReservedBits)]);
    assert_eq!(
        expect_finding(check_text(&mut oracle, INVALID_LDDW)).kind(),
        MismatchKind::AcceptsInvalid
    );
    assert_eq!(
        Vec::from_iter(fuzz_malformed_programs(&mut oracle, 200)),
        ["vm-accepts-invalid-lddw-reserved-bits"]
    );
}

#[test]
fn a_class_that_is_checked_fully_or_not_at_all_gives_no_finding() {
    for checks_rule in [(|_| true) as fn(Rule) -> bool, ignores_unused_fields] {
        let mut oracle = create_oracle(&[Engine::new("vm", checks_rule)]);
        assert_eq!(fuzz_malformed_programs(&mut oracle, 200), BTreeSet::new());
        assert!(
            oracle.stats().runtimes["vm"].skipped.iter().any(|(reason, _)| reason == "malformed")
        );
    }
}

#[test]
fn a_runtime_without_a_validator_gets_valid_programs_instead() {
    let mut oracle = create_oracle(&[Engine::new("vm", |_| false)]);
    assert_eq!(fuzz_malformed_programs(&mut oracle, 50), BTreeSet::new());
    assert_eq!(oracle.stats().runtimes["vm"].compared, 50);
}

#[test]
fn a_release_may_not_accept_what_the_other_rejects() {
    let old = Engine { counterpart: Some("new"), ..Engine::new("old", |_| true) };
    let new = Engine { counterpart: Some("old"), ..Engine::new("new", ignores_unused_fields) };
    let finding = expect_finding(check_text(&mut create_oracle(&[old, new]), INVALID_LDDW));
    assert_eq!((finding.kind(), finding.blamed()), (MismatchKind::AcceptsInvalid, vec!["new"]));
}

#[test]
fn the_engine_that_uses_a_stray_immediate_is_blamed() {
    let interpreter = Engine::new("vm-interp", ignores_unused_fields);
    let jit = Engine { name: "vm-jit", uses_stray_immediate: true, ..interpreter };
    let mut oracle = create_oracle(&[interpreter, jit]);
    let finding = expect_finding(check_text(&mut oracle, STRAY_IMMEDIATE));
    assert_eq!((finding.kind(), finding.blamed()), (MismatchKind::EnginesDiffer, vec!["vm-jit"]));
    assert_eq!(
        Vec::from_iter(fuzz_malformed_programs(&mut oracle, 1000)),
        ["vm-jit-engines-differ-unused-imm"]
    );

    // Engines that agree with each other, and a result that depends on an address, are no finding.
    let mut agreeing = create_oracle(&[Engine { name: "vm-interp", ..jit }, jit]);
    assert!(matches!(check_text(&mut agreeing, STRAY_IMMEDIATE), Verdict::Skipped(_)));
    let address_product = STRAY_IMMEDIATE.replace("mov %r1, 7", "mov %r1, %r10");
    assert!(matches!(
        check_text(&mut create_oracle(&[interpreter, jit]), &address_product),
        Verdict::Skipped(_)
    ));
}
