//! A reduction of products in a form that can be nested in any order.

use sparsec_dialects::{Number, Reduction, Scalar};

use crate::algebra::{Expr, Fill, Index, Indexed, Loop, Operator};

/// Past these, a reduction or a product stays nested as it was written, which keeps the search for an order short.
const MAX_REDUCED: usize = 10;
const MAX_FACTORS: usize = 32;

/// The product of `factors`, reduced over `reduced`. There is one factor unless products distribute over the
/// reduction. A quotient is one factor too: a sum does not distribute over a division by zero.
#[derive(Clone)]
pub struct Product {
    pub reduction: Reduction,
    pub reduced: Vec<Index>,
    pub factors: Vec<Expr>,
    pub element: Scalar,
}

/// The reduction over which products of `element`s distribute.
fn addition(element: Scalar) -> Reduction {
    if element == Scalar::Bool { Reduction::Any } else { Reduction::Sum }
}

impl Product {
    pub fn of(expr: &Expr) -> Product {
        Product::under(if let Expr::Reduce(reduction, ..) = expr { *reduction } else { addition(expr.element()) }, expr)
    }

    pub fn under(reduction: Reduction, expr: &Expr) -> Product {
        let mut product = Product { reduction, reduced: Vec::new(), factors: Vec::new(), element: expr.element() };
        product.absorb(expr, 0);
        product
    }

    /// `waiting` counts the factors that enclosing products have yet to absorb.
    fn absorb(&mut self, expr: &Expr, waiting: usize) {
        let can_split = self.reduction == addition(self.element) && self.factors.len() + waiting < MAX_FACTORS;
        match expr {
            Expr::Apply(_, operands) if can_split && Product::is_compound(expr) => {
                self.absorb(&operands[0], waiting + 1);
                self.absorb(&operands[1], waiting);
            }
            Expr::Apply(Operator::NEG, operands) if can_split && expr.has_reduction() && stands_for_zero(expr) => {
                self.factors.push(Expr::literal(Number::integer(-1), self.element));
                self.absorb(&operands[0], waiting);
            }
            Expr::Reduce(reduction, loops, body)
                if *reduction == self.reduction
                    && (self.reduced.is_empty() || self.reduced.len() + loops.len() <= MAX_REDUCED) =>
            {
                self.reduced.extend(Loop::indices(loops));
                self.absorb(body, waiting);
            }
            // A mask says the same however often it is applied.
            Expr::Apply(Operator::Cast(_), operands)
                if operands[0].element() == Scalar::Bool && self.factors.contains(expr) => {}
            _ => self.factors.push(expr.clone()),
        }
    }

    /// Whether `expr` is more than a single factor.
    pub fn is_compound(expr: &Expr) -> bool {
        match expr {
            Expr::Apply(Operator::MUL | Operator::AND, _) => stands_for_zero(expr),
            _ => matches!(expr, Expr::Reduce(..)),
        }
    }

    pub fn to_expr(&self) -> Expr {
        Expr::reduce(self.reduction, &self.reduced, Expr::product(self.factors.iter().cloned(), self.element))
    }

    /// The product of `factors` reduced over `order`, outermost first, with each factor outside the loops that it can
    /// leave.
    pub fn nest(&self, factors: Vec<Expr>, order: &[Index]) -> Expr {
        let Some((first, rest)) = order.split_first() else { return Expr::product(factors, self.element) };
        let stays =
            |factor: &Expr| self.reduction != addition(self.element) || order.iter().any(|index| factor.uses(index));
        let (inside, mut outside): (Vec<Expr>, Vec<Expr>) = factors.into_iter().partition(stays);
        outside.push(Expr::reduce(self.reduction, std::slice::from_ref(first), self.nest(inside, rest)));
        Expr::product(outside, self.element)
    }
}

/// Whether `expr` is full, or is zero where it is absent. What any other stands for would round anew if it were regrouped.
fn stands_for_zero(expr: &Expr) -> bool {
    matches!(expr.fill(), Fill::Full | Fill::ZERO)
}
