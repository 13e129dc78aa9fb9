//! Generates calls of helpers that need no map and no packet.

use super::compound::{CompoundGenerator, Family};
use crate::builder::{Builder, EmitResult};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Features, HelperSet, Insn, Reg, RegSet, Semantics, Width};
use bpfdiff_model::{LinuxHelper, helpers::Helper};

pub(super) const GENERATORS: &[CompoundGenerator] =
    &[CompoundGenerator::new(Family::Helper, 2, Features::HELPER_CALLS, generate_helper_call)];

fn generate_helper_call(builder: &mut Builder) -> EmitResult {
    match builder.program.dialect.helper_set() {
        HelperSet::Registered => builder.emit_registered_helper_call(),
        HelperSet::Linux => {
            let helper = &LinuxHelper::GET_SMP_PROCESSOR_ID;
            builder.require_features(helper.feature)?;
            builder.begin_helper_call()?;
            builder.finish_helper_call(helper);
            Ok(())
        }
    }
}

impl Builder {
    fn emit_registered_helper_call(&mut self) -> EmitResult {
        self.require_no_caller_saved_counter()?;
        let helper = if self.supports(Features::PROBE_HELPERS) {
            self.rng.choose(&[Helper::Identity, Helper::Mix, Helper::Mix, Helper::StackAlignment])
        } else {
            Helper::Identity
        };
        for argument in RegSet::ARGUMENTS.take(helper.arity()) {
            self.prepare_scalar(argument, Width::W64);
            self.reserved |= argument;
        }
        let clobbered = if self.has_semantics(Semantics::CALLS_PRESERVE_REGISTERS) {
            Reg::R0.into()
        } else {
            RegSet::CALLER_SAVED
        };
        self.fold_live_values(clobbered);
        // uBPF terminates the program if this helper returns zero, so keep its argument nonzero.
        if helper == Helper::Identity
            && (self.may_execute_repeatedly() || self.get_value(Reg::R1) == 0)
        {
            self.emit_insn(Insn::alu_imm(AluOp::Or, Width::W64, Reg::R1, 1));
            self.record_result(Reg::R1);
        }
        self.emit_adjacent_insn(self.reserved | clobbered);
        self.types.invalidate(clobbered);
        self.live -= clobbered;
        self.emit_with_result(Node::Insn(Insn::call_helper(helper.id())));
        if helper == Helper::Identity && !self.profile.target.has_identity_helper {
            self.emit_with_result(Node::Constant(Reg::R0, 1));
        }
        self.emit_following_insn();
        Ok(())
    }
}
