//! The shapes in which a GPU's tensor cores take a product, which the planner, the lowering and the back end share.

use crate::{Dim, GpuSharedOp, LevelKind, Scalar, TensorType};

/// The threads that run in lockstep: in a warp of NVIDIA's, and in a wave of AMD's.
pub const WARP_SIZE: i64 = 32;
pub const WAVE_SIZE: i64 = 64;

/// The bytes that one thread copies to shared memory at once, and that make one row of a `gpu.load_matrices`.
pub const CHUNK_BYTES: i64 = 16;

/// The most shared memory that a block can have on any GPU.
pub const MAX_SHARED_BYTES: i64 = 227 << 10;

impl GpuSharedOp {
    /// The shared memory that one group's slice takes. Each slice starts at a whole chunk.
    pub fn slice_bytes(self, element: Scalar) -> i64 {
        (self.length as usize * element.bytes()).next_multiple_of(CHUNK_BYTES as usize) as i64
    }
}

/// How the left factor of a product is stored. The right one is always dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeftFactor {
    Dense,
    TwoOfFour,
    /// As `bsr` with blocks of this height and width.
    Blocks([u32; 2]),
}

impl LeftFactor {
    /// The storage of the matrices in the last levels of `tensor`, which has one dimension for each level. Returns
    /// `None` if the tensor cores cannot read them.
    pub fn of(tensor: &TensorType) -> Option<LeftFactor> {
        use LevelKind::{Compressed, Dense, Structured};
        let levels = tensor.encoding.levels();
        let side = |from_last: usize| match tensor.level_size(levels.len() - from_last) {
            Dim::Fixed(side) => u32::try_from(side).ok(),
            _ => None,
        };
        match Vec::from_iter(levels.iter().map(|level| level.kind))[..] {
            [_, _, ..] if tensor.encoding.is_dense() => Some(LeftFactor::Dense),
            [Dense, Dense, Structured(2)] if side(1) == Some(4) => Some(LeftFactor::TwoOfFour),
            [ref batch @ .., Dense, Compressed, Dense, Dense] if batch.iter().all(|&kind| kind == Dense) => {
                Some(LeftFactor::Blocks([side(2)?, side(1)?]))
            }
            _ => None,
        }
    }
}

/// The part of a product that one block of threads computes, and how its warps divide it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProductTile {
    pub rows: u32,
    pub columns: u32,
    /// The bytes of a dense row that one stage of the pipeline holds, along the depth.
    pub depth_bytes: u32,
    /// How many stages are in shared memory at once. All but one are being loaded.
    pub stages: u32,
    pub unit: ProductUnit,
}

/// The threads that run one instruction of the tensor cores together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProductUnit {
    /// A warp computes this many `columns` of up to 64 rows, with `gpu.mma`.
    Warp { columns: u32 },
    /// A wave does the same with `gpu.wave_mma`.
    Wave { columns: u32 },
    /// Each warp of a group of four computes a strip of 16 whole rows, with `gpu.warpgroup_mma`.
    Warpgroup,
}

impl ProductTile {
    /// The rows and columns that one warp computes.
    pub fn warp_shape(self) -> [i64; 2] {
        match self.unit {
            ProductUnit::Warp { columns } | ProductUnit::Wave { columns } => [self.rows.min(64), columns],
            ProductUnit::Warpgroup => [16, self.columns],
        }
        .map(i64::from)
    }

    pub fn warps(self) -> i64 {
        i64::from(self.rows * self.columns) / self.warp_shape().iter().product::<i64>()
    }

    pub fn threads(self) -> i64 {
        self.warps() * if let ProductUnit::Wave { .. } = self.unit { WAVE_SIZE } else { WARP_SIZE }
    }

    /// The shared memory that one stage takes. A 2:4 factor has half the values, and an eighth of the bytes in
    /// metadata.
    pub fn stage_bytes(self, is_two_of_four: bool) -> i64 {
        let [left, right] = [self.rows, self.columns].map(|side| i64::from(side * self.depth_bytes));
        right + if is_two_of_four { left * 5 / 8 } else { left }
    }

