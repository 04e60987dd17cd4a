//! Lowers the operations that search a level or loop over its coordinates.
//!
//! `sparse.iterate` becomes a counted loop over positions, unless its level repeats coordinates. `sparse.coiterate`
//! becomes a single `while` loop, whatever its set of coordinates. For `union(a, b)`:
//!
//! ```text
//! loop {
//!     a_next = a_at < a_end ? a_crd[a_at] : upper
//!     b_next = b_at < b_end ? b_crd[b_at] : upper
//!     i = min(a_next, b_next)
//!     if i >= upper { break }
//!     a_found = a_next == i; b_found = b_next == i
//!     body(i, a_found, a_at, b_found, b_at)
//!     a_at += a_found; b_at += b_found
//! }
//! ```
//!
//! An intersection takes the `max` instead. A level that is then behind catches up by a galloping search, so a short
//! row skips most of a long one, and the body runs only if the coordinate is found in both.

use smallvec::smallvec;
use sparsec_dialects::arrays::ArrayKind;
use sparsec_dialects::{
    Builder, CoordinateSet, ForAttributes, LevelKind, OpData, OpView, Opcode, Predicate, PrefetchOp, Rewrite,
    SparseChildrenOp, SparseCoiterateOp, SparseCoordinateOp, SparseIterateOp, SparseLengthOp, SparseLocateOp,
    SparsePositionOp, SparseSeekOp, SparseSplitOp, Type, Value, Values,
};

use super::LevelLowering;
use super::intersection::can_intersect_by_blocks;
use super::storage::{MergedLevel, lower_bound};

impl<'a> LevelLowering<'a> {
    /// Lowers `sparse.length`, `coordinate`, `position`, `children`, `seek` and `locate`.
    pub(super) fn lower_level_query(&mut self, op: &OpData) -> Values {
        match op.view() {
            OpView::SparseLength(SparseLengthOp { tensor, level }) => {
                smallvec![self.lowered_tensor(tensor).parent_count(self.builder(), level + 1)]
            }
            OpView::SparseCoordinate(SparseCoordinateOp { tensor, position, level }) => {
                let (storage, position) = (self.lowered_tensor(tensor), self.rewriter.get(position));
                smallvec![storage.coordinate(self.builder(), level, position)]
            }
            OpView::SparsePosition(SparsePositionOp { tensor, parent, coordinate, level }) => {
                let (storage, [parent, coordinate]) =
                    (self.lowered_tensor(tensor), self.rewriter.get_each([parent, coordinate]));
                let first = storage.first_child(self.builder(), level, parent);
                smallvec![self.builder().add(first, coordinate)]
            }
            OpView::SparseChildren(SparseChildrenOp { tensor, parent, parent_end, level }) => {
                let (storage, parents) = (self.lowered_tensor(tensor), self.rewriter.get_each([parent, parent_end]));
                storage.children(self.builder(), level, parents)[..].into()
            }
            OpView::SparseSeek(SparseSeekOp { tensor, begin, end, coordinate, level }) => {
                let (storage, [begin, end, coordinate]) =
                    (self.lowered_tensor(tensor), self.rewriter.get_each([begin, end, coordinate]));
                smallvec![storage.search(self.builder(), level, [begin, end], coordinate)]
            }
            _ => {
                let SparseLocateOp { tensor, begin, end, coordinate, level } = op.cast();
                let (storage, [begin, end, coordinate]) =
                    (self.lowered_tensor(tensor), self.rewriter.get_each([begin, end, coordinate]));
                let builder = self.builder();
                let (position, sentinel) =
                    (storage.search(builder, level, [begin, end], coordinate), builder.index(-1));
                let stored = storage.coordinate_or(builder, level, position, end, sentinel);
                let found = builder.compare(Predicate::Equal, stored, coordinate);
                smallvec![found, position, storage.run_end_if(builder, level, found, [position, end], coordinate)]
            }
        }
    }

    /// Lowers `sparse.split`, which gives the coordinate at which a task's work begins. For a tensor, work is counted
    /// as first-level positions plus stored values, so that neither many empty rows nor a few long ones unbalance the
    /// tasks.
    pub(super) fn lower_split(&mut self, op: &OpData) -> Values {
        let SparseSplitOp { work, task, tasks } = op.cast();
        let task = self.rewriter.get(task);
        if self.rewriter.source.ty(work) == &Type::INDEX {
            let size = self.rewriter.get(work);
            return smallvec![share_start(self.builder(), size, task, tasks)];
        }
        let storage = self.lowered_tensor(work);
        let builder = self.builder();
        let work_before = |builder: &mut Builder, position: Value| {
            let entries =
                (1..storage.ty.rank()).fold(position, |parent, level| storage.first_child(builder, level, parent));
            builder.add(position, entries)
        };
        let root @ [zero, _] = [0, 1].map(|position| builder.index(position));
        let [begin, end] = storage.children(builder, 0, root);
        let total = work_before(builder, end);
        let wanted = share_start(builder, total, task, tasks);
        let position = lower_bound(builder, [begin, end], wanted, work_before);
        if storage.kind(0) == LevelKind::Dense {
            return smallvec![position];
        }
        // The ranges must cover the whole dimension, so the first starts at 0 and the last ends at its size.
        let coordinate = storage.coordinate_or(builder, 0, position, end, storage.sizes[0]);
        let is_first = builder.compare(Predicate::Equal, task, zero);
        smallvec![builder.select(is_first, zero, coordinate)]
    }

