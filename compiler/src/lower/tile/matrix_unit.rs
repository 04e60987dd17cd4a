//! Turns each nest of three loops that adds a product of matrices to a third into one `loop.matmul`.
//!
//! The function's attribute `matrix_unit = SIDE` asks for it, and promises that its plan has cut the outermost and the
//! innermost loop of such a nest into blocks of at most that size.

use cranelift_entity::EntitySet;
use sparsec_dialects::{Attribute, Attributes, Function, OpData, Opcode, Rewrite, Rewriter, Value};

pub fn run(function: &Function) -> Function {
    let mut pass = Matcher { rewriter: Rewriter::new(function), side: function.attributes.integer("matrix_unit") };
    pass.body();
    let mut matched = pass.rewriter.finish();
    matched.attributes = matched.attributes.without("matrix_unit");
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
    loops: [&'a OpData; 3],
    /// What the nest defines.
    inside: EntitySet<Value>,
}

/// The buffer and the index of a load, and which loops go along its rows and its columns.
type Matrix = (Value, Value, [usize; 2]);

impl<'a> Nest<'a> {
    fn new(function: &'a Function, rows: &'a OpData) -> Option<(Nest<'a>, [Matrix; 3])> {
        let effects = |outer: &OpData| -> Option<Vec<&'a OpData>> {
            let is_plain = outer.opcode == Opcode::For && outer.attributes.factor("step") == 1;
            let ops = function[*outer.regions.first().filter(|_| is_plain)?].ops.iter().map(|&op| &function[op]);
            Some(ops.filter(|op| !op.opcode.is_pure()).collect())
        };
        let [columns] = effects(rows)?[..] else { return None };
        let [steps, old, store] = effects(columns)?[..] else { return None };
        let [first, second] = effects(steps)?[..] else { return None };
        let is_plain = |op: &OpData, opcode| op.opcode == opcode && op.attributes == Attributes::NONE;
        let is_shaped = [old, first, second].iter().all(|load| is_plain(load, Opcode::Load))
            && is_plain(store, Opcode::Store)
            && [rows, columns, steps].map(|each| each.results.len()) == [0, 0, 1]
            && store.operands[1] == old.operands[0]
            && function.float_constant(steps.operands[2]) == Some(0.0);
        let uncast = |value| function.defined_by(value, Opcode::Cast).map_or(value, |cast| cast.operands[0]);
        let operands = |value, opcode| function.defined_by(value, opcode).map(|op| [op.operands[0], op.operands[1]]);
        let body = &function[steps.regions[0]];
        let [sum, product] = operands(*body.yields.first().filter(|_| is_shaped)?, Opcode::Add)?;
        let mut factors = operands(product, Opcode::Mul)?.map(uncast);
        factors.sort();
        if sum != body.params[1]
            || factors != [first.results[0], second.results[0]]
            || *function.ty(sum) != sparsec_dialects::Scalar::F32.into()
            || operands(uncast(store.operands[0]), Opcode::Add)?.map(uncast) != [old.results[0], steps.results[0]]
            || store.operands[2] != old.operands[1]
        {
            return None;
        }

        let mut inside = EntitySet::new();
        let mut define = |op: &OpData| {
            inside.extend(op.regions.iter().flat_map(|&own| &function[own].params).chain(&op.results).copied())
        };
        define(rows);
        function.walk(rows.regions[0], &mut define);
        let nest = Nest { function, loops: [rows, columns, steps], inside };
        let is_a_box =
            [columns, steps].iter().flat_map(|each| &each.operands[..2]).all(|&bound| nest.moved_by(bound) == Some(0));
        let matrix = |load: &OpData, along: [usize; 2]| {
            let fits = nest.moved_by(load.operands[1])? & !(1 << along[0] | 1 << along[1]) == 0;
            let is_float = function.ty(load.results[0]).as_scalar()?.widened() == function.ty(sum).element();
            (fits && is_float && is_a_box).then_some((load.operands[0], load.operands[1], along))
        };
        let factors = |a, b| matrix(a, [0, 2]).zip(matrix(b, [2, 1]));
        let ((a, b), c) = (factors(first, second).or_else(|| factors(second, first))?, matrix(old, [0, 1])?);
        Some((nest, [a, b, c]))
    }

    fn index(&self, number: usize) -> Value {
        self.function[self.loops[number].regions[0]].params[0]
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
            return self.at_start(self.loops[number].operands[0], rewriter);
        }
        let Some(op) =
            self.function[value].definition.filter(|_| self.inside.contains(value)).map(|op| &self.function[op])
        else {
            return rewriter.get(value);
        };
        let operands: Vec<Value> = op.operands.iter().map(|&operand| self.at_start(operand, rewriter)).collect();
        rewriter.new.value(op.opcode, &operands, op.attributes.clone(), self.function.ty(value).clone())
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
        let (rewriter, mut operands) = (&mut self.rewriter, Vec::new());
        for each in nest.loops {
            let [low, high] = [0, 1].map(|bound| nest.at_start(each.operands[bound], rewriter));
            operands.push(rewriter.new.sub(high, low));
        }
        for (buffer, index, along) in matrices {
            operands.extend([rewriter.get(buffer), nest.at_start(index, rewriter)]);
            operands.extend(along.map(|number| nest.stride(index, number, rewriter)));
        }
        rewriter.new.effect(Opcode::Matmul, &operands, Attributes::of("side", Attribute::Integer(side)));
    }
}
