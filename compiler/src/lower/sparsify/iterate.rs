//! Emits one loop: over the coordinates of an index, over its blocks, or over the coordinates within one block.
//!
//! This is where co-iteration is decided. The loop iterates every sparse level that is next for its cursor and stores
//! the loop's index. How many such levels there are, and how the domain combines them, make it a `loop.for`, a
//! `sparse.iterate` or a `sparse.coiterate`.

use smallvec::smallvec;
use sparsec_dialects::{
    Builder, CoordinateSet, Dim, ForAttributes, OpKind, Opcode, Part, Predicate, Reduction, SparseCoiterateOp,
    SparseIterateOp, SparseLengthOp, SparseSeekOp, Type, Value, Values,
};
use sparsec_runtime::tensor::degrees::LONG_SUM;

use super::prefetch::CurrentIteration;
use super::scope::{CurrentBlock, LoopScope};
use super::{EmitBody, Sparsifier};
use crate::tensor::{Expr, IndexVar};

/// What a loop asks of the passes `vectorize` and `unroll`: `unroll` copies of its body, each on `lanes` coordinates.
#[derive(Clone, Copy)]
pub struct UnrollFactors {
    pub lanes: u32,
    pub unroll: u32,
}

/// The coordinates that one loop ranges over.
struct IterationSpace<'i> {
    index: &'i IndexVar,
    /// Whether the loop goes over whole coordinates, over blocks (the quotient) or within one block (the remainder).
    part: Part,
    /// The range of that part of the index.
    bounds: [Value; 2],
    /// Whether `bounds` may cover less than a whole level, so that a sparse level must be searched for them.
    is_confined: bool,
    factors: UnrollFactors,
}

impl Sparsifier {
    /// How many blocks of `size` it takes to cover `count` coordinates.
    pub fn block_count(&mut self, count: Value, size: u32) -> Value {
        if size == 1 { count } else { self.builder.div_ceil(count, size.into()) }
    }

