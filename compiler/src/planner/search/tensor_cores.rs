//! Schedules a product of matrices on a GPU's tensor cores. The left factor may be dense, 2:4 or block-sparse.
//!
//! ```text
//! y[m, n] = max(sum[k](a[m, k] * b[k, n]), 0)      spread m, for m, for n:
//!                                                      y[m, n] = max(sum[mma k](a[m, k] * b[k, n]), 0)
//! ```
//!
//! The tensor cores are a fixed operation of the machine, so the statement is matched, and only its tile is searched
//! for. Whatever surrounds the sum, here the `max`, is applied as the totals leave the tensor cores.

use sparsec_dialects::{LeftFactor, LoopRole, ProductTile, ProductUnit, Reduction};

use super::gpu_grid::{next_power_of_two, spread};
use crate::planner::Planner;
use crate::planner::schedule::candidate::{Candidate, CostBreakdown};
use crate::target::{Gpu, Machine, TensorCores};
use crate::tensor::estimates::Estimates;
use crate::tensor::{Expr, Loop, MatrixProduct, Statement};

/// The multiprocessors of a large GPU, each of which runs blocks of its own.
const MULTIPROCESSORS: f64 = 128.0;
/// What a multiprocessor does in a cycle: the bytes of depth that it multiplies for one sum with `mma` and with
/// `wgmma`, the bytes that it loads from shared memory, and those that it copies from the L2 cache.
const WARP_RATE: f64 = 2048.0;
const WARPGROUP_RATE: f64 = 4096.0;
const SHARED_RATE: f64 = 128.0;
const COPY_RATE: f64 = 32.0;
/// The cycles that a block loses at each stage's barrier, and in filling its pipeline.
const STAGE_CYCLES: f64 = 100.0;
const BLOCK_CYCLES: f64 = 1500.0;
/// The stages of a pipeline, if there is room for them. More hide no more latency.
const MOST_STAGES: u32 = 4;

/// `expr` with its one sum on the tensor cores.
fn with_tile(expr: &Expr, tile: ProductTile) -> Expr {
    let Expr::Reduce(_, loops, term) = expr else { return expr.map_children(|child| with_tile(child, tile)) };
    let roles = [LoopRole::Mma(tile), LoopRole::SERIAL].map(|role| Loop { index: loops[0].index.clone(), role });
    Expr::Reduce(Reduction::Sum, roles.into(), term.clone())
}

/// Whether a thread's sums leave it enough registers for the fragments and addresses of a stage. A block has 65,536
/// registers, and a thread at most 255.
fn fits_in_registers(tile: ProductTile, is_two_of_four: bool) -> bool {
    let sums = i64::from(tile.rows * tile.columns) / tile.threads();
    match tile.unit {
        ProductUnit::Warpgroup if tile.threads() > 256 => sums <= 64,
        _ if tile.threads() > 256 => sums <= 32,
        ProductUnit::Warp { .. } if sums == 128 => tile.depth_bytes <= if is_two_of_four { 64 } else { 128 },
        _ => sums <= 128,
    }
}

/// The tiles in which `gpu` can compute `product`, each with as many stages as fit.
fn tiles(gpu: &Gpu, product: &MatrixProduct) -> Vec<ProductTile> {
    let (element, mut tiles) = (product.left.tensor.ty.element, Vec::new());
    let fits = |tile: &ProductTile| {
        let is_two_of_four = product.left_factor == LeftFactor::TwoOfFour;
        tile.suits(product.left_factor, element)
            && tile.shared_bytes(is_two_of_four) <= gpu.shared_bytes
            && fits_in_registers(*tile, is_two_of_four)
    };
    let widths = [16, 32, 64];
    let warps = widths.map(|columns| ProductUnit::Warp { columns });
    let (units, stage_counts) = match gpu.tensor_cores {
        TensorCores::Absent => return tiles,
        TensorCores::Warp => (warps.to_vec(), 3..=MOST_STAGES),
        TensorCores::Warpgroup => ([&warps[..], &[ProductUnit::Warpgroup]].concat(), 3..=MOST_STAGES),
        // A wave waits for its copies at once, so more stages would hide nothing.
        TensorCores::Wave => (widths.map(|columns| ProductUnit::Wave { columns }).to_vec(), 2..=2),
    };
    let sides = [16, 32, 64, 128, 256];
    let shapes = sides.into_iter().flat_map(|rows| sides.map(|columns| (rows, columns)));
    for (rows, columns) in shapes {
        for (unit, depth_bytes) in units.iter().flat_map(|&unit| [32, 64, 128, 256].map(|bytes| (unit, bytes))) {
            let staged =
                stage_counts.clone().rev().map(|stages| ProductTile { rows, columns, depth_bytes, stages, unit });
            tiles.extend(staged.into_iter().find(fits));
        }
    }
    tiles
}

