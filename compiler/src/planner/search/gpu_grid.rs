//! Maps a statement's loops onto the threads of a GPU. It is the counterpart of `threads.rs`.
//!
//! To *spread* a loop is to divide its steps among a number of threads, or groups of threads:
//!
//! ```text
//! for m in 0..4096                     for m in 0..4096, spread 4096 ways      a warp for each row
//!   for k in a                           for k in a, spread 32 ways            a thread for every 32nd entry
//!     y[m] += a[m, k] * x[k]               y[m] += a[m, k] * x[k]
//! ```
//!
//! A thread's number is read as a mixed-radix number with a digit for each spread loop, the lowest digit for the
//! innermost. So neighbouring threads go along the last index, and their loads coalesce. A sum inside the result's
//! loops is spread only within a warp, whose lanes combine their parts by shuffles. A statement with no loop that can
//! be spread runs on the host.

use sparsec_dialects::{Assembly, LARGEST_FACTOR, LARGEST_SPREAD, LoopRole, MAX_BLOCK};

use crate::planner::schedule::loops::{is_contiguous_along, is_determined};
use crate::planner::{Optimisation, Planner};
use crate::target::Machine;
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Statement};

/// The optimisations that serve a CPU's caches. They are disabled on a GPU.
pub const CPU_ONLY: [Optimisation; 5] = [
    Optimisation::CacheTiles,
    Optimisation::Packing,
    Optimisation::Retiling,
    Optimisation::Padding,
    Optimisation::DenseTiles,
];

/// The most threads for one step of the outermost loop. A step gets more if there are too few steps to fill the GPU.
pub const THREADS_PER_ROW: f64 = 256.0;
/// About how many threads it takes to keep a GPU busy.
pub const THREADS_TO_FILL_GPU: f64 = 262144.0;
/// How many threads, or warps, each take a share of a reduction to a scalar. One warp then combines their parts.
const FULL_REDUCTION_THREADS: f64 = 32768.0;
/// About how many GPU threads are together as fast as one core of a CPU.
const THREADS_PER_CORE: f64 = 64.0;
/// How many times slower a statement is if it adds to its result with atomics.
pub const ATOMIC_SLOWDOWN: f64 = 3.0;
/// The cycles that an atomic takes when it follows another at the same address.
const CONTENDED_ATOMIC_CYCLES: f64 = 4.0;
/// The most blocks that a long sum is cut into. Each block ends in an atomic.
const MOST_BLOCKS: f64 = 2048.0;
/// The fewest terms in one block of a long sum.
const FEWEST_TERMS: f64 = 256.0;
/// The cycles that a statement on the host spends waiting for the GPU.
const SYNCHRONISE_CYCLES: f64 = 30000.0;
/// The cycles to copy one byte between the host and the GPU.
const TRANSFER_CYCLES_PER_BYTE: f64 = 0.25;
/// The most rows of a dense product that one thread sums at once.
const TILE_ROWS: u32 = 8;
/// The fewest terms that each thread of a spread sum should have, since its shuffles cost as much as a term or two.
const TERMS_PER_THREAD: f64 = 2.0;
/// How far a sum is unrolled if a single thread does all of it, so that several loads are in flight.
const UNROLLED_TERMS: u32 = 4;

pub fn next_power_of_two(count: f64) -> f64 {
    count.max(1.0).log2().ceil().exp2()
}

pub fn loop_with_role(index: &IndexVar, role: LoopRole) -> Loop {
    Loop { index: index.clone(), role }
}

pub fn spread(index: &IndexVar, thread_count: f64) -> Loop {
    loop_with_role(index, LoopRole::Spread { threads: thread_count.ceil().clamp(1.0, LARGEST_SPREAD.into()) as u32 })
}

/// `scheduled` with its unrolling removed. A scalar loop through stored blocks stays as it is, since there whole blocks
/// are spread.
pub fn without_unrolling(scheduled: &Loop, body: &Expr) -> Loop {
    match scheduled.role {
        LoopRole::Visit { lanes, .. } if lanes > 1 || stored_block_size(body, &scheduled.index).is_none() => {
            loop_with_role(&scheduled.index, LoopRole::Visit { lanes, unroll: 1 })
        }
        _ => scheduled.clone(),
    }
}

