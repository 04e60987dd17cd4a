//! Lets a long call be interrupted, by adding a `loop.poll` wherever too much work could otherwise pass without one.
//!
//! A poll costs a few loads, so it goes in the outermost loop that polls often enough. A loop with cheap iterations is
//! strip-mined, which leaves its body unchanged:
//!
//! ```text
//! for i in lower..upper { ... }        for first in lower..upper [step = 4096] {
//!                                        poll
//!                                        for i in first..min(first + 4096, upper) { ... }
//!                                      }
//! ```
//!
//! The pass changes only functions with the attribute `longest_loop`, which bounds the trip count of a loop over one
//! index. [`WorkBound`] computes that attribute, and omits it for a function that is sure to finish quickly.

mod work_bound;

use sparsec_dialects::{
    AllocateOp, CompareOp, ForAttributes, ForOp, Function, FunctionAttributes, IfOp, OpData, Opcode, PollOp, Predicate,
    Region, Rewrite, Rewriter, Type, Value, Values, WhileOp,
};

pub use self::work_bound::WorkBound;
use crate::analysis::span::max_span;

/// How many operations may run between two polls: a few tenths of a second.
const MAX_OPS_BETWEEN_POLLS: f64 = (1 << 28) as f64;

/// The cost of a call to the runtime, in operations.
const RUNTIME_CALL_COST: f64 = 100.0;

/// Roughly the most iterations of a binary search, or of a loop over the set bits of a word.
const SHORT_LOOP: f64 = 64.0;

/// The fewest iterations in a strip. Shorter strips would cost more than the polls that they save.
const SHORTEST_STRIP: i64 = 4;

/// The largest loop body, in operations, that gets a second copy for ranges that fit in one strip. A larger body hides
/// the cost of its strips, and a copy of it would be slow to compile.
const MAX_COPIED_OPS: usize = 80;

pub fn run(function: &Function) -> Function {
    let Some(longest_loop) = function.attributes.longest_loop else { return function.clone() };
    let mut pass = PollInserter { rewriter: Rewriter::new(function), longest_loop: longest_loop as f64, depth: 0 };
    pass.body();
    pass.rewriter.finish()
}

/// The attributes that a function derived from `function`, such as an outlined task, needs in order to be given polls
/// too.
pub fn inherited_attributes(function: &Function) -> FunctionAttributes {
    FunctionAttributes { longest_loop: function.attributes.longest_loop, ..FunctionAttributes::default() }
}

struct PollInserter<'a> {
    rewriter: Rewriter<'a>,
    /// The function's attribute `longest_loop`.
    longest_loop: f64,
    /// How many loops are around the current operation.
    depth: usize,
}

fn is_a_loop(op: &OpData) -> bool {
    matches!(op.opcode, Opcode::For | Opcode::While)
}

impl PollInserter<'_> {
    /// Bounds the trip count of the loop `op`. The range of a `loop.for` is taken to be no longer than `max_length`.
    fn max_trip_count(&self, op: &OpData, max_length: f64) -> f64 {
        let function = self.rewriter.source;
        if let Some(WhileOp { header, body, .. }) = op.dyn_cast() {
            let condition = function.defining_op::<CompareOp>(function[header].yields[0]);
            let visits_set_bits = condition.is_some_and(|compare| compare.predicate == Predicate::NotEqual);
            let mut is_search = op.results.iter().all(|&result| *function.ty(result) == Type::INDEX);
            function.walk(body, &mut |inner| is_search &= !inner.opcode.has_side_effect());
            return if visits_set_bits || is_search { SHORT_LOOP } else { self.longest_loop };
        }
        let ForOp { lower, upper, step, .. } = op.cast();
        let length = max_span(function, lower, upper).min(max_length);
        (length.max(0.0) / step as f64).ceil()
    }

    /// Bounds the number of operations in one execution of `regions`. A loop that is long enough to get a poll counts
    /// as one operation.
    fn unpolled_work(&self, regions: &[Region]) -> f64 {
        let function = self.rewriter.source;
        let op_work = |op: &OpData| match op.opcode {
            _ if is_a_loop(op) => {
                let loop_work = self.max_trip_count(op, self.longest_loop) * self.unpolled_work(&op.regions);
                if loop_work > MAX_OPS_BETWEEN_POLLS { 1.0 } else { loop_work }
            }
            Opcode::Clear | Opcode::Sort => RUNTIME_CALL_COST + self.longest_loop,
            Opcode::Allocate if op.cast::<AllocateOp>().is_zeroed => RUNTIME_CALL_COST + self.longest_loop,
            Opcode::Allocate | Opcode::Math | Opcode::Launch => RUNTIME_CALL_COST,
            _ => self.unpolled_work(&op.regions),
        };
        1.0 + regions.iter().flat_map(|&region| &function[region].ops).map(|&op| op_work(&function[op])).sum::<f64>()
    }

    /// Returns how many iterations of the loop `op` may run between polls, or `None` if the whole loop needs no poll.
    fn iterations_between_polls(&self, op: &OpData) -> Option<i64> {
        let iteration_work = self.unpolled_work(&op.regions);
        // An outermost loop may sweep a whole array, which can be longer than any one dimension.
        let max_length = if self.depth == 0 { f64::INFINITY } else { self.longest_loop };
        (self.max_trip_count(op, max_length) * iteration_work > MAX_OPS_BETWEEN_POLLS)
            .then_some((MAX_OPS_BETWEEN_POLLS / iteration_work) as i64)
    }

    /// Returns how deeply loops of more than [`SHORT_LOOP`] iterations are nested in `regions`.
    fn long_loop_depth(&self, regions: &[Region]) -> usize {
        let function = self.rewriter.source;
        let op_depth = |op: &OpData| {
            usize::from(is_a_loop(op) && self.max_trip_count(op, self.longest_loop) > SHORT_LOOP)
                + self.long_loop_depth(&op.regions)
        };
        regions.iter().flat_map(|&region| &function[region].ops).map(|&op| op_depth(&function[op])).max().unwrap_or(0)
    }

    fn poll(&mut self) {
        self.rewriter.builder.effect(PollOp::new());
    }
}

