//! Whether a statement multiplies in the order in which it is written.
//!
//! ```text
//! y = sum[i]((x[i] * s) * (x[i] * s))        y = s * s * sum[i](x[i] * x[i])
//! ```
//!
//! The second is cheaper, but overflows where `x` is huge and `s` tiny. So a statement that can be regrouped is planned both
//! ways, and the regrouped steps are *range-checked*: if a float leaves its range in them, the call runs again as it is written.
//! Where that cannot be done, a statement is regrouped only if the written order is out of the question.

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Scalar, TensorType};

use super::product::{Grouping, Product};
use crate::planner::search::loop_order::Candidate;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Expr, Fill, Indexed, Statement, Step, TensorVar};

/// A written order that costs more than this many times another is never run.
const PROHIBITIVE: f64 = 100.0;

/// Another order must save this share, since estimates are rough, and these cycles for its range check.
const LEAST_SAVING: f64 = 0.05;
const CHECKING: f64 = 60.0;

/// What planning a statement one way has added to the plan. Its temporaries stay among the steps, where nothing may need them.
struct Trial {
    first_step: usize,
    last: Step,
    result: TensorVar,
    cycles: f64,
    chosen: Vec<(TensorVar, Candidate)>,
    conversions: FxHashMap<(TensorVar, TensorType), TensorVar>,
    finite: FxHashSet<TensorVar>,
}

fn any_product(body: &Expr, test: fn(&Product) -> bool) -> bool {
    body.any(&mut |node| Product::is_compound(node) && test(&Product::of(node, Grouping::Free)))
}

/// A back end multiplies constants as it compiles, which raises no flag in the call.
fn constants_may_leave_the_range(product: &Product) -> bool {
    /// What is assumed of a size, or of a function of constants.
    const UNKNOWN_EXPONENT: f64 = 100.0;
    let exponent = |factor: &Expr| match factor.fill() {
        Fill::Constant(constant) => constant.to_f64().abs().log2().abs(),
        _ => UNKNOWN_EXPONENT,
    };
    let is_constant = |factor: &&Expr| factor.accesses().is_empty() && factor.indices().is_empty();
    let exponents = Vec::from_iter(product.factors.iter().filter(is_constant).map(exponent));
    let least_normal = if product.element.part() == Scalar::F64 { f64::MIN_EXP } else { f32::MIN_EXP };
    exponents.len() > 1 && exponents.iter().sum::<f64>() >= f64::from(-least_normal)
}

impl Planner<'_> {
    /// Outside a trial, costs are only compared, and count on the cheapest grouping.
    pub fn grouping(&self) -> Grouping {
        self.trial.unwrap_or(Grouping::Free)
    }

    /// Plans a statement and the temporaries that it needs. Returns its result, whose index widths are now settled.
    pub fn plan(&mut self, statement: Statement) -> TensorVar {
        self.plan_writing(statement, false)
    }

    /// The same for a statement that `overwrites` an `inout`, or not.
    pub fn plan_writing(&mut self, statement: Statement, overwrites: bool) -> TensorVar {
        if self.trial.is_some() || !any_product(&statement.body, Product::can_regroup) {
            return self.plan_as_grouped(statement);
        }
        let [written, mut free] = [Grouping::Written, Grouping::Free]
            .map(|grouping| self.try_as(grouping, |this| this.plan_as_grouped(statement.clone())));
        let can_check = self.machine.as_cpu().is_some_and(|cpu| cpu.has_float_flags)
            && self.can_start_again
            && self.guidance.allows(Optimisation::Regrouping)
            && !any_product(&statement.body, constants_may_leave_the_range);
        let is_range_checked = written.cycles <= PROHIBITIVE * free.cycles;
        if overwrites && is_range_checked && can_check {
            free = self.try_as(Grouping::Free, |this| this.plan_through_a_temporary(&statement));
        }
        let pays = !is_range_checked || can_check && free.cycles + CHECKING < (1.0 - LEAST_SAVING) * written.cycles;
        let (winner, loser) = if pays { (free, written) } else { (written, free) };
        self.steps.push(winner.last);
        let regrouped = winner.first_step..self.steps.len() - usize::from(overwrites);
        for step in self.steps[regrouped].iter_mut().filter(|_| pays && is_range_checked) {
            if let Step::Compute(statement) = step {
                statement.is_range_checked = true;
            }
        }
        self.chosen.extend(loser.chosen.into_iter().chain(winner.chosen));
        (self.conversions, self.finite) = (winner.conversions, winner.finite);
        self.cycles += winner.cycles;
        winner.result
    }

    /// Has the last step only move what the others have computed, so that those can be range-checked before anything is overwritten.
    fn plan_through_a_temporary(&mut self, statement: &Statement) -> TensorVar {
        let ty = &statement.result.ty;
        let term =
            TensorVar::new(&format!("{}_term", statement.result.name), TensorType::dense(ty.element, ty.shape.clone()));
        let term = self.plan_as_grouped(Statement { result: term, ..statement.with_body(statement.body.clone()) });
        self.plan_as_grouped(Statement {
            body: Expr::Read(Access::new(&term, &statement.indices)),
            ..statement.clone()
        })
    }

    /// Runs `plan` with this `grouping`, and takes back all that would sway another trial.
    fn try_as(&mut self, grouping: Grouping, plan: impl FnOnce(&mut Self) -> TensorVar) -> Trial {
        let (first_step, cycles, effort) = (self.steps.len(), std::mem::take(&mut self.cycles), self.effort);
        let (conversions, finite) = (self.conversions.clone(), self.finite.clone());
        self.trial = Some(grouping);
        let result = plan(self);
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
