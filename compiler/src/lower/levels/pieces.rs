//! Lowers `sparse.assemble`, which builds a sparse tensor on threads. Each task builds a *piece*, which covers a range
//! of the first level's coordinates, and `loop.parallel` concatenates the pieces' arrays.
//!
//! Positions cannot simply be concatenated, because those of each piece start from 0. So each task turns its positions
//! into counts of children, and a prefix sum of the concatenated counts turns them back:
//!
//! ```text
//! positions of two pieces      [0, 2, 3]  [0, 1, 4]
//! counts, concatenated         [0, 2, 1,      1, 3]
//! positions of the whole       [0, 2, 3,      4, 7]
//! ```

use smallvec::smallvec;
use sparsec_dialects::arrays::{ArrayKind, arrays};
use sparsec_dialects::{
    Builder, OpData, Opcode, ParallelOp, Predicate, Rewrite, SparseAssembleOp, Type, Value, Values,
};

use super::LevelLowering;
use super::assembly::require_count_fits;
use super::memory::{load_index, store_value};
use super::storage::LoweredTensor;

impl<'a> LevelLowering<'a> {
    pub(super) fn lower_assemble(&mut self, op: &'a OpData) -> Values {
        let (ty, SparseAssembleOp { tasks, body }) = (self.tensor_type(op.results[0]), op.cast());
        let sizes = self.level_sizes(ty);
        let (task, _) = self.builder().open_for(&[]);
        let yields = self.inline(body, &[task]);
        let (span, parts) = yields.split_last().expect("a task yields its builder and its span");
        let (name, builder) = (self.assembled_name, self.builder());
        let ranges = ranges_to_concatenate(
            builder,
            &LoweredTensor::new(ty, [&[*span], &sizes[1..]].concat(), parts, name),
            task,
        );
        let region = builder.close(&ranges);
        let types: Vec<Type> = arrays(ty).map(|array| array.buffer()).collect();
        let joined = LoweredTensor::new(ty, sizes, &builder.op(ParallelOp::new(tasks, region), &types), name);

        for level in (0..ty.rank()).filter(|&level| ty.encoding.levels()[level].has_positions()) {
            // Level 0 has one parent, the root, in each piece. The sum of their counts belongs to the root of the
            // whole.
            let parents = if level == 0 { builder.index(tasks) } else { joined.parent_count(builder, level) };
            let (positions, zero) = (joined.array(ArrayKind::Positions(level)), builder.index(0));
            let total = builder.for_each([zero, parents], &[zero], |builder, parent, before| {
                let after_parent = builder.offset(parent, 1);
                let children = load_index(builder, positions, after_parent);
                let end = builder.add(before[0], children);
                store_value(builder, end, positions, after_parent);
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

/// Turns the positions of `piece` into counts, and returns `buffer, begin, end` for each of its arrays: the range that
/// goes into the whole tensor. Only the first piece includes the zero at the start of each array of positions.
fn ranges_to_concatenate(builder: &mut Builder, piece: &LoweredTensor, task: Value) -> Values {
    let (zero, one) = (builder.index(0), builder.index(1));
    let is_first = builder.compare(Predicate::Equal, task, zero);
    // `count` is the number of positions in the previous level, starting with the root.
    let (mut ranges, mut count, first_included) = (Values::new(), one, builder.select(is_first, zero, one));
    for (depth, level) in piece.ty.encoding.levels().iter().enumerate() {
        if level.has_positions() {
            let positions = piece.array(ArrayKind::Positions(depth));
            ranges.extend([positions, first_included, builder.offset(count, 1)]);
            count = builder.for_each([zero, count], &[zero], |builder, parent, begin| {
                let after_parent = builder.offset(parent, 1);
                // As in `sparse.finish`, a parent with no children has a zero here.
                let recorded = load_index(builder, positions, after_parent);
                let end = builder.arith(Opcode::Max, &[begin[0], recorded]);
                let children = builder.sub(end, begin[0]);
                store_value(builder, children, positions, after_parent);
                smallvec![end]
            })[0];
        } else {
            count = piece.first_child(builder, depth, count);
        }
        if level.has_coordinates() {
            ranges.extend([piece.array(ArrayKind::Coordinates(depth)), zero, count]);
        }
    }
    ranges.extend([piece.array(ArrayKind::Values), zero, count]);
    ranges
}
