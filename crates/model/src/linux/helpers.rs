//! The table of Linux's helpers and kfuncs.

use super::{
    arguments::{
        ArgumentKind::{self, Buffer, Context, Map, MapKey, MapValue, Scalar},
        MapArguments, decode_arguments,
    },
    dynptrs, loops, map_helpers, packets,
};
use crate::{
    machine::{Flow, Machine},
    maps::Errno,
    result::{StopReason, Undefined},
    tag::Value,
};
use bpfdiff_isa::{Features, Insn, InsnKind, Reg, RegSet};

/// The stop reason for a call whose behaviour is not documented or not modelled.
pub(super) const UNSPECIFIED: StopReason = StopReason::Undefined(Undefined::PlatformObject);

/// The type of a helper's return value, similar to the kernel's `enum bpf_return_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReturnKind {
    /// A 64-bit scalar.
    Scalar,
    /// A pointer to memory, or null.
    PointerOrNull,
    /// A scalar that differs between runs.
    Variable,
    /// No value, or one that is not defined in all cases.
    Void,
}

/// The effect of a helper on its caller.
pub(super) enum HelperOutcome {
    /// The helper returns this value in r0.
    Return(Value),
    /// The helper does not return, and transfers control instead.
    Transfer(Flow),
}

pub(super) type HelperResult = Result<HelperOutcome, StopReason>;

/// A row of the table of Linux's helpers and kfuncs.
#[derive(Clone, Copy, Debug)]
pub struct LinuxHelper {
    /// The immediate of the call. For a kfunc it is that of [`bpfdiff_testcase::find_kfunc_number`].
    pub number: u32,
    /// Whether the call is `call runtime`.
    pub is_kfunc: bool,
    /// The name in the kernel.
    pub name: &'static str,
    /// The feature that a runtime needs to call the helper.
    pub feature: Features,
    /// The types of the arguments, starting with r1.
    arguments: &'static [ArgumentKind],
    /// The type of the return value.
    pub return_kind: ReturnKind,
    /// Executes the helper after the registers have been checked against `arguments`.
    implementation: fn(&mut Machine, &MapArguments) -> HelperResult,
}

