//! The results of all forms on all engines, and their output formats.

use crate::{
    form_test::FormTester,
    groups::{GROUPS, find_group},
};
use bpfdiff_executor::{Info, Isolation};
use bpfdiff_isa::{Form, escape_controls};
use bpfdiff_oracle::{CheckOptions, Checker, known::KnownIssues};
use minijinja::{Environment, UndefinedBehavior, context, syntax::SyntaxConfig, value::Serde};
use serde::Serialize;
use std::collections::BTreeMap;

/// The result of a form or of a group. A group has the greatest state of its forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// The engine agrees with the model on every vector that it accepts.
    Pass,
    /// Other wrong forms prevent a test of this one.
    Untested,
    /// The engine rejects the form, or its dialect does not define it.
    Unsupported,
    /// The form is wrong.
    Fail,
}

/// How one form is wrong.
#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    /// The difference from the model.
    pub message: String,
    /// The ids of the known issues that explain it.
    pub known_issues: Vec<String>,
    /// The text of a `.data` file.
    pub reproducer: String,
}

/// The results of one engine.
#[derive(Clone, Debug, Default, Serialize)]
pub struct RuntimeResults {
    /// The engine's version.
    pub version: String,
    /// The state of each form, by name.
    pub forms: BTreeMap<String, State>,
    /// The state of each conformance group, by name.
    pub groups: BTreeMap<&'static str, State>,
    /// The failure of each form whose state is [`State::Fail`].
    pub failures: BTreeMap<String, Failure>,
}

/// The results of each engine, by name. It serializes as the JSON output.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Table {
    /// The results.
    pub runtimes: BTreeMap<String, RuntimeResults>,
}

/// An output format other than JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Aligned columns for a terminal.
    Text,
    /// GitHub's Markdown.
    Markdown,
    /// JUnit XML.
    Junit,
}

impl Table {
    /// Tests every form on each engine of `checker`.
    pub fn measure(checker: &mut Checker, known_issues: &KnownIssues) -> Self {
        let matchers =
            [&KnownIssues::default(), known_issues].map(|issues| checker.create_matcher(issues));
        let [options, with_known_issues] =
            matchers.each_ref().map(|issues| CheckOptions::new(issues, Isolation::ForkServer));
        let mut table = Self::default();
        for index in checker.select_runtimes(Info::is_engine).iter() {
            let info = checker.info(index);
            let results = table.runtimes.entry(info.name.to_string()).or_default();
            results.version = info.version.to_string();
            let mut tester = FormTester { checker, index, options, with_known_issues };
            for (form, form_group) in iter_forms() {
                let (state, failure) = tester.test_form(form);
                results.forms.insert(form.to_string(), state);
                results.failures.extend(failure.map(|failure| (form.to_string(), failure)));
                for (group, _) in GROUPS.into_iter().filter(|&(group, included)| {
                    group == form_group || included == Some(form_group)
                }) {
                    let group_state = results.groups.entry(group).or_insert(state);
                    *group_state = state.max(*group_state);
                }
            }
        }
        table
    }

    /// Formats the table.
    pub fn render(&self, format: Format) -> String {
        let (name, source) = match format {
            Format::Text => ("table.txt", include_str!("../templates/table.txt.j2")),
            Format::Markdown => ("table.md", include_str!("../templates/table.md.j2")),
            Format::Junit => ("junit.xml", include_str!("../templates/junit.xml.j2")),
        };
        let forms: Vec<_> = iter_forms().map(|(form, group)| (form.to_string(), group)).collect();
        let values = context!(runtimes => Serde(&self.runtimes), forms => Serde(forms), groups => Serde(GROUPS.map(|(group, _)| group)));
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .build()
                .expect("the syntax is the default one"),
        );
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.add_filter("pad", |text: String, width: usize| format!("{text:width$}"));
        // A character reference is literal text in Markdown.
        environment.add_filter("escape_markdown", |text: String| -> String {
            text.chars()
                .map(|character| {
                    if character.is_ascii_alphanumeric() || " .-".contains(character) {
                        character.into()
                    } else {
                        format!("&#{};", u32::from(character))
                    }
                })
                .collect()
        });
        escape_controls(
            &environment
                .render_named_str(name, source, values)
                .expect("the built-in templates are valid"),
        )
    }
}

/// Iterates over the forms that are tested, each with its group.
fn iter_forms() -> impl Iterator<Item = (Form, &'static str)> {
    Form::all().filter_map(|form| Some((form, find_group(form)?)))
}
