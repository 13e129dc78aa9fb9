//! Parses the sections of a `.data` file.

use super::{
    format::{DataFile, Expectation, MAX_MEMORY_BYTES, parse_hex_byte},
    header::parse_header,
};
use crate::{
    case::Case,
    file::{decode_text, read_sibling_text},
};
use bpfdiff_isa::{
    Code, Dialect, HexReader, MAX_SLOTS, ProgramReader, TextError,
    text::{Line, parse_field, split_lines, split_raw_lines},
};
use std::{io, path::Path, str::FromStr};

/// The result of reading a text file.
#[derive(Clone, Debug)]
pub enum Loaded {
    /// A file with sections.
    DataFile(DataFile),
    /// A program without sections, and so without memory.
    Program(Case),
    /// A valid test that cannot be evaluated, with the reason.
    Unsupported(TextError),
}

impl Loaded {
    /// Parses the `bytes` of the file at `path`, and reads the files in its directory that it includes.
    ///
    /// # Errors
    ///
    /// Fails if a file is unreadable or invalid. The message starts with `path`.
    pub fn parse_file(path: &Path, bytes: Vec<u8>) -> io::Result<Self> {
        parse_text(&decode_text(path, bytes)?, Some(path))
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.in_file(path)))
    }

    /// Returns the case with its expectation.
    ///
    /// # Errors
    ///
    /// Fails if the test cannot be evaluated.
    pub fn into_data_file(self) -> Result<DataFile, TextError> {
        match self {
            Self::DataFile(file) => Ok(file),
            Self::Program(case) => Ok(DataFile { case, expectation: None }),
            Self::Unsupported(reason) => Err(reason),
        }
    }
}

impl FromStr for DataFile {
    type Err = TextError;

    fn from_str(text: &str) -> Result<Self, TextError> {
        parse_text(text, None)?.into_data_file()
    }
}

/// Parses `text`, which can include other files only if it has a `path`.
fn parse_text(text: &str, path: Option<&Path>) -> Result<Loaded, TextError> {
    let mut parser = Parser::new(parse_header(text)?);
    let has_sections =
        split_raw_lines(text).any(|line| get_section_name(line.trim_start()).is_some());
    if !has_sections {
        parser.current_section = Some(Section::Asm);
    }
    for line in split_lines(text) {
        if line.content.is_empty() {
            // A comment can be a directive of the preprocessor.
            if parser.current_section == Some(Section::Asm) {
                parser.program.add_line(&line)?;
            }
            continue;
        }
        parser.last_line_number = line.number;
        let Some(name) = get_section_name(&line.content) else {
            parser.parse_line(&line)?;
            continue;
        };
        line.check_length(name)?;
        let (name, is_included) =
            name.split_once('@').map_or((name, false), |(name, _)| (name, true));
        parser.begin_section(&line, name)?;
        if is_included {
            // A file's name keeps its case.
            let header = split_raw_lines(text).nth(line.number - 1).unwrap_or_default();
            let file_name = header.split(['@', '#']).nth(1).unwrap_or_default().trim();
            let path = path.ok_or_else(|| line.error("only a file can include another"))?;
            parser.include_file(path, file_name).map_err(|reason| line.error(reason))?;
        }
    }
    Ok(match parser.finish()? {
        Loaded::DataFile(file) if !has_sections => Loaded::Program(file.case),
        loaded => loaded,
    })
}

/// Returns the text after `--`, unless `line` is no header, or delimits an email's signature or a verifier's log.
fn get_section_name(line: &str) -> Option<&str> {
    line.strip_prefix("--")
        .filter(|name| !name.trim().is_empty() && !name.to_lowercase().contains("prog load log"))
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Asm,
    Raw,
    Memory,
    Result,
    Error,
    /// A section of bpf_conformance or uBPF that does not affect the case.
    Ignored,
    /// A section of uBPF that only its own test runner can evaluate.
    Unsupported,
}

