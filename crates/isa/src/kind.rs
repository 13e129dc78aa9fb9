//! The kinds of instruction, with their operand lists and mnemonics.

use crate::operation::{
    AddressSpace, AluOp, AtomicOp, ByteOrder, Cond, Object, Size, Source, Width,
};

/// The operation of an instruction, without its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InsnKind {
    /// A binary arithmetic or bitwise operation.
    Alu(AluOp, Width, Source),
    /// Negation.
    Neg(Width),
    /// A move that sign-extends the low `Size` of the source to `Width`.
    MovSx(Size, Width),
    /// A byte order conversion of the low `Size` of the destination.
    Swap(ByteOrder, Size),
    /// A conditional jump.
    Branch(Cond, Width, Source),
    /// `ja`, an unconditional jump with a 16-bit offset.
    Jump,
    /// `ja32`, an unconditional jump with a 32-bit offset.
    LongJump,
    /// A call of the helper whose number is the immediate.
    CallHelper,
    /// A call of a function in the same program.
    CallLocal,
    /// `callx`. Depending on the dialect, the register holds a helper number or a code address.
    CallRegister,
    /// A call of a platform function by BTF id.
    CallBtf,
    /// A return from the current function or from the program.
    Exit,
    /// `lddw` with a 64-bit immediate.
    LoadImm,
    /// `lddw` with a reference to a platform object.
    LoadObject(Object),
    /// A zero-extending load.
    Load(Size),
    /// A sign-extending load.
    LoadSx(Size),
    /// A store of an immediate or a register.
    Store(Size, Source),
    /// An atomic operation on memory.
    Atomic(AtomicOp, Width),
    /// The legacy `ldabs` (immediate) and `ldind` (register) loads.
    LoadPacket(Size, Source),
    /// Linux's load with acquire ordering.
    LoadAcquire(Size),
    /// Linux's store of a register with release ordering.
    StoreRelease(Size),
    /// Linux's conversion of an arena pointer.
    Cast(AddressSpace),
    /// Linux's `may_goto`, which jumps only once the program has used up its iterations.
    MayGoto,
    /// Linux's `gotox`, a jump to an address that was loaded from a jump table.
    JumpRegister,
    /// The second slot of a wide instruction.
    Continuation,
    /// A slot that is not a valid instruction of the dialect. The immediate holds all 64 bits of
    /// the slot.
    Undecodable,
}

/// An operand in assembly text. It also determines which fields of the instruction are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Dst,
    Src,
    Imm,
    /// A 64-bit immediate.
    WideImm,
    /// A label or a relative offset.
    Target,
    /// `[dst + offset]`.
    DstAddress,
    /// `[src + offset]`.
    SrcAddress,
}

impl InsnKind {
    /// Returns the size of the memory access, or `None` if the instruction has none.
    pub const fn access_size(self) -> Option<Size> {
        match self {
            Self::Load(size)
            | Self::LoadSx(size)
            | Self::LoadAcquire(size)
            | Self::StoreRelease(size)
            | Self::Store(size, _)
            | Self::LoadPacket(size, _) => Some(size),
            Self::Atomic(_, width) => Some(width.size()),
            _ => None,
        }
    }

    /// Returns true if the instruction's offset is the distance to another instruction.
    pub const fn has_target(self) -> bool {
        matches!(
            self,
            Self::Branch(..) | Self::Jump | Self::LongJump | Self::CallLocal | Self::MayGoto
        )
    }

    /// Returns true if execution never continues with the next instruction.
    pub const fn is_terminator(self) -> bool {
        matches!(self, Self::Exit | Self::Jump | Self::LongJump | Self::JumpRegister)
    }

    /// Returns true if the instruction only reads the memory at `src` plus its offset.
    pub const fn is_load(self) -> bool {
        matches!(self, Self::Load(_) | Self::LoadSx(_) | Self::LoadAcquire(_))
    }

