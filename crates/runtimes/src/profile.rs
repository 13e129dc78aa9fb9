//! A runtime profile: what probing cannot find out. `docs/your-runtime.md` describes the format.

use crate::probe::list_capabilities;
use anyhow::anyhow;
use bpfdiff_executor::{Info, Pace};
use bpfdiff_host::protocol::FAULT_NAMES;
use bpfdiff_isa::{Dialect, Features, TextError};
use bpfdiff_model::Fault;
use bpfdiff_testcase::{CallLimits, read_text};
use serde::{Deserialize, Deserializer, de::Error};
use std::{collections::BTreeMap, num::NonZero, path::Path, str::FromStr};

const FORMAT_VERSION: u32 = 1;
/// The number of slots that a generated program has for each statement, at most and roughly.
const SLOTS_PER_STATEMENT: usize = 10;
/// The generator needs a frame of this size.
const MIN_FRAME_BYTES: usize = 64;
const MAX_ENGINES: usize = 16;

/// The faults, in the order of [`FAULT_NAMES`].
pub(crate) const FAULTS: [Fault; FAULT_NAMES.len()] = [
    Fault::BadAccess,
    Fault::DivisionByZero,
    Fault::DivisionOverflow,
    Fault::CallTooDeep,
    Fault::CallOutsideCode,
    Fault::UnsupportedInstruction,
    Fault::HelperFailed,
    Fault::RanOffTheEnd,
    Fault::OutOfBudget,
];

/// Returns the fault that profiles and replies call `name`.
pub(crate) fn find_fault(name: &str) -> Option<Fault> {
    Some(FAULTS[FAULT_NAMES.iter().position(|&candidate| candidate == name)?])
}

/// The declarations about one plugin, server or library.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Profile {
    #[serde(rename = "format")]
    _format: Option<u32>,
    pub(crate) version: Option<String>,
    #[serde(deserialize_with = "parse_engines")]
    pub(crate) engines: Vec<String>,
    #[serde(deserialize_with = "parse_dialects")]
    dialects: Vec<Dialect>,
    #[serde(deserialize_with = "parse_capabilities")]
    pub(crate) required: Vec<String>,
    #[serde(deserialize_with = "parse_capabilities")]
    pub(crate) excluded: Vec<String>,
    #[serde(deserialize_with = "parse_faults")]
    faults: Vec<Fault>,
    /// Whether the runtime has all test helpers.
    pub(crate) helpers: Option<bool>,
    /// Whether its verifier tracks values, and so may reject a safe program.
    analyses: Option<bool>,
    limits: Limits,
    /// Each option with its values, starting with the default. The order determines the meaning of `tuning`.
    #[serde(deserialize_with = "parse_options")]
    pub(crate) options: Vec<(String, Vec<String>)>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Limits {
    slots: Option<NonZero<usize>>,
    frames: Option<NonZero<u32>>,
    #[serde(deserialize_with = "parse_frame_bytes")]
    frame_bytes: Option<usize>,
    memory_bytes: Option<usize>,
}

/// The part of a profile that every format version has.
#[derive(Deserialize)]
struct Header {
    format: toml::Spanned<u32>,
}

impl FromStr for Profile {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Self, TextError> {
        let create_error = |offset, message: &str| TextError::at(text.as_bytes(), offset, message);
        let locate_error = |error: toml::de::Error| {
            create_error(error.span().map_or(0, |span| span.start), error.message())
        };
        let Header { format } = toml::from_str(text).map_err(locate_error)?;
        if *format.get_ref() > FORMAT_VERSION {
            return Err(create_error(
                format.span().start,
                &format!("format {} needs a newer bpfdiff", format.get_ref()),
            ));
        }
        toml::from_str(text).map_err(locate_error)
    }
}

impl Profile {
    pub(crate) fn load(path: &Path) -> anyhow::Result<Self> {
        read_text(path)?.parse().map_err(|error: TextError| anyhow!(error.in_file(path)))
    }

