//! A dense index for each [`InsnKind`], so that hot loops can use table lookups.

use crate::{
    features::Features,
    form_info::{FORM_INFO, FormInfo},
    kind::InsnKind,
    operation::{AddressSpace, AluOp, AtomicOp, ByteOrder, Cond, Object, Size, Source, Width},
};
use std::{collections::HashMap, fmt, sync::LazyLock};

/// An instruction form: an operation with its width and source, but without operands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Form(u8);

// Each group of forms occupies a contiguous range of indices. The ALU forms start at 0.
const FIRST_BRANCH: usize = AluOp::ALL.len() * 4;
const FIRST_ATOMIC: usize = FIRST_BRANCH + Cond::ALL.len() * 4;
const FIRST_SWAP: usize = FIRST_ATOMIC + AtomicOp::ALL.len() * 2;
const FIRST_MOVSX: usize = FIRST_SWAP + 12;
const FIRST_STORE: usize = FIRST_MOVSX + 8;
const FIRST_PACKET: usize = FIRST_STORE + 8;
const FIRST_LOAD: usize = FIRST_PACKET + 8;
const FIRST_LOAD_SX: usize = FIRST_LOAD + 4;
const FIRST_NEG: usize = FIRST_LOAD_SX + 4;
const FIRST_OBJECT: usize = FIRST_NEG + 2;
const FIRST_ACQUIRE: usize = FIRST_OBJECT + Object::ALL.len();
const FIRST_RELEASE: usize = FIRST_ACQUIRE + 4;
const FIRST_CAST: usize = FIRST_RELEASE + 4;
const FIRST_UNIT: usize = FIRST_CAST + 2;
/// The kinds that have no parameters, in index order.
const UNIT_KINDS: [InsnKind; 12] = [
    InsnKind::Jump,
    InsnKind::LongJump,
    InsnKind::CallHelper,
    InsnKind::CallLocal,
    InsnKind::CallRegister,
    InsnKind::CallBtf,
    InsnKind::Exit,
    InsnKind::LoadImm,
    InsnKind::Continuation,
    InsnKind::Undecodable,
    InsnKind::MayGoto,
    InsnKind::JumpRegister,
];

/// Returns the kind whose form has the given `index`. This is the inverse of [`Form::from_kind`].
pub(crate) const fn get_kind_at(index: usize) -> InsnKind {
    // Bit 0 of the index is the source and bit 1 the width. Without a source, bit 0 is the width.
    let source = Source::ALL[index % 2];
    let width = Width::ALL[index / 2 % 2];
    let low_bit_width = Width::ALL[index % 2];
    match index {
        0..FIRST_BRANCH => InsnKind::Alu(AluOp::ALL[index / 4], width, source),
        FIRST_BRANCH..FIRST_ATOMIC => {
            InsnKind::Branch(Cond::ALL[(index - FIRST_BRANCH) / 4], width, source)
        }
        FIRST_ATOMIC..FIRST_SWAP => {
            InsnKind::Atomic(AtomicOp::ALL[(index - FIRST_ATOMIC) / 2], low_bit_width)
        }
        FIRST_SWAP..FIRST_MOVSX => {
            InsnKind::Swap(ByteOrder::ALL[(index - FIRST_SWAP) / 4], Size::ALL[index % 4])
        }
        FIRST_MOVSX..FIRST_STORE => {
            InsnKind::MovSx(Size::ALL[(index - FIRST_MOVSX) / 2], low_bit_width)
        }
        FIRST_STORE..FIRST_PACKET => InsnKind::Store(Size::ALL[(index - FIRST_STORE) / 2], source),
        FIRST_PACKET..FIRST_LOAD => {
            InsnKind::LoadPacket(Size::ALL[(index - FIRST_PACKET) / 2], source)
        }
        FIRST_LOAD..FIRST_LOAD_SX => InsnKind::Load(Size::ALL[index - FIRST_LOAD]),
        FIRST_LOAD_SX..FIRST_NEG => InsnKind::LoadSx(Size::ALL[index - FIRST_LOAD_SX]),
        FIRST_NEG..FIRST_OBJECT => InsnKind::Neg(low_bit_width),
        FIRST_OBJECT..FIRST_ACQUIRE => InsnKind::LoadObject(Object::ALL[index - FIRST_OBJECT]),
        FIRST_ACQUIRE..FIRST_RELEASE => InsnKind::LoadAcquire(Size::ALL[index - FIRST_ACQUIRE]),
        FIRST_RELEASE..FIRST_CAST => InsnKind::StoreRelease(Size::ALL[index - FIRST_RELEASE]),
        FIRST_CAST..FIRST_UNIT => InsnKind::Cast(AddressSpace::ALL[index - FIRST_CAST]),
        FIRST_UNIT..Form::COUNT => UNIT_KINDS[index - FIRST_UNIT],
        _ => InsnKind::Continuation,
    }
}

