//! Dynptrs over a map value or the packet.

use super::{
    arguments::{MapArguments, copy_buffer, invalidate_buffer},
    helpers::{HelperOutcome, HelperResult, UNSPECIFIED, return_scalar, return_status},
    packets::get_visible_packet,
};
use crate::{
    machine::Machine,
    maps::Errno,
    result::{StopReason, Undefined},
    tag::{Tag, Value},
};
use bpfdiff_isa::Reg;
use bpfdiff_testcase::ProgramType;

const DYNPTR_BYTES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Dynptr {
    start: Value,
    size: u64,
}

impl Dynptr {
    /// Returns the dynptr that `reg` points to.
    fn from_register(machine: &Machine, reg: Reg) -> Result<Self, Undefined> {
        machine.linux.dynptrs.get(&machine.value(reg)).copied().ok_or(Undefined::Argument)
    }

    /// Stores the dynptr at the address in `reg`.
    fn store(self, machine: &mut Machine, reg: Reg) -> HelperResult {
        let address = machine.read_register(reg);
        invalidate_buffer(machine, address, DYNPTR_BYTES)?;
        machine.linux.dynptrs.insert(address.bits, self);
        return_scalar(0)
    }

    /// Returns the address of `len` bytes at `offset`, or `None` if they are out of bounds.
    fn locate_bytes(self, offset: u64, len: u64) -> Option<Value> {
        (offset + len <= self.size).then(|| Value::new(self.start.bits + offset, self.start.tag))
    }
}

/// Returns the offset or the size in `reg`. Older kernels ignore its upper half, which must
/// therefore be zero.
fn get_size_argument(machine: &Machine, reg: Reg) -> Result<u64, StopReason> {
    u32::try_from(machine.value(reg)).map(u64::from).map_err(|_| UNSPECIFIED)
}

/// Fails unless the flags in `reg` are zero.
fn require_no_flags(machine: &Machine, reg: Reg) -> Result<(), StopReason> {
    (machine.value(reg) == 0).ok_or(UNSPECIFIED)
}

pub(super) fn create_from_memory(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    require_no_flags(machine, Reg::R3)?;
    let dynptr = Dynptr {
        start: machine.read_register(Reg::R1),
        size: get_size_argument(machine, Reg::R2)?,
    };
    if dynptr.size > 0 {
        let depth = machine.depth();
        machine.memory.translate_host_address(dynptr.start, dynptr.size as usize, false, depth)?;
    }
    dynptr.store(machine, Reg::R4)
}

pub(super) fn create_from_packet(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    require_no_flags(machine, Reg::R2)?;
    let (start, size) = get_visible_packet(machine);
    Dynptr { start, size }.store(machine, Reg::R3)
}

pub(super) fn get_size(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    return_scalar(Dynptr::from_register(machine, Reg::R1)?.size)
}

pub(super) fn read_bytes(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    require_no_flags(machine, Reg::R5)?;
    let buffer = machine.read_register(Reg::R1);
    let len = get_size_argument(machine, Reg::R2)?;
    let source = Dynptr::from_register(machine, Reg::R3)?
        .locate_bytes(get_size_argument(machine, Reg::R4)?, len);
    match source {
        Some(source) => copy_buffer(machine, buffer, source, len as usize)?,
        None => invalidate_buffer(machine, buffer, len as usize)?,
    }
    return_status(source.map(drop).ok_or(Errno::E2BIG))
}

pub(super) fn write_bytes(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    require_no_flags(machine, Reg::R5)?;
    let dynptr = Dynptr::from_register(machine, Reg::R1)?;
    // A socket filter cannot change its packet.
    if dynptr.start.tag == Tag::PACKET && machine.program_type == ProgramType::Socket {
        return return_status(Err(Errno::EINVAL));
    }
    let len = get_size_argument(machine, Reg::R4)?;
    let destination = dynptr.locate_bytes(get_size_argument(machine, Reg::R2)?, len);
    if let Some(destination) = destination {
        copy_buffer(machine, destination, machine.read_register(Reg::R3), len as usize)?;
    }
    return_status(destination.map(drop).ok_or(Errno::E2BIG))
}

/// Executes `bpf_dynptr_data`, which does not support the packet.
pub(super) fn get_data(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    if Dynptr::from_register(machine, Reg::R1)?.start.tag == Tag::PACKET {
        return return_scalar(0);
    }
    return_pointer(machine, Reg::R3)
}

/// Executes `bpf_dynptr_slice`. The packet of a test run is linear, so the buffer in r3 stays unused.
pub(super) fn get_slice(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    return_pointer(machine, Reg::R4)
}

/// Returns a pointer to offset r2 of the dynptr r1, or null if `len_register` exceeds the rest.
fn return_pointer(machine: &Machine, len_register: Reg) -> HelperResult {
    let offset = get_size_argument(machine, Reg::R2)?;
    let len = get_size_argument(machine, len_register)?;
    let pointer = Dynptr::from_register(machine, Reg::R1)?.locate_bytes(offset, len);
    Ok(HelperOutcome::Return(pointer.unwrap_or(Value::NULL)))
}
