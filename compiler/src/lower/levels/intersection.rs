//! Lowers the intersection of two sparse levels to a merge of blocks, which has no branch that depends on a single
//! coordinate.
//!
//! ```text
//! while both levels have entries left {
//!     for b_at in b's next block [lanes = 16] {
//!         found, a_at = find b_crd[b_at] in a's next block
//!         if found { body }
//!     }
//!     drop the block that ends first, or both if they end alike
//! }
//! ```
//!
//! A level that is far behind the other gallops, so a short row still skips most of a long one.

use smallvec::smallvec;
use sparsec_dialects::arrays::ArrayKind;
use sparsec_dialects::{
    Builder, CoordinateSet, FindOp, ForAttributes, IndexWidth, Opcode, Predicate, Rewrite, Scalar, SparseCoiterateOp,
    Type, Value, Values,
};

use super::LevelLowering;
use super::storage::MergedLevel;

/// A level gallops if it could skip at least this many blocks.
const GALLOP_FROM_BLOCKS: i64 = 8;

/// Whether `op` asks for lanes, and visits exactly the coordinates that both `levels` store, once each and in 32 bits.
pub fn can_intersect_by_blocks(op: &SparseCoiterateOp, levels: &[MergedLevel; 2]) -> bool {
    let is_suitable = |(id, MergedLevel { storage, level, .. }): (usize, &MergedLevel)| {
        op.set.is_within(&CoordinateSet::Stored(id))
            && !storage.ty.encoding.has_runs(*level)
            && storage.ty.encoding.coordinate_width.is_some_and(|width| width <= IndexWidth::U32)
    };
    op.lanes > 1 && op.flags.is_empty() && levels.iter().enumerate().all(is_suitable)
}

impl MergedLevel<'_> {
    /// `position`, or the first position whose coordinate is at least `wanted` if that is over `distance` further on.
    fn catch_up(
        &self,
        builder: &mut Builder,
        position: Value,
        distance: i64,
        wanted: impl FnOnce(&mut Builder) -> Value,
    ) -> Value {
        let far = builder.offset(position, distance);
        let is_long = builder.compare(Predicate::Less, far, self.end);
        builder.when(is_long, &[position], |builder| {
            let (coordinate, wanted) = (self.storage.coordinate(builder, self.level, far), wanted(builder));
            let is_behind = builder.compare(Predicate::Less, coordinate, wanted);
            builder.when(is_behind, &[position], |builder| {
                smallvec![self.storage.gallop(builder, self.level, [far, self.end], wanted)]
            })
        })[0]
    }
}

impl<'a> LevelLowering<'a> {
    /// Emits the merge, and returns the final loop-carried values. `initial` has the first position in each level, and
    /// then the first values of those.
    pub(super) fn intersect_by_blocks(
        &mut self,
        op: SparseCoiterateOp<'a>,
        levels: &[MergedLevel; 2],
        initial: &[Value],
    ) -> Values {
        let builder = self.builder();
        let (header, state) = builder.open_while(initial, |builder, state| {
            let has_entries = [0, 1].map(|id| builder.compare(Predicate::Less, state[id], levels[id].end));
            (builder.arith(Opcode::And, &has_entries), state.into())
        });
        let ends = [0, 1].map(|id| {
            let full_end = builder.offset(state[id], op.lanes);
            builder.arith(Opcode::Min, &[full_end, levels[id].end])
        });
        let [searched, keys] = levels.each_ref().map(|it| it.storage.array(ArrayKind::Coordinates(it.level)));
        let count = builder.sub(ends[0], state[0]);

        let (key_position, current) = builder.open_for(&state[2..]);
        let key = builder.load(keys, key_position);
        let find = FindOp::new(searched, state[0], count, builder.cast(key, Scalar::U32), op.lanes);
        let found = builder.op(find, &[Type::BOOL, Type::INDEX]);
        builder.open();
        let mut arguments = vec![builder.cast(key, Scalar::Index)];
        for position in [found[1], key_position] {
            arguments.extend([builder.bool(true), position, builder.offset(position, 1)]);
        }
        let yields = self.inline(op.body, &[&arguments[..], &current].concat());
        let builder = self.builder();
        let next = builder.close_if(found[0], &yields, &current);
        let attributes = ForAttributes { lanes: op.lanes, is_ragged: true, ..ForAttributes::default() };
        let carried = builder.close_for([state[1], ends[1]], &state[2..], attributes, &next);

        let coordinate = |builder: &mut Builder, id: usize, position| {
            levels[id].storage.coordinate(builder, levels[id].level, position)
        };
        let last = [0, 1].map(|id| {
            let position = builder.offset(ends[id], -1);
            coordinate(builder, id, position)
        });
        let positions = [0, 1].map(|id| {
            let is_done = builder.compare(Predicate::LessOrEqual, last[id], last[1 - id]);
            let position = builder.select(is_done, ends[id], state[id]);
            let first_of_other = |builder: &mut Builder| coordinate(builder, 1 - id, state[1 - id]);
            levels[id].catch_up(builder, position, GALLOP_FROM_BLOCKS * op.lanes, first_of_other)
        });
        let next = [&positions[..], &carried].concat();
        builder.close_summing_while(initial, header, op.long_sum_threshold, &next)[2..].into()
    }
}
