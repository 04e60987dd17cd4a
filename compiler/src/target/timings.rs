//! How long one CPU core takes over each kind of work. The cost model adds these up.

use super::VectorUnit;

/// Every field but the last is in cycles, for one of the things that it names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timings {
    /// A load or an arithmetic operation, scalar or vector, when many overlap.
    pub operation: f64,
    /// A vector load in a sum that runs beside its multiply-adds. Fewer of these fit in a cycle than there are load
    /// ports.
    pub streamed_load: f64,
    /// The overhead of a trip of a loop.
    pub iteration: f64,
    /// From the start of a multiply-add to the start of another that needs its result.
    pub latency: f64,
    /// Entering and leaving a loop whose trip count is predictable.
    pub dense_loop: f64,
    /// Entering and leaving a loop over a sparse level, whose exit branch is usually mispredicted.
    pub sparse_loop: f64,
    /// A step of one level in a merge of sparse operands, or a step of a binary search.
    pub merge_step: f64,
    /// A step of a search in registers, which halves the range of each lane.
    pub register_search_step: f64,
    /// Storing and loading an accumulator that does not fit in the registers.
    pub spill: f64,
    /// A lane of a gather.
    pub gathered_lane: f64,
    /// Combining 16 lanes of a vector at the end of a reduction.
    pub reduce_lanes: f64,
    /// A function such as `exp`.
    pub function: f64,
    /// A division, when many overlap.
    pub division: f64,
    /// Widening a 16-bit float, which competes for the units that multiply.
    pub widening: f64,
    /// Appending an entry to a sparse tensor.
    pub append: f64,
    /// Moving a value in a dense transposition.
    pub transpose: f64,
    /// Copying a byte of a long contiguous run.
    pub copied_byte: f64,
    /// What a miss in the first, second and third cache adds for a byte.
    pub missed_byte: [f64; 3],
    /// What a miss in the first cache adds for a byte in a short piece of a row, which the hardware does not prefetch.
    pub scattered_byte: f64,
    /// The share of a cache that stays useful, given all else that passes through it.
    pub usable_cache_share: f64,
}

impl Timings {
    pub const TYPICAL: Timings = Timings {
        operation: 0.5,
        streamed_load: 0.5,
        iteration: 1.0,
        latency: 4.0,
        dense_loop: 3.0,
        sparse_loop: 14.0,
        merge_step: 8.0,
        register_search_step: 4.0,
        spill: 2.0,
        gathered_lane: 3.5,
        reduce_lanes: 6.0,
        function: 10.0,
        division: 4.0,
        widening: 1.5,
        append: 6.0,
        transpose: 1.5,
        copied_byte: 0.2,
        missed_byte: [1.0 / 26.0, 1.0 / 56.0, 1.0 / 10.0],
        scattered_byte: 1.0 / 26.0,
        usable_cache_share: 0.8,
    };

    /// The timings of a real core with these `vectors`. Those for 512 bits were fitted on Ice Lake, where each load
    /// takes a whole cache line, with `benchmarks/planner.py regret`.
    pub fn with(vectors: &VectorUnit) -> Timings {
        match vectors.widest_bytes {
            64 => Timings {
                streamed_load: 0.675,
                scattered_byte: 1.5 / 26.0,
                usable_cache_share: 0.65,
                ..Timings::TYPICAL
            },
            _ => Timings::TYPICAL,
        }
    }
}
