"""A small interpreter of RFC 9669, without atomics, calls, signed division and sign-extending moves."""

import operator
import struct
from collections.abc import Callable

MEMORY_START = 1 << 32
STACK_START = 2 << 32
STACK_BYTES = 512
ACCESS_SIZES = (4, 2, 1, 8)

ALU_OPERATIONS: dict[int, Callable[[int, int, int], int]] = {
    0x0: lambda dst, src, bits: dst + src,
    0x1: lambda dst, src, bits: dst - src,
    0x2: lambda dst, src, bits: dst * src,
    0x3: lambda dst, src, bits: dst // src if src else 0,
    0x4: lambda dst, src, bits: dst | src,
    0x5: lambda dst, src, bits: dst & src,
    0x6: lambda dst, src, bits: dst << src % bits,
    0x7: lambda dst, src, bits: dst >> src % bits,
    0x8: lambda dst, src, bits: -dst,
    0x9: lambda dst, src, bits: dst % src if src else dst,
    0xA: lambda dst, src, bits: dst ^ src,
    0xB: lambda dst, src, bits: src,
    0xC: lambda dst, src, bits: extend_sign(dst, bits) >> src % bits,
}
CONDITIONS: dict[int, Callable[[int, int], object]] = {
    0x1: operator.eq,
    0x2: operator.gt,
    0x3: operator.ge,
    0x4: operator.and_,
    0x5: operator.ne,
    0x6: operator.gt,
    0x7: operator.ge,
    0xA: operator.lt,
    0xB: operator.le,
    0xC: operator.lt,
    0xD: operator.le,
}
SIGNED_CONDITIONS = {0x6, 0x7, 0xC, 0xD}


class ProgramError(Exception):
    """The program has an instruction or an access that the interpreter does not support."""


def extend_sign(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)


def run_program(code: bytes, memory: bytearray) -> int:
    """Runs `code` on `memory`, and returns r0."""
    slots = list(struct.iter_unpack("<BBhi", code))
    regions = {MEMORY_START: memoryview(memory), STACK_START: memoryview(bytearray(STACK_BYTES))}
    registers = [0, MEMORY_START, len(memory), *[0] * 7, STACK_START + STACK_BYTES]

    def get_bytes(address: int, size: int) -> memoryview:
        address %= 1 << 64
        offset = address % (1 << 32)
        view = regions.get(address - offset, memoryview(b""))[offset : offset + size]
        if len(view) != size:
            raise ProgramError(f"address {address:#x} is out of bounds")
        return view

    pc = 0
    while True:
        opcode, fields, offset, imm = slots[pc]
        pc += 1
        dst, src, kind, operation = fields & 15, fields >> 4, opcode & 7, opcode >> 4
        bits = 32 if kind in (4, 6) else 64
        size = ACCESS_SIZES[opcode >> 3 & 3]
        left = registers[dst] % (1 << bits)
        right = (registers[src] if opcode & 8 else imm) % (1 << bits)
        if opcode == 0x95:
            return registers[0]
        if opcode == 0x18:
            registers[dst] = (imm % (1 << 32) | slots[pc][3] << 32) % (1 << 64)
            pc += 1
        elif opcode in (0x05, 0x06):
            pc += offset if opcode == 0x05 else imm
        elif opcode in (0xD4, 0xDC, 0xD7):
            low_bytes = registers[dst].to_bytes(8, "little")[: imm // 8]
            registers[dst] = int.from_bytes(low_bytes, "little" if opcode == 0xD4 else "big")
        elif kind == 1:
            value = int.from_bytes(get_bytes(registers[src] + offset, size), "little", signed=opcode >= 0x80)
            registers[dst] = value % (1 << 64)
        elif kind in (2, 3) and opcode >> 5 == 3:
            value = (registers[src] if kind == 3 else imm) % (1 << 8 * size)
            get_bytes(left + offset, size)[:] = value.to_bytes(size, "little")
        elif kind in (4, 7) and operation in ALU_OPERATIONS and offset == 0:
            registers[dst] = ALU_OPERATIONS[operation](left, right, bits) % (1 << bits)
        elif kind in (5, 6) and operation in CONDITIONS:
            if operation in SIGNED_CONDITIONS:
                left, right = extend_sign(left, bits), extend_sign(right, bits)
            pc += offset if CONDITIONS[operation](left, right) else 0
        else:
            raise ProgramError(f"opcode {opcode:#04x} with offset {offset} is not supported")
