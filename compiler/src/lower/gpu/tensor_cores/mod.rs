//! Expands each `gpu.product` into code for tensor cores. A block of threads computes one tile of the result:
//!
//! ```text
//! gpu.product a, b (i, j, sum) {        for each tile of the result [spread] {
//!   d[i, j] = c[i, j] + sum               for each thread [spread] {
//! }                                         for each stage along the depth {
//!                                             wait for this stage's copies; start those of a later one
//!                                             sums += shared_a * shared_b
//!                                           }
//!                                           store the sums to shared memory
//!                                         }
//!                                         for i, j in the tile [spread] { d[i, j] = c[i, j] + shared[i, j] }
//!                                       }
//! ```
//!
//! A *stage* is a slice of both factors along the depth. Several are in shared memory at once, so that the copies of
//! later ones hide the latency of global memory. The sums pass through the same memory, so that the epilogue runs along
//! rows and its accesses coalesce.
//!
//! `layout` says where things are in a stage, and `copy` fills one. Each warp multiplies its `part`, as `warp` has it
//! for NVIDIA's GPUs and `wave` for AMD's.

mod copy;
mod layout;
mod part;
mod warp;
mod wave;

use smallvec::smallvec;
use sparsec_dialects::{
    Builder, ForAttributes, Function, GpuAwaitCopiesOp, GpuFragmentsOp, GpuProductOp, GpuSharedOp, OpData, Opcode,
    Predicate, ProductUnit, Rewrite, Rewriter, Scalar, Type, Value, Values,
};

use self::copy::{Extent, StageCopier, Window};
use self::layout::{LeftTile, StageLayout};
use self::part::{PartProduct, TilePart};
use self::warp::WarpProduct;
use self::wave::WaveProduct;
use super::emit_barrier;

/// The lanes of a vector in the epilogue, and the most threads along one of its rows.
const EPILOGUE_LANES: i64 = 4;
const THREADS_ALONG_A_ROW: i64 = 32;
/// The threads down a column of a transposed result. More would meet in the same banks of shared memory.
const THREADS_DOWN_A_COLUMN: i64 = 16;
/// How many rows of the epilogue a thread runs side by side, so that their loads are in flight together.
const EPILOGUE_UNROLL: i64 = 4;

pub fn run(function: &Function) -> Function {
    let mut pass = ProductExpander(Rewriter::new(function));
    pass.body();
    pass.0.finish()
}

struct ProductExpander<'a>(Rewriter<'a>);

impl<'a> Rewrite<'a> for ProductExpander<'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        &mut self.0
    }

    fn op(&mut self, op: &'a OpData) {
        match op.dyn_cast() {
            Some(product) => expand(&mut self.0, product),
            None => self.copy(op),
        }
    }
}

/// Emits the loop over the tiles of `source`.
fn expand(rewriter: &mut Rewriter, source: GpuProductOp) {
    let [mut left, right, left_matrix, right_matrix] =
        rewriter.get_each([source.left, source.right, source.left_matrix, source.right_matrix]);
    let [rows, depth, columns] = rewriter.get_each([source.rows, source.depth, source.columns]);
    let (block_indices, builder) = (&rewriter.all(source.block_indices), &mut rewriter.builder);
    let layout = &StageLayout::of(&source, builder.ty(right).element());
    if source.is_two_of_four {
        left = builder.at_depth(1, |builder| builder.value(GpuFragmentsOp::new(left), Type::Buffer(Scalar::U32)));
    }
    let product =
        GpuProductOp { left, right, left_matrix, right_matrix, rows, depth, columns, block_indices, ..source };

    let [height, width] = [product.tile.rows, product.tile.columns].map(i64::from);
    let (down, across) = (builder.div_ceil(rows, height), builder.div_ceil(columns, width));
    let (tiles, (number, _)) = ([builder.index(0), builder.mul(down, across)], builder.open_for(&[]));
    let [tile_row, tile_column] = builder.div_rem(number, across);
    let block = BlockProduct {
        rows: Extent::of_piece(builder, rows, tile_row, height),
        columns: Extent::of_piece(builder, columns, tile_column, width),
        stages: stage_range(builder, &product, layout, [tile_row, down]),
        shared: builder.value(
            GpuSharedOp { length: layout.shared_words(), group_size: Some(product.tile.threads()) },
            Type::Buffer(Scalar::U32),
        ),
        product: product.clone(),
        layout,
    };
    let threads = [0, product.tile.threads()].map(|bound| builder.index(bound));
    builder.spread(threads, product.tile.threads(), |builder, thread| block.compute_sums(builder, thread));
    emit_barrier(builder, product.tile.threads());
    block.run_epilogue(rewriter);
    // The block's next tile must not overwrite sums that are still being read.
    emit_barrier(&mut rewriter.builder, product.tile.threads());
    rewriter.builder.close_for(tiles, &[], ForAttributes::with_gpu_threads(product.gpu_threads), &[]);
}

