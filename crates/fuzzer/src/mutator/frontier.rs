//! Keeps the shortest input for each edge and each compared constant of the instrumented runtimes,
//! and selects the one that is most worth exploring.

use super::{Execution, strategy::Strategy, trim::Trimmer};
use crate::coverage::comparisons::{TABLE_SIZE, drain_compared_constants};
use bpfdiff_generator::{HEADER_BYTES, Input, STATEMENT_BYTES};
use std::{cmp::Reverse, rc::Rc};

/// A feature whose input stays longer is reached by size or by accumulated state, and is not explored.
const MAX_EXPLORED_STATEMENTS: usize = 24;
/// Selecting a feature scans all of them, so it is explored with this many inputs in a row.
const INPUTS_PER_SELECTION: u32 = 2;
/// The length of a program that explores a feature, unless that needs long jumps.
const TYPICAL_SLOTS: u64 = 1500;
/// The first replacement of a witness whose expansion has succeeded.
const REPLACEMENT_SLOTS: u64 = 24 * TYPICAL_SLOTS;
const UNSEEN: u32 = u32::MAX;

/// An edge, or a constant that a runtime compares with.
struct Feature {
    /// The shortest input that has had the feature, until trimming replaces it.
    witness: Rc<[u8]>,
    constant: Option<u64>,
    is_trimmed: bool,
    /// At this value of `explored_slots`, another feature's input can replace `witness`, which may
    /// be one from which no single edit leads further.
    replacement_threshold: u64,
    /// The number of inputs that have had the feature, apart from those of trimming.
    hit_count: u32,
    /// The number of slots in the programs that have explored the feature.
    explored_slots: u64,
}

impl Feature {
    fn count_statements(&self) -> usize {
        (self.witness.len() - HEADER_BYTES).div_ceil(STATEMENT_BYTES)
    }

    /// Returns a number that is low if the feature should be explored next. Other inputs already
    /// explore what lies behind a common edge, but they never guess a constant.
    fn compute_rank(&self) -> u64 {
        // An edge that needs no statement depends only on the header.
        let explored_counts = usize::from(self.constant.is_none())..=MAX_EXPLORED_STATEMENTS;
        if self.is_trimmed && !explored_counts.contains(&self.count_statements()) {
            return u64::MAX;
        }
        let own_count = self.explored_slots.div_ceil(TYPICAL_SLOTS);
        let hit_count = u64::from(self.hit_count);
        own_count + if self.constant.is_some() { hit_count.min(own_count) } else { hit_count }
    }
}

/// What the next input does for the selected feature.
pub(super) enum Task<'a> {
    /// Tests whether this shorter input still has the feature.
    Trim(Vec<u8>),
    /// Varies the feature's input. `constant` is the feature, unless that is an edge.
    Explore { witness: &'a [u8], constant: Option<u64> },
}

/// What one input has added to the frontier.
#[derive(Default)]
pub(super) struct Update<'a> {
    pub(super) has_new_features: bool,
    pub(super) new_constants: Vec<u64>,
    /// The result of the trimming that this input has completed.
    pub(super) trimmed_witness: Option<&'a [u8]>,
}

#[derive(Default)]
pub(super) struct Frontier {
    /// In the order of discovery.
    features: Vec<Feature>,
    /// The index in `features`, or [`UNSEEN`], for each entry of the table of constants and then
    /// for each edge.
    feature_indices: Vec<u32>,
    selected_index: usize,
    /// The number of inputs that still explore the selected feature.
    remaining_inputs: u32,
    /// Present while the selected feature's input is being trimmed.
    trimmer: Option<Trimmer>,
}

impl Frontier {
    pub(super) fn is_empty(&self) -> bool {
        self.features.is_empty()
    }