    /// The elements from one row of sums to the next, in shared memory. The padding puts them in different banks.
    pub fn sums_pitch(self) -> i64 {
        i64::from(self.columns) + 8
    }

    /// The shared memory that a block needs: for its stages, and afterwards for its sums.
    pub fn shared_bytes(self, is_two_of_four: bool) -> i64 {
        (self.stage_bytes(is_two_of_four) * i64::from(self.stages)).max(4 * i64::from(self.rows) * self.sums_pitch())
    }

    /// Whether the tile can compute a product of `element`s with this `left` factor.
    pub fn suits(self, left: LeftFactor, element: Scalar) -> bool {
        let fits_the_factor = match left {
            LeftFactor::Dense => true,
            LeftFactor::TwoOfFour => self.depth_bytes >= 64,
            LeftFactor::Blocks([height, width]) => {
                height == self.rows
                    && (u64::from(width) * element.bytes() as u64).is_multiple_of(self.depth_bytes.into())
            }
        };
        let fits_in_memory = self.shared_bytes(left == LeftFactor::TwoOfFour) <= MAX_SHARED_BYTES;
        self.is_valid() && ProductTile::takes(element) && fits_the_factor && fits_in_memory
    }

    /// Whether the instructions can cover the tile.
    pub fn is_valid(self) -> bool {
        let is_in = |value: u32, least: u32, most: u32| value.is_power_of_two() && (least..=most).contains(&value);
        let (fewest_rows, fewest_columns, fewest_bytes) = match self.unit {
            ProductUnit::Warpgroup => (64, 64, 128),
            ProductUnit::Warp { columns } | ProductUnit::Wave { columns } if is_in(columns, 16, 64) => {
                (16, columns, 32)
            }
            _ => return false,
        };
        is_in(self.rows, fewest_rows, 256)
            && is_in(self.columns, fewest_columns, 256)
            && is_in(self.depth_bytes, fewest_bytes, 256)
            && (2..=8).contains(&self.stages)
            && self.threads() <= 512
    }

    /// Whether the tensor cores multiply numbers of this type.
    pub fn takes(element: Scalar) -> bool {
        matches!(element, Scalar::F16 | Scalar::BF16 | Scalar::I8)
    }
}

/// The layout of a matrix in shared memory, in chunks of [`CHUNK_BYTES`]. It is PTX's *128-byte swizzle*.
///
/// Long rows are cut into panels of 8 chunks, which are stored one after another. Then, in each run of 8 chunks, chunk
/// `c` moves to `c ^ (run % 8)`. So the same chunk of 8 consecutive rows lies in 8 different groups of banks, and both
/// the copy of a row and the load of a column are free of conflicts.
#[derive(Clone, Copy, Debug)]
pub struct SharedTile {
    pub rows: i64,
    pub chunks_per_row: i64,
}

impl SharedTile {
    pub const PANEL_CHUNKS: i64 = 8;

    /// The chunks in a row of a panel.
    pub fn panel_width(self) -> i64 {
        self.chunks_per_row.min(Self::PANEL_CHUNKS)
    }

    /// The row and the chunk that come at place `number` in the order of panels, before the swizzle.
    pub fn chunk_at(self, number: i64) -> [i64; 2] {
        let (line, within) = (number / self.panel_width(), number % self.panel_width());
        [line % self.rows, line / self.rows * self.panel_width() + within]
    }

    /// Where this chunk of this row is, in chunks from the start of the tile.
    pub fn position(self, row: i64, chunk: i64) -> i64 {
        let width = self.panel_width();
        let in_order = (chunk / width * self.rows + row) * width + chunk % width;
        in_order ^ (in_order / Self::PANEL_CHUNKS % Self::PANEL_CHUNKS)
    }
}
