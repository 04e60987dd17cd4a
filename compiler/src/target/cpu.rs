//! The description of a CPU: a few threads, each with its own caches. A simulated accelerator's tile is described as
//! one too.

use sparsec_runtime::system::float_flags;

use super::{CacheHints, Caches, Timings, VectorUnit};

#[derive(Clone, Debug, PartialEq)]
pub struct Cpu {
    pub vectors: VectorUnit,
    pub caches: Caches,
    pub timings: Timings,
    pub cache_hints: CacheHints,
    /// Whether code can read the status flags that record a floating-point overflow or underflow.
    pub has_float_flags: bool,
    pub threads: u32,
    /// More tasks than threads even out errors in the estimate of work, and a core that is busy with something else.
    pub tasks_per_thread: u32,
    /// The least work that is worth threads. Less is over before a second thread has started.
    pub min_parallel_cycles: u64,
    /// Whether it is a simulator's tile, whose sums round as the real machine's do and are never compensated.
    pub is_simulated: bool,
}

impl Cpu {
    /// A common CPU, which is the same on every host: what the interpreter and the pass tests assume.
    pub const TYPICAL: Cpu = Cpu {
        vectors: VectorUnit::TYPICAL,
        caches: Caches { l1_bytes: 32 << 10, l2_bytes: 512 << 10, l3_bytes: 16 << 20 },
        timings: Timings::TYPICAL,
        cache_hints: CacheHints::Instructions,
        has_float_flags: float_flags::ARE_READABLE,
        threads: 1,
        tasks_per_thread: 8,
        min_parallel_cycles: 100_000,
        is_simulated: false,
    };
}
