//! The effect of one instruction on a [`Machine`].

use crate::{
    address::INPUT_START,
    arithmetic::{self, sign_extend},
    helpers::{ExpectedCall, Helper, HelperCall},
    linux,
    machine::{Flow, Machine},
    result::{Fault, StopReason, Undefined},
    tag::{Tag, Value},
};
use bpfdiff_isa::{
    AtomicOp, ByteOrder, Cond, HelperSet, Insn, InsnKind, Object, Reg, RegSet, Semantics, Size,
    Width,
};
use std::hint::select_unpredictable;

impl Machine {
    /// Executes `insn`, and returns the control transfer that the interpreter must perform.
    ///
    /// # Errors
    ///
    /// Fails if the instruction faults, or if its behaviour is undefined.
    #[inline(always)]
    pub fn execute(&mut self, insn: &Insn) -> Result<Flow, StopReason> {
        let dst = self.read_register(insn.dst);
        let src = Value::new(
            self.operand(insn),
            select_unpredictable(
                insn.form.has_src(),
                self.read_register(insn.src).tag,
                Tag::DEFINED,
            ),
        );
        let result = match insn.kind() {
            InsnKind::Alu(op, width, source) => Value::new(
                arithmetic::evaluate_alu(op, width, source, dst.bits, src.bits, self.semantics())?,
                Tag::for_alu_result(op, width, dst, src),
            ),
            InsnKind::Neg(width) => {
                Value::new(arithmetic::negate(width, dst.bits), dst.tag.to_scalar())
            }
            InsnKind::MovSx(size, width) => {
                Value::new(arithmetic::move_signed(size, width, src.bits), src.tag.to_scalar())
            }
            InsnKind::Swap(order, size) => Value::new(
                arithmetic::convert_byte_order(order, size, dst.bits, self.semantics()),
                dst.tag.to_scalar(),
            ),
            InsnKind::LoadImm => Value::defined(src.bits),
            InsnKind::Load(size) => self.load(src.add_offset(insn.offset), size)?,
            InsnKind::LoadSx(size) => {
                let loaded = self.load(src.add_offset(insn.offset), size)?;
                Value::new(sign_extend(loaded.bits, size.bits()), loaded.tag)
            }
            InsnKind::Store(size, _) => {
                self.store(dst.add_offset(insn.offset), size, src)?;
                return Ok(Flow::Next);
            }
            InsnKind::Branch(cond, width, _) => {
                if dst.tag.combine(src.tag) != Tag::DEFINED
                    && !self.is_pointer_comparison_defined(cond, width, dst, src)
                {
                    return Err(Undefined::Branch.into());
                }
                let is_taken = arithmetic::evaluate_condition(cond, width, dst.bits, src.bits);
                return Ok(if is_taken { Flow::Jump } else { Flow::Next });
            }
            InsnKind::Atomic(op, width) => return self.execute_atomic(insn, op, width),
            InsnKind::LoadPacket(size, _) => return self.execute_packet_load(insn, size),
            InsnKind::Jump | InsnKind::LongJump => return Ok(Flow::Jump),
            InsnKind::CallLocal => return Ok(Flow::Call),
            InsnKind::Exit if self.linux.loops.is_empty() => return Ok(Flow::Exit),
            InsnKind::Exit => return linux::exit_function(self),
            InsnKind::LoadAcquire(size) => self.load(check_alignment(src, insn, size)?, size)?,
            InsnKind::StoreRelease(size) => {
                self.store(check_alignment(dst, insn, size)?, size, src)?;
                return Ok(Flow::Next);
            }
            InsnKind::Cast(space) => linux::cast_address(space, src),
            InsnKind::MayGoto => return linux::execute_may_goto(self),
            InsnKind::JumpRegister => return Ok(Flow::JumpAddress(linux::get_code_address(dst)?)),
            InsnKind::CallBtf if self.dialect.has_context_argument() => {
                return linux::call_kfunc(self, insn.imm);
            }
            InsnKind::LoadObject(Object::Code) if self.dialect.has_context_argument() => {
                self.mark_undefined(insn.dst.into());
                return Ok(Flow::LoadAddress);
            }
            InsnKind::CallHelper => return self.call_helper(u64::from(insn.imm as u32)),
            InsnKind::CallRegister if self.semantics().contains(Semantics::CALLX_BY_ADDRESS) => {
                return Ok(Flow::CallAddress(dst.bits));
            }
            InsnKind::CallRegister if dst.tag == Tag::DEFINED => return self.call_helper(dst.bits),
            InsnKind::CallRegister => return Err(Undefined::Branch.into()),
            InsnKind::LoadObject(object) if self.dialect.has_context_argument() => {
                linux::load_object(self, object, insn.imm)?
            }
            InsnKind::CallBtf | InsnKind::LoadObject(_) => {
                return Err(Undefined::PlatformObject.into());
            }
            InsnKind::Undecodable => return Err(Undefined::Undecodable.into()),
            InsnKind::Continuation => return Err(Fault::UnsupportedInstruction.into()),
        };
        self.write_register(insn.dst, result);
        Ok(Flow::Next)
    }

    #[inline]
    fn load(&mut self, address: Value, size: Size) -> Result<Value, StopReason> {
        if address.tag == Tag::CONTEXT {
            return linux::load_context_field(self, address.bits, size);
        }
        let depth = self.depth();
        let (region, offset) = self.memory.translate(address, size, false, depth)?;
        let loaded = region.read(offset, size);
        Ok(Value::new(self.convert_little_endian(size, loaded.bits), loaded.tag))
    }

