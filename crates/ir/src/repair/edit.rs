//! The kinds of edit that repair applies.

/// The edit that a repair applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Clamped a constant offset to the bounds of its region.
    ClampOffset,
    /// Rounded a constant offset so that the address is a multiple of the access size.
    AlignOffset,
    /// Moved the offset of an access into its base register.
    RebasePointer,
    /// Narrowed a load to one byte.
    NarrowLoad,
    /// Masked the variable part of an address.
    BoundIndex,
    /// Restored an omitted packet bounds check.
    CheckPacket,
    /// Restored an omitted null check of a map lookup.
    CheckNull,
    /// Initialized a register before it is read.
    InitializeRegister,
    /// Turned a helper argument into a pointer.
    MakePointerArgument,
    /// Replaced an immediate divisor of zero with 1, or inserted code that makes a register divisor
    /// nonzero.
    GuardDivisor,
    /// Reduced a shift count modulo the operand width.
    MaskShift,
    /// Replaced the instruction with a simpler one.
    Replace,
}

impl Edit {
    /// Returns the name of the edit in statistics and JSON output.
    pub const fn name(self) -> &'static str {
        match self {
            Self::ClampOffset => "clamp-offset",
            Self::AlignOffset => "align-offset",
            Self::RebasePointer => "rebase-pointer",
            Self::NarrowLoad => "narrow-load",
            Self::BoundIndex => "bound-index",
            Self::CheckPacket => "check-packet",
            Self::CheckNull => "check-null",
            Self::InitializeRegister => "write-register",
            Self::MakePointerArgument => "point-argument",
            Self::GuardDivisor => "guard-divisor",
            Self::MaskShift => "mask-shift",
            Self::Replace => "replace",
        }
    }
}
