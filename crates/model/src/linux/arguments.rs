//! Type-checks and decodes the arguments of a Linux helper.

use crate::{
    address::CONTEXT_START,
    machine::Machine,
    result::{StopReason, Undefined},
    tag::{Tag, Value},
};
use bpfdiff_isa::RegSet;
use bpfdiff_testcase::{Map, MapStorage};

/// The type of a helper's argument, similar to the kernel's `enum bpf_arg_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ArgumentKind {
    /// A defined scalar.
    Scalar,
    /// The context pointer, with offset 0.
    Context,
    /// A map handle.
    Map,
    /// A pointer to a key of the preceding `Map` argument. All bytes must be defined.
    MapKey,
    /// A pointer to a value of the preceding `Map` argument. All bytes must be defined.
    MapValue,
    /// A pointer to memory or to code, which the helper checks itself.
    Buffer,
}

/// The decoded map arguments of a call. A field is zero or empty if the helper has no such
/// argument. Helpers read scalars and buffers directly from the registers.
#[derive(Default)]
pub(super) struct MapArguments {
    /// The index of the map.
    pub(super) index: usize,
    pub(super) key: Vec<u8>,
    pub(super) value: Vec<u8>,
}

impl MapArguments {
    pub(super) fn get_definition(&self, machine: &Machine) -> Result<Map, Undefined> {
        machine.memory.maps.definition(self.index).ok_or(Undefined::Argument)
    }
}

/// Checks r1 and the following registers against `kinds`, in order, and decodes the map arguments.
pub(super) fn decode_arguments(
    machine: &mut Machine,
    kinds: &[ArgumentKind],
) -> Result<MapArguments, StopReason> {
    let mut map = MapArguments::default();
    for (reg, kind) in RegSet::ARGUMENTS.zip(kinds) {
        let argument = machine.read_register(reg);
        match kind {
            ArgumentKind::Scalar => check_argument(argument.tag == Tag::DEFINED)?,
            ArgumentKind::Context => {
                check_argument(argument == Value::new(CONTEXT_START, Tag::CONTEXT))?;
            }
            ArgumentKind::Map => {
                check_argument(argument.tag == Tag::HANDLE)?;
                map.index = argument.bits as usize;
                // Pointer arithmetic on the handle can leave the range of map indices.
                map.get_definition(machine)?;
            }
            ArgumentKind::MapKey => {
                let definition = map.get_definition(machine)?;
                check_argument(matches!(
                    definition.kind.storage(),
                    MapStorage::Indexed | MapStorage::Keyed
                ))?;
                map.key = read_buffer(machine, argument, definition.key_size as usize)?;
            }
            ArgumentKind::MapValue => {
                let definition = map.get_definition(machine)?;
                map.value = read_buffer(machine, argument, definition.value_size as usize)?;
            }
            ArgumentKind::Buffer => {}
        }
    }
    Ok(map)
}

fn check_argument(is_valid: bool) -> Result<(), Undefined> {
    is_valid.ok_or(Undefined::Argument)
}

/// Returns the `len` bytes at `address`. Fails if any of them is out of bounds or undefined.
pub(super) fn read_buffer(
    machine: &mut Machine,
    address: Value,
    len: usize,
) -> Result<Vec<u8>, StopReason> {
    let depth = machine.depth();
    let (region, offset) = machine.memory.translate_host_address(address, len, false, depth)?;
    let bytes = region.get_defined_bytes(offset..offset + len).ok_or(Undefined::Argument)?;
    Ok(bytes.to_vec())
}

/// Copies `bytes` to `address`. Fails if the destination is out of bounds.
pub(super) fn write_buffer(
    machine: &mut Machine,
    address: Value,
    bytes: &[u8],
) -> Result<(), StopReason> {
    let depth = machine.depth();
    let (region, offset) =
        machine.memory.translate_host_address(address, bytes.len(), true, depth)?;
    region.write_bytes(offset, bytes);
    Ok(())
}

/// Marks the `len` bytes at `address` as undefined. Fails if they are out of bounds.
pub(super) fn invalidate_buffer(
    machine: &mut Machine,
    address: Value,
    len: usize,
) -> Result<(), StopReason> {
    let depth = machine.depth();
    let (region, offset) = machine.memory.translate_host_address(address, len, true, depth)?;
    region.mark_uninitialized(offset..offset + len);
    Ok(())
}

/// Copies `len` bytes from `source` to `destination`, which may overlap. Undefined bytes stay undefined.
pub(super) fn copy_buffer(
    machine: &mut Machine,
    destination: Value,
    source: Value,
    len: usize,
) -> Result<(), StopReason> {
    match read_buffer(machine, source, len) {
        Ok(bytes) => write_buffer(machine, destination, &bytes),
        Err(StopReason::Undefined(Undefined::Argument)) => {
            invalidate_buffer(machine, destination, len)
        }
        Err(reason) => Err(reason),
    }
}