    #[inline]
    fn store(&mut self, address: Value, size: Size, value: Value) -> Result<(), StopReason> {
        if address.tag == Tag::CONTEXT {
            return linux::store_context_field(self, address.bits, size, value);
        }
        // A stack pointer that is stored outside its frame can outlive the frame. It must not
        // become valid again when the next call reuses that frame.
        let escapes = value.tag.frame_depth().unwrap_or(0) > address.tag.frame_depth().unwrap_or(0);
        let tag = if escapes { Tag::UNDEFINED } else { value.tag };
        let bits = self.convert_little_endian(size, value.bits);
        let depth = self.depth();
        let (region, offset) = self.memory.translate(address, size, true, depth)?;
        region.write(offset, size, Value::new(bits, tag));
        Ok(())
    }

    /// Converts `bits` between the dialect's byte order and the little-endian order in which a
    /// region reads and writes.
    #[inline]
    pub(crate) fn convert_little_endian(&self, size: Size, bits: u64) -> u64 {
        arithmetic::convert_byte_order(ByteOrder::Little, size, bits, self.semantics())
    }

    /// Returns true if comparing `dst` with `src` has the same result on all hosts. That requires
    /// two pointers into the same region, or a valid pointer and null.
    fn is_pointer_comparison_defined(
        &self,
        cond: Cond,
        width: Width,
        dst: Value,
        src: Value,
    ) -> bool {
        let is_valid = |pointer| self.memory.is_valid_pointer(pointer);
        let is_same_region = dst.is_in_same_region(src);
        match cond {
            Cond::Eq | Cond::Ne if is_same_region => true,
            _ if is_same_region && dst == src && cond != Cond::Set => true,
            _ if width == Width::W32 => false,
            Cond::Eq | Cond::Ne => {
                is_valid(dst) && src == Value::NULL || is_valid(src) && dst == Value::NULL
            }
            Cond::Gt | Cond::Ge | Cond::Lt | Cond::Le => {
                is_same_region && is_valid(dst) && is_valid(src)
            }
            _ => false,
        }
    }

    fn execute_atomic(
        &mut self,
        insn: &Insn,
        op: AtomicOp,
        width: Width,
    ) -> Result<Flow, StopReason> {
        let address = self.read_register(insn.dst).add_offset(insn.offset);
        let src = self.read_register(insn.src);
        let r0 = self.read_register(Reg::R0);
        let old = self.load(address, width.size())?;
        if !address.bits.is_multiple_of(width.size().bytes() as u64) {
            return Err(Undefined::MisalignedAtomic.into());
        }
        let tag = match op {
            AtomicOp::Xchg => src.tag,
            AtomicOp::CmpXchg => old.tag.combine(src.tag).combine(r0.tag),
            _ => old.tag.combine(src.tag),
        };
        let bits = arithmetic::evaluate_atomic(op, width, old.bits, src.bits, r0.bits);
        self.store(address, width.size(), Value::new(bits, tag))?;
        if let Some(fetch_register) = insn.written_register() {
            self.write_register(fetch_register, old);
        }
        Ok(Flow::Next)
    }

    /// Executes `ldabs` or `ldind`, which RFC 9669 leaves to the platform. No dialect defines a
    /// negative index or immediate.
    fn execute_packet_load(&mut self, insn: &Insn, size: Size) -> Result<Flow, StopReason> {
        if self.dialect.has_context_argument() {
            return linux::execute_packet_load(self, insn, size);
        }
        if !self.semantics().contains(Semantics::PLAIN_PACKET_LOADS) {
            return Err(Undefined::PlatformObject.into());
        }
        let index =
            if insn.form.has_src() { self.read_register(insn.src) } else { Value::defined(0) };
        if index.tag != Tag::DEFINED || i32::try_from(index.bits).is_err() || insn.imm < 0 {
            return Err(Undefined::UnprovableAccess.into());
        }
        let address = Value::new(INPUT_START + index.bits + insn.imm as u64, Tag::INPUT);
        let loaded = self.load(address, size)?;
        self.write_register(Reg::R0, loaded);
        Ok(Flow::Next)
    }

    fn call_helper(&mut self, id: u64) -> Result<Flow, StopReason> {
        match self.dialect.helper_set() {
            HelperSet::Registered => self.call_registered_helper(id),
            HelperSet::Linux => linux::call_helper(self, id),
        }
    }

    fn call_registered_helper(&mut self, id: u64) -> Result<Flow, StopReason> {
        let helper = Helper::from_id(id).ok_or(Fault::UnsupportedInstruction)?;
        if helper == Helper::Fail && !self.semantics().contains(Semantics::FALLIBLE_HELPERS) {
            return Err(Fault::UnsupportedInstruction.into());
        }
        let mut arguments = [0; 5];
        let mut defined = [true; 5];
        for (index, reg) in RegSet::ARGUMENTS.take(helper.arity()).enumerate() {
            arguments[index] = self.value(reg);
            defined[index] = self.is_defined(reg);
        }
        let call = HelperCall { helper, arguments };
        self.helper_calls.push(ExpectedCall { call, defined });
        let tag = match helper {
            Helper::Fail => return Err(Fault::HelperFailed.into()),
            Helper::Identity => self.read_register(Reg::R1).tag,
            Helper::Mix | Helper::StackAlignment => Tag::for_scalar(defined == [true; 5]),
        };
        self.write_register(Reg::R0, Value::new(call.result(), tag));
        self.clobber_registers(RegSet::ARGUMENTS);
        Ok(Flow::Next)
    }
}

/// Returns the address that `insn` accesses through `base`, if it is a multiple of `size`.
fn check_alignment(base: Value, insn: &Insn, size: Size) -> Result<Value, Undefined> {
    let address = base.add_offset(insn.offset);
    let is_aligned = address.bits.is_multiple_of(size.bytes() as u64);
    if is_aligned { Ok(address) } else { Err(Undefined::MisalignedAtomic) }
}
