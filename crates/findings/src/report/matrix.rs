//! The table of instruction forms by runtime.

use crate::{history::History, record::Record};
use bpfdiff_isa::{Features, Form};
use std::collections::HashSet;

const UNSUPPORTED: &str = "unsupported";

/// Returns the name of each form that RFC 9669 or some runtime in `history` has, with its state and its
/// number of passing programs on each.
pub(super) fn create_matrix(
    history: &History,
    records: &[Record],
) -> Vec<(String, Vec<(&'static str, u64)>)> {
    let mut failing_forms = HashSet::new();
    for record in records.iter().filter(|record| !record.is_fixed) {
        let issue = &record.signature.issue;
        for form in issue.triggers.iter().flat_map(|trigger| &trigger.forms.0) {
            failing_forms.extend(issue.runtimes.iter().map(|runtime| (runtime, form.index())));
        }
    }
    let mut rows = Vec::new();
    for form in Form::all() {
        let name = form.to_string();
        let mut states = Vec::new();
        for (runtime, forms) in &history.runtimes {
            let state = if !forms.supported.contains(&name) {
                UNSUPPORTED
            } else if failing_forms.contains(&(runtime, form.index())) {
                "finding"
            } else if forms.with_known_issue.contains(&name) {
                "known issue"
            } else if forms.checked.contains(&name) {
                "checked"
            } else {
                "never reached"
            };
            states.push((state, forms.checked_counts.get(&name).copied().unwrap_or(0)));
        }
        if Features::CONFORMANCE.has(form) || states.iter().any(|&(state, _)| state != UNSUPPORTED)
        {
            rows.push((name, states));
        }
    }
    rows
}
