//! Finding and visiting the coordinates of levels.

use smallvec::smallvec;
use sparsec_dialects::arrays::ArrayKind;
use sparsec_dialects::{
    Builder, CoordinateSet, ForAttributes, LevelKind, OpData, OpView, Opcode, Predicate, PrefetchOp, Rewrite,
    SparseChildrenOp, SparseCoiterateOp, SparseIterateOp, SparseLocateOp, SparsePositionOp, SparseSeekOp,
    SparseSplitOp, Type, Value, Values,
};

use super::Lowering;
use super::storage::{Storage, bisect};

/// One of the levels of a `sparse.coiterate`.
struct Stream<'a> {
    storage: Storage<'a>,
    level: usize,
    end: Value,
}

impl<'a> Lowering<'a> {
    pub(super) fn level_query(&mut self, op: &OpData) -> Values {
        match op.view() {
            OpView::SparsePosition(SparsePositionOp { tensor, parent, coordinate, level }) => {
                let (storage, [parent, coordinate]) =
                    (self.storage(tensor), self.rewriter.get_each([parent, coordinate]));
                let first = storage.first_child(self.builder(), level, parent);
                smallvec![self.builder().add(first, coordinate)]
            }
            OpView::SparseChildren(SparseChildrenOp { tensor, parent, parent_end, level }) => {
                let (storage, parents) = (self.storage(tensor), self.rewriter.get_each([parent, parent_end]));
                storage.children(self.builder(), level, parents)[..].into()
            }
            OpView::SparseSeek(SparseSeekOp { tensor, begin, end, coordinate, level }) => {
                let (storage, [begin, end, coordinate]) =
                    (self.storage(tensor), self.rewriter.get_each([begin, end, coordinate]));
                smallvec![storage.search(self.builder(), level, [begin, end], coordinate)]
            }
            _ => {
                let SparseLocateOp { tensor, begin, end, coordinate, level } = op.cast();
                let (storage, [begin, end, coordinate]) =
                    (self.storage(tensor), self.rewriter.get_each([begin, end, coordinate]));
                let builder = self.builder();
                let (position, none) = (storage.search(builder, level, [begin, end], coordinate), builder.index(-1));
                let there = storage.coordinate_or(builder, level, position, end, none);
                let found = builder.compare(Predicate::Equal, there, coordinate);
                smallvec![found, position, storage.run_end_if(builder, level, found, [position, end], coordinate)]
            }
        }
    }

    /// A share is measured in first-level positions plus entries, so that neither empty rows nor long ones skew it.
    pub(super) fn split(&mut self, op: &OpData) -> Values {
        let SparseSplitOp { work, task, tasks } = op.cast();
        let task = self.rewriter.get(task);
        if self.rewriter.old.ty(work) == &Type::INDEX {
            let size = self.rewriter.get(work);
            return smallvec![share(self.builder(), size, task, tasks)];
        }
        let storage = self.storage(work);
        let builder = self.builder();
        let work_before = |builder: &mut Builder, position: Value| {
            let entries =
                (1..storage.ty.rank()).fold(position, |parent, level| storage.first_child(builder, level, parent));
            builder.add(position, entries)
        };
        let root @ [zero, _] = [0, 1].map(|position| builder.index(position));
        let [begin, end] = storage.children(builder, 0, root);
        let total = work_before(builder, end);
        let wanted = share(builder, total, task, tasks);
        let position = bisect(builder, [begin, end], wanted, work_before);
        if storage.kind(0) == LevelKind::Dense {
            return smallvec![position];
        }
        let coordinate = storage.coordinate_or(builder, 0, position, end, storage.sizes[0]);
        let is_first = builder.compare(Predicate::Equal, task, zero);
        smallvec![builder.select(is_first, zero, coordinate)]
    }

    pub(super) fn iterate(&mut self, op: &'a OpData) -> Values {
        let op: SparseIterateOp = op.cast();
        let (storage, level) = (self.storage(op.tensor), op.level);
        let ([begin, end], carried) = (self.rewriter.get_each([op.begin, op.end]), &self.rewriter.all(op.carried)[..]);
        let read_ahead = |builder: &mut Builder, position: Value| {
            let Some(distance) = op.readahead else { return };
            let values = (level + 1 == storage.ty.rank()).then_some(ArrayKind::Values);
            for kind in [ArrayKind::Coordinates(level)].into_iter().chain(values) {
                builder.effect(PrefetchOp { buffer: storage.array(kind), index: position, offset: distance });
            }
        };
        // Once for each parent is enough where those are short. Only a loop that is unrolled expects them to be long.
        read_ahead(self.builder(), begin);
        let step = |this: &mut Self, position: Value, carried: &[Value]| {
            if op.unroll > 1 {
                read_ahead(this.builder(), position);
            }
            let coordinate = storage.coordinate(this.builder(), level, position);
            // On a GPU, each of a run's threads would scan the whole of it.
            let run_end = if this.is_for_a_gpu() && storage.ty.encoding.has_runs(level) {
                let next = this.builder().offset(coordinate, 1);
                storage.gallop(this.builder(), level, [position, end], next)
            } else {
                storage.run_end(this.builder(), level, position, end, coordinate)
            };
            (run_end, this.inline(op.body, &[&[coordinate, position, run_end], carried].concat()))
        };
        if !storage.ty.encoding.has_runs(level) {
            let (position, current) = self.builder().open_for(carried);
            let (_, next) = step(self, position, &current);
            let SparseIterateOp {
                unroll, reduction, gpu_threads, shares_rows, joins_previous, long_sum_threshold, ..
            } = op;
            let attributes = ForAttributes {
                unroll,
                reduction,
                gpu_threads,
                shares_rows,
                joins_previous,
                long_sum_threshold,
                lanes: 1,
                step: 1,
            };
            return self.builder().close_for([begin, end], carried, attributes, &next);
        }
        let initial = [&[begin], carried].concat();
        let (header, current) = self
            .builder()
            .open_while(&initial, |builder, state| (builder.compare(Predicate::Less, state[0], end), state.into()));
        let (run_end, next) = step(self, current[0], &current[1..]);
        self.builder().close_summing_while(&initial, header, op.long_sum_threshold, &[&[run_end], &next[..]].concat())
            [1..]
            .into()
    }