impl Form {
    /// The exclusive upper bound of [`Form::index`].
    pub const COUNT: usize = FIRST_UNIT + UNIT_KINDS.len();

    /// Returns the form that represents `kind`.
    #[inline(always)]
    pub const fn from_kind(kind: InsnKind) -> Self {
        Self(match kind {
            InsnKind::Alu(op, width, source) => {
                op as usize * 4 + width as usize * 2 + source as usize
            }
            InsnKind::Branch(cond, width, source) => {
                FIRST_BRANCH + cond as usize * 4 + width as usize * 2 + source as usize
            }
            InsnKind::Atomic(op, width) => FIRST_ATOMIC + op as usize * 2 + width as usize,
            InsnKind::Swap(order, size) => FIRST_SWAP + order as usize * 4 + size as usize,
            InsnKind::MovSx(size, width) => FIRST_MOVSX + size as usize * 2 + width as usize,
            InsnKind::Store(size, source) => FIRST_STORE + size as usize * 2 + source as usize,
            InsnKind::LoadPacket(size, source) => {
                FIRST_PACKET + size as usize * 2 + source as usize
            }
            InsnKind::Load(size) => FIRST_LOAD + size as usize,
            InsnKind::LoadSx(size) => FIRST_LOAD_SX + size as usize,
            InsnKind::Neg(width) => FIRST_NEG + width as usize,
            InsnKind::LoadObject(object) => FIRST_OBJECT + object as usize,
            InsnKind::Jump => FIRST_UNIT,
            InsnKind::LongJump => FIRST_UNIT + 1,
            InsnKind::CallHelper => FIRST_UNIT + 2,
            InsnKind::CallLocal => FIRST_UNIT + 3,
            InsnKind::CallRegister => FIRST_UNIT + 4,
            InsnKind::CallBtf => FIRST_UNIT + 5,
            InsnKind::Exit => FIRST_UNIT + 6,
            InsnKind::LoadImm => FIRST_UNIT + 7,
            InsnKind::Continuation => FIRST_UNIT + 8,
            InsnKind::Undecodable => FIRST_UNIT + 9,
            InsnKind::MayGoto => FIRST_UNIT + 10,
            InsnKind::JumpRegister => FIRST_UNIT + 11,
            InsnKind::LoadAcquire(size) => FIRST_ACQUIRE + size as usize,
            InsnKind::StoreRelease(size) => FIRST_RELEASE + size as usize,
            InsnKind::Cast(space) => FIRST_CAST + space as usize,
        } as u8)
    }

    /// Returns all forms that at least one dialect supports.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self).filter(|form| !form.feature().is_empty())
    }

    /// Returns the form whose [`Display`](fmt::Display) text is `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        static BY_NAME: LazyLock<HashMap<String, Form>> = LazyLock::new(|| {
            let pseudo_forms = [InsnKind::Continuation, InsnKind::Undecodable].map(Form::from_kind);
            Form::all().chain(pseudo_forms).map(|form| (form.to_string(), form)).collect()
        });
        BY_NAME.get(name).copied()
    }

    /// Returns the index of the form, which is less than [`Form::COUNT`].
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    #[inline]
    pub(crate) fn info(self) -> &'static FormInfo {
        &FORM_INFO[self.index()]
    }

    /// Returns the kind that the form represents.
    #[inline]
    pub fn kind(self) -> InsnKind {
        self.info().kind
    }

    /// Returns true if the form has a source register operand.
    #[inline]
    pub fn has_src(self) -> bool {
        self.info().has_src
    }

    /// Returns true if the form has an immediate operand.
    #[inline]
    pub fn has_imm(self) -> bool {
        self.info().has_imm
    }

    /// Returns [`InsnKind::width`] of the form's kind.
    #[inline]
    pub fn width(self) -> Width {
        self.info().width
    }

    /// Returns true if an instruction of this form occupies two slots.
    #[inline]
    pub fn is_wide(self) -> bool {
        self.info().is_wide
    }

    /// Returns the feature that provides this form, or the empty set if no dialect has the form.
    #[inline]
    pub fn feature(self) -> Features {
        self.info().feature
    }
}

impl Features {
    /// Returns true if the set includes the feature that provides `form`.
    #[inline]
    pub fn has(self, form: Form) -> bool {
        self.intersects(form.feature())
    }
}

/// Formats the mnemonic, followed by `imm` or `reg` if two forms share it.
impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mnemonic = self.kind().mnemonic();
        match self.kind() {
            InsnKind::Alu(.., source) | InsnKind::Branch(.., source) => {
                write!(f, "{mnemonic} {}", source.name())
            }
            InsnKind::CallRegister => write!(f, "{mnemonic} reg"),
            _ => f.write_str(&mnemonic),
        }
    }
}

impl fmt::Debug for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
