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

use smallvec::smallvec;
use sparsec_dialects::arrays::ArrayKind;
use sparsec_dialects::{
    AllocateOp, Builder, ForAttributes, GrowOp, OpData, Opcode, Scalar, SparseCountOp, SparsePlaceOp, SparseReserveOp,
    Type, Value, Values,
};

use super::LevelLowering;
use super::assembly::{require_count_fits, store_coordinate};
use super::memory::{load_index, store_value};
use super::storage::LoweredTensor;

/// How many GPU threads share the prefix sum of the counts.
const SCAN_THREADS: u32 = 1024;

/// Returns the tensor's one compressed level, and that level's array of positions.
fn compressed_level(storage: &LoweredTensor) -> (usize, Value) {
    let level =
        storage.ty.encoding.counted_levels().expect("only a format with counted levels is assembled by counting");
    (level, storage.array(ArrayKind::Positions(level)))
}

/// Increments `positions[p + 1]`, where `p` is the parent of the entry at `coordinates`. Returns the old and the new
/// value.
fn increment_position(builder: &mut Builder, storage: &LoweredTensor, coordinates: &[Value]) -> [Value; 2] {
    let ((level, positions), root) = (compressed_level(storage), builder.index(0));
    let parent = storage.dense_position(builder, root, 0..level, coordinates);
    let after_parent = builder.offset(parent, 1);
    let before = load_index(builder, positions, after_parent);
    let incremented = builder.offset(before, 1);
    store_value(builder, incremented, positions, after_parent);
    [before, incremented]
}

/// An exclusive prefix sum, starting from `first`, of `counts[p + 1]` for each `p` in the range `parents`. It works in
/// place, and returns the total. Its loop gets `loop_attributes`.
fn scan(
    builder: &mut Builder,
    counts: Value,
    parents: [Value; 2],
    first: Value,
    loop_attributes: ForAttributes,
) -> Value {
    let (parent, begin) = builder.open_for(&[first]);
    let after_parent = builder.offset(parent, 1);
    let children = load_index(builder, counts, after_parent);
    store_value(builder, begin[0], counts, after_parent);
    let end = builder.add(begin[0], children);
    builder.close_for(parents, &[first], loop_attributes, &[end])[0]
}

/// A [`scan`] of all the counts on a GPU, in three steps: each thread sums its part of the counts, one thread scans
/// those sums, and each thread scans its part. `parallel` and `serial` are the attributes for those two kinds of loop.
fn scan_in_parts(
    builder: &mut Builder,
    counts: Value,
    parents: Value,
    [parallel, serial]: [ForAttributes; 2],
) -> Value {
    let (zero, rounded) = (builder.index(0), builder.offset(parents, i64::from(SCAN_THREADS) - 1));
    let (part_length, parts) = (
        builder.by_constant(Opcode::Div, rounded, SCAN_THREADS.into()),
        builder.by_constant(Opcode::Min, parents, SCAN_THREADS.into()),
    );
    let sums = builder.value(AllocateOp { extra: 1, ..AllocateOp::new(&[parts]) }, Type::Buffer(Scalar::Index));
    let for_each_part = |builder: &mut Builder, step: &dyn Fn(&mut Builder, [Value; 2], Value)| {
        let (part, _) = builder.open_for(&[]);
        let after_part = builder.offset(part, 1);
        let range = [part, after_part].map(|part| {
            let bound = builder.mul(part, part_length);
            builder.arith(Opcode::Min, &[bound, parents])
        });
        step(builder, range, after_part);
        builder.close_for([zero, parts], &[], parallel, &[]);
    };
    for_each_part(builder, &|builder, range, after_part| {
        let sum = builder.for_each(range, &[zero], |builder, parent, sum| {
            let after_parent = builder.offset(parent, 1);
            let children = load_index(builder, counts, after_parent);
            smallvec![builder.add(sum[0], children)]
        });
        builder.store(sum[0], sums, after_part);
    });
    let total = scan(builder, sums, [zero, parts], zero, serial);
    for_each_part(builder, &|builder, range, after_part| {
        let first = builder.load(sums, after_part);
        scan(builder, counts, range, first, ForAttributes::default());
    });
    total
}

impl LevelLowering<'_> {
    pub(super) fn lower_count(&mut self, op: &OpData) -> Values {
        let SparseCountOp { builder, coordinates } = op.cast();
        let (storage, coordinates) = (self.lowered_tensor(builder), self.rewriter.all(coordinates));
        let [_, count] = increment_position(self.builder(), &storage, &coordinates);
        require_count_fits(self.builder(), count, &storage);
        Values::new()
    }

    pub(super) fn lower_reserve(&mut self, op: &OpData) -> Values {
        let mut storage = self.lowered_tensor(op.cast::<SparseReserveOp>().builder);
        let [parallel, serial] = [SCAN_THREADS, 1].map(|threads| self.gpu_spread(threads));
        let (builder, (level, positions)) = (self.builder(), compressed_level(&storage));
        let (zero, parents) = (builder.index(0), storage.parent_count(builder, level));
        let total = match parallel.gpu_threads {
            Some(_) => scan_in_parts(builder, positions, parents, [parallel, serial]),
            None => scan(builder, positions, [zero, parents], zero, ForAttributes::default()),
        };
        require_count_fits(builder, total, &storage);
        for slot in storage.slot(ArrayKind::Coordinates(level))..=storage.slot(ArrayKind::Values) {
            let empty = storage.parts[slot];
            storage.parts[slot] = builder.value(GrowOp::new(empty, &[total]), builder.ty(empty).clone());
        }
        storage.parts
    }

    pub(super) fn lower_place(&mut self, op: &OpData) -> Values {
        let SparsePlaceOp { builder, value, coordinates } = op.cast();
        let (storage, value, coordinates) =
            (self.lowered_tensor(builder), self.rewriter.get(value), &self.rewriter.all(coordinates));
        let builder = self.builder();
        let [position, _] = increment_position(builder, &storage, coordinates);
        (compressed_level(&storage).0..storage.ty.rank())
            .for_each(|level| store_coordinate(builder, &storage, level, coordinates[level], position));
        store_value(builder, value, storage.array(ArrayKind::Values), position);
        Values::new()
    }
}
