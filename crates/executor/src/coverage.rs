//! The coverage that an adapter reports for code outside this executable.

/// What the runtimes have covered since the last collection.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// One byte for each edge, which is nonzero if the edge was taken. An adapter appends the same
    /// number of bytes each time.
    pub edge_counters: Vec<u8>,
    /// The constants that the runtimes have compared values with.
    pub constants: Vec<u64>,
}
