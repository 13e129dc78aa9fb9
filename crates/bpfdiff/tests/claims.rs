//! The range oracle, on verifiers that are misled about one instruction, through the public API.

use bpfdiff::{
    Case, DataFile, Edge, Info, KnownIssues, MismatchKind, Oracle, Outcome, Reduced, Request,
    Runtime, Stage, Verdict,
};
use bpfdiff_isa::{AluOp, Cond, Form, Insn, InsnKind, Reg, Source, Width};
use bpfdiff_runtimes::Selection;

/// A verifier without an engine, which receives each instruction after an edit.
struct MisledVerifier {
    verifier: Box<dyn Runtime>,
    edit: fn(&mut Insn),
    /// If false, the verifier's claims are hidden, so that only an embedded access can expose the edit.
    reports_claims: bool,
}

impl Runtime for MisledVerifier {
    fn info(&self) -> Info {
        Info { exposure: None, reports_claims: self.reports_claims, ..self.verifier.info() }
    }

    fn execute(&mut self, case: &Case, request: Request) -> Outcome<'_> {
        let mut edited = case.clone();
        if !case.must_not_crash {
            edited.code.rewrite(case.dialect(), |insns| {
                insns.extend(case.code.insns());
                insns.iter_mut().for_each(self.edit);
            });
        }
        self.verifier.execute(&edited, request)
    }
}

fn start_verifier(name: &str) -> Box<dyn Runtime> {
    Selection::from_env().with_list(name).start().unwrap().remove(0)
}

/// Makes `jgt` with an immediate exclude one value too many where it falls through.
fn tighten_comparison(insn: &mut Insn) {
    if insn.kind() == InsnKind::Branch(Cond::Gt, Width::W64, Source::Imm) {
        insn.form = Form::from_kind(InsnKind::Branch(Cond::Ge, Width::W64, Source::Imm));
    }
}

/// Returns the first finding of the verifier `name` under `edit`, reduced.
fn expose_edit(name: &str, edit: fn(&mut Insn), reports_claims: bool) -> Reduced {
    let runtime = MisledVerifier { verifier: start_verifier(name), edit, reports_claims };
    let mut oracle = Oracle::new(vec![Box::new(runtime)], &KnownIssues::built_in());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut input = [0; 512];
    for _ in 0..3000 {
        rng.fill(&mut input);
        if let Verdict::Diverge(finding) = oracle.check_input(&input, &mut ()) {
            return bpfdiff::reduce(&mut oracle, *finding);
        }
    }
    panic!("no program exposes the edit on {name}");
}

fn assert_bound_is_exposed(name: &str) {
    let reduced = expose_edit(name, tighten_comparison, true);
    assert_eq!(reduced.finding.kind(), MismatchKind::WrongRange, "{reduced}");
    assert!(reduced.first_divergence.as_ref().unwrap().text.starts_with("jgt "), "{reduced}");
    assert!(reduced.finding.case.code.instructions().count() <= 15, "{reduced}");
    assert_eq!(reduced.create_dedup_token(), format!("{name}-wrong-range-conditional-jump"));
}

/// Asserts that the verifier `name` reports the range of a masked input, and an edge that it excludes.
fn assert_claims_are_reported(name: &str, load_input: &str) {
    let mut verifier = start_verifier(name);
    let source = format!("{load_input}; and r2, 7; mov r0, 0; jgt r2, 7, +1; mov r0, 1; exit")
        .replace(';', "\n");
    let code = bpfdiff::assemble(&source, verifier.info().dialects[0]).unwrap();
    let case = Case { memory: vec![0; 8], ..Case::new(code) };
    let Outcome::Analysed(claims) = verifier.execute(&case, Request::new(Stage::Analyse)) else {
        panic!("{name} has no claims")
    };
    let get_edges = |predicate: fn(InsnKind) -> bool| {
        &claims
            .nodes
            .iter()
            .find(|node| predicate(case.code.insns()[node.slot.index()].kind()))
            .unwrap()
            .edges
    };
    let [Edge::Reachable { claims: after_mask, .. }, _] =
        get_edges(|kind| matches!(kind, InsnKind::Alu(AluOp::And, ..)))
    else {
        panic!("{claims:?}")
    };
    let is_allowed =
        |value| after_mask.iter().all(|claim| claim.bounds.find_exclusion(value).is_none());
    assert_eq!([0, 7, 8, u64::MAX].map(is_allowed), [true, true, false, false], "{after_mask:?}");
    assert_eq!(get_edges(|kind| matches!(kind, InsnKind::Branch(..)))[1], Edge::Unreachable);
}

