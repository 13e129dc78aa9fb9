//! Builds the program that runs vectors, and returns a hash of their results.

use crate::vectors::{Vector, WORD_OFFSET};
use bpfdiff_ir::{FunctionId, Lowered, Node, Program};
use bpfdiff_isa::{AluOp, AtomicOp, ByteOrder, Dialect, Insn, InsnKind, Reg, RegSet, Size, Width};
use bpfdiff_testcase::Case;

const HASH_MULTIPLIER: i32 = 0x2545_f491;
const HASH_ROTATION: i32 = 7;
/// The input of `ldabs` and `ldind`.
const PACKET: [u8; 16] = *b"\x80\x01\xfe\x7f\x12\x34\x56\x9a\xbc\xde\xf0\x0f\x55\xaa\x00\xff";

/// A set of forms that loads constants, accesses the stack and computes a hash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scaffold {
    /// `lddw`, `stxdw`, `ldxdw`, `be64`, `mul imm` and `add reg`.
    Wide,
    /// `mov32 imm`, `or imm`, `stw`, `ldxw`, `lsh imm`, `rsh imm`, `mov reg`, `or reg` and `sub reg`.
    Narrow,
}

impl Scaffold {
    pub(crate) const ALL: [Self; 2] = [Self::Wide, Self::Narrow];

    /// Returns the program that runs `vectors`. Unless `has_subject`, it omits their instructions.
    pub(crate) fn build_case(self, vectors: &[Vector], has_subject: bool) -> Case {
        let mut builder = Builder {
            scaffold: self,
            program: Program::new(Dialect::Rfc9669),
            function: FunctionId::ENTRY,
            hash: None,
        };
        for vector in vectors {
            builder.emit_vector(vector, has_subject);
        }
        if builder.hash != Some(Reg::R0) {
            builder.move_hash(Reg::R0);
        }
        builder.emit(Insn::EXIT);
        let mut lowered = Lowered::default();
        lowered.lower(&builder.program).expect("every jump is short");
        lowered.case
    }
}

struct Builder {
    scaffold: Scaffold,
    program: Program,
    function: FunctionId,
    /// The register with the hash of the results so far, once there is one.
    hash: Option<Reg>,
}

impl Builder {
    fn emit(&mut self, insn: Insn) {
        self.program.push(self.function, Node::Insn(insn));
    }

    fn emit_node(&mut self, node: Node) {
        self.program.push(self.function, node);
    }

    fn set_register(&mut self, reg: Reg, value: u64) {
        if self.scaffold == Scaffold::Wide {
            return self.emit(Insn {
                dst: reg,
                imm: value as i64,
                ..Insn::from_kind(InsnKind::LoadImm)
            });
        }
        // Each immediate is nonnegative, so that no sign is extended.
        let mut shifts =
            [44, 22, 0].into_iter().skip_while(|&shift| shift > 0 && value >> shift == 0);
        let get_chunk = |shift: u32| (value >> shift) as i32 & 0x3f_ffff;
        self.emit(Insn::alu_imm(
            AluOp::Mov,
            Width::W32,
            reg,
            get_chunk(shifts.next().expect("the last shift is kept")),
        ));
        for shift in shifts {
            self.emit(Insn::alu_imm(AluOp::Lsh, Width::W64, reg, 22));
            self.emit(Insn::alu_imm(AluOp::Or, Width::W64, reg, get_chunk(shift)));
        }
    }

    fn move_hash(&mut self, dst: Reg) {
        match (self.hash.replace(dst), self.scaffold) {
            (None, _) => self.set_register(dst, 0),
            (Some(src), Scaffold::Wide) => {
                self.set_register(dst, 0);
                self.emit(Insn::alu_reg(AluOp::Add, Width::W64, dst, src));
            }
            (Some(src), Scaffold::Narrow) => {
                self.emit(Insn::alu_reg(AluOp::Mov, Width::W64, dst, src))
            }
        }
    }

    /// Mixes `reg` into the hash. It overwrites `scratch`.
    fn hash_register(&mut self, reg: Reg, scratch: Reg) {
        // The first result is the hash, which keeps the program of one vector short.
        let Some(hash) = self.hash else { return self.hash = Some(reg) };
        if self.scaffold == Scaffold::Wide {
            self.emit(Insn {
                dst: hash,
                ..Insn::from_kind(InsnKind::Swap(ByteOrder::Big, Size::DW))
            });
            self.emit(Insn::alu_imm(AluOp::Mul, Width::W64, hash, HASH_MULTIPLIER));
            self.emit(Insn::alu_reg(AluOp::Add, Width::W64, hash, reg));
        } else {
            self.emit(Insn::alu_reg(AluOp::Mov, Width::W64, scratch, hash));
            self.emit(Insn::alu_imm(AluOp::Lsh, Width::W64, hash, HASH_ROTATION));
            self.emit(Insn::alu_imm(AluOp::Rsh, Width::W64, scratch, 64 - HASH_ROTATION));
            self.emit(Insn::alu_reg(AluOp::Or, Width::W64, hash, scratch));
            self.emit(Insn::alu_reg(AluOp::Sub, Width::W64, hash, reg));
        }
    }

