//! The SIMD instructions and registers that code may use. On a GPU, a vector is what one thread loads at once.

use sparsec_dialects::{NumberKind, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VectorUnit {
    pub narrowest_bytes: u32,
    /// 0 where there are no vectors.
    pub widest_bytes: u32,
    pub registers: u32,
    /// Whether two loads and two multiply-adds of the widest vectors can all start in one cycle.
    pub overlaps_loads: bool,
    /// Whether it has masked loads and stores, which touch only some lanes.
    pub has_masks: bool,
    /// Whether it has gathers, permutations of lanes, and masks with any lanes set. It must also have `has_masks`.
    pub has_lane_masks: bool,
    /// Whether a vector of twice the widest size is legal, as two registers.
    pub splits_wide_vectors: bool,
    pub has_fma: bool,
    /// Whether it has `arith.dot_add`, for vectors from 16 bytes up to the widest.
    pub has_byte_dots: bool,
    /// Whether it can load the real parts, or the imaginary parts, of consecutive complex numbers as one vector.
    pub has_complex_vectors: bool,
    /// Whether one instruction converts between `f16` and `f32`.
    pub has_f16: bool,
    /// Whether a fused multiply-add can overwrite only a factor and not the addend, which costs an accumulator a copy.
    pub fma_overwrites_a_factor: bool,
}

impl VectorUnit {
    /// About what AVX2 offers.
    pub const TYPICAL: VectorUnit = VectorUnit {
        narrowest_bytes: 8,
        widest_bytes: 32,
        registers: 16,
        overlaps_loads: true,
        has_masks: true,
        has_lane_masks: true,
        splits_wide_vectors: true,
        has_fma: true,
        has_byte_dots: false,
        has_complex_vectors: true,
        has_f16: true,
        fma_overwrites_a_factor: false,
    };

    /// Whether it has every width and instruction that `other` has.
    pub(super) fn includes(&self, other: &VectorUnit) -> bool {
        self.narrowest_bytes <= other.narrowest_bytes
            && other.widest_bytes <= self.widest_bytes
            && self.has_masks >= other.has_masks
            && self.has_lane_masks >= other.has_lane_masks
            && self.splits_wide_vectors >= other.splits_wide_vectors
            && self.has_fma >= other.has_fma
            && self.has_byte_dots >= other.has_byte_dots
            && self.has_f16 >= other.has_f16
    }

    /// Whether `lanes` values of type `lane` make a legal vector. A type of under four bytes is widened to four as it
    /// is loaded, and a `bool` takes the four or eight bytes of the values that were compared.
    pub fn has_vector(&self, lane: Scalar, lanes: u32) -> bool {
        let widest_bytes = self.widest_bytes << u32::from(self.splits_wide_vectors);
        let fits = |bytes: usize| (self.narrowest_bytes..=widest_bytes).contains(&(lanes * bytes as u32));
        let is_real = lane.is_element() && lane.kind() != NumberKind::Complex;
        lanes > 1 && is_real && (fits(lane.bytes().max(4)) || (lane == Scalar::Bool && fits(8)))
    }
}
