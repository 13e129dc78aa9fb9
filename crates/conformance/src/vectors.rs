//! The operands with which each form is tested.

use bpfdiff_isa::{Form, Insn, InsnKind, Reg, RegSet};
use bpfdiff_model::helpers::Helper;

/// The limits of each width and of each shift count, and values whose bytes all differ.
const VALUES: [u64; 19] = [
    0,
    1,
    3,
    31,
    33,
    63,
    0x7f,
    0x80,
    0x8001,
    0x7fff_ffff,
    0x8000_0000,
    0xffff_ffff,
    1 << 32,
    0x1234_5678_9abc_def0,
    i64::MAX as u64,
    1 << 63,
    0xfedc_ba98_7654_3281,
    -7_i64 as u64,
    u64::MAX,
];
/// The number of vectors of a form whose only operands are its registers or its target.
const CONTROL_VECTOR_COUNT: usize = 10;
/// The offset from r10 of the word that a memory access uses.
pub(crate) const WORD_OFFSET: i32 = -8;

/// One instruction, with the state before it.
#[derive(Clone, Copy)]
pub(crate) struct Vector {
    pub(crate) insn: Insn,
    /// The value of `dst`, or of the word in memory.
    pub(crate) first: u64,
    /// The value of `src`.
    pub(crate) second: u64,
    /// The value of r0, for `cmpxchg`.
    pub(crate) expected: u64,
}

/// Returns a vector for each pair of values. Together they use every register in each role.
pub(crate) fn list_vectors(form: Form) -> Vec<Vector> {
    let registers: Vec<_> = RegSet::GENERAL.collect();
    let kind = form.kind();
    let pairs = VALUES.into_iter().flat_map(|first| VALUES.map(|second| (first, second)));
    let create_vector = |(index, (first, second)): (usize, (u64, u64))| {
        let dst = registers[index % registers.len()];
        let src = registers
            [(index + 1 + index / registers.len() % (registers.len() - 1)) % registers.len()];
        let mut insn = Insn::from_form(form);
        if form.has_src() {
            insn.src = src;
        }
        if form.has_imm() {
            insn.imm = if form.is_wide() { first as i64 } else { (second as i32).into() };
        }
        match kind {
            InsnKind::CallHelper => insn.imm = Helper::Identity.id().into(),
            InsnKind::LoadPacket(..) => insn.imm = index as i64 % 4,
            _ if kind.writes_memory() => insn.dst = Reg::FRAME,
            _ if kind.is_load() => (insn.dst, insn.src) = (dst, Reg::FRAME),
            InsnKind::Jump | InsnKind::LongJump | InsnKind::CallLocal | InsnKind::Exit => {}
            _ => insn.dst = dst,
        }
        if let Some(size) = kind.access_size().filter(|_| insn.base_register().is_some()) {
            insn.offset = WORD_OFFSET + (index * size.bytes() % 8) as i32;
        }
        let second = if matches!(kind, InsnKind::LoadPacket(..)) { second % 4 } else { second };
        // Most comparisons of `cmpxchg` succeed.
        let expected = if index % 3 == 0 {
            !first
        } else {
            first >> (8 * (insn.offset - WORD_OFFSET) as u32 % 64)
        };
        Vector { insn, first, second, expected }
    };
    let mut vectors: Vec<_> = pairs.enumerate().map(create_vector).collect();
    match kind {
        InsnKind::Jump
        | InsnKind::LongJump
        | InsnKind::CallLocal
        | InsnKind::CallHelper
        | InsnKind::Exit => {
            vectors.retain(|vector| vector.first == vector.second && vector.first != 0);
            vectors.truncate(CONTROL_VECTOR_COUNT);
        }
        // Each value also meets itself, in one register.
        InsnKind::Alu(..) | InsnKind::MovSx(..) | InsnKind::Branch(..) if form.has_src() => {
            for (value, reg) in VALUES.into_iter().zip(registers.into_iter().cycle()) {
                vectors.push(Vector {
                    insn: Insn { dst: reg, src: reg, ..Insn::from_form(form) },
                    first: value,
                    second: value,
                    expected: 0,
                });
            }
        }
        _ => {}
    }
    vectors
}
