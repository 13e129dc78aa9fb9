//! Peephole faults, which make solana-sbpf's JIT miscompile one instruction of a pattern of two to
//! four. Like the other injected faults, they give the fuzzer no feedback.

mod compiled;
mod pattern;
mod random;

use crate::injected::{choose_replacement_kind, generate_operand, has_valid_immediate};
use bpfdiff_executor::{Info, Observation, Runtime};
use bpfdiff_isa::{AluOp, Code, Diagnostic, Dialect, Form, Insn, InsnKind, Reg, RegSet, Width};
use bpfdiff_model::{ExecutionResult, INPUT_START, Model};
use bpfdiff_testcase::Case;
use fastrand::Rng;
use pattern::Pattern;
use std::{fmt, iter};

/// The dialect whose forms the patterns use. A fault applies in every dialect that has them.
const DIALECT: Dialect = Dialect::SbpfV3;
/// The variable that is the base of a pattern's accesses.
const BASE: Reg = Reg::R4;
/// A fault is discarded unless it changes the state in one of this many random instances.
const SAMPLE_COUNT: usize = 50;
/// One random pattern of two or three instructions in this many needs a jump target inside it.
const JUMP_TARGET_PERIOD: u8 = 4;

#[derive(Clone)]
pub(crate) struct PeepholeFault {
    pattern: Pattern,
    /// The optimizer has overlooked that a jump targets the second instruction.
    needs_jump_target: bool,
    /// The position in the pattern of the instruction that is miscompiled.
    wrong_index: usize,
    /// Selects the form that it runs as.
    replacement_seed: u64,
}

/// Returns the faults that `seed` determines. Those with even indices have compiled patterns.
pub(crate) fn generate_faults(seed: u64) -> impl Iterator<Item = PeepholeFault> {
    let mut rng = Rng::with_seed(seed);
    let mut compiled_patterns = compiled::generate_patterns(&mut rng).into_iter().cycle();
    (0..).map(move |index| {
        let is_compiled = index % 2 == 0;
        let mut generate_fault = || {
            let pattern = if is_compiled {
                compiled_patterns.next()?
            } else {
                random::generate_pattern(&mut rng)
            };
            let len = pattern.0.len();
            let needs_jump_target = !is_compiled && len < 4 && rng.u8(..JUMP_TARGET_PERIOD) == 0;
            let fault = PeepholeFault {
                pattern,
                needs_jump_target,
                wrong_index: rng.usize(..len),
                replacement_seed: rng.u64(..),
            };
            (0..SAMPLE_COUNT).any(|_| fault.changes_random_instance(&mut rng)).then_some(fault)
        };
        iter::repeat_with(&mut generate_fault).flatten().next().expect("the iterator is infinite")
    })
}

impl PeepholeFault {
    /// Returns `case` with the instructions at `indices` miscompiled.
    fn miscompile(&self, case: &Case, indices: &[usize]) -> Case {
        let mut modified = case.clone();
        modified.code.rewrite(case.dialect(), |insns| {
            insns.extend(case.code.insns());
            for &index in indices {
                let kind = choose_replacement_kind(
                    &mut Rng::with_seed(self.replacement_seed),
                    insns[index].kind(),
                );
                let replacement =
                    Insn { form: kind.map_or(insns[index].form, Form::from_kind), ..insns[index] };
                if case.dialect().features().has(replacement.form)
                    && has_valid_immediate(&replacement)
                {
                    insns[index] = replacement;
                }
            }
        });
        modified
    }

    /// Returns the index of each instruction in `insns` that the fault miscompiles.
    fn find_affected_indices(&self, insns: &[Insn]) -> Vec<usize> {
        let is_target = |target: usize| {
            let mut jumps = insns.iter().zip(1..).filter(|(insn, _)| insn.kind().has_target());
            jumps.any(|(insn, next_index)| next_index + i64::from(insn.offset) == target as i64)
        };
        let starts = (0..insns.len()).filter(|&start| self.pattern.matches(&insns[start..]));
        starts
            .filter(|&start| !self.needs_jump_target || is_target(start + 1))
            .map(|start| start + self.wrong_index)
            .collect()
    }

