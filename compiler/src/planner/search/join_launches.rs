//! Which statements share a launch on a GPU.

use sparsec_dialects::LoopRole;

use super::gpu_grid::{FULL, WARP};
use crate::tensor::{Access, Expr, IndexVar, Loop, Statement, Step, Subscript};

/// The index of the result that the outermost loop spreads, where that visits every coordinate, one in each step.
fn rows(statement: &Statement) -> Option<&IndexVar> {
    let at = statement.loops.iter().position(|each| !each.role.is_a_hint())?;
    let Loop { index, role: LoopRole::SERIAL } = &statement.loops[at] else { return None };
    let is_plain = |access: &Access| !access.steps_through(index) && access.block(index).is_none();
    let is_narrowed =
        statement.body.any(&mut |node| matches!(node, Expr::Within(_))) || !statement.body.required().is_empty();
    let is_spread = statement.loops[..at].iter().any(|each| matches!(each.role, LoopRole::Spread { .. }));
    let is_whole = statement.body.accesses().into_iter().chain([&statement.target()]).all(is_plain) && !is_narrowed;
    (is_spread && is_whole && !statement.is_assembled() && statement.indices.contains(index)).then_some(index)
}

/// Has each statement that reads the result of the one before only row by row run in the same launch.
pub fn run(steps: &mut [Step]) {
    for at in 1..steps.len() {
        let [.., Step::Compute(before), Step::Compute(after)] = &mut steps[..=at] else { continue };
        let Some((written, read)) = rows(before).zip(rows(after)).filter(|(written, read)| written.size == read.size)
        else {
            continue;
        };
        let dimension = before.indices.iter().position(|index| index == written).expect("it is one of the result's");
        let mut reads = Vec::new();
        after.body.walk_accesses(&mut |access, depth| {
            reads.extend(
                (access.tensor == before.result)
                    .then(|| depth == 0 && access.subscripts[dimension] == Subscript::Index(read.clone())),
            )
        });
        if !reads.is_empty()
            && reads.iter().all(|&is_own_row| is_own_row)
            // A long sum may not be whole until a launch of its own has settled it.
            && !before.accumulates_a_long_sum()
            && after.onto.as_ref() != Some(&before.result)
        {
            after.loops.insert(0, Loop { index: read.clone(), role: LoopRole::Join });
            narrow(before, width(after).max(WARP));
        }
    }
}

fn spreads(loops: &[Loop]) -> impl Iterator<Item = f64> {
    loops
        .iter()
        .filter_map(|each| if let LoopRole::Spread { threads: ways } = each.role { Some(ways.into()) } else { None })
}

/// The threads for one row.
fn width(statement: &Statement) -> f64 {
    fn of_sums(expr: &Expr) -> f64 {
        let own = if let Expr::Reduce(_, loops, _) = expr { spreads(loops).product() } else { 1.0 };
        own * expr.children().iter().map(of_sums).fold(1.0, f64::max)
    }
    spreads(&statement.loops).skip(1).product::<f64>() * of_sums(&statement.body)
}

/// Gives each row fewer threads, as far as `wanted`, while there are rows enough to fill the GPU. Any more would idle in the
/// statement that follows.
fn narrow(statement: &mut Statement, wanted: f64) {
    let rows = spreads(&statement.loops).next().unwrap_or(1.0);
    while width(statement) > wanted && rows * width(statement) >= FULL {
        let all = statement.loops.iter_mut().filter_map(|each| match &mut each.role {
            LoopRole::Spread { threads: ways } => Some(ways),
            _ => None,
        });
        let Some(ways) = all.skip(1).find(|ways| **ways > 1) else { return };
        *ways /= 2;
    }
}
