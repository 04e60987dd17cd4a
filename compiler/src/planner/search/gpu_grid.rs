//! How a nest's loops are dealt to the threads of a GPU.
//!
//! Each loop that is spread takes a digit of the thread's number, the innermost the lowest. So neighbouring threads go along the
//! last index, and their loads coalesce. Sums are spread only within a warp, whose lanes then combine them by shuffles.

use sparsec_dialects::{Assembly, LARGEST_FACTOR, LARGEST_SPREAD, LoopRole, MAX_BLOCK, WorkspaceKind};

use super::loop_order::is_determined;
use super::register_tiles::MAX_UNROLLED_NODES;
use crate::planner::schedule::lanes::is_last;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Statement};

/// These serve a CPU's caches.
pub const FOR_CACHES: [Optimisation; 5] = [
    Optimisation::CacheTiles,
    Optimisation::Packing,
    Optimisation::Retiling,
    Optimisation::Padding,
    Optimisation::DenseTiles,
];

pub const WARP: f64 = 32.0;
/// The threads for one step of the outermost loop, unless there are too few steps to fill the GPU so.
const BLOCK: f64 = 256.0;
pub const FULL: f64 = 262144.0;
/// The threads, or warps, that each take a share of a sum over everything. One warp then adds up their parts.
const PARTS: f64 = 32768.0;
/// As many threads are as fast as one core of a CPU.
const THREADS_PER_CORE: f64 = 64.0;
/// How much slower atomics make a nest.
const ATOMICS: f64 = 3.0;
/// The cycles that an atomic takes after another at the same address.
const CONTENDED: f64 = 4.0;
/// The most blocks that a long sum is cut into, each of which ends in an atomic, and the fewest terms in one.
const MOST_BLOCKS: f64 = 2048.0;
const FEWEST_TERMS: f64 = 256.0;
/// The cycles that a step on the host takes to wait for the GPU, and to copy a byte.
const WAITING: f64 = 30000.0;
const COPYING: f64 = 0.25;
/// The most rows of a dense product that one thread sums at once.
const TILE_ROWS: u32 = 8;
/// The loads that a thread has under way in a sum that is all its own.
const UNROLLED_TERMS: u32 = 4;
/// The most bytes in all the tasks' workspaces, and the fewest tasks that beat the host.
const WORKSPACE_BYTES: f64 = (1u64 << 30) as f64;
const FEWEST_TASKS: f64 = 64.0;

fn power_of_two(count: f64) -> f64 {
    count.max(1.0).log2().ceil().exp2()
}

fn hint(index: &IndexVar, role: LoopRole) -> Loop {
    Loop { index: index.clone(), role }
}

fn spread(index: &IndexVar, ways: f64) -> Loop {
    hint(index, LoopRole::Spread { threads: ways.ceil().clamp(1.0, LARGEST_SPREAD.into()) as u32 })
}

/// The same loop, one step at a time, unless it goes through blocks. Then the blocks are what is spread.
fn rolled(each: &Loop, body: &Expr) -> Loop {
    match each.role {
        LoopRole::Visit { lanes, .. } if lanes > 1 || block(body, &each.index).is_none() => {
            hint(&each.index, LoopRole::Visit { lanes, unroll: 1 })
        }
        _ => each.clone(),
    }
}

fn block(body: &Expr, index: &IndexVar) -> Option<u32> {
    body.accesses().iter().find_map(|access| access.block(index))
}

fn loops_of_sums(expr: &Expr, found: &mut Vec<Vec<Loop>>) {
    if let Expr::Reduce(_, loops, _) = expr {
        found.push(loops.clone());
    }
    expr.children().iter().for_each(|child| loops_of_sums(child, found));
}

/// `expr`, with the loops that [`loops_of_sums`] found in another of its shape.
fn with_loops(expr: &Expr, loops: &mut impl Iterator<Item = Vec<Loop>>) -> Expr {
    let Expr::Reduce(reduction, _, body) = expr else { return expr.map_children(|child| with_loops(child, loops)) };
    Expr::Reduce(*reduction, loops.next().expect("conversions keep each sum"), with_loops(body, loops).into())
}

