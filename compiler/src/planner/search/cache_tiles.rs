//! Proposes cache tiles: loops over blocks, around a loop that would otherwise read a dense operand again after it has
//! left the cache.
//!
//! ```text
//! for m in 0..M                            for each block of 64 of n          a panel of b
//!   for n in 0..N, in vectors                for each block of 256 of k       as many of its rows as fit in a cache
//!     for k in a                               for m in 0..M
//!       y[m, n] += a[m, k] * b[k, n]             for n in the block, in vectors
//!                                                  for k in a, within the block
//!                                                    y[m, n] += a[m, k] * b[k, n]
//! ```
//!
//! On the left each `m` reads rows from all over `b`. On the right all `m` share one 256 x 64 tile of it.
//! `schedule/operand_formats.rs` then decides whether to store the operands tile by tile.

use sparsec_dialects::{LoopRole, MAX_BLOCK};

use super::reschedule::is_scattered;
use crate::planner::Planner;
use crate::planner::schedule::lanes::entry_patterns;
use crate::planner::schedule::loops::block_loop;
use crate::tensor::{Access, IndexVar, Indexed, Loop, Statement, Subscript};

/// The widths of the panels that are tried, in vectors.
const PANEL_VECTORS: [u32; 3] = [2, 4, 8];

/// The position of the outermost loop that does not change `access`, and so reads the same values again on each trip.
fn rereading_loop(statement: &Statement, access: &Access) -> Option<usize> {
    statement
        .loops
        .iter()
        .position(|scheduled| matches!(scheduled.role, LoopRole::Visit { .. }) && !access.uses(&scheduled.index))
}

