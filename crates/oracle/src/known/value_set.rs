//! Sets of integers and of instruction forms, as known-issues files write them.

use bpfdiff_isa::{Form, InsnKind};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use std::num::NonZero;

/// The name that stands for every conditional jump in a list of forms.
const CONDITIONAL_JUMPS: &str = "conditional jumps";

/// A set of integers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a number, a list, or a table with `min` or `max`"
)]
pub enum ValueSet {
    /// One value.
    Exactly(i64),
    /// The listed values.
    OneOf(Vec<i64>),
    /// An inclusive range.
    Range {
        /// The lower bound, if there is one.
        min: Option<i64>,
        /// The upper bound, if there is one.
        max: Option<i64>,
        /// The stride, counted from `min`, or from 0 if there is no lower bound.
        every: Option<NonZero<u64>>,
    },
}

impl ValueSet {
    /// Creates the set of all values from `min` up.
    pub const fn at_least(min: i64) -> Self {
        Self::Range { min: Some(min), max: None, every: None }
    }

    /// Creates the set of all values up to `max`.
    pub const fn at_most(max: i64) -> Self {
        Self::Range { min: None, max: Some(max), every: None }
    }

    /// Returns true if `value` is in the set.
    #[inline]
    pub fn contains(&self, value: i64) -> bool {
        match *self {
            Self::Exactly(expected) => value == expected,
            Self::OneOf(ref values) => values.contains(&value),
            Self::Range { min, max, every } => {
                min.is_none_or(|min| value >= min)
                    && max.is_none_or(|max| value <= max)
                    && every.is_none_or(|stride| value.abs_diff(min.unwrap_or(0)) % stride == 0)
            }
        }
    }

    /// Returns true if the sets share a value. Inferred ranges are unbounded on one side, so two
    /// ranges count as overlapping if both, or neither, have a lower bound.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Range { min: first, .. }, Self::Range { min: second, .. }) => {
                first.is_some() == second.is_some()
            }
            (Self::OneOf(values), set) | (set, Self::OneOf(values)) => {
                values.iter().any(|&value| set.contains(value))
            }
            (&Self::Exactly(value), set) | (set, &Self::Exactly(value)) => set.contains(value),
        }
    }
}

/// A list of instruction forms, serialized by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FormSet(pub Vec<Form>);

impl FormSet {
    /// Returns true if a form is in both sets.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|form| other.0.contains(form))
    }
}

impl Serialize for FormSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(Form::to_string))
    }
}

impl<'de> Deserialize<'de> for FormSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut forms = Vec::new();
        for name in Vec::<String>::deserialize(deserializer)? {
            let name = name.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
            if name == CONDITIONAL_JUMPS {
                forms
                    .extend(Form::all().filter(|form| matches!(form.kind(), InsnKind::Branch(..))));
                continue;
            }
            let form = Form::from_name(&name);
            forms.push(form.ok_or_else(|| D::Error::custom(format!("unknown form `{name}`")))?);
        }
        Ok(Self(forms))
    }
}
