//! Lets a long call be interrupted: adds `loop.poll` wherever too much work could pass without one.
//!
//! A poll costs a few loads, so it goes as far out as it can. A loop of cheap iterations is strip-mined, and itself stays
//! as it was:
//!
//! ```text
//! loop.for %low, %high (%i: index) { ... }     loop.for %low, %high [step = 4096] (%first: index) {
//!                                                loop.poll
//!                                                loop.for %first, min(%first + 4096, %high) (%i: index) { ... }
//!                                              }
//! ```
//!
//! Only a function with the attribute `longest_loop` gets any. [`WorkBound`] leaves that off one that is sure to end soon.

mod bound;
mod span;

use sparsec_dialects::{
    AllocateOp, CompareOp, ForAttributes, ForOp, Function, FunctionAttributes, IfOp, OpData, Opcode, PollOp, Predicate,
    Region, Rewrite, Rewriter, Type, Value, Values, WhileOp,
};

pub use self::bound::WorkBound;
use self::span::span;

/// How many operations may run between two polls: a few tenths of a second.
const BETWEEN_POLLS: f64 = (1 << 28) as f64;

/// What a request to the runtime counts as, in operations.
const REQUEST: f64 = 100.0;

/// About the most iterations of a loop that searches, or goes through the bits of a word.
const SHORT_LOOP: f64 = 64.0;

/// Strips of fewer iterations cost more than the polls that they save.
const SHORTEST_STRIP: i64 = 4;

/// A loop of more operations hides the cost of its strips, and a second copy of it would be slow to compile.
const MAX_COPIED: usize = 80;

pub fn run(function: &Function) -> Function {
    let Some(longest) = function.attributes.longest_loop else { return function.clone() };
    let mut pass = Inserter { rewriter: Rewriter::new(function), longest: longest as f64, depth: 0 };
    pass.body();
    pass.rewriter.finish()
}

/// The attributes that a function which is made from `function` needs for this pass.
pub fn inherited(function: &Function) -> FunctionAttributes {
    FunctionAttributes { longest_loop: function.attributes.longest_loop, ..FunctionAttributes::default() }
}

struct Inserter<'a> {
    rewriter: Rewriter<'a>,
    longest: f64,
    /// How many loops are around the current operation.
    depth: usize,
}

fn is_a_loop(op: &OpData) -> bool {
    matches!(op.opcode, Opcode::For | Opcode::While)
}

impl Inserter<'_> {
    /// The most iterations of a loop.
    fn trips(&self, op: &OpData, is_outermost: bool) -> f64 {
        let function = self.rewriter.old;
        if let Some(WhileOp { header, body, .. }) = op.dyn_cast() {
            let condition = function.defining_op::<CompareOp>(function[header].yields[0]);
            let takes_bits = condition.is_some_and(|compare| compare.predicate == Predicate::NotEqual);
            let mut searches = op.results.iter().all(|&result| *function.ty(result) == Type::INDEX);
            function.walk(body, &mut |inner| searches &= !inner.opcode.has_side_effect());
            return if takes_bits || searches { SHORT_LOOP } else { self.longest };
        }
        // An outermost loop may go through a whole array, which is longer than any one index.
        let unknown = if is_outermost { f64::INFINITY } else { self.longest };
        let ForOp { lower, upper, step, .. } = op.cast();
        let length = span(function, lower, upper).min(unknown);
        (length.max(0.0) / step as f64).ceil()
    }

    /// The most operations in one run of these regions, but for the loops that poll.
    fn unpolled_work(&self, regions: &[Region]) -> f64 {
        let function = self.rewriter.old;
        let of_op = |op: &OpData| match op.opcode {
            _ if is_a_loop(op) => {
                let whole = self.trips(op, false) * self.unpolled_work(&op.regions);
                if whole > BETWEEN_POLLS { 1.0 } else { whole }
            }
            Opcode::Clear | Opcode::Sort => REQUEST + self.longest,
            Opcode::Allocate if op.cast::<AllocateOp>().is_zeroed => REQUEST + self.longest,
            Opcode::Allocate | Opcode::Math | Opcode::Launch => REQUEST,
            _ => self.unpolled_work(&op.regions),
        };
        1.0 + regions.iter().flat_map(|&region| &function[region].ops).map(|&op| of_op(&function[op])).sum::<f64>()
    }

    /// How many iterations of a loop may run between polls. `None` if all may.
    fn strip(&self, op: &OpData) -> Option<i64> {
        let each = self.unpolled_work(&op.regions);
        (self.trips(op, self.depth == 0) * each > BETWEEN_POLLS).then_some((BETWEEN_POLLS / each) as i64)
    }

    /// How deeply loops that are not short nest in these regions.
    fn nesting(&self, regions: &[Region]) -> usize {
        let function = self.rewriter.old;
        let of_op =
            |op: &OpData| usize::from(is_a_loop(op) && self.trips(op, false) > SHORT_LOOP) + self.nesting(&op.regions);
        regions.iter().flat_map(|&region| &function[region].ops).map(|&op| of_op(&function[op])).max().unwrap_or(0)
    }

    fn poll(&mut self) {
        self.rewriter.new.effect(PollOp::new());
    }
}

