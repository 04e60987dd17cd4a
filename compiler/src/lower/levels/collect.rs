//! Lowers `sparse.collect`, which builds a pattern on a GPU in memory that is proportional to the result.
//!
//! A warp collects each row's coordinates in a small hash table. A row that does not fit goes on a list of *long* rows,
//! and a whole block collects each of those in a bitmap. Both are in shared memory. Everything runs twice:
//!
//! ```text
//! for each row, by a warp:        count its coordinates, or list it as long
//! for each long row, by a block:  count its coordinates
//! positions = the prefix sum of the counts
//! for each row, by a warp:        store its coordinates in order, unless it is long
//! for each long row, by a block:  store its coordinates in order
//! ```

use sparsec_dialects::arrays::{ArrayKind, arrays, buffer};
use sparsec_dialects::{
    AllocateOp, Builder, ForAttributes, FreeOp, GpuAtomicOp, Immediate, LARGEST_SPREAD, OpData, Opcode, Predicate,
    Rewrite, Scalar, SparseCollectOp, Value, Values,
};

use super::LevelLowering;
use super::assembly::{require_count_fits, store_coordinate};
use super::memory::{allocate_filled, load_index};
use super::prefix_sum::PrefixSum;
use super::storage::LoweredTensor;
use super::workspace::{shared_table, shared_window};

/// A row with more terms than this is not tried in the table. It would hardly fit, and would hold up its warp.
const MAX_TERMS: i64 = 32 * shared_table::CAPACITY;
/// How many slots a scatter tries while it is not known whether the row fits. In an overfull table every scatter would
/// otherwise try them all.
const TRIAL_PROBES: i64 = 32;

/// What the passes over the rows share.
struct Collector<'l, 'a> {
    lowering: &'l mut LevelLowering<'a>,
    op: SparseCollectOp,
    result: LoweredTensor<'a>,
    /// The compressed level, which is the last.
    level: usize,
}

impl<'a> LevelLowering<'a> {
    pub(super) fn lower_collect(&mut self, op: &'a OpData) -> Values {
        let ty = self.tensor_type(op.results[0]);
        let (sizes, level) = (self.level_sizes(ty), ty.rank() - 1);
        let name = self.rewriter.source[op.results[0]].name.as_deref().unwrap_or("a result");
        let (builder, types) = (self.builder(), Vec::from_iter(arrays(ty).map(|array| array.buffer())));
        let fits = builder.compare_with(Predicate::LessOrEqual, sizes[level], shared_table::EMPTY);
        builder.require(
            fits,
            &format!("the rows of `{name}` have {{}} columns, but a GPU takes under 2^32"),
            &sizes[level..],
        );

        let one_per_row = AllocateOp { extra: 1, ..AllocateOp::new(&sizes[..level]) };
        let [counts, long_rows] = [(); 2].map(|()| builder.value(one_per_row.clone(), buffer(Scalar::Index)));
        let positions = builder.value(AllocateOp { is_zeroed: true, ..one_per_row }, types[0].clone());
        let result = LoweredTensor::new(ty, sizes, &[positions], name);
        let rows = result.parent_count(builder, level);
        let mut collector = Collector { lowering: self, op: op.cast(), result, level };
        let long_count = collector.count_short_rows(rows, counts, long_rows);
        collector.for_each_long_row(long_rows, long_count, |this, row| {
            let count = this.for_each_window(row, |_, _, _| {});
            let builder = this.lowering.builder();
            let after_row = builder.offset(row, 1);
            builder.store(count, counts, after_row);
        });

        let (fill, spread) =
            (collector.op.initial_value.map(Immediate::to_number), collector.lowering.gpu_spread(LARGEST_SPREAD));
        let builder = collector.lowering.builder();
        let total = PrefixSum { counts, sums: positions, is_inclusive: true }.emit(builder, rows, true);
        builder.effect(FreeOp::new(counts));
        require_count_fits(builder, total, &collector.result);
        let coordinates = builder.value(AllocateOp::new(&[total]), types[1].clone());
        let values = allocate_filled(builder, &[total], ty.element, fill, spread);
        collector.result.parts.extend([coordinates, values]);

        collector.place_short_rows(rows);
        collector.for_each_long_row(long_rows, long_count, |this, row| {
            let (result, level) = (this.result.clone(), this.level);
            let begin = result.first_child(this.lowering.builder(), level, row);
            this.for_each_window(row, |builder, window, placed| {
                let first = builder.add(begin, placed);
                shared_window::drain(builder, window, place_from(&result, first));
            });
        });
        collector.lowering.builder().effect(FreeOp::new(long_rows));
        collector.result.parts
    }
}

/// Returns a function that stores a coordinate in `result`, at the position `first` plus its rank.
fn place_from<'r>(result: &'r LoweredTensor, first: Value) -> impl FnOnce(&mut Builder, Value, Value) + 'r {
    move |builder, coordinate, rank| {
        let position = builder.add(first, rank);
        store_coordinate(builder, result, result.ty.rank() - 1, coordinate, position);
    }
}

impl Collector<'_, '_> {
    /// The coordinates in the dense levels of the row with the position `row`.
    fn row_coordinates(&mut self, mut row: Value) -> Values {
        let mut coordinates = Values::new();
        for &size in self.result.sizes[1..self.level].iter().rev() {
            let [outer, coordinate] = self.lowering.builder().div_rem(row, size);
            coordinates.insert(0, coordinate);
            row = outer;
        }
        coordinates.insert(0, row);
        coordinates
    }

