//! One loop: over the coordinates of an index, over its blocks, or over the coordinates within a block.

use smallvec::smallvec;
use sparsec_dialects::{
    Attribute, Attributes, Builder, CoordinateSet, Opcode, Part, Predicate, Reduction, Type, Value, Values,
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
        let unrolled = Attributes::NONE.with_integer("unroll", unroll.into(), 1);
        let (opcode, operands, attributes) = match iterated[..] {
            [] => (Opcode::For, bounds.to_vec(), Attributes::NONE.with_integer("lanes", lanes.into(), 1).and(unrolled)),
            [only] if set.is_within(&CoordinateSet::Stored(0)) => {
                let distance =
                    scope.readaheads.iter().find(|(own, _)| own == index).map_or(0, |(_, distance)| *distance);
                let attributes = scope.cursors[only].level_attribute().and(unrolled);
                (Opcode::Iterate, levels, attributes.with_integer("readahead", distance.into(), 0))
            }
            _ => {
                let numbers = iterated.iter().map(|&number| Attribute::Integer(scope.cursors[number].level as i64));
                let attributes = Attributes::of("levels", Attribute::List(numbers.collect()))
                    .with_integer("flags", flags.len() as i64, 0)
                    .with("set", set.to_attribute());
                (Opcode::Coiterate, [&bounds[..], &levels, &flags].concat(), attributes)
            }
        };

        let requests = scope.requests.iter().filter(|own| own.0 == *index && opcode != Opcode::Coiterate);
        let attributes = requests.fold(attributes, |all, own| all.and(own.1.clone()));
        let sums_floats = scope.reduction == Some(Reduction::Sum)
            && carried.first().is_some_and(|&total| self.builder.ty(total).element().part().is_float());
        let is_the_whole_sum = index.sum_facts.is_sole && part == Part::Whole && !stepping.is_confined;
        let short_up_to = if is_the_whole_sum { LONG_SUM as i64 } else { 1 };
        let attributes =
            attributes.with_integer("long", if sums_floats && index.sum_facts.is_long { short_up_to } else { 0 }, 0);

        let can_look_ahead = match part {
            Part::Whole => opcode != Opcode::Coiterate && lanes == 1,
            _ => opcode == Opcode::Iterate && matches!(part, Part::Quotient(_)),
        };
        let lookahead =
            scope.lookaheads.iter().position(|own| can_look_ahead && own.index == *index && own.shift.is_none()).map(
                |number| {
                    let Some(&driver) = iterated.first() else { return (number, self.size(&index.size)) };
                    let level = scope.cursors[driver].level_attribute();
                    (number, self.builder.value(Opcode::Length, &operands[..1], level, Type::INDEX))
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
            let found = (opcode == Opcode::Coiterate).then(|| param(Type::BOOL, "found"));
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
        self.builder.close_loop(opcode, &[&operands, carried].concat(), attributes, &next)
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
                smallvec![builder.value(
                    Opcode::Seek,
                    &[tensor, from, end, coordinate],
                    cursor.level_attribute(),
                    Type::INDEX
                )]
            };
            let Some((edge, position)) = usual else { return search(&mut self.builder)[0] };
            let is_inside = self.builder.compare_with(Predicate::NotEqual, coordinate, edge);
            self.builder.when(is_inside, &[position], search)[0]
        };
        let first = seek(begin, low, size.map(|_| (0, begin)));
        [tensor, first, seek(first, high, size.map(|size| (size, end)))]
    }
}
