//! The model's address space. Each region starts at a multiple of 4 GiB.
//!
//! The public addresses are those of SBPF. Dialects without fixed addresses use the same layout
//! internally, and any result that depends on it is undefined.

/// The address of slot 0 of the program.
pub const TEXT_START: u64 = 1 << 32;
/// The lowest address of the stack.
pub const STACK_START: u64 = 2 << 32;
/// The address of a read-only copy of the initial input memory. It is mapped only in dialects with
/// fixed addresses.
pub const READ_ONLY_START: u64 = 3 << 32;
/// The address of the input memory.
pub const INPUT_START: u64 = 4 << 32;
pub(crate) const CONTEXT_START: u64 = 5 << 32;
pub(crate) const PACKET_START: u64 = 6 << 32;

/// The index of the map value that is the arena.
pub(crate) const ARENA_VALUE_INDEX: usize = 0;
/// The upper 32 bits of the address of the map value with index 0.
const FIRST_MAP_VALUE: u64 = 16;

/// Returns the address of the map value with index `value_index`.
pub(crate) fn get_map_value_address(value_index: usize) -> u64 {
    (FIRST_MAP_VALUE + value_index as u64) << 32
}

/// Returns the index of the map value nearest to `address`, and the wrapping offset of `address`
/// from its start. Each value owns the 2 GiB on either side of its start.
pub(crate) fn split_map_value_address(address: u64) -> (usize, u64) {
    let upper_bits = address.wrapping_add(1 << 31) >> 32;
    let value_index = upper_bits.wrapping_sub(FIRST_MAP_VALUE) as usize;
    (value_index, address.wrapping_sub(upper_bits << 32))
}
