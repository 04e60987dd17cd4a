//! Vectorises a pair of loops that copy a matrix into its transpose. `vectorize` cannot, because the load has unit
//! stride along one loop and the store along the other.
//!
//! ```text
//! for i in 0..m [lanes = 4] {        for i in 0..m_end [step = 4] {
//!   for j in 0..n {                    for j in 0..n_end [step = 4] {
//!     to[j, i] = from[i, j]              load from[i + r, j..j + 4] for r in 0..4
//!   }                                    transpose the four vectors in registers
//! }                                      store to[j + r, i..i + 4] for r in 0..4
//!                                      }
//!                                    }
//!                                    scalar loops for the two edges that remain
//! ```

use sparsec_dialects::{
    ForAttributes, ForOp, Function, LoadOp, OpData, Opcode, Rewrite, Rewriter, StoreOp, Type, Value, Values,
};

use crate::analysis::dependence::Varying;
use crate::analysis::trip_count::main_loop_end;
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

/// Two nested loops that only copy elements from one buffer to another. The load has unit stride along the inner loop,
/// and the store along the outer one.
struct TransposingCopy<'a> {
    outer: ForOp<'a>,
    inner: ForOp<'a>,
    load: LoadOp,
    store: StoreOp,
    lanes: u32,
}

impl<'a> TransposingCopy<'a> {
    /// Matches the loop `outer` and its body. Returns `None` if they are not a transposing copy that requests vectors
    /// which the machine has.
    fn of(function: &'a Function, outer: &'a OpData, machine: &Machine) -> Option<TransposingCopy<'a>> {
        let impure_ops = |op: ForOp| {
            function[op.body].ops.iter().map(|&op| &function[op]).filter(|op| !op.opcode.is_pure()).collect::<Vec<_>>()
        };
        let as_plain_loop = |op: &'a OpData| op.dyn_cast::<ForOp>().filter(|op| op.carried.is_empty() && op.step == 1);
        let outer = as_plain_loop(outer)?;
        let lanes = u32::try_from(outer.lanes).ok().filter(|lanes| *lanes > 1 && lanes.is_power_of_two())?;
        let [inner_op] = impure_ops(outer)[..] else { return None };
        let inner = as_plain_loop(inner_op)?;
        let [load_op, store_op] = impure_ops(inner)[..] else { return None };
        let (load, store): (LoadOp, StoreOp) = (load_op.dyn_cast()?, store_op.dyn_cast()?);
        let (outer_varying, inner_varying) = (Varying::new(function, outer.body), Varying::new(function, inner.body));
        let is_match = store.value == load_op.results[0]
            && store.buffer != load.buffer
            && load.part.or(store.part).is_none()
            && function.ty(store.value).as_scalar().is_some_and(|lane| machine.vectors().has_vector(lane, lanes))
            && outer_varying.has_uniform_control(inner_op)
            && inner_varying.has_unit_stride(load.index)
            && outer_varying.has_unit_stride(store.index);
        is_match.then_some(TransposingCopy { outer, inner, load, store, lanes })
    }
}

impl<'a> Rewrite<'a> for Transposer<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let Some(nest) = TransposingCopy::of(self.rewriter.source, op, self.machine) else { return self.copy(op) };
        let TransposingCopy { outer, inner, lanes, .. } = nest;
        let ([lower, upper], step) = (self.rewriter.get_each([outer.lower, outer.upper]), i64::from(lanes));
        self.emit_pure_ops(outer, lower);
        let [inner_lower, inner_upper] = self.rewriter.get_each([inner.lower, inner.upper]);
        let [end, inner_end] = [[lower, upper], [inner_lower, inner_upper]]
            .map(|[lower, upper]| main_loop_end(&mut self.rewriter.builder, lower, upper, step));

        let steps = ForAttributes::with_step(step);
        let [(row, _), (column, _)] = [(); 2].map(|()| self.rewriter.builder.open_for(&[]));
        self.emit_square(&nest, row, column);
        self.rewriter.builder.close_for([inner_lower, inner_end], &[], steps, &[]);
        self.rewriter.builder.close_for([lower, end], &[], steps, &[]);
        self.emit_scalar_copy(&nest, [lower, end], [inner_end, inner_upper]);
        self.emit_scalar_copy(&nest, [end, upper], [inner_lower, inner_upper]);
    }
}

impl<'a> Transposer<'a> {
    /// Copies the pure operations of the body of `op`, with `index` as its induction variable. That computes the
    /// addresses for one iteration.
    fn emit_pure_ops(&mut self, op: ForOp, index: Value) {
        let (old, body) = (self.rewriter.source, &self.rewriter.source[op.body]);
        self.rewriter.set(body.params[0], index);
        body.ops.iter().map(|&op| &old[op]).filter(|op| op.opcode.is_pure()).for_each(|op| self.rewriter.copy(op));
    }

    /// Emits scalar loops that copy the elements in these ranges of rows and columns.
    fn emit_scalar_copy(&mut self, nest: &TransposingCopy<'a>, rows: [Value; 2], columns: [Value; 2]) {
        let (row, _) = self.rewriter.builder.open_for(&[]);
        self.emit_pure_ops(nest.outer, row);
        let (column, _) = self.rewriter.builder.open_for(&[]);
        self.rewriter.inline(nest.inner.body, &[column]);
        self.rewriter.builder.close_for(columns, &[], ForAttributes::default(), &[]);
        self.rewriter.builder.close_for(rows, &[], ForAttributes::default(), &[]);
    }

    /// Emits the transposition of the `lanes` by `lanes` square whose first element is at `row` and `column`.
    fn emit_square(&mut self, nest: &TransposingCopy<'a>, row: Value, column: Value) {
        let TransposingCopy { outer, inner, load, store, lanes } = *nest;
        let ty = Type::Vector(self.rewriter.source.ty(store.value).element(), lanes);
        let load_row = |offset: u32| {
            let vector_row = self.rewriter.builder.offset(row, offset.into());
            self.emit_pure_ops(outer, vector_row);
            self.emit_pure_ops(inner, column);
            let [buffer, index] = self.rewriter.get_each([load.buffer, load.index]);
            self.rewriter.builder.value(LoadOp { buffer, index, ..load }, ty.clone())
        };
        let mut vectors: Values = (0..lanes).map(load_row).collect();
        // Write an element's place as the bits of its row followed by those of its column. Each round of interleaving
        // rotates these bits by one, so after log2(lanes) rounds the row and the column have been exchanged.
        for _ in 0..lanes.ilog2() {
            let (first_half, second_half) = vectors.split_at(vectors.len() / 2);
            let pairs = first_half
                .iter()
                .zip(second_half)
                .flat_map(|(&first, &second)| [Opcode::ZipLow, Opcode::ZipHigh].map(|zip| (zip, [first, second])));
            vectors = pairs.map(|(zip, pair)| self.rewriter.builder.arith(zip, &pair)).collect();
        }
        self.emit_pure_ops(outer, row);
        for (offset, vector) in (0..).zip(vectors) {
            let vector_column = self.rewriter.builder.offset(column, offset);
            self.emit_pure_ops(inner, vector_column);
            let [buffer, index] = self.rewriter.get_each([store.buffer, store.index]);
            self.rewriter.builder.effect(StoreOp { value: vector, buffer, index, ..store });
        }
    }
}
