//! Writes a case as the ELF file that would be deployed, with its input memory as read-only data.

use super::loader::SYSCALL_NAMES;
use bpfdiff_isa::{Insn, InsnKind, Slot};
use bpfdiff_model::{TEXT_START, helpers::Helper};
use bpfdiff_testcase::Case;
use solana_sbpf::{
    ebpf::{MM_BYTECODE_START, MM_REGION_SIZE, MM_RODATA_START},
    elf_parser::{consts::*, types::*},
    program::SBPFVersion,
};
use std::slice;

const HEADER_BYTES: usize = size_of::<Elf64Ehdr>();
/// `STB_GLOBAL` and `STT_FUNC`.
const GLOBAL_FUNCTION: u8 = 0x12;
/// The immediate of a call that a relocation resolves.
const UNRESOLVED: i32 = -1;

/// Returns the file for `case`, or `None` if no file can express its program.
pub(super) fn write_elf(case: &Case, version: SBPFVersion) -> Option<Vec<u8>> {
    let mut file = vec![0; HEADER_BYTES];
    let mut header = Elf64Ehdr {
        e_ident: ElfIdent {
            ei_mag: ELFMAG,
            ei_class: ELFCLASS64,
            ei_data: ELFDATA2LSB,
            ei_version: EV_CURRENT as u8,
            ei_osabi: ELFOSABI_NONE,
            ei_abiversion: 0,
            ei_pad: [0; 7],
        },
        e_type: ET_DYN,
        e_machine: EM_BPF,
        e_version: EV_CURRENT,
        e_entry: 0,
        e_phoff: HEADER_BYTES as u64,
        e_shoff: 0,
        e_flags: version as u32,
        e_ehsize: HEADER_BYTES as u16,
        e_phentsize: size_of::<Elf64Phdr>() as u16,
        e_phnum: 0,
        e_shentsize: size_of::<Elf64Shdr>() as u16,
        e_shnum: 0,
        e_shstrndx: 0,
    };
    let mut read_only_data = case.memory.clone();
    read_only_data.resize(case.memory.len().next_multiple_of(8), 0);
    if version.enable_stricter_elf_headers() {
        write_segments(&mut file, &mut header, case.code.bytes(), &read_only_data);
    } else {
        write_sections(&mut file, &mut header, case, &read_only_data)?;
    }
    file[..HEADER_BYTES].copy_from_slice(get_bytes(slice::from_ref(&header)));
    Some(file)
}

/// Appends the two segments that a file has from V3 on.
fn write_segments(file: &mut Vec<u8>, header: &mut Elf64Ehdr, code: &[u8], read_only_data: &[u8]) {
    let segments = [(PF_R, MM_RODATA_START, read_only_data), (PF_X, MM_BYTECODE_START, code)];
    let mut p_offset = (HEADER_BYTES + segments.len() * size_of::<Elf64Phdr>()) as u64;
    for (p_flags, p_vaddr, bytes) in segments {
        let size = bytes.len() as u64;
        file.extend(get_bytes(&[Elf64Phdr {
            p_type: PT_LOAD,
            p_flags,
            p_offset,
            p_vaddr,
            p_paddr: p_vaddr,
            p_filesz: size,
            p_memsz: size,
            p_align: 8,
        }]));
        p_offset += size;
    }
    file.extend([read_only_data, code].concat());
    (header.e_phnum, header.e_entry) = (segments.len() as u16, MM_BYTECODE_START);
}