impl<'a> PollInserter<'a> {
    /// Emits the loop `op` in strips of at most `iterations` iterations, with a poll before each strip.
    fn strip_mine(&mut self, op: &'a OpData, iterations: i64) {
        let source @ ForOp { step, .. } = op.cast();
        let (bounds, initial) =
            (self.rewriter.get_each([source.lower, source.upper]), self.rewriter.all(source.carried));
        let width = step * iterations.min((1 << 32) / step);
        let mut body_size = 0;
        self.rewriter.source.walk(source.body, &mut |_| body_size += 1);
        let results = if self.depth == 1 || body_size > MAX_COPIED_OPS {
            self.emit_strips(source, width)
        } else {
            // An inner loop is entered often, and usually fits in one strip. A copy without strips makes that case cost
            // only one comparison.
            let length = self.rewriter.builder.sub(bounds[1], bounds[0]);
            let is_one_strip = self.rewriter.builder.compare_with(Predicate::LessOrEqual, length, width);
            let [whole, in_strips] = [true, false].map(|is_whole| {
                self.rewriter.builder.open();
                let results = if is_whole {
                    self.copy_with_bounds(source, bounds, &initial)
                } else {
                    self.emit_strips(source, width)
                };
                self.rewriter.builder.close(&results)
            });
            let types = self.rewriter.source.types(&op.results);
            self.rewriter.builder.op(IfOp { is_likely: true, ..IfOp::new(is_one_strip, whole, in_strips) }, &types)
        };
        self.rewriter.set_each(&op.results, &results);
    }

    /// Emits the loop `op` with other bounds and other initial loop-carried values.
    fn copy_with_bounds(&mut self, op: ForOp, bounds: [Value; 2], initial: &[Value]) -> Values {
        let (index, current) = self.rewriter.builder.open_for(initial);
        let next = self.inline(op.body, &[&[index], &current[..]].concat());
        self.rewriter.builder.close_for(bounds, initial, op.attributes(), &next)
    }

    /// Emits an outer loop that polls and then runs `op` over the next `width` values of its induction variable.
    fn emit_strips(&mut self, op: ForOp, width: i64) -> Values {
        let ([lower, upper], initial) = (self.rewriter.get_each([op.lower, op.upper]), self.rewriter.all(op.carried));
        let (first, carried) = self.rewriter.builder.open_for(&initial);
        self.poll();
        let builder = &mut self.rewriter.builder;
        let full_end = builder.offset(first, width);
        let end = builder.arith(Opcode::Min, &[full_end, upper]);
        let next = self.copy_with_bounds(op, [first, end], &carried);
        self.rewriter.builder.close_for([lower, upper], &initial, ForAttributes::with_step(width), &next)
    }

    fn poll_in_each_iteration(&mut self, op: &'a OpData) {
        let (old, operands) = (self.rewriter.source, self.rewriter.all(&op.operands));
        let (&body, header) = op.regions.split_last().expect("a loop has a body");
        let mut regions = Vec::from_iter((0..header.len()).map(|region_index| self.copy_region(op, region_index)));
        self.rewriter.builder.open();
        self.copy_params(&old[body].params);
        self.poll();
        self.ops(body);
        let next = self.rewriter.all(&old[body].yields);
        regions.push(self.rewriter.builder.close(&next));
        let results = self.rewriter.builder.append(op.kind.clone(), &operands, &regions, &old.types(&op.results));
        self.rewriter.set_each(&op.results, &results);
    }
}

impl<'a> Rewrite<'a> for PollInserter<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        if !is_a_loop(op) {
            return self.copy(op);
        }
        // Only the two innermost levels of long loops are strip-mined. Further out, a poll in each iteration is
        // negligible beside the work, and the bounds of a strip would only occupy registers.
        let (strip, is_hot) =
            (self.iterations_between_polls(op), op.opcode == Opcode::For && self.long_loop_depth(&op.regions) < 2);
        self.depth += 1;
        match strip {
            None => self.copy(op),
            Some(iterations @ SHORTEST_STRIP..) if is_hot => self.strip_mine(op, iterations),
            Some(_) => self.poll_in_each_iteration(op),
        }
        self.depth -= 1;
    }
}
