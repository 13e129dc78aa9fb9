//! Lays out an entry function and its transitive callees, and applies their relocations.

use super::maps::MapResolver;
use crate::{
    case::Case, environment::Environment, kfunc::find_kfunc_number, program_type::ProgramType,
};
use anyhow::{Context, bail, ensure};
use bpfdiff_isa::{Code, Dialect, Insn, InsnKind, MAX_SLOTS};
use object::{File, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind};
use std::collections::HashMap;

type Symbol<'a> = object::Symbol<'a, 'a>;

/// Links one program of an object.
pub(super) struct Linker<'a> {
    file: &'a File<'a>,
    /// All function symbols of the object.
    functions: &'a [Symbol<'a>],
    /// The program type, or `None` for a program without a context.
    program_type: Option<ProgramType>,
    /// The functions that the program needs, each with the index of its first slot.
    layout: Vec<(&'a Symbol<'a>, u64)>,
    /// The slots that are linked so far.
    insns: Vec<Insn>,
    maps: MapResolver<'a>,
}

impl<'a> Linker<'a> {
    /// Creates a linker for `file`, which was parsed from `bytes`.
    pub(super) fn new(
        bytes: &'a [u8],
        file: &'a File<'a>,
        functions: &'a [Symbol<'a>],
        program_type: Option<ProgramType>,
    ) -> Self {
        let maps = MapResolver::new(bytes);
        Self { file, functions, program_type, layout: Vec::new(), insns: Vec::new(), maps }
    }

    /// Links the program that starts at `entry`. `input` becomes its packet or its memory.
    pub(super) fn link(mut self, entry: &'a Symbol<'a>, input: &[u8]) -> anyhow::Result<Case> {
        self.assign_offset(entry)?;
        // Linking a function appends its callees to `layout`.
        let mut linked_count = 0;
        while let Some(&(function, _)) = self.layout.get(linked_count) {
            self.link_function(function)?;
            linked_count += 1;
        }

        let dialect = self.dialect();
        let mut case = Case::new(Code::new(dialect));
        case.code.rewrite(dialect, |insns| *insns = self.insns);
        match self.program_type {
            Some(program_type) => {
                Environment::validate_packet_size(input.len()).map_err(anyhow::Error::msg)?;
                case.environment.program_type = program_type;
                case.environment.packet = input.into();
                self.maps.add_to_case(&mut case);
            }
            None => case.memory = input.into(),
        }
        Ok(case)
    }

    fn dialect(&self) -> Dialect {
        if self.program_type.is_some() { Dialect::Linux } else { Dialect::Rfc9669 }
    }

    /// Appends the relocated instructions of `function` to `insns`.
    fn link_function(&mut self, function: &Symbol<'a>) -> anyhow::Result<()> {
        let name = self.get_symbol_name(function);
        let section_index = function
            .section_index()
            .with_context(|| format!("function `{name}` has no section"))?;
        let section = self.file.section_by_index(section_index)?;
        let bytes = section
            .data_range(function.address(), function.size())?
            .with_context(|| format!("function `{name}` extends outside its section"))?;
        let code = Code::decode(bytes, self.dialect())
            .with_context(|| format!("cannot decode function `{name}`"))?;
        let relocations: HashMap<_, _> = section.relocations().collect();

        for (slot, &insn) in code.instructions() {
            let address = function.address() + 8 * u64::from(slot.0);
            let symbol = match relocations.get(&address).map(|relocation| relocation.target()) {
                Some(RelocationTarget::Symbol(index)) => Some(self.file.symbol_by_index(index)?),
                _ => None,
            };
            let relocated = match (insn.kind(), &symbol) {
                (InsnKind::CallLocal, Some(symbol))
                    if let Some(call) = self.link_kfunc_call(symbol) =>
                {
                    call
                }
                (InsnKind::LoadImm, Some(base)) if self.is_linux_code(base) => {
                    self.link_callback(insn, base)?
                }
                (InsnKind::CallLocal, Some(base)) => self.link_call(insn, base, base.address())?,
                (InsnKind::CallLocal, None) => self.link_call(insn, function, address)?,
                (InsnKind::LoadImm, Some(symbol)) if self.program_type.is_some() => {
                    self.maps.relocate_load(insn, symbol, self.get_symbol_name(symbol))?
                }
                (_, Some(symbol)) => bail!(
                    "function `{name}` references `{}`, but only XDP, tc and socket \
                     programs can use maps and global data",
                    self.get_symbol_name(symbol)
                ),
                (_, None) => insn,
            };
            relocated.push_to(&mut self.insns);
        }
        Ok(())
    }

    /// Returns the call of the kernel function that `symbol` names, if the model has it.
    fn link_kfunc_call(&self, symbol: &Symbol<'a>) -> Option<Insn> {
        let is_external = self.program_type.is_some() && symbol.is_undefined();
        let number = find_kfunc_number(self.get_symbol_name(symbol)).filter(|_| is_external)?;
        Some(Insn { imm: number.into(), ..Insn::from_kind(InsnKind::CallBtf) })
    }

    /// Returns true if the program is for Linux, and `symbol` is in a section of code.
    fn is_linux_code(&self, symbol: &Symbol<'a>) -> bool {
        let section =
            symbol.section_index().and_then(|index| self.file.section_by_index(index).ok());
        self.program_type.is_some()
            && section.is_some_and(|section| section.kind() == SectionKind::Text)
    }

    /// Returns the `lddw` of the callback whose byte offset from `base_symbol` is in `load`.
    fn link_callback(&mut self, load: Insn, base_symbol: &Symbol<'a>) -> anyhow::Result<Insn> {
        let address = base_symbol.address().wrapping_add_signed(load.imm);
        let call = self.link_call(Insn { offset: -1, ..load }, base_symbol, address)?;
        Ok(Insn::load_object(bpfdiff_isa::Object::Code, load.dst, call.offset as u32, 0))
    }

    /// Returns `call` with the offset of its callee in the linked program. The original offset is
    /// relative to `base_address` in the section that defines `base_symbol`.
    fn link_call(
        &mut self,
        call: Insn,
        base_symbol: &Symbol<'a>,
        base_address: u64,
    ) -> anyhow::Result<Insn> {
        let target_address = base_address.wrapping_add_signed(8 * (i64::from(call.offset) + 1));
        let callee = self.functions.iter().find(|function| {
            function.section_index() == base_symbol.section_index()
                && function.address() == target_address
        });
        let Some(callee) = callee else {
            let name = self.get_symbol_name(base_symbol);
            if base_symbol.is_undefined() {
                bail!("call of undefined function `{name}`");
            }
            bail!("call target {target_address:#x} in the section of `{name}` is not a function");
        };
        let offset = self.assign_offset(callee)? as i32 - self.insns.len() as i32 - 1;
        Ok(Insn { offset, ..call })
    }

    /// Returns the index of the first slot of `function`, appending it to `layout` on first use.
    fn assign_offset(&mut self, function: &'a Symbol<'a>) -> anyhow::Result<u64> {
        let existing = self.layout.iter().find(|(symbol, _)| symbol.index() == function.index());
        if let Some(&(_, start)) = existing {
            return Ok(start);
        }
        let start = self.layout.last().map_or(0, |(last, start)| start + last.size() / 8);
        let end = start + function.size() / 8;
        ensure!(
            end <= MAX_SLOTS as u64,
            "function `{}` ends at slot {end}, which exceeds the limit of {MAX_SLOTS} slots",
            self.get_symbol_name(function)
        );
        self.layout.push((function, start));
        Ok(start)
    }

    /// Returns the name of `symbol`. A section symbol has no name, so its section's is used.
    fn get_symbol_name(&self, symbol: &Symbol<'a>) -> &'a str {
        if let Ok(name) = symbol.name()
            && !name.is_empty()
        {
            return name;
        }
        let section =
            symbol.section_index().and_then(|index| self.file.section_by_index(index).ok());
        section.and_then(|section| section.name().ok()).unwrap_or("<unnamed>")
    }
}