    pub(super) fn lower_iterate(&mut self, op: &'a OpData) -> Values {
        let op: SparseIterateOp = op.cast();
        let (storage, level) = (self.lowered_tensor(op.tensor), op.level);
        let ([begin, end], carried) = (self.rewriter.get_each([op.begin, op.end]), &self.rewriter.all(op.carried)[..]);
        let read_ahead = |builder: &mut Builder, position: Value| {
            let Some(distance) = op.readahead else { return };
            let values = (level + 1 == storage.ty.rank()).then_some(ArrayKind::Values);
            for kind in [ArrayKind::Coordinates(level)].into_iter().chain(values) {
                builder.effect(PrefetchOp { buffer: storage.array(kind), index: position, offset: distance });
            }
        };
        // One prefetch before the loop is enough for a short row. The planner unrolls the loop only if it expects long
        // rows, so only an unrolled loop also prefetches in each iteration.
        read_ahead(self.builder(), begin);
        // Returns the end of the run at `position`, and the next loop-carried values.
        let emit_iteration = |this: &mut Self, position: Value, carried: &[Value]| {
            if op.unroll * op.lanes > 1 {
                read_ahead(this.builder(), position);
            }
            let coordinate = storage.coordinate(this.builder(), level, position);
            // On a GPU, every thread that shares a run would repeat a linear scan of it, so its end is found by a
            // search.
            let run_end = if op.splits_runs {
                this.builder().offset(position, 1)
            } else if this.is_for_gpu() && storage.ty.encoding.has_runs(level) {
                let next = this.builder().offset(coordinate, 1);
                storage.gallop(this.builder(), level, [position, end], next)
            } else {
                storage.run_end(this.builder(), level, position, end, coordinate)
            };
            (run_end, this.inline(op.body, &[&[coordinate, position, run_end], carried].concat()))
        };
        if op.splits_runs || !storage.ty.encoding.has_runs(level) {
            let (position, current) = self.builder().open_for(carried);
            let (_, next) = emit_iteration(self, position, &current);
            let SparseIterateOp { lanes, unroll, reduction, gpu_threads, joins_previous, long_sum_threshold, .. } = op;
            let attributes = ForAttributes {
                lanes,
                is_ragged: lanes > 1 && unroll == 1,
                unroll,
                reduction,
                gpu_threads,
                joins_previous,
                long_sum_threshold,
                ..ForAttributes::default()
            };
            return self.builder().close_for([begin, end], carried, attributes, &next);
        }
        // The level repeats coordinates, so each iteration advances past a whole run.
        let initial = [&[begin], carried].concat();
        let (header, current) = self
            .builder()
            .open_while(&initial, |builder, state| (builder.compare(Predicate::Less, state[0], end), state.into()));
        let (run_end, next) = emit_iteration(self, current[0], &current[1..]);
        self.builder().close_summing_while(&initial, header, op.long_sum_threshold, &[&[run_end], &next[..]].concat())
            [1..]
            .into()
    }

