//! Formats a case as a `.data` file.

use super::format::{DataFile, Expectation, FORMAT_VERSION};
use crate::{case::Case, map::MapContents};
use bpfdiff_isa::{Code, Dialect, format_hex};
use std::fmt;

const MAP_BYTES_PER_LINE: usize = 4096;

/// The key and the value of a `# bpfdiff.KEY = VALUE` comment.
type Setting = (&'static str, String);

impl DataFile {
    /// Formats the file, with a `-- raw` section if `with_raw` is true.
    ///
    /// If bpf_conformance's format can represent the case, the output uses no extension of it.
    pub fn display(&self, with_raw: bool) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let settings = collect_non_default_settings(&self.case);
            let uses_extensions = !settings.is_empty();
            if uses_extensions {
                let version =
                    if self.case.dialect().has_context_argument() { FORMAT_VERSION } else { 1 };
                writeln!(f, "# bpfdiff.format = {version}")?;
            }
            for (key, value) in &settings {
                writeln!(f, "# bpfdiff.{key} = {value}")?;
            }
            write!(f, "-- asm\n{}", self.case.code.display(uses_extensions))?;
            if with_raw {
                writeln!(f, "-- raw")?;
                for slot in self.case.code.bytes().as_chunks::<8>().0 {
                    writeln!(f, "{:#018x}", u64::from_le_bytes(*slot))?;
                }
            }
            if !self.case.memory.is_empty() {
                writeln!(f, "-- mem")?;
            }
            for row in self.case.memory.chunks(16) {
                writeln!(f, "{}", format_hex(row))?;
            }
            match self.expectation {
                Some(Expectation::Result(result)) => writeln!(f, "-- result\n{result:#x}"),
                Some(Expectation::Error) => writeln!(f, "-- error"),
                None => Ok(()),
            }
        })
    }

    /// Formats the file, preceded by one comment line for each element of `lines`.
    pub fn with_comments(&self, lines: &[String]) -> String {
        let mut text = String::new();
        for line in lines {
            // A runtime's message can contain line breaks, or text that would parse as a setting.
            let line = line.replace(char::is_control, " ");
            let resembles_setting = line.trim_start().to_lowercase().starts_with("bpfdiff.");
            text.push_str(if resembles_setting { "# > " } else { "# " });
            text.push_str(&line);
            text.push('\n');
        }
        text + &self.display(false).to_string()
    }
}

/// Returns the settings of `case` that differ from those of a file without a header.
fn collect_non_default_settings(case: &Case) -> Vec<Setting> {
    let dialect = case.dialect();
    let mut settings = Vec::new();
    if dialect != Dialect::Rfc9669 {
        settings.push(("dialect", dialect.to_string()));
    }
    let defaults = format_single_valued_settings(&Case::new(Code::new(dialect)));
    for setting in format_single_valued_settings(case) {
        if !defaults.contains(&setting) {
            settings.push(setting);
        }
    }
    let environment = &case.environment;
    for (map, index) in environment.maps.iter().zip(1..) {
        settings.push(("map", map.to_string()));
        match environment.map_contents.get(&index) {
            Some(MapContents::Bytes(bytes)) => {
                settings.extend(
                    bytes.chunks(MAP_BYTES_PER_LINE).map(|chunk| ("map-value", format_hex(chunk))),
                );
            }
            Some(MapContents::Targets(targets)) => {
                let slots: Vec<_> = targets.iter().map(u32::to_string).collect();
                settings.push(("map-targets", slots.join(" ")));
            }
            None => {}
        }
    }
    for function in &environment.global_functions {
        settings.push(("global-function", function.to_string()));
    }
    settings
}

/// Returns all settings of `case` that occur at most once, except `dialect`.
fn format_single_valued_settings(case: &Case) -> [Setting; 11] {
    let config = case.settings;
    [
        ("frame-size", config.frame_size.to_string()),
        ("max-frames", config.max_frames.to_string()),
        ("frame-gaps", config.frame_gaps.to_string()),
        ("budget", config.budget.map_or_default(|budget| budget.to_string())),
        ("tuning", format!("{:#x}", config.tuning)),
        ("saves-registers", case.saves_registers.to_string()),
        ("must-not-crash", case.must_not_crash.to_string()),
        ("must-load", case.must_load.to_string()),
        ("program-type", case.environment.program_type.name().into()),
        ("unprivileged", case.environment.is_unprivileged.to_string()),
        ("packet", format_hex(&case.environment.packet)),
    ]
}