    /// Returns this profile, with each declaration that `overrides` has replaced.
    pub(crate) fn merge(mut self, overrides: &Self) -> Self {
        fn replace_unless_empty<T: Clone>(list: &mut Vec<T>, new: &[T]) {
            if !new.is_empty() {
                *list = new.into();
            }
        }
        replace_unless_empty(&mut self.dialects, &overrides.dialects);
        replace_unless_empty(&mut self.required, &overrides.required);
        replace_unless_empty(&mut self.excluded, &overrides.excluded);
        replace_unless_empty(&mut self.faults, &overrides.faults);
        for (name, values) in &overrides.options {
            match self.options.iter_mut().find(|option| option.0 == *name) {
                Some(option) => option.1.clone_from(values),
                None => self.options.push((name.clone(), values.clone())),
            }
        }
        let (old, new) = (self.limits, overrides.limits);
        Self {
            version: overrides.version.clone().or(self.version),
            helpers: overrides.helpers.or(self.helpers),
            analyses: overrides.analyses.or(self.analyses),
            limits: Limits {
                slots: new.slots.or(old.slots),
                frames: new.frames.or(old.frames),
                frame_bytes: new.frame_bytes.or(old.frame_bytes),
                memory_bytes: new.memory_bytes.or(old.memory_bytes),
            },
            ..self
        }
    }

    /// Sets the fields of `info` that this profile declares.
    pub(crate) fn apply(&self, info: &mut Info) {
        if let Some(version) = &self.version {
            info.version = version.clone().into();
        }
        if !self.dialects.is_empty() {
            info.dialects = self.dialects.clone().leak();
        }
        if !self.faults.is_empty() {
            info.faults = self.faults.clone().leak();
        }
        if let Some(has_helpers) = self.helpers {
            info.lacks.set(Features::PROBE_HELPERS, !has_helpers);
        }
        // Only in such a dialect can a program compute the target of an indirect call.
        info.lacks.set(
            Features::CALLX,
            !info.dialects.iter().all(|dialect| dialect.has_fixed_addresses()),
        );
        info.analyses = self.analyses.unwrap_or(info.analyses);
        info.tunable |= !self.options.is_empty();

        let Limits { slots, frames, frame_bytes, memory_bytes } = self.limits;
        info.max_memory_bytes = info.max_memory_bytes.min(memory_bytes.unwrap_or(usize::MAX));
        if frames.is_some() || frame_bytes.is_some() {
            let dialect = info.dialects[0];
            info.call_limits = Some(CallLimits {
                max_frames: frames.map_or(u32::MAX, NonZero::get).min(dialect.default_max_frames()),
                frame_bytes: frame_bytes
                    .unwrap_or(usize::MAX)
                    .min(dialect.default_frame_size() as usize),
            });
        }
        if let Some(max_slots) = slots.map(NonZero::get) {
            let (rarity, max_genes) = match info.pace {
                Pace::Fast => (1, usize::MAX),
                Pace::Slow { rarity, max_genes, .. } => (rarity, max_genes),
            };
            info.pace = Pace::Slow {
                rarity,
                max_genes: max_genes.min(max_slots.div_ceil(SLOTS_PER_STATEMENT)),
                max_slots,
            };
        }
    }

    /// Iterates over the name and the value of each option for `tuning`, and whether that is its default.
    pub(crate) fn select_options(&self, tuning: u32) -> impl Iterator<Item = (&str, &str, bool)> {
        self.options.iter().scan(tuning as usize, |digits, (name, values)| {
            let value = &values[*digits % values.len()];
            *digits /= values.len();
            Some((&**name, &**value, *value == values[0]))
        })
    }

    /// Describes the options that `tuning` changes from their defaults.
    pub(crate) fn describe_options(&self, tuning: u32) -> Option<String> {
        let changed = self.select_options(tuning).filter(|&(.., is_default)| !is_default);
        let entries: Vec<_> = changed.map(|(name, value, _)| format!("{name}={value}")).collect();
        (!entries.is_empty()).then(|| entries.join(", "))
    }
}

