//! A sum of products in a form that can be nested in any order.

use sparsec_dialects::Scalar;

use crate::algebra::{Expr, Index, Operator};

/// Past these, a sum or a product stays nested as it was written, which keeps the search for an order short.
const MAX_SUMMED: usize = 6;
const MAX_FACTORS: usize = 32;

/// The product of `factors`, summed over `summed`. A quotient is one factor: a sum does not distribute over a
/// division by zero.
#[derive(Clone)]
pub struct Product {
    pub summed: Vec<Index>,
    pub factors: Vec<Expr>,
    pub element: Scalar,
}

impl Product {
    pub fn of(expr: &Expr) -> Product {
        let mut product = Product { summed: Vec::new(), factors: Vec::new(), element: expr.element() };
        product.absorb(expr, 0);
        product
    }

    /// `waiting` counts the factors that enclosing products have yet to absorb.
    fn absorb(&mut self, expr: &Expr, waiting: usize) {
        let has_room = self.factors.len() + waiting < MAX_FACTORS;
        match expr {
            Expr::Binary(Operator::Mul, left, right) if has_room => {
                self.absorb(left, waiting + 1);
                self.absorb(right, waiting);
            }
            Expr::Neg(operand) if has_room && operand.has_sum() => {
                self.factors.push(Expr::Literal(-1.0, self.element));
                self.absorb(operand, waiting);
            }
            Expr::Sum(loops, body) if self.summed.is_empty() || self.summed.len() + loops.len() <= MAX_SUMMED => {
                self.summed.extend(crate::algebra::Loop::indices(loops));
                self.absorb(body, waiting);
            }
            _ => self.factors.push(expr.clone()),
        }
    }

    /// Whether `expr` is more than a single factor.
    pub fn is_compound(expr: &Expr) -> bool {
        matches!(expr, Expr::Sum(..) | Expr::Binary(Operator::Mul, ..))
    }

    pub fn to_expr(&self) -> Expr {
        Expr::sum(&self.summed, Expr::product(self.factors.iter().cloned(), self.element))
    }
}

/// The product of `factors` summed over `order`, outermost first, with each factor outside the sums that it can leave.
pub fn nest(factors: Vec<Expr>, order: &[Index], element: Scalar) -> Expr {
    let Some((first, rest)) = order.split_first() else { return Expr::product(factors, element) };
    let (inside, mut outside): (Vec<Expr>, Vec<Expr>) =
        factors.into_iter().partition(|factor| order.iter().any(|index| factor.uses(index)));
    outside.push(Expr::sum(std::slice::from_ref(first), nest(inside, rest, element)));
    Expr::product(outside, element)
}
