//! Laying a tensor out from a count of the entries under each parent, as a counting sort does.
//!
//! `positions[p + 1]` is first the count for parent `p`, then where its next entry goes, and so at last where they end.

use smallvec::smallvec;
use sparsec_dialects::{Attributes, Builder, OpData, Opcode, Value, Values};

use super::Lowering;
use super::assembly::{require_count_fits, store_coordinate};
use super::memory::{load_index, store_value};
use super::storage::Storage;
use crate::abi::ArrayKind;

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

impl Lowering<'_> {
    pub(super) fn count(&mut self, op: &OpData) -> Values {
        let (storage, coordinates) = (self.storage(op.operands[0]), self.rewriter.all(&op.operands[1..]));
        let [_, count] = advance(self.builder(), &storage, &coordinates);
        require_count_fits(self.builder(), count, &storage);
        Values::new()
    }

    pub(super) fn reserve(&mut self, op: &OpData) -> Values {
        let mut storage = self.storage(op.operands[0]);
        let (builder, (level, positions)) = (self.builder(), counted(&storage));
        let (zero, parents) = (builder.index(0), storage.count(builder, level));
        let total = builder.for_each([zero, parents], &[zero], |builder, parent, begin| {
            let after = builder.offset(parent, 1);
            let children = load_index(builder, positions, after);
            store_value(builder, begin[0], positions, after);
            smallvec![builder.add(begin[0], children)]
        })[0];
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