impl FromStr for Section {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.split_whitespace().collect::<Vec<_>>().join(" ").as_str() {
            "asm" => Ok(Self::Asm),
            "raw" => Ok(Self::Raw),
            "mem" => Ok(Self::Memory),
            "result" => Ok(Self::Result),
            "error" | "error pattern" => Ok(Self::Error),
            "c" | "description" | "no jit" | "no register offset" | "unload" => Ok(Self::Ignored),
            "pyelf" | "reload" => Ok(Self::Unsupported),
            unknown => Err(format!("unknown section `-- {unknown}`")),
        }
    }
}

struct Parser {
    case: Case,
    program: ProgramReader,
    /// The result of `-- asm @ FILE`, or the first invalid register.
    assembled: Option<Result<Code, TextError>>,
    raw_section: RawSection,
    memory: HexReader,
    expectation: Option<Expectation>,
    /// `None` before the first header, and after one that includes a file.
    current_section: Option<Section>,
    seen_sections: Vec<Section>,
    unsupported_reason: Option<TextError>,
    /// The line to which errors at the end of the file are attributed.
    last_line_number: usize,
}

impl Parser {
    fn new(case: Case) -> Self {
        Self {
            program: ProgramReader::new(case.dialect()),
            assembled: None,
            case,
            raw_section: RawSection::default(),
            memory: HexReader::new(MAX_MEMORY_BYTES),
            expectation: None,
            current_section: None,
            seen_sections: Vec::new(),
            unsupported_reason: None,
            last_line_number: 1,
        }
    }

    fn parse_line(&mut self, line: &Line) -> Result<(), TextError> {
        match self.current_section {
            _ if line.content.starts_with("```") => Ok(()),
            None => Err(line.error(format!(
                "expected a section header such as `-- asm`, got `{}`",
                line.content
            ))),
            Some(Section::Asm) if self.assembled.is_some() || line.content.starts_with("--") => {
                Ok(())
            }
            Some(Section::Asm) => match self.program.add_line(line) {
                Err(error) if is_register_error(&error) => {
                    self.assembled = Some(Err(error));
                    Ok(())
                }
                result => result,
            },
            Some(Section::Raw) => self.raw_section.add_line(line),
            Some(Section::Memory) => {
                self.memory.add_line(&line.content).map_err(|error| line.error(error.to_string()))
            }
            Some(Section::Result) => self.parse_result(line),
            Some(Section::Error | Section::Ignored | Section::Unsupported) => Ok(()),
        }
    }

    fn begin_section(&mut self, line: &Line, name: &str) -> Result<(), TextError> {
        let section = Section::from_str(name).map_err(|reason| line.error(reason))?;
        if self.seen_sections.contains(&section) {
            return Err(line.error(format!("section `{}` appears twice", line.content)));
        }
        match section {
            Section::Ignored => {}
            Section::Unsupported => {
                let reason = format!("only uBPF's test runner can evaluate `{}`", line.content);
                self.unsupported_reason.get_or_insert(line.error(reason));
            }
            _ => self.seen_sections.push(section),
        }
        if section == Section::Error {
            self.expectation = Some(Expectation::Error);
        }
        self.current_section = Some(section);
        Ok(())
    }

    /// Reads the current section from `file_name`, in the directory of `path`.
    fn include_file(&mut self, path: &Path, file_name: &str) -> Result<(), String> {
        let text = read_sibling_text(path, file_name).map_err(|error| error.to_string())?;
        let result = match self.current_section.take() {
            Some(Section::Asm) => bpfdiff_isa::assemble(&text, self.case.dialect())
                .map(|code| self.assembled = Some(Ok(code))),
            Some(Section::Memory) => self.memory.add_text(&text),
            _ => return Err("only `-- asm` and `-- mem` can include a file".into()),
        };
        result.map_err(|error| error.in_file(Path::new(file_name)))
    }

