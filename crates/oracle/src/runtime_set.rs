//! A set of runtimes, by their index in a [`Checker`](crate::Checker).

use std::{iter, ops::BitOrAssign};

/// A bit set of runtime indices below [`RuntimeSet::CAPACITY`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RuntimeSet(u64);

impl RuntimeSet {
    /// The maximum number of runtimes.
    pub const CAPACITY: usize = u64::BITS as usize;

    /// Creates the set that contains only `index`.
    pub fn single(index: usize) -> Self {
        Self(1 << index)
    }

    /// Returns true if the set contains no runtime.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Returns true if the set contains `index`.
    pub fn contains(self, index: usize) -> bool {
        self.intersects(Self::single(index))
    }

    /// Returns true if a runtime is in both sets.
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Returns the runtimes for whose index `predicate` is true.
    pub fn filter(self, mut predicate: impl FnMut(usize) -> bool) -> Self {
        self.iter().filter(|&index| predicate(index)).collect()
    }

    /// Iterates over the indices in ascending order.
    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        iter::from_fn(move || {
            if self.is_empty() {
                return None;
            }
            let index = self.0.trailing_zeros() as usize;
            self.0 &= self.0 - 1;
            Some(index)
        })
    }
}

impl BitOrAssign for RuntimeSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl FromIterator<usize> for RuntimeSet {
    fn from_iter<I: IntoIterator<Item = usize>>(indices: I) -> Self {
        Self(indices.into_iter().fold(0, |bits, index| bits | 1 << index))
    }
}
