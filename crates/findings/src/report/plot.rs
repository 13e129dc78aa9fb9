//! Plots a counter against the campaign's time.

use plotters::prelude::*;

const SIZE_PIXELS: (u32, u32) = (520, 240);
/// Both colors have enough contrast on a light and on a dark background.
const AXIS_COLOR: RGBColor = RGBColor(0x80, 0x86, 0x90);
const LINE_COLOR: RGBColor = RGBColor(0x2f, 0x81, 0xf7);
/// The length in seconds and the name of each unit, longest first.
const TIME_UNITS: [(f64, &str); 3] = [(3600.0, "hours"), (60.0, "minutes"), (1.0, "seconds")];

/// Returns a line chart of `points`, each a time in seconds and a count, as an SVG element.
pub(super) fn plot_over_time(points: Vec<(f64, u64)>) -> anyhow::Result<String> {
    let max_seconds = points.iter().map(|point| point.0).fold(1.0, f64::max);
    // With a height of at least 4, every tick on the y axis is an integer.
    let max_count = points.iter().map(|point| point.1).fold(4, u64::max);
    let (unit_seconds, unit_name) = TIME_UNITS
        .into_iter()
        .find(|(seconds, _)| max_seconds >= 3.0 * seconds)
        .unwrap_or(TIME_UNITS[2]);
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE_PIXELS).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(52)
            .build_cartesian_2d(0.0..max_seconds / unit_seconds, 0.0..max_count as f64 * 1.05)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(AXIS_COLOR.mix(0.2))
            .axis_style(AXIS_COLOR)
            .label_style(("sans-serif", 15).into_font().color(&AXIS_COLOR))
            .x_labels(7)
            .y_labels(6)
            .y_label_formatter(&|count| format!("{count:.0}"))
            .x_desc(unit_name)
            .draw()?;
        let line = points.into_iter().map(|(time, count)| (time / unit_seconds, count as f64));
        chart.draw_series(LineSeries::new(line, LINE_COLOR.stroke_width(2)))?;
        area.present()?;
    }
    Ok(svg)
}
