//! A reduction of products in a form that can be nested in any order.

use sparsec_dialects::{Number, NumberKind, Reduction, Scalar};

use crate::tensor::{Expr, Fill, IndexVar, Indexed, Loop, Operator};

/// Past these, a reduction or a product stays nested as it was written, which keeps the search for an order short.
const MAX_REDUCED: usize = 10;
const MAX_FACTORS: usize = 32;

/// The product of `factors`, reduced over `reduced`. There is one factor unless products distribute over the
/// reduction. A quotient is one factor too: a sum does not distribute over a division by zero.
#[derive(Clone)]
pub struct Product {
    pub reduction: Reduction,
    pub reduced: Vec<IndexVar>,
    pub factors: Vec<Expr>,
    pub element: Scalar,
    /// How many reductions of more than a single term it has joined.
    pub joined: usize,
}

/// The reduction over which products of `element`s distribute.
fn addition(element: Scalar) -> Reduction {
    if element == Scalar::Bool { Reduction::Any } else { Reduction::Sum }
}

/// How a product of floats may be taken apart. A new grouping can overflow or underflow where the written one does not.
#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    /// Only so far that every nest multiplies the same pairs of values, on the same side of each sum.
    Written,
    Free,
}

impl Product {
    pub fn of(expr: &Expr, grouping: Grouping) -> Product {
        let reduction = if let Expr::Reduce(reduction, ..) = expr { *reduction } else { addition(expr.element()) };
        Product::under(reduction, expr, grouping)
    }

    pub fn under(reduction: Reduction, expr: &Expr, grouping: Grouping) -> Product {
        let empty = Product { reduction, reduced: Vec::new(), factors: Vec::new(), element: expr.element(), joined: 0 };
        let (mut free, mut written) = (empty.clone(), empty);
        free.absorb(expr, 0);
        if grouping == Grouping::Free || !free.can_regroup() {
            return free;
        }
        let rest = written.absorb_exactly(expr, true);
        written.factors.extend(rest);
        written
    }

    /// The same as [`Product::of`], unless that would only give `expr` back as its one factor.
    pub fn taken_apart(expr: &Expr, grouping: Grouping) -> Option<Product> {
        let product = Product::is_compound(expr).then(|| Product::of(expr, grouping))?;
        (!product.reduced.is_empty() || product.factors != std::slice::from_ref(expr)).then_some(product)
    }

    /// Whether some nest of it would multiply other values than another nest.
    pub fn can_regroup(&self) -> bool {
        // An equation ties an index to the one that stands for it in the levels of an operand.
        let spans = |factor: &Expr, index: &IndexVar| {
            let ties = |other: &Expr| {
                is_exact(other)
                    && other.uses(index)
                    && other.any_index(&mut |own| own.sum_facts.is_single && factor.uses(own))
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

    /// Absorbs the exact factors of `expr`, and the sums that only those need to cross. Returns what is left, grouped as it
    /// was. Unless `expr` `is_alone`, another factor multiplies it.
    fn absorb_exactly(&mut self, expr: &Expr, is_alone: bool) -> Option<Expr> {
        match expr {
            Expr::Apply(_, operands) if Product::is_compound(expr) => {
                let [left, right] =
                    [0, 1].map(|side| self.absorb_exactly(&operands[side], is_alone && is_exact(&operands[1 - side])));
                left.into_iter().chain(right).reduce(|left, right| Expr::apply(Operator::MUL, [left, right]))
            }
            Expr::Apply(Operator::NEG, operands) if expr.has_reduction() && stands_for_zero(expr) => {
                self.factors.push(Expr::literal(Number::integer(-1), self.element));
                self.absorb_exactly(&operands[0], is_alone)
            }
            Expr::Reduce(_, loops, body)
                if self.can_absorb(expr) && (is_alone || loops.iter().all(|each| each.index.sum_facts.is_single)) =>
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

    fn join(&mut self, loops: &[Loop]) {
        self.reduced.extend(Loop::indices(loops));
        self.joined += usize::from(loops.iter().any(|each| !each.index.sum_facts.is_single));
    }

    fn can_absorb(&self, reduction: &Expr) -> bool {
        matches!(reduction, Expr::Reduce(own, loops, _)
            if *own == self.reduction && (self.reduced.is_empty() || self.reduced.len() + loops.len() <= MAX_REDUCED))
    }

    /// A mask says the same however often it is applied.
    fn repeats_a_mask(&self, factor: &Expr) -> bool {
        matches!(factor, Expr::Apply(Operator::Cast(_), operands) if operands[0].element() == Scalar::Bool)
            && self.factors.contains(factor)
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
            Expr::Reduce(_, loops, body) if self.can_absorb(expr) => {
                self.join(loops);
                self.absorb(body, waiting);
            }
            _ if self.repeats_a_mask(expr) => {}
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
    pub fn nest(&self, factors: Vec<Expr>, order: &[IndexVar]) -> Expr {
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

/// Whether `factor` is 1 or -1 wherever it is present, so that it can go anywhere in a product.
fn is_exact(factor: &Expr) -> bool {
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