    fn set_word(&mut self, value: u64, scratch: Reg) {
        if self.scaffold == Scaffold::Wide {
            self.set_register(scratch, value);
            self.emit(Insn::store(Size::DW, Reg::FRAME, WORD_OFFSET, scratch));
        } else {
            self.emit(Insn::store_imm(Size::W, Reg::FRAME, WORD_OFFSET, value as i32));
            self.emit(Insn::store_imm(Size::W, Reg::FRAME, WORD_OFFSET + 4, (value >> 32) as i32));
        }
    }

    fn hash_word(&mut self, [first, second, scratch]: [Reg; 3]) {
        let parts: &[_] = if self.scaffold == Scaffold::Wide {
            &[(Size::DW, 0, first)]
        } else {
            &[(Size::W, 0, first), (Size::W, 4, second)]
        };
        for &(size, offset, reg) in parts {
            self.emit(Insn::load(size, reg, Reg::FRAME, WORD_OFFSET + offset));
            self.hash_register(reg, scratch);
        }
    }

    fn emit_vector(&mut self, vector: &Vector, has_subject: bool) {
        let Vector { insn, first, second, expected } = *vector;
        let kind = insn.kind();
        let is_call =
            matches!(kind, InsnKind::CallHelper | InsnKind::CallLocal | InsnKind::LoadPacket(..));
        let mut free = (if is_call { RegSet::CALLEE_SAVED } else { RegSet::GENERAL - Reg::R0 })
            - insn.dst
            - insn.src;
        match self.hash {
            Some(hash) if !free.contains(hash) => {
                self.move_hash(free.last().expect("a register is free"))
            }
            _ => {}
        }
        free -= self.hash.into_iter().collect::<RegSet>();
        let [marker, scratch] = [(); 2].map(|()| free.next().expect("two registers are free"));

        // A register that is only written gets a value too, so that the program returns without the subject.
        if insn.base_register().is_some() {
            self.set_word(first, scratch);
        }
        if matches!(kind, InsnKind::Atomic(AtomicOp::CmpXchg, _)) {
            self.set_register(Reg::R0, expected);
        }
        if insn.dst != Reg::FRAME
            && (!has_subject || insn.read_registers().contains(insn.dst) || kind == InsnKind::Exit)
        {
            self.set_register(insn.dst, first);
        }
        if insn.form.has_src() && insn.src != Reg::FRAME && insn.src != insn.dst {
            self.set_register(insn.src, second);
        }
        let mut result = insn.written_register();
        match kind {
            InsnKind::Exit => result = Some(Reg::R0),
            _ if !has_subject => result = result.or((insn.dst != Reg::FRAME).then_some(insn.dst)),
            InsnKind::Branch(..) | InsnKind::Jump | InsnKind::LongJump => {
                self.emit_jump(insn, marker, first);
                result = Some(marker);
            }
            InsnKind::CallLocal | InsnKind::CallHelper => {
                self.emit_call(insn, marker, first);
                self.hash_register(marker, scratch);
                // What helper 5 returns differs among runtimes.
                result = result.filter(|_| kind == InsnKind::CallLocal);
            }
            _ => {
                if matches!(kind, InsnKind::LoadPacket(..)) {
                    self.program.memory = PACKET.into();
                }
                self.emit(insn);
            }
        }
        if let Some(reg) = result {
            self.hash_register(reg, scratch);
        }
        if kind.writes_memory() {
            self.hash_word([
                marker,
                free.next().expect("a store leaves a third register free"),
                scratch,
            ]);
        }
    }

    /// Emits `jump`, after which `marker` shows the path.
    fn emit_jump(&mut self, jump: Insn, marker: Reg, value: u64) {
        let [second, first, end] = [(); 3].map(|()| self.program.new_label());
        self.set_register(marker, 1);
        self.emit_node(Node::Jump(jump, first));
        self.emit_node(Node::Label(second));
        self.set_register(marker, 2);
        if !jump.kind().is_terminator() {
            return self.emit_node(Node::Label(first));
        }
        // Some verifiers reject unreachable code, so an unconditional jump comes back to what it skips.
        self.emit_node(Node::Jump(jump, end));
        self.emit_node(Node::Label(first));
        self.set_register(marker, value);
        self.emit_node(Node::Jump(jump, second));
        self.emit_node(Node::Label(end));
    }

    /// Emits `call`, which has to preserve `marker`.
    fn emit_call(&mut self, call: Insn, marker: Reg, value: u64) {
        self.set_register(marker, value);
        if call.kind() == InsnKind::CallHelper {
            self.set_register(Reg::R1, value);
            return self.emit(call);
        }
        let entry = self.program.new_label();
        self.emit_node(Node::Jump(call, entry));
        self.function = self.program.add_function();
        self.emit_node(Node::Label(entry));
        self.set_register(marker, 0);
        self.set_register(Reg::R0, !value);
        self.emit(Insn::EXIT);
        self.function = FunctionId::ENTRY;
    }
}
