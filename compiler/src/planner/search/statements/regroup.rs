//! Decides whether a statement multiplies in the order in which it is written, or is *regrouped* (reassociated).
//!
//! ```text
//! y = sum[i]((x[i] * s) * (x[i] * s))        y = s * s * sum[i](x[i] * x[i])
//! ```
//!
//! The second is cheaper, but overflows where `x` is huge and `s` tiny. So a statement that can be regrouped is planned
//! both ways, and the regrouped steps are *range-checked*: if the processor's flags show that a float overflowed or
//! underflowed in them, the call runs again in the written order. Where no such check is possible, a statement is
//! regrouped only if the written order would be prohibitively slow.

use rustc_hash::{FxHashMap, FxHashSet};
use sparsec_dialects::{Scalar, TensorType};

use crate::planner::schedule::candidate::Candidate;
use crate::planner::search::flat_product::{FlatProduct, Grouping};
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Expr, Fill, Indexed, Operator, Statement, Step, TensorVar};

/// A written order that costs more than this many times the regrouped one is never run, not even after an overflow.
const PROHIBITIVE_RATIO: f64 = 100.0;

/// Regrouping must save at least this share of the written order's cost, since estimates are rough.
const LEAST_SAVING: f64 = 0.05;
/// The cost of a range check, which regrouping must also repay.
const RANGE_CHECK_CYCLES: f64 = 60.0;

/// The memory that a statement writes its result to.
#[derive(Clone, Copy, PartialEq)]
pub enum ResultMemory {
    Fresh,
    /// It may be that of an `inout` parameter. Once that is overwritten, the call cannot run again.
    Inout,
}

/// What planning a statement with one grouping added to the planner, set aside until the winner is known.
///
/// The temporaries of both trials stay in `Planner::steps`. The loser's are dropped at the end, since nothing reads
/// them.
struct GroupingTrial {
    /// The position in `Planner::steps` of the first step that this trial added.
    first_step: usize,
    /// The statement itself, which is taken back out of the steps.
    last_step: Step,
    result: TensorVar,
    cycles: f64,
    chosen: Vec<(TensorVar, Candidate)>,
    conversions: FxHashMap<(TensorVar, TensorType), TensorVar>,
    finite: FxHashSet<TensorVar>,
}

/// Whether `test` holds for any product or reduction in `body`, once it is fully flattened.
fn any_product(body: &Expr, test: fn(&FlatProduct) -> bool) -> bool {
    body.any(&mut |node| FlatProduct::is_compound(node) && test(&FlatProduct::flatten(node, Grouping::Free)))
}

/// Whether the constant factors of `product` could overflow or underflow when multiplied together. A back end folds
/// them as it compiles, which raises no flag during the call, so a range check would miss that.
fn constants_may_leave_the_range(product: &FlatProduct) -> bool {
    /// The binary exponent that is assumed for a constant of unknown value: a size, or a function of constants.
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
    /// The grouping that the search may use. Outside a trial it is `Free`: either the statement cannot be regrouped, or
    /// costs are only being compared, and should assume the cheapest grouping.
    pub fn grouping(&self) -> Grouping {
        self.trial_grouping.unwrap_or(Grouping::Free)
    }

    /// Plans a statement that writes fresh memory, and appends it to the steps after the temporaries that it needs.
    /// Returns its result, whose index widths are then settled.
    pub fn plan(&mut self, statement: Statement) -> TensorVar {
        self.plan_into(statement, ResultMemory::Fresh)
    }

    /// Like [`Planner::plan`], for a statement that writes this kind of `memory`.
    pub fn plan_into(&mut self, mut statement: Statement, memory: ResultMemory) -> TensorVar {
        // A dense result has the fill value wherever its body is absent, and its loops can skip those points.
        if let Expr::Apply(Operator::Everywhere, operands) = &statement.body
            && statement.result.ty.encoding.is_dense()
            && operands[0].fill() == Fill::ZERO
        {
            statement.body = operands[0].clone();
        }
        if self.trial_grouping.is_some() || !any_product(&statement.body, FlatProduct::can_regroup) {
            return self.plan_with_current_grouping(statement);
        }
        let [written, mut free] = [Grouping::Written, Grouping::Free]
            .map(|grouping| self.try_grouping(grouping, |this| this.plan_with_current_grouping(statement.clone())));
        let overwrites_inout = memory == ResultMemory::Inout;
        let can_check = self.machine.as_cpu().is_some_and(|cpu| cpu.has_float_flags)
            && self.can_rerun
            && self.guidance.allows(Optimisation::Regrouping)
            && !any_product(&statement.body, constants_may_leave_the_range);
        let is_range_checked = written.cycles <= PROHIBITIVE_RATIO * free.cycles;
        if overwrites_inout && is_range_checked && can_check {
            free = self.try_grouping(Grouping::Free, |this| this.plan_through_a_temporary(&statement));
        }
        let should_regroup =
            !is_range_checked || can_check && free.cycles + RANGE_CHECK_CYCLES < (1.0 - LEAST_SAVING) * written.cycles;
        let (winner, loser) = if should_regroup { (free, written) } else { (written, free) };
        self.steps.push(winner.last_step);
        // The step that overwrites an `inout` only moves values, so it needs no check.
        let regrouped = winner.first_step..self.steps.len() - usize::from(overwrites_inout);
        for step in self.steps[regrouped].iter_mut().filter(|_| should_regroup && is_range_checked) {
            if let Step::Compute(statement) = step {
                statement.is_range_checked = true;
            }
        }
        self.chosen.extend(loser.chosen.into_iter().chain(winner.chosen));
        (self.conversions, self.finite) = (winner.conversions, winner.finite);
        self.cycles += winner.cycles;
        winner.result
    }

    /// Plans `statement` as a computation into a temporary, and a last step that only copies or adds that to the
    /// result. The computation can then be range-checked before an `inout` is overwritten.
    fn plan_through_a_temporary(&mut self, statement: &Statement) -> TensorVar {
        let ty = &statement.result.ty;
        let term =
            TensorVar::new(&format!("{}_term", statement.result.name), TensorType::dense(ty.element, ty.shape.clone()));
        let term =
            self.plan_with_current_grouping(Statement { result: term, ..statement.with_body(statement.body.clone()) });
        self.plan_with_current_grouping(Statement {
            body: Expr::Read(Access::new(&term, &statement.indices)),
            ..statement.clone()
        })
    }

    /// Runs `plan` with this `grouping`, and then takes back each change to the planner that would influence another
    /// trial.
    fn try_grouping(&mut self, grouping: Grouping, plan: impl FnOnce(&mut Self) -> TensorVar) -> GroupingTrial {
        let (first_step, cycles, effort) = (self.steps.len(), std::mem::take(&mut self.cycles), self.effort);
        let (conversions, finite) = (self.conversions.clone(), self.finite.clone());
        self.trial_grouping = Some(grouping);
        let result = plan(self);
        (self.trial_grouping, self.effort) = (None, effort);
        let new_statements = self.steps[first_step..].iter().filter_map(Step::as_statement);
        GroupingTrial {
            first_step,
            chosen: new_statements.filter_map(|statement| self.chosen.remove_entry(&statement.result)).collect(),
            last_step: self.steps.pop().expect("the statement comes last"),
            result,
            cycles: std::mem::replace(&mut self.cycles, cycles),
            conversions: std::mem::replace(&mut self.conversions, conversions),
            finite: std::mem::replace(&mut self.finite, finite),
        }
    }
}
