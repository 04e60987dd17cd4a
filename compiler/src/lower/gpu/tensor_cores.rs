//! Expands each nest around a `gpu.product`, the product of a 2:4 sparse matrix and a dense one, into code for tensor
//! cores.
//!
//! ```text
//! for i { for j {                           for thread [spread] { pack a part of b }
//!   p = gpu.product a, b, ..., i, j         for thread [spread] {
//!   d[i, j] = c[i, j] + p                     for each tile along the depth { sums = gpu.mma_sp ..., sums }
//! } }                                         for each strip of 16 rows {
//!                                               store the strip's sums to shared memory
//!                                               for this lane's (i, j) { d[i, j] = c[i, j] + shared[i, j] }
//!                                             }
//!                                           }
//! ```
//!
//! In both spread loops, iteration `thread` runs as lane `thread % 32` of a warp. The first loop packs the dense
//! factor, padded with zeros, in the order in which the lanes load it. The runtime has already packed the 2:4 factor in
//! that way (see [`fragments`]).
//!
//! In the second loop, each warp accumulates a 64 by 64 *square* of the result in registers, loading straight from the
//! packed arrays. The sums then pass through shared memory, so that the rest of the nest (the epilogue) runs along rows
//! and its accesses coalesce.
//!
//! As in the PTX ISA, a lane's index is written `4 * g + t`.

use smallvec::smallvec;
use sparsec_dialects::{
    AllocateOp, Builder, ForAttributes, ForOp, FreeOp, Function, GpuFragmentsOp, GpuMmaSpOp, GpuProductOp, GpuSharedOp,
    LARGEST_SPREAD, LoadOp, OpData, OpView, Opcode, Predicate, Rewrite, Rewriter, Scalar, Type, Value, Values,
};
use sparsec_runtime::gpu::fragments::{self, TILE_WORDS};

use super::{BLOCK, WARP, div_ceil, div_rem, emit_barrier, multiply_add, walk};

/// The side of the square of the result that one warp computes.
const SIDE: i64 = fragments::ROWS as i64;
/// The rows and columns of the result of one `mma.sp`.
const TILE: [i64; 2] = [16, 8];
/// How many squares, and so warps, a block has down and across. Neighbouring warps load the same operands, and so find
/// them in the cache.
const WARPS: [i64; 2] = [4, 2];
/// The elements of shared memory for each row of a strip. Rows are stored in interleaved pairs, and the padding beyond
/// `SIDE` puts consecutive pairs in different banks.
const PITCH: i64 = SIDE + 8;

/// The type of one lane's share of an operand of `mma.sp`.
const WORDS: Type = Type::Vector(Scalar::U32, 4);

pub fn run(function: &Function) -> Function {
    let mut rewriter = Rewriter::new(function);
    rewriter.copy_params(function.params());
    for op in function[function.body].ops.iter().map(|&op| &function[op]) {
        let mut product = None;
        walk(function, op, &mut |inner| product = product.or((inner.opcode == Opcode::GpuProduct).then_some(inner)));
        match product {
            Some(product) => expand(&mut rewriter, op, product),
            None => rewriter.copy(op),
        }
    }
    rewriter.finish()
}

/// The element type and the sizes of a product, as values of the rewritten function.
struct ProductShape {
    element: Scalar,
    depth: Value,
    columns: Value,
    /// How many `mma.sp` tiles cover the depth.
    depth_tiles: Value,
}

/// Returns the replacement of a size. The size may be defined inside the nest, so the operations that compute it are
/// copied first.
fn copy_size(rewriter: &mut Rewriter, value: Value) -> Value {
    let old = rewriter.source;
    if let Some(op) = old[value].definition.map(|op| &old[op]) {
        op.operands.iter().for_each(|&operand| _ = copy_size(rewriter, operand));
        rewriter.copy(op);
    }
    rewriter.get(value)
}

