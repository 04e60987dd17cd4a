//! A machine's data caches, which decide tile sizes and where prefetching pays.

/// The bytes of a cache line, near enough on every machine.
pub const CACHE_LINE: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caches {
    /// The first level of one core.
    pub l1_bytes: u64,
    /// The second level of one core.
    pub l2_bytes: u64,
    /// As much of the level that cores share as a kernel can count on.
    pub l3_bytes: u64,
}

/// How a back end emits prefetches and streaming (non-temporal) stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheHints {
    /// It drops them.
    Ignored,
    /// As function calls, which cost enough to pay only where an access would go all the way to memory.
    Calls,
    /// As single instructions.
    Instructions,
}
