//! Lowers `sparse.shares` and `sparse.boundary`, which cut a matrix into equal shares of work as *merge-path* does
//! (Merrill and Garland, 2016).
//!
//! Imagine one list of all the entries in order, with a few marks after each row. A share is a run of `size` items of
//! that list. So neither a long row nor a run of empty rows can make one share larger than the others. A format such as
//! `coo`, which does not store rows of its own, has no marks.

use smallvec::smallvec;
use sparsec_dialects::{
    Builder, LevelKind, OpData, Opcode, Predicate, SparseBoundaryOp, SparseSharesOp, Value, Values,
};

use super::LevelLowering;
use super::storage::{LoweredTensor, lower_bound};

/// The marks after each row. To start and finish a row costs about as much as this many entries.
const MARKS_PER_ROW: i64 = 4;

/// The marks before the position `row` of the first level.
fn marks_before(builder: &mut Builder, matrix: &LoweredTensor, row: Value) -> Value {
    if matrix.ty.encoding.has_runs(0) { builder.index(0) } else { builder.by_constant(Opcode::Mul, row, MARKS_PER_ROW) }
}

/// The entries and marks before the position `row` of the first level.
fn items_before(builder: &mut Builder, matrix: &LoweredTensor, row: Value) -> Value {
    let (marks, entries) = (marks_before(builder, matrix, row), matrix.first_child(builder, 1, row));
    builder.add(marks, entries)
}

impl LevelLowering<'_> {
    pub(super) fn lower_shares(&mut self, op: &OpData) -> Values {
        let SparseSharesOp { matrix, size } = op.cast();
        let (matrix, builder) = (self.lowered_tensor(matrix), self.builder());
        let rows = matrix.parent_count(builder, 1);
        let items = items_before(builder, &matrix, rows);
        // A matrix that stores nothing may still have rows of the result to write.
        let count = builder.div_ceil(items, size);
        smallvec![builder.by_constant(Opcode::Max, count, 1)]
    }

    pub(super) fn lower_boundary(&mut self, op: &OpData) -> Values {
        let SparseBoundaryOp { matrix, share, size } = op.cast();
        let (matrix, share) = (self.lowered_tensor(matrix), self.rewriter.get(share));
        let builder = self.builder();
        let (zero, rows) = (builder.index(0), matrix.parent_count(builder, 1));
        let (items, item) = (items_before(builder, &matrix, rows), builder.by_constant(Opcode::Mul, share, size));
        let is_first = builder.compare(Predicate::Equal, share, zero);
        let ends = [matrix.sizes[0], matrix.first_child(builder, 1, rows), share];
        let outermost = ends.map(|end| builder.select(is_first, zero, end));
        let tests = [builder.compare(Predicate::Less, zero, item), builder.compare(Predicate::Less, item, items)];
        let is_inside = builder.and(tests[0], tests[1]);
        builder.when(is_inside, &outermost, |builder| {
            let after_item = builder.offset(item, 1);
            let after_parent =
                lower_bound(builder, [zero, rows], after_item, |builder, row| items_before(builder, &matrix, row));
            let parent = builder.offset(after_parent, -1);
            let marks = marks_before(builder, &matrix, parent);
            let position = builder.sub(item, marks);
            let row = if matrix.kind(0) == LevelKind::Dense { parent } else { matrix.coordinate(builder, 0, parent) };
            let next_row = builder.offset(row, 1);
            let run = match matrix.ty.encoding.has_runs(0) {
                true => [row, next_row].map(|row| matrix.search(builder, 0, [zero, rows], row)),
                false => [parent, after_parent],
            };
            let [begin, end] = matrix.children(builder, 1, run);
            let [has_begun, has_more] =
                [[begin, position], [position, end]].map(|[low, high]| builder.compare(Predicate::Less, low, high));
            let (is_cut, start) = (builder.and(has_begun, has_more), items_before(builder, &matrix, run[0]));
            let first_share = builder.by_constant(Opcode::Div, start, size);
            // If only the row's marks are left, the row belongs to the share before.
            let position = builder.arith(Opcode::Min, &[position, end]);
            smallvec![builder.select(has_more, row, next_row), position, builder.select(is_cut, first_share, share)]
        })
    }
}