impl LinuxHelper {
    /// Returns a pointer to the value for a key, or null.
    pub const MAP_LOOKUP_ELEM: Self = Self {
        number: 1,
        is_kfunc: false,
        name: "bpf_map_lookup_elem",
        feature: Features::MAPS,
        arguments: &[Map, MapKey],
        return_kind: ReturnKind::PointerOrNull,
        implementation: map_helpers::look_up_element,
    };
    /// Creates or replaces the entry for a key.
    pub const MAP_UPDATE_ELEM: Self = Self {
        number: 2,
        is_kfunc: false,
        name: "bpf_map_update_elem",
        feature: Features::MAPS,
        arguments: &[Map, MapKey, MapValue, Scalar],
        return_kind: ReturnKind::Scalar,
        implementation: map_helpers::update_element,
    };
    /// Deletes the entry for a key.
    pub const MAP_DELETE_ELEM: Self = Self {
        number: 3,
        is_kfunc: false,
        name: "bpf_map_delete_elem",
        feature: Features::MAPS,
        arguments: &[Map, MapKey],
        return_kind: ReturnKind::Scalar,
        implementation: map_helpers::delete_element,
    };
    /// Returns 0, because a guest has one processor.
    pub const GET_SMP_PROCESSOR_ID: Self = Self {
        number: 8,
        is_kfunc: false,
        name: "bpf_get_smp_processor_id",
        feature: Features::PROCESSOR_ID,
        arguments: &[],
        return_kind: ReturnKind::Scalar,
        implementation: |_, _| return_scalar(0),
    };
    /// Copies bytes from a buffer to the packet of a tc program.
    pub const SKB_STORE_BYTES: Self = Self {
        number: 9,
        is_kfunc: false,
        name: "bpf_skb_store_bytes",
        feature: Features::TC_PROGRAMS,
        arguments: &[Context, Scalar, Buffer, Scalar, Scalar],
        return_kind: ReturnKind::Scalar,
        implementation: packets::store_bytes,
    };
    /// Jumps to an entry of a program array, or returns if that fails.
    pub const TAIL_CALL: Self = Self {
        number: 12,
        is_kfunc: false,
        name: "bpf_tail_call",
        feature: Features::TAIL_CALLS,
        arguments: &[Context, Map, Scalar],
        return_kind: ReturnKind::Void,
        implementation: map_helpers::call_program,
    };
    /// Copies bytes from the packet of a tc or socket program to a buffer.
    pub const SKB_LOAD_BYTES: Self = Self {
        number: 26,
        is_kfunc: false,
        name: "bpf_skb_load_bytes",
        feature: Features::MAPS,
        arguments: &[Context, Scalar, Buffer, Scalar],
        return_kind: ReturnKind::Scalar,
        implementation: packets::load_bytes,
    };
    /// Makes packet bytes directly accessible, which all are in a test run.
    pub const SKB_PULL_DATA: Self = Self {
        number: 39,
        is_kfunc: false,
        name: "bpf_skb_pull_data",
        feature: Features::TC_PROGRAMS,
        arguments: &[Context, Scalar],
        return_kind: ReturnKind::Scalar,
        implementation: packets::pull_data,
    };
    /// Calls a function repeatedly, until it returns 1.
    pub const LOOP: Self = Self {
        number: 181,
        is_kfunc: false,
        name: "bpf_loop",
        feature: Features::CALLBACKS,
        arguments: &[Scalar, Buffer, Buffer, Scalar],
        return_kind: ReturnKind::Scalar,
        implementation: loops::start_callback_loop,
    };
    /// Returns the length of the packet.
    pub const XDP_GET_BUFF_LEN: Self = Self {
        number: 188,
        is_kfunc: false,
        name: "bpf_xdp_get_buff_len",
        feature: Features::PACKET_HELPERS,
        arguments: &[Context],
        return_kind: ReturnKind::Scalar,
        implementation: |machine, _| return_scalar(machine.memory.packet.len() as u64),
    };
    /// Copies bytes from the packet to a buffer.
    pub const XDP_LOAD_BYTES: Self = Self {
        number: 189,
        is_kfunc: false,
        name: "bpf_xdp_load_bytes",
        feature: Features::PACKET_HELPERS,
        arguments: &[Context, Scalar, Buffer, Scalar],
        return_kind: ReturnKind::Scalar,
        implementation: packets::load_bytes,
    };
    /// Copies bytes from a buffer to the packet.
    pub const XDP_STORE_BYTES: Self = Self {
        number: 190,
        is_kfunc: false,
        name: "bpf_xdp_store_bytes",
        feature: Features::PACKET_HELPERS,
        arguments: &[Context, Scalar, Buffer, Scalar],
        return_kind: ReturnKind::Scalar,
        implementation: packets::store_bytes,
    };
    /// Creates a dynptr over a map value.
    pub const DYNPTR_FROM_MEM: Self = Self {
        number: 197,
        is_kfunc: false,
        name: "bpf_dynptr_from_mem",
        feature: Features::DYNPTRS,
        arguments: &[Buffer, Scalar, Scalar, Buffer],
        return_kind: ReturnKind::Scalar,
        implementation: dynptrs::create_from_memory,
    };
    /// Copies bytes from a dynptr to a buffer.
    pub const DYNPTR_READ: Self = Self {
        number: 201,
        is_kfunc: false,
        name: "bpf_dynptr_read",
        feature: Features::DYNPTRS,
        arguments: &[Buffer, Scalar, Buffer, Scalar, Scalar],
        return_kind: ReturnKind::Scalar,
        implementation: dynptrs::read_bytes,
    };
    /// Copies bytes from a buffer to a dynptr.
    pub const DYNPTR_WRITE: Self = Self {
        number: 202,
        is_kfunc: false,
        name: "bpf_dynptr_write",
        feature: Features::DYNPTRS,
        arguments: &[Buffer, Scalar, Buffer, Scalar, Scalar],
        return_kind: ReturnKind::Scalar,
        implementation: dynptrs::write_bytes,
    };
    /// Returns a pointer into a dynptr over a map value, or null.
    pub const DYNPTR_DATA: Self = Self {
        number: 203,
        is_kfunc: false,
        name: "bpf_dynptr_data",
        feature: Features::DYNPTRS,
        arguments: &[Buffer, Scalar, Scalar],
        return_kind: ReturnKind::PointerOrNull,
        implementation: dynptrs::get_data,
    };
    /// Creates an iterator over a range of 32-bit integers.
    pub const ITER_NUM_NEW: Self = Self {
        number: 1,
        is_kfunc: true,
        name: "bpf_iter_num_new",
        feature: Features::ITERATORS,
        arguments: &[Buffer, Scalar, Scalar],
        return_kind: ReturnKind::Void,
        implementation: loops::create_iterator,
    };
    /// Returns a pointer to the next integer, or null.
    pub const ITER_NUM_NEXT: Self = Self {
        number: 2,
        is_kfunc: true,
        name: "bpf_iter_num_next",
        feature: Features::ITERATORS,
        arguments: &[Buffer],
        return_kind: ReturnKind::PointerOrNull,
        implementation: loops::advance_iterator,
    };
    /// Destroys an iterator.
    pub const ITER_NUM_DESTROY: Self = Self {
        number: 3,
        is_kfunc: true,
        name: "bpf_iter_num_destroy",
        feature: Features::ITERATORS,
        arguments: &[Buffer],
        return_kind: ReturnKind::Void,
        implementation: |_, _| Ok(HelperOutcome::Return(Value::UNDEFINED)),
    };
    /// Creates a dynptr over the packet of an XDP program.
    pub const DYNPTR_FROM_XDP: Self = Self {
        number: 4,
        is_kfunc: true,
        name: "bpf_dynptr_from_xdp",
        feature: Features::PACKET_DYNPTRS,
        arguments: &[Context, Scalar, Buffer],
        return_kind: ReturnKind::Void,
        implementation: dynptrs::create_from_packet,
    };
    /// Creates a dynptr over the packet of a tc or socket program.
    pub const DYNPTR_FROM_SKB: Self = Self {
        number: 5,
        is_kfunc: true,
        name: "bpf_dynptr_from_skb",
        feature: Features::PACKET_DYNPTRS,
        arguments: &[Context, Scalar, Buffer],
        return_kind: ReturnKind::Void,
        implementation: dynptrs::create_from_packet,
    };
    /// Returns the number of bytes in a dynptr.
    pub const DYNPTR_SIZE: Self = Self {
        number: 6,
        is_kfunc: true,
        name: "bpf_dynptr_size",
        feature: Features::PACKET_DYNPTRS,
        arguments: &[Buffer],
        return_kind: ReturnKind::Void,
        implementation: dynptrs::get_size,
    };
    /// Returns a read-only pointer into a dynptr, or null.
    pub const DYNPTR_SLICE: Self = Self {
        number: 7,
        is_kfunc: true,
        name: "bpf_dynptr_slice",
        feature: Features::PACKET_DYNPTRS,
        arguments: &[Buffer, Scalar, Buffer, Scalar],
        return_kind: ReturnKind::PointerOrNull,
        implementation: dynptrs::get_slice,
    };
    /// Returns a writable pointer into a dynptr, or null.
    pub const DYNPTR_SLICE_RDWR: Self = Self {
        number: 8,
        is_kfunc: true,
        name: "bpf_dynptr_slice_rdwr",
        feature: Features::PACKET_DYNPTRS,
        arguments: &[Buffer, Scalar, Buffer, Scalar],
        return_kind: ReturnKind::PointerOrNull,
        implementation: dynptrs::get_slice,
    };

