//! A campaign's report: one HTML page without scripts or external files.

mod listing;
mod matrix;
mod plot;

use crate::{history::History, record::Record, templates::render_template};
use bpfdiff_isa::format_hex;
use bpfdiff_testcase::Case;
use minijinja::{Value, context, value::Serde};

/// Renders the page. `programs` holds the program of each of `records`, in the same order.
pub fn render_report(
    history: &History,
    records: &[Record],
    programs: &[Case],
) -> anyhow::Result<String> {
    let mut findings: Vec<_> = records.iter().zip(programs).collect();
    findings.sort_by(|(first, _), (second, _)| {
        first.is_fixed.cmp(&second.is_fixed).then(first.found_after.total_cmp(&second.found_after))
    });
    let findings = findings.into_iter().map(|(record, case)| {
        context! {
                    id => record.id(),
                    record => Serde(record),
                    listing => Serde(listing::create_listing(case, record.first_wrong_slot)),
                    memory => format_hex(&case.memory),
        dialect => case.dialect().name(),
                    command => record.format_replay_command(&record.get_program_path()),
                }
    });
    let mut coverage_points = vec![(0.0, 0)];
    coverage_points.extend(history.samples.iter().map(|sample| (sample.seconds, sample.coverage)));
    let latest = history.get_latest_sample();
    let values = context! {
            latest => Serde(latest),
            runtimes => Serde(&history.runtimes),
            inconclusive => Serde(&history.inconclusive),
    unrepaired_rejections => Serde(&history.unrepaired_rejections),
    open_count => records.iter().filter(|record| !record.is_fixed).count(),
            findings => findings.collect::<Vec<_>>(),
            matrix => Serde(matrix::create_matrix(history, records)),
            coverage_plot => Value::from_safe_string(plot::plot_over_time(coverage_points)?),
            findings_plot => Value::from_safe_string(plot::plot_over_time(count_findings_over_time(records, latest.seconds))?),
            version => env!("CARGO_PKG_VERSION"),
        };
    Ok(render_template("report.html", values))
}

/// Returns the corners of the step function that counts `records` from 0 to `end_seconds`.
fn count_findings_over_time(records: &[Record], end_seconds: f64) -> Vec<(f64, u64)> {
    let mut times: Vec<_> = records.iter().map(|record| record.found_after).collect();
    times.sort_by(f64::total_cmp);
    let mut points = vec![(0.0, 0)];
    for (&seconds, count) in times.iter().zip(0..) {
        points.extend([(seconds, count), (seconds, count + 1)]);
    }
    points.push((times.iter().copied().fold(end_seconds, f64::max), times.len() as u64));
    points
}
