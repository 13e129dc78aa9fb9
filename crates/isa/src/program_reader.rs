//! Reads a program as people paste it: assembly, a disassembler's listing, a verifier's log, or bytecode in
//! hexadecimal. The text itself determines which.

use crate::{
    assemble::{Assembler, is_label},
    code::{Code, MAX_SLOTS},
    dialect::Dialect,
    encoding::Encoding,
    functions::check_functions,
    hex_reader::{HexError, HexReader},
    insn::{Insn, Slot},
    kind::InsnKind,
    listing::{
        Row, format_map_error, is_decoration, is_symbol, is_verifier_state, remove_wrapping,
        resembles_insn, shows_map, split_comment,
    },
    register::Reg,
    text::{Line, TextError, split_lines},
};
use std::collections::BTreeMap;

/// The number of lines that can precede the first instruction of a verifier's log.
const MAX_PREAMBLE_LINES: usize = 1000;

/// Assembles `text` into bytecode for `dialect`. `docs/formats.md` lists the accepted syntaxes.
///
/// # Errors
///
/// Fails on a syntax error, an instruction that `dialect` lacks, or an unresolvable label.
pub fn assemble(text: &str, dialect: Dialect) -> Result<Code, TextError> {
    let mut reader = ProgramReader::new(dialect);
    for line in split_lines(text) {
        reader.add_line(&line)?;
    }
    reader.finish()
}

enum Mode {
    /// No line has had content.
    Empty,
    /// Assembly, or the listing of llvm-objdump.
    Assembly,
    Hex(HexReader),
    /// The first lines are no assembly. That is an error, unless a kernel's listing follows.
    Preamble(TextError),
    /// The output of bpftool or of the verifier, in which other lines surround the instructions.
    Kernel,
}

/// A reader that accepts one line at a time.
pub struct ProgramReader {
    dialect: Dialect,
    assembler: Assembler,
    mode: Mode,
    /// The index that a disassembler has printed for slot 0.
    first_index: Option<usize>,
    /// The instructions that a log shows before their predecessors, with their line numbers.
    pending_insns: BTreeMap<usize, (Insn, usize)>,
    /// The slot and the line number of each `call NUMBER` in a listing without encodings.
    unconfirmed_calls: Vec<(Slot, usize)>,
    /// The slot and the line number of each symbol in a listing.
    symbols: Vec<(usize, usize)>,
    /// The destination of a log's last instruction, if that is an `lddw`.
    last_lddw_register: Option<Reg>,
    /// An instruction without an index has been appended to a log.
    has_appended_insn: bool,
    /// The line number on which each slot of hexadecimal bytecode starts.
    slot_line_numbers: Vec<usize>,
}