    /// All helpers and kfuncs that the model implements.
    pub const ALL: &[Self] = &[
        Self::MAP_LOOKUP_ELEM,
        Self::MAP_UPDATE_ELEM,
        Self::MAP_DELETE_ELEM,
        Self::GET_SMP_PROCESSOR_ID,
        Self::SKB_STORE_BYTES,
        Self::TAIL_CALL,
        Self::SKB_LOAD_BYTES,
        Self::SKB_PULL_DATA,
        Self::LOOP,
        Self::XDP_GET_BUFF_LEN,
        Self::XDP_LOAD_BYTES,
        Self::XDP_STORE_BYTES,
        Self::DYNPTR_FROM_MEM,
        Self::DYNPTR_READ,
        Self::DYNPTR_WRITE,
        Self::DYNPTR_DATA,
        Self::ITER_NUM_NEW,
        Self::ITER_NUM_NEXT,
        Self::ITER_NUM_DESTROY,
        Self::DYNPTR_FROM_XDP,
        Self::DYNPTR_FROM_SKB,
        Self::DYNPTR_SIZE,
        Self::DYNPTR_SLICE,
        Self::DYNPTR_SLICE_RDWR,
        Self::create_opaque(6, "bpf_trace_printk", ReturnKind::Void),
        Self::create_opaque(177, "bpf_trace_vprintk", ReturnKind::Void),
        Self::create_opaque(5, "bpf_ktime_get_ns", ReturnKind::Variable),
        Self::create_opaque(7, "bpf_get_prandom_u32", ReturnKind::Variable),
        Self::create_opaque(14, "bpf_get_current_pid_tgid", ReturnKind::Variable),
        Self::create_opaque(15, "bpf_get_current_uid_gid", ReturnKind::Variable),
        Self::create_opaque(118, "bpf_jiffies64", ReturnKind::Variable),
        Self::create_opaque(125, "bpf_ktime_get_boot_ns", ReturnKind::Variable),
        Self::create_opaque(160, "bpf_ktime_get_coarse_ns", ReturnKind::Variable),
        Self::create_opaque(208, "bpf_ktime_get_tai_ns", ReturnKind::Variable),
    ];

