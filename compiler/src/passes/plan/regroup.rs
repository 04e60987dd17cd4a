//! Whether a statement multiplies in the order in which it is written.
//!
//! ```text
//! y = sum[i]((x[i] * s) * (x[i] * s))        y = s * s * sum[i](x[i] * x[i])
//! ```
//!
//! The second is cheaper, but overflows where `x` is huge and `s` tiny. So a statement that can be regrouped is planned both
//! ways, and the regrouped steps are *watched*: if a float leaves its range in them, the call runs again as it is written.
//! Where that cannot be done, a statement is regrouped only if the written order is out of the question.

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::TensorType;

use super::order::Candidate;
use super::product::{Grouping, Product};
use super::{Optimisation, Planner};
use crate::algebra::{Expr, Statement, Step, Tensor};

/// A written order that costs more than this many times another is never run.
const PROHIBITIVE: f64 = 100.0;

/// Another order must save this share, since estimates are rough, and these cycles for its watch.
const LEAST_SAVING: f64 = 0.05;
const WATCHING: f64 = 60.0;

/// What planning a statement one way has added to the plan. Its temporaries stay among the steps, where nothing may need them.
struct Trial {
    first_step: usize,
    last: Step,
    result: Tensor,
    cycles: f64,
    chosen: Vec<(Tensor, Candidate)>,
    conversions: FxHashMap<(Tensor, TensorType), Tensor>,
    finite: FxHashSet<Tensor>,
}

fn can_regroup(body: &Expr) -> bool {
    body.any(&mut |node| Product::is_compound(node) && Product::of(node, Grouping::Free).can_regroup())
}

impl Planner<'_> {
    /// Outside a trial, costs are only compared, and count on the cheapest grouping.
    pub(super) fn grouping(&self) -> Grouping {
        self.trial.unwrap_or(Grouping::Free)
    }

    /// Plans a statement and the temporaries that it needs. Returns its result, whose index widths are now settled.
    pub(super) fn plan(&mut self, statement: Statement) -> Tensor {
        if self.trial.is_some() || !can_regroup(&statement.body) {
            return self.plan_as_grouped(statement);
        }
        let [written, free] = [Grouping::Written, Grouping::Free].map(|grouping| self.try_as(grouping, &statement));
        let can_watch =
            self.machine.has_float_flags && self.can_start_again && self.guidance.allows(Optimisation::Regrouping);
        let is_watched = written.cycles <= PROHIBITIVE * free.cycles;
        let pays = !is_watched || can_watch && free.cycles + WATCHING < (1.0 - LEAST_SAVING) * written.cycles;
        let (winner, loser) = if pays { (free, written) } else { (written, free) };
        self.steps.push(winner.last);
        for step in self.steps[winner.first_step..].iter_mut().filter(|_| pays && is_watched) {
            if let Step::Compute(statement) = step {
                statement.is_watched = true;
            }
        }
        self.chosen.extend(loser.chosen.into_iter().chain(winner.chosen));
        (self.conversions, self.finite) = (winner.conversions, winner.finite);
        self.cycles += winner.cycles;
        winner.result
    }

    /// Plans `statement` with this `grouping`, and takes back all that would sway another trial.
    fn try_as(&mut self, grouping: Grouping, statement: &Statement) -> Trial {
        let (first_step, cycles, effort) = (self.steps.len(), std::mem::take(&mut self.cycles), self.effort);
        let (conversions, finite) = (self.conversions.clone(), self.finite.clone());
        self.trial = Some(grouping);
        let result = self.plan_as_grouped(statement.clone());
        (self.trial, self.effort) = (None, effort);
        let made = self.steps[first_step..].iter().filter_map(Step::as_statement);
        Trial {
            first_step,
            chosen: made.filter_map(|own| self.chosen.remove_entry(&own.result)).collect(),
            last: self.steps.pop().expect("the statement comes last"),
            result,
            cycles: std::mem::replace(&mut self.cycles, cycles),
            conversions: std::mem::replace(&mut self.conversions, conversions),
            finite: std::mem::replace(&mut self.finite, finite),
        }
    }
}
