//! Removes a summed index by solving an equation for it, so that vectors can run along a diagonal or a window.
//!
//! A matrix that is stored by diagonals `d` gives the first form. In the second, consecutive `m` read consecutive
//! values.
//!
//! ```text
//! y[m] = sum[d, k]((k == m - M + d) * a[d, k] * x[k])
//! y[m] = sum[d](a[d, m - M + d] * x[m - M + d])
//! ```
//!
//! The search tries the loop orders of both forms.

use sparsec_dialects::Number;

use super::flat_product::FlatProduct;
use crate::tensor::{Affine, Expr, IndexVar, Indexed, Operator, Statement, Subscript};

/// Whether `index` in `factor` can be replaced by an affine subscript. The subscript may be out of range, so `factor`
/// must then be absent, as the term was when the equation had no solution.
fn can_take_a_solution(factor: &Expr, index: &IndexVar) -> bool {
    match factor {
        Expr::Read(access) => {
            access.tensor.ty.encoding.is_plain()
                && access
                    .levels()
                    .all(|(level, subscript)| !subscript.uses(index) || (level.is_full() && subscript.is(index)))
                && access.tensor.ty.fill() == Number::ZERO
        }
        Expr::Apply(Operator::Cast(_) | Operator::Without(Number::ZERO), operands) => {
            can_take_a_solution(&operands[0], index)
        }
        _ => !factor.uses(index),
    }
}

/// `product` with one equation and one reduced index fewer. Returns `None` unless an equation can be solved for an
/// index that only dense levels store, another reduced index remains, and the result is dense.
pub fn eliminate_index(product: &FlatProduct, statement: &Statement) -> Option<FlatProduct> {
    let solve = |(position, factor): (usize, &Expr)| {
        let equation = factor.as_equation().filter(|equation| equation.form.gathers().next().is_none())?;
        let (form, mut factors) = (&equation.form, product.factors.clone());
        factors.remove(position);
        let is_solvable = |index: &&IndexVar| {
            matches!(form.weight(index), Some(1 | -1))
                && factors.iter().any(|factor| factor.uses(index))
                && factors.iter().all(|factor| can_take_a_solution(factor, index))
        };
        let index = product.reduced.iter().find(is_solvable)?;
        let bindings = [(index.clone(), Subscript::Affine(Affine::from(index).plus(-form.weight(index)?, form)))];
        let factors = factors.iter().map(|factor| factor.substitute(&bindings)).collect();
        Some(FlatProduct {
            reduced: product.reduced.iter().filter(|other| *other != index).cloned().collect(),
            factors,
            ..*product
        })
    };
    let is_applicable = product.reduced.len() > 1 && statement.result.ty.encoding.is_dense();
    product.factors.iter().enumerate().filter(|_| is_applicable).find_map(solve)
}
