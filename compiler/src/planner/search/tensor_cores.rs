//! Schedules a 2:4 matrix times a dense matrix on a GPU's sparse tensor cores.
//!
//! ```text
//! y[m, n] = max(sum[k](a[m, k] * b[k, n]), 0)      spread m, for m, for n:
//!                                                      y[m, n] = max(sum[mma k](a[m, k] * b[k, n]), 0)
//! ```
//!
//! The tensor cores are a fixed operation of the machine, so this schedule is matched and not searched for. Whatever
//! surrounds the sum, here the `max`, is applied as the totals leave the tensor cores.

use sparsec_dialects::{LARGEST_SPREAD, LoopRole, Reduction};

use crate::planner::schedule::candidate::{Candidate, CostBreakdown};
use crate::planner::{Optimisation, Planner};
use crate::target::Machine;
use crate::tensor::{Expr, IndexVar, Loop, Statement, TwoOfFour};

/// About how many multiply-adds the tensor cores do in one cycle of the host.
const TERMS_PER_CYCLE: f64 = 32768.0;

/// `expr` with an `Mma` loop added to its one sum.
fn with_sum_on_tensor_cores(expr: &Expr) -> Expr {
    let Expr::Reduce(_, loops, term) = expr else { return expr.map_children(with_sum_on_tensor_cores) };
    let roles = [LoopRole::Mma, LoopRole::SERIAL].map(|role| Loop { index: loops[0].index.clone(), role });
    Expr::Reduce(Reduction::Sum, roles.into(), term.clone())
}

impl Planner<'_> {
    /// The tensor-core schedule for `statement`. Returns `None` unless the target is a GPU, the result is a dense
    /// matrix, the only reduction is a 2:4 parameter times a dense matrix, and all else that the statement reads is
    /// dense.
    pub fn on_tensor_cores(&mut self, statement: &Statement) -> Option<Candidate> {
        let is_allowed = matches!(self.machine, Machine::Gpu(_)) && self.guidance.allows(Optimisation::TensorCores);
        let sums =
            is_allowed.then(|| statement.body.distinct(|node| matches!(node, Expr::Reduce(..)).then_some(node)))?;
        let [Expr::Reduce(Reduction::Sum, loops, term)] = sums[..] else { return None };
        let product = TwoOfFour::of(loops, term).filter(|product| self.params.contains(&product.left.tensor))?;
        let order: [IndexVar; 2] = [product.rows.clone(), product.columns.clone()];
        let is_plain = |node: &Expr| match node {
            Expr::Read(access) => {
                access == product.left
                    || access.is_dense() && access.tensor.ty.encoding.is_plain() && access.has_distinct_indices()
            }
            _ => !matches!(node, Expr::Within(_)),
        };
        let (encoding, mut sparse_reads) = (&statement.result.ty.encoding, 0);
        statement.body.walk_accesses(&mut |access, _| sparse_reads += usize::from(access == product.left));
        let is_a_dense_matrix = encoding.is_dense()
            && encoding.is_plain()
            && statement.indices.len() == 2
            && order.iter().all(|index| statement.indices.contains(index));
        if !is_a_dense_matrix || sparse_reads > 1 || statement.body.any(&mut |node| !is_plain(node)) {
            return None;
        }
        let spread = Loop { index: order[0].clone(), role: LoopRole::Spread { threads: LARGEST_SPREAD } };
        let computing =
            self.estimates.entries(&product.left.tensor) * self.estimates.size(&order[1].size) / TERMS_PER_CYCLE;
        let statement = Statement {
            loops: [vec![spread], Loop::serial(&order)].concat(),
            body: with_sum_on_tensor_cores(&statement.body),
            ..statement.clone()
        };
        Some(Candidate {
            statement,
            cost: computing,
            breakdown: CostBreakdown { computing, ..CostBreakdown::default() },
            runner_up: None,
        })
    }
}