impl Planner<'_> {
    /// Gives the loops of `statement` their threads, and returns the cycles that it then takes. One core of the host takes `work`,
    /// and runs it if no loop can be spread. What can depends on the formats in its body `as_read`.
    pub fn map_to_grid(&mut self, statement: &mut Statement, as_read: Expr, work: f64) -> f64 {
        let (written, mut sums) = (std::mem::replace(&mut statement.body, as_read.clone()), Vec::new());
        let threads = match statement.is_assembled() {
            _ if !self.guidance.allows(Optimisation::Threads) => None,
            true => self.map_assembly(statement),
            false => self.map_places(statement),
        };
        loops_of_sums(&statement.body, &mut sums);
        statement.body = with_loops(&written, &mut sums.into_iter());
        let Some(threads) = threads else {
            let tensors = as_read.accesses().into_iter().map(|access| &access.tensor).chain([&statement.result]);
            return work + WAITING + COPYING * tensors.map(|tensor| self.estimates.bytes(tensor)).sum::<f64>();
        };
        let path = Loop::indices(&statement.loops);
        let terms = self.estimates.points_of(&path) * self.estimates.density(&as_read, &path);
        let queue = if statement.reduced().is_empty() {
            0.0
        } else {
            terms / self.estimates.entries(&statement.result).max(1.0)
        };
        let threads = threads * self.cut_long_sum(statement, &as_read, threads).unwrap_or(1.0);
        (work / (threads / THREADS_PER_CORE).clamp(2.0, self.machine.parallelism().into())).max(CONTENDED * queue)
    }

    /// Where a result is too small to fill the GPU, has blocks of its sum run side by side, and each add its part by an atomic.
    /// Returns how many there are.
    fn cut_long_sum(&mut self, statement: &mut Statement, as_read: &Expr, threads: f64) -> Option<f64> {
        let mut factored = statement.factored_in_place()?;
        let (index, is_spread) = (&factored.loops[statement.loops.len()].index.clone(), |each: &Loop| {
            matches!(each.role, LoopRole::Spread { .. })
        });
        let length = self.estimates.size(&index.size);
        let size = power_of_two(FEWEST_TERMS.max(length / MOST_BLOCKS.min(FULL / threads))).min(MAX_BLOCK.into());
        let is_plain = |access: &&Access| !access.steps_through(index) && access.block(index).is_none();
        let suits = statement.result.ty.encoding.is_dense()
            && statement.loops.iter().any(is_spread)
            && statement
                .loops
                .iter()
                .all(|each| !matches!(each.role, LoopRole::Thread { .. } | LoopRole::Block { .. }))
            && factored.reduction.can_be_atomic(statement.result.ty.element)
            && as_read.accesses().iter().all(is_plain)
            && factored.body.required().is_empty();
        (suits && self.guidance.dares(length >= 16.0 * size)).then_some(())?;
        factored.loops.retain(|each| each.role != LoopRole::Share);
        let outer = [spread(index, length / size), hint(index, LoopRole::Block { size: size as u32 })];
        factored.loops.splice(..0, outer);
        *statement = factored;
        Some((length / size).max(1.0))
    }

    /// How many steps a loop over `body` takes inside those over `outer`, if each can be found from its number.
    fn steps(&self, each: &Loop, outer: &[IndexVar], body: &Expr) -> Option<f64> {
        let (index, LoopRole::Visit { lanes, .. }) = (&each.index, each.role) else { return None };
        let accesses = body.accesses();
        let stepped: Vec<&&Access> = accesses.iter().filter(|access| access.steps_through(index)).collect();
        let has_runs = |access: &Access| {
            access
                .levels()
                .enumerate()
                .any(|(level, (_, own))| own.is(index) && access.tensor.ty.encoding.has_runs(level))
        };
        let share = self.estimates.density(body, &[outer, std::slice::from_ref(index)].concat())
            / self.estimates.density(body, outer);
        let is_counted = match stepped[..] {
            [] => true,
            [only] => !has_runs(only) && !body.is_full(),
            _ => false,
        };
        let size = self.estimates.size(&index.size) * if stepped.is_empty() { 1.0 } else { share };
        (is_counted && !is_determined(&body.required(), index, outer))
            .then(|| (size / f64::from(block(body, index).unwrap_or(lanes))).max(1.0))
    }

    /// For a result whose entries each have a place. Returns the number of threads.
    fn map_places(&mut self, statement: &mut Statement) -> Option<f64> {
        let (path, body, old) = (Loop::indices(&statement.loops), statement.body.clone(), statement.loops.clone());
        let own = path.iter().take_while(|index| statement.indices.contains(index)).count();
        let can_combine = statement.reduction.can_be_atomic(statement.result.ty.element);
        // The rows of a dense product share their loads of the other factor.
        let is_tiled = body.has_reduction()
            && body.accesses().iter().all(|own| own.is_dense() && own.tensor.ty.encoding.is_plain());
        let tile = |at: usize| match old[at].role {
            LoopRole::Visit { lanes: 1, unroll } if is_tiled && at + 1 < own => unroll.min(TILE_ROWS),
            _ => 1,
        };
        let steps = |(at, each): (usize, &Loop)| {
            let steps = self.steps(each, &path[..at], &body).filter(|_| at < own || can_combine);
            steps.map(|steps| (steps / f64::from(tile(at))).max(1.0))
        };
        let mut steps: Vec<Option<f64>> = old.iter().enumerate().map(steps).collect();

        let (shares_of_first, tasks) = match path.first().filter(|_| steps[0].is_none()) {
            Some(first) => self.share_out(first, own > 0, can_combine, &body).unzip(),
            None => (None, None),
        };
        let first = steps.iter().position(Option::is_some).filter(|_| tasks.is_none());
        let groups = tasks.or(first.and_then(|first| steps[first])).unwrap_or(1.0);
        let target = statement.pattern.as_ref().map_or_else(|| statement.target(), |lender| statement.aligned(lender));
        let is_read_along = |last: &IndexVar| {
            body.any(&mut |node| {
                matches!(node, Expr::Reduce(..))
                    && node.accesses().iter().any(|own| own.is_dense() && is_last(own, last))
            })
        };
        let coalesces = path.last().is_some_and(|last| is_last(&target, last) && is_read_along(last));
        let most = match steps.last() {
            None => PARTS,
            Some(Some(_)) if coalesces && is_tiled => 1.0,
            // The sum takes the rest of the warp, or rows of different lengths would share it and wait for each other.
            Some(&Some(steps)) if coalesces => (WARP / power_of_two(steps)).max(1.0),
            Some(_) => WARP,
        };
        let (mapped, mut width) = self.map_sums(&body, &mut path.clone(), most);

        let room = BLOCK.max(power_of_two(FULL / groups));
        for (_, ways) in steps.iter_mut().enumerate().rev().filter(|own| Some(own.0) != first) {
            *ways = ways.map(|steps| power_of_two(steps).min(room / width)).filter(|&ways| ways > 1.0);
            width *= ways.unwrap_or(1.0);
        }
        let shares = self.guidance.allows(Optimisation::SharedMemory)
            && first == Some(0)
            && old.len() > 1
            && body.has_reduction()
            && body.accesses().iter().all(|access| access.has_distinct_indices());
        statement.body = mapped;
        statement.loops = shares_of_first.unwrap_or_default();
        statement.loops.extend(shares.then(|| hint(&path[0], LoopRole::Share)));
        for (at, (each, ways)) in old.iter().zip(&steps).enumerate() {
            let visit = match tile(at) {
                1 => rolled(each, &body),
                unroll => hint(&each.index, LoopRole::Visit { lanes: 1, unroll }),
            };
            statement.loops.extend(ways.map(|ways| spread(&each.index, ways)).into_iter().chain([visit]));
        }
        let is_atomic = steps[own.min(steps.len())..].iter().any(Option::is_some) || own == 0 && tasks.is_some();
        (first.is_some() || groups * width > 1.0).then(|| groups * width / if is_atomic { ATOMICS } else { 1.0 })
    }

    /// Loops that share out an `index` whose steps cannot be counted, and how many shares they make. Those of the result's own
    /// have equal numbers of entries. Any other is cut into blocks, whose terms must then combine.
    fn share_out(&self, index: &IndexVar, is_own: bool, can_combine: bool, body: &Expr) -> Option<(Vec<Loop>, f64)> {
        let length = self.estimates.size(&index.size);
        if is_own {
            let tasks = length.min(LARGEST_FACTOR.into());
            return Some((vec![hint(index, LoopRole::Thread { tasks: tasks as u32 })], tasks));
        }
        let size = power_of_two(length / (FULL / WARP)).max(2.0);
        let is_plain = block(body, index).is_none() && body.required().iter().all(|own| !own.form.uses(index));
        let loops = vec![spread(index, length / size), hint(index, LoopRole::Block { size: size as u32 })];
        (can_combine && is_plain && size <= MAX_BLOCK.into()).then_some((loops, (length / size).max(1.0)))
    }

    /// `expr` with each of its reductions spread over up to `most` threads, and the most that any takes. A vector sum always gets a
    /// warp.
    fn map_sums(&self, expr: &Expr, path: &mut Vec<IndexVar>, most: f64) -> (Expr, f64) {
        let mut width = 1f64;
        let Expr::Reduce(reduction, loops, body) = expr else {
            let mut map = |child: &Expr| {
                let (child, own) = self.map_sums(child, path, most);
                width = width.max(own);
                child
            };
            return (expr.map_children(&mut map), width);
        };
        let (depth, mut mapped) = (path.len(), Vec::new());
        path.extend(Loop::indices(loops));
        let (inner, mut width) = self.map_sums(body, path, most.min(WARP));
        let terms = body.clone().absent_only_as(reduction.identity(body.element()));
        for (at, each) in loops.iter().enumerate().rev() {
            let is_a_vector = matches!(each.role, LoopRole::Visit { lanes: 2.., .. });
            let room = if at == 0 && most > WARP {
                most
            } else if is_a_vector {
                WARP / width
            } else {
                most.min(WARP) / width
            };
            let steps =
                self.steps(each, &path[..depth + at], &terms).filter(|_| reduction.can_be_spread(body.element()));
            let ways = steps.map(|steps| power_of_two(steps / 2.0).min(room)).filter(|&ways| ways > 1.0);
            let is_small = at + 1 == loops.len() && !body.has_reduction() && body.nodes() <= MAX_UNROLLED_NODES;
            mapped.push(match ways {
                None if is_small && !is_a_vector && self.guidance.allows(Optimisation::RegisterTiles) => {
                    hint(&each.index, LoopRole::Visit { lanes: 1, unroll: UNROLLED_TERMS })
                }
                _ => rolled(each, body),
            });
            mapped.extend(ways.map(|ways| spread(&each.index, ways)));
            width *= ways.unwrap_or(1.0);
        }
        path.truncate(depth);
        mapped.reverse();
        (Expr::Reduce(*reduction, mapped, inner.into()), width)
    }

    /// A sparse result is counted and then filled, by a thread for each parent or each share of them. That takes loops that meet
    /// each parent's entries together, and the same ones twice.
    fn map_assembly(&mut self, statement: &mut Statement) -> Option<f64> {
        let (first, (_, ordered)) = (statement.loops[0].clone(), statement.ordered_prefix());
        statement.can_be_counted_by_parents().then_some(())?;
        let mut tasks = self.estimates.size(&first.index.size).min(LARGEST_FACTOR.into());
        if statement.can_be_counted() {
            statement.assembly = Assembly::Counted;
            if let Some(steps) = self.steps(&first, &[], &statement.body) {
                statement.loops.insert(0, spread(&first.index, steps));
                return Some(steps);
            }
        } else {
            let points = self.estimates.points_of(&statement.level_indices()[ordered..]);
            let room = (WORKSPACE_BYTES / points / statement.result.ty.element.bytes() as f64).floor();
            let tiers = (1..=WorkspaceKind::MAX_TIERS).find(|&tiers| points <= 4.0 * 64f64.powi(tiers as i32))?;
            if room < FEWEST_TASKS {
                return None;
            }
            (statement.assembly, tasks) = (Assembly::CountedIn(WorkspaceKind::Bitmap(tiers)), tasks.min(room));
        }
        statement.loops.insert(0, hint(&first.index, LoopRole::Thread { tasks: tasks as u32 }));
        Some(tasks)
    }
}
