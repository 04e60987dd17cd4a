//! Splits each long sum into short partial sums, so that its rounding error does not grow with its length. A *long sum*
//! is a float that is carried by a loop with the attribute `long`.
//!
//! ```text
//! for k in 0..n [long] {        if n is small { the original loop } else {
//!   total += x[k]                 for each group of 16 runs {
//! }                                 for each run of 32 terms in the group {
//!                                     group_sum += the original loop, over the run
//!                                   }
//!                                   total += group_sum, with Kahan's compensation
//!                                 }
//!                               }
//! ```
//!
//! The pass follows `vectorize` and `unroll`, so the loop over a run keeps its vectors and accumulators. No accumulator
//! of a long sum is added to more than [`ADDITIONS_PER_RUN`] times without compensation.

use rustc_hash::FxHashMap;
use sparsec_dialects::{
    Builder, ForAttributes, ForOp, Function, IfOp, OpData, OpKind, Opcode, Predicate, Region, Rewrite, Rewriter, Value,
    Values, WhileOp,
};

use crate::analysis::trip_count::trip_count;
use crate::lower::reduction::{ReductionLoop, compensated};

/// How many additions a run makes to one accumulator. Its error is at most 12 roundings, and only a few if they are
/// random.
const ADDITIONS_PER_RUN: i64 = 32;

/// How many runs share the cost of one compensated addition.
const RUNS_PER_GROUP: i64 = 16;

pub fn run(function: &Function) -> Function {
    let mut pass = Factorer(Rewriter::new(function));
    pass.body();
    pass.0.finish()
}

struct Factorer<'a>(Rewriter<'a>);

fn is_long(op: &OpData) -> bool {
    matches!(op.kind, OpKind::For { long_sum_threshold: Some(_), .. } | OpKind::While { long_sum_threshold: Some(_) })
}

/// Whether a loop-carried `value` of a `long` loop is one of its sums. Its other values, such as flags, are not floats.
fn is_a_sum(function: &Function, value: Value) -> bool {
    function.ty(value).element().is_float()
}

impl<'a> Rewrite<'a> for Factorer<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.0
    }

    fn op(&mut self, op: &'a OpData) {
        let old = self.0.source;
        let results = match op.opcode {
            _ if !is_long(op) => return self.copy(op),
            Opcode::While => self.compensate_each_iteration(op),
            _ => {
                let sum: ForOp = op.cast();
                let iterations_per_run = (ADDITIONS_PER_RUN / additions_per_iteration(old, sum.body, 1)).max(1);
                if constant_trip_count(old, sum).is_some_and(|trips| trips <= iterations_per_run) {
                    return self.copy_with(op, ForOp { long_sum_threshold: None, ..sum }.kind());
                }
                self.factor(ReductionLoop(sum), iterations_per_run * sum.step)
            }
        };
        self.0.set_each(&op.results, &results);
    }
}

impl<'a> Factorer<'a> {
    /// Emits the factored form of the loop `sum`, and returns its results. Each run advances the induction variable by
    /// `run_length`.
    fn factor(&mut self, sum: ReductionLoop<'a>, run_length: i64) -> Values {
        let (bounds, initial) = (self.0.get_each([sum.0.lower, sum.0.upper]), &self.0.all(sum.0.carried));
        let threshold = sum.0.long_sum_threshold.unwrap_or(1);
        // Only an innermost long sum gets a second, plain loop for short ranges. Otherwise the code would double in
        // size at each nesting level.
        let mut has_long_loops = false;
        self.0.source.walk(sum.0.body, &mut |inner| has_long_loops |= is_long(inner));
        let totals = if has_long_loops {
            self.sum_in_runs(sum, bounds, initial, run_length)
        } else {
            // The threshold applies to the range as it was before `vectorize` and `unroll`, which may have moved up to
            // `step - 1` iterations into a remainder loop.
            let max_short_length = run_length.max(threshold - sum.0.step + 1);
            let length = self.0.builder.sub(bounds[1], bounds[0]);
            let is_short = self.0.builder.compare_with(Predicate::LessOrEqual, length, max_short_length);
            let [plain, factored] = [true, false].map(|is_plain| {
                self.0.builder.open();
                let totals = if is_plain {
                    sum.partial(self, bounds, 1, ForAttributes::default())
                } else {
                    self.sum_in_runs(sum, bounds, initial, run_length)
                };
                self.0.builder.close(&totals)
            });
            // A range whose lower bound is not a constant is a row of a sparse tensor, and few rows are long.
            let is_a_row = threshold > 1 && self.0.source.integer_constant(sum.0.lower).is_none();
            let types = self.0.source.types(sum.0.carried);
            self.0.builder.op(IfOp { is_likely: is_a_row, ..IfOp::new(is_short, plain, factored) }, &types)
        };
        let builder = &mut self.0.builder;
        let onto_initial = |(&initial, &total): (&Value, &Value)| match builder.function().float_constant(initial) {
            Some(0.0) => total,
            _ => sum.combine(builder, initial, total),
        };
        initial.iter().zip(&totals).map(onto_initial).collect()
    }

