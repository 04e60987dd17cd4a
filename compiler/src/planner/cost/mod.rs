//! The cost model: estimates the cycles that one schedule of a statement takes on one thread.
//!
//! It has to rank schedules, not predict their times. A cost has three parts:
//!
//! - **Conversions** of the operands whose formats do not suit the loops.
//! - **Computing:** a walk down the loops multiplies their estimated trip counts, and charges each loop and each
//!   operation for the times that it runs.
//! - **Memory:** the wait for cache misses, from `traffic.rs`.
//!
//! `search/threads.rs` and `search/gpu_grid.rs` then account for threads. What each kind of work takes is
//! data, in `target/timings.rs`.

mod assembly;
mod traffic;

use rustc_hash::FxHashSet;
use sparsec_dialects::{Assembly, Dim, LevelKind, LoopRole, NumberKind, Reduction, TensorType};

use self::traffic::{EnclosingLoop, Traffic};
use super::schedule::candidate::CostBreakdown;
use super::schedule::lanes::has_ragged_rows;
use super::schedule::loops::{is_contiguous_along, is_determined};
use crate::target::{CACHE_LINE, Machine};
use crate::tensor::estimates::{Estimates, SATURATION};
use crate::tensor::{Access, Expr, IndexVar, Indexed, Leaf, Loop, Operator, Statement, TensorVar};

/// The fixed cost of one more statement: allocating its result and starting its loops.
pub const STATEMENT_CYCLES: f64 = 300.0;
/// The number of calls over which the work on `static` operands is assumed to be shared.
pub const AMORTISED_CALLS: f64 = 64.0;

/// How many times as long a register tile takes if its masks are known only at run time.
const MASKED_TILE_FACTOR: f64 = 1.4;

/// What the cost model knows of the loops around a piece of code.
#[derive(Clone, Default)]
struct LoopContext {
    /// The indices that the loops have bound, outermost first.
    bound: Vec<IndexVar>,
    /// The loops with their trip counts, including those over blocks, for the model of the caches.
    enclosing: Vec<EnclosingLoop>,
    /// How often the code runs.
    runs: f64,
    /// Each bound index with its unroll factor: the number of copies that are made of the code that depends on it.
    tile: Vec<(IndexVar, f64)>,
    vector: Option<VectorLoop>,
    /// How many terms of one trip of the innermost loop go to one accumulator, each after the other.
    chained_terms: f64,
}

#[derive(Clone, PartialEq)]
struct VectorLoop {
    index: IndexVar,
    lanes: f64,
    /// Whether it goes over stored entries, whose coordinates are not consecutive.
    is_sparse: bool,
}

impl VectorLoop {
    /// Whether the lanes of `access` are scattered in memory.
    fn gathers(&self, access: &Access) -> bool {
        let is_contiguous = match self.is_sparse {
            true => access.levels().next_back().is_some_and(|(level, last)| !level.is_full() && last.is(&self.index)),
            false => is_contiguous_along(access, &self.index),
        };
        access.uses(&self.index) && !is_contiguous
    }
}

impl LoopContext {
    fn outermost() -> LoopContext {
        LoopContext { runs: 1.0, chained_terms: 1.0, ..LoopContext::default() }
    }

    /// How often an operation runs, counting its unrolled copies. `uses` says whether it depends on an index.
    fn operations(&self, uses: impl Fn(&IndexVar) -> bool) -> f64 {
        self.tile.iter().filter(|(index, _)| uses(index)).fold(self.runs, |runs, (_, copies)| runs * copies)
    }
}

/// The distinct accesses met so far, each with the loops around it.
type AccessesInLoops = Vec<(Access, Vec<EnclosingLoop>)>;

/// All that a cost depends on besides the schedule. Its methods are pure.
#[derive(Clone, Copy)]
pub struct CostModel<'a> {
    pub machine: &'a Machine,
    pub estimates: &'a Estimates,
    /// The operands in which a row is usually as long as the one before it, so that the end of a row is a predictable
    /// branch.
    pub regular: &'a FxHashSet<TensorVar>,
}

