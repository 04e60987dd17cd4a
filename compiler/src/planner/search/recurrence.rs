//! Chooses the loops of a recurrence. The loop along its axis is serial, and the statement is never divided, so there is
//! little to search: where that loop goes, and whether the other loops take vectors.

use sparsec_dialects::LoopRole;

use crate::planner::Planner;
use crate::planner::schedule::candidate::Candidate;
use crate::planner::search::statements::temporary::{Replacement, StoredTemporary};
use crate::tensor::{Expr, Indexed, Loop, Operator, Statement};

impl Planner<'_> {
    pub fn plan_recurrence(&mut self, statement: Statement) {
        // A sum at the top would otherwise be added up in the result.
        let statement = statement.with_body(Expr::apply(Operator::Everywhere, [statement.body.clone()]));
        let along = statement.indices[statement.recurrence.as_ref().expect("it is a recurrence").axis].clone();
        let (as_stored, mut along_first) = (statement.target().indices(), statement.target().indices());
        along_first.sort_by_key(|index| *index != along);
        let is_legal = |variant: &Statement| {
            let is_allowed = |Loop { index, role }: &Loop| {
                statement.indices.contains(index)
                    && if *index == along { *role == LoopRole::SERIAL } else { matches!(role, LoopRole::Visit { .. }) }
            };
            variant.loops.iter().all(is_allowed)
        };
        let plain = [as_stored, along_first].map(|order| self.in_order(&statement, &order));
        let variants = plain.iter().flat_map(|plain| self.vector_variants(plain.clone())).chain(plain.clone());
        let variants = Vec::from_iter(variants.filter(is_legal));
        let costed = variants.into_iter().map(|mut statement| {
            let (breakdown, _) = self.cost(&mut statement);
            let cost = (breakdown.conversions + breakdown.work()) * self.guidance.noise();
            Candidate { statement, cost, breakdown, runner_up: None }
        });
        let best = costed.min_by(|a, b| a.cost.total_cmp(&b.cost)).expect("plain loops are legal");
        self.cycles += best.cost;
        self.can_rerun = false;
        let body = self.insert_conversions(&best.statement);
        let stored = self.emit(Statement { body, ..best.statement.clone() }, best);
        self.replacements
            .insert(statement.result, Replacement::Stored(StoredTemporary::new(statement.indices, &stored)));
    }
}
