//! Affine forms: their values, and the bounds that constraints on them give a loop.

use sparsec_dialects::{GatherMode, MAX_SIZE, Opcode, Predicate, Value};

use super::Sparsifier;
use super::scope::{Scope, Solved};
use crate::tensor::{Affine, Constraint, Expr, IndexVar, Indexed, Term};

impl Sparsifier {
    fn term(&mut self, term: &Term, scope: &Scope) -> Value {
        match term {
            Term::Index(index) => scope.coordinate(index).expect("the index is bound"),
            Term::Gather(gather) => self.gather(gather, scope),
            Term::Size(size) => self.size(size),
        }
    }

    /// `total + weight * value`, in the shape that lets a vector loop follow `value`.
    fn add_term(&mut self, total: Option<Value>, weight: i64, value: Value) -> Value {
        let scaled = if weight == 1 { value } else { self.builder.by_constant(Opcode::Mul, value, weight) };
        total.map_or(scaled, |total| self.builder.add(total, scaled))
    }

    pub fn affine(&mut self, form: &Affine, scope: &Scope) -> Value {
        let start = (form.offset != 0 || form.terms.is_empty()).then(|| self.builder.index(form.offset));
        let total = form.terms.iter().fold(start, |total, (weight, term)| {
            let value = self.term(term, scope);
            Some(self.add_term(total, *weight, value))
        });
        total.expect("there is an offset or a term")
    }

    /// Whether `constraint` holds; `None` where the loops have seen to that.
    pub fn meets(&mut self, constraint: &Constraint, scope: &Scope) -> Option<Value> {
        if scope.ensured.contains(constraint) {
            return None;
        }
        let (value, size) = (self.affine(&constraint.form, scope), self.size(&constraint.size));
        let zero = self.builder.index(0);
        let bounds = [
            self.builder.compare(Predicate::LessOrEqual, zero, value),
            self.builder.compare(Predicate::Less, value, size),
        ];
        Some(self.builder.and(bounds[0], bounds[1]))
    }

    /// The least and the greatest value that the form of `constraint` can still take, apart from its term in `index`.
    fn interval(&mut self, constraint: &Constraint, index: &IndexVar, scope: &Scope) -> [Value; 2] {
        let (bound, offset) = (scope.bound(), self.builder.index(constraint.form.offset));
        constraint.form.terms.iter().filter(|(_, term)| !term.uses(index)).fold(
            [offset; 2],
            |totals, (weight, term)| {
                let mut ends = match term {
                    _ if term.is_bound(&bound) => [self.term(term, scope); 2],
                    Term::Gather(gather) if gather.mode == GatherMode::Fill => {
                        [self.builder.index(-1), self.size(&gather.size)]
                    }
                    _ => {
                        let confined = if let Term::Index(open) = term { scope.range(open) } else { None };
                        let [low, high] = confined.unwrap_or_else(|| [self.builder.index(0), self.size(term.size())]);
                        [low, self.builder.offset(high, -1)]
                    }
                };
                if *weight < 0 {
                    ends.reverse();
                }
                [0, 1].map(|end| self.add_term(Some(totals[end]), *weight, ends[end]))
            },
        )
    }

    /// Shrinks the range `low..high` of `index` to where `constraint` can hold, and notes in `scope` what that settles.
    pub fn narrow(
        &mut self,
        [low, high]: [Value; 2],
        constraint: &Constraint,
        index: &IndexVar,
        scope: &mut Scope,
    ) -> [Value; 2] {
        let weight = constraint.form.weight(index).expect("the index is a term");
        let ([least, greatest], size) = (self.interval(constraint, index, scope), self.size(&constraint.size));
        let builder = &mut self.builder;
        let (zero, last) = (builder.index(0), builder.offset(size, -1));
        let multiples = if weight > 0 {
            [builder.sub(zero, greatest), builder.sub(last, least)]
        } else {
            [builder.sub(least, last), greatest]
        };
        let [first, end] =
            [(multiples[0], weight.abs() - 1), (multiples[1], weight.abs())].map(|(multiple, rounding)| {
                let rounded = builder.offset(multiple, rounding);
                let dividend = builder.arith(Opcode::Max, &[rounded, zero]);
                builder.by_constant(Opcode::Div, dividend, weight.abs())
            });
        let (low, high) = (builder.arith(Opcode::Max, &[low, first]), builder.arith(Opcode::Min, &[high, end]));

        match constraint.open_terms(index, &scope.bound()).collect::<Vec<_>>()[..] {
            [] => scope.ensured.push(constraint.clone()),
            [(1 | -1, Term::Index(open))] if constraint.is_equation() => scope.solved.push(Solved {
                equation: constraint.clone(),
                index: open.clone(),
                range: scope.range(open),
            }),
            _ => {}
        }
        [low, builder.arith(Opcode::Max, &[low, high])]
    }

    /// The one value of `index`, if an outer loop has made sure that there is one.
    pub fn solution(&mut self, index: &IndexVar, constraints: &[Constraint], scope: &mut Scope) -> Option<Value> {
        let is_ours = |own: &&Solved| {
            own.index == *index && own.range == scope.range(index) && constraints.contains(&own.equation)
        };
        let equation = scope.solved.iter().find(is_ours)?.equation.clone();
        let solution = Affine::from(index).plus(-equation.form.weight(index)?, &equation.form);
        scope.ensured.push(equation);
        Some(self.affine(&solution, scope))
    }

    /// Fails the call unless the sizes keep the arithmetic on every constraint in `body` within 64 bits.
    pub fn check_magnitudes(&mut self, body: &Expr) {
        let mut constraints =
            body.distinct(|node| if let Expr::Within(constraint) = node { Some(constraint.clone()) } else { None });
        body.walk_accesses(&mut |access, _| constraints.extend(access.constraints()));
        let mut limits = Vec::new();
        for Constraint { form, size, .. } in &constraints {
            limits.push((size, if form.is_modest() { (MAX_SIZE / 2) as i64 } else { -1 }));
            for (weight, term) in &form.terms {
                let alike = form.terms.iter().filter(|(other, _)| other.signum() == weight.signum()).count() as u64;
                limits.push((term.size(), (MAX_SIZE / alike / weight.unsigned_abs()) as i64));
            }
        }
        for (number, &(size, limit)) in limits.iter().enumerate() {
            if !limits[..number].iter().any(|&(other, tighter)| other == size && tighter <= limit) {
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
