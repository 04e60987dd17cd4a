//! Walks a schedule from the outside in, and emits what each item asks for.
//!
//! The items `thread`, `block` and `balance`, and those that visit coordinates, become loops. The other items are
//! hints. They are recorded in the scope, for the loop that later visits their index.

use sparsec_dialects::{Dim, ForAttributes, LoopRole, Predicate, Reduction, SparseReleaseOp, Value, Values};

use super::iterate::UnrollFactors;
use super::scope::{Lookahead, LoopScope};
use super::{EmitBody, Sparsifier};
use crate::tensor::{Constraint, Expr, IndexVar, Indexed, Loop, Term};

/// A sparse level with at most this many coordinates is quicker to iterate whole than to search for a loop's bounds.
const SHORT_LEVEL: u64 = 64;

impl Sparsifier {
    /// Emits `loops`, with `body` innermost. They visit only the points at which `domain` may be present. The caller
    /// must have tested the flags that are already in `scope`, as [`Self::enter_scope`] does. Returns the final
    /// loop-carried values, whose initial values are `carried`.
    pub fn emit_loops<'a>(
        &mut self,
        loops: &[Loop],
        domain: &Expr,
        scope: &LoopScope<'a>,
        carried: &[Value],
        body: EmitBody<'_, 'a>,
    ) -> Values {
        if loops.iter().any(|item| item.index.size == Dim::Fixed(0)) {
            return carried.into();
        }
        let Some((Loop { index, role }, inner_loops)) = loops.split_first() else { return body(self, scope, carried) };
        let inner: EmitBody = &|this, scope, carried| this.emit_loops(inner_loops, domain, scope, carried, body);
        match *role {
            LoopRole::Thread { .. } => self.emit_parallel_loops(loops, domain, scope, body),
            LoopRole::Block { size } => self.iterate_blocks(index, size, domain, scope, carried, inner),
            LoopRole::Balance { share } => self.iterate_shares(index, share, scope, carried, inner),
            LoopRole::Visit { .. } if let Some(next) = self.split_at_a_choice(loops, domain, scope, carried, body) => {
                next
            }
            LoopRole::Visit { lanes, unroll } => {
                self.visit_index(index, UnrollFactors { lanes, unroll }, domain, scope.clone(), carried, inner)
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
            LoopRole::Sweep { .. } => inner(self, scope, carried),
            LoopRole::Filter => inner(self, &LoopScope { filtered: Some(index.clone()), ..scope.clone() }, carried),
            LoopRole::Stage => inner(self, &LoopScope { stages_entries: true, ..scope.clone() }, carried),
            LoopRole::Spread { .. } | LoopRole::Join | LoopRole::Mma(_) => {
                let mut scope = scope.clone();
                let request = match *role {
                    // GPU threads can combine the totals of a reduction. A loop that carries anything else, such as a
                    // builder that entries are appended to in order, must stay serial.
                    LoopRole::Spread { threads } if carried.is_empty() || scope.reduction.is_some() => {
                        ForAttributes::with_gpu_threads(threads.into())
                    }
                    LoopRole::Join => ForAttributes { joins_previous: true, ..ForAttributes::default() },
                    _ => return inner(self, &scope, carried),
                };
                let reduction = scope.reduction.unwrap_or(Reduction::Sum);
                scope.gpu_requests.push((index.clone(), ForAttributes { reduction, ..request }));
                inner(self, &scope, carried)
            }
        }
    }

    /// Emits the code at the top of a statement or of a loop's body. It computes slices of local temporaries, resolves
    /// the levels whose subscripts have become known, and loads values. Then comes `body`, which is skipped at run time
    /// if a new flag shows that `domain` is absent.
    pub fn enter_scope<'a>(
        &mut self,
        domain: &Expr,
        mut scope: LoopScope<'a>,
        carried: &[Value],
        body: EmitBody<'_, 'a>,
    ) -> Values {
        let load_and_emit_body = |this: &mut Self, mut scope: LoopScope<'a>| {
            this.load_resolved_values(&mut scope);
            body(this, &scope, carried)
        };
        let slices = self.compute_local_slices(&mut scope);
        let has_new_flag = self.resolve_levels_and_tests(&mut scope);
        let next = if has_new_flag {
            self.if_may_be_present(domain, scope, carried, load_and_emit_body)
        } else {
            load_and_emit_body(self, scope)
        };
        slices.into_iter().for_each(|slice| self.builder.effect(SparseReleaseOp::new(slice)));
        next
    }

    /// Binds each index of `point` to its coordinate with no loop, and emits `body` as [`Self::enter_scope`] does.
    pub fn enter_point<'a, 'i>(
        &mut self,
        point: impl IntoIterator<Item = (&'i IndexVar, Value)>,
        domain: &Expr,
        mut scope: LoopScope<'a>,
        carried: &[Value],
        body: EmitBody<'_, 'a>,
    ) -> Values {
        scope.coordinates.extend(point.into_iter().map(|(index, coordinate)| (index.clone(), coordinate)));
        self.enter_scope(domain, scope, carried, body)
    }

    /// The range of coordinates that `index` has in `scope`.
    pub fn index_bounds(&mut self, index: &IndexVar, scope: &LoopScope) -> [Value; 2] {
        scope.range(index).unwrap_or_else(|| [self.builder.index(0), self.size(&index.size)])
    }

    /// Binds `index` to each coordinate that the constraints of `domain` allow. That takes a loop, unless an equation
    /// allows at most one coordinate.
    fn visit_index<'a>(
        &mut self,
        index: &IndexVar,
        factors: UnrollFactors,
        domain: &Expr,
        mut scope: LoopScope<'a>,
        carried: &[Value],
        inner: EmitBody<'_, 'a>,
    ) -> Values {
        let (bound, mut constraints) = (scope.bound_indices(), domain.required_constraints());
        constraints.retain(|constraint| constraint.form.weight(index).is_some());
        let bind =
            |this: &mut Self, scope, coordinate| this.enter_point([(index, coordinate)], domain, scope, carried, inner);
        if let Some(coordinate) = self.solve_for_index(index, &constraints, &mut scope) {
            return bind(self, scope, coordinate);
        }
        let is_determined = constraints.iter().any(|constraint| constraint.determines(index, &bound));
        let is_sparse = !is_determined && scope.cursors.iter().any(|cursor| cursor.iterable_part(index).is_some());
        // A constraint is unlikely to shrink the range of `index` unless another of its terms is known or confined.
        let is_known_or_confined = |(_, term): &(i64, Term)| match term {
            Term::Index(other) => other != index && (bound.contains(other) || scope.range(other).is_some()),
            Term::Gather(gather) => gather.access.is_bound(&bound),
            Term::Size(_) => false,
        };
        // Narrowing costs a sparse loop two searches, and a dense loop only a little arithmetic.
        let is_worth_narrowing = |constraint: &Constraint| {
            let may_shrink = constraint.form.terms.iter().any(is_known_or_confined);
            match is_sparse {
                true => may_shrink && !matches!(index.size, Dim::Fixed(..=SHORT_LEVEL)),
                false => may_shrink || is_determined || constraint.open_terms(index, &bound).count() <= 1,
            }
        };
        constraints.retain(is_worth_narrowing);
        for constraint in &constraints {
            let range = self.index_bounds(index, &scope);
            let range = self.narrow_range(range, constraint, index, &mut scope);
            scope.ranges.push((index.clone(), range));
        }
        if !is_determined && let Some(filter) = self.row_filter(index, domain, &scope) {
            return self.iterate_filtered(filter, index, domain, &scope, carried, inner);
        }
        if !is_determined {
            return (self.split_off_edges(index, factors, domain, &scope, carried, inner))
                .unwrap_or_else(|| self.iterate_coordinates(index, factors, domain, &scope, carried, inner));
        }
        // The narrowed range holds one coordinate or none, so a branch takes the place of the loop.
        let [lower, upper] = self.index_bounds(index, &scope);
        let has_solution = self.builder.compare(Predicate::Less, lower, upper);
        self.builder.open();
        let yields = bind(self, scope, lower);
        self.builder.close_if(has_solution, &yields, carried)
    }
}
