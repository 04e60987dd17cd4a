//! Writes each `loop.matmul` out as loops, which ask for a register tile where the columns are neighbours in memory.

use smallvec::smallvec;
use sparsec_dialects::{Attributes, Builder, Function, OpData, Opcode, Rewrite, Rewriter, Scalar, Value};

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

/// The index of an element of a `matrix`: its buffer, start and two strides.
fn place(builder: &mut Builder, matrix: &[Value], row: Value, column: Value) -> Value {
    let (down, across) = (builder.mul(row, matrix[2]), builder.mul(column, matrix[3]));
    let start = builder.add(matrix[1], down);
    builder.add(start, across)
}

fn element(builder: &mut Builder, matrix: &[Value], row: Value, column: Value) -> Value {
    let at = place(builder, matrix, row, column);
    let stored = builder.load(matrix[0], at);
    builder.cast(stored, Scalar::F32)
}

impl<'a> Rewrite<'a> for Expander<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        if op.opcode != Opcode::Matmul {
            return self.copy(op);
        }
        let (operands, builder) = (self.rewriter.all(&op.operands), &mut self.rewriter.new);
        let ([rows, columns, depth], [a, b, c]) =
            ([0, 1, 2].map(|at| operands[at]), [3, 7, 11].map(|at| &operands[at..at + 4]));
        let (zero, nothing) = (builder.index(0), builder.float(0.0, Scalar::F32));
        let (row, column) = (builder.open_for(&[]).0, builder.open_for(&[]).0);
        let sum = builder.for_each([zero, depth], &[nothing], |builder, step, sum| {
            let (left, right) = (element(builder, a, row, step), element(builder, b, step, column));
            let product = builder.mul(left, right);
            smallvec![builder.add(sum[0], product)]
        });
        let (old, at) = (element(builder, c, row, column), place(builder, c, row, column));
        let total = builder.add(old, sum[0]);
        let total = builder.cast(total, builder.ty(c[0]).element());
        builder.store(total, c[0], at);
        let shape = Attributes::NONE.with_integer("lanes", self.lanes, 1).with_integer("unroll", TILE_VECTORS, 1);
        builder.close_loop(Opcode::For, &[zero, columns], shape, &[]);
        builder.close_loop(Opcode::For, &[zero, rows], Attributes::NONE.with_integer("unroll", TILE_ROWS, 1), &[]);
    }
}
