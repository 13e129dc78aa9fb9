//! Renders the files in `templates/`. A template whose name ends in `.html` escapes its values.

use minijinja::{Environment, UndefinedBehavior, Value, syntax::SyntaxConfig};

const TEMPLATES: [(&str, &str); 4] = [
    ("selftest.c", include_str!("../templates/selftest.c.j2")),
    ("bug-report.md", include_str!("../templates/bug-report.md.j2")),
    ("report.html", include_str!("../templates/report.html.j2")),
    ("report.css", include_str!("../templates/report.css")),
];

/// Renders the template `name` with `values`.
///
/// # Panics
///
/// If the template reads a field that `values` lacks, so that tests catch a renamed field.
pub(crate) fn render_template(name: &str, values: Value) -> String {
    try_render(name, values).unwrap_or_else(|error| panic!("cannot render {name}: {error:#}"))
}

fn try_render(name: &str, values: Value) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    environment
        .set_syntax(SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    for (name, source) in TEMPLATES {
        environment.add_template(name, source)?;
    }
    environment.get_template(name)?.render(values)
}
