//! A table of each form's properties. The forms of a generated program are random, so a lookup is
//! faster than a branch on the kind.

use crate::{
    features::Features,
    form::{Form, get_kind_at},
    kind::{InsnKind, Operand},
    operation::{AluOp, AtomicOp, ByteOrder, Size, Source, Width},
};

/// Where an instruction names a register that has some role.
#[derive(Clone, Copy)]
pub(crate) enum RegisterField {
    Dst,
    Src,
    /// The register is always r0.
    R0,
    /// No register has the role.
    Absent,
}

#[derive(Clone, Copy)]
pub(crate) struct FormInfo {
    pub(crate) kind: InsnKind,
    pub(crate) feature: Features,
    pub(crate) width: Width,
    pub(crate) has_dst: bool,
    pub(crate) has_src: bool,
    pub(crate) has_imm: bool,
    pub(crate) is_wide: bool,
    pub(crate) reads_dst: bool,
    /// The form reads r0 without naming it.
    pub(crate) reads_r0: bool,
    pub(crate) written: RegisterField,
    /// The base of a memory access.
    pub(crate) base: RegisterField,
}

/// Indexed by [`Form::index`]. It has an element for each `u8`, so a lookup needs no bounds check.
pub(crate) static FORM_INFO: [FormInfo; 256] = {
    let mut table = [describe_kind(InsnKind::Continuation); 256];
    let mut index = 0;
    while index < Form::COUNT {
        table[index] = describe_kind(get_kind_at(index));
        index += 1;
    }
    table
};

const fn describe_kind(kind: InsnKind) -> FormInfo {
    FormInfo {
        kind,
        feature: get_feature(kind),
        width: kind.width(),
        has_dst: has_operand(kind, Operand::Dst) || has_operand(kind, Operand::DstAddress),
        has_src: has_operand(kind, Operand::Src) || has_operand(kind, Operand::SrcAddress),
        has_imm: has_operand(kind, Operand::Imm) || has_operand(kind, Operand::WideImm),
        is_wide: has_operand(kind, Operand::WideImm),
        reads_dst: reads_dst(kind),
        reads_r0: matches!(kind, InsnKind::Exit | InsnKind::Atomic(AtomicOp::CmpXchg, _)),
        written: get_written_field(kind),
        base: match kind {
            _ if kind.is_load() => RegisterField::Src,
            _ if kind.writes_memory() => RegisterField::Dst,
            _ => RegisterField::Absent,
        },
    }
}

const fn has_operand(kind: InsnKind, operand: Operand) -> bool {
    let operands = kind.operands();
    let mut index = 0;
    while index < operands.len() {
        if operands[index] as u8 == operand as u8 {
            return true;
        }
        index += 1;
    }
    false
}

const fn reads_dst(kind: InsnKind) -> bool {
    match kind {
        InsnKind::Alu(op, ..) => !matches!(op, AluOp::Mov),
        InsnKind::Neg(_)
        | InsnKind::Swap(..)
        | InsnKind::Branch(..)
        | InsnKind::JumpRegister
        | InsnKind::CallRegister => true,
        _ => kind.writes_memory(),
    }
}

const fn get_written_field(kind: InsnKind) -> RegisterField {
    match kind {
        InsnKind::Alu(..)
        | InsnKind::Neg(_)
        | InsnKind::MovSx(..)
        | InsnKind::Swap(..)
        | InsnKind::LoadImm
        | InsnKind::LoadObject(_)
        | InsnKind::Load(_)
        | InsnKind::LoadAcquire(_)
        | InsnKind::Cast(_)
        | InsnKind::LoadSx(_) => RegisterField::Dst,
        InsnKind::CallHelper
        | InsnKind::CallLocal
        | InsnKind::CallRegister
        | InsnKind::CallBtf
        | InsnKind::LoadPacket(..)
        | InsnKind::Atomic(AtomicOp::CmpXchg, _) => RegisterField::R0,
        InsnKind::Atomic(op, _) if op.writes_source() => RegisterField::Src,
        _ => RegisterField::Absent,
    }
}

const fn get_feature(kind: InsnKind) -> Features {
    match kind {
        InsnKind::Alu(AluOp::UhMul | AluOp::ShMul, Width::W64, _)
        | InsnKind::Alu(AluOp::Hor, Width::W64, Source::Imm) => Features::HIGH_HALF,
        InsnKind::Alu(AluOp::UhMul | AluOp::ShMul | AluOp::Hor, ..)
        | InsnKind::MovSx(Size::DW, _)
        | InsnKind::MovSx(Size::W, Width::W32)
        | InsnKind::Swap(_, Size::B)
        | InsnKind::LoadSx(Size::DW)
        | InsnKind::Continuation
        | InsnKind::Undecodable => Features::empty(),
        InsnKind::Alu(AluOp::SDiv | AluOp::SMod, ..) => Features::SIGNED_DIVISION,
        InsnKind::Alu(AluOp::Div | AluOp::Mod, Width::W64, _) => Features::WIDE_DIVISION,
        InsnKind::Alu(AluOp::Arsh, Width::W32, _) => Features::ARSH32,
        InsnKind::Neg(_) => Features::NEG,
        InsnKind::MovSx(..) => Features::MOVSX,
        InsnKind::Swap(ByteOrder::Little, _) => Features::LE,
        InsnKind::Swap(ByteOrder::Opposite, _) => Features::BSWAP,
        InsnKind::Branch(_, Width::W32, _) => Features::JMP32,
        InsnKind::LongJump => Features::LONG_JUMP,
        InsnKind::CallHelper => Features::HELPER_CALLS,
        InsnKind::CallLocal => Features::LOCAL_CALLS,
        InsnKind::CallRegister => Features::CALLX,
        InsnKind::CallBtf | InsnKind::LoadObject(_) => Features::PLATFORM_OBJECTS,
        InsnKind::LoadImm => Features::LDDW,
        InsnKind::LoadSx(_) => Features::SIGNED_LOADS,
        InsnKind::Atomic(AtomicOp::Add, _) => Features::ATOMIC_ADD,
        InsnKind::Atomic(..) => Features::ATOMICS,
        InsnKind::LoadPacket(..) => Features::PACKET_LOADS,
        InsnKind::LoadAcquire(_) | InsnKind::StoreRelease(_) => Features::ACQUIRE_RELEASE,
        InsnKind::Cast(_) => Features::ARENAS,
        InsnKind::MayGoto => Features::MAY_GOTO,
        InsnKind::JumpRegister => Features::JUMP_TABLES,
        InsnKind::Alu(..)
        | InsnKind::Swap(ByteOrder::Big, _)
        | InsnKind::Branch(..)
        | InsnKind::Jump
        | InsnKind::Exit
        | InsnKind::Load(_)
        | InsnKind::Store(..) => Features::BASE,
    }
}
