//! Affine subscripts, and the constraints `0 <= form < size` that keep them in range.
//!
//! An access is absent where its subscript is out of range. A constraint can always be tested at each point, but it is
//! cheaper to narrow the bounds of a loop so that the constraint holds throughout:
//!
//! ```text
//! y[i] = x[2 * i - 3]       for i in 2..min(M, (N + 4) / 2) { y[i] = x[2 * i - 3] }
//! ```
//!
//! A constraint of size 1 is an equation, which can determine an index and so remove its loop. The pass `level-space`
//! expresses blocks and diagonals as such equations.

use sparsec_dialects::{GatherMode, MAX_SIZE, Opcode, Predicate, Value};

use super::Sparsifier;
use super::scope::{LoopScope, SolvableEquation};
use crate::tensor::{Affine, Constraint, Expr, Gather, IndexVar, Indexed, Term};

impl Sparsifier {
    fn evaluate_term(&mut self, term: &Term, scope: &LoopScope) -> Value {
        match term {
            Term::Index(index) => scope.coordinate(index).expect("the index is bound"),
            Term::Gather(gather) => self.gather_coordinate(gather, scope),
            Term::Size(size) => self.size(size),
        }
    }

    /// Emits `total + weight * value`. A weight of 1 gets no multiplication, so that `vectorize` sees a unit stride.
    fn add_term(&mut self, total: Option<Value>, weight: i64, value: Value) -> Value {
        let scaled = if weight == 1 { value } else { self.builder.by_constant(Opcode::Mul, value, weight) };
        total.map_or(scaled, |total| self.builder.add(total, scaled))
    }

    /// The value of `form`, all of whose indices must be bound.
    pub fn evaluate_affine(&mut self, form: &Affine, scope: &LoopScope) -> Value {
        let offset = (form.offset != 0 || form.terms.is_empty()).then(|| self.builder.index(form.offset));
        let total = form.terms.iter().fold(offset, |total, (weight, term)| {
            let value = self.evaluate_term(term, scope);
            Some(self.add_term(total, *weight, value))
        });
        total.expect("there is an offset or a term")
    }

    /// Emits a flag that tells whether `constraint` holds. Returns `None` if the loops' bounds guarantee that it does.
    pub fn test_constraint(&mut self, constraint: &Constraint, scope: &LoopScope) -> Option<Value> {
        if scope.guaranteed.contains(constraint) {
            return None;
        }
        let (value, size) = (self.evaluate_affine(&constraint.form, scope), self.size(&constraint.size));
        let zero = self.builder.index(0);
        let is_nonnegative = self.builder.compare(Predicate::LessOrEqual, zero, value);
        let is_below_size = self.builder.compare(Predicate::Less, value, size);
        Some(self.builder.and(is_nonnegative, is_below_size))
    }

    /// The least and the greatest value that the form of `constraint` can take in `scope`, leaving out its term in
    /// `index`.
    fn interval_of_other_terms(&mut self, constraint: &Constraint, index: &IndexVar, scope: &LoopScope) -> [Value; 2] {
        let (bound, offset) = (scope.bound_indices(), self.builder.index(constraint.form.offset));
        let other_terms = constraint.form.terms.iter().filter(|(_, term)| !term.uses(index));
        other_terms.fold([offset; 2], |totals, (weight, term)| {
            let mut extremes = match term {
                _ if term.is_bound(&bound) => [self.evaluate_term(term, scope); 2],
                Term::Gather(gather) if gather.mode == GatherMode::Fill => {
                    [self.builder.index(-1), self.size(&gather.size)]
                }
                _ => {
                    let range = if let Term::Index(unbound) = term { scope.range(unbound) } else { None };
                    let [lower, upper] = range.unwrap_or_else(|| [self.builder.index(0), self.size(term.size())]);
                    [lower, self.builder.offset(upper, -1)]
                }
            };
            if *weight < 0 {
                extremes.reverse();
            }
            [0, 1].map(|side| self.add_term(Some(totals[side]), *weight, extremes[side]))
        })
    }

