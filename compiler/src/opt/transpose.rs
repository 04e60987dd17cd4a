//! Copies by squares of vectors, where a `loop.for` that asks for `lanes` stores along its own index what the one loop
//! inside it loads along that loop's. Each square is transposed in registers, and the edges are copied as before.

use sparsec_dialects::{Attributes, Function, OpData, Opcode, Rewrite, Rewriter, Type, Value, Values};

use super::dependence::Varying;
use super::trip_count::whole_steps_end;
use crate::target::Machine;

pub fn run(function: &Function, machine: &Machine) -> Function {
    let mut pass = Transposer { rewriter: Rewriter::new(function), machine };
    pass.body();
    pass.rewriter.finish()
}

struct Transposer<'a> {
    rewriter: Rewriter<'a>,
    machine: &'a Machine,
}

/// Two loops that only move values from one buffer to another.
struct Crossing<'a> {
    outer: &'a OpData,
    inner: &'a OpData,
    load: &'a OpData,
    store: &'a OpData,
    lanes: u32,
}

/// Whether `index` is that of the loop `op` plus something that stays the same.
fn follows(function: &Function, op: &OpData, varying: &Varying, index: Value) -> bool {
    index == function[op.regions[0]].params[0]
        || function.defined_by(index, Opcode::Add).is_some_and(|add| {
            let mut moving = add.operands.iter().filter(|&&operand| varying.contains(operand));
            matches!((moving.next(), moving.next()), (Some(&only), None) if follows(function, op, varying, only))
        })
}

impl<'a> Crossing<'a> {
    fn of(function: &'a Function, outer: &'a OpData, machine: &Machine) -> Option<Crossing<'a>> {
        let effects = |op: &OpData| {
            function[op.regions[0]]
                .ops
                .iter()
                .map(|&own| &function[own])
                .filter(|own| !own.opcode.is_pure())
                .collect::<Vec<_>>()
        };
        let is_plain =
            |op: &OpData| op.opcode == Opcode::For && op.results.is_empty() && op.attributes.factor("step") == 1;
        let lanes = u32::try_from(outer.attributes.factor("lanes"))
            .ok()
            .filter(|lanes| *lanes > 1 && lanes.is_power_of_two() && is_plain(outer))?;
        let [inner] = effects(outer)[..] else { return None };
        let [load, store] = is_plain(inner).then(|| effects(inner))?[..] else { return None };
        let (across, along) = (Varying::new(function, outer.regions[0]), Varying::new(function, inner.regions[0]));
        let fits = (load.opcode, store.opcode) == (Opcode::Load, Opcode::Store)
            && store.operands[0] == load.results[0]
            && store.operands[1] != load.operands[0]
            && load.attributes.get("part").or(store.attributes.get("part")).is_none()
            && function.ty(load.results[0]).as_scalar().is_some_and(|lane| machine.vectors().has_vector(lane, lanes))
            && across.has_uniform_control(inner)
            && follows(function, inner, &along, load.operands[1])
            && follows(function, outer, &across, store.operands[2]);
        fits.then_some(Crossing { outer, inner, load, store, lanes })
    }
}

impl<'a> Rewrite<'a> for Transposer<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let Some(crossing) = Crossing::of(self.rewriter.old, op, self.machine) else { return self.copy(op) };
        let ([low, high], step) =
            ([0, 1].map(|number| self.rewriter.get(op.operands[number])), i64::from(crossing.lanes));
        self.evaluate(op, low);
        let [first, last] = [0, 1].map(|number| self.rewriter.get(crossing.inner.operands[number]));
        let [end, inner_end] =
            [[low, high], [first, last]].map(|[low, high]| whole_steps_end(&mut self.rewriter.new, low, high, step));

        let steps = Attributes::NONE.with_integer("step", step, 1);
        let [(row, _), (column, _)] = [(); 2].map(|()| self.rewriter.new.open_for(&[]));
        self.square(&crossing, row, column);
        self.rewriter.new.close_loop(Opcode::For, &[first, inner_end], steps.clone(), &[]);
        self.rewriter.new.close_loop(Opcode::For, &[low, end], steps, &[]);
        self.one_by_one(&crossing, [low, end], [inner_end, last]);
        self.one_by_one(&crossing, [end, high], [first, last]);
    }
}

impl<'a> Transposer<'a> {
    /// Copies the pure operations of a loop's body, for this `index`.
    fn evaluate(&mut self, op: &'a OpData, index: Value) {
        let (old, body) = (self.rewriter.old, &self.rewriter.old[op.regions[0]]);
        self.rewriter.set(body.params[0], index);
        body.ops
            .iter()
            .map(|&own| &old[own])
            .filter(|own| own.opcode.is_pure())
            .for_each(|own| self.rewriter.copy(own));
    }

    fn one_by_one(&mut self, crossing: &Crossing<'a>, rows: [Value; 2], columns: [Value; 2]) {
        let (row, _) = self.rewriter.new.open_for(&[]);
        self.evaluate(crossing.outer, row);
        let (column, _) = self.rewriter.new.open_for(&[]);
        self.rewriter.inline(crossing.inner.regions[0], &[column]);
        self.rewriter.new.close_loop(Opcode::For, &columns, Attributes::NONE, &[]);
        self.rewriter.new.close_loop(Opcode::For, &rows, Attributes::NONE, &[]);
    }

    fn square(&mut self, crossing: &Crossing<'a>, row: Value, column: Value) {
        let Crossing { outer, inner, load, store, lanes } = *crossing;
        let ty = Type::Vector(self.rewriter.old.ty(load.results[0]).element(), lanes);
        let load_row = |number: u32| {
            let own = self.rewriter.new.offset(row, number.into());
            self.evaluate(outer, own);
            self.evaluate(inner, column);
            let place = self.rewriter.all(&load.operands);
            self.rewriter.new.value(Opcode::Load, &place, load.attributes.clone(), ty.clone())
        };
        let mut vectors: Values = (0..lanes).map(load_row).collect();
        // Each round rotates the bits of a value's row and column by one, so that in the end they have changed places.
        for _ in 0..lanes.ilog2() {
            let (upper, lower) = vectors.split_at(vectors.len() / 2);
            let pairs = upper
                .iter()
                .zip(lower)
                .flat_map(|(&first, &second)| [Opcode::ZipLow, Opcode::ZipHigh].map(|zip| (zip, [first, second])));
            vectors = pairs.map(|(zip, pair)| self.rewriter.new.arith(zip, &pair)).collect();
        }
        self.evaluate(outer, row);
        for (number, vector) in (0..).zip(vectors) {
            let own = self.rewriter.new.offset(column, number);
            self.evaluate(inner, own);
            let place = self.rewriter.all(&store.operands[1..]);
            self.rewriter.new.effect(Opcode::Store, &[vector, place[0], place[1]], store.attributes.clone());
        }
    }
}
