//! A trigger: the instruction forms and conditions under which a known issue occurs.

use super::{
    FormSet, ValueSet,
    condition::{self, Condition, ConditionType, Execution, Expected, Location, Role},
};
use bpfdiff_isa::Form;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, MapAccess, Visitor},
    ser::SerializeMap,
};
use std::fmt;

/// Matches an instruction that has one of `forms` and satisfies every condition.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trigger {
    /// The instruction forms.
    pub forms: FormSet,
    /// The instruction only has to be in the bytecode, and need not be executed. Dynamic conditions
    /// are then ignored. The key in a file is `present`.
    pub is_static: bool,
    /// For a static trigger: the workaround keeps the instruction and lengthens its jump.
    pub lengthen: bool,
    /// In the order of the table in [`condition`], with at most one of each type.
    conditions: Vec<Condition>,
}

impl Trigger {
    /// Creates a trigger that matches every execution of one of `forms`.
    pub fn new(forms: Vec<Form>) -> Self {
        Self { forms: FormSet(forms), ..Self::default() }
    }

    /// Creates a trigger that matches every program that contains `form`.
    pub fn new_static(form: Form) -> Self {
        Self { is_static: true, ..Self::new(vec![form]) }
    }

    /// Returns the value that the trigger expects for `condition_type`, if it has that condition.
    pub fn get_condition(&self, condition_type: &ConditionType) -> Option<&Expected> {
        let mut conditions = self.conditions.iter();
        Some(&conditions.find(|condition| condition.condition_type == condition_type)?.expected)
    }

    /// Adds the condition `condition_type`, or replaces its `expected` value.
    pub fn set_condition(&mut self, condition_type: &'static ConditionType, expected: Expected) {
        self.conditions.retain(|condition| condition.condition_type != condition_type);
        self.conditions.push(Condition { condition_type, expected });
        self.conditions.sort_by_key(|condition| {
            condition::ALL.iter().position(|&row| row == condition.condition_type)
        });
    }

    /// Returns true if the trigger tests anything besides the form.
    pub fn has_conditions(&self) -> bool {
        !self.conditions.is_empty()
    }

    /// Returns a trigger with each condition widened, or with no condition if that changes nothing.
    pub fn widen(&self) -> Self {
        let mut conditions: Vec<_> = self.conditions.iter().filter_map(Condition::widen).collect();
        if conditions == self.conditions {
            conditions.clear();
        }
        Self { conditions, ..self.clone() }
    }

    /// Returns true if `new` probably describes the same bug: the forms overlap, no structural
    /// condition is disjoint, and either some condition overlaps, or one trigger has none and
    /// includes the first form of the other.
    pub fn is_same_bug(&self, new: &Self) -> bool {
        let mut has_conditions = false;
        let mut has_overlap = false;
        for Condition { condition_type, expected } in &self.conditions {
            if condition_type.role == Role::Ignored
                || self.is_incidental_range(condition_type, expected)
            {
                continue;
            }
            has_conditions = true;
            let Some(new_expected) = new.get_condition(condition_type) else { continue };
            if expected.overlaps(new_expected) {
                has_overlap = true;
            } else if condition_type.role == Role::Structure {
                return false;
            }
        }
        // A related form can fail on the conditional trigger's program because of another bug.
        let covers = |unconditional: &Self, other: &Self| {
            other.forms.0.first().is_some_and(|form| unconditional.forms.0.contains(form))
        };
        self.forms.overlaps(&new.forms)
            && match (has_conditions, new.has_conditions()) {
                (true, true) => has_overlap,
                (false, true) => covers(self, new),
                (true, false) => covers(new, self),
                (false, false) => true,
            }
    }

    /// Returns true if both triggers are for memory accesses through at most two base registers,
    /// and share one. Loads and stores usually share the code that encodes an address.
    pub fn has_same_base_register(&self, other: &Self) -> bool {
        let (Some(first), Some(second)) = (self.get_base_registers(), other.get_base_registers())
        else {
            return false;
        };
        first.len().max(second.len()) <= 2 && first.iter().any(|register| second.contains(register))
    }

    fn get_base_registers(&self) -> Option<&[i64]> {
        let condition_type = match self.forms.0.first()?.kind() {
            kind if kind.writes_memory() => &condition::DST,
            kind if kind.is_load() => &condition::SRC,
            _ => return None,
        };
        match self.get_condition(condition_type)? {
            Expected::Values(ValueSet::OneOf(registers)) => Some(registers),
            _ => None,
        }
    }

    /// Returns true if an instruction could match both triggers.
    pub fn may_overlap(&self, other: &Self) -> bool {
        self.forms.overlaps(&other.forms)
            && self.conditions.iter().all(|Condition { condition_type, expected }| {
                other
                    .get_condition(condition_type)
                    .is_none_or(|other_expected| expected.overlaps(other_expected))
            })
    }

