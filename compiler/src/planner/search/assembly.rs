//! How a sparse result takes entries that come out of order.

use sparsec_dialects::{Assembly, WorkspaceKind};

use crate::planner::{Optimisation, Planner};
use crate::tensor::Statement;

/// A bitmap workspace is laid out afresh by each task, which this many terms for each of its values repay.
const TERMS_PER_VALUE: f64 = 1.0 / 16.0;

/// Each drain looks at every word of the top tier. It may have this many, and one more for every few terms of a drain,
/// since another tier would add to the cost of each term.
const TOP_WORDS: f64 = 4.0;
const TOP_WORDS_PER_TERM: f64 = 1.0 / 4.0;

/// A drain takes eight loads for a word of a top tier that is held as bytes, which this many terms repay.
const TERMS_PER_BYTE_WORD: f64 = 8.0;

/// The cycles that each term costs.
pub fn cost(assembly: Assembly, is_whole: bool) -> f64 {
    match assembly {
        Assembly::Counted | Assembly::CountedIn(_) => 12.0,
        Assembly::Workspace(WorkspaceKind::Bytemap(_)) => 2.0,
        Assembly::Workspace(WorkspaceKind::Bitmap(_)) => 5.0,
        Assembly::Workspace(_) if is_whole => 60.0,
        Assembly::Workspace(_) => 30.0,
    }
}

/// The further cycles for each entry of the result.
pub fn drain_cost(assembly: Assembly) -> f64 {
    if matches!(assembly, Assembly::Workspace(WorkspaceKind::Bitmap(_) | WorkspaceKind::Bytemap(_))) {
        7.0
    } else {
        0.0
    }
}

impl Planner<'_> {
    /// The way for a statement whose loops meet this many `terms`.
    pub fn assembly(&self, statement: &Statement, terms: f64) -> Assembly {
        let (_, ordered) = statement.ordered_prefix();
        if statement.can_be_counted() && statement.result.ty.encoding.counted_levels() > Some(ordered) {
            return Assembly::Counted;
        }
        let points = self.estimates.points_of(&statement.level_indices()[ordered..]);
        let values = points * if ordered > 0 { self.machine.parallelism().into() } else { 1.0 };
        let is_affordable = values <= 4.0 * self.estimates.volume && values * TERMS_PER_VALUE <= terms;
        let outer = &statement.level_indices()[..ordered];
        let each = terms / (self.estimates.points_of(outer) * self.estimates.density(&statement.body, outer)).max(1.0);
        let dense = (1..=WorkspaceKind::MAX_TIERS).find_map(|tiers| match points / 64f64.powi(tiers as i32) {
            words if words.ceil() * TERMS_PER_BYTE_WORD <= each => Some(WorkspaceKind::Bytemap(tiers)),
            words => (words <= TOP_WORDS + each * TOP_WORDS_PER_TERM).then_some(WorkspaceKind::Bitmap(tiers)),
        });
        Assembly::Workspace(match dense.filter(|_| is_affordable && self.guidance.allows(Optimisation::Bitmaps)) {
            Some(dense) => dense,
            None if statement.accumulates() => WorkspaceKind::Hashed,
            None => WorkspaceKind::List,
        })
    }
}
