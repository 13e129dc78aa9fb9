//! The conformance table of runtimes with one wrong form.

use crate::faulty::{Effect, Fault, FaultyRuntime};
use bpfdiff::{DataFile, KnownIssues, Oracle, Verdict};
use bpfdiff_conformance::{Format, State, Table};
use bpfdiff_oracle::Checker;

fn measure_table(name: &'static str, faults: &[Fault]) -> Table {
    Table::measure(
        &mut Checker::new(vec![Box::new(FaultyRuntime::new(name, faults))]),
        &KnownIssues::default(),
    )
}

fn list_forms(table: &Table, expected: State) -> Vec<&str> {
    let forms = table.runtimes.values().flat_map(|results| &results.forms);
    forms.filter(|&(_, &state)| state == expected).map(|(name, _)| name.as_str()).collect()
}

#[test]
fn a_fault_in_one_form_marks_exactly_that_form() {
    // The first fifteen are those of the scaffolds.
    let wrong_values = "lddw,ldxdw,be64,mul imm,add reg,mov32 imm,or imm,stw,ldxw,lsh imm,rsh imm,mov reg,or reg,sub reg,\
        stdw,sdiv32 reg,smod imm,arsh32 imm,neg32,movsx1664,ldxsh,le16,bswap32,lock fetch xor32,lock cmpxchg";
    let errors = "stxdw,exit,ja,ja32,jsge32 imm,jset reg,call,call local,lock add,stxb";
    let faults = [(wrong_values, Effect::WrongValue), (errors, Effect::Error("failed".into()))];
    for (form, effect) in
        faults.iter().flat_map(|(forms, effect)| forms.split(',').map(move |form| (form, effect)))
    {
        let faults = [Fault::from_form(form, effect.clone())];
        let table = measure_table("mine", &faults);
        assert_eq!(list_forms(&table, State::Fail), [form]);
        assert_eq!(list_forms(&table, State::Untested).is_empty(), form != "exit", "{form}");

        let file: DataFile = table.runtimes["mine"].failures[form].reproducer.parse().unwrap();
        let mut oracle = Oracle::new(
            vec![Box::new(FaultyRuntime::new("mine", &faults))],
            &KnownIssues::default(),
        );
        assert!(matches!(oracle.check_file(&file), Verdict::Diverge(_)), "{form}");
        assert!(file.case.code.instructions().count() <= 15, "{form}");
    }
}

#[test]
fn a_group_fails_with_the_groups_that_it_includes() {
    let faults = [
        Fault::from_form("div32 reg", Effect::WrongValue),
        Fault::from_form("lock xchg", Effect::Rejection("no".into())),
    ];
    let table = measure_table("mine", &faults);
    let states = ["base64", "divmul32", "divmul64", "atomic32", "atomic64"]
        .map(|group| table.runtimes["mine"].groups[group]);
    assert_eq!(states, [State::Pass, State::Fail, State::Fail, State::Pass, State::Unsupported]);
}

#[test]
fn outside_text_stays_text_in_each_format() {
    let table =
        measure_table("<a|b>", &[Fault::from_form("neg", Effect::Error("<x>\u{1b}".into()))]);
    for format in [Format::Markdown, Format::Junit] {
        let text = table.render(format);
        assert!(
            !text.contains("<a|b>") && !text.contains('\u{1b}') && text.contains("neg %r"),
            "{text}"
        );
    }
    assert_eq!(table.render(Format::Junit).matches("<failure").count(), 1);
}
