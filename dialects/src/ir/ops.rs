//! The table of every operation of every dialect. `table.rs` explains its syntax and what is generated from it, and
//! `verify/` holds the typing rules.
//!
//! An operation's Rust name is its text name in camel case, without the dialect for `arith` and `loop`: `loop.for` is
//! `Opcode::For`, and `sparse.get` is `Opcode::SparseGet`. Its view adds `Op`: `ForOp`, `SparseGetOp`.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::table::{
    Effect, OpClass, OperandGroup, ReadAttribute, WriteAttribute, attribute_struct, constructor, operations, outside,
};
use super::{
    ComplexPart, Dataflow, GatherMode, Immediate, MathFunction, OpData, Predicate, QuotedText, Region, Regions, Value,
    Values,
};
use crate::tile::{AffineForm, GridDimension};
use crate::{
    Assembly, CoordinateSet, Dim, LARGEST_FACTOR, LARGEST_SPREAD, ProductTile, Reduction, Scalar, ScheduledLoop,
};

/// The largest `offset` of a load or a store, in elements. In bytes it still fits a machine's 32-bit displacement.
pub const MAX_OFFSET: i64 = 1 << 24;

/// The range of a count of lanes, unrolled copies or tasks.
const FACTORS: RangeInclusive<i64> = 1..=LARGEST_FACTOR as i64;
const GPU_THREADS: RangeInclusive<i64> = 1..=LARGEST_SPREAD as i64;
const OFFSETS: RangeInclusive<i64> = -MAX_OFFSET..=MAX_OFFSET;
const TILE_COPIES: RangeInclusive<i64> = 1..=64;
const ROW_OFFSETS: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;

/// The dialects, from the highest stage down. Every stage uses `arith`, and the `sparse` and `tile` stages use `loop`'s
/// control flow. The `gpu` operations count as part of `loop`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    Tile,
    Tensor,
    Sparse,
    Loop,
    Arith,
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Dialect::Tile => "tile",
            Dialect::Tensor => "tensor",
            Dialect::Sparse => "sparse",
            Dialect::Loop => "loop",
            Dialect::Arith => "arith",
        })
    }
}

impl Opcode {
    pub fn from_name(name: &str) -> Option<Opcode> {
        Opcode::ALL.iter().copied().find(|opcode| opcode.name() == name)
    }

    /// The arithmetic operation that combines two terms of `reduction`.
    pub fn combining(reduction: Reduction) -> Opcode {
        match reduction {
            Reduction::Sum => Opcode::Add,
            Reduction::Prod => Opcode::Mul,
            Reduction::Min => Opcode::Min,
            Reduction::Max => Opcode::Max,
            Reduction::Any => Opcode::Or,
            Reduction::All => Opcode::And,
        }
    }

    /// Whether the operation may be merged with an equal one, or moved to where it would not have run.
    pub fn is_pure(self) -> bool {
        self.effect() == Effect::Pure
    }

    /// Whether the operation must run even if nothing uses its results.
    pub fn has_side_effect(self) -> bool {
        self.effect() == Effect::Writes
    }
}

impl OpKind {
    /// The kind of an operation that needs no attributes, as most of `arith` does not.
    pub fn plain(opcode: Opcode) -> OpKind {
        OpKind::with_defaults(opcode).unwrap_or_else(|| panic!("`{}` needs attributes", opcode.name()))
    }
}

/// The four operands that give a matrix to `loop.matmul`. Its element `(r, c)` is
/// `buffer[start + r * row_stride + c * column_stride]`.
#[derive(Clone, Copy, Debug)]
pub struct StridedMatrix {
    pub buffer: Value,
    pub start: Value,
    pub row_stride: Value,
    pub column_stride: Value,
}

impl StridedMatrix {
    /// The same matrix, with each operand replaced by `replacement(operand)`.
    pub fn map_operands(self, replacement: impl Fn(Value) -> Value) -> StridedMatrix {
        let [buffer, start, row_stride, column_stride] =
            [self.buffer, self.start, self.row_stride, self.column_stride].map(replacement);
        StridedMatrix { buffer, start, row_stride, column_stride }
    }
}

impl OperandGroup<'_> for StridedMatrix {
    fn take(operands: &mut &[Value]) -> Option<StridedMatrix> {
        let &[buffer, start, row_stride, column_stride] = operands.split_off(..4)? else { return None };
        Some(StridedMatrix { buffer, start, row_stride, column_stride })
    }

    fn append_to(&self, operands: &mut Values) {
        operands.extend([self.buffer, self.start, self.row_stride, self.column_stride]);
    }
}

// Passes hand these views around most, and they hold nothing that needs cloning.
impl Copy for ForOp<'_> {}
impl Copy for LoadOp {}
impl Copy for StoreOp {}

impl ForAttributes {
    /// The attributes of a plain loop with this step.
    pub fn with_step(step: i64) -> ForAttributes {
        ForAttributes { step, ..ForAttributes::default() }
    }

    /// The attributes of a loop that asks for this many threads of a GPU.
    pub fn with_gpu_threads(threads: i64) -> ForAttributes {
        ForAttributes { gpu_threads: Some(threads), ..ForAttributes::default() }
    }
}

