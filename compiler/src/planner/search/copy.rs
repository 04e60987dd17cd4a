//! The loops of statements that mostly move values: conversions, and whatever crosses the rows of a dense operand.

use sparsec_dialects::{LoopRole, Span};

use super::cache_tiles::block;
use super::loop_order::Candidate;
use crate::planner::schedule::lanes::is_last;
use crate::planner::{Optimisation, Planner};
use crate::tensor::{Access, Expr, IndexVar, Indexed, Loop, Statement, TensorVar};

/// The block in which a dense tensor is transposed. Its rows may all fall in one set of a cache that has eight ways.
const CROSSED_ROWS: u32 = 8;
const CROSSED_COLUMNS: u32 = 256;

/// The same, where it goes by squares of vectors, which use each line at once.
const SQUARE_ROWS: u32 = 64;
const SQUARE_COLUMNS: u32 = 64;

/// How many rows of a panel are filled before the next panel's.
const PACKED_ROWS: u32 = 32;

impl Planner<'_> {
    /// Where the last two loops cross the rows of a large dense operand, walks them in blocks.
    pub fn with_crossings_blocked(&self, mut statement: Statement) -> Statement {
        let [.., outer, inner] = &Loop::indices(&statement.loops)[..] else { return statement };
        let accesses = statement.body.accesses();
        let is_crossed = |access: &&Access| {
            is_last(access, outer)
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
            let loops = match self.squares(&statement, inner, outer) {
                Some(squares) => [[block(inner, SQUARE_ROWS), block(outer, SQUARE_COLUMNS)], squares].concat(),
                None => [&[block(outer, CROSSED_COLUMNS), block(inner, CROSSED_ROWS)], &statement.loops[at..]].concat(),
            };
            statement.loops.splice(at.., loops);
        }
        statement
    }

    /// If `statement` is a copy that is written along `written`: the last two loops that let it go by squares of vectors,
    /// where it is read along `read`.
    fn squares(&self, statement: &Statement, written: &IndexVar, read: &IndexVar) -> Option<[Loop; 2]> {
        let is_a_copy = matches!(statement.body, Expr::Read(_))
            && !statement.accumulates()
            && is_last(&statement.target(), written);
        let (lanes, _) = self.lanes(&statement.body, std::slice::from_ref(written)).filter(|_| is_a_copy)?;
        Some([
            Loop { index: written.clone(), role: LoopRole::Visit { lanes, unroll: 1 } },
            Loop { index: read.clone(), role: LoopRole::SERIAL },
        ])
    }

    /// The plan of a conversion, which may need no conversion of its own.
    pub fn tuned_copy(&mut self, source: &TensorVar, result: &TensorVar, location: Span) -> Candidate {
        let mut copy = Statement::copy(source, result, location);
        let (target, read) = (copy.target(), Access::new(source, &copy.indices));
        let last = copy.level_indices().pop().filter(|_| target.is_dense());
        let Some((index, width)) = last.and_then(|index| Some((index.clone(), target.block(&index)?))) else {
            return self.with_threads(self.with_crossings_blocked(copy));
        };
        copy.loops = Loop::serial(&read.indices());
        let at = copy.loops.len() - 2;
        let rows = Loop::indices(&copy.loops[at..]).into_iter().rfind(|own| *own != index).expect("a panel has rows");
        if is_last(&read, &index) {
            copy = self.with_vector_results(&copy, None).unwrap_or(copy);
            copy.loops.insert(at, block(&rows, PACKED_ROWS));
            copy.loops.insert(at + 1, block(&index, width));
        } else if let Some(squares) = self.squares(&copy, &index, &rows).filter(|_| is_last(&read, &rows)) {
            copy.loops.retain(|each| each.index != index && each.index != rows);
            copy.loops.extend([block(&index, width)].into_iter().chain(squares));
        } else {
            let first = copy.loops.iter().position(|each| each.index == index).unwrap_or(at);
            copy.loops.splice(first..first, [block(&index, width), block(&rows, PACKED_ROWS)]);
        }
        self.with_threads(copy)
    }
}
