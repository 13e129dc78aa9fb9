//! Sequences that have the effect of one instruction, but use other instruction forms.

use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Dialect, Features, Insn, InsnKind, Reg, Semantics, Size, Source, Width};

/// The number of bits that each step of [`build_constant`] adds. The immediates stay nonnegative.
const CONSTANT_CHUNK_BITS: u32 = 22;

/// Returns nodes that set `reg` to `value`, in one of two ways according to `round`. The way of an
/// even round has no `mov`, and the way of an odd round no `lddw`.
pub(crate) fn build_constant(reg: Reg, value: u64, dialect: Dialect, round: usize) -> Vec<Node> {
    if round.is_multiple_of(2) && dialect.features().contains(Features::LDDW) {
        return vec![Node::Insn(Insn {
            dst: reg,
            imm: value as i64,
            ..Insn::from_kind(InsnKind::LoadImm)
        })];
    }
    let get_chunk =
        |index: u32| ((value >> (index * CONSTANT_CHUNK_BITS)) % (1 << CONSTANT_CHUNK_BITS)) as i32;
    let mut insns = vec![Insn::alu_imm(AluOp::Mov, Width::W32, reg, get_chunk(2))];
    for index in [1, 0] {
        insns.push(Insn::alu_imm(AluOp::Lsh, Width::W64, reg, CONSTANT_CHUNK_BITS as i32));
        insns.push(Insn::alu_imm(AluOp::Or, Width::W64, reg, get_chunk(index)));
    }
    insns.into_iter().map(Node::Insn).collect()
}

/// Returns immediate stores that write `value` where `store` writes, none of which has its form.
/// Returns `None` for `stb`, and if an offset would overflow.
pub(crate) fn split_store(store: Insn, value: u64, dialect: Dialect) -> Option<Vec<Node>> {
    let InsnKind::Store(size, source) = store.kind() else { return None };
    let part_size = match (size, source) {
        (Size::DW, _) => Size::W,
        (size, Source::Reg) => size,
        (Size::W, Source::Imm) => Size::H,
        (Size::H, Source::Imm) => Size::B,
        (Size::B, Source::Imm) => return None,
    };
    let part_count = size.bytes() / part_size.bytes();
    let is_big_endian = dialect.semantics().contains(Semantics::BIG_ENDIAN);
    let create_store = |index: usize| {
        let significance = if is_big_endian { part_count - 1 - index } else { index };
        let part = (value >> (significance as u32 * part_size.bits())) & part_size.mask();
        let offset = i16::try_from(store.offset + (index * part_size.bytes()) as i32).ok()?;
        Some(Node::Insn(Insn::store_imm(part_size, store.dst, offset.into(), part as i32)))
    };
    (0..part_count).map(create_store).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use bpfdiff_ir::{FunctionId, Lowered, Program};
    use bpfdiff_model::{ExecutionResult, Model};

    const VALUE: u64 = 0xf123_4567_89ab_cdef;

    fn run_nodes(dialect: Dialect, nodes: &[Node]) -> ExecutionResult {
        let mut program = Program::new(dialect);
        for &node in nodes.iter().chain(&[Node::Insn(Insn::EXIT)]) {
            program.push(FunctionId::ENTRY, node);
        }
        let mut lowered = Lowered::default();
        lowered.lower(&program).unwrap();
        Model::default().run(&lowered.case, &mut ())
    }

    #[test]
    fn both_ways_build_the_same_constant() {
        for (dialect, round) in [(Dialect::Rfc9669, 0), (Dialect::Rfc9669, 1), (Dialect::SbpfV2, 0)]
        {
            let nodes = build_constant(Reg::R0, VALUE, dialect, round);
            assert_eq!(run_nodes(dialect, &nodes), ExecutionResult::Returned(VALUE));
        }
    }

    #[test]
    fn a_split_store_writes_the_same_bytes() {
        for dialect in [Dialect::Rfc9669, Dialect::LinuxBigEndian] {
            for size in [Size::H, Size::W, Size::DW] {
                for store in [
                    Insn::store(size, Reg::FRAME, -8, Reg::R2),
                    Insn::store_imm(size, Reg::FRAME, -8, 0),
                ] {
                    let mut nodes = split_store(store, VALUE, dialect).unwrap();
                    assert!(nodes.iter().all(|node| node.insn().unwrap().form != store.form));
                    nodes.push(Node::Insn(Insn::load(size, Reg::R0, Reg::FRAME, -8)));
                    let expected = VALUE & size.mask() & dialect.result_width().mask();
                    assert_eq!(run_nodes(dialect, &nodes), ExecutionResult::Returned(expected));
                }
            }
        }
    }
}