impl ProgramReader {
    /// Creates a reader for a program in `dialect`.
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            assembler: Assembler::new(dialect),
            mode: Mode::Empty,
            first_index: None,
            pending_insns: BTreeMap::new(),
            unconfirmed_calls: Vec::new(),
            symbols: Vec::new(),
            last_lddw_register: None,
            has_appended_insn: false,
            slot_line_numbers: Vec::new(),
        }
    }

    /// Reads `line`.
    ///
    /// # Errors
    ///
    /// Fails if a line is invalid, or if the program exceeds [`MAX_SLOTS`].
    pub fn add_line(&mut self, line: &Line) -> Result<(), TextError> {
        if line.comment == "endif" {
            return Err(
                line.error("the preprocessor's conditionals are not evaluated; remove them")
            );
        }
        let content = remove_wrapping(&line.content);
        let (text, after_semicolon) = split_comment(&content);
        if text.is_empty() || text == "\\" || text.starts_with("```") || text.starts_with("~~~") {
            return Ok(());
        }
        if is_decoration(text) && !matches!(self.mode, Mode::Hex(_)) {
            let slot = self.assembler.get_insns().len();
            if is_symbol(text)
                && self.symbols.last().is_none_or(|&(last_slot, _)| last_slot != slot)
            {
                self.symbols.push((slot, line.number));
            }
            return Ok(());
        }
        if matches!(self.mode, Mode::Empty) {
            self.mode = if is_hex_start(text) {
                Mode::Hex(HexReader::new(8 * MAX_SLOTS))
            } else {
                Mode::Assembly
            };
        }
        if let Mode::Hex(reader) = &mut self.mode {
            reader.add_line(text).map_err(|error| line.error(error.to_string()))?;
            self.slot_line_numbers.resize(reader.count_bytes().div_ceil(8), line.number);
            return Ok(());
        }
        line.check_length(&line.content)?;
        let row = Row::parse(text);
        let is_kernel_row = row.as_ref().is_some_and(|row| row.opcode.is_some());
        let result = match (&self.mode, row) {
            (_, Some(row)) if is_kernel_row => {
                self.mode = Mode::Kernel;
                self.check_state(after_semicolon).and_then(|()| self.add_kernel_row(&row, line))
            }
            (Mode::Preamble(error), _) if line.number > error.line + MAX_PREAMBLE_LINES => {
                return Err(error.clone());
            }
            (Mode::Preamble(_), _) => Ok(()),
            (Mode::Kernel, row) => {
                return self
                    .add_log_line(row, text, after_semicolon, line)
                    .map_err(|reason| line.error(reason));
            }
            (_, Some(row)) => self.add_listing_row(&row, line),
            _ if text.contains(" r_bpf_") => Err(RELOCATION_ERROR.into()),
            _ => self
                .check_comment(after_semicolon)
                .and_then(|()| self.assembler.add_line(text, line.number)),
        };
        match result {
            Err(reason) if !is_kernel_row && self.assembler.get_insns().is_empty() => {
                self.mode = Mode::Preamble(line.error(reason));
                Ok(())
            }
            result => result.map_err(|reason| line.error(reason)),
        }
    }

    /// Returns the bytecode.
    ///
    /// # Errors
    ///
    /// Fails if a line is invalid or ambiguous, a label is unresolvable, or a log omits an instruction.
    pub fn finish(self) -> Result<Code, TextError> {
        if let Some((_, &(_, line))) = self.pending_insns.first_key_value() {
            let index = self.assembler.get_insns().len();
            return Err(TextError {
                line,
                reason: format!("the log does not show instruction {index}"),
            });
        }
        match self.mode {
            Mode::Preamble(error) => Err(error),
            Mode::Hex(reader) => {
                let line_numbers = &self.slot_line_numbers;
                let locate_error = |slot: usize, reason| TextError {
                    line: line_numbers.get(slot).or(line_numbers.last()).copied().unwrap_or(1),
                    reason,
                };
                let bytes = reader.finish().map_err(|reason| locate_error(usize::MAX, reason))?;
                Code::decode(&bytes, self.dialect)
                    .map_err(|error| locate_error(error.slot.index(), error.reason))
            }
            _ => {
                let code = self.assembler.finish()?;
                check_functions(&code, &self.unconfirmed_calls, &self.symbols)?;
                Ok(code)
            }
        }
    }

    /// Fails if `comment`, which follows a `;`, is another instruction.
    fn check_comment(&self, comment: &str) -> Result<(), String> {
        let comment = comment.trim_start_matches([';', ' ']);
        let text = split_comment(strip_label(comment).unwrap_or(comment)).0;
        if !text.is_empty() && self.is_insn(text) {
            return Err(
                "`;` starts a comment, but an instruction follows it; put that on its own line"
                    .into(),
            );
        }
        Ok(())
    }

    /// Returns true if `text` is an instruction, or starts like one.
    fn is_insn(&self, text: &str) -> bool {
        resembles_insn(text) || self.assembler.parse_insn(text).is_ok()
    }

    /// Fails if the verifier's `state` shows that the program would mean something else here.
    fn check_state(&self, state: &str) -> Result<(), String> {
        if (state.contains("=pkt(") || state.contains("=pkt_end"))
            && !self.dialect.has_context_argument()
        {
            return Err("this program reads a packet through its context; add the line `# bpfdiff.dialect = linux`".into());
        }
        Ok(())
    }

    /// Reads a line of a log that has no opcode: a state, a message, or an instruction that the user has added.
    fn add_log_line(
        &mut self,
        row: Option<Row<'_>>,
        text: &str,
        comment: &str,
        line: &Line,
    ) -> Result<(), String> {
        let text = row.as_ref().map_or(text, |row| row.text);
        self.check_state(text)?;
        if let Some(register) =
            self.last_lddw_register.take().map(|reg| format!("r{}", reg.index()))
            && shows_map(text, &register)
        {
            return Err(format_map_error(&register));
        }
        let after_label = strip_label(text).filter(|_| self.has_appended_insn);
        let is_code = after_label == Some("") || self.is_insn(after_label.unwrap_or(text));
        if is_verifier_state(text, line) || !is_code {
            return Ok(());
        }
        self.check_comment(comment)?;
        if let Some(row) = row {
            return self.add_kernel_row(&row, line);
        }
        if !self.pending_insns.is_empty() {
            let index = self.assembler.get_insns().len();
            return Err(format!(
                "the log does not show instruction {index}, so this line needs an index, as in `{index}: {text}`"
            ));
        }
        self.has_appended_insn = true;
        self.assembler.add_line(text, line.number)
    }

    fn parse_unlabeled_insn(&self, text: &str) -> Result<Insn, String> {
        match self.assembler.parse_insn(text)? {
            (insn, None) => Ok(insn),
            (_, Some(label)) => Err(format!("expected a distance, got `{label}`")),
        }
    }

    /// Adds an instruction of a log, which shows it once for each path, and in any order.
    fn add_kernel_row(&mut self, row: &Row<'_>, line: &Line) -> Result<(), String> {
        let insn = self.parse_unlabeled_insn(&row.normalize_text(line)?)?;
        self.last_lddw_register = (insn.kind() == InsnKind::LoadImm).then_some(insn.dst);
        let opcode = Encoding::for_dialect(self.dialect).encode(&insn) as u8;
        if let Some(stated) = row.opcode.filter(|&stated| stated != opcode) {
            return Err(format!(
                "`{}` has the opcode {opcode:02x}, but the line states {stated:02x}",
                row.text
            ));
        }
        if row.index >= MAX_SLOTS {
            return Err(format!("program exceeds the limit of {MAX_SLOTS} slots"));
        }
        let earlier = match self.assembler.get_insns().get(row.index) {
            Some(earlier) => earlier,
            None => &self.pending_insns.entry(row.index).or_insert((insn, line.number)).0,
        };
        if *earlier != insn {
            return Err(format!(
                "an earlier line has another instruction {}; keep one program",
                row.index
            ));
        }
        while let Some((insn, _)) = self.pending_insns.remove(&self.assembler.get_insns().len()) {
            self.assembler.push_insn(insn)?;
        }
        Ok(())
    }

    /// Adds an instruction of llvm-objdump. Its encoding decides, because its text can omit a field.
    fn add_listing_row(&mut self, row: &Row<'_>, line: &Line) -> Result<(), String> {
        if row.text.starts_with("r_bpf_") {
            return Err(RELOCATION_ERROR.into());
        }
        let slot = self.assembler.get_insns().len();
        let expected =
            self.first_index.get_or_insert(row.index.wrapping_sub(slot)).wrapping_add(slot);
        if row.index != expected {
            return Err(format!(
                "expected the index {expected}, got {}; keep one whole program",
                row.index
            ));
        }
        if row.bytes.is_empty() {
            self.assembler.add_line(row.text, line.number)?;
            if self
                .assembler
                .get_insns()
                .get(slot)
                .is_some_and(|insn| insn.kind() == InsnKind::CallHelper)
            {
                self.unconfirmed_calls.push((Slot(slot as u32), line.number));
            }
            return Ok(());
        }
        let code = Code::decode(&row.bytes, self.dialect).map_err(|error| error.reason)?;
        let encoded = code.insns()[0];
        // A compiler leaves this distance for the linker to replace.
        if encoded.kind() == InsnKind::CallLocal && encoded.offset == -1 {
            return Err(RELOCATION_ERROR.into());
        }
        if let Ok(written) = self.parse_unlabeled_insn(row.text)
            && contradicts_encoding(&written, &encoded, self.dialect)
        {
            return Err(format!(
                "the bytes encode `{}`, but the text is `{}`",
                encoded.display_c_syntax(),
                row.text
            ));
        }
        code.instructions().try_for_each(|(_, &insn)| self.assembler.push_insn(insn))
    }
}

