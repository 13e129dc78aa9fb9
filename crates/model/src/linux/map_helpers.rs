//! The helpers that take a map, according to `bpf-helpers(7)`.

use super::{
    arguments::{MapArguments, write_buffer},
    helpers::{HelperOutcome, HelperResult, UNSPECIFIED, return_status},
};
use crate::{
    machine::{Flow, Machine},
    maps::UpdateMode,
    result::Undefined,
    tag::Value,
};
use bpfdiff_isa::{Reg, RegSet};
use bpfdiff_testcase::{Environment, MapStorage};

/// The kernel's `MAX_TAIL_CALL_CNT`.
const MAX_TAIL_CALLS: u32 = 33;

pub(super) fn look_up_element(machine: &mut Machine, map: &MapArguments) -> HelperResult {
    let pointer = machine.memory.maps.look_up(map.index, &map.key);
    Ok(HelperOutcome::Return(pointer.unwrap_or(Value::NULL)))
}

pub(super) fn update_element(machine: &mut Machine, map: &MapArguments) -> HelperResult {
    let mode = match machine.value(Reg::R4) {
        0 => UpdateMode::Any,
        1 => UpdateMode::Create,
        2 => UpdateMode::Replace,
        _ => return Err(UNSPECIFIED),
    };
    if machine.memory.maps.may_evict(map.index) {
        return Err(Undefined::Eviction.into());
    }
    match machine.memory.maps.prepare_update(map.index, &map.key, mode) {
        Ok(destination) => {
            write_buffer(machine, destination, &map.value)?;
            return_status(Ok(()))
        }
        Err(errno) => return_status(Err(errno)),
    }
}

pub(super) fn delete_element(machine: &mut Machine, map: &MapArguments) -> HelperResult {
    return_status(machine.memory.maps.delete(map.index, &map.key))
}

/// Executes `bpf_tail_call`. The target replaces only the current function, and all functions of a
/// run share the limit.
pub(super) fn call_program(machine: &mut Machine, map: &MapArguments) -> HelperResult {
    let definition = map.get_definition(machine)?;
    if definition.kind.storage() != MapStorage::Programs {
        return Err(UNSPECIFIED);
    }
    let index = machine.value(Reg::R3) as u32;
    let state = &mut machine.linux;
    if index >= definition.max_entries || state.taken_tail_calls == MAX_TAIL_CALLS {
        return Ok(HelperOutcome::Return(Value::UNDEFINED));
    }
    // Only entries 0 and 1 hold a program.
    if index >= 2 {
        state.missed_tail_calls += 1;
        return Ok(HelperOutcome::Return(Value::UNDEFINED));
    }
    if state.taken_tail_calls + state.missed_tail_calls >= MAX_TAIL_CALLS {
        return Err(UNSPECIFIED);
    }
    state.taken_tail_calls += 1;
    if index == 1 {
        machine.assign(Reg::R0, Environment::TAIL_RESULT as u64);
        return Ok(HelperOutcome::Transfer(Flow::Exit));
    }
    machine.mark_undefined(RegSet::GENERAL - Reg::R1);
    machine.memory.invalidate_frame(machine.depth());
    Ok(HelperOutcome::Transfer(Flow::Restart))
}