/// Appends the sections and the relocations that a file has before V3.
fn write_sections(
    file: &mut Vec<u8>,
    header: &mut Elf64Ehdr,
    case: &Case,
    read_only_data: &[u8],
) -> Option<()> {
    // A linker makes each address equal its offset. An indirect call needs the model's code addresses.
    let has_indirect_call =
        case.code.insns().iter().any(|insn| insn.kind() == InsnKind::CallRegister);
    let address_shift = if has_indirect_call { HEADER_BYTES as u64 } else { 0 };
    let text_address = HEADER_BYTES as u64 - address_shift;
    let mut linker = Linker {
        code: case.code.bytes().into(),
        text_address,
        names: vec![0],
        symbols: Vec::new(),
        relocations: Vec::new(),
    };
    linker.add_symbol("", 0, 0);
    for (slot, insn) in case.code.instructions() {
        linker.relocate(slot, insn)?;
    }

    let mut section_names = vec![0];
    let mut sections = Vec::new();
    let mut add_section = |name: &str, sh_type, bytes: Option<&[u8]>| {
        let sh_name = section_names.len() as u32;
        section_names.extend(name.bytes().chain([0]));
        let (sh_offset, bytes) = (file.len() as u64, bytes.unwrap_or(&section_names));
        file.extend(bytes);
        file.resize(file.len().next_multiple_of(8), 0);
        let sh_addr = sh_offset - address_shift;
        sections.push(Elf64Shdr {
            sh_name,
            sh_type,
            sh_flags: 0,
            sh_addr,
            sh_offset,
            sh_size: bytes.len() as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: 8,
            sh_entsize: 0,
        });
        sh_addr
    };
    add_section(".text", SHT_PROGBITS, Some(&linker.code));
    if !read_only_data.is_empty() {
        add_section(".rodata", SHT_PROGBITS, Some(read_only_data));
    }
    let symbols_address = add_section(".dynsym", SHT_DYNSYM, Some(get_bytes(&linker.symbols)));
    add_section(".dynstr", SHT_STRTAB, Some(&linker.names));
    let relocations = get_bytes(&linker.relocations);
    if !relocations.is_empty() {
        let address = add_section(".rel.dyn", SHT_REL, Some(relocations));
        let entries = [
            (DT_REL, address),
            (DT_RELSZ, relocations.len() as u64),
            (DT_RELENT, size_of::<Elf64Rel>() as u64),
            (DT_SYMTAB, symbols_address),
            (DT_NULL, 0),
        ];
        add_section(
            ".dynamic",
            SHT_DYNAMIC,
            Some(get_bytes(&entries.map(|(d_tag, d_val)| Elf64Dyn { d_tag, d_val }))),
        );
    }
    add_section(".shstrtab", SHT_STRTAB, None);

    (header.e_entry, header.e_shoff) = (text_address, file.len() as u64);
    (header.e_shstrndx, header.e_shnum) = (sections.len() as u16, sections.len() as u16 + 1);
    file.extend([0; size_of::<Elf64Shdr>()]);
    file.extend(get_bytes(&sections));
    Some(())
}

/// Replaces operands with relocations that resolve to them.
struct Linker {
    code: Vec<u8>,
    text_address: u64,
    names: Vec<u8>,
    symbols: Vec<Elf64Sym>,
    relocations: Vec<Elf64Rel>,
}

impl Linker {
    fn add_symbol(&mut self, name: &str, st_info: u8, st_value: u64) -> usize {
        self.symbols.push(Elf64Sym {
            st_name: self.names.len() as u32,
            st_info,
            st_other: 0,
            st_shndx: 0,
            st_value,
            st_size: 0,
        });
        self.names.extend(name.bytes().chain([0]));
        self.symbols.len() - 1
    }

    fn set_immediate(&mut self, slot_index: usize, value: i32) {
        self.code[8 * slot_index + 4..][..4].copy_from_slice(&value.to_le_bytes());
    }

    /// Relocates `insn` if it can have a relocation. Returns `None` if it needs one, and cannot.
    fn relocate(&mut self, slot: Slot, insn: &Insn) -> Option<()> {
        // The instructions in odd slots take the other one of two ways.
        let uses_symbol = slot.0 % 2 == 1;
        let code_offset = (insn.imm as u64).wrapping_sub(TEXT_START);
        let (kind, symbol, immediate) = match insn.kind() {
            InsnKind::CallHelper => {
                let index =
                    Helper::ALL.iter().position(|helper| i64::from(helper.id()) == insn.imm);
                (
                    R_X86_64_32,
                    self.add_symbol(
                        index.map_or("unregistered", |index| SYSCALL_NAMES[index]),
                        0,
                        0,
                    ),
                    UNRESOLVED,
                )
            }
            InsnKind::CallLocal if uses_symbol || insn.offset == UNRESOLVED => {
                let target = u64::try_from(slot.jump_target(insn.offset)).ok()?;
                // A symbol at address 0 is a syscall.
                let address =
                    Some(self.text_address + 8 * target).filter(|&address| address != 0)?;
                (
                    R_X86_64_32,
                    self.add_symbol(&format!("function_{target}"), GLOBAL_FUNCTION, address),
                    UNRESOLVED,
                )
            }
            InsnKind::LoadImm if (1..MM_REGION_SIZE).contains(&code_offset) => {
                self.set_immediate(slot.index() + 1, 0);
                match uses_symbol {
                    true => (R_X86_64_64, self.add_symbol("data", 0, code_offset - 1), 1),
                    false => (R_X86_64_RELATIVE, 0, code_offset as i32),
                }
            }
            _ => return Some(()),
        };
        self.set_immediate(slot.index(), immediate);
        self.relocations.push(Elf64Rel {
            r_offset: (HEADER_BYTES + 8 * slot.index()) as u64,
            r_info: (symbol as u64) << 32 | u64::from(kind),
        });
        Some(())
    }
}

/// Returns the bytes of `records`, which must be among solana-sbpf's ELF structures.
fn get_bytes<T>(records: &[T]) -> &[u8] {
    // SAFETY: those structures are `repr(C)`, and have no padding.
    unsafe { slice::from_raw_parts(records.as_ptr().cast(), size_of_val(records)) }
}