/// The size of the blocks in which an operand of `body` stores `index`, if one does.
fn stored_block_size(body: &Expr, index: &IndexVar) -> Option<u32> {
    body.accesses().iter().find_map(|access| access.block_size(index))
}

/// Appends the loops of each reduction in `expr` to `found`, in pre-order.
fn loops_of_sums(expr: &Expr, found: &mut Vec<Vec<Loop>>) {
    if let Expr::Reduce(_, loops, _) = expr {
        found.push(loops.clone());
    }
    expr.children().iter().for_each(|child| loops_of_sums(child, found));
}

/// `expr` with the loops of its reductions replaced by `loops`, which [`loops_of_sums`] took from an expression with
/// the same reductions.
fn with_loops(expr: &Expr, loops: &mut impl Iterator<Item = Vec<Loop>>) -> Expr {
    let Expr::Reduce(reduction, _, body) = expr else { return expr.map_children(|child| with_loops(child, loops)) };
    Expr::Reduce(*reduction, loops.next().expect("conversions keep each sum"), with_loops(body, loops).into())
}

/// A body with more operations than this has enough independent work for a thread without being unrolled.
const MAX_UNROLLED_NODES: usize = 24;

impl Planner<'_> {
    /// The threads in a warp.
    pub(super) fn warp(&self) -> f64 {
        let Machine::Gpu(gpu) = self.machine else { unreachable!("only a GPU has a grid") };
        gpu.warp_size as f64
    }

    /// Spreads the loops of `statement` over GPU threads, and returns the cycles that it then takes.
    ///
    /// `work` is the cycles that it takes on one core of the host, which runs it if no loop can be spread. Which loops
    /// can be depends on the operands' formats after conversion, so `converted_body` is the body that reads the
    /// converted operands.
    pub fn map_to_grid(&mut self, statement: &mut Statement, converted_body: Expr, work: f64) -> f64 {
        let (original_body, mut sums) = (std::mem::replace(&mut statement.body, converted_body.clone()), Vec::new());
        let threads = match statement.is_assembled() {
            _ if !self.guidance.allows(Optimisation::Threads) => None,
            true => self.map_assembly(statement),
            false => self.map_to_known_positions(statement),
        };
        loops_of_sums(&statement.body, &mut sums);
        statement.body = with_loops(&original_body, &mut sums.into_iter());
        let Some(threads) = threads else {
            let tensors = converted_body.accesses().into_iter().map(|access| &access.tensor).chain([&statement.result]);
            return work
                + SYNCHRONISE_CYCLES
                + TRANSFER_CYCLES_PER_BYTE * tensors.map(|tensor| self.estimates.bytes(tensor)).sum::<f64>();
        };
        let path = Loop::indices(&statement.loops);
        let terms = self.estimates.points_of(&path) * self.estimates.density(&converted_body, &path);
        let atomics_per_element = if statement.reduced_indices().is_empty() {
            0.0
        } else {
            terms / self.estimates.entries(&statement.result).max(1.0)
        };
        let threads = threads * self.cut_long_sum(statement, &converted_body, threads).unwrap_or(1.0);
        (work / (threads / THREADS_PER_CORE).clamp(2.0, self.machine.parallelism().into()))
            .max(CONTENDED_ATOMIC_CYCLES * atomics_per_element)
    }

    /// If the result's `threads` are too few to fill the GPU, cuts its sum into blocks that run side by side and each
    /// add their part with an atomic. Returns the number of blocks, or `None` if `statement` is left as it is.
    fn cut_long_sum(&mut self, statement: &mut Statement, converted_body: &Expr, threads: f64) -> Option<f64> {
        let mut factored = statement.factor_in_place()?;
        let (index, is_spread) = (&factored.loops[statement.loops.len()].index.clone(), |scheduled: &Loop| {
            matches!(scheduled.role, LoopRole::Spread { .. })
        });
        let length = self.estimates.size(&index.size);
        let size = next_power_of_two(FEWEST_TERMS.max(length / MOST_BLOCKS.min(THREADS_TO_FILL_GPU / threads)))
            .min(MAX_BLOCK.into());
        let is_plain = |access: &&Access| !access.steps_through(index) && access.block_size(index).is_none();
        let is_applicable = statement.result.ty.encoding.is_dense()
            && statement.loops.iter().any(is_spread)
            && statement.loops.iter().all(|scheduled| {
                !matches!(scheduled.role, LoopRole::Thread { .. } | LoopRole::Block { .. } | LoopRole::Balance { .. })
            })
            && factored.reduction.can_be_atomic(statement.result.ty.element)
            && converted_body.accesses().iter().all(is_plain)
            && factored.body.required_constraints().is_empty();
        (is_applicable && self.guidance.decide(length >= 16.0 * size)).then_some(())?;
        let outer = [spread(index, length / size), loop_with_role(index, LoopRole::Block { size: size as u32 })];
        factored.loops.splice(..0, outer);
        *statement = factored;
        Some((length / size).max(1.0))
    }

    /// The estimated trip count of the loop `scheduled` over `body`, inside loops over `outer`. Returns `None` if the
    /// loop cannot be spread, because a thread cannot jump to its n-th step: for example, a merge of two sparse
    /// operands.
    fn trip_count(&self, scheduled: &Loop, outer: &[IndexVar], body: &Expr) -> Option<f64> {
        let (index, LoopRole::Visit { lanes, .. }) = (&scheduled.index, scheduled.role) else { return None };
        let accesses = body.accesses();
        let stepped: Vec<&&Access> = accesses.iter().filter(|access| access.steps_through(index)).collect();
        let has_runs = |access: &Access| {
            access
                .levels()
                .enumerate()
                .any(|(level, (_, subscript))| subscript.is(index) && access.tensor.ty.encoding.has_runs(level))
        };
        let share = self.estimates.density(body, &[outer, std::slice::from_ref(index)].concat())
            / self.estimates.density(body, outer);
        let is_counted = stepped.first().is_none_or(|first| {
            stepped.iter().all(|access| access.shares_pattern_with(first)) && !has_runs(first) && !body.is_full()
        });
        let size = self.estimates.size(&index.size) * if stepped.is_empty() { 1.0 } else { share };
        (is_counted && !is_determined(&body.required_constraints(), index, outer))
            .then(|| (size / f64::from(stored_block_size(body, index).unwrap_or(lanes))).max(1.0))
    }

    /// Spreads a statement whose result is dense or shares an operand's pattern, so that each element's position is
    /// known beforehand. Returns the number of threads, reduced for the cost of any atomics, or `None` if no loop can
    /// be spread.
    fn map_to_known_positions(&mut self, statement: &mut Statement) -> Option<f64> {
        let (path, body, serial_loops) =
            (Loop::indices(&statement.loops), statement.body.clone(), statement.loops.clone());
        let result_loops = path.iter().take_while(|index| statement.indices.contains(index)).count();
        let can_combine = statement.reduction.can_be_atomic(statement.result.ty.element);
        // In a dense product each thread takes several rows, which share their loads of the other factor.
        let is_tiled = body.has_reduction()
            && body.accesses().iter().all(|access| access.is_dense() && access.tensor.ty.encoding.is_plain());
        let tile_rows = |at: usize| match serial_loops[at].role {
            LoopRole::Visit { lanes: 1, unroll } if is_tiled && at + 1 < result_loops => unroll.min(TILE_ROWS),
            _ => 1,
        };
        let steps = |(at, scheduled): (usize, &Loop)| {
            let steps = self.trip_count(scheduled, &path[..at], &body).filter(|_| at < result_loops || can_combine);
            steps.map(|steps| (steps / f64::from(tile_rows(at))).max(1.0))
        };
        // Holds the trip count of each loop that can be spread, and later the number of threads that each gets.
        let mut steps: Vec<Option<f64>> = serial_loops.iter().enumerate().map(steps).collect();

        if let Some(threads) = self.map_to_shares(statement, &steps) {
            return Some(threads);
        }

        let (outer_split, tasks) = match path.first().filter(|_| steps[0].is_none()) {
            Some(first_spread) => self.split_uncounted_loop(first_spread, result_loops > 0, can_combine, &body).unzip(),
            None => (None, None),
        };
        let first_spread = steps.iter().position(Option::is_some).filter(|_| tasks.is_none());
        let groups = tasks.or(first_spread.and_then(|first_spread| steps[first_spread])).unwrap_or(1.0);
        let target = statement
            .pattern_source
            .as_ref()
            .map_or_else(|| statement.target(), |source| statement.aligned_access(source));
        let is_summed_along = |last: &IndexVar| {
            body.any(&mut |node| {
                matches!(node, Expr::Reduce(..))
                    && node.accesses().iter().any(|access| access.is_dense() && is_contiguous_along(access, last))
            })
        };
        let coalesces = path.last().is_some_and(|last| is_contiguous_along(&target, last) && is_summed_along(last));
        // Give threads to the reductions first. `width` counts the threads for one step of the outermost spread loop.
        let max_threads = match steps.last() {
            None => FULL_REDUCTION_THREADS,
            Some(Some(_)) if coalesces && is_tiled => 1.0,
            // The sum takes the rest of the warp. Otherwise rows of different lengths would share a warp and wait for
            // each other.
            Some(&Some(steps)) if coalesces => (self.warp() / next_power_of_two(steps)).max(1.0),
            Some(_) => self.warp(),
        };
        let (mapped, mut width) = self.map_sums(&body, &mut path.clone(), max_threads);

        // Then give threads to the statement's own loops, innermost first, while there is room.
        let visits_entries =
            path.iter().skip(1).any(|index| body.accesses().iter().any(|access| access.steps_through(index)));
        let max_width = if visits_entries { self.warp() } else { THREADS_PER_ROW }
            .max(next_power_of_two(THREADS_TO_FILL_GPU / groups));
        for (_, thread_count) in steps.iter_mut().enumerate().rev().filter(|(at, _)| Some(*at) != first_spread) {
            *thread_count = thread_count
                .map(|steps| next_power_of_two(steps).min(max_width / width))
                .filter(|&thread_count| thread_count > 1.0);
            width *= thread_count.unwrap_or(1.0);
        }
        statement.body = mapped;
        statement.loops = outer_split.unwrap_or_default();
        for (at, (scheduled, thread_count)) in serial_loops.iter().zip(&steps).enumerate() {
            let visit = match tile_rows(at) {
                1 => without_unrolling(scheduled, &body),
                unroll => loop_with_role(&scheduled.index, LoopRole::Visit { lanes: 1, unroll }),
            };
            statement.loops.extend(
                thread_count.map(|thread_count| spread(&scheduled.index, thread_count)).into_iter().chain([visit]),
            );
        }
        let is_atomic =
            steps[result_loops.min(steps.len())..].iter().any(Option::is_some) || result_loops == 0 && tasks.is_some();
        (first_spread.is_some() || groups * width > 1.0)
            .then(|| groups * width / if is_atomic { ATOMIC_SLOWDOWN } else { 1.0 })
    }

    /// Divides an outermost loop over `index` that has no [`Planner::trip_count`]. Returns the loops to put around it
    /// and the number of shares, or `None` if it cannot be divided.
    ///
    /// An index of the result is split into tasks with equal numbers of entries. A reduced index is cut into blocks,
    /// which requires that atomics `can_combine` their terms.
    fn split_uncounted_loop(
        &self,
        index: &IndexVar,
        is_result_index: bool,
        can_combine: bool,
        body: &Expr,
    ) -> Option<(Vec<Loop>, f64)> {
        let length = self.estimates.size(&index.size);
        if is_result_index {
            let tasks = length.min(LARGEST_FACTOR.into());
            return Some((vec![loop_with_role(index, LoopRole::Thread { tasks: tasks as u32 })], tasks));
        }
        let size = next_power_of_two(length / (THREADS_TO_FILL_GPU / self.warp())).max(2.0);
        let is_plain = stored_block_size(body, index).is_none()
            && body.required_constraints().iter().all(|constraint| !constraint.form.uses(index));
        let loops = vec![spread(index, length / size), loop_with_role(index, LoopRole::Block { size: size as u32 })];
        (can_combine && is_plain && size <= MAX_BLOCK.into()).then_some((loops, (length / size).max(1.0)))
    }

    /// Spreads each reduction in `expr` over up to `max_threads` threads, or over up to a warp if it is vectorised.
    /// Returns the new expression, and the most threads that any one reduction takes. `path` holds the enclosing
    /// indices.
    pub(super) fn map_sums(&self, expr: &Expr, path: &mut Vec<IndexVar>, max_threads: f64) -> (Expr, f64) {
        let mut width = 1f64;
        let Expr::Reduce(reduction, loops, body) = expr else {
            let mut map = |child: &Expr| {
                let (child, child_width) = self.map_sums(child, path, max_threads);
                width = width.max(child_width);
                child
            };
            return (expr.map_children(&mut map), width);
        };
        let (depth, mut mapped) = (path.len(), Vec::new());
        path.extend(Loop::indices(loops));
        let (inner, mut width) = self.map_sums(body, path, max_threads.min(self.warp()));
        let terms = body.clone().absent_only_as(reduction.identity(body.element()));
        for (at, scheduled) in loops.iter().enumerate().rev() {
            let is_a_vector = matches!(scheduled.role, LoopRole::Visit { lanes: 2.., .. });
            let available = if at == 0 && max_threads > self.warp() {
                max_threads
            } else if is_a_vector {
                self.warp() / width
            } else {
                max_threads.min(self.warp()) / width
            };
            let steps = self
                .trip_count(scheduled, &path[..depth + at], &terms)
                .filter(|_| reduction.can_be_spread(body.element()));
            let thread_count = steps
                .map(|steps| next_power_of_two(steps / TERMS_PER_THREAD).min(available))
                .filter(|&thread_count| thread_count > 1.0);
            let is_small = at + 1 == loops.len() && !body.has_reduction() && body.node_count() <= MAX_UNROLLED_NODES;
            mapped.push(match thread_count {
                None if is_small && !is_a_vector && self.guidance.allows(Optimisation::RegisterTiles) => {
                    loop_with_role(&scheduled.index, LoopRole::Visit { lanes: 1, unroll: UNROLLED_TERMS })
                }
                _ => without_unrolling(scheduled, body),
            });
            mapped.extend(thread_count.map(|thread_count| spread(&scheduled.index, thread_count)));
            width *= thread_count.unwrap_or(1.0);
        }
        path.truncate(depth);
        mapped.reverse();
        (Expr::Reduce(*reduction, mapped, inner.into()), width)
    }

    /// Spreads a statement whose sparse result must be assembled. Returns the number of threads, or `None` if it must
    /// run on the host.
    ///
    /// The result is first counted and then filled, with a thread for each parent (such as a row) or for each share of
    /// the parents. That takes loops that visit all the entries of a parent together, and that meet the same entries in
    /// both runs.
    fn map_assembly(&mut self, statement: &mut Statement) -> Option<f64> {
        let first = statement.loops[0].clone();
        if !(statement.can_be_counted() && statement.can_be_counted_by_parents()) {
            statement.can_be_collected().then_some(())?;
            let mut collected = Statement { assembly: Assembly::Collected, ..statement.clone() };
            let threads = self.map_to_known_positions(&mut collected)?;
            *statement = collected;
            return Some(threads);
        }
        statement.assembly = Assembly::Counted;
        if let Some(steps) = self.trip_count(&first, &[], &statement.body) {
            statement.loops.insert(0, spread(&first.index, steps));
            return Some(steps);
        }
        let tasks = self.estimates.size(&first.index.size).min(LARGEST_FACTOR.into());
        statement.loops.insert(0, loop_with_role(&first.index, LoopRole::Thread { tasks: tasks as u32 }));
        Some(tasks)
    }
}
