//! Parses the `# bpfdiff.KEY = VALUE` comments of a `.data` file.

use super::format::{FORMAT_VERSION, parse_hex_byte};
use crate::{
    case::Case,
    environment::Environment,
    map::{MapContents, MapKind, MapStorage},
};
use bpfdiff_isa::{
    Code, Dialect, Semantics, TextError,
    text::{parse_field, split_lines},
};
use std::ops::RangeInclusive;

/// Maximum number of settings in a file. It leaves room for the contents of every map.
const MAX_SETTINGS: usize = 32_768;
const FRAME_SIZES: RangeInclusive<u64> = 64..=65_536;
const FRAME_COUNTS: RangeInclusive<u64> = 1..=256;
const U32_VALUES: RangeInclusive<u64> = 0..=u32::MAX as u64;

/// One `# bpfdiff.KEY = VALUE` comment.
struct Setting {
    key: String,
    value: String,
    line_number: usize,
}

/// Returns a case with the dialect and the settings that `text` specifies, and no instructions.
pub(super) fn parse_header(text: &str) -> Result<Case, TextError> {
    let mut settings = Vec::new();
    for line in split_lines(text) {
        let other_comment =
            ["//", ";"].into_iter().find_map(|start| line.content.strip_prefix(start));
        let comment = other_comment.map_or(&*line.comment, str::trim_start);
        let assignment = comment.strip_prefix("bpfdiff.");
        let Some((key, value)) = assignment.and_then(|rest| rest.split_once('=')) else {
            continue;
        };
        line.check_length(comment)?;
        if settings.len() == MAX_SETTINGS {
            return Err(line.error(format!("file exceeds the limit of {MAX_SETTINGS} settings")));
        }
        settings.push(Setting {
            key: key.trim().to_owned(),
            value: value.trim().to_owned(),
            line_number: line.number,
        });
    }
    // `format` determines the meaning of the other keys, and `dialect` resets them to defaults.
    settings.sort_by_key(|setting| (setting.key != "format", setting.key != "dialect"));
    let mut case = Case::new(Code::new(Dialect::Rfc9669));
    for setting in settings {
        setting
            .apply(&mut case)
            .map_err(|reason| TextError { line: setting.line_number, reason })?;
    }
    Ok(case)
}

impl Setting {
    fn apply(&self, case: &mut Case) -> Result<(), String> {
        let dialect = case.dialect();
        let is_configurable = dialect.semantics().contains(Semantics::CONFIGURABLE_VM);
        match self.key.as_str() {
            "format" => {
                if self.parse_integer(1..=u64::MAX)? > FORMAT_VERSION {
                    return Err(format!("format {} needs a newer bpfdiff", self.value));
                }
            }
            "dialect" => *case = Case::new(Code::new(self.value.parse()?)),
            "saves-registers" => case.saves_registers = self.parse_bool()?,
            "must-not-crash" => case.must_not_crash = self.parse_bool()?,
            "must-load" => case.must_load = self.parse_bool()?,
            "frame-size" if is_configurable => {
                let frame_size = self.parse_integer(FRAME_SIZES)? as u32;
                if !frame_size.is_power_of_two() {
                    return Err(format!("frame-size must be a power of two, got {frame_size}"));
                }
                case.settings.frame_size = frame_size;
            }
            "max-frames" if is_configurable || dialect == Dialect::Rfc9669 => {
                case.settings.max_frames = self.parse_integer(FRAME_COUNTS)? as u32;
            }
            "frame-gaps" if dialect.semantics().contains(Semantics::FRAME_GAPS) => {
                case.settings.frame_gaps = self.parse_bool()?;
            }
            "budget" if dialect.has_instruction_budget() => {
                case.settings.budget = Some(self.parse_integer(U32_VALUES)?);
            }
            "packet" if dialect.has_context_argument() => {
                case.environment.packet = parse_packet(&self.value)?;
            }
            "map" if dialect.has_context_argument() => {
                if case.environment.maps.len() == Environment::MAX_MAPS {
                    return Err(format!(
                        "program exceeds the limit of {} maps in addition to its input memory",
                        Environment::MAX_MAPS
                    ));
                }
                case.environment.maps.push(self.value.parse()?);
            }
            "map-value" if dialect.has_context_argument() => {
                append_map_value(&mut case.environment, &self.value)?;
            }
            "map-targets" if dialect.has_context_argument() => {
                set_map_targets(&mut case.environment, &self.value)?;
            }
            "program-type" if dialect.has_context_argument() => {
                case.environment.program_type = self.value.parse()?;
            }
            "unprivileged" if dialect.has_context_argument() => {
                case.environment.is_unprivileged = self.parse_bool()?;
            }
            "global-function" if dialect.has_context_argument() => {
                case.environment.global_functions.push(self.value.parse()?);
            }
            "tuning" => case.settings.tuning = self.parse_integer(U32_VALUES)? as u32,
            key => return Err(format!("dialect {dialect} has no setting `{key}`")),
        }
        Ok(())
    }

    fn parse_integer(&self, range: RangeInclusive<u64>) -> Result<u64, String> {
        let integer = parse_field(&self.value, 64)? as u64;
        if !range.contains(&integer) {
            let (min, max) = range.into_inner();
            return Err(format!("{} must be from {min} to {max}, got {}", self.key, self.value));
        }
        Ok(integer)
    }

    fn parse_bool(&self) -> Result<bool, String> {
        let Self { key, value, .. } = self;
        value.parse().map_err(|_| format!("{key} must be true or false, got `{value}`"))
    }
}

fn parse_packet(text: &str) -> Result<Vec<u8>, String> {
    let packet = text.split_whitespace().map(parse_hex_byte).collect::<Result<Vec<_>, _>>()?;
    Environment::validate_packet_size(packet.len())?;
    Ok(packet)
}

/// Appends the hexadecimal bytes in `text` to the first value of the last map.
fn append_map_value(environment: &mut Environment, text: &str) -> Result<(), String> {
    let array = environment.maps.last().filter(|map| map.kind.storage() == MapStorage::Indexed);
    let value_size = array.ok_or("map-value must follow the `map` setting of an array")?.value_size;
    let entry = environment.map_contents.entry(environment.maps.len() as u32);
    if let MapContents::Bytes(bytes) = entry.or_insert(MapContents::Bytes(Vec::new())) {
        for token in text.split_whitespace() {
            bytes.push(parse_hex_byte(token)?);
        }
        if bytes.len() > value_size as usize {
            return Err(format!(
                "map-value has {} bytes, but the value size is {value_size}",
                bytes.len()
            ));
        }
    }
    Ok(())
}

/// Sets the entries of the last map to the slots in `text`.
fn set_map_targets(environment: &mut Environment, text: &str) -> Result<(), String> {
    let table = environment.maps.last().filter(|map| map.kind == MapKind::Jumps);
    let entry_count =
        table.ok_or("map-targets must follow the `map` setting of a jump table")?.max_entries;
    let tokens = text.split([' ', '\t', ',']).filter(|token| !token.is_empty());
    let targets = tokens
        .map(|token| token.parse().map_err(|error| format!("invalid slot `{token}`: {error}")))
        .collect::<Result<Vec<_>, _>>()?;
    if targets.len() != entry_count as usize {
        return Err(format!(
            "map-targets has {} slots, but the map has {entry_count} entries",
            targets.len()
        ));
    }
    environment.map_contents.insert(environment.maps.len() as u32, MapContents::Targets(targets));
    Ok(())
}
