//! A campaign's output directory, locked for writing.

use crate::{
    bundle::Bundle,
    file::{TEMPORARY_PREFIX, format_json, write_atomically},
    history::{HISTORY_FILE, History},
    record::{FINDINGS_DIRECTORY, PROGRAM_FILE, RECORD_FILE, Record, format_variant_name},
};
use anyhow::{Context, bail};

use bpfdiff_testcase::read_text;
use rustix::{
    fs::{CWD, FlockOperation, RenameFlags, fcntl_lock, renameat_with},
    io::Errno,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    path::{self, Path, PathBuf},
};
use tempfile::TempDir;

/// A bug without a trigger can recur indefinitely, so its reproducers are limited.
const MAX_VARIANTS: usize = 64;

/// The findings and the history of one campaign.
pub struct Store {
    output_directory: PathBuf,
    /// The kernel releases the lock however the process ends.
    _lock: File,
    records: Vec<Record>,
    /// The ids of the records that differ from their files.
    dirty_ids: BTreeSet<String>,
    /// The history, which [`Store::save`] writes.
    pub history: History,
}

impl Store {
    /// Creates and locks `output_directory`, and loads what earlier runs have stored in it.
    pub fn open(output_directory: &Path) -> anyhow::Result<Self> {
        let lock = lock_directory(output_directory)?;
        let records: Vec<_> =
            Record::load_all(output_directory)?.into_iter().collect::<anyhow::Result<_>>()?;
        let mut directories =
            vec![output_directory.into(), output_directory.join(FINDINGS_DIRECTORY)];
        directories.extend(records.iter().map(|record| record.directory.clone()));
        for directory in directories {
            remove_temporary_files(&directory).with_context(|| {
                format!("cannot remove temporary files in {}", directory.display())
            })?;
        }
        Ok(Self {
            output_directory: output_directory.into(),
            _lock: lock,
            records,
            dirty_ids: BTreeSet::new(),
            history: History::load(output_directory)?,
        })
    }

    /// Returns the stored findings.
    pub fn records(&self) -> &[Record] {
        &self.records
    }

    /// Returns the finding `id`.
    ///
    /// # Panics
    ///
    /// If there is no such finding, like every method that takes an id.
    pub fn record(&self, id: &str) -> &Record {
        &self.records[self.find_index(id)]
    }

    /// Returns the finding `id` for modification. The next [`Store::save`] writes it.
    pub fn record_mut(&mut self, id: &str) -> &mut Record {
        self.dirty_ids.insert(id.into());
        let index = self.find_index(id);
        &mut self.records[index]
    }

    fn find_index(&self, id: &str) -> usize {
        let index = self.records.iter().position(|record| record.id() == id);
        index.unwrap_or_else(|| panic!("there is no finding `{id}`"))
    }

