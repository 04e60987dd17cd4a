//! Assembly on threads: each task builds a piece of the tensor, and the pieces are joined.
//!
//! A piece's positions become counts of children before it is handed over, since counts can simply be put end to end.

use smallvec::smallvec;
use sparsec_dialects::arrays::{ArrayKind, arrays};
use sparsec_dialects::{
    Builder, OpData, Opcode, ParallelOp, Predicate, Rewrite, SparseAssembleOp, Type, Value, Values,
};

use super::Lowering;
use super::assembly::require_count_fits;
use super::memory::{load_index, store_value};
use super::storage::Storage;

impl<'a> Lowering<'a> {
    pub(super) fn assemble(&mut self, op: &'a OpData) -> Values {
        let (ty, SparseAssembleOp { tasks, body }) = (self.tensor_type(op.results[0]), op.cast());
        let sizes = self.level_sizes(ty);
        let (task, _) = self.builder().open_for(&[]);
        let yields = self.inline(body, &[task]);
        let (span, parts) = yields.split_last().expect("a task yields its builder and its span");
        let (name, builder) = (self.assembled, self.builder());
        let ranges = hand_over(builder, &Storage::new(ty, [&[*span], &sizes[1..]].concat(), parts, name), task);
        let region = builder.close(&ranges);
        let types: Vec<Type> = arrays(ty).map(|array| array.buffer()).collect();
        let joined = Storage::new(ty, sizes, &builder.op(ParallelOp::new(tasks, region), &types), name);

        for level in (0..ty.rank()).filter(|&level| ty.encoding.levels()[level].has_positions()) {
            // Each piece has a root of its own.
            let parents = if level == 0 { builder.index(tasks) } else { joined.count(builder, level) };
            let (positions, zero) = (joined.array(ArrayKind::Positions(level)), builder.index(0));
            let total = builder.for_each([zero, parents], &[zero], |builder, parent, before| {
                let after = builder.offset(parent, 1);
                let children = load_index(builder, positions, after);
                let end = builder.add(before[0], children);
                store_value(builder, end, positions, after);
                smallvec![end]
            })[0];
            require_count_fits(builder, total, &joined);
            if level == 0 {
                let after_root = builder.index(1);
                store_value(builder, total, positions, after_root);
            }
        }
        joined.parts
    }
}

/// The range of each array that `piece` gives to the whole. Only the first piece gives the zero that positions start with.
fn hand_over(builder: &mut Builder, piece: &Storage, task: Value) -> Values {
    let (zero, one) = (builder.index(0), builder.index(1));
    let is_first = builder.compare(Predicate::Equal, task, zero);
    let (mut ranges, mut count, skipped) = (Values::new(), one, builder.select(is_first, zero, one));
    for (number, level) in piece.ty.encoding.levels().iter().enumerate() {
        if level.has_positions() {
            let positions = piece.array(ArrayKind::Positions(number));
            ranges.extend([positions, skipped, builder.offset(count, 1)]);
            count = builder.for_each([zero, count], &[zero], |builder, parent, begin| {
                let after = builder.offset(parent, 1);
                let recorded = load_index(builder, positions, after);
                let end = builder.arith(Opcode::Max, &[begin[0], recorded]);
                let children = builder.sub(end, begin[0]);
                store_value(builder, children, positions, after);
                smallvec![end]
            })[0];
        } else {
            count = piece.first_child(builder, number, count);
        }
        if level.has_coordinates() {
            ranges.extend([piece.array(ArrayKind::Coordinates(number)), zero, count]);
        }
    }
    ranges.extend([piece.array(ArrayKind::Values), zero, count]);
    ranges
}
