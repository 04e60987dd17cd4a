//! Spares a product the mask of a temporary, by assuming that the other factor is finite.
//!
//! ```text
//! let q[i] = sum[j](a[i, j] * p[j])        absent where a row of `a` is empty
//! d = sum[i](p[i] * q[i])                  needs to know where only if `p` has an infinity or NaN
//! ```
//!
//! Each call scans the parameters that the plan assumes to be finite, and takes a plan with masks if one is not.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::planner::search::flat_product::{Grouping, is_exact};
use crate::planner::search::pad_to_dense::as_read;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Expr, Operator, Program, Step, TensorVar};

/// A scan of a matrix costs about half of a product with it, so it pays only if there are this many products.
const READS_PER_SCAN: usize = 3;

/// The parameters that `program` reads often enough to repay a scan.
pub fn often_read(program: &Program) -> FxHashSet<TensorVar> {
    let mut reads = FxHashMap::<&TensorVar, usize>::default();
    program.steps.iter().flat_map(Step::inputs).for_each(|(input, _)| *reads.entry(input).or_default() += 1);
    program.params.iter().filter(|param| reads.get(param) >= Some(&READS_PER_SCAN)).cloned().collect()
}

/// The tensors whose values `factor` multiplies, if it does nothing else but select among them, as it does from an
/// operand that is stored in diagonals.
fn multiplied_tensors(factor: &Expr) -> Option<Vec<&TensorVar>> {
    match factor {
        _ if is_exact(factor) => Some(Vec::new()),
        Expr::Apply(Operator::Without(_) | Operator::MUL, operands) => {
            operands.iter().map(multiplied_tensors).collect::<Option<Vec<_>>>().map(|tensors| tensors.concat())
        }
        Expr::Reduce(_, loops, term) if loops.iter().all(|inner| inner.index.sum_facts.is_single) => {
            multiplied_tensors(term)
        }
        // A gather may read only a few of the values that a scan would.
        _ => as_read(factor).filter(|access| access.gathers().next().is_none()).map(|access| vec![&access.tensor]),
    }
}

impl Planner<'_> {
    /// Has each call check that `factor` is finite, if that is possible and costs less than the mask of `masked`.
    /// Returns whether it does.
    pub fn assume_finite(&mut self, factor: &Expr, masked: &Access) -> bool {
        let can_check =
            self.machine.as_cpu().is_some_and(|cpu| !cpu.is_simulated) && self.guidance.allows(Optimisation::Padding);
        let is_cheap = |param: &TensorVar| {
            self.often_read.contains(param) || self.estimates.entries(param) <= self.estimates.entries(&masked.tensor)
        };
        // The scan sees only stored values.
        let can_be_scanned = |tensor: &TensorVar| self.params.contains(tensor) && tensor.ty.fill().is_finite();
        // A product of finite numbers may overflow. In a regrouped statement a range check finds that, unless the
        // regrouping saves so much that the language allows the overflow.
        let params = multiplied_tensors(factor).filter(|tensors| {
            can_check
                && (tensors.len() == 1 || self.trial_grouping == Some(Grouping::Free))
                && tensors.iter().all(|tensor| can_be_scanned(tensor) && is_cheap(tensor))
        });
        self.finite.extend(params.iter().flatten().map(|&param| param.clone()));
        params.is_some()
    }
}