    /// Returns the next task. The frontier must not be empty.
    pub(super) fn select_task(&mut self) -> Task<'_> {
        if self.remaining_inputs == 0 {
            self.select_feature();
        }
        if let Some(candidate) = self.trimmer.as_ref().and_then(Trimmer::create_candidate) {
            return Task::Trim(candidate);
        }
        self.remaining_inputs -= 1;
        let feature = &self.features[self.selected_index];
        Task::Explore { witness: &feature.witness, constant: feature.constant }
    }

    /// Selects the feature with the lowest rank, and the newest among equals.
    fn select_feature(&mut self) {
        let features = self.features.iter().enumerate();
        let (index, feature) = features
            .min_by_key(|(index, feature)| (feature.compute_rank(), Reverse(*index)))
            .expect("the frontier is not empty");

        self.trimmer = (!feature.is_trimmed).then(|| Trimmer::new(&feature.witness));
        self.selected_index = index;
        self.remaining_inputs = INPUTS_PER_SELECTION;
    }

    /// Records the features of an input. `strategy` is `None` for an input from the corpus directory.
    pub(super) fn record_execution(
        &mut self,
        execution: &Execution<'_>,
        strategy: Option<Strategy>,
    ) -> Update<'_> {
        let mut update = Update::default();
        if execution.edge_counters.is_empty() {
            return update;
        }
        let is_trimming = strategy == Some(Strategy::Frontier) && self.trimmer.is_some();
        if strategy == Some(Strategy::Frontier) && !is_trimming {
            self.features[self.selected_index].explored_slots +=
                execution.program.case.code.insns().len() as u64;
        }
        // The statements of a malformed input are not the instructions of one program.
        if execution.bytes.len() < HEADER_BYTES
            || Input::new(execution.bytes).header.selects_malformed()
        {
            drain_compared_constants(|_, _| {});
            return update;
        }
        self.feature_indices.resize(TABLE_SIZE + execution.edge_counters.len(), UNSEEN);
        let mut shared_input = None;
        let mut share_input =
            || Rc::clone(shared_input.get_or_insert_with(|| Rc::<[u8]>::from(execution.bytes)));
        let mut has_selected_feature = false;
        let mut record_feature = |key: usize, constant: Option<u64>| {
            let index = &mut self.feature_indices[key];
            if *index == UNSEEN {
                *index = self.features.len() as u32;
                self.features.push(Feature {
                    witness: share_input(),
                    constant,
                    is_trimmed: false,
                    replacement_threshold: 0,
                    hit_count: 0,
                    explored_slots: 0,
                });
                update.has_new_features = true;
                update.new_constants.extend(constant);
            }
            let is_selected = *index as usize == self.selected_index;
            has_selected_feature |= is_selected;
            let feature = &mut self.features[*index as usize];
            feature.hit_count = feature.hit_count.saturating_add(u32::from(!is_trimming));
            if feature.is_trimmed
                && feature.explored_slots >= feature.replacement_threshold
                && !is_trimming
                && !is_selected
            {
                feature.replacement_threshold = REPLACEMENT_SLOTS.max(2 * feature.explored_slots);
                feature.is_trimmed = false;
                feature.witness = share_input();
            } else if !feature.is_trimmed && execution.bytes.len() < feature.witness.len() {
                feature.witness = share_input();
            }
        };
        drain_compared_constants(|index, constant| record_feature(index, Some(constant)));
        // Most counters are zero, so they are skipped in groups.
        for (group_index, group) in execution.edge_counters.chunks(16).enumerate() {
            if group.as_array().is_some_and(|&bytes| u128::from_ne_bytes(bytes) == 0) {
                continue;
            }
            for (index, _) in group.iter().enumerate().filter(|&(_, &count)| count != 0) {
                record_feature(TABLE_SIZE + 16 * group_index + index, None);
            }
        }

        if is_trimming && let Some(trimmer) = &mut self.trimmer {
            trimmer.record_result(execution.bytes, execution.program, has_selected_feature);
            if let Some(trimmer) =
                self.trimmer.take_if(|trimmer| trimmer.create_candidate().is_none())
            {
                let feature = &mut self.features[self.selected_index];
                let is_expanded = trimmer.is_expanded;
                feature.witness = trimmer.into_result().into();
                if is_expanded || feature.count_statements() == 0 {
                    feature.replacement_threshold =
                        feature.replacement_threshold.max(REPLACEMENT_SLOTS);
                }
                feature.is_trimmed = true;
                update.trimmed_witness = Some(&feature.witness);
            }
        }
        update
    }
}
