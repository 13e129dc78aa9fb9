//! Generates narrow and wide accesses to the scalar fields of `struct __sk_buff`.

use super::{CompoundGenerator, Family};
use crate::{
    builder::{Builder, EmitResult, Unsatisfiable},
    generators::arithmetic::DestinationUse,
    pointer::Pointer,
};
use bpfdiff_ir::Node;
use bpfdiff_isa::{Features, Insn, InsnKind, Size, Width};
use bpfdiff_model::SCALAR_FIELDS;

pub(super) const GENERATORS: &[CompoundGenerator] =
    &[CompoundGenerator::new(Family::Context, 4, Features::MAPS, Builder::generate_context_access)];

/// The only field that can be written with any size and read with 8 bytes has this many bytes.
const CONTROL_BLOCK_BYTES: usize = 20;

impl Builder {
    /// Emits a store to a field if the program type permits one, and then a load from that field.
    fn generate_context_access(&mut self) -> EmitResult {
        let program_type = self.profile.program_type;
        program_type.has_socket_buffer().ok_or(Unsatisfiable)?;
        let (range, writers) =
            &SCALAR_FIELDS[self.rng.next_below(SCALAR_FIELDS.len() as u32) as usize];
        let range = range.start as i32..range.end as i32;
        let is_control_block = range.len() == CONTROL_BLOCK_BYTES;
        let base = self.allocate_scratch_register()?;
        self.emit_pointer(base, Pointer::CONTEXT)?;

        if writers.contains(&program_type) {
            let size = if is_control_block { self.rng.choose(&Size::ALL) } else { Size::W };
            let offset = self.choose_offset(&range, size, true);
            let src = self.prepare_source(Width::W64)?;
            self.emit_insn(Insn::store(size, base, offset, src));
        }
        let form = self.choose_form(|kind| match kind {
            InsnKind::Load(size) | InsnKind::LoadSx(size) => size != Size::DW || is_control_block,
            _ => false,
        })?;
        let offset =
            self.choose_offset(&range, form.kind().access_size().ok_or(Unsatisfiable)?, true);
        let dst = self.prepare_destination(DestinationUse::WriteOnly, Width::W64, Some(base))?;
        self.enqueue(
            Node::Insn(Insn { dst, src: base, offset, ..Insn::from_form(form) }),
            dst.into(),
        );
        Ok(())
    }
}
