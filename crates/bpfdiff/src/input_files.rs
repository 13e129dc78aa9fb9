//! Finds and reads the files that `run`, `reduce` and `fuzz --seeds` accept.

use anyhow::{Context, anyhow, bail, ensure};
use bpfdiff_executor::guard::catch_crash;
use bpfdiff_fuzzer::Fuzzer;
use bpfdiff_isa::{Code, Dialect, HexReader, Insn};
use bpfdiff_oracle::{Skip, Verdict, replay::Replay};
use bpfdiff_testcase::{Case, DataFile, Environment, Loaded, MAX_MEMORY_BYTES, elf, read_bytes};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};
use walkdir::{DirEntry, WalkDir};

/// Sixteen times libFuzzer's default `-max_len`.
const MAX_FUZZER_INPUT_BYTES: usize = 64 << 10;
const SHA1_HEX_DIGITS: usize = 40;
const ELF_PARSE_TIMEOUT: Duration = Duration::from_secs(60);
/// In a directory, files with one of these extensions or with none are read.
const EXTENSIONS: [&str; 4] = ["data", "bin", "o", "elf"];

#[derive(clap::Args)]
pub(crate) struct InputReader {
    /// The input memory or packet for ELF objects, bytecode and text without sections [default: a UDP packet of 256 bytes]
    #[arg(long, value_name = "FILE")]
    memory: Option<PathBuf>,
}

/// One program or fuzzer input from a file.
pub(crate) struct Entry {
    /// The path, followed by `:` and the function if an object has several programs.
    pub(crate) name: String,
    pub(crate) content: Content,
}

pub(crate) enum Content {
    Program(Box<DataFile>),
    FuzzerInput(Vec<u8>),
    /// A program that cannot be converted to a case, with the reason.
    Unloadable(String),
}

impl Content {
    fn from_case(case: Case) -> Self {
        Self::Program(Box::new(DataFile { case, expectation: None }))
    }

    /// Checks the content on the runtimes of `fuzzer`. A finding lists every failing runtime.
    pub(crate) fn replay(&self, fuzzer: &mut Fuzzer) -> Replay {
        match self {
            Self::Program(file) => fuzzer.replay_file(file),
            Self::FuzzerInput(bytes) => {
                let mut verdict = fuzzer.check_input(bytes, &mut ());
                let results = fuzzer
                    .iter_last_results()
                    .map(|(index, result)| (index, result.clone()))
                    .collect();
                let mut expected = fuzzer.get_last_model_result();
                if let Verdict::Diverge(finding) = verdict {
                    expected = finding.expected;
                    verdict = Verdict::Diverge(Box::new(fuzzer.confirm_finding(*finding)));
                }
                Replay { verdict, expected: Some(expected), results }
            }
            Self::Unloadable(reason) => {
                let verdict = Verdict::Skipped(Skip::Unloadable(reason.clone()));
                Replay { verdict, expected: None, results: Vec::new() }
            }
        }
    }
}

impl InputReader {
    /// Lazily reads the entries of the files and directories in `paths`. An unreadable file yields
    /// an error item, and the iteration continues.
    pub(crate) fn read_paths(
        &self,
        paths: &[PathBuf],
    ) -> anyhow::Result<impl Iterator<Item = anyhow::Result<Entry>>> {
        let memory = self.read_memory()?;
        let walk = |root| {
            WalkDir::new(root)
                .follow_links(true)
                .sort_by_file_name()
                .into_iter()
                .filter_entry(is_selected)
        };
        Ok(paths.iter().flat_map(walk).flat_map(move |entry| {
            let entries = match entry {
                Ok(entry) if entry.file_type().is_dir() => Ok(Vec::new()),
                Ok(entry) => read_file(entry.path(), &memory),
                Err(error) => Err(describe_walk_error(&error)),
            };
            match entries {
                Ok(entries) => entries.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        }))
    }

    fn read_memory(&self) -> anyhow::Result<Vec<u8>> {
        let Some(path) = &self.memory else { return Ok(create_udp_packet()) };
        let mut memory = read_bytes(path)?;
        // Text without a column of offsets can be the memory itself.
        let mut reader = HexReader::new(MAX_MEMORY_BYTES);
        if let Ok(text) = str::from_utf8(&memory)
            && text.trim_start_matches(['\u{feff}', ' ', '\t']).starts_with('0')
        {
            let result = reader.add_text(text);
            if reader.is_dump() {
                result.map_err(|error| anyhow!(error.in_file(path)))?;
                memory =
                    reader.finish().map_err(|reason| anyhow!("{}: {reason}", path.display()))?;
            }
        }
        let size = memory.len();
        ensure!(
            size <= MAX_MEMORY_BYTES,
            "{}: memory size {size} exceeds the limit of {MAX_MEMORY_BYTES} bytes",
            path.display()
        );
        Ok(memory)
    }
}

fn describe_walk_error(error: &walkdir::Error) -> anyhow::Error {
    match (error.path(), error.io_error()) {
        (Some(path), Some(cause)) => anyhow!("{}: {cause}", path.display()),
        _ => anyhow!("{error}"),
    }
}

/// Returns the extension of `path` in lower case.
fn get_extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_string_lossy().to_lowercase())
}

/// Returns false for a hidden entry, a campaign's corpus, or a file with another extension, unless
/// the user named it.
fn is_selected(entry: &DirEntry) -> bool {
    if entry.depth() == 0 {
        return true;
    }
    if entry.file_name().as_encoded_bytes().starts_with(b".") {
        return false;
    }
    if entry.file_type().is_dir() {
        return entry.file_name() != "corpus" || !entry.path().with_file_name("findings").is_dir();
    }
    let extension = get_extension(entry.path());
    entry.file_type().is_file()
        && extension.is_none_or(|extension| EXTENSIONS.contains(&&*extension))
}

