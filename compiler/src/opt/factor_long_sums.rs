//! Factors each `long` sum that a loop carries, so that its error does not grow with its length.
//!
//! ```text
//! for k in 0..n { total += x[k] }      if the range is short { the loop as it was } else {
//!                                          for each group of runs {
//!                                              for each run of the group { group += the sum of the run }
//!                                              total += group, compensated
//!                                          }
//!                                      }
//! ```
//!
//! The loop over a run is the loop as it was tuned. No accumulator of a long sum is added to more than [`RUN`] times without
//! compensation.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    Builder, ForAttributes, ForOp, Function, IfOp, OpData, OpKind, Opcode, Predicate, Region, Rewrite, Rewriter, Value,
    Values, WhileOp,
};

use super::trip_count::trip_count;
use crate::lower::reduction::{ReductionLoop, compensated};

/// The additions to an accumulator in a run. They lose at most 12 roundings, and a few at random.
const RUN: i64 = 32;

/// The runs in a group, which share the cost of a compensated addition.
const GROUP: i64 = 16;

pub fn run(function: &Function) -> Function {
    let mut pass = Factorer(Rewriter::new(function));
    pass.body();
    pass.0.finish()
}

struct Factorer<'a>(Rewriter<'a>);

fn is_long(op: &OpData) -> bool {
    matches!(op.kind, OpKind::For { long_sum_threshold: Some(_), .. } | OpKind::While { long_sum_threshold: Some(_) })
}

fn is_a_sum(function: &Function, value: Value) -> bool {
    function.ty(value).element().is_float()
}

impl<'a> Rewrite<'a> for Factorer<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.0
    }

    fn op(&mut self, op: &'a OpData) {
        let old = self.0.old;
        let results = match op.opcode {
            _ if !is_long(op) => return self.copy(op),
            Opcode::While => self.compensate_each_step(op),
            _ => {
                let sum: ForOp = op.cast();
                let steps = (RUN / additions(old, sum.body, 1)).max(1);
                if trips(old, sum).is_some_and(|trips| trips <= steps) {
                    return self.copy_with(op, ForOp { long_sum_threshold: None, ..sum }.kind());
                }
                self.factor(ReductionLoop(sum), steps * sum.step)
            }
        };
        self.0.set_each(&op.results, &results);
    }
}

impl<'a> Factorer<'a> {
    /// Each run covers `span` values of the loop's index.
    fn factor(&mut self, sum: ReductionLoop<'a>, span: i64) -> Values {
        let (bounds, initial) = (self.0.get_each([sum.0.lower, sum.0.upper]), &self.0.all(sum.0.carried));
        let threshold = sum.0.long_sum_threshold.unwrap_or(1);
        // Only an innermost sum gets a loop of its own for short rows, or the code would double at each depth.
        let mut has_long_loops = false;
        self.0.old.walk(sum.0.body, &mut |inner| has_long_loops |= is_long(inner));
        let totals = if has_long_loops {
            self.in_runs(sum, bounds, initial, span)
        } else {
            // A tail has been cut off the range, and is less than a step. So the range is measured with one step more.
            let short = span.max(threshold - sum.0.step + 1);
            let length = self.0.new.sub(bounds[1], bounds[0]);
            let is_short = self.0.new.compare_with(Predicate::LessOrEqual, length, short);
            let [plain, factored] = [true, false].map(|is_plain| {
                self.0.new.open();
                let totals = if is_plain {
                    sum.partial(self, bounds, 1, ForAttributes::default())
                } else {
                    self.in_runs(sum, bounds, initial, span)
                };
                self.0.new.close(&totals)
            });
            // A range that starts anywhere is a sparse row, and few of those are long.
            let is_a_row = threshold > 1 && self.0.old.integer_constant(sum.0.lower).is_none();
            let types = self.0.old.types(sum.0.carried);
            self.0.new.op(IfOp { is_likely: is_a_row, ..IfOp::new(is_short, plain, factored) }, &types)
        };
        let builder = &mut self.0.new;
        let onto_initial = |(&initial, &total): (&Value, &Value)| match builder.function().float_constant(initial) {
            Some(0.0) => total,
            _ => sum.combine(builder, initial, total),
        };
        initial.iter().zip(&totals).map(onto_initial).collect()
    }

