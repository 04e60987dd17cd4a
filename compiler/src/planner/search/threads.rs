//! Which index threads split. It is always one of the result's, so no two of them write one element.

use sparsec_dialects::{Assembly, LARGEST_FACTOR, LoopRole};

use super::loop_order::Candidate;
use crate::planner::cost::CALLS;
use crate::planner::{Optimisation, Planner};
use crate::target::{Cpu, Machine};
use crate::tensor::{IndexVar, Loop, Statement};

/// Each piece of a sparse result has buffers of its own, which makes its task dearer.
const PIECES_PER_THREAD: u32 = 4;

/// The cycles to pass over a point that belongs to another thread, to search a row for a thread's part of it, and to copy
/// an entry as pieces are joined.
const PASS_OVER: f64 = 3.0;
const SEARCH: f64 = 150.0;
const JOIN: f64 = 2.0;

struct Split {
    /// Each index, with how many shares it is split into.
    shares: Vec<(IndexVar, u32)>,
    /// What the threads add to the work of each.
    overhead: f64,
}

pub fn without_threads(statement: &Statement) -> Statement {
    let loops = statement.loops.iter().filter(|each| !matches!(each.role, LoopRole::Thread { .. }));
    Statement { loops: loops.cloned().collect(), ..statement.clone() }
}

impl Planner<'_> {
    pub fn with_threads(&mut self, mut statement: Statement) -> Candidate {
        let (parts, as_read) = self.cost(&mut statement);
        let mut work = match self.machine {
            Machine::Cpu(cpu) => self.map_to_threads(cpu, &mut statement, parts.work()),
            Machine::Gpu(_) => self.map_to_grid(&mut statement, as_read, parts.work()),
        };
        if self.is_amortised(&statement) {
            work /= CALLS;
        }
        Candidate { statement, cost: (parts.conversions + work) * self.guidance.noise(), parts, runner_up: None }
    }

    /// Adds thread loops to `statement`, whose serial `work` is given, if they pay. Returns the cycles that it then takes.
    fn map_to_threads(&mut self, cpu: &Cpu, statement: &mut Statement, work: f64) -> f64 {
        if work >= cpu.min_parallel_cycles as f64
            && self.guidance.allows(Optimisation::Threads)
            && let Some(Split { shares, overhead }) = self.split(cpu, statement)
            && let points = self.estimates.points(shares.iter().map(|(index, _)| &index.size))
            && let threads = points.min(cpu.threads.into())
            && threads > 1.0
            && self.guidance.dares(work / threads + overhead < work)
        {
            let loops = shares.into_iter().map(|(index, tasks)| Loop { index, role: LoopRole::Thread { tasks } });
            statement.loops.splice(..0, loops);
            return work / threads + overhead;
        }
        work
    }

    fn split(&self, cpu: &Cpu, statement: &Statement) -> Option<Split> {
        let (Loop { index: first, role }, threads) = (statement.loops.first()?, cpu.threads);
        let (tasks, pieces) = (cpu.tasks_per_thread, cpu.tasks_per_thread.min(PIECES_PER_THREAD));
        let split =
            |index: &IndexVar, each: u32, overhead| Split { shares: vec![(index.clone(), threads * each)], overhead };
        if statement.assembly == Assembly::Counted && statement.is_counted_apart(first) {
            return Some(split(first, pieces, 0.0));
        }
        if statement.is_assembled() {
            let overhead = JOIN * self.estimates.result_entries(statement) / f64::from(threads);
            return (statement.ordered_prefix().1 > 0).then(|| split(first, pieces, overhead));
        }
        let (path, required) = (Loop::indices(&statement.loops), statement.body.required());
        let depth = path.iter().position(|index| statement.indices.contains(index))?;
        let (outer, index) = (&path[..depth], &path[depth]);
        if statement.indices.contains(first) {
            // A task that keeps to one block keeps it in its own cache. With too few blocks, the rows are split as well.
            let LoopRole::Block { size } = *role else { return Some(split(first, tasks, 0.0)) };
            let (blocks, wanted) = ((self.estimates.size(&first.size) / f64::from(size)).ceil(), threads * tasks);
            let across = blocks.min(wanted.into()) as u32;
            let rows = (wanted / 2 / across).min(LARGEST_FACTOR / across);
            let shares = [(first.clone(), across)]
                .into_iter()
                .chain((index != first && depth == 0 && rows > 1).then(|| (index.clone(), rows)));
            return Some(Split { shares: shares.collect(), overhead: 0.0 });
        }
        if outer.is_empty() {
            return Some(split(index, tasks, 0.0));
        }
        // Each task goes through the outer loops, and keeps what falls in its range.
        let points = self.estimates.points_of(outer) * self.estimates.density(&statement.body, outer);
        match required.iter().find(|constraint| constraint.determines(index, outer)) {
            Some(equation) if equation.form.weight(first).is_some() && equation.form.gathers().next().is_none() => {
                Some(split(index, tasks, 0.0))
            }
            Some(_) => Some(split(index, 1, PASS_OVER * points)),
            None => Some(split(index, 1, SEARCH * points)),
        }
    }
}