    /// Emits a loop over `0..count` with a group of threads for each iteration.
    fn for_each(&mut self, count: Value, step: impl FnOnce(&mut Self, Value)) {
        let (zero, (index, _)) = (self.lowering.builder().index(0), self.lowering.builder().open_for(&[]));
        step(self, index);
        self.lowering.builder().close_for(
            [zero, count],
            &[],
            ForAttributes::with_gpu_threads(LARGEST_SPREAD.into()),
            &[],
        );
    }

    fn for_each_long_row(&mut self, long_rows: Value, count: Value, step: impl FnOnce(&mut Self, Value)) {
        self.for_each(count, |this, index| {
            let row = this.lowering.builder().load(long_rows, index);
            step(this, row);
        });
    }

    /// Scatters the coordinates of `row` to a new table, and returns the table's parts.
    fn fill_table(&mut self, row: Value, max_probes: i64) -> Values {
        let (table, coordinates) = (shared_table::new(self.lowering.builder(), max_probes), self.row_coordinates(row));
        self.lowering.inline(self.op.by_warp, &[&table[..], &coordinates].concat());
        table
    }

    /// Stores the length of each row that fits the table in `counts`, and lists the others in `long_rows`. Returns the
    /// length of that list.
    fn count_short_rows(&mut self, rows: Value, counts: Value, long_rows: Value) -> Value {
        let builder = self.lowering.builder();
        let [zero, one, too_many] = [0, 1, shared_table::CAPACITY + 1].map(|constant| builder.index(constant));
        let long_count = builder.value(AllocateOp::zeroed(&[one]), buffer(Scalar::U64));
        self.for_each(rows, |this, row| {
            let coordinates = this.row_coordinates(row);
            let terms = this.lowering.inline(this.op.terms, &coordinates)[0];
            let builder = this.lowering.builder();
            let may_fit = builder.compare_with(Predicate::LessOrEqual, terms, MAX_TERMS);
            // An empty row needs no table.
            let has_terms = builder.compare_with(Predicate::NotEqual, terms, 0);
            let (is_tried, untried) = (builder.and(may_fit, has_terms), builder.select(has_terms, too_many, zero));
            builder.open();
            let table = this.fill_table(row, TRIAL_PROBES);
            let builder = this.lowering.builder();
            let count = shared_table::count(builder, &table);
            let count = builder.close_if(is_tried, &[count], &[untried])[0];
            let (after_row, is_long) =
                (builder.offset(row, 1), builder.compare(Predicate::LessOrEqual, too_many, count));
            builder.store(count, counts, after_row);
            builder.only_if(is_long, |builder| {
                let one = builder.constant(1, Scalar::U64.into());
                let listed = builder.value(GpuAtomicOp::new(one, long_count, zero), Scalar::U64.into());
                let end = builder.cast(listed, Scalar::Index);
                builder.store(row, long_rows, end);
            });
        });
        load_index(self.lowering.builder(), long_count, zero)
    }

    fn place_short_rows(&mut self, rows: Value) {
        let positions = self.result.array(ArrayKind::Positions(self.level));
        self.for_each(rows, |this, row| {
            let builder = this.lowering.builder();
            let after_row = builder.offset(row, 1);
            let [begin, end] = [row, after_row].map(|row| load_index(builder, positions, row));
            let count = builder.sub(end, begin);
            let fits = builder.compare_with(Predicate::LessOrEqual, count, shared_table::CAPACITY);
            // A short row can still have too many terms for one warp. It is then among the long rows. So is one that
            // ran out of probes in the trial, and both passes store the same coordinates for it.
            let coordinates = this.row_coordinates(row);
            let terms = this.lowering.inline(this.op.terms, &coordinates)[0];
            let builder = this.lowering.builder();
            let was_tried = builder.compare_with(Predicate::LessOrEqual, terms, MAX_TERMS);
            let (is_short, has_entries) = (builder.and(fits, was_tried), builder.compare(Predicate::Less, begin, end));
            let is_short = builder.and(is_short, has_entries);
            builder.open();
            let table = this.fill_table(row, shared_table::SLOTS);
            shared_table::drain(this.lowering.builder(), &table, place_from(&this.result, begin));
            this.lowering.builder().close_if(is_short, &[], &[]);
        });
    }

    /// Collects `row` one window at a time, and returns its length. `finish` is given each window's parts, and the
    /// number of coordinates in the earlier windows.
    fn for_each_window(&mut self, row: Value, finish: impl FnOnce(&mut Builder, &[Value], Value)) -> Value {
        let (coordinates, size) = (self.row_coordinates(row), self.result.sizes[self.level]);
        let builder = self.lowering.builder();
        let (zero, width) = (builder.index(0), shared_window::width(builder, size));
        let (header, state) = builder.open_while(&[zero, zero], |builder, state| {
            (builder.compare(Predicate::Less, state[0], size), state.into())
        });
        let (first, before) = (state[0], state[1]);
        let (window, next) = (shared_window::new(builder, size, first), builder.add(first, width));
        let end = builder.arith(Opcode::Min, &[next, size]);
        self.lowering.inline(self.op.by_block, &[&window[..], &[first, end], &coordinates].concat());
        let builder = self.lowering.builder();
        let count = shared_window::count(builder, &window);
        finish(builder, &window, before);
        let total = builder.add(before, count);
        builder.close_while(&[zero, zero], header, &[next, total])[1]
    }
}