impl<'a> Inserter<'a> {
    fn strip_mine(&mut self, op: &'a OpData, iterations: i64) {
        let source @ ForOp { step, .. } = op.cast();
        let (bounds, initial) =
            (self.rewriter.get_each([source.lower, source.upper]), self.rewriter.all(source.carried));
        let width = step * iterations.min((1 << 32) / step);
        let mut size = 0;
        self.rewriter.old.walk(source.body, &mut |_| size += 1);
        let results = if self.depth == 1 || size > MAX_COPIED {
            self.in_strips(source, width)
        } else {
            // An inner loop is entered often, and mostly ends within one strip. It then pays only for finding that out.
            let length = self.rewriter.new.sub(bounds[1], bounds[0]);
            let is_one_strip = self.rewriter.new.compare_with(Predicate::LessOrEqual, length, width);
            let [whole, in_strips] = [true, false].map(|is_whole| {
                self.rewriter.new.open();
                let results =
                    if is_whole { self.copy_over(source, bounds, &initial) } else { self.in_strips(source, width) };
                self.rewriter.new.close(&results)
            });
            let types = self.rewriter.old.types(&op.results);
            self.rewriter.new.op(IfOp { is_likely: true, ..IfOp::new(is_one_strip, whole, in_strips) }, &types)
        };
        self.rewriter.set_each(&op.results, &results);
    }

    /// The loop `op`, with other bounds and carried values as its `operands`.
    fn copy_over(&mut self, op: ForOp, bounds: [Value; 2], initial: &[Value]) -> Values {
        let (index, current) = self.rewriter.new.open_for(initial);
        let next = self.inline(op.body, &[&[index], &current[..]].concat());
        self.rewriter.new.close_for(bounds, initial, op.attributes(), &next)
    }

    fn in_strips(&mut self, op: ForOp, width: i64) -> Values {
        let ([lower, upper], initial) = (self.rewriter.get_each([op.lower, op.upper]), self.rewriter.all(op.carried));
        let (first, carried) = self.rewriter.new.open_for(&initial);
        self.poll();
        let builder = &mut self.rewriter.new;
        let whole = builder.offset(first, width);
        let end = builder.arith(Opcode::Min, &[whole, upper]);
        let next = self.copy_over(op, [first, end], &carried);
        self.rewriter.new.close_for([lower, upper], &initial, ForAttributes::with_step(width), &next)
    }

    fn poll_in_each_iteration(&mut self, op: &'a OpData) {
        let (old, operands) = (self.rewriter.old, self.rewriter.all(&op.operands));
        let (&body, header) = op.regions.split_last().expect("a loop has a body");
        let mut regions = Vec::from_iter((0..header.len()).map(|number| self.copy_region(op, number)));
        self.rewriter.new.open();
        self.copy_params(&old[body].params);
        self.poll();
        self.ops(body);
        let next = self.rewriter.all(&old[body].yields);
        regions.push(self.rewriter.new.close(&next));
        let results = self.rewriter.new.append(op.kind.clone(), &operands, &regions, &old.types(&op.results));
        self.rewriter.set_each(&op.results, &results);
    }
}

impl<'a> Rewrite<'a> for Inserter<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        if !is_a_loop(op) {
            return self.copy(op);
        }
        // Further out a poll is lost in the work, and the bounds of a strip would only take registers.
        let (strip, is_hot) = (self.strip(op), op.opcode == Opcode::For && self.nesting(&op.regions) < 2);
        self.depth += 1;
        match strip {
            None => self.copy(op),
            Some(iterations @ SHORTEST_STRIP..) if is_hot => self.strip_mine(op, iterations),
            Some(_) => self.poll_in_each_iteration(op),
        }
        self.depth -= 1;
    }
}