    /// One loop for any set. Each level offers its next coordinate; a union takes the least offer and an
    /// intersection the greatest, and the levels that this leaves behind gallop to it.
    pub(super) fn coiterate(&mut self, op: &'a OpData) -> Values {
        let SparseCoiterateOp { lower, upper, ranges, flags, carried, levels, set, long_sum_threshold, body, .. } =
            op.cast();
        let (count, high, flags) = (levels.len(), self.rewriter.get(upper), self.rewriter.all(flags));
        // Carried: the least coordinate not yet visited, a position in each level, and the operation's own values.
        let mut initial = vec![self.rewriter.get(lower)];
        let mut streams = Vec::new();
        for (&[tensor, begin, end], &level) in ranges.as_chunks().0.iter().zip(levels.iter()) {
            streams.push(Stream { storage: self.storage(tensor), level, end: self.rewriter.get(end) });
            initial.push(self.rewriter.get(begin));
        }
        initial.extend(self.rewriter.all(carried));

        let (header, current) = self.builder().open_while(&initial, |builder, state| {
            let offer = |(stream, &position): (&Stream, &Value)| {
                stream.storage.coordinate_or(builder, stream.level, position, stream.end, high)
            };
            let offers: Values = streams.iter().zip(&state[1..]).map(offer).collect();
            let candidate = evaluate(builder, &set, [Opcode::Min, Opcode::Max], &mut |builder, leaf| match leaf {
                CoordinateSet::Stored(number) => offers[*number],
                CoordinateSet::When(flag) => builder.select(flags[*flag], state[0], high),
                _ => state[0],
            });
            (
                builder.compare(Predicate::Less, candidate, high),
                [&[candidate], &offers[..], &state[1..]].concat().into(),
            )
        });
        let (candidate, offers, positions, carried) =
            (current[0], &current[1..], &current[1 + count..], &current[1 + 2 * count..]);

        let builder = self.builder();
        let (mut arguments, mut next) = (vec![candidate], vec![builder.offset(candidate, 1)]);
        for (number, Stream { storage, level, end }) in streams.iter().enumerate() {
            let mut state: Values = smallvec![positions[number], offers[number]];
            if !set.covers(&CoordinateSet::Stored(number)) {
                let is_behind = builder.compare(Predicate::Less, offers[number], candidate);
                state = builder.when(is_behind, &state, |builder| {
                    let from = builder.offset(positions[number], 1);
                    let position = storage.gallop(builder, *level, [from, *end], candidate);
                    smallvec![position, storage.coordinate_or(builder, *level, position, *end, high)]
                });
            }
            let found = builder.compare(Predicate::Equal, state[1], candidate);
            let run_end = storage.run_end_if(builder, *level, found, [state[0], *end], candidate);
            arguments.extend([found, state[0], run_end]);
            next.push(builder.select(found, run_end, state[0]));
        }
        arguments.extend(carried);
        if set.has_intersection() {
            let is_member = evaluate(builder, &set, [Opcode::Or, Opcode::And], &mut |builder, leaf| match leaf {
                CoordinateSet::Stored(number) => arguments[1 + 3 * number],
                CoordinateSet::When(flag) => flags[*flag],
                _ => builder.bool(true),
            });
            builder.open();
            let yields = self.inline(body, &arguments);
            next.extend(self.builder().close_if(is_member, &yields, carried));
        } else {
            next.extend(self.inline(body, &arguments));
        }
        self.builder().close_summing_while(&initial, header, long_sum_threshold, &next)[1 + 2 * count..].into()
    }
}

/// Joins what `leaf` makes of the leaves of `set` with one operation for unions and another for intersections.
fn evaluate(
    builder: &mut Builder,
    set: &CoordinateSet,
    joins: [Opcode; 2],
    leaf: &mut impl FnMut(&mut Builder, &CoordinateSet) -> Value,
) -> Value {
    let (join, parts) = match set {
        CoordinateSet::Union(parts) => (joins[0], parts),
        CoordinateSet::Intersection(parts) => (joins[1], parts),
        _ => return leaf(builder, set),
    };
    let values: Values = parts.iter().map(|part| evaluate(builder, part, joins, leaf)).collect();
    values.into_iter().reduce(|left, right| builder.arith(join, &[left, right])).expect("a set has parts")
}

/// `total * task / tasks` or near it, without overflow: 0 for the first task and `total` past the last.
fn share(builder: &mut Builder, total: Value, task: Value, tasks: i64) -> Value {
    let each = builder.by_constant(Opcode::Div, total, tasks);
    let (even, before) = (builder.by_constant(Opcode::Mul, each, tasks), builder.mul(each, task));
    let left_over = builder.sub(total, even);
    let spread = builder.mul(left_over, task);
    let extra = builder.by_constant(Opcode::Div, spread, tasks);
    builder.add(before, extra)
}
