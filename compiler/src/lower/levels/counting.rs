//! Laying a tensor out from a count of the entries under each parent, as a counting sort does.
//!
//! `positions[p + 1]` is first the count for parent `p`, then where its next entry goes, and so at last where they end.

use smallvec::smallvec;
use sparsec_dialects::arrays::ArrayKind;
use sparsec_dialects::{Attributes, Builder, OpData, Opcode, Scalar, Type, Value, Values};

use super::Lowering;
use super::assembly::{require_count_fits, store_coordinate};
use super::memory::{load_index, store_value};
use super::storage::Storage;

/// How many threads of a GPU add up the counts.
const PARTS: u32 = 1024;

/// The level that has the positions, and those.
fn counted(storage: &Storage) -> (usize, Value) {
    let level = storage.ty.encoding.counted_levels().expect("verified");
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
fn scan(builder: &mut Builder, counts: Value, parents: [Value; 2], first: Value, requests: Attributes) -> Value {
    let (parent, begin) = builder.open_for(&[first]);
    let after = builder.offset(parent, 1);
    let children = load_index(builder, counts, after);
    store_value(builder, begin[0], counts, after);
    let end = builder.add(begin[0], children);
    builder.close_loop(Opcode::For, &[parents[0], parents[1], first], requests, &[end])[0]
}

/// The same for all the parents, on a GPU: each thread adds up a part, one scans those sums, and each then scans its part.
fn scan_in_parts(builder: &mut Builder, counts: Value, parents: Value, [spread, alone]: [Attributes; 2]) -> Value {
    let (zero, rounded) = (builder.index(0), builder.offset(parents, i64::from(PARTS) - 1));
    let (each, parts) = (
        builder.by_constant(Opcode::Div, rounded, PARTS.into()),
        builder.by_constant(Opcode::Min, parents, PARTS.into()),
    );
    let sums = builder.value(
        Opcode::Allocate,
        &[parts],
        Attributes::NONE.with_integer("extra", 1, 0),
        Type::Buffer(Scalar::Index),
    );
    let for_each_part = |builder: &mut Builder, step: &dyn Fn(&mut Builder, [Value; 2], Value)| {
        let (part, _) = builder.open_for(&[]);
        let after = builder.offset(part, 1);
        let range = [part, after].map(|number| {
            let bound = builder.mul(number, each);
            builder.arith(Opcode::Min, &[bound, parents])
        });
        step(builder, range, after);
        builder.close_loop(Opcode::For, &[zero, parts], spread.clone(), &[]);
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
        scan(builder, counts, range, first, Attributes::NONE);
    });
    total
}

impl Lowering<'_> {
    pub(super) fn count(&mut self, op: &OpData) -> Values {
        let (storage, coordinates) = (self.storage(op.operands[0]), self.rewriter.all(&op.operands[1..]));
        let [_, count] = advance(self.builder(), &storage, &coordinates);
        require_count_fits(self.builder(), count, &storage);
        Values::new()
    }

    pub(super) fn reserve(&mut self, op: &OpData) -> Values {
        let mut storage = self.storage(op.operands[0]);
        let spreads = [PARTS, 1].map(|ways| self.spread(ways));
        let (builder, (level, positions)) = (self.builder(), counted(&storage));
        let (zero, parents) = (builder.index(0), storage.count(builder, level));
        let total = match spreads[0].get("ways") {
            Some(_) => scan_in_parts(builder, positions, parents, spreads),
            None => scan(builder, positions, [zero, parents], zero, Attributes::NONE),
        };
        require_count_fits(builder, total, &storage);
        for slot in storage.slot(ArrayKind::Coordinates(level))..=storage.slot(ArrayKind::Values) {
            let empty = storage.parts[slot];
            storage.parts[slot] =
                builder.value(Opcode::Grow, &[empty, total], Attributes::NONE, builder.ty(empty).clone());
        }
        storage.parts
    }

    pub(super) fn place(&mut self, op: &OpData) -> Values {
        let (storage, entry) = (self.storage(op.operands[0]), self.rewriter.all(&op.operands[1..]));
        let (builder, coordinates) = (self.builder(), &entry[1..]);
        let [position, _] = advance(builder, &storage, coordinates);
        (counted(&storage).0..storage.ty.rank())
            .for_each(|level| store_coordinate(builder, &storage, level, coordinates[level], position));
        store_value(builder, entry[0], storage.array(ArrayKind::Values), position);
        Values::new()
    }
}
