//! The part of a product's tile that one warp computes, whichever instructions it uses.

use sparsec_dialects::{Builder, Opcode, Scalar, Value, Values};

use super::layout::StageLayout;
use crate::lower::gpu::div_rem;

/// What a thread does for its warp's part of a tile. Each thread keeps some of the sums in its registers.
pub trait PartProduct {
    /// The thread's initial sums.
    fn zeros(&self, builder: &mut Builder) -> Values;
    /// Starts to add the product of the stage at the word `start` to `sums`.
    fn multiply(&self, builder: &mut Builder, start: Value, sums: &[Value]) -> Values;
    /// Waits for the `sums` that [`PartProduct::multiply`] has returned.
    fn finish(&self, _: &mut Builder, sums: Values) -> Values {
        sums
    }
    /// Stores `sums` in shared memory, in rows.
    fn store(&self, builder: &mut Builder, sums: &[Value]);
}

pub struct TilePart<'l> {
    pub layout: &'l StageLayout,
    pub shared: Value,
    /// The thread's place in its warp.
    pub lane: Value,
    /// The row and the column of the tile at which the part begins.
    pub corner: [Value; 2],
}

impl<'l> TilePart<'l> {
    pub fn of_thread(builder: &mut Builder, layout: &'l StageLayout, shared: Value, thread: Value) -> TilePart<'l> {
        let (tile, shape) = (layout.tile, layout.tile.warp_shape());
        let [warp, lane] = div_rem(builder, thread, tile.threads() / tile.warps());
        let place = div_rem(builder, warp, i64::from(tile.columns) / shape[1]);
        let corner = [0, 1].map(|axis| builder.by_constant(Opcode::Mul, place[axis], shape[axis]));
        TilePart { layout, shared, lane, corner }
    }

    /// How many instructions whose sums have this `shape` cover the part, down and across.
    pub fn counts(&self, shape: [i64; 2]) -> [i64; 2] {
        [0, 1].map(|axis| self.layout.tile.warp_shape()[axis] / shape[axis])
    }

    /// Stores each of `sums` in the part, at the thread's `own` row and column plus the `place` of its number.
    pub fn store_sums(&self, builder: &mut Builder, own: [Value; 2], sums: &[Value], place: impl Fn(i64) -> [i64; 2]) {
        let ([row, column], pitch) =
            ([0, 1].map(|axis| builder.add(self.corner[axis], own[axis])), self.layout.sums_pitch());
        let first = builder.multiply_add(row, pitch, column);
        for ([row, column], &sum) in (0..).map(place).zip(sums) {
            let (bits, index) = (builder.bitcast(sum, Scalar::U32), builder.offset(first, row * pitch + column));
            builder.store(bits, self.shared, index);
        }
    }
}