#[test]
fn prevail_reports_its_ranges() {
    assert_claims_are_reported("prevail", "ldxdw r2, [r1]");
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn linux_reports_its_ranges() {
    assert_claims_are_reported("linux-jit", "lddw value_by_idx r1, 0; ldxdw r2, [r1]");
}

#[test]
fn a_bound_that_is_off_by_one_in_prevail_is_a_wrong_range() {
    assert_bound_is_exposed("prevail");
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn a_bound_that_is_off_by_one_in_linux_is_a_wrong_range() {
    assert_bound_is_exposed("linux-jit");
}

#[test]
fn without_claims_an_embedded_access_exposes_a_bound_that_is_off_by_one() {
    let reduced = expose_edit("prevail", tighten_comparison, false);
    assert_eq!(reduced.finding.kind(), MismatchKind::Unsound, "{reduced}");
}

/// Asserts that the verifier `name` rejects `source`, and is unsound if `edit` hides the violation from it.
fn assert_violation_is_exposed(name: &str, source: &str, edit: fn(&mut Insn)) {
    let check_source = |edit| {
        let verifier = start_verifier(name);
        let code = bpfdiff::assemble(&source.replace(';', "\n"), verifier.info().dialects[0]);
        let case = Case { memory: vec![0; 8], ..Case::new(code.unwrap()) };
        let runtime = MisledVerifier { verifier, edit, reports_claims: false };
        match Oracle::new(vec![Box::new(runtime)], &KnownIssues::default())
            .check_file(&DataFile { case, expectation: None })
        {
            Verdict::Diverge(finding) => Some(finding.kind()),
            _ => None,
        }
    };
    assert_eq!([check_source(|_| {}), check_source(edit)], [None, Some(MismatchKind::Unsound)]);
}

#[test]
fn prevail_has_to_reject_a_division_by_zero() {
    let source = "mov r2, 0; mov r0, 5; div r0, r2; exit";
    assert_violation_is_exposed("prevail", source, |insn| {
        insn.imm |= i64::from(insn.dst == Reg::R2)
    });
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn linux_has_to_reject_an_uninitialized_register() {
    assert_violation_is_exposed("linux-jit", "mov r2, 0; mov r3, r4; mov r0, 0; exit", |insn| {
        if insn.src == Reg::R4 {
            insn.src = Reg::R2;
        }
    });
}

#[test]
fn prevail_knows_the_size_of_a_map_value() {
    let mut verifier = start_verifier("prevail");
    let is_accepted = [8, 9].map(|offset| {
        let text = format!(
            "# bpfdiff.dialect = linux;# bpfdiff.map = hash key=4 value=16 entries=1;-- asm;\
             stw [r10-4], 0;lddw map_by_idx r1, 1;mov r2, r10;add r2, -4;call 1;\
             jeq r0, 0, +1;ldxdw r1, [r0+{offset}];mov r0, 0;exit"
        );
        let file: DataFile = text.replace(';', "\n").parse().unwrap();
        matches!(verifier.execute(&file.case, Request::new(Stage::Verify)), Outcome::Accepted)
    });
    assert_eq!(is_accepted, [true, false]);
}
