//! Which index threads split. It is always one of the result's, so no two of them write one element.

use sparsec_dialects::Role;

use super::Planner;
use super::order::Candidate;
use crate::algebra::{Index, Loop, Statement};

/// More tasks than threads even out what the estimate of work misses, and a core that is busy with something else.
const TASKS_PER_THREAD: u32 = 8;

/// Each piece of a sparse result has buffers of its own, which makes its task dearer.
const PIECES_PER_THREAD: u32 = 4;

/// The cycles to pass over a point that belongs to another thread, and to copy an entry as pieces are joined.
const PASS_OVER: f64 = 3.0;
const JOIN: f64 = 2.0;

struct Split {
    index: Index,
    tasks_per_thread: u32,
    /// What the threads add to the work of each.
    overhead: f64,
}

impl Planner<'_> {
    pub(super) fn with_threads(&mut self, mut statement: Statement) -> Candidate {
        let (conversions, mut work) = self.cost(&mut statement);
        if work >= self.machine.threads_from as f64
            && let Some(Split { index, tasks_per_thread, overhead }) = self.split(&statement)
            && let threads = self.estimates.size(&index.size).min(self.machine.threads.into())
            && work / threads + overhead < work
        {
            statement
                .loops
                .insert(0, Loop { index, role: Role::Thread { tasks: self.machine.threads * tasks_per_thread } });
            work = work / threads + overhead;
        }
        Candidate { statement, cost: conversions + work }
    }

    fn split(&self, statement: &Statement) -> Option<Split> {
        let first = statement.loops.first()?.index.clone();
        if statement.is_assembled() {
            let overhead = JOIN * self.estimates.result_entries(statement) / f64::from(self.machine.threads);
            return (statement.ordered_prefix().1 > 0).then_some(Split {
                index: first,
                tasks_per_thread: PIECES_PER_THREAD,
                overhead,
            });
        }
        if statement.indices.contains(&first) {
            return Some(Split { index: first, tasks_per_thread: TASKS_PER_THREAD, overhead: 0.0 });
        }
        // An index that an equation gives, as in a scatter: each task keeps the points that fall in its range.
        let (path, required) = (Loop::indices(&statement.loops), statement.body.required());
        let depth = path.iter().position(|index| statement.indices.contains(index))?;
        let (outer, index) = (&path[..depth], path[depth].clone());
        let equation = required.iter().find(|constraint| constraint.determines(&index, outer))?;
        if equation.form.weight(&first).is_some() && equation.form.gathers().next().is_none() {
            return Some(Split { index, tasks_per_thread: TASKS_PER_THREAD, overhead: 0.0 });
        }
        let points = self.estimates.points_of(outer) * self.estimates.density(&statement.body, outer);
        Some(Split { index, tasks_per_thread: 1, overhead: PASS_OVER * points })
    }
}
