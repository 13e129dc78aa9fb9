//! Compares an engine's observation with the model's final state.

use crate::Difference;
use bpfdiff_executor::{Ending, Entries, Observation};
use bpfdiff_isa::{Reg, Semantics};
use bpfdiff_model::{ExecutionResult, Maps, Model, Region, StopReason, helpers::HelperCall};
use bpfdiff_testcase::{Case, MapStorage};

const WORD_BYTES: usize = 8;

/// Returns the first difference between `actual` and the run of `case` that left `model` in its
/// current state and ended with `expected`.
///
/// The order of the comparisons prefers state that names the cause: a helper argument or a saved
/// register says more than the checksum in r0.
pub(crate) fn find_difference(
    case: &Case,
    model: &Model,
    expected: ExecutionResult,
    actual: &Observation<'_>,
) -> Option<Difference> {
    if !is_same_ending(expected, &actual.ending) {
        return Some(Difference::Ending { expected, actual: actual.ending.clone() });
    }
    let memory = model.machine().memory();
    compare_helper_calls(model, actual.helper_calls)
        .or_else(|| compare_input_memory(case, &memory.input, actual.memory?))
        .or_else(|| {
            let (offset, expected, actual) = find_differing_word(&memory.stack, actual.stack?)?;
            Some(Difference::Stack { offset, expected, actual })
        })
        .or_else(|| {
            let (offset, expected, actual) = find_differing_word(&memory.packet, actual.packet?)?;
            Some(Difference::Packet { offset, expected, actual })
        })
        .or_else(|| compare_return_values(expected, &actual.ending))
        .or_else(|| {
            // Map 0 is the input memory.
            let mut maps = actual.maps.iter().enumerate().skip(1);
            maps.find_map(|(index, entries)| compare_map(&memory.maps, index, entries.as_ref()?))
        })
        .or_else(|| {
            let actual = actual.steps.filter(|&steps| steps != model.steps())?;
            Some(Difference::Steps { expected: model.steps(), actual })
        })
}

/// Returns true if both runs returned, or both ended with the same fault.
fn is_same_ending(expected: ExecutionResult, actual: &Ending) -> bool {
    match (expected, actual) {
        (ExecutionResult::Returned(_), Ending::Returned(_)) => true,
        (
            ExecutionResult::Stopped(StopReason::Fault(fault), slot),
            &Ending::Fault(actual_fault, actual_slot),
        ) => fault == actual_fault && actual_slot.is_none_or(|actual_slot| actual_slot == slot),
        _ => false,
    }
}

fn compare_return_values(expected: ExecutionResult, actual: &Ending) -> Option<Difference> {
    match (expected, actual) {
        (ExecutionResult::Returned(expected), &Ending::Returned(actual)) if expected != actual => {
            Some(Difference::Register { reg: Reg::R0, expected, actual })
        }
        _ => None,
    }
}

fn compare_helper_calls(model: &Model, actual: Option<&[HelperCall]>) -> Option<Difference> {
    let actual = actual?;
    let expected = model.machine().helper_calls();
    let pairs = expected.iter().zip(actual);
    let index = pairs.take_while(|(expected, actual)| expected.matches(actual)).count();
    if index == expected.len().max(actual.len()) {
        return None;
    }
    Some(Difference::HelperCall {
        index,
        expected: expected.get(index).map(|expected| expected.call),
        actual: actual.get(index).copied(),
    })
}

/// Reports a word in which the epilogue saved a register as that register.
fn compare_input_memory(case: &Case, expected: &Region, actual: &[u8]) -> Option<Difference> {
    let (offset, expected, actual) = find_differing_word(expected, actual)?;
    let is_big_endian = case.dialect().semantics().contains(Semantics::BIG_ENDIAN);
    let decode = if is_big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
    if case.saves_registers
        && offset < Case::REGISTER_AREA_BYTES
        && let Some(reg) = Reg::new((offset / WORD_BYTES) as u8)
        && let Ok(expected) = expected[..].try_into().map(decode)
        && let Ok(actual) = actual[..].try_into().map(decode)
    {
        return Some(Difference::Register { reg, expected, actual });
    }
    Some(Difference::Memory { offset, expected, actual })
}

fn compare_map(maps: &Maps, index: usize, entries: &Entries) -> Option<Difference> {
    let definition = maps.definition(index)?;
    // The model stores only the array entries that the program has accessed.
    let default_value = (definition.kind.storage() == MapStorage::Indexed)
        .then(|| vec![0; definition.value_size as usize]);
    for key in maps.keys(index).chain(entries.keys()) {
        let expected = maps.value(index, key);
        let actual = entries.get(key);
        let is_equal = match (expected, actual) {
            (Some(expected), Some(actual)) => expected.find_first_difference(actual).is_none(),
            (Some(_), None) => false,
            (None, actual) => actual == default_value.as_ref(),
        };
        if !is_equal {
            return Some(Difference::MapEntry {
                map: index,
                key: key.clone(),
                expected: expected.map(|value| value.bytes().to_vec()).or(default_value),
                actual: actual.cloned(),
            });
        }
    }
    None
}

/// Returns the offset, and the expected and actual bytes, of the aligned word that contains the
/// first differing byte.
fn find_differing_word(expected: &Region, actual: &[u8]) -> Option<(usize, Vec<u8>, Vec<u8>)> {
    let offset = expected.find_first_difference(actual)? / WORD_BYTES * WORD_BYTES;
    let read_word = |bytes: &[u8]| bytes.iter().skip(offset).take(WORD_BYTES).copied().collect();
    Some((offset, read_word(expected.bytes()), read_word(actual)))
}