    /// Returns true if the fault changes a register or the memory in one random instance of the pattern.
    fn changes_random_instance(&self, rng: &mut Rng) -> bool {
        let k = rng.i64(1..31);
        let mut code = Code::new(DIALECT);
        let mut start = 0;
        code.rewrite(DIALECT, |insns| {
            for dst in RegSet::GENERAL {
                let operand =
                    [generate_operand(rng), generate_operand(rng), k as u64][rng.usize(..3)];
                let imm = if dst == BASE { INPUT_START } else { operand } as i64;
                Insn { dst, imm, ..Insn::from_kind(InsnKind::LoadImm) }.push_to(insns);
            }
            start = insns.len();
            for (index, element) in self.pattern.0.iter().enumerate() {
                let form = element.forms[rng.usize(..element.forms.len())];
                let mut insn =
                    Insn { dst: element.dst.unwrap_or(Reg::R0), ..Insn::from_form(form) };
                if form.has_src() {
                    insn.src =
                        element.src.or(Reg::new(5 + index as u8)).expect("`index` is below 4");
                } else if form.has_imm() {
                    insn.imm = element.imm.evaluate(form, k).unwrap_or_else(|| rng.i64(1..31));
                }
                insn.offset = match form.kind() {
                    kind if kind.has_target() => (self.pattern.0.len() - index) as i32,
                    kind => kind.access_size().map_or(0, |_| element.offset),
                };
                insns.push(insn);
            }
            // A jump out of the pattern skips this.
            insns.push(Insn::alu_imm(AluOp::Add, Width::W64, Reg::new(9).expect("r9 exists"), 1));
            insns.push(Insn::EXIT);
        });
        let case =
            Case { memory: iter::repeat_with(|| rng.u8(..)).take(32).collect(), ..Case::new(code) };
        let modified = self.miscompile(&case, &[start + self.wrong_index]);
        let [expected, actual] = [&case, &modified].map(|case| {
            let mut model = Model::default();
            let returns = matches!(model.run(case, &mut ()), ExecutionResult::Returned(_));
            let machine = model.machine();
            let values: Vec<_> = RegSet::GENERAL.map(|reg| machine.value(reg)).collect();
            returns.then(|| (values, machine.memory().input.bytes().to_vec()))
        });
        case.code.insns().iter().all(has_valid_immediate)
            && expected.is_some()
            && expected != actual
    }
}

impl fmt::Display for PeepholeFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = if self.needs_jump_target { ", with a jump target inside" } else { "" };
        let origin = if compiled::is_in_fragments(&self.pattern) { " (in a fragment)" } else { "" };
        write!(f, "{}{origin}{target}: instruction {} is wrong", self.pattern, self.wrong_index + 1)
    }
}

/// A runtime that behaves like `engine` with `fault`.
struct PeepholeInjector {
    engine: Box<dyn Runtime>,
    fault: PeepholeFault,
}

impl Runtime for PeepholeInjector {
    fn info(&self) -> Info {
        self.engine.info()
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        self.engine.verify(case)
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        let indices = self.fault.find_affected_indices(case.code.insns());
        if indices.is_empty() {
            return self.engine.run(case);
        }
        self.engine.run(&self.fault.miscompile(case, &indices))
    }
}

/// Starts solana-sbpf's interpreter, and its JIT with `fault`.
pub(crate) fn start_engines(fault: PeepholeFault) -> Vec<Box<dyn Runtime>> {
    let mut engines = crate::injected::start_engines(&[]);
    let engine = engines.pop().expect("the JIT is the last engine");
    engines.push(Box::new(PeepholeInjector { engine, fault }));
    engines
}
