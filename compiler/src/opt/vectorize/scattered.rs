//! The form of an index that differs from lane to lane, other than by a stride of 1.

use sparsec_dialects::Value;

/// An index whose lane `l` is `base + scale * offsets[l]`.
#[derive(Clone, Copy)]
pub struct Scattered {
    pub base: Value,
    /// A vector of integers.
    pub offsets: Value,
    pub scale: i64,
    /// If the offsets are lane numbers, how many elements from `base` on may be loaded. One load and a permutation then
    /// replace the gather.
    pub window: Option<Value>,
}
