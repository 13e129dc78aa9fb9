//! solana-sbpf with a fault behind four to six nested conditions, for `scripts/bench power`.
//!
//! `GUARDED_FAULT_SEED` selects 32 faults at compile time, so that each condition compares with a
//! constant, as in a real runtime. `GUARDED_FAULT_INDEX` selects one of them at run time.
#![no_main]

use bpfdiff_executor::{Ending, Info, Observation, Runtime};
use bpfdiff_isa::Diagnostic;
use bpfdiff_model::{Model, Step};
use bpfdiff_testcase::Case;
use std::{env, hint::black_box};

const SEED: u64 = match option_env!("GUARDED_FAULT_SEED") {
    Some(text) => match u64::from_str_radix(text, 10) {
        Ok(seed) => seed,
        Err(_) => panic!("GUARDED_FAULT_SEED is not a decimal number"),
    },
    None => 1,
};
const MAX_CONDITIONS: usize = 6;

/// Arithmetic instructions and jumps that read `dst`, with an immediate. Adding 8 gives the opcode
/// that has a source register instead.
const OPCODES: [u8; 20] = [
    0x04, 0x14, 0x24, 0x44, 0x54, 0xa4, 0x07, 0x17, 0x27, 0x47, 0x57, 0xa7, 0x15, 0x25, 0x35, 0x45,
    0x55, 0x65, 0xa5, 0xc5,
];
/// `ldxw`, `ldxb`, `stxh` and `stxdw`.
const ACCESS_OPCODES: [u8; 4] = [0x61, 0x71, 0x6b, 0x7b];

/// A condition on one of three adjacent slots, by index. The fault is in the middle one.
#[derive(Clone, Copy, Debug)]
enum Condition {
    Opcode(usize, u8),
    Dst(usize, u8),
    Src(usize, u8),
    Offset(usize, u16),
    Imm(usize, u32),
    /// The low half of the middle instruction's destination register holds this value.
    DstValue(u32),
}

/// Returns the random number with `index` for fault `fault_index`.
const fn get_random(fault_index: usize, index: usize) -> usize {
    let mut bits =
        SEED.wrapping_mul(0x1_0001_0001).wrapping_add((fault_index * 64 + index) as u64 + 1);
    bits = bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (bits ^ bits >> 29) as usize >> 8
}

/// Returns the conditions of a fault, outermost first.
const fn generate_conditions(fault_index: usize) -> [Option<Condition>; MAX_CONDITIONS] {
    // The opcode and two operands of each slot. The middle slot comes first.
    let mut candidates = [Condition::Opcode(0, 0); 9];
    let mut row = 0;
    while row < 3 {
        let slot = (row + 1) % 3;
        let random = get_random(fault_index, row);
        let constant = get_random(fault_index, 3 + row) as u32;
        let register = (constant % 10) as u8;
        let opcode = OPCODES[random / 8 % OPCODES.len()];
        let (opcode, operand) = match random % 8 {
            0 => (ACCESS_OPCODES[random / 8 % 4], Condition::Offset(slot, constant as u16)),
            1 if slot == 1 => (opcode, Condition::DstValue(constant)),
            1 | 2 => (opcode + 8, Condition::Src(slot, register)),
            _ => (opcode, Condition::Imm(slot, constant)),
        };
        candidates[3 * row] = Condition::Opcode(slot, opcode);
        candidates[3 * row + 1] =
            Condition::Dst(slot, (get_random(fault_index, 6 + row) % 10) as u8);
        candidates[3 * row + 2] = operand;
        row += 1;
    }
    let mut conditions = [None; MAX_CONDITIONS];
    conditions[0] = Some(candidates[0]);
    let mut index = 1;
    while index < 4 + get_random(fault_index, 9) % 3 {
        let remaining_count = candidates.len() - index;
        candidates.swap(index, index + get_random(fault_index, 10 + index) % remaining_count);
        conditions[index] = Some(candidates[index]);
        index += 1;
    }
    conditions
}

/// Returns true if the model executes slot `index` of `case` with a `dst` for which `predicate` is true.
fn is_executed(case: &Case, index: usize, predicate: impl Fn(u64) -> bool) -> bool {
    let mut is_match = false;
    Model::default().run(case, &mut |step: &Step<'_>| {
        if step.slot.index() == index && predicate(step.dst) {
            is_match = black_box(true);
        }
    });
    is_match
}

/// Returns true if `case` executes an instruction that satisfies all conditions of fault `FAULT`.
fn triggers_fault<const FAULT: usize>(case: &Case) -> bool {
    let slots = case.code.bytes().as_chunks::<8>().0;
    slots.array_windows::<3>().zip(1..).any(|(window, index)| {
        // `black_box` keeps the compiler from merging the branches.
        macro_rules! require {
            ($($depth:literal)+) => {$(
                let is_satisfied = match const { generate_conditions(FAULT)[$depth] } {
                    None => true,
                    Some(Condition::Opcode(slot, opcode)) => window[slot][0] == opcode,
                    Some(Condition::Dst(slot, reg)) => window[slot][1] & 0xf == reg,
                    Some(Condition::Src(slot, reg)) => window[slot][1] >> 4 == reg,
                    Some(Condition::Offset(slot, offset)) => (u64::from_le_bytes(window[slot]) >> 16) as u16 == offset,
                    Some(Condition::Imm(slot, imm)) => (u64::from_le_bytes(window[slot]) >> 32) as u32 == imm,
                    Some(Condition::DstValue(_)) => is_executed(case, index, |dst| {
                        matches!(const { generate_conditions(FAULT)[$depth] }, Some(Condition::DstValue(value)) if dst as u32 == value)
                    }),
                };
                if !is_satisfied {
                    return false;
                }
                black_box(());
            )+};
        }
        require!(0 1 2 3 4 5);
        is_executed(case, index, |_| true)
    })
}

/// A runtime that returns a wrong r0 if a program triggers its fault.
struct GuardedFault {
    engine: Box<dyn Runtime>,
    triggers_fault: fn(&Case) -> bool,
}

impl Runtime for GuardedFault {
    fn info(&self) -> Info {
        self.engine.info()
    }

    fn verify(&mut self, case: &Case) -> Result<(), Diagnostic> {
        self.engine.verify(case)
    }

    fn run(&mut self, case: &Case) -> Result<Option<Observation<'_>>, Diagnostic> {
        let mut observation = self.engine.run(case)?;
        if let Some(Observation { ending: Ending::Returned(result), .. }) = &mut observation {
            *result ^= u64::from((self.triggers_fault)(case));
        }
        Ok(observation)
    }
}

fn start_runtimes() -> anyhow::Result<Vec<Box<dyn Runtime>>> {
    macro_rules! list_faults {
        ($($index:literal)+) => { [$(triggers_fault::<$index> as fn(&Case) -> bool),+] };
    }
    let faults = list_faults!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    let index = env::var("GUARDED_FAULT_INDEX").map_or(Ok(0), |text| text.parse())? % faults.len();
    eprintln!("fault: {:x?}", generate_conditions(index).into_iter().flatten().collect::<Vec<_>>());
    let mut engines = bpfdiff_runtimes::select("sbpf")?;
    let engine = engines.pop().expect("the JIT is the last engine");
    engines.push(Box::new(GuardedFault { engine, triggers_fault: faults[index] }));
    Ok(engines)
}

bpfdiff_fuzzer::define_fuzz_target!(start_runtimes, Program);
