//! Lowers `sparse.begin`, `sparse.insert` and `sparse.finish`, which build a sparse tensor from entries that arrive in
//! storage order.
//!
//! A builder is the tensor's arrays, plus a length and a capacity for each *group*: a compressed level and the
//! singleton levels under it, whose arrays grow together. For CSR:
//!
//! ```text
//! y = sparse.insert y, value, i, j      if length == capacity { double y_crd1 and y }
//!                                       y_crd1[length] = j; y[length] = value
//!                                       length += 1; y_pos1[i + 1] = length
//! ```
//!
//! So `positions[p + 1]` stays zero for a parent `p` with no children, until `sparse.finish` sets it.

use std::ops::Range;

use smallvec::smallvec;
use sparsec_dialects::arrays::{ArrayKind, StorageArray, arrays};
use sparsec_dialects::{
    AllocateOp, Builder, Dim, ForAttributes, GrowOp, IndexWidth, LevelKind, Number, OpData, Opcode, Predicate,
    SparseBeginOp, SparseFinishOp, SparseInsertOp, TensorType, Value, Values,
};

use super::LevelLowering;
use super::memory::{fill_range, load_index, store_value};
use super::storage::LoweredTensor;

/// How many positions a group has room for once it first grows. A group with a dense block under each position starts
/// with room for 1, because a block may be huge.
const FIRST_CAPACITY: i64 = 256;

/// Levels whose arrays grow together.
struct LevelGroup {
    /// A compressed level, and the singleton levels directly under it.
    levels: Range<usize>,
    /// The dense levels under this group, down to the next group or to the values. There may be none.
    dense: Range<usize>,
}

fn groups(tensor: &TensorType) -> Vec<LevelGroup> {
    let levels = tensor.encoding.levels();
    let levels_of_kind = |from: usize, kind| {
        from..(from..levels.len()).find(|&level| levels[level].kind != kind).unwrap_or(levels.len())
    };
    let group = |first: usize| {
        let end = levels_of_kind(first + 1, LevelKind::Singleton).end;
        LevelGroup { levels: first..end, dense: levels_of_kind(end, LevelKind::Dense) }
    };
    (0..levels.len()).filter(|&level| levels[level].has_positions()).map(group).collect()
}

/// How many `index` values follow a builder's arrays: a length and a capacity for each group.
pub fn counter_count(tensor: &TensorType) -> usize {
    2 * groups(tensor).len()
}

impl LevelLowering<'_> {
    /// Allocates the positions of the first group in full, because only dense levels lie above it. Every other array
    /// starts with no room for entries.
    pub(super) fn lower_begin(&mut self, op: &OpData) -> Values {
        let tensor = self.tensor_type(op.results[0]);
        let (mut sizes, first) = (self.level_sizes(tensor), groups(tensor)[0].levels.start);
        op.cast::<SparseBeginOp>().span.into_iter().for_each(|span| sizes[0] = self.rewriter.get(span));
        self.assembled_name = self.rewriter.source[op.results[0]].name.as_deref().unwrap_or("a result");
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
        arrays(tensor).map(&mut allocate).chain(vec![zero; counter_count(tensor)]).collect()
    }

    /// Walks down the groups, appending a position to each in which the entry differs from the previous entry, and
    /// stores the value at the position reached.
    pub(super) fn lower_insert(&mut self, op: &OpData) -> Values {
        let insert: SparseInsertOp = op.cast();
        let mut storage = self.lowered_tensor(insert.builder);
        let (value, coordinates) = (self.rewriter.get(insert.value), self.rewriter.all(insert.coordinates));
        let builder = self.builder();
        let (groups, root) = (groups(storage.ty), builder.index(0));
        let mut position = storage.dense_position(builder, root, 0..groups[0].levels.start, &coordinates);
        for (group_index, group) in groups.iter().enumerate() {
            let length_slot = arrays(storage.ty).count() + 2 * group_index;
            let appender = GroupAppender {
                storage: &storage,
                group,
                length_slot,
                after_parent: builder.offset(position, 1),
                coordinates: &coordinates,
            };
            // Entries are distinct, so a group that ends at the last level always gets a new position.
            storage.parts = match group.levels.end == storage.ty.rank() {
                true => appender.append(builder),
                false => {
                    let is_new = appender.is_new(builder);
                    builder.when(is_new, &storage.parts, |builder| appender.append(builder))
                }
            };
            let last = builder.offset(storage.parts[length_slot], -1);
            position = storage.dense_position(builder, last, group.dense.clone(), &coordinates);
        }
        store_value(builder, value, storage.array(ArrayKind::Values), position);
        storage.parts
    }

    /// Completes each array of positions with a running maximum, so that a parent with no children ends where the
    /// previous parent did. The positions of a tensor that was assembled by counting are complete already.
    pub(super) fn lower_finish(&mut self, op: &OpData) -> Values {
        let SparseFinishOp { builder: assembled } = op.cast();
        let storage = self.lowered_tensor(assembled);
        let (was_counted, builder) =
            (self.rewriter.source.defined_by(assembled, Opcode::SparseReserve).is_some(), self.builder());
        for level in groups(storage.ty).iter().map(|group| group.levels.start).filter(|_| !was_counted) {
            let (zero, parents) = (builder.index(0), storage.parent_count(builder, level));
            let positions = storage.array(ArrayKind::Positions(level));
            let (parent, begin) = builder.open_for(&[zero]);
            let after_parent = builder.offset(parent, 1);
            let recorded = load_index(builder, positions, after_parent);
            let end = builder.arith(Opcode::Max, &[begin[0], recorded]);
            store_value(builder, end, positions, after_parent);
            builder.close_for([zero, parents], &[zero], ForAttributes::default(), &[end]);
        }
        storage.parts[..arrays(storage.ty).count()].into()
    }
}

