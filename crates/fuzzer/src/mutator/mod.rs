//! The custom mutator, which chooses each next input from the coverage of the earlier ones.
//!
//! An input comes from one of three [`Strategy`]s, in proportion to the new coverage that each has
//! recently found for its cost.

mod edits;
mod frontier;
mod random;
mod strategy;
mod trim;

pub use random::{MAX_INPUT, generate_random_input};

use crate::coverage::comparisons::set_tracing;
use bpfdiff_generator::{HEADER_BYTES, Input, STATEMENT_BYTES, Statement};
use bpfdiff_ir::Lowered;
use edits::Editor;
use fastrand::Rng;
use frontier::{Frontier, Task};
use random::shorten_input;
use std::cell::RefCell;
use strategy::{Strategy, StrategyScheduler};

/// The number of statements that an input with new coverage contributes for splicing.
const DONOR_STATEMENTS: usize = 3;

/// The comparisons of one input in this many are traced.
const TRACING_PERIOD: u32 = 16;

thread_local! {
    // libFuzzer passes no context to a custom mutator.
    static MUTATOR: RefCell<Mutator> = RefCell::default();
}

/// What one input has covered.
pub(crate) struct Execution<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) program: &'a Lowered,
    /// Empty if no runtime is instrumented.
    pub(crate) edge_counters: &'a [u8],
    pub(crate) has_new_model_coverage: bool,
    pub(crate) cost: u64,
}

#[derive(Default)]
pub(crate) struct Mutator {
    scheduler: StrategyScheduler,
    frontier: Frontier,
    editor: Editor,
    /// The strategy of the input that libFuzzer is about to run.
    pending_strategy: Option<Strategy>,
}

pub(crate) fn with_mutator<T>(function: impl FnOnce(&mut Mutator) -> T) -> T {
    MUTATOR.with_borrow_mut(function)
}

/// Replaces the input in `data[..size]` with the next one, and returns its length. This is the body
/// of `fuzz_mutator!`.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    // Only `cargo fuzz tmin` passes a `max_size` below `size`.
    if size > max_size {
        return shorten_input(&mut rng, &mut data[..size]);
    }
    with_mutator(|mutator| mutator.write_next_input(&mut rng, &mut data[..max_size], size))
}

impl Mutator {
    /// Replaces the corpus entry in `data[..size]` with the next input, and returns its length.
    fn write_next_input(&mut self, rng: &mut Rng, data: &mut [u8], size: usize) -> usize {
        let capacity = data.len().saturating_sub(HEADER_BYTES) / STATEMENT_BYTES;
        let strategy = self.scheduler.select_strategy(|strategy| match strategy {
            Strategy::Fresh => true,
            Strategy::Corpus => size >= HEADER_BYTES + STATEMENT_BYTES,
            Strategy::Frontier => capacity > 0 && !self.frontier.is_empty(),
        });
        self.pending_strategy = Some(strategy);
        set_tracing(rng.u32(..TRACING_PERIOD) == 0);
        let statements = match strategy {
            Strategy::Fresh => return generate_random_input(rng, data),
            Strategy::Corpus => self.editor.edit_throughout(rng, &decode_statements(&data[..size])),
            Strategy::Frontier => match self.frontier.select_task() {
                Task::Trim(candidate) => {
                    // A new edge often leads to a new comparison.
                    set_tracing(true);
                    let len = candidate.len().min(data.len());
                    data[..len].copy_from_slice(&candidate[..len]);
                    return len;
                }
                Task::Explore { witness, constant } => {
                    data[..HEADER_BYTES].copy_from_slice(&witness[..HEADER_BYTES]);
                    self.editor.concatenate_variants(
                        rng,
                        &decode_statements(witness),
                        constant,
                        capacity,
                    )
                }
            },
        };
        let slots = data[HEADER_BYTES..].as_chunks_mut().0;
        for (slot, statement) in slots.iter_mut().zip(&statements) {
            *slot = statement.encode();
        }
        HEADER_BYTES + STATEMENT_BYTES * statements.len().min(capacity)
    }

    /// Records the coverage of an input. Returns the start of an input that is worth splicing from,
    /// whose resolved statements the caller has to pass to [`Mutator::add_donor`].
    pub(crate) fn record_execution(&mut self, execution: &Execution<'_>) -> Option<Vec<u8>> {
        let strategy = self.pending_strategy.take();
        let update = self.frontier.record_execution(execution, strategy);
        self.editor.add_constants(&update.new_constants);
        // The model's counters only stand in for a runtime's own coverage.
        let has_new_coverage = if execution.edge_counters.is_empty() {
            execution.has_new_model_coverage
        } else {
            update.has_new_features
        };
        self.scheduler.record_result(
            strategy.unwrap_or(Strategy::Fresh),
            has_new_coverage,
            execution.cost,
        );
        let donor = update.trimmed_witness.or(has_new_coverage.then_some(execution.bytes))?;
        Some(donor[..donor.len().min(HEADER_BYTES + DONOR_STATEMENTS * STATEMENT_BYTES)].to_vec())
    }

    /// Returns true if the current input comes from the mutator, and not from a corpus directory.
    pub(crate) fn has_pending_input(&self) -> bool {
        self.pending_strategy.is_some()
    }

    pub(crate) fn add_donor(&mut self, statements: Vec<Statement>) {
        self.editor.add_donor(statements);
    }
}

fn decode_statements(bytes: &[u8]) -> Vec<Statement> {
    Input::new(bytes).statements().collect()
}
