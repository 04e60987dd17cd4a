//! Offers to compute a dense result transposed, into a temporary, and then to transpose that.
//!
//! ```text
//! y[b, n] = sum[k](x[b, k] * w[n, k])      y_turned[b, n] = sum[k](x[b, k] * w[n, k])      stored with b last
//!                                          y[b, n] = y_turned[b, n]
//! ```
//!
//! Vectors run along the result's last index. With `w` sparse they cannot run along `n`, but they can along `b`. So
//! dense times sparse becomes as fast as sparse times dense, for the price of a copy.

use sparsec_dialects::{Encoding, Level, LevelKind, LoopRole, MAX_RANK, Part, TensorType};

use crate::planner::cost::STATEMENT_CYCLES;
use crate::planner::schedule::candidate::Candidate;
use crate::planner::schedule::loops::without_threads;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Indexed, Loop, Statement, TensorVar};

impl Planner<'_> {
    /// Two candidates that together replace `statement`: one computes the transposed temporary, and the other copies it
    /// to the result. Returns `None` if that does not apply, or does not cost fewer cycles than `budget`.
    pub fn try_transposed_result(&mut self, statement: &Statement, budget: f64) -> Option<[Candidate; 2]> {
        let (result, order) = (&statement.result, statement.level_indices());
        let is_sparse = |index| statement.body.accesses().iter().any(|access| !access.is_dense() && access.uses(index));
        let is_applicable = result.ty.encoding.is_dense() && statement.onto.is_none() && statement.body.has_reduction();
        let vector_level =
            order.iter().rposition(|index| !is_sparse(index)).filter(|at| is_applicable && at + 1 < order.len())?;
        self.guidance.allows(Optimisation::Reordering).then_some(())?;
        let temporary = |levels: Vec<Level>| {
            let ty = TensorType { encoding: Encoding::new(levels).ok()?, ..TensorType::clone(&result.ty) };
            Some(TensorVar::new(&format!("{}_turned", result.name), ty))
        };
        let mut levels = result.ty.encoding.levels().to_vec();
        levels[vector_level..].rotate_left(1);
        let mut transposed = self.best_schedule(&Statement { result: temporary(levels.clone())?, ..statement.clone() });
        let mut copy = self.schedule_copy(&transposed.statement.result, result, statement.location);
        if transposed.cost + copy.cost + STATEMENT_CYCLES >= budget {
            return None;
        }

        // If the temporary is computed panel by panel, and there are enough panels for the threads, transpose each
        // panel as soon as it is done, while it is still in cache.
        let serial = without_threads(&transposed.statement);
        if let Some(Loop { index, role: role @ LoopRole::Block { size } }) = serial.loops.first()
            && *index == order[vector_level]
            && levels.len() < MAX_RANK
            && self.guidance.decide(self.estimates.size(&index.size) >= f64::from(size * self.machine.parallelism()))
        {
            let last = levels.pop().expect("the result has at least two levels");
            let part = |part| Level { part, ..Level::new(last.dimension, LevelKind::Dense) };
            let panels =
                temporary([&[part(Part::Quotient(*size))], &levels[..], &[part(Part::Remainder(*size))]].concat())?;
            let mut copy_by_panels =
                without_threads(&self.schedule_copy(&panels, result, statement.location).statement);
            copy_by_panels.loops.insert(0, Loop { index: copy_by_panels.indices[last.dimension].clone(), role: *role });
            (copy, transposed.statement) =
                (self.parallelize_and_cost(copy_by_panels), Statement { result: panels, local_levels: 1, ..serial });
        }
        Some([transposed, copy])
    }
}
