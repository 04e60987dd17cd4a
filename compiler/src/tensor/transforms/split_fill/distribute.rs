//! A sum of a polynomial in implicit values, as a sum for each of its terms.
//!
//! ```text
//! sum[k]((x[i, k] - m[k]) * q[k, j])        sum[k](x[i, k] * q[k, j]) - sum[k](m[k] * q[k, j])
//! ```
//!
//! The first sum follows the entries of `x`, and the second does not depend on `i`. The rewrite applies only if every
//! term comes out so: sparse, or a product of small factors that the planner can regroup.
//!
//! The sums may be large and mostly cancel, so they are computed in double precision. A product of two sums of floats,
//! such as `(x - m) * (x - m)`, is never expanded: it would lose twice the digits, and a sum of squares could come out
//! negative.

use sparsec_dialects::{Number, NumberKind, Reduction, Scalar};

use super::background::is_sparse;
use crate::tensor::reduction::point_count;
use crate::tensor::transforms::context::TransformContext;
use crate::tensor::{Expr, Fill, IndexVar, Indexed, Operator};

/// A polynomial with more terms than this stays as it is written.
const MAX_TERMS: usize = 16;

#[derive(Clone)]
struct Monomial {
    is_negated: bool,
    product: Expr,
}

/// The sum of `term` over `indices`, if `term` has an implicit sum to distribute over.
pub fn rewrite(indices: &[IndexVar], term: &Expr, context: &TransformContext) -> Option<Expr> {
    let (element, expansion) = (term.element(), Expansion { context });
    let monomials = expansion.expand(term).filter(|monomials| monomials.len() > 1)?;
    let sum_of = |monomial: Monomial| {
        let product = in_double_precision(&monomial.product);
        let (used, unused): (Vec<IndexVar>, Vec<IndexVar>) =
            indices.iter().cloned().partition(|index| product.uses(index));
        let sum = Expr::reduce(Reduction::Sum, &used, product).substitute(&[]);
        let sum = match unused.is_empty() {
            true => sum,
            false => Expr::apply(Operator::MUL, [point_count(&unused, sum.element()), sum]),
        };
        (monomial.is_negated, sum)
    };
    let mut sums = monomials.into_iter().map(sum_of);
    let first =
        sums.next().map(|(is_negated, sum)| if is_negated { Expr::apply(Operator::NEG, [sum]) } else { sum })?;
    let add =
        |total, (is_negated, sum)| Expr::apply(if is_negated { Operator::SUB } else { Operator::ADD }, [total, sum]);
    Some(sums.fold(first, add).cast(element))
}

struct Expansion<'a> {
    context: &'a TransformContext,
}

