//! `may_goto`, `bpf_loop` and open-coded numeric iterators.

use super::{
    arguments::{MapArguments, invalidate_buffer, write_buffer},
    helpers::{HelperOutcome, HelperResult, UNSPECIFIED, return_scalar, return_status},
    objects::get_code_address,
};
use crate::{
    machine::{Flow, Machine},
    maps::Errno,
    region::Region,
    result::{StopReason, Undefined},
    tag::Value,
};
use bpfdiff_isa::{Reg, RegSet, Semantics};
use std::ops::Range;

/// The kernel's `BPF_MAX_LOOPS`.
const MAX_ITERATIONS: u32 = 8 << 20;
/// The number of executions of `may_goto` before which no kernel consults its clock.
const MAX_UNTIMED_MAY_GOTOS: u32 = 0xffff;
const ITERATOR_BYTES: usize = 8;

/// An active call of `bpf_loop`.
#[derive(Clone, Debug)]
pub(crate) struct CallbackLoop {
    /// The call depth of the callback.
    depth: usize,
    callback_address: u64,
    argument: Value,
    /// From the index of the current iteration to the iteration count.
    indices: Range<u32>,
}

#[derive(Clone, Debug)]
pub(super) struct NumberIterator {
    remaining: Range<i32>,
    /// The address of the current number.
    element: Value,
}

/// Executes `may_goto`. When it starts to jump is unspecified, so only its early executions are defined.
pub(crate) fn execute_may_goto(machine: &mut Machine) -> Result<Flow, StopReason> {
    machine.linux.may_goto_count += 1;
    if machine.linux.may_goto_count < MAX_UNTIMED_MAY_GOTOS {
        Ok(Flow::Next)
    } else {
        Err(UNSPECIFIED)
    }
}

/// Executes `bpf_loop` up to the first call of its callback.
pub(super) fn start_callback_loop(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    let callback_address = get_code_address(machine.read_register(Reg::R2))?;
    let iteration_count = machine.value(Reg::R1) as u32;
    if machine.value(Reg::R4) != 0 {
        return return_status(Err(Errno::EINVAL));
    }
    // An inlined loop compares all 64 bits of the count, and the helper only 32.
    if machine.value(Reg::R1) != u64::from(iteration_count) {
        return Err(UNSPECIFIED);
    }
    match iteration_count {
        0 => return return_scalar(0),
        1..=MAX_ITERATIONS => {}
        _ => return return_status(Err(Errno::E2BIG)),
    }
    let argument = machine.read_register(Reg::R3);
    let depth = machine.depth() + 1;
    machine.linux.loops.push(CallbackLoop {
        depth,
        callback_address,
        argument,
        indices: 0..iteration_count,
    });
    pass_callback_arguments(machine, 0, argument);
    Ok(HelperOutcome::Transfer(Flow::CallAddress(callback_address)))
}

fn pass_callback_arguments(machine: &mut Machine, index: u32, argument: Value) {
    machine.mark_undefined(RegSet::CALLER_SAVED);
    machine.assign(Reg::R1, index.into());
    machine.write_register(Reg::R2, argument);
}

/// Executes `exit`. In a callback, that starts the next iteration or ends the call of `bpf_loop`.
pub(crate) fn exit_function(machine: &mut Machine) -> Result<Flow, StopReason> {
    let depth = machine.depth();
    let Some(mut current) = machine.linux.loops.pop_if(|current| current.depth == depth) else {
        return Ok(Flow::Exit);
    };
    // The verifier checks only the low half of the result.
    if !machine.is_defined(Reg::R0) || machine.value(Reg::R0) > 1 {
        return Err(Undefined::Branch.into());
    }
    current.indices.start += 1;
    if machine.value(Reg::R0) == 1 || current.indices.is_empty() {
        machine.assign(Reg::R0, current.indices.start.into());
        return Ok(Flow::Exit);
    }
    machine.mark_undefined(RegSet::CALLEE_SAVED);
    machine.memory.invalidate_frame(depth);
    pass_callback_arguments(machine, current.indices.start, current.argument);
    let flow = Flow::JumpAddress(current.callback_address);
    machine.linux.loops.push(current);
    Ok(flow)
}

/// Creates the iterator at r1 over r2..r3. An invalid range gives an empty iterator and an `int`
/// error, whose upper 32 bits are unspecified.
pub(super) fn create_iterator(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    let address = machine.read_register(Reg::R1);
    invalidate_buffer(machine, address, ITERATOR_BYTES)?;
    let (start, end) = (machine.value(Reg::R2) as i32, machine.value(Reg::R3) as i32);
    let is_valid = start <= end && end.abs_diff(start) <= MAX_ITERATIONS;
    let element = machine.memory.maps.allocate_value(Region::zeroed(size_of::<i32>()));
    let remaining = if is_valid { start..end } else { 0..0 };
    machine.linux.iterators.insert(address.bits, NumberIterator { remaining, element });
    Ok(HelperOutcome::Return(if is_valid { Value::NULL } else { Value::UNDEFINED }))
}

pub(super) fn advance_iterator(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    let address = machine.value(Reg::R1);
    let iterator = machine.linux.iterators.get_mut(&address).ok_or(Undefined::Argument)?;
    let element = iterator.element;
    let Some(number) = iterator.remaining.next() else {
        invalidate_buffer(machine, element, size_of::<i32>())?;
        return return_scalar(0);
    };
    let is_big_endian = machine.semantics().contains(Semantics::BIG_ENDIAN);
    write_buffer(
        machine,
        element,
        &if is_big_endian { number.to_be_bytes() } else { number.to_le_bytes() },
    )?;
    Ok(HelperOutcome::Return(element))
}
