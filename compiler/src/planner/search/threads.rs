//! Decides whether a schedule runs on several CPU threads, and which index they split.
//!
//! ```text
//! for m in 0..M                        for each of 32 shares of m, on threads
//!   y[m] = sum[k](a[m, k] * x[k])        for m in that share
//!                                          y[m] = sum[k](a[m, k] * x[k])
//! ```
//!
//! The split index is one of the result's, or else the outermost reduced one, where each task gets a result of its own.
//! So no two tasks write the same element, and the result does not depend on how the tasks are scheduled. `gpu_grid.rs`
//! is the counterpart for a GPU.

use sparsec_dialects::{Assembly, LARGEST_FACTOR, LoopRole, MAX_RANK};

use crate::planner::cost::AMORTISED_CALLS;
use crate::planner::schedule::candidate::Candidate;
use crate::planner::{MAX_GROWTH, Optimisation, Planner};
use crate::target::{Cpu, Machine};
use crate::tensor::{IndexVar, Loop, Statement};

/// The most tasks for each thread when the result is sparse. Each such task fills buffers of its own, which makes it
/// dearer.
const PIECES_PER_THREAD: u32 = 4;

/// The cycles to skip a point of the outer loops that belongs to another task.
const SKIP_CYCLES: f64 = 3.0;
/// The cycles to search a sparse row for the part that belongs to a task.
const SEARCH_CYCLES: f64 = 150.0;
/// The cycles to copy one entry when the tasks' pieces of a sparse result are joined.
const JOIN_CYCLES: f64 = 2.0;
/// The cycles to clear, copy and combine one element of a task's partial result.
const PARTIAL_CYCLES: f64 = 3.0;
/// The cycles to allocate a task's partial result, and those to start the tasks that combine them all.
const ALLOCATION_CYCLES: f64 = 300.0;
const COMBINATION_CYCLES: f64 = 10_000.0;
/// Tasks get at most this share of their work in partial results, if fewer tasks could avoid that.
const MOST_PARTIAL_SHARE: f64 = 0.02;

/// A way to divide a statement into tasks.
struct ThreadSplit {
    /// Each index that is split, with its number of shares.
    shares: Vec<(IndexVar, u32)>,
    /// The cycles that the split adds to the work of each thread.
    overhead: f64,
}

/// How many coordinates of `index` one iteration of its loop in `statement` covers.
fn step_of(statement: &Statement, index: &IndexVar) -> f64 {
    let step = statement.loops.iter().find_map(|scheduled| match scheduled.role {
        LoopRole::Visit { lanes, unroll } if scheduled.index == *index => Some(lanes * unroll),
        _ => None,
    });
    step.unwrap_or(1).into()
}