    /// The totals of the range alone, which have the types of those that are `initial`.
    fn in_runs(&mut self, sum: ReductionLoop<'a>, [low, high]: [Value; 2], initial: &[Value], span: i64) -> Values {
        let until = |builder: &mut Builder, start: Value, length: i64| {
            let end = builder.offset(start, length);
            [start, builder.arith(Opcode::Min, &[end, high])]
        };
        let empty = sum.identities(&mut self.0.new, initial);
        let carried = [&empty[..], &empty].concat();
        let (group, current) = self.0.new.open_for(&carried);
        let runs = until(&mut self.0.new, group, span * GROUP);
        let (start, before) = self.0.new.open_for(&empty);
        let bounds = until(&mut self.0.new, start, span);
        let of_run = sum.partial(self, bounds, 1, ForAttributes::default());
        let builder = &mut self.0.new;
        let after = sum.combine_each(builder, &before, &of_run);
        let of_group = builder.close_for(runs, &empty, ForAttributes::with_step(span), &after);

        let mut next = current.clone();
        for (at, &term) in of_group.iter().enumerate() {
            let lost_at = of_group.len() + at;
            [next[at], next[lost_at]] = match is_a_sum(builder.function(), term) {
                true => compensated::add(builder, [current[at], current[lost_at]], term),
                false => [sum.combine(builder, current[at], term), current[lost_at]],
            };
        }
        builder.close_for([low, high], &carried, ForAttributes::with_step(span * GROUP), &next)[..empty.len()].into()
    }

    /// The steps of a `loop.while` cannot be counted out in runs, and are slow enough to hide a compensated addition.
    fn compensate_each_step(&mut self, op: &'a OpData) -> Values {
        let source: WhileOp = op.cast();
        let (old, mut carried) = (self.0.old, self.0.all(source.carried));
        let sums_among = |values: &[Value]| Vec::from_iter((0..values.len()).filter(|&at| is_a_sum(old, values[at])));
        let (carried_sums, passed_sums) = (sums_among(source.carried), sums_among(&op.results));
        let zero = |&at: &usize| self.0.new.constant(0, old.ty(source.carried[at]).clone());
        let zeros: Values = carried_sums.iter().map(zero).collect();
        carried.extend_from_slice(&zeros);

        self.0.new.open();
        let tested = self.0.new.params_like(&carried);
        let (state, lost) = tested.split_at(source.carried.len());
        let passed = [&self.inline(source.header, state)[..], lost].concat();
        let header = self.0.new.close(&passed);

        self.0.new.open();
        let current = self.0.new.params_like(&passed[1..]);
        let (state, lost) = current.split_at(op.results.len());
        let mut from_zero = Values::from_slice(state);
        passed_sums.iter().zip(&zeros).for_each(|(&at, &zero)| from_zero[at] = zero);
        let mut next = self.inline(source.body, &from_zero);
        for ((&carried_at, &passed_at), &lost) in carried_sums.iter().zip(&passed_sums).zip(lost) {
            let [total, lost] = compensated::add(&mut self.0.new, [state[passed_at], lost], next[carried_at]);
            next[carried_at] = total;
            next.push(lost);
        }
        self.0.new.close_while(&carried, header, &next)
    }
}

fn trips(function: &Function, ForOp { lower, upper, step, .. }: ForOp) -> Option<i64> {
    trip_count(function, lower, upper, step)
}

/// The most additions that one step of a loop's `body` makes to a total, which its parameters are from `first` on.
fn additions(function: &Function, body: Region, first: usize) -> i64 {
    let totals = function[body].params[first..].iter().filter(|&&param| is_a_sum(function, param));
    let mut counts = totals.map(|&total| (total, 0)).collect();
    count_additions(function, body, &mut counts).unwrap_or(1).clamp(1, RUN)
}

/// Notes in `counts` how many additions lead from a total to each value of `region`. Returns the most for what it yields.
fn count_additions(function: &Function, region: Region, counts: &mut FxHashMap<Value, i64>) -> Option<i64> {
    let most =
        |values: &[Value], counts: &FxHashMap<_, i64>| values.iter().filter_map(|own| counts.get(own)).max().copied();
    for op in function[region].ops.iter().map(|&op| &function[op]) {
        let before = most(&op.operands, counts);
        let after = match op.opcode {
            Opcode::If => op.regions.iter().filter_map(|&branch| count_additions(function, branch, counts)).max(),
            Opcode::For => before.map(|before| {
                let inner: ForOp = op.cast();
                before + trips(function, inner).map_or(RUN, |trips| trips.min(RUN) * additions(function, inner.body, 1))
            }),
            Opcode::While => before.map(|before| before + RUN),
            opcode => before.map(|before| before + i64::from(matches!(opcode, Opcode::Add | Opcode::Fma))),
        };
        counts.extend(after.into_iter().flat_map(|count| op.results.iter().map(move |&result| (result, count))));
    }
    most(&function[region].yields, counts)
}
