//! Generates random expressions in index notation.

use rand::seq::SliceRandom;

use super::{Generator, Style};
use crate::model::{Dimension, Element, ElementKind, Expr, Id, Op, Reduction};

/// A function that generates one operand, whose type is of at most the given kind.
pub type Operand<'a> = &'a mut dyn FnMut(&mut Generator, ElementKind) -> Expr;

impl Generator {
    /// Returns an expression over `indices` whose value can be stored in a type of this `kind`.
    pub(super) fn expression(&mut self, kind: ElementKind, indices: &[Id], depth: usize) -> Expr {
        if depth == 0 || self.chance(0.1) {
            return self.leaf(kind, indices);
        }
        if indices.len() < 4 && self.chance(0.3) {
            return self.reduction(kind, indices, depth);
        }
        self.operation(kind, &mut |generator, kind| {
            let depth = if generator.chance(0.3) { 0 } else { depth - 1 };
            generator.expression(kind, indices, depth)
        })
    }

    fn leaf(&mut self, kind: ElementKind, indices: &[Id]) -> Expr {
        let has_numbers = kind > ElementKind::Bool && self.style == Style::General;
        match self.between(0, 39) {
            0 | 1 if has_numbers && !indices.is_empty() => Expr::Index(self.pick(indices)),
            2 if has_numbers => self.size(),
            _ => self.read(kind, indices),
        }
    }

    pub(super) fn size(&mut self) -> Expr {
        let dimension = self.pick(&self.shared_dimensions.clone());
        if matches!(self.case.dimensions[dimension], Dimension::Named(_)) {
            Expr::Size(dimension)
        } else {
            Expr::Literal(2.0)
        }
    }

    fn literal(&mut self, kind: ElementKind) -> Expr {
        let value = match kind {
            ElementKind::Float if self.chance(0.06) => f64::INFINITY,
            ElementKind::Float | ElementKind::Complex => self.pick(&[0.0, 0.0, 1.0, 1.0, 2.0, 3.0, 0.5, 1.5]),
            _ => self.pick(&[0.0, 0.0, 1.0, 1.0, 2.0, 3.0]),
        };
        if self.chance(0.15) { Op::Neg.of([Expr::Literal(value)]) } else { Expr::Literal(value) }
    }

    /// Returns two operands. With probability `literal_share`, one of them is a literal.
    fn pair(&mut self, kind: ElementKind, literal_share: f64, operand: Operand) -> [Expr; 2] {
        let first = operand(self, kind);
        let second = if kind > ElementKind::Bool && self.chance(literal_share) {
            self.literal(kind)
        } else {
            operand(self, kind)
        };
        if self.chance(0.3) { [second, first] } else { [first, second] }
    }

    /// Picks the kind of the operands of a condition, which need not be the kind of the statement around it.
    fn inner_kind(&mut self) -> ElementKind {
        match self.mixes_types || self.element == Element::Bool {
            true => self.pick(&[ElementKind::Bool, ElementKind::Integer, ElementKind::Float, self.element.kind()]),
            false => self.element.kind(),
        }
    }

    /// An elementwise operation on operands that `operand` makes.
    pub(super) fn operation(&mut self, kind: ElementKind, operand: Operand) -> Expr {
        use Op::*;
        let general = u32::from(self.style == Style::General);
        let (float, ordered) =
            (general * u32::from(kind >= ElementKind::Float), general * u32::from(kind < ElementKind::Complex));
        let (function, extreme) = (self.pick(&[Sqrt, Exp, Log, Tanh]), self.pick(&[Min, Max]));
        let op = match kind {
            ElementKind::Bool => self.weighted(&[(12, Equal), (1, Where), (1, Cast(Element::Bool))]),
            _ => self.weighted(&[
                (18, Mul),
                (9, Add),
                (5, Sub),
                (2, Neg),
                (4 * float + u32::from(kind >= ElementKind::Float), Div),
                (10 * float, function),
                (6 * ordered, extreme),
                (2 * general, Abs),
                (2 * general, Pow),
                (if kind == ElementKind::Complex { 4 } else { general }, Conj),
                (7 * general, Where),
                (2 * general, Keep),
                (2 * general, DropZeros),
                (4 * general, Equal),
                (4 * general, Cast(self.element)),
            ]),
        };
        match op {
            Equal => self.condition(operand),
            Where => {
                let (condition, [if_true, if_false]) = (self.condition(operand), self.pair(kind, 0.5, operand));
                Where.of([condition, if_true, if_false])
            }
            Keep => Keep.of([operand(self, kind), self.condition(operand)]),
            Cast(_) => self.cast(kind, operand),
            Pow if self.chance(0.7) => {
                Pow.of([operand(self, kind), Expr::Literal(self.pick(&[0.0, 1.0, 2.0, 2.0, 3.0]))])
            }
            // Most divisors and arguments of logarithms are kept away from zero, where the evaluator can check little.
            Div if self.chance(0.7) => Div.of([operand(self, kind), self.positive(kind, operand)]),
            Log | Sqrt if self.chance(0.6) => op.of([self.positive(kind, operand)]),
            Exp if self.chance(0.25) => Sub.of([Exp.of([operand(self, kind)]), Expr::Literal(1.0)]),
            Abs if self.mixes_types && kind == ElementKind::Float => Abs.of([operand(self, ElementKind::Complex)]),
            Neg | Abs | Conj | Sqrt | Exp | Log | Tanh | DropZeros => op.of([operand(self, kind)]),
            _ => op.of(self.pair(kind, if op == extreme { 0.4 } else { 0.12 }, operand)),
        }
    }