impl Planner<'_> {
    /// The tiled variants of a statement that already has its vectors, and has no threads yet.
    pub fn cache_tilings(&self, untiled: &Statement) -> Vec<Statement> {
        if untiled.is_assembled() {
            return Vec::new();
        }
        let panels: Vec<Statement> =
            PANEL_VECTORS.into_iter().filter_map(|vectors| self.tile_into_panels(untiled, vectors)).collect();
        // A block of twice the first cache halves the passes over the other operands, which can outweigh its misses.
        let budgets =
            [self.machine.caches().l1_bytes, 2 * self.machine.caches().l1_bytes, self.machine.caches().l2_bytes / 2];
        let blocked =
            panels.iter().chain([untiled]).flat_map(|base| budgets.map(|bytes| self.tile_into_row_blocks(base, bytes)));
        let blocked: Vec<Statement> = blocked.flatten().collect();
        [panels, blocked].concat()
    }

    /// The largest dense operand or result that a loop reads again on each trip, with the position of that loop. `fits`
    /// takes an access and such a position, and says whether to consider them.
    fn largest_reread_access(
        &self,
        statement: &Statement,
        fits: impl Fn(&Access, usize) -> bool,
    ) -> Option<(Access, usize)> {
        let accesses = statement.body.accesses().into_iter().cloned().chain([statement.target()]);
        let repeated =
            accesses.filter(Access::is_dense).filter_map(|access| Some((rereading_loop(statement, &access)?, access)));
        let size = |access: &Access| self.estimates.bytes(&access.tensor);
        let (at, access) =
            repeated.filter(|(at, access)| fits(access, *at)).max_by(|a, b| size(&a.1).total_cmp(&size(&b.1)))?;
        Some((access, at))
    }

    /// `untiled` with its vectorised index cut into panels, each one register tile of this many `vectors` wide. All the
    /// rows go through one panel before the next. Returns `None` where panels cannot help, or the tile does not fit the
    /// registers.
    fn tile_into_panels(&self, untiled: &Statement, vectors: u32) -> Option<Statement> {
        let Loop { index, role: LoopRole::Visit { lanes: lanes @ 2.., .. } } = untiled.loops.last()? else {
            return None;
        };
        let (_, at) =
            self.largest_reread_access(untiled, |access, _| access.uses(index) && access.indices().len() > 1)?;
        // Panels of equal width leave no nearly empty one at the end.
        let all_vectors = (self.estimates.size(&index.size) / f64::from(*lanes)).ceil() as u32;
        let vectors =
            if self.machine.is_a_real_cpu() { all_vectors.div_ceil(all_vectors.div_ceil(vectors)) } else { vectors };
        let width = lanes * vectors;
        let fits = untiled.body.loop_depth() as u32 * vectors <= self.machine.vectors().registers / 2;
        let is_dense = entry_patterns(&untiled.body, index).is_empty();
        if !untiled.body.has_reduction() || !is_dense || !fits || self.estimates.size(&index.size) <= width.into() {
            return None;
        }
        let mut statement = self.with_vector_results(untiled, Some(vectors))?;
        statement.loops.insert(at, block_loop(index, width));
        Some(statement)
    }

    /// `base` with a loop over blocks of the rows of its largest reread operand. A block has as many rows as fit in
    /// `bytes`, rounded down to a power of two. Returns `None` if there is no such operand, or a block would be too
    /// small or hold every row.
    fn tile_into_row_blocks(&self, base: &Statement, bytes: u64) -> Option<Statement> {
        let mut statement = base.factor_in_place().unwrap_or_else(|| base.clone());
        let panel_width = |index: &IndexVar| {
            base.loops.iter().find_map(|scheduled| match scheduled.role {
                LoopRole::Block { size } if scheduled.index == *index => Some(f64::from(size)),
                _ => None,
            })
        };
        let row_index = |access: &Access, at: usize| {
            let inner = Loop::indices(&statement.loops[at..]);
            inner.into_iter().find(|index| {
                panel_width(index).is_none() && access.subscripts.iter().any(|subscript| subscript.is(index))
            })
        };
        let (access, at) = self.largest_reread_access(&statement, |access, at| row_index(access, at).is_some())?;
        let (index, outer) =
            (row_index(&access, at).filter(|index| !is_scattered(base, index))?, Loop::indices(&statement.loops[..at]));
        let extent = |(subscript, size): (&Subscript, _)| match subscript {
            Subscript::Index(dimension_index) if *dimension_index == index || outer.contains(dimension_index) => 1.0,
            Subscript::Index(dimension_index) if let Some(width) = panel_width(dimension_index) => width,
            _ => self.estimates.size(size),
        };
        let (ty, is_packed) = (
            &access.tensor.ty,
            |subscript: &Subscript| matches!(subscript, Subscript::Index(index) if panel_width(index).is_some()),
        );
        let row_bytes = (if access.subscripts.iter().any(is_packed) { ty.element.widened() } else { ty.element })
            .bytes() as f64
            * access.subscripts.iter().zip(&ty.shape).map(extent).product::<f64>();
        // A block of a vector that filled the first cache would leave no room for the operands that stream past it.
        let share = if access.subscripts.len() == 1 && bytes == self.machine.caches().l1_bytes { 0.25 } else { 1.0 };
        let size = 1u32 << ((share * bytes as f64 / row_bytes) as u32).min(MAX_BLOCK).checked_ilog2()?;
        if base.loops.iter().any(|scheduled| scheduled.index == index) {
            statement = base.clone();
        }
        let covered_by = |scheduled: &Loop| match scheduled.role {
            LoopRole::Visit { lanes, unroll } if scheduled.index == index => lanes * unroll,
            _ => 1,
        };
        let register_tile = statement.loops.iter().map(covered_by).max()?;
        statement.loops.insert(at, block_loop(&index, size));
        let is_vector_loop =
            |last: &Loop| last.index == index && matches!(last.role, LoopRole::Visit { lanes: 2.., .. });
        let is_a_panel = base.body.has_reduction() && base.loops.last().is_some_and(is_vector_loop);
        (size > register_tile && !is_a_panel && f64::from(size) < self.estimates.size(&index.size)).then_some(statement)
    }
}