    /// Lowers `sparse.coiterate`. Each iteration computes a *candidate*: the least coordinate that could still be in
    /// the set. For a level, that is its next stored coordinate. A union takes the least candidate of its parts, and an
    /// intersection the greatest.
    pub(super) fn lower_coiterate(&mut self, op: &'a OpData) -> Values {
        let SparseCoiterateOp { lower, upper, ranges, flags, carried, levels, set, long_sum_threshold, body, .. } =
            op.cast();
        let (level_count, upper, flags) = (levels.len(), self.rewriter.get(upper), self.rewriter.all(flags));
        // The loop carries the least coordinate not yet visited, a position in each level, and then `carried`.
        let mut initial = vec![self.rewriter.get(lower)];
        let mut merged_levels = Vec::new();
        for (&[tensor, begin, end], &level) in ranges.as_chunks().0.iter().zip(levels.iter()) {
            merged_levels.push(MergedLevel {
                storage: self.lowered_tensor(tensor),
                level,
                end: self.rewriter.get(end),
            });
            initial.push(self.rewriter.get(begin));
        }
        initial.extend(self.rewriter.all(carried));
        if let Ok(pair) = merged_levels[..].try_into()
            && can_intersect_by_blocks(&op.cast(), pair)
        {
            return self.intersect_by_blocks(op.cast(), pair, &initial[1..]);
        }

        let (header, current) = self.builder().open_while(&initial, |builder, state| {
            let (first_unvisited, positions) = (state[0], &state[1..]);
            let next_coordinate = |(merged, &position): (&MergedLevel, &Value)| {
                merged.storage.coordinate_or(builder, merged.level, position, merged.end, upper)
            };
            let coordinates: Values = merged_levels.iter().zip(positions).map(next_coordinate).collect();
            let candidate = evaluate_set(builder, &set, [Opcode::Min, Opcode::Max], &mut |builder, leaf| match leaf {
                CoordinateSet::Stored(level_id) => coordinates[*level_id],
                CoordinateSet::When(flag) => builder.select(flags[*flag], first_unvisited, upper),
                _ => first_unvisited,
            });
            (
                builder.compare(Predicate::Less, candidate, upper),
                [&[candidate], &coordinates[..], &state[1..]].concat().into(),
            )
        });
        let (candidate, coordinates, positions, carried) =
            (current[0], &current[1..], &current[1 + level_count..], &current[1 + 2 * level_count..]);

        let builder = self.builder();
        let (mut arguments, mut next) = (vec![candidate], vec![builder.offset(candidate, 1)]);
        for (level_id, MergedLevel { storage, level, end }) in merged_levels.iter().enumerate() {
            let mut state: Values = smallvec![positions[level_id], coordinates[level_id]];
            // The candidate never passes a level that the set contains whole. Any other level may have to catch up.
            if !set.covers(&CoordinateSet::Stored(level_id)) {
                let is_behind = builder.compare(Predicate::Less, coordinates[level_id], candidate);
                state = builder.when(is_behind, &state, |builder| {
                    let from = builder.offset(positions[level_id], 1);
                    let position = storage.gallop(builder, *level, [from, *end], candidate);
                    smallvec![position, storage.coordinate_or(builder, *level, position, *end, upper)]
                });
            }
            let (position, coordinate) = (state[0], state[1]);
            let found = builder.compare(Predicate::Equal, coordinate, candidate);
            let run_end = storage.run_end_if(builder, *level, found, [position, *end], candidate);
            arguments.extend([found, position, run_end]);
            next.push(builder.select(found, run_end, position));
        }
        arguments.extend(carried);
        // The candidate of a pure union is always in the set. With an intersection, the `found` flags have to be
        // tested.
        if set.has_intersection() {
            let is_member = evaluate_set(builder, &set, [Opcode::Or, Opcode::And], &mut |builder, leaf| match leaf {
                CoordinateSet::Stored(level_id) => arguments[1 + 3 * level_id],
                CoordinateSet::When(flag) => flags[*flag],
                _ => builder.bool(true),
            });
            builder.open();
            let yields = self.inline(body, &arguments);
            next.extend(self.builder().close_if(is_member, &yields, carried));
        } else {
            next.extend(self.inline(body, &arguments));
        }
        self.builder().close_summing_while(&initial, header, long_sum_threshold, &next)[1 + 2 * level_count..].into()
    }
}

/// Evaluates `set` as an expression. `leaf` gives the value of each leaf, and the two opcodes combine the parts of a
/// union and of an intersection.
fn evaluate_set(
    builder: &mut Builder,
    set: &CoordinateSet,
    opcodes @ [union, intersection]: [Opcode; 2],
    leaf: &mut impl FnMut(&mut Builder, &CoordinateSet) -> Value,
) -> Value {
    let (opcode, parts) = match set {
        CoordinateSet::Union(parts) => (union, parts),
        CoordinateSet::Intersection(parts) => (intersection, parts),
        _ => return leaf(builder, set),
    };
    let values: Values = parts.iter().map(|part| evaluate_set(builder, part, opcodes, leaf)).collect();
    values.into_iter().reduce(|left, right| builder.arith(opcode, &[left, right])).expect("a set has parts")
}

/// Where the share of `task` begins if `total` is divided equally: `total * task / tasks`, computed without overflow.
/// It is 0 for the first task, and `total` for one past the last.
fn share_start(builder: &mut Builder, total: Value, task: Value, tasks: i64) -> Value {
    let quotient = builder.by_constant(Opcode::Div, total, tasks);
    let (rounded_down, quotient_share) =
        (builder.by_constant(Opcode::Mul, quotient, tasks), builder.mul(quotient, task));
    let remainder = builder.sub(total, rounded_down);
    let scaled_remainder = builder.mul(remainder, task);
    let remainder_share = builder.by_constant(Opcode::Div, scaled_remainder, tasks);
    builder.add(quotient_share, remainder_share)
}
