//! Keeps sums accurate that were written apart, and that the planner may join and reorder.
//!
//! ```text
//! y = sum[i](sum[j](a[i, j] * x[j]))        y = sum[j](x[j] * sum[i](a[i, j]))
//! ```
//!
//! On the left `j` goes over a row, which may be short. On the right it goes over every column.

use sparsec_dialects::Reduction;
use sparsec_runtime::tensor::degrees::LONG_SUM;

use super::product::Product;
use crate::planner::Planner;
use crate::tensor::{Expr, IndexVar, Subscript, SumFacts};

impl Planner<'_> {
    /// `expr`, with each index of a joined sum marked as it must be in any order.
    pub fn with_merged_sums_marked(&self, expr: &Expr) -> Expr {
        if self.machine.as_cpu().is_some_and(|cpu| cpu.is_simulated) || !expr.has_reduction() {
            return expr.clone();
        }
        let Some(product) = Product::taken_apart(expr, self.grouping()) else {
            return expr.map_children(|child| self.with_merged_sums_marked(child));
        };
        let factors = Vec::from_iter(product.factors.iter().map(|factor| self.with_merged_sums_marked(factor)));
        let may_grow_long = product.joined > 1
            && product.reduction == Reduction::Sum
            && product.element.part().is_float()
            && self.estimates.points_of(&product.reduced) > LONG_SUM as f64;
        if !may_grow_long {
            return if factors == product.factors { expr.clone() } else { Product { factors, ..product }.to_expr() };
        }
        let is_any_long = product.reduced.iter().any(|index| index.sum_facts.is_long);
        let marked = |index: &IndexVar| {
            let is_long = is_any_long || self.estimates.size(&index.size) > LONG_SUM as f64;
            index.summed_as(SumFacts { is_long, is_sole: false, is_merged: true, ..index.sum_facts })
        };
        let reduced = Vec::from_iter(product.reduced.iter().map(marked));
        let bindings =
            Vec::from_iter(product.reduced.iter().cloned().zip(reduced.iter().cloned().map(Subscript::Index)));
        Product { reduced, factors: factors.iter().map(|factor| factor.substitute(&bindings)).collect(), ..product }
            .to_expr()
    }
}
