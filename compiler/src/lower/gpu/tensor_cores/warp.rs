//! A warp's part of a product on NVIDIA's tensor cores.
//!
//! As in the PTX ISA, a lane's index is written `4 * g + t`.

use smallvec::smallvec;
use sparsec_dialects::{
    Builder, GpuAwaitProductOp, GpuLoadMatricesOp, GpuMmaOp, GpuWarpgroupMmaOp, LoadOp, Opcode, ProductUnit, Scalar,
    Type, Value, Values,
};
use sparsec_runtime::gpu::fragments::{TILE_WORDS, VALUE_WORDS};

use super::layout::{DenseTile, LeftTile, MMA_SHAPE};
use super::part::{PartProduct, TilePart};
use crate::lower::gpu::div_rem;

/// The rows of one of the matrices that `gpu.load_matrices` loads. Each row is a chunk.
const MATRIX_ROWS: i64 = 8;

/// What a lane holds of a strip of the left factor, for one `gpu.mma`.
struct WarpFragment {
    values: Value,
    metadata: Option<Value>,
}

pub struct WarpProduct<'l>(pub TilePart<'l>);

impl PartProduct for WarpProduct<'_> {
    /// The top and the bottom pair for each `gpu.mma`, in row-major order.
    fn zeros(&self, builder: &mut Builder) -> Values {
        let zero = builder.constant(0, Type::Vector(self.0.layout.element.widened(), 2));
        smallvec![zero; 2 * self.0.counts(MMA_SHAPE).iter().product::<i64>() as usize]
    }

    fn multiply(&self, builder: &mut Builder, start: Value, sums: &[Value]) -> Values {
        if self.0.layout.tile.unit == ProductUnit::Warpgroup {
            return self.multiply_as_warpgroup(builder, start, sums);
        }
        let (mut sums, element, [down, across]) = (Values::from(sums), self.0.layout.element, self.0.counts(MMA_SHAPE));
        let types = builder.function().types(&sums[..2]);
        for step in 0..self.0.layout.steps() {
            let lefts = Vec::from_iter((0..down).map(|strip| self.load_left(builder, start, strip, step)));
            for column in 0..across {
                let shape = [1, self.0.layout.step_chunks()];
                let right =
                    self.load_matrices(builder, self.0.layout.right, start, self.0.corner[1], shape, [column, step]);
                for (strip, &WarpFragment { values: left, metadata }) in (0..).zip(&lefts) {
                    let pair = &mut sums[2 * (strip * across + column) as usize..][..2];
                    let mma = GpuMmaOp { left, right, top: pair[0], bottom: pair[1], metadata, element };
                    pair.copy_from_slice(&builder.op(mma, &types));
                }
            }
        }
        sums
    }

    fn finish(&self, builder: &mut Builder, sums: Values) -> Values {
        match self.0.layout.tile.unit {
            ProductUnit::Warpgroup => builder.op(GpuAwaitProductOp::new(&sums), &builder.function().types(&sums)),
            _ => sums,
        }
    }

    /// A pair is columns `2t` and `2t + 1` of row `g` or `g + 8`.
    fn store(&self, builder: &mut Builder, sums: &[Value]) {
        let ([g, t], across) = (div_rem(builder, self.0.lane, 4), self.0.counts(MMA_SHAPE)[1]);
        let own = [g, builder.by_constant(Opcode::Mul, t, 2)];
        self.0.store_sums(builder, own, sums, |number| {
            let (mma, half) = (number / 2, number % 2);
            [mma / across * MMA_SHAPE[0] + half * MATRIX_ROWS, mma % across * MMA_SHAPE[1]]
        });
    }
}

impl WarpProduct<'_> {
    fn multiply_as_warpgroup(&self, builder: &mut Builder, start: Value, sums: &[Value]) -> Values {
        let lefts = Vec::from_iter((0..self.0.layout.steps()).map(|step| self.load_left(builder, start, 0, step)));
        let metadata = Values::from_iter(lefts.iter().filter_map(|left| left.metadata));
        let product = GpuWarpgroupMmaOp {
            buffer: self.0.shared,
            index: start,
            left: &Values::from_iter(lefts.iter().map(|left| left.values)),
            metadata: &metadata,
            sums,
            element: self.0.layout.element,
            steps: lefts.len(),
            is_two_of_four: !metadata.is_empty(),
            is_right_transposed: self.0.layout.right.runs_along_depth,
        };
        builder.op(product, &builder.function().types(sums))
    }

    fn load_left(&self, builder: &mut Builder, start: Value, strip: i64, step: i64) -> WarpFragment {
        let first = match self.0.layout.left {
            LeftTile::Fragments { start: first } => first,
            LeftTile::Dense(tile) => {
                let values = self.load_matrices(builder, tile, start, self.0.corner[0], [2, 2], [strip, step]);
                return WarpFragment { values, metadata: None };
            }
        };
        let strip_words = self.0.layout.steps() * TILE_WORDS as i64;
        let first_strip = builder.by_constant(Opcode::Div, self.0.corner[0], MMA_SHAPE[0]);
        let [values, metadata] =
            [(0, Type::Vector(Scalar::U32, 4)), (VALUE_WORDS, Scalar::U32.into())].map(|(part, ty)| {
                let own = builder.by_constant(Opcode::Mul, self.0.lane, ty.lanes().into());
                let own = builder.multiply_add(first_strip, strip_words, own);
                let offset = first + strip * strip_words + step * TILE_WORDS as i64 + part as i64;
                let index = builder.add(start, own);
                builder.value(LoadOp { offset, is_aligned: ty.lanes() > 1, ..LoadOp::new(self.0.shared, index) }, ty)
            });
        WarpFragment { values, metadata: Some(metadata) }
    }

    /// Loads a fragment of `tile`, which has `shape[0]` matrices along the factor's side, for each of `shape[1]` along
    /// the depth. `place` counts such fragments, from the coordinate `corner` of the side and from the stage's start.
    fn load_matrices(
        &self,
        builder: &mut Builder,
        tile: DenseTile,
        start: Value,
        corner: Value,
        shape: [i64; 2],
        place: [i64; 2],
    ) -> Value {
        let [matrix, row] = div_rem(builder, self.0.lane, MATRIX_ROWS);
        let [along_depth, along_side] = div_rem(builder, matrix, shape[0]);
        let first = builder.by_constant(Opcode::Div, corner, MATRIX_ROWS);
        let mut variable =
            [builder.add(first, along_side), builder.by_constant(Opcode::And, along_depth, shape[1] - 1)];
        let mut constant = [0, 1].map(|axis| place[axis] * shape[axis]);
        if !tile.runs_along_depth {
            variable.reverse();
            constant.reverse();
        }
        let row = builder.multiply_add(variable[0], MATRIX_ROWS, row);
        let word = tile.word(builder, [row, variable[1]], [constant[0] * MATRIX_ROWS, constant[1]]);
        let load = GpuLoadMatricesOp {
            buffer: self.0.shared,
            index: builder.add(start, word),
            is_transposed: !tile.runs_along_depth,
        };
        builder.value(load, Type::Vector(Scalar::U32, (shape[0] * shape[1]) as u32))
    }
}
