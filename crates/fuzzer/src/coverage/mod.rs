//! The sources of coverage: the model's steps, and an instrumented runtime's edges and comparisons.

pub(crate) mod comparisons;
pub(crate) mod edges;
pub(crate) mod model;
