//! Lowers IR to bytecode, and records the source node of each slot.

use crate::{
    constant::{lower_wide_constant, to_immediate},
    program::{FunctionId, Label, Node, Program, Site},
};
use bpfdiff_isa::{AluOp, Code, Dialect, Insn, InsnKind, Object, Slot, Width};
use bpfdiff_model::TEXT_START;
use bpfdiff_testcase::Case;

/// The slot of a label that no node binds.
const UNBOUND: Slot = Slot(i32::MAX as u32);

/// The distance of the jump at this slot does not fit in its offset field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the jump at slot {0} is out of range for a 16-bit offset")]
pub struct JumpTooFar(pub Slot);

/// A lowered program. Lowering another program into it reuses its buffers.
#[derive(Clone, Debug)]
pub struct Lowered {
    /// The bytecode, with the inputs of the IR program.
    pub case: Case,
    /// The first slot of each node, in layout order. A node without slots has that of the next one.
    node_slots: Vec<Slot>,
    /// The functions in layout order, each with the index in `node_slots` of its first node.
    function_starts: Vec<(FunctionId, usize)>,
    in_body: Vec<bool>,
    /// The slot of each label.
    label_slots: Vec<Slot>,
    /// The nodes that reference a label, each with its first slot.
    label_references: Vec<(Slot, Node)>,
}

impl Default for Lowered {
    fn default() -> Self {
        Self {
            case: Case::new(Code::new(Dialect::Rfc9669)),
            node_slots: Vec::new(),
            function_starts: Vec::new(),
            in_body: Vec::new(),
            label_slots: Vec::new(),
            label_references: Vec::new(),
        }
    }
}

impl Lowered {
    /// Replaces `self` with the lowered form of `program`, in which each referenced label must be
    /// bound.
    ///
    /// # Errors
    ///
    /// Fails if the distance of a jump exceeds the range of its offset field.
    pub fn lower(&mut self, program: &Program) -> Result<(), JumpTooFar> {
        self.case.memory.clone_from(&program.memory);
        self.case.environment.copy_from(&program.environment);
        self.case.settings = program.settings;
        self.case.saves_registers = program.saves_registers;
        self.case.must_not_crash = false;
        let mut code = std::mem::replace(&mut self.case.code, Code::new(program.dialect));
        let result = code.rewrite(program.dialect, |slots| {
            self.emit_slots(program, slots);
            self.resolve_labels(program.dialect, slots)
        });
        self.case.code = code;
        self.case.environment.translate_code_positions(|label| {
            self.label_slots.get(label as usize).filter(|&&slot| slot != UNBOUND).map(|slot| slot.0)
        });
        result
    }

    /// Returns the position of the node that `slot` was lowered from, or `None` if `slot` is out of
    /// range.
    pub fn source_site(&self, slot: Slot) -> Option<Site> {
        if slot.index() >= self.in_body.len() {
            return None;
        }
        let node_index = self.node_slots.partition_point(|&start| start <= slot).checked_sub(1)?;
        let function_count =
            self.function_starts.partition_point(|&(_, start)| start <= node_index);
        let (function, start) = self.function_starts[function_count - 1];
        Some(Site { function, index: (node_index - start) as u32 })
    }

    /// Returns, for each slot, whether it is neither padding nor part of a prologue or an epilogue.
    pub fn in_body(&self) -> &[bool] {
        &self.in_body
    }

    /// Appends the instructions of `program` to `slots`, with placeholders for label references.
    fn emit_slots(&mut self, program: &Program, slots: &mut Vec<Insn>) {
        self.node_slots.clear();
        self.function_starts.clear();
        self.in_body.clear();
        self.label_references.clear();
        self.label_slots.clear();
        self.label_slots.resize(program.label_count(), UNBOUND);
        for function in program.functions() {
            let mut in_body = true;
            self.function_starts.push((function, self.node_slots.len()));
            for node in program.nodes(function) {
                let slot = Slot(slots.len() as u32);
                self.node_slots.push(slot);
                match *node {
                    Node::Insn(insn) | Node::Access(insn, ..) => insn.push_to(slots),
                    Node::Jump(insn, _) => {
                        self.label_references.push((slot, *node));
                        slots.push(insn);
                    }
                    Node::Index { pointer, index, .. } => {
                        slots.push(Insn::alu_reg(AluOp::Add, Width::W64, pointer, index))
                    }
                    Node::Constant(dst, value) => match to_immediate(value) {
                        Some(imm) => slots.push(Insn::alu_imm(AluOp::Mov, Width::W64, dst, imm)),
                        None => slots.extend(lower_wide_constant(program.dialect, dst, value)),
                    },
                    Node::CodeAddress(dst, ..) => {
                        self.label_references.push((slot, *node));
                        slots.extend(lower_wide_constant(program.dialect, dst, 0));
                    }
                    Node::Padding(insn, count) => {
                        self.in_body.resize(slots.len(), in_body);
                        slots.resize(slots.len() + count as usize, insn);
                        self.in_body.resize(slots.len(), false);
                    }
                    Node::Label(label) => self.label_slots[label.0 as usize] = slot,
                    Node::BodyStart => {
                        self.in_body.resize(slots.len(), in_body);
                        in_body = true;
                    }
                    Node::BodyEnd => {
                        self.in_body.resize(slots.len(), in_body);
                        in_body = false;
                    }
                    Node::OmittedCheck(..) | Node::Removed => {}
                }
            }
            self.in_body.resize(slots.len(), in_body);
        }
    }

    /// Patches the jump offsets and the code addresses in `slots`.
    fn resolve_labels(&self, dialect: Dialect, slots: &mut [Insn]) -> Result<(), JumpTooFar> {
        let get_label_slot = |label: Label| self.label_slots[label.0 as usize].0;
        for &(slot, node) in &self.label_references {
            match node {
                Node::Jump(insn, label) => {
                    let distance = get_label_slot(label) as i32 - slot.0 as i32 - 1;
                    if i16::try_from(distance).is_err() && !has_32_bit_offset(&insn) {
                        return Err(JumpTooFar(slot));
                    }
                    slots[slot.index()].offset = distance;
                }
                Node::CodeAddress(dst, label, _) if dialect.has_context_argument() => {
                    let distance = get_label_slot(label).wrapping_sub(slot.0 + 1);
                    slots[slot.index()] = Insn::load_object(Object::Code, dst, distance, 0);
                }
                Node::CodeAddress(dst, label, byte_offset) => {
                    let address = TEXT_START + 8 * u64::from(get_label_slot(label));
                    let insns =
                        lower_wide_constant(dialect, dst, address.wrapping_add(byte_offset as u64));
                    slots[slot.index()..][..2].copy_from_slice(&insns);
                }
                _ => unreachable!("expected a node that references a label, got {node:?}"),
            }
        }
        Ok(())
    }
}

fn has_32_bit_offset(insn: &Insn) -> bool {
    matches!(insn.kind(), InsnKind::LongJump | InsnKind::CallLocal)
}
