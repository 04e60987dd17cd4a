//! Writes each `loop.matmul` out as loops, which ask for a register tile where the columns are neighbours in memory.

use smallvec::smallvec;
use sparsec_dialects::{
    Builder, ForAttributes, Function, MatmulOp, OpData, Rewrite, Rewriter, Scalar, StridedMatrix, Value,
};

use crate::target::Machine;

const TILE_ROWS: i64 = 4;
const TILE_VECTORS: i64 = 2;

pub fn run(function: &Function, machine: &Machine) -> Function {
    let mut pass =
        Expander { rewriter: Rewriter::new(function), lanes: (machine.vectors().widest_bytes / 4).max(1).into() };
    pass.body();
    pass.rewriter.finish()
}

struct Expander<'a> {
    rewriter: Rewriter<'a>,
    lanes: i64,
}

/// The index of an element of a `matrix` in its buffer.
fn place(builder: &mut Builder, matrix: StridedMatrix, row: Value, column: Value) -> Value {
    let (down, across) = (builder.mul(row, matrix.row_stride), builder.mul(column, matrix.column_stride));
    let start = builder.add(matrix.start, down);
    builder.add(start, across)
}

fn element(builder: &mut Builder, matrix: StridedMatrix, row: Value, column: Value) -> Value {
    let at = place(builder, matrix, row, column);
    let stored = builder.load(matrix.buffer, at);
    builder.cast(stored, Scalar::F32)
}

impl<'a> Rewrite<'a> for Expander<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let Some(MatmulOp { rows, columns, depth, a, b, c, .. }) = op.dyn_cast() else { return self.copy(op) };
        let [rows, columns, depth] = self.rewriter.get_each([rows, columns, depth]);
        let [a, b, c] = [a, b, c].map(|matrix| matrix.map_operands(|operand| self.rewriter.get(operand)));
        let builder = &mut self.rewriter.new;
        let (zero, nothing) = (builder.index(0), builder.float(0.0, Scalar::F32));
        let (row, column) = (builder.open_for(&[]).0, builder.open_for(&[]).0);
        let sum = builder.for_each([zero, depth], &[nothing], |builder, step, sum| {
            let (left, right) = (element(builder, a, row, step), element(builder, b, step, column));
            let product = builder.mul(left, right);
            smallvec![builder.add(sum[0], product)]
        });
        let (old, at) = (element(builder, c, row, column), place(builder, c, row, column));
        let total = builder.add(old, sum[0]);
        let total = builder.cast(total, builder.ty(c.buffer).element());
        builder.store(total, c.buffer, at);
        let shape = ForAttributes { lanes: self.lanes, unroll: TILE_VECTORS, ..ForAttributes::default() };
        builder.close_for([zero, columns], &[], shape, &[]);
        builder.close_for([zero, rows], &[], ForAttributes { unroll: TILE_ROWS, ..ForAttributes::default() }, &[]);
    }
}
