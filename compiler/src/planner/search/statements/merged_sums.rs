//! Keeps sums accurate when the planner may merge and reorder them.
//!
//! ```text
//! y = sum[i](sum[j](a[i, j] * x[j]))        y = sum[j](x[j] * sum[i](a[i, j]))
//! ```
//!
//! `tensor/long_sums.rs` has marked each written sum that is long enough to lose digits, and the lowering adds those up
//! with extra care. Reordering makes the marks wrong: on the left `j` runs over one row, which may be short, and on the
//! right it runs over every column. So the indices of merged sums are marked again before the search, in a way that
//! holds for any order.

use sparsec_dialects::Reduction;
use sparsec_runtime::tensor::degrees::LONG_SUM;

use crate::planner::Planner;
use crate::planner::search::flat_product::FlatProduct;
use crate::tensor::{Expr, IndexVar, Subscript, SumFacts};

impl Planner<'_> {
    /// `expr` with new `SumFacts` on each index of a float sum that merges several written sums and may be long.
    pub fn with_merged_sums_marked(&self, expr: &Expr) -> Expr {
        if self.machine.as_cpu().is_some_and(|cpu| cpu.is_simulated) || !expr.has_reduction() {
            return expr.clone();
        }
        let Some(product) = FlatProduct::try_flatten(expr, self.grouping()) else {
            return expr.map_children(|child| self.with_merged_sums_marked(child));
        };
        let factors = Vec::from_iter(product.factors.iter().map(|factor| self.with_merged_sums_marked(factor)));
        let may_grow_long = product.joined_reductions > 1
            && product.reduction == Reduction::Sum
            && product.element.part().is_float()
            && self.estimates.points_of(&product.reduced) > LONG_SUM as f64;
        if !may_grow_long {
            return if factors == product.factors {
                expr.clone()
            } else {
                FlatProduct { factors, ..product }.to_expr()
            };
        }
        let is_any_long = product.reduced.iter().any(|index| index.sum_facts.is_long);
        let mark = |index: &IndexVar| {
            let is_long = is_any_long || self.estimates.size(&index.size) > LONG_SUM as f64;
            index.with_sum_facts(SumFacts { is_long, is_sole: false, is_merged: true, ..index.sum_facts })
        };
        let reduced = Vec::from_iter(product.reduced.iter().map(mark));
        let bindings =
            Vec::from_iter(product.reduced.iter().cloned().zip(reduced.iter().cloned().map(Subscript::Index)));
        FlatProduct { reduced, factors: factors.iter().map(|factor| factor.substitute(&bindings)).collect(), ..product }
            .to_expr()
    }
}
