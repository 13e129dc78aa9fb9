//! The context structure of each program type.

use crate::{
    address::{CONTEXT_START, PACKET_START},
    machine::Machine,
    region::Region,
    result::{StopReason, Undefined},
    tag::{Tag, Value},
};
use bpfdiff_isa::Size;
use bpfdiff_testcase::{Environment, ProgramType};
use std::ops::Range;

/// The byte ranges of `struct __sk_buff` that have defined values, and the program types that can
/// write each: `len`; `mark`; `priority`; `ingress_ifindex` and `ifindex`; `cb`.
pub const SCALAR_FIELDS: [(Range<usize>, &[ProgramType]); 5] = [
    (0..4, &[]),
    (8..12, &[ProgramType::Tc]),
    (32..36, &[ProgramType::Tc]),
    (36..44, &[]),
    (48..68, &[ProgramType::Tc, ProgramType::Socket]),
];
/// The offsets in `struct __sk_buff` of `protocol` and `ifindex`.
const PROTOCOL_OFFSET: usize = 16;
const INTERFACE_OFFSET: usize = 40;
/// The other fields of `struct __sk_buff` that are zero in a test run: `queue_mapping`, the three
/// VLAN fields, and `tc_index`.
const ZERO_FIELDS: [Range<usize>; 3] = [12..16, 20..32, 44..48];
/// The offset of `ingress_ifindex` in `struct xdp_md`.
const XDP_INTERFACE_OFFSET: usize = 12;
/// A test run uses the loopback device.
const LOOPBACK_INDEX: u32 = 1;
/// A lower value in an Ethernet header is a length.
const MIN_ETHERTYPE: u16 = 0x600;

/// The size of a context structure, and the byte offsets of its 32-bit packet pointer fields.
#[derive(Clone, Copy, Debug)]
pub struct ContextLayout {
    /// Size of the structure in bytes.
    pub size: u64,
    /// Offset of `data`, which points to the first byte of the packet.
    pub data_offset: i32,
    /// Offset of `data_end`, which points one past the last byte of the packet.
    pub data_end_offset: i32,
    /// Offset of `data_meta`. A test run has no metadata, so the field equals `data`.
    pub data_meta_offset: i32,
}

impl ContextLayout {
    /// Returns the layout of the context of `program_type`.
    pub const fn for_program_type(program_type: ProgramType) -> Self {
        if program_type.has_socket_buffer() {
            Self { size: 192, data_offset: 76, data_end_offset: 80, data_meta_offset: 140 }
        } else {
            Self { size: 24, data_offset: 0, data_end_offset: 4, data_meta_offset: 8 }
        }
    }
}

/// Sets `context` to the scalar fields of a test run in `environment`. All other bytes are undefined.
pub(crate) fn initialize_context(
    context: &mut Region,
    environment: &Environment,
    is_big_endian: bool,
) {
    let program_type = environment.program_type;
    let size = ContextLayout::for_program_type(program_type).size as usize;
    context.reset(&[], size, Some(Tag::UNINITIALIZED_BYTE));
    let mut set_field = |offset: usize, value: u32| {
        context.write_bytes(
            offset,
            &if is_big_endian { value.to_be_bytes() } else { value.to_le_bytes() },
        );
    };
    if !program_type.has_socket_buffer() {
        return set_field(XDP_INTERFACE_OFFSET, LOOPBACK_INDEX);
    }
    for range in SCALAR_FIELDS.map(|(range, _)| range).into_iter().chain(ZERO_FIELDS) {
        range.step_by(4).for_each(|offset| set_field(offset, 0));
    }
    let packet = &environment.packet;
    set_field(0, packet.len().saturating_sub(program_type.hidden_packet_bytes()) as u32);
    set_field(INTERFACE_OFFSET, LOOPBACK_INDEX);
    if let Some(&[high, low]) = packet.get(12..14)
        && let ethertype @ MIN_ETHERTYPE.. = u16::from_be_bytes([high, low])
    {
        // The field is in network byte order.
        set_field(
            PROTOCOL_OFFSET,
            if is_big_endian { ethertype } else { ethertype.swap_bytes() }.into(),
        );
    }
}

/// Returns the offset of an access of `size` at `address`, if it is inside the context.
fn get_context_offset(machine: &Machine, address: u64, size: Size) -> Result<usize, Undefined> {
    let offset = address.wrapping_sub(CONTEXT_START);
    let max_offset = (machine.memory.context.len() - size.bytes()) as u64;
    if offset <= max_offset { Ok(offset as usize) } else { Err(Undefined::OutOfBounds) }
}

/// Loads `size` bytes at `address` in the context.
pub(crate) fn load_context_field(
    machine: &Machine,
    address: u64,
    size: Size,
) -> Result<Value, StopReason> {
    let layout = ContextLayout::for_program_type(machine.program_type);
    let offset = get_context_offset(machine, address, size)?;
    if size == Size::W && [layout.data_offset, layout.data_meta_offset].contains(&(offset as i32)) {
        return Ok(Value::new(PACKET_START, Tag::PACKET));
    }
    if size == Size::W && offset as i32 == layout.data_end_offset {
        return Ok(Value::new(PACKET_START + machine.memory.packet.len() as u64, Tag::PACKET));
    }
    let loaded = machine.memory.context.read(offset, size);
    Ok(Value::new(machine.convert_little_endian(size, loaded.bits), loaded.tag))
}

/// Stores the low `size` bytes of `value` at `address` in the context. A field outside
/// [`SCALAR_FIELDS`] may be narrower in the kernel, and becomes undefined.
pub(crate) fn store_context_field(
    machine: &mut Machine,
    address: u64,
    size: Size,
    value: Value,
) -> Result<(), StopReason> {
    let offset = get_context_offset(machine, address, size)?;
    let is_modelled = SCALAR_FIELDS.iter().any(|(range, _)| range.contains(&offset));
    let tag = if is_modelled { value.tag.to_scalar() } else { Tag::UNDEFINED };
    let bits = machine.convert_little_endian(size, value.bits);
    machine.memory.context.write(offset, size, Value::new(bits, tag));
    Ok(())
}