    /// Returns true if both triggers have conditions of the same types, with overlapping values.
    /// Such triggers suggest one bug even if their forms differ.
    pub fn has_same_conditions(&self, other: &Self) -> bool {
        let mut pairs = self.conditions.iter().zip(&other.conditions);
        self.has_conditions()
            && self.conditions.len() == other.conditions.len()
            && pairs.all(|(first, second)| {
                first.condition_type == second.condition_type
                    && first.expected.overlaps(&second.expected)
            })
    }

    /// Returns true for a range of operands or of memory offsets. Its inferred bounds depend on the
    /// program that exposed the bug, so they do not identify it.
    fn is_incidental_range(&self, condition_type: &ConditionType, expected: &Expected) -> bool {
        let is_jump = self.forms.0.iter().any(|form| form.kind().has_target());
        let is_operand = condition_type.role == Role::Operand
            || *condition_type == condition::IMM
            || (*condition_type == condition::OFFSET && !is_jump);
        is_operand && matches!(expected, Expected::Values(ValueSet::Range { .. }))
    }

    /// Tests the conditions, but not the form, of the instruction at `location`.
    #[inline]
    pub(super) fn is_satisfied(
        &self,
        location: &Location<'_>,
        execution: Option<&Execution<'_>>,
    ) -> bool {
        self.conditions.iter().all(|condition| condition.is_satisfied(location, execution))
    }
}

impl Serialize for Trigger {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("forms", &self.forms)?;
        if self.is_static {
            map.serialize_entry("present", &true)?;
        }
        if self.lengthen {
            map.serialize_entry("lengthen", &true)?;
        }
        for condition in &self.conditions {
            map.serialize_entry(condition.condition_type.key, &condition.expected)?;
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Trigger {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(TriggerVisitor)
    }
}

/// A key of a serialized trigger. An error from its `Deserialize` points to the key's own line.
enum Key {
    Forms,
    Present,
    Lengthen,
    Condition(&'static ConditionType),
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.as_str() {
            "forms" => Ok(Self::Forms),
            "present" => Ok(Self::Present),
            "lengthen" => Ok(Self::Lengthen),
            key => match condition::ALL.iter().find(|row| row.key == key) {
                Some(row) => Ok(Self::Condition(row)),
                None => Err(D::Error::custom(format!(
                    "unknown trigger condition `{key}`; docs/known-issues.md lists the conditions"
                ))),
            },
        }
    }
}

struct TriggerVisitor;

impl<'de> Visitor<'de> for TriggerVisitor {
    type Value = Trigger;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table with `forms` and conditions")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Trigger, A::Error> {
        let mut trigger = Trigger::default();
        while let Some(key) = map.next_key()? {
            match key {
                Key::Forms => trigger.forms = map.next_value()?,
                Key::Present => trigger.is_static = map.next_value()?,
                Key::Lengthen => trigger.lengthen = map.next_value()?,
                Key::Condition(condition_type) => {
                    if let Some(expected) = map.next_value_seed(condition_type)? {
                        trigger.set_condition(condition_type, expected);
                    }
                }
            }
        }
        Ok(trigger)
    }
}

#[cfg(test)]
mod tests {
    use super::Trigger;

    fn parse(conditions: &str) -> Trigger {
        toml::from_str(&format!("forms = ['add reg']\n{}", conditions.replace(';', "\n"))).unwrap()
    }

    #[test]
    fn the_order_of_conditions_is_irrelevant() {
        assert_eq!(parse("dst = 1; taken = true"), parse("taken = true; dst = 1"));
        assert_eq!(parse("shared-frame = false"), parse(""));
    }

    #[test]
    fn widening_drops_operand_values_first_and_then_everything() {
        let widened = parse("dst = 1; depths = 3; src-value = 7").widen();
        assert_eq!(widened, parse("dst = 1; depths = { min = 1 }"));
        assert_eq!(widened.widen(), parse(""));
    }

    #[test]
    fn a_load_and_a_store_can_share_their_base_register() {
        let parse_access =
            |text: &str| toml::from_str::<Trigger>(&text.replace(';', "\n")).unwrap();
        let store = parse_access("forms = ['stxw']; dst = [0, 7]");
        assert!(store.has_same_base_register(&parse_access("forms = ['ldxb']; src = [7]")));
        assert!(!store.has_same_base_register(&parse_access("forms = ['ldxb']; dst = [7]")));
        assert!(!store.has_same_base_register(&parse_access("forms = ['ldxb']; src = [5, 6, 7]")));
    }

    #[test]
    fn only_a_disjoint_structural_condition_separates_triggers_that_overlap() {
        for (stored, new, expected) in [
            ("", "dst = 1", true),
            ("dst = 1", "", true),
            ("dst = 1", "src = 2", false),
            ("dst = [1, 2]", "dst = 2", true),
            ("dst = 1; src-value = 5", "dst = 1; src-value = 6", true),
            ("dst = 1; src-value = 5", "dst = 2; src-value = 5", false),
            ("src-value = 5", "src-value = 6", false),
        ] {
            assert_eq!(parse(stored).is_same_bug(&parse(new)), expected, "{stored:?}, {new:?}");
        }
    }
}
