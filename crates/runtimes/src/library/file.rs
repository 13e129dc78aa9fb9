//! Reads what a shared library is from its file, without loading it.

use crate::profile::Profile;
use anyhow::{Context, anyhow, bail};
use bpfdiff_host::library::{DPDK_SYMBOL, GENERIC_SYMBOL, UBPF_SYMBOL};
use bpfdiff_isa::TextError;
use bpfdiff_vm::Architecture;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache};
use std::{
    collections::BTreeSet,
    ffi::CStr,
    fs::File,
    path::{Path, PathBuf},
};

const PROFILE_SYMBOL: &str = "bpfdiff_profile";

/// The functions through which a library is called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LibraryKind {
    Generic,
    Ubpf,
    Dpdk,
}

pub(crate) struct LibraryFile {
    /// Absolute, because `dlopen` resolves a bare file name through the search path.
    pub(super) path: PathBuf,
    pub(super) kind: LibraryKind,
    /// `None` if it is the host's.
    pub(crate) architecture: Option<&'static Architecture>,
    pub(super) exported_symbols: BTreeSet<String>,
    pub(super) imported_symbols: BTreeSet<String>,
    /// The file names of its dependencies.
    pub(super) dependencies: BTreeSet<String>,
    pub(super) profile: Profile,
}

impl LibraryFile {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        let describe_path = || format!("cannot read {}", path.display());
        let cache = ReadCache::new(File::open(path).with_context(describe_path)?);
        let file = object::File::parse(&cache)
            .with_context(|| format!("{} is not a shared library", path.display()))?;
        let collect_names = |is_undefined| -> BTreeSet<_> {
            let symbols =
                file.dynamic_symbols().filter(|symbol| symbol.is_undefined() == is_undefined);
            symbols.filter_map(|symbol| symbol.name().ok().map(String::from)).collect()
        };
        let exported_symbols = collect_names(false);
        let kinds = [
            (GENERIC_SYMBOL, LibraryKind::Generic),
            (UBPF_SYMBOL, LibraryKind::Ubpf),
            (DPDK_SYMBOL, LibraryKind::Dpdk),
        ];
        let Some(&(_, kind)) = kinds.iter().find(|(symbol, _)| exported_symbols.contains(*symbol))
        else {
            bail!(
                "{} exports none of `{GENERIC_SYMBOL}`, `{UBPF_SYMBOL}` and `{DPDK_SYMBOL}`; in C++, declare the function `extern \"C\"`",
                path.display()
            );
        };
        let profile = match file
            .dynamic_symbols()
            .find(|symbol| symbol.name() == Ok(PROFILE_SYMBOL) && symbol.is_definition())
        {
            None => Profile::default(),
            Some(symbol) => {
                let bytes = symbol.section_index().and_then(|index| {
                    file.section_by_index(index)
                        .ok()?
                        .data_range(symbol.address(), symbol.size())
                        .ok()?
                });
                let text = bytes
                    .and_then(|bytes| CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok())
                    .filter(|text| text.contains('='));
                let text = text.with_context(|| {
                    format!(
                        "{}: `{PROFILE_SYMBOL}` is not a `const char[]` with a profile",
                        path.display()
                    )
                })?;
                text.parse().map_err(|error: TextError| {
                    anyhow!("{}: `{PROFILE_SYMBOL}`, {error}", path.display())
                })?
            }
        };
        let strings = file
            .section_by_name(".dynstr")
            .and_then(|section| section.data().ok())
            .unwrap_or_default();
        Ok(Self {
            path: path.canonicalize().with_context(describe_path)?,
            kind,
            architecture: Some(
                find_architecture(&file).with_context(|| path.display().to_string())?,
            )
            .filter(|architecture| !architecture.is_native()),
            exported_symbols,
            imported_symbols: collect_names(true),
            dependencies: String::from_utf8_lossy(strings)
                .split('\0')
                .filter(|name| name.contains(".so"))
                .map(String::from)
                .collect(),
            profile,
        })
    }

    /// Returns the name by which the library knows each engine. A sole engine has an empty one.
    pub(crate) fn list_engines(&self) -> Vec<String> {
        match self.kind {
            LibraryKind::Generic if self.profile.engines.is_empty() => vec![String::new()],
            LibraryKind::Generic => self.profile.engines.clone(),
            LibraryKind::Ubpf | LibraryKind::Dpdk => {
                super::STANDARD_ENGINES.map(String::from).into()
            }
        }
    }
}

fn find_architecture<'a>(file: &impl Object<'a>) -> anyhow::Result<&'static Architecture> {
    let name = match file.architecture() {
        _ if !file.is_little_endian() => bail!("a big-endian library is not supported"),
        object::Architecture::X86_64 => "amd64",
        object::Architecture::Aarch64 => "arm64",
        object::Architecture::Arm => "armhf",
        object::Architecture::PowerPc64 => "ppc64el",
        object::Architecture::Riscv64 => "riscv64",
        other => bail!("a library for {other:?} is not supported"),
    };
    Architecture::find(name).map_err(anyhow::Error::msg)
}