    /// Returns true if the instruction writes the memory at `dst` plus its offset.
    pub const fn writes_memory(self) -> bool {
        matches!(self, Self::Store(..) | Self::StoreRelease(_) | Self::Atomic(..))
    }

    /// Returns the width at which the instruction reads its register operands.
    pub const fn width(self) -> Width {
        match self {
            Self::Alu(_, width, _)
            | Self::Neg(width)
            | Self::MovSx(_, width)
            | Self::Branch(_, width, _)
            | Self::Atomic(_, width) => width,
            _ => Width::W64,
        }
    }

    /// Returns the operands in the order of the assembly syntax.
    pub(crate) const fn operands(self) -> &'static [Operand] {
        use Operand::{Dst, DstAddress, Imm, Src, SrcAddress, Target, WideImm};
        match self {
            Self::Alu(_, _, Source::Imm) => &[Dst, Imm],
            Self::Alu(_, _, Source::Reg) | Self::MovSx(..) | Self::Cast(_) => &[Dst, Src],
            Self::Neg(_) | Self::Swap(..) | Self::CallRegister | Self::JumpRegister => &[Dst],
            Self::Branch(_, _, Source::Imm) => &[Dst, Imm, Target],
            Self::Branch(_, _, Source::Reg) => &[Dst, Src, Target],
            Self::Jump | Self::LongJump | Self::CallLocal | Self::MayGoto => &[Target],
            Self::CallHelper | Self::CallBtf | Self::LoadPacket(_, Source::Imm) => &[Imm],
            Self::LoadPacket(_, Source::Reg) => &[Src, Imm],
            Self::Exit | Self::Continuation | Self::Undecodable => &[],
            Self::LoadImm | Self::LoadObject(_) => &[Dst, WideImm],
            Self::Load(_) | Self::LoadSx(_) | Self::LoadAcquire(_) => &[Dst, SrcAddress],
            Self::Store(_, Source::Imm) => &[DstAddress, Imm],
            Self::Store(_, Source::Reg) | Self::Atomic(..) | Self::StoreRelease(_) => {
                &[DstAddress, Src]
            }
        }
    }

    /// Returns the mnemonic in bpf_conformance's syntax.
    pub(crate) fn mnemonic(self) -> String {
        match self {
            Self::Alu(op, width, _) => format!("{}{}", op.name(), width.name()),
            Self::Neg(width) => format!("neg{}", width.name()),
            Self::MovSx(size, width) => format!("movsx{}{}", size.bits(), width.bits()),
            Self::Swap(order, size) => format!("{}{}", order.name(), size.bits()),
            Self::Branch(cond, width, _) => format!("{}{}", cond.name(), width.name()),
            Self::Jump => "ja".into(),
            Self::LongJump => "ja32".into(),
            Self::CallHelper | Self::CallRegister => "call".into(),
            Self::CallLocal => "call local".into(),
            Self::CallBtf => "call runtime".into(),
            Self::Exit => "exit".into(),
            Self::LoadImm => "lddw".into(),
            Self::LoadObject(object) => format!("lddw {}", object.name()),
            Self::Load(size) => format!("ldx{}", size.name()),
            Self::LoadSx(size) => format!("ldxs{}", size.name()),
            Self::Store(size, Source::Imm) => format!("st{}", size.name()),
            Self::Store(size, Source::Reg) => format!("stx{}", size.name()),
            Self::Atomic(op, width) => format!("lock {}{}", op.name(), width.name()),
            Self::LoadPacket(size, Source::Imm) => format!("ldabs{}", size.name()),
            Self::LoadPacket(size, Source::Reg) => format!("ldind{}", size.name()),
            Self::LoadAcquire(size) => format!("ldacq{}", size.name()),
            Self::StoreRelease(size) => format!("strel{}", size.name()),
            Self::Cast(space) => format!("cast_{}", space.name()),
            Self::MayGoto => "may_goto".into(),
            Self::JumpRegister => "gotox".into(),
            Self::Continuation => "second slot".into(),
            Self::Undecodable => "undecodable".into(),
        }
    }
}