    /// Emits the loops over groups and runs, and returns the totals of the range. They do not include `initial`, which
    /// only gives their types.
    fn sum_in_runs(
        &mut self,
        sum: ReductionLoop<'a>,
        [lower, upper]: [Value; 2],
        initial: &[Value],
        run_length: i64,
    ) -> Values {
        let clamped_range = |builder: &mut Builder, start: Value, length: i64| {
            let end = builder.offset(start, length);
            [start, builder.arith(Opcode::Min, &[end, upper])]
        };
        let identities = sum.identities(&mut self.0.builder, initial);
        // The loop over groups carries the totals, followed by the rounding error of each.
        let carried = [&identities[..], &identities].concat();
        let (group, current) = self.0.builder.open_for(&carried);
        let runs = clamped_range(&mut self.0.builder, group, run_length * RUNS_PER_GROUP);
        let (start, before) = self.0.builder.open_for(&identities);
        let bounds = clamped_range(&mut self.0.builder, start, run_length);
        let run_totals = sum.partial(self, bounds, 1, ForAttributes::default());
        let builder = &mut self.0.builder;
        let after = sum.combine_each(builder, &before, &run_totals);
        let group_totals = builder.close_for(runs, &identities, ForAttributes::with_step(run_length), &after);

        let mut next = current.clone();
        for (position, &term) in group_totals.iter().enumerate() {
            let error_position = group_totals.len() + position;
            [next[position], next[error_position]] = match is_a_sum(builder.function(), term) {
                true => compensated::add(builder, [current[position], current[error_position]], term),
                false => [sum.combine(builder, current[position], term), current[error_position]],
            };
        }
        let attributes = ForAttributes::with_step(run_length * RUNS_PER_GROUP);
        builder.close_for([lower, upper], &carried, attributes, &next)[..identities.len()].into()
    }

    /// Emits a `loop.while` that adds to its sums with compensation in every iteration, and returns its results. Such a
    /// loop has no trip count to split into runs, and its iterations are slow enough to hide the extra additions.
    fn compensate_each_iteration(&mut self, op: &'a OpData) -> Values {
        let source: WhileOp = op.cast();
        let (old, mut carried) = (self.0.source, self.0.all(source.carried));
        let sums_among =
            |values: &[Value]| Vec::from_iter((0..values.len()).filter(|&position| is_a_sum(old, values[position])));
        let (carried_sums, passed_sums) = (sums_among(source.carried), sums_among(&op.results));
        let zero = |&position: &usize| self.0.builder.constant(0, old.ty(source.carried[position]).clone());
        let zeros: Values = carried_sums.iter().map(zero).collect();
        carried.extend_from_slice(&zeros);

        self.0.builder.open();
        let tested = self.0.builder.params_like(&carried);
        let (state, errors) = tested.split_at(source.carried.len());
        let passed = [&self.inline(source.header, state)[..], errors].concat();
        let header = self.0.builder.close(&passed);

        self.0.builder.open();
        let current = self.0.builder.params_like(&passed[1..]);
        let (state, errors) = current.split_at(op.results.len());
        let mut from_zero = Values::from_slice(state);
        passed_sums.iter().zip(&zeros).for_each(|(&position, &zero)| from_zero[position] = zero);
        let mut next = self.inline(source.body, &from_zero);
        for ((&carried_position, &passed_position), &error) in carried_sums.iter().zip(&passed_sums).zip(errors) {
            let [total, error] =
                compensated::add(&mut self.0.builder, [state[passed_position], error], next[carried_position]);
            next[carried_position] = total;
            next.push(error);
        }
        self.0.builder.close_while(&carried, header, &next)
    }
}

fn constant_trip_count(function: &Function, ForOp { lower, upper, step, .. }: ForOp) -> Option<i64> {
    trip_count(function, lower, upper, step)
}

/// Returns the most additions that one iteration of `body` makes to any one sum, between 1 and [`ADDITIONS_PER_RUN`].
/// The loop-carried values are the parameters from position `first_carried` on.
fn additions_per_iteration(function: &Function, body: Region, first_carried: usize) -> i64 {
    let totals = function[body].params[first_carried..].iter().filter(|&&param| is_a_sum(function, param));
    let mut counts = totals.map(|&total| (total, 0)).collect();
    count_additions(function, body, &mut counts).unwrap_or(1).clamp(1, ADDITIONS_PER_RUN)
}

/// Records in `counts` the length of the chain of additions from a loop-carried sum to each value of `region`. Returns
/// the longest chain to a yielded value, or `None` if none of them depends on a sum.
fn count_additions(function: &Function, region: Region, counts: &mut FxHashMap<Value, i64>) -> Option<i64> {
    let longest_chain = |values: &[Value], counts: &FxHashMap<_, i64>| {
        values.iter().filter_map(|value| counts.get(value)).max().copied()
    };
    for op in function[region].ops.iter().map(|&op| &function[op]) {
        let before = longest_chain(&op.operands, counts);
        let after = match op.opcode {
            Opcode::If => op.regions.iter().filter_map(|&branch| count_additions(function, branch, counts)).max(),
            Opcode::For => before.map(|before| {
                let inner: ForOp = op.cast();
                before
                    + constant_trip_count(function, inner).map_or(ADDITIONS_PER_RUN, |trips| {
                        trips.min(ADDITIONS_PER_RUN) * additions_per_iteration(function, inner.body, 1)
                    })
            }),
            Opcode::While => before.map(|before| before + ADDITIONS_PER_RUN),
            opcode => before.map(|before| before + i64::from(matches!(opcode, Opcode::Add | Opcode::Fma))),
        };
        counts.extend(after.into_iter().flat_map(|count| op.results.iter().map(move |&result| (result, count))));
    }
    longest_chain(&function[region].yields, counts)
}
