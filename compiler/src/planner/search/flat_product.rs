//! Flattens nested sums and products into one list of factors and one list of reduced indices, so that the search can
//! nest them again in any loop order.
//!
//! ```text
//! as written          sum[j](sum[k](a[i, k] * b[k, j]) * x[j])
//! flat                factors a[i, k], b[k, j], x[j]; reduced over j, k
//! nested as k, j      sum[k](a[i, k] * sum[j](b[k, j] * x[j]))
//! ```
//!
//! The last line multiplies other pairs of values than the first. That is reassociation, which the code and the manual
//! call *regrouping*. With floats it can overflow or underflow where the written form does not, so [`Grouping`] says
//! how far an expression may be flattened, and `statements/regroup.rs` decides which to use.

use sparsec_dialects::{Number, NumberKind, Reduction, Scalar};

use crate::tensor::{Expr, Fill, IndexVar, Indexed, Loop, Operator};

/// The most reduced indices and factors in a flat product. What does not fit stays nested as it was written, which
/// keeps the search for an order short.
const MAX_REDUCED: usize = 10;
const MAX_FACTORS: usize = 32;

/// The product of `factors`, reduced over `reduced`.
///
/// There is a single factor unless multiplication distributes over the reduction. A quotient is also a single factor,
/// because a sum does not distribute over a division by zero.
#[derive(Clone)]
pub struct FlatProduct {
    pub reduction: Reduction,
    pub reduced: Vec<IndexVar>,
    pub factors: Vec<Expr>,
    pub element: Scalar,
    /// How many written reductions were merged into this one, not counting those that have only a single term.
    pub joined_reductions: usize,
}

/// The reduction over which multiplication of this `element` type distributes.
fn addition(element: Scalar) -> Reduction {
    if element == Scalar::Bool { Reduction::Any } else { Reduction::Sum }
}

/// How far a product of floats may be flattened.
#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    /// Only so far that every loop order multiplies the same pairs of values as the source does, on the same side of
    /// each sum.
    Written,
    /// Completely, so that a loop order may regroup the product.
    Free,
}

impl FlatProduct {
    /// Flattens `expr` under its outermost reduction, or under a sum if `expr` is not a reduction.
    pub fn flatten(expr: &Expr, grouping: Grouping) -> FlatProduct {
        let reduction = if let Expr::Reduce(reduction, ..) = expr { *reduction } else { addition(expr.element()) };
        FlatProduct::flatten_under(reduction, expr, grouping)
    }

    /// Flattens `expr`, merging only its reductions of the kind `reduction`.
    pub fn flatten_under(reduction: Reduction, expr: &Expr, grouping: Grouping) -> FlatProduct {
        let empty = FlatProduct {
            reduction,
            reduced: Vec::new(),
            factors: Vec::new(),
            element: expr.element(),
            joined_reductions: 0,
        };
        let (mut free, mut written) = (empty.clone(), empty);
        free.absorb(expr, 0);
        if grouping == Grouping::Free || !free.can_regroup() {
            return free;
        }
        let unflattened = written.absorb_exactly(expr, true);
        written.factors.extend(unflattened);
        written
    }

    /// Flattens `expr`, or returns `None` if the result would only hold `expr` itself as its one factor.
    pub fn try_flatten(expr: &Expr, grouping: Grouping) -> Option<FlatProduct> {
        let product = FlatProduct::is_compound(expr).then(|| FlatProduct::flatten(expr, grouping))?;
        (!product.reduced.is_empty() || product.factors != std::slice::from_ref(expr)).then_some(product)
    }

    /// Whether this is a product of floats in which two loop orders could multiply different pairs of values.
    pub fn can_regroup(&self) -> bool {
        // A factor also depends on an index if an equation ties that index to one that the factor uses. Operands that
        // are stored in blocks or diagonals are read through such equations.
        let spans = |factor: &Expr, index: &IndexVar| {
            let ties = |other: &Expr| {
                is_exact(other)
                    && other.uses(index)
                    && other.any_index(&mut |tied| tied.sum_facts.is_single && factor.uses(tied))
            };
            index.sum_facts.is_single || factor.uses(index) || self.factors.iter().any(ties)
        };
        self.element.part().is_float()
            && match Vec::from_iter(self.factors.iter().filter(|factor| !is_exact(factor)))[..] {
                [] | [_] => false,
                [first, second] => !self.reduced.iter().all(|index| spans(first, index) && spans(second, index)),
                _ => true,
            }
    }

    /// Flattens `expr` into `self` as far as [`Grouping::Written`] allows: it takes the factors that are [`is_exact`],
    /// and the reductions that only such factors would have to cross. Returns what is left of `expr`, grouped as it was
    /// written.
    ///
    /// `is_alone` says that no inexact factor multiplies `expr`.
    fn absorb_exactly(&mut self, expr: &Expr, is_alone: bool) -> Option<Expr> {
        match expr {
            Expr::Apply(_, operands) if FlatProduct::is_compound(expr) => {
                let [left, right] =
                    [0, 1].map(|side| self.absorb_exactly(&operands[side], is_alone && is_exact(&operands[1 - side])));
                left.into_iter().chain(right).reduce(|left, right| Expr::apply(Operator::MUL, [left, right]))
            }
            Expr::Apply(Operator::NEG, operands) if expr.has_reduction() && is_full_or_has_zero_fill(expr) => {
                self.factors.push(Expr::literal(Number::integer(-1), self.element));
                self.absorb_exactly(&operands[0], is_alone)
            }
            Expr::Reduce(_, loops, body)
                if self.can_absorb(expr)
                    && (is_alone || loops.iter().all(|scheduled| scheduled.index.sum_facts.is_single)) =>
            {
                self.join(loops);
                self.absorb_exactly(body, is_alone)
            }
            _ if is_exact(expr) => {
                self.factors.extend((!self.repeats_a_mask(expr)).then(|| expr.clone()));
                None
            }
            _ => Some(expr.clone()),
        }
    }

