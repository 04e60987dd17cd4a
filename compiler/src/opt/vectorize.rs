//! Widens each `loop.for` that asks for `lanes`, so that one iteration does the work of several.
//!
//! The body may hold loops and branches as long as all lanes take the same path through them. So the loop over the
//! columns of a sparse-dense product is widened *around* the loop over a row's entries, and the sums stay in
//! registers. Indices that follow the loop's own keep their value for the first lane. The last few iterations run
//! with a count of active lanes, or one at a time on a machine with no masks. A loop that does not fit stays scalar.

use smallvec::smallvec;
use sparsec_dialects::{
    ConstOp, ForAttributes, ForOp, Function, LoadOp, MemoryAccess, OpData, Opcode, Predicate, Rewrite, Rewriter,
    SplatOp, StoreOp, SumLanesOp, Type, Value, Values,
};

use super::dependence::{Varying, carries_only_sums};
use super::trip_count::{trip_count, whole_steps_end};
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
        let (old, lanes) = (self.rewriter.old, source.lanes as u32);
        if !lanes.is_power_of_two() {
            return self.copy(op);
        }
        let varying = Varying::new(old, source.body);
        let mut fits = carries_only_sums(old, source);
        old.walk(source.body, &mut |inner| fits &= can_widen(old, inner, &varying, lanes, self.machine));
        if !fits {
            return self.copy(op);
        }
        let results = self.widen_loop(source, &varying, lanes);
        self.rewriter.set_each(&op.results, &results);
    }
}

fn requests_of_a_tail(op: ForOp, lanes: i64) -> ForAttributes {
    let gpu_threads = op.gpu_threads.map(|threads| threads.min(lanes));
    ForAttributes { gpu_threads, reduction: op.reduction, ..ForAttributes::with_step(op.step) }
}

/// Varying elements become vectors. A varying index must be the loop's index plus something uniform.
fn can_widen(function: &Function, op: &OpData, varying: &Varying, lanes: u32, machine: &Machine) -> bool {
    let is_lane = |&value: &Value| {
        function.ty(value).as_scalar().is_some_and(|scalar| machine.vectors().has_vector(scalar, lanes))
    };
    let varies = |number: usize| varying.contains(op.operands[number]);
    match op.opcode {
        Opcode::For | Opcode::While | Opcode::If => {
            let mut receivers = function.channels(op).into_iter().flat_map(|channel| channel.receivers);
            varying.has_uniform_control(op) && receivers.all(|value| !varying.contains(value) || is_lane(&value))
        }
        _ if op.dyn_cast::<MemoryAccess>().is_some_and(|access| access.part.is_some())
            && varying.any(&op.operands)
            && !machine.vectors().has_complex_vectors =>
        {
            false
        }
        _ if let Some(StoreOp { value, index, .. }) = op.dyn_cast() => varying.contains(index) && is_lane(&value),
        Opcode::Prefetch => true,
        opcode if opcode.has_side_effect() || !op.regions.is_empty() => false,
        _ if !varying.any(&op.results) => true,
        Opcode::Add if function.ty(op.results[0]) == &Type::INDEX => varies(0) != varies(1),
        _ if let Some(LoadOp { index, .. }) = op.dyn_cast() => varying.contains(index) && is_lane(&op.results[0]),
        Opcode::ShiftLeft | Opcode::ShiftRight if function.integer_constant(op.operands[1]).is_none() => false,
        opcode => opcode.is_pure() && op.operands.iter().chain(&op.results).all(is_lane),
    }
}

impl<'a> Vectorizer<'a> {
    fn widen_loop(&mut self, op: ForOp, varying: &Varying, lanes: u32) -> Values {
        let ([low, high], step) = (self.rewriter.get_each([op.lower, op.upper]), i64::from(lanes));
        let initial = &self.rewriter.all(op.carried);
        let builder = &mut self.rewriter.new;
        let mut sums: Values = initial
            .iter()
            .map(|&total| builder.constant(0, Type::Vector(builder.ty(total).element(), lanes)))
            .collect();
        let attributes = ForAttributes { lanes: 1, step, ..op.attributes() };

        // Where one register tile covers a constant range, its last vector is simply a partial one.
        let is_one_tile = trip_count(builder.function(), low, high, step).is_some_and(|trips| trips <= op.unroll);
        let is_always_masked = is_one_tile && self.machine.vectors().has_masks;
        let mut has_inner_loops = false;
        self.rewriter
            .old
            .walk(op.body, &mut |inner| has_inner_loops |= matches!(inner.opcode, Opcode::For | Opcode::While));
        if has_inner_loops && initial.is_empty() && self.machine.vectors().has_masks && !is_one_tile && op.unroll > 1 {
            self.whole_tiles(op, varying, lanes, [low, high], attributes);
            return Values::new();
        }
        let builder = &mut self.rewriter.new;
        let end = if is_always_masked { high } else { whole_steps_end(builder, low, high, step) };
        let (first, current) = builder.open_for(&sums);
        let next = self.widen_body(op, varying, lanes, first, is_always_masked.then_some(high), &current);
        sums = self.rewriter.new.close_for([low, end], &sums, attributes, &next);

        if self.machine.vectors().has_masks && !is_always_masked {
            let has_tail = self.rewriter.new.compare(Predicate::Less, end, high);
            self.rewriter.new.open();
            let next = self.widen_body(op, varying, lanes, end, Some(high), &sums);
            sums = self.rewriter.new.close_if(has_tail, &next, &sums);
        }
        let builder = &mut self.rewriter.new;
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
        // On a GPU, a tail that asked for no threads would run on the host.
        let tail = requests_of_a_tail(op, step);
        self.rewriter.new.close_for([end, high], &totals, tail, &next)
    }

