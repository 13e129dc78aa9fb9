//! The helpers that copy packet bytes, and the legacy packet loads.

use super::{
    arguments::{MapArguments, copy_buffer, invalidate_buffer, read_buffer},
    helpers::{HelperResult, UNSPECIFIED, return_status},
};
use crate::{
    address::{CONTEXT_START, PACKET_START},
    machine::{Flow, Machine},
    maps::Errno,
    result::{StopReason, Undefined},
    tag::{Tag, Value},
};
use bpfdiff_isa::{Insn, Reg, RegSet, Size};

/// The largest offset and length that the XDP helpers accept.
const MAX_XDP_COPY_BYTES: u64 = 0xffff;

/// Returns the address and the length of the packet bytes that the program sees.
pub(super) fn get_visible_packet(machine: &Machine) -> (Value, u64) {
    let start = machine.program_type.hidden_packet_bytes();
    let len = machine.memory.packet.len().saturating_sub(start);
    (Value::new(PACKET_START + start as u64, Tag::PACKET), len as u64)
}

/// Returns the address of the `len` packet bytes at `offset`, or the error of the copy helpers.
fn locate_bytes(machine: &Machine, offset: u32, len: u32) -> Result<Value, Errno> {
    let (start, packet_len) = get_visible_packet(machine);
    let (offset, len) = (u64::from(offset), u64::from(len));
    if offset + len <= packet_len {
        return Ok(Value::new(start.bits + offset, start.tag));
    }
    let is_fault = machine.program_type.has_socket_buffer() || offset.max(len) > MAX_XDP_COPY_BYTES;
    Err(if is_fault { Errno::EFAULT } else { Errno::EINVAL })
}

/// Copies the r4 bytes at offset r2 of the packet to r3.
pub(super) fn load_bytes(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    let len = machine.value(Reg::R4) as u32;
    let buffer = machine.read_register(Reg::R3);
    let source = locate_bytes(machine, machine.value(Reg::R2) as u32, len);
    match source {
        Ok(source) => copy_buffer(machine, buffer, source, len as usize)?,
        // The contents of the buffer after a failed load are not documented.
        Err(_) => invalidate_buffer(machine, buffer, len as usize)?,
    }
    return_status(source.map(drop))
}

/// Copies the r4 bytes at r3 to offset r2 of the packet.
pub(super) fn store_bytes(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    // The two valid flags of `bpf_skb_store_bytes` affect only the checksum and the hash.
    if machine.program_type.has_socket_buffer() && machine.value(Reg::R5) > 3 {
        return return_status(Err(Errno::EINVAL));
    }
    let len = machine.value(Reg::R4) as u32;
    let destination = locate_bytes(machine, machine.value(Reg::R2) as u32, len);
    if let Ok(destination) = destination {
        copy_buffer(machine, destination, machine.read_register(Reg::R3), len as usize)?;
    }
    return_status(destination.map(drop))
}

/// Executes `bpf_skb_pull_data`, whose error for an excessive length is not documented.
pub(super) fn pull_data(machine: &mut Machine, _: &MapArguments) -> HelperResult {
    locate_bytes(machine, 0, machine.value(Reg::R2) as u32).map_err(|_| UNSPECIFIED)?;
    return_status(Ok(()))
}

/// Executes `ldabs` or `ldind`. It loads a big-endian value from the packet of the context in r6,
/// or returns 0 from the current function if that is out of bounds.
pub(crate) fn execute_packet_load(
    machine: &mut Machine,
    insn: &Insn,
    size: Size,
) -> Result<Flow, StopReason> {
    let has_context = machine.read_register(Reg::R6) == Value::new(CONTEXT_START, Tag::CONTEXT);
    if !machine.program_type.has_socket_buffer() || size == Size::DW || !has_context {
        return Err(UNSPECIFIED);
    }
    let index = if insn.form.has_src() { machine.read_register(insn.src) } else { Value::NULL };
    let offset = index.bits.wrapping_add(insn.imm as u64) as u32;
    // A negative offset selects a header or an ancillary field.
    if index.tag != Tag::DEFINED || offset.cast_signed() < 0 {
        return Err(Undefined::UnprovableAccess.into());
    }
    machine.clobber_registers(RegSet::ARGUMENTS);
    let Ok(address) = locate_bytes(machine, offset, size.bytes() as u32) else {
        machine.assign(Reg::R0, 0);
        return Ok(Flow::Exit);
    };
    let bytes = read_buffer(machine, address, size.bytes())?;
    machine.assign(Reg::R0, bytes.into_iter().fold(0, |value, byte| value << 8 | u64::from(byte)));
    Ok(Flow::Next)
}
