//! Laying a tensor out from a count of the entries under each parent, as a counting sort does.
//!
//! `positions[p + 1]` is first the count for parent `p`, then where its next entry goes, and so at last where they end.

use smallvec::smallvec;
use sparsec_dialects::arrays::ArrayKind;
use sparsec_dialects::{
    AllocateOp, Builder, ForAttributes, GrowOp, OpData, Opcode, Scalar, SparseCountOp, SparsePlaceOp, SparseReserveOp,
    Type, Value, Values,
};

use super::Lowering;
use super::assembly::{require_count_fits, store_coordinate};
use super::memory::{load_index, store_value};
use super::storage::Storage;

/// How many threads of a GPU add up the counts.
const PARTS: u32 = 1024;

/// The level that has the positions, and those.
fn counted(storage: &Storage) -> (usize, Value) {
    let level =
        storage.ty.encoding.counted_levels().expect("only a format with counted levels is assembled by counting");
    (level, storage.array(ArrayKind::Positions(level)))
}

/// Adds one to the position after the parent at `coordinates`. Returns what it was, and what it is.
fn advance(builder: &mut Builder, storage: &Storage, coordinates: &[Value]) -> [Value; 2] {
    let ((level, positions), root) = (counted(storage), builder.index(0));
    let parent = storage.within(builder, root, 0..level, coordinates);
    let after = builder.offset(parent, 1);
    let before = load_index(builder, positions, after);
    let now = builder.offset(before, 1);
    store_value(builder, now, positions, after);
    [before, now]
}

/// Replaces the count after each of these `parents` with the sum of `first` and the counts before it. Returns the sum of all.
fn scan(builder: &mut Builder, counts: Value, parents: [Value; 2], first: Value, requests: ForAttributes) -> Value {
    let (parent, begin) = builder.open_for(&[first]);
    let after = builder.offset(parent, 1);
    let children = load_index(builder, counts, after);
    store_value(builder, begin[0], counts, after);
    let end = builder.add(begin[0], children);
    builder.close_for(parents, &[first], requests, &[end])[0]
}

/// The same for all the parents, on a GPU: each thread adds up a part, one scans those sums, and each then scans its part.
fn scan_in_parts(builder: &mut Builder, counts: Value, parents: Value, [spread, alone]: [ForAttributes; 2]) -> Value {
    let (zero, rounded) = (builder.index(0), builder.offset(parents, i64::from(PARTS) - 1));
    let (each, parts) = (
        builder.by_constant(Opcode::Div, rounded, PARTS.into()),
        builder.by_constant(Opcode::Min, parents, PARTS.into()),
    );
    let sums = builder.value(AllocateOp { extra: 1, ..AllocateOp::new(&[parts]) }, Type::Buffer(Scalar::Index));
    let for_each_part = |builder: &mut Builder, step: &dyn Fn(&mut Builder, [Value; 2], Value)| {
        let (part, _) = builder.open_for(&[]);
        let after = builder.offset(part, 1);
        let range = [part, after].map(|number| {
            let bound = builder.mul(number, each);
            builder.arith(Opcode::Min, &[bound, parents])
        });
        step(builder, range, after);
        builder.close_for([zero, parts], &[], spread, &[]);
    };
    for_each_part(builder, &|builder, range, after| {
        let sum = builder.for_each(range, &[zero], |builder, parent, sum| {
            let after = builder.offset(parent, 1);
            let children = load_index(builder, counts, after);
            smallvec![builder.add(sum[0], children)]
        });
        builder.store(sum[0], sums, after);
    });
    let total = scan(builder, sums, [zero, parts], zero, alone);
    for_each_part(builder, &|builder, range, after| {
        let first = builder.load(sums, after);
        scan(builder, counts, range, first, ForAttributes::default());
    });
    total
}

impl Lowering<'_> {
    pub(super) fn count(&mut self, op: &OpData) -> Values {
        let SparseCountOp { builder, coordinates } = op.cast();
        let (storage, coordinates) = (self.storage(builder), self.rewriter.all(coordinates));
        let [_, count] = advance(self.builder(), &storage, &coordinates);
        require_count_fits(self.builder(), count, &storage);
        Values::new()
    }

    pub(super) fn reserve(&mut self, op: &OpData) -> Values {
        let mut storage = self.storage(op.cast::<SparseReserveOp>().builder);
        let spreads = [PARTS, 1].map(|ways| self.spread(ways));
        let (builder, (level, positions)) = (self.builder(), counted(&storage));
        let (zero, parents) = (builder.index(0), storage.count(builder, level));
        let total = match spreads[0].gpu_threads {
            Some(_) => scan_in_parts(builder, positions, parents, spreads),
            None => scan(builder, positions, [zero, parents], zero, ForAttributes::default()),
        };
        require_count_fits(builder, total, &storage);
        for slot in storage.slot(ArrayKind::Coordinates(level))..=storage.slot(ArrayKind::Values) {
            let empty = storage.parts[slot];
            storage.parts[slot] = builder.value(GrowOp::new(empty, &[total]), builder.ty(empty).clone());
        }
        storage.parts
    }

    pub(super) fn place(&mut self, op: &OpData) -> Values {
        let SparsePlaceOp { builder, value, coordinates } = op.cast();
        let (storage, value, coordinates) =
            (self.storage(builder), self.rewriter.get(value), &self.rewriter.all(coordinates));
        let builder = self.builder();
        let [position, _] = advance(builder, &storage, coordinates);
        (counted(&storage).0..storage.ty.rank())
            .for_each(|level| store_coordinate(builder, &storage, level, coordinates[level], position));
        store_value(builder, value, storage.array(ArrayKind::Values), position);
        Values::new()
    }
}
