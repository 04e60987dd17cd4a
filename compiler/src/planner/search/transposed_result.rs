//! Computing a dense result with another index last, and transposing it, as vectors need for dense times sparse.

use sparsec_dialects::{Encoding, Level, LevelKind, LoopRole, MAX_RANK, Part, TensorType};

use super::loop_order::Candidate;
use super::threads::without_threads;
use crate::planner::cost::STATEMENT;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Indexed, Loop, Statement, TensorVar};

impl Planner<'_> {
    /// The nest and the copy, if they cost less than `budget`.
    pub fn turned(&mut self, statement: &Statement, budget: f64) -> Option<[Candidate; 2]> {
        let (result, order) = (&statement.result, statement.level_indices());
        let is_sparse = |index| statement.body.accesses().iter().any(|access| !access.is_dense() && access.uses(index));
        let is_free = result.ty.encoding.is_dense() && statement.onto.is_none() && statement.body.has_reduction();
        let lanes = order.iter().rposition(|index| !is_sparse(index)).filter(|at| is_free && at + 1 < order.len())?;
        self.guidance.allows(Optimisation::Reordering).then_some(())?;
        let temporary = |levels: Vec<Level>| {
            let ty = TensorType { encoding: Encoding::new(levels).ok()?, ..TensorType::clone(&result.ty) };
            Some(TensorVar::new(&format!("{}_turned", result.name), ty))
        };
        let mut levels = result.ty.encoding.levels().to_vec();
        levels[lanes..].rotate_left(1);
        let mut nest = self.best_order(&Statement { result: temporary(levels.clone())?, ..statement.clone() });
        let mut copy = self.tuned_copy(&nest.statement.result, result, statement.location);
        if nest.cost + copy.cost + STATEMENT >= budget {
            return None;
        }

        // Each panel is transposed as soon as it is done, if there are panels enough for the threads.
        let alone = without_threads(&nest.statement);
        if let Some(Loop { index, role: role @ LoopRole::Block { size } }) = alone.loops.first()
            && *index == order[lanes]
            && levels.len() < MAX_RANK
            && self.guidance.dares(self.estimates.size(&index.size) >= f64::from(size * self.machine.parallelism()))
        {
            let last = levels.pop().expect("it has two");
            let part = |part| Level { part, ..Level::new(last.dimension, LevelKind::Dense) };
            let panels =
                temporary([&[part(Part::Quotient(*size))], &levels[..], &[part(Part::Remainder(*size))]].concat())?;
            let mut whole = without_threads(&self.tuned_copy(&panels, result, statement.location).statement);
            whole.loops.insert(0, Loop { index: whole.indices[last.dimension].clone(), role: *role });
            (copy, nest.statement) = (self.with_threads(whole), Statement { result: panels, local: 1, ..alone });
        }
        Some([nest, copy])
    }
}
