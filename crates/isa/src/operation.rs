//! The components of an instruction kind: operations, conditions, widths and sizes.

use crate::named_enum;

named_enum! {
    /// The operand width of an arithmetic, jump or atomic instruction.
    Width {
        /// 32 bits.
        W32 = "32",
        /// 64 bits.
        W64 = "",
    }
}

named_enum! {
    /// The size of a memory access or of a truncated operand.
    Size {
        /// 1 byte.
        B = "b",
        /// 2 bytes.
        H = "h",
        /// 4 bytes.
        W = "w",
        /// 8 bytes.
        DW = "dw",
    }
}

named_enum! {
    /// The source of the second operand.
    Source {
        /// The immediate.
        Imm = "imm",
        /// The source register.
        Reg = "reg",
    }
}

named_enum! {
    /// A binary arithmetic or bitwise operation.
    AluOp {
        /// Addition.
        Add = "add",
        /// Subtraction.
        Sub = "sub",
        /// Multiplication.
        Mul = "mul",
        /// Unsigned division.
        Div = "div",
        /// Signed division.
        SDiv = "sdiv",
        /// Bitwise OR.
        Or = "or",
        /// Bitwise AND.
        And = "and",
        /// Left shift.
        Lsh = "lsh",
        /// Logical right shift.
        Rsh = "rsh",
        /// Unsigned remainder.
        Mod = "mod",
        /// Signed remainder.
        SMod = "smod",
        /// Bitwise exclusive OR.
        Xor = "xor",
        /// Copy of the second operand.
        Mov = "mov",
        /// Arithmetic right shift.
        Arsh = "arsh",
        /// The upper 64 bits of an unsigned product (SBPF V2).
        UhMul = "uhmul",
        /// The upper 64 bits of a signed product (SBPF V2).
        ShMul = "shmul",
        /// Bitwise OR of the immediate into the upper 32 bits (SBPF V2).
        Hor = "hor",
    }
}

named_enum! {
    /// The condition of a conditional jump.
    Cond {
        /// `dst == src`.
        Eq = "jeq",
        /// `dst > src`, unsigned.
        Gt = "jgt",
        /// `dst >= src`, unsigned.
        Ge = "jge",
        /// `dst & src != 0`.
        Set = "jset",
        /// `dst != src`.
        Ne = "jne",
        /// `dst > src`, signed.
        SGt = "jsgt",
        /// `dst >= src`, signed.
        SGe = "jsge",
        /// `dst < src`, unsigned.
        Lt = "jlt",
        /// `dst <= src`, unsigned.
        Le = "jle",
        /// `dst < src`, signed.
        SLt = "jslt",
        /// `dst <= src`, signed.
        SLe = "jsle",
    }
}

named_enum! {
    /// An atomic read-modify-write operation on memory.
    AtomicOp {
        /// Addition.
        Add = "add",
        /// Bitwise OR.
        Or = "or",
        /// Bitwise AND.
        And = "and",
        /// Bitwise exclusive OR.
        Xor = "xor",
        /// Addition that returns the old value in `src`.
        FetchAdd = "fetch add",
        /// Bitwise OR that returns the old value in `src`.
        FetchOr = "fetch or",
        /// Bitwise AND that returns the old value in `src`.
        FetchAnd = "fetch and",
        /// Bitwise exclusive OR that returns the old value in `src`.
        FetchXor = "fetch xor",
        /// Exchange with `src`.
        Xchg = "xchg",
        /// Stores `src` if the old value equals r0, and returns the old value in r0.
        CmpXchg = "cmpxchg",
    }
}

named_enum! {
    /// The byte order to which a byte swap instruction converts.
    ByteOrder {
        /// Little-endian.
        Little = "le",
        /// Big-endian.
        Big = "be",
        /// The opposite of the native order, so that the bytes are always reversed.
        Opposite = "bswap",
    }
}

named_enum! {
    /// The object that an `lddw` with a nonzero `src` field refers to (RFC 9669, section 5.4).
    Object {
        /// A map, identified by file descriptor.
        MapByFd = "map_by_fd",
        /// An address in the value of a map that is identified by file descriptor.
        ValueByFd = "value_by_fd",
        /// The address of a platform variable.
        Variable = "var_addr",
        /// The address of an instruction.
        Code = "code_addr",
        /// A map, identified by index.
        MapByIndex = "map_by_idx",
        /// An address in the value of a map that is identified by index.
        ValueByIndex = "value_by_idx",
    }
}

named_enum! {
    /// The address space to which an arena pointer is cast.
    AddressSpace {
        /// The kernel's, in which the program can dereference the pointer.
        Kernel = "kern",
        /// That of the process that has mapped the arena, in which the pointer is a scalar.
        User = "user",
    }
}

impl Width {
    /// Returns the width in bits.
    pub const fn bits(self) -> u32 {
        32 << self as u32
    }

    /// Returns a mask of the register bits that an operation of this width reads.
    pub const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// Returns the access size with the same number of bits.
    pub const fn size(self) -> Size {
        match self {
            Self::W32 => Size::W,
            Self::W64 => Size::DW,
        }
    }
}

impl Size {
    /// Returns the size in bytes.
    pub const fn bytes(self) -> usize {
        1 << self as usize
    }

    /// Returns the size in bits.
    pub const fn bits(self) -> u32 {
        8 << self as u32
    }

    /// Returns a mask of the low [`Size::bits`] bits.
    pub const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }
}

impl AluOp {
    /// Returns true for division and remainder.
    pub const fn is_division(self) -> bool {
        matches!(self, Self::Div | Self::SDiv | Self::Mod | Self::SMod)
    }

    /// Returns true for the three shifts.
    pub const fn is_shift(self) -> bool {
        matches!(self, Self::Lsh | Self::Rsh | Self::Arsh)
    }
}

impl AtomicOp {
    /// Returns true if the source register receives the old value from memory.
    pub const fn writes_source(self) -> bool {
        matches!(
            self,
            Self::FetchAdd | Self::FetchOr | Self::FetchAnd | Self::FetchXor | Self::Xchg
        )
    }
}