    /// Creates the corpus directory `name`, and returns its absolute path.
    pub fn create_corpus_directory(&self, name: &str) -> anyhow::Result<PathBuf> {
        let directory = path::absolute(self.output_directory.join("corpus").join(name))?;
        fs::create_dir_all(&directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        Ok(directory)
    }

    /// Stores `bundle` under an unused id, and returns that id. The finding `replaced_id` is removed
    /// only after that, so an interruption loses neither.
    pub fn add_finding(
        &mut self,
        bundle: Bundle,
        replaced_id: Option<&str>,
    ) -> anyhow::Result<String> {
        let Bundle { mut record, mut files } = bundle;
        let parent = self.output_directory.join(FINDINGS_DIRECTORY);
        let base_id = record.signature.issue.id.clone();
        let mut id = base_id.clone();
        for number in 2.. {
            if replaced_id == Some(&id) || !parent.join(&id).exists() {
                break;
            }
            id = format!("{base_id}-{number}");
        }
        record.directory = parent.join(&id);
        record.signature.issue.id.clone_from(&id);
        let old_variants = replaced_id.map_or(Ok(Vec::new()), |id| self.read_variants(id))?;
        for text in old_variants {
            let name = (1..).map(format_variant_name).find(|name| !files.contains_key(name));
            files.insert(name.expect("the range is unbounded"), text);
        }
        files.insert(RECORD_FILE.into(), format_json(&record));
        create_directory_atomically(&parent, &record.directory, &files)
            .with_context(|| format!("cannot write {}", record.directory.display()))?;
        match replaced_id {
            Some(replaced_id) if replaced_id == id => _ = self.records.remove(self.find_index(&id)),
            Some(replaced_id) => self.remove_finding(replaced_id)?,
            None => {}
        }
        self.records.push(record);
        Ok(id)
    }

    /// Deletes the finding `id` with its directory.
    pub fn remove_finding(&mut self, id: &str) -> anyhow::Result<()> {
        let record = self.records.remove(self.find_index(id));
        self.dirty_ids.remove(id);
        if !record.directory.exists() {
            return Ok(());
        }
        // After the rename, an interruption leaves no partial finding.
        create_temporary_directory(&self.output_directory.join(FINDINGS_DIRECTORY))
            .and_then(|temporary| fs::rename(&record.directory, temporary.path().join(id)))
            .with_context(|| format!("cannot remove {}", record.directory.display()))
    }

    /// Adds the reproducers of `bundle`, which is the same bug, to the finding `id`.
    pub fn add_variants(&self, id: &str, bundle: &Bundle) -> anyhow::Result<()> {
        let directory = &self.record(id).directory;
        if !directory.exists() {
            return Ok(());
        }
        let mut stored_texts = self.read_variants(id)?;
        stored_texts.push(read_text(&directory.join(PROGRAM_FILE))?);
        let paths = (1..=MAX_VARIANTS).map(|number| directory.join(format_variant_name(number)));
        let new_texts = bundle.iter_reproducers().filter(|text| !stored_texts.contains(text));
        for (path, text) in paths.filter(|path| !path.exists()).zip(new_texts) {
            write_atomically(&path, text)?;
        }
        Ok(())
    }

    fn read_variants(&self, id: &str) -> anyhow::Result<Vec<String>> {
        let record = self.record(id);
        if !record.directory.exists() {
            return Ok(Vec::new());
        }
        record.list_variant_paths()?.iter().map(|path| Ok(read_text(path)?)).collect()
    }

    /// Writes the history, and each record that has been modified.
    pub fn save(&mut self) -> anyhow::Result<()> {
        while let Some(id) = self.dirty_ids.pop_first() {
            let record = self.record(&id);
            // The user may have deleted the finding.
            if record.directory.exists() {
                write_atomically(&record.directory.join(RECORD_FILE), &format_json(record))?;
            }
        }
        write_atomically(&self.output_directory.join(HISTORY_FILE), &format_json(&self.history))
    }
}

fn lock_directory(output_directory: &Path) -> anyhow::Result<File> {
    let name = output_directory.display();
    let lock = fs::create_dir_all(output_directory.join(FINDINGS_DIRECTORY))
        .and_then(|()| File::create(output_directory.join(".lock")))
        .with_context(|| format!("cannot write to {name}"))?;
    // Unlike `File::try_lock`, this lock is not inherited by a fork server, which can outlive a
    // killed campaign for a moment.
    match fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::AGAIN | Errno::ACCESS) => {
            bail!("another campaign is using {name}; stop it, or choose another --out")
        }
        result => result.with_context(|| format!("cannot lock {name}"))?,
    }
    Ok(lock)
}

/// Writes `files` into a temporary directory in `parent`, and renames that to `destination`,
/// which it replaces if that exists.
fn create_directory_atomically(
    parent: &Path,
    destination: &Path,
    files: &BTreeMap<String, String>,
) -> io::Result<()> {
    let temporary = create_temporary_directory(parent)?;
    // The temporary directory itself is private to the user, and is removed on drop.
    let staging = temporary.path().join("new");
    fs::create_dir(&staging)?;
    for (name, text) in files {
        let mut file = File::create(staging.join(name))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
    }
    if !destination.exists() {
        return fs::rename(staging, destination);
    }
    if renameat_with(CWD, &staging, CWD, destination, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    // Network file systems cannot exchange two directories.
    fs::rename(destination, temporary.path().join("old"))?;
    fs::rename(staging, destination)
}

fn create_temporary_directory(parent: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new().prefix(TEMPORARY_PREFIX).tempdir_in(parent)
}

fn remove_temporary_files(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX) {
            fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path()))?;
        }
    }
    Ok(())
}
