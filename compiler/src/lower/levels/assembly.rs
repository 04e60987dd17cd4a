//! Assembling a sparse tensor from entries that arrive in storage order.
//!
//! A builder is the tensor's arrays, plus a length and a capacity for each *group*: a compressed level and the
//! singletons under it, which grow together. Until the end, `positions[p + 1]` is zero for a parent with no children.

use smallvec::smallvec;
use sparsec_dialects::arrays::{ArrayKind, StorageArray, arrays};
use sparsec_dialects::{
    AllocateOp, Builder, Dim, ForAttributes, GrowOp, IndexWidth, LevelKind, Number, OpData, Opcode, Predicate,
    SparseBeginOp, SparseFinishOp, SparseInsertOp, TensorType, Value, Values,
};
use std::ops::Range;

use super::Lowering;
use super::memory::{fill_range, load_index, store_value};
use super::storage::Storage;

/// How many positions a group starts with, unless each has a dense block under it.
const FIRST_CAPACITY: i64 = 256;

struct Group {
    levels: Range<usize>,
    /// The dense levels between this group and the next, or the values.
    dense: Range<usize>,
}

fn groups(tensor: &TensorType) -> Vec<Group> {
    let levels = tensor.encoding.levels();
    let span = |from: usize, kind| {
        from..(from..levels.len()).find(|&level| levels[level].kind != kind).unwrap_or(levels.len())
    };
    let group = |first: usize| {
        let end = span(first + 1, LevelKind::Singleton).end;
        Group { levels: first..end, dense: span(end, LevelKind::Dense) }
    };
    (0..levels.len()).filter(|&level| levels[level].has_positions()).map(group).collect()
}

/// How many indices a builder has after its arrays.
pub fn counters(tensor: &TensorType) -> usize {
    2 * groups(tensor).len()
}

impl Lowering<'_> {
    pub(super) fn begin(&mut self, op: &OpData) -> Values {
        let tensor = self.tensor_type(op.results[0]);
        let (mut sizes, first) = (self.level_sizes(tensor), groups(tensor)[0].levels.start);
        op.cast::<SparseBeginOp>().span.into_iter().for_each(|span| sizes[0] = self.rewriter.get(span));
        self.assembled = self.rewriter.old[op.results[0]].name.as_deref().unwrap_or("a result");
        let builder = self.builder();
        let zero = builder.index(0);
        let mut allocate = |array: StorageArray| {
            let empty = &[zero][..];
            let allocation = match array.kind {
                ArrayKind::Positions(level) if level == first => {
                    AllocateOp { extra: 1, ..AllocateOp::zeroed(&sizes[..first]) }
                }
                ArrayKind::Positions(_) => AllocateOp { extra: 1, ..AllocateOp::zeroed(empty) },
                _ => AllocateOp::new(empty),
            };
            builder.value(allocation, array.buffer())
        };
        arrays(tensor).map(&mut allocate).chain(vec![zero; counters(tensor)]).collect()
    }

    pub(super) fn insert(&mut self, op: &OpData) -> Values {
        let insert: SparseInsertOp = op.cast();
        let mut storage = self.storage(insert.builder);
        let (value, coordinates) = (self.rewriter.get(insert.value), self.rewriter.all(insert.coordinates));
        let builder = self.builder();
        let (groups, root) = (groups(storage.ty), builder.index(0));
        let mut position = storage.within(builder, root, 0..groups[0].levels.start, &coordinates);
        for (number, group) in groups.iter().enumerate() {
            let length_slot = arrays(storage.ty).count() + 2 * number;
            let appender = Appender {
                storage: &storage,
                group,
                length_slot,
                after_parent: builder.offset(position, 1),
                coordinates: &coordinates,
            };
            storage.parts = match group.levels.end == storage.ty.rank() {
                true => appender.append(builder),
                false => {
                    let is_new = appender.is_new(builder);
                    builder.when(is_new, &storage.parts, |builder| appender.append(builder))
                }
            };
            let last = builder.offset(storage.parts[length_slot], -1);
            position = storage.within(builder, last, group.dense.clone(), &coordinates);
        }
        store_value(builder, value, storage.array(ArrayKind::Values), position);
        storage.parts
    }

    /// Gives each parent with no children the position at which the one before it ended.
    pub(super) fn finish(&mut self, op: &OpData) -> Values {
        let SparseFinishOp { builder: assembled } = op.cast();
        let storage = self.storage(assembled);
        let (was_counted, builder) =
            (self.rewriter.old.defined_by(assembled, Opcode::SparseReserve).is_some(), self.builder());
        for level in groups(storage.ty).iter().map(|group| group.levels.start).filter(|_| !was_counted) {
            let (zero, parents) = (builder.index(0), storage.count(builder, level));
            let positions = storage.array(ArrayKind::Positions(level));
            let (parent, begin) = builder.open_for(&[zero]);
            let after = builder.offset(parent, 1);
            let recorded = load_index(builder, positions, after);
            let end = builder.arith(Opcode::Max, &[begin[0], recorded]);
            store_value(builder, end, positions, after);
            builder.close_for([zero, parents], &[zero], ForAttributes::default(), &[end]);
        }
        storage.parts[..arrays(storage.ty).count()].into()
    }
}

