//! Expands each `loop.matmul` into loops, so that the simulator can run a tile's code on the host, which has no matrix
//! unit.
//!
//! ```text
//! matmul rows, columns, depth, a, b, c        for i in 0..rows [unroll = 4] {
//!                                               for j in 0..columns [lanes = 8, unroll = 2] {
//!                                                 for k in 0..depth { sum += a[i, k] * b[k, j] }
//!                                                 c[i, j] += sum
//!                                               }
//!                                             }
//! ```
//!
//! The sums are in `f32`. The loops request a register tile, which is vectorised only if the columns have unit stride.

use smallvec::smallvec;
use sparsec_dialects::{
    Builder, ForAttributes, Function, MatmulOp, OpData, Rewrite, Rewriter, Scalar, StridedMatrix, Value,
};

use crate::target::Machine;

/// The height of the register tile.
const TILE_ROWS: i64 = 4;
/// The width of the register tile, in vectors.
const TILE_VECTORS: i64 = 2;

pub fn run(function: &Function, machine: &Machine) -> Function {
    let mut pass =
        MatmulExpander { rewriter: Rewriter::new(function), lanes: (machine.vectors().widest_bytes / 4).max(1).into() };
    pass.body();
    pass.rewriter.finish()
}

struct MatmulExpander<'a> {
    rewriter: Rewriter<'a>,
    /// The number of `f32`s in the host's widest vector.
    lanes: i64,
}

/// Builds the index of an element of `matrix` in its buffer.
fn element_index(builder: &mut Builder, matrix: StridedMatrix, row: Value, column: Value) -> Value {
    let (row_offset, column_offset) = (builder.mul(row, matrix.row_stride), builder.mul(column, matrix.column_stride));
    let start = builder.add(matrix.start, row_offset);
    builder.add(start, column_offset)
}

fn load_as_f32(builder: &mut Builder, matrix: StridedMatrix, row: Value, column: Value) -> Value {
    let index = element_index(builder, matrix, row, column);
    let stored = builder.load(matrix.buffer, index);
    builder.cast(stored, Scalar::F32)
}

impl<'a> Rewrite<'a> for MatmulExpander<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        let Some(MatmulOp { rows, columns, depth, a, b, c, .. }) = op.dyn_cast() else { return self.copy(op) };
        let [rows, columns, depth] = self.rewriter.get_each([rows, columns, depth]);
        let [a, b, c] = [a, b, c].map(|matrix| matrix.map_operands(|operand| self.rewriter.get(operand)));
        let builder = &mut self.rewriter.builder;
        let (zero, float_zero) = (builder.index(0), builder.float(0.0, Scalar::F32));
        let (row, column) = (builder.open_for(&[]).0, builder.open_for(&[]).0);
        let sum = builder.for_each([zero, depth], &[float_zero], |builder, k, sum| {
            let (left, right) = (load_as_f32(builder, a, row, k), load_as_f32(builder, b, k, column));
            let product = builder.mul(left, right);
            smallvec![builder.add(sum[0], product)]
        });
        let (previous, index) = (load_as_f32(builder, c, row, column), element_index(builder, c, row, column));
        let total = builder.add(previous, sum[0]);
        let total = builder.cast(total, builder.ty(c.buffer).element());
        builder.store(total, c.buffer, index);
        let attributes = ForAttributes { lanes: self.lanes, unroll: TILE_VECTORS, ..ForAttributes::default() };
        builder.close_for([zero, columns], &[], attributes, &[]);
        builder.close_for([zero, rows], &[], ForAttributes { unroll: TILE_ROWS, ..ForAttributes::default() }, &[]);
    }
}