impl Planner<'_> {
    /// Turns a serial schedule into a candidate: estimates its cost, and adds CPU threads or a GPU grid where that
    /// pays.
    pub fn parallelize_and_cost(&mut self, mut statement: Statement) -> Candidate {
        let (breakdown, converted_body) = self.cost(&mut statement);
        let mut work = match self.machine {
            Machine::Cpu(cpu) => self.map_to_threads(cpu, &mut statement, breakdown.work()),
            Machine::Gpu(_) => self.map_to_grid(&mut statement, converted_body, breakdown.work()),
        };
        if self.is_amortised(&statement) {
            work /= AMORTISED_CALLS;
        }
        Candidate {
            statement,
            cost: (breakdown.conversions + work) * self.guidance.noise(),
            breakdown,
            runner_up: None,
        }
    }

    /// Adds thread loops to `statement` if they pay, given the cycles of `work` that it takes on one thread. Returns
    /// the cycles that it then takes.
    fn map_to_threads(&mut self, cpu: &Cpu, statement: &mut Statement, work: f64) -> f64 {
        if work < cpu.min_parallel_cycles as f64 || !self.guidance.allows(Optimisation::Threads) || cpu.threads < 2 {
            return work;
        }
        let by_result = self.choose_split(cpu, statement).map(|split| (statement.clone(), split));
        let timed = |(statement, split): (Statement, ThreadSplit)| {
            let points = self.estimates.points(split.shares.iter().map(|(index, _)| &index.size));
            // A task that gets less than a register tile takes as long as one that gets a whole tile.
            let steps = points / split.shares.iter().map(|(index, _)| step_of(&statement, index)).product::<f64>();
            let cycles = work / steps.clamp(1.0, cpu.threads.into()) + split.overhead;
            (points > 1.0).then_some((statement, split, cycles))
        };
        let mut options =
            Vec::from_iter(by_result.into_iter().chain(self.split_reduction(cpu, statement, work)).filter_map(timed));
        if let [(.., by_result), (.., by_reduction)] = options[..] {
            options.swap(0, usize::from(self.guidance.decide(by_reduction < by_result)));
        }
        match options.into_iter().next() {
            Some((mut threaded, ThreadSplit { shares, .. }, cycles)) if self.guidance.decide(cycles < work) => {
                let loops = shares.into_iter().map(|(index, tasks)| Loop { index, role: LoopRole::Thread { tasks } });
                threaded.loops.splice(..0, loops);
                *statement = threaded;
                cycles
            }
            _ => work,
        }
    }

    /// How threads would divide the outermost reduction of `statement`, and the statement with that reduction among its
    /// own loops. `None` if the tasks' partial results would take too much memory.
    fn split_reduction(&self, cpu: &Cpu, statement: &Statement, work: f64) -> Option<(Statement, ThreadSplit)> {
        let ty = &statement.result.ty;
        // The partitioner has fitted a tile's body to its memory.
        (ty.encoding.is_dense() && ty.encoding.is_plain() && ty.rank() < MAX_RANK && !cpu.is_simulated).then_some(())?;
        let is_reduced = |scheduled: &Loop| !statement.indices.contains(&scheduled.index);
        let factored = match statement.loops.iter().any(is_reduced) {
            true => statement.clone(),
            false => statement.factor_in_place()?,
        };
        // Under a loop over the result, each task would repeat the search for its range.
        let position = factored.loops.iter().position(is_reduced)?;
        let (index, outer) = (&factored.loops[position].index, Loop::indices(&factored.loops[..position]));
        let is_searched =
            !outer.is_empty() && factored.body.accesses().iter().any(|access| access.steps_through(index));
        let is_tied =
            factored.body.required_constraints().iter().any(|constraint| constraint.determines(index, &outer));
        let (points, threads) = (self.estimates.points(&ty.shape), f64::from(cpu.threads));
        let per_task = PARTIAL_CYCLES * points + ALLOCATION_CYCLES;
        let rounds = (MOST_PARTIAL_SHARE * work / threads / per_task).clamp(1.0, cpu.tasks_per_thread.into()).floor();
        let fits = 2.0 * rounds * threads * points <= MAX_GROWTH * self.estimates.max_stored_values;
        let overhead = rounds * per_task + if ty.rank() == 0 { 0.0 } else { COMBINATION_CYCLES };
        let split = ThreadSplit { shares: vec![(index.clone(), cpu.threads * rounds as u32)], overhead };
        (fits && !is_searched && !is_tied).then_some((factored, split))
    }

    /// How threads would divide `statement`, or `None` if no index can be split.
    fn choose_split(&self, cpu: &Cpu, statement: &Statement) -> Option<ThreadSplit> {
        let (Loop { index: first, role }, threads) = (statement.loops.first()?, cpu.threads);
        let (tasks, pieces) = (cpu.tasks_per_thread, cpu.tasks_per_thread.min(PIECES_PER_THREAD));
        let along = |index: &IndexVar, per_thread: u32, overhead| ThreadSplit {
            shares: vec![(index.clone(), threads * per_thread)],
            overhead,
        };
        if statement.assembly == Assembly::Counted && statement.has_separate_counts(first) {
            return Some(along(first, pieces, 0.0));
        }
        if statement.is_assembled() {
            let overhead = JOIN_CYCLES * self.estimates.result_entries(statement) / f64::from(threads);
            return (statement.ordered_prefix().1 > 0).then(|| along(first, pieces, overhead));
        }
        let (path, required) = (Loop::indices(&statement.loops), statement.body.required_constraints());
        let depth = path.iter().position(|index| statement.indices.contains(index))?;
        let (outer, index) = (&path[..depth], &path[depth]);
        if statement.indices.contains(first) {
            // A task that stays within one block keeps that block in its core's cache. If there are too few blocks for
            // the tasks, the rows are split as well.
            let LoopRole::Block { size } = *role else { return Some(along(first, tasks, 0.0)) };
            let (blocks, wanted_tasks) = ((self.estimates.size(&first.size) / f64::from(size)).ceil(), threads * tasks);
            let tasks_across_blocks = blocks.min(wanted_tasks.into()) as u32;
            let tasks_across_rows = (wanted_tasks / 2 / tasks_across_blocks).min(LARGEST_FACTOR / tasks_across_blocks);
            let shares = [(first.clone(), tasks_across_blocks)].into_iter().chain(
                (index != first && depth == 0 && tasks_across_rows > 1).then(|| (index.clone(), tasks_across_rows)),
            );
            return Some(ThreadSplit { shares: shares.collect(), overhead: 0.0 });
        }
        if outer.is_empty() {
            return Some(along(index, tasks, 0.0));
        }
        // The outer loops are reductions, as in a scatter. Each task runs through all of them, and keeps only the terms
        // that fall in its range of `index`. That repeats work, so there is one task for each thread, unless an
        // equation lets a task narrow the outermost loop.
        let points = self.estimates.points_of(outer) * self.estimates.density(&statement.body, outer);
        match required.iter().find(|constraint| constraint.determines(index, outer)) {
            Some(equation) if equation.form.weight(first).is_some() && equation.form.gathers().next().is_none() => {
                Some(along(index, tasks, 0.0))
            }
            Some(_) => Some(along(index, 1, SKIP_CYCLES * points)),
            None => Some(along(index, 1, SEARCH_CYCLES * points)),
        }
    }
}