const RELOCATION_ERROR: &str =
    "this instruction needs a relocation; pass the ELF object instead of its listing";

/// Returns what follows the label with which `text` starts, if it has one.
fn strip_label(text: &str) -> Option<&str> {
    text.split_once(':').filter(|(label, _)| is_label(label)).map(|(_, rest)| rest.trim_start())
}

/// Returns true if `text`, the first line of a program, has only bytes in hexadecimal or is a row of a dump.
fn is_hex_start(text: &str) -> bool {
    let mut reader = HexReader::new(8 * MAX_SLOTS);
    // llvm-objdump's indices are short, and a label can be a hexadecimal number.
    let has_index =
        text.split_once(':').is_some_and(|(index, _)| index.len() < 4 || !index.starts_with('0'));
    !has_index
        && match reader.add_line(text) {
            Ok(()) => reader.count_bytes() > 0,
            Err(error) => matches!(error, HexError::Ambiguous { .. }),
        }
}

/// Returns true if `written` differs from `encoded` in more than what some release of LLVM omits.
fn contradicts_encoding(written: &Insn, encoded: &Insn, dialect: Dialect) -> bool {
    let get_opcode = |insn| Encoding::for_dialect(dialect).encode(insn) as u8;
    let is_abridged = matches!(
        encoded.kind(),
        InsnKind::CallRegister | InsnKind::LoadPacket(..) | InsnKind::LoadObject(_)
    );
    get_opcode(written) != get_opcode(encoded)
        || written.form == encoded.form && written != encoded && !is_abridged
}
