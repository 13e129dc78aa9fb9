//! A small eBPF interpreter that does not depend on bpfdiff. It supports neither calls nor atomic
//! operations.

/// The virtual address of the input memory.
const MEMORY_START: u64 = 1 << 32;
/// The lowest virtual address of the stack.
const STACK_START: u64 = 2 << 32;
const STACK_SIZE: usize = 512;

// The instruction classes, which are the low three bits of an opcode.
const CLASS_LDX: u8 = 1;
const CLASS_ST: u8 = 2;
const CLASS_STX: u8 = 3;
const CLASS_ALU32: u8 = 4;
const CLASS_JMP: u8 = 5;
const CLASS_JMP32: u8 = 6;
const CLASS_ALU64: u8 = 7;

/// The mode of a regular load or store, in the high three bits of an opcode.
const MODE_MEM: u8 = 3;
/// The opcode bit that selects `src` instead of `imm` as the second operand.
const SOURCE_REGISTER: u8 = 8;

const OPCODE_JA32: u8 = 0x06;
const OPCODE_LDDW: u8 = 0x18;
const OPCODE_EXIT: u8 = 0x95;
const OPCODE_LE: u8 = 0xd4;
const OPCODE_BE: u8 = 0xdc;

/// The fields of one 8-byte slot.
struct Instruction {
    opcode: u8,
    dst: usize,
    src: usize,
    offset: i16,
    /// The immediate, sign-extended to 64 bits.
    imm: u64,
}

impl Instruction {
    fn decode(slot: &[u8; 8]) -> Self {
        Self {
            opcode: slot[0],
            dst: usize::from(slot[1] & 0xf),
            src: usize::from(slot[1] >> 4),
            offset: i16::from_le_bytes([slot[2], slot[3]]),
            imm: i32::from_le_bytes([slot[4], slot[5], slot[6], slot[7]]) as u64,
        }
    }
}

/// Runs `bytecode` with the address of `memory` in r1 and its length in r2, and returns r0.
/// Returns `None` on an unsupported instruction, or on an out-of-bounds access or jump.
pub fn run_program(bytecode: &[u8], memory: &mut [u8]) -> Option<u64> {
    let (slots, _) = bytecode.as_chunks::<8>();
    let mut stack = [0; STACK_SIZE];
    let mut registers = [0; 16];
    registers[1] = MEMORY_START;
    registers[2] = memory.len() as u64;
    registers[10] = STACK_START + STACK_SIZE as u64;
    let mut pc = 0;
    loop {
        let Instruction { opcode, dst, src, offset, imm } = Instruction::decode(slots.get(pc)?);
        pc += 1;
        let class = opcode & 7;
        let operation = opcode >> 4;
        let operand = if opcode & SOURCE_REGISTER == 0 { imm } else { registers[src] };
        match (opcode, class) {
            (OPCODE_EXIT, _) => return Some(registers[0]),
            (OPCODE_LDDW, _) => {
                let upper_half = Instruction::decode(slots.get(pc)?).imm;
                pc += 1;
                registers[dst] = upper_half << 32 | truncate(imm, 32);
            }
            (OPCODE_LE, _) => registers[dst] = truncate(registers[dst], imm as u32),
            (OPCODE_BE, _) => registers[dst] = registers[dst].swap_bytes() >> (64 - imm),
            (OPCODE_JA32, _) => return None,
            (_, CLASS_LDX | CLASS_ST | CLASS_STX) if opcode >> 5 == MODE_MEM => {
                let base = if class == CLASS_LDX { registers[src] } else { registers[dst] };
                let address = base.wrapping_add_signed(offset.into());
                let size = [4, 2, 1, 8][usize::from(opcode >> 3 & 3)];
                let bytes = translate_address(memory, &mut stack, address, size)?;
                match class {
                    CLASS_LDX => {
                        let mut value = [0; 8];
                        value[..size].copy_from_slice(bytes);
                        registers[dst] = u64::from_le_bytes(value);
                    }
                    CLASS_ST => bytes.copy_from_slice(&imm.to_le_bytes()[..size]),
                    _ => bytes.copy_from_slice(&registers[src].to_le_bytes()[..size]),
                }
            }
            // A nonzero offset selects `sdiv`, `smod` or `movsx`, which are unsupported.
            (_, CLASS_ALU32 | CLASS_ALU64) if offset == 0 => {
                let bits = if class == CLASS_ALU64 { 64 } else { 32 };
                registers[dst] = evaluate_alu(operation, registers[dst], operand, bits)?;
            }
            (_, CLASS_JMP | CLASS_JMP32) => {
                let bits = if class == CLASS_JMP { 64 } else { 32 };
                if evaluate_condition(operation, registers[dst], operand, bits)? {
                    pc = pc.checked_add_signed(offset.into())?;
                }
            }
            _ => return None,
        }
    }
}

