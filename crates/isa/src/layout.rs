//! The bit layout of each instruction form in each dialect. A slot is a little-endian 64-bit word.

use crate::{
    dialect::Dialect,
    kind::{InsnKind, Operand},
    operation::{AluOp, AtomicOp, ByteOrder, Cond, Size, Source},
};

// The position of the lowest bit of each field.
pub(crate) const DST_SHIFT: u32 = 8;
pub(crate) const SRC_SHIFT: u32 = 12;
pub(crate) const OFFSET_SHIFT: u32 = 16;
pub(crate) const IMM_SHIFT: u32 = 32;

/// The layout of one form in one dialect.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub(crate) mnemonic: String,
    /// The opcode, and the field values that distinguish forms with the same opcode.
    pub(crate) fixed_bits: u64,
    /// The bits that hold operands.
    pub(crate) operand_mask: u64,
    /// The position of [`Insn::dst`](crate::Insn::dst).
    pub(crate) dst_shift: u32,
    /// The position of [`Insn::offset`](crate::Insn::offset).
    pub(crate) offset_shift: u32,
    /// The encoded bits of `Insn::offset`, before shifting.
    pub(crate) offset_mask: u64,
    /// The position of [`Insn::imm`](crate::Insn::imm).
    pub(crate) imm_shift: u32,
}

impl Layout {
    /// Returns the layout of `kind`, which `dialect` must support.
    pub(crate) fn new(kind: InsnKind, dialect: Dialect) -> Self {
        let dst_shift = match (kind, dialect) {
            (InsnKind::CallRegister, Dialect::SbpfV0 | Dialect::SbpfV1) => IMM_SHIFT,
            (InsnKind::CallRegister, Dialect::SbpfV2) => SRC_SHIFT,
            _ => DST_SHIFT,
        };
        let (offset_shift, offset_mask) = match kind {
            InsnKind::LongJump | InsnKind::CallLocal => (IMM_SHIFT, 0xffff_ffff),
            _ => (OFFSET_SHIFT, 0xffff),
        };
        let mut operand_mask = 0;
        for operand in kind.operands() {
            operand_mask |= match operand {
                Operand::Dst if dst_shift == IMM_SHIFT => 0xffff_ffff << IMM_SHIFT,
                Operand::Dst => 0xf << dst_shift,
                Operand::Src => 0xf << SRC_SHIFT,
                Operand::Imm | Operand::WideImm => 0xffff_ffff << IMM_SHIFT,
                Operand::Target => offset_mask << offset_shift,
                Operand::DstAddress => 0xf << DST_SHIFT | 0xffff << OFFSET_SHIFT,
                Operand::SrcAddress => 0xf << SRC_SHIFT | 0xffff << OFFSET_SHIFT,
            };
        }
        let dialect_override =
            if dialect == Dialect::SbpfV2 { get_sbpf_v2_override(kind) } else { None };
        let (fixed_bits, mnemonic) =
            dialect_override.unwrap_or_else(|| (get_standard_bits(kind), kind.mnemonic()));
        Self {
            mnemonic,
            fixed_bits,
            operand_mask,
            dst_shift,
            offset_shift,
            offset_mask,
            imm_shift: IMM_SHIFT,
        }
    }
}

/// Returns the fixed bits of `kind` according to RFC 9669, or to Linux for its extensions.
fn get_standard_bits(kind: InsnKind) -> u64 {
    let alu_class = |width| [0x04, 0x07][width as usize];
    let source_bit = |source: Source| (source as u64) << 3;
    let size_bits = |size| [0x10, 0x08, 0x00, 0x18][size as usize];
    match kind {
        InsnKind::Alu(op, width, source) => {
            let is_signed = matches!(op, AluOp::SDiv | AluOp::SMod);
            get_alu_code(op)
                | source_bit(source)
                | alu_class(width)
                | u64::from(is_signed) << OFFSET_SHIFT
        }
        InsnKind::Neg(width) => 0x80 | alu_class(width),
        InsnKind::MovSx(size, width) => {
            0xb8 | alu_class(width) | u64::from(size.bits()) << OFFSET_SHIFT
        }
        InsnKind::Swap(order, size) => {
            let opcode = match order {
                ByteOrder::Little => 0xd4,
                ByteOrder::Big => 0xdc,
                ByteOrder::Opposite => 0xd7,
            };
            opcode | u64::from(size.bits()) << IMM_SHIFT
        }
        InsnKind::Branch(cond, width, source) => {
            get_jump_code(cond) | source_bit(source) | [0x06, 0x05][width as usize]
        }
        InsnKind::Jump => 0x05,
        InsnKind::LongJump => 0x06,
        InsnKind::CallHelper => 0x85,
        InsnKind::CallLocal => 0x85 | 1 << SRC_SHIFT,
        InsnKind::CallBtf => 0x85 | 2 << SRC_SHIFT,
        InsnKind::CallRegister => 0x8d,
        InsnKind::Exit => 0x95,
        InsnKind::LoadImm => 0x18,
        InsnKind::LoadObject(object) => 0x18 | (object as u64 + 1) << SRC_SHIFT,
        InsnKind::Load(size) => 0x61 | size_bits(size),
        InsnKind::LoadSx(size) => 0x81 | size_bits(size),
        InsnKind::Store(size, source) => [0x62, 0x63][source as usize] | size_bits(size),
        InsnKind::Atomic(op, width) => {
            0xc3 | size_bits(width.size()) | get_atomic_code(op) << IMM_SHIFT
        }
        InsnKind::LoadPacket(size, source) => [0x20, 0x40][source as usize] | size_bits(size),
        InsnKind::LoadAcquire(size) => 0xc3 | size_bits(size) | 0x100 << IMM_SHIFT,
        InsnKind::StoreRelease(size) => 0xc3 | size_bits(size) | 0x110 << IMM_SHIFT,
        InsnKind::Cast(space) => {
            0xbf | 1 << OFFSET_SHIFT | [1, 1 << 16][space as usize] << IMM_SHIFT
        }
        InsnKind::MayGoto => 0xe5,
        InsnKind::JumpRegister => 0x0d,
        InsnKind::Continuation | InsnKind::Undecodable => 0,
    }
}

