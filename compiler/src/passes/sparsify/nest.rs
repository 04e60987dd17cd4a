//! The loops of a plan.

use sparsec_dialects::{Attribute, Attributes, CoordinateSet, Dim, Opcode, Predicate, Role, Type, Value, Values};

use super::Sparsifier;
use super::scope::Scope;
use crate::algebra::{Access, Constraint, Expr, Index, Indexed, Loop, Term};

/// A sparse level with no more coordinates than this is quicker to step through than to search.
const SHORT_LEVEL: u64 = 64;

/// Builds the innermost body: from the values carried in, those carried on.
pub type Body<'b, 'a> = &'b dyn Fn(&mut Sparsifier, &Scope<'a>, &[Value]) -> Values;

impl Sparsifier {
    /// Runs `body` at each point of `loops` where `domain` may be present. It must be possible in `scope`.
    pub fn nest<'a>(
        &mut self,
        loops: &[Loop],
        domain: &Expr,
        scope: &Scope<'a>,
        carried: &[Value],
        body: Body<'_, 'a>,
    ) -> Values {
        if loops.iter().any(|each| each.index.size == Dim::Fixed(0)) {
            return carried.into();
        }
        let Some((Loop { index, role }, inner)) = loops.split_first() else { return body(self, scope, carried) };
        let inner: Body = &|this, scope, carried| this.nest(inner, domain, scope, carried, body);
        match *role {
            Role::Thread { tasks } => {
                let (range, mut scope) = (self.open_task(index, tasks, scope), scope.clone());
                scope.ranges.push((index.clone(), range));
                inner(self, &scope, &[]);
                self.builder.close_loop(
                    Opcode::Parallel,
                    &[],
                    Attributes::of("tasks", Attribute::Integer(tasks.into())),
                    &[],
                )
            }
            Role::Block { size } => self.blocks(index, size, scope, carried, inner),
            Role::Visit { lanes, unroll } => self.visit(index, [lanes, unroll], domain, scope.clone(), carried, inner),
        }
    }

    /// Resolves what `scope` now can, and runs `body` unless that rules `domain` out.
    pub fn enter<'a>(&mut self, domain: &Expr, mut scope: Scope<'a>, carried: &[Value], body: Body<'_, 'a>) -> Values {
        let proceed = |this: &mut Self, mut scope: Scope<'a>| {
            this.read_resolved(&mut scope);
            body(this, &scope, carried)
        };
        if self.resolve(&mut scope) {
            self.where_possible(domain, scope, carried, proceed)
        } else {
            proceed(self, scope)
        }
    }

    fn bounds(&mut self, index: &Index, scope: &Scope) -> [Value; 2] {
        scope.range(index).unwrap_or_else(|| [self.builder.index(0), self.size(&index.size)])
    }

    /// Opens the region of one of `tasks`; returns its share of the coordinates of `index`.
    pub fn open_task(&mut self, index: &Index, tasks: u32, scope: &Scope) -> [Value; 2] {
        // The work follows a sparse operand that has the index outermost. With none, each coordinate counts the same.
        let leads =
            |access: &&Access| !access.is_dense() && access.levels().next().is_some_and(|(_, first)| first.is(index));
        let work = match scope.cursors.iter().map(|cursor| cursor.access).find(leads) {
            Some(access) => self.tensors[&access.tensor],
            None => self.size(&index.size),
        };
        let attributes = Attributes::of("tasks", Attribute::Integer(tasks.into()));
        self.builder.open();
        let task = self.builder.param(Type::INDEX);
        self.builder.named(task, "task");
        let next = self.builder.offset(task, 1);
        [task, next].map(|task| self.builder.value(Opcode::Split, &[work, task], attributes.clone(), Type::INDEX))
    }

    fn blocks<'a>(
        &mut self,
        index: &Index,
        size: u32,
        scope: &Scope<'a>,
        carried: &[Value],
        inner: Body<'_, 'a>,
    ) -> Values {
        let [low, high] = self.bounds(index, scope);
        let (start, current) = self.builder.open_for(carried);
        self.builder.named(start, &format!("{}_block", index.name));
        let end = self.builder.offset(start, size.into());
        let mut scope = scope.clone();
        scope.ranges.push((index.clone(), [start, self.builder.arith(Opcode::Min, &[end, high])]));
        let next = inner(self, &scope, &current);
        let step = Attributes::NONE.with_integer("step", size.into(), 1);
        self.builder.close_loop(Opcode::For, &[&[low, high], carried].concat(), step, &next)
    }

    /// Visits the coordinates of `index` that the constraints of `domain` leave.
    fn visit<'a>(
        &mut self,
        index: &Index,
        shape: [u32; 2],
        domain: &Expr,
        mut scope: Scope<'a>,
        carried: &[Value],
        inner: Body<'_, 'a>,
    ) -> Values {
        let (bound, mut constraints) = (scope.bound(), domain.required());
        constraints.retain(|constraint| constraint.form.weight(index).is_some());
        let bind = |this: &mut Self, mut scope: Scope<'a>, coordinate: Value| {
            scope.coordinates.push((index.clone(), coordinate));
            this.enter(domain, scope, carried, inner)
        };
        if let Some(coordinate) = self.solution(index, &constraints, &mut scope) {
            return bind(self, scope, coordinate);
        }
        let is_determined = constraints.iter().any(|constraint| constraint.determines(index, &bound));
        let is_sparse = !is_determined && scope.cursors.iter().any(|cursor| cursor.iterates(index));
        // Unless some other term is known or confined, the whole range is likely to be left.
        let tells = |(_, term): &(i64, Term)| match term {
            Term::Index(other) => other != index && (bound.contains(other) || scope.range(other).is_some()),
            Term::Gather(gather) => gather.access.is_bound(&bound),
            Term::Size(_) => false,
        };
        let pays = |constraint: &Constraint| match is_sparse {
            true => !matches!(index.size, Dim::Fixed(..=SHORT_LEVEL)) && constraint.form.terms.iter().any(tells),
            false => {
                is_determined
                    || constraint.open_terms(index, &bound).count() <= 1
                    || constraint.form.terms.iter().any(tells)
            }
        };
        constraints.retain(pays);
        for constraint in &constraints {
            let range = self.bounds(index, &scope);
            let range = self.narrow(range, constraint, index, &mut scope);
            scope.ranges.push((index.clone(), range));
        }
        if !is_determined {
            return self.step_through(index, shape, domain, &scope, carried, inner);
        }
        let [low, high] = self.bounds(index, &scope);
        let exists = self.builder.compare(Predicate::Less, low, high);
        self.builder.open();
        let yields = bind(self, scope, low);
        self.builder.close_if(exists, &yields, carried)
    }

    fn step_through<'a>(
        &mut self,
        index: &Index,
        [lanes, unroll]: [u32; 2],
        domain: &Expr,
        scope: &Scope<'a>,
        carried: &[Value],
        inner: Body<'_, 'a>,
    ) -> Values {
        let iterated: Vec<usize> =
            (0..scope.cursors.len()).filter(|&number| scope.cursors[number].iterates(index)).collect();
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
        let levels: Vec<Value> = iterated.iter().flat_map(|&number| self.positions(index, scope, number)).collect();
        let ends: Values = levels.chunks(3).map(|level| level[2]).collect();
        let unrolled = Attributes::NONE.with_integer("unroll", unroll.into(), 1);
        let (opcode, operands, attributes) = match iterated[..] {
            [] => (
                Opcode::For,
                self.bounds(index, scope).to_vec(),
                Attributes::NONE.with_integer("lanes", lanes.into(), 1).and(unrolled),
            ),
            [only] if set.is_within(&CoordinateSet::Stored(0)) => {
                (Opcode::Iterate, levels, scope.cursors[only].level_attribute().and(unrolled))
            }
            _ => {
                let numbers = iterated.iter().map(|&number| Attribute::Integer(scope.cursors[number].level as i64));
                let attributes = Attributes::of("levels", Attribute::List(numbers.collect()))
                    .with_integer("flags", flags.len() as i64, 0)
                    .with("set", set.to_attribute());
                (Opcode::Coiterate, [&self.bounds(index, scope)[..], &levels, &flags].concat(), attributes)
            }
        };

        self.builder.open();
        let mut scope = scope.clone();
        let coordinate = self.builder.param(Type::INDEX);
        scope.coordinates.push((index.clone(), self.builder.named(coordinate, &index.name)));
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
        scope.assume(domain);
        let current = self.builder.params_like(carried);
        for (&number, end) in iterated.iter().zip(ends) {
            let cursor = &mut scope.cursors[number];
            cursor.readable = cursor.found.map(|_| self.builder.compare(Predicate::Less, cursor.position, end));
        }
        let next = self.enter(domain, scope, &current, inner);
        self.builder.close_loop(opcode, &[&operands, carried].concat(), attributes, &next)
    }

    /// A cursor's tensor, and the positions in its next level that a loop over `index` has to step through.
    fn positions(&mut self, index: &Index, scope: &Scope, number: usize) -> [Value; 3] {
        let cursor = &scope.cursors[number];
        let (tensor, [begin, end]) = (self.tensors[&cursor.access.tensor], self.children(cursor));
        let Some([low, high]) = scope.range(index) else { return [tensor, begin, end] };
        let mut seek = |from, coordinate| {
            self.builder.value(Opcode::Seek, &[tensor, from, end, coordinate], cursor.level_attribute(), Type::INDEX)
        };
        let first = seek(begin, low);
        [tensor, first, seek(first, high)]
    }
}