/// How many tiles cover one matrix of the result.
fn tile_count(estimates: &Estimates, product: &MatrixProduct, tile: ProductTile) -> f64 {
    let count = |index: &crate::tensor::IndexVar, side: u32| (estimates.size(&index.size) / f64::from(side)).ceil();
    count(product.rows, tile.rows) * count(product.columns, tile.columns)
}

/// The cycles of a batch of this many `matrices`. A stage takes as long as the busiest of the tensor cores, shared
/// memory and the copies.
fn cycles(estimates: &Estimates, product: &MatrixProduct, matrices: f64, tile: ProductTile) -> f64 {
    let (left, is_two_of_four) = (&product.left.tensor, product.left_factor == LeftFactor::TwoOfFour);
    let (stored, depth_bytes) = (if is_two_of_four { 0.5 } else { 1.0 }, f64::from(tile.depth_bytes));
    let density = if is_two_of_four { 1.0 } else { estimates.entries(left) / estimates.points(&left.ty.shape) };
    let stages = (density * estimates.size(&product.depth.size) * left.ty.element.bytes() as f64 / depth_bytes).ceil();

    let (sums, warps) = (f64::from(tile.rows * tile.columns), tile.warps() as f64);
    let [warp_rows, warp_columns] = tile.warp_shape().map(|side| side as f64);
    // The four warps of a warpgroup read the right factor together.
    let (rate, readers) = if tile.unit == ProductUnit::Warpgroup { (WARPGROUP_RATE, 4.0) } else { (WARP_RATE, 1.0) };
    let (copied, loaded) =
        (tile.stage_bytes(is_two_of_four) as f64, warps * depth_bytes * (stored * warp_rows + warp_columns / readers));
    // Each of a multiprocessor's four tensor cores needs a warp.
    let multiplying = stored * sums * depth_bytes / rate * (4.0 / warps).max(1.0);
    let stage = multiplying.max((copied + loaded) / SHARED_RATE).max(copied / COPY_RATE) + STAGE_CYCLES;
    (matrices * tile_count(estimates, product, tile) / MULTIPROCESSORS).ceil()
        * (stages * stage + BLOCK_CYCLES + sums / 8.0)
}

impl Planner<'_> {
    /// The tensor-core schedule for `statement`, or `None` if it has none.
    pub fn on_tensor_cores(&mut self, statement: &Statement) -> Option<Candidate> {
        let Machine::Gpu(gpu) = self.machine else { return None };
        self.has_tensor_cores().then_some(())?;
        // Only an argument has the fragments that a 2:4 product reads.
        let product = MatrixProduct::of(statement).filter(|product| {
            product.left_factor != LeftFactor::TwoOfFour || self.params.contains(&product.left.tensor)
        })?;
        // The tensor cores round their running total towards zero, which shows in a long sum that is kept in `f32`.
        let loses_digits = product.depth.sum_facts.is_long
            && product.sum.element().is_float()
            && !statement.result.ty.element.is_half();
        (!loses_digits || product.left_factor == LeftFactor::TwoOfFour).then_some(())?;
        let batch = product.batch(statement);
        let matrices = self.estimates.points_of(&batch);
        let cycles = |tile| cycles(&self.estimates, &product, matrices, tile);
        // A random plan takes any tile, since on small matrices the large ones lose by more than the noise.
        let mut rank = |tile| if self.guidance.shuffle.is_some() { self.guidance.noise() } else { cycles(tile) };
        let ranked = tiles(gpu, &product).into_iter().map(|tile| (tile, rank(tile)));
        let tile = ranked.min_by(|a, b| a.1.total_cmp(&b.1))?.0;
        let computing = cycles(tile);

        let counts = batch.iter().map(|index| (index, self.estimates.size(&index.size)));
        let spread_loops =
            counts.chain([(product.rows, tile_count(&self.estimates, &product, tile))]).flat_map(|(index, count)| {
                [spread(index, next_power_of_two(count)), Loop { index: index.clone(), role: LoopRole::SERIAL }]
            });
        let loops = spread_loops.chain(Loop::serial(std::slice::from_ref(product.columns))).collect();
        Some(Candidate {
            statement: Statement { loops, body: with_tile(&statement.body, tile), ..statement.clone() },
            cost: computing,
            breakdown: CostBreakdown { computing, ..CostBreakdown::default() },
            runner_up: None,
        })
    }
}