pub(crate) fn read_data_file(path: &Path) -> anyhow::Result<DataFile> {
    Loaded::parse_file(path, read_bytes(path)?)?
        .into_data_file()
        .map_err(|error| anyhow!(error.in_file(path)))
}

/// Reads the file at `path`. `memory` is the input of a program whose format has none.
fn read_file(path: &Path, memory: &[u8]) -> anyhow::Result<Vec<Entry>> {
    let name = path.display().to_string();
    let extension = get_extension(path);
    let bytes = read_bytes(path)?;
    ensure!(!bytes.is_empty() || extension.is_none(), "{name}: the file is empty");
    let is_data_file = extension.as_deref() == Some("data");
    if !is_data_file && bytes.starts_with(elf::MAGIC) {
        return parse_elf_object(&name, &bytes, memory).context(name);
    }
    let content = if !is_data_file && (has_libfuzzer_name(path) || !is_text(&bytes)) {
        parse_binary(bytes, extension.as_deref(), memory).with_context(|| name.clone())?
    } else {
        match Loaded::parse_file(path, bytes)? {
            Loaded::DataFile(file) => Content::Program(Box::new(file)),
            Loaded::Program(mut case) => {
                let has_default_packet =
                    case.environment.packet == Environment::for_dialect(case.dialect()).packet;
                if case.dialect().has_context_argument() && has_default_packet {
                    Environment::validate_packet_size(memory.len())
                        .map_err(|reason| anyhow!("{name}: --memory: {reason}"))?;
                    case.environment.packet = memory.into();
                }
                Content::from_case(Case { memory: memory.into(), ..case })
            }
            Loaded::Unsupported(reason) => Content::Unloadable(reason.to_string()),
        }
    };
    Ok(vec![Entry { name, content }])
}

#[allow(unsafe_code, reason = "aya-obj panics or aborts on sizes that are out of range")]
fn parse_elf_object(name: &str, bytes: &[u8], memory: &[u8]) -> anyhow::Result<Vec<Entry>> {
    // SAFETY: the parser is safe code that modifies only values of its own.
    let result = unsafe { catch_crash(ELF_PARSE_TIMEOUT, || elf::load_programs(bytes, memory)) };
    let programs =
        result.map_err(|failure| anyhow!("the object is malformed; the parser {failure}"))??;
    let has_single_program = programs.len() == 1;
    let entries = programs.into_iter().map(|program| Entry {
        name: if has_single_program {
            name.into()
        } else {
            format!("{name}:{}", program.name.escape_debug())
        },
        content: program.case.map_or_else(Content::Unloadable, Content::from_case),
    });
    Ok(entries.collect())
}

/// Interprets `bytes` as bytecode if they decode and contain an `exit`, and otherwise as a fuzzer input.
fn parse_binary(bytes: Vec<u8>, extension: Option<&str>, memory: &[u8]) -> anyhow::Result<Content> {
    match (extension, Code::decode(&bytes, Dialect::Rfc9669)) {
        (_, Ok(code)) if code.insns().contains(&Insn::EXIT) => {
            Ok(Content::from_case(Case { memory: memory.into(), ..Case::new(code) }))
        }
        (Some("bin"), Ok(_)) => bail!("the program has no exit instruction"),
        (Some("bin"), Err(error)) => Err(error.into()),
        (Some(_), _) => {
            bail!(
                "expected UTF-8 text, an ELF object, bytecode, or a fuzzer input with no extension"
            )
        }
        (None, _) if bytes.len() > MAX_FUZZER_INPUT_BYTES => {
            bail!(
                "fuzzer input size {} exceeds the limit of {MAX_FUZZER_INPUT_BYTES} bytes",
                bytes.len()
            )
        }
        (None, _) => Ok(Content::FuzzerInput(bytes)),
    }
}

/// Returns true if the file name ends in a SHA-1 digest, as those of libFuzzer's corpus entries and
/// artifacts do.
fn has_libfuzzer_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.last_chunk::<SHA1_HEX_DIGITS>()
        .is_some_and(|digest| digest.iter().all(u8::is_ascii_hexdigit))
}

/// Returns true if `bytes` are nonempty UTF-8 without binary control characters, or start with a
/// UTF-16 byte order mark and an ASCII character.
fn is_text(bytes: &[u8]) -> bool {
    let is_text_character = |character: char| {
        !character.is_control() || character.is_whitespace() || character == '\x1b'
    };
    let is_utf16 = matches!(bytes, [0xff, 0xfe, 1..0x80, 0, ..] | [0xfe, 0xff, 0, 1..0x80, ..]);
    is_utf16
        || str::from_utf8(bytes)
            .is_ok_and(|text| !text.is_empty() && text.chars().all(is_text_character))
}

/// Returns the default input. Many programs parse a packet, and exit early without valid headers.
fn create_udp_packet() -> Vec<u8> {
    const ETHERNET_HEADER: [u8; 14] = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 8, 0];
    const IP_HEADER: [u8; 20] =
        [0x45, 0, 0, 242, 0, 1, 0, 0, 64, 17, 0xf5, 0xf6, 192, 0, 2, 1, 192, 0, 2, 2];
    const UDP_HEADER: [u8; 8] = [0xc0, 0, 0, 53, 0, 222, 0, 0];
    let mut packet = [&ETHERNET_HEADER[..], &IP_HEADER, &UDP_HEADER].concat();
    packet.extend((0..214_u8).map(|index| index.wrapping_mul(167).wrapping_add(13)));
    packet
}