/// The numbers of the stages that make up one of the `down` rows of tiles. Those of a block-sparse factor are counted
/// through all its stored blocks.
fn stage_range(
    builder: &mut Builder,
    product: &GpuProductOp,
    layout: &StageLayout,
    [tile_row, down]: [Value; 2],
) -> [Value; 2] {
    let Some(block_width) = product.block_width else {
        return [builder.index(0), builder.div_ceil(product.depth, layout.depth)];
    };
    let first_row = builder.mul(product.left_matrix, down);
    let parent = builder.add(first_row, tile_row);
    [parent, builder.offset(parent, 1)].map(|parent| {
        let stored = builder.load(product.block_indices[0], parent);
        let position = builder.cast(stored, Scalar::Index);
        builder.by_constant(Opcode::Mul, position, block_width / layout.depth)
    })
}

/// The tile of a product that one block is computing.
struct BlockProduct<'p> {
    /// The product, with operands of the rewritten function.
    product: GpuProductOp<'p>,
    layout: &'p StageLayout,
    shared: Value,
    rows: Extent,
    columns: Extent,
    stages: [Value; 2],
}

impl BlockProduct<'_> {
    /// Emits one thread's part of the pipeline, which ends with the tile's sums in shared memory.
    fn compute_sums(&self, builder: &mut Builder, thread: Value) {
        let (tile, stage_words, [first, end]) = (self.product.tile, self.layout.stage_words(), self.stages);
        let (zero, ahead) = (builder.index(0), i64::from(tile.stages) - 1);
        let early_stages = [zero, builder.index(ahead)];
        builder.for_each(early_stages, &[], |builder, slot, _| {
            builder.effect(GpuAwaitCopiesOp::new(ahead));
            let (stage, start) = (builder.add(first, slot), builder.by_constant(Opcode::Mul, slot, stage_words));
            self.copy_stage(builder, thread, stage, start);
            smallvec![]
        });

        let part = TilePart::of_thread(builder, self.layout, self.shared, thread);
        let warp: &dyn PartProduct =
            if let ProductUnit::Wave { .. } = tile.unit { &WaveProduct(part) } else { &WarpProduct(part) };
        let slots = [zero, builder.index(ahead * stage_words)];
        let initial = [&slots[..], &warp.zeros(builder)].concat();
        let totals = builder.for_each([first, end], &initial, |builder, stage, carried| {
            let &[current, free, ref sums @ ..] = carried else { unreachable!("it carries two slots") };
            builder.effect(GpuAwaitCopiesOp::new(ahead - 1));
            // After this, every thread's copies have landed, and no thread still reads the slot of the stage before.
            emit_barrier(builder, tile.threads());
            let later = builder.offset(stage, ahead);
            // A warpgroup multiplies in the background, so its threads start the copies meanwhile.
            let multiplies_first = tile.unit == ProductUnit::Warpgroup;
            let started = multiplies_first.then(|| warp.multiply(builder, current, sums));
            self.copy_stage(builder, thread, later, free);
            let sums = started.unwrap_or_else(|| warp.multiply(builder, current, sums));
            let sums = warp.finish(builder, sums);
            let (is_last, after) =
                (builder.compare(Predicate::Equal, current, slots[1]), builder.offset(current, stage_words));
            [builder.select(is_last, zero, after), current].into_iter().chain(sums).collect()
        });
        emit_barrier(builder, tile.threads());
        warp.store(builder, &totals[2..]);
    }

    /// Starts a thread's copies of `stage` to the slot at `start`, if there is such a stage.
    fn copy_stage(&self, builder: &mut Builder, thread: Value, stage: Value, start: Value) {
        let (product, layout) = (&self.product, self.layout);
        let copier = StageCopier { layout, shared: self.shared, start, thread };
        let exists = builder.compare(Predicate::Less, stage, self.stages[1]);
        builder.only_if(exists, |builder| {
            let (left, depth) = match product.block_width {
                Some(width) => self.stored_block(builder, stage, width),
                None => {
                    let depth = Extent::of_piece(builder, product.depth, stage, layout.depth);
                    let sizes = [product.rows, product.depth];
                    (
                        Window::new(
                            product.left,
                            product.left_matrix,
                            sizes,
                            [self.rows, depth],
                            !product.is_left_transposed,
                        ),
                        depth,
                    )
                }
            };
            let sizes = [product.columns, product.depth];
            let right = Window::new(
                product.right,
                product.right_matrix,
                sizes,
                [self.columns, depth],
                product.is_right_transposed,
            );
            copier.copy_dense(builder, layout.right, &right);
            match layout.left {
                LeftTile::Dense(tile) => copier.copy_dense(builder, tile, &left),
                LeftTile::Fragments { start } => copier.copy_fragments(builder, start, &left),
            }
        });
    }

    /// The part of a stored block of this `width` that `stage` takes, and where that lies along the whole depth.
    fn stored_block(&self, builder: &mut Builder, stage: Value, width: i64) -> (Window, Extent) {
        let (product, stages_per_block) = (&self.product, width / self.layout.depth);
        let divisor = builder.index(stages_per_block);
        let [position, piece] = builder.div_rem(stage, divisor);
        let stored = builder.load(product.block_indices[1], position);
        let coordinate = builder.cast(stored, Scalar::Index);
        let piece_of_all = builder.multiply_add(coordinate, stages_per_block, piece);
        let mut depth = Extent::of_piece(builder, product.depth, piece_of_all, self.layout.depth);
        if builder.function().integer_constant(product.depth).is_none_or(|size| size % width != 0) {
            // Whole stages of the last block may lie past the edge.
            depth.room = Some(builder.sub(product.depth, depth.first));
        }
        // The padding of a block that overhangs the matrix may hold anything, so the extents stop at the matrix's
        // edges.
        let extents = [
            Extent { first: builder.index(0), ..self.rows },
            Extent { first: builder.by_constant(Opcode::Mul, piece, self.layout.depth), ..depth },
        ];
        let sizes = [product.tile.rows.into(), width].map(|side| builder.index(side));
        (Window::new(product.left, position, sizes, extents, true), depth)
    }

    /// Emits the spread loops that run the epilogue for each element of the tile.
    fn run_epilogue(&self, rewriter: &mut Rewriter) {
        let (product, builder) = (&self.product, &mut rewriter.builder);
        let is_transposed = product.is_result_transposed;
        let (extents, lanes, threads) = match is_transposed {
            true => ([self.columns, self.rows], 1, THREADS_DOWN_A_COLUMN),
            false => (
                [self.rows, self.columns],
                EPILOGUE_LANES,
                THREADS_ALONG_A_ROW.min(self.columns.length / EPILOGUE_LANES),
            ),
        };
        let (zero, is_present) = (builder.index(0), builder.compare(Predicate::Less, self.stages[0], self.stages[1]));
        let ends = extents.map(|extent| extent.length_inside(builder));
        let [outer, inner] = [(); 2].map(|()| builder.open_for(&[]).0);
        let [row, column] = if is_transposed { [inner, outer] } else { [outer, inner] };
        let at = builder.multiply_add(row, self.layout.sums_pitch(), column);
        let bits = builder.load(self.shared, at);
        let sum = builder.bitcast(bits, self.layout.element.widened());
        let arguments: Values =
            smallvec![builder.add(self.rows.first, row), builder.add(self.columns.first, column), sum, is_present];
        rewriter.inline(product.epilogue, &arguments);
        let along = ForAttributes { lanes, ..ForAttributes::with_gpu_threads(threads) };
        rewriter.builder.close_for([zero, ends[1]], &[], along, &[]);
        let groups = product.tile.threads() / threads;
        // An unrolled iteration takes several rows, and every group should still get one.
        let unroll = (extents[0].length / groups).clamp(1, EPILOGUE_UNROLL);
        let across = ForAttributes { unroll, ..ForAttributes::with_gpu_threads(groups) };
        rewriter.builder.close_for([zero, ends[0]], &[], across, &[]);
    }
}