    /// Emits a loop over the blocks of `index` in which `domain` may be present, unless an enclosing loop already goes
    /// over blocks of this size. Inside it, `index` is confined to the current block.
    pub fn iterate_blocks<'a>(
        &mut self,
        index: &IndexVar,
        size: u32,
        domain: &Expr,
        scope: &LoopScope<'a>,
        carried: &[Value],
        inner: EmitBody<'_, 'a>,
    ) -> Values {
        if scope.block_coordinate(index, size).is_some() {
            return inner(self, scope, carried);
        }
        let ([lower, upper], is_confined) = (self.index_bounds(index, scope), scope.range(index).is_some());
        let mut bounds = [self.builder.by_constant(Opcode::Div, lower, size.into()), self.block_count(upper, size)];
        if is_confined {
            // Rounding an empty range outwards must not give a block, because that block might lie past the last one.
            let is_nonempty = self.builder.compare(Predicate::Less, lower, upper);
            bounds[1] = self.builder.select(is_nonempty, bounds[1], bounds[0]);
        }
        // A GPU's threads can then divide a block among them with no loop.
        let are_blocks_whole = self.is_for_gpu
            && !is_confined
            && matches!(index.size, Dim::Fixed(length) if length.is_multiple_of(size.into()));
        let factors = UnrollFactors { lanes: 1, unroll: 1 };
        let space = IterationSpace { index, part: Part::Quotient(size), bounds, is_confined, factors };
        let bind = |this: &mut Self, scope: &mut LoopScope, block: Value| {
            let builder = &mut this.builder;
            builder.named(block, &format!("{}_block", index.name));
            let start = builder.by_constant(Opcode::Mul, block, size.into());
            let end = builder.offset(start, size.into());
            let start = if is_confined { builder.arith(Opcode::Max, &[start, lower]) } else { start };
            let end = if are_blocks_whole { end } else { builder.arith(Opcode::Min, &[end, upper]) };
            scope.ranges.push((index.clone(), [start, end]));
            scope.blocks.push(CurrentBlock { index: index.clone(), size, coordinate: block });
        };
        self.emit_loop(&space, domain, scope, carried, &bind, inner)
    }

    /// Emits a loop over the coordinates of `index` at which `domain` may be present. If an access stores `index` in
    /// blocks, a loop over those blocks goes around it.
    pub fn iterate_coordinates<'a>(
        &mut self,
        index: &IndexVar,
        factors: UnrollFactors,
        domain: &Expr,
        scope: &LoopScope<'a>,
        carried: &[Value],
        inner: EmitBody<'_, 'a>,
    ) -> Values {
        // A sparse level of whole coordinates skips most blocks, whereas a loop over blocks would visit them all. So
        // such a level drives the loop, and a blocked access finds its block by division.
        let has_unblocked_level = scope.cursors.iter().any(|cursor| cursor.iterable_part(index) == Some(Part::Whole));
        if let Some(size) = scope.next_block_size(index).filter(|_| !has_unblocked_level) {
            return self.iterate_blocks(index, size, domain, scope, carried, &|this, scope, carried| {
                let is_dense = scope.cursors.iter().all(|cursor| cursor.iterable_part(index).is_none());
                if !(is_dense
                    && factors.lanes == 1
                    && factors.unroll == size
                    && !carried.is_empty()
                    && !this.is_for_gpu)
                {
                    return this.iterate_coordinates(index, factors, domain, scope, carried, inner);
                }
                this.iterate_a_short_block(index, size, domain, scope, carried, inner)
            });
        }
        let iterable_parts = scope.cursors.iter().filter_map(|cursor| cursor.iterable_part(index));
        let part = iterable_parts.min_by_key(|&part| part != Part::Whole).unwrap_or(Part::Whole);
        let block_start = match part {
            Part::Remainder(size) => {
                let block = scope.block_coordinate(index, size).expect("every block has been entered");
                Some(self.builder.by_constant(Opcode::Mul, block, size.into()))
            }
            _ => None,
        };
        let bounds = (self.index_bounds(index, scope))
            .map(|bound| block_start.map_or(bound, |start| self.builder.sub(bound, start)));
        let space = IterationSpace { index, part, bounds, is_confined: scope.range(index).is_some(), factors };
        let bind = |this: &mut Self, scope: &mut LoopScope, coordinate: Value| {
            let whole = block_start.map_or(coordinate, |start| this.builder.add(start, coordinate));
            scope.coordinates.push((index.clone(), this.builder.named(whole, &index.name)));
        };
        self.emit_loop(&space, domain, scope, carried, &bind, inner)
    }

    /// Emits a sum over the current block of `index`, which is dense. A whole block gets a loop of constant length,
    /// which is unrolled completely. Only one at the edge of the range keeps a loop.
    fn iterate_a_short_block<'a>(
        &mut self,
        index: &IndexVar,
        size: u32,
        domain: &Expr,
        scope: &LoopScope<'a>,
        carried: &[Value],
        inner: EmitBody<'_, 'a>,
    ) -> Values {
        let [start, end] = self.index_bounds(index, scope);
        let whole_end = self.builder.offset(start, size.into());
        let is_whole = self.builder.compare(Predicate::Equal, end, whole_end);
        let arms = [(whole_end, size), (end, 1)].map(|(end, unroll)| {
            let mut scope = scope.clone();
            scope.ranges.push((index.clone(), [start, end]));
            self.builder.open();
            let next =
                self.iterate_coordinates(index, UnrollFactors { lanes: 1, unroll }, domain, &scope, carried, inner);
            self.builder.close(&next)
        });
        let types = self.builder.function().types(carried);
        self.builder.append(OpKind::If { is_likely: true }, &[is_whole], &arms, &types)
    }

    /// Emits the loop over `space`, and advances the cursors of the levels that it iterates. `bind` records the
    /// induction variable in the scope of the body, which `inner` then emits.
    fn emit_loop<'a>(
        &mut self,
        space: &IterationSpace,
        domain: &Expr,
        scope: &LoopScope<'a>,
        carried: &[Value],
        bind: &dyn Fn(&mut Self, &mut LoopScope, Value),
        inner: EmitBody<'_, 'a>,
    ) -> Values {
        let &IterationSpace { index, part, bounds, .. } = space;
        let (iterated, leaders) = scope.iterated_cursors(index, part);
        // The set of coordinates to visit. Any operand that is not iterated takes part only through its flag, if it has
        // one.
        let mut flags = Vec::new();
        let set = domain.presence(&mut |leaf| {
            let Some(flag_id) = scope.flag_id(leaf) else { return CoordinateSet::All };
            match (leaders.get(flag_id).copied().flatten(), scope.flag(flag_id)) {
                (Some(place), _) => CoordinateSet::Stored(place),
                (None, None) => CoordinateSet::All,
                (None, Some(flag)) => {
                    flags.push(flag);
                    CoordinateSet::When(flags.len() - 1)
                }
            }
        });
        // `tensor, begin, end` for each iterated level.
        let ranges: Vec<Value> = iterated.iter().flat_map(|&id| self.positions_to_iterate(space, scope, id)).collect();
        let ends: Values = ranges.chunks(3).map(|range| range[2]).collect();
        let opcode = match iterated[..] {
            [] => Opcode::For,
            [_] if set.is_within(&CoordinateSet::Stored(0)) => Opcode::SparseIterate,
            _ => Opcode::SparseCoiterate,
        };
        let levels: Vec<usize> = iterated.iter().map(|&id| scope.cursors[id].level).collect();
        let readahead =
            scope.readaheads.iter().find(|(hinted, _)| hinted == index).map(|&(_, distance)| distance.into());
        let attributes = self.loop_attributes(space, scope, carried);
        let has_runs = |&id: &usize| scope.cursors[id].access.tensor.ty.encoding.has_runs(scope.cursors[id].level);
        let splits_runs = scope.splits_runs && iterated.iter().any(has_runs);

        // Prefetching needs the coordinate of a later iteration, which co-iteration cannot predict.
        let can_look_ahead = match part {
            Part::Whole => opcode != Opcode::SparseCoiterate && space.factors.lanes == 1,
            _ => opcode == Opcode::SparseIterate && matches!(part, Part::Quotient(_)),
        };
        let lookahead_id = (scope.lookaheads.iter())
            .position(|lookahead| can_look_ahead && lookahead.index == *index && lookahead.shift.is_none());
        let lookahead_limit = lookahead_id.map(|_| match levels.first() {
            Some(&level) => self.builder.value(SparseLengthOp::new(ranges[0], level), Type::INDEX),
            None => self.size(&index.size),
        });

        self.builder.open();
        let (mut scope, coordinate) = (scope.clone(), self.builder.param(Type::INDEX));
        scope.gpu_requests.retain(|(requested, _)| requested != index);
        for &id in &iterated {
            let cursor = &mut scope.cursors[id];
            let mut param = |ty: Type, suffix: &str| {
                let param = self.builder.param(ty);
                self.builder.named(param, &format!("{}_{suffix}", cursor.access.tensor.name))
            };
            let found = (opcode == Opcode::SparseCoiterate).then(|| param(Type::BOOL, "found"));
            let (position, run_end) = (param(Type::INDEX, "at"), param(Type::INDEX, "end"));
            cursor.descend(position, run_end, found);
        }
        let current = self.builder.params_like(carried);
        if let Some((id, limit)) = lookahead_id.zip(lookahead_limit) {
            let cursor = iterated.first().map(|&cursor_id| &scope.cursors[cursor_id]);
            let iteration = CurrentIteration { coordinate, cursor, limit };
            scope.lookaheads[id].shift = Some(self.look_ahead(scope.lookaheads[id].distance, iteration, &scope));
        }
        bind(self, &mut scope, coordinate);
        scope.follow_leaders(&iterated, &leaders);
        scope.assume_present(domain);
        for (cursor, place) in scope.cursors.iter_mut().zip(leaders) {
            let Some(end) = place.map(|place| ends[place]) else { continue };
            cursor.is_in_bounds = cursor.found.map(|_| self.builder.compare(Predicate::Less, cursor.position, end));
        }
        let next = self.enter_scope(domain, scope, &current, inner);
        if opcode == Opcode::For {
            return self.builder.close_for(bounds, carried, attributes, &next);
        }
        let (body, types) = (self.builder.close(&next), self.builder.function().types(&next));
        let ForAttributes { lanes, unroll, reduction, gpu_threads, joins_previous, long_sum_threshold, .. } =
            attributes;
        match ranges[..] {
            [tensor, begin, end] if opcode == Opcode::SparseIterate => {
                let iterate = SparseIterateOp {
                    tensor,
                    begin,
                    end,
                    carried,
                    level: levels[0],
                    lanes,
                    unroll,
                    readahead,
                    splits_runs,
                    reduction,
                    gpu_threads,
                    joins_previous,
                    long_sum_threshold,
                    body,
                };
                self.builder.op(iterate, &types)
            }
            _ => {
                let coiterate = SparseCoiterateOp {
                    lower: bounds[0],
                    upper: bounds[1],
                    ranges: &ranges,
                    flags: &flags,
                    carried,
                    levels: levels.into(),
                    flag_count: flags.len(),
                    set: set.into(),
                    lanes,
                    long_sum_threshold,
                    body,
                };
                self.builder.op(coiterate, &types)
            }
        }
    }

    /// What the loop over `space` asks of later passes: vectors, unrolling, GPU threads and an accurate sum.
    fn loop_attributes(&self, space: &IterationSpace, scope: &LoopScope, carried: &[Value]) -> ForAttributes {
        let &IterationSpace { index, part, is_confined, factors: UnrollFactors { lanes, unroll }, .. } = space;
        let mut attributes =
            ForAttributes { lanes: lanes.into(), unroll: unroll.into(), ..scope.gpu_attributes(index) };
        let sums_floats = scope.reduction == Some(Reduction::Sum)
            && carried.first().is_some_and(|&total| self.builder.ty(total).element().part().is_float());
        // A short trip count shows that the sum is short only if no other loop adds to the same total.
        let is_the_whole_sum = index.sum_facts.is_sole && part == Part::Whole && !is_confined;
        let threshold = if is_the_whole_sum { LONG_SUM as i64 } else { 1 };
        let is_one_share = is_the_whole_sum
            && scope.shares.is_some_and(|(balancing, _)| balancing.sum.is_some() && balancing.entries == *index);
        attributes.long_sum_threshold = (sums_floats && index.sum_facts.is_long && !is_one_share).then_some(threshold);
        attributes
    }

    /// Returns `[tensor, begin, end]`: the positions in a cursor's next level whose coordinates lie in `space`.
    fn positions_to_iterate(&mut self, space: &IterationSpace, scope: &LoopScope, cursor_id: usize) -> [Value; 3] {
        let (cursor, [lower, upper]) = (&scope.cursors[cursor_id], space.bounds);
        let (tensor, [begin, end]) = (self.tensors[&cursor.access.tensor], self.children(cursor));
        if !space.is_confined {
            return [tensor, begin, end];
        }
        // Most blocks are visited whole, and so are most rows on a GPU. There the search is skipped at run time if the
        // bound is the edge of the level, which `edge` gives as a coordinate and its position.
        let edges = match space.part {
            Part::Remainder(size) => Some([0, size.into()].map(|edge| self.builder.index(edge))),
            Part::Whole if self.is_for_gpu => Some([self.builder.index(0), self.size(&space.index.size)]),
            _ => None,
        };
        let mut seek = |from: Value, coordinate: Value, edge: Option<(Value, Value)>| {
            let search = |builder: &mut Builder| -> Values {
                smallvec![builder.value(SparseSeekOp::new(tensor, from, end, coordinate, cursor.level), Type::INDEX)]
            };
            let Some((edge_coordinate, edge_position)) = edge else { return search(&mut self.builder)[0] };
            let is_inside = self.builder.compare(Predicate::NotEqual, coordinate, edge_coordinate);
            self.builder.when(is_inside, &[edge_position], search)[0]
        };
        let first = seek(begin, lower, edges.map(|edges| (edges[0], begin)));
        [tensor, first, seek(first, upper, edges.map(|edges| (edges[1], end)))]
    }
}
