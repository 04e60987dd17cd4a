//! Lets consecutive statements share one launch on a GPU, which saves the cost of a launch and a wait for the whole
//! grid.
//!
//! ```text
//! launch:  t[i] = sum[j](a[i, j])          launch:  for each row i:
//! launch:  y[i, j] = a[i, j] / t[i]                     t[i] = sum[j](a[i, j])
//!                                                       y[i, j] = a[i, j] / t[i]
//! ```
//!
//! That is safe if both statements spread the same rows over threads, and each row of the second reads only the same
//! row of the first. The second statement is marked with a `Join` loop.

use sparsec_dialects::LoopRole;

use super::gpu_grid::THREADS_TO_FILL_GPU;
use crate::target::Gpu;
use crate::tensor::{Access, Expr, IndexVar, Loop, Statement, Step, Subscript};

/// The index of the statement's outermost loop, if that is an index of the result, is spread over threads, and visits
/// every coordinate, one in each step.
fn row_index(statement: &Statement) -> Option<&IndexVar> {
    let at = statement.loops.iter().position(|scheduled| !scheduled.role.is_a_hint())?;
    let Loop { index, role: LoopRole::SERIAL } = &statement.loops[at] else { return None };
    let is_plain = |access: &Access| !access.steps_through(index) && access.block_size(index).is_none();
    let is_narrowed = statement.body.any(&mut |node| matches!(node, Expr::Within(_)))
        || !statement.body.required_constraints().is_empty();
    let is_spread = statement.loops[..at].iter().any(|scheduled| matches!(scheduled.role, LoopRole::Spread { .. }));
    let visits_every_row =
        statement.body.accesses().into_iter().chain([&statement.target()]).all(is_plain) && !is_narrowed;
    (is_spread && visits_every_row && !statement.is_assembled() && statement.indices.contains(index)).then_some(index)
}

/// Marks each statement that can run in the launch of the statement before it.
pub fn run(steps: &mut [Step], gpu: &Gpu) {
    for at in 1..steps.len() {
        let [.., Step::Compute(before), Step::Compute(after)] = &mut steps[..=at] else { continue };
        let Some((written, read)) =
            row_index(before).zip(row_index(after)).filter(|(written, read)| written.size == read.size)
        else {
            continue;
        };
        let dimension = before.indices.iter().position(|index| index == written).expect("it is one of the result's");
        let mut row_local_reads = Vec::new();
        after.body.walk_accesses(&mut |access, depth| {
            row_local_reads.extend(
                (access.tensor == before.result)
                    .then(|| depth == 0 && access.subscripts[dimension] == Subscript::Index(read.clone())),
            )
        });
        if !row_local_reads.is_empty()
            && row_local_reads.iter().all(|&is_row_local| is_row_local)
            // A long sum may need a further launch to finish its total.
            && !before.accumulates_a_long_sum()
            && after.onto.as_ref() != Some(&before.result)
        {
            after.loops.insert(0, Loop { index: read.clone(), role: LoopRole::Join });
            reduce_threads_per_row(before, threads_per_row(after).max(gpu.warp_size as f64));
        }
    }
}

/// How many threads, or groups of threads, each `Spread` among `loops` has, outermost first.
fn thread_counts(loops: &[Loop]) -> impl Iterator<Item = f64> {
    loops.iter().filter_map(
        |scheduled| if let LoopRole::Spread { threads } = scheduled.role { Some(threads.into()) } else { None },
    )
}

/// How many threads work on one step of the statement's outermost spread loop.
fn threads_per_row(statement: &Statement) -> f64 {
    fn threads_in_sums(expr: &Expr) -> f64 {
        let around_body = if let Expr::Reduce(_, loops, _) = expr { thread_counts(loops).product() } else { 1.0 };
        around_body * expr.children().iter().map(threads_in_sums).fold(1.0, f64::max)
    }
    thread_counts(&statement.loops).skip(1).product::<f64>() * threads_in_sums(&statement.body)
}

/// Halves the threads for each row of `statement` until they are at most `wanted`, for as long as there are enough
/// threads in all to fill the GPU. Any more would be idle in the statement that joins its launch.
fn reduce_threads_per_row(statement: &mut Statement, wanted: f64) {
    let rows = thread_counts(&statement.loops).next().unwrap_or(1.0);
    while threads_per_row(statement) > wanted && rows * threads_per_row(statement) >= THREADS_TO_FILL_GPU {
        let counts = statement.loops.iter_mut().filter_map(|scheduled| match &mut scheduled.role {
            LoopRole::Spread { threads } => Some(threads),
            _ => None,
        });
        let Some(threads) = counts.skip(1).find(|threads| **threads > 1) else { return };
        *threads /= 2;
    }
}
