//! The `lddw` forms that refer to a map, and code addresses.

use crate::{
    address::TEXT_START,
    machine::Machine,
    maps::FIRST_KEY,
    result::{StopReason, Undefined},
    tag::{Tag, Value},
};
use bpfdiff_isa::Object;
use bpfdiff_testcase::{Environment, MapKind};

/// Returns a map handle, or a pointer into the only value of an array, a jump table or an arena.
///
/// The low 32 bits of `imm` are the map index, and the high 32 bits are the offset into the value.
pub(crate) fn load_object(
    machine: &mut Machine,
    object: Object,
    imm: i64,
) -> Result<Value, StopReason> {
    let map_index = imm as u32 as usize;
    let offset = (imm >> 32) as u32;
    let maps = &mut machine.memory.maps;
    let map = maps.definition(map_index).ok_or(Undefined::PlatformObject)?;
    let has_single_value = match map.kind {
        MapKind::Array | MapKind::ReadOnly => map.max_entries == 1,
        kind => kind == MapKind::Jumps,
    };
    match object {
        Object::MapByIndex if offset == 0 => Ok(Value::new(map_index as u64, Tag::HANDLE)),
        Object::ValueByIndex if map.kind == MapKind::Arena => {
            Ok(Value::defined(Environment::ARENA_ADDRESS + u64::from(offset)))
        }
        Object::ValueByIndex if has_single_value => {
            let start = maps.look_up(map_index, &FIRST_KEY).ok_or(Undefined::PlatformObject)?;
            Ok(Value::new(start.bits + u64::from(offset), start.tag))
        }
        _ => Err(Undefined::PlatformObject.into()),
    }
}

/// Returns the address in `value`, which must stem from an `lddw` of code or from a jump table.
pub(crate) fn get_code_address(value: Value) -> Result<u64, Undefined> {
    let is_code = value.tag == Tag::HANDLE && value.bits >= TEXT_START;
    if is_code { Ok(value.bits) } else { Err(Undefined::Branch) }
}
