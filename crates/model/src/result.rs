//! The result of executing a program on the model.

use crate::linux::LinuxHelper;
use bpfdiff_isa::Slot;
use std::fmt;

/// A run-time error that the dialect defines, and that a runtime can declare that it detects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Fault {
    /// A memory access is out of bounds, or writes to read-only memory.
    BadAccess,
    /// The divisor of a division or a remainder is zero.
    DivisionByZero,
    /// A signed division or remainder divides the minimum value by -1.
    DivisionOverflow,
    /// A call exceeds the maximum number of frames.
    CallTooDeep,
    /// The target of an indirect call is outside the program.
    CallOutsideCode,
    /// The program calls an unknown helper, or executes the second slot of a wide instruction.
    UnsupportedInstruction,
    /// A helper returned an error.
    HelperFailed,
    /// Execution continues past the last instruction.
    RanOffTheEnd,
    /// The program exceeds its instruction budget.
    OutOfBudget,
}

/// The reason why the dialect does not define a program's behaviour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Undefined {
    /// An access is outside its region, and may or may not hit other host memory.
    OutOfBounds,
    /// The model cannot determine whether an access is in bounds, because that depends on an
    /// unknown address or on the runtime's stack layout.
    UnprovableAccess,
    /// A helper argument is undefined or has the wrong type.
    Argument,
    /// The address of an atomic operation is not a multiple of its size.
    MisalignedAtomic,
    /// A conditional jump or an indirect call depends on an uninitialized value or a host address.
    Branch,
    /// The return value depends on an uninitialized value or a host address.
    Result,
    /// The target of a jump or a direct call is outside the program.
    JumpOutsideCode,
    /// An instruction or a helper call has platform-specific semantics that are not modelled.
    PlatformObject,
    /// The program calls the Linux helper with this number, which is not modelled.
    UnknownHelper(u16),
    /// A jump, an address or the result depends on the Linux helper with this number, which returns
    /// another value in each run.
    VariableHelper(u16),
    /// The program has updated an LRU map so often that it may evict entries.
    Eviction,
    /// The program executes a slot that is not a valid instruction.
    Undecodable,
    /// The program exceeds the model's step limit.
    TooManySteps,
}

/// The reason why an instruction did not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum StopReason {
    /// The instruction caused a fault.
    Fault(Fault),
    /// The behaviour of the instruction is undefined.
    Undefined(Undefined),
}

/// The outcome of running a program on the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ExecutionResult {
    /// The program exited with this return value.
    Returned(u64),
    /// Execution stopped at the instruction in this slot.
    Stopped(StopReason, Slot),
}

impl ExecutionResult {
    /// Returns the slot at which execution stopped if the reason is a definitely out-of-bounds
    /// access, which a sound verifier must reject.
    pub fn out_of_bounds_slot(self) -> Option<Slot> {
        match self {
            Self::Stopped(
                StopReason::Fault(Fault::BadAccess) | StopReason::Undefined(Undefined::OutOfBounds),
                slot,
            ) => Some(slot),
            _ => None,
        }
    }
}

impl From<Fault> for StopReason {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Undefined> for StopReason {
    fn from(reason: Undefined) -> Self {
        Self::Undefined(reason)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BadAccess => "an out-of-bounds access",
            Self::DivisionByZero => "a division by zero",
            Self::DivisionOverflow => "a signed division overflow",
            Self::CallTooDeep => "a call stack overflow",
            Self::CallOutsideCode => "a call outside the code",
            Self::UnsupportedInstruction => "an unsupported helper or instruction",
            Self::HelperFailed => "a helper error",
            Self::RanOffTheEnd => "execution past the last instruction",
            Self::OutOfBudget => "an exhausted instruction budget",
        })
    }
}

impl fmt::Display for Undefined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnknownHelper(number) => {
                return write!(f, "a call of the unmodelled helper {number}");
            }
            Self::VariableHelper(number) => {
                let name = LinuxHelper::from_number((*number).into())
                    .map_or("a helper", |helper| helper.name);
                return write!(f, "a dependence on the varying result of {name}");
            }
            Self::Eviction => "an update of an LRU map that may evict entries",
            Self::UnprovableAccess => {
                "an access that is not provably inside the input memory or the stack"
            }
            Self::OutOfBounds => "an access outside its region",
            Self::Argument => "a helper argument that is undefined or of the wrong type",
            Self::MisalignedAtomic => "a misaligned atomic access",
            Self::Branch => "a jump that depends on an uninitialized value or a host address",
            Self::Result => "a result that depends on an uninitialized value or a host address",
            Self::JumpOutsideCode => "a jump outside the code",
            Self::PlatformObject => "an instruction with platform-specific semantics",
            Self::Undecodable => "an undecodable instruction",
            Self::TooManySteps => "execution beyond the model's step limit",
        })
    }
}

impl fmt::Display for ExecutionResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Returned(result) => write!(f, "r0 = {result:#x}"),
            Self::Stopped(StopReason::Fault(fault), slot) => write!(f, "{fault} at slot {slot}"),
            Self::Stopped(StopReason::Undefined(reason), slot) => {
                write!(f, "{reason} at slot {slot}")
            }
        }
    }
}
