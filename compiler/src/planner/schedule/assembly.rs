//! Chooses how a sparse result is put together when its loops do not reach its entries in storage order.
//!
//! ```text
//! for m, for k in a, for n in b:       row m of y gets its columns out of order,
//!     y[m, n] += a[m, k] * b[k, n]     and may get one column many times
//! ```
//!
//! If the terms are distinct entries that are in order under each parent, as in a CSR to CSC copy, the loops run twice:
//! once to count the entries and once to place them. Otherwise the terms collect in a workspace, which is *drained*
//! into the result in order, here after each row. The fastest workspace is a dense array under tiers of bitmaps, in
//! which each bit marks a 64-bit word of the tier below. Where that is too large, the workspace is a hash table, or a
//! list if no entry comes twice.

use sparsec_dialects::{Assembly, WorkspaceKind};

use crate::planner::{Optimisation, Planner};
use crate::tensor::Statement;

/// Each task sets up a dense workspace of its own. That pays only with at least this many terms for each of its values.
const TERMS_PER_VALUE: f64 = 1.0 / 16.0;

/// Each drain scans every word of the top tier of bitmaps, but a further tier would add to the cost of each term. So
/// the top tier may have `TOP_WORDS` words, and `TOP_WORDS_PER_TERM` more for each term between two drains.
const TOP_WORDS: f64 = 4.0;
const TOP_WORDS_PER_TERM: f64 = 1.0 / 4.0;

/// A top tier with a byte for each bit is quicker to set, but a drain takes eight loads for each word. That pays if
/// each drain has at least this many terms for each word.
const TERMS_PER_BYTE_WORD: f64 = 8.0;

impl Planner<'_> {
    /// The way to assemble the sparse result of `statement`, whose loops produce this many `terms`.
    pub fn choose_assembly(&self, statement: &Statement, terms: f64) -> Assembly {
        let (_, ordered_levels) = statement.ordered_prefix();
        if statement.can_be_counted() && statement.result.ty.encoding.counted_levels() > Some(ordered_levels) {
            return Assembly::Counted;
        }
        let points = self.estimates.points_of(&statement.level_indices()[ordered_levels..]);
        let values_on_all_threads = points * if ordered_levels > 0 { self.machine.parallelism().into() } else { 1.0 };
        let is_affordable = values_on_all_threads
            <= (4.0 * self.estimates.max_stored_values).max(self.estimates.result_entries(statement) / 4.0)
            && values_on_all_threads * TERMS_PER_VALUE <= terms;
        let outer = &statement.level_indices()[..ordered_levels];
        let terms_per_drain =
            terms / (self.estimates.points_of(outer) * self.estimates.density(&statement.body, outer)).max(1.0);
        let dense = (1..=WorkspaceKind::MAX_TIERS).find_map(|tiers| match points / 64f64.powi(tiers as i32) {
            words if words.ceil() * TERMS_PER_BYTE_WORD <= terms_per_drain => Some(WorkspaceKind::Bytemap(tiers)),
            words => {
                (words <= TOP_WORDS + terms_per_drain * TOP_WORDS_PER_TERM).then_some(WorkspaceKind::Bitmap(tiers))
            }
        });
        Assembly::Workspace(match dense.filter(|_| is_affordable && self.guidance.allows(Optimisation::Bitmaps)) {
            Some(dense) => dense,
            None if statement.accumulates() => WorkspaceKind::Hashed,
            None => WorkspaceKind::List,
        })
    }
}