/// Emits the two spread loops that replace `nest`, which contains `product`.
fn expand<'a>(rewriter: &mut Rewriter<'a>, nest: &'a OpData, product: &'a OpData) {
    let product: GpuProductOp = product.cast();
    let [rows, depth, columns] = [product.rows, product.depth, product.columns].map(|value| copy_size(rewriter, value));
    let factors = rewriter.get_each([product.left, product.right]);
    let (element, builder) = (rewriter.source.ty(product.left).element(), &mut rewriter.builder);
    let shape = ProductShape {
        element,
        depth,
        columns,
        depth_tiles: div_ceil(builder, depth, fragments::depth(element) as i64),
    };
    let left = builder.value(GpuFragmentsOp::new(factors[0]), Type::Buffer(Scalar::U32));
    let right = pack(builder, &shape, factors[1], product.is_right_transposed);

    let [down, across] =
        [(rows, WARPS[0]), (columns, WARPS[1])].map(|(size, warps)| div_ceil(builder, size, SIDE * warps));
    let blocks = builder.mul(down, across);
    let (range, (thread, _)) =
        ([builder.index(0), builder.by_constant(Opcode::Mul, blocks, BLOCK)], builder.open_for(&[]));
    let [block, within] = div_rem(builder, thread, BLOCK);
    let ([warp, lane], block) = (div_rem(builder, within, WARP), divide(builder, block, across));
    let warp_position = div_rem(builder, warp, WARPS[1]);
    let square = [0, 1].map(|axis| multiply_add(builder, block[axis], WARPS[axis], warp_position[axis]));
    let corner = square.map(|position| builder.by_constant(Opcode::Mul, position, SIDE));
    let is_inside = are_below(builder, corner, [rows, columns]);
    builder.open();
    let sums = multiply(builder, &shape, [left, right], square, lane);

    let (shared, start) = (
        builder.value(GpuSharedOp::new(BLOCK / WARP * TILE[0] * PITCH), Type::Buffer(element.widened())),
        builder.by_constant(Opcode::Mul, warp, TILE[0] * PITCH),
    );
    for (strip, sums) in (0..).zip(sums.chunks((SIDE / TILE[1]) as usize)) {
        let builder = &mut rewriter.builder;
        // Of each tile, a lane holds columns 2t and 2t + 1 of rows g and g + 8. It stores the four as one vector, so
        // those two rows are interleaved in shared memory, two columns at a time.
        let [g, t] = div_rem(builder, lane, 4);
        let place = multiply_add(builder, g, 2 * PITCH, start);
        let place = multiply_add(builder, t, 4, place);
        for (tile, &sum) in (0..).zip(sums) {
            let at = builder.offset(place, 2 * TILE[1] * tile);
            builder.store(sum, shared, at);
        }
        emit_barrier(builder, WARP);
        let (range, (step, _)) = ([0, TILE[0] * SIDE / WARP].map(|bound| builder.index(bound)), builder.open_for(&[]));
        let element_index = multiply_add(builder, step, WARP, lane);
        let [row, column] = div_rem(builder, element_index, SIDE);
        let ([half, g], [pair, odd]) = (div_rem(builder, row, 8), div_rem(builder, column, 2));
        let at = [(g, 2 * PITCH), (pair, 4), (half, 2), (odd, 1)]
            .into_iter()
            .fold(start, |at, (digit, weight)| multiply_add(builder, digit, weight, at));
        let (sum, row) = (builder.load(shared, at), builder.offset(row, strip * TILE[0]));
        let place = [builder.add(corner[0], row), builder.add(corner[1], column)];
        let is_inside = are_below(builder, place, [rows, columns]);
        builder.open();
        EpilogueCopier { rewriter, variables: [product.row, product.column], place, sum }.op(nest);
        rewriter.builder.close_if(is_inside, &[], &[]);
        rewriter.builder.close_for(range, &[], ForAttributes::default(), &[]);
        emit_barrier(&mut rewriter.builder, WARP);
    }
    rewriter.builder.close_if(is_inside, &[], &[]);
    rewriter.builder.close_for(range, &[], ForAttributes::with_gpu_threads(LARGEST_SPREAD.into()), &[]);
    rewriter.builder.effect(FreeOp::new(right));
}

/// Builds the quotient and the remainder. A divisor of 0 counts as 1.
fn divide(builder: &mut Builder, value: Value, divisor: Value) -> [Value; 2] {
    let positive = builder.by_constant(Opcode::Max, divisor, 1);
    let quotient = builder.arith(Opcode::Div, &[value, positive]);
    let whole = builder.mul(quotient, positive);
    [quotient, builder.sub(value, whole)]
}

fn are_below(builder: &mut Builder, values: [Value; 2], bounds: [Value; 2]) -> Value {
    let [first, second] = [0, 1].map(|at| builder.compare(Predicate::Less, values[at], bounds[at]));
    builder.and(first, second)
}