    /// Adds the indices of a reduction's `loops` to the reduced indices.
    fn join(&mut self, loops: &[Loop]) {
        self.reduced.extend(Loop::indices(loops));
        self.joined_reductions += usize::from(loops.iter().any(|scheduled| !scheduled.index.sum_facts.is_single));
    }

    /// Whether `reduction` is of the same kind as this product's, and its indices fit within [`MAX_REDUCED`].
    fn can_absorb(&self, reduction: &Expr) -> bool {
        matches!(reduction, Expr::Reduce(kind, loops, _)
            if *kind == self.reduction && (self.reduced.is_empty() || self.reduced.len() + loops.len() <= MAX_REDUCED))
    }

    /// Whether `factor` is a `bool` mask that is already among the factors. Multiplying by it again would change
    /// nothing.
    fn repeats_a_mask(&self, factor: &Expr) -> bool {
        matches!(factor, Expr::Apply(Operator::Cast(_), operands) if operands[0].element() == Scalar::Bool)
            && self.factors.contains(factor)
    }

    /// Flattens `expr` into `self` completely. `pending_factors` counts the factors that enclosing products have yet to
    /// add, for which room must be left.
    fn absorb(&mut self, expr: &Expr, pending_factors: usize) {
        let can_split = self.is_distributive() && self.factors.len() + pending_factors < MAX_FACTORS;
        match expr {
            Expr::Apply(_, operands) if can_split && FlatProduct::is_compound(expr) => {
                self.absorb(&operands[0], pending_factors + 1);
                self.absorb(&operands[1], pending_factors);
            }
            Expr::Apply(Operator::NEG, operands)
                if can_split && expr.has_reduction() && is_full_or_has_zero_fill(expr) =>
            {
                self.factors.push(Expr::literal(Number::integer(-1), self.element));
                self.absorb(&operands[0], pending_factors);
            }
            Expr::Reduce(_, loops, body) if self.can_absorb(expr) => {
                self.join(loops);
                self.absorb(body, pending_factors);
            }
            _ if self.repeats_a_mask(expr) => {}
            _ => self.factors.push(expr.clone()),
        }
    }

    /// Whether `expr` is a reduction, or a product that may be split into its factors.
    pub fn is_compound(expr: &Expr) -> bool {
        match expr {
            Expr::Apply(Operator::MUL | Operator::AND, _) => is_full_or_has_zero_fill(expr),
            _ => matches!(expr, Expr::Reduce(..)),
        }
    }

    /// Whether a factor may move out of the reduction, as it may out of a sum but not out of a `min` or a `prod`.
    pub fn is_distributive(&self) -> bool {
        self.reduction == addition(self.element)
    }

    pub fn to_expr(&self) -> Expr {
        Expr::reduce(self.reduction, &self.reduced, Expr::product(self.factors.iter().cloned(), self.element))
    }

    /// The product of `factors`, reduced over the indices in `order`, outermost first. Each factor is placed outside
    /// the inner reductions that it does not depend on.
    pub fn nest(&self, factors: Vec<Expr>, order: &[IndexVar]) -> Expr {
        let Some((first, inner)) = order.split_first() else { return Expr::product(factors, self.element) };
        let stays = |factor: &Expr| !self.is_distributive() || order.iter().any(|index| factor.uses(index));
        let (inside, mut outside): (Vec<Expr>, Vec<Expr>) = factors.into_iter().partition(stays);
        outside.push(Expr::reduce(self.reduction, std::slice::from_ref(first), self.nest(inside, inner)));
        Expr::product(outside, self.element)
    }
}

/// Whether `expr` is present everywhere or has the fill value zero. Any other fill value could round differently if the
/// product were regrouped.
fn is_full_or_has_zero_fill(expr: &Expr) -> bool {
    matches!(expr.fill(), Fill::Full | Fill::ZERO)
}

/// Whether `factor` is 1 or -1 wherever it is present, so that it can move anywhere in a product without changing how
/// that rounds.
pub fn is_exact(factor: &Expr) -> bool {
    match factor {
        Expr::Literal(number, element) => [1, -1].iter().any(|&unit| *number == Number::integer(unit).cast(*element)),
        Expr::Within(_) | Expr::Apply(Operator::Stored, _) => true,
        Expr::Apply(Operator::Without(Number::ZERO), _) => factor.element() == Scalar::Bool,
        Expr::Apply(Operator::Cast(_) | Operator::MUL | Operator::AND, operands) => {
            factor.element().kind() != NumberKind::Integer && operands.iter().all(is_exact)
        }
        _ => false,
    }
}