impl<'a> AllocateOp<'a> {
    /// Allocates the product of `sizes` elements, all zero.
    pub fn zeroed(sizes: &'a [Value]) -> AllocateOp<'a> {
        AllocateOp { is_zeroed: true, ..AllocateOp::new(sizes) }
    }
}

operations! {
    Arith {
        /// A constant. A vector has `value` in every lane, and a complex number has it as its real part.
        Const(ConstOp) "arith.const" Pure () ["value" value: Immediate;] {}
        Add(AddOp) "arith.add" Pure (left: Value, right: Value) [] {}
        Sub(SubOp) "arith.sub" Pure (left: Value, right: Value) [] {}
        Mul(MulOp) "arith.mul" Pure (left: Value, right: Value) [] {}
        /// Divides floats as IEEE 754 says. An `index` is divided as an unsigned number, and its divisor must be
        /// positive.
        Div(DivOp) "arith.div" Pure (left: Value, right: Value) [] {}
        Neg(NegOp) "arith.neg" Pure (operand: Value) [] {}
        /// `left * right + addend`, rounded once.
        Fma(FmaOp) "arith.fma" Pure (left: Value, right: Value, addend: Value) [] {}
        /// The dot product of the four bytes in each `i32`: those of `unsigned` as `u8`s, and those of `signed` as
        /// `i8`s.
        Dot(DotOp) "arith.dot" Pure (unsigned: Value, signed: Value) [] {}
        /// A dot product plus `addend`, as one instruction of a machine that has it. The sum wraps around.
        DotAdd(DotAddOp) "arith.dot_add" Pure (unsigned: Value, signed: Value, addend: Value) [] {}
        /// The smaller operand, or NaN if either is NaN.
        Min(MinOp) "arith.min" Pure (left: Value, right: Value) [] {}
        /// The larger operand, or NaN if either is NaN.
        Max(MaxOp) "arith.max" Pure (left: Value, right: Value) [] {}
        /// The absolute value. For a complex operand the result is real.
        Abs(AbsOp) "arith.abs" Pure (operand: Value) [] {}
        Sqrt(SqrtOp) "arith.sqrt" Pure (operand: Value) [] {}
        Exp(ExpOp) "arith.exp" Pure (operand: Value) [] {}
        Log(LogOp) "arith.log" Pure (operand: Value) [] {}
        Tanh(TanhOp) "arith.tanh" Pure (operand: Value) [] {}
        Pow(PowOp) "arith.pow" Pure (base: Value, exponent: Value) [] {}
        /// The complex conjugate.
        Conj(ConjOp) "arith.conj" Pure (operand: Value) [] {}
        /// Multiplies by the imaginary unit, by swapping the parts and negating one. A real multiplication would turn
        /// an infinity in one part into NaN in the other.
        TimesI(TimesIOp) "arith.times_i" Pure (operand: Value) [] {}
        /// Applies a scalar function that has no operation of its own, such as `sin`. It is lowered to `loop.math`.
        Call(CallOp<'a>) "arith.call" Pure (arguments: &'a [Value]) ["function" function: MathFunction;] {}
        Compare(CompareOp) "arith.compare" Pure (left: Value, right: Value) ["predicate" predicate: Predicate;] {}
        /// Logical "and" of `bool`s, or bitwise "and" of integers.
        And(AndOp) "arith.and" Pure (left: Value, right: Value) [] {}
        /// Logical "or" of `bool`s, or bitwise "or" of integers.
        Or(OrOp) "arith.or" Pure (left: Value, right: Value) [] {}
        Not(NotOp) "arith.not" Pure (operand: Value) [] {}
        /// Shifts left. `bits` must be less than the width of the type.
        ShiftLeft(ShiftLeftOp) "arith.shift_left" Pure (operand: Value, bits: Value) [] {}
        /// Shifts right, filling with zeros. `bits` must be less than the width of the type.
        ShiftRight(ShiftRightOp) "arith.shift_right" Pure (operand: Value, bits: Value) [] {}
        /// Counts the zero bits of an `index` below its lowest set bit.
        TrailingZeros(TrailingZerosOp) "arith.trailing_zeros" Pure (operand: Value) [] {}
        /// Counts the set bits of an `index`.
        CountOnes(CountOnesOp) "arith.count_ones" Pure (operand: Value) [] {}
        /// Chooses one of two values. For vectors, the condition is either one `bool` or a `bool` for each lane.
        Select(SelectOp) "arith.select" Pure (condition: Value, if_true: Value, if_false: Value) [] {}
        /// Converts a number to the result's type, as [`crate::Number::cast`] does.
        Cast(CastOp) "arith.cast" Pure (operand: Value) [] {}
        /// Reinterprets the bits of a float as an integer, or those of an integer as a float.
        Bitcast(BitcastOp) "arith.bitcast" Pure (operand: Value) [] {}
    }
    Tensor {
        /// One statement in index notation, which defines a tensor. The first parameters of `body` are the coordinates
        /// of an entry of the result, and `body` yields its value. Any further parameters are reduced over.
        ///
        /// For a sparse result, `source` is the pattern source: the tensor whose index arrays the result shares. For a
        /// dense result, it holds the values that the reduction starts from.
        TensorCompute(TensorComputeOp) "tensor.compute" Pinned (source: Option<Value>) [
            "by" reduction: Reduction = Reduction::Sum;
            /// The loops, outermost first. With `None`, the parameters of `body` are visited serially, in order.
            "loops" schedule: Option<Arc<[ScheduledLoop]>> = None;
            /// How a sparse result collects entries that the loops produce out of storage order.
            "assembly" assembly: Assembly = Assembly::DEFAULT;
            /// See [`TensorReduceOp::long_indices`].
            "long" long_indices: Arc<[usize]> = Arc::default();
            /// See [`TensorReduceOp::sole_indices`].
            "sole" sole_indices: Arc<[usize]> = Arc::default();
            /// See [`TensorReduceOp::single_indices`].
            "single" single_indices: Arc<[usize]> = Arc::default();
            /// See [`TensorReduceOp::merged_indices`].
            "merged" merged_indices: Arc<[usize]> = Arc::default();
            /// Asks for a dense result to be written with stores that bypass the caches.
            "streams" is_streaming: bool = false;
            /// If above 0, asks for a temporary to be computed piece by piece inside the loops of its only reader,
            /// wherever those have fixed the coordinates of this many leading levels.
            "local" local_levels: usize = 0;
            /// Whether the statement runs under a `loop.range_check`, because it multiplies in another order than
            /// written.
            "range_checked" is_range_checked: bool = false;
            /// Makes the statement a recurrence along this dimension of its dense result. The result starts as
            /// `source`, and a read of `source` sees the elements that have been assigned at earlier coordinates.
            /// One past the last dimension, it scans the sum that `body` yields, and adds each term to the result.
            "scan" scan_axis: Option<i64> = None;
            /// Whether a recurrence starts from the last coordinate.
            "reversed" is_reversed: bool = false;
        ] { body }
        /// Reduces what `body` yields over all values of its parameters.
        TensorReduce(TensorReduceOp) "tensor.reduce" Pinned () [
            "by" reduction: Reduction = Reduction::Sum;
            /// The loops, outermost first. With `None`, the parameters of `body` are visited serially, in order.
            "loops" schedule: Option<Arc<[ScheduledLoop]>> = None;
            /// The positions, among the parameters of `body`, of the indices of a long sum: a sum of floats with so
            /// many terms that adding them in order would lose accuracy.
            "long" long_indices: Arc<[usize]> = Arc::default();
            /// The positions of the indices that are the only index of their long sum.
            "sole" sole_indices: Arc<[usize]> = Arc::default();
            /// The positions of the indices for which at most one coordinate contributes a term.
            "single" single_indices: Arc<[usize]> = Arc::default();
            /// The positions of the indices whose sums were written separately, and have been merged into this one.
            "merged" merged_indices: Arc<[usize]> = Arc::default();
        ] { body }
        /// Reads an entry, which may be absent. A subscript of type `index` that is out of range gives an absent entry.
        TensorRead(TensorReadOp<'a>) "tensor.read" Pinned (tensor: Value, subscripts: &'a [Value]) [] {}
        /// Turns an integer that was read from a tensor into a coordinate in a dimension of this `size`. Unless the
        /// `mode` is `fill`, a `tensor.check` must have accepted the integer.
        TensorGather(TensorGatherOp) "tensor.gather" Pinned (integer: Value) [
            "size" size: Dim;
            "mode" mode: GatherMode = GatherMode::Checked;
        ] {}
        /// Fails the call unless every integer that `body` yields is valid for a gather with this `size` and `mode`.
        TensorCheck(TensorCheckOp) "tensor.check" Writes () [
            "size" size: Dim;
            /// Where the gather is in the user's source, for the error message.
            "place" source_place: QuotedText;
            /// What the error says, if not that an index is out of range. Each `{}` takes a coordinate of the integer.
            "fault" fault: Option<QuotedText> = None;
            "mode" mode: GatherMode = GatherMode::Checked;
        ] { body }
        /// The size of a dimension, as an `index`.
        TensorSize(TensorSizeOp) "tensor.size" Pure () ["size" size: Dim;] {}
        /// `offset` plus the sum of each term times its weight.
        TensorAffine(TensorAffineOp<'a>) "tensor.affine" Pure (terms: &'a [Value]) [
            "weights" weights: Arc<[i64]>;
            "offset" offset: i64 = 0;
        ] {}
        /// True where `index` is in `0..size`, and absent elsewhere.
        TensorWithin(TensorWithinOp) "tensor.within" Pinned (index: Value) [
            "size" size: Dim;
            /// Promises that the test fails only in the padding of the statement's result.
            "pads" fails_only_in_padding: bool = false;
        ] {}
        /// True where the operand is present, and absent elsewhere.
        TensorStored(TensorStoredOp) "tensor.stored" Pinned (operand: Value) [] {}
        /// The operand, with its fill value changed to `value`.
        TensorOtherwise(TensorOtherwiseOp) "tensor.otherwise" Pinned (operand: Value) ["value" value: Immediate;] {}
        /// The operand, made absent wherever it equals `value`.
        TensorWithout(TensorWithoutOp) "tensor.without" Pinned (operand: Value) ["value" value: Immediate;] {}
        /// The operand, with each absent entry made present and equal to the fill value.
        TensorEverywhere(TensorEverywhereOp) "tensor.everywhere" Pinned (operand: Value) [] {}
    }
    Sparse {
        /// The size of a dimension, as an `index`.
        SparseSize(SparseSizeOp) "sparse.size" Pure () ["size" size: Dim;] {}
        /// Allocates a tensor's values. The tensor is dense, or shares the index arrays of `pattern_source`.
        SparseEmpty(SparseEmptyOp) "sparse.empty" Pinned (pattern_source: Option<Value>) [
            /// What every value is set to. With `None` the values are uninitialised.
            "fill" initial_value: Option<Immediate> = None;
            /// A dense tensor gets room only for what lies under the first position of this many leading levels.
            "local" local_levels: usize = 0;
        ] {}
        /// Allocates `count` uninitialised dense tensors, one after another. The `parent` that `sparse.position` is
        /// given at the first level selects one of them.
        SparseScratch(SparseScratchOp) "sparse.scratch" Pinned (count: Value) [] {}
        /// Frees a workspace, or the values of a tensor.
        SparseRelease(SparseReleaseOp) "sparse.release" Writes (storage: Value) [
            /// Whether to free a tensor's index arrays too, which no other tensor may then share.
            "pattern" frees_pattern: bool = false;
        ] {}
        /// Reads the value stored at `position` of the last level.
        SparseGet(SparseGetOp) "sparse.get" Pinned (tensor: Value, position: Value) [] {}
        /// Overwrites the value stored at `position` of the last level.
        SparseSet(SparseSetOp) "sparse.set" Writes (value: Value, tensor: Value, position: Value) [
            /// Whether the store may bypass the caches.
            "streams" is_streaming: bool = false;
        ] {}
        /// Atomically combines the value stored at `position` with `value`. It is lowered to `gpu.atomic`.
        SparseCombine(SparseCombineOp) "sparse.combine" Writes (value: Value, tensor: Value, position: Value) [
            "by" reduction: Reduction = Reduction::Sum;
        ] {}
        /// The same as `gpu.product`, to which it is lowered, except that `left` and `right` are tensors. The last
        /// levels of each hold a matrix, and its `_matrix` operand is a position in the level above those.
        SparseProduct(SparseProductOp) "sparse.product" Writes (
            left: Value,
            right: Value,
            left_matrix: Value,
            right_matrix: Value,
            rows: Value,
            depth: Value,
            columns: Value,
        ) [
            "tile" tile: ProductTile;
            "ways" gpu_threads: i64, in GPU_THREADS;
            "left_transposed" is_left_transposed: bool = false;
            "right_transposed" is_right_transposed: bool = false;
            "transposed" is_result_transposed: bool = false;
        ] { epilogue }
        /// Hints that the value stored at `position` will soon be read. The position may be out of range.
        SparsePrefetch(SparsePrefetchOp) "sparse.prefetch" Writes (tensor: Value, position: Value) [] {}
        /// The number of positions in a sparse level.
        SparseLength(SparseLengthOp) "sparse.length" Pinned (tensor: Value) ["level" level: usize;] {}
        /// The coordinate stored at `position` of a sparse level.
        SparseCoordinate(SparseCoordinateOp) "sparse.coordinate" Pinned (tensor: Value, position: Value) [
            "level" level: usize;
        ] {}
        /// The position of `coordinate` in a dense level, under the position `parent` of the level above.
        SparsePosition(SparsePositionOp) "sparse.position" Pure (tensor: Value, parent: Value, coordinate: Value) [
            "level" level: usize;
        ] {}
        /// The range `begin, end` of the positions in a sparse level that lie under the positions `parent..parent_end`.
        SparseChildren(SparseChildrenOp) "sparse.children" Pinned (tensor: Value, parent: Value, parent_end: Value) [
            "level" level: usize;
        ] {}
        /// The first position in `begin..end` whose coordinate is at least `coordinate`, or `end` if there is none.
        SparseSeek(SparseSeekOp) "sparse.seek" Pinned (tensor: Value, begin: Value, end: Value, coordinate: Value) [
            "level" level: usize;
        ] {}
        /// Searches the positions `begin..end` for `coordinate`. The results are `found, position, run_end`, where
        /// `position..run_end` is the run of positions that hold it: more than one only in a nonunique level.
        SparseLocate(SparseLocateOp) "sparse.locate" Pinned
        (tensor: Value, begin: Value, end: Value, coordinate: Value) ["level" level: usize;] {}
        /// Divides `work` into `tasks` equal shares, and gives the coordinate at which the share of `task` begins.
        /// `work` is a size, or a tensor. A tensor is divided along its first level, counting coordinates plus entries.
        SparseSplit(SparseSplitOp) "sparse.split" Pinned (work: Value, task: Value) ["tasks" tasks: i64, in FACTORS;] {}
        /// The number of *shares* of a matrix: consecutive pieces, each with about `size` rows and entries together.
        SparseShares(SparseSharesOp) "sparse.shares" Pinned (matrix: Value) ["size" size: i64, in FACTORS;] {}
        /// Where a share begins, or with the number of shares, where the last ends. The results are a row, a position
        /// in the last level, and the share that has the row's first entry: an earlier one if the row is cut here.
        SparseBoundary(SparseBoundaryOp) "sparse.boundary" Pinned (matrix: Value, share: Value) [
            "size" size: i64, in FACTORS;
        ] {}
        /// Loops over the coordinates at the positions `begin..end` of a sparse level. `body` takes
        /// `coordinate, position, run_end, carried...`. The attributes with no comment here mean what they do on
        /// [`ForOp`].
        SparseIterate(SparseIterateOp<'a>) "sparse.iterate" Pinned
        (tensor: Value, begin: Value, end: Value, carried: &'a [Value]) [
            "level" level: usize;
            "lanes" lanes: i64 = 1, in FACTORS;
            "unroll" unroll: i64 = 1, in FACTORS;
            /// Prefetches the level's arrays this many positions ahead.
            "readahead" readahead: Option<i64> = None, in FACTORS;
            /// Visits a coordinate that the level repeats once for each of its positions, and not once for the run.
            "entries" splits_runs: bool = false;
            "by" reduction: Reduction = Reduction::Sum;
            "ways" gpu_threads: Option<i64> = None, in GPU_THREADS;
            "joins" joins_previous: bool = false;
            "long" long_sum_threshold: Option<i64> = None;
        ] { body }
        /// Loops over several sparse levels together, visiting the coordinates of `set` that are in `lower..upper`.
        /// `ranges` holds `tensor, begin, end` for each level. `body` takes the coordinate, then
        /// `found, position, run_end` for each level, then the loop-carried values.
        SparseCoiterate(SparseCoiterateOp<'a>) "sparse.coiterate" Pinned (
            lower: Value,
            upper: Value,
            ranges: &'a [Value] [3 * levels.len()],
            flags: &'a [Value] [*flag_count],
            carried: &'a [Value],
        ) [
            /// Which level of its tensor each range is in.
            "levels" levels: Arc<[usize]>;
            /// The length of `flags`, the `bool`s that `set` may test.
            "flags" flag_count: usize = 0;
            "set" set: Arc<CoordinateSet>;
            /// Asks for an intersection of two levels to compare this many coordinates of each at once.
            "lanes" lanes: i64 = 1, in FACTORS;
            /// See [`ForOp::long_sum_threshold`].
            "long" long_sum_threshold: Option<i64> = None;
        ] { body }
        /// Creates a builder with no entries. For one task's piece in a `sparse.assemble`, `span` is the number of
        /// first-level coordinates that the piece covers.
        SparseBegin(SparseBeginOp) "sparse.begin" Pinned (span: Option<Value>) [] {}
        /// Appends an entry, which must sort after all earlier ones, and gives the updated builder. The coordinates are
        /// in level order.
        SparseInsert(SparseInsertOp<'a>) "sparse.insert" Pinned
        (builder: Value, value: Value, coordinates: &'a [Value]) [] {}
        /// The first step of assembly by counting: counts one entry under these coordinates of the leading dense
        /// levels.
        SparseCount(SparseCountOp<'a>) "sparse.count" Writes (builder: Value, coordinates: &'a [Value]) [
            /// Whether GPU threads may count under one parent at the same time. The positions must have 64 bits.
            "atomic" is_atomic: bool = false;
        ] {}
        /// Prefetches the next cache lines that `sparse.place` will fill under these coordinates of the leading dense
        /// levels.
        SparsePrefetchPlace(SparsePrefetchPlaceOp<'a>) "sparse.prefetch_place" Writes
        (builder: Value, coordinates: &'a [Value]) [] {}
        /// The second step of assembly by counting: allocates room for the entries counted, and gives the updated
        /// builder.
        SparseReserve(SparseReserveOp) "sparse.reserve" Pinned (builder: Value) [] {}
        /// The third step of assembly by counting: stores a counted entry after the others under the same dense parent.
        SparsePlace(SparsePlaceOp<'a>) "sparse.place" Writes (builder: Value, value: Value, coordinates: &'a [Value]) [
            /// As for `sparse.count`. A parent's entries are then left in no order.
            "atomic" is_atomic: bool = false;
        ] {}
        /// Turns a builder into the finished tensor.
        SparseFinish(SparseFinishOp) "sparse.finish" Pinned (builder: Value) [] {}
        /// Assembles a tensor in parallel. `body` runs for each task in `0..tasks`, on any thread, and yields a builder
        /// and its span. These pieces are concatenated. In a piece, the coordinates of a dense first level start from
        /// 0.
        SparseAssemble(SparseAssembleOp) "sparse.assemble" Pinned () ["tasks" tasks: i64, in FACTORS;] { body }
        /// Builds a pattern on a GPU, for a format of dense levels and then one compressed level. Every value is
        /// `fill`.
        ///
        /// Each region takes the coordinates of one row in the dense levels, last. `terms` yields how many times the
        /// others would scatter. `by_warp` takes a `shared_table` workspace, and scatters the row's coordinates to it.
        /// `by_block` takes a `shared_window` and a range `first, end`, which ignores the coordinates outside that
        /// range. A region may run several times for one row, or not at all.
        SparseCollect(SparseCollectOp) "sparse.collect" Pinned () [
            "fill" initial_value: Option<Immediate> = None;
        ] { terms, by_warp, by_block }
        /// Creates an empty workspace: scratch storage that collects entries in any order. It has a size for each
        /// coordinate.
        SparseWorkspace(SparseWorkspaceOp<'a>) "sparse.workspace" Pinned (sizes: &'a [Value]) [] {}
        /// Adds an entry to a workspace, and gives the updated workspace. A bitmap workspace is changed in place.
        SparseScatter(SparseScatterOp<'a>) "sparse.scatter" Writes
        (workspace: Value, value: Value, coordinates: &'a [Value]) [] {}
        /// Loops over a workspace's entries in order, combining those with equal coordinates. `body` takes `value,
        /// coordinates..., carried...`. The results are the workspace, empty again, and the loop-carried values.
        SparseDrain(SparseDrainOp<'a>) "sparse.drain" Pinned (workspace: Value, carried: &'a [Value]) [] { body }
    }
    Loop {
        /// A counted loop over `lower..upper`. `body` takes the induction variable and the loop-carried values, and
        /// yields their next values. The results are their final values.
        For(ForOp<'a>) "loop.for" Pinned (lower: Value, upper: Value, carried: &'a [Value]) [
            /// Asks `vectorize` for vectors of this many lanes. It promises that iterations share nothing but
            /// loop-carried values, and sums in memory: a load, an add and a store with no loop between them.
            "lanes" lanes: i64 = 1, in FACTORS;
            /// Says that the range is often shorter than a few vectors, so that masking each is cheaper than a
            /// remainder.
            "ragged" is_ragged: bool = false;
            /// Asks `unroll` for this many copies of the body. It makes the same promise as `lanes`.
            "unroll" unroll: i64 = 1, in FACTORS;
            /// How the loop-carried values of different GPU threads are combined.
            "by" reduction: Reduction = Reduction::Sum;
            /// Asks for the iterations to be spread over this many GPU threads, or groups of threads. It promises that
            /// iterations share nothing but the loop-carried values and memory that they update atomically.
            "ways" gpu_threads: Option<i64> = None, in GPU_THREADS;
            /// Asks for the loop to run in the same GPU launch as the loop before it. It promises that each iteration
            /// reads only what the same iteration of that loop wrote.
            "joins" joins_previous: bool = false;
            /// Asks the GPU threads of one iteration to load its entries together, into shared memory. An inner loop
            /// over entries has the form `max(_, first)..min(_, end)`, where the iteration itself defines `first` and
            /// `end`. The attribute promises that `first..end` are valid positions, and at most this many.
            "stages" staged_entries: Option<i64> = None, in GPU_THREADS;
            /// Says that each loop-carried float is a sum that must stay accurate however many terms it has. A range no
            /// longer than this threshold may still be added up plainly.
            "long" long_sum_threshold: Option<i64> = None;
            "step" step: i64 = 1, in 1..=1 << 32;
        ] as ForAttributes { body }
        /// A loop like MLIR's `scf.while`. `header` takes the loop-carried values and yields `condition, values...`. If
        /// the condition holds, `body` takes those values and yields the next loop-carried ones. If not, they are the
        /// results.
        While(WhileOp<'a>) "loop.while" Pinned (carried: &'a [Value]) [
            /// See [`ForOp::long_sum_threshold`].
            "long" long_sum_threshold: Option<i64> = None;
        ] { header, body }
        /// Runs one of two regions. The results are what that region yields.
        If(IfOp) "loop.if" Pinned (condition: Value) [
            /// Whether the condition usually holds, so that the code should be laid out for `then`.
            "likely" is_likely: bool = false;
        ] { then, otherwise }
        /// Runs `body` for each task in `0..tasks`, in any order and on any thread. What a task allocates is freed when
        /// it ends. For each result, `body` yields `buffer, begin, end`, and the result is those ranges joined in task
        /// order.
        Parallel(ParallelOp) "loop.parallel" Pinned () ["tasks" tasks: i64, in FACTORS;] { body }
        /// A `loop.parallel` whose body has been outlined into the function `callee`, which takes `task, arguments...`.
        Launch(LaunchOp<'a>) "loop.launch" Writes (arguments: &'a [Value]) [
            "tasks" tasks: i64, in FACTORS;
            "callee" callee: Arc<str>;
        ] {}
        /// Loads a scalar or a vector from element `index + offset` of a buffer. `active_lanes` is a count of leading
        /// lanes, or a mask. Only those lanes of a vector are loaded, and the others are zero.
        Load(LoadOp) "loop.load" Pinned (buffer: Value, index: Value, active_lanes: Option<Value> = None) [
            /// Loads only this part of each complex element.
            "part" part: Option<ComplexPart> = None;
            "offset" offset: i64 = 0, in OFFSETS;
            /// Promises that a vector's address is a multiple of its size.
            "aligned" is_aligned: bool = false;
        ] {}
        /// Loads the eight bytes of a `buffer<u8>` that start at `8 * index`, as a little-endian `index`.
        LoadWord(LoadWordOp) "loop.load_word" Pinned (buffer: Value, index: Value) [] {}
        /// Stores a scalar or a vector at element `index + offset` of a buffer. `active_lanes` is as for a load.
        Store(StoreOp) "loop.store" Writes
        (value: Value, buffer: Value, index: Value, active_lanes: Option<Value> = None) [
            /// Whether the store may bypass the caches.
            "streams" is_streaming: bool = false;
            /// Stores only this part of each complex element.
            "part" part: Option<ComplexPart> = None;
            "offset" offset: i64 = 0, in OFFSETS;
            /// Promises that a vector's address is a multiple of its size.
            "aligned" is_aligned: bool = false;
        ] {}
        /// Hints that element `index + offset` will soon be loaded. It may lie outside the buffer.
        Prefetch(PrefetchOp) "loop.prefetch" Writes (buffer: Value, index: Value) [
            "offset" offset: i64 = 0, in OFFSETS;
        ] {}
        /// A vector with `scalar` in every lane.
        Splat(SplatOp) "loop.splat" Pure (scalar: Value) [] {}
        /// A vector with the first `count` lanes of `head` and the remaining lanes of `tail`.
        Blend(BlendOp) "loop.blend" Pure (count: Value, head: Value, tail: Value) [] {}
        /// Interleaves the lower halves of two vectors: `left[0], right[0], left[1], right[1], ...`.
        ZipLow(ZipLowOp) "loop.zip_low" Pure (left: Value, right: Value) [] {}
        /// Interleaves the upper halves of two vectors.
        ZipHigh(ZipHighOp) "loop.zip_high" Pure (left: Value, right: Value) [] {}
        /// Reduces a vector's lanes in a fixed order: the upper half is combined with the lower until one lane is left.
        ReduceLanes(ReduceLanesOp) "loop.reduce_lanes" Pure (vector: Value) [
            "by" reduction: Reduction = Reduction::Sum;
        ] {}
        /// The vector of integers `0, 1, 2, ...`.
        Iota(IotaOp) "loop.iota" Pure () [] {}
        /// One lane of a vector. `lane` must be less than the number of lanes.
        Lane(LaneOp) "loop.lane" Pure (lane: Value, vector: Value) [] {}
        /// Lane `l` of the result is lane `sources[l]` of `vector`. Each source is a `u32` below the number of lanes.
        Permute(PermuteOp) "loop.permute" Pure (sources: Value, vector: Value) [] {}
        /// An `index` whose bit `l` is lane `l` of a vector of `bool`s.
        MaskBits(MaskBitsOp) "loop.mask_bits" Pure (mask: Value) [] {}
        /// Loads lane `l` of a vector from element `index + scale * offsets[l]` of a buffer. `active_lanes` is as for a
        /// load.
        Gather(GatherOp) "loop.gather" Pinned
        (buffer: Value, index: Value, offsets: Value, active_lanes: Option<Value> = None) [
            "scale" scale: i64 = 1, in 1..=MAX_OFFSET;
        ] {}
        /// Looks for the `u32` `key` among `count` sorted elements of a buffer from `begin` on, and gives `found,
        /// position`. `vectorize` expands it. It promises that `count` is from 1 to `window`, and that a buffer which
        /// is loaded at `position` could be loaded at any of those positions.
        Find(FindOp) "loop.find" Pinned (buffer: Value, begin: Value, count: Value, key: Value) [
            "window" window: i64, in FACTORS;
        ] {}
        /// Allocates a buffer of the product of `sizes`, plus `extra`, elements. It lives until it is freed or the call
        /// ends.
        Allocate(AllocateOp<'a>) "loop.allocate" Pinned (sizes: &'a [Value]) [
            "extra" extra: i64 = 0, in 0..=MAX_OFFSET;
            "zeroed" is_zeroed: bool = false;
        ] {}
        /// Reallocates `buffer` for the product of `sizes`, plus `extra`, elements, keeping its contents.
        Grow(GrowOp<'a>) "loop.grow" Pinned (buffer: Value, sizes: &'a [Value]) [
            "extra" extra: i64 = 0, in 0..=MAX_OFFSET;
            /// Whether the added elements are zero.
            "zeroed" is_zeroed: bool = false;
        ] {}
        Free(FreeOp) "loop.free" Writes (buffer: Value) [] {}
        /// Starts or stops watching for floats that overflow or underflow. Stopping fails the call if any float has.
        RangeCheck(RangeCheckOp) "loop.range_check" Writes () ["on" is_start: bool = false;] {}
        /// Calls the runtime to compute a function of `f64`s or `i64`s.
        Math(MathOp<'a>) "loop.math" Pinned (arguments: &'a [Value]) ["function" function: MathFunction;] {}
        /// Sets the first `count` elements of a buffer to zero.
        Clear(ClearOp) "loop.clear" Writes (buffer: Value, count: Value) [] {}
        /// Stably sorts the first `count` elements of the buffer `values`, and of the buffers `keys`, by the keys.
        Sort(SortOp<'a>) "loop.sort" Writes (count: Value, values: Value, keys: &'a [Value]) [] {}
        /// Fails the call unless `condition` holds. Each `{}` in the message is replaced by the next of `values`.
        Require(RequireOp<'a>) "loop.require" Writes (condition: Value, values: &'a [Value]) [
            "message" message: QuotedText;
        ] {}
        /// Ends the call if it has been interrupted. It costs a few loads, and may miss a very recent interrupt.
        Poll(PollOp) "loop.poll" Writes () [] {}
        /// Has a tile's matrix unit compute `c += a * b` in `f32`, where `a` is `rows` by `depth` and `b` is `depth` by
        /// `columns`.
        Matmul(MatmulOp) "loop.matmul" Writes
        (rows: Value, columns: Value, depth: Value, a: StridedMatrix, b: StridedMatrix, c: StridedMatrix) [
            /// The side of the matrix unit, which `rows` and `depth` must not exceed.
            "side" unit_side: i64, in FACTORS;
        ] {}
        /// Runs the function `callee` on `threads` GPU threads, rounded up to whole blocks. The callee takes
        /// `thread, arguments...`, and its attribute `block` gives the number of threads in a block.
        GpuLaunch(GpuLaunchOp<'a>) "gpu.launch" Writes (threads: Value, arguments: &'a [Value]) [
            "callee" callee: Arc<str>;
        ] {}
        /// Runs the function `callee` on the host's processor, with copies of the buffers among its arguments.
        GpuHost(GpuHostOp<'a>) "gpu.host" Writes (arguments: &'a [Value]) ["callee" callee: Arc<str>;] {}
        /// A buffer of `length` elements in shared memory: one for each aligned group of threads, or with no
        /// `group_size`, one for the block.
        GpuShared(GpuSharedOp) "gpu.shared" Pinned () [
            "size" length: i64;
            "threads" group_size: Option<i64> = None, in 1..=1024;
        ] {}
        /// Waits for the other threads of an aligned group, which is a warp, part of one, or the whole block.
        GpuBarrier(GpuBarrierOp) "gpu.barrier" Writes () ["threads" group_size: i64, in 1..=1024;] {}
        /// Exchanges values within an aligned group of threads: thread `t` gets the `value` of thread `t ^ xor_mask`.
        GpuShuffle(GpuShuffleOp) "gpu.shuffle" Pinned (value: Value) [
            "xor" xor_mask: i64;
            "threads" group_size: i64, in 1..=32;
        ] {}
        /// Atomically combines an element of a buffer with `value`. A sum may have a result: the element's previous
        /// value. `any` of `u32`s is their bitwise "or".
        GpuAtomic(GpuAtomicOp) "gpu.atomic" Writes (value: Value, buffer: Value, index: Value) [
            "by" reduction: Reduction = Reduction::Sum;
            /// Combines only this part of a complex element.
            "part" part: Option<ComplexPart> = None;
        ] {}
        /// Atomically replaces an element of a `buffer<u32>` by `value` if it equals `expected`. Gives what it was.
        GpuCompareAndSwap(GpuCompareAndSwapOp) "gpu.compare_and_swap" Writes
        (expected: Value, value: Value, buffer: Value, index: Value) [] {}
        /// Multiplies a `rows` by `depth` matrix by a dense `depth` by `columns` one, on the tensor cores. Each buffer
        /// holds a batch of matrices, of which its `_matrix` operand selects one.
        ///
        /// `epilogue` runs once for each element of the product. It takes `row, column, sum, is_present`, where
        /// `is_present` says whether the row of `left` has any entry.
        GpuProduct(GpuProductOp<'a>) "gpu.product" Writes (
            left: Value,
            right: Value,
            left_matrix: Value,
            right_matrix: Value,
            rows: Value,
            depth: Value,
            columns: Value,
            block_indices: &'a [Value],
        ) [
            "tile" tile: ProductTile;
            /// How many blocks of threads the tiles are spread over.
            "ways" gpu_threads: i64, in GPU_THREADS;
            /// Whether a dense `left` is stored column by column.
            "left_transposed" is_left_transposed: bool = false;
            "right_transposed" is_right_transposed: bool = false;
            /// Whether the epilogue's accesses are contiguous along `row`, and not along `column`.
            "transposed" is_result_transposed: bool = false;
            /// Says that `left` is the values of a 2:4 argument.
            "two_of_four" is_two_of_four: bool = false;
            /// Says that `left` is stored in blocks of the tile's height and this width. `block_indices` are then the
            /// positions and the coordinates of its level of blocks.
            "block" block_width: Option<i64> = None, in FACTORS;
        ] { epilogue }
        /// The 2:4 argument whose values array is `values`, repacked in the order in which warps load it for
        /// `gpu.mma`.
        GpuFragments(GpuFragmentsOp) "gpu.fragments" Pinned (values: Value) [] {}
        /// Starts to copy 16 aligned bytes from global to shared memory, as PTX's `cp.async` does. Unless `is_valid`,
        /// it reads nothing and writes zeros.
        GpuCopy(GpuCopyOp) "gpu.copy" Writes
        (source: Value, from: Value, destination: Value, to: Value, is_valid: Value) [] {}
        /// Makes a batch of the copies that the thread has started since the last `gpu.await_copies`, and waits for all
        /// but the newest `pending` batches.
        GpuAwaitCopies(GpuAwaitCopiesOp) "gpu.await_copies" Writes () ["pending" pending: i64, in 0..=8;] {}
        /// PTX's `ldmatrix`: a warp loads a matrix of 8 rows of 16 bytes from a shared `buffer<u32>`, for each lane of
        /// the result. Thread `8 * m + r` gives the `index` of row `r` of matrix `m`. Thread `4 * g + t` gets word `t`
        /// of row `g` of each.
        GpuLoadMatrices(GpuLoadMatricesOp) "gpu.load_matrices" Pinned (buffer: Value, index: Value) [
            /// Whether each is first transposed, as a matrix of 16-bit numbers.
            "transposed" is_transposed: bool = false;
        ] {}
        /// PTX's `mma`, or with `metadata`, `mma.sp`: a warp adds the product of two fragments to a tile of 16 by 8
        /// sums. Each operand is the calling thread's part. `top` and `bottom` are two sums in each half of the tile.
        GpuMma(GpuMmaOp) "gpu.mma" Pinned
        (left: Value, right: Value, top: Value, bottom: Value, metadata: Option<Value> = None) [
            /// The type of the numbers that are packed in `left` and `right`.
            "element" element: Scalar;
        ] {}
        /// Waits for the `gpu.warpgroup_mma` whose results are `sums`, and returns them. Until then nothing else may
        /// use them, or write the shared tile.
        GpuAwaitProduct(GpuAwaitProductOp<'a>) "gpu.await_product" Pinned (sums: &'a [Value]) [] {}
        /// AMD's `mfma`, or with `metadata`, `smfmac`: a wave adds a product to a tile of 16 by 16 sums. Thread
        /// `16 * q + i` has quarter `q` of row `i` of `left`, of its `metadata` and of column `i` of `right`, and the
        /// `sums` of column `i` in quarter `q` of the rows.
        GpuWaveMma(GpuWaveMmaOp<'a>) "gpu.wave_mma" Pinned
        (right: Value, left: &'a [Value] [2], sums: &'a [Value] [4], metadata: &'a [Value]) [
            "element" element: Scalar;
        ] {}
        /// PTX's `wgmma`: each of four warps does the `gpu.mma`s of one strip of 16 rows, along a depth of
        /// `steps` fragments. The right factor is a [`SharedTile`](crate::SharedTile) at `index` of `buffer`. `sums`
        /// has the `top` and `bottom` of each tile across the strip.
        GpuWarpgroupMma(GpuWarpgroupMmaOp<'a>) "gpu.warpgroup_mma" Pinned (
            buffer: Value,
            index: Value,
            left: &'a [Value] [*steps],
            metadata: &'a [Value] [*steps * usize::from(*is_two_of_four)],
            sums: &'a [Value],
        ) [
            "element" element: Scalar;
            "steps" steps: usize;
            "two_of_four" is_two_of_four: bool = false;
            /// Whether the rows of the shared tile are the columns of the right factor.
            "transposed" is_right_transposed: bool = false;
        ] {}
    }
    Tile {
        /// The host converts a tensor to the result's format, and copies it into the result's memory space.
        TilePut(TilePutOp) "tile.put" Pinned (tensor: Value) [] {}
        /// The host allocates a tensor on the machine, for tiles to write.
        TileEmpty(TileEmptyOp) "tile.empty" Pinned () [
            /// Whether a dense tensor starts as zeros.
            "zeroed" is_zeroed: bool = false;
        ] {}
        /// The host copies a tensor back from the machine, and converts it to the result's format.
        TileFetch(TileFetchOp) "tile.fetch" Pinned (tensor: Value) [] {}
        /// The host runs the `loop` function `callee` on the tensors, to check their contents.
        TileHost(TileHostOp<'a>) "tile.host" Writes (tensors: &'a [Value]) [
            "callee" callee: Arc<str>;
            /// Says that the first tensor holds indices into a dimension of this size.
            "size" size: Option<Dim> = None;
        ] {}
        /// The host distributes a sparse matrix's blocks into buckets of a fixed capacity. The matrix is cut into
        /// parts. Each part has some buckets, and the blocks that do not fit overflow into the buckets of the following
        /// parts.
        ///
        /// The results are a tensor whose first dimension is the bucket, and the furthest that any block overflowed, in
        /// parts.
        TileBuckets(TileBucketsOp) "tile.buckets" Pinned (matrix: Value) [
            /// The rows and columns of a part.
            "size" part_shape: [i64; 2];
            "each" buckets_per_part: i64, in 1..=GridDimension::LARGEST as i64;
            /// How many blocks a bucket holds.
            "capacity" capacity: i64, in 0..=u32::MAX as i64;
        ] {}
        /// The host renumbers a matrix's columns so that entry `n`, in row order, is alone in column `n`. The results
        /// are that matrix and a vector of each entry's original column.
        TileNumber(TileNumberOp) "tile.number" Pinned (matrix: Value) [] {}
        /// Runs `body` on one tile for each point of the parallel dimensions. Each tile takes a *step* for each point
        /// of the sequential dimensions in turn. `body` takes a coordinate for each dimension.
        TileGrid(TileGridOp) "tile.grid" Writes () ["dimensions" dimensions: Arc<[GridDimension]>;] { body }
        /// A buffer in the tile's memory, or in the memory that a core's tiles share. Every step gets the same buffer.
        TileAllocate(TileAllocateOp) "tile.allocate" Pinned () [
            /// How many such buffers there are, for `tile.pick` to choose among.
            "copies" copies: i64 = 1, in TILE_COPIES;
        ] {}
        /// A counter of the *granules* (the machine's units of transfer) that have arrived. It starts at 0, and every
        /// step gets the same counter.
        TileFlag(TileFlagOp) "tile.flag" Pinned () [
            /// How many such counters there are, for `tile.pick` to choose among.
            "copies" copies: i64 = 1, in TILE_COPIES;
        ] {}
        /// Chooses a copy of a `tile.allocate` or a `tile.flag`: the one at `index` modulo the number of copies.
        TilePick(TilePickOp) "tile.pick" Pinned (copies: Value, index: Value) [] {}
        /// Looks up `values[index]` in a constant table.
        TileTable(TileTableOp) "tile.table" Pinned (index: Value) ["values" values: Arc<[i64]>;] {}
        /// The number of entries of a CSR matrix in the rows before `row`.
        TileBefore(TileBeforeOp) "tile.before" Pinned (matrix: Value, row: Value) [] {}
        /// The part of a tensor that lies in a box. Nothing is copied.
        TileWindow(TileWindowOp<'a>) "tile.window" Pinned (tensor: Value, variables: &'a [Value]) [
            /// The first coordinate of the box in each dimension, as a function of `variables`.
            "from" origin: Arc<[AffineForm]>;
            /// The size of the box in each dimension, as a function of `variables`.
            "size" shape: Arc<[AffineForm]>;
        ] {}
        /// Stacks the instances of `buffer` on all the tiles along one dimension of the grid, as a new first dimension.
        TileAcross(TileAcrossOp) "tile.across" Pinned (buffer: Value) ["dimension" grid_dimension: usize;] {}
        /// The size of what a buffer holds or is being sent, in granules: the machine's units of transfer, which flags
        /// count.
        TileGranules(TileGranulesOp) "tile.granules" Pinned (buffer: Value) [] {}
        /// Starts an asynchronous copy, which adds its size in granules to `flag` when it is done.
        TileStart(TileStartOp) "tile.start" Writes (source: Value, destination: Value, flag: Value) [] {}
        /// Starts an asynchronous copy of the rows of `table` that `offsets` lists into the tile's buffer `rows`.
        TileGather(TileGatherOp) "tile.gather" Writes (table: Value, offsets: Value, rows: Value, flag: Value) [
            /// Whether each row is added to its destination, instead of overwriting it.
            "adds" adds: bool = false;
            /// An offset that stands for no row.
            "skips" skipped_offset: Option<i64> = None, in ROW_OFFSETS;
        ] {}
        /// Starts an asynchronous copy of the tile's buffer `rows` to the rows of `table` that `offsets` lists.
        TileScatter(TileScatterOp) "tile.scatter" Writes (rows: Value, offsets: Value, table: Value, flag: Value) [
            /// Whether each row is added to its destination, instead of overwriting it.
            "adds" adds: bool = false;
            /// An offset that stands for no row.
            "skips" skipped_offset: Option<i64> = None, in ROW_OFFSETS;
        ] {}
        /// Waits until `flag` has counted this many granules, and subtracts them from it.
        TileWait(TileWaitOp) "tile.wait" Writes (flag: Value, granules: Value) [] {}
        /// Waits for every tile of the grid, and then does the `tile.copy`s in all their bodies at once.
        TileExchange(TileExchangeOp) "tile.exchange" Writes () [] { body }
        /// A copy that is part of an exchange.
        TileCopy(TileCopyOp) "tile.copy" Writes (source: Value, destination: Value) [
            /// Says that the data must also be rearranged, in pieces of this many elements, which takes time.
            "pieces" piece_length: Option<i64> = None, in 1..=u32::MAX as i64;
        ] {}
        /// Waits for every tile of the same core.
        TileBarrier(TileBarrierOp) "tile.barrier" Writes () [] {}
        /// Runs the `loop` function `callee` on the tile. The arguments are some `index`es, the input buffers, and last
        /// the output buffer.
        TileCompute(TileComputeOp<'a>) "tile.compute" Writes (arguments: &'a [Value]) [
            "callee" callee: Arc<str>;
            /// The shape of the output, as a function of the `index` arguments. With `None`, the output is updated in
            /// place.
            "shape" output_shape: Option<Arc<[AffineForm]>> = None;
        ] {}
        /// Has a Flexagon unit multiply two sparse matrices. It looks only at their levels, whichever dimensions those
        /// store.
        TileSpgemm(TileSpgemmOp) "tile.spgemm" Writes (left: Value, right: Value, product: Value) [
            "dataflow" dataflow: Dataflow;
            /// The type in which the unit computes.
            "element" element: Scalar;
        ] {}
    }
}

#[cfg(test)]
mod tests {
    use super::Opcode;

    #[test]
    fn rust_names_follow_text_names() {
        for opcode in Opcode::ALL {
            let name = opcode.name().trim_start_matches("arith.").trim_start_matches("loop.");
            assert_eq!(format!("{opcode:?}").to_lowercase(), name.replace(['.', '_'], ""));
        }
    }
}
