//! Builds and relocates instructions in the kernel's native layout.

use aya_obj::generated::{
    BPF_PSEUDO_MAP_FD, BPF_PSEUDO_MAP_IDX, BPF_PSEUDO_MAP_IDX_VALUE, BPF_PSEUDO_MAP_VALUE, bpf_insn,
};
use std::os::fd::RawFd;

const OPCODE_LDDW: u8 = 0x18;
const OPCODE_MOV64_IMM: u8 = 0xb7;
const OPCODE_EXIT: u8 = 0x95;

/// Converts little-endian `bytecode` to the guest's byte order and bit field layout.
pub fn decode_program(bytecode: &[u8]) -> Vec<bpf_insn> {
    let (slots, _) = bytecode.as_chunks();
    slots.iter().map(decode_slot).collect()
}

/// Returns a program that only returns `result`.
pub fn build_constant_program(result: i32) -> [bpf_insn; 2] {
    let create_insn =
        |code, imm| bpf_insn { code, _bitfield_1: bpf_insn::new_bitfield_1(0, 0), off: 0, imm };
    [create_insn(OPCODE_MOV64_IMM, result), create_insn(OPCODE_EXIT, 0)]
}

/// Replaces each map index in `code` for which `find_descriptor` has a result with that descriptor.
/// Kernels before 5.14 have no indices.
pub fn relocate_maps(code: &mut [bpf_insn], find_descriptor: impl Fn(usize) -> Option<RawFd>) {
    for insn in code.iter_mut().filter(|insn| insn.code == OPCODE_LDDW) {
        let source = match u32::from(insn.src_reg()) {
            BPF_PSEUDO_MAP_IDX => BPF_PSEUDO_MAP_FD,
            BPF_PSEUDO_MAP_IDX_VALUE => BPF_PSEUDO_MAP_VALUE,
            _ => continue,
        };
        if let Some(descriptor) = find_descriptor(insn.imm as usize) {
            insn.set_src_reg(source as u8);
            insn.imm = descriptor;
        }
    }
}

fn decode_slot(slot: &[u8; 8]) -> bpf_insn {
    let [code, registers, offset_low, offset_high, imm @ ..] = *slot;
    bpf_insn {
        code,
        _bitfield_1: bpf_insn::new_bitfield_1(registers & 0xf, registers >> 4),
        off: i16::from_le_bytes([offset_low, offset_high]),
        imm: i32::from_le_bytes(imm),
    }
}
