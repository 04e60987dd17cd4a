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
    Attributes, Function, OpData, Opcode, Predicate, Region, Rewrite, Rewriter, Type, Value, Values,
};

pub use self::bound::WorkBound;
use self::span::span;

/// The most iterations of any loop over one index.
pub const LONGEST_LOOP: &str = "longest_loop";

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
    let Some(longest) = function.attributes.integer(LONGEST_LOOP) else { return function.clone() };
    let mut pass = Inserter { rewriter: Rewriter::new(function), longest: longest as f64, depth: 0 };
    pass.body();
    pass.rewriter.finish()
}

/// The attributes that a function which is made from `function` needs for this pass.
pub fn inherited(function: &Function) -> Attributes {
    Attributes::NONE.with_integer(LONGEST_LOOP, function.attributes.integer(LONGEST_LOOP).unwrap_or(0), 0)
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
        if op.opcode == Opcode::While {
            let condition = function.defined_by(function[op.regions[0]].yields[0], Opcode::Compare);
            let takes_bits = condition.is_some_and(|own| Predicate::of(&own.attributes) == Some(Predicate::NotEqual));
            let mut searches = op.results.iter().all(|&result| *function.ty(result) == Type::INDEX);
            function.walk(op.regions[1], &mut |inner| searches &= !inner.opcode.has_side_effect());
            return if takes_bits || searches { SHORT_LOOP } else { self.longest };
        }
        // An outermost loop may go through a whole array, which is longer than any one index.
        let unknown = if is_outermost { f64::INFINITY } else { self.longest };
        let length = span(function, op.operands[0], op.operands[1]).min(unknown);
        (length.max(0.0) / op.attributes.factor("step") as f64).ceil()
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
            Opcode::Allocate if op.attributes.integer("zeroed") == Some(1) => REQUEST + self.longest,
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
        self.rewriter.new.effect(Opcode::Poll, &[], Attributes::NONE);
    }
}

impl<'a> Inserter<'a> {
    fn strip_mine(&mut self, op: &'a OpData, iterations: i64) {
        let (operands, step) = (self.rewriter.all(&op.operands), op.attributes.factor("step"));
        let width = step * iterations.min((1 << 32) / step);
        let mut size = 0;
        self.rewriter.old.walk(op.regions[0], &mut |_| size += 1);
        let results = if self.depth == 1 || size > MAX_COPIED {
            self.in_strips(op, width)
        } else {
            // An inner loop is entered often, and mostly ends within one strip. It then pays only for finding that out.
            let length = self.rewriter.new.sub(operands[1], operands[0]);
            let is_one_strip = self.rewriter.new.compare_with(Predicate::LessOrEqual, length, width);
            let branches = [true, false].map(|is_whole| {
                self.rewriter.new.open();
                let results = if is_whole { self.copy_over(op, &operands) } else { self.in_strips(op, width) };
                self.rewriter.new.close(&results)
            });
            let (likely, types) = (Attributes::NONE.with_integer("likely", 1, 0), self.rewriter.old.types(&op.results));
            self.rewriter.new.op(Opcode::If, &[is_one_strip], likely, &branches, &types)
        };
        self.rewriter.set_each(&op.results, &results);
    }

    /// The loop `op`, with other bounds and carried values as its `operands`.
    fn copy_over(&mut self, op: &'a OpData, operands: &[Value]) -> Values {
        let (index, current) = self.rewriter.new.open_for(&operands[2..]);
        let next = self.inline(op.regions[0], &[&[index], &current[..]].concat());
        self.rewriter.new.close_loop(Opcode::For, operands, op.attributes.clone(), &next)
    }

    fn in_strips(&mut self, op: &'a OpData, width: i64) -> Values {
        let operands = self.rewriter.all(&op.operands);
        let (first, carried) = self.rewriter.new.open_for(&operands[2..]);
        self.poll();
        let builder = &mut self.rewriter.new;
        let whole = builder.offset(first, width);
        let end = builder.arith(Opcode::Min, &[whole, operands[1]]);
        let next = self.copy_over(op, &[&[first, end], &carried[..]].concat());
        self.rewriter.new.close_loop(Opcode::For, &operands, Attributes::NONE.with_integer("step", width, 1), &next)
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
        let results =
            self.rewriter.new.op(op.opcode, &operands, op.attributes.clone(), &regions, &old.types(&op.results));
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
