//! Vectorises each `loop.for [lanes = N]`, so that one iteration does the work of N.
//!
//! ```text
//! for i in 0..n [lanes = 4] {        for i in 0..end [step = 4] {
//!   y[i] = a * x[i]                    y[i..i + 4] = splat(a) * x[i..i + 4]
//! }                                  }
//!                                    if end < n { y[end..n] = splat(a) * x[end..n] }
//! ```
//!
//! The remainder runs as one masked iteration, as above, or as a scalar loop on a machine with no masks. A loop-carried
//! sum becomes a vector, whose lanes are added after the loop. An index that depends on the induction variable stays
//! scalar, and has the value for the first lane.
//!
//! Outer loops can be vectorised too, as long as all lanes take the same path through the loops and branches inside. So
//! the loop over the columns of a sparse-dense product is vectorised *around* the loop over a row's entries, and the
//! sums stay in registers.
//!
//! `lanes` is only a request: a loop that cannot be vectorised stays scalar.

use smallvec::smallvec;
use sparsec_dialects::{
    ConstOp, ForAttributes, ForOp, Function, LoadOp, MemoryAccess, OpData, Opcode, Predicate, Rewrite, Rewriter,
    SplatOp, StoreOp, SumLanesOp, Type, Value, Values,
};

use crate::analysis::dependence::{Varying, carries_only_sums};
use crate::analysis::trip_count::{main_loop_end, trip_count};
use crate::target::Machine;

pub fn run(function: &Function, machine: &Machine) -> Function {
    let mut pass = Vectorizer { rewriter: Rewriter::new(function), machine };
    pass.body();
    pass.rewriter.finish()
}

struct Vectorizer<'a> {
    rewriter: Rewriter<'a>,
    machine: &'a Machine,
}

impl<'a> Rewrite<'a> for Vectorizer<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let Some(source @ ForOp { step: 1, lanes: 2.., .. }) = op.dyn_cast() else { return self.copy(op) };
        let (old, lanes) = (self.rewriter.source, source.lanes as u32);
        if !lanes.is_power_of_two() {
            return self.copy(op);
        }
        let varying = Varying::new(old, source.body);
        let mut is_vectorizable = carries_only_sums(old, source);
        old.walk(source.body, &mut |inner| is_vectorizable &= can_widen(old, inner, &varying, lanes, self.machine));
        if !is_vectorizable {
            return self.copy(op);
        }
        let results = self.widen_loop(source, &varying, lanes);
        self.rewriter.set_each(&op.results, &results);
    }
}

/// The attributes for the scalar remainder loop of `op`, which has fewer than `lanes` iterations.
fn remainder_loop_attributes(op: ForOp, lanes: i64) -> ForAttributes {
    let gpu_threads = op.gpu_threads.map(|threads| threads.min(lanes));
    ForAttributes { gpu_threads, reduction: op.reduction, ..ForAttributes::with_step(op.step) }
}

/// Whether `op`, in the body of a loop, can be vectorised. Each varying element must have a vector type on this
/// machine. Each varying index must be the induction variable plus a uniform value, so that accesses have unit stride.
fn can_widen(function: &Function, op: &OpData, varying: &Varying, lanes: u32, machine: &Machine) -> bool {
    let has_vector_type = |&value: &Value| {
        function.ty(value).as_scalar().is_some_and(|scalar| machine.vectors().has_vector(scalar, lanes))
    };
    let varies = |position: usize| varying.contains(op.operands[position]);
    match op.opcode {
        Opcode::For | Opcode::While | Opcode::If => {
            let mut receivers = function.channels(op).into_iter().flat_map(|channel| channel.receivers);
            varying.has_uniform_control(op)
                && receivers.all(|value| !varying.contains(value) || has_vector_type(&value))
        }
        _ if op.dyn_cast::<MemoryAccess>().is_some_and(|access| access.part.is_some())
            && varying.any(&op.operands)
            && !machine.vectors().has_complex_vectors =>
        {
            false
        }
        _ if let Some(StoreOp { value, index, .. }) = op.dyn_cast() => {
            varying.contains(index) && has_vector_type(&value)
        }
        Opcode::Prefetch => true,
        opcode if opcode.has_side_effect() || !op.regions.is_empty() => false,
        _ if !varying.any(&op.results) => true,
        Opcode::Add if function.ty(op.results[0]) == &Type::INDEX => varies(0) != varies(1),
        _ if let Some(LoadOp { index, .. }) = op.dyn_cast() => {
            varying.contains(index) && has_vector_type(&op.results[0])
        }
        Opcode::ShiftLeft | Opcode::ShiftRight if function.integer_constant(op.operands[1]).is_none() => false,
        opcode => opcode.is_pure() && op.operands.iter().chain(&op.results).all(has_vector_type),
    }
}

