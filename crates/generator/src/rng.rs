//! The pseudorandom number generator that expands a seed into a statement's choices.

use std::ops::RangeInclusive;

/// A probability in units of 1/65,536.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Probability(u32);

impl Probability {
    pub(crate) const fn percent(percent: u32) -> Self {
        Self(percent * 65_536 / 100)
    }

    /// Returns true for this share of the values of `byte`, and false for 0.
    #[inline]
    pub(crate) const fn includes_byte(self, byte: u8) -> bool {
        ((!byte as u32) << 8) < self.0
    }

    pub(crate) const fn one_in(count: u32) -> Self {
        Self(65_536 / count)
    }
}

/// A pseudorandom number generator with a fixed algorithm. A library's algorithm could change in an
/// upgrade, which would change the programs that stored inputs decode to.
///
/// With a seed of zero, each boolean is false and each choice is the first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rng {
    state: u64,
    increment: u64,
    /// Whether operand values are uniformly random instead of biased toward boundary values.
    pub(crate) uniform_operands: bool,
}

impl Rng {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            state: seed.wrapping_mul(0xd6e8_feb8_6659_fd93),
            increment: if seed == 0 { 0 } else { 0x9e37_79b9_7f4a_7c15 },
            uniform_operands: false,
        }
    }

    /// Restarts the sequence from `seed`, and keeps `uniform_operands`.
    #[inline]
    pub(crate) fn reseed(&mut self, seed: u64) {
        *self = self.fork(seed);
    }

    /// Returns an independent generator that starts from `seed`, with the same `uniform_operands`.
    #[inline]
    pub(crate) fn fork(&self, seed: u64) -> Self {
        Self { uniform_operands: self.uniform_operands, ..Self::new(seed) }
    }

    #[inline]
    pub(crate) fn next_u64(&mut self) -> u64 {
        self.state = self.state.wrapping_add(self.increment);
        let product = u128::from(self.state) * u128::from(self.state ^ 0xe703_7ed1_a0b4_28db);
        product as u64 ^ (product >> 64) as u64
    }

    /// Returns an integer in `0..bound`, or 0 if `bound` is 0.
    #[inline]
    pub(crate) fn next_below(&mut self, bound: u32) -> u32 {
        (((self.next_u64() >> 32) * u64::from(bound)) >> 32) as u32
    }

    #[inline]
    pub(crate) fn next_in_range(&mut self, range: RangeInclusive<u32>) -> u32 {
        range.start() + self.next_below(range.end() - range.start() + 1)
    }

    /// Returns true with a probability of one half.
    #[inline]
    pub(crate) fn next_bool(&mut self) -> bool {
        self.next_u64() & 1 != 0
    }

    /// Returns true with the given `probability`.
    #[inline]
    pub(crate) fn next_bool_with(&mut self, probability: Probability) -> bool {
        u32::from(!self.next_u64() as u16) < probability.0
    }

    /// Returns a uniformly chosen element of `choices`, which must not be empty.
    #[inline]
    pub(crate) fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.next_below(choices.len() as u32) as usize]
    }
}
