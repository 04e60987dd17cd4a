//! Maps a statement onto a GPU by equal shares of a matrix's entries, where a group of threads for each row would leave
//! most of them waiting for the longest.
//!
//! ```text
//! for m in 0..M                        for each share of 256 rows and entries, spread over the GPU
//!   for k in a                           for m in the share, spread 8 ways
//!     y[m] += a[m, k] * x[k]               for k in a and in the share, spread 4 ways
//!                                            y[m] += a[m, k] * x[k]
//! ```

use sparsec_dialects::{LARGEST_SPREAD, LoopRole};

use super::gpu_grid::{ATOMIC_SLOWDOWN, THREADS_PER_ROW, loop_with_role, next_power_of_two, spread, without_unrolling};
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Balancing, Loop, Statement};

/// Shares take two more launches than rows do. They pay if a row is this many times as long as the mean.
const SKEW: f64 = 16.0;
/// The entries in a share, for each lane of a warp.
const ENTRIES_PER_LANE: f64 = 8.0;
/// A random plan gets shares of this size, so that they cut the rows of small test matrices too.
const SMALL_SHARE: f64 = 8.0;
/// How many rows a warp sums side by side, if each has one total.
const ROWS_PER_WARP: f64 = 8.0;

impl Planner<'_> {
    /// Gives each group of threads a share, if `statement` allows that and its rows are uneven or cannot be counted.
    /// `steps` has the trip count of each of its loops that can be spread. Returns the number of threads.
    pub(super) fn map_to_shares(&mut self, statement: &mut Statement, steps: &[Option<f64>]) -> Option<f64> {
        let balancing = Balancing::of(statement).filter(|_| self.guidance.allows(Optimisation::Balancing))?;
        let (matrix, is_scattered) = (&balancing.matrix.tensor, !statement.reduced_indices().is_empty());
        let can_combine = !is_scattered || statement.reduction.can_be_atomic(statement.result.ty.element);
        let fills_buckets = statement.is_assembled() && !statement.can_be_counted_by_parents();
        let (entries, rows) = (self.estimates.entries(matrix), self.estimates.size(&balancing.rows.size));
        let is_skewed = self.estimates.longest_row(matrix).is_none_or(|longest| longest > SKEW * entries / rows);
        (can_combine && !fills_buckets && self.guidance.decide(is_skewed || steps[0].is_none())).then_some(())?;

        let (warp, body) = (self.warp(), statement.body.clone());
        let threads_for_sums = match (&balancing.sum, steps[1..].last()) {
            (None, _) => warp,
            (Some(_), Some(&Some(steps))) => (warp / next_power_of_two(steps)).max(1.0),
            (Some(_), _) => warp / ROWS_PER_WARP,
        };
        let (mapped, mut width) = self.map_sums(&body, &mut Loop::indices(&statement.loops), threads_for_sums);
        let mut inner_loops = Vec::new();
        for (scheduled, steps) in statement.loops.iter().zip(steps).skip(1).rev() {
            let most = if balancing.sum.is_none() { warp } else { THREADS_PER_ROW };
            let count = steps.map(|steps| next_power_of_two(steps).min(most / width)).filter(|&count| count > 1.0);
            let spreading = count.map(|count| spread(&scheduled.index, count));
            inner_loops.splice(..0, spreading.into_iter().chain([without_unrolling(scheduled, &body)]));
            width *= count.unwrap_or(1.0);
        }

        let rows_at_once = (warp / width).max(1.0);
        let share = if self.guidance.shuffle.is_some() { SMALL_SHARE } else { ENTRIES_PER_LANE * warp };
        let over_rows = |role| loop_with_role(&balancing.rows, role);
        let outer_loops = [
            Some(spread(&balancing.rows, LARGEST_SPREAD.into())),
            self.guidance.allows(Optimisation::SharedMemory).then(|| over_rows(LoopRole::Stage)),
            Some(over_rows(LoopRole::Balance { share: share as u32 })),
            (rows_at_once > 1.0 && steps[0].is_some()).then(|| spread(&balancing.rows, rows_at_once)),
            Some(over_rows(LoopRole::SERIAL)),
        ];
        (statement.loops, statement.body) = (outer_loops.into_iter().flatten().chain(inner_loops).collect(), mapped);
        let share_count = ((entries + rows) / share).max(1.0);
        Some(share_count * width * rows_at_once / if is_scattered { ATOMIC_SLOWDOWN } else { 1.0 })
    }
}
