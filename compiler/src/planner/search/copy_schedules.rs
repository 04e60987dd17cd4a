//! Schedules the statements that mostly move values: conversions, and elementwise statements that read a dense operand
//! across its rows.
//!
//! These are bound by memory, so fixed rules choose their blocks, with no search. A transposition is walked in blocks,
//! so that each cache line is used in full before it is evicted:
//!
//! ```text
//! for k in 0..K                    for each block of 64 of m, for each block of 64 of k
//!   for m in 0..M                    for m in the block, 8 lanes at a time
//!     y[k, m] = a[m, k]                for k in the block
//!                                        y[k, m] = a[m, k]
//! ```
//!
//! The schedule on the right lets the lowering transpose a square of vectors in registers.

use sparsec_dialects::{LoopRole, Span};

use crate::planner::schedule::candidate::Candidate;
use crate::planner::schedule::loops::{block_loop, is_contiguous_along};
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Statement, TensorVar};

/// The rows and columns of the block in which a dense operand is transposed value by value. All its rows may fall in
/// one set of an 8-way cache, so there are only 8.
const CROSSED_ROWS: u32 = 8;
const CROSSED_COLUMNS: u32 = 256;

/// The rows and columns of the block in which a dense operand is transposed by squares of vectors. A square uses each
/// cache line at once, so the block can have more rows.
const SQUARE_ROWS: u32 = 64;
const SQUARE_COLUMNS: u32 = 64;

/// When an operand is packed, how many rows of one panel are filled before the same rows of the next.
const PACKED_ROWS: u32 = 32;

impl Planner<'_> {
    /// `statement` with its last two loops tiled, if the innermost one reads across the rows of a dense operand that is
    /// larger than the first cache. Any other statement is returned as it is.
    pub fn with_crossings_blocked(&self, mut statement: Statement) -> Statement {
        let [.., outer, inner] = &Loop::indices(&statement.loops)[..] else { return statement };
        let accesses = statement.body.accesses();
        let is_crossed = |access: &&Access| {
            is_contiguous_along(access, outer)
                && access.uses(inner)
                && self.estimates.bytes(&access.tensor) > self.machine.caches().l1_bytes as f64
        };
        if statement.result.ty.encoding.is_dense()
            && self.guidance.allows(Optimisation::CacheTiles)
            && !statement.body.has_reduction()
            && accesses.iter().all(|access| access.is_dense())
            && accesses.iter().any(is_crossed)
        {
            let at = statement.loops.len() - 2;
            let loops = match self.vector_transpose_loops(&statement, inner, outer) {
                Some(squares) => {
                    [[block_loop(inner, SQUARE_ROWS), block_loop(outer, SQUARE_COLUMNS)], squares].concat()
                }
                None => {
                    [&[block_loop(outer, CROSSED_COLUMNS), block_loop(inner, CROSSED_ROWS)], &statement.loops[at..]]
                        .concat()
                }
            };
            statement.loops.splice(at.., loops);
        }
        statement
    }

    /// The two innermost loops that transpose by squares of vectors, for a source that is contiguous along `read`.
    /// Returns `None` unless `statement` is a plain copy whose result is contiguous along `written`, and vectors can
    /// hold its values.
    fn vector_transpose_loops(&self, statement: &Statement, written: &IndexVar, read: &IndexVar) -> Option<[Loop; 2]> {
        let is_a_copy = matches!(statement.body, Expr::Read(_))
            && !statement.accumulates()
            && is_contiguous_along(&statement.target(), written);
        let lanes =
            self.vector_shape(&statement.body, std::slice::from_ref(written), None).filter(|_| is_a_copy)?.lanes;
        Some([
            Loop { index: written.clone(), role: LoopRole::Visit { lanes, unroll: 1 } },
            Loop { index: read.clone(), role: LoopRole::SERIAL },
        ])
    }

    /// The schedule of a conversion from `source` to `result`. It never needs a conversion of its own.
    pub fn schedule_copy(&mut self, source: &TensorVar, result: &TensorVar, location: Span) -> Candidate {
        let mut copy = Statement::copy(source, result, location);
        let (target, read) = (copy.target(), Access::new(source, &copy.indices));
        let last = copy.level_indices().pop().filter(|_| target.is_dense());
        let Some((index, width)) = last.and_then(|index| Some((index.clone(), target.block_size(&index)?))) else {
            return self.parallelize_and_cost(self.with_crossings_blocked(copy));
        };
        // The result is packed into panels, each `width` coordinates of `index` wide.
        copy.loops = Loop::serial(&read.indices());
        let at = copy.loops.len() - 2;
        let rows =
            Loop::indices(&copy.loops[at..]).into_iter().rfind(|other| *other != index).expect("a panel has rows");
        if is_contiguous_along(&read, &index) {
            copy = self.with_vector_results(&copy, None).unwrap_or(copy);
            copy.loops.insert(at, block_loop(&rows, PACKED_ROWS));
            copy.loops.insert(at + 1, block_loop(&index, width));
        } else if let Some(squares) =
            self.vector_transpose_loops(&copy, &index, &rows).filter(|_| is_contiguous_along(&read, &rows))
        {
            copy.loops.retain(|scheduled| scheduled.index != index && scheduled.index != rows);
            copy.loops.extend([block_loop(&index, width)].into_iter().chain(squares));
        } else {
            let first = copy.loops.iter().position(|scheduled| scheduled.index == index).unwrap_or(at);
            copy.loops.splice(first..first, [block_loop(&index, width), block_loop(&rows, PACKED_ROWS)]);
        }
        self.parallelize_and_cost(copy)
    }
}