impl Expansion<'_> {
    /// The terms that add up to `expr`. `None` if one of them would still have to be evaluated at every point.
    fn expand(&self, expr: &Expr) -> Option<Vec<Monomial>> {
        let whole = || vec![Monomial { is_negated: false, product: expr.clone() }];
        let fill = expr.fill();
        let Expr::Apply(operator, operands) = expr else {
            return (fill == Fill::ZERO || !self.is_large(expr) || self.is_low_rank(expr)).then(whole);
        };
        let monomials = match *operator {
            _ if !self.is_large(expr) => whole(),
            Operator::MUL => self.expand_product(expr)?,
            // Its terms must be absent wherever it is, which those of `(a + 1) + (b - 1)` are not.
            _ if fill == Fill::ZERO && (is_sparse(expr) || !is_linear_in_zeros(*operator, operands)) => whole(),
            _ if fill.number().is_some_and(|number| !number.is_finite()) => return None,
            Operator::ADD => [self.expand(&operands[0])?, self.expand(&operands[1])?].concat(),
            Operator::SUB => [self.expand(&operands[0])?, negated(self.expand(&operands[1])?)].concat(),
            Operator::NEG => negated(self.expand(&operands[0])?),
            Operator::Everywhere if operands[0].fill() != Fill::ZERO => self.expand(&operands[0])?,
            Operator::DIV if !self.is_large(&operands[1]) => {
                let one = Expr::literal(Number::ONE, expr.element());
                let product = Expr::apply(Operator::DIV, [one, operands[1].clone()]).into_full();
                let numerator = self.expand(&operands[0])?;
                multiply(&numerator, &[Monomial { is_negated: false, product }])?
            }
            Operator::Cast(to) if is_float(to) && is_float(operands[0].element()) && to == double(to) => {
                let cast = |monomial: Monomial| Monomial {
                    product: in_double_precision(&monomial.product).cast(to),
                    ..monomial
                };
                self.expand(&operands[0])?.into_iter().map(cast).collect()
            }
            _ => return None,
        };
        (monomials.len() <= MAX_TERMS).then_some(monomials)
    }

    fn expand_product(&self, product: &Expr) -> Option<Vec<Monomial>> {
        let (factors, mut monomials) = (product.factors(), Vec::new());
        for factor in &factors {
            // Under a sparse factor with all its indices, it is evaluated at few points as it is.
            let is_masked = factors
                .iter()
                .any(|mask| mask.fill() == Fill::ZERO && is_sparse(mask) && factor.is_bound(&mask.indices()));
            let terms = if is_masked {
                vec![Monomial { is_negated: false, product: (*factor).clone() }]
            } else {
                self.expand(factor)?
            };
            monomials = if monomials.is_empty() { terms } else { multiply(&monomials, &terms)? };
            if monomials.len() > MAX_TERMS {
                return None;
            }
        }
        Some(monomials)
    }

    fn is_large(&self, expr: &Expr) -> bool {
        self.context.has_implicit_size(expr) && expr.indices().len() > 1
    }

    /// Whether `expr` is a stored tensor, or a sum of products of those, such as `u @ v.T`.
    fn is_low_rank(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Read(_) => expr.is_full(),
            Expr::Reduce(Reduction::Sum, _, term) => {
                let is_plain =
                    |factor: &&Expr| factor.fill() == Fill::ZERO || !self.is_large(factor) || self.is_low_rank(factor);
                term.factors().iter().all(is_plain)
            }
            _ => false,
        }
    }
}

/// The terms of the product of two sums. `None` if both have several terms and their arithmetic rounds.
fn multiply(left: &[Monomial], right: &[Monomial]) -> Option<Vec<Monomial>> {
    if left.len() > 1 && right.len() > 1 && is_float(left[0].product.element()) {
        return None;
    }
    let product = |left: &Monomial, right: &Monomial| Monomial {
        is_negated: left.is_negated != right.is_negated,
        product: Expr::apply(Operator::MUL, [left.product.clone(), right.product.clone()]),
    };
    Some(left.iter().flat_map(|left| right.iter().map(move |right| product(left, right))).collect())
}

/// Whether `operator` is linear in `operands` that are zero where they are absent.
fn is_linear_in_zeros(operator: Operator, operands: &[Expr]) -> bool {
    let linear = match operator {
        Operator::ADD | Operator::SUB | Operator::NEG => operands,
        Operator::DIV => &operands[..1],
        _ => return false,
    };
    linear.iter().all(|operand| operand.fill() == Fill::ZERO)
}

fn negated(monomials: Vec<Monomial>) -> Vec<Monomial> {
    monomials.into_iter().map(|monomial| Monomial { is_negated: !monomial.is_negated, ..monomial }).collect()
}

fn is_float(element: Scalar) -> bool {
    element.kind() >= NumberKind::Float
}

/// The type of the same kind with the most precision. An integer stays, since its arithmetic is exact.
fn double(element: Scalar) -> Scalar {
    match element.kind() {
        NumberKind::Float => Scalar::F64,
        NumberKind::Complex => Scalar::C128,
        _ => element,
    }
}

/// A product with each factor widened, so that it stays a product that the planner can regroup.
fn in_double_precision(expr: &Expr) -> Expr {
    match expr {
        Expr::Apply(Operator::MUL, _) | Expr::Reduce(Reduction::Sum, ..) => expr.map_children(in_double_precision),
        _ => expr.clone().cast(double(expr.element())),
    }
}