    fn parse_result(&mut self, line: &Line) -> Result<(), TextError> {
        if matches!(self.expectation, Some(Expectation::Result(_))) {
            let reason = format!("`-- result` takes one number, got a second: `{}`", line.content);
            return Err(line.error(reason));
        }
        let result = parse_field(&line.content, 64).map_err(|reason| line.error(reason))?;
        // An `-- error` section takes precedence.
        self.expectation.get_or_insert(Expectation::Result(result as u64));
        Ok(())
    }

    fn finish(mut self) -> Result<Loaded, TextError> {
        if let Some(reason) = self.unsupported_reason {
            return Ok(Loaded::Unsupported(reason));
        }
        let error_at_end =
            |reason: &str| TextError { line: self.last_line_number, reason: reason.into() };
        if self.seen_sections.contains(&Section::Result) && self.expectation.is_none() {
            return Err(error_at_end("`-- result` has no number"));
        }
        self.case.memory = self.memory.finish().map_err(|reason| error_at_end(&reason))?;
        let expects_error = self.expectation == Some(Expectation::Error);
        let assembled = match self.assembled.unwrap_or_else(|| self.program.finish()) {
            Err(error) if expects_error && is_register_error(&error) => {
                return Ok(Loaded::Unsupported(error));
            }
            result => result?,
        };
        self.case.code = match self.raw_section.decode(assembled.dialect()) {
            Err(error) if expects_error => return Ok(Loaded::Unsupported(error)),
            result => self.raw_section.select_program(result?, assembled)?,
        };
        if self.case.code.insns().is_empty() {
            return Err(error_at_end("file has no instructions: expected `-- asm` or `-- raw`"));
        }
        Ok(Loaded::DataFile(DataFile { case: self.case, expectation: self.expectation }))
    }
}

/// Returns true if `error` is about a register such as r11, which a test for an error may name on purpose.
fn is_register_error(error: &TextError) -> bool {
    let token = error.reason.strip_circumfix("expected a register from r0 to r10, got `", '`');
    token.is_some_and(|token| token.trim_prefix('%').trim_prefix('r').parse::<u8>().is_ok())
}

/// The `-- raw` section. Each token is a 64-bit slot, or a byte as two hexadecimal digits.
#[derive(Default)]
struct RawSection {
    bytes: Vec<u8>,
    /// The line number on which each slot starts.
    slot_line_numbers: Vec<usize>,
}

impl RawSection {
    fn add_line(&mut self, line: &Line) -> Result<(), TextError> {
        for token in line.content.split_whitespace() {
            if token.len() == 2
                && let Ok(byte) = parse_hex_byte(token)
            {
                self.bytes.push(byte);
            } else {
                let slot = parse_field(token, 64).map_err(|reason| line.error(reason))?;
                self.bytes.extend(slot.to_le_bytes());
            }
            self.slot_line_numbers.resize(self.bytes.len().div_ceil(8), line.number);
            if self.slot_line_numbers.len() > MAX_SLOTS {
                return Err(line.error(format!("program exceeds the limit of {MAX_SLOTS} slots")));
            }
        }
        Ok(())
    }

    fn decode(&self, dialect: Dialect) -> Result<Code, TextError> {
        Code::decode(&self.bytes, dialect).map_err(|error| TextError {
            line: self.slot_line_numbers[error.slot.index()],
            reason: error.reason,
        })
    }

    /// Returns `decoded`, or `assembled` if the section is empty. If both contain instructions, they must be equal.
    fn select_program(&self, decoded: Code, assembled: Code) -> Result<Code, TextError> {
        let Some(&line) = self.slot_line_numbers.first() else { return Ok(assembled) };
        if !assembled.insns().is_empty() && assembled != decoded {
            return Err(TextError {
                line,
                reason: "`-- raw` and `-- asm` contain different programs".into(),
            });
        }
        Ok(decoded)
    }
}
