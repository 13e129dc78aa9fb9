//! Generates long jumps without padding. A jump targets a distant trampoline, which jumps back:
//!
//! ```text
//! jgt %r1, 5, trampoline
//! add %r2, 1
//! target:
//! ...              other statements
//! ja end
//! trampoline:
//! ja target
//! end:
//! ```

use crate::{builder::Builder, config, scope::PendingTrampoline};
use bpfdiff_ir::{FunctionId, Node, Site};
use bpfdiff_isa::Insn;

impl Builder {
    /// Returns true if a jump at the current position may use a trampoline. The trampoline's step
    /// is counted once, so the jump must execute once. In a short program the jump would be short.
    pub(super) fn can_use_trampoline(&self) -> bool {
        !self.may_execute_repeatedly() && self.profile.target.max_statements.is_none()
    }

    /// Emits `jump` over one instruction, and records it for redirection through a trampoline.
    pub(super) fn emit_trampoline_jump(&mut self, jump: Insn) {
        if self.pending_trampolines.is_empty() {
            self.trampolines_due_after =
                self.statement_count + self.rng.choose(&config::TRAMPOLINE_DISTANCES);
        }
        let target = self.program.new_label();
        let index = self.program.nodes(self.function).len() as u32;
        let site = Site { function: self.function, index };
        self.pending_trampolines.push(PendingTrampoline { site, jump, target });
        self.emit(Node::Jump(jump, target));
        if self.evaluator.is_waiting_for(target) {
            self.evaluator.count_step();
        }
        self.emit_filler(1, false);
        self.bind_label(target);
    }

    /// Emits the pending trampolines and redirects their jumps. Does nothing outside the entry
    /// function.
    #[inline]
    pub(crate) fn emit_pending_trampolines(&mut self) {
        if self.pending_trampolines.is_empty() || self.function != FunctionId::ENTRY {
            return;
        }
        let end = self.program.new_label();
        self.emit(Node::Jump(Insn::JUMP, end));
        while let Some(PendingTrampoline { site, jump, target }) = self.pending_trampolines.pop() {
            let trampoline = self.program.new_label();
            self.program.replace(site, Node::Jump(jump, trampoline));
            self.bind_label(trampoline);
            self.emit(Node::Jump(Insn::JUMP, target));
        }
        self.bind_label(end);
    }
}
