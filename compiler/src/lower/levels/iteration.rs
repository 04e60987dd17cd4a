//! Finding and visiting the coordinates of levels.

use smallvec::smallvec;
use sparsec_dialects::arrays::ArrayKind;
use sparsec_dialects::{
    Attributes, Builder, CoordinateSet, LevelKind, OpData, Opcode, Predicate, Rewrite, Type, Value, Values,
};

use super::Lowering;
use super::storage::{Storage, bisect};
use crate::lower::reduction::ReductionLoop;

fn level_of(op: &OpData) -> usize {
    op.attributes.integer("level").expect("verified") as usize
}

/// One of the levels of a `sparse.coiterate`.
struct Stream<'a> {
    storage: Storage<'a>,
    level: usize,
    end: Value,
}

impl<'a> Lowering<'a> {
    pub(super) fn level_query(&mut self, op: &OpData) -> Values {
        let (storage, level, operands) =
            (self.storage(op.operands[0]), level_of(op), self.rewriter.all(&op.operands[1..]));
        let builder = self.builder();
        match (op.opcode, &operands[..]) {
            (Opcode::Position, &[parent, coordinate]) => {
                let first = storage.first_child(builder, level, parent);
                smallvec![builder.add(first, coordinate)]
            }
            (Opcode::Children, &[parent, parent_end]) => {
                storage.children(builder, level, [parent, parent_end])[..].into()
            }
            (Opcode::Seek, &[begin, end, coordinate]) => {
                smallvec![storage.search(builder, level, [begin, end], coordinate)]
            }
            (Opcode::Locate, &[begin, end, coordinate]) => {
                let (position, none) = (storage.search(builder, level, [begin, end], coordinate), builder.index(-1));
                let there = storage.coordinate_or(builder, level, position, end, none);
                let found = builder.compare(Predicate::Equal, there, coordinate);
                smallvec![found, position, storage.run_end_if(builder, level, found, [position, end], coordinate)]
            }
            _ => unreachable!("verified"),
        }
    }

    /// A share is measured in first-level positions plus entries, so that neither empty rows nor long ones skew it.
    pub(super) fn split(&mut self, op: &OpData) -> Values {
        let (task, tasks) = (self.rewriter.get(op.operands[1]), op.attributes.integer("tasks").expect("verified"));
        if self.rewriter.old.ty(op.operands[0]) == &Type::INDEX {
            let size = self.rewriter.get(op.operands[0]);
            return smallvec![share(self.builder(), size, task, tasks)];
        }
        let storage = self.storage(op.operands[0]);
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
        let (storage, level, operands) =
            (self.storage(op.operands[0]), level_of(op), self.rewriter.all(&op.operands[1..]));
        let (begin, end, carried) = (operands[0], operands[1], &operands[2..]);
        let read_ahead = |builder: &mut Builder, position: Value| {
            let Some(distance) = op.attributes.integer("readahead") else { return };
            let values = (level + 1 == storage.ty.rank()).then_some(ArrayKind::Values);
            for kind in [ArrayKind::Coordinates(level)].into_iter().chain(values) {
                let offset = Attributes::NONE.with_integer("offset", distance, 0);
                builder.effect(Opcode::Prefetch, &[storage.array(kind), position], offset);
            }
        };
        // Once for each parent is enough where those are short. Only a loop that is unrolled expects them to be long.
        read_ahead(self.builder(), begin);
        let step = |this: &mut Self, position: Value, carried: &[Value]| {
            if op.attributes.factor("unroll") > 1 {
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
            (run_end, this.inline(op.regions[0], &[&[coordinate, position, run_end], carried].concat()))
        };
        if !storage.ty.encoding.has_runs(level) {
            let (position, current) = self.builder().open_for(carried);
            let (_, next) = step(self, position, &current);
            let shape = op.attributes.clone().without("level").without("readahead");
            return self.builder().close_loop(Opcode::For, &operands, shape, &next);
        }
        let initial = [&[begin], carried].concat();
        let (header, current) = self
            .builder()
            .open_while(&initial, |builder, state| (builder.compare(Predicate::Less, state[0], end), state.into()));
        let (run_end, next) = step(self, current[0], &current[1..]);
        self.builder().close_while(&initial, header, ReductionLoop(op).length(), &[&[run_end], &next[..]].concat())[1..]
            .into()
    }

    /// One loop for any set. Each level offers its next coordinate; a union takes the least offer and an
    /// intersection the greatest, and the levels that this leaves behind gallop to it.
    pub(super) fn coiterate(&mut self, op: &'a OpData) -> Values {
        let levels = op.attributes.get("levels").and_then(|levels| levels.as_list()).expect("verified");
        let (count, flag_count) = (levels.len(), op.attributes.integer("flags").unwrap_or(0) as usize);
        let set = op
            .attributes
            .get("set")
            .and_then(|set| CoordinateSet::from_attribute(set, count, flag_count))
            .expect("verified");
        let (ranges, rest) = op.operands[2..].split_at(3 * count);
        let (high, flags) = (self.rewriter.get(op.operands[1]), self.rewriter.all(&rest[..flag_count]));
        // Carried: the least coordinate not yet visited, a position in each level, and the operation's own values.
        let mut initial = vec![self.rewriter.get(op.operands[0])];
        let mut streams = Vec::new();
        for (range, level) in ranges.chunks(3).zip(levels) {
            let level = level.as_integer().expect("verified") as usize;
            streams.push(Stream { storage: self.storage(range[0]), level, end: self.rewriter.get(range[2]) });
            initial.push(self.rewriter.get(range[1]));
        }
        initial.extend(self.rewriter.all(&rest[flag_count..]));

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
            let yields = self.inline(op.regions[0], &arguments);
            next.extend(self.builder().close_if(is_member, &yields, carried));
        } else {
            next.extend(self.inline(op.regions[0], &arguments));
        }
        self.builder().close_while(&initial, header, ReductionLoop(op).length(), &next)[1 + 2 * count..].into()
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
