//! Writes out each nest around a `gpu.product` as two spread loops. In both, the step with the number t is lane t mod 32 of a warp.
//!
//! The first packs the dense factor in the order in which lanes take it, padded with zeros, as the 2:4 one already is. In the
//! second, a warp sums a square of the result in registers, straight from those arrays. The sums then pass through shared memory,
//! 16 rows at a time, so that the rest of the nest runs along rows and its accesses coalesce.

use smallvec::smallvec;
use sparsec_dialects::{
    AllocateOp, Builder, ForAttributes, ForOp, FreeOp, Function, GpuFragmentsOp, GpuMmaSpOp, GpuProductOp, GpuSharedOp,
    LARGEST_SPREAD, LoadOp, OpData, OpView, Opcode, Predicate, Rewrite, Rewriter, Scalar, Type, Value, Values,
};
use sparsec_runtime::gpu::fragments::{self, TILE_WORDS};

use super::{BLOCK, WARP, barrier, digits, scaled, steps, walk};

/// The side of a warp's square, and the rows and columns of one `mma.sp`.
const SIDE: i64 = fragments::ROWS as i64;
const TILE: [i64; 2] = [16, 8];
/// The squares of one block, down and across. Their warps find each other's loads in the cache.
const WARPS: [i64; 2] = [4, 2];
/// Half the room for two rows in shared memory. What it has over `SIDE` puts the next two in other banks.
const PITCH: i64 = SIDE + 8;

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

/// The sizes of a product, as the kernels know them.
struct Shape {
    element: Scalar,
    depth: Value,
    columns: Value,
    /// How many tiles cover the depth.
    steps: Value,
}

/// The new value for a size that may have been worked out inside the nest.
fn size(rewriter: &mut Rewriter, value: Value) -> Value {
    let old = rewriter.old;
    if let Some(op) = old[value].definition.map(|op| &old[op]) {
        op.operands.iter().for_each(|&operand| _ = size(rewriter, operand));
        rewriter.copy(op);
    }
    rewriter.get(value)
}

fn expand<'a>(rewriter: &mut Rewriter<'a>, nest: &'a OpData, product: &'a OpData) {
    let product: GpuProductOp = product.cast();
    let [rows, depth, columns] = [product.rows, product.depth, product.columns].map(|value| size(rewriter, value));
    let factors = rewriter.get_each([product.left, product.right]);
    let (element, builder) = (rewriter.old.ty(product.left).element(), &mut rewriter.new);
    let shape = Shape { element, depth, columns, steps: steps(builder, depth, fragments::depth(element) as i64) };
    let left = builder.value(GpuFragmentsOp::new(factors[0]), Type::Buffer(Scalar::U32));
    let right = pack(builder, &shape, factors[1], product.is_right_transposed);

    let [down, across] =
        [(rows, WARPS[0]), (columns, WARPS[1])].map(|(size, warps)| steps(builder, size, SIDE * warps));
    let blocks = builder.mul(down, across);
    let (range, (thread, _)) =
        ([builder.index(0), builder.by_constant(Opcode::Mul, blocks, BLOCK)], builder.open_for(&[]));
    let [block, within] = digits(builder, thread, BLOCK);
    let ([warp, lane], block) = (digits(builder, within, WARP), divide(builder, block, across));
    let own = digits(builder, warp, WARPS[1]);
    let square = [0, 1].map(|axis| scaled(builder, block[axis], WARPS[axis], own[axis]));
    let corner = square.map(|number| builder.by_constant(Opcode::Mul, number, SIDE));
    let is_inside = are_below(builder, corner, [rows, columns]);
    builder.open();
    let sums = multiply(builder, &shape, [left, right], square, lane);

    let (shared, start) = (
        builder.value(GpuSharedOp::new(BLOCK / WARP * TILE[0] * PITCH), Type::Buffer(element.widened())),
        builder.by_constant(Opcode::Mul, warp, TILE[0] * PITCH),
    );
    for (strip, sums) in (0..).zip(sums.chunks((SIDE / TILE[1]) as usize)) {
        let builder = &mut rewriter.new;
        // A lane has columns 2t and 2t + 1 of rows g and g + 8. They are stored side by side, so those two rows interleave by pairs.
        let [g, t] = digits(builder, lane, 4);
        let place = scaled(builder, g, 2 * PITCH, start);
        let place = scaled(builder, t, 4, place);
        for (tile, &sum) in (0..).zip(sums) {
            let at = builder.offset(place, 2 * TILE[1] * tile);
            builder.store(sum, shared, at);
        }
        barrier(builder, WARP);
        let (range, (step, _)) = ([0, TILE[0] * SIDE / WARP].map(|bound| builder.index(bound)), builder.open_for(&[]));
        let number = scaled(builder, step, WARP, lane);
        let [row, column] = digits(builder, number, SIDE);
        let ([half, g], [pair, odd]) = (digits(builder, row, 8), digits(builder, column, 2));
        let at = [(g, 2 * PITCH), (pair, 4), (half, 2), (odd, 1)]
            .into_iter()
            .fold(start, |at, (digit, weight)| scaled(builder, digit, weight, at));
        let (sum, row) = (builder.load(shared, at), builder.offset(row, strip * TILE[0]));
        let place = [builder.add(corner[0], row), builder.add(corner[1], column)];
        let is_inside = are_below(builder, place, [rows, columns]);
        builder.open();
        Element { rewriter, variables: [product.row, product.column], place, sum }.op(nest);
        rewriter.new.close_if(is_inside, &[], &[]);
        rewriter.new.close_for(range, &[], ForAttributes::default(), &[]);
        barrier(&mut rewriter.new, WARP);
    }
    rewriter.new.close_if(is_inside, &[], &[]);
    rewriter.new.close_for(range, &[], ForAttributes::with_gpu_threads(LARGEST_SPREAD.into()), &[]);
    rewriter.new.effect(FreeOp::new(right));
}

