//! Conversions between the two address spaces of an arena.

use crate::{
    address::{ARENA_VALUE_INDEX, get_map_value_address, split_map_value_address},
    tag::{Tag, Value},
};
use bpfdiff_isa::AddressSpace;
use bpfdiff_testcase::Environment;

/// Converts `source` to `space`. Both conversions use only its low 32 bits, which are an offset.
pub(crate) fn cast_address(space: AddressSpace, source: Value) -> Value {
    let offset = match (source.tag, split_map_value_address(source.bits)) {
        (Tag::DEFINED, _) => source.bits as u32,
        (Tag::MAP_VALUE, (ARENA_VALUE_INDEX, offset)) => offset as u32,
        _ => return Value::UNDEFINED,
    };
    match space {
        AddressSpace::User if offset == 0 => Value::NULL,
        AddressSpace::User => Value::defined(Environment::ARENA_ADDRESS | u64::from(offset)),
        AddressSpace::Kernel => {
            let start = get_map_value_address(ARENA_VALUE_INDEX);
            Value::new(start.wrapping_add_signed(offset.cast_signed().into()), Tag::MAP_VALUE)
        }
    }
}