/// Emits the loop that packs the dense factor `matrix`, and returns the packed buffer.
///
/// The buffer is ordered by panel of `SIDE` columns, then by tile along the depth, then by tile across the panel, and
/// then by lane. Each lane has four 32-bit words. With `p` elements in a word, word `r` of lane `4 * g + t` holds `p`
/// consecutive rows of the tile's column `g`, starting at row `p * (4 * r + t)`.
fn pack(builder: &mut Builder, shape: &ProductShape, matrix: Value, is_transposed: bool) -> Value {
    let (bits, lanes) = (8 * shape.element.bytes() as i64, SIDE / TILE[1] * WARP);
    let (panels, words_per_tile_row) = (div_ceil(builder, shape.columns, SIDE), builder.index(4 * lanes));
    let packed =
        builder.value(AllocateOp::new(&[panels, shape.depth_tiles, words_per_tile_row]), Type::Buffer(Scalar::U32));
    let count = builder.mul(panels, shape.depth_tiles);
    let (range, (thread, _)) =
        ([builder.index(0), builder.by_constant(Opcode::Mul, count, lanes)], builder.open_for(&[]));
    let [outer, within] = div_rem(builder, thread, lanes);
    let ([panel, step], [column, t]) = (divide(builder, outer, shape.depth_tiles), div_rem(builder, within, 4));
    let (column, first) = (
        multiply_add(builder, panel, SIDE, column),
        builder.by_constant(Opcode::Mul, step, fragments::depth(shape.element) as i64),
    );
    let (first, zero, words) = (
        multiply_add(builder, t, 32 / bits, first),
        builder.constant(0, Scalar::U32.into()),
        builder.by_constant(Opcode::Mul, thread, 4),
    );
    for word in 0..4 {
        let packed_word = (0..32 / bits).fold(zero, |packed_word, slot| {
            let row = builder.offset(first, 4 * word * 32 / bits + slot);
            let is_inside = are_below(builder, [row, column], [shape.depth, shape.columns]);
            let element_bits = builder.when(is_inside, &[zero], |builder| {
                let (outer, stride, inner) =
                    if is_transposed { (column, shape.depth, row) } else { (row, shape.columns, column) };
                let start = builder.mul(outer, stride);
                let at = builder.add(start, inner);
                let value = builder.load(matrix, at);
                let value =
                    if bits == 8 { builder.cast(value, Scalar::U8) } else { builder.bitcast(value, Scalar::U16) };
                smallvec![builder.cast(value, Scalar::U32)]
            });
            let shifted = builder.by_constant(Opcode::ShiftLeft, element_bits[0], bits * slot);
            builder.arith(Opcode::Or, &[packed_word, shifted])
        });
        let at = builder.offset(words, word);
        builder.store(packed_word, packed, at);
    }
    builder.close_for(range, &[], ForAttributes::with_gpu_threads(LARGEST_SPREAD.into()), &[]);
    packed
}

/// Emits the loop of `mma.sp`s along the depth, for the square whose row and column among the squares are `square`.
/// Returns this lane's sums for each tile of the square, in row-major order.
fn multiply(
    builder: &mut Builder,
    shape: &ProductShape,
    [left, right]: [Value; 2],
    square: [Value; 2],
    lane: Value,
) -> Values {
    let ([down, across], sums) = (TILE.map(|side| SIDE / side), Type::Vector(shape.element.widened(), 4));
    let (zeros, zero): (Values, _) =
        (smallvec![builder.constant(0, sums.clone()); (down * across) as usize], builder.index(0));
    let lane_words = builder.by_constant(Opcode::Mul, lane, 4);
    builder.for_each([zero, shape.depth_tiles], &zeros, |builder, step, before| {
        let start = |builder: &mut Builder, strip: Value, words: i64| {
            let first = builder.mul(strip, shape.depth_tiles);
            let tile = builder.add(first, step);
            builder.by_constant(Opcode::Mul, tile, words)
        };
        let load = |builder: &mut Builder, buffer: Value, [start, lane_offset]: [Value; 2], offset: i64, ty: Type| {
            let at = builder.add(start, lane_offset);
            builder.value(LoadOp { offset, ..LoadOp::new(buffer, at) }, ty)
        };
        let panel = start(builder, square[1], 4 * WARP * across);
        let columns: Vec<Value> =
            (0..across).map(|tile| load(builder, right, [panel, lane_words], 4 * WARP * tile, WORDS)).collect();
        let mut after = Values::new();
        for strip in 0..down {
            let strip_index = builder.index(strip);
            let strip_index = multiply_add(builder, square[0], down, strip_index);
            let tile = start(builder, strip_index, TILE_WORDS as i64);
            let (values, metadata) = (
                load(builder, left, [tile, lane_words], 0, WORDS),
                load(builder, left, [tile, lane], 4 * WARP, Scalar::U32.into()),
            );
            for &column in &columns {
                after.push(builder.value(
                    GpuMmaSpOp::new(values, column, metadata, before[after.len()], shape.element),
                    sums.clone(),
                ));
            }
        }
        after
    })
}

/// Copies the nest without its loops over rows and columns, for the one element of the result at `place`. The
/// `gpu.product` is replaced by `sum`.
struct EpilogueCopier<'r, 'a> {
    rewriter: &'r mut Rewriter<'a>,
    /// The induction variables of the source function's loops over the rows and the columns.
    variables: [Value; 2],
    place: [Value; 2],
    sum: Value,
}

impl<'a> Rewrite<'a> for EpilogueCopier<'_, 'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        match op.view() {
            OpView::For(ForOp { body, .. })
                if let Some(axis) =
                    self.variables.iter().position(|&variable| variable == self.rewriter.source[body].params[0]) =>
            {
                _ = self.inline(body, &[self.place[axis]])
            }
            OpView::GpuProduct(_) => self.rewriter.set(op.results[0], self.sum),
            _ => self.copy(op),
        }
    }
}
