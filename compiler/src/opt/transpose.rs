//! Copies by squares of vectors, where a `loop.for` that asks for `lanes` stores along its own index what the one loop
//! inside it loads along that loop's. Each square is transposed in registers, and the edges are copied as before.

use sparsec_dialects::{
    ForAttributes, ForOp, Function, LoadOp, OpData, Opcode, Rewrite, Rewriter, StoreOp, Type, Value, Values,
};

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
    outer: ForOp<'a>,
    inner: ForOp<'a>,
    load: LoadOp,
    store: StoreOp,
    lanes: u32,
}

/// Whether `index` is that of the loop `op` plus something that stays the same.
fn follows(function: &Function, op: ForOp, varying: &Varying, index: Value) -> bool {
    index == function[op.body].params[0]
        || function.defined_by(index, Opcode::Add).is_some_and(|add| {
            let mut moving = add.operands.iter().filter(|&&operand| varying.contains(operand));
            matches!((moving.next(), moving.next()), (Some(&only), None) if follows(function, op, varying, only))
        })
}

impl<'a> Crossing<'a> {
    fn of(function: &'a Function, outer: &'a OpData, machine: &Machine) -> Option<Crossing<'a>> {
        let effects = |op: ForOp| {
            function[op.body]
                .ops
                .iter()
                .map(|&own| &function[own])
                .filter(|own| !own.opcode.is_pure())
                .collect::<Vec<_>>()
        };
        let as_plain_loop = |op: &'a OpData| op.dyn_cast::<ForOp>().filter(|op| op.carried.is_empty() && op.step == 1);
        let outer = as_plain_loop(outer)?;
        let lanes = u32::try_from(outer.lanes).ok().filter(|lanes| *lanes > 1 && lanes.is_power_of_two())?;
        let [inner_op] = effects(outer)[..] else { return None };
        let inner = as_plain_loop(inner_op)?;
        let [load_op, store_op] = effects(inner)[..] else { return None };
        let (load, store): (LoadOp, StoreOp) = (load_op.dyn_cast()?, store_op.dyn_cast()?);
        let (across, along) = (Varying::new(function, outer.body), Varying::new(function, inner.body));
        let fits = store.value == load_op.results[0]
            && store.buffer != load.buffer
            && load.part.or(store.part).is_none()
            && function.ty(store.value).as_scalar().is_some_and(|lane| machine.vectors().has_vector(lane, lanes))
            && across.has_uniform_control(inner_op)
            && follows(function, inner, &along, load.index)
            && follows(function, outer, &across, store.index);
        fits.then_some(Crossing { outer, inner, load, store, lanes })
    }
}

impl<'a> Rewrite<'a> for Transposer<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let Some(crossing) = Crossing::of(self.rewriter.old, op, self.machine) else { return self.copy(op) };
        let Crossing { outer, inner, lanes, .. } = crossing;
        let ([low, high], step) = (self.rewriter.get_each([outer.lower, outer.upper]), i64::from(lanes));
        self.evaluate(outer, low);
        let [first, last] = self.rewriter.get_each([inner.lower, inner.upper]);
        let [end, inner_end] =
            [[low, high], [first, last]].map(|[low, high]| whole_steps_end(&mut self.rewriter.new, low, high, step));

        let steps = ForAttributes::with_step(step);
        let [(row, _), (column, _)] = [(); 2].map(|()| self.rewriter.new.open_for(&[]));
        self.square(&crossing, row, column);
        self.rewriter.new.close_for([first, inner_end], &[], steps, &[]);
        self.rewriter.new.close_for([low, end], &[], steps, &[]);
        self.one_by_one(&crossing, [low, end], [inner_end, last]);
        self.one_by_one(&crossing, [end, high], [first, last]);
    }
}

impl<'a> Transposer<'a> {
    /// Copies the pure operations of a loop's body, for this `index`.
    fn evaluate(&mut self, op: ForOp, index: Value) {
        let (old, body) = (self.rewriter.old, &self.rewriter.old[op.body]);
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
        self.rewriter.inline(crossing.inner.body, &[column]);
        self.rewriter.new.close_for(columns, &[], ForAttributes::default(), &[]);
        self.rewriter.new.close_for(rows, &[], ForAttributes::default(), &[]);
    }

    fn square(&mut self, crossing: &Crossing<'a>, row: Value, column: Value) {
        let Crossing { outer, inner, load, store, lanes } = *crossing;
        let ty = Type::Vector(self.rewriter.old.ty(store.value).element(), lanes);
        let load_row = |number: u32| {
            let own = self.rewriter.new.offset(row, number.into());
            self.evaluate(outer, own);
            self.evaluate(inner, column);
            let [buffer, index] = self.rewriter.get_each([load.buffer, load.index]);
            self.rewriter.new.value(LoadOp { buffer, index, ..load }, ty.clone())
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
            let [buffer, index] = self.rewriter.get_each([store.buffer, store.index]);
            self.rewriter.new.effect(StoreOp { value: vector, buffer, index, ..store });
        }
    }
}