/// Appends one position to a group, for the entry that is being inserted.
struct GroupAppender<'a> {
    storage: &'a LoweredTensor<'a>,
    group: &'a LevelGroup,
    /// Where the group's length is among the builder's parts. Its capacity comes next.
    length_slot: usize,
    /// The position of the entry's parent, plus 1: the element of the group's positions that records where its children
    /// end.
    after_parent: Value,
    /// The entry's coordinates in all the levels.
    coordinates: &'a [Value],
}

impl GroupAppender<'_> {
    /// Whether the entry needs a new position in this group: its parent has no children yet, or the last child has
    /// other coordinates.
    fn is_new(&self, builder: &mut Builder) -> Value {
        let GroupAppender { storage, group, .. } = self;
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

    /// Appends the entry's coordinates, growing the arrays if they are full. Returns the builder's new parts.
    fn append(&self, builder: &mut Builder) -> Values {
        let mut storage = self.storage.clone();
        let (length, capacity) = (storage.parts[self.length_slot], storage.parts[self.length_slot + 1]);
        let is_full = builder.compare(Predicate::Equal, length, capacity);
        storage.parts = builder.when(is_full, &storage.parts, |builder| self.grow(builder, capacity));
        let (LevelGroup { levels, dense }, new_length) = (self.group, builder.offset(length, 1));
        levels.clone().for_each(|level| store_coordinate(builder, &storage, level, self.coordinates[level], length));
        // A new dense block of values is zeroed by `grow`. Any other fill value has to be stored.
        if dense.end == storage.ty.rank() && !dense.is_empty() && storage.ty.fill() != Number::ZERO {
            let block = [length, new_length]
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
        store_value(
            builder,
            new_length,
            storage.array(ArrayKind::Positions(self.group.levels.start)),
            self.after_parent,
        );
        storage.parts[self.length_slot] = new_length;
        storage.parts
    }

    /// Doubles the group's coordinates, and the array below the group: the next group's positions, or else the values.
    /// Returns the builder's new parts.
    fn grow(&self, builder: &mut Builder, capacity: Value) -> Values {
        let (LevelGroup { levels, dense }, storage) = (self.group, self.storage);
        let doubled = builder.add(capacity, capacity);
        let needed = builder.offset(capacity, 1);
        require_count_fits(builder, needed, storage);
        let mut capacity = builder.by_constant(Opcode::Max, doubled, if dense.is_empty() { FIRST_CAPACITY } else { 1 });
        // The capacity is capped at what a position can hold. So the count can overflow only when the arrays are full,
        // and the check above is the only one needed.
        if let Some(width) = storage.ty.encoding.position_width.filter(|&width| width != IndexWidth::U64) {
            capacity = builder.by_constant(Opcode::Min, capacity, width.largest() as i64);
        }
        let mut parts = storage.parts.clone();
        parts[self.length_slot + 1] = capacity;
        let mut grow = |kind: ArrayKind, sizes: &[Value]| {
            let (buffer, extra) = (storage.array(kind), matches!(kind, ArrayKind::Positions(_)).into());
            // Positions and dense blocks must be zeroed, because appending entries does not write all their elements.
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

/// Stores `coordinate` at `position` of a level. Fails the call if it does not fit the format's `crdWidth`.
pub fn store_coordinate(
    builder: &mut Builder,
    storage: &LoweredTensor,
    level: usize,
    coordinate: Value,
    position: Value,
) {
    let always_fits = |width: &IndexWidth| match storage.ty.level_size(level) {
        Dim::Fixed(size) => size.saturating_sub(1) <= width.largest(),
        _ => false,
    };
    let width = storage.ty.encoding.coordinate_width.filter(|width| !always_fits(width));
    require_fit(
        builder,
        coordinate,
        width,
        &format!("the coordinate {{}} of `{}` does not fit its `crdWidth", storage.name),
    );
    store_value(builder, coordinate, storage.array(ArrayKind::Coordinates(level)), position);
}

/// Fails the call if `count` does not fit the format's `posWidth`.
pub fn require_count_fits(builder: &mut Builder, count: Value, storage: &LoweredTensor) {
    require_fit(
        builder,
        count,
        storage.ty.encoding.position_width,
        &format!("the entry count {{}} of `{}` does not fit its `posWidth", storage.name),
    );
}

/// Fails the call if `index` does not fit `width`. The message is `message_start`, followed by the width.
fn require_fit(builder: &mut Builder, index: Value, width: Option<IndexWidth>, message_start: &str) {
    let Some(width) = width.filter(|&width| width != IndexWidth::U64) else { return };
    let fits = builder.compare_with(Predicate::LessOrEqual, index, width.largest() as i64);
    builder.require(fits, &format!("{message_start} = {}`", width.bits()), &[index]);
}
