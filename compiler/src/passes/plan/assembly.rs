//! How a sparse result takes entries that come out of order.

use sparsec_dialects::{Assembly, Holding};

use super::Planner;
use crate::algebra::Statement;

/// A bitmap workspace is laid out afresh by each task, which this many terms for each of its values repay.
const TERMS_PER_VALUE: f64 = 1.0 / 16.0;

/// The most words that the top tier of a bitmap should have, since each drain looks at them all.
const TOP_WORDS: f64 = 4.0;

/// The cycles that each term costs.
pub fn cost(assembly: Assembly, is_whole: bool) -> f64 {
    match assembly {
        Assembly::Counted | Assembly::Workspace(Holding::Bitmap(_)) => 12.0,
        Assembly::Workspace(_) if is_whole => 60.0,
        Assembly::Workspace(_) => 30.0,
    }
}

impl Planner<'_> {
    /// The way for a statement whose loops meet this many `terms`.
    pub(super) fn assembly(&self, statement: &Statement, terms: f64) -> Assembly {
        let (_, ordered) = statement.ordered_prefix();
        if statement.can_be_counted() && statement.result.ty.encoding.counted_levels() > Some(ordered) {
            return Assembly::Counted;
        }
        let points = self.estimates.points_of(&statement.level_indices()[ordered..]);
        let values = points * if ordered > 0 { self.machine.threads.into() } else { 1.0 };
        let is_affordable = values <= 4.0 * self.estimates.volume && values * TERMS_PER_VALUE <= terms;
        let tiers = (1..=Holding::MAX_TIERS).find(|&tiers| points <= TOP_WORDS * 64f64.powi(tiers as i32));
        Assembly::Workspace(match tiers.filter(|_| is_affordable) {
            Some(tiers) => Holding::Bitmap(tiers),
            None if statement.accumulates() => Holding::Hashed,
            None => Holding::List,
        })
    }
}