/// Adds one position to a group.
struct Appender<'a> {
    storage: &'a Storage<'a>,
    group: &'a Group,
    /// Where the group's length is among the builder's parts. Its capacity comes next.
    length_slot: usize,
    after_parent: Value,
    coordinates: &'a [Value],
}

impl Appender<'_> {
    /// Whether the entry differs from the one before it in this group or above.
    fn is_new(&self, builder: &mut Builder) -> Value {
        let Appender { storage, group, .. } = self;
        let end = load_index(builder, storage.array(ArrayKind::Positions(group.levels.start)), self.after_parent);
        let (zero, yes) = (builder.index(0), builder.bool(true));
        let has_children = builder.compare(Predicate::NotEqual, end, zero);
        builder.when(has_children, &[yes], |builder| {
            let (last, no) = (builder.offset(end, -1), builder.bool(false));
            smallvec![group.levels.clone().fold(no, |differs, level| {
                let previous = storage.coordinate(builder, level, last);
                let differs_here = builder.compare(Predicate::NotEqual, previous, self.coordinates[level]);
                builder.arith(Opcode::Or, &[differs, differs_here])
            })]
        })[0]
    }

    fn append(&self, builder: &mut Builder) -> Values {
        let mut storage = self.storage.clone();
        let (length, capacity) = (storage.parts[self.length_slot], storage.parts[self.length_slot + 1]);
        let is_full = builder.compare(Predicate::Equal, length, capacity);
        storage.parts = builder.when(is_full, &storage.parts, |builder| self.grow(builder, capacity));
        let (Group { levels, dense }, longer) = (self.group, builder.offset(length, 1));
        levels.clone().for_each(|level| store_coordinate(builder, &storage, level, self.coordinates[level], length));
        if dense.end == storage.ty.rank() && !dense.is_empty() && storage.ty.fill() != Number::ZERO {
            let block = [length, longer]
                .map(|parent| dense.clone().fold(parent, |parent, level| storage.first_child(builder, level, parent)));
            fill_range(
                builder,
                storage.array(ArrayKind::Values),
                block,
                storage.ty.element,
                storage.ty.fill(),
                ForAttributes::default(),
            );
        }
        store_value(builder, longer, storage.array(ArrayKind::Positions(self.group.levels.start)), self.after_parent);
        storage.parts[self.length_slot] = longer;
        storage.parts
    }

    /// Doubles the group's arrays, and the array under it.
    fn grow(&self, builder: &mut Builder, capacity: Value) -> Values {
        let (Group { levels, dense }, storage) = (self.group, self.storage);
        let doubled = builder.add(capacity, capacity);
        let needed = builder.offset(capacity, 1);
        require_count_fits(builder, needed, storage);
        let mut capacity = builder.by_constant(Opcode::Max, doubled, if dense.is_empty() { FIRST_CAPACITY } else { 1 });
        // With no room for more entries than the positions can count, only growing has to check the count.
        if let Some(width) = storage.ty.encoding.position_width.filter(|&width| width != IndexWidth::U64) {
            capacity = builder.by_constant(Opcode::Min, capacity, width.largest() as i64);
        }
        let mut parts = storage.parts.clone();
        parts[self.length_slot + 1] = capacity;
        let mut grow = |kind: ArrayKind, sizes: &[Value]| {
            let (buffer, extra) = (storage.array(kind), matches!(kind, ArrayKind::Positions(_)).into());
            // Positions, and the values of a dense block, are not all written when an entry is appended.
            let is_zeroed = extra > 0 || !sizes.is_empty();
            let grow = GrowOp { buffer, sizes: &[&[capacity], sizes].concat(), extra, is_zeroed };
            parts[storage.slot(kind)] = builder.value(grow, builder.ty(buffer).clone());
        };
        levels.clone().for_each(|level| grow(ArrayKind::Coordinates(level), &[]));
        let children = if dense.end < storage.ty.rank() { ArrayKind::Positions(dense.end) } else { ArrayKind::Values };
        grow(children, &storage.sizes[dense.clone()]);
        parts
    }
}

pub fn store_coordinate(builder: &mut Builder, storage: &Storage, level: usize, coordinate: Value, position: Value) {
    let always_fits = |width: &IndexWidth| matches!(storage.ty.level_size(level), Dim::Fixed(size) if size.saturating_sub(1) <= width.largest());
    let width = storage.ty.encoding.coordinate_width.filter(|width| !always_fits(width));
    require_fit(
        builder,
        coordinate,
        width,
        &format!("the coordinate {{}} of `{}` does not fit its `crdWidth", storage.name),
    );
    store_value(builder, coordinate, storage.array(ArrayKind::Coordinates(level)), position);
}

pub fn require_count_fits(builder: &mut Builder, count: Value, storage: &Storage) {
    require_fit(
        builder,
        count,
        storage.ty.encoding.position_width,
        &format!("the entry count {{}} of `{}` does not fit its `posWidth", storage.name),
    );
}

fn require_fit(builder: &mut Builder, index: Value, width: Option<IndexWidth>, fault: &str) {
    let Some(width) = width.filter(|&width| width != IndexWidth::U64) else { return };
    let fits = builder.compare_with(Predicate::LessOrEqual, index, width.largest() as i64);
    builder.require(fits, &format!("{fault} = {}`", width.bits()), &[index]);
}
