//! Cache tiles: loops over blocks, around the loop that would otherwise read a dense operand again after it has left a
//! cache. `convert` then packs what the blocks cut into pieces.

use sparsec_dialects::{LoopRole, MAX_BLOCK};

use super::register_tiles::MAX_UNROLLED_NODES;
use crate::planner::Planner;
use crate::tensor::{Access, IndexVar, Indexed, Loop, Statement, Subscript};

/// The widths of the panels that are tried, in vectors.
const PANEL_VECTORS: [u32; 3] = [2, 4, 8];

pub fn block(index: &IndexVar, size: u32) -> Loop {
    Loop { index: index.clone(), role: LoopRole::Block { size } }
}

/// The place of the outermost loop that reads `access` again on each trip.
fn repeater(statement: &Statement, access: &Access) -> Option<usize> {
    statement.loops.iter().position(|each| matches!(each.role, LoopRole::Visit { .. }) && !access.uses(&each.index))
}

impl Planner<'_> {
    /// The tilings of a statement that has its vectors and no threads.
    pub fn tilings(&self, tuned: &Statement) -> Vec<Statement> {
        if tuned.is_assembled() || tuned.body.nodes() > MAX_UNROLLED_NODES {
            return Vec::new();
        }
        let panels: Vec<Statement> =
            PANEL_VECTORS.into_iter().filter_map(|vectors| self.in_panels(tuned, vectors)).collect();
        // A block that overflows the first cache a little halves the passes over the other operands, which can pay.
        let budgets =
            [self.machine.caches().l1_bytes, 2 * self.machine.caches().l1_bytes, self.machine.caches().l2_bytes / 2];
        let blocked = panels.iter().chain([tuned]).flat_map(|base| budgets.map(|bytes| self.in_blocks(base, bytes)));
        let blocked: Vec<Statement> = blocked.flatten().collect();
        [panels, blocked].concat()
    }

    /// The dense operand or result that is largest among those that are read again and again, and the loop that does so.
    fn most_repeated(&self, statement: &Statement, fits: impl Fn(&Access, usize) -> bool) -> Option<(Access, usize)> {
        let accesses = statement.body.accesses().into_iter().cloned().chain([statement.target()]);
        let repeated =
            accesses.filter(Access::is_dense).filter_map(|access| Some((repeater(statement, &access)?, access)));
        let size = |access: &Access| self.estimates.bytes(&access.tensor);
        let (at, access) =
            repeated.filter(|(at, access)| fits(access, *at)).max_by(|a, b| size(&a.1).total_cmp(&size(&b.1)))?;
        Some((access, at))
    }

    /// One register tile's worth of the lanes at a time, for all the rows.
    fn in_panels(&self, tuned: &Statement, vectors: u32) -> Option<Statement> {
        let Loop { index, role: LoopRole::Visit { lanes: lanes @ 2.., .. } } = tuned.loops.last()? else { return None };
        let (_, at) = self.most_repeated(tuned, |access, _| access.uses(index) && access.indices().len() > 1)?;
        let width = lanes * vectors;
        let fits = tuned.body.loop_depth() as u32 * vectors <= self.machine.vectors().registers / 2;
        if !tuned.body.has_reduction() || !fits || self.estimates.size(&index.size) <= width.into() {
            return None;
        }
        let mut statement = self.with_vector_results(tuned, Some(vectors))?;
        statement.loops.insert(at, block(index, width));
        Some(statement)
    }

    /// As many of an operand's rows at a time as fit in this many `bytes`.
    fn in_blocks(&self, base: &Statement, bytes: u64) -> Option<Statement> {
        let mut statement = base.factored_in_place().unwrap_or_else(|| base.clone());
        let panel = |index: &IndexVar| {
            base.loops.iter().find_map(|each| match each.role {
                LoopRole::Block { size } if each.index == *index => Some(f64::from(size)),
                _ => None,
            })
        };
        let rows = |access: &Access, at: usize| {
            let inner = Loop::indices(&statement.loops[at..]);
            inner.into_iter().find(|index| panel(index).is_none() && access.subscripts.iter().any(|own| own.is(index)))
        };
        let (access, at) = self.most_repeated(&statement, |access, at| rows(access, at).is_some())?;
        let is_scattered = |index: &IndexVar| {
            base.body.required().iter().any(|own| own.form.uses(index) && own.form.gathers().next().is_some())
        };
        let (index, outer) =
            (rows(&access, at).filter(|index| !is_scattered(index))?, Loop::indices(&statement.loops[..at]));
        let extent = |(subscript, size): (&Subscript, _)| match subscript {
            Subscript::Index(own) if *own == index || outer.contains(own) => 1.0,
            Subscript::Index(own) if let Some(width) = panel(own) => width,
            _ => self.estimates.size(size),
        };
        let (ty, is_packed) =
            (&access.tensor.ty, |own: &Subscript| matches!(own, Subscript::Index(own) if panel(own).is_some()));
        let row_bytes = (if access.subscripts.iter().any(is_packed) { ty.element.widened() } else { ty.element })
            .bytes() as f64
            * access.subscripts.iter().zip(&ty.shape).map(extent).product::<f64>();
        // A single column leaves no room for the operands that stream past it.
        let share = if access.subscripts.len() == 1 && bytes == self.machine.caches().l1_bytes { 0.25 } else { 1.0 };
        let size = 1u32 << ((share * bytes as f64 / row_bytes) as u32).min(MAX_BLOCK).checked_ilog2()?;
        if base.loops.iter().any(|each| each.index == index) {
            statement = base.clone();
        }
        let tile = |each: &Loop| match each.role {
            LoopRole::Visit { lanes, unroll } if each.index == index => lanes * unroll,
            _ => 1,
        };
        let tile = statement.loops.iter().map(tile).max()?;
        statement.loops.insert(at, block(&index, size));
        let is_a_panel = base.body.has_reduction()
            && matches!(base.loops.last(), Some(Loop { index: own, role: LoopRole::Visit { lanes: 2.., .. } }) if *own == index);
        (size > tile && !is_a_panel && f64::from(size) < self.estimates.size(&index.size)).then_some(statement)
    }
}
