//! Generates the packet, packet bounds checks, calls of the packet helpers and legacy packet loads.

use super::{CompoundGenerator, Family};
use crate::{
    addressing::AccessKind,
    builder::{Builder, EmitResult, Unsatisfiable},
    config,
    generators::arithmetic::DestinationUse,
    pointer::{MemoryRegion, Pointer},
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{AluOp, Cond, Features, Insn, InsnKind, Reg, RegSet, Size, Source, Width};
use bpfdiff_model::{ContextLayout, LinuxHelper};
use bpfdiff_testcase::ProgramType;

pub(super) const GENERATORS: &[CompoundGenerator] = &[
    CompoundGenerator::new(Family::Packet, 3, Features::MAPS, Builder::generate_bounds_check),
    CompoundGenerator::new(
        Family::Packet,
        1,
        Features::PACKET_HELPERS,
        Builder::generate_packet_helper_call,
    ),
    CompoundGenerator::new(Family::Packet, 2, Features::MAPS, Builder::generate_legacy_load),
];

impl Builder {
    /// Fills the environment's packet, which must be empty, with random bytes.
    pub(crate) fn generate_packet(&mut self) {
        let hidden_bytes = self.profile.program_type.hidden_packet_bytes() as u32;
        let len = hidden_bytes + self.rng.next_in_range(config::PACKET_SIZES);
        let bytes = (0..len).map(|_| self.rng.next_u64() as u8);
        self.program.environment.packet.extend(bytes);
    }

    /// Returns the number of packet bytes that the program sees.
    pub(super) fn get_packet_len(&self) -> u32 {
        (self.program.environment.packet.len() - self.profile.program_type.hidden_packet_bytes())
            as u32
    }

    /// Emits a check that a range of bytes is inside the packet, and opens the block that it
    /// guards.
    fn generate_bounds_check(&mut self) -> EmitResult {
        (self.profile.program_type != ProgramType::Socket).ok_or(Unsatisfiable)?;
        let range_start = self.allocate_scratch_register()?;
        let packet_end = self.allocate_scratch_register()?;
        let range_end = self.allocate_scratch_register()?;
        let layout = ContextLayout::for_program_type(self.program.environment.program_type);
        self.emit_pointer(packet_end, Pointer::CONTEXT)?;
        self.emit_insn(Insn::load(Size::W, range_start, packet_end, layout.data_offset));
        self.emit_insn(Insn::load(Size::W, packet_end, packet_end, layout.data_end_offset));
        self.types.invalidate(RegSet::from(range_start) | packet_end | range_end);

        let mut max_length = self.program.environment.packet.len() as u32;
        if self.rng.next_bool()
            && let Ok(index) = self.prepare_destination(DestinationUse::Lossy, Width::W64, None)
        {
            let mask = self.rng.choose(&config::PACKET_INDEX_MASKS);
            self.emit_insn(Insn::alu_imm(AluOp::And, Width::W64, index, mask));
            self.record_result(index);
            self.emit_insn(Insn::alu_reg(AluOp::Add, Width::W64, range_start, index));
            max_length = max_length.saturating_sub(self.get_value(index) as u32).max(1);
        }
        let random_length = self.rng.next_in_range(1..=max_length);
        let length = self.rng.choose(&[
            max_length,
            max_length,
            max_length,
            random_length,
            random_length,
            random_length,
            random_length,
            max_length + 1,
        ]);
        // A check that also fails on `range_end == packet_end` validates one extra byte.
        let (cond, dst, src, extra_bytes) = self.rng.choose(&[
            (Cond::Gt, range_end, packet_end, 0),
            (Cond::Lt, packet_end, range_end, 0),
            (Cond::Ge, range_end, packet_end, 1),
            (Cond::Le, packet_end, range_end, 1),
        ]);
        let length = length.max(1 + extra_bytes);
        let end_offset = (length - extra_bytes) as i32;
        self.emit_insn(Insn::alu_reg(AluOp::Mov, Width::W64, range_end, range_start));
        self.emit_insn(Insn::alu_imm(AluOp::Add, Width::W64, range_end, end_offset));
        let check =
            Insn { dst, src, ..Insn::from_kind(InsnKind::Branch(cond, Width::W64, Source::Reg)) };
        let region = MemoryRegion::Packet {
            length: length as u8,
            statement_id: self.statement_count as u16,
        };
        self.open_guarded_block(check, range_start, region);
        Ok(())
    }

    fn generate_packet_helper_call(&mut self) -> EmitResult {
        self.begin_helper_call()?;
        let helper = *self.rng.choose(match self.profile.program_type {
            ProgramType::Xdp => &[
                &LinuxHelper::XDP_GET_BUFF_LEN,
                &LinuxHelper::XDP_LOAD_BYTES,
                &LinuxHelper::XDP_STORE_BYTES,
            ][..],
            ProgramType::Tc => &[&LinuxHelper::SKB_LOAD_BYTES, &LinuxHelper::SKB_STORE_BYTES],
            ProgramType::Socket => &[&LinuxHelper::SKB_LOAD_BYTES],
        });
        if helper != LinuxHelper::XDP_GET_BUFF_LEN {
            // A failed load leaves the buffer undefined, so only a store may be out of range.
            self.pass_copy_arguments(
                [LinuxHelper::XDP_STORE_BYTES, LinuxHelper::SKB_STORE_BYTES].contains(&helper),
            )?;
        }
        if helper == LinuxHelper::SKB_STORE_BYTES {
            let flags = self.rng.next_below(4);
            self.pass_constant(Reg::R5, flags.into());
        }
        self.pass_pointer(Reg::R1, Pointer::CONTEXT)?;
        self.finish_helper_call(&helper);
        if helper == LinuxHelper::SKB_STORE_BYTES {
            self.invalidate_packet_pointers();
        }
        Ok(())
    }

    /// Emits an `ldabs` or an `ldind`. In a callee it is sometimes out of range, which returns 0.
    fn generate_legacy_load(&mut self) -> EmitResult {
        self.require_features(Features::PACKET_LOADS)?;
        self.require_unconstrained_exit()?;
        let can_load =
            self.profile.program_type.has_socket_buffer() && !self.loop_counters.contains(Reg::R6);
        can_load.ok_or(Unsatisfiable)?;
        self.has_early_exit = true;
        self.require_no_caller_saved_counter()?;
        self.pass_pointer(Reg::R6, Pointer::CONTEXT)?;
        self.begin_helper_call()?;

        let size = self.rng.choose(&[Size::B, Size::H, Size::W]);
        let max_offset = self.get_packet_len() - size.bytes() as u32;
        let offset = self.choose_copy_offset(max_offset, self.depth() > 0).min(i32::MAX as u32);
        let source = self.rng.choose(&Source::ALL);
        let mut load =
            Insn { imm: offset.into(), ..Insn::from_kind(InsnKind::LoadPacket(size, source)) };
        if source == Source::Reg {
            // The sum has 32 bits, so either operand may be negative.
            load.imm = self.rng.next_immediate().into();
            let index = offset.wrapping_sub(load.imm as u32);
            let index = self.rng.randomize_ignored_bits(index.into(), Width::W32);
            load.src = self.choose_register(self.writable_registers())?;
            self.pass_constant(load.src, index);
            self.live -= load.src;
        }
        self.fold_live_values(RegSet::CALLER_SAVED);
        self.emit(Node::Insn(load));
        self.record_call_results(Reg::R0.into());
        self.reserved = RegSet::NONE;
        Ok(())
    }

    /// Chooses an offset up to `max_offset`, or sometimes a larger one if `may_fail` is true.
    pub(super) fn choose_copy_offset(&mut self, max_offset: u32, may_fail: bool) -> u32 {
        let random_offset = self.rng.next_below(max_offset + 1);
        if may_fail && self.rng.next_bool_with(config::OUT_OF_RANGE_ARGUMENT) {
            self.rng.choose(&[max_offset + 1, 0xffff, 0x1_0000, u32::MAX])
        } else {
            self.rng.choose(&[0, max_offset, random_offset])
        }
    }

    /// Passes a pointer to `len` writable bytes outside the packet in `reg`.
    pub(super) fn pass_buffer(&mut self, reg: Reg, len: u32) -> EmitResult {
        // The target of an atomic operation has the same constraints.
        let region = self.choose_region(AccessKind::Atomic, len as usize)?;
        let buffer = self.choose_buffer(region, len as usize)?;
        self.pass_pointer(reg, buffer)
    }

    /// Passes a packet offset in r2, a buffer in r3 and a length in r4. The range is inside the
    /// packet unless `may_fail` is true.
    fn pass_copy_arguments(&mut self, may_fail: bool) -> EmitResult {
        let packet_len = self.get_packet_len();
        let len = self.rng.next_in_range(1..=packet_len.min(config::MAX_PACKET_COPY_BYTES));
        let offset = self.choose_copy_offset(packet_len - len, may_fail);
        let offset = self.rng.randomize_ignored_bits(offset.into(), Width::W32);
        if may_fail {
            self.set_operand_value(Reg::R2, offset);
        } else {
            self.emit_constant(Reg::R2, offset);
        }
        self.reserved |= Reg::R2;
        self.pass_constant(Reg::R4, len.into());
        self.pass_buffer(Reg::R3, len)
    }
}