/// Deserializes a list of names, and converts each one with `parse`.
fn parse_list<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: impl Fn(String) -> Result<T, String>,
) -> Result<Vec<T>, D::Error> {
    Vec::deserialize(deserializer)?
        .into_iter()
        .map(parse)
        .collect::<Result<_, _>>()
        .map_err(D::Error::custom)
}

fn parse_engines<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let names = parse_list(deserializer, |name| {
        let is_valid = !name.is_empty()
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if is_valid {
            Ok(name)
        } else {
            Err(format!("expected an engine name of letters, digits, `-` and `_`, got {name:?}"))
        }
    })?;
    if names.len() > MAX_ENGINES {
        return Err(D::Error::custom(format!(
            "engine count {} exceeds the limit of {MAX_ENGINES}",
            names.len()
        )));
    }
    Ok(names)
}

fn parse_dialects<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Dialect>, D::Error> {
    parse_list(deserializer, |name| match name.parse::<Dialect>()? {
        dialect if dialect.has_context_argument() => {
            Err(format!("dialect `{name}` needs maps and a packet, which only a Linux guest has"))
        }
        dialect => Ok(dialect),
    })
}

fn parse_capabilities<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let known = list_capabilities();
    parse_list(deserializer, |name| {
        if known.contains(&name) {
            Ok(name)
        } else {
            Err(format!("unknown capability `{name}`; expected one of {}", known.join(", ")))
        }
    })
}

fn parse_faults<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Fault>, D::Error> {
    parse_list(deserializer, |name| {
        find_fault(&name).ok_or_else(|| {
            format!("unknown fault `{name}`; expected one of {}", FAULT_NAMES.join(", "))
        })
    })
}

fn parse_frame_bytes<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<usize>, D::Error> {
    let size = usize::deserialize(deserializer)?;
    if size < MIN_FRAME_BYTES || !size.is_multiple_of(8) {
        return Err(D::Error::custom(format!(
            "frame-bytes {size} is not a multiple of 8 from {MIN_FRAME_BYTES} up"
        )));
    }
    Ok(Some(size))
}

fn parse_options<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<(String, Vec<String>)>, D::Error> {
    let options = BTreeMap::<String, Vec<String>>::deserialize(deserializer)?;
    if let Some((name, _)) = options.iter().find(|(_, values)| values.is_empty()) {
        return Err(D::Error::custom(format!("option `{name}` has no value")));
    }
    if options
        .values()
        .try_fold(1_u32, |count, values| count.checked_mul(values.len().try_into().ok()?))
        .is_none()
    {
        return Err(D::Error::custom("the options have 2^32 combinations or more"));
    }
    Ok(options.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn an_error_names_its_line_and_its_cause() {
        for (text, line, phrase) in [
            ("helpers = true", 1, "format"),
            ("\nformat = 2\nnew-key = 1", 2, "newer bpfdiff"),
            ("format = 1\nrequire = []", 2, "unknown field `require`"),
            ("format = 1\n\nrequired = ['atomic']", 3, "atomics"),
            ("format = 1\ndialects = ['linux']", 2, "Linux guest"),
            ("format = 1\n[limits]\nframe-bytes = 7", 3, "multiple of 8"),
            ("format = 1\n[options]\nmode = []", 2, "no value"),
        ] {
            let error = text.parse::<Profile>().unwrap_err();
            assert!(error.line == line && error.reason.contains(phrase), "{text:?}: {error}");
        }
    }

    #[test]
    fn tuning_selects_every_combination_and_zero_the_defaults() {
        let profile: Profile =
            "\u{feff}format = 1\r\n[options]\r\na = ['0', '1']\r\nb = ['x', 'y', 'z']"
                .parse()
                .unwrap();
        let combinations: BTreeSet<_> =
            (0..6).map(|tuning| profile.describe_options(tuning)).collect();
        assert_eq!((combinations.len(), profile.describe_options(0)), (6, None));
    }
}