fn get_alu_code(op: AluOp) -> u64 {
    match op {
        AluOp::Add => 0x00,
        AluOp::Sub => 0x10,
        AluOp::Mul => 0x20,
        AluOp::Div | AluOp::SDiv => 0x30,
        AluOp::Or => 0x40,
        AluOp::And => 0x50,
        AluOp::Lsh => 0x60,
        AluOp::Rsh => 0x70,
        AluOp::Mod | AluOp::SMod => 0x90,
        AluOp::Xor => 0xa0,
        AluOp::Mov => 0xb0,
        AluOp::Arsh => 0xc0,
        AluOp::Hor => 0xf0,
        AluOp::UhMul | AluOp::ShMul => {
            unreachable!("{op:?} exists only in SBPF V2, which overrides its encoding")
        }
    }
}

fn get_jump_code(cond: Cond) -> u64 {
    match cond {
        Cond::Eq => 0x10,
        Cond::Gt => 0x20,
        Cond::Ge => 0x30,
        Cond::Set => 0x40,
        Cond::Ne => 0x50,
        Cond::SGt => 0x60,
        Cond::SGe => 0x70,
        Cond::Lt => 0xa0,
        Cond::Le => 0xb0,
        Cond::SLt => 0xc0,
        Cond::SLe => 0xd0,
    }
}

fn get_atomic_code(op: AtomicOp) -> u64 {
    match op {
        AtomicOp::Add => 0x00,
        AtomicOp::FetchAdd => 0x01,
        AtomicOp::Or => 0x40,
        AtomicOp::FetchOr => 0x41,
        AtomicOp::And => 0x50,
        AtomicOp::FetchAnd => 0x51,
        AtomicOp::Xor => 0xa0,
        AtomicOp::FetchXor => 0xa1,
        AtomicOp::Xchg => 0xe1,
        AtomicOp::CmpXchg => 0xf1,
    }
}

/// Returns the fixed bits and the mnemonic of `kind` if SBPF V2 encodes it differently. That
/// version moves multiplication and division to a new class, and reuses their opcodes for loads and
/// stores.
fn get_sbpf_v2_override(kind: InsnKind) -> Option<(u64, String)> {
    let size_bits = |size: Size| [0x20, 0x30, 0x80, 0x90][size as usize];
    match kind {
        InsnKind::Alu(op, width, source) => {
            let (code, name) = match op {
                AluOp::UhMul => (0x20, "uhmul"),
                AluOp::Div => (0x40, "udiv"),
                AluOp::Mod => (0x60, "urem"),
                AluOp::Mul => (0x80, "lmul"),
                AluOp::ShMul => (0xa0, "shmul"),
                AluOp::SDiv => (0xc0, "sdiv"),
                AluOp::SMod => (0xe0, "srem"),
                _ => return None,
            };
            let opcode = code | (width as u64) << 4 | (source as u64) << 3 | 0x06;
            Some((opcode, format!("{name}{}", width.name())))
        }
        InsnKind::Load(size) => Some((size_bits(size) | 0x0c, kind.mnemonic())),
        InsnKind::Store(size, source) => {
            Some((size_bits(size) | (source as u64) << 3 | 0x07, kind.mnemonic()))
        }
        _ => None,
    }
}
