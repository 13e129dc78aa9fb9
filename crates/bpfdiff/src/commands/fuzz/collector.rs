//! Stores the findings of a campaign's workers: first unreduced, and then as a bug or a duplicate.

use crate::output::print_notice;
use bpfdiff_findings::{Bundle, PROGRAM_FILE, Record, Store};
use bpfdiff_triage::BugSignature;
use std::collections::BTreeSet;

/// A stored finding that a worker is reducing, or is about to.
pub(super) struct PendingId {
    pub(super) id: String,
    /// False for the incomplete finding of an earlier run.
    pub(super) is_new: bool,
}

/// What the campaign has to announce after a change to the store.
pub(super) enum Change {
    None,
    /// The finding with this id is a new bug.
    NewBug(String),
    /// The signature of the finding with this id has changed.
    Signature(String),
}

pub(super) struct FindingCollector {
    pub(super) store: Store,
    /// The findings that are new or have regressed in this run.
    pub(super) new_ids: BTreeSet<String>,
    /// The findings that have a [`PendingId`]. Nothing is merged into them.
    pending_ids: BTreeSet<String>,
    max_findings: usize,
}

impl FindingCollector {
    pub(super) fn new(store: Store, regressed_ids: BTreeSet<String>, max_findings: usize) -> Self {
        Self { store, new_ids: regressed_ids, pending_ids: BTreeSet::new(), max_findings }
    }

    pub(super) fn is_full(&self) -> bool {
        self.new_ids.len() >= self.max_findings
    }

    /// Iterates over the findings that are neither fixed nor pending.
    pub(super) fn iter_open_records(&self) -> impl Iterator<Item = &Record> {
        self.store
            .records()
            .iter()
            .filter(|record| !record.is_fixed && !self.pending_ids.contains(&record.id()))
    }

    /// Stores the unreduced `bundle`, so that it survives the death of any process.
    pub(super) fn add_pending(&mut self, bundle: Bundle) -> anyhow::Result<PendingId> {
        let id = self.write_bundle(bundle, None)?;
        self.pending_ids.insert(id.clone());
        Ok(PendingId { id, is_new: true })
    }

    /// Marks the incomplete finding `id` of an earlier run as pending.
    pub(super) fn resume_pending(&mut self, id: String) -> PendingId {
        self.pending_ids.insert(id.clone());
        PendingId { is_new: self.new_ids.remove(&id), id }
    }

    /// Keeps `pending` as it is, because its reduction will not finish in this run.
    pub(super) fn keep_unreduced(&mut self, pending: PendingId) -> anyhow::Result<Change> {
        self.pending_ids.remove(&pending.id);
        if !pending.is_new {
            return Ok(Change::None);
        }
        if self.is_full() {
            self.store.remove_finding(&pending.id)?;
            return Ok(Change::None);
        }
        self.new_ids.insert(pending.id.clone());
        Ok(Change::NewBug(pending.id))
    }

    /// Replaces `pending` with its reduced `bundle`, or merges that into the finding of the same bug.
    pub(super) fn add_reduced(
        &mut self,
        pending: PendingId,
        mut bundle: Bundle,
    ) -> anyhow::Result<Change> {
        if let Some(id) = self.find_bug(&bundle.record.signature) {
            self.store.add_variants(&id, &bundle)?;
            return self.add_duplicate(Some(pending), &bundle.record.signature);
        }
        let unreduced = self.store.record(&pending.id);
        bundle.record.found_after = unreduced.found_after;
        bundle.record.count = unreduced.count;
        let id = self.write_bundle(bundle, Some(&pending.id))?;
        self.pending_ids.remove(&pending.id);
        if pending.is_new {
            self.keep_unreduced(PendingId { id, ..pending })
        } else {
            Ok(Change::Signature(id))
        }
    }

    /// Merges `signature` into the finding of its bug, and removes `pending`.
    pub(super) fn add_duplicate(
        &mut self,
        pending: Option<PendingId>,
        signature: &BugSignature,
    ) -> anyhow::Result<Change> {
        let Some(id) = self.find_bug(signature) else {
            return pending.map_or(Ok(Change::None), |pending| self.keep_unreduced(pending));
        };
        if let Some(pending) = pending {
            self.pending_ids.remove(&pending.id);
            self.store.remove_finding(&pending.id)?;
        }
        let record = self.store.record_mut(&id);
        record.count += 1;
        Ok(if record.signature.merge(signature) { Change::Signature(id) } else { Change::None })
    }

    fn find_bug(&self, signature: &BugSignature) -> Option<String> {
        self.iter_open_records()
            .find(|record| record.signature.is_same_bug(signature))
            .map(Record::id)
    }

    fn write_bundle(
        &mut self,
        bundle: Bundle,
        replaced_id: Option<&str>,
    ) -> anyhow::Result<String> {
        // If the disk is full, the printed program is the only copy.
        let program = bundle.files[PROGRAM_FILE].clone();
        self.store.add_finding(bundle, replaced_id).inspect_err(|_| print_notice(program))
    }
}