impl<'a> Vectorizer<'a> {
    /// Emits the vector loop and its remainder, and returns the replacements of the results of `op`.
    fn widen_loop(&mut self, op: ForOp, varying: &Varying, lanes: u32) -> Values {
        let ([lower, upper], step) = (self.rewriter.get_each([op.lower, op.upper]), i64::from(lanes));
        let initial = &self.rewriter.all(op.carried);
        let builder = &mut self.rewriter.builder;
        let mut sums: Values = initial
            .iter()
            .map(|&total| builder.constant(0, Type::Vector(builder.ty(total).element(), lanes)))
            .collect();
        let attributes = ForAttributes { lanes: 1, step, ..op.attributes() };

        // If the range is constant and `unroll` will unroll it completely, no remainder is needed: every iteration is
        // masked, and `fold` then removes the masks of the full vectors.
        let is_one_tile = trip_count(builder.function(), lower, upper, step).is_some_and(|trips| trips <= op.unroll);
        let is_always_masked = is_one_tile && self.machine.vectors().has_masks;
        let mut has_inner_loops = false;
        self.rewriter
            .source
            .walk(op.body, &mut |inner| has_inner_loops |= matches!(inner.opcode, Opcode::For | Opcode::While));
        if has_inner_loops && initial.is_empty() && self.machine.vectors().has_masks && !is_one_tile && op.unroll > 1 {
            self.widen_in_register_tiles(op, varying, lanes, [lower, upper], attributes);
            return Values::new();
        }
        let builder = &mut self.rewriter.builder;
        let end = if is_always_masked { upper } else { main_loop_end(builder, lower, upper, step) };
        let (first, current) = builder.open_for(&sums);
        let next = self.widen_body(op, varying, lanes, first, is_always_masked.then_some(upper), &current);
        sums = self.rewriter.builder.close_for([lower, end], &sums, attributes, &next);

        if self.machine.vectors().has_masks && !is_always_masked {
            let has_remainder = self.rewriter.builder.compare(Predicate::Less, end, upper);
            self.rewriter.builder.open();
            let next = self.widen_body(op, varying, lanes, end, Some(upper), &sums);
            sums = self.rewriter.builder.close_if(has_remainder, &next, &sums);
        }
        let builder = &mut self.rewriter.builder;
        let total = |(&sum, &initial): (&Value, &Value)| {
            let total = builder.value(SumLanesOp::new(sum), builder.ty(initial).clone());
            if builder.function().float_constant(initial) == Some(0.0) { total } else { builder.add(initial, total) }
        };
        let totals: Values = sums.iter().zip(initial).map(total).collect();
        if self.machine.vectors().has_masks {
            return totals;
        }
        let (index, current) = builder.open_for(&totals);
        let next = self.rewriter.inline(op.body, &[&[index], &current[..]].concat());
        // The remainder loop must request GPU threads if the main loop does, or it would run on the host.
        let remainder_attributes = remainder_loop_attributes(op, step);
        self.rewriter.builder.close_for([end, upper], &totals, remainder_attributes, &next)
    }

    /// Emits a loop over whole register tiles of `lanes * unroll` iterations, and then the remainder as one masked
    /// tile. If the remainder ran a vector at a time, each vector would repeat the inner loops, and its additions would
    /// all wait on a single accumulator.
    fn widen_in_register_tiles(
        &mut self,
        op: ForOp,
        varying: &Varying,
        lanes: u32,
        [lower, upper]: [Value; 2],
        attributes: ForAttributes,
    ) {
        let width = i64::from(lanes) * op.unroll;
        let tile = |this: &mut Self, start: Value, limit: Option<Value>| {
            let bounds = [0, width].map(|bound| this.rewriter.builder.index(bound));
            let (offset, _) = this.rewriter.builder.open_for(&[]);
            let first = this.rewriter.builder.add(start, offset);
            this.widen_body(op, varying, lanes, first, limit, &[]);
            this.rewriter.builder.close_for(bounds, &[], attributes, &[]);
        };
        let end = main_loop_end(&mut self.rewriter.builder, lower, upper, width);
        let (start, _) = self.rewriter.builder.open_for(&[]);
        tile(self, start, None);
        self.rewriter.builder.close_for([lower, end], &[], ForAttributes::with_step(width), &[]);
        let has_remainder = self.rewriter.builder.compare(Predicate::Less, end, upper);
        self.rewriter.builder.open();
        tile(self, end, Some(upper));
        self.rewriter.builder.close_if(has_remainder, &[], &[]);
    }

