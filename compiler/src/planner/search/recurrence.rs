//! Chooses the loops of a recurrence. The loop along its axis is serial, and the statement is never divided, so there
//! is little to search: where that loop goes, and whether the other loops take vectors.

use sparsec_dialects::LoopRole;

use crate::planner::Planner;
use crate::planner::schedule::candidate::{Candidate, CostBreakdown};
use crate::planner::search::statements::temporary::{Replacement, StoredTemporary};
use crate::tensor::{Expr, IndexVar, Indexed, Loop, Operator, Statement};

impl Planner<'_> {
    pub fn plan_recurrence(&mut self, statement: Statement) {
        let best = match statement.indices.get(statement.recurrence.as_ref().expect("it is a recurrence").axis) {
            Some(along) => self.scan_of_an_axis(&statement, along.clone()),
            None => self.scan_of_a_sum(&statement),
        };
        self.cycles += best.cost;
        self.can_rerun = false;
        let stored = self.emit(best.statement.clone(), best);
        self.replacements
            .insert(statement.result, Replacement::Stored(StoredTemporary::new(statement.indices, &stored)));
    }

    /// The loops over the result go inside the sum's. The front end has chosen this form to suit the operands' formats.
    fn scan_of_a_sum(&mut self, statement: &Statement) -> Candidate {
        let mut statement = statement.clone();
        let (mut cost, mut breakdown) = (0.0, CostBreakdown::default());
        if let Expr::Reduce(reduction, summed, term) = &statement.body {
            let path = [Loop::indices(summed), statement.indices.clone()].concat();
            if let Some(shape) = self.vector_shape(term, &path, None).filter(|_| statement.indices.len() > 1) {
                statement.loops.last_mut().expect("it has indices").role =
                    LoopRole::Visit { lanes: shape.lanes, unroll: 1 };
            }
            let loops = [&summed[..], &statement.loops].concat();
            (breakdown, _) =
                self.cost(&mut Statement { loops, reduction: *reduction, ..statement.with_body(Expr::clone(term)) });
            cost = breakdown.work();
        }
        Candidate { statement, cost, breakdown, runner_up: None }
    }

    fn scan_of_an_axis(&mut self, statement: &Statement, along: IndexVar) -> Candidate {
        // A sum at the top would otherwise be added up in the result.
        let statement = statement.with_body(Expr::apply(Operator::Everywhere, [statement.body.clone()]));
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
        let body = self.insert_conversions(&best.statement);
        Candidate { statement: Statement { body, ..best.statement }, ..best }
    }
}