    /// Returns the row of a helper that has no visible effect, and whose result is undefined.
    const fn create_opaque(number: u32, name: &'static str, return_kind: ReturnKind) -> Self {
        Self {
            number,
            is_kfunc: false,
            name,
            feature: Features::MAPS,
            arguments: &[],
            return_kind,
            implementation: |_, _| Ok(HelperOutcome::Return(Value::UNDEFINED)),
        }
    }

    /// Returns the helper with the given `number`, if the model implements it.
    pub fn from_number(number: u64) -> Option<&'static Self> {
        Self::find(number, false)
    }

    /// Returns the helper or the kfunc that `insn` calls, if the model implements it.
    pub fn from_insn(insn: &Insn) -> Option<&'static Self> {
        match insn.kind() {
            InsnKind::CallHelper => Self::find(insn.imm as u64, false),
            InsnKind::CallBtf => Self::find(insn.imm as u64, true),
            _ => None,
        }
    }

    fn find(number: u64, is_kfunc: bool) -> Option<&'static Self> {
        Self::ALL.iter().find(|row| u64::from(row.number) == number && row.is_kfunc == is_kfunc)
    }

    /// Returns the instruction that calls the helper.
    pub const fn to_call_insn(&self) -> Insn {
        let kind = if self.is_kfunc { InsnKind::CallBtf } else { InsnKind::CallHelper };
        Insn { imm: self.number as i64, ..Insn::from_kind(kind) }
    }

    fn execute(&self, machine: &mut Machine) -> Result<Flow, StopReason> {
        let map_arguments = decode_arguments(machine, self.arguments)?;
        if self.return_kind == ReturnKind::Variable {
            machine.linux.variable_helper = Some(self.number as u16);
        }
        match (self.implementation)(machine, &map_arguments)? {
            HelperOutcome::Return(result) => {
                machine.clobber_registers(RegSet::ARGUMENTS);
                machine.write_register(Reg::R0, result);
                Ok(Flow::Next)
            }
            HelperOutcome::Transfer(flow) => Ok(flow),
        }
    }
}

impl PartialEq for LinuxHelper {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for LinuxHelper {}

/// Executes a call of the helper with the given `number`.
#[inline(never)]
pub(crate) fn call_helper(machine: &mut Machine, number: u64) -> Result<Flow, StopReason> {
    let unknown = u16::try_from(number).map_or(Undefined::PlatformObject, Undefined::UnknownHelper);
    LinuxHelper::from_number(number).ok_or(unknown)?.execute(machine)
}

/// Executes a call of the kfunc with the given `number`.
#[inline(never)]
pub(crate) fn call_kfunc(machine: &mut Machine, number: i64) -> Result<Flow, StopReason> {
    LinuxHelper::find(number as u64, true).ok_or(UNSPECIFIED)?.execute(machine)
}

pub(super) fn return_scalar(value: u64) -> HelperResult {
    Ok(HelperOutcome::Return(Value::defined(value)))
}

/// Converts `status` to a helper's return value: 0 or a negative error number.
pub(super) fn return_status(status: Result<(), Errno>) -> HelperResult {
    return_scalar(status.map_or_else(|Errno(number)| -number as u64, |()| 0))
}

#[cfg(test)]
mod tests {
    use super::LinuxHelper;
    use bpfdiff_testcase::find_kfunc_name;

    #[test]
    fn each_row_is_found_by_its_call_and_each_kfunc_has_its_stored_number() {
        for helper in LinuxHelper::ALL {
            assert_eq!(LinuxHelper::from_insn(&helper.to_call_insn()), Some(helper));
            if helper.is_kfunc {
                assert_eq!(find_kfunc_name(helper.number.into()), Some(helper.name));
            }
        }
    }
}