    /// Emits one vector iteration, whose first lane has the induction variable `first`, and returns the updated `sums`.
    /// With a `limit`, only the lanes whose induction variable is below it are active.
    fn widen_body(
        &mut self,
        op: ForOp,
        varying: &Varying,
        lanes: u32,
        first: Value,
        limit: Option<Value>,
        sums: &[Value],
    ) -> Values {
        let active_lanes = limit.map(|limit| self.rewriter.builder.sub(limit, first));
        let mut widener = Widener { rewriter: &mut self.rewriter, varying, lanes, active_lanes };
        let next = widener.inline(op.body, &[&[first], sums].concat());
        let Some(active_lanes) = active_lanes else { return next };
        next.iter()
            .zip(sums)
            .map(|(&next, &before)| self.rewriter.builder.arith(Opcode::Blend, &[active_lanes, next, before]))
            .collect()
    }
}

/// Rewrites a loop's body so that each varying element becomes a vector.
struct Widener<'r, 'a> {
    rewriter: &'r mut Rewriter<'a>,
    varying: &'r Varying<'r>,
    lanes: u32,
    /// The number of active lanes, or `None` if all are active.
    active_lanes: Option<Value>,
}

impl Widener<'_, '_> {
    fn becomes_vector(&self, value: Value) -> bool {
        self.varying.contains(value) && self.rewriter.source.ty(value).element().is_element()
    }

    /// Returns a vector for the source `scalar`: its replacement if it is varying, and otherwise a splat of that.
    fn vector(&mut self, scalar: Value) -> Value {
        let (value, ty) =
            (self.rewriter.get(scalar), Type::Vector(self.rewriter.source.ty(scalar).element(), self.lanes));
        match self.rewriter.source.constant(scalar) {
            _ if self.becomes_vector(scalar) => value,
            Some(constant) => self.rewriter.builder.value(ConstOp::new(constant), ty),
            None => self.rewriter.builder.value(SplatOp::new(value), ty),
        }
    }
}

impl<'a> Rewrite<'a> for Widener<'_, 'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        self.rewriter
    }

    fn new_types(&mut self, value: Value) -> Vec<Type> {
        let ty = self.rewriter.source.ty(value);
        vec![if self.becomes_vector(value) { Type::Vector(ty.element(), self.lanes) } else { ty.clone() }]
    }

    fn passed(&mut self, source: Value, receiver: Option<Value>) -> Values {
        smallvec![if receiver.is_some_and(|receiver| self.becomes_vector(receiver)) {
            self.vector(source)
        } else {
            self.rewriter.get(source)
        }]
    }

    fn op(&mut self, op: &'a OpData) {
        let is_wide =
            op.opcode == Opcode::Store || op.results.first().is_some_and(|&result| self.becomes_vector(result));
        if !is_wide || !op.regions.is_empty() {
            return self.copy(op);
        }
        let old = self.rewriter.source;
        let operand = |(position, &value): (usize, &Value)| {
            let is_uniform_condition = (op.opcode, position) == (Opcode::Select, 0) && !self.varying.contains(value);
            let is_element = old.ty(value).as_scalar().is_some_and(|scalar| scalar.is_element());
            if is_element && !is_uniform_condition { self.vector(value) } else { self.rewriter.get(value) }
        };
        let mut operands: Values = op.operands.iter().enumerate().map(operand).collect();
        operands.extend(self.active_lanes.filter(|_| matches!(op.opcode, Opcode::Load | Opcode::Store)));
        let types: Vec<Type> = op.results.iter().flat_map(|&result| self.new_types(result)).collect();
        let results = self.rewriter.builder.append(op.kind.clone(), &operands, &[], &types);
        self.rewriter.set_each(&op.results, &results);
    }
}