    /// Runs the last few iterations as one masked tile. A vector at a time, each would repeat the inner loops, and wait
    /// on a single sum.
    fn whole_tiles(&mut self, op: ForOp, varying: &Varying, lanes: u32, [low, high]: [Value; 2], shape: ForAttributes) {
        let width = i64::from(lanes) * op.unroll;
        let tile = |this: &mut Self, start: Value, limit: Option<Value>| {
            let bounds = [0, width].map(|bound| this.rewriter.new.index(bound));
            let (offset, _) = this.rewriter.new.open_for(&[]);
            let first = this.rewriter.new.add(start, offset);
            this.widen_body(op, varying, lanes, first, limit, &[]);
            this.rewriter.new.close_for(bounds, &[], shape, &[]);
        };
        let end = whole_steps_end(&mut self.rewriter.new, low, high, width);
        let (start, _) = self.rewriter.new.open_for(&[]);
        tile(self, start, None);
        self.rewriter.new.close_for([low, end], &[], ForAttributes::with_step(width), &[]);
        let has_tail = self.rewriter.new.compare(Predicate::Less, end, high);
        self.rewriter.new.open();
        tile(self, end, Some(high));
        self.rewriter.new.close_if(has_tail, &[], &[]);
    }

    /// One wide iteration, from the index `first`. With a `limit`, only the lanes below it are active.
    fn widen_body(
        &mut self,
        op: ForOp,
        varying: &Varying,
        lanes: u32,
        first: Value,
        limit: Option<Value>,
        sums: &[Value],
    ) -> Values {
        let count = limit.map(|limit| self.rewriter.new.sub(limit, first));
        let mut widener = Widener { rewriter: &mut self.rewriter, varying, lanes, count };
        let next = widener.inline(op.body, &[&[first], sums].concat());
        let Some(count) = count else { return next };
        next.iter()
            .zip(sums)
            .map(|(&next, &before)| self.rewriter.new.arith(Opcode::Blend, &[count, next, before]))
            .collect()
    }
}

struct Widener<'r, 'a> {
    rewriter: &'r mut Rewriter<'a>,
    varying: &'r Varying<'r>,
    lanes: u32,
    count: Option<Value>,
}

impl Widener<'_, '_> {
    fn becomes_vector(&self, old: Value) -> bool {
        self.varying.contains(old) && self.rewriter.old.ty(old).element().is_element()
    }

    /// What stands for an element, in every lane.
    fn vector(&mut self, old: Value) -> Value {
        let (value, ty) = (self.rewriter.get(old), Type::Vector(self.rewriter.old.ty(old).element(), self.lanes));
        match self.rewriter.old.constant(old) {
            _ if self.becomes_vector(old) => value,
            Some(constant) => self.rewriter.new.value(ConstOp::new(constant), ty),
            None => self.rewriter.new.value(SplatOp::new(value), ty),
        }
    }
}

impl<'a> Rewrite<'a> for Widener<'_, 'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        self.rewriter
    }

    fn new_types(&mut self, old: Value) -> Vec<Type> {
        let ty = self.rewriter.old.ty(old);
        vec![if self.becomes_vector(old) { Type::Vector(ty.element(), self.lanes) } else { ty.clone() }]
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
        let old = self.rewriter.old;
        let operand = |(number, &value): (usize, &Value)| {
            let is_one_condition = (op.opcode, number) == (Opcode::Select, 0) && !self.varying.contains(value);
            let is_element = old.ty(value).as_scalar().is_some_and(|scalar| scalar.is_element());
            if is_element && !is_one_condition { self.vector(value) } else { self.rewriter.get(value) }
        };
        let mut operands: Values = op.operands.iter().enumerate().map(operand).collect();
        operands.extend(self.count.filter(|_| matches!(op.opcode, Opcode::Load | Opcode::Store)));
        let types: Vec<Type> = op.results.iter().flat_map(|&result| self.new_types(result)).collect();
        let results = self.rewriter.new.append(op.kind.clone(), &operands, &[], &types);
        self.rewriter.set_each(&op.results, &results);
    }
}
