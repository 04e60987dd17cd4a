//! Turns each nest of three loops that adds a product of matrices to a third into one `loop.matmul`.
//!
//! The function's attribute `matrix_unit = SIDE` asks for it, and promises that its plan has cut the outermost and the
//! innermost loop of such a nest into blocks of at most that size.

use cranelift_entity::EntitySet;
use sparsec_dialects::{
    CastOp, ForOp, Function, LoadOp, MatmulOp, OpData, Opcode, Rewrite, Rewriter, StoreOp, StridedMatrix, Value,
};

pub fn run(function: &Function) -> Function {
    let mut pass = Matcher { rewriter: Rewriter::new(function), side: function.attributes.matrix_unit_side };
    pass.body();
    let mut matched = pass.rewriter.finish();
    matched.attributes.matrix_unit_side = None;
    matched
}

struct Matcher<'a> {
    rewriter: Rewriter<'a>,
    side: Option<i64>,
}

/// `for row { for column { c += sum(for step { a * b }) } }`
struct Nest<'a> {
    function: &'a Function,
    /// The loops over rows, columns and steps.
    loops: [ForOp<'a>; 3],
    /// What the nest defines.
    inside: EntitySet<Value>,
}

/// The buffer and the index of a load, and which loops go along its rows and its columns.
type Matrix = (Value, Value, [usize; 2]);

impl<'a> Nest<'a> {
    fn new(function: &'a Function, rows: &'a OpData) -> Option<(Nest<'a>, [Matrix; 3])> {
        let effects = |outer: &OpData| -> Option<Vec<&'a OpData>> {
            let ForOp { step: 1, body, .. } = outer.dyn_cast()? else { return None };
            let ops = function[body].ops.iter().map(|&op| &function[op]);
            Some(ops.filter(|op| !op.opcode.is_pure()).collect())
        };
        let [columns] = effects(rows)?[..] else { return None };
        let [steps, old, store] = effects(columns)?[..] else { return None };
        let [first, second] = effects(steps)?[..] else { return None };
        let loops @ [_, _, reduction] = [rows, columns, steps].map(OpData::cast::<ForOp>);
        let (old_load, result_store): (LoadOp, StoreOp) = (old.dyn_cast()?, store.dyn_cast()?);
        let is_shaped = [first, second].iter().all(|load| load.opcode == Opcode::Load)
            && [old, first, second, store].iter().all(|access| access.kind.has_default_attributes())
            && loops.map(|each| each.carried.len()) == [0, 0, 1]
            && result_store.buffer == old_load.buffer
            && function.float_constant(reduction.carried[0]) == Some(0.0);
        let uncast = |value| function.defining_op::<CastOp>(value).map_or(value, |cast| cast.operand);
        let operands = |value, opcode| function.defined_by(value, opcode).map(|op| [op.operands[0], op.operands[1]]);
        let body = &function[reduction.body];
        let [sum, product] = operands(*body.yields.first().filter(|_| is_shaped)?, Opcode::Add)?;
        let mut factors = operands(product, Opcode::Mul)?.map(uncast);
        factors.sort();
        if sum != body.params[1]
            || factors != [first.results[0], second.results[0]]
            || *function.ty(sum) != sparsec_dialects::Scalar::F32.into()
            || operands(uncast(result_store.value), Opcode::Add)?.map(uncast) != [old.results[0], steps.results[0]]
            || result_store.index != old_load.index
        {
            return None;
        }

