//! Where the parts of a product's factors lie in one stage of shared memory. Offsets are in 32-bit words.

use sparsec_dialects::{
    Builder, CHUNK_BYTES, GpuProductOp, Opcode, ProductTile, ProductUnit, Scalar, SharedTile, Value,
};
use sparsec_runtime::gpu::fragments;

use crate::lower::gpu::div_rem;

pub const CHUNK_WORDS: i64 = CHUNK_BYTES / 4;

/// The rows and columns of the sums of one `gpu.mma`.
pub const MMA_SHAPE: [i64; 2] = [16, 8];

/// A dense factor's part of a stage. The factor's *side* is its dimension other than the depth.
#[derive(Clone, Copy)]
pub struct DenseTile {
    pub shape: SharedTile,
    pub start: i64,
    /// Whether a row of the shared tile runs along the depth, and not along the side.
    pub runs_along_depth: bool,
}

#[derive(Clone, Copy)]
pub enum LeftTile {
    Dense(DenseTile),
    /// The [`fragments`] of a 2:4 matrix, by strip of 16 rows and then along the depth.
    Fragments {
        start: i64,
    },
}

pub struct StageLayout {
    pub tile: ProductTile,
    pub element: Scalar,
    /// How many elements of the depth a stage covers.
    pub depth: i64,
    pub left: LeftTile,
    /// It comes first, where it has the alignment that `gpu.warpgroup_mma` needs.
    pub right: DenseTile,
}

impl StageLayout {
    pub fn of(product: &GpuProductOp, element: Scalar) -> StageLayout {
        let (tile, bytes) = (product.tile, element.bytes() as i64);
        let depth = i64::from(tile.depth_bytes) / bytes;
        let dense = |side: u32, start: i64, is_stored_along_depth: bool| {
            // Only NVIDIA's loads can transpose, and only 16-bit numbers.
            let runs_along_depth = is_stored_along_depth || bytes == 1 || matches!(tile.unit, ProductUnit::Wave { .. });
            let [rows, length] = if runs_along_depth { [side.into(), depth] } else { [depth, side.into()] };
            DenseTile {
                shape: SharedTile { rows, chunks_per_row: length * bytes / CHUNK_BYTES },
                start,
                runs_along_depth,
            }
        };
        let start = i64::from(tile.columns * tile.depth_bytes) / 4;
        let left = match product.is_two_of_four {
            true => LeftTile::Fragments { start },
            false => LeftTile::Dense(dense(tile.rows, start, !product.is_left_transposed)),
        };
        StageLayout { tile, element, depth, left, right: dense(tile.columns, 0, product.is_right_transposed) }
    }

    fn is_two_of_four(&self) -> bool {
        matches!(self.left, LeftTile::Fragments { .. })
    }

    /// How many instructions it takes to cover a stage's depth.
    pub fn steps(&self) -> i64 {
        self.depth * if self.is_two_of_four() { 1 } else { 2 } / fragments::depth(self.element) as i64
    }

    /// How many chunks of the right factor's depth each of those steps takes.
    pub fn step_chunks(&self) -> i64 {
        i64::from(self.tile.depth_bytes) / CHUNK_BYTES / self.steps()
    }

    pub fn stage_words(&self) -> i64 {
        self.tile.stage_bytes(self.is_two_of_four()) / 4
    }

    pub fn shared_words(&self) -> i64 {
        self.tile.shared_bytes(self.is_two_of_four()) / 4
    }

    pub fn sums_pitch(&self) -> i64 {
        self.tile.sums_pitch()
    }
}

impl DenseTile {
    /// The row and the chunk that come at place `number` in the order of panels, before the swizzle.
    pub fn chunk_at(self, builder: &mut Builder, number: Value) -> [Value; 2] {
        let width = self.shape.panel_width();
        let [line, within] = div_rem(builder, number, width);
        let [panel, row] = div_rem(builder, line, self.shape.rows);
        [row, builder.multiply_add(panel, width, within)]
    }

    /// The word at which a chunk starts in its stage, as [`SharedTile::position`] has it. Its row and its chunk are
    /// each the sum of a `variable` and a `constant` that have no bit in common.
    ///
    /// The swizzle is linear in those bits. So accesses whose constants differ share most of this arithmetic, and need
    /// few registers.
    pub fn word(self, builder: &mut Builder, variable: [Value; 2], constant: [i64; 2]) -> Value {
        let (width, run) = (self.shape.panel_width(), SharedTile::PANEL_CHUNKS);
        let [panel, within] = div_rem(builder, variable[1], width);
        let line = builder.multiply_add(panel, self.shape.rows, variable[0]);
        let in_order = builder.multiply_add(line, width, within);
        let [runs, place] = div_rem(builder, in_order, run);
        let (twist, fixed) =
            (builder.by_constant(Opcode::And, runs, run - 1), self.shape.position(constant[0], constant[1]));
        let (place, fixed_place) = (builder.xor(place, twist), builder.index(fixed % run));
        let place = builder.xor(place, fixed_place);
        let chunk = builder.multiply_add(runs, run, place);
        let word = builder.by_constant(Opcode::Mul, chunk, CHUNK_WORDS);
        builder.offset(word, self.start + fixed / run * run * CHUNK_WORDS)
    }
}
