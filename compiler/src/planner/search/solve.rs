//! Putting the solution of an equation in place of a summed index, so that vectors can run along a diagonal or a window.

use sparsec_dialects::Number;

use super::statements::product::Product;
use crate::tensor::{Affine, Constraint, Expr, IndexVar, Indexed, Operator, Statement, Subscript};

/// The equation that `factor` is, if it is one on plain indices.
fn equation(factor: &Expr) -> Option<&Constraint> {
    match factor {
        Expr::Apply(Operator::Cast(_), operands) => equation(&operands[0]),
        Expr::Within(constraint) if constraint.is_equation() && !constraint.pads => {
            Some(constraint).filter(|own| own.form.gathers().next().is_none())
        }
        _ => None,
    }
}

/// Whether `factor` is absent wherever a subscript that took the place of `index` would be out of range.
fn can_take_a_solution(factor: &Expr, index: &IndexVar) -> bool {
    match factor {
        Expr::Read(access) => {
            access.tensor.ty.encoding.is_plain()
                && access.levels().all(|(level, own)| !own.uses(index) || (level.is_full() && own.is(index)))
                && access.tensor.ty.fill() == Number::ZERO
        }
        Expr::Apply(Operator::Cast(_) | Operator::Without(Number::ZERO), operands) => {
            can_take_a_solution(&operands[0], index)
        }
        _ => !factor.uses(index),
    }
}

/// The same product with one equation and one index fewer, if an equation gives an index that only dense levels hold.
pub fn solved(product: &Product, statement: &Statement) -> Option<Product> {
    let solve = |(number, factor): (usize, &Expr)| {
        let (form, mut factors) = (&equation(factor)?.form, product.factors.clone());
        factors.remove(number);
        let is_solvable = |index: &&IndexVar| {
            matches!(form.weight(index), Some(1 | -1))
                && factors.iter().any(|factor| factor.uses(index))
                && factors.iter().all(|factor| can_take_a_solution(factor, index))
        };
        let index = product.reduced.iter().find(is_solvable)?;
        let bindings = [(index.clone(), Subscript::Affine(Affine::from(index).plus(-form.weight(index)?, form)))];
        let factors = factors.iter().map(|factor| factor.substitute(&bindings)).collect();
        Some(Product {
            reduced: product.reduced.iter().filter(|own| *own != index).cloned().collect(),
            factors,
            ..*product
        })
    };
    let has_others = product.reduced.len() > 1 && statement.result.ty.encoding.is_dense();
    product.factors.iter().enumerate().filter(|_| has_others).find_map(solve)
}
