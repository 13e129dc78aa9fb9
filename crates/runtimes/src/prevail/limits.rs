//! Stops an analysis that does not converge or that exceeds its timeout.

use bpfdiff_executor::get_thread_cpu_time;
use bpfdiff_isa::Features;
use bpfdiff_testcase::Case;
use prevail::{
    cfg::{graph::Cfg, label::Label},
    fwd_analyzer,
    ir::{
        program::Program,
        syntax::{Assertion, Instruction},
    },
};
use std::{
    cell::RefCell,
    collections::HashMap,
    panic::{self, AssertUnwindSafe},
    time::Duration,
};

/// The visit limit for each level of loop nesting. One loop converges in about six iterations.
const MAX_ITERATIONS_PER_LOOP: u64 = 12;

/// The payload with which [`LimitedProgram`] unwinds out of the analysis.
struct LimitExceeded;

/// Calls `analyze`, and returns `None` if a [`LimitedProgram`] stops it. Any other panic
/// propagates.
pub(super) fn catch_limit<T>(analyze: impl FnOnce() -> T) -> Option<T> {
    match panic::catch_unwind(AssertUnwindSafe(analyze)) {
        Ok(result) => Some(result),
        Err(payload) if payload.is::<LimitExceeded>() => None,
        Err(payload) => panic::resume_unwind(payload),
    }
}

/// Wraps a program to count the analysis's visits to each instruction. PREVAIL cannot be
/// cancelled, so at a limit this unwinds to [`catch_limit`].
///
/// A loop that does not converge can take two million iterations, and the visit limit detects that
/// long before the timeout expires.
pub(super) struct LimitedProgram<'a> {
    program: &'a Program,
    /// The number of visits to each instruction after the first.
    revisit_counts: RefCell<HashMap<*const Instruction, u64>>,
    max_revisits: u64,
    /// The reading of the thread's CPU clock at which the analysis times out.
    cpu_deadline: Duration,
}

impl<'a> LimitedProgram<'a> {
    /// Wraps `program`, which must be PREVAIL's representation of `case`.
    pub(super) fn new(program: &'a Program, case: &Case, cpu_deadline: Duration) -> Self {
        let max_revisits = MAX_ITERATIONS_PER_LOOP.saturating_pow(compute_loop_depth(case) + 1);
        Self { program, revisit_counts: RefCell::default(), max_revisits, cpu_deadline }
    }
}

impl fwd_analyzer::Program for LimitedProgram<'_> {
    fn cfg(&self) -> &Cfg {
        self.program.cfg()
    }

    fn instruction_at(&self, label: &Label) -> &Instruction {
        let instruction = self.program.instruction_at(label);
        let mut counts = self.revisit_counts.borrow_mut();
        let count = *counts.entry(instruction).and_modify(|count| *count += 1).or_default();
        if count > self.max_revisits || get_thread_cpu_time() > self.cpu_deadline {
            panic::resume_unwind(Box::new(LimitExceeded));
        }
        instruction
    }

    fn assertions_at(&self, label: &Label) -> &[Assertion] {
        self.program.assertions_at(label)
    }
}

/// Returns an upper bound on the nesting depth of the loops in `case`.
fn compute_loop_depth(case: &Case) -> u32 {
    let loops: Vec<_> = case
        .code
        .instructions()
        .filter(|(_, insn)| insn.kind().has_target() && insn.offset < 0)
        .map(|(slot, insn)| slot.jump_target(insn.offset)..=slot.0.into())
        .collect();
    // A call can nest loops whose slot ranges are disjoint.
    if case.code.features().contains(Features::LOCAL_CALLS) {
        return loops.len() as u32;
    }
    let count_enclosing = |slot| loops.iter().filter(|outer| outer.contains(slot)).count();
    loops.iter().map(|inner| count_enclosing(inner.end())).max().unwrap_or(0) as u32
}