/// The quotient and the remainder.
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

/// Packs by panels of `SIDE` columns, then by steps, tiles and lanes. With lane = 4g + t and p elements in a word, its word r has
/// the rows from `p * (4 * r + t)` on of column g.
fn pack(builder: &mut Builder, shape: &Shape, matrix: Value, is_transposed: bool) -> Value {
    let (bits, lanes) = (8 * shape.element.bytes() as i64, SIDE / TILE[1] * WARP);
    let (panels, each) = (steps(builder, shape.columns, SIDE), builder.index(4 * lanes));
    let packed = builder.value(AllocateOp::new(&[panels, shape.steps, each]), Type::Buffer(Scalar::U32));
    let count = builder.mul(panels, shape.steps);
    let (range, (thread, _)) =
        ([builder.index(0), builder.by_constant(Opcode::Mul, count, lanes)], builder.open_for(&[]));
    let [outer, within] = digits(builder, thread, lanes);
    let ([panel, step], [column, t]) = (divide(builder, outer, shape.steps), digits(builder, within, 4));
    let (column, first) = (
        scaled(builder, panel, SIDE, column),
        builder.by_constant(Opcode::Mul, step, fragments::depth(shape.element) as i64),
    );
    let (first, zero, words) = (
        scaled(builder, t, 32 / bits, first),
        builder.constant(0, Scalar::U32.into()),
        builder.by_constant(Opcode::Mul, thread, 4),
    );
    for word in 0..4 {
        let all = (0..32 / bits).fold(zero, |all, number| {
            let row = builder.offset(first, 4 * word * 32 / bits + number);
            let is_inside = are_below(builder, [row, column], [shape.depth, shape.columns]);
            let own = builder.when(is_inside, &[zero], |builder| {
                let (outer, stride, inner) =
                    if is_transposed { (column, shape.depth, row) } else { (row, shape.columns, column) };
                let start = builder.mul(outer, stride);
                let at = builder.add(start, inner);
                let value = builder.load(matrix, at);
                let value =
                    if bits == 8 { builder.cast(value, Scalar::U8) } else { builder.bitcast(value, Scalar::U16) };
                smallvec![builder.cast(value, Scalar::U32)]
            });
            let shifted = builder.by_constant(Opcode::ShiftLeft, own[0], bits * number);
            builder.arith(Opcode::Or, &[all, shifted])
        });
        let at = builder.offset(words, word);
        builder.store(all, packed, at);
    }
    builder.close_for(range, &[], ForAttributes::with_gpu_threads(LARGEST_SPREAD.into()), &[]);
    packed
}

/// The lane's sums for each tile of a `square`, row by row.
fn multiply(
    builder: &mut Builder,
    shape: &Shape,
    [left, right]: [Value; 2],
    square: [Value; 2],
    lane: Value,
) -> Values {
    let ([down, across], sums) = (TILE.map(|side| SIDE / side), Type::Vector(shape.element.widened(), 4));
    let (zeros, zero): (Values, _) =
        (smallvec![builder.constant(0, sums.clone()); (down * across) as usize], builder.index(0));
    let own_words = builder.by_constant(Opcode::Mul, lane, 4);
    builder.for_each([zero, shape.steps], &zeros, |builder, step, before| {
        let start = |builder: &mut Builder, strip: Value, words: i64| {
            let first = builder.mul(strip, shape.steps);
            let tile = builder.add(first, step);
            builder.by_constant(Opcode::Mul, tile, words)
        };
        let load = |builder: &mut Builder, buffer: Value, [start, own]: [Value; 2], offset: i64, ty: Type| {
            let at = builder.add(start, own);
            builder.value(LoadOp { offset, ..LoadOp::new(buffer, at) }, ty)
        };
        let panel = start(builder, square[1], 4 * WARP * across);
        let columns: Vec<Value> =
            (0..across).map(|tile| load(builder, right, [panel, own_words], 4 * WARP * tile, WORDS)).collect();
        let mut after = Values::new();
        for strip in 0..down {
            let number = builder.index(strip);
            let number = scaled(builder, square[0], down, number);
            let tile = start(builder, number, TILE_WORDS as i64);
            let (values, metadata) = (
                load(builder, left, [tile, own_words], 0, WORDS),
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

/// Copies the nest for the one element at `place`, whose product is `sum`.
struct Element<'r, 'a> {
    rewriter: &'r mut Rewriter<'a>,
    /// The induction variables of the source function's loops over the rows and the columns.
    variables: [Value; 2],
    place: [Value; 2],
    sum: Value,
}

impl<'a> Rewrite<'a> for Element<'_, 'a> {
    fn rewriter(&mut self) -> &mut Rewriter<'a> {
        self.rewriter
    }

    fn op(&mut self, op: &'a OpData) {
        match op.view() {
            OpView::For(ForOp { body, .. })
                if let Some(axis) =
                    self.variables.iter().position(|&variable| variable == self.rewriter.old[body].params[0]) =>
            {
                _ = self.inline(body, &[self.place[axis]])
            }
            OpView::GpuProduct(_) => self.rewriter.set(op.results[0], self.sum),
            _ => self.copy(op),
        }
    }
}
