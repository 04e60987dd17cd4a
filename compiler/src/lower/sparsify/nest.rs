//! The loops of a plan.

use sparsec_dialects::{Dim, ForAttributes, LoopRole, Predicate, Reduction, SparseReleaseOp, Value, Values};

use super::Sparsifier;
use super::prefetch::Lookahead;
use super::scope::Scope;
use crate::tensor::{Constraint, Expr, IndexVar, Indexed, Loop, Term};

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
        if let LoopRole::Thread { .. } = role {
            return self.on_threads(loops, domain, scope, body);
        }
        let inner: Body = &|this, scope, carried| this.nest(inner, domain, scope, carried, body);
        match *role {
            LoopRole::Block { size } => self.blocks(index, size, domain, scope, carried, inner),
            LoopRole::Visit { lanes, unroll } => {
                self.visit(index, [lanes, unroll], domain, scope.clone(), carried, inner)
            }
            LoopRole::Prefetch { distance } => {
                let mut scope = scope.clone();
                scope.lookaheads.push(Lookahead { index: index.clone(), distance, shift: None });
                inner(self, &scope, carried)
            }
            LoopRole::Readahead { distance } => {
                let mut scope = scope.clone();
                scope.readaheads.push((index.clone(), distance));
                inner(self, &scope, carried)
            }
            LoopRole::Spread { .. } | LoopRole::Share | LoopRole::Join | LoopRole::Mma => {
                let mut scope = scope.clone();
                let request = match *role {
                    // A builder that is carried is added to entry by entry.
                    LoopRole::Spread { threads } if carried.is_empty() || scope.reduction.is_some() => {
                        ForAttributes::with_gpu_threads(threads.into())
                    }
                    LoopRole::Share => ForAttributes { shares_rows: true, ..ForAttributes::default() },
                    LoopRole::Join => ForAttributes { joins_previous: true, ..ForAttributes::default() },
                    _ => return inner(self, &scope, carried),
                };
                let reduction = scope.reduction.unwrap_or(Reduction::Sum);
                scope.requests.push((index.clone(), ForAttributes { reduction, ..request }));
                inner(self, &scope, carried)
            }
            LoopRole::Thread { .. } => unreachable!("threads are dealt with"),
        }
    }

    /// Resolves what `scope` now can, and runs `body` unless that rules `domain` out.
    pub fn enter<'a>(&mut self, domain: &Expr, mut scope: Scope<'a>, carried: &[Value], body: Body<'_, 'a>) -> Values {
        let proceed = |this: &mut Self, mut scope: Scope<'a>| {
            this.read_resolved(&mut scope);
            body(this, &scope, carried)
        };
        let pieces = self.make_pieces(&mut scope);
        let next = if self.resolve(&mut scope) {
            self.where_possible(domain, scope, carried, proceed)
        } else {
            proceed(self, scope)
        };
        pieces.into_iter().for_each(|piece| self.builder.effect(SparseReleaseOp::new(piece)));
        next
    }

    pub fn bounds(&mut self, index: &IndexVar, scope: &Scope) -> [Value; 2] {
        scope.range(index).unwrap_or_else(|| [self.builder.index(0), self.size(&index.size)])
    }

    /// Visits the coordinates of `index` that the constraints of `domain` leave.
    fn visit<'a>(
        &mut self,
        index: &IndexVar,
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
        let is_sparse = !is_determined && scope.cursors.iter().any(|cursor| cursor.iterates(index).is_some());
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
}
