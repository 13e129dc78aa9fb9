//! Generates dynptrs over the input memory and over the packet, and operations on them.

use super::{CompoundGenerator, Family};
use crate::{
    builder::{Builder, EmitResult},
    config,
    pointer::{MemoryRegion, Pointer},
};
use bpfdiff_isa::{Cond, Features, Insn, Reg, Width};
use bpfdiff_model::LinuxHelper;
use bpfdiff_testcase::ProgramType;

pub(super) const GENERATORS: &[CompoundGenerator] = &[
    CompoundGenerator::new(Family::Map, 2, Features::DYNPTRS, Builder::generate_memory_dynptr),
    CompoundGenerator::new(
        Family::Packet,
        2,
        Features::PACKET_DYNPTRS,
        Builder::generate_packet_dynptr,
    ),
];

#[derive(Clone, Copy)]
struct Dynptr {
    /// Its offset from r10.
    stack_offset: i32,
    size: u32,
    is_packet: bool,
}

impl Builder {
    fn generate_memory_dynptr(&mut self) -> EmitResult {
        let stack_offset = self.find_stack_object_offset()?;
        self.begin_helper_call()?;
        let size =
            self.rng.next_in_range(1..=self.get_usable_range(MemoryRegion::Input).len() as u32);
        let start = self.choose_buffer(MemoryRegion::Input, size as usize)?;
        self.pass_pointer(Reg::R1, start)?;
        self.pass_constant(Reg::R2, size.into());
        self.pass_constant(Reg::R3, 0);
        self.pass_stack_pointer(Reg::R4, stack_offset)?;
        self.finish_helper_call(&LinuxHelper::DYNPTR_FROM_MEM);
        self.emit_dynptr_operations(Dynptr { stack_offset, size, is_packet: false })
    }

    fn generate_packet_dynptr(&mut self) -> EmitResult {
        let stack_offset = self.find_stack_object_offset()?;
        self.begin_helper_call()?;
        self.pass_pointer(Reg::R1, Pointer::CONTEXT)?;
        self.pass_constant(Reg::R2, 0);
        self.pass_stack_pointer(Reg::R3, stack_offset)?;
        let is_xdp = self.profile.program_type == ProgramType::Xdp;
        self.finish_helper_call(if is_xdp {
            &LinuxHelper::DYNPTR_FROM_XDP
        } else {
            &LinuxHelper::DYNPTR_FROM_SKB
        });
        self.emit_dynptr_operations(Dynptr {
            stack_offset,
            size: self.get_packet_len(),
            is_packet: true,
        })
    }

    fn emit_dynptr_operations(&mut self, dynptr: Dynptr) -> EmitResult {
        for _ in 0..self.rng.next_in_range(config::DYNPTR_OPERATIONS) {
            self.begin_helper_call()?;
            let len = self.rng.next_in_range(1..=dynptr.size.min(config::MAX_PACKET_COPY_BYTES));
            let can_slice = !dynptr.is_packet || self.profile.program_type != ProgramType::Socket;
            match self.rng.next_below(3) {
                0 => self.emit_dynptr_write(dynptr, len)?,
                1 if can_slice => self.emit_dynptr_slice(dynptr, len)?,
                _ => self.emit_dynptr_read(dynptr, len)?,
            }
        }
        Ok(())
    }

    fn emit_dynptr_read(&mut self, dynptr: Dynptr, len: u32) -> EmitResult {
        // A failed read leaves the buffer undefined.
        let offset = self.choose_copy_offset(dynptr.size - len, false);
        self.pass_buffer(Reg::R1, len)?;
        self.pass_constant(Reg::R2, len.into());
        self.pass_stack_pointer(Reg::R3, dynptr.stack_offset)?;
        self.pass_constant(Reg::R4, offset.into());
        self.pass_constant(Reg::R5, 0);
        self.finish_helper_call(&LinuxHelper::DYNPTR_READ);
        Ok(())
    }

    /// Passes `dynptr` in r1, and in r2 the offset of `len` bytes that are sometimes out of range.
    fn pass_dynptr_range(&mut self, dynptr: Dynptr, len: u32) -> EmitResult {
        let offset = self.choose_copy_offset(dynptr.size - len, true);
        self.pass_constant(Reg::R2, offset.into());
        self.pass_stack_pointer(Reg::R1, dynptr.stack_offset)
    }

    fn emit_dynptr_write(&mut self, dynptr: Dynptr, len: u32) -> EmitResult {
        self.pass_buffer(Reg::R3, len)?;
        self.pass_dynptr_range(dynptr, len)?;
        self.pass_constant(Reg::R4, len.into());
        self.pass_constant(Reg::R5, 0);
        self.finish_helper_call(&LinuxHelper::DYNPTR_WRITE);
        self.invalidate_packet_pointers();
        Ok(())
    }

    /// Obtains a pointer to `len` bytes of `dynptr`, and emits a null check and some accesses.
    fn emit_dynptr_slice(&mut self, dynptr: Dynptr, len: u32) -> EmitResult {
        self.pass_dynptr_range(dynptr, len)?;
        if dynptr.is_packet {
            self.pass_buffer(Reg::R3, len)?;
            self.pass_constant(Reg::R4, len.into());
            self.finish_helper_call(&LinuxHelper::DYNPTR_SLICE_RDWR);
            self.invalidate_packet_pointers();
        } else {
            self.pass_constant(Reg::R3, len.into());
            self.finish_helper_call(&LinuxHelper::DYNPTR_DATA);
        }
        let region =
            MemoryRegion::Packet { length: len as u8, statement_id: self.statement_count as u16 };
        self.invalidate_pointers(|_, other| other == region);
        self.open_guarded_block(
            Insn::branch_imm(Cond::Eq, Width::W64, Reg::R0, 0),
            Reg::R0,
            region,
        );
        // The next operation, or the next dynptr in the same stack slot, invalidates the pointer.
        self.close_scope();
        Ok(())
    }
}
