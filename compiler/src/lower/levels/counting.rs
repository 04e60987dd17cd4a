//! Lowers `sparse.count`, `sparse.reserve` and `sparse.place`, which build a sparse tensor as a counting sort does. The
//! format must be some dense levels, then one compressed level, and then only singletons.
//!
//! One array, the compressed level's positions, serves all three steps. For each parent `p`:
//!
//! ```text
//! sparse.count      positions[p + 1] += 1                                   // the number of its children
//! sparse.reserve    an exclusive prefix sum of those counts                 // where its children begin
//! sparse.place      store the entry at positions[p + 1], and add 1 to it    // in the end, where its children end
//! ```

use sparsec_dialects::arrays::ArrayKind;
use sparsec_dialects::{
    Builder, GpuAtomicOp, GrowOp, OpData, PrefetchOp, Scalar, SparseCountOp, SparsePlaceOp, SparsePrefetchPlaceOp,
    SparseReserveOp, Value, Values,
};

use super::LevelLowering;
use super::assembly::{require_count_fits, store_coordinate};
use super::memory::{load_index, store_value};
use super::prefix_sum::PrefixSum;
use super::storage::LoweredTensor;
use crate::target::CACHE_LINE;

/// Returns the tensor's one compressed level, and that level's array of positions.
fn compressed_level(storage: &LoweredTensor) -> (usize, Value) {
    let level =
        storage.ty.encoding.counted_levels().expect("only a format with counted levels is assembled by counting");
    (level, storage.array(ArrayKind::Positions(level)))
}

/// The buffer and the index of `positions[p + 1]`, where `p` is the parent of the entry at `coordinates`.
fn position_after_parent(builder: &mut Builder, storage: &LoweredTensor, coordinates: &[Value]) -> [Value; 2] {
    let ((level, positions), root) = (compressed_level(storage), builder.index(0));
    let parent = storage.dense_position(builder, root, 0..level, coordinates);
    [positions, builder.offset(parent, 1)]
}

/// Increments `positions[p + 1]`, where `p` is the parent of the entry at `coordinates`. Returns the old and the new
/// value.
fn increment_position(
    builder: &mut Builder,
    storage: &LoweredTensor,
    coordinates: &[Value],
    is_atomic: bool,
) -> [Value; 2] {
    let [positions, after_parent] = position_after_parent(builder, storage, coordinates);
    if is_atomic {
        let one = builder.constant(1, Scalar::U64.into());
        let before = builder.value(GpuAtomicOp::new(one, positions, after_parent), Scalar::U64.into());
        let before = builder.cast(before, Scalar::Index);
        return [before, builder.offset(before, 1)];
    }
    let before = load_index(builder, positions, after_parent);
    let incremented = builder.offset(before, 1);
    store_value(builder, incremented, positions, after_parent);
    [before, incremented]
}

impl LevelLowering<'_> {
    pub(super) fn lower_count(&mut self, op: &OpData) -> Values {
        let SparseCountOp { builder, coordinates, is_atomic } = op.cast();
        let (storage, coordinates) = (self.lowered_tensor(builder), self.rewriter.all(coordinates));
        let [_, count] = increment_position(self.builder(), &storage, &coordinates, is_atomic);
        require_count_fits(self.builder(), count, &storage);
        Values::new()
    }

    pub(super) fn lower_reserve(&mut self, op: &OpData) -> Values {
        let mut storage = self.lowered_tensor(op.cast::<SparseReserveOp>().builder);
        let (is_for_gpu, (level, positions)) = (self.is_for_gpu(), compressed_level(&storage));
        let builder = self.builder();
        let parents = storage.parent_count(builder, level);
        let total =
            PrefixSum { counts: positions, sums: positions, is_inclusive: false }.emit(builder, parents, is_for_gpu);
        require_count_fits(builder, total, &storage);
        for slot in storage.slot(ArrayKind::Coordinates(level))..=storage.slot(ArrayKind::Values) {
            let empty = storage.parts[slot];
            storage.parts[slot] = builder.value(GrowOp::new(empty, &[total]), builder.ty(empty).clone());
        }
        storage.parts
    }

    pub(super) fn lower_prefetch_place(&mut self, op: &OpData) -> Values {
        let SparsePrefetchPlaceOp { builder, coordinates } = op.cast();
        let (storage, coordinates) = (self.lowered_tensor(builder), self.rewriter.all(coordinates));
        let builder = self.builder();
        let [positions, after_parent] = position_after_parent(builder, &storage, &coordinates);
        let position = load_index(builder, positions, after_parent);
        for &array in &storage.parts
            [storage.slot(ArrayKind::Coordinates(compressed_level(&storage).0))..=storage.slot(ArrayKind::Values)]
        {
            let offset = (CACHE_LINE / builder.ty(array).element().bytes() as u64) as i64;
            builder.effect(PrefetchOp { offset, ..PrefetchOp::new(array, position) });
        }
        Values::new()
    }

    pub(super) fn lower_place(&mut self, op: &OpData) -> Values {
        let SparsePlaceOp { builder, value, coordinates, is_atomic } = op.cast();
        let (storage, value, coordinates) =
            (self.lowered_tensor(builder), self.rewriter.get(value), &self.rewriter.all(coordinates));
        let builder = self.builder();
        let [position, _] = increment_position(builder, &storage, coordinates, is_atomic);
        (compressed_level(&storage).0..storage.ty.rank())
            .for_each(|level| store_coordinate(builder, &storage, level, coordinates[level], position));
        store_value(builder, value, storage.array(ArrayKind::Values), position);
        Values::new()
    }
}
