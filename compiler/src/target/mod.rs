//! What the planner and the tuning passes know of a target. Only a back end knows the architecture behind it.

pub mod host;

use sparsec_dialects::{Kind, Scalar};

/// The bytes of a cache line, near enough on every machine.
pub const CACHE_LINE: u64 = 64;

/// What prefetches and streaming stores are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheHints {
    Ignored,
    /// Dear enough to pay only where an access would go all the way to memory.
    Calls,
    Instructions,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// The narrowest vector, in bytes.
    pub narrowest_vector: u32,
    /// The widest vector, in bytes; 0 where there are none.
    pub widest_vector: u32,
    pub vector_registers: u32,
    /// Whether plans may count on two loads and two multiply-adds of its widest vectors starting in one cycle.
    pub overlaps_loads: bool,
    /// Whether a vector can be loaded and stored in part.
    pub has_masks: bool,
    pub has_fma: bool,
    /// Whether a vector can be made of one part of neighbouring complex numbers.
    pub has_complex_vectors: bool,
    /// Whether one instruction converts between `f16` and `f32`.
    pub has_f16: bool,
    /// Whether a multiply-add can only overwrite a factor, and not the sum.
    pub fma_overwrites_a_factor: bool,
    /// Whether code can ask if a float has overflowed or underflowed.
    pub has_float_flags: bool,
    pub cache_hints: CacheHints,
    /// The data caches of one core, in bytes.
    pub l1_bytes: u64,
    pub l2_bytes: u64,
    /// How much of the cache that cores share can be counted on.
    pub l3_bytes: u64,
    pub threads: u32,
    /// More tasks than threads even out what the estimate of work misses, and a core that is busy with something else.
    pub tasks_per_thread: u32,
    /// Less work than this, in cycles, is over before a second thread has started.
    pub threads_from: u64,
    pub is_a_gpu: bool,
    /// Whether it is a simulator's tile, which sums as its machine does.
    pub is_simulated: bool,
}

impl Machine {
    /// A machine like most, and the same on every host: what the interpreter and the pass tests assume.
    pub const TYPICAL: Machine = Machine {
        narrowest_vector: 8,
        widest_vector: 32,
        vector_registers: 16,
        overlaps_loads: true,
        has_masks: true,
        has_fma: true,
        has_complex_vectors: true,
        has_f16: true,
        fma_overwrites_a_factor: false,
        has_float_flags: sparsec_runtime::system::float_flags::ARE_READABLE,
        cache_hints: CacheHints::Instructions,
        l1_bytes: 32 << 10,
        l2_bytes: 512 << 10,
        l3_bytes: 16 << 20,
        threads: 1,
        tasks_per_thread: 8,
        threads_from: 100_000,
        is_a_gpu: false,
        is_simulated: false,
    };

    /// Any GPU. A vector is what one thread loads at once, and `threads` is about how many cores it is as fast as.
    pub const GPU: Machine = Machine {
        narrowest_vector: 16,
        widest_vector: 16,
        vector_registers: 16,
        overlaps_loads: false,
        has_masks: false,
        has_complex_vectors: false,
        has_float_flags: false,
        cache_hints: CacheHints::Ignored,
        l1_bytes: 128 << 10,
        l2_bytes: 4 << 20,
        l3_bytes: 32 << 20,
        threads: 256,
        is_a_gpu: true,
        ..Machine::TYPICAL
    };

    /// Whether code that was tuned for `other` can run here.
    pub fn can_run(&self, other: &Machine) -> bool {
        let has_vectors = self.narrowest_vector <= other.narrowest_vector && other.widest_vector <= self.widest_vector;
        has_vectors
            && self.is_a_gpu == other.is_a_gpu
            && self.has_masks >= other.has_masks
            && self.has_fma >= other.has_fma
            && self.has_f16 >= other.has_f16
    }

    /// Narrow types are widened as they are loaded, and a `bool` is as wide as what it was computed from.
    pub fn has_vector(&self, lane: Scalar, lanes: u32) -> bool {
        let fits = |bytes: usize| (self.narrowest_vector..=self.widest_vector).contains(&(lanes * bytes as u32));
        let is_real = lane.is_element() && lane.kind() != Kind::Complex;
        lanes > 1 && is_real && (fits(lane.bytes().max(4)) || (lane == Scalar::Bool && fits(8)))
    }
}
