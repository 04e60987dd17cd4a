//! One loop: over the coordinates of an index, over its blocks, or over the coordinates within a block.

use smallvec::smallvec;
use sparsec_dialects::{
    Builder, CoordinateSet, ForAttributes, Opcode, Part, Predicate, Reduction, SparseCoiterateOp, SparseIterateOp,
    SparseLengthOp, SparseSeekOp, Type, Value, Values,
};
use sparsec_runtime::tensor::degrees::LONG_SUM;

use super::Sparsifier;
use super::nest::Body;
use super::prefetch::Progress;
use super::scope::Scope;
use crate::tensor::{Expr, IndexVar};

/// What a loop steps through.
struct Stepping<'i> {
    index: &'i IndexVar,
    part: Part,
    bounds: [Value; 2],
    /// Whether a sparse level may hold coordinates outside the bounds.
    is_confined: bool,
    /// The lanes and the copies.
    shape: [u32; 2],
}

impl Sparsifier {
    /// How many blocks of `size` it takes to cover `count` coordinates.
    pub fn blocks_in(&mut self, count: Value, size: u32) -> Value {
        if size == 1 {
            return count;
        }
        let rounded = self.builder.offset(count, i64::from(size) - 1);
        self.builder.by_constant(Opcode::Div, rounded, size.into())
    }