    /// Shrinks the range `lower..upper` of `index` to the coordinates at which `constraint` can hold. If that
    /// guarantees the constraint, or makes it solvable for one inner index, this is recorded in `scope`.
    pub fn narrow_range(
        &mut self,
        [lower, upper]: [Value; 2],
        constraint: &Constraint,
        index: &IndexVar,
        scope: &mut LoopScope,
    ) -> [Value; 2] {
        let weight = constraint.form.weight(index).expect("the index is a term");
        let [least, greatest] = self.interval_of_other_terms(constraint, index, scope);
        let size = self.size(&constraint.size);
        let builder = &mut self.builder;
        let (zero, last) = (builder.index(0), builder.offset(size, -1));
        // From `0 <= weight * index + others <= last` follow these inclusive bounds on `|weight| * index`.
        let [scaled_min, scaled_max] = if weight > 0 {
            [builder.sub(zero, greatest), builder.sub(last, least)]
        } else {
            [builder.sub(least, last), greatest]
        };
        // `first = ceil(scaled_min / |weight|)` and `end = floor(scaled_max / |weight|) + 1`. Division is unsigned, so
        // each dividend is clamped at 0.
        let [first, end] = [(scaled_min, weight.abs() - 1), (scaled_max, weight.abs())].map(|(scaled, rounding)| {
            let rounded = builder.offset(scaled, rounding);
            let dividend = builder.arith(Opcode::Max, &[rounded, zero]);
            builder.by_constant(Opcode::Div, dividend, weight.abs())
        });
        let (lower, upper) = (builder.arith(Opcode::Max, &[lower, first]), builder.arith(Opcode::Min, &[upper, end]));

        match constraint.open_terms(index, &scope.bound_indices()).collect::<Vec<_>>()[..] {
            [] => scope.guaranteed.push(constraint.clone()),
            [(1 | -1, Term::Index(unknown))] if constraint.is_equation() => scope.solvable.push(SolvableEquation {
                equation: constraint.clone(),
                index: unknown.clone(),
                range: scope.range(unknown),
            }),
            _ => {}
        }
        [lower, builder.arith(Opcode::Max, &[lower, upper])]
    }

    /// Computes `index` from an equation among `constraints`, if that is certain to have a solution: an outer loop's
    /// bounds guarantee one, or the equation is a scatter to any coordinate.
    pub fn solve_for_index(
        &mut self,
        index: &IndexVar,
        constraints: &[Constraint],
        scope: &mut LoopScope,
    ) -> Option<Value> {
        let applies = |solvable: &&SolvableEquation| {
            solvable.index == *index && solvable.range == scope.range(index) && constraints.contains(&solvable.equation)
        };
        let is_a_scatter = |equation: &&Constraint| {
            let is_a_coordinate = |gather: &Gather| {
                let form = Affine::from(index).plus(-1, &Term::Gather(gather.clone().into()).into());
                gather.mode != GatherMode::Fill
                    && gather.size == index.size
                    && gather.access.is_bound(&scope.bound_indices())
                    && gather.access.is_full()
                    && [-1, 1].iter().any(|&sign| equation.form.clone().plus(sign, &form) == Affine::default())
            };
            equation.is_equation() && scope.range(index).is_none() && equation.form.gathers().any(is_a_coordinate)
        };
        let solvable = scope.solvable.iter().find(applies).map(|solvable| &solvable.equation);
        let equation = solvable.or_else(|| constraints.iter().find(is_a_scatter))?.clone();
        // The weight is 1 or -1, so `index - weight * form` cancels `index`, and equals it where `form` is 0.
        let solution = Affine::from(index).plus(-equation.form.weight(index)?, &equation.form);
        scope.guaranteed.push(equation);
        Some(self.evaluate_affine(&solution, scope))
    }

    /// Emits checks that fail the call if the sizes are so large that a constraint in `body` could overflow 64 bits.
    pub fn check_subscript_overflow(&mut self, body: &Expr) {
        let mut constraints =
            body.distinct(|node| if let Expr::Within(constraint) = node { Some(constraint.clone()) } else { None });
        body.walk_accesses(&mut |access, _| constraints.extend(access.constraints()));
        // Sizes, each with the greatest value that it may have. A limit of -1 fails every call.
        let mut limits = Vec::new();
        for Constraint { form, size, .. } in &constraints {
            limits.push((size, if form.has_bounded_coefficients() { (MAX_SIZE / 2) as i64 } else { -1 }));
            for (weight, term) in &form.terms {
                let same_sign = form.terms.iter().filter(|(other, _)| other.signum() == weight.signum()).count() as u64;
                limits.push((term.size(), (MAX_SIZE / same_sign / weight.unsigned_abs()) as i64));
            }
        }
        for (position, &(size, limit)) in limits.iter().enumerate() {
            let is_implied = limits[..position].iter().any(|&(other, earlier)| other == size && earlier <= limit);
            if !is_implied {
                let size = self.size(size);
                let fits = self.builder.compare_with(Predicate::LessOrEqual, size, limit);
                self.builder.require(
                    fits,
                    "the size {} is too large for the subscripts or blocks that use it",
                    &[size],
                );
            }
        }
    }
}