        let mut inside = EntitySet::new();
        let mut define = |op: &OpData| {
            inside.extend(op.regions.iter().flat_map(|&own| &function[own].params).chain(&op.results).copied())
        };
        define(rows);
        function.walk(loops[0].body, &mut define);
        let nest = Nest { function, loops, inside };
        let is_a_box =
            loops[1..].iter().flat_map(|each| [each.lower, each.upper]).all(|bound| nest.moved_by(bound) == Some(0));
        let matrix = |load: &OpData, along: [usize; 2]| {
            let LoadOp { buffer, index, .. } = load.cast();
            let fits = nest.moved_by(index)? & !(1 << along[0] | 1 << along[1]) == 0;
            let is_float = function.ty(load.results[0]).as_scalar()?.widened() == function.ty(sum).element();
            (fits && is_float && is_a_box).then_some((buffer, index, along))
        };
        let factors = |a, b| matrix(a, [0, 2]).zip(matrix(b, [2, 1]));
        let ((a, b), c) = (factors(first, second).or_else(|| factors(second, first))?, matrix(old, [0, 1])?);
        Some((nest, [a, b, c]))
    }

    fn index(&self, number: usize) -> Value {
        self.function[self.loops[number].body].params[0]
    }

    /// A bit for each loop that changes `value`, if it is affine in their indices.
    fn moved_by(&self, value: Value) -> Option<u8> {
        if let Some(number) = (0..3).find(|&number| self.index(number) == value) {
            return Some(1 << number);
        }
        if !self.inside.contains(value) {
            return Some(0);
        }
        let op = Some(&self.function[self.function[value].definition?]).filter(|op| op.opcode.is_pure())?;
        let moves: Vec<u8> = op.operands.iter().map(|&operand| self.moved_by(operand)).collect::<Option<_>>()?;
        let all = moves.iter().fold(0, |all, own| all | own);
        (all == 0 || op.opcode == Opcode::Add || (op.opcode == Opcode::Mul && moves.contains(&0))).then_some(all)
    }

    /// Builds `value` as it is at the start of all three loops.
    fn at_start(&self, value: Value, rewriter: &mut Rewriter) -> Value {
        if let Some(number) = (0..3).find(|&number| self.index(number) == value) {
            return self.at_start(self.loops[number].lower, rewriter);
        }
        let Some(op) =
            self.function[value].definition.filter(|_| self.inside.contains(value)).map(|op| &self.function[op])
        else {
            return rewriter.get(value);
        };
        let operands: Vec<Value> = op.operands.iter().map(|&operand| self.at_start(operand, rewriter)).collect();
        rewriter.new.append(op.kind.clone(), &operands, &[], &[self.function.ty(value).clone()])[0]
    }

    /// Builds what a step of the loop with this `number` adds to `value`.
    fn stride(&self, value: Value, number: usize, rewriter: &mut Rewriter) -> Value {
        if value == self.index(number) || self.moved_by(value).unwrap_or(0) >> number & 1 == 0 {
            return rewriter.new.index((value == self.index(number)).into());
        }
        let op = &self.function[self.function[value].definition.expect("it is affine")];
        let part = |&operand: &Value| match op.opcode == Opcode::Mul && self.moved_by(operand) == Some(0) {
            true => self.at_start(operand, rewriter),
            false => self.stride(operand, number, rewriter),
        };
        let parts: Vec<Value> = op.operands.iter().map(part).collect();
        rewriter.new.arith(op.opcode, &parts)
    }
}

impl<'a> Rewrite<'a> for Matcher<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let Some((side, (nest, matrices))) = self.side.and_then(|side| Some((side, Nest::new(self.rewriter.old, op)?)))
        else {
            return self.copy(op);
        };
        let rewriter = &mut self.rewriter;
        let [rows, columns, depth] = nest.loops.map(|each| {
            let [low, high] = [each.lower, each.upper].map(|bound| nest.at_start(bound, rewriter));
            rewriter.new.sub(high, low)
        });
        let [a, b, c] = matrices.map(|(buffer, index, along)| {
            let (buffer, start) = (rewriter.get(buffer), nest.at_start(index, rewriter));
            let [row_stride, column_stride] = along.map(|number| nest.stride(index, number, rewriter));
            StridedMatrix { buffer, start, row_stride, column_stride }
        });
        rewriter.new.effect(MatmulOp { rows, columns, depth, a, b, c, unit_side: side });
    }
}
