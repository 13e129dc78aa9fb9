//! Searches for the inputs on which a program's values reach their minima and maxima.

use crate::{rng::Rng, verifier::values::generate_near_boundary};
use bpfdiff_isa::{InsnKind, Semantics};
use bpfdiff_model::{Flow, Observer, Step};
use bpfdiff_testcase::Case;
use std::collections::HashMap;

/// The number of orders in which a value can be extreme.
pub(crate) const ORDER_COUNT: usize = 8;
/// A loop has a new path in each iteration, so later points are ignored.
const MAX_POINTS: usize = 4096;
const MAX_DISTANCES: usize = 32;

/// Returns keys that are greater for a more extreme `value`: its maximum and then its minimum, as
/// u64, i64, u32 and i32.
pub(crate) fn compute_order_keys(value: u64) -> [u64; ORDER_COUNT] {
    let [u64_key, i64_key, u32_key, i32_key] =
        [value, value ^ 1 << 63, value << 32, value << 32 ^ 1 << 63];
    [u64_key, !u64_key, i64_key, !i64_key, u32_key, !u32_key, i32_key, !i32_key]
}

/// An input that has been the best for some point.
#[derive(Default)]
struct SavedInput {
    memory: Vec<u8>,
    /// The differences between the operands of its conditional jumps.
    distances: Vec<u64>,
}

/// A hill climber over the input memory of one program. Run the model with it as the observer, and
/// call [`InputSearch::advance`] after each run.
pub struct InputSearch {
    rng: Rng,
    inputs: Vec<SavedInput>,
    /// For each point and order, the best key and the index of its input. A point is an operand or
    /// a result on one path.
    points: Vec<[(u64, usize); ORDER_COUNT]>,
    point_indices: HashMap<u64, usize, foldhash::fast::FixedState>,
    /// The state of the current run.
    path_hash: u64,
    distances: Vec<u64>,
    has_improved: bool,
}

impl InputSearch {
    /// Creates a search whose choices depend only on `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::new(seed | 1),
            inputs: Vec::new(),
            points: Vec::new(),
            point_indices: HashMap::default(),
            path_hash: 0,
            distances: Vec::new(),
            has_improved: false,
        }
    }

    /// Ends the run of `case`, and replaces its memory with the next input.
    pub fn advance(&mut self, case: &mut Case) {
        if self.has_improved {
            self.inputs.push(SavedInput {
                memory: case.memory.clone(),
                distances: self.distances.clone(),
            });
        }
        (self.path_hash, self.has_improved) = (0, false);
        self.distances.clear();
        let word_count = case.memory.len() as u32 / 8;
        if self.points.is_empty() || word_count == 0 {
            return;
        }
        let parent_index = self.choose_input();
        case.memory.clone_from(&self.inputs[parent_index].memory);
        let is_big_endian = case.dialect().semantics().contains(Semantics::BIG_ENDIAN);
        let convert = |word: u64| if is_big_endian { word.swap_bytes() } else { word };
        let read_word =
            |memory: &[u8], index: usize| convert(u64::from_le_bytes(memory.as_chunks().0[index]));
        for _ in 0..self.rng.choose(&[1, 1, 1, 2, 2, 3]) {
            let [index, other_index] = [(); 2].map(|()| self.rng.next_below(word_count) as usize);
            let word = match self.rng.next_below(8) {
                0 => {
                    let donor_index = self.choose_input();
                    read_word(&self.inputs[donor_index].memory, index)
                }
                1 => read_word(&case.memory, other_index).wrapping_add(self.generate_small_step()),
                _ => self.mutate_word(read_word(&case.memory, index), parent_index),
            };
            case.memory.as_chunks_mut().0[index] = convert(word).to_le_bytes();
        }
    }

    /// Returns the index of the best input for a random point and order.
    fn choose_input(&mut self) -> usize {
        let point_index = self.rng.next_below(self.points.len() as u32) as usize;
        self.rng.choose(&self.points[point_index]).1
    }

    fn generate_small_step(&mut self) -> u64 {
        self.rng.choose(&[0, 0, 1, -1i64]) as u64
    }

    fn mutate_word(&mut self, word: u64, parent_index: usize) -> u64 {
        let bit = 1u64 << (self.rng.choose(&[0, 0, 16, 24, 32, 48]) + self.rng.next_below(16));
        let step = self.generate_small_step();
        let distances = &self.inputs[parent_index].distances;
        match self.rng.next_below(12) {
            0..5 if !distances.is_empty() => {
                let distance = self.rng.choose(distances);
                // The word can be either operand.
                let distance =
                    if self.rng.next_below(4) == 0 { distance.wrapping_neg() } else { distance };
                word.wrapping_add(distance).wrapping_add(step)
            }
            5 => word.wrapping_add(bit),
            6 => word.wrapping_sub(bit),
            7 => word ^ bit,
            8 => word | (bit - 1),
            9 => word & !(bit - 1),
            10 => self.rng.choose(&[
                0,
                u64::MAX,
                word | 0xffff_ffff,
                word | !0xffff_ffff,
                word & 0xffff_ffff,
                !word,
            ]),
            _ if self.rng.next_bool() => {
                word.wrapping_add(self.rng.next_below(9).into()).wrapping_sub(4)
            }
            _ => generate_near_boundary(&mut self.rng),
        }
    }

    fn record_value(&mut self, point_hash: u64, value: u64) {
        let input_index = self.inputs.len();
        let keys = compute_order_keys(value);
        let Some(&point_index) = self.point_indices.get(&point_hash) else {
            if self.points.len() < MAX_POINTS {
                self.point_indices.insert(point_hash, self.points.len());
                self.points.push(keys.map(|key| (key, input_index)));
                self.has_improved = true;
            }
            return;
        };
        for (best, key) in self.points[point_index].iter_mut().zip(keys) {
            if key > best.0 {
                *best = (key, input_index);
                self.has_improved = true;
            }
        }
    }
}

impl Observer for InputSearch {
    fn on_step(&mut self, step: &Step<'_>) {
        let slot_hash = u64::from(step.slot.0) << 2;
        if let InsnKind::Branch(_, width, _) = step.insn.kind() {
            let is_taken = step.flow == Ok(Flow::Jump);
            self.path_hash = (self.path_hash ^ slot_hash ^ u64::from(is_taken))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29);
            self.record_value(self.path_hash ^ slot_hash ^ 1, step.dst);
            if step.insn.form.has_src() {
                self.record_value(self.path_hash ^ slot_hash ^ 2, step.src);
            }
            if self.distances.len() < MAX_DISTANCES {
                self.distances
                    .push((step.src & width.mask()).wrapping_sub(step.dst & width.mask()));
            }
        } else if let Some(reg) = step.insn.written_register()
            && step.machine.is_defined(reg)
        {
            self.record_value(self.path_hash ^ slot_hash, step.machine.value(reg));
        }
    }
}
