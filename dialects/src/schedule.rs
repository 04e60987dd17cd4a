//! Schedules: the loops of one statement, as data. A schedule is the `loops` attribute of a `tensor.compute` or a
//! `tensor.reduce`. The planner chooses it, and the sparsifier follows it.
//!
//! ```text
//! loops = [thread(d0, 16), serial(d0), vector(d1, 8, 2)]
//! ```
//!
//! Here 16 tasks divide the first index among them, each visits its share in order, and the second index is visited two
//! vectors of eight lanes at a time. Every schedule that [`ScheduledLoop::check`] accepts gives the same result, and
//! differs only in cost.

use crate::{ProductTile, WorkspaceKind};

/// The most lanes, unrolled copies or tasks that one loop may ask for.
pub const LARGEST_FACTOR: u32 = 4096;

/// The most threads, or groups of threads, that one loop may ask of a GPU.
pub const LARGEST_SPREAD: u32 = 1 << 22;

/// How a sparse result collects the entries that its loops produce out of storage order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Assembly {
    /// The entries go into a workspace, which gives them back in order.
    Workspace(WorkspaceKind),
    /// The loops run twice: first to count the entries under each parent, and then to store each entry in its place.
    /// This is only a request, because it works only if the entries are distinct and arrive in order under each parent.
    Counted,
    /// On a GPU, the threads of a group collect each row's coordinates in shared memory, first to count them and then
    /// to store them. A third run of the loops computes the values. This is only a request, because it works only for
    /// a format of dense levels and then one compressed level.
    Collected,
}

impl Assembly {
    /// A hash table, which works for any sizes.
    pub const DEFAULT: Assembly = Assembly::Workspace(WorkspaceKind::Hashed);
}

/// One item of a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScheduledLoop {
    /// The index that the loop goes over, as a position among the parameters of the statement's region.
    pub index: usize,
    pub role: LoopRole,
}

/// What an item of a schedule does with its index. Each index has exactly one `Visit`, after any other items for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LoopRole {
    /// Splits the coordinates into this many ranges of equal work, for threads. A later loop visits each range.
    Thread { tasks: u32 },
    /// Splits the coordinates at each multiple of this size. A later loop visits each block.
    Block { size: u32 },
    /// Asks that statements take turns on each block of coordinates, so that what they share stays in the cache. The
    /// first of them gives the `size` of a block, and those that follow it give none.
    Sweep { size: Option<u32> },
    /// Makes the loop that visits the index prefetch its scattered reads, this many iterations ahead.
    Prefetch { distance: u32 },
    /// Makes the loop that visits the index prefetch the coordinates and values that it iterates over, this many
    /// positions ahead.
    Readahead { distance: u32 },
    /// Makes the loop that visits the index first find, with no branches, the entries that lead to a row with any
    /// entries in another operand, and then visit only those.
    Filter,
    /// Spreads the iterations of the next loop over the index across this many GPU threads, or groups of threads.
    Spread { threads: u32 },
    /// Makes the GPU threads of each share of the next `Balance` load its entries together, into shared memory.
    Stage,
    /// Runs each iteration in the GPU launch of the previous statement, after that statement's iteration for the same
    /// coordinate. It promises that the iteration reads only what that one wrote.
    Join,
    /// Cuts a sparse matrix, whose rows this index goes over, into shares of about this many rows and entries together.
    /// A later loop visits the rows of each share, and a long row is divided among several.
    Balance { share: u32 },
    /// Computes this sum, of a product of matrices, on tensor cores.
    Mma(ProductTile),
    /// Visits the coordinates, `unroll` vectors of `lanes` at a time. With both 1, it is a plain serial loop.
    Visit { lanes: u32, unroll: u32 },
}

impl LoopRole {
    pub const SERIAL: LoopRole = LoopRole::Visit { lanes: 1, unroll: 1 };

    /// The number of tasks, if the item divides its index among threads.
    pub fn tasks(self) -> Option<u32> {
        if let LoopRole::Thread { tasks } = self { Some(tasks) } else { None }
    }

    /// Whether the item only modifies a later loop, and generates no loop itself.
    pub fn is_a_hint(self) -> bool {
        !matches!(
            self,
            LoopRole::Thread { .. } | LoopRole::Block { .. } | LoopRole::Balance { .. } | LoopRole::Visit { .. }
        )
    }
}

impl ScheduledLoop {
    /// Serial loops over `count` indices, in order. An operation with no schedule has this one.
    pub fn serial(count: usize) -> Vec<ScheduledLoop> {
        (0..count).map(|index| ScheduledLoop { index, role: LoopRole::SERIAL }).collect()
    }

    /// Checks that `loops` visits each of `count` indices once, and splits an index only before visiting it. Threads
    /// may split only the first `independent` indices, and only in the outermost loops.
    pub fn check(loops: &[ScheduledLoop], count: usize, independent: usize) -> Result<(), String> {
        let tasks = |item: &ScheduledLoop| item.role.tasks();
        if loops.iter().filter_map(tasks).fold(1, u32::saturating_mul) > LARGEST_FACTOR {
            return Err(format!("there are more than {LARGEST_FACTOR} tasks"));
        }
        let (mut visited, thread_loops) = (vec![false; count], loops.iter().map_while(tasks).count());
        for (depth, &ScheduledLoop { index, role }) in loops.iter().enumerate() {
            match (visited.get(index), role) {
                (None, _) => return Err(format!("there is no index d{index}")),
                (Some(true), _) => return Err(format!("d{index} has a loop inside the one that visits it")),
                (_, LoopRole::Thread { .. }) if depth >= thread_loops || index >= independent => {
                    return Err(
                        "threads may split only indices of the result, or one reduced index of a dense result, \
                                in the outermost loops"
                            .into(),
                    );
                }
                (_, LoopRole::Thread { .. }) if loops[..depth].iter().any(|outer| outer.index == index) => {
                    return Err(format!("threads split d{index} twice"));
                }
                (_, LoopRole::Visit { .. }) => visited[index] = true,
                _ => {}
            }
        }
        visited.iter().position(|done| !done).map_or(Ok(()), |index| Err(format!("no loop visits d{index}")))
    }
}