    /// Visits the blocks of `index` in which `domain` may be present.
    pub fn blocks<'a>(
        &mut self,
        index: &IndexVar,
        size: u32,
        domain: &Expr,
        scope: &Scope<'a>,
        carried: &[Value],
        inner: Body<'_, 'a>,
    ) -> Values {
        if scope.block(index, size).is_some() {
            return inner(self, scope, carried);
        }
        let ([low, high], is_confined) = (self.bounds(index, scope), scope.range(index).is_some());
        let mut bounds = [self.builder.by_constant(Opcode::Div, low, size.into()), self.blocks_in(high, size)];
        if is_confined {
            // An empty range may lie past the last block.
            let has_any = self.builder.compare(Predicate::Less, low, high);
            bounds[1] = self.builder.select(has_any, bounds[1], bounds[0]);
        }
        let stepping = Stepping { index, part: Part::Quotient(size), bounds, is_confined, shape: [1, 1] };
        let bind = |this: &mut Self, scope: &mut Scope, number: Value| {
            let builder = &mut this.builder;
            builder.named(number, &format!("{}_block", index.name));
            let start = builder.by_constant(Opcode::Mul, number, size.into());
            let end = builder.offset(start, size.into());
            let start = if is_confined { builder.arith(Opcode::Max, &[start, low]) } else { start };
            scope.ranges.push((index.clone(), [start, builder.arith(Opcode::Min, &[end, high])]));
            scope.blocks.push((index.clone(), size, number));
        };
        self.step(&stepping, domain, scope, carried, &bind, inner)
    }

    /// Visits the coordinates of `index` at which `domain` may be present, block by block if an access stores it so.
    pub fn step_through<'a>(
        &mut self,
        index: &IndexVar,
        shape: [u32; 2],
        domain: &Expr,
        scope: &Scope<'a>,
        carried: &[Value],
        inner: Body<'_, 'a>,
    ) -> Values {
        // A sparse level of whole coordinates passes over most blocks, which a loop over those would not.
        let is_led = scope.cursors.iter().any(|cursor| cursor.iterates(index) == Some(Part::Whole));
        if let Some(size) = scope.next_block(index).filter(|_| !is_led) {
            return self.blocks(index, size, domain, scope, carried, &|this, scope, carried| {
                this.step_through(index, shape, domain, scope, carried, inner)
            });
        }
        let offered = scope.cursors.iter().filter_map(|cursor| cursor.iterates(index));
        let part = offered.min_by_key(|&part| part != Part::Whole).unwrap_or(Part::Whole);
        let start = match part {
            Part::Remainder(size) => {
                let number = scope.block(index, size).expect("every block has been entered");
                Some(self.builder.by_constant(Opcode::Mul, number, size.into()))
            }
            _ => None,
        };
        let bounds = self.bounds(index, scope).map(|bound| start.map_or(bound, |start| self.builder.sub(bound, start)));
        let stepping = Stepping { index, part, bounds, is_confined: scope.range(index).is_some(), shape };
        let bind = |this: &mut Self, scope: &mut Scope, coordinate: Value| {
            let whole = start.map_or(coordinate, |start| this.builder.add(start, coordinate));
            scope.coordinates.push((index.clone(), this.builder.named(whole, &index.name)));
        };
        self.step(&stepping, domain, scope, carried, &bind, inner)
    }

    fn step<'a>(
        &mut self,
        stepping: &Stepping,
        domain: &Expr,
        scope: &Scope<'a>,
        carried: &[Value],
        bind: &dyn Fn(&mut Self, &mut Scope, Value),
        inner: Body<'_, 'a>,
    ) -> Values {
        let &Stepping { index, part, bounds, shape: [lanes, unroll], .. } = stepping;
        let iterated: Vec<usize> =
            (0..scope.cursors.len()).filter(|&number| scope.cursors[number].iterates(index) == Some(part)).collect();
        let mut flags = Vec::new();
        let set = domain.presence(&mut |leaf| {
            let Some(number) = scope.number(leaf) else { return CoordinateSet::All };
            match (iterated.iter().position(|&own| own == number), scope.flag(number)) {
                (Some(level), _) => CoordinateSet::Stored(level),
                (None, None) => CoordinateSet::All,
                (None, Some(found)) => {
                    flags.push(found);
                    CoordinateSet::When(flags.len() - 1)
                }
            }
        });
        let levels: Vec<Value> = iterated.iter().flat_map(|&number| self.positions(stepping, scope, number)).collect();
        let ends: Values = levels.chunks(3).map(|level| level[2]).collect();
        let opcode = match iterated[..] {
            [] => Opcode::For,
            [_] if set.is_within(&CoordinateSet::Stored(0)) => Opcode::SparseIterate,
            _ => Opcode::SparseCoiterate,
        };
        let level_numbers: Vec<usize> = iterated.iter().map(|&number| scope.cursors[number].level).collect();
        let readahead = scope.readaheads.iter().find(|(own, _)| own == index).map(|&(_, distance)| distance.into());
        let mut attributes = ForAttributes { lanes: lanes.into(), unroll: unroll.into(), ..ForAttributes::default() };
        for (_, request) in scope.requests.iter().filter(|own| own.0 == *index) {
            if request.reduction != Reduction::Sum {
                attributes.reduction = request.reduction;
            }
            attributes.gpu_threads = request.gpu_threads.or(attributes.gpu_threads);
            attributes.shares_rows |= request.shares_rows;
            attributes.joins_previous |= request.joins_previous;
        }
        let sums_floats = scope.reduction == Some(Reduction::Sum)
            && carried.first().is_some_and(|&total| self.builder.ty(total).element().part().is_float());
        let is_the_whole_sum = index.sum_facts.is_sole && part == Part::Whole && !stepping.is_confined;
        let short_up_to = if is_the_whole_sum { LONG_SUM as i64 } else { 1 };
        attributes.long_sum_threshold = (sums_floats && index.sum_facts.is_long).then_some(short_up_to);

        let can_look_ahead = match part {
            Part::Whole => opcode != Opcode::SparseCoiterate && lanes == 1,
            _ => opcode == Opcode::SparseIterate && matches!(part, Part::Quotient(_)),
        };
        let lookahead =
            scope.lookaheads.iter().position(|own| can_look_ahead && own.index == *index && own.shift.is_none()).map(
                |number| {
                    let Some(&level) = level_numbers.first() else { return (number, self.size(&index.size)) };
                    (number, self.builder.value(SparseLengthOp::new(levels[0], level), Type::INDEX))
                },
            );

        self.builder.open();
        let (mut scope, coordinate) = (scope.clone(), self.builder.param(Type::INDEX));
        scope.requests.retain(|own| own.0 != *index);
        for &number in &iterated {
            let cursor = &mut scope.cursors[number];
            let mut param = |ty: Type, role: &str| {
                let param = self.builder.param(ty);
                self.builder.named(param, &format!("{}_{role}", cursor.access.tensor.name))
            };
            let found = (opcode == Opcode::SparseCoiterate).then(|| param(Type::BOOL, "found"));
            let (position, run_end) = (param(Type::INDEX, "at"), param(Type::INDEX, "end"));
            cursor.descend(position, run_end, found);
        }
        let current = self.builder.params_like(carried);
        if let Some((number, end)) = lookahead {
            let progress = Progress { coordinate, driver: iterated.first().map(|&driver| &scope.cursors[driver]), end };
            scope.lookaheads[number].shift = Some(self.look_ahead(scope.lookaheads[number].distance, progress, &scope));
        }
        bind(self, &mut scope, coordinate);
        scope.assume(domain);
        for (&number, end) in iterated.iter().zip(ends) {
            let cursor = &mut scope.cursors[number];
            cursor.readable = cursor.found.map(|_| self.builder.compare(Predicate::Less, cursor.position, end));
        }
        let next = self.enter(domain, scope, &current, inner);
        if opcode == Opcode::For {
            return self.builder.close_for(bounds, carried, attributes, &next);
        }
        let (body, types) = (self.builder.close(&next), self.builder.function().types(&next));
        let ForAttributes { unroll, reduction, gpu_threads, shares_rows, joins_previous, long_sum_threshold, .. } =
            attributes;
        match levels[..] {
            [tensor, begin, end] if opcode == Opcode::SparseIterate => {
                let iterate = SparseIterateOp {
                    tensor,
                    begin,
                    end,
                    carried,
                    level: level_numbers[0],
                    unroll,
                    readahead,
                    reduction,
                    gpu_threads,
                    shares_rows,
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
                    ranges: &levels,
                    flags: &flags,
                    carried,
                    levels: level_numbers.into(),
                    flag_count: flags.len(),
                    set: set.into(),
                    long_sum_threshold,
                    body,
                };
                self.builder.op(coiterate, &types)
            }
        }
    }

    /// A cursor's tensor, and the positions in its next level that the loop has to step through.
    fn positions(&mut self, stepping: &Stepping, scope: &Scope, number: usize) -> [Value; 3] {
        let (cursor, [low, high]) = (&scope.cursors[number], stepping.bounds);
        let (tensor, [begin, end]) = (self.tensors[&cursor.access.tensor], self.children(cursor));
        if !stepping.is_confined {
            return [tensor, begin, end];
        }
        // Most blocks are visited whole, and need no search.
        let size = if let Part::Remainder(size) = stepping.part { Some(i64::from(size)) } else { None };
        let mut seek = |from: Value, coordinate: Value, usual: Option<(i64, Value)>| {
            let search = |builder: &mut Builder| -> Values {
                smallvec![builder.value(SparseSeekOp::new(tensor, from, end, coordinate, cursor.level), Type::INDEX)]
            };
            let Some((edge, position)) = usual else { return search(&mut self.builder)[0] };
            let is_inside = self.builder.compare_with(Predicate::NotEqual, coordinate, edge);
            self.builder.when(is_inside, &[position], search)[0]
        };
        let first = seek(begin, low, size.map(|_| (0, begin)));
        [tensor, first, seek(first, high, size.map(|size| (size, end)))]
    }
}
