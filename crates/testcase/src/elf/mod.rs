//! Converts each program of an ELF object into a case.
//!
//! If a program's section name denotes a [`ProgramType`], the program has the Linux dialect, the
//! input is its packet, and it can use maps and global data. Any other program has
//! the RFC 9669 dialect, and the input is its memory.

mod link;
mod maps;

use crate::{case::Case, program_type::ProgramType};
use anyhow::ensure;
use link::Linker;
use object::{
    Architecture, File, Object, ObjectKind, ObjectSection, ObjectSymbol, Symbol, SymbolKind,
};

/// The first four bytes of an ELF file.
pub const MAGIC: &[u8] = b"\x7fELF";

/// An entry point of an ELF object.
pub struct Program {
    /// The symbol name of the entry function.
    pub name: String,
    /// The linked program, or the reason why it is not supported.
    pub case: Result<Case, String>,
}

/// Links each entry point of the ELF object `bytes`, with `input` as its packet or memory.
///
/// The entry points are the global functions outside `.text` or, if there are none, those in it.
///
/// # Errors
///
/// Fails if `bytes` is not an eBPF object, or has no global function.
pub fn load_programs(bytes: &[u8], input: &[u8]) -> anyhow::Result<Vec<Program>> {
    let file = File::parse(bytes)?;
    ensure!(
        matches!(file.architecture(), Architecture::Bpf | Architecture::Sbf),
        "expected an eBPF object, got architecture {:?}",
        file.architecture()
    );
    let functions: Vec<_> = file
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
        .collect();
    let mut entry_points: Vec<_> = functions.iter().filter(|symbol| symbol.is_global()).collect();
    if entry_points.iter().any(|entry| get_section_name(&file, entry) != ".text") {
        entry_points.retain(|entry| get_section_name(&file, entry) != ".text");
    }
    ensure!(!entry_points.is_empty(), "the object has no global function");

    let link_program = |entry| {
        ensure!(file.is_little_endian(), "big-endian objects are not supported");
        ensure!(
            file.kind() == ObjectKind::Relocatable,
            "expected a relocatable object, got kind {:?}, which needs its platform's loader",
            file.kind()
        );
        let program_type = ProgramType::from_section_name(get_section_name(&file, entry));
        Linker::new(bytes, &file, &functions, program_type).link(entry, input)
    };
    let programs = entry_points.into_iter().map(|entry| Program {
        name: entry.name().unwrap_or_default().into(),
        case: link_program(entry).map_err(|error| format!("{error:#}")),
    });
    Ok(programs.collect())
}

/// Returns the name of the section that defines `symbol`, or an empty string if there is none.
fn get_section_name<'a>(file: &'a File<'a>, symbol: &Symbol<'_, '_>) -> &'a str {
    let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok());
    section.and_then(|section| section.name().ok()).unwrap_or_default()
}
