//! A 2:4 matrix times a dense one, for a GPU's sparse tensor cores. What else the statement does is done as the sums leave them.

use sparsec_dialects::{LARGEST_SPREAD, LoopRole, Reduction};

use super::loop_order::Candidate;
use crate::planner::cost::Cost;
use crate::planner::{Optimisation, Planner};
use crate::target::Machine;
use crate::tensor::{Expr, IndexVar, Loop, Statement, TwoOfFour};

/// About how many terms they do in one cycle of the host.
const TERMS_PER_CYCLE: f64 = 32768.0;

/// `expr`, with its sum on the tensor cores.
fn marked(expr: &Expr) -> Expr {
    let Expr::Reduce(_, loops, term) = expr else { return expr.map_children(marked) };
    let roles = [LoopRole::Mma, LoopRole::SERIAL].map(|role| Loop { index: loops[0].index.clone(), role });
    Expr::Reduce(Reduction::Sum, roles.into(), term.clone())
}

impl Planner<'_> {
    pub fn on_tensor_cores(&mut self, statement: &Statement) -> Option<Candidate> {
        let is_allowed = matches!(self.machine, Machine::Gpu(_)) && self.guidance.allows(Optimisation::TensorCores);
        let sums =
            is_allowed.then(|| statement.body.distinct(|node| matches!(node, Expr::Reduce(..)).then_some(node)))?;
        let [Expr::Reduce(Reduction::Sum, loops, term)] = sums[..] else { return None };
        let product = TwoOfFour::of(loops, term).filter(|own| self.params.contains(&own.left.tensor))?;
        let order: [IndexVar; 2] = [product.rows.clone(), product.columns.clone()];
        let is_plain = |node: &Expr| match node {
            Expr::Read(access) => {
                access == product.left
                    || access.is_dense() && access.tensor.ty.encoding.is_plain() && access.has_distinct_indices()
            }
            _ => !matches!(node, Expr::Within(_)),
        };
        let (encoding, mut uses) = (&statement.result.ty.encoding, 0);
        statement.body.walk_accesses(&mut |access, _| uses += usize::from(access == product.left));
        let suits = encoding.is_dense()
            && encoding.is_plain()
            && statement.indices.len() == 2
            && order.iter().all(|index| statement.indices.contains(index));
        if !suits || uses > 1 || statement.body.any(&mut |node| !is_plain(node)) {
            return None;
        }
        let spread = Loop { index: order[0].clone(), role: LoopRole::Spread { threads: LARGEST_SPREAD } };
        let computing =
            self.estimates.entries(&product.left.tensor) * self.estimates.size(&order[1].size) / TERMS_PER_CYCLE;
        let statement = Statement {
            loops: [vec![spread], Loop::serial(&order)].concat(),
            body: marked(&statement.body),
            ..statement.clone()
        };
        Some(Candidate { statement, cost: computing, parts: Cost { computing, ..Cost::default() }, runner_up: None })
    }
}
