//! Passes the coverage of each input to libFuzzer and to the mutator.

use crate::{
    Fuzzer,
    coverage::{
        comparisons::record_constant,
        edges::{ReportedEdges, clear_edge_counters, read_edge_counters},
        model::ModelCoverage,
    },
    mutator::{Execution, with_mutator},
};
use bpfdiff_executor::Coverage;
use bpfdiff_oracle::Verdict;

/// Recording the model's steps takes a tenth of the time. After an input without new counters, it
/// pauses for this many of the mutator's inputs.
const UNOBSERVED_INPUTS: u32 = 7;

/// Checks inputs inside a libFuzzer run, and reports their coverage.
pub struct Feedback {
    is_enabled: bool,
    model_coverage: ModelCoverage,
    reported_edges: ReportedEdges,
    /// The number of further inputs whose steps on the model are not recorded.
    unobserved_count: u32,
    /// A buffer for the runtimes' coverage of the last input.
    runtime_coverage: Coverage,
}

impl Feedback {
    /// Creates a feedback with no coverage. Unless `is_enabled`, it reports none, and
    /// [`mutate`](crate::mutate) returns only fresh inputs.
    pub fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            model_coverage: ModelCoverage::new(),
            reported_edges: ReportedEdges::default(),
            unobserved_count: 0,
            runtime_coverage: Coverage::default(),
        }
    }

    /// Calls [`Fuzzer::check_input`], and reports the coverage of `bytes`.
    pub fn check_input(&mut self, fuzzer: &mut Fuzzer, bytes: &[u8]) -> Verdict {
        if !self.is_enabled {
            return fuzzer.check_input(bytes, &mut ());
        }
        // libFuzzer needs the whole coverage of a file, for example to merge corpora.
        let is_from_file = !with_mutator(|mutator| mutator.has_pending_input());
        let is_observed = self.unobserved_count == 0 || is_from_file;
        let verdict = if is_observed {
            fuzzer.check_input(bytes, &mut self.model_coverage)
        } else {
            fuzzer.check_input(bytes, &mut ())
        };
        let has_new_model_coverage =
            self.model_coverage.finish_input(!matches!(verdict, Verdict::Skipped(_)));
        self.unobserved_count = match (is_observed, has_new_model_coverage) {
            (false, _) => self.unobserved_count - 1,
            (true, true) => 0,
            (true, false) => UNOBSERVED_INPUTS,
        };
        read_edge_counters(&mut self.runtime_coverage.edge_counters);
        let has_new_edge = self.reported_edges.add_edges(&self.runtime_coverage.edge_counters);
        fuzzer.checker.collect_coverage(&mut self.runtime_coverage);
        self.runtime_coverage.constants.drain(..).for_each(record_constant);
        let execution = Execution {
            bytes,
            program: fuzzer.last_program(),
            edge_counters: &self.runtime_coverage.edge_counters,
            has_new_model_coverage,
            cost: fuzzer.estimate_last_cost(),
        };
        if let Some(donor) = with_mutator(|mutator| mutator.record_execution(&execution)) {
            with_mutator(|mutator| mutator.add_donor(fuzzer.resolve_statements(&donor)));
        }
        if !has_new_edge && !is_from_file {
            clear_edge_counters();
        }
        verdict
    }

    /// Sets the model's counters for `bytes`, which has been checked before, without calling a runtime.
    pub fn replay_corpus_entry(&mut self, fuzzer: &mut Fuzzer, bytes: &[u8]) {
        if self.is_enabled {
            fuzzer.trace_input(bytes, &mut self.model_coverage);
            self.model_coverage.finish_input(true);
        }
    }

    /// Returns the number of the model's counters that have been set.
    pub fn count_coverage(&self) -> u64 {
        self.model_coverage.count_coverage()
    }
}