/// Returns the `size` bytes at virtual `address`, or `None` unless they are all in `memory` or all
/// in `stack`.
fn translate_address<'a>(
    memory: &'a mut [u8],
    stack: &'a mut [u8],
    address: u64,
    size: usize,
) -> Option<&'a mut [u8]> {
    let bytes = if address < STACK_START {
        memory.get_mut(address.checked_sub(MEMORY_START)? as usize..)?
    } else {
        stack.get_mut((address - STACK_START) as usize..)?
    };
    bytes.get_mut(..size)
}

/// Returns the low `bits` bits of `value`, zero-extended.
fn truncate(value: u64, bits: u32) -> u64 {
    value & (u64::MAX >> (64 - bits))
}

/// Returns the low `bits` bits of `value`, sign-extended.
fn sign_extend(value: u64, bits: u32) -> i64 {
    (value as i64) << (64 - bits) >> (64 - bits)
}

/// Applies ALU `operation` at a width of `bits`. Returns `None` if `operation` is unsupported.
fn evaluate_alu(operation: u8, left: u64, right: u64, bits: u32) -> Option<u64> {
    let left = truncate(left, bits);
    let right = truncate(right, bits);
    let shift_count = right % u64::from(bits);
    let result = match operation {
        0x0 => left.wrapping_add(right),
        0x1 => left.wrapping_sub(right),
        0x2 => left.wrapping_mul(right),
        0x3 => left.checked_div(right).unwrap_or(0),
        0x4 => left | right,
        0x5 => left & right,
        0x6 => left << shift_count,
        0x7 => left >> shift_count,
        0x8 => left.wrapping_neg(),
        0x9 => left.checked_rem(right).unwrap_or(left),
        0xa => left ^ right,
        0xb => right,
        0xc => (sign_extend(left, bits) >> shift_count) as u64,
        _ => return None,
    };
    Some(truncate(result, bits))
}

/// Returns whether a jump with `condition` is taken at a width of `bits`, or `None` if `condition`
/// is unsupported.
fn evaluate_condition(condition: u8, left: u64, right: u64, bits: u32) -> Option<bool> {
    let unsigned_order = truncate(left, bits).cmp(&truncate(right, bits));
    let signed_order = sign_extend(left, bits).cmp(&sign_extend(right, bits));
    let is_taken = match condition {
        0x0 => true,
        0x1 => unsigned_order.is_eq(),
        0x2 => unsigned_order.is_gt(),
        0x3 => unsigned_order.is_ge(),
        0x4 => truncate(left & right, bits) != 0,
        0x5 => unsigned_order.is_ne(),
        0x6 => signed_order.is_gt(),
        0x7 => signed_order.is_ge(),
        0xa => unsigned_order.is_lt(),
        0xb => unsigned_order.is_le(),
        0xc => signed_order.is_lt(),
        0xd => signed_order.is_le(),
        _ => return None,
    };
    Some(is_taken)
}