/// The loops of `statement` as far as the last over its result, the expression at whose entries they run, and the one
/// that they evaluate. That has the inner loops as a reduction, since those accumulate in registers.
fn outer_loops(statement: &Statement) -> (&[Loop], Expr, Expr) {
    let body = statement.body.clone();
    let identity = statement.reduction.identity(body.element());
    let (outer, whole) = statement.split_off_inner_reduction();
    (outer, if statement.accumulates() { body.absent_only_as(identity) } else { body }, whole)
}

impl CostModel<'_> {
    /// The cost of `statement` on one thread. Its operands must be in the formats that its loops need.
    pub fn cost(&self, statement: &Statement) -> CostBreakdown {
        let (mut context, mut touched) = (LoopContext::outermost(), AccessesInLoops::new());
        let (outer, domain, whole) = outer_loops(statement);
        let mut computing = self.loops_cost(outer, &domain, statement.is_assembled(), &mut context);
        computing += self.expr_cost(&whole, &context, &mut touched) + self.result_cost(statement, &context);
        touched.extend((!statement.is_assembled()).then(|| (statement.target(), context.enclosing)));
        let traffic = Traffic { machine: self.machine, estimates: self.estimates };
        CostBreakdown { conversions: 0.0, computing, memory: traffic.memory_cycles(&touched, &statement.result) }
    }

    /// How many values the loops of `statement` write to its result, or add to it.
    pub fn stores(&self, statement: &Statement) -> f64 {
        let ((outer, domain, _), mut context) = (outer_loops(statement), LoopContext::outermost());
        self.loops_cost(outer, &domain, statement.is_assembled(), &mut context);
        context.operations(|_| true)
    }

    /// The cycles for all the loads of `access`. A sparse last level loads a coordinate with each value. A load that
    /// does not depend on the innermost loop moves out of it, and counts as free.
    fn load_cost(&self, access: &Access, context: &LoopContext) -> f64 {
        let timings = self.machine.timings();
        let cycles = match &context.vector {
            Some(vector) if self.machine.is_a_real_cpu() && vector.gathers(access) => {
                timings.iteration + vector.lanes * timings.gathered_lane
            }
            Some(vector) if self.machine.is_a_real_cpu() && self.straddles_lines(access, vector) => {
                2.0 * timings.operation
            }
            _ if access.levels().last().is_some_and(|(level, _)| !level.is_full()) => 2.0 * timings.operation,
            _ => timings.operation,
        };
        let is_hoisted = !context.bound.last().is_some_and(|index| access.uses(index));
        if is_hoisted { 0.0 } else { context.operations(|index| access.uses(index)) * cycles }
    }

    /// Whether the vectors of a dense `access` usually lie across two cache lines, which doubles a load.
    fn straddles_lines(&self, access: &Access, vector: &VectorLoop) -> bool {
        let bytes = vector.lanes * access.tensor.ty.element.bytes() as f64;
        bytes >= CACHE_LINE as f64 && has_ragged_rows(access, &vector.index, vector.lanes as u32, self.estimates)
    }

    /// The cycles to copy `tensor` into the type `to`.
    pub fn conversion_cost(&self, tensor: &TensorVar, to: &TensorType) -> f64 {
        let timings = self.machine.timings();
        let last = |ty: &TensorType| ty.encoding.levels().last().map(|level| level.dimension);
        let threads =
            if to.encoding.is_dense() || !to.encoding.is_plain() { self.machine.parallelism().into() } else { 1.0 };
        let per_entry = match (to.encoding.is_dense(), to.encoding.counted_levels()) {
            (true, _) if !tensor.ty.encoding.is_dense() => timings.append,
            (true, _) if last(to) == last(&tensor.ty) => timings.copied_byte * to.element.bytes() as f64,
            (true, _) => timings.transpose,
            (_, Some(1..)) => timings.append + assembly::cycles_per_term(Assembly::Counted, 0),
            _ => timings.append + assembly::cycles_per_term(Assembly::DEFAULT, 0),
        };
        STATEMENT_CYCLES + self.estimates.entries(tensor) * per_entry / threads
    }

    /// The cycles to write the result of `statement`, whose stores run in `context`.
    fn result_cost(&self, statement: &Statement, context: &LoopContext) -> f64 {
        let timings = self.machine.timings();
        let (stores, (_, ordered_levels)) = (context.operations(|_| true), statement.ordered_prefix());
        if statement.is_assembled() && ordered_levels < statement.indices.len() && !statement.solves_in_order() {
            let (per_term, entries) = (
                assembly::cycles_per_term(statement.assembly, ordered_levels),
                self.estimates.result_entries(statement),
            );
            return stores * per_term
                + entries.min(stores) * (timings.append + assembly::drain_cycles_per_entry(statement.assembly));
        }
        if statement.is_assembled() {
            return stores * timings.append;
        }
        let per_store = match statement.accumulates() {
            true if statement.accumulates_a_long_sum() => timings.operation * 14.0,
            true => timings.operation * 5.0,
            false => timings.operation * 2.0,
        };
        let result_values = match &statement.pattern_source {
            Some(source) => self.estimates.entries_with_pattern_of(&statement.result.ty, source),
            None => self.estimates.entries(&statement.result),
        };
        let per_value = match (&statement.onto, statement.accumulates()) {
            (Some(_), _) => 0.0,
            (_, true) => 2.0 * timings.copied_byte * statement.result.ty.element.bytes() as f64,
            _ => timings.operation / 4.0,
        };
        stores * per_store + result_values * per_value
    }

    /// The cycles that `loops` themselves take around `body`: entering, stepping, merging and searching. The body's
    /// operations are not included. Updates `context` to describe the inside of the loops. If they append entries
    /// (`is_assembled`), vectors only find those, and the body stays scalar.
    fn loops_cost(&self, loops: &[Loop], body: &Expr, is_assembled: bool, context: &mut LoopContext) -> f64 {
        let timings = self.machine.timings();
        let (accesses, required, mut cost) = (body.accesses(), body.required_constraints(), 0.0);
        for Loop { index, role } in loops {
            let (full_size, block) = (
                self.estimates.size(&index.size),
                context
                    .enclosing
                    .iter()
                    .rev()
                    .find(|enclosing_loop| enclosing_loop.index == *index)
                    .map(|block| block.covers),
            );
            let size = block.unwrap_or(full_size);
            if let LoopRole::Block { size: covers } = *role {
                let (covers, trips) = (size.min(covers.into()), (size / f64::from(covers)).max(1.0));
                // The last panel runs a whole register tile under masks, however few columns it has.
                let is_a_panel = |other: &Loop| {
                    matches!(other.role, LoopRole::Visit { lanes: lanes @ 2.., unroll } if f64::from(lanes * unroll) >= covers)
                        && other.index == *index
                };
                let is_cut_short = self.machine.is_a_real_cpu() && trips.fract() > 0.0 && loops.iter().any(is_a_panel);
                let trips = if is_cut_short { trips.floor() + MASKED_TILE_FACTOR } else { trips };
                context.enclosing.push(EnclosingLoop { index: index.clone(), trips, covers, is_a_visit: false });
                context.runs = (context.runs * trips).min(SATURATION);
                cost += context.runs * timings.dense_loop;
            }
            let LoopRole::Visit { lanes, unroll } = *role else { continue };
            let outer = context.bound.clone();
            context.bound.push(index.clone());
            let (bound, outer_density) = (&context.bound, self.estimates.density(body, &outer));
            let trips = size * self.estimates.density(body, bound) / outer_density;
            // An operand or a condition that can neither drive the loop nor narrow its bounds is tested at each point.
            let bounds_the_loop = |leaf: Leaf| match leaf {
                Leaf::Access(access) => access.subscripts.iter().any(|subscript| subscript.is(index)),
                Leaf::Test(Expr::Within(constraint)) => {
                    constraint.form.weight(index).is_some() && required.contains(constraint)
                }
                Leaf::Test(_) => false,
            };
            let tested_and_skipped = size
                * self.estimates.density_by(body, |leaf| if bounds_the_loop(leaf) { bound } else { &outer })
                / outer_density
                - trips;
            cost += context.operations(|_| true) * tested_and_skipped.max(0.0) * 2.0 * timings.iteration;
            // The operands with a sparse level that this loop steps through, and how many entries each has in one run
            // of the loop.
            let is_stepped =
                |access: &&&Access| access.levels().any(|(level, subscript)| !level.is_full() && subscript.uses(index));
            let length = |access: &&Access| {
                size * self.estimates.visited_share(access, &context.bound)
                    / self.estimates.visited_share(access, &outer)
            };
            let mut stepped: Vec<&&Access> = Vec::new();
            for access in accesses.iter().filter(is_stepped) {
                if !stepped.iter().any(|leader| leader.shares_pattern_with(access)) {
                    stepped.push(access);
                }
            }
            let lengths: Vec<f64> = stepped.iter().map(|access| length(access)).collect();
            // An equation gives the index, so there is no loop, only a binary search in each sparse level.
            if is_determined(&required, index, &outer) {
                cost += context.runs
                    * (timings.iteration
                        + lengths.iter().map(|length| (length + 2.0).log2() * timings.merge_step).sum::<f64>());
                context.runs *= trips.min(1.0);
                context.enclosing.push(EnclosingLoop {
                    index: index.clone(),
                    trips: trips.min(1.0),
                    covers: 1.0,
                    is_a_visit: true,
                });
                continue;
            }
            // In a cache tile, both ends of the tile are found by binary search, unless the level is stored in blocks
            // of the same size.
            let searched = stepped
                .iter()
                .zip(&lengths)
                .filter(|(access, _)| size < full_size && access.block_size(index) != Some(size as u32));
            let seeks: f64 =
                searched.map(|(_, length)| 2.0 * (length * full_size / size + 2.0).log2() * timings.merge_step).sum();
            // A level that repeats its coordinates, such as the rows of COO, is scanned for the end of each run.
            let with_runs = stepped.iter().zip(&lengths).filter(|(access, _)| {
                access.levels().enumerate().any(|(position, (_, subscript))| {
                    subscript.is(index) && access.tensor.ty.encoding.has_runs(position)
                })
            });
            let scan_cost = |(access, length): (&&&Access, &f64)| {
                let parents = self.estimates.points_of(
                    &outer.iter().filter(|outer_index| access.uses(outer_index)).cloned().collect::<Vec<_>>(),
                );
                self.estimates.entries(&access.tensor) / (parents * self.estimates.visited_share(access, &outer)) * size
                    / full_size
                    * timings.iteration
                    + length * timings.sparse_loop
            };
            let seeks = seeks + with_runs.map(scan_cost).sum::<f64>();
            let stored_block = accesses
                .iter()
                .filter_map(|access| Some((access.block_size(index)?, access)))
                .min_by_key(|(block, _)| *block);
            let is_sparse_vector = lanes > 1 && !stepped.is_empty() && stored_block.is_none();
            let shortest = lengths.iter().copied().fold(SATURATION, f64::min);
            let merge = match lengths.len() {
                0 => 0.0,
                1 if trips <= shortest * 1.01 => 0.0,
                2 if is_sparse_vector => 0.0,
                levels => trips.max(shortest) * levels as f64 * timings.merge_step,
            };
            // A loop through stored blocks runs as one inner loop, or piece, for each block.
            let (pieces, trips_per_piece) = match stored_block.filter(|&(block, _)| f64::from(block) < size) {
                Some((block, access)) if access.levels().last().is_some_and(|(level, _)| level.is_full()) => {
                    (trips / f64::from(block), block.into())
                }
                Some((block, _)) => (size / f64::from(block), trips / size * f64::from(block)),
                None => (1.0, trips),
            };
            let vectors = |length: f64| length / f64::from(lanes) + length.min(1.0) / 2.0;
            let (steps, merge) = match lengths[..] {
                // Each step of a merge by blocks drops a block of one level or the other.
                [first, second] if is_sparse_vector => {
                    let steps = (vectors(first) + vectors(second) - 1.0).max(shortest.min(1.0));
                    (steps, steps * (f64::from(lanes.ilog2()) + 1.0) * timings.register_search_step)
                }
                _ if is_sparse_vector => (vectors(trips).max(trips.min(1.0)), merge),
                _ => ((trips_per_piece / f64::from(lanes)).max(trips_per_piece.min(1.0)), merge),
            };
            let (steps, merge, lanes) = match is_assembled && is_sparse_vector {
                true => (trips, merge + steps * timings.merge_step, 1),
                false => (steps, merge, lanes),
            };
            let copies = steps.clamp(1.0, unroll.into());
            // Where the length is known, what is left after the last whole tile takes a trip too: a masked tile of
            // vectors, or a trip for each scalar.
            let is_known = stored_block.is_some() || block.is_some() || matches!(index.size, Dim::Fixed(_));
            let (steps, copies) =
                match self.machine.is_a_real_cpu() && is_known && (stepped.is_empty() || stored_block.is_some()) {
                    true if lanes > 1 => (
                        if steps > 1.0 { (steps / copies.ceil()).ceil() * copies.ceil() } else { steps },
                        copies.ceil(),
                    ),
                    true if stepped.is_empty() => {
                        (steps, steps.max(1.0) / ((steps / copies).floor() + steps % copies).max(1.0))
                    }
                    _ => (steps, copies),
                };
            let is_a_whole_block =
                self.machine.is_a_real_cpu() && lanes == 1 && stored_block.is_some_and(|(block, _)| block == unroll);
            context.chained_terms = if is_a_whole_block && context.vector.is_some() { copies } else { 1.0 };
            let is_regular = stepped.iter().all(|access| {
                self.regular.contains(&access.tensor)
                    || access
                        .levels()
                        .any(|(level, subscript)| subscript.is(index) && matches!(level.kind, LevelKind::Structured(_)))
            });
            let entry_cost = if is_regular { timings.dense_loop } else { timings.sparse_loop }
                + if pieces == 1.0 {
                    0.0
                } else {
                    pieces * if is_a_whole_block { timings.iteration } else { timings.dense_loop }
                };
            // An unrolled loop over a sparse level also has a remainder loop.
            let entry_cost = if unroll > 1 && !stepped.is_empty() && !is_a_whole_block {
                2.0 * entry_cost + timings.latency
            } else {
                entry_cost
            };
            let (entries, trips) = (trips, pieces * steps / copies);
            cost += context.runs * (entry_cost + seeks + merge + trips * timings.iteration);
            context.runs = (context.runs * trips).min(SATURATION);
            context.tile.push((index.clone(), copies));
            let covers = (copies * f64::from(lanes)).min(size);
            // Entries that are visited together still lead to separate cache lines.
            let picks_values = accesses.iter().any(|access| access.is_dense() && is_contiguous_along(access, index));
            let is_scattered =
                self.machine.is_a_real_cpu() && !stepped.is_empty() && stored_block.is_none() && picks_values;
            let (trips, covers) = if is_scattered { (entries, 1.0) } else { (trips, covers) };
            context.enclosing.push(EnclosingLoop { index: index.clone(), trips, covers, is_a_visit: true });
            if lanes > 1 {
                context.vector =
                    Some(VectorLoop { index: index.clone(), lanes: lanes.into(), is_sparse: is_sparse_vector });
            }
        }
        cost
    }

    /// The cycles to combine the `lanes` of one of this many `vectors` in a register tile.
    fn lane_reduction_cost(&self, lanes: f64, vectors: f64) -> f64 {
        let (cycles, can_merge) = (self.machine.timings().reduce_lanes, self.machine.vectors().has_lane_masks);
        let merged = if can_merge && vectors >= 4.0 { 4.0 * (vectors / 4.0).floor() / vectors } else { 0.0 };
        if self.machine.is_a_real_cpu() { cycles * lanes.log2() / 4.0 * (1.0 - merged / 2.0) } else { cycles }
    }

    /// The cycles to store and load those accumulators of a sum of `term` that do not fit in the registers. `outer` is
    /// the context around the sum's loops, and `inner` the one inside them.
    fn spill_cost(&self, term: &Expr, outer: &LoopContext, inner: &LoopContext) -> f64 {
        let accumulators = outer.tile.iter().map(|(_, copies)| copies).product::<f64>();
        // A tile of several rows keeps one row of the operand that they share.
        let shared = outer.tile.iter().map(|&(_, copies)| copies).fold(1.0, f64::max);
        let parts = if term.element().kind() == NumberKind::Complex { 2.0 } else { 1.0 };
        let has_a_loop = inner.runs > outer.runs * 1.5;
        let chains =
            if has_a_loop { inner.operations(|_| true) / inner.runs / inner.chained_terms } else { accumulators };
        let live = parts * (chains + accumulators / shared + 1.0);
        let spilled = (live - f64::from(self.machine.vectors().registers)).max(0.0);
        if self.machine.is_a_real_cpu() { inner.runs * spilled * self.machine.timings().spill } else { 0.0 }
    }

    /// The cycles to compute `expr` each time that it runs in `context`, added up. Appends the accesses that it meets
    /// to `touched`.
    fn expr_cost(&self, expr: &Expr, context: &LoopContext, touched: &mut AccessesInLoops) -> f64 {
        let timings = self.machine.timings();
        let operations = context.operations(|index| expr.uses(index));
        match expr {
            Expr::Read(access) => {
                if touched.iter().all(|(known, _)| known != access) {
                    touched.push((access.clone(), context.enclosing.clone()));
                }
                self.load_cost(access, context)
            }
            Expr::Reduce(reduction, loops, body) => {
                let mut inner = context.clone();
                let loops = match expr.is_full() && !body.is_full() {
                    true => self.loops_cost(
                        loops,
                        &body.clone().absent_only_as(reduction.identity(body.element())),
                        false,
                        &mut inner,
                    ),
                    false => self.loops_cost(loops, body, false, &mut inner),
                };
                let lane_sums = match &inner.vector {
                    Some(vector) if inner.vector != context.vector => {
                        operations * self.lane_reduction_cost(vector.lanes, operations / context.runs)
                    }
                    _ => 0.0,
                };
                // A sum is bound either by throughput, or by latency: each term waits for the one before it in its
                // accumulator.
                let terms = inner.operations(|_| true);
                // A float's `min` or `max` takes a few dependent instructions, to treat NaN and -0.
                let is_slow = matches!(reduction, Reduction::Min | Reduction::Max) && body.element().is_float();
                let per_term =
                    if is_slow && self.machine.is_a_real_cpu() { 3.0 * timings.latency } else { timings.latency };
                let latency = if body.has_reduction() {
                    0.0
                } else {
                    (inner.runs - context.runs).max(0.0) * (inner.chained_terms * per_term - timings.iteration)
                };
                let mut throughput = self.expr_cost(body, &inner, touched) + terms * timings.operation;
                if self.machine.vectors().overlaps_loads && inner.vector.is_some() && !body.has_reduction() {
                    // Loads and arithmetic run side by side, the arithmetic on two units, so the slower of the two
                    // counts.
                    let loads: f64 = body.accesses().into_iter().map(|access| self.load_cost(access, &inner)).sum();
                    throughput = (timings.streamed_load / timings.operation * loads).max((throughput - loads) / 2.0);
                }
                lane_sums + loops + throughput.max(latency) + self.spill_cost(body, context, &inner)
            }
            // In an operation that contains a reduction, each operand is computed only where it is present.
            Expr::Apply(_, operands) if operands.len() > 1 && expr.has_reduction() => {
                let density = self.estimates.density(expr, &context.bound);
                let cost = |operand: &Expr| {
                    let share = (self.estimates.density(operand, &context.bound) / density).min(1.0);
                    let share = share * self.estimates.inner_hub_factor(expr, operand, &context.bound);
                    self.expr_cost(operand, &LoopContext { runs: context.runs * share, ..context.clone() }, touched)
                };
                operations * timings.operation + operands.iter().map(cost).sum::<f64>()
            }
            _ => {
                let per_operation = match expr {
                    _ if let Some((_, exponent)) = expr.as_small_power() => timings.operation * (exponent - 1) as f64,
                    Expr::Apply(Operator::DIV, _) if self.machine.is_a_real_cpu() => timings.division,
                    _ if expr.is_a_function() => timings.function,
                    Expr::Apply(Operator::Cast(_), operands) if operands[0].element().bytes() == 2 => timings.widening,
                    _ => timings.operation,
                };
                operations * per_operation
                    + expr.children().iter().map(|child| self.expr_cost(child, context, touched)).sum::<f64>()
            }
        }
    }
}
