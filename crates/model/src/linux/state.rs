//! The state that Linux keeps for one run, apart from memory.

use super::{
    dynptrs::Dynptr,
    loops::{CallbackLoop, NumberIterator},
};
use crate::result::{ExecutionResult, StopReason, Undefined};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub(crate) struct LinuxState {
    /// The number of tail calls that transferred control.
    pub(super) taken_tail_calls: u32,
    /// The number of tail calls of an empty entry. Whether they count toward the limit is
    /// unspecified, and JITs differ.
    pub(super) missed_tail_calls: u32,
    pub(super) may_goto_count: u32,
    /// The active calls of `bpf_loop`, outermost first.
    pub(crate) loops: Vec<CallbackLoop>,
    /// The iterators by stack address. The verifier ensures that none is used after it is
    /// overwritten, and likewise for `dynptrs`.
    pub(super) iterators: BTreeMap<u64, NumberIterator>,
    pub(super) dynptrs: BTreeMap<u64, Dynptr>,
    /// The number of the last helper that returned a value which differs between runs.
    pub(super) variable_helper: Option<u16>,
}

impl LinuxState {
    /// Returns `result`. If the run has used an undefined value after calling a helper with a
    /// varying result, names that helper as the reason.
    #[inline]
    pub(crate) fn attribute_result(&self, result: ExecutionResult) -> ExecutionResult {
        use Undefined::{Argument, Branch, UnprovableAccess};
        match (self.variable_helper, result) {
            (
                Some(number),
                ExecutionResult::Stopped(
                    StopReason::Undefined(Undefined::Result | Branch | Argument | UnprovableAccess),
                    slot,
                ),
            ) => ExecutionResult::Stopped(Undefined::VariableHelper(number).into(), slot),
            _ => result,
        }
    }
}
