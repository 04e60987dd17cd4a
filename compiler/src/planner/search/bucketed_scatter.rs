//! Scatters entries among the rows of a large sparse result in two passes, as a radix sort does. A transposition is the
//! usual case.
//!
//! ```text
//! for m, for n in a:          for m, for n in a:
//!     y[n, m] = a[m, n]           y_buckets[n, m] = a[m, n]             into 256 ranges of n
//!                             for each range of n, for m, n in y_buckets:
//!                                 y[n, m] = y_buckets[n, m]
//! ```
//!
//! Each row that is being filled holds a cache line of coordinates and one of values. In one pass those are far more
//! than a cache holds, so every entry misses twice.

use sparsec_dialects::{Assembly, Encoding, Level, LevelKind, LoopRole, MAX_BLOCK, Part, TensorType};

use crate::planner::schedule::candidate::Candidate;
use crate::planner::schedule::loops::{block_loop, without_threads};
use crate::planner::{Optimisation, Planner};
use crate::target::CACHE_LINE;
use crate::tensor::{Access, Expr, Loop, Statement, TensorVar};

/// The first cache holds a line of each array for this many buckets.
const BUCKETS: f64 = 256.0;
/// The second pass repays itself once the open lines would fill the second cache this many times.
const LEAST_OVERFLOW: f64 = 8.0;
/// The first pass runs on one thread. More threads than this are quicker if each scatters a range of rows.
const MOST_THREADS: u32 = 2;

impl Planner<'_> {
    /// If `statement`, whose candidate is `chosen`, scatters widely: emits the first pass, and returns the second.
    pub fn scatter_through_buckets(&mut self, statement: &Statement, chosen: &Candidate) -> Option<Statement> {
        let (ty, order) = (&statement.result.ty, statement.level_indices());
        let [rows, columns] = &order[..] else { return None };
        let (row_count, threads) = (self.estimates.size(&rows.size), self.machine.parallelism());
        let open_bytes = (2.0 * row_count * CACHE_LINE as f64).min(
            self.estimates.result_entries(statement) * (ty.element.bytes() as f64 + self.estimates.index_bytes(ty)),
        );
        let pays = open_bytes > LEAST_OVERFLOW * self.machine.caches().l2_bytes as f64
            && threads <= MOST_THREADS
            && !self.is_static(statement);
        let scatters = self.machine.is_a_real_cpu()
            && statement.assembly == Assembly::Counted
            && ty.encoding.is_compressed_rows()
            && Loop::indices(&statement.loops) == [columns.clone(), rows.clone()]
            && statement.loops.iter().all(|scheduled| !matches!(scheduled.role, LoopRole::Block { .. }));
        if !scatters || !self.guidance.allows(Optimisation::CacheTiles) || !self.guidance.decide(pays) {
            return None;
        }
        let size = ((row_count / BUCKETS).min(MAX_BLOCK.into()) as u32).next_power_of_two().max(2);
        let [outer, inner] = [0, 1].map(|level| ty.encoding.levels()[level].dimension);
        let mut encoding = Encoding::new([
            Level { part: Part::Quotient(size), ..Level::new(outer, LevelKind::Dense) },
            Level { unique: false, ..Level::new(inner, LevelKind::Compressed) },
            Level { part: Part::Remainder(size), ..Level::new(outer, LevelKind::Singleton) },
        ])
        .expect("these are ranges of rows, each with a list of entries");
        encoding.fill = ty.encoding.fill;
        let result = TensorVar::new(
            &format!("{}_buckets", statement.result.name),
            TensorType { encoding, ..TensorType::clone(ty) },
        );
        let first = Statement { result, ..without_threads(statement) };
        let buckets = self.emit(first.clone(), Candidate { statement: first, runner_up: None, ..chosen.clone() });
        let tasks = statement
            .loops
            .iter()
            .filter(|scheduled| matches!(scheduled.role, LoopRole::Thread { .. }) && scheduled.index == *rows);
        let loops =
            tasks.cloned().chain([block_loop(rows, size)]).chain(Loop::serial(&[columns.clone(), rows.clone()]));
        Some(Statement {
            loops: loops.collect(),
            body: Expr::Read(Access::new(&buckets, &statement.indices)),
            ..statement.clone()
        })
    }
}