    fn positive(&mut self, kind: ElementKind, operand: Operand) -> Expr {
        match self.chance(0.2) {
            true => Expr::Literal(self.pick(&[2.0, 4.0, 3.0])),
            false => Op::Add.of([Op::Abs.of([operand(self, kind)]), Expr::Literal(1.0)]),
        }
    }

    fn cast(&mut self, kind: ElementKind, operand: Operand) -> Expr {
        let mut targets = Element::ALL.to_vec();
        targets.retain(|element| element.kind() <= kind);
        let to = self.pick(&targets);
        let from = self.pick(&[ElementKind::Integer, ElementKind::Float, self.element.kind(), self.element.kind()]);
        Op::Cast(to)
            .of([operand(self, if to.kind() < ElementKind::Float { from.min(ElementKind::Float) } else { from })])
    }

    fn condition(&mut self, operand: Operand) -> Expr {
        let kind = self.inner_kind();
        let truth = |generator: &mut Generator, operand: Operand| match generator.chance(0.4) {
            true => generator.condition(operand),
            false => operand(generator, kind),
        };
        match self.weighted(&[(11, Op::Equal), (2, Op::And), (2, Op::Or), (2, Op::Not), (3, Op::Stored)]) {
            Op::Equal => {
                let op = self.pick(&Op::COMPARISONS[if kind == ElementKind::Complex { 4 } else { 0 }..]);
                op.of(self.pair(kind, 0.5, operand))
            }
            op @ (Op::And | Op::Or) => op.of([truth(self, operand), truth(self, operand)]),
            op => op.of([truth(self, operand)]),
        }
    }

    fn reduction(&mut self, kind: ElementKind, outer: &[Id], depth: usize) -> Expr {
        use Reduction::*;
        let general = u32::from(self.style == Style::General);
        let ordered = general * u32::from(kind < ElementKind::Complex);
        let reduction = match kind {
            ElementKind::Bool => self.pick(&[Any, Any, All]),
            _ => self.weighted(&[
                (10, Sum),
                (2 * general, Prod),
                (3 * ordered, Min),
                (3 * ordered, Max),
                (general, Any),
                (general, All),
            ]),
        };
        let count = self.weighted(&[(5, 1), (1, 2)]);
        let reduced = self.indices_inside(outer, count);
        let in_scope = [outer, &reduced].concat();
        let (kind, times) = match reduction {
            Any | All => (self.inner_kind(), Op::And),
            Min | Max => (kind, Op::Add),
            _ => (kind, Op::Mul),
        };
        if self.unread.is_none() && self.chance(0.35) {
            return reduction.over(&reduced[..], self.semiring_product(kind, reduction, times, outer, &reduced));
        }
        let mut body = self.expression(kind, &in_scope, depth - 1);
        if !reduced.iter().all(|&index| body.sizes(index)) {
            body = times.of([self.plain_read(kind, &reduced), body]);
        }
        reduction.over(reduced, body)
    }

    /// Returns the body of a matrix product, or of a similar contraction at another rank, with `times` as its
    /// multiplication. Under `min` or `max`, the operands' fill value is usually the reduction's identity.
    fn semiring_product(
        &mut self,
        kind: ElementKind,
        reduction: Reduction,
        times: Op,
        outer: &[Id],
        reduced: &[Id],
    ) -> Expr {
        let mut outer = outer.to_vec();
        outer.retain(|&index| !self.case.is_formula(self.case.indices[index]));
        let (rows, columns) = outer.split_at(outer.len().div_ceil(2));
        let fill_value = match reduction {
            Reduction::Min if self.chance(0.7) => f64::INFINITY,
            Reduction::Max if self.chance(0.7) => f64::NEG_INFINITY,
            _ => 0.0,
        };
        times.of([[rows, reduced].concat(), [reduced, columns].concat()].map(|mut indices| {
            if self.chance(0.25) {
                indices.shuffle(&mut self.random);
            }
            self.read_with_fill_value(kind, &indices, fill_value)
        }))
    }

    /// Returns a sum of products that each use all of `indices`, so that no loop has to visit a whole dimension.
    pub(super) fn hypersparse_expression(&mut self, kind: ElementKind, indices: &[Id]) -> Expr {
        let mut term = || {
            let (inner, split) = ([self.index_inside(indices)], self.between(0, indices.len()));
            let (rows, columns) = indices.split_at(split);
            match self.between(0, 2) {
                0 => self.plain_read(kind, indices),
                1 => Op::Mul.of([self.plain_read(kind, indices), self.plain_read(kind, rows)]),
                _ => {
                    let factors = [[rows, &inner].concat(), [&inner, columns].concat()];
                    Reduction::Sum
                        .over(inner, Op::Mul.of(factors.map(|factor_indices| self.plain_read(kind, &factor_indices))))
                }
            }
        };
        let terms = [term(), term()];
        if self.chance(0.5) { self.pick(&[Op::Add, Op::Sub]).of(terms) } else { terms[0].clone() }
    }
}

/// Removes the explicit sums that are reached through `+`, `-`, `*` and `/` alone. The language then sums over their
/// indices implicitly.
pub fn without_sums(expr: &Expr) -> Expr {
    match expr {
        Expr::Reduce(Reduction::Sum, _, body) => without_sums(body),
        Expr::Apply(Op::Div, operands) => Op::Div.of([without_sums(&operands[0]), operands[1].clone()]),
        Expr::Apply(op @ (Op::Add | Op::Sub | Op::Mul | Op::Neg), operands) => {
            op.of(Vec::from_iter(operands.iter().map(without_sums)))
        }
        _ => expr.clone(),
    }
}
