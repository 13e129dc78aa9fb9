//! Each feature of Linux, in the guest that `BPFDIFF_GUEST` names.

use crate::support::{find_divergence, run_bpfdiff};
use bpfdiff::{Case, Diagnostic, Info, KnownIssues, Observation, Oracle, Runtime};
use bpfdiff_ir::{
    Lowered, Node, Program, Site,
    repair::{Edit, RepairRequest, repair},
};
use bpfdiff_isa::{
    AluOp, Dialect, Features, Form, Insn, InsnKind, Reg, Size, Slot, Width, assemble,
};
use bpfdiff_model::{ExecutionResult, LinuxHelper, Model, required_features};
use bpfdiff_runtimes::Selection;
use bpfdiff_testcase::{MapContents, MapKind, VmConfig};
use std::{cell::Cell, rc::Rc};
use tempfile::tempdir;

/// The features that Linux 6.12 lacks. Every other one has to be tested on each guest.
const RECENT_FEATURES: Features = Features::ACQUIRE_RELEASE.union(Features::JUMP_TABLES);

/// A name, the features of the programs that the fault affects, and the edit that injects it.
type Fault = (&'static str, Features, fn(&mut Case));

#[rustfmt::skip]
const FAULTS: &[Fault] = &[
    ("may_goto always jumps", Features::MAY_GOTO, |case| edit_insns(case, |insn| {
        if insn.kind() == InsnKind::MayGoto {
            *insn = Insn { offset: insn.offset, ..parse_insn("jeq r10, r10, +0") };
        }
    })),
    ("bpf_loop runs one more iteration", Features::CALLBACKS, |case| increment_argument(case, &LinuxHelper::LOOP, Reg::R1)),
    ("an iterator ends late", Features::ITERATORS, |case| increment_argument(case, &LinuxHelper::ITER_NUM_NEW, Reg::R3)),
    ("a global function's result is off by one", Features::GLOBAL_FUNCTIONS, |case| {
        let functions = case.environment.global_functions.clone();
        insert_insns(case, 1, "add r0, 1", |slot, insn| {
            let is_callee = |entry| slot.jump_target(insn.offset) == i64::from(entry);
            insn.kind() == InsnKind::CallLocal && functions.iter().any(|function| is_callee(function.entry))
        });
    }),
    ("a callee's tail call uses the next entry", Features::CALLEE_TAIL_CALLS, |case| {
        let first_callee = case.find_function_starts()[0];
        insert_insns(case, 0, "add r3, 1", |slot, insn| {
            *insn == LinuxHelper::TAIL_CALL.to_call_insn() && i64::from(slot.0) >= first_callee
        });
    }),
    ("load-acquire reads one byte", Features::ACQUIRE_RELEASE, |case| edit_insns(case, |insn| {
        if let InsnKind::LoadAcquire(_) = insn.kind() {
            insn.form = Form::from_kind(InsnKind::LoadAcquire(Size::B));
        }
    })),
    ("store-release writes one byte", Features::ACQUIRE_RELEASE, |case| edit_insns(case, |insn| {
        if let InsnKind::StoreRelease(_) = insn.kind() {
            insn.form = Form::from_kind(InsnKind::StoreRelease(Size::B));
        }
    })),
    ("a jump table is reversed", Features::JUMP_TABLES, |case| {
        for contents in case.environment.map_contents.values_mut() {
            if let MapContents::Targets(targets) = contents {
                targets.reverse();
            }
        }
    }),
    ("a data section has other contents", Features::BASE, |case| invert_contents(case, MapKind::Array)),
    ("read-only data has other contents", Features::READ_ONLY_DATA, |case| invert_contents(case, MapKind::ReadOnly)),
    ("a per-CPU map is not updated", Features::PER_CPU_MAPS, drop_updates),
    ("an LRU map is not updated", Features::LRU_MAPS, drop_updates),
    ("a dynptr is read at the next offset", Features::DYNPTRS, |case| increment_argument(case, &LinuxHelper::DYNPTR_READ, Reg::R4)),
    ("a packet's slice starts at the next offset", Features::PACKET_DYNPTRS, |case| {
        increment_argument(case, &LinuxHelper::DYNPTR_SLICE_RDWR, Reg::R2);
    }),
    ("a cast to an arena pointer adds 8", Features::ARENAS, |case| {
        let cast = parse_insn("cast_kern r1, r1").kind();
        for index in 0..10 {
            let is_cast = |_, insn: &Insn| insn.kind() == cast && insn.dst.index() == index;
            insert_insns(case, 1, &format!("add r{index}, 8"), is_cast);
        }
    }),
    ("tc stores bytes at the next offset", Features::TC_PROGRAMS, |case| increment_argument(case, &LinuxHelper::SKB_STORE_BYTES, Reg::R2)),
    ("a socket filter loads bytes from the next offset", Features::SOCKET_FILTERS, |case| {
        increment_argument(case, &LinuxHelper::SKB_LOAD_BYTES, Reg::R2);
    }),
    ("a legacy packet load reads the next offset", Features::PACKET_LOADS, |case| edit_insns(case, |insn| {
        insn.imm += i64::from(matches!(insn.kind(), InsnKind::LoadPacket(..)));
    })),
    ("an unprivileged program is miscompiled", Features::UNPRIVILEGED_LOADS, replace_xor),
    ("BPF_F_TEST_RND_HI32 miscompiles", Features::BASE, |case| replace_xor_if_tuned(case, VmConfig::RANDOM_UPPER_HALVES)),
    ("BPF_F_TEST_STATE_FREQ miscompiles", Features::BASE, |case| replace_xor_if_tuned(case, VmConfig::FREQUENT_CHECKPOINTS)),
    ("the most capable CPU miscompiles", Features::BASE, |case| replace_xor_if_tuned(case, VmConfig::CAPABLE_CPU)),
];

fn parse_insn(text: &str) -> Insn {
    assemble(text, Dialect::Linux).unwrap().insns()[0]
}

fn edit_insns(case: &mut Case, edit: impl FnMut(&mut Insn)) {
    let mut edited = case.code.insns().to_vec();
    edited.iter_mut().for_each(edit);
    case.code.rewrite(case.dialect(), |insns| insns.extend(edited));
}

/// Inserts `text` at `distance` nodes after each instruction that satisfies `predicate`.
fn insert_insns(
    case: &mut Case,
    distance: u32,
    text: &str,
    predicate: impl Fn(Slot, &Insn) -> bool,
) {
    let mut program = Program::lift(case);
    let mut lowered = Lowered::default();
    lowered.lower(&program).unwrap();
    let matches = case.code.instructions().filter(|&(slot, insn)| predicate(slot, insn));
    let sites: Vec<_> = matches.map(|(slot, _)| lowered.source_site(slot).unwrap()).collect();
    for &site in sites.iter().rev() {
        program
            .insert(Site { index: site.index + distance, ..site }, &[Node::Insn(parse_insn(text))]);
    }
    if !sites.is_empty() && lowered.lower(&program).is_ok() {
        *case = lowered.case;
    }
}

fn increment_argument(case: &mut Case, helper: &LinuxHelper, reg: Reg) {
    insert_insns(case, 0, &format!("add {reg}, 1"), |_, insn| *insn == helper.to_call_insn());
}

/// Passes invalid flags to each update of a map.
fn drop_updates(case: &mut Case) {
    insert_insns(case, 0, "mov r4, 3", |_, insn| {
        *insn == LinuxHelper::MAP_UPDATE_ELEM.to_call_insn()
    });
}

fn invert_contents(case: &mut Case, kind: MapKind) {
    let environment = &mut case.environment;
    for (&index, contents) in &mut environment.map_contents {
        if let MapContents::Bytes(bytes) = contents
            && environment.maps[index as usize - 1].kind == kind
        {
            bytes.iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

fn replace_xor(case: &mut Case) {
    edit_insns(case, |insn| {
        if let InsnKind::Alu(AluOp::Xor, Width::W64, source) = insn.kind() {
            insn.form = Form::from_kind(InsnKind::Alu(AluOp::Or, Width::W64, source));
        }
    });
}

fn replace_xor_if_tuned(case: &mut Case, bits: u32) {
    if case.settings.has_tuning(bits) {
        replace_xor(case);
    }
}

/// Injects the current fault on the way into the guest. To save time, it runs no other program.
struct FaultyRuntime {
    engine: Box<dyn Runtime>,
    fault: Rc<Cell<Fault>>,
}

impl Runtime for FaultyRuntime {
    fn info(&self) -> Info {
        self.engine.info()
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        self.engine.verify(case)
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        let (_, features, inject_fault) = self.fault.get();
        let mut faulty = case.clone();
        if !case.must_not_crash && required_features(case).contains(features) {
            inject_fault(&mut faulty);
        }
        if faulty == *case {
            return Ok(None);
        }
        // The diagnostic's slot would refer to the edited program.
        Ok(self.engine.run(&faulty).unwrap_or(None))
    }
}

fn start_jit() -> Box<dyn Runtime> {
    Selection::from_env().with_list("linux-jit").start().unwrap().remove(0)
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn a_fault_in_each_feature_is_found() {
    let engine = start_jit();
    let missing_features = engine.info().lacks & RECENT_FEATURES;
    let fault = Rc::new(Cell::new(FAULTS[0]));
    let runtime = FaultyRuntime { engine, fault: Rc::clone(&fault) };
    let mut oracle = Oracle::new(vec![Box::new(runtime)], &KnownIssues::built_in());
    let mut missed = Vec::new();
    for &(name, features, inject_fault) in FAULTS {
        fault.set((name, features, inject_fault));
        if features.intersects(missing_features) {
            continue;
        }
        match find_divergence(&mut oracle, 3000) {
            Some(finding) => {
                assert!(required_features(&finding.case).contains(features), "{name}: {finding}")
            }
            None => missed.push(name),
        }
    }
    assert_eq!(missed, [""; 0]);
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn a_campaign_compares_each_feature_that_the_kernel_has() {
    let directory = tempdir().unwrap();
    let output =
        run_bpfdiff(directory.path(), "fuzz --runtimes linux-jit --shapes --runs 800 --seed 1");
    output.assert_status(0);
    assert!(output.get_runtime_count("linux-jit", "compared") >= 760, "{}", output.json);
    assert!(output.get_runtime_count("linux-jit", "accepted_first_try") >= 480, "{}", output.json);

    let unsupported = output.json["runtimes"]["linux-jit"]["unsupported"].as_array().unwrap();
    let shapes = output.json["shapes"].as_object().unwrap().iter();
    let counts: Vec<_> =
        shapes.filter_map(|(name, count)| Some((name.strip_prefix("linux: ")?, count))).collect();
    assert!(counts.len() >= 20, "{counts:?}");
    for (name, count) in counts {
        let is_unsupported = unsupported.contains(&name.into());
        assert_eq!(*count == 0, is_unsupported, "{name}: {count}");
    }
}

#[test]
#[ignore = "needs `bpfdiff setup linux`"]
fn a_pointer_below_its_start_is_accepted_or_repaired() {
    let source = "lddw value_by_idx r1, 0\nadd r1, -8\nldxb r0, [r1+8]\nexit";
    let case = Case { memory: vec![7, 0], ..Case::new(assemble(source, Dialect::Linux).unwrap()) };
    let mut engine = start_jit();
    let is_restricted = engine.info().lacks.contains(Features::POINTERS_BELOW_START);
    let result = engine.verify(&case);
    assert_eq!(result.is_err(), is_restricted, "{result:?}");
    let Err(Diagnostic { slot, problem, register, .. }) = result else { return };

    let mut program = Program::lift(&case);
    let mut lowered = Lowered::default();
    lowered.lower(&program).unwrap();
    let site = lowered.source_site(slot.unwrap()).unwrap();
    assert_eq!(
        repair(&mut program, RepairRequest { site, problem, register }, 0),
        Edit::RebasePointer
    );
    lowered.lower(&program).unwrap();
    assert_eq!(engine.verify(&lowered.case), Ok(()));
    assert_eq!(Model::default().run(&lowered.case, &mut ()), ExecutionResult::Returned(7));
}
